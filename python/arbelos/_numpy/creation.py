"""New arrays. NumPy comes here when it is given `like=`, or a traced prototype."""

import operator
from typing import Any

import numpy as np

from .. import _core
from .._concrete import needed, required
from .._conversion import constant, numbers
from .._core import as_traced
from .._types import Array, Dtype, Shape
from .memory_order import axes_for, converted, made_in
from .table import implements, unsupported

# Up to this many columns of `vander` are computed as vectors, each from the one before.
MAX_STACKED = 16


def lengths(shape: Shape) -> list[int]:
    shape = constant("a shape", shape)
    lens = [operator.index(n) for n in (shape if np.iterable(shape) else [shape])]
    if any(n < 0 for n in lens):
        raise ValueError("negative dimensions are not allowed")
    return lens


@implements("array")
def array(
    object: Array,
    dtype: Dtype = None,
    *,
    copy: bool | None = True,
    order: Any = None,
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    x = as_traced(numbers(object))
    x = converted(x, x.dtype if dtype is None else dtype, order, copy or x._is_scalar)
    return x.reshape((1,) * (ndmin - x.ndim) + x.shape) if ndmin > x.ndim else x


@implements("asarray", "asanyarray")
def asarray(a: Array, dtype: Dtype = None, order: Any = None, *, copy: bool | None = None) -> Array:
    return array(a, dtype, copy=copy, order=order)


@implements("ascontiguousarray")
def ascontiguousarray(a: Array, dtype: Dtype = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


implements("asfortranarray")(lambda a, dtype=None: ascontiguousarray(as_traced(a).T, dtype).T)


def _filled(value: float, shape: Shape, dtype: Dtype, order: Any, like: Array = None) -> Array:
    lens = lengths(shape)
    axes = axes_for(order, len(lens), like)
    return made_in(axes, lambda axes: _core.full([lens[k] for k in axes], dtype, value))


@implements("zeros", "empty")
def zeros(shape: Shape, dtype: Dtype = None, order: Any = None) -> Array:
    return _filled(0.0, shape, dtype, order)


@implements("ones")
def ones(shape: Shape, dtype: Dtype = None, order: Any = None) -> Array:
    return _filled(1.0, shape, dtype, order)


@implements("full")
def full(shape: Shape, fill_value: Array, dtype: Dtype = None, order: Any = None) -> Array:
    result = zeros(shape, as_traced(fill_value).dtype if dtype is None else dtype, order)
    result[...] = fill_value
    return result


def _like(value: float, a: Array, dtype: Dtype, order: Any, shape: Shape | None) -> Array:
    a = numbers(a)
    shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    return _filled(value, shape, dtype, order, a)


@implements("zeros_like", "empty_like")
def zeros_like(
    a: Array, dtype: Dtype = None, order: Any = None, subok: bool = True, shape: Shape | None = None
) -> Array:
    return _like(0.0, a, dtype, order, shape)


@implements("ones_like")
def ones_like(
    a: Array, dtype: Dtype = None, order: Any = None, subok: bool = True, shape: Shape | None = None
) -> Array:
    return _like(1.0, a, dtype, order, shape)


@implements("full_like")
def full_like(
    a: Array,
    fill_value: Array,
    dtype: Dtype = None,
    order: Any = None,
    *,
    shape: Shape | None = None,
) -> Array:
    result = _like(0.0, a, dtype, order, shape)
    result[...] = fill_value
    return result


def _offsets(rows: int, columns: int | None) -> Array:
    """For each element of a matrix, the diagonal that it is on."""
    rows, columns = lengths((rows, rows if columns is None else columns))
    return _core.arange(columns) - _core.arange(rows)[:, None]


@implements("eye")
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Dtype = None,
    order: Any = None,
) -> Array:
    return (_offsets(N, M) == k).astype(dtype, order or "C")


@implements("tri")
def tri(N: int, M: int | None = None, k: int = 0, dtype: Dtype = None) -> Array:
    return (_offsets(N, M) <= k).astype(dtype)


implements("identity")(lambda n, dtype=None: eye(n, dtype=dtype))


@implements("tril")
def tril(m: Array, k: int = 0) -> Array:
    return np.where(_offsets(m.shape[-2:][0], m.shape[-1]) <= k, m, m.dtype.type(0))


@implements("triu")
def triu(m: Array, k: int = 0) -> Array:
    return np.where(_offsets(m.shape[-2:][0], m.shape[-1]) >= k, m, m.dtype.type(0))


@implements("diag")
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    n = len(v) + abs(k)
    result = zeros((n, n), v.dtype)
    result.reshape(-1)[k if k >= 0 else -k * n :: n + 1][: len(v)] = v
    return result


@implements("fill_diagonal")
def fill_diagonal(a: Array, val: Array) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError("array must be at least 2-d, and beyond that have axes of equal length")
    positions = np.arange(min(a.shape))
    a[(positions,) * a.ndim] = np.resize(as_traced(val), len(positions))


@implements("arange")
def arange(*args: Any, dtype: Dtype = None, **kwargs: Any) -> Array:
    bounds = [as_traced(each) for each in args]
    if not kwargs and not all(map(_core.is_constant, bounds)):
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        real = np.result_type(*bounds, int)
        span = np.ceil((stop - start) / step)
        error = ValueError("arange: cannot compute length")
        count = needed(required(span, np.isfinite(span), error).astype(int))
        if count is not None and dtype in (None, real):
            # NumPy takes the difference of the first two elements as the step.
            return (start + _core.arange(max(count, 0)) * (start + step - start)).astype(real)
    bounds = [constant("the range of np.arange", each) for each in args]
    return as_traced(np.arange(*bounds, dtype=dtype, **kwargs))


@implements("linspace")
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Dtype = None,
    axis: int = 0,
) -> Array:
    (num,), start, stop = lengths(num), as_traced(start), as_traced(stop)
    real = np.result_type(start, stop, 1.0)
    start, stop = start.astype(real), stop.astype(real)
    span, steps = stop - start, num - 1 if endpoint else num
    step = span / steps if steps > 0 else np.nan
    counts = _core.arange(num).astype(real).reshape(num, *[1] * span.ndim)
    points = counts * (step if steps > 0 else span) + start
    if endpoint and num > 1:
        points = np.where(_core.arange(num).reshape(counts.shape) == steps, stop, points)
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    points = np.moveaxis(points, 0, axis)
    return (points, step) if retstep else points


