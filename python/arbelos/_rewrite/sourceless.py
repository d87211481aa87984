"""Functions that have no source, as those of `exec` and of an old prompt do.

Such a function runs as it is. What it reads through its globals, its cells and its arguments is
wrapped in a `Proxy`, so that reads are guarded and what it calls is rewritten. Its own `if` and
`while` cannot be reached, and so must not test a traced value.
"""

import dis
import enum
import functools
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from .. import _core, _refusals
from .._core import TracedArray
from .._refusals import refusal
from .._types import Func
from . import access, calls, failures, lists, objects, operators, source
from .journal import CONTAINERS, Cell
from .state import current, thread
from .values import UNBOUND, Placeholder

_ADVICE = "Define it in a file or in a notebook's cell."


class Proxy:
    """An object that passes each use of itself to the hook for that use."""

    __slots__ = ("_ab_value",)
    # An array leaves its operators to those of the proxy.
    __array_ufunc__ = None

    def __init__(self, value: Any) -> None:
        object.__setattr__(self, "_ab_value", value)

    def __getattribute__(self, name: str) -> Any:
        value = object.__getattribute__(self, "_ab_value")
        if name == "_ab_value" or thread.trace is None:
            return value if name == "_ab_value" else getattr(value, name)
        return wrapped(access.attribute(value, name))

    def __hash__(self) -> int:
        return hash(self._ab_value)


def _forwarded(name: str, hook: Func) -> None:
    def method(self: Proxy, /, *args: Any, **kwargs: Any) -> Any:
        if thread.trace is None:
            return getattr(self._ab_value, name)(*unwrapped(args), **unwrapped(kwargs))
        return wrapped(hook(self._ab_value, *unwrapped(args), **unwrapped(kwargs)))

    setattr(Proxy, name, method)


def _is_wrapped(value: Any) -> bool:
    if isinstance(value, type):
        return (
            value is type
            or objects.is_users(value)
            and not issubclass(value, BaseException | enum.Enum)
        )
    if isinstance(value, Placeholder | TracedArray | enum.Enum) or type(value) is Proxy:
        return False
    is_holder = isinstance(value, (ModuleType, *CONTAINERS)) or objects.is_plain(value)
    return (
        is_holder
        or value is np.r_
        or value is np.c_
        or callable(value)
        or objects.is_generator(value)
        or id(value) in current().outside.refs
    )


def wrapped(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [*map(wrapped, value)])
    if not _is_wrapped(value):
        return value
    # One object has one proxy, so that `is` gives its answer.
    return current().memo.setdefault(("proxy", id(value)), Proxy(value))


def unwrapped(value: Any) -> Any:
    cls = type(value)
    if cls is Proxy:
        return value._ab_value
    if isinstance(value, tuple):
        return tuple.__new__(cls, [*map(unwrapped, value)])
    if cls is list or cls is dict:
        parts = [*map(unwrapped, value if cls is list else value.values())]
        if any(
            a is not b for a, b in zip(parts, value if cls is list else value.values(), strict=True)
        ):
            return parts if cls is list else dict(zip(value, parts, strict=True))
    if hasattr(cls, "__next__") and thread.trace and id(value) not in current().outside.refs:
        return current().new(map(unwrapped, value))
    return value


def _reflected(hook: Func) -> Func:
    return lambda a, b: hook(b, a)


_forwarded("__call__", lambda func, /, *args, **kwargs: calls.callee(func)(*args, **kwargs))
_forwarded("__setattr__", lambda obj, name, value: access.set_attribute(value, obj, name))
_forwarded("__getitem__", lambda obj, key: access.item(obj, key))
_forwarded("__setitem__", lambda obj, key, value: access.set_item(value, obj, key))
_forwarded("__delitem__", lambda obj, key: access.set_item(UNBOUND, obj, key))
_forwarded("__iter__", lambda obj: map(wrapped, lists.iterate(obj)))
_forwarded("__len__", lambda obj: lists.length(obj))
_forwarded("__bool__", lambda obj: bool(operators.truth(obj)))
_forwarded("__contains__", lambda obj, value: operators.on_in(value, obj))
_forwarded("__array__", lambda obj, *args, **kwargs: np.asarray(obj, *args))
for _name in "__enter__ __exit__ __next__ __float__ __int__ __index__ __str__ __repr__".split():
    _forwarded(
        _name,
        functools.partial(lambda name, obj, *args: calls.callee(getattr(obj, name))(*args), _name),
    )


