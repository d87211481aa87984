"""The table that `__array_function__` looks in."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from .. import _core
from .._conversion import store
from .._refusals import refusal
from .._types import Func

F = TypeVar("F", bound=Func)

FUNCTIONS: dict[Func, Func] = {}

# Options that change no result.
_HINTS = ("device", "subok", "overwrite_input", "assume_unique")


def implements(*names: str) -> Callable[[F], F]:
    """Enters a function under these paths from `numpy`, where this version of NumPy has them."""

    def enter(implementation: F) -> F:
        for name in names:
            func: Any = np
            for part in name.split("."):
                func = getattr(func, part, None)
            if func is not None:
                FUNCTIONS[func] = implementation
        return implementation

    return enter


def full_name(func: Func) -> str:
    module = str(getattr(func, "__module__", "numpy")).partition("._")[0]
    return f"{module}.{func.__name__}".replace("numpy.", "np.", 1)


def unsupported(what: str) -> Exception:
    return refusal(
        f"{what} is not supported on traced arrays.\n"
        "Write it with the functions that the manual lists, or call it through ab.callback."
    )


def sized_by_values(what: str) -> Exception:
    return refusal(
        f"{what} gives an array whose length depends on values, which cannot be traced.\n"
        "Use np.where(mask, a, b), which keeps the shape."
    )


@functools.cache
def _parameters(func: Func) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(func).parameters
    except ValueError:
        return {}


def _essentials(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call with `out` and what follows it as keywords, less the options that ask for nothing."""
    parameters = _parameters(func)
    if "out" in parameters and parameters["out"].kind != inspect.Parameter.KEYWORD_ONLY:
        count = [*parameters].index("out")
        args, kwargs = args[:count], dict([*zip(parameters, args, strict=False)][count:]) | kwargs

    def is_idle(name: str, value: Any) -> bool:
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        return name in _HINTS or value is default or (isinstance(value, str) and value == default)

    return args, {name: value for name, value in kwargs.items() if not is_idle(name, value)}


def takes_options(func: Func, kwargs: dict[str, Any]) -> bool:
    """Whether our form of a function has all of these options that NumPy's has."""
    if not kwargs:
        return True
    own = _parameters(FUNCTIONS[func])
    asked = _essentials(func, (), kwargs)[1].keys() & _parameters(func).keys() - {"out", "like"}
    return any(each.kind == each.VAR_KEYWORD for each in own.values()) or asked <= own.keys()


def _on_constants(func: Func, /, *args: Any, **kwargs: Any) -> Any:
    """A function that is not in the table, which NumPy can run if no argument varies."""
    leaves, structure = _core.flatten((args, kwargs))
    for k, leaf in enumerate(leaves):
        if isinstance(leaf, _core.TracedArray):
            leaves[k] = _core.known(leaf)
            if leaves[k] is None:
                raise unsupported(full_name(func))
            # A write to this copy would be lost.
            leaves[k].flags.writeable = False
    args, kwargs = structure.unflatten(leaves)
    return func(*args, **kwargs)


def dispatch(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls our form of a NumPy function. `out=` is met here for all of them."""
    implementation = FUNCTIONS.get(func) or functools.partial(_on_constants, func)
    args, kwargs = _essentials(func, args, kwargs)
    out = kwargs.pop("out", None)
    try:
        result = implementation(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(implementation).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise unsupported(f"this call of {full_name(func)} ({mismatch})") from None
        raise
    return result if out is None else store(out, result)
