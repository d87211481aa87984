"""Views and conversions: the same elements, seen another way."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import _core
from .._conversion import constant, store
from .._core import TracedArray, as_traced
from .._types import Array, Axes, Dtype, Func, Shape
from .creation import lengths
from .memory_order import converted
from .table import implements, unsupported


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one axis, which counts from the start."""
    return (*[slice(None)] * axis, index)


def axes_of(x: Array, axis: Axes) -> tuple[int, ...]:
    """The chosen axes of `x`, where `None` is all of them."""
    if axis is None:
        return tuple(range(x.ndim))
    return normalize_axis_tuple(constant("an axis", axis), x.ndim)


def flat_or_axis(x: Array, axis: int | None) -> tuple[Array, int]:
    """An array and its axis, where `None` stands for the flattened array."""
    x = as_traced(x)
    if axis is None or x.ndim == 0:
        x, axis = x.reshape(-1), axis or 0
    return x, normalize_axis_index(axis, x.ndim)


implements("shape")(lambda a: a.shape)
implements("ndim")(lambda a: a.ndim)
implements("size")(lambda a, axis=None: int(np.prod([a.shape[k] for k in axes_of(a, axis)])))
implements("real")(lambda val: val)
implements("imag")(lambda val: np.zeros_like(val)[()])
implements("iscomplexobj")(lambda x: False)
implements("isrealobj")(lambda x: True)
implements("astype")(lambda x, dtype, /, *, copy=True: x.astype(dtype, copy=copy))
implements("copy")(lambda a, order="K", subok=False: converted(a, a.dtype, order, True))
implements("can_cast")(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))
implements("may_share_memory")(lambda a, b, /: _core.shares_storage(a, b))


@implements("result_type")
def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    def stand_in(x: Any) -> Any:
        if not isinstance(x, TracedArray):
            return x
        return x.dtype.type(0).item() if _core.is_weak(x) else x.dtype

    return np.result_type(*map(stand_in, arrays_and_dtypes))


@implements("copyto")
def copyto(dst: Array, src: Array, casting: Any = "same_kind", where: Array = True) -> None:
    src = _core.astype(src, result_type(dst, src)) if _core.is_weak(src) else as_traced(src)
    store(dst, src if where is True else np.where(where, src, dst), casting)


@implements("reshape")
def reshape(a: Array, /, shape: Shape, order: str = "C", *, copy: bool | None = None) -> Array:
    lens = (
        [int(n) for n in np.ravel(constant("a shape", shape)).astype(int, casting="same_kind")]
        if np.size(shape)
        else []
    )
    if order == "F":
        view = _core.reshape(transpose(a), lens[::-1]).T
    elif order in ("C", None) or a.ndim <= 1:
        view = _core.reshape(a, lens)
    else:
        raise unsupported(f"order={order!r}, which depends on the layout in memory,")
    if copy is False and not _core.shares_storage(a, view):
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return _core.copy(view) if copy else view


@implements("ravel")
def ravel(a: Array, order: str = "C") -> Array:
    return reshape(a, -1, order, copy=not _core.is_contiguous(a.T if order == "F" else a) or None)


@implements("transpose")
def transpose(a: Array, axes: Axes = None) -> Array:
    if a.ndim == 0 and not axes:
        return a
    return _core.permute(a, range(a.ndim)[::-1] if axes is None else np.ravel(axes).tolist())


@implements("swapaxes")
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = [*range(a.ndim)]
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return _core.permute(a, axes)


@implements("moveaxis")
def moveaxis(a: Array, source: Shape, destination: Shape) -> Array:
    moved, places = axes_of(a, source), axes_of(a, destination)
    if len(moved) != len(places):
        raise ValueError("`source` and `destination` must have the same number of elements")
    rest = (axis for axis in range(a.ndim) if axis not in moved)
    axes = [moved[places.index(k)] if k in places else next(rest) for k in range(a.ndim)]
    return _core.permute(a, axes)


