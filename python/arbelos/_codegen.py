"""Functions as C source files."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import _core, tree
from ._conversion import is_sparse
from ._function import leaves_of, name_of, opened
from ._parameters import Parameters
from ._rewrite import invoke
from ._rewrite.snapshots import Snapshot, snapshot
from ._rounding import Exported, measured
from ._solvers.arguments import only
from ._sparse import Sparse
from ._statics import freeze
from ._struct import extras
from ._types import Dtype, Func, Names, Numbers, Tree
from .error import CodegenError, ShapeDtypeError

Descriptions = Mapping[str, str] | None
# A name, a layout and a description.
Member = tuple[str, Any, str | None]


def _names(value: Tree, count: int) -> list[str]:
    if isinstance(value, dict):
        return tree.leaves(_keys(value))
    if dataclasses.is_dataclass(value):
        names = [f.name for f in dataclasses.fields(value) if not f.metadata.get("static")]
        names += (extras(value)[1] or [()])[0] if len(names) < count else ()
    else:
        names = [*getattr(value, "_fields", ())]
    return names if len(names) == count else [f"item{k}" for k in range(count)]


def _keys(value: dict[Any, Any]) -> Tree:
    """A dictionary like this one, whose leaves are its keys."""
    keys = value.copy()
    keys.update({key: str(key) for key in value})
    return keys


def _layout(value: Tree, name: str) -> Any:
    """`None` for a leaf, a list, or a struct's name and members."""
    if is_sparse(value) or isinstance(value, Sparse):
        raise CodegenError(f"`{name}` is a sparse matrix. Export its `.data`, or a dense one.")
    if value is None:
        return []
    if tree.is_leaf(value):
        return None
    parts = opened(value)[0]
    if type(value) in (list, tuple):
        return [_layout(part, f"{name}_item") for part in parts]
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    notes = {f.name: f.metadata.get("description") for f in fields}
    members = _members(dict(zip(_names(value, len(parts)), parts, strict=True)), notes)
    return name if isinstance(value, dict) else type(value).__name__, members


def _members(values: Mapping[str, Tree], notes: Mapping[str, Any] | None) -> list[Member]:
    notes = {name: str(note) for name, note in (notes or {}).items() if note is not None}
    return [(name, _layout(value, name), notes.get(name)) for name, value in values.items()]


def _described(values: Mapping[str, Tree], notes: Descriptions, what: str) -> list[Member]:
    for name in (notes or {}).keys() - values.keys():
        raise ValueError(f"{what} has {name!r}, but the names are {[*values]}")
    return _members(values, notes)


def _named(result: Tree, names: Sequence[str] | str | None) -> dict[str, Tree]:
    names = [names] if isinstance(names, str) else names
    is_tuple = isinstance(result, tuple | list)
    if names is None:
        plain = type(result) in (tuple, list)
        names = [f"result{k}" for k in range(len(result))] if plain else ["result"]
    parts = result if is_tuple and len(result) == len(names) else [result]
    if len(parts) != len(names) or len(set(names)) != len(names):
        count = len(result) if is_tuple else 1
        raise ValueError(f"return_names must be {count} different name(s), not {[*names]}")
    return dict(zip(names, parts, strict=True))


def _widened(value: Tree) -> Tree:
    """`float_type` alone decides the precision, so every real example is traced alike. An
    integer in a field takes the type that the field is declared with."""
    if tree.is_leaf(value):
        return value.astype(float) if getattr(value, "dtype", None) == np.float32 else value
    if value is None:
        return None
    parts, structure = opened(value)
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    kinds = {float: float, "float": float, int: np.int64, "int": np.int64}
    declared = {x.name: kind for x in fields for key, kind in kinds.items() if x.type == key}
    names = _names(value, len(parts))
    return structure.unflatten(
        declared[name](part) if type(part) is int and name in declared else _widened(part)
        for name, part in zip(names, parts, strict=True)
    )


def _check_integers(made: Snapshot, examples: list[Any]) -> None:
    """A real number whose example is written as `0` would be cut to an integer in C."""
    are_reals = made.program.are_read_as_reals()
    for name, example, is_real in zip(made.names, examples, are_reals, strict=False):
        if is_real and type(example) is int:
            raise CodegenError(
                f"the example for `{name}` is the integer {example}, but it is only used as a real"
                " number.\n"
                f"Write {example}.0, or np.int64({example}) if it is meant to be an integer."
            )


