"""Newton systems against CHOLMOD and PyAMG, and a gradient through time steps, on one thread.

Times are those of the processor. The arguments, if any, are the parts to run.
The sphere needs `ARBELOS_MESH_DIR`.
"""

import os

os.environ.update(ARBELOS_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import sys
import time
from collections.abc import Callable
from typing import Any

import arbelos as ab
import cvxopt
import cvxopt.cholmod
import numpy as np
import pyamg
import pymetis
import scipy.sparse as sparse
from measure import race, report_growth, report_ratio, report_speed
from stiff_scenes import GRAVITY, SCENES, Case, add_solid, beam, box, lumped, stiff_cube, volumes

Array = Any
RTOL, STATES = 1e-6, 4


def timed(call: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    start, result = time.process_time(), call(*args)
    return time.process_time() - start, result


def system(case: Case) -> tuple[Array, Array]:
    """The Hessian and the gradient on the free unknowns."""
    free = np.repeat(~case.fixed, 3)
    return case.newton.hessian()[free][:, free], case.newton.gradient()[0].ravel()[free]


class Cholmod:
    """It takes the better of its own ordering and METIS's nested dissection of the vertices."""

    def __init__(self, matrix: Array) -> None:
        blocked = matrix.tobsr((3, 3))
        graph = sparse.csr_array((np.ones(len(blocked.indices)), blocked.indices, blocked.indptr))
        graph.setdiag(0)
        graph.eliminate_zeros()
        order, _ = pymetis.nested_dissection(pymetis.CSRAdjacency(graph.indptr, graph.indices))
        rows = cvxopt.matrix((3 * np.array(order)[:, None] + np.arange(3)).ravel().astype(int))
        self.factor = cvxopt.cholmod.symbolic(self.converted(matrix), p=rows)

    @staticmethod
    def converted(matrix: Array) -> Any:
        lower = sparse.tril(matrix).tocsc().tocoo()
        return cvxopt.spmatrix(lower.data, lower.row.astype(int), lower.col.astype(int))

    def substitute(self, rhs: Array) -> Array:
        cvxopt.cholmod.solve(self.factor, x := cvxopt.matrix(rhs))
        return np.ravel(x)

    def solve(self, converted: Any, rhs: Array) -> Array:
        cvxopt.cholmod.numeric(converted, self.factor)
        return self.substitute(rhs)


def amg(blocked: Array, rhs: Array, points: Array, seconds: float) -> Array:
    """Smoothed aggregation with the six rigid motions, or `None` after so many seconds."""
    deadline, turns = time.process_time() + seconds, np.cross(np.eye(3), points[:, None]).mT
    motions = np.hstack([np.tile(np.eye(3), (len(points), 1)), turns.reshape(-1, 3)])

    def watch(_: Array) -> None:
        if time.process_time() > deadline:
            raise TimeoutError

    cycle = pyamg.smoothed_aggregation_solver(blocked, motions, max_coarse=100).aspreconditioner()
    try:
        return sparse.linalg.cg(blocked, rhs, rtol=RTOL, M=cycle, callback=watch)[0]
    except TimeoutError:
        return None


def solves() -> None:
    """The first state only finds the orderings. Each time is the mean over the others."""
    ratios = []
    for name, make in SCENES.items():
        case, rounds = make(), []
        case.deform(0)
        case.newton.solve(RTOL)
        cholmod = Cholmod(system(case)[0])
        for seed in range(1, STATES + 1):
            case.deform(seed)
            (matrix, rhs), points = system(case), case.x.value[~case.fixed]
            ours, (step,) = timed(case.newton.solve, RTOL)
            direct, exact = timed(cholmod.solve, cholmod.converted(matrix), rhs)
            blocked = sparse.bsr_matrix(matrix, blocksize=(3, 3))
            iterative, found = timed(amg, blocked, rhs, points, direct)
            for x in [step[~case.fixed].ravel(), exact, *([] if found is None else [found])]:
                assert np.linalg.norm(matrix @ x - rhs) <= 1.01 * RTOL * np.linalg.norm(rhs)
            rounds.append([ours, direct, np.inf if found is None else iterative])
        times = dict(zip(["Arbelos", "CHOLMOD", "PyAMG"], np.mean(rounds, 0), strict=True))
        peers = [peer for peer in [*times][1:] if np.isfinite(times[peer])]
        ratios.append(min(times[peer] for peer in peers) / times["Arbelos"])
        latest = case.newton.statistics
        report_speed(f"{name}, {latest.unknowns:,} unknowns, by `{latest.method}`", times, peers, 1)
    report_ratio("Their geometric mean", "the better peer", np.exp(np.mean(np.log(ratios))), 2)


def growth() -> None:
    for name, make, sizes in ("beam", beam, (6, 14)), ("stiff cube", stiff_cube, (15, 34)):
        counts, unknowns = [], []
        for case in map(make, sizes):
            case.deform(1)
            case.newton.solve(RTOL, method="multilevel")
            counts.append(case.newton.statistics.iterations)
            unknowns.append(case.newton.statistics.unknowns)
        work = (
            f"Multilevel iterations, from a {name} of {unknowns[0]:,} to {unknowns[1]:,} unknowns"
        )
        report_growth(work, counts[0], counts[1], 1.5, str)


def right_hand_sides() -> None:
    def compare(name: str, case: Case) -> None:
        case.deform(1)
        (matrix, rhs), forces = system(case), case.newton.gradient()
        cholmod, factor = Cholmod(matrix), case.newton.factorize()
        cholmod.solve(cholmod.converted(matrix), rhs)
        calls = {
            "Arbelos": lambda: factor.solve(forces),
            "CHOLMOD": lambda: cholmod.substitute(rhs),
        }
        times = race(calls, lambda x: x[0][~case.fixed].ravel() if isinstance(x, list) else x, 1e-5)
        report_speed(f"Another right-hand side: {name.lower()}", times, ["CHOLMOD"], 0.8)

    for name, make in SCENES.items():
        compare(name, make())


def gradient() -> None:
    points, cells = box([1.0, 0.25, 0.25], [16, 4, 4])
    scene = ab.Scene()
    x = scene.primitive("vertices", len(points)).attribute("x", points)
    young = scene.attribute("young", 5e5)
    mass = x.primitive.attribute("mass", lumped(1000 * volumes(points, cells), cells))
    add_solid(scene, x, cells, young, 0.4)
    scene.add_energy(-mass * GRAVITY @ x)
    step = scene.minimizer([x], [points[:, 0] == 0]).time_step([mass], [young])

    @ab.compile
    def loss(young: Array) -> Array:
        x, v, total = [points], [np.zeros_like(points)], 0.0
        for _ in range(100):
            x, v = step(x, v, 0.01, young)
            total += np.mean((x[0] - points) ** 2)
        return total

    slope = ab.grad(loss)
    error = abs(slope(5e5) / ((loss(5e5 + 50) - loss(5e5 - 50)) / 100) - 1)
    steps, both = np.min([[timed(f, 5e5)[0] for f in (loss, slope)] for _ in range(5)], 0)
    work = f"Gradient through 100 steps of {len(cells):,} tetrahedra, right to {error:.0e}"
    assert error < 1e-5
    report_speed(work, {"Arbelos": both, "the steps alone": steps}, ["the steps alone"], 0.5)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["solves", "growth", "right_hand_sides", "gradient"]:
        globals()[part]()
