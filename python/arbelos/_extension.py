"""The user's own steps: derivative rules, and calls back into Python."""

from typing import Any

import numpy as np

from . import _core, tree
from ._conversion import has_traced, is_numbers
from ._function import Function, caching, copied, leaves_of, name_of, staged
from ._parameters import Parameters
from ._rewrite import current, effects, invoke
from ._rewrite.callbacks import record_callback
from ._rewrite.exports import Exporter, Run
from ._rewrite.isolation import modelled
from ._types import Array, Func, Names, Numbers, Tree
from .error import ShapeDtypeError


def stop_gradient(x: Tree) -> Tree:
    """The same values, with no derivative."""
    return tree.map(lambda leaf: _core.stop_gradient(leaf) if has_traced(leaf) else leaf, x)


def _is_zero(tangent: Array) -> bool:
    return tangent is None or (isinstance(tangent, int | float) and tangent == 0)


def custom_jvp(
    func: Func,
    rule: Func,
    name: str | None = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
) -> Function:
    """`func`, differentiated by `rule(primals, tangents) -> (out, tangent_out)`.

    The rule gets one entry for each positional argument, with `None` as the tangent of a static
    one, and must be linear in the tangents. It may return `None` or 0 for a tangent of zeros.
    Reverse mode and higher orders follow from it.
    """
    parameters = Parameters.of(func, static_argnums, static_argnames)

    def custom(*args: Any, **kwargs: Any) -> Tree:
        bound = parameters.signature.bind(*args, **kwargs)
        given = {*bound.arguments, *map(parameters.name, range(len(args)))}
        # A ufunc's one positional default is `out`, which is no primal.
        for each in () if isinstance(func, np.ufunc) else parameters.positional:
            if each.default is not each.empty:
                bound.arguments.setdefault(each.name, each.default)
        args, kwargs = bound.args, bound.kwargs
        # A default stays as it is, since it may be a count or a choice.
        defaults = {k for k in range(len(args)) if parameters.name(k) not in given}
        traced, merge = parameters.partition(args, {})
        traced = {k: x for k, x in traced.items() if all(map(is_numbers, tree.leaves(x)))}
        zeros = {k: tree.map(np.zeros_like, traced.pop(k)) for k in defaults & traced.keys()}
        leaves, structure = _core.flatten(traced)
        results: list[_core.TreeDef] = []
        shapes: list[tuple[int, ...]] = []

        def primal(leaves: list[Array]) -> list[Array]:
            def run() -> Tree:
                return invoke(func, *merge(copied(structure.unflatten(leaves)))[0], **kwargs)

            result = modelled(run, "custom_jvp")
            outputs, result_structure = leaves_of(result, "the result")
            results.append(result_structure)
            shapes.extend(_core.as_traced(output).shape for output in outputs)
            return outputs

        def tangent(both: list[Array]) -> list[Array]:
            primals = merge(structure.unflatten(both[: len(leaves)]))[0]
            tangents = structure.unflatten(both[len(leaves) :]) | zeros
            outer, caching.suspended = caching.suspended, True
            try:
                given = {0: primals, 1: tuple(tangents.get(k) for k in range(len(args)))}
                result = modelled(lambda: invoke(rule, *copied(given).values()), "custom_jvp")
            finally:
                caching.suspended = outer
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ShapeDtypeError("a custom_jvp rule must return a pair: (out, tangent_out)")
            found = zip(results[0].flatten_up_to(result[1]), shapes, strict=True)
            return [_core.full(shape, float, 0.0) if _is_zero(x) else x for x, shape in found]

        outputs = _core.custom_jvp(leaves, primal, tangent)
        return results[0].unflatten(outputs)

    return Function(custom, parameters, name or name_of(func))


def callback(func: Func, result_shape_dtypes: Tree, *args: Tree, pure: bool = False) -> Tree:
    """Calls `func(*args)` on NumPy arrays at each call of the compiled code, in order.

    `result_shape_dtypes` is a tree like the result, whose leaves give shapes and dtypes. A `pure`
    function has no effects, so that its calls may be merged, moved or left out. To be
    differentiated, a callback needs a `custom_jvp`.
    """
    templates, result_structure = _core.flatten(result_shape_dtypes)
    templates = [each if hasattr(each, "dtype") else np.asarray(each) for each in templates]
    outputs = [(tuple(each.shape), np.dtype(each.dtype)) for each in templates]
    name = name_of(func)

    def checked(result: Tree) -> list[Array]:
        parts = result_structure.flatten_up_to(result) if outputs else []
        results = [*map(np.asarray, parts)]
        for found, (shape, dtype) in zip(results, outputs, strict=True):
            fits = found.squeeze().shape == tuple(n for n in shape if n != 1)
            if not fits or not np.can_cast(found.dtype, dtype, "same_kind"):
                raise ShapeDtypeError(
                    f"the callback {name} returned {found.dtype} of shape {found.shape}, "
                    f"but {dtype} of shape {shape} was declared"
                )
        return [found.astype(dtype) for found, (_, dtype) in zip(results, outputs, strict=True)]

    def record(*args: Tree) -> Tree:
        leaves, structure = leaves_of(args, "an argument of a callback")
        # The function may close over values of the trace, which it then gets as further operands.
        exporter, count = Exporter(current(), holds=True), len(leaves)
        build = exporter.export(func)
        exporter.finish()

        def call(arrays: list[Array]) -> list[Array]:
            return checked(build(Run(arrays[count:]))(*structure.unflatten(arrays[:count])))

        leaves += exporter.leaves
        current().calls_python = True
        if pure:
            return result_structure.unflatten(record_callback(name, leaves, outputs, call))
        effects.store_early(name)
        found = effects.record(
            "callback", leaves, outputs, lambda _, x: call(x), label=name, is_varied=True
        )
        return result_structure.unflatten(found)

    return staged(record, *args)
