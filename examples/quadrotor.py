"""A quadrotor in plain NumPy: linearise it, design an LQR, and fly it from 10,000 starts."""

import argparse
import time
from pathlib import Path

import arbelos as ab
import matplotlib.figure
import numpy as np
import scipy.linalg
from numpy.typing import NDArray

Vector = NDArray[np.float64]
GRAVITY, DT, STEPS = 9.81, 0.02, 400


@ab.struct
class Pose:
    position: Vector
    attitude: Vector  # a quaternion, with its scalar part first


@ab.struct
class Twist:
    velocity: Vector
    spin: Vector  # in the body's frame


@ab.struct
class State:
    pose: Pose
    twist: Twist


@ab.struct
class Quadrotor:
    inertia: Vector
    mass: float = 0.8
    arm: float = 0.17
    yaw_per_thrust: float = 0.016
    drag: float = 0.1
    max_thrust: float = 6.0

    def dynamics(self, x: State, thrusts: Vector) -> State:
        q, v, spin = x.pose.attitude, x.twist.velocity, x.twist.spin
        w, axis = q[0], q[1:]
        up = np.array([0.0, 0.0, 1.0])
        body_up = up + 2 * np.cross(axis, np.cross(axis, up) + w * up)
        force = thrusts.sum() * body_up - self.drag * np.linalg.norm(v) * v
        front, left, back, right = thrusts
        yaw = self.yaw_per_thrust * (front - left + back - right)
        torque = np.stack([self.arm * (left - right), self.arm * (back - front), yaw])
        turning = 0.5 * np.hstack([-axis @ spin, w * spin + np.cross(axis, spin)])
        spin_up = (torque - np.cross(spin, self.inertia * spin)) / self.inertia
        return State(Pose(v, turning), Twist(force / self.mass - GRAVITY * up, spin_up))

    def step(self, x: State, thrusts: Vector) -> State:
        """One step of the classical Runge-Kutta method."""

        def moved(rate: State, dt: float) -> State:
            return ab.tree.map(lambda value, slope: value + dt * slope, x, rate)

        k1 = self.dynamics(x, thrusts)
        k2 = self.dynamics(moved(k1, DT / 2), thrusts)
        k3 = self.dynamics(moved(k2, DT / 2), thrusts)
        k4 = self.dynamics(moved(k3, DT), thrusts)
        return moved(ab.tree.map(lambda a, b, c, d: a + 2 * (b + c) + d, k1, k2, k3, k4), DT / 6)


HOVER = State(Pose(np.zeros(3), np.array([1.0, 0, 0, 0])), Twist(np.zeros(3), np.zeros(3)))
# The quaternion's scalar part follows from the rest, so the regulator leaves it out.
REGULATED = np.delete(np.arange(13), 3)


def regulator(craft: Quadrotor) -> Vector:
    """The gain of the discrete LQR about hovering."""
    a, b = ab.jac(craft.step, argnums=(0, 1))(HOVER, np.full(4, craft.mass * GRAVITY / 4))
    a, b = a[np.ix_(REGULATED, REGULATED)], b[REGULATED]
    weights, effort = np.diag(np.repeat([2.0, 20.0, 1.0, 0.2], 3)), np.eye(4)
    cost = scipy.linalg.solve_discrete_are(a, b, weights, effort)
    return np.linalg.solve(effort + b.T @ cost @ b, b.T @ cost @ a)


def controlled(craft: Quadrotor, gain: Vector, x: State) -> State:
    thrusts = craft.mass * GRAVITY / 4 - gain @ ab.tree.ravel(x)[0][REGULATED]
    return craft.step(x, np.clip(thrusts, 0, craft.max_thrust))


def fly(craft: Quadrotor, gain: Vector, start: State) -> Vector:
    """The distance from the target after each step."""

    def advance(x: State, _: int) -> tuple[State, np.floating]:
        x = controlled(craft, gain, x)
        return x, np.linalg.norm(x.pose.position)

    return ab.scan(advance, start, length=STEPS)[1]


def fly_in_numpy(craft: Quadrotor, gain: Vector, x: State) -> Vector:
    states = [x := controlled(craft, gain, x) for _ in range(STEPS)]
    return np.linalg.norm([x.pose.position for x in states], axis=1)


def random_starts(count: int) -> State:
    position, axis, velocity, spin = np.random.default_rng(0).uniform(-1, 1, (4, count, 3))
    attitude = np.column_stack([np.ones(count), 0.25 * axis])
    attitude /= np.linalg.norm(attitude, axis=1, keepdims=True)
    return State(Pose(position, attitude), Twist(velocity, spin))


def plot(distances: Vector, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 4), layout="constrained")
    axes, times = figure.subplots(), DT * np.arange(1, STEPS + 1)
    axes.fill_between(times, distances.min(0), distances.max(0), alpha=0.2, label="all flights")
    axes.plot(times, distances[:40].T, "C0", linewidth=0.4)
    axes.plot(times, np.median(distances, 0), "k", label="median")
    axes.set(xlabel="time (s)", ylabel="distance from the target (m)", yscale="log")
    axes.set_title(f"A quadrotor under LQR, from {len(distances):,} starts")
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/quadrotor.png"))
    path = parser.parse_args().plot

    craft, count = Quadrotor(inertia=np.array([0.005, 0.005, 0.009])), 10_000
    gain, starts = regulator(craft), random_starts(count)
    fly_all = ab.vmap(fly, in_axes=(None, None, 0))

    clock = [time.perf_counter()]
    for _ in range(2):
        distances = fly_all(craft, gain, starts)
        clock.append(time.perf_counter())
    expected = fly_in_numpy(craft, gain, ab.tree.map(lambda leaf: leaf[0], starts))
    first, cached, plain = np.diff([*clock, time.perf_counter()])

    np.testing.assert_allclose(distances[0], expected, rtol=1e-8)
    worst = distances[:, -1].max()
    print(f"{count:,} flights of {STEPS} steps; the furthest ends {worst * 1e3:.2f} mm off")
    print(f"first call, with tracing and compiling: {first * 1e3:8.1f} ms")
    print(f"later call:                             {cached * 1e3:8.1f} ms")
    print(f"the same code in NumPy, for one flight: {plain * 1e3:8.1f} ms")
    print(f"per flight, {plain * count / cached:,.0f} times as fast as NumPy")
    assert worst < 0.01, "the regulator must bring every flight home"
    plot(distances, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
