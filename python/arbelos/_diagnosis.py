"""Finding the line that makes a NaN, and the lines that take the time."""

import math
import time
from collections import Counter
from typing import Any, NamedTuple

from . import _core
from ._function import Function, compile
from ._refusals import located, refusal
from ._types import Func, Tree
from .error import NonFiniteError

# A profile times the compiled code for about this many seconds.
_TIMED = 0.05


class ProfileRow(NamedTuple):
    """The operations that one line of source ran, and its share of the time."""

    file: str
    line: int
    operations: int
    seconds: float


class _Call:
    """One call of a function, which is watched and stores nothing."""

    def __init__(self, func: Func, args: Any, kwargs: Any) -> None:
        if _core.is_tracing():
            raise refusal(
                "locate_nan and profile take numbers.\nCall them outside compiled functions."
            )
        is_ready = isinstance(func, Function) and func._parameters.device == "cpu"
        function: Any = func if is_ready else compile(func, device="cpu")
        found, self.inputs, self.registers = function._find(*args, **kwargs)
        # The specialisation keeps the program's callbacks alive.
        self.found, self.program, self.plan = found, found.program, found.plan

    def observe(self, is_prepared: bool) -> Any:
        if self.plan:
            self.plan.begin(self.registers)
        try:
            return self.program.observe(
                self.inputs, self.program.results()[0].num_leaves, is_prepared
            )
        finally:
            if self.plan:
                self.plan.end(self.registers, None)

    def seconds(self) -> float:
        """The least time of the compiled code."""
        best, end = math.inf, time.perf_counter() + _TIMED
        self.program(self.inputs)
        while best == math.inf or time.perf_counter() < end:
            start = time.perf_counter()
            self.program(self.inputs)
            best = min(best, time.perf_counter() - start)
        return best


def locate_nan(func: Func, /, *args: Tree, **kwargs: Tree) -> None:
    """Raises `NonFiniteError` at the first operation whose NaN or infinity reaches the result.

    The error gives the line and the operands, and says whether the operation is a derivative's. The
    function is interpreted for this, which is slow, and what it stores is dropped.
    """
    call = _Call(func, args, kwargs)
    origin, _ = call.observe(is_prepared=False)
    if origin is None:
        return
    operation, operands, value, site = origin
    place = _core.place_of(site)
    if operation == "argument":
        raise NonFiniteError(f"the result is not finite because an input holds {value}.")
    given = f" of {' and '.join(map(repr, operands))}" if operands else ""
    what = (
        f"the constant {value} reaches the result"
        if operation == "constant"
        else f"`{operation}`{given} gives {value}"
    )
    what += ", in the derivative of this line." if place and place[3] else "."
    raise NonFiniteError(located(what, place[:2]) if place else what)


def profile(func: Func, /, *args: Tree, **kwargs: Tree) -> list[ProfileRow]:
    """The lines that `func(*args)` spends its time on, the dearest first.

    Operations are counted as they run. A solver, a large factorisation and a callback are timed on
    their own, and the rest of the compiled code's time is shared among the lines by their work.
    A function with effects is run only once, so its operations are estimated at a nanosecond each.
    """
    call = _Call(func, args, kwargs)
    _, tallies = call.observe(is_prepared=True)
    work, whole = (sum(tally[k] for tally in tallies) for k in (2, 3))
    has_effects = call.plan and call.plan.has_effects
    total = whole + work * 1e-9 if has_effects else call.seconds()
    whole_share = min(whole, max(total - work * 1e-10, total / 2)) if work else total
    operations, seconds = Counter[tuple[str, int]](), dict[tuple[str, int], float]()
    for site, count, own_work, own_time in tallies:
        place = _core.place_of(site)
        line = place[:2] if place else ("", 0)
        share = (
            own_work / (work or 1) * (total - whole_share) + own_time / (whole or 1) * whole_share
        )
        operations[line] += count
        seconds[line] = seconds.get(line, 0.0) + share
    rows = (ProfileRow(*line, count, seconds[line]) for line, count in operations.items())
    return sorted(rows, key=lambda row: -row.seconds)
