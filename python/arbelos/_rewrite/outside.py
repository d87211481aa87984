"""What a function reads and writes outside itself.

Nothing outside is changed while tracing. A number or an array is read as a constant or as a hidden
input, a container as a copy, and an object's attributes through `Slot`s. Each read leaves a guard,
which the dispatcher checks before every call.
"""

import ctypes
import dataclasses
import enum
import functools
import operator
import pickle
from collections.abc import Collection, Hashable, Iterator, Mapping
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .. import _core
from .._complex.pair import Complex, is_complex
from .._core import TracedArray
from .._frozen import is_frozen_array
from .._refusals import refusal
from .._struct import is_struct
from .._types import Array
from . import objects
from .journal import CONTAINERS, Field, Items, fields_of, fill, items_of
from .state import Retrace, Trace
from .templates import number_of
from .values import UNBOUND, Placeholder

# A float array with more elements than this is a hidden input from the start.
MAX_CONSTANT = 256
# Guards follow the attributes of a library's object this deep.
MAX_WATCHED_DEPTH = 4
MAX_DEPTH = 100

_EQUAL = type(None), bool, str, bytes, int, float, complex, range, np.generic
_NOT_READ: Any = object()


@dataclasses.dataclass(eq=False)
class Ref:
    """The way to an object: a `read` of `key`, from an argument, from `parent` or from `owner`."""

    read: str
    key: Any
    name: str
    parent: "Ref | None" = None
    owner: Any = None
    # Whether its numbers must be constants, as those of a static argument are.
    is_static: bool = False
    register: int | None = None

    @functools.cached_property
    def path(self) -> Hashable:
        return (self.parent.path if self.parent else id(self.owner)), self.key

    def child(self, read: str, key: Any, name: str | None = None) -> "Ref":
        if name is None:
            is_attribute = read in ("field", "attribute")
            name = f"{self.name}.{key}" if is_attribute else f"{self.name}[{key!r}]"
        return Ref(read, key, name, self, is_static=self.is_static)

    def lineage(self) -> Iterator["Ref"]:
        ref: Ref | None = self
        while ref:
            yield ref
            ref = ref.parent

    @property
    def is_argument(self) -> bool:
        return any(each.read == "argument" for each in self.lineage())

    @property
    def group(self) -> Hashable:
        """What is promoted together. The elements of a sequence tend to change together."""
        return (self.parent.path, ...) if self.parent and self.read == "item" else self.path


def _fetched(read: str, owner: Any, key: Any) -> Any:
    try:
        if read == "entry":
            return dict.get(owner, key, UNBOUND)
        return object.__getattribute__(owner, key) if read == "field" else getattr(owner, key)
    except (AttributeError, ValueError):
        return UNBOUND


class Slot:
    """An attribute, a global or a cell outside, as the trace sees it."""

    def __init__(self, outside: "Outside", owner: Any, ref: Ref) -> None:
        self.outside, self.owner, self.ref, self.key = outside, owner, ref, id(self)
        self.first = self.value = _NOT_READ

    @property
    def real(self) -> Any:
        return _fetched(self.ref.read, self.owner, self.ref.key)

    @property
    def is_written(self) -> bool:
        return self.value is not self.first

    @property
    def is_read(self) -> bool:
        return self.first is not _NOT_READ

    def initial(self) -> Any:
        if self.first is _NOT_READ:
            is_unread = self.value is _NOT_READ
            real = self.real
            is_trusted = objects.is_toolbox_code(self.owner, real)
            self.first = real if is_trusted else self.outside.present(real, self.ref)
            self.value = self.first if is_unread else self.value
        return self.first

    def get(self) -> Any:
        return self.initial() if self.value is _NOT_READ else self.value

    def set(self, value: Any) -> None:
        self.value = value


@dataclasses.dataclass
class Unread:
    """An outside list or dict, of which nothing has been read or guarded but its type."""

    real: Any
    ref: Ref


@dataclasses.dataclass
class Copy:
    """The trace's copy of an outside container or struct, with what it held at first."""

    ref: Ref
    made: Any
    items: Items | None
    fields: dict[str, Any]


@dataclasses.dataclass
class Borrowed:
    """The whole storage that stands for an outside array."""

    ref: Ref
    real: Any
    tracer: TracedArray
    version: Any


