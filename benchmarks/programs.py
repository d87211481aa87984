"""Nonlinear programs, written once for Arbelos and CasADi."""

from collections.abc import Callable
from typing import Any, NamedTuple

import arbelos as ab
import casadi
import models
import numpy as np


class Program(NamedTuple):
    """The functions take `np` or `casadi`, and the variables."""

    start: Any
    objective: Callable[[Any, Any], Any]
    constraints: Callable[[Any, Any], Any]
    bounds: tuple[Any, Any] = (-np.inf, np.inf)
    limits: tuple[Any, Any] = (0.0, 0.0)

    def ours(self) -> ab.Problem:
        return ab.Problem(
            lambda x: self.objective(np, x), self.start, constr=lambda x: self.constraints(np, x)
        )

    def theirs(self, **options: Any) -> Any:
        x = casadi.MX.sym("x", len(self.start))
        model = {"x": x, "f": self.objective(casadi, x), "g": self.constraints(casadi, x)}
        quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", **options}}
        return casadi.nlpsol(
            "solver", "ipopt", model, {"expand": True, "record_time": True, **quiet}
        )

    def solve(self, problem: ab.Problem, **more: Any) -> Any:
        return problem.solve(bounds=self.bounds, constr_bounds=self.limits, **more)

    def solver_call(self, solver: Any) -> Callable[[], Any]:
        values = self.start, *self.bounds, *self.limits
        given = dict(zip(("x0", "lbx", "ubx", "lbg", "ubg"), map(casadi.DM, values), strict=True))
        return lambda: solver(**given)


def total(lib: Any, x: Any) -> Any:
    return np.sum(x) if lib is np else casadi.sum1(x)


def joined(lib: Any, parts: list[Any]) -> Any:
    return np.hstack(parts) if lib is np else casadi.vcat(parts)


def hs071() -> Program:
    return Program(
        np.array([1.0, 5, 5, 1]),
        lambda _, x: x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2],
        lambda lib, x: joined(lib, [x[0] * x[1] * x[2] * x[3], total(lib, x * x)]),
        (1.0, 5.0),
        (np.array([25.0, 40]), np.array([np.inf, 40])),
    )


def luksan_vlcek(n: int = 10_000) -> Program:
    def constraints(lib: Any, x: Any) -> Any:
        a, b, c = x[:-2], x[1:-1], x[2:]
        return 3 * b**3 + 2 * c + lib.sin(b - c) * lib.sin(b + c) + 4 * b - a * lib.exp(a - b) - 8

    return Program(
        np.where(np.arange(n) % 2, 1.0, -1.2),
        lambda lib, x: total(lib, 100 * (x[:-1] ** 2 - x[1:]) ** 2 + (x[:-1] - 1) ** 2),
        constraints,
    )


def beam(n: int = 1000) -> Program:
    """The problem known as clnlbeam: angles, deflections and controls at `n + 1` points."""

    def mean(v: Any) -> Any:
        return 0.5 / n * (v[1:] + v[:-1])

    def parts(z: Any) -> list[Any]:
        return [z[k * (n + 1) : (k + 1) * (n + 1)] for k in range(3)]

    def objective(lib: Any, z: Any) -> Any:
        t, _, u = parts(z)
        return total(lib, mean(u * u) + 350 * mean(lib.cos(t)))

    def constraints(lib: Any, z: Any) -> Any:
        t, x, u = parts(z)
        return joined(lib, [x[1:] - x[:-1] - mean(lib.sin(t)), t[1:] - t[:-1] - mean(u)])

    wave, limit = 0.05 * np.cos(np.arange(n + 1) / n), np.repeat([1, 0.05, np.inf], n + 1)
    return Program(np.concatenate([wave, wave, 0 * wave]), objective, constraints, (-limit, limit))


def nmpc(horizon: int = 50) -> Program:
    """The quadrotor by multiple shooting, from a Python loop over one compiled step."""
    target = np.concatenate([np.eye(13)[3], np.full(4, 0.8 * 9.81 / 4)])
    now, weights = target[:13] + np.pad([1.0, -0.5, -0.5, 0, 0, 0, 0, 0.3], (0, 5)), np.ones(17)
    weights[:3], weights[10:] = 20, 0.1

    def constraints(lib: Any, z: Any) -> Any:
        if lib is np:
            step = ab.compile(lambda x, u: models.step(models.NUMPY, x, u))
        else:
            x, u = casadi.SX.sym("x", 13), casadi.SX.sym("u", 4)
            library = models.Library(casadi.vcat, casadi.sqrt, casadi.solve)
            step = casadi.Function("step", [x, u], [models.step(library, x, u)], {"cse": True})
        states = [now] + [z[17 * k : 17 * k + 13] for k in range(horizon)]
        thrusts = [z[17 * k + 13 : 17 * k + 17] for k in range(horizon)]
        return joined(lib, [states[k + 1] - step(states[k], thrusts[k]) for k in range(horizon)])

    def objective(lib: Any, z: Any) -> Any:
        return total(lib, np.tile(weights, horizon) * (z - np.tile(target, horizon)) ** 2)

    lower, upper = (
        np.tile(np.repeat(pair, [13, 4]), horizon) for pair in ([-np.inf, 0], [np.inf, 6])
    )
    start = np.tile(np.concatenate([now, target[13:]]), horizon)
    return Program(start, objective, constraints, (lower, upper))
