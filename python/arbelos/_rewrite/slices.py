"""Subscripts whose slices have traced bounds."""

from typing import Any

import numpy as np

from .. import _core, _slices
from .._core import TracedArray
from .._slices import Sliced, bounds
from .._slices.array import is_basic, view_of
from . import conversions, failures
from .state import Retrace, current

# The lengths of slices of an array that is no larger than this are not worth a trace of their own.
MAX_SMALL = 256


def _is_traced(entry: Any) -> bool:
    ends = (entry.start, entry.stop) if isinstance(entry, slice) else ()
    return any(isinstance(end, TracedArray) and not _core.is_constant(end) for end in ends)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, TracedArray | np.ndarray) and entry.dtype == bool


def _prefer_known(key: slice) -> None:
    """Begins the trace again with the integer arguments that a slice depends on as constants."""
    trace = current()
    sizes, pinnable = trace.lessons.sizes, trace.outside.pinnable
    refs = {label: ref for label, (ref, is_real) in pinnable.items() if not is_real}
    paths = {k: ref.path for k, ref in refs.items() if ref.is_argument and ref.path not in sizes}
    ends = [end for end in (key.start, key.stop) if paths and isinstance(end, TracedArray)]
    if found := [paths[label] for x in ends for label in _core.dependencies(x) if label in paths]:
        sizes.update({path: {} for path in found})
        raise Retrace


def _window(x: TracedArray, axis: int, key: slice) -> TracedArray | None:
    """A slice as an ordinary view, if its bounds are a known distance apart."""
    if key.step not in (None, 1) or not all(map(bounds.is_index, (key.start, key.stop))):
        return None
    start, stop, length = bounds.integer(key.start), bounds.integer(key.stop), x.shape[axis]
    count = _core.distance(stop, start)
    if count is None or not 0 <= count <= length:
        return None
    low, high = bounds.span(start)
    if low < 0 or high > length - count:
        fits = (start >= 0) & (start <= length - count)
        if not failures.assume(fits, IndexError("a slice at a traced position is out of bounds")):
            return None
        # A window that does not fit has failed its check, but may be read before that is made.
        start = np.clip(start, 0, length - count)
    return _core.window(x, axis, start, count)  # type: ignore[no-any-return]


def _narrowed(x: Any, key: Any) -> tuple[Any, tuple[Any, ...]]:
    """The view that the slices with traced bounds give, and the subscript without their bounds."""
    entries = [*map(conversions.plain, key if isinstance(key, tuple) else (key,))]
    widths = [
        each.ndim if _is_mask(each) else each is not None and each is not ... for each in entries
    ]
    axis, spare, varying = 0, x.ndim - sum(widths), [slice(None)] * x.ndim
    for k, each in enumerate(entries):
        if _is_traced(each):
            if axis >= x.ndim or spare < 0:
                raise IndexError("too many indices for array")
            if (window := _window(x, axis, each)) is None:
                varying[axis] = each
            x, entries[k] = x if window is None else window, slice(None)
        axis += spare if each is ... else widths[k]
    for each in filter(_is_traced, varying) if _core.base(x).size > MAX_SMALL else ():
        _prefer_known(each)
    return view_of(x)[(*varying,)] if any(map(_is_traced, varying)) else x, (*entries,)


def item(x: TracedArray, key: Any) -> Any:
    view, rest = _narrowed(x, key)
    return view[rest]


def set_item(x: TracedArray, key: Any, value: Any) -> None:
    view, rest = _narrowed(x, key)
    if isinstance(value, Sliced) and all(map(is_basic, rest)):
        _slices.assign(view_of(view)._view(rest), value)
    else:
        view[rest] = value
