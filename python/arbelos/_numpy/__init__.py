"""NumPy's functions on traced arrays. Each module enters its own in the table."""

from . import (
    calculus,
    creation,
    elementwise,
    joining,
    linalg,
    ordering,
    products,
    reductions,
    shapes,
)
from .table import FUNCTIONS, dispatch

__all__ = [
    "FUNCTIONS", "calculus", "creation", "dispatch", "elementwise", "joining", "linalg", "ordering",
    "products", "reductions", "shapes",
]  # fmt: skip
