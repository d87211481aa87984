"""Optimal control problems, transcribed into nonlinear programs."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..._batching import vmap
from ..._conversion import numbers
from ..._derivatives import jvp
from ..._solvers.nlp import nlp_solver
from ..._struct import struct
from ..._types import Array, Func
from .constraints import BoundaryData, Constraint, StateBounds
from .discretization import RadauInterval, SplineDiscretization

# The first values of the variables, and the lower and upper bounds of the constraints.
Start = tuple[Array, Array, Array]


@struct
class OptimalControlSolution:
    """States `xp` at the times `tp`, and controls `up` at all but the last, a row for each time.

    `x(t)` and `u(t)` interpolate them. `p` is the parameters, and `dvs` all the variables.
    """

    xp: Array
    up: Array
    tp: Array
    x: Func
    u: Func
    p: Array
    dvs: Array = None

    @property
    def t0(self) -> Array:
        """The initial time."""
        return self.tp[0]

    @property
    def tf(self) -> Array:
        """The final time."""
        return self.tp[-1]


class OCPBase(abc.ABC):
    """A problem that can be stated as a nonlinear program in one vector of variables."""

    @abc.abstractmethod
    def build_objective(self, domain: Any) -> Func:
        """The cost as a function of the variables."""

    @abc.abstractmethod
    def build_constraints(self, domain: Any) -> Func:
        """The constraints as a function of the variables."""

    @abc.abstractmethod
    def initialize(self, domain: Any, t_guess: Any, x_guess: Any, u_guess: Any) -> Start:
        """The first values of the variables, and the lower and upper bounds of the constraints."""

    @abc.abstractmethod
    def postprocess(self, sol: Array, domain: Any) -> Any:
        """The solution that the variables `sol` stand for."""

    def solve(
        self,
        domain: Any,
        t_guess: Any = None,
        x_guess: Any = None,
        u_guess: Any = None,
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        """Solves on a mesh with Ipopt's `options`. A failure raises `SolverError`.

        `t_guess` is `(t0, tf)`. The other guesses are functions of time, such as those of an
        earlier solution, or arrays. They default to zero.
        """
        objective, constraints = self.build_objective(domain), self.build_constraints(domain)
        solver = nlp_solver(objective, constraints, name="optimal_control", **(options or {}))
        return self.postprocess(solver(*self.initialize(domain, t_guess, x_guess, u_guess)), domain)


def _sampled(guess: Any, times: Array, size: int, what: str) -> Array:
    if guess is None:
        return np.zeros(len(times) * size)
    if callable(guess):
        guess = np.stack([numbers(guess(t)).reshape(-1) for t in times])
    guess = np.atleast_1d(numbers(guess))
    if guess.shape not in ((size,), (len(times), size)):
        raise ValueError(f"{what} must give {size} values at each time, not a shape {guess.shape}")
    return np.broadcast_to(guess, (len(times), size)).ravel()


def _along(func: Func, t: Array, x: Array, u: Array, p: Array) -> Array:
    """A row of `func(t, x, u, p)` for each time."""
    return vmap(lambda t, x, u: numbers(func(t, x.copy(), u.copy(), p)).reshape(-1))(t, x, u)


@dataclasses.dataclass
class OptimalControlProblem(OCPBase):
    """Minimises `cost(x0, t0, xf, tf, q, p)` subject to `x' = ode(t, x, u, p)`.

    `q` is the integral of `quad(t, x, u, p)`. There are `nx` states, `nu` controls and `np` free
    parameters. Both end times are free unless a boundary constraint fixes them. Path constraints
    hold at the collocation points.
    """

    nx: int
    nu: int
    ode: Func
    quad: Func
    cost: Func
    np: int = 0
    boundary_constraints: Sequence[Constraint] = dataclasses.field(default_factory=list)
    path_constraints: Sequence[Constraint] = dataclasses.field(default_factory=list)

    def num_dvs(self, domain: SplineDiscretization) -> int:
        """The number of variables."""
        return (domain.n_nodes + 1) * self.nx + domain.n_nodes * self.nu + self.np + 2

    def unpack_dvs(
        self, dvs: Array, domain: SplineDiscretization, order: Literal["C", "F"] = "C"
    ) -> tuple[Array, Array, Array, Array, Array]:
        """`(x, u, t0, tf, p)`, from a vector that holds `x`, `u`, `p`, `t0` and `tf`."""
        n, dvs = domain.n_nodes, numbers(dvs)
        if dvs.shape != (self.num_dvs(domain),):
            raise ValueError(f"there are {self.num_dvs(domain)} variables, not {dvs.shape}")
        x, u, p = np.split(dvs[:-2], [(n + 1) * self.nx, len(dvs) - 2 - self.np])
        x, u = x.reshape((n + 1, self.nx), order=order), u.reshape((n, self.nu), order=order)
        return x, u, dvs[-2], dvs[-1], p

    def boundary_data(self, dvs: Array, domain: SplineDiscretization) -> BoundaryData:
        """The ends of the trajectory that the variables stand for."""
        x, _, t0, tf, p = self.unpack_dvs(dvs, domain)
        return BoundaryData(t0, x[0], tf, x[-1], p)

    def build_objective(self, domain: SplineDiscretization) -> Func:
        def objective(dvs: Array) -> Array:
            x, u, t0, tf, p = self.unpack_dvs(dvs, domain)
            values = _along(self.quad, domain.time_nodes(t0, tf)[:-1], x[:-1], u, p)
            q = np.sum((tf - t0) / 2 * domain.weights[:, None] * values, axis=0)
            return numbers(self.cost(x[0], t0, x[-1], tf, q.squeeze(), p)).reshape(())

        return objective

    def rates(self, t: Array, x: Array, u: Array, p: Array) -> Array:
        """`ode` at each of the times `t`, for the rows of `x` and `u`."""
        found = _along(self.ode, t, x, u, p)
        if found.shape[1] != self.nx:
            raise ValueError(f"ode gives {found.shape[1]} rates, but nx is {self.nx}")
        return found

    def dynamics_residual(
        self, sol: OptimalControlSolution, element: RadauInterval, x: Array, t0: Array, tf: Array
    ) -> Func:
        """How far the polynomial through the rows of `x`, on an element from `t0` to `tf`, misses
        the rates of `sol`. The result takes times, and gives a row for each: the sizes of the
        errors, times half of the element's duration."""

        def residual(t: Array) -> Array:
            t = numbers(t).reshape(-1) * 1.0
            states = element.create_interpolant(x, t0, tf)
            slopes = jvp(lambda t: states(t))(t, np.ones_like(t))
            return np.abs((tf - t0) / 2 * (slopes - self.rates(t, sol.x(t), sol.u(t), sol.p)))

        return residual

    def build_constraints(self, domain: SplineDiscretization) -> Func:
        def constraints(dvs: Array) -> Array:
            x, u, t0, tf, p = self.unpack_dvs(dvs, domain)
            points = domain.time_nodes(t0, tf)[:-1], x[:-1], u, p
            parts = [domain.slopes(x) - (tf - t0) / 2 * self.rates(*points)]
            parts += [each(self.boundary_data(dvs, domain)) for each in self.boundary_constraints]
            for each in self.path_constraints:
                parts.append(_along(each, *points))
                if isinstance(each, StateBounds):
                    parts.append(each(tf, x[-1], u[-1], p))
            return np.concatenate([np.ravel(each) for each in (*parts, tf - t0)])

        return constraints

    def initialize(
        self,
        domain: SplineDiscretization,
        t_guess: Any = None,
        x_guess: Any = None,
        u_guess: Any = None,
        p_guess: Array = None,
    ) -> Start:
        span, n = numbers((0, 1) if t_guess is None else t_guess) * 1.0, domain.n_nodes
        if span.shape != (2,):
            raise ValueError("t_guess must be the pair (t0, tf)")
        times = domain.time_nodes(span[0], span[1])
        x = _sampled(x_guess, times, self.nx, "x_guess")
        u = _sampled(u_guess, times[:-1], self.nu, "u_guess")
        p = _sampled(p_guess, times[:1], self.np, "p_guess")
        counts = [(each, 1) for each in self.boundary_constraints]
        counts += [(each, n + isinstance(each, StateBounds)) for each in self.path_constraints]
        defects, zero, no_limit = np.zeros(n * self.nx), np.zeros(1), np.full(1, np.inf)
        lower = [defects, *(np.tile(each.lower_bound, count) for each, count in counts), zero]
        upper = [defects, *(np.tile(each.upper_bound, count) for each, count in counts), no_limit]
        return np.concatenate([x, u, p, span]), np.concatenate(lower), np.concatenate(upper)

    def postprocess(self, sol: Array, domain: SplineDiscretization) -> OptimalControlSolution:
        x, u, t0, tf, p = self.unpack_dvs(sol, domain)
        states, controls = domain.create_interpolants(x, u, t0, tf)
        return OptimalControlSolution(x, u, domain.time_nodes(t0, tf), states, controls, p, sol)


