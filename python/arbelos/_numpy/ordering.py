"""Sorting, searching, and picking by position."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._concrete import required
from .._conversion import constant
from .._core import as_traced
from .._types import Array, Axes
from .shapes import along, axes_of, flat_or_axis
from .table import implements

# Up to this many elements of a row are selected one by one. For more, the row is sorted.
MAX_SELECTED = 7


@implements("sort")
def sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return _core.sort(a if axis is not None else a.reshape(-1), axis or 0)[0]


@implements("argsort")
def argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return _core.sort(*flat_or_axis(a, axis))[1]


def _partitioned(a: Array, kth: Array, axis: int | None) -> tuple[Array, Array]:
    a, axis = flat_or_axis(a, axis)
    ranks, n = _core.known(kth), a.shape[axis]
    if ranks is not None and ranks.size and a.size:
        if ranks.dtype.kind not in "iu":
            raise TypeError("Partition index must be integer")
        if not -n <= int(ranks.min()) <= int(ranks.max()) < n:
            raise ValueError(f"kth(={ranks}) out of bounds ({n})")
        if ranks.size == 1:
            return _core.partition(a, ranks.item() % n, axis)
    # A sorted array is partitioned at every position.
    return _core.sort(a, axis)


implements("partition")(lambda a, kth, axis=-1, kind=None: _partitioned(a, kth, axis)[0])
implements("argpartition")(lambda a, kth, axis=-1, kind=None: _partitioned(a, kth, axis)[1])


@implements("searchsorted")
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Array:
    if np.ndim(a) != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted needs a 1-d array, and a side of 'left' or 'right'")
    return _core.search_sorted(a if sorter is None else as_traced(a)[sorter], v, side == "right")


@implements("digitize")
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    edges, side = (
        np.asarray(constant("the bins of np.digitize", bins)),
        "left" if right else "right",
    )
    np.digitize(0, edges)  # raises unless the bins are in order
    if len(edges) and edges[0] > edges[-1]:
        return len(edges) - searchsorted(edges[::-1], x, side)
    return searchsorted(edges, x, side)


def kept_in_range(indices: Array, n: int, mode: str) -> Array:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    indices = _core.copy(indices)
    indices = indices.astype(int) if indices.dtype == bool or not indices.size else indices
    return (
        indices % n if mode == "wrap" else np.clip(indices, 0, n - 1) if mode == "clip" else indices
    )


@implements("take")
def take(a: Array, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Array:
    a, axis = flat_or_axis(a, axis)
    return _core.copy(a[along(axis, kept_in_range(indices, a.shape[axis], mode))])[()]


@implements("compress")
def compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    rows, each = flat_or_axis(a, axis)
    is_mask = each == 0 and np.ndim(condition) == 1 and len(condition) <= len(rows)
    if is_mask and _core.known(condition) is None:
        return rows[: len(condition)][as_traced(condition).astype(bool)]
    return take(a, np.flatnonzero(constant("the condition of np.compress", condition)), axis)


def _along_axis(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if np.ndim(indices) != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grids = [_core.arange(n).reshape(-1, *[1] * (x.ndim - k - 1)) for k, n in enumerate(x.shape)]
    return (*grids[:axis], indices, *grids[axis + 1 :])


@implements("take_along_axis")
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr, axis = flat_or_axis(arr, axis)
    return arr[_along_axis(arr, indices, axis)]


@implements("put_along_axis")
def put_along_axis(arr: Array, indices: Array, values: Array, axis: int | None) -> None:
    updated, axis = flat_or_axis(_core.copy(arr), axis)
    updated[_along_axis(updated, indices, axis)] = values
    arr[...] = updated.reshape(arr.shape)


@implements("choose")
def choose(a: Array, choices: Sequence[Array], *, mode: str = "raise") -> Array:
    index, *options = np.broadcast_arrays(as_traced(a), *choices)
    index = kept_in_range(index, len(options), mode)
    # A negative choice is an error, and does not count from the end.
    index = np.where(index < 0, len(options), index)
    dtype = np.result_type(*map(as_traced, choices))
    return take_along_axis(np.stack(options).astype(dtype), index[None], 0)[0]


@implements("quantile")
def quantile(a: Array, q: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    a, is_weak, known = as_traced(a), _core.is_weak(q), _core.known(q)
    levels = (as_traced(q) if known is None else known).astype(float)
    error = ValueError("Quantiles must be in the range [0, 1]")
    levels = required(levels, np.all((levels >= 0) & (levels <= 1)), error)
    axes = axes_of(a, axis)
    kept = [n for k, n in enumerate(a.shape) if k not in axes]
    count = math.prod(a.shape[k] for k in axes)
    rows = np.moveaxis(a, axes, range(len(axes))).reshape(count, *kept)
    rows = rows if count else np.full((1, *kept), np.nan, np.result_type(a, 1.0), like=a)
    places = levels * (len(rows) - 1)
    below = np.floor(places).astype(int)
    above = np.minimum(below + 1, len(rows) - 1) if known is None else np.ceil(places).astype(int)
    weight = (places - below).reshape(levels.shape + (1,) * len(kept))
    # The last element tells whether there is a NaN.
    ranks = None if known is None else np.union1d([below, above], len(rows) - 1)
    if ranks is None or len(ranks) > MAX_SELECTED:
        rows = np.sort(rows, 0)
    else:
        rows = _core.order_statistics(rows, ranks.tolist(), 0)
        below, above = np.searchsorted(ranks, below), np.searchsorted(ranks, above)
    is_narrow = rows.dtype.kind == "f" and (is_weak or as_traced(q).dtype == np.float32)
    rows = rows if is_narrow else rows.astype(float)
    weight = weight.astype(rows.dtype)
    result = rows[below] * (1 - weight) + rows[above] * weight
    # An infinite neighbour must not spoil a level that falls on an element.
    result = np.where((weight == 0) & ~np.isfinite(result), rows[below], result)
    result = np.where(np.isnan(rows[-1]), rows[-1], result)
    return np.expand_dims(result, [k + levels.ndim for k in axes]) if keepdims else result[()]


@implements("percentile")
def percentile(a: Array, q: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return quantile(a, q / 100 if np.ndim(q) == 0 else np.divide(q, 100), axis, keepdims=keepdims)


implements("median")(
    lambda a, axis=None, *, keepdims=False: quantile(a, 0.5, axis, keepdims=keepdims)
)
