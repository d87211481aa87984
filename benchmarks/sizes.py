"""Matrices of 2 to 128 rows on one thread, beside NumPy and jitted JAX.

With a path, this also draws the times against the size. Names of workloads after it choose some.
"""

import os

os.environ |= {"ARBELOS_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
if hasattr(os, "sched_setaffinity"):
    # JAX has no setting for this.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

import itertools
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import arbelos as ab
import jax
import jax.numpy as jnp
import numpy as np
import peers
from measure import race, report_growth, report_speed

SIZES = 2, 3, 4, 6, 8, 13, 16, 17, 24, 31, 32, 33, 48, 64, 96, 128
RNG = np.random.default_rng(0)


class Case(NamedTuple):
    """One workload at one size. Without a form of its own, a contender runs `plain`."""

    args: tuple[Any, ...]
    plain: Callable[..., Any]
    ours: Callable[..., Any] | None = None
    in_jax: Callable[..., Any] | None = None


def normal(*shape: int) -> Any:
    return RNG.normal(size=shape) / np.sqrt(shape[-1])


def positive(n: int) -> Any:
    a = normal(n, n)
    return a @ a.T + np.eye(n)


def product(n: int) -> Case:
    return Case((normal(n, n), normal(n, n)), lambda a, b: a @ b)


def solve(n: int) -> Case:
    return Case((positive(n), normal(n)), np.linalg.solve, None, jnp.linalg.solve)


def cholesky(n: int) -> Case:
    return Case((positive(n),), np.linalg.cholesky, None, jnp.linalg.cholesky)


def qr(n: int) -> Case:
    return Case((normal(n, n),), np.linalg.qr, None, jnp.linalg.qr)


def kalman(n: int) -> Case:
    def update(p: Any, h: Any, r: Any, xp: Any = np) -> Any:
        hp = h @ p
        return p - xp.linalg.solve(hp @ h.T + r, hp).T @ hp

    args = positive(n), normal(n // 2, n), positive(n // 2)
    return Case(args, update, None, partial(update, xp=jnp))


def riccati(n: int, inputs: int = 0) -> Case:
    def stage(p: Any, a: Any, b: Any, q: Any, r: Any, xp: Any = np) -> Any:
        pa, pb = p @ a, p @ b
        g = b.T @ pa
        p = q + a.T @ pa - g.T @ xp.linalg.solve(r + b.T @ pb, g)
        return (p + p.T) / 2

    def plain(a: Any, b: Any, q: Any, r: Any) -> Any:
        p = q
        for a_k, b_k in zip(a, b, strict=True):
            p = stage(p, a_k, b_k, q, r)
        return p

    def scanned(scan: Any, xp: Any, a: Any, b: Any, q: Any, r: Any) -> Any:
        return scan(lambda p, own: (stage(p, *own, q, r, xp), 0.0), q, (a, b))[0]

    m = inputs or n // 2
    args = normal(50, n, n), normal(50, n, m), positive(n), positive(m)
    return Case(args, plain, partial(scanned, ab.scan, np), partial(scanned, jax.lax.scan, jnp))


def batch(n: int) -> Case:
    args = normal(1000, n, n) + 3 * np.eye(n), normal(1000, n, 1)
    return Case(args, np.linalg.solve, ab.vmap(np.linalg.solve), jnp.linalg.solve)


def perceptron(n: int, samples: int = 32) -> Case:
    def loss(w: Any, x: Any, xp: Any = np) -> Any:
        return xp.sum(xp.tanh(xp.tanh(x @ w[0]) @ w[1]) ** 2)

    def by_hand(w: Any, x: Any) -> Any:
        hidden = np.tanh(x @ w[0])
        y = np.tanh(hidden @ w[1])
        last = 2 * y * (1 - y * y)
        return np.stack([x.T @ (last @ w[1].T * (1 - hidden * hidden)), hidden.T @ last])

    args = normal(2, n, n), normal(samples, n)
    return Case(args, by_hand, ab.grad(loss), jax.grad(partial(loss, xp=jnp)))


def ring(n: int) -> Case:
    def plain(rows: Any, x: Any) -> Any:
        rows = rows.copy()
        for k in range(1000):
            x = 0.5 * (x + rows[k % n])
            rows[k % n] = x
        return x

    def in_jax(rows: Any, x: Any) -> Any:
        def step(k: Any, state: Any) -> Any:
            x = 0.5 * (state[1] + state[0][k % n])
            return state[0].at[k % n].set(x), x

        return jax.lax.fori_loop(0, 1000, step, (rows, x))[1]

    return Case((normal(n, 8), normal(8)), plain, None, in_jax)


def iteration(n: int) -> Case:
    def step(x: Any) -> Any:
        y = x * x + 0.5
        return y / y.sum()

    def plain(x: Any) -> Any:
        for _ in range(200):
            x = step(x)
        return x

    def ours(x: Any) -> Any:
        return ab.scan(lambda x, _: (step(x), 0.0), x, np.zeros(200))[0]

    args = (normal(int(12.5 * n)),)
    return Case(args, plain, ours, lambda x: jax.lax.fori_loop(0, 200, lambda _, x: step(x), x))


# Each has its title, and the power of the size at which its operations grow.
WORKLOADS: dict[Callable[[int], Case], tuple[str, int]] = {
    product: ("Product of two matrices", 3),
    solve: ("`solve`", 3),
    cholesky: ("`cholesky`", 3),
    qr: ("`qr`", 3),
    kalman: ("Kalman update", 3),
    riccati: ("Riccati sweep of 50 stages", 3),
    batch: ("`vmap` of 1,000 solves", 3),
    perceptron: ("Gradient of two `tanh` layers", 2),
    ring: ("1,000 steps on a ring buffer", 0),
    iteration: ("200 steps of a map and a sum", 1),
}


def times(case: Case) -> dict[str, float]:
    calls = {
        "Arbelos": partial(ab.compile(case.ours or case.plain), *case.args),
        "NumPy": partial(case.plain, *case.args),
        "JAX": peers.jitted(case.in_jax or case.plain, *case.args),
    }
    return race(calls, seconds=0.002)


def report(title: str, power: int, found: dict[int, dict[str, float]]) -> None:
    worst = max(found, key=lambda n: found[n]["Arbelos"] / min(found[n]["NumPy"], found[n]["JAX"]))
    report_speed(f"{title}, at its worst size, {worst}", found[worst], ["NumPy", "JAX"], 1)
    explained = {n: found[m]["Arbelos"] * (n / m) ** power for m, n in itertools.pairwise(found)}
    steepest = max(explained, key=lambda n: found[n]["Arbelos"] / explained[n])
    work = f"{title}: its steepest step, to {steepest}, against the size before, scaled"
    report_growth(work, explained[steepest], found[steepest]["Arbelos"], 1.5)


def draw(path: str, found: dict[str, dict[int, dict[str, float]]]) -> None:
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(2, 5, figsize=(14, 6), sharex=True, layout="constrained")
    for panel, (title, rows) in zip(panels.flat, found.items(), strict=False):
        for name in "Arbelos", "NumPy", "JAX":
            panel.loglog([*rows], [1e6 * row[name] for row in rows.values()], ".-", label=name)
        panel.set_title(title.replace("`", ""), fontsize=10)
        panel.set_xticks(ticks := [2, 4, 8, 16, 32, 64, 128], map(str, ticks))
        panel.minorticks_off()
    panels[0, 0].legend()
    figure.supxlabel("Size")
    figure.supylabel("Microseconds")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    found = {}
    for make, (title, power) in WORKLOADS.items():
        if make.__name__ in (sys.argv[2:] or [make.__name__]):
            found[title] = {n: times(make(n)) for n in SIZES}
            report(title, power, found[title])
    if sys.argv[1:]:
        draw(sys.argv[1], found)
