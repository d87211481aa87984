"""`for` and `while`: short loops are unrolled, and long or traced ones stay loops."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core
from .._complex.pair import Complex
from .._core import TracedArray
from .._masks import row
from .._refusals import blame, needs_value, refusal
from .._slices import Sliced
from .._slices.bounds import span, within
from .._types import Array, Func
from ..error import TraceError
from . import access, assumptions, calls, lists, operators, stacks
from .branches import branch, switch
from .flow import BREAK, CONTINUE, RETURN, Flow
from .repetition import Loop
from .slices import MAX_SMALL
from .state import Trace, current
from .values import Choice, Maybe

# A loop of known length is unrolled up to this many operations, or this many inside another loop.
MAX_UNROLLED, MAX_UNROLLED_INSIDE = 100_000, 10_000
# One that stores into a large array, or reads long slices of one, has little to fold.
MAX_UNROLLED_BULK = 2_000
# The length of a `while` cannot be foreseen, so it becomes a loop once it has taken this many.
MAX_UNROLLED_WHILE = 20_000
# Tracing an iteration takes as long as this many operations, whatever it holds.
EFFORT = 3
# A few last iterations are not worth a loop.
MIN_ROLLED = 8
# An iterator is advanced this often under a traced `break`, and is then taken to be endless.
MAX_GUARDED = 10_000


@dataclasses.dataclass
class Sequence:
    """What a `for` statement runs over, where an element follows from its position."""

    # The elements one by one, unless their number is traced.
    items: Iterator[Any] | None
    # `None` if there is no end.
    count: Array
    at: Callable[[Array], Any]
    # The lists that it runs over, which a loop must leave as they are.
    lists: tuple[Any, ...] = ()

    def __iter__(self) -> Iterator[Any]:
        count = None if self.items else operator.index(self.count)
        return self.items or map(self.at, range(count or 0))


def _wide(x: Array) -> Array:
    """An integer whose arithmetic needs no checks."""
    return _core.astype(x, int) if isinstance(x, TracedArray) else x


def _along(start: Array, step: Array) -> Callable[[Array], Array]:
    def at(position: Array) -> Array:
        if not any(isinstance(each, TracedArray) for each in (start, step, position)):
            return start + step * position
        return _core.with_weak(_wide(start) + _wide(step) * _wide(position), True)

    return at


def sequence_of(value: Any) -> Sequence | None:
    if isinstance(value, Sequence):
        return value
    if isinstance(value, range) and max(abs(value.start), abs(value.stop)) < 2**62:
        return Sequence(iter(value), len(value), _along(value.start, value.step))
    if isinstance(value, TracedArray) and value.ndim:
        return Sequence(iter(value), len(value), lambda position: row(value, position))
    if isinstance(value, Sliced) and value._axes[0].room > MAX_SMALL:
        count = value._axes[0].length
        return Sequence(
            None if value._axes[0].is_traced else map(value.__getitem__, range(count)),
            count,
            value.__getitem__,
        )
    if type(value) is list and (stack := stacks.stack_in(value)) is not None:
        return Sequence(None, stack.count, stack.at, (value,))
    if isinstance(value, Complex) and value.ndim:
        return Sequence(iter(value), len(value), lambda k: value.map(lambda x: row(x, k)))
    if type(value) in (list, tuple) and isinstance(count := lists.length(value), int):
        at = functools.partial(access.item, value)
        return Sequence(lists.iterate(value), count, at, (value,))
    return None


def _range(*args: Any) -> Any:
    bounds = [operator.index(x) if operators.is_known(x) else x for x in args]
    bounds = [*map(assumptions.followed, bounds)]
    if not any(isinstance(each, TracedArray) for each in bounds):
        return range(*bounds)
    for each in bounds:
        if isinstance(each, TracedArray) and (each.ndim or each.dtype.kind not in "iub"):
            raise TypeError(f"a value of {each.dtype} cannot be interpreted as an integer")
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    step = operator.index(step)
    if step == 0:
        raise ValueError("range() arg 3 must not be zero")
    if (distance := _core.distance(_wide(stop), _wide(start))) is not None:
        count, at = len(range(0, distance, step)), _along(start, step)
        return Sequence(map(at, range(count)), count, at)
    reach = _wide(stop) - _wide(start) if step > 0 else _wide(start) - _wide(stop)
    count = reach if abs(step) == 1 else (reach + (abs(step) - 1)) // abs(step)
    along, first, last = _along(start, step), _core.range_of(start), _core.range_of(stop)
    ends = (
        (first[0], max(last[1] - 1, first[0]))
        if step > 0
        else (min(last[0] + 1, first[1]), first[1])
    )

    def element(position: Array) -> Array:
        # A traced position is a loop's own, and so there is an element at it.
        is_traced = isinstance(position, TracedArray)
        return within(along(position), *ends) if is_traced else along(position)

    return Sequence(None, np.maximum(count, 0), element)


def _structured(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence | None:
    if func is itertools.count and not kwargs and all(type(each) is int for each in args):
        return Sequence(func(*args), None, _along(*(*args, *(0, 1)[len(args) :])))
    if func not in (enumerate, zip, reversed) or not args:
        return None
    found = [sequence_of(each) for each in (args if func is zip else args[:1])]
    inner = [each for each in found if each]
    if len(inner) < len(found):
        return None
    first, counts = inner[0], [each.count for each in inner if each.count is not None]
    is_known = all(each.items for each in inner)
    if func is enumerate:
        at = _along(args[1] if len(args) > 1 else kwargs.get("start", 0), 1)
        items = zip(map(at, itertools.count()), first, strict=False) if is_known else None
        return Sequence(items, first.count, lambda k: (at(k), first.at(k)))
    if func is reversed and counts:
        back = _along(first.count - 1, -1)
        elements = (first.at(back(k)) for k in range(first.count)) if is_known else None
        return Sequence(elements, first.count, lambda k: first.at(back(k)))
    if func is zip and is_known and not (kwargs.get("strict") and len({*counts}) > 1):
        rows = zip(*inner, strict=False)
        return Sequence(rows, min(counts, default=None), lambda k: tuple(x.at(k) for x in inner))
    if func is zip and not kwargs:
        count = functools.reduce(np.minimum, counts)
        return Sequence(None, count, lambda k: tuple(x.at(k) for x in inner))
    return None


def header(func: Any) -> Func:
    """A call in the header of a `for`, which keeps what a loop needs to know."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if func is range and not any(isinstance(each, Choice) for each in args):
            return _range(*args, **kwargs)
        found = _structured(func, args, kwargs)
        if found:
            found.lists = tuple(x for each in args for x in getattr(sequence_of(each), "lists", ()))
            return found
        plain = [current().new(iter(x)) if isinstance(x, Sequence) else x for x in args]
        return calls.callee(func)(*plain, **kwargs)

    return call