@dataclasses.dataclass
class MultiStageOptimalControlProblem(OCPBase):
    """Problems whose costs add. Each stage starts when the last ends.

    Only the `stage_constraints` link the states, so a state may jump.

    `solve` takes a mesh for each stage, and gives a solution for each. Its `t_guess` has the start
    of each stage, and then the end of the last. A guess may be a list with one for each stage.
    """

    stages: Sequence[OptimalControlProblem]
    stage_constraints: Sequence[Constraint]

    def split_dvs(self, dvs: Array, domain: Sequence[SplineDiscretization]) -> list[Array]:
        """The variables of each stage."""
        sizes = [stage.num_dvs(mesh) for stage, mesh in self._meshed(domain)]
        return [*np.split(dvs, np.cumsum(sizes)[:-1])]

    def _meshed(self, domain: Any) -> list[tuple[OptimalControlProblem, SplineDiscretization]]:
        if not isinstance(domain, list | tuple) or len(domain) != len(self.stages):
            raise ValueError(f"the domain must be a list of {len(self.stages)} meshes, one a stage")
        return [*zip(self.stages, domain, strict=True)]

    def _parts(self, dvs: Array, domain: Any) -> list[tuple[OptimalControlProblem, Any, Array]]:
        return [*zip(self.stages, domain, self.split_dvs(dvs, domain), strict=True)]

    def build_objective(self, domain: Sequence[SplineDiscretization]) -> Func:
        def objective(dvs: Array) -> Array:
            parts = self._parts(dvs, domain)
            return sum(stage.build_objective(mesh)(own) for stage, mesh, own in parts)

        return objective

    def build_constraints(self, domain: Sequence[SplineDiscretization]) -> Func:
        def constraints(dvs: Array) -> Array:
            parts = self._parts(dvs, domain)
            ends = [stage.boundary_data(own, mesh) for stage, mesh, own in parts]
            values = [stage.build_constraints(mesh)(own) for stage, mesh, own in parts]
            values += [each(ends) for each in self.stage_constraints]
            return np.hstack(values + [ends[k].tf - end.t0 for k, end in enumerate(ends[1:])])

        return constraints

    def initialize(
        self,
        domain: Sequence[SplineDiscretization],
        t_guess: Any = None,
        x_guess: Any = None,
        u_guess: Any = None,
    ) -> Start:
        count = len(self.stages)
        times = np.linspace(0, 1, count + 1) if t_guess is None else numbers(t_guess)
        x, u = (each if isinstance(each, list) else [each] * count for each in (x_guess, u_guess))
        if times.shape != (count + 1,) or not len(x) == len(u) == count:
            raise ValueError(f"{count} stages need {count + 1} times, and lists of {count} guesses")
        parts = [
            stage.initialize(mesh, times[k : k + 2], x[k], u[k])
            for k, (stage, mesh) in enumerate(self._meshed(domain))
        ]
        parts += [(np.zeros(0), c.lower_bound, c.upper_bound) for c in self.stage_constraints]
        parts += [(np.zeros(0), np.zeros(count - 1), np.zeros(count - 1))]
        dvs, lower, upper = (np.concatenate(each) for each in zip(*parts, strict=True))
        return dvs, lower, upper

    def postprocess(
        self, sol: Array, domain: Sequence[SplineDiscretization]
    ) -> list[OptimalControlSolution]:
        return [stage.postprocess(own, mesh) for stage, mesh, own in self._parts(sol, domain)]
