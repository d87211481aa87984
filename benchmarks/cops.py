"""Whole solves of programs like those of COPS, and of power flow, against CasADi's Ipopt."""

import statistics
import time
from typing import Any

import numpy as np
from measure import check_same, report_ratio, report_speed
from programs import Program, joined, total

INF = np.inf


def split(z: Any, *sizes: int) -> list[Any]:
    ends = np.cumsum(sizes).tolist()
    return [z[end - size : end] for size, end in zip(sizes, ends, strict=True)]


def mean(v: Any) -> Any:
    return 0.5 * (v[1:] + v[:-1])


def change(v: Any) -> Any:
    return v[1:] - v[:-1]


def rocket(n: int = 400) -> Program:
    """Goddard's rocket climbs as high as it can."""

    def constraints(lib: Any, z: Any) -> Any:
        h, v, m, thrust, end = split(z, n, n, n, n, 1)
        drag = 310 * v**2 * lib.exp(-500 * (h - 1))
        rates = (h, v), (v, (thrust - drag) / m - 1 / h**2), (m, -2 * thrust)
        return joined(lib, [change(x) - end / (n - 1) * mean(rate) for x, rate in rates])

    t = np.linspace(0, 1, n)
    lower = np.append(np.repeat([1, 0, 0.6, 0], n), 0)
    upper = np.append(np.repeat([INF, INF, 1, 3.5], n), INF)
    lower[2 * n], upper[[0, n, 3 * n - 1]] = 1, [1, 0, 0.6]
    start = np.concatenate([1 + 0 * t, t * (1 - t), 1 - 0.4 * t, 1.75 + 0 * t, [1]])
    return Program(start, lambda _, z: -z[n - 1], constraints, (lower, upper))


def chain(n: int = 800) -> Program:
    """A chain of a given length hangs between two points."""

    def objective(lib: Any, z: Any) -> Any:
        x, u = split(z, n, n)
        return total(lib, mean(x * lib.sqrt(1 + u**2))) / (n - 1)

    def constraints(lib: Any, z: Any) -> Any:
        x, u = split(z, n, n)
        length = total(lib, mean(lib.sqrt(1 + u**2))) / (n - 1)
        return joined(lib, [change(x) - mean(u) / (n - 1), x[0] - 1, x[n - 1] - 3, length - 4])

    t = np.linspace(0, 1, n)
    return Program(np.concatenate([8 * t * (t / 2 - 0.25) + 1, 8 * t - 2]), objective, constraints)


def steering(n: int = 400) -> Program:
    """A particle is steered to a height and a speed in the least time."""

    def constraints(lib: Any, z: Any) -> Any:
        x, y, vx, vy, u, end = split(z, n, n, n, n, n, 1)
        rates = (x, vx), (y, vy), (vx, 100 * lib.cos(u)), (vy, 100 * lib.sin(u))
        return joined(lib, [change(x) - end / (n - 1) * mean(rate) for x, rate in rates])

    t, upper = np.linspace(0, 1, n), np.append(np.repeat([INF] * 4 + [np.pi / 2], n), INF)
    lower, fixed = np.append(-upper[:-1], 0), [0, n, 2 * n, 3 * n, 2 * n - 1, 3 * n - 1, 4 * n - 1]
    lower[fixed] = upper[fixed] = [0, 0, 0, 0, 5, 45, 0]
    start = np.concatenate([0 * t, 5 * t, 45 * t, 0 * t, 0 * t, [1]])
    return Program(start, lambda _, z: z[5 * n], constraints, (lower, upper))


def electrons(n: int = 50) -> Program:
    """Charges spread over a sphere. The Hessian is dense."""
    i, j = (each.tolist() for each in np.triu_indices(n, 1))
    start = np.random.default_rng(0).normal(size=(3, n))
    return Program(
        (start / np.linalg.norm(start, axis=0)).ravel(),
        lambda lib, z: total(lib, 1 / lib.sqrt(sum((x[i] - x[j]) ** 2 for x in split(z, n, n, n)))),
        lambda _, z: sum(x**2 for x in split(z, n, n, n)) - 1,
    )


def surface(n: int = 60) -> Program:
    """The surface of least area over an obstacle."""
    grid, (x, y) = np.arange(n * n).reshape(n, n), np.mgrid[0 : 1 : n * 1j, 0 : 1 : n * 1j]
    a, b, c, d = (grid[i : n - 1 + i, j : n - 1 + j].ravel().tolist() for i, j in np.ndindex(2, 2))

    def objective(lib: Any, z: Any) -> Any:
        def area(corner: Any) -> Any:
            return lib.sqrt(1 + (n - 1) ** 2 * ((z[b] - corner) ** 2 + (z[c] - corner) ** 2))

        return total(lib, area(z[a]) + area(z[d])) / (2 * (n - 1) ** 2)

    rim, is_rim = 1 - (2 * x - 1) ** 2, (x % 1 == 0) | (y % 1 == 0)
    obstacle = np.maximum(abs(x - 0.5), abs(y - 0.5)) <= 0.25
    lower, upper = (np.where(is_rim, rim, inside).ravel() for inside in (obstacle, INF))
    return Program(rim.ravel(), objective, lambda _, z: z[:0], (lower, upper))


