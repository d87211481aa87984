"""Joining the values that a variable has on several paths.

A *template* describes all of them: what they have in common is in the template, and the numbers
that differ are its *leaves*, which pass out of a branch or around a loop.
"""

import dataclasses
import enum
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from .. import _core
from .._complex.pair import Complex
from .._core import TracedArray
from .._masks import Picked
from .._types import Array
from . import objects
from .journal import Frame, Items
from .state import Trace, thread
from .values import ABSENT, Choice, Maybe, Poison, Remote, Rows, Text

# A value may be one of this many things, of which this many hold traced numbers.
MAX_OPTIONS, MAX_FORMS = 32, 4
MAX_DEPTH = 16
# Its shape, its dtype, whether it is a Python number, and whether it is held as a buffer.
Slot = tuple[tuple[int, ...], Any, bool, bool]
INTEGER: Slot = (), np.dtype(int), True, False
BOOLEAN: Slot = (), np.dtype(bool), True, False

_ATOMS = str, bytes, int, float, complex, range, np.generic, np.dtype, enum.Enum
_VALUES = tuple, Items, Maybe, Picked, Rows, Text, Complex, complex
_WEAK = {bool: np.dtype(bool), int: np.dtype(int), float: np.dtype(float)}
_STALE = (
    "this array shares its memory with another on some paths only, and that one was written.",
    "Use .copy() where a branch or a loop gives an array a second name.",
)


@dataclasses.dataclass(frozen=True, eq=False)
class Same:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and is_same(self.value, other.value)


@dataclasses.dataclass(frozen=True)
class Number:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_weak: bool
    is_scalar: bool
    is_buffer: bool = False
    # Its classes in Python, if those differ between the paths.
    mixed: frozenset[type] = frozenset()

    @property
    def slot(self) -> Slot:
        return self.shape, self.dtype, self.is_weak, self.is_buffer

    @property
    def classes(self) -> frozenset[type]:
        own = type(self.dtype.type(0).item()) if self.is_weak else self.dtype.type
        return self.mixed or frozenset([own])

    def formed(self, x: TracedArray) -> Array:
        return _core.with_weak(x, self.is_weak) if self.is_scalar else x

    def joined(self, other: "Number") -> "Number":
        if self == other:
            return self
        pair = (x.dtype.type(0).item() if x.is_weak else x.dtype for x in (self, other))
        classes = self.classes | other.classes
        return Number(
            self.shape,
            np.result_type(*pair),
            self.is_weak and other.is_weak,
            self.is_scalar or other.is_scalar,
            self.is_buffer or other.is_buffer,
            classes if len(classes) > 1 else frozenset(),
        )


@dataclasses.dataclass(frozen=True)
class Node:
    kind: objects.Kind
    children: tuple["Template", ...]


@dataclasses.dataclass(frozen=True)
class Union:
    options: tuple["Template", ...]


# `None` describes no value yet.
Template = Same | Number | Node | Union | None


def number_of(value: Any) -> Number | None:
    if isinstance(value, TracedArray):
        is_buffer = (
            value.ndim > 0 and _core.is_buffer(value) and _core.base(value).size == value.size
        )
        joined = thread.trace and thread.trace.ambiguous.get(id(value))
        form = value.shape, value.dtype, _core.is_weak(value), value._is_scalar, is_buffer
        return Number(*form, joined[1] if joined else frozenset())
    if type(value) in _WEAK and (type(value) is not int or -(2**63) <= value < 2**63):
        return Number((), _WEAK[type(value)], True, True)
    if isinstance(value, np.generic) and objects.is_supported(value.dtype):
        return Number((), value.dtype, False, True)
    return None


def is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, TracedArray):
        place = _core.placement(a)
        is_alike = a.shape == b.shape and a._is_scalar == b._is_scalar and place is not None
        return is_alike and _core.shares_storage(a, b) and place == _core.placement(b)
    return isinstance(a, Poison) or isinstance(a, _ATOMS) and repr(a) == repr(b)


def slots(template: Template) -> list[Slot]:
    if isinstance(template, Number):
        return [template.slot]
    if isinstance(template, Node):
        return [slot for child in template.children for slot in slots(child)]
    if isinstance(template, Union):
        return [INTEGER, *(slot for option in template.options for slot in slots(option))]
    return []


def _holders(template: Template) -> int:
    """How many of its parts can be written, and so matter when they have two names."""
    if isinstance(template, Node):
        return template.kind.is_mutable + sum(map(_holders, template.children))
    if isinstance(template, Union):
        return sum(map(_holders, template.options))
    return isinstance(template, Number) and not template.is_scalar


@dataclasses.dataclass
class Parts:
    """A value's leaves, and for each of its writable parts the objects that it may be."""

    leaves: list[Array] = dataclasses.field(default_factory=list)
    holders: list[list[Any]] = dataclasses.field(default_factory=list)

    def extend(self, other: "Parts") -> "Parts":
        self.leaves += other.leaves
        self.holders += other.holders
        return self


