"""The hooks that rewritten code calls, as the attributes of its free variable `_ab`."""

import builtins
import collections.abc
import contextlib
import importlib
from types import CellType, FunctionType
from typing import Any

import numpy as np

from .. import _core
from .._refusals import refusal
from . import (
    access,
    branches,
    calls,
    checkpoints,
    comprehensions,
    conversions,
    failures,
    handlers,
    lists,
    loops,
    operators,
    text,
)
from . import builtins as replaced
from .flow import Flow
from .journal import Cell
from .outside import Slot
from .state import current
from .values import UNBOUND, Choice


class _Managed:
    """A context manager of the user's, with its methods rewritten."""

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def __enter__(self) -> Any:
        return calls.callee(access.attribute(self.manager, "__enter__"))()

    def __exit__(self, *details: Any) -> Any:
        error = details[1]
        # An error of the tracing is not the manager's to see.
        if error is not None and failures.is_ours(error):
            return False
        return calls.callee(access.attribute(self.manager, "__exit__"))(*details)


def managed(manager: Any) -> Any:
    if isinstance(manager, np.errstate):
        if any(
            getattr(manager, f"_{x}", None) in ("raise", "call")
            for x in "all divide over under invalid".split()
        ):
            raise refusal(
                "np.errstate cannot raise in compiled code, which has no floating-point flags.\n"
                "Test the result with np.isfinite, or look for its cause with ab.locate_nan."
            )
        return manager
    if isinstance(manager, text.Silence):
        return manager
    if operators.special(manager, "__enter__"):
        return _Managed(manager)
    raise refusal(
        f"`with` cannot enter a {type(manager).__name__} at each call.\nEnter it in the caller."
    )


def exits_on(manager: Any) -> tuple[Any, ...]:
    """The exceptions on which a context manager must be run."""
    if not isinstance(manager, _Managed):
        return ()
    is_suppress = isinstance(manager.manager, contextlib.suppress)
    return vars(manager.manager)["_exceptions"] if is_suppress else (None,)


def bind(variable: FunctionType, value: Any) -> Any:
    """`:=`, for the one variable that a function closes over."""
    assert variable.__closure__
    current().store(Cell(variable.__closure__[0]), value)
    return value


def own(variables: FunctionType) -> None:
    """Notes that this call has made the cells which its inner functions share."""
    for cell in variables.__closure__ or ():
        current().new(cell)


@contextlib.contextmanager
def unwinding() -> collections.abc.Iterator[None]:
    """Surrounds a generator that runs code when it is dropped unfinished."""
    unfinished, site = current().unfinished, _core.current_site()
    unfinished.append(site)
    try:
        yield
    finally:
        unfinished.remove(site)


def unsupported(what: str) -> None:
    what = what if " " in what else f"this syntax ({what})"
    raise refusal(f"{what} is not supported in a compiled function.\nMove it outside the function.")


def _is_sequence(subject: Any, count: int, has_more: bool) -> Any:
    if isinstance(subject, Choice):
        return branches.spread(_is_sequence, subject, count, has_more)
    if not issubclass(conversions.python_type(subject), collections.abc.Sequence) or isinstance(
        subject, str | bytes
    ):
        return False
    return lists.length(subject) >= count if has_more else lists.length(subject) == count


def _positional(subject: Any, cls: type, position: int) -> Any:
    names = getattr(cls, "__match_args__", None)
    return subject if names is None else access.attribute(subject, names[position])


class Hooks:
    """The hooks for one function. Those that are not static know its globals and its cells."""

    def __init__(self, func: FunctionType) -> None:
        self.scope = func.__globals__
        self.cells: dict[str, CellType] = dict(
            zip(func.__code__.co_freevars, func.__closure__ or (), strict=True)
        )
        self.places: dict[str, Cell | Slot] = {}
        if current().lessons.may_fail:
            self.at = checkpoints.at

    def place(self, name: str) -> Cell | Slot:
        outside, cell = current().outside, self.cells.get(name)
        if cell is None:
            found: Cell | Slot = outside.slot(self.scope, "entry", name, name)
        elif id(cell) in outside.cells and id(cell) not in current().births:
            found = outside.slot(cell, "attribute", "cell_contents", name)
        else:
            found = Cell(cell)
        self.places[name] = found
        return found

    def load(self, name: str, is_lazy: bool = False) -> Any:
        place, trace = self.places.get(name) or self.place(name), current()
        value = (
            trace.outside.lazily(place) if is_lazy and type(place) is Slot else trace.read(place)
        )
        if value is UNBOUND:
            value = UNBOUND if name in self.cells else vars(builtins).get(name, UNBOUND)
            if value is UNBOUND:
                raise NameError(f"name {name!r} is not defined", name=name)
        return branches.assigned(value) if type(value) is Choice else value

    def store(self, name: str, value: Any) -> Any:
        current().store(self.places.get(name) or self.place(name), value)
        return value

    def imported(self, module: str, level: int, name: str) -> Any:
        found = importlib.__import__(module, self.scope, None, [name], level)
        return access.attribute(found, name)


_STATIC: dict[str, Any] = {
    **operators.HOOKS,
    **{x.__name__: x for x in (managed, exits_on, bind, own, unsupported, Flow, slice)},
    **{
        x.__name__: x
        for x in (access.attribute, access.set_attribute, access.item, access.set_item)
    },
    **{x.__name__: x for x in (branches.if_, branches.both, branches.either, branches.chain)},
    **{x.__name__: x for x in (loops.for_, loops.while_, loops.header, calls.callee)},
    **{
        x.__name__: x
        for x in (operators.truth, operators.decide, text.formatted, text.concatenated)
    },
    **{
        x.__name__: x
        for x in (failures.raised, failures.assert_, failures.caught, branches.assigned)
    },
    **{
        x.__name__: x
        for x in (lists.iterate, lists.settled, lists.unpacked, lists.grow, lists.items)
    },
    **{
        x.__name__: x
        for x in (
            lists.filtered,
            lists.delegated,
            lists.collected,
            comprehensions.generator,
            comprehensions.listed,
        )
    },
    "catching": handlers.catching,
    "protected": handlers.protected,
    "at": _core.enter_site,
    "choose": branches.branch,
    "new": lambda obj: current().new(obj),
    "unbound": lambda: UNBOUND,
    # What `patterns` writes.
    "is_sequence": _is_sequence,
    "positional": _positional,
    "middle": lambda x, before, after: current().new([*lists.iterate(x)][before : -after or None]),
    "without": replaced.spreading(
        lambda x, *keys: current().new({k: v for k, v in lists.settled(x).items() if k not in keys})
    ),
    "has_keys": replaced.spreading(
        lambda x, *keys: isinstance(x, dict) and all(key in lists.settled(x, False) for key in keys)
    ),
    "unwinding": unwinding,
    "has_attribute": replaced.hasattr_,
    "is_instance": replaced.isinstance_,
}
for _name, _hook in _STATIC.items():
    setattr(Hooks, _name, staticmethod(_hook))
