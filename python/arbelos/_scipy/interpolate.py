"""Tables on rectangular grids, and `interp1d`."""

from typing import Any

import numpy as np

from .. import _core
from .._conversion import constant
from .._core import as_traced
from .._types import Array
from .splines import Piecewise
from .table import OF_OBJECTS, Model, double, form, option, require

# Our name for each of SciPy's methods, and the fewest points that it takes on an axis.
_METHODS = {
    "linear": ("linear", 2),
    "slinear": ("linear", 2),
    "nearest": ("nearest", 2),
    "pchip": ("pchip", 4),
    "cubic": ("bspline", 4),
}


def _coordinates(xi: Any, count: int) -> list[Array]:
    """One array for each axis, from any of the ways in which SciPy takes points."""
    if isinstance(xi, tuple) and len(xi) > 1:
        found = [*np.broadcast_arrays(*map(double, xi))]
    else:
        xi = double(xi[0] if isinstance(xi, tuple) else xi)
        found = (
            [*np.moveaxis(xi.reshape(-1, count) if xi.ndim == 1 else xi, -1, 0)]
            if xi.ndim
            else [xi]
        )
    if len(found) != count:
        raise ValueError(
            f"The requested sample points xi have dimension {len(found)} but this"
            f" RegularGridInterpolator has dimension {count}"
        )
    return found


class Grid(Model):
    """A `RegularGridInterpolator`. Its arrays are its values, followed by any `fill_value`.
    The setting is the points of its axes, its `method` and its `bounds_error`."""

    FORMED = "__call__"
    setting: tuple[tuple[tuple[float, ...], ...], str, bool]

    def original(self) -> Any:
        grid, method, is_bounded = self.setting
        values, fill = (*self.arrays, None)[:2]
        return self.original_class()(grid, values, method, is_bounded, fill)

    def original_class(self) -> type:
        from scipy.interpolate import RegularGridInterpolator

        return RegularGridInterpolator  # type: ignore[no-any-return]

    def __call__(self, xi: Any, method: str | None = None) -> Array:
        return self.at(xi, method or self.setting[1])

    def at(self, xi: Any, method: str, coefficients: Array = None) -> Array:
        grid, (values, *fill) = [*map(np.array, self.setting[0])], self.arrays
        if method not in _METHODS or min(map(len, grid)) < _METHODS[method][1]:
            return NotImplemented
        kind, coordinates = _METHODS[method][0], _coordinates(xi, len(grid))
        if coefficients is None:
            grid, coefficients = _core.fit_table(grid, double(values), kind)
        found = _core.table_at(grid, coefficients, kind, "extend", coordinates)
        for axis, (points, x) in enumerate(zip(grid, coordinates, strict=True)):
            if self.setting[2]:
                message = f"One of the requested xi is out of bounds in dimension {axis}"
                require((x >= points[0]) & (x <= points[-1]), message)
            elif fill:
                # A coordinate that is NaN gives NaN, whatever the others are.
                is_beyond = (x < points[0]) | (x > points[-1])
                is_beyond &= ~np.isnan(np.stack(coordinates)).any(0)
                is_beyond = is_beyond.reshape(x.shape + (1,) * (found.ndim - x.ndim))
                found = np.where(is_beyond, fill[0], found)
        return _core.copy(found[None]).reshape(found.shape)


def _setting(grid: Any, method: str, bounds_error: Any) -> Any:
    return tuple(tuple(points.tolist()) for points in grid), method, bool(bounds_error)


@form("interpolate.RegularGridInterpolator")
def _grid(
    points: Any,
    values: Array,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Array = np.nan,
) -> Any:
    grid = [np.array(constant("a grid", each), float) for each in points]
    if as_traced(values).dtype == np.float32 or method not in _METHODS:
        return NotImplemented
    # SciPy fits a spline at once. Otherwise it keeps the array itself, and sees later writes to it.
    values = double(values) if method in ("slinear", "cubic") else as_traced(values)
    arrays = values, *([] if fill_value is None else [double(fill_value)])
    if len(grid) > arrays[0].ndim or any(
        each.shape != (n,) for each, n in zip(grid, arrays[0].shape, strict=False)
    ):
        shapes = ", ".join(str(each.shape) for each in grid)
        raise ValueError(f"There are points of shapes {shapes}, and values of {arrays[0].shape}")
    return Grid(arrays, _setting(grid, method, bounds_error))


@form("interpolate.interpn")
def _interpn(
    points: Any,
    values: Array,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Array = np.nan,
) -> Array:
    table = _grid(points, values, method, bounds_error, fill_value)
    return table if table is NotImplemented else table(xi)


def _known_grid(owner: Any, xi: Any, method: str | None = None) -> Array:
    values, fill = np.asarray(owner.values), option(owner, "fill_value")
    if values.dtype.kind not in "iuf" or values.dtype == np.float32:
        return NotImplemented
    method = method or owner.method
    arrays = double(values), *([] if fill is None else [double(fill)])
    table = Grid(arrays, _setting(owner.grid, method, option(owner, "bounds_error")))
    # SciPy finds a cubic's coefficients only to the tolerance of an iteration, and keeps them.
    spline = getattr(owner, "_spline", None) if method == owner.method == "cubic" else None
    return table.at(xi, method, spline and spline.c)


def _interp1d(owner: Any, x: Array) -> Array:
    knots, table, kind = owner.x, owner.y, getattr(owner, "_kind", None)
    is_plain = table.ndim == 1 and table.dtype == float and np.all(np.isfinite(table))
    if not is_plain or len(knots) < 2 or not np.all(np.diff(knots) > 0):
        return NotImplemented
    x, fill = double(x), owner.fill_value
    if kind == "linear":
        values = _core.table_at([knots.astype(float)], table, "linear", "extend", [x])
    elif kind in ("spline", "cubic") and hasattr(owner, "_spline") and owner._spline.k:
        from scipy.interpolate import PPoly

        spline = owner._spline
        pieces = PPoly.from_spline((spline.t, spline.c.ravel(), spline.k))
        distinct = pieces.c[:, np.diff(pieces.x) > 0], np.unique(pieces.x)
        values = Piecewise(distinct, (PPoly, True, 0))(x)
    else:
        return NotImplemented
    is_below, is_above = x < knots[0], x > knots[-1]
    if not isinstance(fill, str) and option(owner, "bounds_error"):
        for is_beyond, side in (is_below, "below"), (is_above, "above"):
            require(~is_beyond, f"A value in x_new is {side} the interpolation range.")
    elif not isinstance(fill, str):
        ends = fill if isinstance(fill, tuple) else (fill, fill)
        below, above = (np.asarray(each, float).item() for each in ends)
        # An end that goes on level is a corner, as it is for `np.interp`.
        values = (
            np.interp(x, knots, table, below, above)
            if kind == "linear"
            else np.where(is_below, below, np.where(is_above, above, values))
        )
    return _core.copy(values[None]).reshape(x.shape)


OF_OBJECTS["scipy.interpolate.RegularGridInterpolator"] = _known_grid
OF_OBJECTS["scipy.interpolate.interp1d"] = _interp1d
