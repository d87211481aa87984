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
    """With drag along the body's axes, and rotors that lose thrust to the air through them."""
    w, i, j, k, vx, vy, vz, p, q, r = (x[n] for n in range(3, 13))
    rotation = [
        [1 - 2 * (j * j + k * k), 2 * (i * j - w * k), 2 * (i * k + w * j)],
        [2 * (i * j + w * k), 1 - 2 * (i * i + k * k), 2 * (j * k - w * i)],
        [2 * (i * k - w * j), 2 * (j * k + w * i), 1 - 2 * (i * i + j * j)],
    ]
    ahead, left, up = (a * vx + b * vy + c * vz for a, b, c in zip(*rotation, strict=True))
    speed = lib.sqrt(vx * vx + vy * vy + vz * vz)
    inflows = up - 0.17 * q, up + 0.17 * p, up + 0.17 * q, up - 0.17 * p
    f = [u[n] * (1 - 0.02 * inflow) for n, inflow in enumerate(inflows)]
    force = -0.1 * speed * ahead, -0.1 * speed * left, f[0] + f[1] + f[2] + f[3] - 0.2 * speed * up
    ax, ay, az = ((a * force[0] + b * force[1] + c * force[2]) / 0.8 for a, b, c in rotation)
    return lib.vector(
        [
            vx,
            vy,
            vz,
            -0.5 * (i * p + j * q + k * r),
            0.5 * (w * p + j * r - k * q),
            0.5 * (w * q + k * p - i * r),
            0.5 * (w * r + i * q - j * p),
            ax,
            ay,
            az - 9.81,
            (0.17 * (f[1] - f[3]) - 0.003 * q * r) / 0.005,
            (0.17 * (f[2] - f[0]) + 0.004 * p * r) / 0.006,
            (0.016 * (f[0] - f[1] + f[2] - f[3]) - 0.001 * p * q) / 0.009,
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
