"""The stores that come before a step that may fail, which must reach the caller if it does.

A program makes its stores when it has finished. A careful trace also hands them to Python before
each such step, and the latest that were handed over are made if the call fails.
"""

from .. import _core
from .._types import Array
from ..error import TraceError
from . import effects, writes
from .exports import Exporter, Run
from .state import ISOLATING, Retrace, Trace, current


def checkpoint() -> None:
    trace = current()
    if not trace.purpose.is_careful or trace.within(*ISOLATING):
        return
    if not (stored := writes.pending(trace)) and "checkpoint" not in trace.memo:
        return
    exporter, trace.memo["checkpoint"] = Exporter(trace), True
    try:
        store = writes.stores(exporter, stored)
        exporter.finish()
    except TraceError as error:
        message, exporter = error.args, Exporter(trace)

        def store(run: Run) -> None:
            raise TraceError(*message)

    def run(call: Run, leaves: list[Array]) -> None:
        call.checkpoint = lambda: store(Run(leaves, call.registers))

    effects.record("a store", exporter.leaves, [], run, exporter.refs)


def at(site: int) -> int:
    """Starts a statement of a careful trace."""
    outer = _core.enter_site(site)
    if _line(site) in current().lessons.may_fail:
        checkpoint()
    return outer


def _line(site: int) -> tuple[str, int] | None:
    place = _core.place_of(site)
    return place[:2] if place else None


def learn(trace: Trace) -> None:
    """Starts a careful trace again if a statement that can fail has had no checkpoint."""
    # The program's own exceptions make their checkpoints themselves, and effects do not fail.
    ignored = {"Raised", "Limit"} | (set() if trace.calls_python else {"callback"})
    lines = {_line(site) for kind, site in _core.failures(0) if kind not in ignored} - {None}
    if not lines <= trace.lessons.may_fail:
        trace.lessons.may_fail |= lines
        raise Retrace
