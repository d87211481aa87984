"""A library's function that has no traced form, as a callback that runs it when the program does.

Trials give the form of its result, which each run is checked against. The numbers of a fixed
shape in it are the callback's outputs. Anything else, such as a spline or a solver's report, stays
in Python as a `Held` value, and each use of that is a further callback.
"""

import copy
import dataclasses
import functools
import itertools
import operator
import sys
import warnings
from collections.abc import Sequence
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from .. import _core, _refusals
from .._concrete import note_library_call
from .._core import TracedArray
from .._numpy.table import sized_by_values
from .._refusals import in_place_of, located, needs_value, refusal
from .._types import Array, Func
from ..error import ShapeDtypeError, TraceError
from . import (
    assumptions,
    conversions,
    failures,
    handlers,
    natives,
    objects,
    operands,
    outcomes,
    scipy_forms,
    text,
    trials,
)
from .exports import Builder, Exporter, Run
from .journal import Frame
from .operands import Operands, Trial
from .outcomes import Path
from .state import Trace, current
from .values import Poison, Remote, Text

_PACKAGES = "numpy", "scipy", "statistics"
_PREFIXES = "np.", "scipy.", "statistics."

_SIZED_BY_VALUES = """unique unique_all unique_counts unique_inverse unique_values trim_zeros
    intersect1d setdiff1d setxor1d find_peaks find_peaks_cwt argrelmax argrelmin argrelextrema
    null_space orth multimode sigmaclip"""
# Objects that step or draw, and methods that change their object or draw.
_STATEFUL = "ode complex_ode OdeSolver QMCEngine HessianUpdateStrategy nditer".split()
_CHANGING = "set_", "add_", "extend", "update", "rvs", "sample", "resample", "random"
# How many results of one call are kept for their later uses.
_KEPT = 8

# What a library raises that a `try` around its call can handle.
_ERRORS = ValueError, RuntimeError, np.linalg.LinAlgError, ZeroDivisionError, OverflowError
_MESSAGE = Poison(
    "the message of a library's exception is not known when compiling.",
    "Handle the exception without reading it or raising it again.",
)


def name_of(func: Any) -> str:
    """The name by which a user knows a library's function."""
    receiver = getattr(func, "__self__", None)
    owner = receiver if isinstance(receiver, type) else type(receiver)
    if objects.package_of(owner) in _PACKAGES:
        return f"{name_of(receiver)}.{func.__name__}"
    distribution = getattr(func, "dist", func)
    if hasattr(distribution, "rvs") and isinstance(getattr(distribution, "name", None), str):
        return f"scipy.stats.{distribution.name}"
    named = func if hasattr(func, "__name__") else type(func)
    parts = str(getattr(named, "__module__", "numpy")).partition("._")[0].split(".")
    # The shortest path that leads to it is the public one.
    paths = (".".join(parts[:k]) for k in range(1, len(parts) + 1))
    found = (x for x in paths if vars(sys.modules.get(x, sys)).get(named.__name__) is named)
    return f"{next(found, '.'.join(parts))}.{named.__name__}".replace("numpy.", "np.", 1)


@dataclasses.dataclass
class Source:
    """One call in the program. Each run of it gives a ticket, under which its result is kept."""

    name: str
    leaves: list[Array]
    ticket: Array
    frame: Frame
    # The arguments that the result shares memory with.
    aliased: list[TracedArray]
    # Those and the attributes that have been read, with the versions that the result holds.
    shared: list[tuple[TracedArray, Any]]


class _Results:
    """The latest results of one call. It holds nothing of the trace, which it outlives."""

    def __init__(self, build: Builder) -> None:
        self.build, self.tickets = build, itertools.count()
        self.kept: dict[int, Any] = {}

    def computed(self, arrays: Sequence[Array]) -> Any:
        func, args, kwargs = self.build(Run([np.array(each) for each in arrays]))
        return func(*args, **kwargs)

    def keep(self, result: Any) -> int:
        ticket = next(self.tickets)
        self.kept[ticket] = result
        self.kept.pop(ticket - _KEPT, None)
        return ticket

    def fetched(self, arrays: Sequence[Array]) -> Any:
        found = self.kept.get(int(arrays[0]), self)
        return self.computed(arrays[1:]) if found is self else found


