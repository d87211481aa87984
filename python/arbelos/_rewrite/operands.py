"""The arguments of a library's function that runs when the program does.

The library gets copies of its arguments as they are at the call. A function of the user's among
them runs as plain Python, so it is traced once beforehand, to guard what it reads and to make sure
that it changes nothing.
"""

import copy
import dataclasses
import functools
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .. import _core
from .._conversion import refuse_labelled
from .._core import TracedArray
from .._refusals import refusal
from .._types import Array, Func
from . import calls, conversions, failures, objects, writes
from .exports import Builder, Exporter, Run
from .journal import CONTAINERS, Location, fields_of, items_of
from .outside import Slot
from .state import Diverged, Trace, current
from .values import Choice, Placeholder, Remote

_ATOMS = int, float, str, type, ModuleType, np.generic, Placeholder, TracedArray


@dataclasses.dataclass
class Trial(Run):
    """A run on made-up numbers while tracing, in which no function of the user's is called."""

    number: int = 0
    # Takes the position of a user's function and its plain form, and gives what stands for it.
    substitute: Func | None = None


def is_users_function(value: Any) -> bool:
    if isinstance(value, Placeholder):
        return False
    if isinstance(value, MethodType):
        return is_users_function(value.__func__) or objects.is_users(type(value.__self__))
    if isinstance(value, FunctionType):
        inner = getattr(value, "__wrapped__", None)
        return objects.package_of(value) not in objects.NUMERIC or is_users_function(inner)
    if isinstance(value, BuiltinFunctionType):
        receiver = value.__self__
        is_plain = receiver is None or isinstance(receiver, ModuleType)
        package = objects.package_of(value if is_plain else type(receiver))
        return package not in objects.NUMERIC or objects.is_generator(receiver)
    if isinstance(value, np.vectorize | functools.partial | _core.Dispatcher):
        return True
    is_known = objects.package_of(type(value)) in objects.NUMERIC | {"builtins", "arbelos"}
    return callable(value) and not isinstance(value, type) and not is_known


def reachable(value: Any, seen: dict[int, Any] | None = None) -> Iterator[Any]:
    """A real value, and all that it holds."""
    seen = {} if seen is None else seen
    if id(value) in seen or isinstance(value, _ATOMS):
        return
    seen[id(value)] = value
    yield value
    parts: list[Any] = []
    if isinstance(value, (tuple, *CONTAINERS)):
        parts += value if isinstance(value, tuple) else items_of(value).values
    elif isinstance(value, FunctionType):
        parts += [value.__defaults__, value.__kwdefaults__]
    elif isinstance(value, functools.partial):
        parts += [value.func, value.args, value.keywords]
    elif isinstance(value, MethodType):
        parts += [value.__func__, value.__self__]
    for part in [*parts, *fields_of(value).values()]:
        yield from reachable(part, seen)


def arrays_in(value: Any) -> list[Array]:
    return [each for each in reachable(value) if isinstance(each, np.ndarray)]


class Operands(Exporter):
    """Exports the arguments of the library's function `name`, and finds the user's functions."""

    def __init__(self, trace: Trace, name: str) -> None:
        super().__init__(trace, copies=True, holds=True)
        self.name = name
        self.functions: list[Any] = []
        # The traced arrays among the arguments, by the positions of their copies in `leaves`.
        self.originals: dict[int, TracedArray] = {}
        self.has_objects = False
        self.is_in_function = False

    def leaf(self, value: Array) -> Builder:
        if isinstance(value, TracedArray) and not value._is_scalar:
            self.originals[len(self.leaves)] = value
            value = _core.copy(value)
        return super().leaf(value)

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Builder:
        """What builds the library's function, its arguments and its keywords."""
        self.is_in_function = True
        own = self.export(func)
        self.is_in_function = False
        given = self.export(((*args,), {**kwargs}))
        return lambda run: (own(run), *given(run))

    def export(self, value: Any, depth: int = 0) -> Builder:
        if self.is_in_function or not is_users_function(value):
            return super().export(value, depth)
        position, self.is_in_function = len(self.functions), True
        self.functions.append(value)
        plain = super().export(value, depth)
        self.is_in_function = False
        return lambda run: (
            run.substitute(position, plain(run))
            if isinstance(run, Trial) and run.substitute
            else plain(run)
        )

    def compound(self, value: Any, depth: int) -> Builder:
        if isinstance(value, Remote):
            return value._operand(self)  # type: ignore[no-any-return]
        if isinstance(value, Choice):
            raise value.error()
        refuse_labelled(value)
        if objects.is_generator(value) or hasattr(type(value), "__next__"):
            raise refusal(
                f"{self.name} is given traced values and a {type(value).__name__}, which it would"
                " use up.\nDraw the numbers first, or make a list of them."
            )
        self.has_objects |= objects.is_users(type(value)) and not isinstance(value, tuple)
        if isinstance(value, functools.partial):
            parts = self.export((value.func, value.args, value.keywords), depth)
            return lambda run: _partial(*parts(run))
        if isinstance(value, FunctionType) and calls.is_inner(value):
            closure, fields = self.closure(value, depth), self.export({**vars(value)}, depth)
            return lambda run: _with_fields(closure(run), fields(run))
        is_librarys = objects.package_of(type(value)) in objects.NUMERIC
        if is_librarys and id(value) in self.trace.births and not objects.opened(value):
            # The trace may yet change it.
            kept = copy.deepcopy(value)
            return lambda run: kept
        if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, CONTAINERS):
            receiver, name = self.export(value.__self__, depth), value.__name__
            return lambda run: getattr(receiver(run), name)
        return super().compound(value, depth)

    def original(self, value: Any, run: Run) -> Any:
        """What the trace holds for something that a run has built, or else `None`."""
        found = (self.seen[key][0] for key, made in run.built.items() if made is value)  # type: ignore[index]
        return next(found, None)