@implements("logspace")
def logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: Dtype = None,
    axis: int = 0,
) -> Array:
    if np.ndim(base):
        raise unsupported("np.logspace with an array as its base")
    points = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return points if dtype is None else points.astype(dtype)


@implements("geomspace")
def geomspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, *, axis: int = 0
) -> Array:
    start, stop = np.broadcast_arrays(_core.astype(start, float), _core.astype(stop, float))
    error = ValueError("Geometric sequence cannot include zero")
    sign = required(np.sign(start), np.all((start != 0) & (stop != 0)), error)
    points = sign * logspace(np.log10(sign * start), np.log10(sign * stop), num, endpoint)
    points[:1] = start
    points[max(num - 1, 1) if endpoint else num :] = stop
    return np.moveaxis(points, 0, axis)


@implements("meshgrid")
def meshgrid(
    *xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = tuple(
        as_traced(x).reshape([-1 if k == axis else 1 for k in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    )
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(map(_core.copy, grids)) if copy else grids


@implements("vander")
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    powers = ones((len(x), len(x) if N is None else N), np.promote_types(x.dtype, int))
    if 0 < powers.shape[1] <= MAX_STACKED:
        columns = [powers[:, 0]]
        while len(columns) < powers.shape[1]:
            columns.append(columns[-1] * x)
        return np.stack(columns if increasing else columns[::-1], 1)
    powers[:, 1:] = x[:, None]
    return np.cumprod(powers, axis=1)[:, :: 1 if increasing else -1]


implements("diagflat")(lambda v, k=0: diag(v.reshape(-1), k))
