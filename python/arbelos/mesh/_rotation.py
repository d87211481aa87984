"""The rotation of a polar decomposition, with derivatives that need no singular vectors."""

from .. import _core
from .._function import compile
from .._types import Array

_nearest = compile(lambda F: _core.rotation(F), name="rotation")


def rotation(F: Array) -> Array:
    """The rotation nearest to a 2×2 or 3×3 matrix. It is never a reflection.

    Its derivatives are exact at repeated singular values, unlike those of `U @ Vt`. They are
    infinite only where an inverted matrix has two nearest rotations.
    """
    return _nearest(F)
