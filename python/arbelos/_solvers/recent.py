"""The solvers that were compiled for the latest direct calls, such as those of `odeint`."""

import threading
from collections.abc import Callable, Hashable

from .._function import Function
from .._retracing import PATIENCE
from .._types import Func

# This many are kept, and then the one that was used longest ago is dropped.
MAX_SOLVERS = 32


def identity(model: Func) -> Hashable:
    """What the models that may share a solver have in common. Its guards tell them apart."""
    return type(model), getattr(model, "__code__", None) or id(model)


class Recent:
    def __init__(self) -> None:
        self._solvers: dict[Hashable, Function | None] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], Function]) -> Function | None:
        """The solver under `key`, unless it has been given up."""
        with self._lock:
            if key in self._solvers:
                solver = self._solvers[key] = self._solvers.pop(key)
                return solver
            made = self._solvers[key] = make()
            # The user compiled nothing, and so is not warned of compiling often.
            made._retracing.count = PATIENCE
            if len(self._solvers) > MAX_SOLVERS:
                del self._solvers[next(iter(self._solvers))]
            return made

    def give_up(self, key: Hashable) -> None:
        with self._lock:
            if key in self._solvers:
                self._solvers[key] = None
