"""Large arrays on all cores: a stencil, an elementwise chain, gradients and a product."""

from functools import partial
from typing import Any

import arbelos as ab
import jax
import jax.numpy as jnp
import numba
import numpy as np
import peers
from measure import race, report_speed


def stencil(u: Any) -> Any:
    """A step of a reaction-diffusion equation, on the interior."""
    c = u[1:-1, 1:-1]
    return c + 0.1 * (
        u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * c + c - c * c * c
    )


def stencil_loop(u: Any) -> Any:
    new = np.empty((u.shape[0] - 2, u.shape[1] - 2))
    for i in numba.prange(new.shape[0]):
        for j in range(new.shape[1]):
            c, around = (
                u[i + 1, j + 1],
                u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2],
            )
            new[i, j] = c + 0.1 * (around - 4 * c + c - c * c * c)
    return new


def chain(x: Any, xp: Any = np) -> Any:
    return xp.tanh(2 * x + 1) * xp.exp(-x * x) + x


def chain_loop(x: Any) -> Any:
    y = np.empty_like(x)
    for i in numba.prange(len(x)):
        y[i] = np.tanh(2 * x[i] + 1) * np.exp(-x[i] * x[i]) + x[i]
    return y


def rosenbrock(x: Any) -> Any:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def perceptron(weights: Any, x: Any, xp: Any = np) -> Any:
    return xp.mean(xp.tanh(xp.tanh(x @ weights[0]) @ weights[1]) ** 2)


def networks() -> None:
    rng, gradient = np.random.default_rng(0), ab.grad(perceptron)
    for samples, width in (256, 32), (2048, 64):
        args = rng.normal(size=(2, width, width)) / width, rng.normal(size=(samples, width))
        in_jax = peers.jitted(jax.grad(partial(perceptron, xp=jnp)), *args)
        times = race({"Arbelos": partial(gradient, *args), "JAX": in_jax})
        work = f"Gradient of two `tanh` layers of width {width}, on {samples:,} samples"
        report_speed(work, times, ["JAX"], 1.2)


def against_loops(work: str, func: Any, in_jax: Any, loop: Any, x: Any) -> None:
    ours, serial, parallel = ab.compile(func), numba.njit(loop), numba.njit(parallel=True)(loop)
    others = {
        "JAX": peers.jitted(in_jax, x),
        "Numba": lambda: serial(x),
        "parallel Numba": lambda: parallel(x),
    }
    report_speed(work, race({"Arbelos": lambda: ours(x), **others}), [*others], 1)


def main() -> None:
    u = np.random.default_rng(0).uniform(-2, 2, (1000, 1000))
    x, gradient = u.ravel(), ab.grad(rosenbrock)
    against_loops("Nonlinear 5-point stencil, 1000×1000", stencil, stencil, stencil_loop, u)
    against_loops(
        "`exp` and `tanh` chain, a million values", chain, lambda x: chain(x, jnp), chain_loop, x
    )
    times = race({"Arbelos": lambda: gradient(x), "JAX": peers.jitted(jax.grad(rosenbrock), x)})
    report_speed("Gradient of Rosenbrock's function, a million values", times, ["JAX"], 1)
    networks()
    times = race({"Arbelos": partial(ab.compile(np.matmul), u, u), "NumPy": lambda: u @ u})
    report_speed("Product of two 1000×1000 matrices", times, ["NumPy"], 0.8)
    symmetric = ab.compile(lambda a: a.T @ a)
    times = race({"Arbelos": partial(symmetric, u), "NumPy": lambda: u.T @ u})
    report_speed("`a.T @ a` of a 1000×1000 matrix", times, ["NumPy"], 0.8)


if __name__ == "__main__":
    main()
