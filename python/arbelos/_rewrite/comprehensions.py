"""Comprehensions, which stay loops where they are long or their length is traced."""

from collections.abc import Iterator
from typing import Any

from .._refusals import refusal
from .._types import Func
from . import lists, loops
from .flow import Flow
from .journal import items_of
from .state import current

# A comprehension over up to this many items is unrolled.
MAX_UNROLLED = 256


class Comprehension:
    """A generator expression over a long sequence. `over` makes it for any items."""

    def __init__(self, items: loops.Sequence, over: Func) -> None:
        self.items, self.over = items, over
        self.rest: Iterator[Any] | None = None
        self.contents = [*map(items_of, items.lists)]

    def check(self) -> None:
        if not all(
            old.is_like(items_of(x)) for old, x in zip(self.contents, self.items.lists, strict=True)
        ):
            raise refusal("a list has changed under a generator that runs over it.\nUse a copy.")

    def __iter__(self) -> "Comprehension":
        return self

    def __next__(self) -> Any:
        if self.rest is None:
            self.check()
        self.rest = self.rest or self.over(current().new(iter(self.items)))
        return next(self.rest)


def generator(iterable: Any, over: Func) -> Any:
    items = loops.sequence_of(iterable)
    if items and items.count is not None and (not items.items or items.count > MAX_UNROLLED):
        return current().new(Comprehension(items, over))
    is_header = isinstance(iterable, loops.Sequence)
    return current().new(over(current().new(iter(iterable)) if is_header else iterable))


def exhausted(value: Any) -> Any:
    """For a use that takes all the elements: those of a long comprehension, as a list."""
    trace = current()
    if (
        type(value) is not Comprehension
        or value.rest
        or not trace.is_fresh(value, trace.frames[-1])
    ):
        return value
    value.check()
    found, over, value.rest = trace.new([]), value.over, iter(())
    loops.for_(
        Flow(False), value.items, lambda x: lists.extend(found, trace.new(over((x,)))), None, 0
    )
    return found


def listed(value: Any) -> Any:
    return lists.extend(current().new([]), exhausted(value))
