"""The leaves of trees as an FMU's variables, each with its place in the FMU's two arrays."""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import _core, tree
from .._codegen import _names
from .._conversion import numbers
from .._function import opened
from .._types import Array, Tree
from ..error import CodegenError

TYPES = {
    "float64": "Float64", "bool": "Boolean", "int8": "Int8", "uint8": "UInt8", "int16": "Int16",
    "uint16": "UInt16", "int32": "Int32", "uint32": "UInt32", "int64": "Int64",
}  # fmt: skip
# The roles of the variables that the importer gives, in their order.
KNOWNS = "TIME", "STATE", "INPUT", "PARAMETER"


def text(value: Any, what: str) -> str:
    """Words of the user's, which an XML attribute must be able to hold."""
    words = str(value)
    if re.search("[\0-\x1f\ud800-\udfff\ufffe\uffff]", words):
        raise CodegenError(f"{what} {words!r} has a control character, which an FMU cannot hold")
    return words


@dataclasses.dataclass(frozen=True)
class Variable:
    name: str
    role: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # Where it begins among the real numbers, or else among the integers and booleans.
    offset: int
    # The metadata of its field, or of the nearest field above it.
    notes: Mapping[str, Any]

    @property
    def is_real(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def place(self) -> slice:
        return slice(self.offset, self.offset + self.size)

    @property
    def nominal(self) -> float:
        nominal = float(self.notes.get("nominal", 1.0))
        if not 0 < nominal < math.inf:
            raise ValueError(f"the nominal value of `{self.name}` must be positive and finite")
        return nominal

    def read(self, real: Array, whole: Array) -> Array:
        part = (real if self.is_real else whole)[self.place]
        return part.astype(self.dtype).reshape(self.shape)[()]

    def elements(self) -> Iterator["Variable"]:
        """A scalar for each element, whose indices count from 1 as the standard's do."""
        for k, index in enumerate(np.ndindex(self.shape)):
            name = self.name + (f"[{','.join(str(i + 1) for i in index)}]" if index else "")
            yield dataclasses.replace(self, name=name, shape=(), offset=self.offset + k)


def _leaves(value: Tree, name: str, notes: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """The name, the metadata and the value of each leaf, in the order of `tree.leaves`."""
    if value is None:
        return
    if tree.is_leaf(value):
        yield name, notes, value
        return
    parts = opened(value)[0]
    fields = {x.name: x for x in dataclasses.fields(value)} if tree.is_struct(value) else {}
    for key, part in zip(_names(value, len(parts)), parts, strict=True):
        field = fields.get(key)
        if field and field.type in (int, "int") and type(part) is int:
            part = np.int64(part)
        key = text(key, "the name")
        key = key if key.isidentifier() else f"'{key}'"
        yield from _leaves(part, f"{name}.{key}", {**notes, **(field.metadata if field else {})})


@dataclasses.dataclass(frozen=True)
class Group:
    """The variables of one tree."""

    structure: _core.TreeDef
    variables: list[Variable]
    # The places that it takes among the real and among the whole numbers.
    reals: range
    wholes: range

    @staticmethod
    def of(
        example: Tree, name: str, role: str, after: "Group | None", is_real: bool = False
    ) -> tuple["Group", list[Array]]:
        """The group that follows `after`, and its values. A Python `int` counts as a real number,
        unless it is in a field that is declared as `int`."""
        starts = [after.wholes.stop, after.reals.stop] if after else [0, 0]
        ends, variables, values = starts[:], [], []
        for own, notes, leaf in _leaves(example, name, {}):
            try:
                value = numbers(leaf)
            except TypeError:
                raise CodegenError(
                    f"`{own}` is a {type(leaf).__name__}, and an FMU's variables are numbers.\n"
                    "Close over it, or use ab.field(static=True) in a struct."
                ) from None
            kind = value.dtype.kind
            if kind == "f" or type(leaf) is int or is_real and kind != "c":
                value = value.astype(float)
            if value.dtype.name not in TYPES:
                raise CodegenError(f"`{own}` is {value.dtype}, which an FMU cannot hold")
            side = value.dtype.kind == "f"
            variables.append(Variable(own, role, value.shape, value.dtype, ends[side], notes))
            values.append(value)
            ends[side] += value.size
        wholes, reals = map(range, starts, ends)
        return Group(tree.structure(example), variables, reals, wholes), values

    def read(self, real: Array, whole: Array) -> Tree:
        return self.structure.unflatten(each.read(real, whole) for each in self.variables)

    def listed(self, is_split: bool) -> list[Variable]:
        """The variables as the importer sees them."""
        parts = (x.elements() if is_split else [x] for x in self.variables if x.size)
        return [each for part in parts for each in part]


def packed(values: Sequence[Array]) -> tuple[Array, Array]:
    """The real and the whole numbers, each with a spare element so that no C array is empty."""
    flat = [np.reshape(each, -1) for each in values]
    reals = [x.astype(float) for x in flat if x.dtype.kind == "f"]
    wholes = [x.astype(np.int64) for x in flat if x.dtype.kind != "f"]
    return np.concatenate([*reals, np.zeros(1)]), np.concatenate([*wholes, np.zeros(1, np.int64)])
