"""What a solve returns. Importing this imports SciPy's optimisers, which takes a while."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from .. import _core
from .._conversion import has_traced
from .status import Status

PARTS = "total", "objective", "gradient", "constraints", "jacobian", "hessian"


class Timing(NamedTuple):
    """How often something ran in one solve, and for how long in all."""

    calls: int
    seconds: float


class Solution(OptimizeResult):  # type: ignore[misc]
    """The end of a minimisation, successful or not.

    It has `x`, `fun`, `constr`, `success`, `status`, `message`, `nit`, `statistics`, `build`, and
    flat multipliers with `∇f + Jᵀ lam_g + lam_x = 0`. `constraints` and `multipliers` are `constr`
    and `lam_g` in the constraints' own shapes. As a tree, it holds `x` and the flat numbers.
    """

    LEAVES = "x", "fun", "constr", "lam_g", "lam_x", "success", "status", "nit"


class LMResult(OptimizeResult):  # type: ignore[misc]
    """The end of `lm_solve`, successful or not.

    It has `x`, `cost`, `success`, `status`, `message`, `nfev`, `njev` and `nit`. `fun` is the
    residuals `r`, `jac` the gradient `Jᵀr`, and `hess` is `JᵀJ`. `history` has a dict for each
    iteration, with `iter`, `cost`, `grad_norm`, `lambda` and a flat `x`. Where a step was taken, it
    also has `step_norm`, `actred`, `prered`, `ratio` and `lambda_next`.
    """

    LEAVES = "x", "fun", "cost", "success", "status", "nit"


class Fit(LMResult):
    """The end of `least_squares`, with SciPy's fields, `nit` and `history`."""

    @property
    def hess(self) -> Any:
        """`JᵀJ`, for the Jacobian `jac`."""
        return self.jac.T @ self.jac

    def covariance(self, absolute_sigma: bool = False) -> Any:
        """That of the variables, in the order of `tree.ravel`, as `curve_fit` estimates it.

        With `absolute_sigma` the residuals are taken to have unit variance. Bounds are ignored. If
        the data do not determine all the variables, it raises `LinAlgError`.
        """
        if "jac" not in self:
            raise TypeError("a fit inside a compiled function has no Jacobian. Use ab.jac.")
        jacobian = self.jac if isinstance(self.jac, np.ndarray) else self.jac.toarray()
        (m, n), lengths = jacobian.shape, np.linalg.norm(jacobian, axis=0)
        _, values, vectors = np.linalg.svd(jacobian / np.where(lengths, lengths, 1), False)
        if m < n + (not absolute_sigma) or values[-1] <= m * np.finfo(float).eps * values[0]:
            raise np.linalg.LinAlgError("the data do not determine all the variables")
        root = vectors / values[:, None] / lengths
        return root.T @ root * (1 if absolute_sigma else 2 * self.cost / (m - n))


def solution(leaves: Any) -> Solution:
    result = Solution(zip(Solution.LEAVES, leaves, strict=True), message=None, statistics=None)
    if not has_traced(result.status) and isinstance(result.status, int | np.ndarray):
        statuses = np.unique(result.status)
        result.message = "; ".join(_core.Solver.message(int(status)) for status in statuses)
    return result


def fit(leaves: Any) -> Fit:
    return Fit(zip(Fit.LEAVES, leaves, strict=True))


def _children(result: Any) -> tuple[list[Any], None]:
    leaves = (result[name] for name in result.LEAVES)
    return [int(leaf) if isinstance(leaf, Status) else leaf for leaf in leaves], None


def _named_children(result: LMResult) -> tuple[list[Any], tuple[str, ...]]:
    """Those of `sysid.pem` also hold its estimates."""
    names = tuple(name for name in (*result.LEAVES, "p", "x0") if name in result)
    leaves = (result[name] for name in names)
    return [int(leaf) if isinstance(leaf, IntEnum) else leaf for leaf in leaves], names


_core.register_node(LMResult, _named_children, lambda *both: LMResult(zip(*both, strict=True)))
_core.register_node(Solution, _children, lambda _, leaves: solution(leaves))
_core.register_node(Fit, _children, lambda _, leaves: fit(leaves))
