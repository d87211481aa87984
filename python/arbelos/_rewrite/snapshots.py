"""A function as a program that runs without a dispatcher: in a file, in C, or in a sweep."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from .. import _core, _devices
from .._core import TracedArray
from .._parameters import Args, Kwargs, Parameters
from .._types import Array, Func
from . import objects, tracing, writes
from .isolation import never_returns, tied
from .journal import items_of
from .outside import Slot
from .state import Purpose, Trace
from .templates import is_same, number_of
from .values import UNBOUND


@dataclasses.dataclass
class Snapshot:
    # Its inputs are the arguments' leaves and then the state. Its outputs are the result's leaves,
    # the new state, and the new values of the arguments that are written.
    program: _core.Program
    # The name of each of the arguments' leaves, and the positions of those that are written.
    names: list[str]
    written: list[int]
    # What lasts from one call to the next, by name, with its values now.
    state: dict[str, Any]
    # For each dict among the arguments, whether the order of its keys may matter.
    orders: list[bool]


def _pairs(old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
    """The parts of a stored value that differ from those of the value that it replaces."""
    if is_same(old, new):
        return
    before, after = objects.opened(old), objects.opened(new)
    if before and after and before[0] == after[0]:
        for pair in zip(before[1], after[1], strict=True):
            yield from _pairs(*pair)
    else:
        yield old, new


def _new_values(trace: Trace, stored: list[writes.Write], inputs: list[Array]) -> dict[int, Array]:
    """The value that each input which is written has at the end."""
    assert trace.purpose.destination
    (place, error), positions = trace.purpose.destination, {id(x): k for k, x in enumerate(inputs)}
    found: dict[int, Array] = {}
    is_in_place = any(write.kind == "array" for write in stored)
    for write in sorted(stored, key=lambda write: write.kind != "array"):
        old, new = write.old, write.value
        if isinstance(old, Slot):
            # What is stored and never read has no effect.
            old = old.initial() if old.is_read else new
        new = items_of(new) if write.kind == "contents" else new
        for before, after in [(new, new)] if write.kind == "array" else _pairs(old, new):
            form, own = number_of(after), number_of(before)
            is_shared = write.kind != "array" and is_in_place and form and not form.is_scalar
            is_shared = is_shared and _core.storage_key(after) in trace.outside.arrays
            if (
                id(before) not in positions
                or not form
                or not own
                or form.shape != own.shape
                or is_shared
            ):
                raise error(
                    f"the function changes `{write.ref.name}` in a way that cannot be {place}.\n"
                    "State must start as numbers, keep their shapes, and share no array."
                )
            if own.joined(form).dtype != own.dtype:
                raise error(
                    f"`{write.ref.name}` starts as {own.dtype} and becomes {form.dtype}, and so"
                    " cannot"
                    f" be {place}.\nStart it with the type that it keeps, as by writing 0.0 for 0."
                )
            found[positions[id(before)]] = _core.astype(after, own.dtype)
    return found


def snapshot(
    func: Func,
    parameters: Parameters,
    args: Args,
    kwargs: Kwargs,
    destination: tuple[str, type[Exception]] | None,
    keeps_state: bool = False,
) -> Snapshot:
    """Traces a function with all that it only reads as it is now."""
    for place, value in parameters.partition(args, kwargs)[0].items():
        name = place if isinstance(place, str) else parameters.name(place)
        advice = f"List `{name}` in static_argnames, or use ab.field(static=True) in a struct."
        tracing.numbers_in(value, f"the argument `{name}`", advice)

    def run(trace: Trace) -> Snapshot:
        arguments, outside = tracing.Arguments(trace, parameters, args, kwargs), trace.outside
        result, stored = tracing.outcome(trace, func, arguments, UNBOUND)
        if result is UNBOUND:
            raise never_returns()
        leaves, structure = tracing.numbers_in(result, "the result")
        if stored and not keeps_state:
            tracing.refuse_state(trace, stored)
        inputs, count = arguments.inputs + outside.tracers, len(arguments.inputs)
        new = _new_values(trace, stored, inputs) if stored else {}
        written = sorted(k for k in new if k < count)
        outputs = [*map(_core.as_traced, leaves)]
        are_arrays = [not each._is_scalar for each in outputs]
        outputs += [new.get(k, inputs[k]) for k in [*range(count, len(inputs)), *written]]
        first = next((k for k, each in enumerate(outputs) if each.size), None)
        if first is not None and isinstance(token := trace.token.get(), TracedArray):
            outputs[first] = tied(outputs[first], token)
            trace.token.set(0)
        state: dict[str, Any] = {}
        for k, (ref, value) in enumerate(outside.inputs):
            name = "".join(x if x.isalnum() else "_" for x in ref.name.removeprefix("self.")).strip(
                "_"
            )
            state[f"{name}_{k}" if name in state else name] = value
        orders = [id(each) in outside.ordered for each in arguments.dicts]
        program = tracing.closed(trace, outputs, structure, are_arrays)
        return Snapshot(program, arguments.names, written, state, orders)

    purpose = Purpose(is_constant=not keeps_state, is_snapshot=True, destination=destination)
    with _devices.tracing_for(parameters.device):
        return tracing.traced(run, purpose)
