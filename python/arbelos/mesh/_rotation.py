"""The rotation of a polar decomposition, with derivatives that need no singular vectors."""

import numpy as np

from .._extension import custom_jvp
from .._types import Array


def _by_singular_vectors(F: Array) -> Array:
    U, _, Vt = np.linalg.svd(F)
    return U * np.where([False, False, True], np.sign(np.linalg.det(U @ Vt)), 1) @ Vt


def _turning(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """`S = Rᵀ F` stays symmetric, which fixes the angular velocity."""
    R = _in_space(*primals)
    S, M = R.T @ primals[0], R.T @ tangents[0]
    twist = np.stack([M[2, 1] - M[1, 2], M[0, 2] - M[2, 0], M[1, 0] - M[0, 1]])
    a, b, c = np.trace(S) * np.eye(3) - S
    adjugate = np.stack([np.cross(b, c), np.cross(c, a), np.cross(a, b)])
    return R, np.cross(R, adjugate @ twist / (a @ adjugate[0]))


_in_space = custom_jvp(_by_singular_vectors, _turning)


def rotation(F: Array) -> Array:
    """The rotation nearest to a 2×2 or 3×3 matrix. It is never a reflection.

    Its derivatives are exact at repeated singular values, unlike those of `U @ Vt`. They are
    infinite only where an inverted matrix has two nearest rotations.
    """
    if np.shape(F) == (3, 3):
        return _in_space(F)
    if np.shape(F) != (2, 2):
        raise ValueError(f"rotation takes a 2×2 or 3×3 matrix, not the shape {np.shape(F)}")
    angle = np.arctan2(F[1, 0] - F[0, 1], F[0, 0] + F[1, 1])
    return np.cos(angle) * np.eye(2) + np.sin(angle) * np.array([[0, -1], [1, 0]])
