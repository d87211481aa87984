"""Energies on meshes: write one instance's energy, and get the global Newton step."""

from ._minimizer import Minimizer, Statistics
from ._rotation import rotation
from ._scene import Connection, Primitive, Scene, Term

__all__ = ["Connection", "Minimizer", "Primitive", "Scene", "Statistics", "Term", "rotation"]
