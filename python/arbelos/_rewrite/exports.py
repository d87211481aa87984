"""Values on their way out of a program: results, what is stored outside, and what effects get.

An `Exporter` collects the numbers in a value as leaves, and gives the function that builds the
value from them when the program runs.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from .. import _core
from .._complex.pair import Complex, exported, pair
from .._concrete import as_key
from .._conversion import has_traced
from .._core import TracedArray
from .._masks import Picked
from .._refusals import refusal
from .._types import Array
from . import objects
from .journal import CONTAINERS, Cell, Field, fields_of, items_of
from .outside import Borrowed, Ref, Unread
from .state import Trace
from .templates import Node, Number, Same, Template, Union, slots
from .values import UNBOUND, Choice, Maybe, Placeholder, Remote, Rows, Text

MAX_DEPTH = 200


@dataclasses.dataclass
class Run:
    """The leaves of one run, the objects that its guards have read, and what has been built."""

    leaves: Sequence[Array]
    registers: Sequence[Any] = ()
    built: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    # Makes the stores that came before the step which is running.
    checkpoint: Callable[[], None] | None = None


Builder = Callable[[Run], Any]


def _once(key: Hashable, make: Builder) -> Builder:
    def build(run: Run) -> Any:
        if key not in run.built:
            run.built[key] = make(run)
        return run.built[key]

    return build


def _view(base: Array, shape: tuple[int, ...], offset: int, strides: list[int]) -> Array:
    """The view of an array whose placement is given in the positions of its elements in C order."""
    if 0 in shape:
        return np.empty(shape, base.dtype)

    def address(position: int) -> int:
        return int(np.dot(np.unravel_index(position, base.shape), base.strides))

    steps = [
        address(offset + x) - address(offset) if n > 1 else 0
        for n, x in zip(shape, strides, strict=True)
    ]
    last = sum((n - 1) * x for n, x in zip(shape, strides, strict=True))
    if address(offset + last) != address(offset) + sum(
        (n - 1) * x for n, x in zip(shape, steps, strict=True)
    ):
        # NumPy too would have had to copy.
        return _view(np.ascontiguousarray(base), shape, offset, strides)
    first = base[(*(slice(k, k + 1) for k in np.unravel_index(offset, base.shape)), ...)]
    return np.lib.stride_tricks.as_strided(first, shape, steps)


def _span(x: TracedArray) -> tuple[int, int]:
    offset, strides = _core.placement(x) or (0, [])
    reaches = [(n - 1) * step for n, step in zip(x.shape, strides, strict=True)]
    return offset + sum(min(x, 0) for x in reaches), offset + sum(max(x, 0) for x in reaches)


def _from_rows(template: Template, leaves: Any) -> Any:
    """An element of a list that a loop has filled. What it shares with the others is exported."""
    if isinstance(template, Number):
        leaf = next(leaves)
        return leaf.item() if template.is_weak else leaf
    if isinstance(template, Node):
        return template.kind.make([_from_rows(child, leaves) for child in template.children])
    if isinstance(template, Union):
        tag = next(leaves)
        return [_from_rows(option, leaves) for option in template.options][tag]
    return None if template is None else template.value


def _is_closed(template: Template) -> bool:
    if isinstance(template, Same):
        return not isinstance(template.value, (TracedArray, Placeholder, *CONTAINERS))
    return all(map(_is_closed, getattr(template, "children", getattr(template, "options", ()))))


class Exporter:
    """With `copies`, what is outside is exported as the trace now sees it, and not by reference.

    If it `holds` the outside objects, they are guarded by identity, and a run needs no registers.
    """

    def __init__(self, trace: Trace, copies: bool = False, holds: bool = False) -> None:
        self.trace, self.outside, self.copies = trace, trace.outside, copies
        # A solver may run outside any call.
        self.holds = holds or trace.within("solver") is not None
        self.leaves: list[Array] = []
        # The ways to the outside objects that are built.
        self.refs: set[Ref] = set()
        self.seen: dict[int, tuple[Any, Builder]] = {}
        # For each storage, its arrays, each with a list that will hold its builder.
        self.arrays: dict[Hashable, list[tuple[TracedArray, list[Builder]]]] = {}
        # The builder of each complex array, and the storages of their parts.
        self.pairs: dict[Hashable, Builder] = {}
        self.paired: set[Hashable] = set()
        # The storages of the arrays that are stored, and not only returned.
        self.kept: set[Hashable] = set()
        # Whether all so far could be built as a tree of fresh arrays.
        self.is_tree = True
        # Whether a Python number is built as NumPy's scalar.
        self.is_result = False

    def leaf(self, value: Array) -> Builder:
        if isinstance(value, Complex):
            real, imag = self.leaf(value.real), self.leaf(value.imag)
            return lambda run: pair(real(run), imag(run))
        position = len(self.leaves)
        self.leaves.append(value)
        if not isinstance(value, TracedArray) or not value._is_scalar:
            return lambda run: run.leaves[position]
        if _core.is_weak(value) and not self.is_result:
            return lambda run: run.leaves[position].item()
        return lambda run: run.leaves[position][()]

    def picked(self, all_values: Array, all_picks: Array) -> Builder:
        """`values[mask]`, in the form that NumPy computes several times faster."""
        mask, shape = self.leaf(all_picks), all_values.shape[all_picks.ndim :]
        known = _core.known(all_values) if all_values.dtype == np.intp else None
        if known is not None and np.array_equal(known.ravel(), np.arange(all_picks.size)):
            return lambda run: (found := np.flatnonzero(mask(run))).reshape(len(found), *shape)
        values, size = self.leaf(all_values), all_picks.size
        return lambda run: values(run).reshape(size, *shape).take(np.flatnonzero(mask(run)), 0)

    def reference(self, ref: Ref) -> Builder:
        self.is_tree = False
        if self.holds:
            real = self.outside.real(ref)
            self.outside.guard(ref, "is", real)
            return lambda run: real
        self.refs.add(ref)
        register = self.outside.register(ref)
        return lambda run: run.registers[register]

    def export(self, value: Any, depth: int = 0) -> Builder:
        if isinstance(value, TracedArray):
            return self.array(value)
        if type(value) in (bool, int, float) and self.is_result and abs(value) < 2**63:
            value = np.asarray(value)[()]
        if value is None or isinstance(value, int | float | np.generic):
            return lambda run: value
        if id(value) in self.seen:
            self.is_tree &= isinstance(value, tuple) or objects.is_frozen(value)
            return self.seen[id(value)][1]
        if depth > MAX_DEPTH:
            raise refusal(f"a value nests more than {MAX_DEPTH} deep, or contains itself.")
        builder = _once(id(value), self.compound(value, depth + 1))
        self.seen[id(value)] = value, builder
        return builder

    def array(self, value: TracedArray) -> Builder:
        if _core.is_constant(value) and (value._is_scalar or self.copies):
            known: Any = _core.known(value)
            number = known.item() if _core.is_weak(value) and not self.is_result else known[()]
            return (lambda run: number) if value._is_scalar else lambda run: known.copy()
        if value._is_scalar or self.copies or _core.placement(value) is None:
            return self.leaf(value)
        later: list[Builder] = []
        if not self.is_result:
            self.kept.add(_core.storage_key(value))
        self.arrays.setdefault(_core.storage_key(value), []).append((value, later))
        return lambda run: later[0](run)

    def complex_array(self, z: Complex) -> Builder:
        key = _core.storage_key(z.real), z.shape, repr(_core.placement(z.real))
        self.is_tree &= key not in self.pairs
        if key not in self.pairs:
            self.paired.update(map(_core.storage_key, (z.real, z.imag)))
            real, imag = self.array(z.real), self.array(z.imag)
            self.pairs[key] = _once(key, lambda run: exported(real(run), imag(run)))
        return self.pairs[key]

    def finish(self) -> None:
        """Gives the arrays their builders, now that it is known which of them share memory."""
        for key, group in self.arrays.items():
            borrowed: Borrowed | None = self.outside.arrays.get(key)
            spans = sorted(_span(x) for x, _ in group if x.size)
            overlaps = any(a[1] >= b[0] for a, b in zip(spans, spans[1:], strict=False))
            if not borrowed and not overlaps:
                for value, later in group:
                    later.append(self.leaf(value))
                continue
            self.is_tree, first = False, group[0][0]
            is_one = all(
                (x.shape, _core.placement(x)) == (first.shape, _core.placement(first))
                for x, _ in group
            )
            whole = borrowed.tracer if borrowed else first if is_one else _core.base(first)
            base = self.reference(borrowed.ref) if borrowed else self.leaf(whole)
            if key in self.paired and not borrowed:
                base = self.unshared(key, base)
            for value, later in group:
                place = value.shape, *(_core.placement(value) or ())
                is_whole = place == (whole.shape, *(_core.placement(whole) or ()))
                later.append(base if is_whole else lambda run, x=base, at=place: _view(x(run), *at))  # type: ignore[misc]
        self.arrays = {}

    def unshared(self, key: Hashable, base: Builder) -> Builder:
        """A complex array is built as a copy, so a write to it would not reach its other views."""
        if key in self.kept:
            raise refusal(
                "a complex array is stored, and shares memory with another array that outlives the"
                " call.\nStore a copy."
            )
        return lambda run: np.broadcast_to(found := base(run), found.shape)

    def compound(self, value: Any, depth: int) -> Builder:
        ref = value.ref if isinstance(value, Unread) else self.outside.refs.get(id(value))
        is_copied = self.copies and (isinstance(value, CONTAINERS) or objects.is_plain(value))
        if ref and not is_copied:
            return self.reference(ref)
        if isinstance(value, Choice):
            self.is_tree = False
            tag, options = self.leaf(value.tag), [self.export(x, depth) for x in value.options]
            return lambda run: options[tag(run)](run)
        if isinstance(value, Complex) and not self.copies and not value._is_scalar:
            return self.complex_array(value)
        if isinstance(value, Picked):
            self.is_tree = False
            return self.picked(value._values, value._mask)
        if isinstance(value, Text):
            self.is_tree = False
            parts = [self.leaf(_core.copy(leaf)) for leaf in value.leaves]
            render = value.render
            return lambda run: render([part(run) for part in parts])
        if value is UNBOUND:
            return lambda run: UNBOUND
        if isinstance(value, Remote):
            return value._exported(self)  # type: ignore[no-any-return]
        if isinstance(value, Placeholder):
            raise value.error()
        if type(value) is list and id(value) in self.trace.unsettled:
            self.is_tree = False
            pieces = [self.piece(each, depth) for each in value]
            return lambda run: [item for piece in pieces for item in piece(run)]
        if isinstance(value, BaseException):
            return self.exception(value, depth)
        if found := objects.opened(value):
            self.is_tree &= not objects.is_plain(value) or type(value) in _core.registered()
            kind, parts = found[0], [self.export(part, depth) for part in found[1]]
            kind = dataclasses.replace(kind, keys=self.keys(kind.keys)) if kind.keys else kind
            return lambda run: kind.make([part(run) for part in parts])
        for each in items_of(value).keys if isinstance(value, CONTAINERS) else ():
            if isinstance(each, Placeholder):
                raise each.error()
        return self.opaque(value, depth)

    def keys(self, keys: tuple[Any, ...]) -> tuple[Any, ...]:
        """The keys of a dict or a set, with numbers in place of the tracers that were hashed."""

        def plain(key: Any) -> Any:
            if isinstance(key, Placeholder):
                self.is_tree = False
                return str(key)
            if type(key) is TracedArray:
                self.is_tree = False
                return key.dtype.type(as_key(key)) if not _core.is_weak(key) else as_key(key)
            return tuple.__new__(type(key), map(plain, key)) if isinstance(key, tuple) else key

        return (*map(plain, keys),)

    def piece(self, item: Any, depth: int) -> Builder:
        """The elements that one item of a list stands for."""
        if isinstance(item, Rows):
            template, count = vars(item.element)["template"], self.export(item.count)
            stacks = [self.leaf(stack) for stack in item.stacks]
            if isinstance(template, Number) and template.is_scalar:
                listed: Any = np.ndarray.tolist if template.is_weak else list
                return lambda run: listed(stacks[0](run)[: count(run)])
            if not _is_closed(template) or len(slots(template)) != len(stacks):
                raise item.error()
            return lambda run: [
                _from_rows(template, (x(run)[k] for x in stacks)) for k in range(count(run))
            ]
        is_present = self.export(item.is_present if isinstance(item, Maybe) else True)
        value = self.export(item.value if isinstance(item, Maybe) else item, depth)
        return lambda run: [value(run)] if is_present(run) else []

    def exception(self, error: BaseException, depth: int) -> Builder:
        cls, args = type(error), self.export(error.args, depth)
        fields = {name: self.export(part, depth) for name, part in fields_of(error).items()}

        def build(run: Run) -> BaseException:
            made = objects.blank(cls)
            made.args = args(run)
            for name, part in fields.items():
                Field(made, name).set(part(run))
            return made  # type: ignore[no-any-return]

        self.is_tree = False
        return build

    def closure(self, func: FunctionType, depth: int) -> Builder:
        """An inner function, with cells that hold what its variables hold here."""
        from .sourceless import unwrapped

        def cell(own: CellType) -> Builder:
            value = unwrapped(Cell(own).get())
            if id(own) in self.outside.cells and id(own) not in self.trace.births or value is func:
                return lambda run: own
            contents = self.export(value, depth)
            return lambda run: CellType() if value is UNBOUND else CellType(contents(run))

        cells = [*map(cell, func.__closure__ or ())]
        defaults = self.export((func.__defaults__, func.__kwdefaults__), depth)

        def build(run: Run) -> FunctionType:
            made = FunctionType(
                func.__code__, func.__globals__, None, None, (*(x(run) for x in cells),)
            )
            made.__defaults__, made.__kwdefaults__ = defaults(run)
            return made

        return build

    def opaque(self, value: Any, depth: int) -> Builder:
        """What cannot be taken apart."""
        from .calls import is_inner

        if isinstance(value, np.ndarray) and value.dtype == object and has_traced(value):
            return self.export(_core.as_traced(value))
        self.is_tree = False
        if isinstance(value, MethodType):
            func, receiver = self.export(value.__func__, depth), self.export(value.__self__, depth)
            return lambda run: MethodType(func(run), receiver(run))
        if isinstance(value, FunctionType) and is_inner(value):
            return self.closure(value, depth)
        if id(value) not in self.trace.births:
            return lambda run: value
        if isinstance(value, functools.partial):
            parts = self.export((value.func, value.args, value.keywords), depth)
            return lambda run: (lambda f, args, named: functools.partial(f, *args, **named))(
                *parts(run)
            )
        if hasattr(value, "__next__") or ("drawn", id(value)) in self.trace.memo:
            raise refusal(
                f"a {type(value).__name__} that the function made would outlive its trace.\n"
                "Make it outside the compiled function."
            )
        return lambda run: (
            value if objects.package_of(type(value)) == "arbelos" else copy.deepcopy(value)
        )
