"""What the methods of a control problem return."""

from typing import Any

import numpy as np

from ..._conversion import has_traced
from ..._struct import struct
from ..._types import Array, Tree
from ..status import Status

# By the numbers of `Culprit` in `arbelos-solve`: what is not finite, and what does not hold.
_CULPRITS = {
    1: ("x0 or the guess is not finite", ""),
    2: ("element {} of the dynamics is not finite", "element {} of the dynamics is not met"),
    3: ("the cost or a residual is not finite", "the cost or a residual is not finite"),
    4: ("constraint {} is not finite", "constraint {} is violated"),
    5: ("state {} is not finite", "state {} is outside its bounds"),
    6: ("control {} is not finite", "control {} is outside its bounds"),
    7: ("a derivative of the model is not finite", "the plan is furthest from optimal"),
}


@struct
class ControlState:
    """All that a warm start needs. Its two tables have a row for each stage.

    A row of `variables` holds the stage's states, the free parameters and its controls.
    `is_guess` is 1 until a solve has made the state.
    """

    variables: Array
    multipliers: Array
    is_guess: Array


@struct
class Prepared:
    """The quadratic program of a real-time iteration, which waits for its measurement."""

    state: ControlState
    tables: tuple[Array, ...]
    parameters: tuple[Any, ...]
    bounds: dict[str, tuple[Array, ...]]


@struct
class ControlSolution:
    """The end of a solve of a `ControlProblem`, successful or not.

    `x` and `u` are trees with a row for each stage, `first_u` is the control to apply, and `p` has
    its free leaves solved. `fun`, `success`, `status` and `nit` are as in `Solution`. After a
    failure, `stage`, `culprit` and `index` say where it lies, and `message` says so in words.

    The multipliers are flat, with a row for each stage. The Lagrangian adds
    `lam_dynamics[k] @ (dynamics - x[k + 1])`, and the others are positive at an upper bound.
    `lam_x[0]` belongs to `x0`. `state` is all that a warm start needs.
    """

    x: Tree
    u: Tree
    first_u: Tree
    p: Tree
    fun: Array
    success: Array
    status: Array
    nit: Array
    stage: Array
    culprit: Array
    index: Array
    lam_dynamics: Array
    lam_constr: Array
    lam_x: Array
    lam_u: Array
    lam_terminal: Array
    state: ControlState

    @property
    def message(self) -> str | None:
        """How it ended, in words. For a batch, it has each failure. Compiled code has none."""
        fields = [self.status, self.stage, self.culprit, self.index]
        if has_traced(fields):
            return None
        rows = np.unique(np.stack([np.ravel(each) for each in fields], axis=1), axis=0)
        return "; ".join(_words(*row) for row in rows.tolist())


def _words(status: int, stage: int, culprit: int, index: int) -> str:
    if status == Status.SOLVED:
        return Status.SOLVED.message
    cause = _CULPRITS[culprit][status != Status.NOT_FINITE].format(index)
    if status == Status.RESTORATION_FAILED:
        return f"the iteration has stalled. At stage {stage}, {cause}"
    return f"{Status(status).message}. At stage {stage}, {cause}"
