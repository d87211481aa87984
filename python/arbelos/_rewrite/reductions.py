"""Builtins that search, reduce or order elements, with Python's rules for ties, NaN and errors."""

import bisect
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _core
from .._complex.pair import Complex
from .._core import TracedArray
from .._masks import Picked, row
from .._refusals import needs_value, refusal
from .._types import Array, Func
from ..error import TraceError
from . import (
    access,
    assumptions,
    branches,
    calls,
    comprehensions,
    conversions,
    failures,
    lists,
    operators,
    templates,
)
from .builtins import NOT_GIVEN, bool_, spreading
from .calls import replaces
from .operators import HOOKS, is_known, pick, special, truth
from .state import Assumed, current
from .values import ABSENT, Maybe, Rows

# `any` and `all` look at this many elements of an iterator once their answer is traced.
MAX_TESTED = 100_000
# `next` looks at this many that may be absent.
MAX_CANDIDATES = 10_000
# `sum`, `min` and `max` of a longer array are NumPy's reductions.
MAX_UNROLLED = 16


@replaces(next)
def _next(iterator: Any, default: Any = NOT_GIVEN) -> Any:
    if method := special(iterator, "__next__"):
        return next(lists.repeated(method), *[default] * (default is not NOT_GIVEN))
    candidates: list[Maybe] = []
    rest = lists.searched(iterator, lambda: bool(candidates))
    result = default
    try:
        while isinstance(item := next(rest), Maybe):
            candidates.append(item)
            if len(candidates) == MAX_CANDIDATES:
                raise item.error()
        result = item
    except StopIteration:
        if not candidates and default is NOT_GIVEN:
            raise
    if candidates:
        current().overrun[id(iterator)] = iterator
    if result is NOT_GIVEN:
        failures.check(any_([each.is_present for each in candidates]), StopIteration())
        result = ABSENT
    for each in reversed(candidates):
        result = pick(each.is_present, each.value, result)
    return result


def _tested(items: Any, wanted: bool) -> Array:
    """Whether any element's truth is `wanted`. An iterator is not run beyond the first that is."""
    if isinstance(items, TracedArray) and items.ndim == 1:
        return bool_(np.any(items.astype(bool) == wanted))
    rest, found, is_lazy = lists.elements(items), False, hasattr(type(items), "__next__")
    ended: list[bool] = []

    def advance() -> Array:
        item = next(rest, NOT_GIVEN)
        if item is NOT_GIVEN:
            ended.append(True)
            return False
        is_present, value = lists.presence(item)
        return truth(is_present & (truth(value) == wanted))

    for count in itertools.count():
        if found is True or ended:
            break
        if count > MAX_TESTED and is_lazy and found is not False:
            raise refusal(
                f"`any` or `all` tests more than {MAX_TESTED} traced values one by one.\n"
                "Use np.any."
            )
        found = truth(
            branches.branch(found, lambda: True, advance) if is_lazy else found | advance()
        )
    return bool_(found)


any_ = replaces(any)(lambda items: _tested(items, True))
replaces(all)(lambda items: operators.on_not(_tested(items, False)))


def _as_long_array(items: Any) -> Array:
    """The elements as one array, if there are too many to go through one by one."""
    if isinstance(items, list) and any(isinstance(each, Rows) and each.is_plain for each in items):
        items = lists.as_array(items)
        if isinstance(items, Picked):
            return items
    is_long = isinstance(items, TracedArray) and items.ndim and len(items) > MAX_UNROLLED
    return items if is_long and (items.dtype.kind in "fb" or items.dtype == int) else None


def _as_element(value: Array, items: Any) -> Array:
    """A reduction of a list's array, which is a Python number if all the list's elements are."""

    def is_pythons(item: Any) -> bool:
        if isinstance(item, Rows):
            return bool(vars(item.element)["template"].is_weak)
        return operators.is_python_number(lists.presence(item)[1])

    is_weak = isinstance(items, list) and all(map(is_pythons, items))
    return _core.with_weak(value, True) if is_weak else value


@replaces(sum)
@spreading
def sum_(items: Any, start: Any = 0) -> Any:
    items = comprehensions.exhausted(items)
    add, array = HOOKS["on_add"], _as_long_array(items)
    if array is not None or isinstance(items, Picked) or type(items) is Complex and len(items):
        total = _as_element(np.sum(items if array is None else array, axis=0), items)
        total = add(start, total)
        may_be_empty = isinstance(items if array is None else array, Picked)
        if may_be_empty and operators.is_python_number(start) and type(total) is TracedArray:
            own = frozenset(map(conversions.python_type, (start, total)))
            if len(own) > 1:
                current().ambiguous[id(total)] = total, own
        return total
    found = [*lists.elements(items)]
    if all(type(each) in (int, float) for each in [start, *found]):
        return sum(found, start)
    for item in found:
        is_present, value = lists.presence(item)
        start = branches.branch(is_present, lambda a=start, b=value: add(a, b), lambda a=start: a)
    return start


def _sharing_ties(name: str, chosen: Any, first: Any, second: Any) -> Any:
    """`chosen`, with half of its slope from each of two numbers where they tie."""
    numbers = TracedArray, int, float, np.number
    if not isinstance(chosen, TracedArray) or chosen.ndim or chosen.dtype.kind != "f":
        return chosen
    if not (isinstance(first, numbers) and isinstance(second, numbers)):
        return chosen
    return _core.share_ties(chosen, first, second, name == "max")