def _nothing(template: Template) -> Parts:
    return Parts([None] * len(slots(template)), [[] for _ in range(_holders(template))])


def build(template: Template, leaves: Iterator[Array], holders: list[Any], trace: Trace) -> Any:
    """The value with these leaves. Its writable parts are added to `holders`."""
    if isinstance(template, Number):
        value = template.formed(next(leaves))
        holders += [value] * (not template.is_scalar)
        if template.mixed:
            trace.ambiguous[id(value)] = value, template.mixed
        return value
    if isinstance(template, Node):
        position = len(holders)
        holders += [None] * template.kind.is_mutable
        value = template.kind.build([build(x, leaves, holders, trace) for x in template.children])
        if template.kind.is_mutable:
            holders[position] = value
        return value
    if isinstance(template, Union):
        tag = _core.with_weak(next(leaves), True)
        return Choice(tag, [build(option, leaves, holders, trace) for option in template.options])
    return ABSENT if template is None else template.value


class Joiner:
    """Describes values at the ends of some frames, after those have been undone."""

    def __init__(self, trace: Trace, frames: list[Frame], cause: Array = None) -> None:
        self.trace, self.frames, self.cause = trace, frames, cause
        self.is_loop = frames[0].kind == "loop"
        # What these held at the end of a frame can no longer be read from them.
        self.written = {id(each.owner) for frame in frames for each in frame.changed()}

    def poison(self, what: str) -> Same:
        return Same(Poison(what, "Give it one type and one shape on every path.", self.cause))

    def is_inner(self, x: TracedArray) -> bool:
        return _core.placement(x) is None or any(frame.region.owns(x) for frame in self.frames)

    def is_fresh(self, value: Any) -> bool:
        return self.trace.is_fresh(value, self.frames[0])

    def opened(self, value: Any) -> tuple[objects.Kind, list[Any]] | None:
        return None if id(value) in self.written else objects.opened(value)

    def describe(self, value: Any, depth: int) -> Template:
        if isinstance(value, TracedArray):
            return number_of(value) if self.is_inner(value) else Same(value)
        if type(value) in _WEAK or value is None:
            return Same(value)
        is_value = isinstance(value, _VALUES) or isinstance(value, Remote) and value._is_value
        if self.is_loop and type(value) in (Rows, Text):
            return self.poison("this value was made in a loop, and cannot be kept beyond it.")
        # What a library has built from leaves has no known age, and so may hold the frames' values.
        is_built = id(value) not in self.trace.births and id(value) not in self.trace.outside.refs
        if is_value or is_built or self.is_fresh(value) or objects.is_frozen(value):
            if found := self.opened(value):
                children = (self.absorb(None, child, depth + 1) for child in found[1])
                return Node(found[0], tuple(children))
            if self.is_loop and not is_value and not is_built:
                return self.poison(f"this {type(value).__name__} was made in a loop's body.")
        return Same(value)

    def absorb(self, template: Template, value: Any, depth: int = 0) -> Template:
        """A template that describes `value` too."""
        if value is ABSENT or isinstance(template, Same) and isinstance(template.value, Poison):
            return template
        if isinstance(value, Poison):
            return Same(value)
        if isinstance(value, TracedArray) and not value._is_scalar and _core.is_stale(value):
            return Same(Poison(*_STALE))
        if depth > MAX_DEPTH:
            return self.poison("this value nests too deeply, or contains itself.")
        if isinstance(value, Choice):
            for option in value.options:
                template = self.absorb(template, option, depth)
            return template
        if template is None:
            return self.describe(value, depth)
        options: list[Any] = [*template.options] if isinstance(template, Union) else [template]
        position = self.position(options, value)
        for k in range(len(options)) if position is None else [position]:
            if (merged := self.merged(options[k], value, depth)) is not None:
                options[k] = merged
                break
        else:
            options.append(self.describe(value, depth))
        if isinstance(options[-1], Same) and isinstance(options[-1].value, Poison):
            return options[-1]
        if len(options) > MAX_OPTIONS or sum(type(x) is not Same for x in options) > MAX_FORMS:
            return self.poison("this value has too many types, shapes or lengths.")
        return Union(tuple(options)) if len(options) > 1 else options[0]

    def position(self, options: Any, value: Any) -> int | None:
        """The option that has the form of `value` already."""
        for k, option in enumerate(options):
            if isinstance(option, Same) and is_same(option.value, value):
                return k
        number = number_of(value)
        found = None if number else self.opened(value)
        for k, option in enumerate(options):
            if isinstance(option, Number) and number and option.shape == number.shape:
                return k
            if isinstance(option, Node) and found and option.kind == found[0]:
                return k
        return None

    def merged(self, option: Template, value: Any, depth: int) -> Template:
        """One option that describes both, if there is one."""
        if isinstance(option, Same):
            if is_same(option.value, value):
                return option
            old, new = number_of(option.value), number_of(value)
            if old and new:
                return old.joined(new) if old.shape == new.shape else None
            # Two objects that were there before stay apart, so that a write finds the right one.
            found = self.opened(option.value) if self.is_fresh(value) else None
            if not found:
                return None
            option = Node(found[0], tuple(self.absorb(None, x, depth + 1) for x in found[1]))
        if isinstance(option, Number):
            new = number_of(value)
            return option.joined(new) if new and new.shape == option.shape else None
        assert isinstance(option, Node)
        found = self.opened(value)
        if not found or found[0] != option.kind:
            return None
        pairs = zip(option.children, found[1], strict=True)
        return Node(option.kind, tuple(self.absorb(a, b, depth + 1) for a, b in pairs))

    def parts(self, template: Template, value: Any) -> Parts:
        """The leaves of a value that the template has absorbed. Those that it lacks are `None`."""
        if value is ABSENT or template is None or isinstance(template, Same):
            return _nothing(template)
        if isinstance(value, Choice):
            return self.chosen(value.tag, [self.parts(template, x) for x in value.options])
        if isinstance(template, Number):
            leaf = (
                value
                if getattr(value, "dtype", None) is template.dtype
                else _core.astype(value, template.dtype)
            )
            is_array = isinstance(value, TracedArray) and not value._is_scalar
            return Parts([leaf], [[value] * is_array] * (not template.is_scalar))
        if isinstance(template, Node):
            parts = Parts([], [[value]] * template.kind.is_mutable)
            found = self.opened(value)
            assert found
            for child, part in zip(template.children, found[1], strict=True):
                parts.extend(self.parts(child, part))
            return parts
        position = self.position(template.options, value)
        parts = Parts([position])
        for k, option in enumerate(template.options):
            parts.extend(self.parts(option, value) if k == position else _nothing(option))
        return parts

    def chosen(self, tag: TracedArray, options: list[Parts]) -> Parts:
        parts = options[0]
        for k, option in enumerate(options[1:], 1):
            for j, leaf in enumerate(option.leaves):
                if leaf is not None:
                    old = parts.leaves[j]
                    parts.leaves[j] = leaf if old is None else _core.select(tag == k, leaf, old)
            parts.holders = [a + b for a, b in zip(parts.holders, option.holders, strict=True)]
        return parts

    def aliases(self, holders: list[list[Any]], frame: Frame | None) -> "Aliases":
        """Which of these parts may be one another, or something older than the frames."""
        found, places = Aliases(), dict[Hashable, list[int]]()
        for k, sources in enumerate(holders):
            for source in sources:
                places.setdefault(key_of(source), []).append(k)
        for k, sources in enumerate(holders):
            for other in (
                x for source in sources for x in [source, *partners(self.trace, source, frame)]
            ):
                found.pairs.update((j, k) for j in places.get(key_of(other), ()) if j < k)
                is_array = isinstance(other, TracedArray)
                is_own = is_array and any(each.region.owns(other) for each in self.frames)
                if not is_own and (is_array or not self.is_fresh(other)):
                    found.older[k, key_of(other)] = _core.base(other) if is_array else other
        return found


