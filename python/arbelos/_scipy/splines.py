"""Piecewise polynomials, whose points, values and knots may all be traced."""

import functools
import math
import operator
from typing import Any

import numpy as np

from .. import _core
from .._control import scan
from .._core import as_traced
from .._types import Array
from .table import OF_OBJECTS, Model, applied, double, form, option, require


def _columns(values: Array, table: Array) -> Array:
    """Gives values at points an axis for each of a table's after its first."""
    return as_traced(values).reshape(values.shape + (1,) * (table.ndim - 1))


class Piecewise(Model):
    """A `PPoly` from its coefficients and its rising knots. The setting is its class, its
    `extrapolate` and its `axis`."""

    FORMED = "__call__ antiderivative c derivative integrate x"
    setting: tuple[Any, Any, int]

    def original(self) -> Any:
        cls, extrapolate, axis = self.setting
        return cls.construct_fast(*map(np.ascontiguousarray, self.arrays), extrapolate, axis)

    def original_class(self) -> type:
        return self.setting[0]  # type: ignore[no-any-return]

    @property
    def c(self) -> Array:
        return _core.broadcast_to(self.arrays[0], self.arrays[0].shape)

    @property
    def x(self) -> Array:
        return _core.broadcast_to(self.arrays[1], self.arrays[1].shape)

    def antiderivative(self, nu: int = 1) -> Any:
        if operator.index(nu) < 0 or self.setting[1] == "periodic":
            return NotImplemented
        table, knots = map(as_traced, self.arrays)
        widths = _columns(np.diff(knots), table[0])
        for _ in range(nu):
            table = table / _columns(np.arange(len(table), 0, -1), table)
            areas = functools.reduce(lambda total, term: total * widths + term, table) * widths
            starts = np.cumsum(np.concatenate([np.zeros_like(areas[:1]), areas[:-1]]), 0)
            table = np.concatenate([table, starts[None]])
        return Piecewise((table, knots), self.setting)

    def integrate(self, a: Array, b: Array) -> Array:
        primitive = self.antiderivative()
        if primitive is NotImplemented or as_traced(a).ndim or as_traced(b).ndim:
            return NotImplemented
        area = primitive(b) - primitive(a)
        return _core.copy(area[None]).reshape(area.shape)

    def derivative(self, nu: int = 1) -> Any:
        (table, knots), nu = self.arrays, operator.index(nu)
        if not 0 <= nu < len(table):
            return NotImplemented
        factors = [math.perm(power, nu) for power in range(len(table) - 1, nu - 1, -1)]
        table = table[: len(factors)] * np.reshape(factors, (-1,) + (1,) * (table.ndim - 1))
        return Piecewise((table, knots), self.setting)

    def __call__(self, x: Array, nu: int = 0, extrapolate: Any = None) -> Array:
        if (derivative := self.derivative(nu)) is NotImplemented:
            return NotImplemented
        (table, knots), (_, own, axis), x = (
            map(as_traced, derivative.arrays),
            self.setting,
            double(x),
        )
        extrapolate = own if extrapolate is None else extrapolate
        if isinstance(extrapolate, str) and extrapolate == "periodic":
            x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
        # The outermost intervals have no ends.
        piece = (
            np.searchsorted(knots[1:-1], x, "right") if len(knots) > 2 else np.zeros(x.shape, int)
        )
        offset, total = _columns(x - knots[piece], table[0]), table[0][piece]
        for coefficients in table[1:]:
            total = total * offset + coefficients[piece]
        is_inside = x == x if extrapolate else (x >= knots[0]) & (x <= knots[-1])
        total = np.where(_columns(is_inside, table[0]), total, np.nan)
        return np.moveaxis(total, range(x.ndim), range(axis, axis + x.ndim)) if axis else total


def _known(method: str, owner: Any, /, *args: Any, **kwargs: Any) -> Array:
    if owner.c.dtype != float or owner.x[0] > owner.x[-1]:
        return NotImplemented
    setting: Any = type(owner), option(owner, "extrapolate"), owner.axis
    return applied(getattr(Piecewise((owner.c, owner.x), setting), method), args, kwargs)


for _name in "PPoly CubicSpline CubicHermiteSpline PchipInterpolator Akima1DInterpolator".split():
    OF_OBJECTS[f"scipy.interpolate.{_name}"] = functools.partial(_known, "__call__")
    OF_OBJECTS[f"scipy.interpolate.{_name}.integrate"] = functools.partial(_known, "integrate")


