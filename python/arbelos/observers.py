"""Kalman filters in discrete time."""

import abc
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._batching import vmap
from ._conversion import numbers
from ._core import is_tracing
from ._derivatives import jac
from ._function import compile
from ._struct import field, struct
from ._types import Array, Func
from .error import ShapeDtypeError

__all__ = ["ExtendedKalmanFilter", "KalmanFilterBase", "UnscentedKalmanFilter"]

# The state, its covariance and the innovation.
Estimate = tuple[Array, Array, Array]
Args = Sequence[Any] | None


def never(y: Array) -> bool:
    """No measurement is missing."""
    return False


def _vector(value: Any, size: int, what: str, covariance: str) -> Array:
    value = numbers(value)
    if value.size != size or max(value.shape, default=1) != size:
        raise ShapeDtypeError(
            f"{what} has the shape {value.shape}, but must be a vector of {size}, as {covariance}"
            f" is {size} by {size}"
        )
    return value.reshape(size).astype(np.result_type(value, 1.0))


def _square(value: Any, size: int, what: str) -> Array:
    value = np.atleast_2d(numbers(value))
    if value.shape != (size, size):
        raise ShapeDtypeError(f"{what} must have the shape ({size}, {size}), not {value.shape}")
    return value


def _symmetric(matrix: Array) -> Array:
    return 0.5 * (matrix + matrix.T)


@struct
class KalmanFilterBase(abc.ABC):
    """A filter for `x ← dyn(t, x, *args) + w` and `y = obs(t, x, *args) + v`.

    `Q` and `R` are the covariances of `w` and `v`. If `missing(y)` is true, the measurement is left
    out and its innovation is zero. It may also give a flag for each element of `y`. The three
    functions are static. A subclass supplies `step`.
    """

    dyn: Func = field(static=True)
    obs: Func = field(static=True)
    Q: Array
    R: Array
    missing: Func = field(static=True, default=never)

    @property
    def nx(self) -> int:
        """The number of states."""
        return len(np.atleast_2d(self.Q))

    @property
    def ny(self) -> int:
        """The number of measurements."""
        return len(np.atleast_2d(self.R))

    @abc.abstractmethod
    def step(self, t: Array, x: Array, y: Array, P: Array, args: Args = None) -> Estimate:
        """Predicts from `x` and its covariance `P`, and corrects by `y`, both at the time `t`.

        Returns `(x, P, innovation)`. The innovation is `y` less what the prediction expects.
        """

    def _prior(self, x: Array, P: Array) -> tuple[Array, Array]:
        size = self.nx
        return _vector(x, size, "x", "Q"), _square(P, size, "P")

    def _dynamics(self, t: Array, args: Args) -> Func:
        func, size, rest = self.dyn, self.nx, () if args is None else tuple(args)
        return lambda x: _vector(func(t, x.copy(), *rest), size, "the result of dyn", "Q")

    def _observation(self, t: Array, args: Args) -> Func:
        func, size, rest = self.obs, self.ny, () if args is None else tuple(args)
        return lambda x: _vector(func(t, x.copy(), *rest), size, "the result of obs", "R")

    def _innovation(self, y: Array, expected: Array) -> tuple[Array, Array]:
        """The innovation, and for each of its elements whether the measurement is missing."""
        size, flags = len(expected), np.ravel(self.missing(y)).astype(bool)
        if len(flags) not in (1, size):
            raise ShapeDtypeError(f"missing must give one flag or {size}, not {len(flags)}")
        if y is None and flags.all():
            y = expected
        skipped = np.broadcast_to(flags, size)
        return np.where(skipped, 0, _vector(y, size, "y", "R") - expected), skipped

    def _gain(self, cross: Array, spread: Array, skipped: Array) -> Array:
        """From the covariances of `obs` with the state, zero where `skipped`, and with itself."""
        spread = spread + _square(self.R, len(skipped), "R")
        unit = np.eye(len(skipped), dtype=spread.dtype)
        spread = np.where(skipped | skipped[:, None], unit, spread)
        return np.linalg.solve(spread, cross.T).T