class Held(Remote):
    """A part of a library's result that exists only when the program runs."""

    _source: Source
    _results: _Results
    _path: Path
    _examples: list[Any]
    # The arrays among its attributes that have been read, or `None` for those that are read-only.
    _arrays: dict[str, Array]

    def __init__(self, source: Source, results: _Results, path: Path, examples: list[Any]) -> None:
        vars(self).update(
            _source=source,
            _results=results,
            _path=path,
            _examples=examples,
            _arrays={},
        )

    def error(self) -> Exception:
        example, name = self._examples[-1], self._source.name
        if isinstance(example, np.ndarray | np.generic | complex):
            kind = "size" if objects.is_supported(np.asarray(example).dtype) else "dtype"
            what = f"the {kind} of this result of {name} depends on values, or cannot be traced."
            advice = "Take an element or a reduction of it, such as y[:, -1], y.max() or y.real."
        else:
            what = f"this {type(example).__name__} from {name} exists only when the program runs."
            advice = "Read its attributes, call it, or pass it to the library."
        return trials.blamed(refusal(f"{what}\n{advice}"), self._source.leaves)

    def __setattr__(self, name: str, value: Any) -> None:
        raise self.error()

    def __getitem__(self, key: Any) -> Any:
        return called(self._source.name, operator.getitem, (self, key), {}, is_part=True)

    def _attribute(self, name: str) -> Any:
        found = [getattr(each, name) for each in self._examples if hasattr(each, name)]
        if not found:
            kind = type(self._examples[0]).__name__
            raise AttributeError(f"{kind!r} object has no attribute {name!r}")
        if not isinstance(found[0], MethodType | BuiltinMethodType):
            return self._field(name)
        _check_stateless(f"{self._source.name}.{name}", name, self._examples[0])
        return Held(self._source, self._results, (*self._path, name), found)

    def _field(self, name: str) -> Any:
        if self._arrays.get(name) is not None:
            return self._arrays[name]
        found = called(self._source.name, getattr, (self, name), {}, is_part=True)
        if not isinstance(found, TracedArray) or found._is_scalar or name in self._arrays:
            return found
        # An array can be written if every later read of the attribute can be given that array.
        if current().frames[-1] is not self._source.frame or self._is_array:
            self._arrays[name] = None
            return found
        found = self._arrays[name] = _core.copy(found)
        self._source.shared.append((found, _core.version(found)))
        for original in self._source.aliased:
            _core.link(original, found)
        return found

    @property
    def _is_array(self) -> bool:
        return isinstance(getattr(self._examples[0], "__self__", self._examples[0]), np.ndarray)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = conversions.plain((args, kwargs))
        name = ".".join([self._source.name, *(x for x in self._path if isinstance(x, str))])
        return called(name, self, args, kwargs, is_part=self._is_array)

    def _operate(self, func: Func, *operands: Any) -> Any:
        # What is made of an array of varying size varies too, and is an array of its own.
        return called(self._source.name, func, operands, {}, is_part=self._is_array)

    def _parts(self) -> tuple[Any, ...]:
        if not all(
            isinstance(x, tuple) and len(x) == len(self._examples[0]) for x in self._examples
        ):
            raise self.error()
        return tuple(self[k] for k in range(len(self._examples[0])))

    def _operand(self, exporter: Exporter) -> Builder:
        source, results, path, examples = self._source, self._results, self._path, self._examples
        try:
            _core.copy(source.ticket)
        except TraceError:
            raise refusal(
                f"the result of {source.name} is used after the branch or the loop that made it.\n"
                "Take the numbers that you need from it there."
            ) from None
        if any(_core.version(array) != version for array, version in source.shared):
            raise refusal(
                f"the result of {source.name} holds an array that has been written since.\n"
                "Write to a copy."
            )
        start = len(exporter.leaves)
        exporter.trace.memo["ticket", id(source.ticket)] = source.ticket
        exporter.leaves += [source.ticket, *source.leaves]
        end = len(exporter.leaves)
        return lambda run: (
            examples[run.number % len(examples)]
            if isinstance(run, Trial)
            else outcomes.at(results.fetched(run.leaves[start:end]), path)
        )

    def _exported(self, exporter: Exporter) -> Builder:
        # By the time that it is built the program may have changed what a function reads, so the
        # call cannot be made again. A callback of its own brings the value along as it is now.
        build, parcels = (
            self._operand(inner := Exporter(exporter.trace)),
            _Results(lambda run: None),
        )
        (ticket,) = _core.callback(
            self._source.name,
            inner.leaves,
            [((), int)],
            lambda arrays: [np.asarray(parcels.keep(copy.deepcopy(build(Run(arrays)))))],
        )
        number, name = exporter.leaf(ticket), self._source.name
        exporter.is_tree = False

        def deliver(run: Run) -> Any:
            if (found := parcels.kept.get(int(number(run)), parcels)) is parcels:
                raise ShapeDtypeError(f"too many calls at once return a result of {name}")
            return found

        return deliver


