"""A tree of unknowns as the one vector that a solver works on."""

import dataclasses
import math
from typing import Any

import numpy as np

from .. import _core, tree
from .._conversion import has_traced, numbers
from .._rewrite.tracing import reals_in
from .._types import Array, Tree
from ..error import ShapeDtypeError


def _joined(parts: list[Array], dtype: Any = float) -> Array:
    parts = [numbers(part).reshape(-1) for part in parts]
    if any(part.dtype.kind == "c" for part in parts):
        raise ShapeDtypeError("the solvers take no complex numbers")
    parts = [part.astype(dtype) for part in parts]
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, dtype), *parts])


def _is_list(value: Tree) -> bool:
    """Whether a value is an array, or is written as one."""
    if type(value) in (list, tuple):
        return all(map(_is_list, value))
    return value is None or tree.is_leaf(value)


def _has_dict(value: Tree) -> bool:
    parts, _ = tree.flatten(value, lambda part: isinstance(part, dict) and len(part) > 1)
    return any(isinstance(part, dict) for part in parts)


def _filled(value: Any, default: float) -> Any:
    if type(value) in (list, tuple):
        return [_filled(each, default) for each in value]
    return default if value is None else value


def _has_two_readings(pair: Any) -> bool:
    """Whether two by two bounds could as well be SciPy's pair for each of two elements."""
    if isinstance(pair, np.ndarray):
        rows = pair.tolist() if pair.shape == (2, 2) else []
    elif type(pair) is tuple and all(type(row) is list for row in pair):
        return False
    else:
        rows = [row for row in pair if type(row) in (list, tuple) and len(row) == 2]
    if len(rows) != 2 or not all(map(_is_list, rows)):
        return False
    (a, b), (c, d) = rows
    if any(x is None or np.ndim(x) or has_traced(x) for x in (a, b, c, d)):
        return True
    # As pairs they may be crossed, or fix both elements, or mean the same.
    return bool(a <= b and c <= d and (a < b or c < d) and b != c)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The structure of a tree and its leaves' shapes. Integers count as real."""

    structure: _core.TreeDef
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype[Any], ...]
    size: int

    @staticmethod
    def of(value: Tree, what: str) -> "Layout":
        leaves, structure = reals_in(value, what)
        arrays = [numbers(leaf) for leaf in leaves]
        dtypes = (x.dtype if x.dtype == np.float32 else np.dtype(float) for x in arrays)
        size = sum(x.size for x in arrays)
        return Layout(structure, tuple(x.shape for x in arrays), tuple(dtypes), size)

    def ravel(self, value: Tree, what: str, dtype: Any = float, is_strict: bool = False) -> Array:
        """A tree like this one as a vector. An array may stand for it, or a list for an array."""
        leaves, structure = reals_in(value, what)
        found = tuple(np.shape(leaf) for leaf in leaves)
        if structure == self.structure:
            squeezed = [[[n for n in shape if n != 1] for shape in x] for x in (found, self.shapes)]
            is_like = found == self.shapes or squeezed[0] == squeezed[1]
            is_like |= tree.is_leaf(value) and found == ((self.size,),)
        else:
            is_ordered = tree.is_leaf(value) or (_is_list(value) and _is_list(self.template()))
            sizes = [[*map(math.prod, shapes)] for shapes in (found, self.shapes)]
            is_like = is_ordered and sum(sizes[0]) == self.size
            is_like &= len(found) != len(self.shapes) or sizes[0] == sizes[1]
            # A dictionary's order is that of its sorted keys, which a model is unlikely to mean.
            is_like &= not (is_strict and len(self.shapes) > 1 and _has_dict(self.template()))
        if not is_like:
            raise ShapeDtypeError(
                f"{what} must be {self.structure} with the shapes {[*self.shapes]}, "
                f"not {structure} with {[*found]}"
            )
        return _joined(leaves, dtype)

    def template(self) -> Tree:
        """A tree like this one, of zeros."""
        return self.structure.unflatten(np.broadcast_to(0.0, shape) for shape in self.shapes)

    def unravel(self, vector: Array, is_result: bool = False) -> Tree:
        """The tree of a vector's first axis. A result gets the leaves' own types back."""
        leaves, end = [], 0
        for shape, dtype in zip(self.shapes, self.dtypes, strict=True):
            leaf = vector[end : (end := end + math.prod(shape))].reshape(shape + vector.shape[1:])
            leaves.append(leaf.astype(dtype if is_result else vector.dtype))
        return self.structure.unflatten(leaves)

    def bound(self, value: Tree, default: float, what: str) -> Array:
        """A vector from a vector, or from a tree in which a number or `None` may be any part."""
        if value is None or isinstance(value, int | float):
            return np.full(self.size, default if value is None else value, float)
        try:
            return _joined(self._spread(value, default))
        except ValueError as error:
            if _is_list(value):
                flat = tree.leaves(_filled(value, default))
                if all(np.ndim(x) < 2 for x in flat) and sum(map(np.size, flat)) == self.size:
                    return _joined(flat)
            raise ShapeDtypeError(
                f"{what} must be None, a number, a vector of {self.size}, or fit "
                f"{self.structure} with the shapes {[*self.shapes]}: {error}"
            ) from None

    def _spread(self, value: Tree, default: float) -> list[Array]:
        try:
            pairs = [*zip(self.structure.flatten_up_to(value), self.shapes, strict=True)]
        except (ValueError, TypeError):
            parts, structure = tree.flatten(value, lambda part: part is None)
            covered = zip(parts, structure.flatten_up_to(self.template()), strict=True)
            pairs = [(part, x.shape) for part, below in covered for x in tree.leaves(below)]
            if self.size > len(pairs) and len(pairs) > len(parts) and any(map(np.ndim, parts)):
                raise ValueError("only a number can stand for several arrays") from None
            if any(np.ndim(part) for part, shape in pairs if not shape):
                raise ValueError("an array cannot stand for a number") from None
        if not all(_is_list(part) for part, _ in pairs):
            raise ValueError("it has containers where there are arrays")
        return [np.broadcast_to(numbers(_filled(part, default)), shape) for part, shape in pairs]

    def bounds(self, pair: Any, what: str) -> list[Array]:
        """The lower and the upper bound of each element."""
        pair = (None, None) if pair is None else (pair.lb, pair.ub) if hasattr(pair, "lb") else pair
        if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
            raise ValueError(
                f"{what} must be a pair: (lower, upper). For SciPy's pair for each variable, give"
                " tuple(map(list, zip(*pairs)))."
            )
        if self.size == 2 and _has_two_readings(pair):
            raise ValueError(
                f"{what} could be (lower, upper), or SciPy's pair for each of the two elements."
                " Write a tuple of two lists: ([lower0, lower1], [upper0, upper1])."
            )
        return self.between(pair[0], pair[1], what)

    def between(self, lower: Tree, upper: Tree, what: str) -> list[Array]:
        """As `bounds`, for those that were given apart."""
        return [
            self.bound(lower, -np.inf, f"the lower of {what}"),
            self.bound(upper, np.inf, f"the upper of {what}"),
        ]


def is_traced(*values: Array) -> bool:
    """Whether a solve with these arrays must be recorded, and not run."""
    return _core.is_tracing() or any(map(has_traced, values))


def as_measures(value: Tree, what: str) -> Array:
    """`as_vector` for values that a solver drives to zero or to a bound."""
    if any(numbers(leaf).dtype == bool for leaf in reals_in(value, what)[0]):
        raise TypeError(f"{what} must be numbers, not true or false: write a - b for a < b")
    return as_vector(value, what)


def as_vector(value: Tree, what: str) -> Array:
    """All the numbers in a tree, in order."""
    return _joined(reals_in(value, what)[0])