def _extreme(name: str, beats: Func, reduce: Func) -> Func:
    def call(*args: Any, key: Any = None, default: Any = NOT_GIVEN) -> Any:
        items = comprehensions.exhausted(args[0]) if len(args) == 1 else args
        array = _as_long_array(items) if key is None else None
        if array is not None and array.ndim == 1:
            is_any: Array = True
            if isinstance(array, Picked):
                values, mask = array._values, array._mask
                is_any, array = np.any(mask), np.where(mask, values, row(values, np.argmax(mask)))
            # A NaN loses every comparison, and so stays only if it is first.
            found = _as_element(np.where(array[0] != array[0], array[0], reduce(array))[()], items)
            if default is not NOT_GIVEN:
                return pick(is_any, found, default)
            failures.check(is_any, ValueError(f"{name}() arg is an empty sequence"))
            return found
        measure: Func = (lambda x: x) if key is None else calls.callee(key)
        is_found: Array = False
        best: Any = ABSENT, ABSENT
        for item in lists.elements(items):
            is_present, value = lists.presence(item)
            size = branches.branch(is_present, lambda x=value: measure(x), lambda: ABSENT)
            wins = (
                is_present
                if is_found is False
                else is_present & (operators.on_not(is_found) | truth(beats(size, best[1])))
            )
            if key is not None:
                best = pick(wins, (value, size), best)
            elif is_found is True and is_present is True:
                best = (_sharing_ties(name, pick(wins, value, best[0]), best[0], value),) * 2
            else:
                best = (pick(wins, value, best[0]),) * 2
            is_found = truth(is_found | is_present)
        if default is not NOT_GIVEN:
            return pick(is_found, best[0], default)
        failures.check(is_found, ValueError(f"{name}() arg is an empty sequence"))
        return best[0]

    return spreading(call)


replaces(max)(_extreme("max", HOOKS["on_gt"], np.nanmax))
replaces(min)(_extreme("min", HOOKS["on_lt"], np.nanmin))


@replaces(sorted)
@spreading
def sorted_(items: Any, *, key: Any = None, reverse: Any = False) -> Any:
    values = [*lists.iterate(items)]
    keys = values if key is None else [*map(calls.callee(key), values)]
    keys = [conversions.plain(each) for each in keys]
    firsts = [each[0] for each in keys if type(each) is tuple and each]
    if all(type(each) in (str, int) for each in firsts) and len({*firsts}) == len(keys):
        keys = firsts
    is_followed = assumptions.may_assume(Assumed.PATHS)
    if is_followed or all(map(is_known, conversions.leaves(keys))):
        less = functools.cmp_to_key(lambda a, b: -operators.decide(HOOKS["on_lt"](a, b)))
        order = sorted(
            range(len(keys)), key=lambda k: less(keys[k]), reverse=operators.decide(reverse)
        )
        return current().new([values[k] for k in order])
    columns = [*zip(*keys, strict=True)] if isinstance(keys[0], tuple | list) else [keys]
    # What follows the numbers in a tuple decides only between equal ones.
    count = next(
        (k for k, x in enumerate(columns) if not all(map(templates.number_of, x))), len(columns)
    )
    if not count:
        traced = next(each for each in conversions.leaves(keys) if not is_known(each))
        raise needs_value("sorted must compare traced things that are not numbers.", traced, "")
    table = _core.astype([[*column] for column in columns[:count]], float)
    if table.ndim != 2:
        raise ValueError("The truth value of an array with more than one element is ambiguous.")
    failures.check(
        ~np.any(np.isnan(table)),
        TraceError("sorted is given a NaN, which has no place in an order."),
    )
    positions = np.lexsort((-table if operators.decide(reverse) else table)[::-1])
    if count < len(columns):
        is_tie = np.all(np.diff(table[:, positions]) == 0, axis=0)
        failures.check(
            ~np.any(is_tie), TraceError("sorted must compare things that are not numbers.")
        )
    return current().new([lists.item(values, _core.with_weak(k, True)) for k in positions])


def _bisecting(is_before: Func) -> Func:
    def call(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Array:
        items = a
        failures.check(lo >= 0, ValueError("lo must be non-negative"))

        def at(k: Array) -> Any:
            return (
                access.item(items, k) if key is None else calls.callee(key)(access.item(items, k))
            )

        hi = lists.length(items) if hi is None else hi
        for _ in range(len(items).bit_length()):

            def halved(lo: Array = lo, hi: Array = hi) -> Any:
                middle = (lo + hi) // 2
                return pick(is_before(x, at(middle)), (lo, middle), (middle + 1, hi))

            lo, hi = branches.branch(truth(lo < hi), halved, lambda pair=(lo, hi): pair)
        return lo

    return call


replaces(bisect.bisect_right)(_bisecting(HOOKS["on_lt"]))
replaces(bisect.bisect_left)(_bisecting(lambda x, y: operators.on_not(HOOKS["on_lt"](y, x))))


@replaces(itertools.accumulate)
def _accumulate(items: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    add = HOOKS["on_add"] if func is None else calls.callee(func)
    return current().new(itertools.accumulate(lists.iterate(items), add, initial=initial))  # type: ignore[no-any-return]


@replaces(itertools.groupby)
def _groupby(items: Any, key: Any = None) -> Iterator[Any]:
    groups = itertools.groupby(lists.iterate(items), key and calls.callee(key))
    return current().new((value, current().new(group)) for value, group in groups)  # type: ignore[no-any-return]
