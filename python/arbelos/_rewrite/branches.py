"""Branches on traced conditions: both arms are traced, and what they leave behind is joined."""

from collections.abc import Callable, Sequence
from types import CellType
from typing import Any

import numpy as np

from .. import _core
from .._core import TracedArray
from .._refusals import blame, needs_value
from .._types import Array, Func
from ..error import LimitError, TraceError
from . import assumptions, conversions, failures, handlers, operators, stacks
from .flow import RETURN, Flow
from .journal import Cell, Contents, Items, Location
from .state import Diverged, Trace, current
from .templates import Aliases, Joiner, Number, Parts, build, number_of, slots
from .values import ABSENT, UNBOUND, Choice, Maybe, Placeholder, Stack, Text

# Tracing a branch takes as long as tracing this many operations.
EFFORT = 60


class Arm:
    """One path through a branch, traced and undone."""

    def __init__(self, trace: Trace, run: Func | None, cells: Sequence[CellType]) -> None:
        self.frame, self.is_live, self.value = trace.frame("branch"), True, None
        with self.frame.region, trace.running(self.frame, cells):
            try:
                self.value = failures.deferring(run) if run else None
            except Diverged:
                self.is_live, self.value = False, ABSENT


def assign(trace: Trace, location: Location, value: Any, own: set[int]) -> None:
    """Stores a joined value. A block's `own` variables are watched by the blocks around it."""
    if value is not ABSENT:
        location.set(value) if location.key in own else trace.store(location, value)


def _aligned(old: Items, ends: list[Any]) -> tuple[int, list[Any]]:
    """How much of a list no arm has changed, and what each has after that, in equal lengths."""
    count = len(old.values)
    live = [end for end in ends if end is not ABSENT]
    if not all(old.is_like(Items((), end.values[:count])) for end in live):
        return 0, ends
    tails: list[Any] = [end if end is ABSENT else end.values[count:] for end in ends]
    if len({len(tail) for tail in tails if tail is not ABSENT}) > 1:
        added = [[x if isinstance(x, Maybe) else Maybe(True, x) for x in tail] for tail in tails]
        gaps = [[Maybe(False, ABSENT)] * len(tail) for tail in tails]
        tails = [added[0] + gaps[1], gaps[0] + added[1]]
    return count, [tail if tail is ABSENT else Items((), tuple(tail)) for tail in tails]


def _stacked(arms: list[Arm], ends: list[Any]) -> list[Any]:
    """What a list holds after each arm, as a stack in both if it is one in either."""
    found = [end is not ABSENT and stacks.stack_in(end.values) for end in ends]
    stack = next((each for each in found if isinstance(each, Stack)), None)
    for k, arm in enumerate(arms):
        if stack is not None and found[k] is not stack and arm.is_live:
            with arm.frame.region:
                ends[k] = Items((), (stacks.like(stack, ends[k].values),))
    return ends


def _ends(
    trace: Trace, arms: list[Arm], location: Location, flow: Flow | None, own: set[int]
) -> list[Any]:
    def end(arm: Arm) -> Any:
        if not arm.is_live and location.key != trace.token.key:
            return ABSENT
        if flow and flow.is_final and location.key in own - {id(flow.exit), id(flow.result)}:
            how = arm.frame.final(Cell(flow.exit))
            if type(how) is int and how == RETURN:
                return ABSENT
        return arm.frame.final(location)

    return [*map(end, arms)]


def _written(arms: list[Arm]) -> tuple[list[tuple[TracedArray, Number]], list[TracedArray]]:
    """The older arrays that an arm has written, and those that it has made stale."""
    live = [arm.frame.region for arm in arms if arm.is_live]
    bases = {_core.storage_key(base): base for region in live for base in region.written()}
    written, stale = [], []
    for base in bases.values():
        forms = []
        for region in live:
            with region:
                forms.append(None if _core.is_stale(base) else number_of(base))
        if forms[0] and forms[-1]:
            written.append((base, forms[0].joined(forms[-1])))
        else:
            stale.append(base)
    return written, stale


def _join(trace: Trace, condition: Array, arms: list[Arm], flow: Flow | None, own: set[int]) -> Any:
    joiner = Joiner(trace, [arm.frame for arm in arms], condition)
    locations = [*{x.key: x for arm in arms for x in arm.frame.changed()}.values()]
    ends = [_ends(trace, arms, location, flow, own) for location in locations]
    kept: dict[int, tuple[Any, ...]] = {}
    for k, location in enumerate(locations):
        if isinstance(location, Contents) and isinstance(location.owner, list):
            count, ends[k] = _aligned(old := location.get(), _stacked(arms, ends[k]))
            kept[k] = old.values[:count]
    ends.append([arm.value for arm in arms])
    written, stale = _written(arms)

    templates: list[Any] = [None] * len(ends)
    for side, arm in enumerate(arms):
        with arm.frame.region:
            templates = [joiner.absorb(a, b[side]) for a, b in zip(templates, ends, strict=True)]
    layout = [slot for each in templates for slot in slots(each)] + [x.slot for _, x in written]
    bodies, aliases = [], Aliases()
    for side, arm in enumerate(arms):
        with arm.frame.region:
            parts = Parts()
            for template, pair in zip(templates, ends, strict=True):
                parts.extend(joiner.parts(template, pair[side]))
            aliases.add(joiner.aliases(parts.holders, arm.frame))
            leaves = parts.leaves + [base if arm.is_live else None for base, _ in written]
            bodies.append(arm.frame.region.close(layout, leaves))
    results = iter(bodies[0].branch(bodies[1], condition) if layout else ())

    holders: list[Any] = []
    *values, result = [build(template, results, holders, trace) for template in templates]
    for base, _ in written:
        _core.restore(base, next(results))
    for base in stale:
        _core.restore(base, None)
    aliases.apply(trace, holders)
    for k, (location, value) in enumerate(zip(locations, values, strict=True)):
        if k in kept and isinstance(value, Items):
            if any(isinstance(each, Placeholder) for each in value.values):
                trace.unsettled[id(location.owner)] = location.owner
            value = Items((), kept[k] + value.values)
        assign(trace, location, value, own)
    return result


