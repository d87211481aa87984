"""Roots of systems of equations."""

from typing import Any

import numpy as np

from .. import _core
from .._function import Function, staged
from .._parameters import Args, Kwargs
from .._types import Array, Func, Names, Tree
from .arguments import as_tuple, bound, only, solver_function
from .layout import Layout, as_measures
from .options import count, tolerance

# All name Newton's method with a line search, which falls back on a trust region.
METHODS = "newton", "fast_newton", "kinsol"


def check_method(method: str) -> None:
    if method not in METHODS:
        raise ValueError(f"there is no method {method!r}; use one of {', '.join(METHODS)}")


def _newton(method: str, options: Kwargs) -> Func:
    check_method(method)
    tol, max_iter = only(options, ["tol", "max_iter"], method)
    tol, max_iter = tolerance(tol, "tol"), count(max_iter, "max_iter", 0)

    def solve(func: Func, x0: Tree) -> Tree:
        layout = Layout.of(x0, "x0")

        def residual(x: list[Array]) -> Array:
            return as_measures(func(layout.unravel(x[0])), "the residual")

        x = _core.root(layout.ravel(x0, "x0"), tol, max_iter, residual)
        return layout.unravel(x, is_result=True)

    return solve


def implicit(
    func: Func,
    static_argnames: Names = None,
    solver: str = "newton",
    name: str | None = None,
    **options: Any,
) -> Function:
    """The compiled function `solve(x0, *args)`, which gives the `x` with `func(x, *args) = 0`.

    It has derivatives of any order in `args`. The options are `tol`, a residual that is good
    enough, and `max_iter`. If no root is found, it raises `SolverError`.
    """
    newton = _newton(solver, options)

    def solve(given: Args, args: Args, kwargs: Kwargs) -> Tree:
        return newton(bound(func, 1, args, kwargs, static_argnames), given[0])

    return solver_function(solve, func, 1, ["x0"], static_argnames, name, "implicit")


def root(
    func: Func,
    x0: Tree,
    args: Any = (),
    static_argnames: Names | float = None,
    method: str = "newton",
    tol: float | None = None,
    **options: Any,
) -> Tree:
    """The `x` near `x0` with `func(x, *args) = 0`. To solve many times, use `implicit`.

    A number in the place of `static_argnames` is `tol`.
    """
    fourth: Any = static_argnames
    if isinstance(fourth, int | float | np.number):
        if tol is not None:
            raise TypeError("root got tol twice: as its fourth argument, and by name")
        fourth, tol = None, float(fourth)
    newton = _newton(method, options | {"tol": tol})
    return staged(lambda: newton(bound(func, 1, as_tuple(args), None, fourth), x0))
