"""A light aircraft with aerodynamic tables: trim it, linearise it, and export its autopilot as C.

The coefficients are made up, in the range of a four-seater's.
"""

import argparse
from pathlib import Path

import arbelos as ab
import matplotlib.figure
import numpy as np
import scipy.linalg
from numpy.typing import NDArray

Vector = NDArray[np.float64]
GRAVITY, DT, STEPS = 9.81, 0.02, 1500
MASS, AREA, SPAN, CHORD = 1100.0, 16.2, 11.0, 1.5
INERTIA = np.array([[1285.0, 0, -40], [0, 1825, 0], [-40, 0, 2667]])
LEAST, MOST = np.array([0, -0.4, -0.3, -0.3]), np.array([1, 0.4, 0.3, 0.3])

ALPHA, ELEVATOR = np.radians([-10, -5, 0, 5, 10, 14, 17, 20]), [-0.4, 0, 0.4]
lift = ab.interpolant([ALPHA], [-0.55, -0.14, 0.31, 0.76, 1.18, 1.43, 1.47, 1.25], "bspline")
drag = ab.interpolant([ALPHA], [0.05, 0.03, 0.032, 0.058, 0.105, 0.155, 0.21, 0.3], "bspline")
pitching = ab.interpolant([ALPHA, ELEVATOR], 0.03 - 0.9 * ALPHA[:, None] + [0.47, 0, -0.52])
thrust = ab.interpolant([[0, 40, 80], [0, 4000]], [[3200, 2200], [2300, 1600], [1300, 900]])


@ab.struct
class State:
    velocity: Vector  # forward, right and down in the body
    spin: Vector
    attitude: Vector  # roll, pitch and heading
    height: float


def dynamics(t: float, x: State, controls: Vector, params: None = None) -> State:
    throttle, elevator, aileron, rudder = controls
    (u, v, w), (p, q, r), (roll, pitch, _) = x.velocity, x.spin, x.attitude
    speed = np.linalg.norm(x.velocity)
    alpha, beta = np.arctan2(w, u), np.arcsin(v / speed)
    pressure = 0.5 * 1.225 * (1 - 2.256e-5 * x.height) ** 4.256 * speed**2 * AREA
    rolling, nodding, yawing = x.spin * np.array([SPAN, CHORD, SPAN]) / (2 * speed)

    up, back = lift(alpha) + 0.43 * elevator + 3.9 * nodding, drag(alpha)
    sin, cos = np.sin(alpha), np.cos(alpha)
    force = pressure * np.stack(
        [up * sin - back * cos, 0.19 * rudder - 0.31 * beta, -up * cos - back * sin]
    )
    force[0] += throttle * thrust(speed, x.height)
    moment = pressure * np.stack(
        [
            SPAN * (0.18 * aileron - 0.09 * beta - 0.47 * rolling + 0.1 * yawing),
            CHORD * (pitching(alpha, elevator) - 12.4 * nodding),
            SPAN * (0.065 * beta - 0.066 * rudder - 0.03 * rolling - 0.1 * yawing),
        ]
    )
    down = np.stack([-np.sin(pitch), np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch)])
    turn = (q * np.sin(roll) + r * np.cos(roll)) / np.cos(pitch)
    return State(
        force / MASS + GRAVITY * down - np.cross(x.spin, x.velocity),
        np.linalg.solve(INERTIA, moment - np.cross(x.spin, INERTIA @ x.spin)),
        np.stack([p + turn * np.sin(pitch), q * np.cos(roll) - r * np.sin(roll), turn]),
        -down @ x.velocity,
    )


def trim(speed: float, height: float) -> tuple[State, Vector]:
    """Straight and level flight."""

    def flight(unknowns: Vector) -> tuple[State, Vector]:
        alpha, throttle, elevator = unknowns
        velocity = speed * np.hstack([np.cos(alpha), 0, np.sin(alpha)])
        state = State(velocity, np.zeros(3), np.hstack([0, alpha, 0]), height)
        return state, np.hstack([throttle, elevator, 0, 0])

    def imbalance(unknowns: Vector) -> Vector:
        rate = dynamics(0.0, *flight(unknowns))
        return np.stack([rate.velocity[0], rate.velocity[2], rate.spin[1]])

    return flight(ab.root(imbalance, np.array([0.05, 0.5, 0.01])))


def plot(flights: dict[str, State], path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 4), layout="constrained")
    (top, bottom), times = figure.subplots(2, sharex=True), DT * np.arange(1, STEPS + 1)
    for name, x in flights.items():
        top.plot(times, x.height, label=name)
        bottom.plot(times, np.degrees(x.attitude[:, 0]))
    top.set(ylabel="height (m)", title="A light aircraft after a gust")
    bottom.set(xlabel="time (s)", ylabel="roll (°)")
    top.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/aircraft.png"))
    path = parser.parse_args().plot

    level, held = trim(50.0, 1000.0)
    print(f"trimmed at {np.degrees(level.attitude[1]):.2f}° with {held[0]:.0%} throttle")
    step = ab.discretize(dynamics, DT)
    a, b = ab.jac(step, argnums=(1, 2))(0.0, level, held, None)
    weights, effort = np.diag([0.1, 0.1, 0.1, 1, 1, 1, 10, 10, 10, 0.02]), np.diag([5, 99, 50, 50])
    cost = scipy.linalg.solve_discrete_are(a, b, weights, effort)
    gain, target = np.linalg.solve(effort + b.T @ cost @ b, b.T @ cost @ a), ab.tree.ravel(level)[0]

    def autopilot(x: State) -> Vector:
        return np.clip(held - gain @ (ab.tree.ravel(x)[0] - target), LEAST, MOST)

    def advance(x: State, _: int, law: ab.Function) -> tuple[State, State]:
        return (step(0.0, x, law(x), None),) * 2

    upset = level.replace(velocity=level.velocity + [-4, 3, 4], spin=np.array([1.5, 0.2, 0]))
    flights = {
        name: ab.scan(lambda x, k, law=law: advance(x, k, law), upset, length=STEPS)[1]
        for name, law in {"controls held": lambda _: held, "autopilot": autopilot}.items()
    }
    errors = [abs(x.height[-1] - level.height) for x in flights.values()]
    print(f"30 s after a gust it is {errors[0]:.1f} m off, or {errors[1]:.3f} m with the autopilot")
    assert errors[1] < 0.1 < errors[0]

    plot(flights, path)
    files = ab.codegen(autopilot, (level,), return_names=["controls"], output_dir=path.parent)
    print("saved", path, *files)


if __name__ == "__main__":
    main()
