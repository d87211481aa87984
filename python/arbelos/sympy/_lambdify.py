"""SymPy expressions as compiled functions."""

import collections
import functools
import keyword
import operator
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from typing import Any

import numpy as np
import scipy.special
import sympy

from .. import _core
from .._batching import vmap
from .._function import Function
from .._parameters import Parameters
from .._types import Array, Func, Tree
from ..error import ShapeDtypeError, TraceError
from ._formulas import PRODUCT, SUM, Formulas, Step, regrouped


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
_ARC = "sin cos tan tan2 sinh cosh tanh"
_FUNCTIONS: dict[Any, Func] = {
    **{getattr(sympy, name): getattr(np, name) for name in _SAME.split()},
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


def _is_matrix(value: Any) -> bool:
    return isinstance(value, sympy.MatrixBase | sympy.MatrixExpr | sympy.NDimArray)


def _elements(matrix: Any) -> list[Any]:
    explicit = matrix.as_explicit() if isinstance(matrix, sympy.MatrixExpr) else matrix
    return [*sympy.flatten(explicit.tolist())]


def _leaves(value: Any) -> Iterator[Any]:
    if _is_matrix(value):
        yield from _elements(value)
    elif isinstance(value, list | tuple | sympy.Tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _leaves(part)
    else:
        yield sympy.sympify(value, strict=True)


def _rebuilt(like: Any, leaves: Iterator[Array]) -> Tree:
    if _is_matrix(like):
        shape = tuple(map(int, like.shape))
        entries = [next(leaves) for _ in np.ndindex(shape)]
        return np.stack(entries).reshape(shape + entries[0].shape) if entries else np.zeros(shape)
    if isinstance(like, dict):
        return {key: _rebuilt(part, leaves) for key, part in like.items()}
    if isinstance(like, list | tuple | sympy.Tuple):
        return (list if isinstance(like, list) else tuple)(_rebuilt(part, leaves) for part in like)
    return next(leaves)


def _unpacked(like: Any, value: Tree) -> Iterator[Array]:
    """The value of each symbol in `like`."""
    if _is_matrix(like):
        shape, value = tuple(map(int, like.shape)), _core.as_traced(np.stack([*value]))
        if value.shape[: len(shape)] == shape:
            value = value.reshape((int(np.prod(shape)), *value.shape[len(shape) :]))
        like = _elements(like)
    if not isinstance(like, list | tuple | sympy.Tuple):
        is_list = isinstance(value, list | tuple)
        yield _core.as_traced(np.stack(value) if is_list else value).astype(float)
    elif not (isinstance(value, list | tuple) or np.ndim(value)) or len(value) != len(like):
        raise ShapeDtypeError(f"the argument for {like} must have {len(like)} entries")
    else:
        for part, own in zip(like, value, strict=True):
            yield from _unpacked(part, own)


def _meaning(meaning: Any, places: dict[Any, int]) -> Callable[[list[Array], list[Array]], Array]:
    """A function of a node's operands and of the arguments."""
    if not isinstance(meaning, sympy.Basic):
        if meaning not in _FUNCTIONS:
            raise TraceError(f"lambdify cannot evaluate the function {meaning.__name__}")
        return lambda operands, _: _FUNCTIONS[meaning](*operands)
    if meaning in places:
        return lambda _, args: args[places[meaning]]
    if isinstance(meaning, sympy.Symbol):
        hint = "; one has its name, but other assumptions" * (meaning.name in map(str, places))
        raise TraceError(f"the symbol {meaning} is not among the arguments{hint}")
    try:
        value = np.bool(meaning) if meaning in (sympy.true, sympy.false) else np.float64(meaning)
    except TypeError:
        raise TraceError(f"lambdify cannot evaluate {meaning} ({type(meaning).__name__})") from None
    return lambda *_: value


def _evaluator(formulas: Formulas, places: dict[Any, int]) -> Func:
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


def _signature(args: list[Any]) -> Signature:
    names: list[str] = []
    for k, arg in enumerate(args):
        name = getattr(arg, "name", "")
        name = name if name.isidentifier() and not keyword.iskeyword(name) else f"arg{k}"
        while name in names:
            name += "_"
        names.append(name)
    return Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names])


def lambdify(args: Any, exprs: Any, *, name: str = "formulas") -> Function:
    """The compiled function that takes values for `args` and evaluates `exprs`.

    Each of `args` is a symbol, a list or a matrix of them, or any expression to stand in for.
    `exprs` may hold lists, tuples, dicts and matrices. Arrays broadcast together, and each result
    gets their shape, after that of its matrix.
    """
    args = [*args] if isinstance(args, list | tuple | sympy.Tuple | sympy.MatrixBase) else [args]
    symbols = [*_leaves(args)]
    places = {symbol: k for k, symbol in enumerate(symbols)}
    if len(places) < len(symbols):
        raise ValueError(f"a symbol is among the arguments twice: {symbols}")
    kinds = {type(symbol) for symbol in symbols}
    formulas = regrouped([*_leaves(exprs)], lambda x: type(x) in kinds and x in places)
    evaluate, signature = _evaluator(formulas, places), _signature(args)

    def function(*given: Tree, **named: Tree) -> Tree:
        values = [*_unpacked(args, signature.bind(*given, **named).args)]
        shape = np.broadcast_shapes(*(value.shape for value in values))
        if not shape:
            return _rebuilt(exprs, iter(evaluate(*values)))
        axes = tuple(0 if value.shape else None for value in values)
        values = [np.broadcast_to(x, shape).reshape(-1) if x.shape else x for x in values]
        results = vmap(evaluate, in_axes=axes)(*values)
        return _rebuilt(exprs, (result.reshape(shape) for result in results))

    return Function(function, Parameters(signature), name)
