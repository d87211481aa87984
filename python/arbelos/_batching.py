"""`vmap`."""

import operator
from typing import Any

import numpy as np

from . import _core
from ._conversion import is_numbers
from ._function import Function, copied, leaves_of, name_of
from ._parameters import Parameters
from ._rewrite import invoke
from ._rewrite.instances import mapped_over
from ._types import Array, Func, Names, Numbers, Tree
from .error import ShapeDtypeError


def _axis_per_leaf(what: str, axes: Tree, tree: Tree) -> list[int | None]:
    """Spreads `axes`, whose structure is that of the top of `tree`, over its leaves."""
    entries, structure = _core.flatten(axes, lambda entry: entry is None)
    try:
        parts = structure.flatten_up_to(tree)
    except ShapeDtypeError as error:
        raise ShapeDtypeError(f"{what} does not fit: {error}") from None
    return [
        None if entry is None else operator.index(entry)
        for entry, part in zip(entries, parts, strict=True)
        for _ in _core.flatten(part)[0]
    ]


def _axes_of_arguments(in_axes: Tree, count: int, places: list[int | str]) -> list[Tree]:
    """The axes of the traced arguments. Those given by keyword alone map their first."""
    if not isinstance(in_axes, tuple | list):
        return [in_axes if isinstance(place, int) else 0 for place in places]
    positions = [place for place in places if isinstance(place, int)]
    if len(in_axes) not in (count, len(positions)):
        raise ValueError(f"in_axes has {len(in_axes)} entries, but there are {count} arguments")
    covered = range(count) if len(in_axes) == count else positions
    given: dict[int | str, Tree] = dict(zip(covered, in_axes, strict=True))
    return [given.get(place, 0) for place in places]


def axis_per_argument_leaf(
    in_axes: Tree, count: int, traced: dict[int | str, Tree]
) -> list[int | None]:
    """The axis of each leaf of the `traced` arguments, in a call with `count` positional ones."""
    axes = _axes_of_arguments(in_axes, count, [*traced])
    return _axis_per_leaf("in_axes", axes, [*traced.values()])


def vmap(
    func: Func,
    in_axes: Tree = 0,
    out_axes: Tree = 0,
    name: str | None = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
) -> Function:
    """Maps `func` over an axis of its arguments, on vector lanes and threads.

    `in_axes` is an axis, or a tuple with an entry for each argument: an axis, `None` for an
    argument that all instances share, or a tree of those. `out_axes` does the same for the result.
    """
    parameters = Parameters.of(func, static_argnums, static_argnames)

    def mapped(*args: Any, **kwargs: Any) -> Tree:
        traced, merge = parameters.partition(args, kwargs)
        leaves, structure = _core.flatten([*traced.values()])
        moved = {
            k: axis
            for k, axis in enumerate(axis_per_argument_leaf(in_axes, len(args), traced))
            if axis is not None and is_numbers(leaves[k])
        }
        if any(np.ndim(leaves[k]) == 0 for k in moved):
            raise ValueError("vmap cannot run over a scalar. Give None for it in in_axes.")
        results: list[tuple[_core.TreeDef, list[int | None]]] = []
        # The label of the mapped values, which no argument and no other open map has.
        label = f"<mapped {id(results)}>"

        def body(rows: list[Array]) -> list[Array]:
            for row in rows:
                _core.label(row, label)
            given = copied(dict(enumerate(leaves))) | dict(zip(moved, rows, strict=True))
            trees = structure.unflatten(given.values())
            args, kwargs = merge(dict(zip(traced, trees, strict=True)))
            outputs, result_structure = leaves_of(invoke(func, *args, **kwargs), "the result")
            result = result_structure.unflatten(outputs)
            placed = _axis_per_leaf("out_axes", out_axes, result)
            for output, axis in zip(outputs, placed, strict=True):
                if axis is None and label in _core.dependencies(output):
                    raise ValueError("out_axes is None for a result that varies between instances")
            results.append((result_structure, placed))
            return outputs

        stacked = mapped_over([np.moveaxis(leaves[k], axis, 0) for k, axis in moved.items()], body)
        result_structure, placed = results[-1]
        return result_structure.unflatten(
            x[0] if axis is None else np.moveaxis(x, 0, axis)
            for x, axis in zip(stacked, placed, strict=True)
        )

    return Function(mapped, parameters, name or f"vmap_{name_of(func)}")
