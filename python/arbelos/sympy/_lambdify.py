"""SymPy expressions as compiled functions."""

import keyword
from collections.abc import Iterator
from inspect import Parameter, Signature
from typing import Any

import numpy as np
import sympy

from .. import _core
from .._batching import vmap
from .._function import Function
from .._parameters import Parameters
from .._types import Array, Tree
from ..error import ShapeDtypeError
from ._evaluation import evaluator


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
    gets their shape, after that of its matrix. An `IndexedBase` takes one array whole.
    """
    args = [*args] if isinstance(args, list | tuple | sympy.Tuple | sympy.MatrixBase) else [args]
    symbols = [*_leaves(args)]
    places = {symbol: k for k, symbol in enumerate(symbols)}
    if len(places) < len(symbols):
        raise ValueError(f"a symbol is among the arguments twice: {symbols}")
    evaluate, signature = evaluator([*_leaves(exprs)], places), _signature(args)
    is_whole = [isinstance(symbol, sympy.IndexedBase) for symbol in symbols]

    def function(*given: Tree, **named: Tree) -> Tree:
        values = [*_unpacked(args, signature.bind(*given, **named).args)]
        shapes = [() if whole else x.shape for x, whole in zip(values, is_whole, strict=True)]
        shape = np.broadcast_shapes(*shapes)
        if not shape:
            return _rebuilt(exprs, iter(evaluate(*values)))
        axes = tuple(0 if own else None for own in shapes)
        values = [
            np.broadcast_to(x, shape).reshape(-1) if own else x
            for x, own in zip(values, shapes, strict=True)
        ]
        results = vmap(evaluate, in_axes=axes)(*values)
        return _rebuilt(exprs, (result.reshape(shape) for result in results))

    return Function(function, Parameters(signature), name)
