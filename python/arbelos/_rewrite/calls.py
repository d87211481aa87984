"""What runs in place of each thing that rewritten code calls."""

import contextlib
import dataclasses
import enum
import functools
import gc
import inspect
import random
import weakref
from collections.abc import Callable, Iterator
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from .. import _core
from .._conversion import refuse_labelled
from .._core import TracedArray
from .._refusals import refusal
from .._types import Func
from . import (
    access,
    branches,
    checkpoints,
    conversions,
    draws,
    effects,
    lists,
    natives,
    objects,
    operators,
    source,
    sourceless,
    statements,
    text,
)
from .journal import CONTAINERS
from .state import current, thread
from .values import Choice, Placeholder, Remote

# By the identity of a function of a library, what stands for it. `replaces` fills this.
TABLE: dict[int, Func] = {}
# Those functions, so that their addresses are not reused.
_KEPT: list[Any] = []

# By the identity of a function's code, its rewritten form, or `None` if it has no source.
_REWRITTEN: dict[int, CodeType | None] = {}
# The code of the functions that rewritten code defines. Their cells are not from outside.
_INNER: set[int] = set()

_TOUCH_THE_WORLD = """load save savez savez_compressed savetxt loadtxt genfromtxt fromfile memmap
    loadmat savemat seterr set_printoptions printoptions dump open input eval exec globals locals id
    breakpoint __import__ exit quit help SeedSequence""".split()


def replaces(*originals: Any) -> Callable[[Func], Func]:
    def enter(func: Func) -> Func:
        TABLE.update({id(original): func for original in originals})
        _KEPT.extend(originals)
        return func

    return enter


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Syntax trees have no cycles, but their many nodes can set off a full collection."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _rewritten(func: FunctionType) -> CodeType | None:
    code = func.__code__
    if id(code) not in _REWRITTEN:
        with _uncollected():
            node = source.definition(func)
            new = _REWRITTEN[id(code)] = statements.rewritten(node, code) if node else None
            del node
        inner = {id(each) for each in source.nested(new)} if new else set()
        _INNER.update(inner)
        weakref.finalize(code, _forget, id(code), inner).atexit = False
    return _REWRITTEN[id(code)]


def _forget(key: int, inner: set[int]) -> None:
    _REWRITTEN.pop(key, None)
    _INNER.difference_update(inner)


def is_inner(func: Any) -> bool:
    """Whether traced code has defined a function."""
    is_function = isinstance(func, FunctionType)
    return is_function and (
        id(func.__code__) in _INNER or isinstance(func.__globals__, sourceless.Globals)
    )


def _function(func: FunctionType) -> Func:
    from .hooks import Hooks

    outside, defaults, named = current().outside, func.__defaults__, func.__kwdefaults__
    if not is_inner(func):
        name = func.__name__
        outside.slot(func, "attribute", "__code__", name).get()
        outside.cells.update({id(cell): cell for cell in func.__closure__ or ()})
        defaults = (
            defaults
            and outside.slot(func, "attribute", "__defaults__", f"the defaults of {name}").get()
        )
        named = (
            named
            and outside.slot(func, "attribute", "__kwdefaults__", f"the defaults of {name}").get()
        )
    code, hooks = _rewritten(func), Hooks(func)
    if code is None:
        return sourceless.prepared(func, hooks, defaults, named)
    cells = hooks.cells | {"_ab": CellType(hooks)}
    made = FunctionType(
        code,
        func.__globals__,
        func.__name__,
        defaults,
        (*map(cells.__getitem__, code.co_freevars),),
    )
    made.__kwdefaults__ = named
    if code.co_flags & inspect.CO_GENERATOR:
        return lambda *args, **kwargs: current().new(made(*args, **kwargs))
    return made


def _generated_init(init: FunctionType, obj: Any, *args: Any, **kwargs: Any) -> None:
    """The `__init__` that `dataclasses` writes, which has no source."""
    cls = next(base for base in type(obj).__mro__ if vars(base).get("__init__") is init)
    given = {*init.__code__.co_varnames[1 : 1 + len(args)], *kwargs}
    fields, later = dataclasses.fields(cls), []
    made = {
        x.name: callee(x.default_factory)()
        for x in fields
        if callable(x.default_factory) and x.name not in given
    }
    record = SimpleNamespace(__post_init__=lambda *args: later.append(args))
    init(
        record,
        *args,
        **kwargs,
        **{x.name: made[x.name] for x in fields if x.init and x.name in made},
    )
    is_frozen = vars(cls)["__dataclass_params__"].frozen
    for name, value in (vars(record) | made).items():
        if name != "__post_init__":
            value = value if name in given or name in made else current().outside.enter(value, name)
            access.store_field(obj, name, value) if is_frozen else access.set_attribute(
                value, obj, name
            )
    for args in later:
        callee(access.attribute(obj, "__post_init__"))(*args)


