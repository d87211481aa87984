"""Compiled functions. Calls on the CPU that hit the cache never come here."""

import contextlib
import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self, overload

import numpy as np

from . import _core, _devices
from ._conversion import is_numbers, numbers
from ._parameters import Args, Kwargs, Parameters
from ._refusals import refusal
from ._retracing import Retracing
from ._rewrite import Lessons, Purpose, isolation, nesting, thread, tracing
from ._rewrite.state import Trace
from ._statics import freeze
from ._types import Func, Names, Numbers, Tree
from .error import DeviceError, ShapeDtypeError, TraceError

# A list that a loop of unknown length appends to holds up to this many numbers.
MAX_ROOM = 2**28


class _Caching(threading.local):
    # Inside a custom_jvp rule, traces have fewer orders of derivatives than they would outside.
    suspended = False

    def __reduce__(self) -> str:
        return "caching"


caching = _Caching()

leaves_of, opened = tracing.numbers_in, tracing.opened


def copied(arguments: dict[Any, Tree]) -> dict[Any, Tree]:
    """Arguments from the trace outside, as the current one may assign into them."""
    leaves, structure = _core.flatten([*arguments.values()])
    is_array = [isinstance(leaf, _core.TracedArray) and not leaf._is_scalar for leaf in leaves]
    leaves = [_core.copy(x) if mutable else x for x, mutable in zip(leaves, is_array, strict=True)]
    return dict(zip(arguments, structure.unflatten(leaves), strict=True))


def name_of(func: Func) -> str:
    return str(getattr(func, "__name__", type(func).__name__))


class Function(_core.Dispatcher):
    """A compiled function; see `compile`. It is traced once for each kind of arguments."""

    name: str
    return_names: Sequence[str] | None
    _func: Func
    _parameters: Parameters
    _purpose: Purpose
    _lessons: Lessons
    _retracing: Retracing

    def __new__(cls, func: Func, parameters: Parameters, name: str) -> Self:
        is_cuda = parameters.device == "cuda"
        statics = [*parameters.static_positions], [*parameters.static_keywords]
        self = super().__new__(cls, parameters.keywords, *statics, is_cuda)
        self._func, self._parameters, self._lessons = func, parameters, Lessons()
        self._purpose = Purpose(destination=("run on a GPU", DeviceError) if is_cuda else None)
        self.name, self.return_names, self._retracing = name, None, Retracing()
        vars(self).update(__name__=name, __qualname__=name, __signature__=parameters.signature)
        return self

    @property
    def arg_names(self) -> list[str]:
        """The names of the parameters."""
        return self._parameters.names

    def lower(self, /, *args: Any, **kwargs: Any) -> "Lowered":
        """This function, specialised to arguments like these."""
        return _lowered(self, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Function | Method":
        return self if instance is None else Method(self, instance)

    def __repr__(self) -> str:
        return f"<compiled function {self.name}({', '.join(self.arg_names)})>"

    def __reduce__(self) -> Any:
        from ._pickling import reduce

        return reduce(self)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Function":
        from ._pickling import copied_with

        return copied_with(self, memo)

    def _check_device(self) -> None:
        """Precedes each call of a function for the GPU."""
        _devices.check_available(self._parameters.device)

    def _call_in_trace(self, /, *args: Any, **kwargs: Any) -> Any:
        if thread.trace is None:
            return isolation.modelled(lambda: self._call_in_trace(*args, **kwargs))
        if self._parameters.device == "cuda":
            _devices.check_caller(self.name)
        args, kwargs = self._parameters.normalised(args, kwargs)
        return nesting.call(self._func, self._parameters, args, kwargs, not caching.suspended)

    def _specialise(self, args: Args, kwargs: Kwargs) -> _core.Specialisation:
        if self._parameters.device == "cuda":
            traced, merge = self._parameters.partition(args, kwargs)
            args, kwargs = merge({place: _devices.stand_ins(x) for place, x in traced.items()})

        def run(trace: Trace) -> tuple[_core.Specialisation, Callable[[], Any]]:
            made = tracing.specialised(trace, self._func, self._parameters, args, kwargs)
            return made, trace.outside.traits

        with _devices.tracing_for(self._parameters.device):
            made, traits = tracing.traced(run, self._purpose, self._lessons)
        obstacle = self._lessons.obstacle if self._lessons.assumed else ""
        self._retracing.notice(self.name, (self._parameters, args, kwargs), traits, obstacle)
        return made

    def _unsteady(self) -> Exception:
        """The error for a trace whose guards fail as soon as it has ended."""
        return refusal(
            f"something that {self.name} reads has changed while it was traced, or is made anew"
            " each time that it is read.\n"
            "Keep what changes in arrays, lists, dicts or your own objects."
        )

    def _explain(self, /, *args: Any, **kwargs: Any) -> Any:
        """Makes a call again whose check has failed, with more room and a trace that says why."""
        if "_careful" not in vars(self):
            parameters = dataclasses.replace(self._parameters, device="cpu")
            room = 16 * self._purpose.room
            vars(self)["_careful"] = careful(self._func, parameters, self.name, room)
        if self._parameters.device == "cuda":
            args, kwargs = _devices.on_host((args, kwargs))
        return vars(self)["_careful"](*args, **kwargs)


def careful(func: Func, parameters: Parameters, name: str, room: int = Purpose.room) -> Function:
    function = Function(func, parameters, name)
    function._purpose = Purpose(is_careful=True, room=room, is_last=room >= MAX_ROOM)
    return function


class Method(functools.partial[Any]):
    """A compiled function that was reached through an instance."""

    func: Function

    @property
    def _parameters(self) -> Parameters:
        return self.func._parameters.bound()

    @property
    def __signature__(self) -> inspect.Signature:
        return self._parameters.signature

    @property
    def arg_names(self) -> list[str]:
        return self._parameters.names

    def lower(self, /, *args: Any, **kwargs: Any) -> "Lowered":
        return Function(self, self._parameters, self.func.name).lower(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name not in ("name", "return_names", "__name__"):
            raise AttributeError(f"a compiled method has no attribute {name!r}")
        return getattr(self.func, name)

    def __reduce__(self) -> Any:
        return Method, (self.func, *self.args)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Method) and other.func is self.func and other.args[0] is self.args[0]
        )

    def __hash__(self) -> int:
        return hash((self.func, id(self.args[0])))


