"""Hammerstein and Wiener's models: a linear system between static nonlinearities."""

from typing import ClassVar

import numpy as np

from .._conversion import numbers
from .._struct import struct
from .._types import Array, Func
from .nn import sigmoid

__all__ = ["HammersteinWienerSystem", "SigmoidNonlinearity", "StateSpace", "sigmoid"]


@struct
class SigmoidNonlinearity:
    """The function `s * sigmoid(c + b * u) + y0`."""

    c: Array
    b: Array
    s: Array
    y0: Array

    def __call__(self, u: Array) -> Array:
        return self.s * sigmoid(self.c + self.b * u) + self.y0


def _product(matrix: Array, vector: Array) -> Array:
    return np.atleast_2d(numbers(matrix)) @ np.atleast_1d(numbers(vector))


@struct
class StateSpace:
    """A linear system. Its `dynamics` are a rate or a next state, as the caller chooses."""

    A: Array
    B: Array
    C: Array
    D: Array

    State: ClassVar[Func] = staticmethod(numbers)

    def dynamics(self, t: Array, x: Array, u: Array) -> Array:
        """`A x + B u`."""
        return _product(self.A, x) + _product(self.B, u)

    def output(self, t: Array, x: Array, u: Array) -> Array:
        """`C x + D u`."""
        return _product(self.C, x) + _product(self.D, u)

    @property
    def empty_state(self) -> Array:
        """The state at rest."""
        return np.zeros(len(np.atleast_2d(self.A)))


@struct
class HammersteinWienerSystem:
    """The system `sys` with `f` applied to its input and `g` to its output. `None` does nothing."""

    sys: StateSpace
    f: Func | None = None
    g: Func | None = None

    State: ClassVar[Func] = staticmethod(numbers)

    def dynamics(self, t: Array, x: Array, u: Array) -> Array:
        """`A x + B f(u)`."""
        return self.sys.dynamics(t, x, u if self.f is None else self.f(u))

    def output(self, t: Array, x: Array, u: Array) -> Array:
        """`g(C x + D f(u))`."""
        y = self.sys.output(t, x, u if self.f is None else self.f(u))
        return y if self.g is None else self.g(y)

    @property
    def empty_state(self) -> Array:
        """The state at rest."""
        return self.sys.empty_state
