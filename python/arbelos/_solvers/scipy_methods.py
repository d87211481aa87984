"""SciPy's minimisers on a problem's compiled derivatives."""

import re
import threading
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _core
from .._types import Array, Func
from .arguments import only
from .status import Status

# What each takes: a gradient, a Hessian, bounds and constraints.
METHODS = {
    "Nelder-Mead": "b", "Powell": "b", "CG": "g", "BFGS": "g", "Newton-CG": "gh", "L-BFGS-B": "gb",
    "TNC": "gb", "COBYLA": "bc", "COBYQA": "bc", "SLSQP": "gbc", "trust-constr": "ghbc",
    "dogleg": "gh", "trust-ncg": "gh", "trust-exact": "gh", "trust-krylov": "gh",
}  # fmt: skip

_OBJECTIVE, _GRADIENT, _CONSTRAINTS, _JACOBIAN, _HESSIAN = range(5)

# These options are in the user's units, and so do not apply to an attempt in others.
_DIMENSIONAL = {
    "initial_simplex", "direc", "rhobeg", "initial_tr_radius", "initial_trust_radius",
    "max_trust_radius", "scale", "offset", "stepmx", "f_target", "minfev", "rescale",
}  # fmt: skip

# The units of the objective, the variables and the constraints, unless they are the user's.
Units = tuple[float, Array, Array] | None

# Some of the methods keep their state in static variables.
_running = threading.RLock()


class _Model:
    """A problem with its parameters, in the units of one attempt. It counts its calls."""

    def __init__(self, problem: _core.Problem, params: list[Array], m: int, units: Units) -> None:
        self.problem, self.params, self.m, self.units = problem, params, m, units
        self.timings = [(0, 0.0)] * 5

    def __call__(self, quantity: int, *variables: Array) -> Array:
        started, (calls, seconds) = time.perf_counter(), self.timings[quantity]
        vectors = [np.asarray(variable, float) for variable in variables]
        if self.units:
            of_f, of_x, of_g = self.units
            factors = of_x, 1 / of_f, 1 / of_g
            vectors = [x * factor for x, factor in zip(vectors, factors, strict=False)]
        values = self.problem.evaluate(quantity, vectors, self.params)
        if self.units and quantity < _JACOBIAN:
            values *= (1 / of_f, of_x / of_f, 1 / of_g)[quantity]
        self.timings[quantity] = calls + 1, seconds + time.perf_counter() - started
        return values

    def _matrix(self, quantity: int, x: Array, *weights: Array) -> Any:
        from scipy.sparse import csr_array

        starts, columns = self.problem.pattern(quantity == _HESSIAN)
        values = self(quantity, x, *weights)
        if self.units:
            _, of_x, of_g = self.units
            of_rows = of_x if quantity == _HESSIAN else 1 / of_g
            values *= np.repeat(of_rows, np.diff(starts)) * of_x[columns]
        return csr_array((values, columns, starts), (len(starts) - 1, len(x)))

    def jacobian(self, x: Array) -> Any:
        return self._matrix(_JACOBIAN, x)

    def hessian(self, x: Array, factor: float, weights: Array) -> Any:
        from scipy.sparse import triu

        lower = self._matrix(_HESSIAN, x, factor, weights)
        return (lower + triu(lower.T, 1)).tocsr()

    def multipliers(self, x: Array, values: Array, lower: Array, upper: Array) -> Array:
        """Those of the constraints and then of the variables that best cancel the gradient."""
        from scipy.optimize import lsq_linear
        from scipy.sparse import diags_array, eye_array, vstack
        from scipy.sparse.linalg import lsqr, norm

        rows, gradient = vstack([self.jacobian(x), eye_array(len(x))], "csr"), self(_GRADIENT, x)
        values, found = np.concatenate([values, x]), np.zeros(rows.shape[0])
        if not (np.isfinite(gradient).all() and np.isfinite(rows.data).all() and gradient.any()):
            return found
        # An interior-point method ends a little short of the bounds that hold.
        near = 1e-3 * (abs(rows) @ np.maximum(np.abs(x), 1))
        is_low, is_high = values - lower <= near, upper - values <= near
        (active,) = np.nonzero((is_low | is_high) & (near > 0))
        if len(active):
            lengths, size = norm(rows[active], axis=1), np.abs(gradient).max()
            normals, goal = (diags_array(1 / lengths) @ rows[active]).T, -gradient / size
            signs = np.where(is_low[active], -np.inf, 0), np.where(is_high[active], np.inf, 0)
            fit = lsqr(normals, goal, atol=1e-14, btol=1e-14, conlim=0)[0]
            if ((fit < signs[0] - 1e-9) | (fit > signs[1] + 1e-9)).any():
                fit = lsq_linear(normals, goal, signs, lsmr_tol=1e-12).x
            found[active] = fit * size / lengths
        return found


