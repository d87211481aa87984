"""Compiled functions. Calls on the CPU that hit the cache never come here."""

import dataclasses
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, overload

import numpy as np

from . import _core, _devices
from ._conversion import is_numbers
from ._parameters import Args, Kwargs, Parameters
from ._refusals import boundary, refusal
from ._retracing import Retracing
from ._statics import freeze
from ._types import Func, Names, Numbers, Tree
from .error import ShapeDtypeError

# A function keeps this many traces, and then drops the oldest.
MAX_PROGRAMS = 512


class _Caching(threading.local):
    # Inside a custom_jvp rule, traces have fewer orders of derivatives than they would outside.
    suspended = False

    def __reduce__(self) -> str:
        return "caching"


caching = _Caching()


def leaves_of(tree: Tree, what: str, advice: str = "") -> tuple[list[Any], _core.TreeDef]:
    """Flattens a tree whose leaves must all be numbers."""
    leaves, structure = _core.flatten(tree)
    for leaf in leaves:
        if not is_numbers(leaf):
            if dataclasses.is_dataclass(leaf):
                advice = f"Decorate {type(leaf).__name__} with @ab.struct. {advice}"
            raise refusal(f"{what} holds a {type(leaf).__name__}, which is not an array.\n{advice}")
    return leaves, structure


def opened(node: Tree) -> tuple[list[Tree], _core.TreeDef]:
    """A node's parts, in the order of their leaves, and what puts them together."""
    visits = iter([False])
    return _core.flatten(node, lambda _: next(visits, True))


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
    # Per key, the `self` that it names by its address.
    _receivers: dict[Hashable, object]
    _retracing: Retracing

    def __new__(cls, func: Func, parameters: Parameters, name: str) -> Self:
        keywords = parameters.keywords
        statics = [*parameters.static_positions], [*parameters.static_keywords]
        self = super().__new__(
            cls, keywords, *statics, parameters.has_receiver, parameters.device == "cuda"
        )
        self._func, self._parameters, self._receivers = func, parameters, {}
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
        """Precedes each call of a function for the card."""
        if _core.is_tracing():
            _devices.check_caller(self.name)
        else:
            _devices.check_available(self._parameters.device)

    def _specialise(self, key: Hashable, args: Args, kwargs: Kwargs, bound: bool) -> _core.Program:
        program = self._trace(args, kwargs, bound)
        if program.is_closed and not caching.suspended:
            if bound:
                self._watch(key, args[0])
            self._programs[key] = program
            if len(self._programs) > MAX_PROGRAMS:
                self._forget([*self._programs][0])
            self._retracing.notice(self.name, (self._parameters, args, kwargs, bound))
        return program

    def _watch(self, key: Hashable, receiver: object) -> None:
        """Keeps another object from being taken for `receiver`, once that has gone."""
        try:
            self._receivers[key] = weakref.ref(receiver, lambda _: self._forget(key))
        except TypeError:
            self._receivers[key] = receiver

    def _forget(self, key: Hashable) -> None:
        self._programs.pop(key, None)
        self._receivers.pop(key, None)

    def _partition(self, args: Args, kwargs: Kwargs, bound: bool) -> tuple[dict[Any, Tree], Func]:
        traced, merge = self._parameters.partition(args, kwargs, bound)
        if self._parameters.device == "cuda":
            traced = {place: _devices.stand_ins(tree) for place, tree in traced.items()}
        return traced, merge

    def _trace(self, args: Args, kwargs: Kwargs, bound: bool) -> _core.Program:
        traced, merge = self._partition(args, kwargs, bound)
        names = {k: k if isinstance(k, str) else self._parameters.name(k) for k in traced}
        parts = {
            place: leaves_of(
                traced[place],
                f"the argument `{name}`",
                f"List `{name}` in static_argnames, or use ab.field(static=True) in a struct.",
            )
            for place, name in names.items()
        }

        def body(stand_ins: list[_core.TracedArray]) -> tuple[list[Any], _core.TreeDef]:
            rest, changed = iter(stand_ins), {}
            for place, (leaves, structure) in parts.items():
                own = [next(rest) for _ in leaves]
                for stand_in in own:
                    _core.label(stand_in, names[place])
                changed[place] = structure.unflatten(own)
            args, kwargs = merge(changed)
            return leaves_of(self._func(*args, **kwargs), f"the result of {self.name}")

        with boundary(), _devices.tracing_for(self._parameters.device):
            return _core.Program([leaf for leaves, _ in parts.values() for leaf in leaves], body)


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

    _source: Function
    _example: tuple[Args, Kwargs]
    _kind: Hashable = None
    _text: str
    op_count: int

    def __str__(self) -> str:
        return self._text

    def __reduce__(self) -> Any:
        from ._saving import decode_for, encode

        return decode_for, (self._parameters.device, encode(self, (), {}))

    def _trace(self, args: Args, kwargs: Kwargs, bound: bool) -> _core.Program:
        traced, merge = self._partition(args, kwargs, bound)
        leaves, structure = _core.flatten([*traced.values()])
        program = self._source._program(*args, **kwargs)
        types = [(np.shape(leaf), _core.as_traced(leaf).dtype) for leaf in leaves]
        static_args, static_kwargs = merge(dict.fromkeys(traced))
        statics = freeze((static_args[bound:], static_kwargs))
        kind = (structure, tuple(types), statics, id(args[0]) if bound else None)
        if self._kind not in (None, kind):
            raise ShapeDtypeError(
                f"{self.name} was lowered for other shapes, dtypes or static values than these"
            )
        self._kind = kind
        return program


def _lowered(source: Function, args: Args, kwargs: Kwargs) -> Lowered:
    lowered = Lowered(source._func, source._parameters, source.name)
    lowered._source, lowered.return_names = source, source.return_names
    lowered._example = args, kwargs
    lowered._text, lowered.op_count = lowered._program(*args, **kwargs).describe()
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

    `func` is traced once for each tree structure, set of shapes and dtypes, and set of static
    values. What else it reads, such as globals, is fixed at that moment. With `device="cuda"` it
    runs on the card, and so do its transforms. The default is `"cpu"`, or the device of a `func`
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


def program_of(
    func: Func, parameters: Parameters, name: str, args: Args, kwargs: Kwargs
) -> _core.Program:
    """One trace, which no cache keeps."""
    return Function(func, parameters, name)._trace(args, kwargs, False)


def staged(body: Callable[[], Tree]) -> Tree:
    """`body()`, in the open trace or else compiled and run."""
    return body() if _core.is_tracing() else Function(body, Parameters.of(body), "the function")()
