"""Values as rewritten code holds them, and as code that is not rewritten needs them."""

import collections
import functools
import numbers
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from .. import _core
from .._complex.pair import Complex, is_complex, lifted
from .._concrete import needed
from .._conversion import has_traced, refuse_labelled
from .._core import TracedArray
from .._masks import Picked
from .._refusals import needs_value, refusal
from .._types import Array, Func
from . import (
    branches,
    calls,
    lists,
    objects,
    operators,
)
from .journal import CONTAINERS
from .state import current, thread
from .values import Placeholder, Remote, Text

NUMERIC = TracedArray, Picked, Complex, np.ndarray, np.generic, numbers.Number
STRING_METHODS = (
    "format join strip lstrip rstrip upper lower ljust rjust center replace zfill".split()
)


class Unknown(Exception):
    def __init__(self, value: Any) -> None:
        self.value = value


def python_type(value: Any) -> type:
    """The class that a value has when the function is run as plain Python."""
    if isinstance(value, TracedArray):
        if not value._is_scalar:
            return np.ndarray
        return type(value.dtype.type(0).item()) if _core.is_weak(value) else value.dtype.type
    if isinstance(value, Complex):
        return value.python_type
    if isinstance(value, Text | Picked):
        return str if isinstance(value, Text) else np.ndarray
    if isinstance(value, Remote) and value._is_value:
        return value._class()  # type: ignore[no-any-return]
    if isinstance(value, Placeholder):
        raise value.error()
    return type(value)


def is_whole(value: Any) -> bool:
    if isinstance(value, TracedArray):
        return value.ndim == 0 and value.dtype.kind in "iub"
    return isinstance(value, int | np.integer | np.bool_)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | collections.deque):
        for part in value:
            yield from leaves(part)
    else:
        yield value


def _like(container: Any, parts: list[Any]) -> Any:
    return parts if isinstance(container, list) else tuple.__new__(type(container), parts)


def plain(value: Any, keeps_lists: bool = False) -> Any:
    """A value without placeholders. A list that has them becomes an array, unless it
    `keeps_lists`."""
    cls = type(value)
    if cls in operators.NUMBERS:
        return value
    if isinstance(value, Placeholder):
        is_kept = isinstance(value, Text | Remote)
        return value if is_kept else plain(branches.narrowed(value), keeps_lists)
    if cls is list and lists.is_unsettled(value):
        if not keeps_lists:
            return lists.as_array(value)
        value = lists.settled(value)
    if cls is list or cls is tuple or isinstance(value, tuple) and hasattr(cls, "_fields"):
        parts = [plain(part, keeps_lists) for part in value]
        return (
            value if all(a is b for a, b in zip(parts, value, strict=True)) else _like(value, parts)
        )
    if cls is dict:
        found = {key: plain(part, keeps_lists) for key, part in lists.settled(value).items()}
        return value if all(found[key] is value[key] for key in value) else found
    return lists.settled(value) if isinstance(value, CONTAINERS) else value


def wrapped(func: Any, gives_real: bool = False) -> Any:
    """A function of the user's, as a library may call it. Anything else stays as it is."""
    inner = func.__func__ if isinstance(func, MethodType) else func
    is_users = (
        isinstance(inner, FunctionType) and objects.package_of(inner) not in objects.LIBRARIES
    )
    is_hooked = not gives_real and callable(func) and not isinstance(func, type)
    if not (
        is_users
        or is_hooked
        or isinstance(func, functools.partial | _core.Dispatcher)
        or operators.special(func, "__call__")
    ):
        return func

    def call(*args: Any, **kwargs: Any) -> Any:
        if thread.trace is None:
            return func(*args, **kwargs)
        result = calls.callee(func)(*adopted(args), **kwargs)
        return (
            real(result, "the result of a function that a library calls") if gives_real else result
        )

    vars(call)["__wrapped__"] = func
    return call


