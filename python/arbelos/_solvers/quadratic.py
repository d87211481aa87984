"""Quadratic programs."""

from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._function import staged
from .._types import Array, Func, Names, Tree
from ..error import ShapeDtypeError
from .arguments import as_tuple, bound, only
from .layout import Layout, as_measures, as_vector
from .options import count, tolerance


class QPSolution(NamedTuple):
    """The solution of a quadratic program, and the multipliers of its constraints."""

    x: Tree
    lam_a: Array


def qpsol(
    obj: Func,
    constr: Func | None,
    x0: Tree,
    lba: Tree = None,
    uba: Tree = None,
    lam_a0: Array = None,
    args: Any = (),
    verbose: bool = False,
    name: str | None = None,
    warm_start: bool = True,
    *,
    static_argnames: Names = None,
    **options: Any,
) -> QPSolution:
    """Minimises a convex quadratic `obj(x, *args)` with `lba <= constr(x, *args) <= uba`.

    A failed solve raises `SolverError`, and so do an objective that is not quadratic and a
    constraint that is not linear. With `warm_start`, an earlier solution as `x0` and `lam_a0` makes
    the solve faster. The options are `max_iter`, and the tolerances `eps_abs` and `eps_rel`, of
    which the smaller counts.
    """
    max_iter, eps_abs, eps_rel = only(options, ["max_iter", "eps_abs", "eps_rel"], "qpsol")
    tolerances = tolerance(eps_abs, "eps_abs", 1), tolerance(eps_rel, "eps_rel", 1)
    if tolerances == (0, 0):
        raise ValueError("eps_abs and eps_rel cannot both be zero")
    least = min(filter(None, tolerances), default=None)
    settings = count(max_iter, "max_iter", 1), least, bool(verbose)
    layout = Layout.of(x0, "x0")

    def run() -> QPSolution:
        f = bound(obj, 1, as_tuple(args), None, static_argnames)
        g = bound(constr or (lambda *_: ()), 1, as_tuple(args))
        shapes: list[Layout] = []

        def objective(x: list[Array]) -> Array:
            return as_vector(f(layout.unravel(x[0])), "the objective")

        def constraints(x: list[Array]) -> Array:
            found = g(layout.unravel(x[0]))
            shapes.append(Layout.of(found, "the constraints"))
            return as_measures(found, "the constraints")

        def bounds() -> tuple[Array, Array, Array | None]:
            lower, upper = shapes[0].between(lba, uba, "(lba, uba)")
            if lam_a0 is None or not warm_start:
                return lower, upper, None
            lam = as_vector(lam_a0, "lam_a0")
            if lam.size not in (1, lower.size):
                raise ShapeDtypeError(f"lam_a0 must have {lower.size} elements, not {lam.size}")
            return lower, upper, lam

        start = layout.ravel(x0, "x0") if warm_start else np.zeros(layout.size)
        x, lam_a = _core.qpsol(start, settings, objective, constraints, bounds)
        return QPSolution(layout.unravel(x, is_result=True), lam_a)

    found: QPSolution = staged(run)
    return found
