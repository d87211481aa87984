"""Products and contractions."""

import functools
import itertools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import _core
from .._core import as_traced
from .._types import Array, Dtype
from .shapes import typed
from .table import implements


@implements("linalg.vecdot")
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = (np.moveaxis(as_traced(x), axis, -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"shapes {np.shape(x1)} and {np.shape(x2)} are not aligned")
    return _core.sum_of_products([a, b], 1)


@implements("tensordot", "linalg.tensordot")
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = as_traced(a), as_traced(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    shared = [a.shape[k] for k in left]
    if shared != [b.shape[k] for k in right]:
        raise ValueError(f"shape-mismatch for sum: {a.shape} and {b.shape} are not aligned")
    a = np.moveaxis(a, left, range(-len(left), 0))
    b = np.moveaxis(b, right, range(len(right)))
    rows, columns, terms = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(shared)
    product = a.reshape(math.prod(rows), terms) @ b.reshape(terms, math.prod(columns))
    return product.reshape(rows + columns)


@implements("dot")
def dot(a: Array, b: Array) -> Array:
    a, b = _core.copy(a) if np.ndim(a) == 0 else as_traced(a), as_traced(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * _core.copy(b)
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements("inner")
def inner(a: Array, b: Array, /) -> Array:
    return dot(a, b) if 0 in (np.ndim(a), np.ndim(b)) else tensordot(a, b, (-1, -1))[()]


implements("vdot")(lambda a, b, /: _core.matmul(_core.reshape(a, [-1]), _core.reshape(b, [-1])))
implements("outer", "linalg.outer")(lambda a, b: _core.reshape(a, [-1, 1]) * _core.reshape(b, [-1]))
implements("linalg.matmul")(lambda x1, x2, /: _core.matmul(x1, x2))
implements("linalg.multi_dot")(lambda arrays: functools.reduce(dot, arrays))


@implements("trace")
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Dtype = None) -> Array:
    return np.sum(_core.diagonal(a, offset, axis1, axis2), -1, dtype)


@implements("kron")
def kron(a: Array, b: Array) -> Array:
    a, b = _core.copy(a), _core.copy(b)
    pairs = [*itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)][::-1]
    outer = a.reshape([n for pair in pairs for n in (pair[0], 1)])
    product = outer * b.reshape([n for pair in pairs for n in (1, pair[1])])
    return product.reshape([m * n for m, n in pairs])


@implements("cross", "linalg.cross")
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    u, v = [*np.moveaxis(as_traced(a), axisa, 0)], [*np.moveaxis(as_traced(b), axisb, 0)]
    if len(u) not in (2, 3) or len(v) not in (2, 3):
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = [*u, np.zeros_like(u[0])], [*v, np.zeros_like(v[0])]
    return np.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


def _with_letters(given: Sequence[Any]) -> list[Any]:
    """Turns einsum's `a, [0, 1], b, [1], [0]` into `"AB,B->A", a, b`."""

    def term(numbers: Sequence[Any]) -> str:
        return "".join("..." if k is ... else sorted(string.ascii_letters)[k] for k in numbers)

    output = "->" + term(given[-1]) if len(given) % 2 else ""
    return [",".join(map(term, given[1::2])) + output, *given[:-1:2]]


@implements("einsum")
def einsum(
    *given: Any, optimize: Any = False, dtype: Dtype = None, order: Any = None, casting: Any = None
) -> Array:
    subscripts, *operands = given if isinstance(given[0], str) else _with_letters(given)
    return _core.einsum(subscripts, [typed(x, dtype) for x in operands])


implements("linalg.trace")(lambda x, /, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))
