"""Taking Python's objects apart, and making others like them without running their code."""

import collections
import dataclasses
import enum
import functools
import random
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .. import _core
from .._complex.pair import SCALARS, Complex, pair
from .._masks import Picked
from .._slices import Sliced, SlicedPair
from .._struct import is_struct
from .._toolbox import is_toolbox
from .journal import CONTAINERS, Field, Items, base_of, fields_of, fill, items_of
from .state import current
from .values import UNBOUND, Maybe, Placeholder, Poison, Remote, Rows, Stack, Text

# Their functions compute with numbers, and run as they are once those are known.
NUMERIC = frozenset(
    "numpy scipy math cmath statistics _statistics fractions decimal _decimal numbers sympy mpmath"
    " re string textwrap json typing enum abc _abc types pydantic".split()
)
# Their functions only move values about, and so take traced ones.
STRUCTURAL = frozenset(
    "builtins itertools functools _functools operator _operator collections _collections heapq"
    " _heapq bisect _bisect".split()
)
# What these hold is not guarded, and their code is not rewritten.
LIBRARIES = NUMERIC | STRUCTURAL | {"arbelos", "logging", "random", "warnings", "_warnings", "copy"}
# The toolbox is not among them, and so is given a package name of its own.
TOOLBOX = "arbelos.toolbox"

_CODE = BuiltinFunctionType, FunctionType, ModuleType, property, type, _core.Dispatcher
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def package_of(named: Any) -> str:
    if isinstance(named, ModuleType):
        return _package(named.__name__)
    scope = getattr(named, "__globals__", None)
    module = scope.get("__name__") if isinstance(scope, dict) else getattr(named, "__module__", "")
    return _package(str(module))


@functools.cache
def _package(module: str) -> str:
    return TOOLBOX if is_toolbox(module) else module.partition(".")[0]


def is_toolbox_code(owner: Any, value: Any) -> bool:
    """Whether a toolbox module, class or function holds this as code, which needs no guard."""
    if isinstance(owner, FunctionType):
        return package_of(owner) == TOOLBOX
    if isinstance(owner, type):
        package = package_of(owner)
    elif type(owner) is dict and "__builtins__" in owner:
        package = _package(str(owner.get("__name__")))
    else:
        return False
    return package == TOOLBOX and (value is UNBOUND or isinstance(value, _CODE))


def is_users(cls: type) -> bool:
    """Whether a class is written in Python, outside the libraries that are known."""
    is_python = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return is_python and package_of(cls) not in LIBRARIES


def is_plain(value: Any) -> bool:
    """Whether a value is an object that is no more than its attributes."""
    cls = type(value)
    if cls is SimpleNamespace:
        return True
    if not is_users(cls) or isinstance(value, type | enum.Enum | random.Random):
        return False
    return all(base is object or base.__flags__ & _HEAP_TYPE for base in cls.__mro__)


def is_frozen(value: Any) -> bool:
    """Whether a value is a struct or a dataclass of this trace that cannot be written."""
    options = getattr(type(value), "__dataclass_params__", None)
    return bool(options and options.frozen and (is_struct(value) or id(value) in current().births))


def is_generator(value: Any) -> bool:
    """Whether a value draws random numbers."""
    cls = type(value)
    is_numpys = cls.__module__.startswith("numpy.random") and hasattr(cls, "standard_normal")
    return is_numpys or isinstance(value, random.Random)


def static_fields(cls: type) -> list[str]:
    registration = vars(cls).get("_arbelos_struct")
    return registration.parts[2] if registration else []


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.kind + str(dtype.itemsize) in (
        "f8",
        "i8",
        "f4",
        "b1",
        "i4",
        "u4",
        "i2",
        "u2",
        "i1",
        "u1",
    )


