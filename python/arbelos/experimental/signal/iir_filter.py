"""Filters that take one sample at a time."""

import numpy as np

from ..._conversion import numbers
from ..._struct import struct
from ..._types import Array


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