@implements("rollaxis")
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis, start = normalize_axis_index(axis, a.ndim), start + a.ndim if start < 0 else start
    return moveaxis(a, axis, normalize_axis_index(start, a.ndim + 1) - (axis < start))


@implements("expand_dims")
def expand_dims(a: Array, axis: Shape) -> Array:
    ndim, lens = a.ndim + np.size(axis), iter(a.shape)
    new = normalize_axis_tuple(axis, ndim)
    return _core.reshape(a, [1 if k in new else next(lens) for k in range(ndim)])


@implements("squeeze")
def squeeze(a: Array, axis: Axes = None) -> Array:
    gone = [k for k in axes_of(a, axis) if axis is not None or a.shape[k] == 1]
    if any(a.shape[k] != 1 for k in gone):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return _core.reshape(a, [n for k, n in enumerate(a.shape) if k not in gone])


def at_least(ndim: int, x: Array) -> Array:
    """`x` with the axes that `np.atleast_1d`, `2d` or `3d` adds."""
    x = as_traced(x)
    if x.ndim >= ndim:
        return x
    before = (1,) * (min(ndim, 2) - x.ndim)
    return x.reshape(before + x.shape + (1,) * (ndim - 2))


def _each_at_least(ndim: int, arrays: Sequence[Array]) -> Array:
    results = tuple(at_least(ndim, x) for x in arrays)
    return results[0] if len(results) == 1 else results


implements("atleast_1d")(lambda *arys: _each_at_least(1, arys))
implements("atleast_2d")(lambda *arys: _each_at_least(2, arys))
implements("atleast_3d")(lambda *arys: _each_at_least(3, arys))


@implements("broadcast_to")
def broadcast_to(array: Array, shape: Shape, subok: bool = False) -> Array:
    return _core.broadcast_to(array, lengths(shape))


@implements("broadcast_arrays")
def broadcast_arrays(*args: Array, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_traced(x) for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x[...] if x.shape == shape else broadcast_to(x, shape) for x in arrays)


@implements("flip")
def flip(m: Array, axis: Axes = None) -> Array:
    axes = axes_of(m, axis)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


@implements("rot90")
def rot90(m: Array, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    first, second = axes_of(m, axes)
    for _ in range(k % 4):
        m = swapaxes(flip(m, second), first, second)
    return m[...]


@implements("diagonal")
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return _core.diagonal(a, offset, axis1, axis2)


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Array, window_shape: Shape, axis: Axes = None) -> Array:
    axes = (
        range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    )
    for length, each in zip(lengths(window_shape), axes, strict=True):
        x = _core.windows(x, length, each)
    return x


def typed(x: Array, dtype: Dtype) -> Array:
    """`x` converted to `dtype`, unless that is `None`."""
    return as_traced(x) if dtype is None else _core.astype(x, dtype)


implements("fliplr")(lambda m: flip(m, 1))
implements("flipud")(lambda m: flip(m, 0))
implements("matrix_transpose", "linalg.matrix_transpose")(lambda x, /: swapaxes(x, -1, -2))
implements("linalg.diagonal")(lambda x, /, *, offset=0: diagonal(x, offset, -2, -1))
implements("unstack")(lambda x, /, *, axis=0: tuple(moveaxis(x, axis, 0)))


@implements("apply_along_axis")
def apply_along_axis(func1d: Func, axis: int, arr: Array, *args: Any, **kwargs: Any) -> Array:
    axis, rows = normalize_axis_index(axis, arr.ndim), moveaxis(arr, axis, -1)
    if 0 in rows.shape[:-1]:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    (stacked,) = _core.vmap(
        [rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])],
        lambda row: [func1d(*row, *args, **kwargs)],
    )
    stacked, own = stacked.reshape(rows.shape[:-1] + stacked.shape[1:]), stacked.ndim - 1
    return moveaxis(stacked, range(arr.ndim - 1, stacked.ndim), range(axis, axis + own))