def key_of(holder: Any) -> Hashable:
    return _core.storage_key(holder) if isinstance(holder, TracedArray) else id(holder)


def partners(trace: Trace, holder: Any, frame: Frame | None = None) -> list[Any]:
    """What an array, a container or an object is the same as in some runs of the program."""
    if isinstance(holder, TracedArray):
        return _core.partners(holder)
    frames = [*trace.frames, frame] if frame else trace.frames
    return [twin for each in frames for twin in each.twins.get(id(holder), ())]


def link(trace: Trace, a: Any, b: Any) -> None:
    if isinstance(a, TracedArray):
        _core.link(a, b)
    else:
        for one, other in ((a, b), (b, a)):
            trace.frames[-1].twins.setdefault(id(one), []).append(other)


@dataclasses.dataclass
class Aliases:
    """Pairs of the writable parts of joined values, and parts paired with older objects."""

    pairs: set[tuple[int, int]] = dataclasses.field(default_factory=set)
    older: dict[tuple[int, Hashable], Any] = dataclasses.field(default_factory=dict)

    def add(self, other: "Aliases") -> bool:
        """Returns whether any was new."""
        count = len(self.pairs) + len(self.older)
        self.pairs |= other.pairs
        self.older |= other.older
        return len(self.pairs) + len(self.older) > count

    def apply(self, trace: Trace, holders: list[Any]) -> None:
        for j, k in self.pairs:
            link(trace, holders[j], holders[k])
        for (k, _), other in self.older.items():
            link(trace, holders[k], other)
