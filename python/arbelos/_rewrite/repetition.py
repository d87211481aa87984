"""A loop in the program: its body is traced until what it carries has settled."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from types import CellType
from typing import Any

from .. import _core
from .._core import TracedArray
from .._refusals import refusal
from .._types import Array
from . import failures, stacks
from .branches import assign
from .journal import Cell, Contents, Frame, Items, Location
from .state import Diverged, current
from .templates import (
    BOOLEAN,
    INTEGER,
    Aliases,
    Joiner,
    Number,
    Parts,
    Template,
    build,
    key_of,
    number_of,
    partners,
    slots,
)
from .values import ABSENT, Maybe, Placeholder, Poison, Rows, Stack

# The body of a loop can read this many of the last elements of a list that it appends to.
TAIL = 2
GAP = Poison(
    "this list grows in a loop, and so its length is not known there.",
    "Fill an array of a fixed length in its place.",
)

# From the number of the iteration to whether another follows, and to what is stacked.
Body = Callable[[TracedArray], tuple[Array, list[Array]]]


@dataclasses.dataclass
class Carried:
    location: Location
    start: Any
    template: Template
    end: Any = ABSENT


@dataclasses.dataclass
class Growing:
    """A list that each iteration appends one element to."""

    location: Contents
    start: Items
    tail: Cell
    element: Any = ABSENT

    @property
    def head(self) -> tuple[Any, ...]:
        return (*self.start.values[: len(self.start.values) - len(self.tail.get())], GAP)


def _may_be_negative(value: Any) -> bool:
    return value is not ABSENT and (number_of(value) is None or _core.range_of(value)[0] < 0)


class Loop:
    """`cells` are the variables that the body assigns. `seeds` are known to change.

    If the loop `is_open`, the number of its iterations is not known.
    """

    def __init__(
        self,
        body: Body,
        cells: Sequence[CellType],
        seeds: Sequence[Cell] = (),
        is_open: bool = False,
    ) -> None:
        self.trace, self.body, self.cells, self.is_open = current(), body, [*cells], is_open
        self.carried: dict[Hashable, Carried] = {}
        self.growing: dict[Hashable, Growing] = {}
        self.written: dict[Hashable, tuple[TracedArray, Number]] = {}
        self.stale: dict[Hashable, TracedArray] = {}
        # The carried integers that may be negative. The body is traced as if the others never are,
        # which spares it checks, and that then holds by induction if they do not end so.
        self.signed: set[Hashable] = set()
        self.aliases = Aliases()
        self.frame = self.trace.frame("loop")
        self.joiner = Joiner(self.trace, [self.frame])
        for cell in seeds:
            self.carried[cell.key] = Carried(cell, cell.get(), number_of(cell.get()))
        self.aliases.add(self.joiner.aliases(self.starts().holders, None))
        while not self.attempt():
            pass

    def starts(self) -> Parts:
        parts = Parts()
        for each in self.carried.values():
            parts.extend(self.joiner.parts(each.template, each.start))
        return parts

    def ends(self) -> Parts:
        parts = Parts()
        for each in self.carried.values():
            parts.extend(self.joiner.parts(each.template, each.end))
        return parts

    def layout(self) -> list[Any]:
        own = [slot for each in self.carried.values() for slot in slots(each.template)]
        return own + [form.slot for _, form in self.written.values()]

    def enter(self, leaves: Any, own: set[int]) -> list[Any]:
        """Sets all that is carried from its leaves, and returns the writable parts."""
        holders: list[Any] = []
        for each in self.carried.values():
            assign(
                self.trace, each.location, build(each.template, leaves, holders, self.trace), own
            )
        for base, _ in self.written.values():
            _core.restore(base, next(leaves))
        for base in self.stale.values():
            _core.restore(base, None)
        self.aliases.apply(self.trace, holders)
        return holders

    def integers(self) -> set[Hashable]:
        forms = ((key, each.template) for key, each in self.carried.items())
        return {k for k, x in forms if isinstance(x, Number) and x.is_scalar and x.dtype == int}

    def attempt(self) -> bool:
        """Traces the body once. Returns whether it has changed nothing but what it was given."""
        trace = self.trace
        frame = self.frame = trace.frame("loop")
        with frame.region, trace.running(frame, self.cells):
            index = _core.with_weak(frame.region.input(INTEGER), True)
            self.holders = self.enter(iter([*map(frame.region.input, self.layout())]), set())
            self.signed |= {k for k in self.integers() if _may_be_negative(self.carried[k].start)}
            for key in (natural := self.integers() - self.signed):
                _core.promise_range(self.carried[key].location.get(), 0, 2**63 - 1)
            versions = [_core.version(x) if isinstance(x, TracedArray) else 0 for x in self.holders]
            stores = trace.stores
            for each in self.growing.values():
                trace.unsettled[id(each.location.owner)] = each.location.owner
                trace.store(each.location, Items((), each.head + each.tail.get()))
            self.is_live, self.again, self.stacked = True, False, []
            try:
                self.again, self.stacked = failures.deferring(lambda: self.body(index))
                self.collect()
            except Diverged:
                self.is_live = False
            pairs = zip(self.holders, versions, strict=True)
            self.rewritten = [
                x for x, old in pairs if isinstance(x, TracedArray) and _core.version(x) != old
            ]
            has_writes = bool(self.rewritten or frame.region.written()) or trace.stores > stores
        self.joiner = Joiner(
            trace, [frame], self.again if isinstance(self.again, TracedArray) else None
        )
        before = [each.template for each in self.carried.values()], len(self.growing)
        is_settled = self.learn_arrays(frame)
        self.learn_locations(frame)
        with frame.region:
            self.signed |= {k for k in self.integers() if _may_be_negative(self.carried[k].end)}
        is_settled &= not natural & self.signed
        if before != ([each.template for each in self.carried.values()], len(self.growing)):
            self.aliases, is_settled = Aliases(), False
        is_linked = self.aliases.add(self.joiner.aliases(self.starts().holders, None))
        with frame.region:
            is_linked |= self.aliases.add(self.joiner.aliases(self.ends().holders, frame))
        return is_settled and not (is_linked and has_writes)

    def collect(self) -> None:
        """Takes the element that the iteration has appended to each growing list."""
        for each in self.growing.values():
            values, tail = each.location.get().values, each.tail.get()
            if not Items((), each.head + tail).is_like(Items((), values[:-1])):
                raise GAP.error()
            if isinstance(values[-1], Maybe | Rows):
                raise values[-1].error()
            each.element = values[-1]
            each.tail.set((*tail, values[-1])[1:])

    def learn_arrays(self, frame: Frame) -> bool:
        before = {key: form for key, (_, form) in self.written.items()}, len(self.stale)
        for base in frame.region.written() if self.is_live else ():
            key = _core.storage_key(base)
            with frame.region:
                form = None if _core.is_stale(base) else number_of(base)
            if form is None or _core.is_stale(base):
                self.stale[key] = base
                self.written.pop(key, None)
            else:
                self.written[key] = base, form.joined(self.written.get(key, (base, form))[1])
        return before == ({key: form for key, (_, form) in self.written.items()}, len(self.stale))

    def needs_stack(self, start: tuple[Any, ...], end: tuple[Any, ...]) -> bool:
        added = end[len(start) :]
        is_irregular = self.is_open or len(added) > 1 or any(isinstance(x, Maybe) for x in added)
        return (
            bool(added and is_irregular)
            or stacks.stack_in(end) is not None
            and stacks.stack_in(start) is None
        )

    def stack(self, location: Contents, frame: Frame) -> Items:
        """Makes a list one that the loop can carry, with room for what it appends."""
        values = (x.value if isinstance(x, Maybe) else x for x in frame.final(location).values)
        last = [x for x in values if x is not ABSENT][-1]
        with frame.region:
            if isinstance(last, Stack):
                template = vars(last.element)["template"]
            else:
                template = stacks.template_of(last)
        start = Items((), (stacks.holding(template, location.get().values),))
        self.trace.unsettled[id(location.owner)] = location.owner
        self.trace.store(location, start)
        return start

    def learn_locations(self, frame: Frame) -> None:
        for location in frame.changed():
            is_known = location.key in self.carried or location.key in self.growing
            if is_known or not (self.is_live or location.key == self.trace.token.key):
                continue
            start, end = location.get(), frame.final(location)
            is_list = isinstance(location, Contents) and isinstance(location.owner, list)
            if is_list and self.needs_stack(start.values, end.values):
                assert isinstance(location, Contents)
                start = self.stack(location, frame)
                template = self.joiner.absorb(None, start)
                self.carried[location.key] = Carried(location, start, template)
                frame.after[location.key] = start
            elif is_list and len(end.values) > len(start.values):
                assert isinstance(location, Contents)
                tail = start.values[-TAIL:]
                tail = () if any(isinstance(each, Placeholder) for each in tail) else tail
                self.growing[location.key] = Growing(location, start, Cell(CellType(tail)))
                self.cells.append(self.growing[location.key].tail.owner)
            else:
                self.carried[location.key] = Carried(
                    location, start, self.joiner.absorb(None, start)
                )
        with frame.region:
            for key, each in self.carried.items():
                is_read = self.is_live or key == self.trace.token.key
                each.end = frame.final(each.location) if is_read else ABSENT
                each.template = self.joiner.absorb(each.template, each.end)

    def rows(self, each: Growing) -> tuple[Template, Parts]:
        template = self.joiner.absorb(None, each.element)
        parts = self.joiner.parts(template, each.element)
        # An element that a later iteration writes to has no row of its own.
        sources = [source for holder in parts.holders for source in holder]
        keys = {
            key_of(x)
            for source in sources
            for x in [source, *partners(self.trace, source, self.frame)]
        }
        pairs = zip(self.holders, self.ends().holders, strict=True)
        reused = [x for x, ends in pairs if keys & {*map(key_of, [x, *ends])}]
        is_written = any(x is other for x in reused for other in self.rewritten)
        if (
            is_written
            or keys & self.written.keys()
            or any(type(x) is not TracedArray for x in reused)
        ):
            raise refusal("a loop writes to what it has appended to a list.\nAppend a copy.")
        return template, parts

    def close(self, extra: list[Any], leaves: list[Array]) -> tuple[_core.Body, list[Array]]:
        bases = [base for base, _ in self.written.values()]
        with self.frame.region:
            ends = self.ends().leaves + [base if self.is_live else None for base in bases]
            body = self.frame.region.close(self.layout() + extra, ends + leaves)
        return body, self.starts().leaves + bases

    def counted(self, count: Array) -> list[Array]:
        """Records the loop with so many iterations, and returns what its body stacked."""
        if self.growing and isinstance(count, TracedArray):
            raise GAP.error()
        if not self.is_live:
            self.growing = {}
        with self.frame.region:
            rows = [self.rows(each) for each in self.growing.values()]
            forms = [(x.shape, x.dtype, False, False) for x in map(_core.as_traced, self.stacked)]
        extra = [(*slot[:3], False) for template, _ in rows for slot in slots(template)]
        leaves = [leaf for _, parts in rows for leaf in parts.leaves]
        body, starts = self.close(extra + forms, leaves + self.stacked)
        results = iter(body.repeat(count, starts))
        holders = self.enter(results, {*map(id, self.cells)})
        for each, (template, parts) in zip(self.growing.values(), rows, strict=True):
            arrays = [next(results) for _ in parts.leaves]
            self.link_rows(arrays, parts, holders)
            filled = Rows(stacks.element_of(template), arrays, count, isinstance(template, Number))
            self.trace.store(each.location, Items((), (*each.start.values, filled)))
        return [*results]

    def link_rows(self, arrays: list[Array], parts: Parts, holders: list[Any]) -> None:
        """The last rows may be the arrays that variables hold after the loop, or views of older
        ones."""
        with self.frame.region:
            found = self.joiner.aliases(self.ends().holders + parts.holders, self.frame)
        count = len(holders)
        others = [holders[j] for j, k in found.pairs if j < count <= k]
        others += [other for (k, _), other in found.older.items() if k >= count]
        for stack in (stack for stack in arrays if stack.ndim > 1):
            for other in (other for other in others if isinstance(other, TracedArray)):
                _core.link(stack, other)

    def conditional(self, first: Array, limit: int | None) -> None:
        """Records the loop, which starts if `first` holds and has at most `limit` iterations."""
        if self.growing:
            raise GAP.error()
        body, starts = self.close([BOOLEAN], [self.again])
        self.enter(iter(body.repeat_while(first, limit, starts)), {*map(id, self.cells)})
