"""Calls that give a view or a copy by the order of an array's axes in memory.

New arrays, copies and elementwise results get NumPy's order. Where another function may have given
a different one, a later reshape may or may not share memory. After a write to it or to its source,
the other is then refused.
"""

import operator
from typing import Any

from .. import _core
from .._core import TracedArray
from .._types import Func
from . import branches, calls, conversions
from .state import current
from .values import Choice

# These give NumPy's order whatever their operands have.
_EXACT = frozenset(
    """array asarray copy astype transpose swapaxes moveaxis reshape zeros_like ones_like empty_like
    full_like where dot outer solve inv""".split()
)
# These may give another order than C's even if their operands have that.
_TURNING = frozenset("delete insert apply_along_axis einsum".split())


def _is_turned(x: Any) -> bool:
    if type(x) is not TracedArray or x.ndim < 2:
        return False
    return (order := _core.memory_order(x)) != sorted(order)


def noted(name: str, args: Any, result: Any) -> Any:
    """The result of one of NumPy's functions, whose order the trace notes if it may not know it."""
    if name not in _EXACT and any(getattr(x, "ndim", 0) > 1 for x in conversions.leaves(result)):
        current().has_unknown_order |= name in _TURNING or any(
            map(_is_turned, conversions.leaves(args))
        )
    return result


def reshaped(func: Func, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`reshape`, `ravel`, or a conversion to an order."""
    if isinstance(x, Choice):
        return branches.spread(lambda x: reshaped(func, x, *args, **kwargs), x)
    trace, result = current(), calls.callee(func)(x, *args, **kwargs)
    matrices = [each for each in trace.outside.arrays.values() if each.real.ndim > 1]
    if type(x) is not TracedArray or x.ndim < 2:
        return result
    is_given = trace.purpose.is_snapshot or all(each.real.flags.c_contiguous for each in matrices)
    if trace.has_unknown_order or not is_given:
        _core.link(x, result := _core.copy(result))
        return result
    for each in () if trace.purpose.is_snapshot else matrices:
        if trace.memo.setdefault(("order", each.ref), mark := object()) is mark:
            trace.outside.guard(each.ref, "predicate", operator.attrgetter("flags.c_contiguous"))
    return result
