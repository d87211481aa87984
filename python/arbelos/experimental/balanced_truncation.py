"""Reducing the order of a linear system."""

import numpy as np
import scipy.linalg

from .._types import Array

__all__ = ["balanced_truncation"]


def _gramian_root(A: Array, B: Array) -> Array:
    """A factor `L` of the Gramian `L Lᵀ`, which may be singular."""
    gramian = scipy.linalg.solve_continuous_lyapunov(A, -B @ B.T)
    sizes = np.sqrt(np.abs(np.diag(gramian)))
    units = np.maximum(sizes, 1e-6 * sizes.max() or 1.0)
    values, vectors = np.linalg.eigh(gramian / np.outer(units, units))
    return units[:, None] * vectors * np.sqrt(np.maximum(values, 0))


def balanced_truncation(
    A: Array, B: Array, C: Array, D: Array = None, r: int | None = None, tol: float = 1e-5
) -> tuple[Array, Array, Array, Array, Array]:
    """Reduces a stable system in continuous time to `r` states. It takes plain arrays.

    Returns `(Ar, Br, Cr, Dr, hsv)`, where `hsv` is all the Hankel singular values, falling. Without
    `r`, the states whose values are above `tol * hsv[0]` are kept. A state whose value is zero to
    rounding error does not affect the output, and is dropped whatever `r` is.
    """
    A, B, C = (np.atleast_2d(np.asarray(each, float)) for each in (A, B, C))
    shape = len(C), B.shape[1]
    D = np.zeros(shape) if D is None else np.atleast_2d(np.array(D, float))
    if not A.shape == (len(B), len(B)) == (C.shape[1],) * 2 or D.shape != shape:
        shapes = ", ".join(str(each.shape) for each in (A, B, C, D))
        raise ValueError(f"A, B, C and D must be (n, n), (n, m), (p, n) and (p, m), not {shapes}")
    if r is not None and r < 1:
        raise ValueError(f"r must be at least 1, not {r}")
    if not np.linalg.eigvals(A).real.max() < 0:
        raise ValueError("System is not stable. Each eigenvalue of A needs a negative real part.")
    A, (units, _) = scipy.linalg.matrix_balance(A, permute=False, separate=True)
    B, C = B / units[:, None], C * units
    reach, see = _gramian_root(A, B), _gramian_root(A.T, C.T)
    U, hsv, Vt = np.linalg.svd(see.T @ reach)
    order = max(1, np.sum(hsv > tol * hsv[0])) if r is None else r
    order = min(order, np.sum(hsv > len(A) * np.finfo(float).eps * hsv[0]))
    root = np.sqrt(hsv[:order])
    left, right = (see @ U[:, :order] / root).T, reach @ Vt[:order].T / root
    return left @ A @ right, left @ B, C @ right, D, hsv