def branch(
    condition: Array,
    yes: Func | None,
    no: Func | None,
    cells: Sequence[CellType] = (),
    flow: Flow | None = None,
) -> Any:
    """`yes()` or `no()`, by a condition that `truth` gave. `cells` are the variables they
    assign."""
    if isinstance(condition, TracedArray) and _core.is_constant(condition):
        condition = bool(condition)
    condition = assumptions.followed(condition)
    if not isinstance(condition, TracedArray):
        run = yes if condition else no
        return run() if run else None
    if not current().attempts:
        try:
            return _traced(condition, yes, no, cells, flow)
        except TraceError as error:
            # An arm may need a size, which it can assume once it is known to be taken.
            taken = None if "nest too deeply" in str(error) else assumptions.assumed(condition)
            if taken is None:
                raise
        return branch(bool(taken), yes, no)
    return handlers.decided(
        condition,
        lambda answer: branch(answer, yes, no),
        lambda: _traced(condition, yes, no, cells, flow),
    )


def _traced(
    condition: Array,
    yes: Func | None,
    no: Func | None,
    cells: Sequence[CellType],
    flow: Flow | None,
) -> Any:
    trace, site = current(), _core.current_site()
    trace.effort += EFFORT
    try:
        arms = []
        for run in (yes, no):
            _core.enter_site(site)
            arms.append(Arm(trace, run, cells))
        _core.enter_site(site)
        result = _join(trace, condition, arms, flow, {*map(id, cells)})
    except TraceError as error:
        raise blame(error, condition) from error.__cause__
    except LimitError as error:
        if "nest" not in str(error):
            raise
        what = "branches on traced conditions nest too deeply, as in a recursion that they end."
        raise needs_value(what, condition, "Write the recursion as a loop.") from None
    if not any(arm.is_live for arm in arms):
        raise Diverged
    return result


def if_(flow: Flow, condition: Array, yes: Func, no: Func | None) -> None:
    if condition is True:
        yes()
    elif condition is not False:
        branch(condition, yes, no, flow.cells(yes, no), flow)
    elif no:
        no()


def _short_circuit(is_and: bool, value: Any, rest: tuple[Func, ...]) -> Any:
    for k, following in enumerate(rest):
        holds = operators.truth(value)
        if isinstance(holds, TracedArray):
            # The operand's own value is known where it is a Python boolean that decides.
            decided = (not is_and) if holds is value and _core.is_weak(value) else value
            arms = (
                (lambda k=k: _short_circuit(is_and, rest[k](), rest[k + 1 :])),
                lambda d=decided: d,
            )
            return branch(holds, *(arms if is_and else arms[::-1]))
        if holds != is_and:
            break
        value = following()
    return value


def both(first: Any, *rest: Func) -> Any:
    return _short_circuit(True, first, rest)


def either(first: Any, *rest: Func) -> Any:
    return _short_circuit(False, first, rest)


def chain(names: tuple[str, ...], left: Any, right: Any, *rest: Func) -> Any:
    """`a < b < c`."""
    first = operators.HOOKS[names[0]](left, right)
    return both(first, lambda: chain(names[1:], right, rest[0](), *rest[1:])) if rest else first


def switch(
    tag: Array, options: Sequence[Callable[[], Any]], first: int = 0, cells: Sequence[CellType] = ()
) -> Any:
    """Runs the option whose position, counted from `first`, is `tag`. That must be in range."""
    if len(options) == 1:
        return options[0]()
    half = len(options) // 2
    return branch(
        np.less(tag, first + half),
        lambda: switch(tag, options[:half], first, cells),
        lambda: switch(tag, options[half:], first + half, cells),
        cells,
    )


def spread(func: Func, *args: Any) -> Any:
    """`func(*args)`, for each option of the first argument that is a `Choice`."""
    k = next(k for k, each in enumerate(args) if isinstance(each, Choice))

    def with_option(option: Any) -> Any:
        if option is UNBOUND:
            raise option.error()
        return func(*args[:k], option, *args[k + 1 :])

    return switch(args[k].tag, [lambda x=option: with_option(x) for option in args[k].options])


def assigned(value: Any) -> Any:
    """The value of a variable that some paths may have left without one."""
    is_doubtful = type(value) is Choice and any(each is UNBOUND for each in value.options)
    return spread(lambda option: option, value) if is_doubtful else value


def narrowed(value: Any) -> Any:
    """A value that must be numbers. That it is `None` or unassigned is a failure at run time."""

    def keep(option: Any) -> Any:
        if option is None:
            raise TypeError("a value is None on this path, where numbers are needed")
        # Two lists stay apart, but their copies join.
        return current().new([*option]) if is_copied(option) else option

    def is_copied(option: Any) -> bool:
        return type(option) is list and id(option) not in current().unsettled

    if isinstance(value, Choice):
        value = spread(keep, value)
    if isinstance(value, Text) and assumptions.may_assume():
        return conversions.real(value, "a string")
    if isinstance(value, Placeholder):
        raise value.error()
    return value