def lookup(cls: type, name: str) -> Any:
    """A class's attribute as it is stored, or `UNBOUND`."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return UNBOUND


def setting_of(container: Any) -> Any:
    """What a container was made with, beside its contents."""
    if isinstance(container, collections.deque):
        return container.maxlen
    return container.default_factory if isinstance(container, collections.defaultdict) else None


def blank(cls: Any, setting: Any = None) -> Any:
    """An empty container, or an object without attributes."""
    native: Any = next(
        base for base in cls.__mro__ if not is_users(base) and "__new__" in vars(base)
    )
    made = native.__new__(cls)
    if isinstance(made, collections.deque):
        collections.deque.__init__(made, (), setting)
    elif isinstance(made, collections.defaultdict):
        made.default_factory = setting
    return made


@dataclasses.dataclass(frozen=True)
class Kind:
    """A container or an object without its parts, which are its values and then its attributes."""

    cls: type
    keys: tuple[Any, ...] = ()
    count: int = 0
    names: tuple[str, ...] = ()
    setting: Any = None
    is_mutable: bool = False

    def make(self, parts: list[Any]) -> Any:
        if issubclass(self.cls, tuple):
            return tuple.__new__(self.cls, parts)
        if self.cls is Items:
            return Items(self.keys, tuple(parts))
        if self.cls in (Maybe, slice):
            return self.cls(*parts)
        if self.cls is Text:
            return Text(self.setting, parts)
        if self.cls is Rows:
            return Rows(self.setting[0], parts, *self.setting[1:])
        if self.cls is Stack:
            return Stack(self.setting[0], parts[1:], parts[0], self.setting[1])
        if self.cls is Complex:
            return pair(*parts)
        if self.cls in (Picked, SlicedPair):
            return self.cls(*parts)
        if self.cls is Sliced:
            return Sliced._of_layout(self.setting, parts)
        if issubclass(self.cls, Remote):
            return self.cls._made(self.setting, parts)
        if isinstance(self.setting, _core.TreeDef):
            return self.setting.unflatten(parts)
        made = blank(self.cls, self.setting)
        if isinstance(made, CONTAINERS):
            fill(made, Items(self.keys, tuple(parts[: self.count])))
        for name, part in zip(self.names, parts[self.count :], strict=True):
            Field(made, name).set(part)
        return made

    def build(self, parts: list[Any]) -> Any:
        """As `make`, in the trace."""
        made, trace = self.make(parts), current()
        if isinstance(made, CONTAINERS) and any(isinstance(x, Maybe | Rows) for x in parts):
            trace.unsettled[id(made)] = made
        return made if isinstance(made, tuple | Items | Placeholder) else trace.new(made)


def opened(value: Any) -> tuple[Kind, list[Any]] | None:
    """The kind and the parts of a value, if another like it can be made from them."""
    cls = type(value)
    if cls is tuple or (isinstance(value, tuple) and hasattr(cls, "_fields")):
        return Kind(cls, count=len(value)), [*value]
    if cls is Items:
        if any(isinstance(key, Placeholder) for key in value.keys):
            return None
        return Kind(cls, value.keys, len(value.values)), [*value.values]
    if cls is Maybe:
        return Kind(cls), [value.is_present, value.value]
    if cls is Text:
        return Kind(cls, setting=value.render), value.leaves
    if cls is Rows:
        return Kind(cls, setting=(value.element, value.count, value.is_plain)), value.stacks
    if cls is Stack:
        return Kind(cls, setting=(value.element, value.is_plain)), [value.count, *value.stacks]
    if cls is Picked:
        return Kind(cls, setting=type(value._values)), [value._values, value._mask]
    if cls is Sliced:
        form, parts = value._layout()
        return Kind(cls, setting=form), parts
    if cls is SlicedPair:
        return Kind(cls, setting=value.real._layout()[0]), [value.real, value.imag]
    if cls is Complex or cls in SCALARS:
        return Kind(Complex, setting=getattr(value, "shape", ())), [value.real, value.imag]
    if isinstance(value, Remote) and value._is_value:
        setting, parts = value._opened()
        return Kind(cls, setting=setting), parts
    if isinstance(value, CONTAINERS):
        items, fields = items_of(value), fields_of(value) if base_of(value) is not cls else {}
        if any(isinstance(key, Poison) for key in items.keys):
            return None
        kind = Kind(cls, items.keys, len(items.values), (*fields,), setting_of(value), True)
        return kind, [*items.values, *fields.values()]
    if is_plain(value):
        fields = current().outside.fields_of(value)
        return Kind(cls, names=(*fields,), is_mutable=not is_frozen(value)), [*fields.values()]
    if package_of(cls) == "arbelos" and cls in _core.registered():
        leaves, structure = _core.flatten(value)
        return Kind(cls, setting=structure), leaves
    return None
