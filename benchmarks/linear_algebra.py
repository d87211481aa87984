"""Small matrices: a Kalman filter's step, and batches of factorisations."""

from functools import partial
from typing import Any

import arbelos as ab
import archimedes
import casadi
import models
import numpy as np
import peers
from measure import race, report_growth, report_speed


def by_columns(a: Any, b: Any) -> Any:
    """Archimedes solves for one vector at a time."""
    return np.vstack([np.linalg.solve(a, b[:, k]) for k in range(b.shape[1])]).T


def filter_call(package: Any, library: models.Library, args: list[Any]) -> Any:
    def step(x: Any, u: Any) -> Any:
        return models.step(models.NUMPY, x, u)

    @package.compile
    def update(x: Any, covariance: Any, u: Any, z: Any) -> Any:
        return models.kalman(library, package.jac(step)(x, u), x, covariance, u, z)

    x, covariance, u, z = args
    return lambda: update(x, covariance, u, z)


def kalman() -> None:
    x, u = np.split(models.points(1)[0], [13])
    args = [x, np.eye(13) + 0.1, u, np.ones(6)]
    symbols = [casadi.SX.sym("a", *arg.shape) for arg in args]
    jacobian = casadi.jacobian(models.step(peers.CASADI, symbols[0], symbols[2]), symbols[0])
    function = peers.sx_function(symbols, [*models.kalman(peers.CASADI, jacobian, *symbols)])
    calls = {
        "Arbelos": filter_call(ab, models.NUMPY, args),
        "Archimedes": filter_call(archimedes, models.NUMPY._replace(solve=by_columns), args),
        "CasADi's C": peers.buffered(peers.as_c(function), args, [(13,), (13, 13)]),
    }
    times = race(calls, np.vstack)
    report_speed("Step of a 13-state extended Kalman filter", times, ["Archimedes"], 50)
    report_speed("The same", times, ["CasADi's C"], 1 / 1.5)


def batch(func: Any, answer: Any, *args: Any) -> None:
    ours = ab.vmap(lambda *args: func(*args))
    times = race({"Arbelos": lambda: ours(*args), "NumPy": lambda: func(*args)}, answer)
    report_speed(f"`vmap` of `{func.__name__}`, 100,000 3×3 matrices", times, ["NumPy"], 5)


def factorisations() -> None:
    a, b = np.random.default_rng(0).normal(size=(2, 100_000, 3, 3))
    batch(np.linalg.solve, np.asarray, a, b[..., :1].copy())
    # Vectors are defined up to their signs.
    batch(np.linalg.eigh, lambda r: np.dstack([r[0], r[1] ** 2]), a + a.mT)
    batch(np.linalg.svd, lambda r: np.dstack([r[0] ** 2, r[1], r[2] ** 2]), a)


def across_the_threshold() -> None:
    """Up to 16 rows a factorisation is unrolled, and from 17 it is a loop."""
    solve, rng, times = ab.vmap(lambda a, b: np.linalg.solve(a, b)), np.random.default_rng(0), {}
    for n in (16, 17):
        a, b = rng.normal(size=(1000, n, n)) + n * np.eye(n), rng.normal(size=(1000, n, 1))
        calls = {"Arbelos": partial(solve, a, b), "NumPy": partial(np.linalg.solve, a, b)}
        times[n] = race(calls)["Arbelos"]
    report_growth("`vmap` of `solve`, 1,000 matrices of 17 rows, against 16", *times.values(), 2)


if __name__ == "__main__":
    kalman()
    factorisations()
    across_the_threshold()
