"""Kalman filters in discrete time."""

import abc
from typing import Any

from . import _kalman
from ._core import is_tracing
from ._function import compile
from ._kalman import Args, Estimate, extended, extended_step, never
from ._struct import field, struct
from ._types import Array, Func

__all__ = ["ExtendedKalmanFilter", "KalmanFilterBase", "UnscentedKalmanFilter"]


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
        return _kalman.order(self.Q)

    @property
    def ny(self) -> int:
        """The number of measurements."""
        return _kalman.order(self.R)

    @abc.abstractmethod
    def step(self, t: Array, x: Array, y: Array, P: Array, args: Args = None) -> Estimate:
        """Predicts from `x` and its covariance `P`, and corrects by `y`, both at the time `t`.

        Returns `(x, P, innovation)`. The innovation is `y` less what the prediction expects.
        """


@struct
class ExtendedKalmanFilter(KalmanFilterBase):
    """The filter that linearises `dyn` at the last estimate, and `obs` at the prediction.

    Its steps are compiled at their first call.
    """

    def step(self, t: Array, x: Array, y: Array, P: Array, args: Args = None) -> Estimate:
        if type(self) is not ExtendedKalmanFilter:
            return _step(self, t, x, y, P, args)  # type: ignore[no-any-return]
        if not is_tracing():
            try:
                step = extended_step(self.dyn, self.obs, self.missing)
            except TypeError:
                # One of them has no hash.
                pass
            else:
                return step(self.Q, self.R, t, x, y, P, args)  # type: ignore[no-any-return]
        models = self.dyn, self.obs, self.missing
        return extended(models, self.Q, self.R, t, x, y, P, args)  # type: ignore[no-any-return]

    def correct(self, t: Array, x: Array, y: Array, P: Array, args: Args = None) -> Estimate:
        """The second half of `step`, for a prediction `x` with the covariance `P`."""
        return _correct(self, t, x, y, P, args)  # type: ignore[no-any-return]


@compile(name="ExtendedKalmanFilter.step")
def _step(self: ExtendedKalmanFilter, t: Array, x: Array, y: Array, P: Array, args: Args) -> Any:
    """The step of a subclass, which may have its own `correct`."""
    x, P = _kalman.predicted(self.dyn, self.Q, t, x, P, args)
    return self.correct(t, x, y, P, args)


@compile(name="ExtendedKalmanFilter.correct")
def _correct(self: ExtendedKalmanFilter, t: Array, x: Array, y: Array, P: Array, args: Args) -> Any:
    return _kalman.corrected(self.obs, self.missing, self.Q, self.R, t, x, y, P, args)


@struct
class UnscentedKalmanFilter(KalmanFilterBase):
    """The filter that sends `2 nx + 1` sigma points through `dyn`, and new ones through `obs`.

    The points are `x` and `x ±` the columns of the Cholesky factor of `(nx + kappa) P`, so a `P`
    that is not positive definite raises `LinAlgError`. On plain arrays nothing is compiled, and the
    models may be any Python.
    """

    kappa: Array = 0.0

    def step(self, t: Array, x: Array, y: Array, P: Array, args: Args = None) -> Estimate:
        if not self.nx + self.kappa > 0:
            raise ValueError("kappa must be greater than minus the number of states")
        models, tuning = (self.dyn, self.obs, self.missing), (self.Q, self.R, self.kappa)
        return _kalman.unscented_step(models, tuning, t, x, y, P, args)