class Lowered(Function):
    """One specialisation of a function. It takes the same arguments, and `str` gives its IR.

    `op_count` is its arithmetic operations, with a loop's body counted once.
    """

    _example: tuple[Args, Kwargs]
    _only: tuple[Any, _core.Specialisation] | None = None
    # The form that a trace calls, if the other gives results that share memory.
    _inner: _core.Specialisation | None = None
    _text: str
    op_count: int

    def __str__(self) -> str:
        return self._text

    def __reduce__(self) -> Any:
        from ._saving import decode_for, encode

        return decode_for, (self._parameters.device, encode(self, (), {}))

    def _specialise(self, args: Args, kwargs: Kwargs) -> _core.Specialisation:
        traced, merge = self._parameters.partition(args, kwargs)
        leaves, structure = _core.flatten([*map(_devices.stand_ins, traced.values())])
        types = [(np.shape(x), numbers(x).dtype) if is_numbers(x) else None for x in leaves]
        orders = [keys for cls, _, keys, _ in structure._nodes() if cls is dict]
        kind = structure, orders, types, freeze(merge(dict.fromkeys(traced)))
        if self._only is None:
            self._only = kind, super()._specialise(args, kwargs)
        if self._only[0] != kind:
            raise self._unsteady()
        return self._only[1]

    def _unsteady(self) -> Exception:
        return ShapeDtypeError(
            f"{self.name} was lowered for other shapes, dtypes or static values than these"
        )

    def _call_in_trace(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._parameters.device == "cuda":
            _devices.check_caller(self.name)
        args, kwargs = self._parameters.normalised(args, kwargs)
        only, traced = self._specialise(args, kwargs), self._parameters.partition(args, kwargs)[0]
        only = self._inner or only
        leaves = [x for x in _core.flatten([*traced.values()])[0] if is_numbers(x)]
        if only.plan or len(only.program.specs()[0]) > len(leaves):
            raise refusal(
                f"{self.name} was lowered, and has writes or effects that another function cannot"
                " take over.\nCall the function that it was lowered from."
            )
        return only.program(leaves)


def _lowered(source: Function, args: Args, kwargs: Kwargs) -> Lowered:
    if isinstance(source, Lowered):
        source._specialise(*source._parameters.normalised(args, kwargs))
        return source
    lowered = Lowered(source._func, source._parameters, source.name)
    lowered._purpose = dataclasses.replace(lowered._purpose, is_snapshot=True)
    lowered._example, lowered.return_names = (args, kwargs), source.return_names
    args, kwargs = source._parameters.normalised(args, kwargs)
    only = lowered._specialise(args, kwargs)
    if only.plan:
        inner = Function(source._func, source._parameters, source.name)
        inner._purpose = Purpose(is_snapshot=True, destination=("taken over", TraceError))
        with contextlib.suppress(TraceError):
            lowered._inner = inner._specialise(args, kwargs)
    lowered._text, lowered.op_count = only.program.describe()
    return lowered


@overload
def compile(func: Func, **options: Any) -> Function: ...
@overload
def compile(func: None = None, **options: Any) -> Callable[[Func], Function]: ...
def compile(  # type: ignore[misc]
    func: Func | None = None,
    *,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    return_names: Sequence[str] | None = None,
    name: str | None = None,
    device: str | None = None,
    kind: str | None = None,
    jit: bool | None = None,
    buffered: bool | None = None,
) -> Function | Callable[[Func], Function]:
    """Compiles a NumPy function, or a method, to machine code.

    A call means what calling `func` means: it sees globals and attributes as they are then, and
    its writes, prints and random draws happen. `func` is traced once for each tree structure, set
    of shapes and dtypes, and set of static values. With `device="cuda"` it
    runs on the GPU, and so do its transforms. The default is `"cpu"`, or the device of a `func`
    that is compiled already. `kind`, `jit` and `buffered` are accepted for programs written for
    Archimedes, and change nothing.
    """
    if device is not None:
        _devices.check_name(device)

    def decorate(func: Func) -> Function:
        parameters = Parameters.of(func, static_argnums, static_argnames)
        if device is not None:
            parameters = dataclasses.replace(parameters, device=device)
        function = Function(func, parameters, name or name_of(func))
        function.return_names = return_names or getattr(func, "return_names", None)
        kept = ("__module__", "__doc__", "__qualname__")
        functools.update_wrapper(function, func, assigned=kept, updated=())
        return function

    return decorate if func is None else decorate(func)


def staged(body: Func, *args: Tree) -> Tree:
    """`body(*args)`, in the open trace or else compiled and run."""
    if thread.trace:
        return body(*args)
    return Function(body, Parameters.of(body), "the function")(*args)
