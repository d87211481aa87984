"""SymPy expressions as functions of traced values."""

import collections
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special
import sympy
from sympy.codegen import cfunctions

from .. import _core
from .._batching import vmap
from .._types import Array, Func
from ..error import ShapeDtypeError, TraceError
from ._formulas import PRODUCT, SUM, Step, regrouped

# A sum or a product of up to this many terms is written out.
MAX_UNROLLED_TERMS = 16

# The position among the arguments of each symbol, or of what stands for one.
Places = dict[Any, int]
# A function of a node's operands and of the arguments.
Meaning = Callable[[list[Array], list[Array]], Array]


def _folded(func: Func) -> Func:
    return lambda *args: functools.reduce(func, args)


def _piecewise(*parts: Array) -> Array:
    value = np.nan
    for k in reversed(range(0, len(parts), 2)):
        value = np.where(parts[k + 1], parts[k], value)  # type: ignore[assignment]
    return value


def _over(func: Func) -> Func:
    return lambda x: 1 / func(x)


def _of_reciprocal(func: Func) -> Func:
    return lambda x: func(1 / x)


_SAME = "sin cos tan sinh cosh tanh exp log sign floor"
_C99 = "expm1 log1p exp2 log2 log10 hypot"
_ARC = "sin cos tan tan2 sinh cosh tanh"
_FUNCTIONS: dict[Any, Func] = {
    **{getattr(sympy, name): getattr(np, name) for name in _SAME.split()},
    **{getattr(cfunctions, name): getattr(np, name) for name in _C99.split()},
    **{getattr(sympy, f"a{name}"): getattr(np, f"arc{name}") for name in _ARC.split()},
    **{getattr(sympy, name): getattr(scipy.special, name) for name in ("erf", "erfc")},
    sympy.sec: _over(np.cos), sympy.csc: _over(np.sin), sympy.cot: _over(np.tan),
    sympy.sech: _over(np.cosh), sympy.csch: _over(np.sinh), sympy.coth: _over(np.tanh),
    sympy.asec: _of_reciprocal(np.arccos), sympy.acsc: _of_reciprocal(np.arcsin),
    sympy.acot: _of_reciprocal(np.arctan), sympy.acoth: _of_reciprocal(np.arctanh),
    sympy.asech: _of_reciprocal(np.arccosh), sympy.acsch: _of_reciprocal(np.arcsinh),
    Step.RECIPROCAL: np.reciprocal, Step.WHOLE_RECIPROCAL: np.reciprocal, Step.SQRT: np.sqrt,
    sympy.Pow: np.power, sympy.Abs: np.abs, sympy.ceiling: np.ceil, sympy.Mod: np.mod,
    sympy.Min: _folded(np.minimum), sympy.Max: _folded(np.maximum), sympy.Piecewise: _piecewise,
    sympy.Heaviside: np.heaviside, sympy.sinc: lambda x: np.sinc(x / np.pi),
    sympy.loggamma: scipy.special.gammaln,
    sympy.re: np.positive, sympy.conjugate: np.positive, sympy.im: np.zeros_like,
    sympy.Lt: np.less, sympy.Le: np.less_equal, sympy.Gt: np.greater, sympy.Ge: np.greater_equal,
    sympy.Eq: np.equal, sympy.Ne: np.not_equal, sympy.Not: np.logical_not, sympy.ITE: np.where,
    sympy.And: _folded(np.logical_and), sympy.Or: _folded(np.logical_or),
    sympy.Xor: _folded(np.logical_xor),
}  # fmt: skip


def _element(element: Any, places: Places) -> Meaning:
    if element.base not in places:
        raise TraceError(f"the IndexedBase {element.base} is not among the arguments")
    evaluate = evaluator(element.indices, places)

    def look_up(_: list[Array], args: list[Array]) -> Array:
        array, indices = args[places[element.base]], evaluate(*args)
        if array.ndim != len(indices):
            raise ShapeDtypeError(f"{element} does not fit an array of shape {array.shape}")
        # A fraction is out of range, and so is not silently rounded.
        indices = [np.where(k == np.floor(k), k, array.size).astype(int)[()] for k in indices]
        return array[tuple(k if (known := _core.known(k)) is None else int(known) for k in indices)]

    return look_up