@struct
class ExtendedKalmanFilter(KalmanFilterBase):
    """The filter that linearises `dyn` at the last estimate, and `obs` at the prediction.

    Its steps are compiled at their first call.
    """

    def step(self, t: Array, x: Array, y: Array, P: Array, args: Args = None) -> Estimate:
        if type(self) is ExtendedKalmanFilter and not is_tracing():
            try:
                step = _step_of(self.dyn, self.obs, self.missing)
            except TypeError:
                # One of them has no hash.
                pass
            else:
                return step(self.Q, self.R, t, x, y, P, args)  # type: ignore[no-any-return]
        return _step(self, t, x, y, P, args)  # type: ignore[no-any-return]

    def correct(self, t: Array, x: Array, y: Array, P: Array, args: Args = None) -> Estimate:
        """The second half of `step`, for a prediction `x` with the covariance `P`."""
        return _correct(self, t, x, y, P, args)  # type: ignore[no-any-return]


@functools.lru_cache(32)
def _step_of(dyn: Func, obs: Func, missing: Func) -> Func:
    """A step that takes numbers alone. A small one costs less than looking up a struct's trace."""

    def step(Q: Array, R: Array, t: Array, x: Array, y: Array, P: Array, args: Args) -> Estimate:
        return ExtendedKalmanFilter(dyn, obs, Q, R, missing).step(t, x, y, P, args)

    return compile(step, name="ExtendedKalmanFilter.step")


@compile(name="ExtendedKalmanFilter.step")
def _step(self: ExtendedKalmanFilter, t: Array, x: Array, y: Array, P: Array, args: Args) -> Any:
    (x, P), dynamics = self._prior(x, P), self._dynamics(t, args)
    predicted, F = dynamics(x), jac(dynamics)(x)
    return self.correct(t, predicted, y, F @ P @ F.T + _square(self.Q, len(x), "Q"), args)


@compile(name="ExtendedKalmanFilter.correct")
def _correct(self: ExtendedKalmanFilter, t: Array, x: Array, y: Array, P: Array, args: Args) -> Any:
    (x, P), observation = self._prior(x, P), self._observation(t, args)
    innovation, skipped = self._innovation(y, observation(x))
    H = np.where(skipped[:, None], 0, jac(observation)(x))
    cross = P @ H.T
    gain = self._gain(cross, H @ cross, skipped)
    # This is Joseph's form, (I - K H) P (I - K H)ᵀ + K R Kᵀ. The second term is zero in exact
    # arithmetic, and restores what the first loses to rounding where P dwarfs R.
    P = P - gain @ cross.T
    P = P - (P @ H.T - gain @ np.atleast_2d(self.R)) @ gain.T
    return x + gain @ innovation, _symmetric(P), innovation


@struct
class UnscentedKalmanFilter(KalmanFilterBase):
    """The filter that sends `2 nx + 1` sigma points through `dyn`, and new ones through `obs`.

    The points are `x` and `x ±` the columns of the Cholesky factor of `(nx + kappa) P`, so a `P`
    that is not positive definite raises `LinAlgError`. On plain arrays nothing is compiled, and the
    models may be any Python.
    """

    kappa: Array = 0.0

    def step(self, t: Array, x: Array, y: Array, P: Array, args: Args = None) -> Estimate:
        x, P = self._prior(x, P)
        if not len(x) + self.kappa > 0:
            raise ValueError("kappa must be greater than minus the number of states")
        x, _, P = self._transformed(self._dynamics(t, args), x, P)
        P = _symmetric(P + _square(self.Q, len(x), "Q"))
        expected, cross, spread = self._transformed(self._observation(t, args), x, P)
        innovation, skipped = self._innovation(y, expected)
        cross = np.where(skipped, 0, cross)
        gain = self._gain(cross, spread, skipped)
        return x + gain @ innovation, _symmetric(P - gain @ cross.T), innovation

    def _transformed(self, func: Func, x: Array, P: Array) -> tuple[Array, Array, Array]:
        """The mean of `func`, and its covariances with `x` and with itself."""
        scale = len(x) + self.kappa
        root = np.linalg.cholesky(scale * P).T
        offsets = np.vstack([np.zeros_like(x), root, -root])
        weights = np.hstack([self.kappa, np.full(2 * len(x), 0.5)]).astype(root.dtype) / scale
        points = x + offsets
        values = vmap(func)(points) if is_tracing() else np.stack([func(each) for each in points])
        mean = weights @ values
        weighted = weights[:, None] * (values - mean)
        return mean, offsets.T @ weighted, (values - mean).T @ weighted
