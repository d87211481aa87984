"""Subscripts that hold a vector of indices whose length is traced."""

from typing import Any

from .. import _core
from .._core import TracedArray
from .._types import Array
from . import bounds, sweeps
from .array import Formula, Read, Sliced, computed, conformed, contiguous, spread, store_apart
from .sweeps import Axis, Indices


def _picking(x: TracedArray, key: Any) -> tuple[TracedArray, int, Sliced] | None:
    """For a subscript with one vector of indices: the view that the rest gives, the axis of that
    which the vector picks from, and the vector."""
    entries = key if isinstance(key, tuple) else (key,)
    picks = [k for k, each in enumerate(entries) if not isinstance(each, slice)]
    others = [k for k in picks if not bounds.is_index(entries[k])]
    if len(others) != 1 or not isinstance(indices := entries[k := others[0]], Sliced):
        return None
    # NumPy moves the axes of picks that are not adjacent to the front.
    is_apart = picks[-1] - picks[0] >= len(picks)
    axis = sum(isinstance(each, slice) for each in entries[:k])
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or axis and is_apart:
        return None
    return x[(*entries[:k], slice(None), *entries[k + 1 :])], axis, indices


def _picked_axes(view: TracedArray, axis: int, indices: Sliced) -> list[Axis]:
    return [indices._axes[0] if k == axis else Axis(n, n) for k, n in enumerate(view.shape)]


def gather(x: TracedArray, key: Any) -> Sliced | None:
    """`x[key]`, if one entry is such a vector and the rest are slices and positions."""
    if not (found := _picking(x, key)):
        return None
    view, axis, indices = found
    formula, base = indices._formulas()[0].rearranged(slice(axis, axis + 1)), _core.base(view)

    def element(at: Indices) -> Array:
        return view[(*at[:axis], formula.element(at), *at[axis + 1 :])]

    reads = Read(base, _core.version(base), None), *formula.reads
    return computed(_picked_axes(*found), Formula(element, reads, formula.size + 1))


def scatter(x: TracedArray, key: Any, value: Any) -> bool:
    """`x[key] = value` likewise. Returns whether the subscript is of that kind."""
    if not (found := _picking(x, key)):
        return False
    view, axis, indices = found
    base = _core.strided(view)[0]
    axes, _, value = conformed(contiguous(base, _picked_axes(*found)), value)
    if not axes[axis].is_traced:
        # The value has given the indices their length.
        indices = indices._with_length(0, axes[axis].length, False)
    positions = indices._formulas()[0].rearranged(slice(axis, axis + 1))

    def store(axes: list[Axis], position: Formula, value: Formula) -> None:
        def step(at: Indices) -> None:
            view[(*at[:axis], position.element(at), *at[axis + 1 :])] = value.element(at)

        sweeps.in_order(axes, step, base)

    store_apart(axes, base, store, [positions], spread(value, axes))
    return True
