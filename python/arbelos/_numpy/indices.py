"""Making indices, and writing or counting through them."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from .. import _core, _masks
from .._concrete import needed, required, usually
from .._conversion import constant
from .._core import as_traced
from .._types import Array, Shape
from .creation import lengths, zeros
from .ordering import kept_in_range
from .table import implements, sized_by_values

# With up to this many values on one side, `isin` compares every pair.
MAX_COMPARED = 32


def _placeholder(x: Array) -> Array:
    return np.broadcast_to(0, x.shape)


implements("diag_indices_from")(lambda arr: np.diag_indices_from(_placeholder(arr)))
implements("tril_indices_from")(lambda arr, k=0: np.tril_indices_from(_placeholder(arr), k))
implements("triu_indices_from")(lambda arr, k=0: np.triu_indices_from(_placeholder(arr), k))


def _checked(index: Array, n: int) -> Array:
    """`index`, which fails when the function runs unless it is from 0 to below `n`."""
    index = _core.copy(index).astype(int, casting="same_kind")
    error = ValueError(f"an index is out of bounds for a length of {n}")
    return required(index, np.all((index >= 0) & (index < n)), error)[()]


@implements("ix_")
def ix_(*args: Array) -> tuple[Array, ...]:
    def positions(x: Array) -> Array:
        if x.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        return np.flatnonzero(constant("a mask in np.ix_", x)) if x.dtype == bool else x

    return np.meshgrid(*map(positions, map(as_traced, args)), sparse=True, indexing="ij")


@implements("nonzero")
def nonzero(a: Array) -> tuple[Array, ...]:
    known = _core.known(a)
    return _masks.positions(a) if known is None else np.nonzero(known)


implements("flatnonzero")(lambda a: nonzero(as_traced(a).reshape(-1))[0])


@implements("unravel_index")
def unravel_index(indices: Array, shape: Shape) -> tuple[Array, ...]:
    lens = lengths(shape)
    rest, found = _checked(indices, math.prod(lens)), []
    for n in lens[:0:-1]:
        rest, index = np.divmod(rest, n)
        found.append(index)
    return (rest, *found[::-1]) if lens else ()


@implements("ravel_multi_index")
def ravel_multi_index(multi_index: Sequence[Array], dims: Shape, mode: str = "raise") -> Array:
    flat: Array = 0
    for index, n in zip(multi_index, lengths(dims), strict=True):
        flat = flat * n + _checked(kept_in_range(index, n, mode), n)
    return flat


@implements("put")
def put(a: Array, ind: Array, v: Array, mode: str = "raise") -> None:
    flat, positions = _core.copy(a).reshape(-1), kept_in_range(ind, a.size, mode).reshape(-1)
    if np.size(v):
        flat[positions] = np.resize(as_traced(v), positions.size)
        a[...] = flat.reshape(a.shape)


@implements("putmask")
def putmask(a: Array, mask: Array, values: Array) -> None:
    values = np.resize(_core.astype(values, a.dtype), a.shape)
    a[...] = np.where(_core.reshape(mask, a.shape), values, a)


@implements("bincount")
def bincount(x: Array, /, weights: Array = None, minlength: int = 0) -> Array:
    x, known = as_traced(x), _core.known(x)
    if x.ndim != 1 or (weights is not None and np.shape(weights) != x.shape):
        raise ValueError("bincount needs a 1-d array, and weights of the same length")
    least = np.max(x.astype(int), initial=-1) + 1
    what = "np.bincount is given a value of minlength or more, and so the result would be longer."
    if minlength and usually(least <= minlength, what):
        n = minlength
    elif (found := needed(least)) is None:
        raise sized_by_values("np.bincount without minlength")
    else:
        n = int(found)
    counts = zeros(n, int if weights is None else float)
    if known is not None and np.any(known < 0):
        raise ValueError("'list' argument must have no negative elements")
    # A negative value must fail, and not count from the end.
    positions = np.where(x < 0, np.int64(n), x) if known is None else x
    _core.add_at(counts, positions, 1 if weights is None else weights)
    return counts


@implements("isin")
def isin(element: Array, test_elements: Array, *, invert: bool = False) -> Array:
    element, table = _core.copy(element), _core.reshape(test_elements, [-1])
    # A few bisections take less than one pass over the table.
    is_few = element.size * table.size.bit_length() < table.size
    if min(element.size, table.size) <= MAX_COMPARED:
        found = np.any(element[..., None] == table, -1)
    elif is_few and (known := _core.known(table)) is not None:
        table = as_traced(np.sort(known))
        found = table[np.searchsorted(table[:-1], element)] == element
    else:
        found = _core.is_in(element, table)
    return ~found if invert else found


@implements("lexsort")
def lexsort(keys: Sequence[Array], axis: int = -1) -> Array:
    def refine(order: Array, key: Array) -> Array:
        ranks = np.argsort(np.take_along_axis(key, order, axis), axis)
        return np.take_along_axis(order, ranks, axis)

    first, *rest = map(as_traced, keys)
    return functools.reduce(refine, rest, np.argsort(first, axis))
