"""A Kalman filter and a controller that balance a pendulum, exported and run on a Cortex-M4.

It needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
"""

import tempfile
from pathlib import Path
from typing import Any

import arbelos as ab
import board
import numpy as np

NOISE = 0.005


@ab.struct
class Filter:
    state: Any
    covariance: Any
    torque: float


@ab.discretize(dt=0.01)
def pendulum(t: float, x: Any, torque: float, damping: float) -> Any:
    """The angle is measured from upright."""
    return np.stack([x[1], 9.81 * np.sin(x[0]) - damping * x[1] + torque])


@ab.compile(return_names=["filter"])
def balance(filter: Filter, angle: float) -> Filter:
    def advance(x: Any) -> Any:
        return pendulum(0.0, x, filter.torque, 0.1)

    x, slope = advance(filter.state), ab.jac(advance)(filter.state)
    covariance = slope @ filter.covariance @ slope.T + np.diag([1e-7, 1e-4])
    gain = covariance[:, 0] / (covariance[0, 0] + NOISE**2)
    x = x + gain * (angle - x[0])
    torque = np.clip(-9.81 * np.sin(x[0]) - 16 * x[0] - 8 * x[1], -8, 8)
    return Filter(x, covariance - np.outer(gain, covariance[0]), torque)


def simulate(filter: Filter) -> tuple[list[float], list[float], float]:
    """The measurements, the torques and the last angle."""
    x, angles, torques = np.array([0.4, 0.0]), [], []
    for noise in np.random.default_rng(0).normal(0, NOISE, 300):
        angles.append(float(np.float32(x[0] + noise)))
        filter = balance(filter, angles[-1])
        torques.append(filter.torque)
        x = pendulum(0.0, x, filter.torque, 0.1)
    return angles, torques, x[0]


def main() -> None:
    start = Filter(np.zeros(2), 0.01 * np.eye(2), 0.0)
    angles, torques, last = simulate(start)
    with tempfile.TemporaryDirectory() as folder:
        _, source = ab.codegen(balance, (start, 0.0), output_dir=folder)
        table = ", ".join(f"{angle:.9e}f" for angle in angles)
        Path(folder, "measurements.h").write_text(
            f"static const float measurements[] = {{{table}}};\n"
        )
        done = board.run(Path(folder), "balance_main.c", [source], "-O2")
    error = np.abs(done.reports - torques).max()
    print(f"Flash: {done.flash - 4 * len(angles):,} bytes, with libm and without the recording.")
    print(f"RAM: {done.ram} bytes, and {done.stack} of stack in the exported functions.")
    print(f"Over {len(angles)} steps, the chip's torques are within {error:.1e} of Python's.")
    assert error < 1e-3 and abs(last) < 0.02


if __name__ == "__main__":
    main()
