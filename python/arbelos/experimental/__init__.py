"""The tools that Archimedes keeps under this name: control, flight, orbits and small networks."""

from . import aero, astro, coco, events, lqr, nlhw, nn, observers, signal
from .balanced_truncation import balanced_truncation
from .lqr import lqr_design

__all__ = [
    "aero", "astro", "balanced_truncation", "coco", "events", "lqr", "lqr_design", "nlhw", "nn",
    "observers", "signal",
]  # fmt: skip