def _check_stateless(name: str, method: str, receiver: Any) -> None:
    cls = receiver if isinstance(receiver, type) else type(receiver)
    is_array = isinstance(receiver, np.ndarray)
    if (
        method.startswith(_CHANGING)
        or any(base.__name__ in _STATEFUL for base in cls.__mro__)
        or (is_array or isinstance(receiver, list | dict))
        and method in "fill sort put partition resize pop append clear setdefault".split()
    ):
        raise refusal(
            f"{name} changes its object or draws random numbers, and cannot take traced values.\n"
            + in_place_of(name)
        )


def _actual(results: _Results, leaves: list[Array] | None) -> list[Any]:
    """The result in the call that is being traced, if its operands are known and it has one."""
    if leaves is None:
        return []
    try:
        with assumptions.probing(), warnings.catch_warnings(action="ignore"):
            return [_core.untraced(lambda: results.computed(leaves))]
    except Exception:
        return []


def called(
    name: str,
    func: Any,
    args: Any,
    kwargs: dict[str, Any],
    is_part: bool = False,
    is_fixed: bool = False,
) -> Any:
    """Has the program call `func`. If it takes a part of a held value, the size may vary.

    A result that `is_fixed` has a derivative of zero.
    """
    trace = current()
    given = Operands(trace, name)
    build = given.call(func, args, kwargs)
    if trace.purpose.destination:
        place, error = trace.purpose.destination
        message = f"{name} needs Python at each call, and so cannot be {place}.\n{_native(name)}"
        raise error(located(message))
    if given.has_objects and not given.functions:
        raise trials.unsuitable(given, "cannot take your own objects", "Pass arrays.")
    results, actual = _Results(build), assumptions.peek_all(given.leaves)
    examples, shared = trials.examples(given, build, _actual(results, actual))
    whole = outcomes.described(examples, ())
    parts = [*whole.walk()]
    if whole.kind == "none" and not is_part:
        raise trials.unsuitable(given, "gives no result", in_place_of(name))
    for part in () if is_part else parts:
        sizes = {
            np.shape(x) if outcomes.is_number(x) else len(x)
            for x in part.examples
            if outcomes.is_sized(x)
        }
        if part.kind == "held" and len(sizes) > 1:
            what = "gives an array whose length depends on values, which cannot be traced"
            raise trials.unsuitable(given, what, "Use np.where(mask, a, b), which keeps the shape.")

    line = _refusals.users_place()
    is_held = any(part.kind == "held" for part in parts)
    handled, possible = handlers.handled(), [*_ERRORS, *trace.memo.pop("library raises", ())]
    caught = [cls for cls in dict.fromkeys(possible) if issubclass(cls, handled)]

    def run(arrays: list[Array]) -> list[Array]:
        try:
            result = results.computed(arrays)
        except Exception as error:
            if type(error) in caught:
                blanks = (np.zeros(shape, dtype) for shape, dtype in outputs[1:])
                return [np.asarray(-1 - caught.index(type(error))), *blanks]
            if isinstance(error, handled):
                what = f"{name} has raised {error!r}, which compiled code cannot handle."
                raise TraceError(located(what, line) if line else what) from error
            _refusals.noted(error, line)
            raise
        found = [np.asarray(results.keep(result) if is_held else 0)]
        for part in parts:
            if outcomes.mismatch(part, value := outcomes.at(result, part.path)):
                message = (
                    f"{name} has given {outcomes.summary(value)}, where it gave"
                    f" {outcomes.summary(part.examples[0])} when it was compiled.\n"
                    "The form of its result depends on values. Call it outside."
                )
                raise ShapeDtypeError(located(message, line) if line else message)
            if part.kind == "text":
                value = np.frombuffer(value.encode().ljust(outcomes.TEXT_BYTES, b"\0"), np.uint8)
            found += [np.array(value, part.dtype)] if part.dtype else []
        return found

    outputs = [((), np.dtype(int)), *((x.shape, x.dtype) for x in parts if x.dtype)]
    is_fixed |= not any(dtype.kind == "f" for _, dtype in outputs)
    leaves = [*map(_core.stop_gradient, given.leaves)] if is_fixed else given.leaves
    trace.calls_python = trace.has_borrowed = True
    ticket, *numbers = _core.callback(name, leaves, outputs, text.filtered(run))
    if actual is not None:
        # The callback fails if its result has another form than it has in this call.
        assumptions.require(ticket >= -len(caught))
    for k, cls in enumerate(caught):
        error = objects.blank(cls)
        error.args = (_MESSAGE,)
        failures.check(ticket != -1 - k, error)
    note_library_call(name)
    aliased = [given.originals[k] for k in sorted(shared)]
    versions = [(x, _core.version(x)) for x in aliased]
    source = Source(name, given.leaves, ticket, trace.frames[-1], aliased, versions)
    rest = iter(numbers)

    def formed(part: outcomes.Part) -> Any:
        first = part.examples[0]
        if part.kind == "sequence":
            items = [*map(formed, part.parts)]
            return trace.new(items) if type(first) is list else tuple.__new__(type(first), items)
        if part.kind == "held":
            return Held(source, results, part.path, part.examples)
        if part.kind != "number":
            return Text(outcomes.text, [next(rest)]) if part.kind == "text" else None
        if not all(isinstance(x, np.ndarray) for x in part.examples):
            is_weak = all(type(x) in (bool, int, float) for x in part.examples)
            return _core.with_weak(next(rest), is_weak)
        array = _core.copy(next(rest)[None]).reshape(part.shape)
        for original in aliased:
            _core.link(original, array)
        # A write to a view of a held value would not reach that value.
        is_view = func is getattr or func is operator.getitem or first.base is not None
        return _core.broadcast_to(array, part.shape) if is_part and is_view else array

    return formed(whole)


