"""Lists that a loop of unknown length appends to.

Such a list holds one `Stack`, whose arrays have room for a fixed number of elements. A call that
needs more fails a check, and is made again with a trace that has more.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._core import TracedArray
from .._masks import Picked
from .._refusals import refusal
from .._types import Array, Func
from ..error import LimitError
from . import failures, objects
from .state import current
from .templates import Node, Number, Template, build, number_of, slots
from .values import ABSENT, Maybe, Placeholder, Stack


def element_of(template: Template) -> Func:
    """The function that builds an element of a list from its leaves."""

    def element(leaves: list[Array]) -> Any:
        trace, holders = current(), list[Any]()
        value = build(template, iter(leaves), holders, trace)
        trace.detached.update((id(x), x) for x in holders if not isinstance(x, TracedArray))
        return value

    vars(element)["template"] = template
    return element


def _unlike() -> Exception:
    return refusal(
        "a loop of unknown length appends things to a list that are not all alike.\n"
        "Append numbers, arrays of one shape, or tuples of those."
    )


def template_of(value: Any) -> Template:
    if form := number_of(value):
        return Number(form.shape, form.dtype, form.is_weak, form.is_scalar)
    found = None if isinstance(value, Placeholder | Picked) else objects.opened(value)
    if not found or not found[1]:
        raise _unlike()
    return Node(found[0], tuple(map(template_of, found[1])))


def _leaves(template: Template, value: Any) -> list[Array]:
    if isinstance(template, Number):
        form = number_of(value)
        if form is None or form.shape != template.shape:
            raise _unlike()
        return [value]
    found = objects.opened(value)
    if not isinstance(template, Node) or found is None or found[0] != template.kind:
        raise _unlike()
    if template.kind.is_mutable:
        current().detached[id(value)] = value
    return [x for pair in zip(template.children, found[1], strict=True) for x in _leaves(*pair)]


def _link(stack: TracedArray, sources: Sequence[Any]) -> None:
    """A later write to an array that was appended would have to show in the list."""
    for source in sources:
        if stack.ndim > 1 and isinstance(source, TracedArray) and not source._is_scalar:
            for other in [source, *_core.partners(source)]:
                _core.link(stack, other)


def holding(template: Template, items: Sequence[Any]) -> Stack:
    """A stack of these elements, and of no others yet."""
    room, forms = current().purpose.room, slots(template)
    width = max(sum(int(np.prod(form[0])) for form in forms), 1)
    rows = max(room // width, room // 1024, 2 * len(items))
    known = next((k for k, each in enumerate(items) if isinstance(each, Maybe)), len(items))
    columns = [*zip(*(_leaves(template, each) for each in items[:known]), strict=True)]
    arrays = []
    for k, (shape, dtype, *_) in enumerate(forms):
        rest = _core.full((rows - known, *shape), dtype, 0)
        arrays.append(_core.concatenate([_core.copy([*columns[k]]), rest], 0) if known else rest)
        _link(arrays[-1], columns[k] if known else ())
    count = _core.with_weak(known, True)
    stack = Stack(element_of(template), arrays, count, isinstance(template, Number))
    for item in items[known:]:
        stack = _with(stack, item)
    return stack


def pushed(stack: Stack, item: Any) -> Stack:
    rows = len(stack.stacks[0])
    error = LimitError(f"a list that a loop appends to has more than {rows} elements")
    failures.fits(stack.count < rows, error)
    return _with(stack, item)


def _with(stack: Stack, item: Any) -> Stack:
    is_present, value = (item.is_present, item.value) if isinstance(item, Maybe) else (True, item)
    if value is ABSENT:
        return stack
    position, arrays = np.minimum(stack.count, len(stack.stacks[0]) - 1), []
    leaves = _leaves(vars(stack.element)["template"], value)
    for old, leaf in zip(stack.stacks, leaves, strict=True):
        new = old.astype(np.result_type(old, leaf))
        _core.window(new, 0, position, 1)[0] = leaf
        _link(new, [old, leaf])
        arrays.append(new)
    count = _core.with_weak(_core.astype(stack.count, int) + is_present, True)
    return Stack(stack.element, arrays, count, stack.is_plain)


def like(stack: Stack, items: Sequence[Any]) -> Stack:
    """The elements of a list on another path, in a form that joins with a stack."""
    template, own = vars(stack.element)["template"], stack_in(items)
    if own is None:
        own = holding(template, items)
    else:
        _leaves(template, own.at(0))
    return Stack(stack.element, own.stacks, own.count, own.is_plain)


def stack_in(items: Any) -> Stack | None:
    return items[0] if len(items) == 1 and type(items[0]) is Stack else None
