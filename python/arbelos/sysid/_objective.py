"""A filter's prediction errors over an experiment."""

from typing import Any

import numpy as np

from .._control import scan
from .._conversion import numbers
from .._function import compile
from .._struct import struct
from .._types import Array, Tree
from ..observers import KalmanFilterBase
from ._timeseries import Timeseries


@struct
class PEMObjective:
    """What `pem` minimises. Calling it on `(x0, params)` gives the cost `V`.

    If the field `x0` is set, it replaces the first item of such a pair, which may then be `None`.
    """

    predictor: KalmanFilterBase
    data: Timeseries
    P0: Array
    x0: Array = None

    def forward(self, x0: Array, params: Tree) -> dict[str, Array]:
        """Runs the filter from `x0`, which is the state one step before the first sample.

        The models are called as `f(t, x, u, params)`. The result has the corrected states "x_hat",
        the innovations "e", each with time as its last axis, and "V", which is `½ Σ e² / N`.
        """
        return _forward(self, x0, params)  # type: ignore[no-any-return]

    def residuals(self, decision_variables: tuple[Array, Tree]) -> Array:
        """The innovations for `(x0, params)`, as one vector."""
        return self._run(decision_variables)["e"].ravel()

    def __call__(self, decision_variables: tuple[Array, Tree]) -> Array:
        return self._run(decision_variables)["V"]

    def _run(self, pair: tuple[Array, Tree]) -> dict[str, Array]:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ValueError("the decision variables must be a pair: (x0, params)")
        return self.forward(pair[0] if self.x0 is None else self.x0, pair[1])


def filtered(
    predictor: KalmanFilterBase, data: Timeseries, x0: Array, P0: Array, params: Tree
) -> tuple[Array, Array]:
    """The corrected states and the innovations, with time as the last axis."""
    if x0 is None:
        raise TypeError("x0 is None, but the filter needs a state to start from")
    if not len(data):
        raise ValueError("the data have no samples")

    def step(estimate: tuple[Array, Array], sample: tuple[Array, Array, Array]) -> Any:
        (x, P), (t, u, y) = estimate, sample
        x, P, innovation = predictor.step(t, x, y, P, args=(u, params))
        return (x, P), (x, np.atleast_1d(innovation))

    start = numbers(x0).reshape(-1) * 1.0, np.atleast_2d(numbers(P0)) * 1.0
    states, errors = scan(step, start, (data.ts, data.us.T, data.ys.T))[1]
    return states.T, errors.T


@compile(name="PEMObjective.forward")
def _forward(self: PEMObjective, x0: Array, params: Tree) -> dict[str, Array]:
    states, errors = filtered(self.predictor, self.data, x0, self.P0, params)
    return {"x_hat": states, "e": errors, "V": 0.5 * np.sum(errors**2) / len(self.data)}