def _arguments(method: str, model: _Model, bounds: list[Array]) -> dict[str, Any]:
    """What `scipy.optimize.minimize` needs beside the objective and the start."""
    from scipy import optimize

    takes, arguments = METHODS[method], dict[str, Any]()
    is_bounded = np.isfinite(bounds[:2]).any()
    for letter, what, is_needed in ("b", "bounds", is_bounded), ("c", "constraints", model.m):
        if is_needed and letter not in takes:
            able = ", ".join(name for name, each in METHODS.items() if letter in each)
            raise ValueError(f"{method} takes no {what}; use ipopt or one of {able}")

    def shaped(matrix: Any) -> Any:
        return matrix if method in ("trust-constr", "Newton-CG") else matrix.toarray()

    if "g" in takes:
        arguments["jac"] = lambda x: model(_GRADIENT, x)
    if "h" in takes:
        arguments["hess"] = lambda x: shaped(model.hessian(x, 1.0, np.zeros(model.m)))
    if is_bounded:
        arguments["bounds"] = optimize.Bounds(*bounds[:2])

    def constraint(rows: Array) -> Any:
        def hessian(x: Array, weights: Array) -> Any:
            return model.hessian(x, 0.0, np.bincount(rows, weights, model.m))

        return optimize.NonlinearConstraint(
            lambda x: model(_CONSTRAINTS, x)[rows],
            bounds[2][rows],
            bounds[3][rows],
            **({"jac": lambda x: shaped(model.jacobian(x)[rows])} if "g" in takes else {}),
            **({"hess": hessian} if "h" in takes else {}),
        )

    is_equal, is_limited = bounds[2] == bounds[3], np.isfinite(bounds[2:]).any(0)
    groups = np.flatnonzero(is_equal), np.flatnonzero(is_limited & ~is_equal)
    return arguments | {"constraints": [constraint(rows) for rows in groups if len(rows)]}


def _given_tolerances(options: Mapping[str, Any]) -> list[float]:
    return [x for name, x in options.items() if "tol" in name and isinstance(x, int | float)]


def tolerances(options: Mapping[str, Any]) -> tuple[float, float]:
    """The relative error in optimality and the violation that a success may have."""
    given = _given_tolerances(options)
    return max([1e-8, *given]), max([1e-4, *given])


def solver(method: str, options: Mapping[str, Any], monitor: Func | None) -> Func:
    """The function that `Solver.foreign` takes."""
    from scipy import optimize

    manual = optimize.show_options("minimize", method, disp=False)
    listed = re.findall(r"^(\w+(?:, \w+)*) ?: \S", manual, re.MULTILINE)
    names = {"tol", "maxiter", "disp", *", ".join(listed).split(", ")} - {""}
    only(dict(options), sorted(names), method)
    # The methods' own defaults are looser than the test, which a further attempt is there to meet.
    options, is_default = dict(options), not _given_tolerances(options)
    tol = options.pop("tol", None)

    def solve(
        problem: _core.Problem, params: list[Array], vectors: list[Array], units: Units, before: int
    ) -> Any:
        start, *bounds = vectors
        model, seen = _Model(problem, params, len(bounds[2]), units), list[tuple[Array, bool]]()
        own = {name: x for name, x in options.items() if not (units and name in _DIMENSIONAL)}
        if before and own.get("maxiter") is not None:
            own["maxiter"] -= before
            if own["maxiter"] <= 0:
                status, ends = Status.ITERATION_LIMIT, [start, np.zeros(model.m), 0 * start]
                return ends, status, status.message, 0, model.timings
        of_f, of_x, _ = units or (1.0, 1.0, 1.0)

        def callback(x: Array, *_: Any) -> None:
            sign = -1 if problem.is_maximized() else 1
            measures = sign * of_f * model(_OBJECTIVE, x)[0], np.nan, np.nan, np.nan
            goes_on = monitor and monitor(before + len(seen) + 1, of_x * x, measures)
            seen.append((x.copy(), bool(goes_on)))
            if not seen[-1][1]:
                raise StopIteration

        arguments = _arguments(method, model, bounds) | {"callback": monitor and callback}
        try:
            with _running:
                end = optimize.minimize(
                    lambda x: model(_OBJECTIVE, x)[0],
                    start,
                    method=method,
                    tol=1e-9 if units and is_default else tol,
                    options=own,
                    **arguments,
                )
        except StopIteration:
            end = optimize.OptimizeResult(x=seen[-1][0], success=False, message="")
        x, message = np.asarray(end.x, float), str(end.message)
        fun, values = model(_OBJECTIVE, x)[0], model(_CONSTRAINTS, x)
        if seen and not seen[-1][1]:
            status, message = Status.STOPPED, Status.STOPPED.message
        elif not np.isfinite([fun, *values]).all():
            status, message = Status.NO_STEP, f"{message}; the model was not finite"
        else:
            is_limit = re.search("maximum number|limit", message.lower())
            # An attempt that starts next to a solution may find no step that rounding lets it see.
            no_step = Status.STALLED if units else Status.NO_STEP
            failure = Status.ITERATION_LIMIT if is_limit else no_step
            status = Status.SOLVED if end.success else failure
        lower, upper = (np.concatenate([bounds[k + 2], bounds[k]]) for k in (0, 1))
        lam_g, lam_x = np.split(model.multipliers(x, values, lower, upper), [model.m])
        nit = end.get("nit", end.get("nfev", len(seen)))
        return [x, lam_g, lam_x], status, message, nit, model.timings

    return solve