def power_flow(side: int = 30) -> Program:
    """AC optimal power flow in polar form, on a grid that lacks some of its lines."""
    rng, n = np.random.default_rng(0), side * side
    grid = np.arange(n).reshape(side, side)
    kept = rng.random((side - 1, side)) < 0.45
    i = np.concatenate([grid[:, :-1].ravel(), grid[:-1][kept]]).tolist()
    j = np.concatenate([grid[:, 1:].ravel(), grid[1:][kept]]).tolist()
    admittance = 1 / (rng.uniform(0.005, 0.02, len(i)) + 1j * rng.uniform(0.03, 0.1, len(i)))
    g, b, lines = admittance.real, admittance.imag, len(i)
    plants, load = np.arange(0, n, 7), rng.uniform(0.05, 0.3, n)
    k, price = len(plants), rng.uniform(10, 40, len(plants))
    sizes = n, n, k, k, 2 * lines, 2 * lines

    def summed(lib: Any, buses: Any, values: Any) -> Any:
        if lib is np:
            return np.bincount(buses, values, n)
        where = lib.Sparsity.triplet(n, len(buses), [*map(int, buses)], [*range(len(buses))])
        return lib.mtimes(lib.DM(where, 1.0), values)

    def constraints(lib: Any, z: Any) -> Any:
        angle, v, made_p, made_q, p, q = split(z, *sizes)
        own, both, turn = v[i + j] ** 2, v[i + j] * v[j + i], angle[i + j] - angle[j + i]
        cos, sin, g2, b2 = both * lib.cos(turn), both * lib.sin(turn), np.tile(g, 2), np.tile(b, 2)
        flows = [(own - cos) * g2 - sin * b2 - p, (cos - own) * b2 - sin * g2 - q]
        balances = [
            summed(lib, plants, made) - summed(lib, i + j, flow) - demand
            for made, flow, demand in ((made_p, p, load), (made_q, q, 0.3 * load))
        ]
        return joined(lib, [*flows, *balances, p**2 + q**2])

    def objective(lib: Any, z: Any) -> Any:
        made = split(z, *sizes)[2]
        return total(lib, 100 * (made * price + 2 * made**2))

    lower = np.repeat([-INF, 0.94, 0, -2, -INF, -INF], sizes)
    upper = np.repeat([INF, 1.06, 3, 2, INF, INF], sizes)
    lower[0] = upper[0] = 0
    limits = tuple(np.repeat([0, each], [4 * lines + 2 * n, 2 * lines]) for each in (-INF, 2.0))
    start = np.repeat([0.0, 1, 1, 0, 0, 0], sizes)
    return Program(start, objective, constraints, (lower, upper), limits)


PROGRAMS = {
    "Goddard's rocket, 1,601 variables": rocket,
    "Hanging chain, 1,600 variables": chain,
    "Particle steering, 2,001 variables": steering,
    "50 electrons on a sphere": electrons,
    "Minimal surface, 3,600 variables": surface,
    "Optimal power flow, 225 buses": lambda: power_flow(15),
    "Optimal power flow, 900 buses": power_flow,
}


def solving(program: Program) -> dict[str, float]:
    """The least CPU time of three solves, after one that compiles."""
    problem, solver = program.ours(), program.theirs()
    calls = {"Arbelos": lambda: program.solve(problem), "CasADi": program.solver_call(solver)}
    ours, theirs = (call() for call in calls.values())
    assert ours.success and solver.stats()["success"]
    check_same({"Arbelos": ours.fun, "CasADi": float(theirs["f"])}, 1e-4)
    times = dict.fromkeys(calls, INF)
    for name in [*calls] * 3:
        started = time.process_time()
        calls[name]()
        times[name] = min(times[name], time.process_time() - started)
    return times


if __name__ == "__main__":
    ratios = []
    for work, make in PROGRAMS.items():
        times = solving(make())
        report_speed(f"{work}: whole solve", times, ["CasADi"], 0.8)
        ratios.append(times["CasADi"] / times["Arbelos"])
    report_ratio("Those solves, geometric mean", "CasADi", statistics.geometric_mean(ratios), 1.5)
