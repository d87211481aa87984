"""The prediction error method."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._conversion import numbers
from .._kalman import extended, innovations
from .._solvers import joint_fit
from .._types import Array, Tree
from ..observers import ExtendedKalmanFilter, KalmanFilterBase
from ._timeseries import Timeseries

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult


def _for_each(value: Any, count: int, axes: int, what: str) -> list[Array]:
    """A value for each experiment, from a sequence of them or from one with so many axes."""
    if not isinstance(value, tuple | list) or not value:
        return [value] * count
    if value[0] is not None and np.ndim(value[0]) < axes:
        return [value] * count
    if len(value) != count:
        raise ValueError(f"there are {count} sets of data, but {len(value)} values of {what}")
    return [*value]


def _errors(starts: list[Array], params: Tree, problem: tuple[Any, ...]) -> list[Array]:
    predictor, experiments, covariances = problem
    return innovations(predictor.step, experiments, starts, covariances, params)


def _extended_errors(starts: list[Array], params: Tree, problem: tuple[Any, ...]) -> list[Array]:
    """The same, without the time that a first fit would take to rewrite the method `step`."""
    ekf, experiments, covariances = problem
    step = functools.partial(extended, (ekf.dyn, ekf.obs, ekf.missing), ekf.Q, ekf.R)
    return innovations(step, experiments, starts, covariances, params)


def pem(
    predictor: KalmanFilterBase,
    data: Timeseries | Sequence[Timeseries],
    p_guess: Tree,
    x0: Any,
    estimate_x0: bool = False,
    bounds: tuple[Tree, Tree] | None = None,
    P0: Any = None,
    method: str = "lm",
    options: Mapping[str, Any] | None = None,
) -> "OptimizeResult":
    """Finds the parameters with which a filter best predicts each next measurement.

    The cost is that of `PEMObjective`. `p_guess` and the `bounds` are trees, and `P0` defaults to
    the identity. For a tuple of `data` the costs add, and `x0` and `P0` are tuples, or one value
    for all. `method` is "lm", with the options of `lm_solve`, "bfgs", with SciPy's, or "ipopt".

    The result has the estimate in both `p` and `x`, and the estimated start, or `None`, in `x0`.
    In its `jac` and `hess` the starts come before the parameters. Look at its `success`.
    """
    is_many = isinstance(data, tuple | list)
    experiments = [*data] if isinstance(data, tuple | list) else [data]
    if not experiments or not all(isinstance(each, Timeseries) for each in experiments):
        raise TypeError("data must be a Timeseries, or a tuple of them")
    starts = _for_each(x0, len(experiments), 1, "x0")
    if any(each is None for each in starts):
        raise TypeError("x0 is None, but the filter needs a state to start from")
    starts = [numbers(each).astype(float).reshape(-1) for each in starts]
    covariances = [
        np.eye(len(start)) if each is None else each
        for each, start in zip(_for_each(P0, len(starts), 2, "P0"), starts, strict=True)
    ]
    problem = predictor, experiments, covariances
    errors = _extended_errors if type(predictor) is ExtendedKalmanFilter else _errors
    end = joint_fit.solve(errors, problem, starts, estimate_x0, p_guess, bounds, method, options)
    if not is_many:
        end["x0"] = end["x0"][0]
    return end
