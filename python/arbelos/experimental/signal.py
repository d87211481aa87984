"""Transfer functions, and filters that take one sample at a time."""

import numpy as np

from .._conversion import numbers
from .._core import as_traced, is_tracing, known
from .._struct import struct
from .._types import Array

__all__ = ["IIRFilter", "iir_step", "tf2ss"]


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


def iir_step(
    u: Array, u_prev: Array, y_prev: Array, b: Array, a: Array
) -> tuple[Array, Array, Array]:
    """One sample of `scipy.signal.lfilter(b, a, ...)`, as `(u_prev, y_prev, y)`.

    The histories have the newest sample first, and the lengths `len(b)` and `len(a) - 1`. New ones
    are returned, and the arguments are left as they are.
    """
    u_prev, y_prev, b, a = (np.atleast_1d(numbers(each)) for each in (u_prev, y_prev, b, a))
    if np.size(u) != 1 or u_prev.shape != (b.size,) or y_prev.shape != (a.size - 1,):
        raise ValueError(
            f"the sample must be one number, and the histories vectors of {b.size} and"
            f" {a.size - 1}, but their shapes are {np.shape(u)}, {u_prev.shape} and {y_prev.shape}"
        )
    if a[0] == 0:
        raise ValueError("the leading coefficient of `a` is zero")
    inputs = np.concatenate([np.zeros_like(b, shape=1) + np.ravel(u), u_prev[:-1]])
    y = (b @ inputs - a[1:] @ y_prev) / a[0]
    return inputs, np.concatenate([y[None], y_prev])[:-1], y


@struct
class IIRFilter:
    """The filter `b / a` in powers of `1 / z`. Calling it on `(state, u)` gives `(state, y)`."""

    b: Array
    a: Array

    @struct
    class State:
        """The latest inputs and outputs, newest first."""

        u_prev: Array
        y_prev: Array

    @property
    def x0(self) -> State:
        """The state at rest."""
        dtype = np.result_type(numbers(self.b), numbers(self.a), 1.0)
        return self.State(np.zeros(np.size(self.b), dtype), np.zeros(np.size(self.a) - 1, dtype))

    def __call__(self, state: State, u: Array) -> tuple[State, Array]:
        u_prev, y_prev, y = iir_step(u, state.u_prev, state.y_prev, self.b, self.a)
        return self.State(u_prev, y_prev), y
