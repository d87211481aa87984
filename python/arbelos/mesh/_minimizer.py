"""A scene's energy, its derivatives and its Newton step."""

import threading
from collections.abc import Sequence
from typing import Any

from .. import _core
from .._types import Array
from . import _inputs


class Statistics(dict[str, Any]):
    """What the latest assembly and solve took. Its entries are attributes too.

    `unknowns` and `blocks` give the size; `assemblies` and `compilations` count from the start.
    The assembly took `assembly_seconds`, of which `structure_seconds` went on the sparse structure
    of `restructured` instances. The solve took `solve_seconds` and `iterations`, and left the
    relative `residual`.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the statistics are {', '.join(self)}, and not {name!r}")
        return self[name]


class Minimizer:
    """Each call sees the scene as it then is, and assembles if it has changed.

    See `Scene.minimizer`.
    """

    def __init__(self, native: _core.Minimizer) -> None:
        self._native = native
        self._lock = threading.RLock()

    def energy(self) -> float:
        """The sum of the terms that are enabled. This needs no assembly."""
        with self._lock:
            return self._native.energy()

    def assemble(self) -> None:
        """Puts the gradient and the Hessian into the minimizer's own buffers."""
        with self._lock:
            self._native.assemble()

    def gradient(self) -> list[Array]:
        """One array for each target, shaped like its value. It ignores `fixed`."""
        with self._lock:
            return self._native.gradient()

    def hessian(self) -> Any:
        """A symmetric `csr_array` over the targets' flattened values. It ignores `fixed`."""
        from scipy.sparse import csr_array

        with self._lock:
            values, columns, starts = self._native.hessian()
        return csr_array((values, columns, starts), shape=(len(starts) - 1,) * 2)

    def solve(
        self,
        rtol: float = 1e-6,
        max_iterations: int | None = None,
        *,
        rhs: Sequence[Array] | None = None,
        method: str = "pcg",
    ) -> list[Array]:
        """One array `dx` for each target, with `‖H dx − g‖ ≤ rtol ‖g‖` over the free unknowns.

        It raises `SolverError` if it cannot get there. `rhs` replaces the gradient `g`. The method
        is `"pcg"`, or `"cholesky"`, which factorises on the host even for a scene on the GPU.
        """
        if max_iterations is not None:
            max_iterations = _inputs.count(max_iterations, "max_iterations")
        if rhs is not None:
            rhs = [_inputs.floats(each, "rhs") for each in _inputs.listed(rhs, "rhs")]
        with self._lock:
            return self._native.solve(rtol, max_iterations, rhs, method)

    @property
    def statistics(self) -> Statistics:
        """The iterations and times of the latest assembly and solve."""
        with self._lock:
            return Statistics(self._native.statistics())
