"""Python functions that compiled code calls.

The garbage collector cannot see a reference that the IR holds, so a model whose compiled function
calls it back would never be freed. Where one specialisation has the only use of the IR, it holds
the function instead.
"""

import weakref

from .. import _core
from .._types import Array, Dtype, Func
from .state import Trace, current, thread


class _Callee:
    def __init__(self, func: Func) -> None:
        self.strong: Func | None = func
        self.weak = weakref.ref(func)

    def __call__(self, arrays: list[Array]) -> list[Array]:
        func = self.weak()
        if func is None:
            raise ReferenceError("a callback was run after its compiled function was freed")
        return list(func(arrays))


def record_callback(
    name: str, args: list[Array], outputs: list[tuple[tuple[int, ...], Dtype]], func: Func
) -> list[Array]:
    """Records a call of `func`, from a list of arrays to arrays of these shapes and dtypes."""
    callee, trace = _Callee(func), thread.trace
    if trace:
        trace.memo.setdefault("callees", []).append(callee)
    return list(_core.callback(name, args, outputs, callee))


class Callbacks:
    """The functions that a finished trace calls, which from now on only this keeps alive."""

    def __init__(self, callees: list[_Callee]) -> None:
        self.pairs = [(callee, callee.strong) for callee in callees]
        for callee in callees:
            callee.strong = None

    def give_back(self) -> None:
        """Has the IR keep them alive again, since something else is about to share it."""
        for callee, func in self.pairs:
            callee.strong = func


def recorded_callbacks() -> list[Func | None]:
    """The functions that the open trace calls so far. Whatever keeps its IR must keep them too."""
    return [callee.strong for callee in current().memo.get("callees", [])]


def take_callbacks(trace: Trace) -> Callbacks | None:
    callees = trace.memo.pop("callees", None)
    return Callbacks(callees) if callees else None
