"""Lists and the other containers, of which a part may be `Maybe` or `Rows`, and iteration."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Generator, Iterable, Iterator
from types import GeneratorType
from typing import Any

import numpy as np

from .. import _core
from .._core import TracedArray
from .._masks import Picked, row
from .._refusals import needs_value, refusal
from .._types import Array, Func
from . import (
    access,
    assumptions,
    branches,
    calls,
    complexes,
    conversions,
    effects,
    failures,
    objects,
    operators,
    stacks,
    templates,
)
from .journal import CONTAINERS, Frame, Items
from .outside import Unread
from .state import current
from .values import ABSENT, Choice, Maybe, Placeholder, Poison, Remote, Rows, Stack, Text

# A list of other things than numbers takes a traced index if it is no longer than this.
MAX_CHOICES = 64

_SEQUENCES = frozenset({tuple, range, TracedArray, str})
_READERS = "get", "keys", "values", "items", "copy", "count", "index", "__getitem__", "__len__"
_SHARED = Poison(
    "this object is the same as another on some paths only, and that one was changed.",
    "Copy it where a branch or a loop gives it a second name.",
)


def is_unsettled(container: Any) -> bool:
    return id(container) in current().unsettled and any(
        isinstance(each, Maybe | Rows | Poison) for each in container
    )


def presence(item: Any) -> tuple[Array, Any]:
    return (item.is_present, item.value) if isinstance(item, Maybe) else (True, item)


def _expanded(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if type(item) is Rows:
            yield from map(item.at, range(item.count))
        elif isinstance(item, Poison | Stack):
            raise item.error()
        elif not isinstance(item, Maybe) or not operators.is_known(item.is_present):
            yield item
        elif item.is_present:
            yield item.value


def _check_iterator(iterator: Any) -> None:
    trace = current()
    if ref := trace.outside.refs.get(id(iterator)):
        raise refusal(
            f"`{ref.name}` is an iterator from outside, which cannot be advanced at each call.\n"
            "Advance it in the caller and pass its value, or use ab.callback."
        )
    is_older = len(trace.frames) > 1 and not trace.is_fresh(iterator, trace.frames[-1])
    if is_older or id(iterator) in trace.overrun:
        raise refusal(
            "how far this iterator has been advanced depends on a traced condition.\n"
            "Make a list of it, and keep a position in that."
        )


def _watched(iterator: Any, frame: Frame) -> Generator[Any, None, Any]:
    """Notes when an iterator is advanced that some runs of the program would leave alone."""
    trace, own = current(), (iterator,)
    while True:
        if trace.overrun.get(id(iterator), own) is not own:
            _check_iterator(iterator)
        if trace.is_speculating or trace.frames[-1] is not frame:
            trace.overrun[id(iterator)] = own
        try:
            item = next(iterator)
        except StopIteration as stop:
            return stop.value
        yield item


def searched(value: Any, may_have_ended: Callable[[], bool]) -> Generator[Any, None, Any]:
    """`elements(value)`, for a search that goes on after what may have been its end."""
    trace, rest = current(), elements(value)
    while True:
        outer, trace.is_speculating = trace.is_speculating, trace.is_speculating or may_have_ended()
        try:
            item = next(rest)
        except StopIteration as stop:
            return stop.value
        finally:
            trace.is_speculating = outer
        yield item


def repeated(advance: Func) -> Iterator[Any]:
    """What a `__next__` gives."""
    with contextlib.suppress(StopIteration):
        while True:
            mark, item = _core.mark(), advance()
            if StopIteration in failures.classes(mark):
                raise refusal(
                    "a traced condition decides when this iterator ends.\nLoop with `while`."
                )
            yield item


def delegated(value: Any) -> Any:
    """What `yield from` runs over. A generator stays itself, for what it is sent and returns."""
    if type(value) is not GeneratorType:
        return iterate(value)
    _check_iterator(value)
    return value


def _is_direct(value: Any) -> bool:
    """Whether Python's own iteration gives the elements."""
    cls = type(value)
    return cls in _SEQUENCES or cls is list and id(value) not in current().unsettled


