"""Joining, splitting, repeating and padding."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import _core
from .._conversion import constant
from .._core import as_traced
from .._types import Array, Axes, Dtype, Shape
from .creation import lengths
from .shapes import along, at_least, flat_or_axis
from .table import implements, unsupported

Arrays = Sequence[Array]

# Up to this many slices are copied one by one, with no table of positions.
MAX_RUNS = 8


@implements("concatenate")
def concatenate(
    arrays: Arrays, /, axis: int | None = 0, *, dtype: Dtype = None, casting: Any = "same_kind"
) -> Array:
    parts = [*arrays]
    if axis is None:
        common = np.result_type(*map(as_traced, parts)) if dtype is None else None
        parts = [
            _core.reshape(x if common is None else _core.astype(x, common), [-1]) for x in parts
        ]
    if dtype is not None:
        parts = [as_traced(x).astype(dtype, casting=casting) for x in parts]
    return _core.concatenate(parts, axis or 0)


@implements("stack")
def stack(arrays: Arrays, axis: int = 0, **options: Any) -> Array:
    parts = [as_traced(x) for x in arrays]
    if any(x.shape != parts[0].shape for x in parts):
        raise ValueError("all input arrays must have the same shape")
    index = along(normalize_axis_index(axis, parts[0].ndim + 1), None)
    return concatenate([x[index] for x in parts], axis, **options)


@implements("hstack")
def hstack(tup: Arrays, **options: Any) -> Array:
    parts = [x[None] if not x.ndim else x for x in map(as_traced, tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, **options)


implements("vstack")(lambda tup, **options: concatenate([at_least(2, x) for x in tup], **options))
implements("dstack")(lambda tup: concatenate([at_least(3, x) for x in tup], 2))


@implements("column_stack")
def column_stack(tup: Arrays) -> Array:
    return concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in map(as_traced, tup)], 1)


@implements("append")
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([_core.copy(arr), _core.copy(values)], axis)


@implements("block")
def block(arrays: Any) -> Array:
    def survey(item: Any, depth: int) -> list[tuple[int, int]]:
        if isinstance(item, tuple):
            raise TypeError("np.block arranges lists, and a tuple is not allowed")
        if not isinstance(item, list):
            return [(depth, np.ndim(item))]
        if not item:
            raise ValueError("a list in np.block cannot be empty")
        return [leaf for each in item for leaf in survey(each, depth + 1)]

    depths, ndims = zip(*survey(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError("List depths are mismatched in np.block")
    ndim = max(depths[0], *ndims)

    def build(item: Any, left: int) -> Array:
        if left == 0:
            return np.array(item, ndmin=ndim, like=as_traced(item))
        return concatenate([build(each, left - 1) for each in item], -left)

    return build(arrays, depths[0])


@implements("array_split")
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts, axis = (
        constant("the places of a split", indices_or_sections),
        normalize_axis_index(axis, ary.ndim),
    )
    if np.ndim(cuts) == 0:
        if cuts <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, spare = divmod(ary.shape[axis], int(cuts))
        cuts = [k * each + min(k, spare) for k in range(1, int(cuts))]
    return [
        as_traced(ary)[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])
    ]


@implements("split")
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and parts[0].shape != parts[-1].shape:
        raise ValueError("array split does not result in an equal division")
    return parts


implements("hsplit")(
    lambda ary, indices_or_sections: split(ary, indices_or_sections, int(ary.ndim > 1))
)
implements("dsplit")(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))


@implements("vsplit")
def vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    if ary.ndim < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return split(ary, indices_or_sections)


@implements("roll")
def roll(a: Array, shift: Any, axis: Axes = None) -> Array:
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    axes = normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    shifts = [*shift] if np.ndim(shift) else [shift]
    count = np.broadcast_shapes((len(axes),), (len(shifts),))[0]
    for k in range(count):
        by, each = shifts[k % len(shifts)], axes[k % len(axes)]
        n = max(a.shape[each], 1)
        if isinstance(by, _core.TracedArray):
            a = a[along(each, (_core.arange(a.shape[each]) - by) % n)]
        else:
            a = concatenate(array_split(a, [-int(by) % n], each)[::-1], each)
    return a


@implements("tile")
def tile(A: Array, reps: Shape) -> Array:
    x, counts = as_traced(A), lengths(reps)
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    pairs = [*zip([1] * (x.ndim - len(counts)) + counts, shape, strict=True)]
    spaced = x.reshape([each for n in shape for each in (1, n)])
    tiled = _core.copy(np.broadcast_to(spaced, [each for pair in pairs for each in pair]))
    return tiled.reshape([count * n for count, n in pairs])


@implements("repeat")
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    (a, axis), repeats = flat_or_axis(a, axis), constant("the count of np.repeat", repeats)
    if np.size(repeats) != 1:
        return a[along(axis, np.repeat(np.arange(a.shape[axis]), repeats))]
    (count,), (before, after) = lengths(repeats), (a.shape[: axis + 1], a.shape[axis + 1 :])
    spread = _core.copy(np.broadcast_to(a[along(axis + 1, None)], (*before, count, *after)))
    return spread.reshape(*before[:-1], before[-1] * count, *after)


@implements("resize")
def resize(a: Array, new_shape: Shape) -> Array:
    size = int(np.prod(lengths(new_shape)))
    flat = tile(a.reshape(-1), -(-size // a.size)) if a.size else _core.full([size], a.dtype, 0.0)
    return flat[:size].reshape(new_shape)


def _runs(positions: Array) -> list[slice] | None:
    """The same positions as slices, if a few of those do."""
    starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
    if not 0 < len(starts) <= MAX_RUNS:
        return None
    return [slice(run[0], run[-1] + 1) for run in np.split(positions, starts[1:])]


@implements("delete")
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    arr, axis = flat_or_axis(arr, axis)
    kept = np.delete(np.arange(arr.shape[axis]), constant("an index", obj))
    if runs := _runs(kept):
        return concatenate([arr[along(axis, run)] for run in runs], axis)
    return arr[along(axis, kept)]


@implements("insert")
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    # NumPy arranges the positions, and the elements follow.
    (arr, axis), values = flat_or_axis(arr, axis), as_traced(values)
    own, new = np.split(np.arange(arr.size + values.size), [arr.size])
    order = np.insert(
        own.reshape(arr.shape), constant("an index", obj), new.reshape(values.shape), axis
    )
    old, added = arr.reshape(-1), values.astype(arr.dtype).reshape(-1)
    if not (runs := _runs(order.reshape(-1))):
        return concatenate([old, added])[order]
    parts = []
    for run in runs:
        parts += [old[run], added[max(run.start - arr.size, 0) : max(run.stop - arr.size, 0)]]
    return concatenate(parts).reshape(order.shape)


def _beyond(mode: str, positions: Array, n: int) -> Array:
    """The positions inside an axis whose elements stand at these positions outside it."""
    if mode == "edge" or n == 1:
        return np.clip(positions, 0, n - 1)
    period = {"wrap": n, "reflect": 2 * n - 2, "symmetric": 2 * n}[mode]
    positions = positions % period
    return np.where(positions < n, positions, period - positions - (mode == "symmetric"))


@implements("pad")
def pad(
    array: Array,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Array = 0,
    reflect_type: str = "even",
) -> Array:
    mode = "constant" if mode == "empty" else mode
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise unsupported(f"np.pad with mode={mode!r}")
    if isinstance(pad_width, dict):
        given = {normalize_axis_index(k, array.ndim): each for k, each in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(k, 0), 2) for k in range(array.ndim)]
    widths = np.broadcast_to(constant("pad_width", pad_width), (array.ndim, 2))
    values = _core.broadcast_to(_core.astype(constant_values, array.dtype), (array.ndim, 2))
    for axis, n in enumerate(array.shape):
        before, after = lengths(widths[axis])
        if mode == "constant":
            shapes = [(*array.shape[:axis], k, *array.shape[axis + 1 :]) for k in (before, after)]
            ends = [np.broadcast_to(values[axis, k], shapes[k]) for k in range(2)]
        elif n == 0 and before + after > 0:
            raise ValueError(f"can't extend empty axis {axis} using modes other than 'constant'")
        else:
            outside = np.arange(-before, 0), np.arange(n, n + after)
            ends = [array[along(axis, _beyond(mode, each, max(n, 1)))] for each in outside]
            if reflect_type == "odd":
                if max(before, after) >= n:
                    raise unsupported("np.pad with an odd reflection as long as its axis")
                edges = array[along(axis, slice(1))], array[along(axis, slice(n - 1, n))]
                ends = [2 * edge - end for edge, end in zip(edges, ends, strict=True)]
        array = concatenate([ends[0], array, ends[1]], axis)
    return _core.copy(array)
