"""The stores that come before a step that may fail, which must reach the caller if it does.

A program makes its stores when it has finished. A careful trace also hands them to Python before
each such step, and the latest that were handed over are made if the call fails.
"""

from .._types import Array
from ..error import TraceError
from . import effects, writes
from .exports import Exporter, Run
from .state import ISOLATING, current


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