class Outside:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.region = trace, trace.frames[0].region
        self.guards: list[tuple[Ref, str, Any]] = []
        self.slots: dict[tuple[int, Any], Slot] = {}
        # By the identity of a real object: the object, the way to it, and what stands for it.
        self.met: dict[int, tuple[Any, Ref, Any]] = {}
        # By the identity of what stands for an object, the way to that object.
        self.refs: dict[int, Ref] = {}
        self.copies: list[Copy] = []
        self.arrays: dict[Hashable, Borrowed] = {}
        self.cells: dict[int, CellType] = {}
        # The numbers that were read as constants, and the hidden inputs with their values.
        self.constants: list[Ref] = []
        self.inputs: list[tuple[Ref, Any]] = []
        self.tracers: list[Array] = []
        # By its label, each input that could be a constant instead, and whether it is a real
        # argument.
        self.pinnable: dict[str, tuple[Ref, bool]] = {}
        # The objects whose identity has been tested, and the lists that are appended to unread.
        self.compared: set[Ref] = set()
        self.logs: dict[int, Ref] = {}
        # The copies of dicts whose order may matter.
        self.ordered: set[int] = set()
        # What effects are given.
        self.used: set[Ref] = set()
        self.depth = 0

    def guard(self, ref: Ref, test: str = "any", expected: Any = None) -> int:
        """Adds a guard, and returns the register that holds what `ref` leads to."""
        if ref.parent and ref.parent.register is None:
            self.guard(ref.parent)
        self.guards.append((ref, test, expected))
        if ref.register is None:
            ref.register = len(self.guards) - 1
        return ref.register

    def register(self, ref: Ref) -> int:
        return self.guard(ref) if ref.register is None else ref.register

    def real(self, ref: Ref) -> Any:
        return next(real for real, own, _ in self.met.values() if own is ref)

    def remember(self, real: Any, ref: Ref, shown: Any) -> Any:
        self.met[id(real)], self.refs[id(shown)] = (real, ref, shown), ref
        return shown

    def is_inside(self, value: Any) -> bool:
        return id(value) in self.trace.births or isinstance(
            value, TracedArray | Placeholder | Complex
        )

    def enter(self, value: Any, name: str | None = None) -> Any:
        """What stands for an object that the library holds for its user, such as a bound method."""
        if id(value) in self.refs or self.is_inside(value):
            return value
        name = name or getattr(value, "__name__", type(value).__name__)
        return self.present(value, Ref("owner", None, str(name), owner=value))

    def slot(self, owner: Any, read: str, key: Any, name: str | None = None) -> Slot:
        found = self.slots.get((id(owner), key))
        if found is None:
            known = self.met.get(id(owner))
            if known and (objects.is_plain(owner) or read == "entry"):
                ref = known[1].child(read, key, name)
            else:
                prefix = getattr(owner, "__name__", type(owner).__name__) if name is None else ""
                ref = Ref(read, key, name or f"{prefix}.{key}", owner=owner)
            found = self.slots[id(owner), key] = Slot(self, owner, ref)
        return found

    def field(self, obj: Any, name: str) -> Field | Slot:
        """Where an object's own attribute is kept."""
        if id(obj) in self.trace.births or is_struct(obj):
            return Field(obj, name)
        return self.slot(self.enter(obj), "field", name)

    def fields_of(self, obj: Any) -> dict[str, Any]:
        names = [*fields_of(obj)]
        if id(obj) not in self.trace.births and not is_struct(obj):
            self.enter(obj)
            self.guard(self.refs[id(obj)], "predicate", _has_fields(names[:]))
            names += [
                key for (owner, key), x in self.slots.items() if owner == id(obj) and x.is_written
            ]
        found = {name: self.trace.read(self.field(obj, name)) for name in names}
        return {name: value for name, value in found.items() if value is not UNBOUND}

    def lazily(self, slot: Slot) -> Any:
        """As `Trace.read`, but a list or a dict that has not been read yet stays so."""
        if slot.value is _NOT_READ and not self.trace.reads:
            real = slot.real
            is_lazy = type(real) in (list, dict) and not self.is_inside(real)
            if is_lazy and slot.ref.path not in self.trace.lessons.opened:
                shown = self.met.get(id(real), (None, None, None))[2]
                if shown is None or isinstance(shown, Unread):
                    if slot.ref.register is None:
                        self.met_before(real, slot.ref) or self.guard(slot.ref, "type", type(real))
                    return shown or self.remember(real, slot.ref, Unread(real, slot.ref))
        return self.trace.read(slot)

    def met_before(self, real: Any, ref: Ref) -> bool:
        known = self.met.get(id(real))
        if known and known[1] is not ref:
            self.guard(ref, "same", self.register(known[1]))
        return known is not None

    def present(self, value: Any, ref: Ref) -> Any:
        """Guards a value, and returns what stands for it in the trace."""
        cls = type(value)
        if value is UNBOUND:
            self.guard(ref, "missing")
        elif cls is ModuleType or cls is FunctionType or isinstance(value, type | enum.Enum):
            self.guard(ref, "is", value)
        elif cls in (float, int, bool) or isinstance(value, np.generic) and number_of(value):
            return self.number(value, ref)
        elif is_complex(value) and cls is not Complex:
            from .complexes import presented

            return presented(value, ref)
        elif isinstance(value, _EQUAL):
            self.guard(ref, "equal", value)
        elif self.is_inside(value):
            self.guard(ref, "is", value)
        elif self.met_before(value, ref) and not isinstance(self.met[id(value)][2], Unread):
            return self.met[id(value)][2]
        else:
            self.depth += 1
            try:
                if self.depth > MAX_DEPTH:
                    raise refusal(f"`{ref.name:.40}` nests more than {MAX_DEPTH} deep.")
                return self.compound(value, ref)
            finally:
                self.depth -= 1
        return value

    def compound(self, value: Any, ref: Ref) -> Any:
        cls = type(value)
        if cls is np.ndarray and objects.is_supported(value.dtype):
            return self.array(value, ref)
        if isinstance(value, tuple):
            parts = self.elements(value, ref)
            is_same = all(map(operator.is_, parts, value))
            return value if is_same else tuple.__new__(cls, parts)
        if isinstance(value, CONTAINERS) or is_struct(value):
            return self.copy(value, ref)
        if cls is MethodType:
            return self.method(value, ref)
        if cls is BuiltinMethodType and isinstance(value.__self__, (*CONTAINERS, np.ndarray)):
            self.guard(ref.child("attribute", "__name__"), "equal", value.__name__)
            return getattr(
                self.present(value.__self__, ref.child("attribute", "__self__")), value.__name__
            )
        if isinstance(value, functools.partial):
            self.guard(ref, "type", cls)
            names = "func", "args", "keywords"
            func, args, named = (
                self.present(getattr(value, x), ref.child("attribute", x)) for x in names
            )
            return self.remember(value, ref, self.trace.new(cls(func, *args, **named)))
        if objects.is_plain(value) or objects.is_generator(value):
            self.guard(ref, "type", cls)
        elif isinstance(value, np.ndarray):
            self.watch(value, ref)
            self.remember(value, ref, shown := value.copy())
            shown.flags.writeable = False
            return shown
        else:
            self.guard(ref, "equal" if cls is BuiltinMethodType or cls is slice else "is", value)
            if objects.package_of(cls) in ("numpy", "scipy"):
                self.watch(value, ref)
            elif isinstance(value, Collection | ctypes.Array) and cls not in (frozenset, range):
                contents = _contents(value, ref)
                self.guard(ref, "predicate", lambda x: _contents(x, ref) == contents)
        return self.remember(value, ref, value)

    def method(self, value: MethodType, ref: Ref) -> MethodType:
        func = self.present(value.__func__, ref.child("attribute", "__func__"))
        name = "self" if ref.read == "owner" else ref.name
        return MethodType(
            func, self.present(value.__self__, ref.child("attribute", "__self__", name))
        )

    def watch(self, value: Any, ref: Ref, depth: int = 0) -> None:
        """Guards the numbers in an object that a library's own code will read."""
        if isinstance(value, np.ndarray) and not is_frozen_array(value):
            if type(value) is np.ndarray and objects.is_supported(value.dtype):
                self.guard(ref, "bytes", value.copy())
            else:
                self.guard(ref, "predicate", _has_contents(value.copy()))
        elif isinstance(value, _EQUAL):
            self.guard(ref, "equal" if value == value else "any", value)
        elif depth >= MAX_WATCHED_DEPTH or isinstance(value, type | FunctionType | np.ufunc):
            return
        elif isinstance(value, tuple | list):
            for k, item in enumerate(value):
                self.watch(item, ref.child("item", k), depth + 1)
        elif objects.package_of(type(value)) in ("numpy", "scipy") and not hasattr(value, "rvs"):
            for name, item in fields_of(value).items():
                # A library fills in such attributes as it goes.
                if item is not None and not isinstance(item, bool):
                    self.watch(item, ref.child("field", name), depth + 1)

    def is_promoted(self, ref: Ref, summary: Any, is_default: bool = False) -> bool:
        """Whether a value is to be an input: it has changed before, or has done so now."""
        lessons, purpose = self.trace.lessons, self.trace.purpose
        if ref.is_static or ref.path in lessons.pinned or purpose.is_constant:
            return False
        if not purpose.is_snapshot and lessons.latest.setdefault(ref.path, summary) != summary:
            lessons.promoted.add(ref.group)
        return is_default and not purpose.is_snapshot or ref.group in lessons.promoted

    def input(self, value: Any, ref: Ref) -> Array:
        form = number_of(value)
        slot = form.slot if form else (value.shape, value.dtype, False, False)
        tracer = self.region.input(slot)
        tracer = form.formed(tracer) if form else tracer
        label = f"{ref.name}#{len(self.pinnable)}"
        _core.label(tracer, label)
        if self.trace.lessons.assumed:
            with self.region:
                _core.set_concrete(tracer, np.asarray(value, tracer.dtype))
        self.guard(ref, "input", value)
        self.inputs.append((ref, value))
        self.tracers.append(tracer)
        self.pinnable[label] = ref, False
        return tracer

    def number(self, value: Any, ref: Ref) -> Any:
        # A flag has two values, and so can only cause two traces.
        summary = None if isinstance(value, bool | np.bool_) else repr(value)
        if number_of(value) and self.is_promoted(ref, summary):
            return self.input(value, ref)
        self.guard(ref, "bytes" if isinstance(value, np.generic) else "equal", value)
        self.constants.append(ref)
        return value

    def array(self, value: Any, ref: Ref) -> Array:
        if ref.path in self.trace.lessons.views and (view := self.view(value, ref)) is not None:
            return view
        is_real, is_large = value.dtype.kind == "f", value.size > MAX_CONSTANT
        # A pattern of sparsity follows from indices and zeros, and a GPU keeps its constants.
        is_pattern = self.trace.unrolls or self.trace.purpose.destination is not None
        if is_frozen_array(value):
            self.guard(ref, "is", value)
            with self.region:
                return self.remember(value, ref, _core.broadcast_to(_core.copy(value), value.shape))
        is_input = is_real and is_large and not is_pattern
        summary = None if is_input else hash(value.tobytes())
        if (is_real or not self.trace.unrolls) and self.is_promoted(ref, summary, is_input):
            tracer = self.input(value, ref)
        else:
            self.guard(ref, "bytes", value.copy())
            self.constants.append(ref)
            with self.region:
                tracer = _core.copy(value)
        return self.borrow(value, ref, tracer)

    def borrow(self, value: Any, ref: Ref, tracer: TracedArray) -> TracedArray:
        with self.region:
            self.arrays[_core.storage_key(tracer)] = Borrowed(
                ref, value, tracer, _core.version(tracer)
            )
        self.remember(value, ref, tracer)
        return tracer

    def view(self, value: Any, ref: Ref) -> Array:
        """An array that overlaps another, as a view of the array that owns the memory of both."""
        place = _placement(value)
        if place is None:
            return None
        self.guard(ref, "predicate", lambda other: _placement(other) == place)
        base = self.present(value.base, ref.child("attribute", "base"))
        return self.remember(value, ref, _core.placed(base, *place))

    def elements(self, value: Any, ref: Ref) -> list[Any]:
        """The values of a tuple or a container."""
        if isinstance(value, dict):
            self.guard(ref, "type", type(value))
            self.guard(ref, "keys", (*dict.keys(value),))
            return [self.slot(value, "entry", key).initial() for key in dict.keys(value)]
        items = (*(value if isinstance(value, tuple) else items_of(value).values),)
        is_long = len(items) > MAX_CONSTANT and all(type(each) in (int, float) for each in items)
        if is_long and not self.is_promoted(ref, hash(items)):
            self.guard(ref, "predicate", _has_items(type(value), items))
            self.constants.append(ref)
            return [*items]
        self.guard(ref, "type", type(value))
        self.guard(ref, "length", len(items))
        return [self.present(item, ref.child("item", k)) for k, item in enumerate(items)]

    def copy(self, value: Any, ref: Ref) -> Any:
        if id(value) in self.logs:
            self.trace.lessons.opened.add(self.logs[id(value)].path)
            raise Retrace
        known = self.met.get(id(value))
        ref = known[1] if known else ref
        made = self.remember(value, ref, objects.blank(type(value), objects.setting_of(value)))
        self.trace.births[id(made)] = made, -1
        if isinstance(value, set):
            self.guard(ref, "equal", value.copy())
            fill(made, items_of(value))
        elif isinstance(value, CONTAINERS):
            fill(made, Items(items_of(value).keys, (*self.elements(value, ref),)))
        else:
            self.guard(ref, "type", type(value))
        statics = objects.static_fields(type(value))
        for name, item in fields_of(value).items():
            own = ref.child("field", name)
            own.is_static |= name in statics
            shown = self.present(item, own)
            # A static field is part of a tree's structure, which outlasts the trace.
            Field(made, name).set(item if name in statics else shown)
        return self.track(made, ref)

    def track(self, made: Any, ref: Ref) -> Any:
        items = items_of(made) if isinstance(made, CONTAINERS) else None
        self.copies.append(Copy(ref, made, items, fields_of(made)))
        return made

    def traits(self) -> dict[tuple[str, str], Hashable]:
        """What the guards expect, by name, for finding what keeps changing."""
        kinds = {
            "equal": "value",
            "bytes": "value",
            "is": "identity",
            "length": "length",
            "keys": "keys",
        }
        found = ((ref.name, kinds[test], x) for ref, test, x in self.guards if test in kinds)
        return {
            (name, kind): id(x)
            if kind == "identity"
            else repr(x)
            if kind != "value" or not isinstance(x, np.ndarray)
            else hash(x.tobytes())
            for name, kind, x in found
        }

    def described(self, kept: set[Ref] | None = None) -> list[Any]:
        """The guards for the dispatcher. With `kept`, any that lead elsewhere check nothing."""

        def describe(ref: Ref, test: str, expected: Any) -> Any:
            if kept is not None and ref not in kept and not ref.is_argument:
                return "owner", None, None, None, "any", None
            if kept is not None and test == "same" and self.guards[expected][0] not in kept:
                test = "same" if self.guards[expected][0].is_argument else "any"
            return ref.read, ref.parent and ref.parent.register, ref.owner, ref.key, test, expected

        return [describe(*each) for each in self.guards]