def _size(trace: Trace) -> int:
    return _core.trace_size() + trace.effort


def _after_iteration(flow: Flow, exits: int) -> Any:
    if exits:
        flow.keep(BREAK | RETURN, exits)
    return flow.exit.cell_contents


def _finish(flow: Flow, orelse: Func | None, exits: int) -> None:
    if not orelse:
        return flow.keep(RETURN, exits & ~CONTINUE)
    has_ended = flow.exit.cell_contents == 0
    flow.keep(RETURN, exits & ~CONTINUE)

    def otherwise() -> None:
        flow.exit.cell_contents = 0
        orelse()

    branch(has_ended, otherwise, None, flow.cells(orelse), flow)


def _roll(flow: Flow, items: Sequence, done: int, body: Func, exits: int) -> None:
    """Records the iterations after the first `done` as a loop."""
    count = None if items.count is None else items.count - done
    stops, how = exits & (BREAK | RETURN), flow.exit.cell_contents
    position = _along(done, 1)

    def iteration(index: TracedArray) -> tuple[Array, list[Array]]:
        flow.exit.cell_contents = 0
        within(index, 0, 2**62 if count is None else max(span(count)[1] - 1, 0))
        body(items.at(position(index)))
        goes_on = _after_iteration(flow, exits) == 0
        return goes_on if count is None or not stops else goes_on & (_wide(index) + 1 < count), []

    loop = Loop(iteration, flow.cells(body), is_open=bool(stops) or not isinstance(count, int))
    changed = loop.carried.keys() | loop.growing.keys()
    if any((id(each),) in changed for each in items.lists):
        raise refusal(
            "a loop changes the list that it runs over.\nRun over a copy, or use `while`."
        )
    if count is not None and type(how) is int and id(flow.exit) not in loop.carried:
        loop.counted(count)
    else:
        first = (how == 0) & (True if count is None else count > 0)
        loop.conditional(first, count if isinstance(count, int) else None)