class _Data:
    """Values at knots down the first axis, with the width and the secant of each interval."""

    def __init__(self, x: Array, y: Array, axis: int) -> None:
        x, y = double(x), double(y)
        if x.ndim != 1 or len(x) < 2:
            raise ValueError("`x` must be 1-dimensional, and contain at least 2 elements.")
        if y.ndim == 0 or y.shape[axis % y.ndim] != len(x):
            raise ValueError(f"The length of `y` along `axis`={axis} doesn't match that of `x`")
        require(np.isfinite(x), "`x` must contain only finite values.")
        require(np.isfinite(y), "`y` must contain only finite values.")
        require(np.diff(x) > 0, "`x` must be strictly increasing sequence.")
        self.axis = operator.index(axis) % y.ndim
        self.x, self.y = x, np.moveaxis(y, self.axis, 0)
        self.widths = _columns(np.diff(x), y)
        self.secants = np.diff(self.y, axis=0) / self.widths

    def spline(self, name: str, slopes: Array, extrapolate: Any) -> Piecewise:
        """The cubics that have these slopes at the knots."""
        from scipy import interpolate

        bend = (slopes[:-1] + slopes[1:] - 2 * self.secants) / self.widths
        square = (self.secants - slopes[:-1]) / self.widths - bend
        table = np.stack([bend / self.widths, square, slopes[:-1], self.y[:-1]])
        if not isinstance(extrapolate, str):
            extrapolate = extrapolate is None or bool(extrapolate)
        return Piecewise((table, self.x), (getattr(interpolate, name), extrapolate, self.axis))


@form("interpolate.CubicHermiteSpline")
def _hermite(x: Array, y: Array, dydx: Array, axis: int = 0, extrapolate: Any = None) -> Any:
    data, slopes = _Data(x, y, axis), double(dydx)
    if slopes.shape != as_traced(y).shape:
        raise ValueError("The shapes of `y` and `dydx` must be identical.")
    require(np.isfinite(slopes), "`dydx` must contain only finite values.")
    return data.spline("CubicHermiteSpline", np.moveaxis(slopes, data.axis, 0), extrapolate)


@form("interpolate.PchipInterpolator")
def _pchip(x: Array, y: Array, axis: int = 0, extrapolate: Any = None) -> Any:
    data = _Data(x, y, axis)
    slopes = _core.monotone_slopes(data.secants, data.widths)
    return data.spline("PchipInterpolator", slopes, extrapolate)


def _end(condition: Any, h: Array, d: Array, sign: int, is_short: bool) -> tuple[Array, ...]:
    """The equation at one end, as the weights of its slope and the next, and their sum. The widths
    `h` and the secants `d` go inwards from there."""
    if isinstance(condition, str) and condition == "not-a-knot":
        if len(h) == 1:
            return 1.0, 0.0, d[0]
        if is_short:
            return 1.0, 1.0, 2 * d[0]
        both = h[0] + h[1]
        return h[1], both, ((h[0] + 2 * both) * h[1] * d[0] + h[0] ** 2 * d[1]) / both
    named = {"clamped": (1, 0.0), "natural": (2, 0.0)}
    if isinstance(condition, str) and condition not in named:
        raise ValueError(f"bc_type={condition} is not allowed.")
    order, value = named[condition] if isinstance(condition, str) else condition
    if order not in (1, 2):
        raise ValueError("The specified derivative order must be 1 or 2.")
    if not isinstance(condition, str) and as_traced(value).shape != d.shape[1:]:
        raise ValueError(f"`deriv_value` shape is not the expected one {d.shape[1:]}.")
    value = double(value)
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * d[0] - sign * value * h[0] / 2)


def _tridiagonal(below: Array, middle: Array, above: Array, sums: Array) -> Array:
    """Solves by Thomas's algorithm. The equations of a spline need no pivots."""

    def eliminate(last: Any, row: Any) -> Any:
        pivot = row[1] - row[0] * last[0]
        new = row[2] / pivot, (row[3] - row[0] * last[1]) / pivot
        return new, new

    def substitute(last: Array, row: Any) -> Any:
        new = row[1] - row[0] * last
        return new, new

    start = np.zeros(middle.shape[1:]), np.zeros(sums.shape[1:])
    ratios, rest = scan(eliminate, start, (below, middle, above, sums))[1]
    return scan(substitute, start[1], (ratios[::-1], rest[::-1]))[1][::-1]


@form("interpolate.CubicSpline")
def _cubic(
    x: Array, y: Array, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Any:
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    names = [each for each in ends if isinstance(each, str)]
    if len(ends) != 2 or "periodic" in names:
        return NotImplemented
    data = _Data(x, y, axis)
    h, d = data.widths, data.secants
    # Through three points, the two conditions are one, and the spline is their parabola.
    is_short = len(h) == 2 and names == ["not-a-knot"] * 2
    first, last = _end(ends[0], h, d, 1, is_short), _end(ends[1], h[::-1], d[::-1], -1, is_short)

    def joined(start: Array, inner: Array, end: Array) -> Array:
        start, end = (np.broadcast_to(as_traced(x), (1, *inner.shape[1:])) for x in (start, end))
        return np.concatenate([start, inner, end])

    slopes = _tridiagonal(
        joined(0.0, h[1:], last[1]),
        joined(first[0], 2 * (h[:-1] + h[1:]), last[0]),
        joined(first[1], h[:-1], 0.0),
        joined(first[2], 3 * (h[1:] * d[:-1] + h[:-1] * d[1:]), last[2]),
    )
    return data.spline("CubicSpline", slopes, extrapolate)
