"""Static values, as keys that are equal only where one trace serves for both."""

import dataclasses
from collections.abc import Hashable
from types import FunctionType
from typing import Any

import numpy as np

from . import _core
from ._conversion import is_sparse
from ._core import TracedArray
from ._refusals import needs_value

MAX_DEPTH = 100


class Snapshot:
    """A key that is hashed once. An immutable class may offer one as `_arbelos_snapshot`."""

    def __init__(self, key: Hashable) -> None:
        self.key, self.hash = key, hash(key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self.hash == other.hash and self.key == other.key

    def __hash__(self) -> int:
        return self.hash

    def __reduce__(self) -> Any:
        # Another process has other hashes.
        return Snapshot, (self.key,)


def freeze(value: Any, depth: int = 0) -> Hashable:
    """A snapshot of `value` that tells 1 from 1.0 and 0.0 from -0.0, at any depth."""
    if type(value) is FunctionType or isinstance(value, _core.Dispatcher):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"a static value nests more than {MAX_DEPTH} deep, or contains itself")

    def each(items: Any) -> tuple[Hashable, ...]:
        return tuple(freeze(item, depth + 1) for item in items)

    contents: Hashable
    if isinstance(value, TracedArray):
        known = _core.known(value)
        if known is None:
            what = "a static argument or field is given a traced value."
            advice = "Make it static in the calling function too, or do not make it static here."
            raise needs_value(what, value, advice)
        value = known.item() if _core.is_weak(value) else known[()] if value._is_scalar else known
    if "_arbelos_snapshot" in vars(type(value)):
        contents = value._arbelos_snapshot
    elif isinstance(value, np.ndarray | np.generic | float | complex):
        array = np.asarray(value)
        data = each(array.flat) if array.dtype == object else array.tobytes()
        contents = (array.dtype, array.shape, data)
    elif is_sparse(value):
        entries = value.tocoo()
        contents = each((entries.shape, entries.coords, entries.data))
    elif isinstance(value, tuple | list):
        contents = each(value)
    elif isinstance(value, dict):
        contents = each(value.items())
    elif isinstance(value, set | frozenset):
        contents = frozenset(each(value))
    elif isinstance(value, slice):
        contents = each((value.start, value.stop, value.step))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        contents = each(getattr(value, field.name) for field in dataclasses.fields(value))
    elif hasattr(type(value), "__pydantic_fields__"):
        contents = each(value)
    elif isinstance(value, Hashable):
        contents = value
    else:
        raise TypeError(f"a static value must be hashable, and a {type(value).__name__} is not")
    kind: type = type(value)
    return kind, contents