def for_(flow: Flow, iterable: Any, body: Func, orelse: Func | None, exits: int) -> None:
    if isinstance(iterable, Choice):
        runs = [
            functools.partial(for_, flow, each, body, orelse, exits) for each in iterable.options
        ]
        switch(iterable.tag, runs, cells=flow.cells(body, orelse))
        return
    trace, items = current(), sequence_of(iterable)
    if items and items.items is None:
        try:
            _roll(flow, items, 0, body, exits)
        except TraceError as error:
            raise blame(error, items.count) from error.__cause__
    else:
        source = iter(items) if items else lists.searched(iterable, flow.is_traced)
        _unroll(trace, flow, items, source, body, exits)
    _finish(flow, orelse, exits)


def _unroll(
    trace: Trace, flow: Flow, items: Sequence | None, source: Iterator[Any], body: Func, exits: int
) -> None:
    """Runs the iterations one by one, until it is clear that the rest should be a loop."""
    budget = MAX_UNROLLED_INSIDE if trace.within("loop") else MAX_UNROLLED
    start, trial, guarded, how = _size(trace), 2, 0, 0
    marks, bulk_uses = (trace.effects, trace.stores), trace.bulk_uses
    for done, item in enumerate(source, 1):
        if guarded and (
            guarded > MAX_GUARDED and not items or marks != (trace.effects, trace.stores)
        ):
            what = (
                "a loop with a traced `break` runs over an iterator that is endless or has effects."
            )
            raise needs_value(what, how, "Write it with `while`, or run over a range.")
        if isinstance(item, Maybe):
            is_run = item.is_present & (flow.exit.cell_contents == 0)

            def run(x: Any = item.value) -> Any:
                flow.leave(0)
                return body(x)

            branch(is_run, run, None, flow.cells(body), flow)
        elif guarded:
            flow.proceed(body, item)
        else:
            body(item)
        trace.effort += EFFORT
        how = _after_iteration(flow, exits)
        if type(how) is not int:
            guarded, marks = guarded + 1, (trace.effects, trace.stores)
        elif how:
            return
        is_bulk = trace.bulk_uses > bulk_uses and items and not items.lists
        if is_bulk and budget > MAX_UNROLLED_BULK:
            budget, trial = MAX_UNROLLED_BULK, done
        if not items or done < trial:
            continue
        size, is_endless = _size(trace) - start, items.count is None
        left = MIN_ROLLED if is_endless else items.count - done
        is_long = size > budget / 5 if is_endless else size * items.count > budget * done
        if (is_long or guarded) and left >= MIN_ROLLED and (is_endless or not trace.unrolls):
            try:
                _roll(flow, items, done, body, exits)
                trace.spared += size * left // done
                return
            except TraceError:
                if is_endless and guarded:
                    raise
                # The body needs its index as a number, or what it carries has not settled yet.
                trial = 8 * done
        else:
            trial = done + 1 if exits & (BREAK | RETURN) or is_endless else 2 * done
        marks = trace.effects, trace.stores


def _roll_while(flow: Flow, test: Func, body: Func, exits: int, first: Array) -> None:
    def iteration(index: TracedArray) -> tuple[Array, list[Array]]:
        flow.exit.cell_contents = 0
        body()
        return branch(_after_iteration(flow, exits) == 0, test, lambda: False), []

    Loop(iteration, flow.cells(body, test), is_open=True).conditional(first, None)


def while_(flow: Flow, test: Func, body: Func, orelse: Func | None, exits: int) -> None:
    trace = current()
    start, budget = _size(trace), MAX_UNROLLED_WHILE
    while True:
        how = flow.exit.cell_contents
        holds = test() if type(how) is int else branch(how == 0, test, lambda: False)
        if holds is False:
            break
        is_long = _size(trace) - start > budget and not trace.unrolls
        if holds is not True or is_long:
            try:
                _roll_while(flow, test, body, exits, holds)
                trace.spared += budget * is_long
                break
            except TraceError as error:
                if holds is not True:
                    raise blame(error, holds) from error.__cause__
                budget *= 8
        body()
        trace.effort += EFFORT
        if trace.effort > 50_000_000:
            raise refusal("a `while` loop has been unrolled too often. Does it end?")
        if type(how := _after_iteration(flow, exits)) is int and how:
            break
    _finish(flow, orelse, exits)
