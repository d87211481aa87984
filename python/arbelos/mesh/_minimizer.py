"""A scene's energy, its derivatives and its Newton step."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._function import Function
from .._types import Array
from . import _functions, _guards, _inputs

Update = Callable[[], object] | None
Limit = Callable[[list[Array]], float] | None


class Statistics(dict[str, Any]):
    """What the latest assembly and solve took. Its entries are attributes too.

    `unknowns` and `blocks` give the size; `assemblies`, `factorizations` and `compilations` count
    from the start. The assembly took `assembly_seconds`, of which `structure_seconds` went on the
    sparse structure of `restructured` instances. The solve took `solve_seconds` and `iterations`,
    ended with `method`, and left the relative `residual`.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the statistics are {', '.join(self)}, and not {name!r}")
        return self[name]


class Factorization:
    """The factors of a Hessian, which outlive changes to its scene. See `Minimizer.factorize`."""

    def __init__(self, native: _core.Factorization) -> None:
        self._native = native

    def solve(self, rhs: Sequence[Array]) -> list[Array]:
        """One array `dx` for each target, with `H dx = rhs` over the free unknowns."""
        return self._native.solve(_inputs.vectors(rhs, "rhs"))


def _settings(tolerance: float | None, max_iterations: int, update: Update, limit: Limit) -> Any:
    for name, hook in ("update", update), ("limit", limit):
        if hook is not None and not callable(hook):
            raise TypeError(f"{name} must be a function, not a {type(hook).__name__}")
    hooks = map(_guards.unguarded, (update, limit))
    return tolerance, _inputs.count(max_iterations, "max_iterations"), *hooks