def _placement(array: Any) -> tuple[tuple[int, ...], int, list[int]] | None:
    """An array's shape, offset and strides in the elements of its base."""
    base = getattr(array, "base", None)
    if type(base) is not np.ndarray or base.dtype != array.dtype or not base.flags.c_contiguous:
        return None
    steps = [array.ctypes.data - base.ctypes.data, *array.strides]
    if any(step % array.itemsize for step in steps):
        return None
    offset, *strides = (step // array.itemsize for step in steps)
    return array.shape, offset, strides


def _has_fields(names: list[str]) -> Any:
    return lambda other: [*fields_of(other)] == names


def _has_items(cls: type, items: tuple[Any, ...]) -> Any:

    def is_unchanged(x: Any) -> bool:
        is_alike = type(x) is cls
        return is_alike and len(x) == len(items) and all(map(operator.is_, x, items))

    return is_unchanged


def _has_contents(array: Any) -> Any:
    def summary(x: Any) -> Any:
        return type(x), x.dtype, x.shape, x.tobytes()

    expected = summary(array)
    return lambda other, kept=array: summary(other) == expected


def _contents(collection: Any, ref: Ref) -> bytes:
    """All that a library's own kind of container holds, which is read without hooks."""
    try:
        return pickle.dumps(
            [*(collection.items() if isinstance(collection, Mapping) else collection)]
        )
    except (pickle.PicklingError, TypeError, AttributeError, ValueError):
        what = f"`{ref.name}` is a {type(collection).__name__}, whose changes cannot be seen."
        raise refusal(f"{what}\nUse an array, a list or a dict.") from None
