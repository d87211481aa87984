"""A quadrotor and its Kalman filter, written once for NumPy, JAX and CasADi."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

DT = 0.02


class Library(NamedTuple):
    vector: Callable[[list[Any]], Any]
    sqrt: Callable[[Any], Any]
    solve: Callable[[Any, Any], Any]


NUMPY = Library(np.hstack, np.sqrt, np.linalg.solve)


def dynamics(lib: Library, x: Any, u: Any) -> Any:
    w, i, j, k, vx, vy, vz, p, q, r = (x[n] for n in range(3, 13))
    thrust, drag = u[0] + u[1] + u[2] + u[3], 0.1 * lib.sqrt(vx * vx + vy * vy + vz * vz)
    return lib.vector(
        [
            vx,
            vy,
            vz,
            -0.5 * (i * p + j * q + k * r),
            0.5 * (w * p + j * r - k * q),
            0.5 * (w * q + k * p - i * r),
            0.5 * (w * r + i * q - j * p),
            (2 * (i * k + w * j) * thrust - drag * vx) / 0.8,
            (2 * (j * k - w * i) * thrust - drag * vy) / 0.8,
            ((1 - 2 * (i * i + j * j)) * thrust - drag * vz) / 0.8 - 9.81,
            (0.17 * (u[1] - u[3]) - 0.003 * q * r) / 0.005,
            (0.17 * (u[2] - u[0]) + 0.004 * p * r) / 0.006,
            (0.016 * (u[0] - u[1] + u[2] - u[3]) - 0.001 * p * q) / 0.009,
        ]
    )


def step(lib: Library, x: Any, u: Any) -> Any:
    k1 = dynamics(lib, x, u)
    k2 = dynamics(lib, x + DT / 2 * k1, u)
    k3 = dynamics(lib, x + DT / 2 * k2, u)
    k4 = dynamics(lib, x + DT * k3, u)
    return x + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def joint_step(lib: Library) -> Callable[[Any], Any]:
    """The step as a function of one vector: 13 states and then 4 thrusts."""
    return lambda z: step(lib, z[:13], z[13:])


def points(count: int) -> Any:
    return np.random.default_rng(0).uniform(0.5, 1.5, (count, 17))


# The position and the spin are measured.
MEASURED = np.eye(13)[[0, 1, 2, 10, 11, 12]]


def kalman(lib: Library, jacobian: Any, x: Any, covariance: Any, u: Any, z: Any) -> tuple[Any, Any]:
    """A step of the extended Kalman filter, given the Jacobian of `step` in `x`."""
    x = step(lib, x, u)
    covariance = jacobian @ covariance @ jacobian.T + 1e-4 * np.eye(13)
    seen = MEASURED @ covariance
    gain = lib.solve(seen @ MEASURED.T + 1e-2 * np.eye(6), seen).T
    return x + gain @ (z - MEASURED @ x), covariance - gain @ seen
