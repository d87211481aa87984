"""Exceptions under traced conditions, as checks that the program makes when it runs.

A check carries only its site, which names an exception. Where the exception holds traced numbers,
or stores before it must reach the caller, the check raises `Unexplained`. The call is then made
again with a *careful* trace, in which the exception is an effect.
"""

import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core, _refusals
from .._core import TracedArray
from .._refusals import Unexplained, needs_value
from .._types import Array, Func
from ..error import Error, LimitError, SolverError, TraceError
from . import branches, calls, checkpoints, effects, handlers, objects, writes
from .exports import Exporter, Run
from .flow import Flow
from .state import ISOLATING, Diverged, current, thread
from .values import Poison, Text


def _skeleton(error: BaseException) -> str:
    """An exception's message without the traced values in it."""
    parts = (each.skeleton() if isinstance(each, Text) else each for each in error.args)
    return ", ".join(
        "..." if isinstance(each, TracedArray | Poison) else str(each) for each in parts
    )


def _with_message(cls: Any, message: str) -> BaseException:
    made: BaseException = objects.blank(cls)
    made.args = (message,)
    return made


def _site(error: BaseException, make: Func | None, where: tuple[str, int] | None = None) -> int:
    """A site for a check at this line, or else the current one, whose failure raises `make()`."""
    file, line = where or (_core.place_of(_core.current_site()) or ("", 0))[:2]
    cls = type(error)
    site = _core.site_of(file, line, (cls.__name__, _skeleton(error)), id(cls) + (make is None))
    _refusals.CHECKS[site] = cls, make
    return site


def _checked(value: Array, holds: Array, site: int) -> Array:
    outer = _core.enter_site(site)
    try:
        return _core.require(value, holds)
    finally:
        _core.enter_site(outer)


def required(value: Array, holds: Array, error: Exception) -> Array:
    """`value`, whose use raises an error like this one unless `holds`."""
    if not isinstance(holds, TracedArray) or _core.is_constant(holds):
        if holds:
            return value
        raise error
    site = _site(error, lambda: type(error)(*error.args))
    if not (trace := thread.trace) or not handlers.is_observed(type(error)):
        return _checked(value, holds, site)
    if not handlers.is_handled(type(error)) and not isinstance(error, Error):
        branches.branch(holds, None, lambda: required(value, False, error))
        return value
    # A handler would run even if the value were not used.
    handlers.decided(
        holds,
        lambda answer: required(value, answer, error),
        lambda: trace.store(trace.token, _checked(trace.token.get(), holds, site)),
    )
    return value


def check(holds: Array, error: Exception) -> None:
    """Raises an error like this one unless `holds`, whether or not any result is used."""
    trace = current()
    token = trace.token.get()
    if (checked := required(token, holds, error)) is not token:
        trace.store(trace.token, checked)


def fits(holds: Array, error: LimitError) -> None:
    """Unless `holds`, the call is made again with more room, if there can be more."""
    trace = current()
    if trace.purpose.destination:
        place = trace.purpose.destination[0]
        what = f"a list that grows in a loop of unknown length cannot be {place}."
        raise needs_value(what, holds, "Fill an array of a fixed length in its place.")
    trace.may_outgrow = not trace.purpose.is_last
    site = _site(error, None if trace.may_outgrow else lambda: LimitError(*error.args))
    _refusals.CHECKS[site] = Unexplained, _refusals.CHECKS[site][1]
    trace.store(trace.token, _checked(trace.token.get(), holds, site))


def assume(holds: Array, error: Exception) -> bool:
    """Whether the trace may go on as if `holds`. Where it does not, a careful trace takes over."""
    trace = current()
    is_final = trace.purpose.is_snapshot
    if trace.purpose.is_careful and not is_final:
        return False
    trace.has_unexplained |= not is_final
    site = _site(error, (lambda: type(error)(*error.args)) if is_final else None)
    trace.store(trace.token, _checked(trace.token.get(), holds, site))
    return True


def record(error: Exception) -> None:
    """Has the program raise an exception here."""
    trace, where = current(), _refusals.users_line(error)
    exporter = Exporter(trace, copies=True, holds=True)
    build = exporter.export(error)
    stored = [] if trace.within(*ISOLATING) else writes.pending(trace)
    purpose, make = trace.purpose, None
    if not exporter.leaves and not stored:
        checkpoints.checkpoint()
        make = lambda: build(Run(()))  # noqa: E731
    elif purpose.is_snapshot:
        make = functools.partial(_with_message, type(error), _skeleton(error))
    elif purpose.is_careful:
        _raise_carefully(error, where)
    else:
        trace.has_unexplained = True
    trace.store(trace.token, _checked(trace.token.get(), False, _site(error, make, where)))


def _raise_carefully(error: Exception, where: Any) -> None:
    checkpoints.checkpoint()
    exporter = Exporter(current(), copies=True, holds=True)
    build = exporter.export(error)

    def run(call: Run, leaves: list[Array]) -> Any:
        raise _refusals.noted(build(Run(leaves)), where)

    effects.record("raise", exporter.leaves, [], run, exporter.refs)


def is_ours(error: BaseException) -> BaseException | None:
    """The error to give if an exception says nothing about the user's own program."""
    if isinstance(error, TraceError) or not isinstance(error, Exception):
        return None if isinstance(error, GeneratorExit) else error
    if isinstance(error, RecursionError | MemoryError):
        return error
    if _refusals.says(error, "read-only") and current().has_borrowed:
        message = "an array that a library's result holds is written.\nWrite to a copy."
        return TraceError(_refusals.located(message, _refusals.users_line(error)))
    return _refusals.explanation(error)


def deferring(run: Callable[[], Any]) -> Any:
    """`run()`. What it raises is left to the program, since that may never come this way."""
    try:
        return run()
    except Exception as error:
        if ours := is_ours(error) or isinstance(error, Error) and error:
            raise ours from ours.__cause__
        record(error)
        traceback.clear_frames(error.__traceback__)
        raise Diverged from None


def raised(error: Any) -> Any:
    return calls.callee(error)() if isinstance(error, type) else branches.narrowed(error)


def assert_(holds: Array, message: Func | None) -> None:
    def fail() -> None:
        raise AssertionError(*([message()] if message else []))

    branches.branch(holds, None, fail)


def caught(flow: Flow) -> None:
    """Starts an `except` block, which must not take an error of the tracing for the program's."""
    error = sys.exception()
    if error and (ours := is_ours(error)):
        raise ours
    flow.leave(0)


def classes(mark: int) -> Iterator[type[BaseException]]:
    """What the nodes since a mark can raise."""
    for kind, site in _core.failures(mark):
        if kind == "Raised":
            if site in _refusals.CHECKS:
                yield _refusals.CHECKS[site][0]
        elif kind in _refusals.NATIVE:
            if kind != "Limit":
                yield type(_refusals.NATIVE[kind](""))
        elif kind != "callback":
            # A step that is run whole is a factorisation or a solver.
            yield from (np.linalg.LinAlgError, SolverError)