def _instance(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    new = cls.__new__
    if isinstance(new, FunctionType) and not objects.package_of(new).startswith("namedtuple_"):
        obj = callee(new)(cls, *args, **kwargs)
    elif issubclass(cls, tuple):
        return cls(*args, **kwargs)
    elif issubclass(cls, int | float | str):
        return natives.numeric(cls)(*args, **kwargs)
    else:
        obj = current().new(new(cls) if new is object.__new__ else new(cls, *args, **kwargs))
    if isinstance(obj, cls) and (cls.__init__ is not object.__init__ or args or kwargs):
        callee(cls.__init__)(obj, *args, **kwargs)
    return obj


def _class(cls: type) -> Func:
    package = objects.package_of(cls)
    if (
        issubclass(cls, random.Random)
        or package == "numpy"
        and cls.__name__ in ("Generator", "RandomState")
    ):
        return functools.partial(draws.created, cls)
    if cls is complex:
        return natives.numeric(cls)
    if issubclass(cls, enum.Enum):
        return lambda *args: cls(*conversions.real(args, "the value of an enum"))
    if objects.is_users(cls):
        return operators.special(cls, "__call__") or functools.partial(_instance, cls)
    if issubclass(cls, BaseException) or cls is SimpleNamespace:
        return lambda *args, **kwargs: current().new(cls(*args, **kwargs))
    if issubclass(cls, np.generic) and cls not in (np.generic, np.number):
        return lambda x=0: (
            natives.numeric(np.array)(x, cls)[()]
            if not operators.is_known(x)
            else natives.numeric(cls)(x)
        )
    return _of_library(cls, package)


def _of_library(func: Any, package: str) -> Func:
    name = getattr(func, "__qualname__", type(func).__name__)
    is_bits = isinstance(func, type) and package == "numpy" and hasattr(func, "random_raw")
    if (
        package not in objects.LIBRARIES - {"logging", "random", "warnings", "_warnings"}
        or name in _TOUCH_THE_WORLD
        and not hasattr(getattr(func, "__self__", None), "shape")
        or is_bits
    ):

        def refuse(*args: Any, **kwargs: Any) -> Any:
            if (is_bits or name == "SeedSequence") and any(
                x is not None for x in (*args, *kwargs.values())
            ):
                return natives.numeric(func)(*args, **kwargs)
            prefix = f"{package}." if package not in ("builtins", "None", "") else ""
            raise refusal(
                f"{prefix}{name} may give another result at each call, as a clock or a file does,"
                " and"
                " cannot be compiled.\nCall it outside and pass its result, keep that result with"
                " functools.cache, or use ab.callback."
            )

        return refuse
    if package == "arbelos":
        return natives.own(func)
    return natives.numeric(func) if package in objects.NUMERIC else natives.structural(func)


def _method(func: Func, receiver: Any) -> Func:
    """A method that is written in C."""
    name = func.__name__
    if isinstance(func, MethodWrapperType) and (
        found := TABLE.get(id(getattr(func.__objclass__, name)))
    ):
        return functools.partial(found, receiver)
    if isinstance(receiver, CONTAINERS):
        return lists.method(func)
    if isinstance(receiver, str) and name in ("format", "join"):
        gather = lambda x: [*lists.iterate(x)] if name == "join" else x  # noqa: E731
        return lambda *args, **kwargs: text.deferred(func, *map(gather, args), **kwargs)
    if isinstance(receiver, BaseException | SimpleNamespace) or name in ("__init__", "__new__"):
        return func
    if hasattr(type(receiver), "__next__") and name in ("send", "throw", "close", "__next__"):
        lists.elements(receiver)
        return func
    if isinstance(receiver, str | bytes | int | float | complex):
        return natives.numeric(func)
    cls = receiver if isinstance(receiver, type) else type(receiver)
    owner = next((base for base in cls.__mro__ if name in vars(base)), cls)
    return _of_library(func, objects.package_of(owner))


def _once_in_trace(func: Any, args: Any, kwargs: Any) -> Any:
    """A cached function of traced numbers, whose result holds until its frame ends."""
    trace, given = current(), [*args, *kwargs.values()]
    if not all(
        isinstance(x, str | None | int | float | np.generic) or getattr(x, "_is_scalar", False)
        for x in given
    ):
        return callee(func.__wrapped__)(*args, **kwargs)
    key = (
        "cached",
        id(func),
        *kwargs,
        *(x if type(x) is not TracedArray else (id(x),) for x in given),
    )
    if key not in trace.memo or trace.memo[key][0] not in trace.frames:
        trace.memo[key] = trace.frames[-1], callee(func.__wrapped__)(*args, **kwargs), func, given
    return trace.memo[key][1]


def _cached(func: Any) -> Func:
    """What `functools.cache` keeps is trusted not to change. It cannot keep traced values."""

    def call(*args: Any, **kwargs: Any) -> Any:
        parts = [*conversions.leaves([*args, *kwargs.values()])]
        is_plain = all(operators.is_known(x) and not objects.is_plain(x) for x in parts)
        if not is_plain or is_inner(func.__wrapped__):
            return _once_in_trace(func, args, kwargs)
        args, kwargs = conversions.real((args, kwargs), "an argument")
        trace, thread.trace = thread.trace, None
        try:
            result = _core.untraced(lambda: func(*args, **kwargs))
        finally:
            thread.trace = trace
        return (
            current().outside.enter(result)
            if isinstance(result, CONTAINERS)
            else conversions.borrowed(result)
        )

    return call


def _compiled(func: Func, /, *args: Any, **kwargs: Any) -> Any:
    checkpoints.checkpoint()
    return conversions.adopted(func(*args, **kwargs))


def _resolved(func: Any) -> Func:
    cls = type(func)
    if isinstance(func, type):
        return _class(func)
    if isinstance(func, functools._lru_cache_wrapper):
        return _cached(func)
    package = objects.package_of(func if cls is FunctionType or cls is BuiltinFunctionType else cls)
    if cls is FunctionType and package not in objects.LIBRARIES:
        if func.__name__ == "__init__" and "__create_fn__" in func.__code__.co_qualname:
            return functools.partial(_generated_init, func)
        return func if package.startswith("namedtuple_") else _function(func)
    inner = getattr(func, "__wrapped__", None) if cls is FunctionType else None
    if isinstance(inner, FunctionType) and objects.package_of(inner) not in objects.LIBRARIES:
        # A library's decorator would run the user's function as it is.
        dispatch = vars(func).get("dispatch", lambda cls: inner)
        return lambda *args, **kwargs: callee(dispatch(conversions.python_type([*args, None][0])))(
            *args, **kwargs
        )
    if isinstance(func, MethodDescriptorType | WrapperDescriptorType):
        if func.__objclass__ is np.ndarray:
            return lambda x, *args, **kwargs: callee(access.attribute(x, func.__name__))(
                *args, **kwargs
            )
        return lambda x, *args, **kwargs: callee(func.__get__(x))(*args, **kwargs)
    # The functions of scipy.fft are objects of uarray.
    if isinstance(func, np.ufunc) or package == "uarray":
        return natives.numeric(func)
    if isinstance(func, np.vectorize):
        from .numpy_forms import vectorized

        return functools.partial(vectorized, func)
    if isinstance(func, _core.Dispatcher):
        return functools.partial(_compiled, func)
    if package == "numba" and (
        inner := getattr(func, "py_func", None) or getattr(func, "ufunc", None)
    ):
        return callee(inner)
    if not callable(func):
        raise TypeError(f"{conversions.python_type(func).__name__!r} object is not callable")
    return _of_library(func, package)


def callee(func: Any) -> Func:
    """The function to call in place of `func`."""
    found = TABLE.get(id(func))
    if found is not None:
        return found
    trace, cls = current(), type(func)
    known = trace.memo.get(id(func))
    if known is not None:
        return known[1]  # type: ignore[no-any-return]
    if isinstance(func, Placeholder):
        if isinstance(func, Choice):
            return lambda *args, **kwargs: branches.spread(
                lambda f: callee(f)(*args, **kwargs), func
            )
        if isinstance(func, Remote):
            return func._call
        raise func.error()
    if isinstance(func, functools.partial):
        return functools.partial(callee(func.func), *func.args, **func.keywords)
    if text.is_logging(func):
        return functools.partial(effects.perform, "logging", func)
    receiver = (
        getattr(func, "__self__", None)
        if cls in (MethodType, BuiltinFunctionType, MethodWrapperType)
        else None
    )
    if receiver is not None and not isinstance(receiver, ModuleType):
        if objects.is_generator(receiver):
            return functools.partial(draws.draw, receiver, func.__name__)
        if cls is not MethodType:
            return _method(func, receiver)
        package = objects.package_of(func.__func__)
        if package in objects.NUMERIC | {"arbelos"} and isinstance(func.__func__, FunctionType):
            return _of_library(func, package)
        return functools.partial(callee(func.__func__), receiver)
    if (
        cls is not FunctionType
        and operators.special(func, "__call__")
        and not isinstance(func, type)
    ) and objects.package_of(cls) != "numba":
        return lambda *args, **kwargs: callee(objects.lookup(cls, "__call__"))(
            func, *args, **kwargs
        )
    refuse_labelled(func)
    found = _resolved(func)
    trace.memo[id(func)] = func, found
    return found


def invoke(func: Func, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function that the user has given to the library."""
    if type(func) is FunctionType and objects.package_of(func) == "arbelos":
        return func(*args, **kwargs)
    return callee(func if type(func) is FunctionType else current().outside.enter(func))(
        *args, **kwargs
    )
