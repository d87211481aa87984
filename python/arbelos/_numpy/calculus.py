"""Differences, integrals, convolution and interpolation of sampled values."""

from typing import Any

import numpy as np

from .. import _core
from .._core import as_traced
from .._types import Array, Axes
from .shapes import at_least, axes_of
from .table import implements


@implements("diff")
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None
) -> Array:
    if n < 0 or np.ndim(a) == 0:
        raise ValueError("diff requires an order of 0 or more, and input of at least one dimension")
    if n == 0:
        return a
    x = np.moveaxis(as_traced(a), axis, 0)

    def end(part: Array) -> Array:
        return np.moveaxis(part, axis, 0) if part.ndim else np.broadcast_to(part, (1, *x.shape[1:]))

    if prepend is not None or append is not None:
        x = np.concatenate(
            [end(as_traced(part)) for part in (prepend, a, append) if part is not None]
        )
    for _ in range(min(n, len(x))):
        x = x[1:] != x[:-1] if x.dtype == bool else x[1:] - x[:-1]
    return np.moveaxis(x, 0, axis)


@implements("ediff1d")
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    steps = diff(_core.reshape(ary, [-1]))
    parts = [as_traced(part).reshape(-1) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, dtype=steps.dtype)


def _slopes(f: Array, spacing: Array, edge_order: int) -> Array:
    """The derivative along the first axis."""
    if len(f) <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    if np.ndim(spacing) == 0:
        middle, widths = (f[2:] - f[:-2]) / (2.0 * spacing), [spacing] * 2
    elif np.shape(spacing) == (len(f),):
        widths = diff(_core.astype(spacing, float)).reshape(-1, *[1] * (f.ndim - 1))
        a, b = widths[:-1], widths[1:]
        middle = (b * (f[1:-1] - f[:-2]) / a + a * (f[2:] - f[1:-1]) / b) / (a + b)
    else:
        raise ValueError("distances must be scalars, or 1d with the length of their dimension")
    first, last = (f[1:2] - f[:1]) / widths[0], (f[-1:] - f[-2:-1]) / widths[-1]
    if edge_order == 2:
        # A parabola's slope over an interval is the mean of those at its ends.
        first, last = 2 * first - middle[:1], 2 * last - middle[-1:]
    return np.concatenate([first, middle, last]).astype(f.dtype)


@implements("gradient")
def gradient(f: Array, *varargs: Array, axis: Axes = None, edge_order: int = 1) -> Array:
    f = as_traced(f)
    f, axes = f if f.dtype.kind == "f" else f.astype(float), axes_of(f, axis)
    spacings = varargs or (1.0,)
    spacings = (
        spacings * len(axes) if len(spacings) == 1 and np.ndim(spacings[0]) == 0 else spacings
    )
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2):
        raise ValueError("'edge_order' must be 1 or 2")
    results = tuple(
        np.moveaxis(_slopes(np.moveaxis(f, k, 0), spacing, edge_order), 0, k)
        for k, spacing in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


@implements("trapezoid")
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    y = as_traced(y)
    (each,) = axes_of(y, axis)
    if x is not None and np.ndim(x) == 1:
        dx = diff(x).reshape(-1, *[1] * (y.ndim - each - 1))
    elif x is not None:
        dx = diff(x, axis=axis)
    rows = np.moveaxis(y, each, 0)
    return np.sum(dx * np.moveaxis(rows[1:] + rows[:-1], 0, each) / 2.0, axis)


def _overhang(a: Array, kernel: Array) -> Array:
    """The correlations in which the kernel hangs over the start of `a`."""
    m = len(kernel)
    runs = _core.windows(np.pad(a[: m - 1], (m - 1, 0)), m, 0)
    # Zero times an infinite weight must not count.
    inside = _core.arange(m - 1)[:, None] + _core.arange(m) >= m - 1
    return _core.sum_of_products([runs, np.where(inside, kernel, kernel.dtype.type(0))], 1)


@implements("convolve")
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    a, v = sorted((at_least(1, a), at_least(1, v)), key=len, reverse=True)
    if a.ndim != 1 or v.ndim != 1 or not len(v) or mode not in ("full", "same", "valid"):
        raise ValueError(
            "convolve needs two 1-d arrays with elements, and 'full', 'same' or 'valid'"
        )
    valid = _core.sum_of_products([_core.windows(a, len(v), 0), v[::-1]], 1)
    if mode == "valid" or len(v) == 1:
        return valid
    full = np.concatenate([_overhang(a, v[::-1]), valid, _overhang(a[::-1], v)[::-1]])
    return full if mode == "full" else full[(len(v) - 1) // 2 :][: len(a)]


@implements("correlate")
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = as_traced(a), as_traced(v)
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]


@implements("interp")
def interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Any = None
) -> Array:
    x, xp, fp = (_core.astype(each, float) for each in (x, xp, fp))
    if period is not None and xp.ndim == 1 and xp.shape == fp.shape:
        period, left, right = abs(period), None, None
        x, order = x % period, np.argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    return _core.interp(x, xp, fp, [left, right])


@implements("unwrap")
def unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    x = np.moveaxis(p, axis, 0)
    x, steps = x.astype(np.result_type(x, period)), diff(x, axis=0)
    half = period / 2 if x.dtype.kind == "f" else period // 2
    wrapped = (steps + half) % period - half
    if x.dtype.kind == "f" or period % 2 == 0:
        wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    is_small = np.abs(steps) < (period / 2 if discont is None else discont)
    x[1:] += np.cumsum(np.where(is_small, 0, wrapped - steps), 0)
    return np.moveaxis(x, 0, axis)