def _native(name: str) -> str:
    return in_place_of(name).replace(", or call it through ab.callback", "")


def call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call of a library's function on values that are not all known."""
    name, own = name_of(func), getattr(func, "__name__", "")
    takes_array = any(isinstance(x, Held) and x._is_array for x in conversions.leaves(args))
    if own in _SIZED_BY_VALUES.split() and not assumptions.may_assume():
        raise trials.blamed(sized_by_values(name), [*conversions.leaves(args)])
    if isinstance(func, MethodType):
        _check_stateless(name, own, func.__self__)
    elif isinstance(func, type):
        _check_stateless(name, "", func)
    if kwargs.get("out") is not None:
        raise refusal(f"{name} cannot write its result to `out`.\nAssign the result.")
    result = called(name, func, args, kwargs, is_part=takes_array)
    fixed = functools.partial(called, name, func, args, kwargs, is_fixed=True)
    return scipy_forms.with_derivative(name, result, fixed, args, kwargs)


def on_objects(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call that is given what a library has made of traced numbers."""
    found = scipy_forms.traced(name_of(func), func, args, kwargs)
    return call(func, args, kwargs) if found is NotImplemented else conversions.adopted(found)


def takes_function(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a call that can be a callback is given a function of the user's."""
    given = conversions.leaves([*args, *kwargs.values()])
    return name_of(func).startswith(_PREFIXES) and any(map(operands.is_users_function, given))


def unsupported(func: Any, args: Any, kwargs: dict[str, Any], value: Array) -> Any:
    """A call by its traced form, by the library's own code on traced arrays, or as a callback."""
    name = name_of(func)
    found = scipy_forms.traced(name, func, args, kwargs)
    if found is not NotImplemented:
        return conversions.adopted(found)
    is_scipys, can_call_back = name.startswith("scipy."), name.startswith(_PREFIXES)
    # SciPy's objects would keep traced values, and the search for those has used up an iterator.
    is_unsafe = is_scipys and not isinstance(func, FunctionType)
    is_unsafe |= any(hasattr(type(each), "__next__") for each in args)
    if can_call_back and is_unsafe or takes_function(func, args, kwargs):
        return call(func, args, kwargs)
    try:
        found = func(*map(natives.as_operand, args), **kwargs)
        # A subclass of NumPy's array would hold traced numbers where no hook sees them.
        is_hidden = isinstance(found, np.ndarray) and type(found) is not np.ndarray
        is_numbers = all(isinstance(x, conversions.NUMERIC) for x in conversions.leaves(found))
        if not is_hidden and (is_numbers or not is_scipys):
            return conversions.adopted(found)
    except Exception as error:
        if not can_call_back:
            raise needs_value(f"{name} cannot be traced.", value, in_place_of(name)) from error
    return call(func, args, kwargs)


def explained(trace: Trace, error: TraceError) -> TraceError:
    """The error for a derivative of a callback, with the library's functions that it may be."""
    found = trace.memo.get("library calls")
    if not found or not str(error).startswith("`callback` has no derivative"):
        return error
    messages = (
        located(f"{name} runs in Python, and has no derivative.\n{_native(name)}", line)
        for name, line in found.items()
    )
    return TraceError("\n".join(messages))
