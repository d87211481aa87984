"""A filter's prediction errors over an experiment."""

import numpy as np

from .._function import compile
from .._kalman import filtered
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


@compile(name="PEMObjective.forward")
def _forward(self: PEMObjective, x0: Array, params: Tree) -> dict[str, Array]:
    states, errors = filtered(self.predictor.step, self.data, x0, self.P0, params)
    return {"x_hat": states, "e": errors, "V": 0.5 * np.sum(errors**2) / len(self.data)}
