"""Look-up tables on rectangular grids."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _core
from ._conversion import constant, has_traced, numbers
from ._function import Function
from ._parameters import Parameters
from ._types import Array, Names

METHODS = "linear", "bspline", "pchip", "hold", "nearest"
EXTRAPOLATIONS = "extend", "linear", "hold", "nan", "raise"


def interpolant(
    grid: Sequence[Array],
    data: Array,
    method: str = "linear",
    arg_names: Names = None,
    ret_name: str | None = None,
    name: str = "interpolant",
    *,
    extrapolate: str = "extend",
) -> Function:
    """A table as a function `f(*coords)`, whose coordinates broadcast together.

    `grid` has the points of each axis, strictly rising or falling. `data` has one axis for each,
    followed by the axes of one value, and may be traced. `"linear"` is multilinear, `"bspline"` is
    the not-a-knot cubic spline, and `"pchip"` a cubic that never overshoots the data. `"hold"`
    keeps the value of the last point that is not above the coordinate, and `"nearest"` takes that
    of the nearest.

    Beyond the grid, `extrapolate="extend"` goes on with the outermost piece, `"linear"` with the
    tangent at the edge and `"hold"` with the value there. `"nan"` gives NaN, and `"raise"` raises
    `ValueError`.
    """
    for what, choice, choices in (
        ("method", method, METHODS),
        ("extrapolate", extrapolate, EXTRAPOLATIONS),
    ):
        if choice not in choices:
            raise ValueError(f"{what} must be one of {choices}, not {choice!r}")
    axes = [np.array(constant("a grid", points), float) for points in grid]
    if not axes or any(points.ndim != 1 or len(points) < 2 for points in axes):
        raise ValueError("grid must be a list of 1-dimensional arrays of at least 2 points each")
    axes, table = _core.fit_table(axes, numbers(data).astype(float), method)
    table = table if has_traced(data) else _core.known(table)
    names = [f"x_{k}" for k in range(len(axes))] if arg_names is None else arg_names
    names, ret_name = [names] if isinstance(names, str) else [*names], ret_name or "f"
    if len(names) != len(axes) or not all(isinstance(each, str) for each in [*names, ret_name]):
        raise ValueError(f"arg_names must be {len(axes)} strings, and ret_name one")
    signature = inspect.Signature(
        [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in names]
    )

    def look_up(*args: Any, **kwargs: Any) -> Array:
        coordinates = signature.bind(*args, **kwargs).args
        return _core.table_at(axes, table, method, extrapolate, coordinates)

    function = Function(look_up, Parameters(signature), name)
    function.return_names = [ret_name]
    return function
