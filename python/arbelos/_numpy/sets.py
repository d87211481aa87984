"""Functions whose results have a length that depends on values. Each ends in one `x[mask]`."""

import numpy as np

from .. import _core
from .._types import Array
from .table import implements


def _flat(x: Array) -> Array:
    return _core.copy(x).reshape(-1)


def _are_first(ordered: Array) -> Array:
    """Which elements of a sorted vector differ from the one before. NaNs count as equal."""
    before, after = ordered[:-1], ordered[1:]
    return np.concatenate(
        [np.ones(min(len(ordered), 1), bool), (after != before) & (before == before)]
    )


@implements("unique")
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Array:
    ordered, order = _core.sort(_flat(ar), 0)
    are_first = _are_first(ordered)
    results, ranks = [ordered[are_first]], np.cumsum(are_first) - 1
    if return_index:
        results.append(order[are_first])
    if return_inverse:
        inverse = np.empty_like(ranks)
        inverse[order] = ranks
        results.append(inverse.reshape(np.shape(ar)))
    if return_counts:
        counts = np.zeros_like(ranks)
        _core.add_at(counts, ranks, 1)
        results.append(counts[ranks][are_first])
    return tuple(results) if len(results) > 1 else results[0]


implements("union1d")(lambda ar1, ar2: unique(np.concatenate([_flat(ar1), _flat(ar2)])))


@implements("intersect1d")
def intersect1d(ar1: Array, ar2: Array) -> Array:
    ordered = np.sort(_flat(ar1)).astype(np.result_type(_flat(ar1), _flat(ar2)))
    return ordered[_are_first(ordered) & np.isin(ordered, ar2)]


@implements("extract")
def extract(condition: Array, arr: Array) -> Array:
    mask = _flat(condition).astype(bool)
    return _flat(arr)[: len(mask)][mask]


@implements("argwhere")
def argwhere(a: Array) -> Array:
    grid = np.indices(np.shape(a)).reshape(np.ndim(a), np.size(a)).T
    return _core.copy(grid)[_flat(a).astype(bool)]