def elements(value: Any) -> Iterator[Any]:
    """`iter(value)`, with a `Maybe` for each element that may be absent."""
    cls = type(value)
    if _is_direct(value):
        return iter(value)  # type: ignore[no-any-return]
    if complexes.is_mixed_array(value):
        return (access.item(value, k) for k in range(len(value.options[0])))
    if isinstance(value, Placeholder):
        return elements(value._parts() if isinstance(value, Remote) else branches.narrowed(value))
    if isinstance(value, Picked):
        mask = value._mask.reshape(-1)
        return map(
            Maybe, mask, value._values.reshape(len(mask), *value._values.shape[value._mask.ndim :])
        )
    if method := operators.special(value, "__iter__"):
        found = method()
        if advance := operators.special(found, "__next__"):
            return repeated(advance)
        return elements(found)
    if isinstance(value, CONTAINERS):
        current().outside.ordered.add(id(value))
        return _expanded(value) if id(value) in current().unsettled else iter(value)
    if method := operators.special(value, "__getitem__"):
        return _by_index(method)
    if (iterator := iter(value)) is value:
        _check_iterator(value)
        iterator = _watched(value, current().frames[-1])
    is_numpys = objects.package_of(cls) in objects.NUMERIC
    return map(conversions.adopted, iterator) if is_numpys else iterator


def _by_index(method: Func) -> Iterator[Any]:
    for position in itertools.count():
        try:
            yield method(position)
        except IndexError:
            return


def _certain(item: Any) -> Any:
    if isinstance(item, Maybe):
        raise item.error()
    return item


def iterate(value: Any) -> Iterator[Any]:
    return map(_certain, elements(value)) if type(value) not in _SEQUENCES else iter(value)


def settled(container: Any, is_ordered: bool = True) -> Any:
    """A container as Python's own code may read it."""
    container = branches.narrowed(container) if isinstance(container, Placeholder) else container
    if is_ordered and isinstance(container, dict):
        current().outside.ordered.add(id(container))
    if isinstance(container, CONTAINERS) and is_unsettled(container):
        return current().new([*iterate(container)])
    return container


def will_change(obj: Any) -> None:
    """Precedes any store to a container or an object, which may have a twin."""
    trace = current()
    if id(obj) in trace.detached:
        raise refusal("an element of a list that a loop has filled is changed.\nChange a copy.")
    for twin in templates.partners(trace, obj) if any(x.twins for x in trace.frames) else ():
        if isinstance(twin, CONTAINERS):
            trace.store(trace.contents(twin), _SHARED)
        else:
            for name in trace.outside.fields_of(twin):
                trace.store(trace.outside.field(twin, name), _SHARED)


def writable(container: Any, is_settled: bool = True) -> Any:
    """A container that is about to be changed."""
    trace = current()
    will_change(container)
    trace.will_store(location := trace.contents(container))
    if is_settled and is_unsettled(container):
        location.set(Items((), (*iterate(container),)))
    return container


def extend(container: Any, items: Any) -> Any:
    added = [*items] if type(items) is list else [*elements(items)]
    if type(container) is list and (stack := stacks.stack_in(container)) is not None:
        writable(container, False)[0] = functools.reduce(stacks.pushed, added, stack)
        return container
    if container and any(type(each) is Stack for each in added):
        raise added[0].error()
    if any(isinstance(each, Maybe | Rows | Poison) for each in added):
        if type(container) is not list:
            added = [*iterate(items)]
        current().unsettled[id(container)] = container
    writable(container, type(container) is not list).extend(added)
    return container


def grow(owner: Any, name: str, value: Any) -> Any:
    """`owner.append(value)` or `owner.extend(value)`."""
    if isinstance(owner, Unread):
        if type(owner.real) is list:
            items = value if name == "append" else extend([], value)
            return effects.log(owner, name, items)
        owner = access.opened(owner)
    if type(owner) is not list:
        return calls.callee(access.attribute(owner, name))(value)
    if name == "append" and stacks.stack_in(owner) is None:
        writable(owner, False).append(value)
    else:
        extend(owner, [value] if name == "append" else value)
    return None


