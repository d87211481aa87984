"""The matrices of a transfer function."""

import numpy as np

from ..._conversion import numbers
from ..._core import as_traced, is_tracing, known
from ..._types import Array


def _trimmed(rows: Array, least: int) -> Array:
    """Polynomials without the leading zeros that they are known to share."""
    while rows.shape[1] > least:
        first = known(as_traced(rows[:, 0])) if is_tracing() else rows[:, 0]
        if first is None or first.any():
            break
        rows = rows[:, 1:]
    return rows


def tf2ss(num: Array, den: Array) -> tuple[Array, Array, Array, Array]:
    """SciPy's `(A, B, C, D)` for a transfer function, whose coefficients may be traced."""
    num, den = np.atleast_2d(numbers(num)), np.atleast_1d(numbers(den))
    if num.ndim != 2 or den.ndim != 1 or not num.size or not den.size:
        raise ValueError("`den` must be a vector, and `num` a vector or a row for each output")
    den = _trimmed(den[None], 1)[0]
    num, order = _trimmed(num, len(den)), len(den) - 1
    if num.shape[1] > len(den):
        raise ValueError("Improper transfer function. `num` is longer than `den`.")
    if den[0] == 0:
        raise ValueError("the leading coefficient of `den` is zero")
    num, den = np.pad(num, ((0, 0), (len(den) - num.shape[1], 0))) / den[0], den / den[0]
    D, dtype = num[:, :1], den.dtype
    if not order:
        return np.zeros((1, 1), dtype), np.zeros((1, 1), dtype), np.zeros_like(D), D
    A = np.vstack([-den[1:], np.eye(order - 1, order, dtype=dtype)])
    return A, np.eye(order, 1, dtype=dtype), num[:, 1:] - D * den[1:], D
