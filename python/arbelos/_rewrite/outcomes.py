"""The form of a library's result, as its trials show it and as each run must give it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._types import Array
from . import objects

# The positions and the names of attributes that lead to a part of a result.
Path = tuple[int | str, ...]


# The bytes that are kept for a string, such as a solver's message.
TEXT_BYTES = 1024


@dataclasses.dataclass
class Part:
    """What the trials have shown of one part of a result."""

    # "sequence", "number", "text", "none" or "held".
    kind: str
    path: Path
    examples: list[Any]
    parts: list["Part"] = dataclasses.field(default_factory=list)
    shape: tuple[int, ...] = ()
    dtype: Any = None

    def walk(self) -> Iterator["Part"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def _is_sequence(value: Any) -> bool:
    """Whether a value is no more than its elements."""
    is_named = isinstance(value, tuple) and hasattr(value, "_fields")
    return type(value) in (tuple, list) or is_named and not getattr(value, "__dict__", None)


def is_number(value: Any) -> bool:
    is_numeric = type(value) in (bool, int, float, complex, np.ndarray)
    return is_numeric or isinstance(value, np.number | np.bool_)


def described(examples: list[Any], path: Path) -> Part:
    first = examples[0]
    if all(x is None for x in examples):
        return Part("none", path, examples)
    if all(type(x) is str for x in examples):
        return Part("text", path, examples, shape=(TEXT_BYTES,), dtype=np.dtype(np.uint8))
    if all(_is_sequence(x) and type(x) is type(first) and len(x) == len(first) for x in examples):
        parts = [described([x[k] for x in examples], (*path, k)) for k in range(len(first))]
        return Part("sequence", path, examples, parts)
    if all(map(is_number, examples)) and len({np.shape(x) for x in examples}) == 1:
        dtypes = {np.asarray(x).dtype for x in examples}
        if all(map(objects.is_supported, dtypes)) and (len(dtypes) == 1 or not np.ndim(first)):
            return Part("number", path, examples, [], np.shape(first), np.result_type(*dtypes))
    return Part("held", path, examples)


def mismatch(part: Part, value: Any) -> bool:
    if part.kind == "sequence":
        return not isinstance(value, tuple | list) or len(value) != len(part.parts)
    if part.kind == "number":
        if not is_number(value) or np.shape(value) != part.shape:
            return True
        dtype = np.asarray(value).dtype
        return dtype != part.dtype and bool(part.shape or not np.can_cast(dtype, part.dtype))
    if part.kind == "text":
        return not isinstance(value, str) or len(value.encode()) > TEXT_BYTES
    return part.kind == "none" and value is not None


def summary(value: Any) -> str:
    if is_number(value):
        return f"{np.asarray(value).dtype} of shape {np.shape(value)}"
    return f"a {type(value).__name__}" + (f" of {len(value)}" if _is_sequence(value) else "")


def text(arrays: list[Array]) -> str:
    return bytes(arrays[0]).rstrip(b"\0").decode(errors="replace")


def at(value: Any, path: Path) -> Any:
    for step in path:
        value = getattr(value, step) if isinstance(step, str) else value[step]
    return value


def is_sized(value: Any) -> bool:
    return is_number(value) or _is_sequence(value)
