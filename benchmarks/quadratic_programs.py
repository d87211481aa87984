"""Sparse quadratic programs of the kinds that Maros and Mészáros collected, and a linear MPC's."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp


class Program(NamedTuple):
    """Minimise `x @ P @ x / 2 + q @ x` with `lower <= A @ x <= upper`."""

    P: Any
    q: Any
    A: Any
    lower: Any
    upper: Any


def program(P: Any, q: Any, *blocks: tuple[Any, Any, Any]) -> Program:
    """Each block is some rows with their two bounds."""
    rows, *bounds = zip(*blocks, strict=True)
    lower, upper = (
        np.concatenate([np.broadcast_to(b, A.shape[0]) for A, b in zip(rows, side, strict=True)])
        for side in bounds
    )
    return Program(sp.csr_array(P), q, sp.csr_array(sp.vstack(rows)), 1.0 * lower, 1.0 * upper)


def random(rng: np.random.Generator, m: int, n: int, per_row: int) -> Any:
    places = np.repeat(np.arange(m), per_row), rng.integers(n, size=m * per_row)
    return sp.csr_array((rng.normal(size=m * per_row), places), (m, n))


def cvxqp(n: int = 1000, m: int = 500) -> Program:
    """A singular objective with scattered equations and a box, whose factors fill in."""

    def picks(count: int, factors: list[int], weights: list[float]) -> Any:
        i = np.arange(1, count + 1)
        places = np.tile(i - 1, 3), np.concatenate([(k * i - 1) % n for k in factors])
        return sp.csr_array((np.repeat(weights, count), places), (count, n))

    sums = picks(n, [1, 2, 3], [1.0, 1, 1])
    P = sums.T @ sp.diags_array(np.arange(1.0, n + 1)) @ sums
    return program(P, np.zeros(n), (picks(m, [1, 4, 5], [1.0, 2, 3]), 6, 6), (sp.eye(n), 0.1, 10))


def heating(side: int = 50) -> Program:
    """The control of Poisson's equation, with bounds on the state and on the source."""
    n, t = side**2, np.arange(1, side + 1) / (side + 1)
    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    goal = 3 + 5 * np.outer(t * (t - 1), t * (t - 1)).ravel()
    equation = sp.hstack([sp.kronsum(line, line), -sp.eye(n) / (side + 1) ** 2])
    P, q = sp.diags_array(np.repeat([1, 1e-4], n)), np.append(-goal, np.zeros(n))
    return program(P, q, (equation, 0, 0), (sp.eye(2 * n), 0, np.repeat([3.2, 150], n)))


def network(side: int = 60) -> Program:
    """Flows on a grid that must not be negative. One of the equations is redundant."""
    rng, step = np.random.default_rng(0), sp.eye(side - 1, side, 1) - sp.eye(side - 1, side)
    balance = sp.vstack([sp.kron(step, sp.eye(side)), sp.kron(sp.eye(side), step)]).T
    n = balance.shape[1]
    supply = balance @ rng.uniform(size=n)
    return program(sp.eye(n), rng.normal(size=n), (balance, supply, supply), (sp.eye(n), 0, np.inf))


def monotone(n: int = 5000) -> Program:
    """The rising curve that is nearest to noisy data."""
    data = np.sqrt(np.linspace(0, 1, n)) + 0.1 * np.sin(np.arange(1, n + 1))
    return program(sp.eye(n), -data, (sp.eye(n - 1, n, 1) - sp.eye(n - 1, n), 0, np.inf))


def portfolio(n: int = 2000, k: int = 20) -> Program:
    rng = np.random.default_rng(0)
    P = sp.diags_array(np.append(rng.uniform(size=n) * np.sqrt(k), np.ones(k)))
    factors, assets = sp.hstack([random(rng, n, k, 5).T, -sp.eye(k)]), sp.eye(n, n + k)
    total = sp.csr_array(np.ones((1, n))) @ assets
    q = np.append(rng.normal(size=n), np.zeros(k))
    return program(P, q, (factors, 0, 0), (total, 1, 1), (assets, 0, 1))


def classifier(m: int = 2000, n: int = 50) -> Program:
    """A support vector machine."""
    rng = np.random.default_rng(0)
    data = random(rng, m, n, 8)
    labels = np.sign(data @ rng.normal(size=n) + rng.normal(size=m))
    margins = sp.hstack([sp.diags_array(labels) @ data, sp.eye(m)])
    P, q = sp.diags_array(np.repeat([1.0, 0], [n, m])), np.repeat([0.0, 1], [n, m])
    return program(P, q, (margins, 1, np.inf), (sp.eye(m, n + m, n), 0, np.inf))


def staircase(m: int = 600, n: int = 1500, seed: int = 0) -> Program:
    """A degenerate linear program in mixed units, with a quadratic term in a few variables."""
    rng = np.random.default_rng(seed)
    rows = np.clip(np.repeat(np.arange(n) * m // n, 3) + rng.integers(-9, 9, 3 * n), 0, m - 1)
    A = sp.csr_array((rng.normal(size=3 * n), (rows, np.repeat(np.arange(n), 3))), (m, n))
    A = (
        sp.diags_array(10 ** rng.uniform(-1, 1, m))
        @ A
        @ sp.diags_array(10 ** rng.uniform(-1, 1, n))
    )
    b = A @ (rng.uniform(0, 100, n) * (rng.uniform(size=n) < 0.3))
    q = A.T @ rng.normal(size=m) + rng.uniform(size=n) * (rng.uniform(size=n) < 0.7)
    P = sp.diags_array(1.0 * (rng.uniform(size=n) < 0.05))
    return program(P, q, (A, b, b), (sp.eye(n), 0, np.inf))


def masses(count: int = 6, horizon: int = 30) -> tuple[Program, Any, Any]:
    """The MPC of a chain of masses on springs, and its dynamics. The first rows fix the state."""
    nx, nu = 2 * count, count // 2
    rates = np.zeros((nx + nu, nx + nu))
    rates[:count, count:nx] = np.eye(count)
    rates[count:nx, :count] = np.eye(count, k=1) + np.eye(count, k=-1) - 2 * np.eye(count)
    rates[count:nx, nx:] = np.kron(np.eye(nu), [[1], [-1]])
    A, B = np.hsplit(scipy.linalg.expm(0.5 * rates)[:nx], [nx])
    states, inputs = nx * (horizon + 1), nu * horizon
    shift = sp.eye(horizon + 1, k=-1)
    steps = sp.hstack([sp.eye(states) - sp.kron(shift, A), -sp.kron(shift.tocsc()[:, :-1], B)])
    limits, n = np.repeat([4, 0.5], [states - nx, inputs]), states + inputs
    return (
        program(sp.eye(n), np.zeros(n), (steps, 0, 0), (sp.eye(n - nx, n, nx), -limits, limits)),
        A,
        B,
    )
