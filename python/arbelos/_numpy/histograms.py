"""Counting values in bins."""

import operator
from typing import Any

import numpy as np

from .. import _core
from .._concrete import called_back, required
from .._core import as_traced
from .._types import Array
from .creation import linspace, zeros
from .table import implements


def _limits(x: Array, given: Any) -> tuple[Array, Array]:
    """The first edge and the last, which differ."""
    if given is None:
        given = (np.min(x), np.max(x)) if x.size else (0, 1)
    low, high = map(as_traced, given)
    is_fit = np.isfinite(low) & np.isfinite(high) & (low <= high)
    error = ValueError("the range of a histogram must be finite, and its max no less than its min")
    low, high = required(low, is_fit, error), required(high, is_fit, error)
    # Python's numbers stay weak, so that they take the type of the values.
    half = _core.with_weak(np.where(low == high, 0.5, 0.0), True)
    return low - half, high + half


def _even_bins(x: Array, count: int, limits: Any) -> tuple[Array, Array]:
    """The edges of bins of one width, and the bin of each value that lies between them."""
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    low, high = _limits(x, limits)
    real = (low + high + _core.full([], x.dtype, 0.0)).dtype
    edges, step = linspace(low, high, count + 1, retstep=True)
    edges, first = edges.astype(real), edges[0]
    error = ValueError(f"Too many bins for data range. Cannot create {count} finite-sized bins.")
    edges = required(edges, np.all(edges[:-1] < edges[1:]), error)
    # The nearest edge is one of the bin's own two, however this rounds. It is computed again as
    # `linspace` does, which takes less than to look it up.
    nearest = np.rint((x.astype(float) - first) / step)
    edge = (nearest.astype(step.dtype) * step + first).astype(real)
    return edges, np.where(x.astype(real) < edge, nearest - 1, nearest)


def _given_bins(x: Array, bins: Array) -> tuple[Array, Array]:
    edges = _core.copy(bins)
    if edges.ndim != 1:
        raise ValueError("`bins` must be 1d, when an array")
    error = ValueError("`bins` must increase monotonically, when an array")
    edges = required(edges, ~np.any(edges[:-1] > edges[1:]), error)
    return edges, np.searchsorted(edges, x, "right") - 1


@implements("histogram")
def histogram(
    a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None
) -> Any:
    if isinstance(bins, str):
        return called_back(np.histogram, a, bins, range, density, weights)
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    x = _core.reshape(a, [-1])
    x = x.astype(np.uint8) if x.dtype == bool else x
    is_count = np.ndim(bins) == 0
    edges, found = _even_bins(x, operator.index(bins), range) if is_count else _given_bins(x, bins)
    count, terms = max(len(edges) - 1, 0), _core.reshape(1 if weights is None else weights, [-1])
    # The last bin holds its right edge too, and one more takes the values that lie outside.
    totals = zeros(count + 1, float if terms.dtype.kind == "f" else int)
    if count:
        is_inside = (x >= edges[0]) & (x <= edges[-1])
        found = np.where(found < count - 1, found, count - 1)
        _core.add_at(totals, np.where(is_inside, found, count).astype(int), terms)
    totals = totals[:count].astype(terms.dtype)
    return (totals / np.diff(edges).astype(float) / totals.sum() if density else totals), edges