def install() -> None:
    """Gives a proxy its operators."""
    for name, hook in operators.HOOKS.items():
        name = name.removeprefix("on_")
        if (
            hasattr(int, f"__{name.removeprefix('i')}__")
            or hasattr(int, f"__{name}__")
            or "matmul" in name
        ):
            _forwarded(f"__{name}__", hook)
            _forwarded(f"__r{name}__", _reflected(hook))


class Globals(dict[str, Any]):
    """The globals of such a function, which are read when it reads them."""

    def __init__(self, hooks: Any) -> None:
        self.hooks = hooks
        importer = lambda *args: wrapped(__import__(*args)) if thread.trace else __import__(*args)  # noqa: E731
        super().__init__(
            __name__=hooks.scope.get("__name__"), __builtins__={"__import__": importer}
        )

    def __missing__(self, name: str) -> Any:
        if thread.trace is None:
            return eval(name, self.hooks.scope)
        return wrapped(self.hooks.load(name))


@functools.lru_cache(256)
def _survey(code: CodeType) -> tuple[str | None, bool, bool]:
    """An outside name that the code assigns, whether it has a `try`, and whether it uses `is
    True`."""
    stored, handlers, tests_flag = None, 0, False
    for each in [code, *source.nested(code)]:
        all_ = [*dis.get_instructions(each)]
        for before, one in zip(all_, all_[1:], strict=False):
            is_cell = (
                one.opname in ("STORE_DEREF", "DELETE_DEREF") and one.argval in code.co_freevars
            )
            stored = (
                one.argval if is_cell or one.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") else stored
            )
            handlers += (one.opname == "PUSH_EXC_INFO") - (one.opname == "WITH_EXCEPT_START")
            tests_flag |= one.opname == "IS_OP" and isinstance(before.argval, bool)
    return stored, handlers > 0, tests_flag


def prepared(func: FunctionType, hooks: Any, defaults: Any, named: Any) -> Func:
    code, scope = func.__code__, func.__globals__
    stored, has_try, tests_flag = _survey(code)
    scope = scope if isinstance(scope, Globals) else Globals(hooks)

    def refuse(what: str) -> Exception:
        return refusal(f"{func.__name__} has no source, and {what}.\n{_ADVICE}")

    def call(*args: Any, **kwargs: Any) -> Any:
        if stored:
            raise refuse(f"assigns to `{stored}` outside itself")
        leaves = _core.flatten((args, kwargs))[0] if tests_flag else ()
        if any(isinstance(x, TracedArray) and x.dtype == bool and not x.ndim for x in leaves):
            raise refuse("tests with `is` where it is given a traced flag")
        values = (
            hooks.load(name) if Cell(cell).get() is not UNBOUND else UNBOUND
            for name, cell in hooks.cells.items()
        )
        cells = [
            CellType() if x is UNBOUND else CellType(x if name == "__class__" else wrapped(x))
            for name, x in zip(hooks.cells, values, strict=True)
        ]
        made = FunctionType(code, scope, func.__name__, wrapped(defaults), tuple(cells))
        made.__kwdefaults__ = named and {name: wrapped(value) for name, value in named.items()}
        site = _core.enter_site(_core.site_of(code.co_filename, code.co_firstlineno))
        mark, count = _core.mark(), _refusals.count()
        try:
            result = made(
                *map(wrapped, args), **{name: wrapped(value) for name, value in kwargs.items()}
            )
        finally:
            _core.enter_site(site)
        if has_try and (_refusals.count() > count or any(failures.classes(mark))):
            raise refuse("has a `try` around code whose errors depend on traced values")
        return unwrapped(result)

    return call
