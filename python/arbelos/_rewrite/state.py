"""The state of the function that this thread is tracing."""

import dataclasses
import enum
import sys
import threading
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import CellType, GeneratorType
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._complex.pair import Complex
from .._core import TracedArray
from .journal import CONTAINERS, Cell, Contents, Frame, Location, items_of

if TYPE_CHECKING:
    from .handlers import Attempt
    from .outside import Outside

# The frames whose stores are dropped.
ISOLATING = "derivative", "vmap", "solver"

_TRANSIENT = list, dict, zip, map, enumerate


def _unheld() -> int:
    """The count of references that `bury` sees to an object which only the trace holds."""
    entry: tuple[list[Any]] = ([],)
    obj = entry[0]
    return sys.getrefcount(obj)


_UNHELD = _unheld()


@dataclasses.dataclass(frozen=True)
class Purpose:
    """What a trace is made for."""

    # Whether the program can have no inputs but its arguments.
    is_constant: bool = False
    # Whether what it only reads is taken as it is at this moment.
    is_snapshot: bool = False
    # Whether a check that fails says all at once, and not only after the call is tried again.
    is_careful: bool = False
    # Where the program goes if Python is not there, and the error for what would need it.
    destination: tuple[str, type[Exception]] | None = None
    # How many numbers a list has room for if a loop of unknown length appends to it.
    room: int = 2**12
    # Whether a call that needs more room fails, and is not tried again.
    is_last: bool = False

    @property
    def has_call(self) -> bool:
        """Whether the trace is made for one call, and another call can get another trace."""
        return not (self.is_constant or self.is_snapshot or self.destination)


class Assumed(enum.IntEnum):
    """How much a trace takes from the values of the call at hand; see `assumptions`."""

    NOTHING = 0
    # The integers that decide a size or a key.
    SIZES = 1
    # The way through each branch too.
    PATHS = 2


@dataclasses.dataclass
class Probe:
    """Tells a trace's effects, which outlive it, that they are reached while it is being made."""

    is_running: bool = False


@dataclasses.dataclass
class Lessons:
    """What earlier traces of a function have shown, by the paths to the values that they read."""

    latest: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    # These have changed, and so are inputs.
    promoted: set[Hashable] = dataclasses.field(default_factory=set)
    # These must be known, and so are constants.
    pinned: set[Hashable] = dataclasses.field(default_factory=set)
    # These integer arguments give the lengths of slices. For each list of the arguments' shapes,
    # one is a constant while it has its first value.
    sizes: dict[Hashable, dict[Hashable, Any]] = dataclasses.field(default_factory=dict)
    # These arrays overlap others, and are read as views of their bases.
    views: set[Hashable] = dataclasses.field(default_factory=set)
    # These lists are read as well as appended to.
    opened: set[Hashable] = dataclasses.field(default_factory=set)
    # Whether loops of known length must be unrolled.
    unrolls: bool = False
    # The sites of the `try` and `with` statements that must be split on their failures.
    split: set[int] = dataclasses.field(default_factory=set)
    # The lines that need a checkpoint in a careful trace.
    may_fail: set[Hashable] = dataclasses.field(default_factory=set)
    assumed: Assumed = Assumed.NOTHING
    # Why there is no one trace for all values.
    obstacle: str = ""


class Retrace(BaseException):
    """The lessons or the purpose have changed, so that the trace must begin again."""

    def __init__(self, purpose: Purpose | None = None) -> None:
        self.purpose = purpose


class Diverged(BaseException):
    """Every path from here raises, and the checks that say so have been recorded."""


