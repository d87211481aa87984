"""Effects: Python that runs at each call, in order, such as `print` or appending to a log.

An effect takes the trace's token and gives the next, so none is merged, moved or dropped. The
token counts the effects so far. A derivative may compute a value twice, and then finds the effect's
results under that count.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import _core
from .._refusals import located, refusal
from .._types import Array, Func
from .callbacks import record_callback
from .exports import Exporter, Run
from .journal import Frame
from .outside import Ref, Slot, Unread
from .state import ISOLATING, current
from .writes import calls, pending, stores

Outputs = list[tuple[tuple[int, ...], Any]]


class NeedsOrder(BaseException):
    """The instances of this frame's `vmap` must run one after another."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame


def record(
    name: str,
    leaves: list[Array],
    outputs: Outputs,
    run: Callable[[Run, list[Array]], Any],
    refs: Iterable[Ref] = (),
    is_varied: bool = False,
    label: str | None = None,
) -> list[Array]:
    """Has the program call `run`, with the call that it belongs to and the values of `leaves`.

    Unless the results are `is_varied` by the leaves, they have no derivative in them.
    """
    trace = current()
    if trace.purpose.destination and name != "callback":
        place, error = trace.purpose.destination
        advice = "Remove it, or move it to the function's caller."
        raise error(
            located(f"{name} needs Python at each call, and so cannot be {place}.\n{advice}")
        )
    for frame in trace.frames:
        if frame.kind == "vmap" and ("ordered", frame) not in trace.memo:
            raise NeedsOrder(frame)
    # A solver runs its model as often as it likes, and perhaps on other threads or after the call.
    is_counted = not trace.within("solver") and not trace.purpose.is_constant
    is_replayed = is_counted and trace.within("derivative") is not None
    trace.effects, probe = trace.effects + 1, trace.probe
    trace.outside.used.update(refs)

    def call(arrays: list[Array]) -> list[Array]:
        if probe.is_running:
            raise refusal(
                f"a size, a key or the contents of a container depends on {name} at each call.\n"
                "Make that call outside, and pass its result."
            )
        count, own = int(arrays[0]), calls.open[-1] if is_counted and calls.open else Run(())
        results = own.built.get(count)
        if results is None:
            results = [np.asarray(count + 1), *(run(own, arrays[1:]) or ())]
            if is_replayed:
                own.built[count] = results
        return results

    leaves = leaves if is_varied else [*map(_core.stop_gradient, leaves)]
    token, *results = record_callback(
        label or name, [trace.token.get(), *leaves], [((), int), *outputs], call
    )
    trace.store(trace.token, token)
    return results


def perform(name: str, func: Func, *args: Any, **kwargs: Any) -> None:
    """Has the program call `func` on the values that these arguments have here."""
    exporter = Exporter(current(), copies=True)
    build = exporter.export((args, kwargs))

    def run(call: Run, leaves: list[Array]) -> None:
        args, kwargs = build(Run(leaves, call.registers))
        func(*args, **kwargs)

    record(name, exporter.leaves, [], run, exporter.refs)


def store_early(name: str) -> None:
    """Makes the stores so far before a callback, which may read what they change."""
    trace = current()
    stored = [x for x in pending(trace) if x.kind != "array" or not x.ref.is_argument]
    for write in stored:
        if trace.within(*ISOLATING) or not isinstance(write.old, Slot):
            raise refusal(
                f"the callback {name} would not see the change to `{write.ref.name}`.\n"
                "Change it after the callback, or pass pure=True if that reads only its arguments."
            )
    if stored:
        exporter = Exporter(trace)
        store = stores(exporter, stored)
        exporter.finish()
        run = lambda call, leaves: store(Run(leaves, call.registers))  # noqa: E731
        record("callback", exporter.leaves, [], run, exporter.refs)


def log(target: Unread, method: str, value: Any) -> None:
    """Appends to an outside list, whose contents the program does not depend on."""
    trace = current()
    exporter = Exporter(trace)
    trace.outside.logs[id(target.real)] = target.ref
    build = exporter.export((target, value))
    # The list gets a copy of an array that the function made, which must then stay as it is.
    arrays = [
        x
        for key, group in exporter.arrays.items()
        if key not in trace.outside.arrays
        for x, _ in group
    ]
    exporter.finish()
    trace.memo.setdefault("logged", []).extend((x, _core.version(x), target.ref) for x in arrays)

    def run(call: Run, leaves: list[Array]) -> None:
        real, item = build(Run(leaves, call.registers))
        getattr(real, method)(item)

    record(f"`{target.ref.name}.{method}`", exporter.leaves, [], run, exporter.refs)
