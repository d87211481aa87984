"""Integration and its gradient. Our tolerance is tightened until we are as exact as the peers."""

import functools
import statistics
from collections.abc import Callable
from typing import Any

import arbelos as ab
import archimedes
import casadi
import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import peers
import scipy.integrate
import scipy.sparse
from measure import race, report_growth, report_ratio, report_speed

Solve = Callable[[], Any]
PEER_TOLERANCE, ATOL_PER_RTOL = 1e-6, 1e-3


def lotka_volterra(x: Any) -> list[Any]:
    return [x[0] * (1.5 - x[1]), x[1] * (x[0] - 3)]


def lorenz(x: Any) -> list[Any]:
    return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]


def robertson(x: Any) -> list[Any]:
    slow, middle, fast = 0.04 * x[0], 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
    return [middle - slow, slow - middle - fast, fast]


def van_der_pol(x: Any) -> list[Any]:
    return [x[1], 1000 * (1 - x[0] ** 2) * x[1] - x[0]]


def hires(x: Any) -> list[Any]:
    a, b, c, d, e, f, g, h = (x[k] for k in range(8))
    return [
        -1.71 * a + 0.43 * b + 8.32 * c + 0.0007,
        1.71 * a - 8.75 * b,
        -10.03 * c + 0.43 * d + 0.035 * e,
        8.32 * b + 1.71 * c - 1.12 * d,
        -1.745 * e + 0.43 * (f + g),
        -280 * f * h + 0.69 * d + 1.71 * e - 0.43 * f + 0.69 * g,
        280 * f * h - 1.81 * g,
        1.81 * g - 280 * f * h,
    ]


