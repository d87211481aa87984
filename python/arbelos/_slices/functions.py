"""NumPy's products, reductions and other functions, of arrays whose lengths are traced."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import _core
from .._concrete import required
from .._types import Array, Axes, Func
from . import bounds, sweeps
from .array import (
    FORMS,
    MAX_FORMULA,
    UNIT,
    Formula,
    Sliced,
    computed,
    contiguous,
    is_repeated,
    lifted,
    mapped,
    matched,
    spread,
    view_of,
)
from .sweeps import Axis, Indices


def _form(*names: str) -> Callable[[Func], Func]:
    def enter(func: Func) -> Func:
        FORMS.update(dict.fromkeys(names, func))
        return func

    return enter


def _axes_of(x: Sliced, axis: Axes) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)


def _finished(x: Sliced, reduced: Sequence[int], keepdims: bool = False) -> Array:
    """The result of a reduction, from an array that has one element along the reduced axes."""
    return x[(*(0 if k in reduced and not keepdims else slice(None) for k in range(x.ndim)),)]


def _kept(axes: Sequence[Axis], reduced: Sequence[int]) -> list[Axis]:
    return [UNIT if k in reduced else axis for k, axis in enumerate(axes)]


def _summed(factors: Sequence[Sliced], summed: Sequence[int], keepdims: bool = False) -> Array:
    """A sum of products, as `float64` or `int64`. The factors have equal numbers of axes."""
    axes, factors = matched(factors, len(factors))
    wide = float if any(x.dtype.kind == "f" for x in factors) else int
    elements = [spread(x, axes)[0].element for x in factors]
    kept, order = _kept(axes, summed), [*range(len(axes))]
    total = contiguous(_core.blank(math.prod(axis.room for axis in kept), wide), kept)
    # The instances follow the memory of the largest factor, which changes no sum along one axis.
    if len(summed) == 1 and (whole := [x for x in factors if not is_repeated(x, axes)]):
        order.sort(key=lambda k: -abs(whole[0]._strides[k]))

    def instance(ordered: Indices) -> tuple[Array, Array]:
        at = [ordered[order.index(k)] for k in range(len(axes))]
        terms = (_core.astype(element(at), wide) for element in elements)
        return total._position(at), functools.reduce(np.multiply, terms)

    sweeps.sweep([axes[k] for k in order], instance, "add", total._base)
    return _finished(total, summed, keepdims)


def _typed(x: Array, dtype: Any) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


@_form("sum")
def sum_(a: Sliced, axis: Axes = None, dtype: None = None, keepdims: bool = False) -> Array:
    if dtype is not None:
        return NotImplemented
    total = _summed([a], _axes_of(a, axis), keepdims)
    return _typed(total, a.dtype) if a.dtype.kind == "f" else total


@_form("mean")
def mean(a: Sliced, axis: Axes = None, dtype: None = None, keepdims: bool = False) -> Array:
    if dtype is not None:
        return NotImplemented
    a, axes = a if a.dtype.kind == "f" else view_of(a.astype(float)), _axes_of(a, axis)
    return _typed(
        _summed([a], axes, keepdims) / math.prod(a._axes[k].length for k in axes), a.dtype
    )


@_form("count_nonzero")
def count_nonzero(a: Sliced, axis: Axes = None) -> Array:
    return sum_(a != 0, axis)


_form("any")(lambda a, axis=None: count_nonzero(a, axis) > 0)
_form("all")(lambda a, axis=None: sum_(a == 0, axis) == 0)


@_form("norm")
def norm(x: Sliced) -> Array:
    x = x if x.dtype.kind == "f" else view_of(x.astype(float))
    return np.sqrt(_typed(_summed([x, x], range(x.ndim)), x.dtype))


def _extreme(name: str) -> Func:
    is_largest, is_position = name.endswith("max"), name.startswith("arg")

    def extreme(a: Sliced, axis: Axes = None) -> Array:
        reduced = sorted(_axes_of(a, axis))
        if is_position and len(reduced) != 1 or a.dtype == bool:
            return NotImplemented
        ends = (-np.inf, np.inf) if a.dtype.kind == "f" else (-(2**63), 2**63 - 1)
        worst = _core.astype(ends[not is_largest], float if a.dtype.kind == "f" else int)
        error = ValueError(f"zero-size array to reduction operation {name} which has no identity")
        is_filled = math.prod(a._axes[k].length for k in reduced) > 0
        start, formula = [required(worst, is_filled, error), _core.astype(0, int)], a._formulas()[0]

        def element(outer: Indices) -> Array:
            def step(inner: Indices, state: list[Array]) -> list[Array]:
                at = [inner[reduced.index(k)] if k in reduced else x for k, x in enumerate(outer)]
                new, best = formula.element(at).astype(worst.dtype), state[0]
                # The first NaN wins.
                wins = (new > best if is_largest else new < best) | (new != new) & (best == best)
                return [np.where(wins, new, best), np.where(wins, inner[0], state[1])]

            best, position = sweeps.fold([a._axes[k] for k in reduced], step, start)
            return position if is_position else best.astype(a.dtype)

        if len(reduced) == a.ndim:
            return element([0] * a.ndim)
        kept = _kept(a._axes, reduced)
        return _finished(computed(kept, Formula(element, size=MAX_FORMULA + 1)), reduced)

    return extreme


FORMS.update({name: _extreme(name) for name in "max min amax amin argmax argmin".split()})


@_form("matmul")
def matmul(a: Any, b: Any) -> Array:
    a, b = lifted(a), lifted(b)
    if 0 in (np.ndim(a), np.ndim(b)):
        raise ValueError("matmul: an operand does not have enough dimensions")
    if max(a.ndim, b.ndim) > 2:
        (a if any(axis.is_traced for axis in a._axes) else b)._refuse()
    left, right, dtype = a._axes[-1], b._axes[0], np.result_type(a.dtype, b.dtype)
    # The summed axes do not broadcast.
    if left.is_unit != right.is_unit:
        if not (left.is_traced or right.is_traced):
            raise ValueError("matmul: the lengths of the summed axes do not match")
        a = a._with_length(a.ndim - 1, 1, False) if left.is_traced else a
        b = b._with_length(0, 1, False) if right.is_traced else b
    factors = [a._view([..., None]) if b.ndim > 1 else a, b._view([None]) if a.ndim > 1 else b]
    return _typed(_summed(factors, [a.ndim - 1]), dtype)


@_form("dot")
def dot(a: Any, b: Any) -> Array:
    if 0 in (np.ndim(a), np.ndim(b)):
        return mapped(np.multiply, *(x if np.ndim(x) else _core.copy(x) for x in (a, b)))
    return matmul(a, b)


def _of_vectors(func: Func) -> Func:
    return lambda a, b: func(a, b) if np.ndim(a) == np.ndim(b) == 1 else NotImplemented


_form("inner", "vdot")(_of_vectors(matmul))
_form("outer")(_of_vectors(lambda a, b: mapped(np.multiply, view_of(a)._view([..., None]), b)))


@_form("flip")
def flip(m: Sliced, axis: Axes = None) -> Array:
    flipped, first = _axes_of(m, axis), m._first
    first += sum((m._axes[k].length - 1) * m._strides[k] for k in flipped)
    strides = [-stride if k in flipped else stride for k, stride in enumerate(m._strides)]
    return Sliced(m._base, bounds.integer(first), strides, m._axes)


_form("flipud")(lambda m: flip(m, 0))
_form("transpose")(lambda a: a.T)
_form("ndim")(lambda a: a.ndim)
_form("shape")(lambda a: a.shape)
_form("where")(lambda condition, x, y: mapped(np.where, condition, x, y))


@_form("clip")
def clip(a: Any, a_min: Any, a_max: Any) -> Array:
    return NotImplemented if a_min is None or a_max is None else mapped(np.clip, a, a_min, a_max)


_form("zeros_like", "empty_like")(lambda a: mapped(np.zeros_like, a))
_form("ones_like")(lambda a: mapped(np.ones_like, a))