class Minimizer:
    """Each call sees the scene as it then is, and assembles if it has changed.

    See `Scene.minimizer`.
    """

    __slots__ = ("__weakref__", "_fixed", "_lock", "_native", "_scene", "_targets")

    def __init__(
        self, scene: _core.Scene, targets: list[Array], fixed: Sequence[Array] | None
    ) -> None:
        self._scene, self._targets = scene, targets
        self._native, self._lock = scene.minimizer(targets), threading.RLock()
        self._set_fixed(fixed)

    def __reduce__(self) -> Any:
        return Minimizer, (self._scene, self._targets, self._fixed)

    @property
    def fixed(self) -> Sequence[Array] | None:
        """The masks that `Scene.minimizer` takes. They are read-only, so assign all of them."""
        self._watch_fixed()
        return self._fixed

    @fixed.setter
    def fixed(self, fixed: Sequence[Array] | None) -> None:
        _guards.refuse_change(self._scene, "assigning .fixed")
        self._set_fixed(fixed)

    def _watch_fixed(self) -> None:
        masks = self._fixed
        _guards.watched(self._scene, lambda: self._fixed is masks)

    def _watch(self) -> None:
        _guards.watch(self._scene)
        self._watch_fixed()

    def _set_fixed(self, fixed: Sequence[Array] | None) -> None:
        masks = None if fixed is None else (*map(_inputs.mask, _inputs.listed(fixed, "fixed")),)
        with self._lock:
            self._native.set_fixed(masks or ())
            self._fixed = masks

    def energy(self) -> float:
        """The sum of the terms that are enabled. This needs no assembly."""
        self._watch()
        with self._lock:
            return self._native.energy()

    def assemble(self) -> None:
        """Puts the gradient and the Hessian into the minimizer's own buffers."""
        self._watch()
        with self._lock:
            self._native.assemble()

    def gradient(self) -> list[Array]:
        """One array for each target, shaped like its value. It ignores `fixed`."""
        self._watch()
        with self._lock:
            return self._native.gradient()

    def hessian(self, exact: bool = False) -> Any:
        """A symmetric `csr_array` over the targets' flattened values. It ignores `fixed`.

        If it is `exact`, no term is projected.
        """
        from scipy.sparse import csr_array

        self._watch()
        with self._lock:
            values, columns, starts = self._native.hessian(bool(exact))
        return csr_array((values, columns, starts), shape=(len(starts) - 1,) * 2)

    def solve(
        self,
        rtol: float = 1e-6,
        max_iterations: int | None = None,
        *,
        rhs: Sequence[Array] | None = None,
        method: str = "auto",
        guess: Sequence[Array] | None = None,
        exact: bool = False,
    ) -> list[Array]:
        """One array `dx` for each target, with `‖H dx − g‖ ≤ rtol ‖g‖` over the free unknowns.

        It raises `SolverError` if it cannot get there. `rhs` replaces the gradient `g`, and an
        iteration starts from `guess`. The method is `"auto"`, `"pcg"`, `"multilevel"`, `"cholesky"`
        or `"ldlt"`. An `exact` Hessian, as an adjoint needs, has no projection.
        """
        if max_iterations is not None:
            max_iterations = _inputs.count(max_iterations, "max_iterations")
        rhs = None if rhs is None else _inputs.vectors(rhs, "rhs")
        guess = None if guess is None else _inputs.vectors(guess, "guess")
        self._watch()
        with self._lock:
            return self._native.solve((rtol, max_iterations, method, bool(exact)), rhs, guess)

    def factorize(self, exact: bool = False) -> Factorization:
        """The factors of the present Hessian, for many right-hand sides.

        It raises `SolverError` if that is singular. If it is `exact`, it may be indefinite.
        """
        self._watch()
        with self._lock:
            return Factorization(self._native.factorize(bool(exact)))

    def minimize(
        self,
        tolerance: float | None = None,
        max_iterations: int = 500,
        *,
        update: Update = None,
        limit: Limit = None,
    ) -> int:
        """Moves the targets to a minimum by Newton's method, and returns its number of iterations.

        It ends when no unknown would move further than `tolerance`, by default `1e-7` of the way
        that it and those coupled to it have come, or else raises `SolverError`. `update()` is
        called whenever the targets have moved. `limit(dx)` returns the part of the move to
        `x - dx` that is safe.
        """
        settings = _settings(tolerance, max_iterations, update, limit)
        _guards.refuse_change(self._scene, "minimize")
        with self._lock:
            # A hook may call this minimizer, whose own buffers are then in use.
            native, self._native = self._native, self._scene.minimizer(self._targets)
            try:
                self.fixed = self._fixed
                return native.minimize(settings)
            finally:
                self._native = native
                self.fixed = self._fixed

    def equilibrium(
        self,
        inputs: Sequence[Array] = (),
        tolerance: float | None = None,
        max_iterations: int = 500,
        *,
        update: Update = None,
        limit: Limit = None,
    ) -> Function:
        """A compiled function `(start, *values)` that gives the list of targets at a minimum.

        `values` are those of the data attributes `inputs`. Fixed unknowns keep their start. All
        else is as it is now, and the function changes nothing in the scene. Its derivatives are
        exact. The options are those of `minimize`.
        """
        inputs = _inputs.listed(inputs, "inputs")
        settings = _settings(tolerance, max_iterations, update, limit)
        self._watch()
        with self._lock:
            return _functions.equilibrium(self._native.equilibrium(inputs, settings, True))

    def time_step(
        self,
        masses: Sequence[Array],
        inputs: Sequence[Array] = (),
        tolerance: float | None = None,
        max_iterations: int = 500,
        *,
        update: Update = None,
        limit: Limit = None,
    ) -> Function:
        """A compiled function `(x, v, dt, *values)` for one step of backward Euler.

        It returns the new `(x, v)`, which are lists with an array for each target. `masses` has an
        attribute or a number for each, and those may be or read inputs. The rest is as for
        `equilibrium`.
        """
        masses, inputs = _inputs.listed(masses, "masses"), _inputs.listed(inputs, "inputs")
        settings = _settings(tolerance, max_iterations, update, limit)

        def make(inputs: list[Array]) -> _core.Equilibrium:
            return self._native.equilibrium(inputs, settings, False)

        with self._lock:
            return _functions.time_step(self._scene, self._targets, masses, inputs, make)

    @property
    def statistics(self) -> Statistics:
        """The iterations and times of the latest assembly and solve."""
        with self._lock:
            return Statistics(_guards.watched(self._scene, lambda: self._native.statistics()))
