"""Fitting shared parameters, and the start of each of several experiments, by any method."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._function import compile
from .._types import Array, Func, Tree
from . import levenberg_marquardt
from .arguments import bound, only
from .layout import Layout, as_vector, is_traced
from .nlp import minimize
from .recent import Recent

# Each method with the defaults of its options.
METHODS: dict[str, dict[str, Any]] = {
    "lm": {"ftol": 1e-4, "max_nfev": 200},
    "bfgs": {"maxiter": 200},
    "ipopt": {},
}

_recent = Recent()


def _parts(z: Array, starts: list[Array], like: Tree, has_starts: bool) -> tuple[list[Array], Tree]:
    """The starts and the parameters in a vector of unknowns."""
    found, params = Layout.of((starts if has_starts else [], like), "p_guess").unravel(z)
    return found or starts, params


def _errors(errors: Func, z: Array, problem: Tree, *form: Any) -> list[Array]:
    return bound(errors, 2, (problem,))(*_parts(z, *form))  # type: ignore[no-any-return]


def _linearised(models: list[Func], z: Array, has_starts: bool, *rest: Any) -> tuple[Array, Array]:
    def residuals(z: Array) -> Array:
        return as_vector(_errors(models[0], z, *rest, has_starts), "the errors")

    return levenberg_marquardt.linearised(residuals, z)


def solve(
    errors: Func,
    problem: Tree,
    starts: list[Array],
    has_starts: bool,
    guess: Tree,
    bounds: tuple[Tree, Tree] | None,
    method: str,
    options: Mapping[str, Any] | None,
) -> Any:
    """`errors(starts, params, problem)` gives a matrix for each experiment, a column a sample."""
    from .results import LMResult

    if method not in METHODS:
        raise ValueError(f"Unsupported method: {method}. Use one of {', '.join(METHODS)}.")
    layout, has_starts = Layout.of(guess, "p_guess"), bool(has_starts)
    options, given = METHODS[method] | dict(options or {}), (problem, starts, guess)
    first = as_vector(starts if has_starts else [np.zeros(0)], "x0")
    z, (lower, upper) = (
        layout.ravel(guess, "p_guess"),
        levenberg_marquardt.limits_of(layout, bounds),
    )
    z, no_limit = np.concatenate([first, z]), np.full(len(first), np.inf)
    limits = [np.concatenate([-no_limit, lower]), np.concatenate([no_limit, upper])]

    def residuals(z: Array) -> Array:
        return as_vector(_errors(errors, z, *given, has_starts), "the errors")

    def weighted(z: Array) -> Array:
        each = _errors(errors, z, *given, has_starts)
        return as_vector([e / np.sqrt(e.shape[1]) for e in each], "the errors")

    def cost(z: list[Array]) -> Array:
        return 0.5 * np.sum(weighted(z[0]) ** 2)

    if method == "lm":
        # Archimedes' manual lists this option, which would only choose what is printed.
        options.pop("nprint", None)
        names = [each.name for each in dataclasses.fields(levenberg_marquardt.Settings)]
        only(options, names, "the method lm")
        if (diag := options.get("diag")) is not None:
            is_whole = np.shape(diag) == z.shape if isinstance(diag, np.ndarray) else False
            scales = [diag] if is_whole else [np.ones(len(first)), layout.bound(diag, 1.0, "diag")]
            options["diag"] = np.concatenate(scales)
        kept: Any = _recent.get(errors, lambda: compile(_linearised, static_argnums=2, name="pem"))
        end = levenberg_marquardt.fit(
            residuals,
            lambda z: kept([errors], z, has_starts, *given),
            z,
            limits,
            levenberg_marquardt.Settings(**options),
        )
    else:
        name = method if method == "ipopt" else "BFGS" if bounds is None else "L-BFGS-B"
        if name == "L-BFGS-B":
            options = {key: x for key, x in options.items() if key not in ("disp", "hess_inv0")}
        box = [limits[0]], [limits[1]]
        end = minimize(cost, [z], bounds=box, method=name, options=options, sparsity="dense")
        end.x = end.x[0]
        if is_traced(end.x):
            end = LMResult({name: end[name] for name in LMResult.LEAVES if name != "cost"})
        else:
            r, J = compile(lambda z: levenberg_marquardt.linearised(weighted, z))(end.x)
            end.jac, end.hess = r @ J, J.T @ J
            if np.isfinite(end.hess).all():
                end.hess_inv = np.linalg.pinv(end.hess, hermitian=True)
            end.nfev, end.njev = (end.statistics[part].calls for part in ("objective", "gradient"))
    end.x0 = _parts(end.x, starts, guess, True)[0] if has_starts else [None] * len(starts)
    end.p = end.x = layout.unravel(end.x[len(first) :], is_result=True)
    return end