def length(value: Any) -> Array:
    if isinstance(value, Choice):
        return branches.spread(length, value)
    if isinstance(value, Text):
        return len(branches.narrowed(value))
    if isinstance(value, Picked):
        return value.shape[0]
    if method := operators.special(value, "__len__"):
        return method()
    if isinstance(value, TracedArray) and value._is_scalar:
        raise TypeError(f"object of type {conversions.python_type(value).__name__!r} has no len()")
    if not isinstance(value, CONTAINERS) or not is_unsettled(value):
        return len(value)
    total: Array = 0
    for item in value:
        if isinstance(item, Poison):
            raise item.error()
        total = total + (item.count if isinstance(item, Rows) else presence(item)[0])
    return _core.with_weak(total, True) if isinstance(total, TracedArray) else int(total)


def as_array(items: Any) -> Array:
    """A list with `Rows` or `Maybe` as an array, or as the elements under a mask."""
    if any(map(complexes.is_complex_item, items)):
        return complexes.as_array(items)
    parts, masks = [], []
    for item in items:
        if isinstance(item, Rows):
            parts.append(item.stacks[0] if item.is_plain else _stacked(item))
            masks.append(np.arange(len(parts[-1])) < item.count)
        elif isinstance(item, Poison):
            raise item.error()
        else:
            is_present, value = presence(item)
            parts.append(_core.copy(conversions.plain(value))[None])
            masks.append(_core.astype(is_present, bool)[None])
    values = _core.concatenate(parts, 0) if len(parts) > 1 else _core.copy(parts[0])
    is_masked = any(isinstance(item, Maybe | Stack) for item in items)
    if not is_masked:
        return _core.copy(values)
    mask = _core.concatenate(masks, 0)
    what = "an empty list is made an array here, whose shape is not that of a list of rows."
    if values.ndim > 1 and not assumptions.usually(np.any(mask), what):
        return _core.copy(np.zeros(0))
    return Picked(_core.copy(values), mask)


def _stacked(rows: Rows) -> Array:
    def element(leaves: list[Array]) -> list[Array]:
        return [_core.as_traced(conversions.plain(rows.element(leaves)))]

    if not rows.stacks:
        value = element([])[0]
        return _core.broadcast_to(value, (rows.count, *value.shape))
    return _core.vmap(rows.stacks, element)[0]


def _sliced(items: list[Any], key: slice) -> Any:
    if any(isinstance(each, Maybe) for each in items) or key.step not in (None, 1):
        return current().new(settled(items)[key])
    start, stop, _ = key.indices(length(items))
    part, position = [], 0
    for item in items:
        count = item.count if isinstance(item, Rows) else 1
        low, high = max(start - position, 0), min(stop - position, count)
        if low < high and isinstance(item, Rows):
            part.append(
                Rows(item.element, [x[low:high] for x in item.stacks], high - low, item.is_plain)
            )
        elif low < high:
            part.append(item)
        position += count
    return extend(current().new([]), part)


def _position(items: Any, index: Array) -> Array:
    count = length(items)
    position = operators.pick(index < 0, index + count, index)
    message = f"{type(items).__name__} index out of range"
    return failures.required(position, (position >= 0) & (position < count), IndexError(message))


def item(items: Any, key: Any) -> Any:
    """An element or a slice of a list, a tuple, a deque or a string."""
    key = assumptions.followed(key)
    if is_unsettled(items) and (stack := stacks.stack_in(items)) is not None:
        if isinstance(key, slice):
            raise stack.error()
        return stack.at(_position(items, key if conversions.is_whole(key) else operator.index(key)))
    if isinstance(key, slice):
        return _sliced(items, key) if is_unsettled(items) else conversions.adopted(items[key])
    if operators.is_known(key) and not is_unsettled(items):
        return items[key]
    if operators.is_known(key):
        index = operator.index(key)
        for each in items if index >= 0 else reversed(items):
            if isinstance(each, Maybe | Poison):
                break
            count = each.count if isinstance(each, Rows) else 1
            if -count <= index < count:
                return each.at(index) if isinstance(each, Rows) else each
            index += count if index < 0 else -count
    if not conversions.is_whole(key):
        raise TypeError(f"{type(items).__name__} indices must be integers or slices")
    return _chosen(items, _position(items, key))