class Trace:
    outside: "Outside"

    def __init__(self, region: _core.Region, purpose: Purpose, lessons: Lessons) -> None:
        self.purpose, self.lessons = purpose, lessons
        self.frames = [Frame("root", region, 0)]
        # Each mutable object that the trace has made, with how many came before it.
        self.births: dict[int, tuple[Any, int]] = {}
        self.born, self.most_births = 0, 4096
        # The containers that may hold a placeholder for a part of their contents.
        self.unsettled: dict[int, Any] = {}
        # Numbers whose Python type differs between paths, each with those types.
        self.ambiguous: dict[int, tuple[Any, frozenset[type]]] = {}
        # Iterators whose position differs between paths, each with the loop that may go on with it.
        self.overrun: dict[int, Any] = {}
        # An integer that every effect and check takes and gives, which puts them in order.
        self.token = Cell(CellType(0))
        # The same for what is assumed of the call's values.
        self.condition = Cell(CellType(0))
        self.assumptions, self.probe = 0, Probe()
        self.effects = 0
        self.stores = 0
        # The stores into large arrays, and the reads of long slices of them.
        self.bulk_uses = 0
        self.has_unexplained = self.may_outgrow = False
        # Whether the program calls a library or a callback, which may raise anything.
        self.calls_python = False
        # Whether an array has been made whose axes NumPy may have in another order in memory.
        self.has_unknown_order = False
        # The sites of the generators with a `finally` or a `with` that have begun and not ended.
        self.unfinished: list[int] = []
        # Whether it holds a read-only copy of an array that belongs to a library's object.
        self.has_borrowed = False
        self.attempts: list[Attempt] = []
        # Whether iterators are being advanced further than some runs of the program would.
        self.is_speculating = False
        # The elements of lists that are held as arrays, to which a write would be lost.
        self.detached: dict[int, Any] = {}
        # The Python that tracing has run, as a count of operations, and the same for the iterations
        # that were spared by keeping loops.
        self.effort = 0
        self.spared = 0
        self.unrolls = lessons.unrolls
        # For each open call of a compiled function, what it has read with its fingerprint.
        self.reads: list[dict[Hashable, tuple[Location, Any]]] = []
        # What the other modules keep for the length of one trace.
        self.memo: dict[Hashable, Any] = {}

    def new(self, obj: Any) -> Any:
        if id(obj) not in self.births:
            self.births[id(obj)] = obj, self.born
            self.born += 1
            if len(self.births) > self.most_births:
                self.bury()
        return obj

    def bury(self) -> None:
        """Lets go of the lists and iterators that nothing else holds, the youngest first."""
        for key in reversed([*self.births]):
            obj = self.births[key][0]
            is_done = type(obj) in _TRANSIENT or type(obj) is GeneratorType and not obj.gi_frame
            if is_done and sys.getrefcount(obj) <= _UNHELD:
                del self.births[key]
        self.most_births = max(self.most_births, 2 * len(self.births))

    def is_fresh(self, obj: Any, frame: Frame) -> bool:
        """Whether an object was made since a frame began."""
        return self.births.get(id(obj), (None, -1))[1] >= frame.start

    def contents(self, container: Any) -> Contents:
        return Contents(container, self.unsettled)

    def will_store(self, location: Location) -> None:
        self.stores += 1
        if len(self.frames) > 1 and not self.is_fresh(location.owner, self.frames[-1]):
            self.frames[-1].save(location)

    def store(self, location: Location, value: Any) -> None:
        self.will_store(location)
        location.set(value)

    def read(self, location: Location) -> Any:
        value = location.get()
        if self.reads and location.key not in self.reads[-1]:
            call = next(frame for frame in reversed(self.frames) if frame.kind == "call")
            if not self.is_fresh(location.owner, call):
                self.reads[-1][location.key] = location, fingerprint(value)
        return value

    def within(self, *kinds: str) -> Frame | None:
        """The innermost frame of one of these kinds."""
        return next((frame for frame in reversed(self.frames) if frame.kind in kinds), None)

    def frame(self, kind: str, region: _core.Region | None = None) -> Frame:
        return Frame(kind, region or _core.Region(), self.born)

    @contextmanager
    def running(self, frame: Frame, cells: Iterable[CellType] = ()) -> Iterator[None]:
        """Journals the stores of a block and undoes them. Its region must have been entered."""
        frame.watch([*cells, self.token.owner])
        self.frames.append(frame)
        try:
            yield
        finally:
            self.frames.pop()
            frame.undo()

    @contextmanager
    def unrolling(self) -> Iterator[None]:
        """Keeps indices known, for the sake of a pattern of sparsity."""
        outer, self.unrolls = self.unrolls, True
        try:
            yield
        finally:
            self.unrolls = outer


def fingerprint(value: Any, depth: int = 0) -> Any:
    """Something that stays equal for as long as a value is the same and has not been written."""
    if isinstance(value, TracedArray) and not value._is_scalar:
        return _Identity(value), _core.version(value)
    if isinstance(value, Complex):
        return fingerprint(value.real), fingerprint(value.imag)
    if isinstance(value, (*CONTAINERS, tuple)) and depth < 16:
        items = None if isinstance(value, tuple) else items_of(value)
        parts = value if items is None else items.keys + items.values
        return [fingerprint(part, depth + 1) for part in parts]
    is_number = isinstance(value, int | float | np.generic)
    return (type(value), repr(value)) if is_number else _Identity(value)


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


class _Thread(threading.local):
    # `Any`, since a hook is only ever reached while there is one.
    trace: Any = None

    def __reduce__(self) -> str:
        return "thread"


thread = _Thread()


def current() -> Trace:
    trace: Trace = thread.trace
    return trace
