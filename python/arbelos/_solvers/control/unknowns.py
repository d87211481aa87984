"""What users write to free a value or to soften a bound, and the vectors that the solver takes."""

import dataclasses
from typing import Any

import numpy as np

from ... import tree
from ..._conversion import has_traced, is_numbers, numbers
from ..._struct import struct
from ..._types import Array, Tree
from ...error import ShapeDtypeError
from ..layout import Layout


@struct
class Free:
    """In place of `x0`, or of a leaf of `p`, an unknown that begins at `value`."""

    value: Tree
    lower: Tree = -np.inf
    upper: Tree = np.inf


@struct
class Soft:
    """Bounds that may be exceeded. An excess `s` costs `l1 * s + l2 * s**2 / 2`.

    The prices may differ by element and by stage, as bounds do. Where `l1` is infinite, the bound
    must hold.
    """

    lower: Tree
    upper: Tree
    l1: Tree
    l2: Tree = 0.0


def is_free(value: Any) -> bool:
    return isinstance(value, Free)


def check_order(lower: Array, upper: Array, what: str) -> None:
    """Traced bounds are checked when they run."""
    if not has_traced([lower, upper]):
        is_met = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
        for place in np.argwhere(~is_met)[:1]:
            low, high = (np.broadcast_to(x, is_met.shape)[*place] for x in (lower, upper))
            raise ValueError(
                f"no number is within {what} at {place.tolist()}: the lower is {low}, and the"
                f" upper is {high}"
            )


def limits(layout: Layout, given: Tree, what: str) -> list[Array]:
    """The value of a part that may be `Free`, and its two bounds, which are equal if it is not."""
    if not is_free(given):
        return [layout.ravel(given, what)] * 3
    lower, upper = layout.between(given.lower, given.upper, what)
    check_order(lower, upper, f"the bounds of {what}")
    return [layout.ravel(given.value, what), lower, upper]


def joined(parts: list[list[Array]]) -> list[Array]:
    """The `limits` of several parts, as those of one."""
    return [np.concatenate([np.zeros(0), *(part[j] for part in parts)]) for j in range(3)]


def without_marks(given: Tree) -> Tree:
    parts, structure = tree.flatten(given, is_free)
    return structure.unflatten(part.value if is_free(part) else part for part in parts)


def start(layout: Layout, x0: Tree) -> tuple[Array, list[Array]]:
    """The initial state as a vector, and what the solver takes: that again, or its two bounds."""
    parts = tree.flatten(x0, is_free)[0]
    value = layout.ravel(without_marks(x0), "x0")
    if not any(map(is_free, parts)):
        return value, [value]
    each = [limits(Layout.of(without_marks(part), "x0"), part, "x0") for part in parts]
    return value, joined(each)[1:]


class ParameterTree:
    """The structure of `p`, and which of its parts are unknowns."""

    def __init__(self, p: Tree) -> None:
        self.defaults, self.structure = tree.flatten(p, is_free)
        self.layouts = {
            j: Layout.of(part.value, "a free parameter")
            for j, part in enumerate(self.defaults)
            if is_free(part)
        }
        self.size = sum(layout.size for layout in self.layouts.values())

    def split(self, p: Tree) -> tuple[list[Any], list[Array]]:
        """The parts that are given, and the `limits` of the unknown ones. `None` is the default."""
        try:
            parts = self.defaults if p is None else self.structure.flatten_up_to(p)
        except (ValueError, TypeError) as error:
            raise ShapeDtypeError(f"p must be {self.structure}: {error}") from None
        given = [
            _like(part, default)
            for j, (part, default) in enumerate(zip(parts, self.defaults, strict=True))
            if j not in self.layouts
        ]
        return given, joined([limits(own, parts[j], "p") for j, own in self.layouts.items()])

    def merged(self, given: list[Any], free: Array) -> Tree:
        """Undoes `split`, with these values for the unknowns."""
        parts, end = [*given], 0
        for j, layout in self.layouts.items():
            parts.insert(j, layout.unravel(free[end : (end := end + layout.size)]))
        return self.structure.unflatten(parts)


def _like(value: Any, default: Any) -> Any:
    """A leaf of `p` in the form of its default, so that new numbers compile nothing."""
    if is_free(value):
        raise ValueError("a leaf of p can be Free only if it was when the problem was made")
    if not is_numbers(default):
        return value
    value, default = numbers(value), numbers(default)
    if value.shape != default.shape:
        raise ShapeDtypeError(f"a leaf of p must have the shape {default.shape}, not {value.shape}")
    if value.dtype != default.dtype and np.can_cast(value.dtype, default.dtype):
        value = value.astype(default.dtype)
    return value[()] if value.ndim == 0 else value


@dataclasses.dataclass(frozen=True)
class Staged(Layout):
    """A layout whose bounds may have a leading axis of stages, of one of these lengths."""

    counts: tuple[int, ...] = ()

    @staticmethod
    def over(layout: Layout, *counts: int) -> "Staged":
        return Staged(layout.structure, layout.shapes, layout.dtypes, layout.size, counts)

    def bound(self, value: Tree, default: float, what: str) -> Array:
        """A vector, or the rows of the last `counts[0]` stages."""
        try:
            return super().bound(value, default, what)
        except ShapeDtypeError as error:
            for count in self.counts:
                try:
                    return self._rows(value, default, count)[count - self.counts[0] :]
                except (ValueError, TypeError):
                    continue
            stages = f". It may have a leading axis of {self.counts[0]} stages."
            raise ShapeDtypeError(
                f"{str(error).partition(']: ')[0]}]{stages if self.counts else ''}"
            ) from None

    def _rows(self, value: Tree, default: float, count: int) -> Array:
        if is_numbers(value) or type(value) is list and all(map(is_numbers, tree.leaves(value))):
            flat = numbers(value)
            if flat.shape == (count, self.size) or (flat.shape, self.size) == ((count,), 1):
                return flat.astype(float).reshape(count, self.size)
        shapes = tuple((count, *shape) for shape in self.shapes)
        parts = Layout(self.structure, shapes, self.dtypes, count * self.size)._spread(
            value, default
        )
        return np.concatenate([part.astype(float).reshape(count, -1) for part in parts], axis=1)

    def priced(self, given: Any, what: str) -> list[Array]:
        """The lower and the upper bounds, and the two prices, of a pair or of a `Soft`."""
        if not isinstance(given, Soft):
            found = [*self.bounds(given, what), np.float64(np.inf), np.float64(0)]
        else:
            prices = [self.bound(x, 0.0, f"a price of {what}") for x in (given.l1, given.l2)]
            found = [*self.between(given.lower, given.upper, what), *prices]
            is_valid = has_traced(prices) or np.all((prices[0] >= 0) & (prices[1] >= 0))
            if not is_valid:
                raise ValueError(f"the prices of {what} must not be negative")
        check_order(found[0], found[1], what)
        return found

    def stacked(self, rows: Array) -> Tree:
        """The tree whose leaves have the leading axis of these rows."""
        leaves, end = [], 0
        for shape in self.shapes:
            columns = rows[:, end : (end := end + int(np.prod(shape)))]
            leaves.append(columns.reshape(len(rows), *shape).copy())
        return self.structure.unflatten(leaves)