def _chosen(items: Any, position: Array) -> Any:
    forms: list[Any] = [
        templates.number_of(presence(each)[1]) for each in items if not isinstance(each, Rows)
    ]
    forms += [vars(each.element)["template"] for each in items if isinstance(each, Rows)]
    if all(isinstance(form, templates.Number) and form.is_scalar for form in forms):
        value = row(as_array(items) if is_unsettled(items) else _core.as_traced([*items]), position)
        return _core.with_weak(value, all(form.is_weak for form in forms))
    options = settled(items)
    if len(options) > MAX_CHOICES:
        what = f"a traced index picks from more than {MAX_CHOICES} things that are not numbers."
        raise needs_value(what, position, "Keep them in arrays.")
    return branches.switch(position, [lambda x=each: x for each in options])


def set_item(items: Any, key: Any, value: Any) -> None:
    key = assumptions.followed(key)
    if isinstance(key, slice) or operators.is_known(key):
        writable(items)[key] = [*iterate(value)] if isinstance(key, slice) else value
        return
    if len(settled(items)) > MAX_CHOICES:
        what = f"a list of more than {MAX_CHOICES} elements is written at a traced index."
        raise needs_value(what, key, "Use an array.")
    position = _position(items, key)
    for k, old in enumerate([*writable(items)]):
        items[k] = operators.pick(position == k, value, old)


def method(func: Any) -> Func:
    """A built-in method of a container."""
    container, name = func.__self__, func.__name__

    def call(*args: Any, **kwargs: Any) -> Any:
        from . import reductions

        is_mapping = isinstance(container, dict | set)
        for each in args if name in ("remove", "index", "count") else ():
            if isinstance(each, Choice):
                raise each.error()
        if name == "sort":
            ordered = reductions.sorted_(container, **kwargs)
            return set_item(container, slice(None), ordered)
        if name in ("append", "extend") and type(container) is list:
            return grow(container, name, *args)
        if name == "get" and access.is_searched(args[0]):
            return branches.branch(
                operators.truth(operators.on_in(args[0], container)),
                lambda: access.item(container, args[0]),
                lambda: (*args, None)[1],
            )
        if (
            name in ("extend", "extendleft", "update")
            or isinstance(container, set)
            and name not in ("add", "remove", "discard")
        ):
            args = tuple(settled(x) if isinstance(x, dict) else [*iterate(x)] for x in args)
        elif is_mapping and args:
            args = access.key_of(args[0]), *args[1:]
        if name in _READERS:
            return conversions.adopted(
                getattr(settled(container, name != "get"), name)(*args, **kwargs), False
            )
        writable(settled(container) if is_mapping else container)
        return conversions.adopted(func(*args, **kwargs), False)

    return call


def unpacked(value: Any, shape: tuple[Any, ...]) -> Any:
    """The parts for the targets of an assignment, of which `shape` gives the nesting."""
    if isinstance(value, Choice):
        return branches.spread(lambda x: (*unpacked(x, shape),), value)
    parts: Any = value if _is_direct(value) else iterate(value)
    if ... in shape or not any(shape):
        return parts
    parts = [*itertools.islice(parts, len(shape) + 1)]
    if len(parts) != len(shape):
        return parts
    return [
        unpacked(part, inner) if inner else part for part, inner in zip(parts, shape, strict=True)
    ]


def items(value: Any, shape: Any) -> Iterator[Any]:
    """What a comprehension runs over."""
    return map(unpacked, iterate(value), itertools.repeat(shape)) if shape else iterate(value)


def filtered(condition: Array, element: Func) -> tuple[Any, ...]:
    """What a comprehension gives for one item under its `if`."""
    if isinstance(condition := operators.truth(condition), TracedArray):
        return (Maybe(condition, branches.branch(condition, element, lambda: ABSENT)),)
    return (element(),) if condition else ()


def collected(kind: str, generator: Iterator[Any]) -> Any:
    return current().new((set if kind == "set" else dict)(map(_certain, generator)))
