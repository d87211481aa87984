"""Quadratic programs."""

from typing import Any, NamedTuple

from .. import _core
from .._function import staged
from .._types import Array, Func, Names, Tree
from .arguments import as_tuple, bound, only
from .layout import Layout, as_measures, as_vector
from .nlp import Model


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
    """Finds the least convex quadratic `obj(x, *args)` with `lba <= constr(x, *args) <= uba`.

    Other functions are replaced by their quadratic and linear models about `x0`. A failed solve
    raises `SolverError`. The method has no use for `lam_a0` and `warm_start`. The options are
    `max_iter`, and the tolerances `eps_abs` and `eps_rel`, of which the smaller counts.
    """
    max_iter, *tolerances = only(options, ["max_iter", "eps_abs", "eps_rel"], "qpsol")
    solver = _core.Solver.quadratic(max_iter, min(filter(None, tolerances), default=None), verbose)
    layout = Layout.of(x0, "x0")

    def run() -> QPSolution:
        start = _core.as_traced(layout.ravel(x0, "x0"))
        f = bound(obj, 1, as_tuple(args), None, static_argnames)
        g = bound(constr or (lambda *_: ()), 1, as_tuple(args))
        shapes: list[Layout] = []

        def objective(x: list[Array]) -> Array:
            return as_vector(f(layout.unravel(x[0])), "the objective")

        def slope(x: list[Array]) -> list[Array]:
            return _core.value_and_grad(x, objective)[1]

        def values(x: list[Array]) -> list[Array]:
            found = g(layout.unravel(x[0]))
            shapes.append(Layout.of(found, "the constraints"))
            return [as_measures(found, "the constraints")]

        # The models are written out, so that the derivative of a solution is that of theirs.
        def quadratic(x: Array) -> Array:
            bend = _core.jvp([start], [x - start], slope)[0]
            return (x - start) @ (slope([start])[0] + 0.5 * bend)

        def linear(x: Array) -> Array:
            return values([start])[0] + _core.jvp([start], [x - start], values)[0]

        model = Model.trace(quadratic, linear, start, [])
        lower, upper = shapes[0].bounds((lba, uba), "(lba, uba)")
        end = model.native.record(solver, [], model.vectors(start, None, (lower, upper)), True)
        return QPSolution(layout.unravel(end[0], is_result=True), end[3])

    found: QPSolution = staged(run)
    return found
