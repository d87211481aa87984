"""Frozen dataclasses that are trees."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, dataclass_transform, overload

from . import _core

T = TypeVar("T")

# The native module builds a struct from this.
allocate = object.__new__

# Of the attributes beside a struct's fields, the names of those that are children of its tree, and
# the others with their values.
Extras = tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]


def extras(value: Any) -> tuple[list[Any], Extras | None]:
    """The attributes that `__post_init__` has set beside the fields: the children, and the rest."""
    cls, children, statics = type(value), dict[str, Any](), dict[str, Any]()
    for name, part in vars(value).items():
        is_cached = isinstance(getattr(cls, name, None), functools.cached_property)
        if name not in cls.__dataclass_fields__ and not is_cached:
            leaves = _core.flatten(part)[0]
            is_numbers = all(
                hasattr(type(x), "__array__") or type(x) in (int, float) for x in leaves
            )
            (children if is_numbers else statics)[name] = part
    described = (*children,), (*statics.items(),)
    return [*children.values()], described if children or statics else None


def set_extras(value: Any, described: Extras | bool, children: tuple[Any, ...]) -> None:
    if isinstance(described, tuple):
        vars(value).update([*zip(described[0], children, strict=True), *described[1]])
        return
    # A file of format 1 holds the fields alone, and says that `__post_init__` gives the rest.
    scratch = copy.copy(value)
    getattr(scratch, "__post_init__", lambda: None)()
    vars(value).update(vars(scratch) | vars(value))


def field(static: bool = False, *, metadata: Mapping[str, Any] | None = None, **kwargs: Any) -> Any:
    """A field of a struct. A static one is part of the structure, and is never traced."""
    return dataclasses.field(metadata={**(metadata or {}), "static": static}, **kwargs)


def replace(obj: T, /, **changes: Any) -> T:
    """A copy of a struct with some fields changed."""
    return dataclasses.replace(obj, **changes)  # type: ignore[type-var]


class _Registration:
    """The mark of a struct. Where its class is pickled by value, it registers the copy."""

    def __init__(self, cls: type, data: list[str], statics: list[str], has_post_init: bool) -> None:
        self.parts = cls, data, statics, has_post_init
        _core.register_fields(*self.parts)

    def __reduce__(self) -> Any:
        return _registration, self.parts


def _registration(cls: type, *fields: Any) -> Any:
    return vars(cls).get("_arbelos_struct") or _Registration(cls, *fields)


def is_struct(obj: Any) -> bool:
    """Whether `obj` is a struct class or an instance of one."""
    return "_arbelos_struct" in vars(obj if isinstance(obj, type) else type(obj))


@overload
def struct(cls: type[T], **kwargs: Any) -> type[T]: ...
@overload
def struct(cls: None = None, **kwargs: Any) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(field_specifiers=(field, dataclasses.field), frozen_default=True)
def struct(cls: Any = None, **kwargs: Any) -> Any:
    """Makes a class a frozen dataclass, and a node of trees. `kwargs` go to `dataclass`."""
    if cls is None:
        return lambda cls: struct(cls, **kwargs)
    if is_struct(cls):
        return cls
    if "__dataclass_fields__" not in vars(cls):
        cls = dataclasses.dataclass(cls, **{"frozen": True, **kwargs})
    fields = dataclasses.fields(cls)
    statics = [each.name for each in fields if each.metadata.get("static")]
    data = [each.name for each in fields if each.name not in statics]
    cls._arbelos_struct = _Registration(cls, data, statics, hasattr(cls, "__post_init__"))
    if not hasattr(cls, "replace"):
        cls.replace = replace
    return cls
