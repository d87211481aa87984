"""Python's rules for slices and indices, on integers that may be traced.

A test is left out where the ranges of its operands decide it, as they mostly do for a loop's index.
"""

import operator
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._concrete import required
from .._core import TracedArray
from ..error import TraceError

# A Python `int`, or a traced `int64` scalar, whose arithmetic has no checks.
Integer: TypeAlias = Any

# This is beyond every array, and overflows nothing.
_FAR = 2**62


def is_index(x: Any) -> bool:
    """Whether an entry of a subscript picks one position and gives a view."""
    if isinstance(x, TracedArray):
        return x._is_scalar and x.dtype.kind in "iu"
    return isinstance(x, int | np.integer) and not isinstance(x, bool)


def integer(x: Any) -> Integer:
    if not isinstance(x, TracedArray) or _core.is_constant(x):
        return max(-_FAR, min(operator.index(x), _FAR))
    if x.ndim or x.dtype.kind == "f":
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return within(_core.astype(x[()], int), *span(x))


def span(x: Integer) -> tuple[int, int]:
    """A lowest and a highest value."""
    return (x, x) if isinstance(x, int) else _core.range_of(x)


def within(x: Integer, low: int, high: int) -> Integer:
    """`x`, which the caller knows to lie in this range."""
    if not isinstance(x, int):
        _core.promise_range(x, low, high)
    return x


def is_equal(a: Integer, b: Integer) -> bool:
    """Whether the two are equal in every run."""
    return _core.distance(a, b) == 0


def _is_at_most(a: Integer, b: Integer) -> bool:
    return span(a)[1] <= span(b)[0] or -(2**32) < (_core.distance(a, b) or 1) < 0 or is_equal(a, b)


def _smaller(a: Integer, b: Integer) -> Integer:
    if _is_at_most(a, b) or _is_at_most(b, a):
        return a if _is_at_most(a, b) else b
    return within(np.minimum(a, b), *map(min, span(a), span(b)))


def _larger(a: Integer, b: Integer) -> Integer:
    if _is_at_most(a, b) or _is_at_most(b, a):
        return b if _is_at_most(a, b) else a
    return within(np.maximum(a, b), *map(max, span(a), span(b)))


def _clamped(bound: Any, length: Integer, first: int) -> Integer:
    """A bound of a slice, as one of the `length + 1` positions from `first` on."""
    low, high = span(bound := integer(bound))
    if low >= 0 or high < 0:
        return _smaller(bound, length + first) if low >= 0 else _larger(bound + length, first)
    behind, ahead = _larger(bound + length, first), _smaller(bound, length + first)
    return within(_core.select(bound < 0, behind, ahead)[()], first, span(length)[1] + first)


def run(key: slice, length: Integer) -> tuple[Integer, int, Integer]:
    """The first position, the step and the count of a slice of an axis."""
    step = 1 if key.step is None else max(-(2**32), min(operator.index(key.step), 2**32))
    if step == 0:
        raise ValueError("slice step cannot be zero")
    ends = (0, length) if step > 0 else (length - 1, -1)
    start, stop = (
        end if bound is None else _clamped(bound, length, -(step < 0))
        for bound, end in zip((key.start, key.stop), ends, strict=True)
    )
    count = _larger(stop - start if step > 0 else start - stop, 0)
    if (size := abs(step)) > 1:
        count = within((count + (size - 1)) // size, *(-(-x // size) for x in span(count)))
    low, high = span(count)
    return start, step, low if low == high else count


def position(index: Any, length: Integer) -> Integer:
    """An index that may count from the end, checked against the length of its axis."""
    (low, high), (least, most) = span(index := integer(index)), span(length)
    error = IndexError("index is out of bounds")
    if low >= most or high < -most:
        raise error
    if low < 0:
        index = index + length if high < 0 else np.where(index < 0, index + length, index)[()]
    if -least <= low and high < least:
        return index
    return integer(required(index, (index >= 0) & (index < length), error))


def agreed(value: Integer, a: Integer, b: Integer, may_broadcast: bool) -> Integer:
    """`value`, whose use fails unless two lengths are equal."""
    mismatch = ValueError("the lengths of the operands do not match")
    if may_broadcast:
        value = required(value, (a == b) | (a == 1) | (b == 1), mismatch)
        what = "an axis whose length depends on traced values has one element, and is broadcast."
        return integer(required(value, a == b, TraceError(f"{what}\nIndex that element.")))
    return integer(required(value, a == b, mismatch))
