"""Derivative transforms, on trees."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from ._function import Function, copied, leaves_of, name_of
from ._parameters import Args, Kwargs, Parameters
from ._rewrite import current, invoke
from ._rewrite.isolation import differentiated
from ._rewrite.tracing import reals_in
from ._sparse import Pattern, Sparse
from ._types import Array, Func, Names, Numbers, Tree
from .error import ShapeDtypeError
from .tree import is_leaf, ravel

# Takes a function of the chosen arguments alone, and those arguments.
_Rule = Callable[..., Tree]


def _transform(
    prefix: str,
    rule: _Rule,
    func: Func,
    argnums: Numbers,
    name: str | None,
    static_argnums: Numbers,
    static_argnames: Names,
) -> Function:
    parameters = Parameters.of(func, static_argnums, static_argnames)
    chosen = parameters.positions("argnums", argnums)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"argnums must name one or more different arguments, unlike {argnums}")
    for position in parameters.static_positions.intersection(chosen):
        raise ValueError(f"`{parameters.name(position)}` is static, so it has no derivative")

    def transformed(*args: Any, **kwargs: Any) -> Tree:
        if max(chosen) >= len(args):
            args, kwargs = _with_defaults(parameters, args, kwargs, max(chosen))
        traced, merge = parameters.partition(args, kwargs)

        def partial(*xs: Tree) -> Tree:
            args, kwargs = merge(copied(traced) | dict(zip(chosen, xs, strict=True)))
            return invoke(func, *args, **kwargs)

        return rule(partial, *(args[position] for position in chosen))

    return Function(transformed, parameters, name or f"{prefix}_{name_of(func)}")


def _with_defaults(parameters: Parameters, args: Args, kwargs: Kwargs, last: int) -> Any:
    bound = parameters.signature.bind(*args, **kwargs)
    for each in parameters.positional[: last + 1]:
        bound.arguments.setdefault(each.name, each.default)
    if last >= len(bound.args):
        raise TypeError(f"argnums has {last}, but there are {len(bound.args)} arguments")
    return bound.args, bound.kwargs


def _numbers(result: Tree) -> Tree:
    leaves, structure = leaves_of(result, "the result")
    return structure.unflatten(leaves)


def _one_or_all(results: Any) -> Tree:
    results = tuple(results)
    return results[0] if len(results) == 1 else results


def _value_and_grad(func: Func, *xs: Tree) -> tuple[Array, Tree]:
    leaves, structure = reals_in(xs, "a differentiated argument")

    def body(leaves: list[Array]) -> Array:
        value = _numbers(func(*structure.unflatten(leaves)))
        if not is_leaf(value):
            raise ShapeDtypeError(
                f"grad needs a function that returns one number, not a {type(value).__name__}"
            )
        return value

    value, gradient = differentiated(functools.partial(_core.value_and_grad, leaves), leaves, body)
    return value, _one_or_all(structure.unflatten(gradient))


def _as_one_array(x: Tree) -> tuple[Array, Callable[[Array], Tree]]:
    """A tree as one array of real numbers, and the way back."""
    leaves, structure = reals_in(x, "a differentiated argument")
    if is_leaf(x):
        return x, lambda x: x
    leaves = [_core.as_traced(leaf) for leaf in leaves]
    dtypes = [leaf.dtype if leaf.dtype.kind == "f" else np.dtype(float) for leaf in leaves]

    def back(vector: Array) -> Tree:
        parts, start = [], 0
        for leaf, dtype in zip(leaves, dtypes, strict=True):
            part = vector[start : (start := start + leaf.size)].astype(dtype).reshape(leaf.shape)
            parts.append(_core.with_weak(part, _core.is_weak(leaf)))
        return structure.unflatten(parts)

    parts = [leaf.astype(dtype) for leaf, dtype in zip(leaves, dtypes, strict=True)]
    return ravel(parts)[0], back


def _restricted(func: Func, xs: Args, which: int) -> tuple[Array, Func]:
    """One argument as one array, and `func` from a list of that array to one array."""
    array, back = _as_one_array(xs[which])

    def body(arrays: list[Array]) -> Array:
        result = _numbers(func(*(copied(dict(enumerate(xs))) | {which: back(arrays[0])}).values()))
        reals_in(result, "the result")
        return result if is_leaf(result) else ravel(result)[0]

    return array, body


def _dense(func: Func, xs: Args, which: int, symmetric: bool = False) -> Array:
    array, body = _restricted(func, xs, which)
    return differentiated(functools.partial(_core.jacobian, array, symmetric), [array], body)


def _sparse(func: Func, xs: Args, which: int, is_hessian: bool = False) -> Sparse:
    array, body = _restricted(func, xs, which)
    with current().unrolling():
        transform = functools.partial(_core.sparse_derivative, array, is_hessian)
        indices, data = differentiated(transform, [array], body)
    return Sparse(Pattern.by_rows(np.size(array), *indices), data)


def _jacobians(sparse: bool, func: Func, *xs: Tree) -> Tree:
    jacobian = _sparse if sparse else _dense
    return _one_or_all(jacobian(func, xs, which) for which in range(len(xs)))


def _hessians(sparse: bool, func: Func, *xs: Tree) -> Tree:
    def block(row: int, column: int) -> Array:
        if not sparse:
            return _dense(lambda *xs: _dense(func, xs, row), xs, column, row == column)
        if row == column:
            return _sparse(func, xs, row, is_hessian=True)
        return _sparse(lambda *xs: _dense(func, xs, row), xs, column)

    count = range(len(xs))
    return _one_or_all(_one_or_all(block(row, column) for column in count) for row in count)


def grad(
    func: Func,
    argnums: Numbers = 0,
    name: str | None = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
) -> Function:
    """The gradient of a scalar function, in the structure of its argument.

    Two or more `argnums` give a tuple of gradients.
    """

    def rule(func: Func, *xs: Tree) -> Tree:
        return _value_and_grad(func, *xs)[1]

    return _transform("grad", rule, func, argnums, name, static_argnums, static_argnames)


def value_and_grad(
    func: Func,
    argnums: Numbers = 0,
    name: str | None = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
) -> Function:
    """As `grad`, but the function returns `(value, gradient)`."""
    statics = static_argnums, static_argnames
    return _transform("value_and_grad", _value_and_grad, func, argnums, name, *statics)


def jac(
    func: Func,
    argnums: Numbers = 0,
    name: str | None = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    *,
    sparse: bool = False,
) -> Function:
    """The Jacobian, of shape `out.shape + x.shape`. A tree counts as its `tree.ravel` vector.

    Forward or reverse mode is chosen by cost. Two or more `argnums` give a tuple of Jacobians.
    A `sparse` one is a `scipy.sparse.csr_array` of the entries that any input can make non-zero.
    """
    rule = functools.partial(_jacobians, sparse)
    return _transform("jac", rule, func, argnums, name, static_argnums, static_argnames)


def hess(
    func: Func,
    argnums: Numbers = 0,
    name: str | None = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    *,
    sparse: bool = False,
) -> Function:
    """The Hessian, of shape `out.shape + x.shape + x.shape`. A tree counts as its vector.

    Two or more `argnums` give a tuple of rows of blocks. `sparse` is as for `jac`, and needs a
    function that returns one number.
    """
    rule = functools.partial(_hessians, sparse)
    return _transform("hess", rule, func, argnums, name, static_argnums, static_argnames)


def _product(
    prefix: str, rule: _Rule, func: Func, name: str | None, argnums: Numbers, argnames: Names
) -> Function:
    """A transform whose direction follows the first argument that is not static."""
    parameters = Parameters.of(func, argnums, argnames)
    first = min(set(range(len(parameters.static_positions) + 1)) - parameters.static_positions)

    def transformed(*args: Any, **kwargs: Any) -> Tree:
        if len(args) < first + 2:
            raise TypeError(f"{prefix} takes a point and then a direction")
        direction = args[first + 1]
        traced, merge = parameters.partition(args[: first + 1] + args[first + 2 :], kwargs)
        leaves, structure = reals_in(args[first], "a differentiated argument")
        results: list[_core.TreeDef] = []

        def body(leaves: list[Array]) -> list[Array]:
            args, kwargs = merge(copied(traced) | {first: structure.unflatten(leaves)})
            leaves, result = leaves_of(invoke(func, *args, **kwargs), "the result")
            results.append(result)
            return leaves

        return rule(body, leaves, structure, results, direction)

    extended = parameters.inserted(first + 1, "v" if prefix == "jvp" else "w")
    return Function(transformed, extended, name or f"{prefix}_{name_of(func)}")


def jvp(
    func: Func,
    name: str | None = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
) -> Function:
    """`jvp(func)(x, v, *rest)` is the derivative of `func(x, *rest)` along `v`."""

    def rule(body: Func, x: list[Array], given: Any, results: Any, v: Tree) -> Tree:
        tangents = differentiated(functools.partial(_core.jvp, x, given.flatten_up_to(v)), x, body)
        return results[0].unflatten(tangents)

    return _product("jvp", rule, func, name, static_argnums, static_argnames)


def vjp(
    func: Func,
    name: str | None = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
) -> Function:
    """`vjp(func)(x, w, *rest)` is the gradient in `x` of `func(x, *rest)` weighted by `w`."""

    def rule(body: Func, x: list[Array], given: Any, results: Any, w: Tree) -> Tree:
        transform = functools.partial(_core.vjp, x, lambda _: results[0].flatten_up_to(w))
        return given.unflatten(differentiated(transform, x, body))

    return _product("vjp", rule, func, name, static_argnums, static_argnames)
