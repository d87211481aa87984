"""One specialisation of a function, and how Python calls it."""

from inspect import Parameter, Signature
from typing import Any

import numpy as np

from .. import _core
from .._conversion import numbers
from .._function import Function, Lowered, name_of
from .._parameters import Args, Kwargs, Parameters
from .._rewrite.snapshots import snapshot
from .._types import Array, Func, Tree
from ..error import FileError, ShapeDtypeError
from . import structures
from .values import Values

Interface = dict[str, Any]


class Loaded(Function):
    """A function from a file. It takes arguments like those that it was saved for."""

    _encoded: bytes

    def __reduce__(self) -> Any:
        from . import decode

        return decode, (self._encoded,)


def _signature(arguments: list[Interface]) -> Signature:
    kinds = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
    return Signature([Parameter(each["name"], kinds[each["is_keyword"]]) for each in arguments])


def parts(func: Func, args: Args, kwargs: Kwargs) -> tuple[Any, Interface, list[Array]]:
    if isinstance(func, Lowered) and not (args or kwargs):
        args, kwargs = func._example
    parameters, values = Parameters.of(func), Values([])
    name = getattr(func, "name", None) or name_of(func)
    args, kwargs = parameters.normalised(args, kwargs)
    made = snapshot(func, parameters, args, kwargs, ("saved", FileError))
    program, orders = made.program, iter(made.orders)
    traced, arguments = parameters.partition(args, kwargs)[0], []
    given: list[tuple[Any, Tree]] = [*enumerate(args), *kwargs.items()]
    for place, value in given:
        is_keyword = isinstance(place, str)
        argument: Interface = {
            "name": place if is_keyword else parameters.name(place),
            "is_keyword": is_keyword,
        }
        if place in traced:
            argument["tree"] = structures.describe(_core.flatten(value)[1], values, orders)
        else:
            try:
                argument["static"] = values.describe(value)
            except FileError:
                argument["static"] = ["unsaved"]
        arguments.append(argument)
    try:
        _signature(arguments)
    except ValueError as error:
        raise FileError(f"the arguments of {name} cannot be saved: {error}") from None
    structure, mutable = program.results()
    names = getattr(func, "return_names", None)
    interface = {"name": str(name), "arguments": arguments, "return_names": names}
    interface |= {"results": structures.describe(structure, values), "are_arrays": mutable}
    interface |= {"written": made.written} if made.written else {}
    return program, interface, values.arrays


def _plain(program: _core.Program) -> Interface:
    """For a file from Rust: each array is an argument, and several results are a tuple."""
    inputs, outputs = program.specs()
    arguments = [{"name": f"arg{k}", "is_keyword": False, "tree": None} for k in range(len(inputs))]
    results = None if len(outputs) == 1 else {"kind": "tuple", "parts": [None] * len(outputs)}
    interface = {"name": "loaded", "arguments": arguments, "return_names": None}
    return interface | {"results": results, "are_arrays": program.results()[1]}


def converted(what: str, value: Array, spec: tuple[list[int], Any, bool]) -> Array:
    """A leaf in the type that was saved, if NumPy calls that safe. Any float takes Python's."""
    array, (shape, dtype, _) = numbers(value), spec
    is_weak = type(value) in (bool, int, float) or _core.is_weak(value)
    fits = np.can_cast(array.dtype, dtype, "same_kind" if is_weak and dtype.kind == "f" else "safe")
    if array.shape != tuple(shape) or not fits:
        raise ShapeDtypeError(
            f"{what} was saved as {dtype} of shape {tuple(shape)}, "
            f"and cannot be {array.dtype} of shape {array.shape}"
        )
    return array.astype(dtype)


def restored(program: _core.Program, interface: Interface | None, arrays: list[Array]) -> Loaded:
    interface, values = interface or _plain(program), Values(arrays)
    name = str(interface["name"])
    arguments = {each["name"]: each for each in interface["arguments"]}
    results = structures.restore(interface["results"], values)
    # The new values of the arguments that it writes follow its results.
    written, count = interface.get("written", []), results.num_leaves
    as_list = _core.flatten([0] * (count + len(written)))[1]
    program = program.with_results(as_list, interface["are_arrays"] + [True] * len(written))
    specs, outputs = program.specs()
    if len(outputs) != as_list.num_leaves or not all(0 <= k < len(specs) for k in written):
        raise ValueError("the results do not fit the program")
    trees = {key: each["tree"] for key, each in arguments.items() if "static" not in each}
    inputs = structures.restore({"kind": "list", "parts": [*trees.values()]}, values)
    if inputs.num_leaves != len(specs):
        raise ValueError("the arguments do not fit the program")
    signature = _signature(interface["arguments"])

    def call(*args: Tree, **kwargs: Tree) -> Tree:
        for key in kwargs.keys() - arguments.keys():
            raise TypeError(f"{name} was saved without {key!r}. Give it to save, to vary it here.")
        given = signature.bind_partial(*args, **kwargs).arguments
        for key in trees.keys() - given.keys():
            raise TypeError(f"{name} lacks its argument {key!r}")
        for key in given.keys() - trees.keys():
            static = arguments[key]["static"]
            if static == ["unsaved"]:
                raise ShapeDtypeError(f"the static `{key}` of {name} is built in. Leave it out.")
            if not values.is_like(static, given[key]):
                raise ShapeDtypeError(f"{name} was saved for {key}={values.restore(static)!r:.80}")
        found = [
            leaf
            for key, tree in trees.items()
            for leaf in structures.leaves(tree, given[key], values, key)
        ]
        outputs = program([converted(*leaf, spec) for leaf, spec in zip(found, specs, strict=True)])
        for position, new in zip(written, outputs[count:], strict=True):
            found[position][1][...] = new
        return results.unflatten(outputs[:count])

    statics = frozenset(arguments.keys() - trees.keys())
    positions = frozenset(
        k
        for k, (key, each) in enumerate(arguments.items())
        if key in statics and not each["is_keyword"]
    )
    loaded = Loaded(call, Parameters(signature, positions, statics), name)
    loaded.return_names = interface["return_names"]
    return loaded