SMALL = {
    "Lotka-Volterra": (lotka_volterra, [1.0, 1], 10.0, "tsit45"),
    "Lorenz": (lorenz, [1.0, 1, 1], 5.0, "tsit45"),
    "Robertson": (robertson, [1.0, 0, 0], 1e5, "bdf"),
    "Van der Pol, μ = 1000": (van_der_pol, [2.0, 0], 2000.0, "bdf"),
    "HIRES": (hires, [1.0, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122, "bdf"),
}


def exact(func: Callable[[Any], Any], x0: Any, end: float, **more: Any) -> Any:
    tight = {"rtol": 1e-11, "atol": 1e-14} | more
    return scipy.integrate.solve_ivp(lambda _, x: func(x), (0, end), x0, "Radau", **tight).y[:, -1]


def matched(
    ours: Callable[[float], Solve], others: dict[str, Solve], truth: Any
) -> dict[str, float]:
    """The times, with our tolerance tightened until our error is no larger than any peer's."""

    def error(solve: Solve) -> float:
        return float(np.abs(np.ravel(solve()) - np.ravel(truth)).max())

    allowed = min(map(error, others.values()))
    candidates = (ours(PEER_TOLERANCE / 2**k) for k in range(20))
    calls = {"Arbelos": next(each for each in candidates if error(each) <= allowed), **others}
    return race(calls, np.ravel, rtol=1e-2)


def integrator(func: Any, method: str, x0: Any, end: float) -> Callable[[float], Solve]:
    def at(rtol: float) -> Solve:
        solve = ab.integrator(func, method, rtol * ATOL_PER_RTOL, rtol)
        return lambda: solve(x0, (0.0, end))

    return at


def cvodes(model: dict[str, Any], times: Any, **options: Any) -> Any:
    """With the model and all its derivatives compiled by gcc."""
    jit = {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O2"]}}
    tolerances = {"reltol": PEER_TOLERANCE, "abstol": PEER_TOLERANCE * ATOL_PER_RTOL}
    return casadi.integrator("f", "cvodes", model, 0, times, jit | tolerances | options)


def final_state(solver: Any, x0: Any) -> Solve:
    x = casadi.MX.sym("x", len(x0))
    return peers.buffered(casadi.Function("f", [x], [solver(x0=x)["xf"]]), [x0], [x0.shape])


def small(name: str) -> dict[str, float]:
    func, start, end, method = SMALL[name]
    x0, x = np.array(start), casadi.SX.sym("x", len(start))
    adams = {"linear_multistep_method": "adams", "nonlinear_solver_iteration": "functional"}
    solver = cvodes(
        {"x": x, "ode": casadi.vcat(func(x))}, end, **(adams if method == "tsit45" else {})
    )
    tolerances = {"rtol": PEER_TOLERANCE, "atol": PEER_TOLERANCE * ATOL_PER_RTOL}
    theirs = archimedes.integrator(lambda t, x: np.hstack(func(x)), **tolerances)
    others = {"Archimedes": lambda: theirs(x0, (0.0, end)), "CVODES": final_state(solver, x0)}
    ours = integrator(lambda t, x: np.stack(func(x)), method, x0, end)
    times = matched(ours, others, exact(func, x0, end))
    report_speed(f"{name}, by `{method}`", times, [*others], 1)
    return times


def front(join: Callable[[list[Any]], Any], n: int) -> Callable[[Any], Any]:
    """Fisher's equation on `n` cells."""
    return lambda u: (
        (join([u[1:], u[-1:]]) - 2 * u + join([u[:1], u[:-1]])) * (1e-3 * n * n) + 5 * u * (1 - u)
    )


def large() -> None:
    def ours(n: int) -> Callable[[float], Solve]:
        u0 = np.exp(-(np.linspace(0, 20, n) ** 2))
        return integrator(lambda t, u: front(np.concatenate, n)(u), "bdf", u0, 5.0)

    n = 2000
    u0, u = np.exp(-(np.linspace(0, 20, n) ** 2)), casadi.SX.sym("u", n)
    band = scipy.sparse.diags_array([1.0, 1, 1], offsets=[-1, 0, 1], shape=(n, n))
    model = {"x": u, "ode": front(casadi.vcat, n)(u)}
    sparse = cvodes(model, 5.0, linear_solver="csparse", jit_options={"flags": ["-O1"]})
    others = {"CVODES with CSparse": final_state(sparse, u0)}
    truth = exact(front(np.concatenate, n), u0, 5.0, jac_sparsity=band, rtol=1e-10)
    report_speed(
        "Reaction and diffusion, 2,000 states", matched(ours(n), others, truth), [*others], 1
    )
    times = race({size: ours(size)(PEER_TOLERANCE) for size in (n, 10 * n)}, np.mean, rtol=1e-2)
    report_growth("The same with 20,000 states", times[n], times[10 * n], 15)


def batch() -> None:
    starts = np.random.default_rng(0).uniform(0.5, 2, (10_000, 2))

    def ours(rtol: float) -> Solve:
        solve = ab.integrator(
            lambda t, x: np.stack(lotka_volterra(x)), "tsit45", rtol * ATOL_PER_RTOL, rtol
        )
        solve_all = ab.vmap(solve, (0, None))
        return lambda: solve_all(starts, (0.0, 10.0))

    def theirs(x0: Any, rtol: float = PEER_TOLERANCE) -> Any:
        term = diffrax.ODETerm(lambda t, x, _: jnp.stack(lotka_volterra(x)))
        control = diffrax.PIDController(rtol, rtol * ATOL_PER_RTOL)
        return diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, 10, None, x0, stepsize_controller=control, max_steps=None
        ).ys[0]

    truth = jax.vmap(lambda x0: theirs(x0, 1e-11))(starts)
    times = matched(ours, {"diffrax": peers.jitted(jax.vmap(theirs), starts)}, truth)
    report_speed("10,000 trajectories through `vmap`", times, ["diffrax"], 2)


def gradient() -> None:
    """Ten coupled populations, whose 100 couplings are the parameters, seen at 20 times."""
    rng, times = np.random.default_rng(0), np.linspace(0, 5, 21)
    x0, p = rng.uniform(0.5, 1.5, 10), (np.eye(10) + 0.3 * rng.normal(size=(10, 10))).ravel()

    def ours(method: str) -> Callable[[float], Solve]:
        def at(rtol: float) -> Solve:
            def rate(t: float, x: Any, p: Any) -> Any:
                return x * (1 - p.reshape(10, 10) @ np.tanh(x))

            solve = ab.integrator(rate, method, rtol * ATOL_PER_RTOL, rtol, times)
            slope = ab.grad(lambda p: np.sum((solve(x0, p)[:, 1:] - 1) ** 2))
            return lambda: slope(p)

        return at

    x, q, given = casadi.SX.sym("x", 10), casadi.SX.sym("p", 100), casadi.MX.sym("p", 100)
    model = {"x": x, "p": q, "ode": x * (1 - q.reshape((10, 10)).T @ casadi.tanh(x))}

    def theirs(**options: Any) -> Solve:
        loss = casadi.sumsqr(cvodes(model, times[1:], **options)(x0=x0, p=given)["xf"] - 1)
        return peers.buffered(
            casadi.Function("g", [given], [casadi.gradient(loss, given)]), [p], [(100,)]
        )

    truth, others = (
        theirs(reltol=1e-12, abstol=1e-13, quad_err_con=True, jit=False)(),
        {"CasADi's adjoint": theirs()},
    )
    for method in ("bdf", "tsit45"):
        work = f"Gradient of a trajectory loss in 100 parameters, by `{method}`"
        report_speed(work, matched(ours(method), others, truth), [*others], 1)


def again() -> None:
    """A script that calls `odeint` in a loop, with both libraries' default tolerances."""

    def spring(t: float, x: Any, stiffness: float) -> Any:
        return np.array([x[1], -stiffness * x[0] - 0.1 * x[1]])

    x0, span, args = np.array([1.0, 0]), (0.0, 3.0), (4.0,)
    peers = {
        "SciPy's `solve_ivp`": lambda: scipy.integrate.solve_ivp(spring, span, x0, args=args).y[
            :, -1
        ],
        "SciPy's `odeint`": lambda: scipy.integrate.odeint(
            spring, x0, span, args, rtol=1e-3, atol=1e-6, tfirst=True
        )[-1],
    }
    for method in ("bdf", "tsit45"):
        ours = functools.partial(ab.odeint, spring, span, x0, method, args=args)
        times = race({"Arbelos": ours, **peers}, rtol=1e-2)
        for peer in peers:
            report_speed(f"`odeint` called again on a small model, by `{method}`", times, [peer], 5)


if __name__ == "__main__":
    ratios = [times["Archimedes"] / times["Arbelos"] for times in map(small, SMALL)]
    report_ratio("Those five, geometric mean", "Archimedes", statistics.geometric_mean(ratios), 4)
    large()
    batch()
    gradient()
    again()
