"""Tracing for the values of one call, where they decide a size, a key or a path.

Some code has no one program: a heap's order, or a fit to `x[mask]`. Its trace then reads the values
that it needs from the call at hand, and *assumes* them. The assumptions make up a second program,
the *condition*, which a later call must pass to use that trace. All else stays traced, and so has
its derivative.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from .. import _core
from .._core import TracedArray
from .._refusals import refusal
from .._types import Array
from ..error import TraceError
from . import checkpoints, failures, writes
from .state import Assumed, Diverged, Trace, current, thread

# One trace makes up to this many assumptions.
MAX_ASSUMPTIONS = 100_000


def may_assume(level: Assumed = Assumed.SIZES) -> bool:
    """Whether the code here runs exactly once in each call, in a trace that assumes so much."""
    trace = thread.trace
    if trace is None or trace.lessons.assumed < level:
        return False
    is_plain = all(frame.kind in ("root", "derivative") for frame in trace.frames)
    return is_plain and trace.frames[-1].region.owns(_core.copy(0))


def give(trace: Trace, tracer: Array, value: Array) -> None:
    """Says what an input of the current region holds in this call."""
    if trace.lessons.assumed and not isinstance(value, TracedArray):
        _core.set_concrete(tracer, np.asarray(value, tracer.dtype))


@contextlib.contextmanager
def probing() -> Iterator[None]:
    """Surrounds a run of a part of the program, which may not make its effects."""
    trace, thread.trace = current(), None
    trace.probe.is_running = True
    try:
        yield
    finally:
        thread.trace, trace.probe.is_running = trace, False


def peek(x: Array) -> Array:
    """The value of `x` in this call, or `None`. Nothing may be made of it without an assumption."""
    x = _core.copy(x)
    try:
        with probing():
            return _core.concrete(x)
    except TraceError:
        raise
    except Exception as error:
        if hasattr(error, "_is_from_signal"):
            raise
    _fails_in(x)


def _fails_in(x: TracedArray) -> NoReturn:
    """Ends the trace, for this call alone, with a value whose computation fails."""
    trace = current()
    require(False)
    # Where stores would be lost, the call is made again by a careful trace.
    if trace.purpose.is_careful or not writes.pending(trace):
        checkpoints.checkpoint()
        trace.store(trace.token, _core.require(trace.token.get(), np.any(x == 0) | np.any(x != 0)))
    failures.record(refusal("a value has failed while compiling, but not when the program ran."))
    raise Diverged


def peek_all(arrays: Sequence[Array]) -> list[Array] | None:
    found = [*map(peek, arrays)] if may_assume() else [None]
    return None if any(each is None for each in found) else found


def require(holds: Array) -> None:
    """Lets only the calls in which this holds use the trace."""
    trace = current()
    trace.assumptions += 1
    if trace.assumptions > MAX_ASSUMPTIONS:
        raise refusal(f"more than {MAX_ASSUMPTIONS} decisions depend on this call's values.")
    trace.store(trace.condition, _core.require(trace.condition.get(), holds))


def assumed(x: TracedArray, is_key: bool = False) -> Array:
    """The value of `x` in this call, or `None` if it may not be assumed.

    A real number hardly ever comes again, and as a constant would lose its derivative. One that
    `is_key` only finds an entry.
    """
    is_real = x.dtype.kind == "f"
    if not may_assume(Assumed.PATHS if is_real else Assumed.SIZES):
        return None
    if is_real and not is_key and current().within("derivative") or (value := peek(x)) is None:
        return None
    same = (x == value) & (np.signbit(x) == np.signbit(value)) if is_real else x == value
    require(np.all(same | (x != x) & (value != value) if is_real else same))
    return value


def followed(x: Any) -> Any:
    """A condition or an integer as Python's own, in a trace that follows this call's path."""
    if current().lessons.assumed < Assumed.PATHS or type(x) is not TracedArray:
        return x
    is_whole = x.ndim == 0 and x.dtype.kind != "f" and not _core.is_constant(x)
    value = assumed(x) if is_whole else None
    return x if value is None else value.item()


def usually(holds: Array, what: str) -> bool:
    """Whether to go on as if `holds`. A call in which it does not gets a trace of its own.

    Where there can be none, such a call raises an error that says `what` has happened.
    """
    trace, error = thread.trace, TraceError(what)
    if trace is None or _core.is_constant(holds):
        return trace is None or bool(holds)
    if (value := None if trace.effects else assumed(holds)) is not None:
        return bool(value)
    purpose = trace.purpose
    if trace.effects or trace.lessons.assumed or not purpose.has_call:
        failures.check(holds, error)
    elif not failures.assume(holds, error):
        raise refusal(what)
    return True
