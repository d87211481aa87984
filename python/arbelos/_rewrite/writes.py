"""What a trace has stored outside itself, and the plan that stores it after each run."""

import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core
from .._refusals import Unexplained, refusal
from ..error import DeviceError, LimitError
from .exports import Builder, Exporter, Run
from .journal import Field, Items, fields_of, fill, items_of
from .outside import Ref
from .state import Retrace, Trace
from .values import UNBOUND


@dataclasses.dataclass
class Write:
    # The way to what is changed, which names it.
    ref: Ref
    # The way to the object that is stored into, unless that is `ref.owner`.
    target: Ref | None
    # "array", "contents", or the read whose reverse this is.
    kind: str
    value: Any
    old: Any = None


def pending(trace: Trace) -> list[Write]:
    """The stores so far."""
    outside, found = trace.outside, []
    for each in outside.arrays.values():
        if _core.version(each.tracer) != each.version:
            found.append(Write(each.ref, each.ref, "array", each.tracer))
    for slot in outside.slots.values():
        if slot.is_written:
            found.append(Write(slot.ref, slot.ref.parent, slot.ref.read, slot.value, slot))
    for copy in outside.copies:
        if copy.items and not copy.items.is_like(items_of(copy.made)):
            found.append(Write(copy.ref, copy.ref, "contents", copy.made, copy.items))
        fields = fields_of(copy.made)
        for name in fields.keys() | copy.fields.keys():
            if (value := fields.get(name, UNBOUND)) is not copy.fields.get(name, UNBOUND):
                found.append(
                    Write(
                        copy.ref.child("field", name),
                        copy.ref,
                        "field",
                        value,
                        copy.fields.get(name, UNBOUND),
                    )
                )
    return found


def _setter(kind: str, key: Any) -> Callable[[Any, Any], None]:
    def store(target: Any, value: Any) -> None:
        if kind == "array":
            target[...] = value
        elif kind == "contents":
            fill(target, Items(key, value))
        elif kind == "field":
            Field(target, key).set(value)
        elif kind == "entry":
            target.pop(key, None) if value is UNBOUND else target.update({key: value})
        elif value is not UNBOUND:
            setattr(target, key, value)
        elif hasattr(target, key):
            delattr(target, key)

    return store


def stores(exporter: Exporter, writes: list[Write]) -> Callable[[Run], None]:
    """The function that makes these writes."""
    actions: list[tuple[Builder, Any, Builder]] = []
    for write in writes:
        key, owner = write.ref.key, write.ref.owner
        if write.kind == "array":
            if _core.is_stale(write.value):
                raise refusal(
                    f"`{write.ref.name}` is written through another name on some paths only.\n"
                    "Use .copy() where a branch or a loop gives an array a second name."
                )
            value = exporter.leaf(write.value)
        elif write.kind == "contents":
            items = items_of(write.value)
            key, parts = exporter.keys(items.keys), [*items.values]
            exporter.trace.unsettled[id(parts)] = parts
            value = exporter.export(parts)
        else:
            value = exporter.export(write.value)
        target = exporter.reference(write.target) if write.target else lambda run, x=owner: x
        actions.append((target, _setter(write.kind, key), value))

    on_device = [
        (target, write.ref.name)
        for write, (target, _, _) in zip(writes, actions, strict=True)
        if write.kind == "array" and exporter.trace.purpose.destination
    ]

    def run_all(run: Run) -> None:
        for target, name in on_device:
            if _core.is_on_device(target(run)):
                what = f"`{name}` is on the GPU, where an argument cannot be written."
                raise DeviceError(f"{what}\nBegin with a copy of it, and return that.")
        for target, store, value in actions:
            store(target(run), value(run))

    return run_all


def _is_below(ref: Ref, write: Write) -> bool:
    if write.kind != "contents":
        return any(each.path == write.ref.path for each in ref.lineage())
    entry = next((each for each in ref.lineage() if each.parent is write.ref), None)
    if entry is None or entry.read != "entry":
        return entry is not None or ref is write.ref
    old = dict(zip(write.old.keys, write.old.values, strict=True))
    return dict.get(write.value, entry.key, UNBOUND) is not old[entry.key]


def learn(trace: Trace, writes: list[Write]) -> None:
    """Starts the trace again if it has read as a constant what it changes, or missed an overlap."""
    lessons, outside = trace.lessons, trace.outside
    state = [x for x in outside.constants if not x.is_static and x.path not in lessons.pinned]
    groups = {ref.group for ref in state if any(_is_below(ref, write) for write in writes)}
    is_new = not groups <= lessons.promoted
    lessons.promoted |= groups
    written = [each for each in outside.arrays.values() if any(x.ref is each.ref for x in writes)]
    for one in written:
        for other in outside.arrays.values():
            if other is not one and np.shares_memory(one.real, other.real):
                if {one.ref.path, other.ref.path} <= lessons.views:
                    raise refusal(
                        f"`{one.ref.name}` is written, and overlaps `{other.ref.name}` in memory.\n"
                        "Pass a copy of one, or the one array that holds both."
                    )
                lessons.views |= {one.ref.path, other.ref.path}
                raise Retrace
    if is_new:
        raise Retrace


def apart(trace: Trace, writes: list[Write]) -> Iterator[tuple[int, int]]:
    """The registers that the program takes to be different objects, where that matters."""
    outside = trace.outside
    written = {write.target for write in writes}
    # Of an array that is read as a view, its base stands here.
    bases = {each.ref for each in outside.arrays.values()}
    met = [x[:2] for x in outside.met.values() if type(x[0]) is not np.ndarray or x[1] in bases]
    for real, ref in (each for each in met if each[1] in written or each[1] in outside.compared):
        for other, way in met:
            if way is ref or type(other) is not type(real) or ref.read == way.read == "owner":
                continue
            if ref in written or type(real) is not np.ndarray or not np.shares_memory(real, other):
                yield outside.register(ref), outside.register(way)


class _Calls(threading.local):
    def __init__(self) -> None:
        # For each call that is running on this thread, what its effects share.
        self.open: list[Run] = []

    def __reduce__(self) -> str:
        return "calls"


calls = _Calls()


@dataclasses.dataclass
class Plan:
    """What Python does around a run of a program; see `Specialisation`."""

    store: Callable[[Run], None]
    result: Builder
    has_effects: bool
    # Whether a call that fails is made again, by a trace that makes the stores before the failure.
    is_retried: bool

    def begin(self, registers: tuple[Any, ...]) -> None:
        if self.has_effects:
            calls.open.append(Run((), registers))

    def fail(self, error: BaseException) -> None:
        checkpoint = calls.open.pop().checkpoint if self.has_effects else None
        is_programs = isinstance(error, Exception) and not hasattr(error, "_is_from_signal")
        if is_programs and not isinstance(error, Unexplained | LimitError | DeviceError):
            if self.is_retried:
                raise Unexplained
            if checkpoint:
                checkpoint()
        raise error

    def end(self, registers: tuple[Any, ...], leaves: list[Any]) -> Any:
        if self.has_effects:
            calls.open.pop()
        run = Run(leaves, registers)
        self.store(run)
        return self.result(run)
