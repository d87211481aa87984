"""Static values as JSON, with their arrays beside it."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from .._statics import MAX_DEPTH
from .._types import Array
from ..error import FileError
from . import classes

_COLLECTIONS = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}


class Values:
    """Each value is plain JSON, or a list of its kind and its parts."""

    def __init__(
        self, arrays: list[Array], name_of: Callable[[type], Any] = classes.name_of
    ) -> None:
        self.arrays, self.name_of = arrays, name_of

    def describe(self, value: Any, depth: int = 0) -> Any:
        def each(items: Any) -> list[Any]:
            return [self.describe(item, depth + 1) for item in items]

        kind = type(value)
        if depth > MAX_DEPTH:
            raise FileError(f"a static value nests more than {MAX_DEPTH} deep, or contains itself")
        if value is None or kind in (bool, int, str):
            return value
        if isinstance(value, enum.Enum):
            return ["member", classes.name_of(kind), value.name]
        if kind in (float, complex):
            return [kind.__name__, repr(value)]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            self.arrays.append(np.asarray(value))
            return ["array" if isinstance(value, np.ndarray) else "scalar", len(self.arrays) - 1]
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["named tuple", self.name_of(kind), [*value._fields], each(value)]
        if isinstance(value, tuple | list):
            return ["tuple" if isinstance(value, tuple) else "list", each(value)]
        if isinstance(value, set | frozenset):
            return [kind.__name__, each(sorted(value, key=repr))]
        if isinstance(value, dict):
            return ["dict", each(value.items())]
        if kind is np.ufunc and hasattr(np, value.__name__):
            return ["named", ["numpy", value.__name__]]
        if hasattr(value, "__qualname__") and classes.imported(classes.name_of(value)) is value:
            return ["named", classes.name_of(value)]
        if not isinstance(value, type) and (fields := _fields(value)) is not None:
            return ["object", self.name_of(kind), each(fields.items())]
        raise FileError(
            f"the static value {value!r:.80} cannot be saved.\n"
            "Close over it, or use numbers, text, containers or a function of a module."
        )

    def restore(self, described: Any) -> Any:
        match described:
            case ["float", text]:
                return float(text)
            case ["complex", text]:
                return complex(text)
            case ["array", number]:
                return self.arrays[number].copy()
            case ["scalar", number]:
                return self.arrays[number][()]
            case ["dict", items]:
                return dict(map(self.restore, items))
            case ["member", name, member]:
                return getattr(classes.imported(name), "__members__", {}).get(member, member)
            case ["named", name]:
                return classes.imported(name) or ".".join(name)
            case ["named tuple", name, fields, items]:
                return classes.named_tuple(name, tuple(fields))._make(map(self.restore, items))
            case ["object", name, items]:
                return _object(name, dict(map(self.restore, items)))
            case [kind, items]:
                return _COLLECTIONS[kind](map(self.restore, items))
        return described

    def is_like(self, described: Any, value: Any) -> bool:
        """Whether a value is the one that was described, or what restoring gives for that."""
        # A stand-in has its class's name, but not its module.
        own, other = (Values([], lambda cls: cls.__name__) for _ in range(2))
        try:
            is_same = own.describe(self.restore(described)) == other.describe(value)
        except FileError:
            return False
        contents = [[(x.dtype, x.shape, x.tobytes()) for x in each.arrays] for each in (own, other)]
        return is_same and contents[0] == contents[1]


def _fields(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return dict(value) if hasattr(type(value), "__pydantic_fields__") else None


def _object(name: classes.Name, fields: dict[str, Any]) -> Any:
    cls = classes.imported(name)
    if hasattr(cls, "__pydantic_fields__") and [*cls.__pydantic_fields__] == [*fields]:
        return cls.model_construct(**fields)
    is_dataclass = dataclasses.is_dataclass(cls)
    if not is_dataclass or [each.name for each in dataclasses.fields(cls)] != [*fields]:
        return classes.record(name[1], (), tuple(fields))(**fields)
    value = object.__new__(cls)
    for key, each in fields.items():
        object.__setattr__(value, key, each)
    return value
