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


def _weights(knots: Array, degree: int, x: Array) -> tuple[Array, list[Array]]:
    """The first of the B-splines that are not zero at `x`, and their values there."""
    knots = _core.as_traced(knots)
    first = np.searchsorted(knots[degree + 1 : len(knots) - degree - 1], x, side="right")
    near = [knots[k:][first] for k in range(1, 2 * degree + 1)]
    weights: list[Array] = [1.0]
    for order in range(1, degree + 1):
        raised: list[Array] = []
        for k, weight in enumerate(weights):
            low, high = near[degree - order + k], near[degree + k]
            share = weight * ((x - low) / (high - low))
            raised[k:] = [raised[k] + (weight - share) if k else weight - share, share]
        weights = raised
    return first, weights


def _fit(points: Array, data: Array, axis: int) -> tuple[Array, Array]:
    """The knots and coefficients of the not-a-knot cubic spline along one axis."""
    from scipy.interpolate import make_interp_spline

    if len(points) < 4:
        raise ValueError("a bspline needs at least 4 points on each axis")
    if not has_traced(data):
        spline = make_interp_spline(points, data, k=3, axis=axis)
        return spline.t, np.moveaxis(spline.c, 0, axis)
    spline = make_interp_spline(points, np.eye(len(points)), k=3)
    return spline.t, np.moveaxis(np.tensordot(spline.c, data, (1, axis)), 0, axis)


def interpolant(
    grid: Sequence[Array],
    data: Array,
    method: str = "linear",
    arg_names: Names = None,
    ret_name: str | None = None,
    name: str = "interpolant",
) -> Function:
    """A table as a function `f(*coords)`, whose coordinates broadcast together.

    `grid` has the points of each axis, strictly rising or falling. `data` has one axis for each.
    `"linear"` is multilinear, and `"bspline"` the not-a-knot cubic spline.
    Beyond the grid, the outermost piece goes on.
    """
    if method not in ("linear", "bspline"):
        raise ValueError(f"method must be 'linear' or 'bspline', not {method!r}")
    axes = [np.array(constant("a grid", points), float) for points in grid]
    if not axes or any(points.ndim != 1 or len(points) < 2 for points in axes):
        raise ValueError("grid must be a list of 1-dimensional arrays of at least 2 points each")
    shape, table = tuple(map(len, axes)), numbers(data).astype(float)
    if table.shape != shape:
        raise ValueError(f"data of shape {table.shape} does not fit a grid of shape {shape}")
    names = [f"x_{k}" for k in range(len(axes))] if arg_names is None else arg_names
    names, ret_name = [names] if isinstance(names, str) else [*names], ret_name or "f"
    if len(names) != len(axes) or not all(isinstance(each, str) for each in [*names, ret_name]):
        raise ValueError(f"arg_names must be {len(axes)} strings, and ret_name one")

    degree, knots = 1 if method == "linear" else 3, []
    for axis, points in enumerate(axes):
        if points[0] > points[-1]:
            points, table = points[::-1], np.flip(table, axis)
        if not (np.all(np.diff(points) > 0) and np.all(np.isfinite(points))):
            raise ValueError(f"axis {axis} of the grid must be finite, and strictly rise or fall")
        own, table = (
            (np.pad(points, 1, "edge"), table) if degree == 1 else _fit(points, table, axis)
        )
        knots.append(own)
    signature = inspect.Signature(
        [inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in names]
    )

    def look_up(*args: Any, **kwargs: Any) -> Array:
        coords = map(_core.as_traced, signature.bind(*args, **kwargs).args)
        pieces = [_weights(t, degree, x) for t, x in zip(knots, coords, strict=True)]
        strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        corner = sum(first * stride for (first, _), stride in zip(pieces, strides, strict=True))
        flat = _core.as_traced(table).reshape(-1)

        def blend(axis: int, offset: int) -> Array:
            if axis == len(shape):
                return flat[offset:][corner]
            terms = [
                weight * blend(axis + 1, offset + k * strides[axis])
                for k, weight in enumerate(pieces[axis][1])
            ]
            return sum(terms[1:], terms[0])

        return blend(0, 0)

    function = Function(look_up, Parameters(signature), name)
    function.return_names = [ret_name]
    return function
