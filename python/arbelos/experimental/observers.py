"""Kalman and Bucy's filter in continuous time."""

import numpy as np

from .. import tree
from .._conversion import is_numbers, numbers
from .._derivatives import jac
from .._kalman import square, symmetric, vector
from .._struct import field, struct
from .._types import Array, Func, Tree

__all__ = ["ContinuousEKF"]


@struct
class ContinuousEKF:
    """The extended filter for `x' = dyn(t, x, u) + w` and `y = obs(t, x, u) + v`.

    `Q` and `R` are the spectral densities of `w` and `v`. States and measurements may be trees. If
    the state is a vector, the models get `unravel_x` of it. `unravel_y` is never needed.
    """

    dyn: Func = field(static=True)
    obs: Func = field(static=True)
    Q: Array
    R: Array
    unravel_x: Func | None = field(static=True, default=None)
    unravel_y: Func | None = field(static=True, default=None)

    @struct
    class State:
        """The estimate and its covariance, which may be flat."""

        x: Tree
        P: Array

    @property
    def nx(self) -> int:
        """The number of states."""
        return len(np.atleast_2d(self.Q))

    @property
    def ny(self) -> int:
        """The number of measurements."""
        return len(np.atleast_2d(self.R))

    @property
    def R_inv(self) -> Array:
        """The inverse of `R`."""
        return np.linalg.inv(square(self.R, self.ny, "R"))

    def dynamics(self, t: Array, state: State, y: Tree, u: Tree) -> State:
        """The rate of the state, given the measurement `y` and the input `u`."""
        nx, ny, (x, unravel) = self.nx, self.ny, tree.ravel(state.x)
        x, shape = vector(x, nx, "x", "Q"), np.shape(state.P)
        P = square(numbers(state.P).reshape(nx, -1), nx, "P")
        is_flat = is_numbers(state.x) and not tree.is_struct(state.x)
        opened = self.unravel_x if self.unravel_x and is_flat else unravel

        def rate(x: Array) -> Array:
            return vector(tree.ravel(self.dyn(t, opened(x), u))[0], nx, "the result of dyn", "Q")

        def seen(x: Array) -> Array:
            return vector(tree.ravel(self.obs(t, opened(x), u))[0], ny, "the result of obs", "R")

        drift, cross = jac(rate)(x) @ P, jac(seen)(x) @ P
        gain = np.linalg.solve(square(self.R, ny, "R"), cross).T
        innovation = vector(tree.ravel(y)[0], ny, "y", "R") - seen(x)
        spread = symmetric(2 * drift + square(self.Q, nx, "Q") - gain @ cross)
        moved = rate(x) + gain @ innovation
        return self.State(moved if is_flat else unravel(moved), spread.reshape(shape))
