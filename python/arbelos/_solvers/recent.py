"""The solvers that were compiled for the latest direct calls, such as those of `odeint`."""

import os
import threading
from collections.abc import Callable, Hashable
from types import CellType, FunctionType
from typing import Any

from .._function import Function
from .._retracing import PATIENCE
from .._types import Func, Tree

# This many are kept, and then the one that was used longest ago is dropped.
MAX_SOLVERS = 32
# A solver starts afresh after this many traces, each of which keeps its model alive.
MAX_TRACES = 32


def identity(model: Func) -> Hashable:
    """What the models that may share a solver have in common. Its guards tell them apart."""
    kind: type = type(model)
    return kind, getattr(model, "__code__", None) or id(model)


class Kept:
    """A compiled function whose first argument is a list of models."""

    def __init__(self, function: Function) -> None:
        self._function, self._lock = function, threading.Lock()
        self._twins: dict[int, FunctionType] = {}
        # The user compiled nothing, and so is not warned of compiling often.
        function._retracing.count = PATIENCE

    @property
    def is_worn(self) -> bool:
        return self._function._retracing.count > PATIENCE + MAX_TRACES

    def _twin(self, place: int, model: Any) -> Any:
        """A function that does what `model` does, and is the same object from call to call.

        Guards know a function by its identity, and a lambda is made anew each time it is reached.
        """
        if type(model) is not FunctionType:
            return model
        if model.__defaults__ or model.__kwdefaults__ or vars(model):
            return model
        twin, cells = self._twins.get(place), model.__closure__ or ()
        code, names = model.__code__, model.__globals__
        if twin is None or twin.__code__ is not code or twin.__globals__ is not names:
            own = tuple(CellType() for _ in cells)
            twin = self._twins[place] = FunctionType(code, names, model.__name__, None, own)
            twin.__module__ = model.__module__
        try:
            for copy, cell in zip(twin.__closure__ or (), cells, strict=True):
                copy.cell_contents = cell.cell_contents
        except ValueError:
            # A variable that it closes over has no value yet.
            return model
        return twin

    def __call__(self, models: list[Any], *args: Any) -> Tree:
        # The twins serve one call at a time.
        if not self._lock.acquire(blocking=False):
            return self._function(models, *args)
        try:
            return self._function([self._twin(*each) for each in enumerate(models)], *args)
        finally:
            self._lock.release()


class Recent:
    def __init__(self) -> None:
        self._solvers: dict[Hashable, Kept | None] = {}
        self._lock = threading.RLock()
        # A child process has none of the threads that may have held the lock.
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._unlock)

    def _unlock(self) -> None:
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], Function]) -> Kept | None:
        """The solver under `key`, unless it has been given up."""
        with self._lock:
            is_known, solver = key in self._solvers, self._solvers.pop(key, None)
            if not is_known or (solver and solver.is_worn):
                solver = Kept(make())
            self._solvers[key] = solver
            if len(self._solvers) > MAX_SOLVERS:
                del self._solvers[next(iter(self._solvers))]
            return solver

    def give_up(self, key: Hashable) -> None:
        with self._lock:
            if key in self._solvers:
                self._solvers[key] = None