def _partial(func: Func, args: Any, named: Any) -> Func:
    return functools.partial(func, *args, **named)


def _with_fields(func: Func, fields: dict[str, Any]) -> Func:
    vars(func).update(fields)
    return func


def _is_live(location: Location) -> bool:
    """Whether plain Python reads this from the real place, and not from an exported copy."""
    return isinstance(location, Slot) and (
        location.ref.parent is None or location.ref.read == "attribute"
    )


def _check_current(trace: Trace, name: str, func: Any, slots: list[Slot]) -> None:
    """Refuses a function that reads a global whose new value is stored only after the program."""
    stored, outside = writes.pending(trace), trace.outside
    reached: dict[int, Any] = {}
    own = func.__func__ if isinstance(func, MethodType) else func
    roots = [own] * (isinstance(own, FunctionType) and not calls.is_inner(own))
    for root in [*roots, *(slot.real for slot in slots)] if stored else ():
        reached.update({id(each): each for each in reachable(root)})
    arrays = [each for each in reached.values() if isinstance(each, np.ndarray)]
    for write in stored:
        if isinstance(write.old, Slot):
            is_read = write.old in slots or id(write.old.owner) in reached
        else:
            target = outside.real(write.target or write.ref)
            is_read = id(target) in reached or (
                write.kind == "array" and any(np.may_share_memory(target, x) for x in arrays)
            )
        if is_read:
            raise refusal(
                f"the function that {name} calls would not see the new value of"
                f" `{write.ref.name}`.\nPass that value through `args`, or as a local variable."
            )
    if trace.purpose.is_snapshot:
        for slot in slots:
            if not callable(slot.real) and not isinstance(slot.real, ModuleType | Placeholder):
                raise refusal(
                    f"the function that {name} calls reads `{slot.ref.name}`, whose present"
                    " value cannot be kept.\nPass it through `args`, or as a local variable."
                )


def examined(name: str, func: Any, make_arguments: Func) -> Any:
    """Traces a function that the library will call, and gives its result with zeros for numbers.

    `make_arguments` takes a function that turns a number or an array into an unknown like it.
    """
    trace, inputs = current(), []
    frame, effects = trace.frame("solver"), trace.effects
    reads: dict[Any, tuple[Location, Any]] = {}

    def unknown(example: Any) -> Array:
        array, is_weak = np.asarray(example), type(example) in (bool, int, float)
        made = frame.region.input((array.shape, array.dtype, is_weak, False))
        if not isinstance(example, np.ndarray):
            return _core.with_weak(made, is_weak)
        inputs.append((made, _core.version(made)))
        return made

    def blank(leaf: Any) -> Any:
        leaf = conversions.plain(leaf)
        return np.zeros(leaf.shape, leaf.dtype)[()] if isinstance(leaf, TracedArray) else leaf

    # The function raises its own exceptions when it runs, so none needs to be explained.
    purpose, has_unexplained = trace.purpose, trace.has_unexplained
    trace.purpose = dataclasses.replace(purpose, is_careful=False)
    trace.reads.append(reads)
    try:
        with frame.region, trace.running(frame), trace.running(call := _call_frame(trace)):
            trace.token.set(0)
            mark = _core.mark()
            args, kwargs = make_arguments(unknown)
            result = failures.deferring(lambda: calls.invoke(func, *args, **kwargs))
            leaves, structure = _core.flatten(conversions.plain(result))
            result = structure.unflatten(map(blank, leaves))
            raised = {*failures.classes(mark)}
            is_written = frame.region.written() or any(_core.version(x) != v for x, v in inputs)
    except Diverged:
        raise refusal(f"the function that {name} calls raises on every path.") from None
    finally:
        trace.reads.pop()
        trace.purpose, trace.has_unexplained = purpose, has_unexplained
    if trace.effects > effects or is_written or call.after.keys() - {trace.token.key}:
        does = (
            "prints, logs or draws" if trace.effects > effects else "changes something outside it"
        )
        raise refusal(
            f"the function that {name} calls {does}, which would be lost or made out of order.\n"
            "Let it only compute its result."
        )
    trace.memo.setdefault("library raises", set()).update(raised)
    for location, _ in reads.values():
        trace.read(location)
    live = [x for x, _ in reads.values() if isinstance(x, Slot) and _is_live(x)]
    _check_current(trace, name, func, live)
    return result


def _call_frame(trace: Trace) -> Any:
    """The kind of frame whose reads the trace notes."""
    return trace.frame("call", _core.Region.current())
