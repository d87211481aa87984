"""`qpsol` against Clarabel called directly, and a linear MPC against OSQP with its warm start."""

import statistics
from collections.abc import Callable
from typing import Any

import arbelos as ab
import clarabel
import numpy as np
import osqp
import quadratic_programs as programs
import scipy.sparse as sp
from measure import race, report_ratio, report_speed

SPARSE = {
    "CVXQP1, 1,000 variables": programs.cvxqp,
    "Control of Poisson's equation, 5,000 variables": programs.heating,
    "Network flow, 7,080 variables": programs.network,
    "Monotone fit, 5,000 variables": programs.monotone,
    "Portfolio, 2,020 variables": programs.portfolio,
    "Support vector machine, 2,050 variables": programs.classifier,
    "Degenerate staircase, 1,500 variables": programs.staircase,
}


def solver(program: programs.Program, **options: Any) -> Any:
    """The compiled function of a factor of the matrices, the vectors, and a warm start."""

    def solve(factor: Any, q: Any, lower: Any, upper: Any, x0: Any, lam_a0: Any) -> Any:
        P, A = ab.array(program.P), ab.array(program.A)
        objective = lambda x: factor * (x @ (P @ x) / 2 + q @ x)  # noqa: E731
        return ab.qpsol(objective, lambda x: A @ x, x0, lower, upper, lam_a0, **options)

    return ab.compile(solve)


def ours(program: programs.Program) -> Callable[[], Any]:
    """Each call changes the objective, so only the code and the ordering are reused."""
    solve, factors = solver(program), [1.0, 1.1]
    starts = np.zeros(len(program.q)), np.zeros(len(program.lower))

    def call() -> Any:
        factors.reverse()
        return solve(factors[0], program.q, program.lower, program.upper, *starts).x

    return call


def direct(program: programs.Program) -> Callable[[], Any]:
    P, q, A, lower, upper = program
    is_equal = lower == upper
    below, above = (~is_equal & np.isfinite(bound) for bound in (lower, upper))
    rows = sp.csc_matrix(sp.vstack([A[is_equal], -A[below], A[above]]))
    limits = np.concatenate([upper[is_equal], -lower[below], upper[above]])
    cones = [
        clarabel.ZeroConeT(is_equal.sum()),
        clarabel.NonnegativeConeT(below.sum() + above.sum()),
    ]
    settings, triangle = clarabel.DefaultSettings(), sp.csc_matrix(sp.triu(P))
    settings.verbose, settings.max_threads = False, 1
    return lambda: np.array(
        clarabel.DefaultSolver(triangle, q, rows, limits, cones, settings).solve().x
    )


def sparse(name: str, program: programs.Program) -> float:
    calls = {"Arbelos": ours(program), "Clarabel": direct(program)}
    times = race(calls, lambda x: x @ (program.P @ x) / 2 + program.q @ x, rtol=1e-6)
    report_speed(f"qpsol: {name}", times, ["Clarabel"], 1)
    return times["Clarabel"] / times["Arbelos"]


def control(steps: int = 20) -> None:
    """The states of a disturbed closed loop are solved for in turn."""
    (program, A, B), rng = programs.masses(), np.random.default_rng(0)
    (nx, nu), solve = B.shape, solver(program)
    inputs, cold = slice(nx * 31, nx * 31 + nu), (0 * program.q, 0 * program.lower)
    state, all_bounds = rng.uniform(-1, 1, nx), []
    for _ in range(steps):
        all_bounds.append([np.append(state, bound[nx:]) for bound in program[3:]])
        force = solve(1.0, program.q, *all_bounds[-1], *cold).x[inputs]
        state = (
            A @ state + B @ force + np.append(np.zeros(nx // 2), rng.uniform(-0.5, 0.5, nx // 2))
        )

    def loop(is_warm: bool) -> list[Any]:
        ends = [cold]
        for bounds in all_bounds:
            ends.append(solve(1.0, program.q, *bounds, *(ends[-1] if is_warm else cold)))
        return [end[0][inputs] for end in ends[1:]]

    peer, matrices = osqp.OSQP(), [sp.csc_matrix(each) for each in (program.P, program.A)]
    peer.setup(
        matrices[0],
        program.q,
        matrices[1],
        *all_bounds[0],
        eps_abs=1e-6,
        eps_rel=1e-6,
        verbose=False,
    )

    def theirs() -> list[Any]:
        forces = []
        for lower, upper in all_bounds:
            peer.update(l=lower, u=upper)
            forces.append(peer.solve(raise_error=True).x[inputs].copy())
        return forces

    times = race(
        {"warm": lambda: loop(True), "cold": lambda: loop(False), "OSQP": theirs}, rtol=1e-3
    )
    for start, words in ("warm", "from the last solution"), ("cold", "from no guess"):
        each = {"Arbelos": times[start] / steps, "OSQP to 1e-6, warm": times["OSQP"] / steps}
        report_speed(f"A linear MPC's QP with 462 variables, {words}", each, [*each][1:], 1)


if __name__ == "__main__":
    ratio = statistics.geometric_mean(sparse(name, make()) for name, make in SPARSE.items())
    report_ratio("qpsol on those, geometric mean", "Clarabel", ratio, 1)
    control()
