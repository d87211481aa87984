"""Minimisation, fitting and root finding."""

from typing import TYPE_CHECKING, Any

from ._solvers.formulation import Constraint
from ._solvers.least_squares import least_squares
from ._solvers.levenberg_marquardt import LMStatus, lm_solve
from ._solvers.nlp import Problem, minimize, nlp_solver
from ._solvers.quadratic import qpsol
from ._solvers.roots import implicit, root
from ._solvers.status import Status

if TYPE_CHECKING:
    from ._solvers.results import LMResult, Solution

__all__ = [
    "Constraint", "LMResult", "LMStatus", "Problem", "Solution", "Status", "implicit",
    "least_squares", "lm_solve", "minimize", "nlp_solver", "qpsol", "root",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in ("LMResult", "Solution"):
            raise AttributeError(f"module 'arbelos.optimize' has no attribute {name!r}")
        from ._solvers import results

        return getattr(results, name)
