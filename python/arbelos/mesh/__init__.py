"""Energies on meshes: write one instance's energy, and get the global Newton step."""

from ._minimizer import Factorization, Minimizer, Statistics
from ._rotation import rotation
from ._scene import Connection, Primitive, Scene, Term

__all__ = [
    "Connection",
    "Factorization",
    "Minimizer",
    "Primitive",
    "Scene",
    "Statistics",
    "Term",
    "rotation",
]
