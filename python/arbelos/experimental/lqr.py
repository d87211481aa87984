"""The linear quadratic regulator over a finite horizon."""

import numpy as np

from .._batching import vmap
from .._conversion import numbers
from .._derivatives import jac
from .._function import compile
from .._kalman import square, symmetric
from .._solvers.ode import odeint
from .._types import Array, Func

__all__ = ["lqr_design"]


def _at(path: Array | Func, t: Array) -> Array:
    return numbers(path(t) if callable(path) else path).reshape(-1) * 1.0


def lqr_design(
    f: Func, x0: Array | Func, u0: Array | Func, ts: Array, Qf: Array, Q: Array, R: Array
) -> Func:
    """The law `u(t, x) = u0 - K(t) (x - x0)` for `x' = f(t, x, u)`, as a compiled function.

    `x0` and `u0` are arrays or functions of time. `Q` and `R` weigh the deviations of the state and
    the input, and `Qf` that of the state at `ts[-1]`. The Riccati equation gives `K` at the rising
    times `ts`. Between them `K` is linear, and beyond them it is held.
    """
    ts = numbers(ts) * 1.0
    if ts.ndim != 1 or len(ts) < 2 or not np.all(np.diff(ts) > 0):
        raise ValueError("ts must be a vector of two or more rising times")
    nx, nu, R = len(_at(x0, ts[0])), len(_at(u0, ts[0])), numbers(R)
    # The gains do not depend on the unit of the cost, and so neither should the tolerance.
    unit = np.abs(R).max()
    if not unit > 0 or not np.linalg.eigvalsh(symmetric(square(R, nu, "R")))[0] > 0:
        raise ValueError("R must be positive definite")
    final, running, effort = (
        symmetric(square(matrix, size, name)) / unit
        for matrix, size, name in ((Qf, nx, "Qf"), (Q, nx, "Q"), (R, nu, "R"))
    )

    def linearised(t: Array, P: Array) -> tuple[Array, Array]:
        slopes = jac(lambda x, u: numbers(f(t, x, u)).reshape(nx), (0, 1))
        A, B = slopes(_at(x0, t), _at(u0, t))
        return A, np.linalg.solve(effort, B.T @ P)

    def riccati(time_left: Array, P: Array) -> Array:
        P = symmetric(P.reshape(nx, nx))
        A, K = linearised(ts[-1] - time_left, P)
        return (A.T @ P + P @ A - K.T @ effort @ K + running).ravel()

    left = ts[-1] - ts[::-1]
    costs = odeint(riccati, (0, left[-1]), final.ravel(), t_eval=left, atol=1e-12, rtol=1e-9)
    gains = vmap(lambda t, P: linearised(t, P.reshape(nx, nx))[1])(ts, costs.T[::-1])
    x0, u0 = (each if callable(each) else _at(each, None) for each in (x0, u0))

    def lqr(t: Array, x: Array) -> Array:
        k = np.clip(np.searchsorted(ts, t, "right") - 1, 0, len(ts) - 2)
        part = np.clip((t - ts[k]) / (ts[k + 1] - ts[k]), 0, 1)
        K = (1 - part) * gains[k] + part * gains[k + 1]
        return _at(u0, t) - K @ (numbers(x).reshape(nx) - _at(x0, t))

    return compile(lqr)
