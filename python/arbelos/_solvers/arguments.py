"""The further arguments of a model, which a solver hands on."""

import dataclasses
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from .. import _core
from .._conversion import is_numbers
from .._function import Function, name_of
from .._parameters import Args, Kwargs, Parameters
from .._rewrite import invoke
from .._rewrite.isolation import modelled
from .._types import Func, Names, Tree


def as_tuple(args: Any) -> Args:
    return () if args is None else tuple(args) if type(args) in (tuple, list) else (args,)


def _own(value: Tree) -> Tree:
    """A tree whose numbers are traced, and may be assigned into."""

    def leaf(x: Any) -> Any:
        if not is_numbers(x) or isinstance(x, int):
            return x
        is_array = isinstance(x, np.ndarray) or not getattr(x, "_is_scalar", True)
        return _core.copy(x) if is_array else _core.as_traced(x)

    leaves, structure = _core.flatten(value)
    return structure.unflatten(map(leaf, leaves))


def bound(
    func: Func, count: int, args: Args, kwargs: Kwargs | None = None, static_argnames: Names = None
) -> Func:
    """`func` as a function of its first `count` arguments, for use in a trace."""
    parameters = Parameters.of(func, None, static_argnames)

    def call(*first: Tree) -> Tree:
        def run() -> Tree:
            traced, merge = parameters.partition((*first, *args), kwargs or {})
            all_args, all_kwargs = merge({k: _own(x) for k, x in traced.items()})
            return invoke(func, *all_args, **all_kwargs)

        return modelled(run)

    return call


def solver_function(
    solve: Callable[[Args, Args, Kwargs], Tree],
    model: Func,
    count: int,
    own: Sequence[str],
    static_argnames: Names,
    name: str | None,
    suffix: str,
) -> Function:
    """A compiled function whose `own` parameters take the place of the model's first `count`.

    `solve` gets its own arguments, and the model's further ones.
    """
    base = Parameters.of(model, None, static_argnames)
    if base.static_positions & set(range(count)):
        raise ValueError(f"the first {count} argument(s) of the model cannot be static")
    rest = [*base.signature.parameters.values()][min(count, len(base.positional)) :]
    taken = {each.name for each in rest}
    is_only = any(each.kind == Parameter.POSITIONAL_ONLY for each in rest)
    kind = Parameter.POSITIONAL_ONLY if is_only else Parameter.POSITIONAL_OR_KEYWORD
    first = [Parameter(each + "_" * (each in taken), kind) for each in own]
    positions = frozenset(k - count + len(own) for k in base.static_positions)
    parameters = dataclasses.replace(
        base, signature=Signature(first + rest), static_positions=positions, has_receiver=False
    )

    def function(*args: Any, **kwargs: Any) -> Tree:
        if len(args) < len(own):
            raise TypeError(f"the solver takes {', '.join(own)}, and then the model's arguments")
        return solve(args[: len(own)], args[len(own) :], kwargs)

    return Function(function, parameters, name or f"{name_of(model)}_{suffix}")


def only(options: Kwargs, valid: Sequence[str], what: str) -> list[Any]:
    """The value of each valid option, or `None`. Any other option is refused."""
    for name in options.keys() - valid:
        raise ValueError(f"{what} has no option {name!r}; it takes {', '.join(valid) or 'none'}")
    return [options.get(name) for name in valid]
