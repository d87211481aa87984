"""Reductions, running reductions and statistics."""

import math
from typing import Any

import numpy as np

from .. import _core
from .._concrete import required
from .._core import as_traced
from .._types import Array, Axes, Dtype, Func
from .shapes import along, axes_of, flat_or_axis, typed
from .table import implements

# `argmax` and `argmin` cut a longer row into blocks.
MAX_SEARCHED = 256


def _reduced_axes(x: Array, axis: Axes) -> tuple[int, ...]:
    return () if x.ndim == 0 and axis in (0, -1) else axes_of(x, axis)


def reduce(
    ufunc: np.ufunc,
    a: Array,
    axis: Axes = 0,
    dtype: Dtype = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    x, name = typed(a, dtype), ufunc.__name__
    axes = _reduced_axes(x, axis)
    if where is not True:
        if ufunc.identity is None and initial is None:
            raise ValueError(f"{name} has no identity, so to use a where mask give 'initial'")
        neutral = initial if ufunc.identity is None else np.array(ufunc.identity)
        x = np.where(_core.broadcast_to(where, x.shape), x, _core.astype(neutral, x.dtype))
    if initial is None:
        return typed(_core.reduce(name, x, axes, keepdims), dtype)
    # The initial value stands first in one row of all that is reduced.
    kept = [k for k in range(x.ndim) if k not in axes]
    rows = x.transpose(kept + [*axes]).reshape(
        *(x.shape[k] for k in kept), math.prod(x.shape[k] for k in axes)
    )
    wide = _core.reduce(name, _core.full([1], x.dtype, 0.0), [0], False).dtype
    first = _core.broadcast_to(_core.astype(initial, wide), (*rows.shape[:-1], 1))
    result = typed(_core.reduce(name, _core.concatenate([first, rows], -1), [-1], False), dtype)
    return np.expand_dims(result, axes) if keepdims else result


def accumulate(ufunc: np.ufunc, a: Array, axis: int = 0, dtype: Dtype = None) -> Array:
    return typed(_core.accumulate(ufunc.__name__, typed(a, dtype), axis), dtype)


def _reduction(ufunc: np.ufunc) -> Func:
    def reduction(
        a: Array,
        axis: Axes = None,
        dtype: Dtype = None,
        *,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        return reduce(ufunc, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)

    return reduction


def _without_nans(func: Func, neutral: float) -> Func:
    def reduction(a: Array, *args: Any, **options: Any) -> Array:
        kept = np.where(np.isnan(a), neutral, a) if a.dtype.kind == "f" else a
        result = func(kept, *args, **options)
        if func not in (np.argmax, np.argmin) or a.dtype.kind != "f":
            return result
        has_number = np.any(a == a, *args[:1], **{k: options[k] for k in options.keys() & {"axis"}})
        return required(result, np.all(has_number), ValueError("All-NaN slice encountered"))

    return reduction


def _running(ufunc: np.ufunc) -> Func:
    def running(
        a: Array, axis: int | None = None, dtype: Dtype = None, *, include_initial: bool = False
    ) -> Array:
        a, axis = flat_or_axis(a, axis)
        result = accumulate(ufunc, a, axis, dtype)
        widths = [(int(k == axis), 0) for k in range(a.ndim)]
        return np.pad(result, widths, constant_values=ufunc.identity) if include_initial else result

    return running


implements("sum")(_reduction(np.add))
implements("prod")(_reduction(np.multiply))
implements("max", "amax")(_reduction(np.maximum))
implements("min", "amin")(_reduction(np.minimum))
implements("any")(_reduction(np.logical_or))
implements("all")(_reduction(np.logical_and))
implements("nansum")(_without_nans(np.sum, 0))
implements("nanprod")(_without_nans(np.prod, 1))
implements("nancumsum")(_without_nans(np.cumsum, 0))
implements("nancumprod")(_without_nans(np.cumprod, 1))
implements("nanargmax")(_without_nans(np.argmax, -np.inf))
implements("nanargmin")(_without_nans(np.argmin, np.inf))
implements("nanmax")(_reduction(np.fmax))
implements("nanmin")(_reduction(np.fmin))
implements("cumsum", "cumulative_sum")(_running(np.add))
implements("cumprod", "cumulative_prod")(_running(np.multiply))


@implements("ptp")
def ptp(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@implements("count_nonzero")
def count_nonzero(a: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return np.sum(a.astype(bool), axis, keepdims=keepdims)


def _real(a: Array, dtype: Dtype) -> Array:
    return typed(a, float if dtype is None and as_traced(a).dtype.kind != "f" else dtype)


def _over(x: Array, axis: Axes, keepdims: bool, where: Array) -> tuple[Any, bool, Array]:
    if where is True:
        return axes_of(x, axis), bool(keepdims), None
    return _reduced_axes(x, axis), bool(keepdims), where


@implements("mean")
def mean(
    a: Array, axis: Axes = None, dtype: Dtype = None, *, keepdims: bool = False, where: Array = True
) -> Array:
    x = _real(a, dtype)
    return typed(_core.mean(x, _over(x, axis, keepdims, where)), dtype)


@implements("nanmean")
def nanmean(a: Array, axis: Axes = None, dtype: Dtype = None, *, keepdims: bool = False) -> Array:
    return mean(a, axis, dtype, keepdims=keepdims, where=~np.isnan(a))


def _spread(moment: Func) -> Func:
    def spread(
        a: Array,
        axis: Axes = None,
        dtype: Dtype = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Array = True,
        correction: float | None = None,
    ) -> Array:
        x, lost = _real(a, dtype), ddof if correction is None else correction
        return moment(x, _over(x, axis, keepdims, where), lost)

    return spread


var = implements("var")(_spread(_core.var))
std = implements("std")(_spread(_core.deviation))


@implements("nanvar")
def nanvar(a: Array, axis: Axes = None, dtype: Dtype = None, **options: Any) -> Array:
    return var(a, axis, dtype, **options | {"where": ~np.isnan(a) & options.get("where", True)})


@implements("nanstd")
def nanstd(a: Array, axis: Axes = None, dtype: Dtype = None, **options: Any) -> Array:
    return std(a, axis, dtype, **options | {"where": ~np.isnan(a) & options.get("where", True)})


@implements("average")
def average(
    a: Array,
    axis: Axes = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Array:
    x = _real(a, None)
    if weights is None and not returned and x.size:
        return mean(x, axis, keepdims=keepdims)
    w = np.ones_like(x) if weights is None else as_traced(weights)
    if w.shape != x.shape:
        if axis is None:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        axes = axes_of(x, axis)
        if w.shape != tuple(x.shape[k] for k in axes):
            raise ValueError("Shape of weights must be consistent with shape of a along the axis.")
        w = np.moveaxis(w.reshape(w.shape + (1,) * (x.ndim - w.ndim)), range(w.ndim), axes)
    terms = x * w
    scale = np.sum(np.broadcast_to(w, x.shape), axis, terms.dtype, keepdims=keepdims)
    error = ZeroDivisionError("Weights sum to zero, can't be normalized")
    result = required(np.sum(terms, axis, keepdims=keepdims) / scale, np.all(scale != 0), error)
    return (result, scale) if returned else result


@implements("cov")
def cov(
    m: Array, y: Array = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Array:
    given = [_core.astype(x, float) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError("m or y has more than 2 dimensions")
    rows = np.vstack([x if rowvar else x.T for x in given])
    rows = rows - mean(rows, 1, keepdims=True)
    freedom = rows.shape[1] - ((0 if bias else 1) if ddof is None else ddof)
    return np.squeeze(rows @ rows.T / max(freedom, 0))


@implements("corrcoef")
def corrcoef(x: Array, y: Array = None, rowvar: bool = True) -> Array:
    covariance = cov(x, y, rowvar)
    spreads = np.sqrt(np.diag(covariance) if covariance.ndim else covariance)
    ratios = covariance / np.multiply.outer(spreads, spreads)
    return np.clip(ratios, -1, 1)


def _search(ufunc: np.ufunc, rows: Array) -> Array:
    """The position of the first extreme, or else of the first NaN, along the last axis."""
    *outer, n = rows.shape
    if n <= MAX_SEARCHED:
        is_extreme = (rows == reduce(ufunc, rows, -1, keepdims=True)) | np.isnan(rows)
        return np.min(np.where(is_extreme, _core.arange(n), n), -1)
    # One pass finds the extreme of each block, and only the block that wins is searched.
    size = 1 << (n.bit_length() + 1) // 2
    whole = n // size * size
    extremes = reduce(ufunc, rows[..., :whole].reshape(*outer, n // size, size), -1)
    if whole < n:
        last = reduce(ufunc, rows[..., whole:], -1, keepdims=True)
        extremes = _core.concatenate([extremes, last], -1)
    start = np.minimum(_search(ufunc, extremes) * size, n - size)
    block = np.take_along_axis(rows, start[..., None] + _core.arange(size), -1)
    return start + _search(ufunc, block)


def _first_extreme(ufunc: np.ufunc) -> Func:
    def position(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        x, each = flat_or_axis(a, axis)
        found = _search(ufunc, np.moveaxis(x, each, -1))
        if not keepdims:
            return found
        return found.reshape([1] * a.ndim) if axis is None else found[along(each, None)]

    return position


implements("argmax")(_first_extreme(np.maximum))
implements("argmin")(_first_extreme(np.minimum))