def _choice(given: Dtype, what: str, narrow: tuple[type, type], wide: type) -> bool:
    if given is not narrow[0] and np.dtype(given) not in (narrow[1], wide):
        names = f"{narrow[0].__name__}, np.{narrow[1].__name__} or np.{wide.__name__}"
        raise ValueError(f"{what} must be {names}, not {given!r}")
    return given is not narrow[0] and np.dtype(given) == wide


def _sample(
    sample: Sequence[Tree], parameters: Parameters, args: Sequence[Tree], kwargs: Tree
) -> list[Any]:
    """The leaves of arguments that must be like the examples."""

    def parts(args: Sequence[Tree]) -> tuple[list[Any], Any]:
        given, merge = parameters.partition(tuple(args), dict(kwargs or {}))
        leaves, structure = _core.flatten([*given.values()])
        return leaves, (structure, freeze(merge(dict.fromkeys(given))))

    if not isinstance(sample, tuple | list) or parts(sample)[1] != parts(args)[1]:
        raise ShapeDtypeError("each sample must be a tuple like args, with the same static values")
    return parts(sample)[0]


def codegen(
    func: Func,
    args: Sequence[Tree],
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    return_names: Sequence[str] | None = None,
    kwargs: Mapping[str, Tree] | None = None,
    float_type: Dtype = float,
    int_type: Dtype = int,
    input_descriptions: Descriptions = None,
    output_descriptions: Descriptions = None,
    output_dir: str | os.PathLike[str] | None = None,
    options: Mapping[str, Any] | None = None,
    debug: bool = False,
    *,
    name: str | None = None,
    samples: Iterable[Sequence[Tree]] = (),
) -> Exported:
    """Writes the function `f` as `f.h` and `f.c`, for arguments like `args`, and returns the paths.

    `float_type` is `float` or `np.float32` for C's `float`, and `np.float64` for `double`.
    `int_type` is `int` or `np.int32` for `int32_t`, and `np.int64` for `int64_t`. `name` replaces
    the function's own. What cannot be exported raises `CodegenError`, and nothing is written.

    Each of `samples` is a tuple like `args`. The paths then come with `.rounding`, which says for
    each result how far code in `float` is from that in `double` on those.

    `debug`, and `verbose`, `with_mem` and `indent` in `options`, are accepted for programs written
    for Archimedes, and change nothing.
    """
    only(dict(options or {}), ["verbose", "with_mem", "indent"], "codegen")
    if not isinstance(args, tuple | list):
        raise TypeError("args must be a tuple of example arguments, such as (x,)")
    is_double = _choice(float_type, "float_type", (float, np.float32), np.float64)
    is_wide = _choice(int_type, "int_type", (int, np.int32), np.int64)
    parameters = Parameters.of(func, static_argnums, static_argnames)
    given, merge = parameters.partition(tuple(args), dict(kwargs or {}))
    labels = {k: k if isinstance(k, str) else parameters.name(k) for k in given}
    by_label = {labels[k]: value for k, value in given.items()}
    arguments = _described(by_label, input_descriptions, "input_descriptions")
    names = return_names or getattr(func, "return_names", None)
    results: list[Member] = []
    counts: dict[str, int] = {}

    def body(*args: Tree, **kwargs: Tree) -> Tree:
        leaves, structure = leaves_of(invoke(func, *args, **kwargs), "the result")
        named = _named(structure.unflatten(leaves), names)
        results[:] = _described(named, output_descriptions, "output_descriptions")
        counts.update({name: len(tree.leaves(value)) for name, value in named.items()})
        return [*named.values()]

    name = name or getattr(func, "name", None) or name_of(func)
    destination = "exported as C", CodegenError
    try:
        widened = {place: _widened(value) for place, value in given.items()}
        made, given = snapshot(body, parameters, *merge(widened), destination, True), widened
    except ShapeDtypeError:
        # What was lowered or loaded takes its own types alone.
        made = snapshot(body, parameters, *merge(given), destination, True)
    examples = tree.leaves([*given.values()])
    if not made.program.is_closed or any(isinstance(leaf, _core.TracedArray) for leaf in examples):
        raise CodegenError("codegen takes concrete examples; call it outside compiled functions")
    folder = Path(output_dir or ".")
    _check_integers(made, examples)
    members: list[Any] = [arguments, results, [(each, None, None) for each in made.state]]
    examples += made.state.values()
    inputs = [[*_sample(each, parameters, args, kwargs), *made.state.values()] for each in samples]
    counts |= {f"state.{each}": 1 for each in made.state}
    rounding = measured(made.program, inputs, counts) if inputs else {}
    paths = _core.export(
        made.program, name, members, made.written, examples, (is_double, is_wide), folder
    )
    exported = Exported(paths)
    exported.rounding = rounding
    return exported