def thawed(
    value: Any,
    copies: list[tuple[TracedArray, Array]],
    read: Func = _core.known,
    is_for_library: bool = True,
) -> Any:
    def inner(part: Any) -> Any:
        return thawed(part, copies, read, is_for_library)

    cls = type(value)
    if cls is TracedArray:
        known = read(value)
        if known is None:
            raise Unknown(value)
        if value._is_scalar:
            return known.item() if _core.is_weak(value) else known[()]
        same = next((copy for original, copy in copies if original is value), None)
        copies += [(value, known)] * (same is None)
        return known if same is None else same
    if cls in (float, int, str, bool, type(None), type):
        return value
    if isinstance(value, Remote):
        raise Unknown(value)
    if cls is Complex:
        if (known := value.known()) is None:
            raise Unknown(value.traced_part())
        same = next((copy for original, copy in copies if original is value), None)
        copies += [(value, known)] * (same is None and not value._is_scalar)
        return known if same is None else same
    if isinstance(value, Text) and read is needed:
        return value.render([np.asarray(inner(leaf)) for leaf in value.leaves])
    if isinstance(value, Picked | Text):
        raise Unknown(value._extent if isinstance(value, Picked) else value.leaves[0])
    if isinstance(value, tuple | list):
        return _like(value, [inner(part) for part in value])
    if cls is dict:
        return {key: inner(part) for key, part in value.items()}
    if cls is slice:
        return slice(*inner((value.start, value.stop, value.step)))
    if isinstance(value, CONTAINERS) and (found := objects.opened(value)):
        return found[0].make([inner(part) for part in found[1]])
    refuse_labelled(value)
    if objects.is_generator(value) and not current().is_fresh(value, current().frames[-1]):
        raise refusal(
            "a library would draw from this generator once, and not at each call.\n"
            "Call the generator's own methods."
        )
    if method := operators.special(value, "__array__"):
        return inner(method())
    if hasattr(cls, "__next__"):
        return iter([inner(part) for part in lists.iterate(value)])
    if objects.is_plain(value) and not callable(value) and (found := objects.opened(value)):
        return found[0].make([inner(part) for part in found[1]])
    return wrapped(value, gives_real=True) if is_for_library else value


def real(value: Any, what: str, is_for_library: bool = True) -> Any:
    """A value as plain Python would have it, which must be known."""
    try:
        return thawed(plain(value), [], needed, is_for_library)
    except Unknown as unknown:
        if isinstance(unknown.value, Remote):
            raise unknown.value.error() from None
        raise needs_value(
            f"{what} must be known when compiling, but is traced.", unknown.value, ""
        ) from None


def adopted(value: Any, is_deep: bool = True) -> Any:
    """What a library has made, as rewritten code holds it."""
    cls = type(value)
    if cls is TracedArray:
        return _core.folded(value)
    if cls is np.ndarray and objects.is_supported(value.dtype):
        made = _core.copy(value)
        return made if value.flags.writeable else _core.broadcast_to(made, made.shape)
    if is_complex(value):
        if cls is not np.ndarray or value.flags.writeable:
            return lifted(value) if cls is np.ndarray else value
        return lifted(value).map(lambda x: _core.broadcast_to(x, x.shape))
    if cls is np.ndarray and has_traced(value):
        return _core.copy(value)
    if value is None or isinstance(value, int | float | str | np.generic | type | Placeholder):
        return value
    trace = current()
    if id(value) in trace.births or id(value) in trace.outside.refs:
        return value
    if isinstance(value, tuple):
        parts = [adopted(part) for part in value] if is_deep else value
        return (
            value
            if all(a is b for a, b in zip(parts, value, strict=True))
            else _like(value, [*parts])
        )
    # An object that is neither from outside nor known to be new was held by what the call was
    # given.
    if isinstance(value, FunctionType | MethodType) or objects.is_plain(value) and not is_deep:
        return value
    trace.new(value)
    if is_deep and (cls is list or cls is dict):
        for key in range(len(value)) if cls is list else value:
            value[key] = adopted(value[key])
    return value


def borrowed(value: Any) -> Any:
    """An attribute of a library's object. A write to a copy of an array would be lost."""
    if type(value) is np.ndarray and objects.is_supported(value.dtype):
        current().has_borrowed = True
        return _core.broadcast_to(_core.copy(value), value.shape)
    if type(value) is tuple:
        return tuple(map(borrowed, value))
    return value