def _series(series: Any, places: Places) -> Meaning:
    """A `Sum` or a `Product`, over its outermost index."""
    *inner, (index, *limits) = series.limits
    term = series.func(series.function, *inner) if inner else series.function
    # The index hides an argument of its name, and what stands in for a formula of that.
    place = max(places.values(), default=-1) + 1
    visible = {x: k for x, k in places.items() if index not in x.free_symbols} | {index: place}
    evaluate, bounds = evaluator([term], visible), evaluator(limits, places)
    nested = term.atoms(sympy.Sum, sympy.Product)
    is_ragged = any(sympy.Tuple(*limit[1:]).has(index) for x in nested for limit in x.limits)
    is_sum = isinstance(series, sympy.Sum)

    def total(_: list[Array], args: list[Array]) -> Array:
        ends: list[Any] = [*map(_core.known, bounds(*args))]
        if len(ends) != 2 or any(end is None or not float(end).is_integer() for end in ends):
            raise TraceError(f"lambdify needs constant, whole limits in {series}")
        start, stop = int(ends[0]), int(ends[1]) + 1
        indices = np.arange(min(start, stop), max(start, stop), dtype=float)

        def at(k: Array) -> Array:
            return evaluate(*args[:place], k)[0]

        if is_ragged or len(indices) <= MAX_UNROLLED_TERMS:
            value = (sum if is_sum else math.prod)(map(at, indices), start=np.float64(not is_sum))
        else:
            value = (np.sum if is_sum else np.prod)(vmap(at)(_core.as_traced(indices)))
        # SymPy follows Karr: limits in reverse give the inverse of what lies between them.
        return value if start <= stop else -value if is_sum else 1 / value

    return total


def _meaning(meaning: Any, places: Places) -> Meaning:
    if not isinstance(meaning, sympy.Basic):
        if meaning not in _FUNCTIONS:
            raise TraceError(f"lambdify cannot evaluate the function {meaning.__name__}")
        return lambda operands, _: _FUNCTIONS[meaning](*operands)
    if meaning in places:
        return lambda _, args: args[places[meaning]]
    if isinstance(meaning, sympy.Indexed):
        return _element(meaning, places)
    if isinstance(meaning, sympy.Sum | sympy.Product):
        return _series(meaning, places)
    if isinstance(meaning, sympy.Symbol | sympy.Idx):
        hint = "; one has its name, but other assumptions" * (meaning.name in map(str, places))
        raise TraceError(f"the symbol {meaning} is not among the arguments{hint}")
    try:
        value = np.bool(meaning) if meaning in (sympy.true, sympy.false) else np.float64(meaning)
    except TypeError:
        raise TraceError(f"lambdify cannot evaluate {meaning} ({type(meaning).__name__})") from None
    return lambda *_: value


def evaluator(exprs: Sequence[Any], places: Places) -> Func:
    """The function from scalars, and an array for each `IndexedBase`, to the list of values."""
    kinds = {type(symbol) for symbol in places}
    formulas = regrouped(exprs, lambda x: type(x) in kinds and x in places)
    meanings = [_meaning(meaning, places) for meaning in formulas.meanings]
    steps = Step.RECIPROCAL, Step.WHOLE_RECIPROCAL
    reciprocals = {k for k, meaning in enumerate(formulas.meanings) if meaning in steps}
    readers = collections.Counter(x // 2 for _, operands in formulas.nodes for x in operands)
    # A reciprocal that nothing shares is a division, which rounds once.
    divisors = {
        2 * k: operands[0]
        for k, (label, operands) in enumerate(formulas.nodes)
        if label in reciprocals and readers[k] == 1
    }

    def evaluate(*args: Array) -> list[Array]:
        values: list[Array] = []
        given = [*args]

        def at(reference: int) -> Array:
            return -values[reference // 2] if reference & 1 else values[reference // 2]

        for label, operands in formulas.nodes:
            if label == SUM:
                value = functools.reduce(operator.add, map(at, operands))
            elif label == PRODUCT:
                above = [at(x) for x in operands if x not in divisors] or [1.0]
                below = [at(divisors[x]) for x in operands if x in divisors]
                value = functools.reduce(np.divide, below, functools.reduce(operator.mul, above))
            else:
                value = meanings[label]([*map(at, operands)], given)
            values.append(value)
        return [_core.as_traced(at(result)) for result in formulas.results]

    return evaluate
