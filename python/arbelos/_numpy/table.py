"""The table that `__array_function__` looks in."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._conversion import store
from .._refusals import refusal
from .._types import Func

F = TypeVar("F", bound=Func)

FUNCTIONS: dict[Func, Func] = {}

_SIZED_BY_VALUES = "nonzero flatnonzero argwhere unique extract trim_zeros"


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
    return f"{getattr(func, '__module__', 'numpy')}.{func.__name__}".replace("numpy.", "np.", 1)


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


def dispatch(func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls our form of a NumPy function. `out=` is met here for all of them."""
    implementation = FUNCTIONS.get(func)
    if implementation is None:
        is_sized = func.__name__ in _SIZED_BY_VALUES.split()
        raise (sized_by_values if is_sized else unsupported)(full_name(func))
    kwargs = dict(kwargs)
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
