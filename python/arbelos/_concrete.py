"""What NumPy's functions ask of the trace about the values that their arrays will hold."""

from typing import Any

from . import _core
from ._refusals import needs_value, users_place
from ._types import Array, Func


def needed(x: _core.TracedArray, is_key: bool = False) -> Array:
    """The value of `x`, if it is a constant or the trace may assume it. Otherwise `None`."""
    from ._rewrite import assumptions

    known = _core.known(x)
    return assumptions.assumed(x, is_key) if known is None else known


def usually(holds: Array, what: str) -> bool:
    """Whether to go on as if `holds`; see `assumptions.usually`."""
    from ._rewrite import assumptions

    return assumptions.usually(holds, what)


def required(value: Array, holds: Array, error: Exception) -> Array:
    """`value`, whose use raises an error like this one unless `holds`."""
    from ._rewrite import failures

    return failures.required(value, holds, error)


def called_back(func: Func, /, *args: Any, **kwargs: Any) -> Any:
    """A call that NumPy itself makes when the program runs, since it has no traced form."""
    from ._rewrite import fallback

    return fallback.call(func, args, kwargs)


def note_library_call(name: str) -> None:
    """Notes that the program calls a library at this line, which has no derivative."""
    from ._rewrite.state import thread

    if thread.trace:
        thread.trace.memo.setdefault("library calls", {}).setdefault(name, users_place())


def as_key(x: _core.TracedArray) -> Array:
    """The number that a scalar stands for in a dict or a set."""
    if not x._is_scalar:
        raise TypeError("unhashable type: 'numpy.ndarray'")
    if (known := needed(x, is_key=True)) is None:
        raise needs_value("a key must be known when compiling, but is traced.", x, "")
    return known.item()
