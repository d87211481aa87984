"""Swings a cart-pole upright in the least time, by Hermite-Simpson collocation."""

import argparse
from pathlib import Path

import arbelos as ab
import matplotlib.figure
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
CART, BOB, LENGTH, GRAVITY = 1.0, 0.3, 0.5, 9.81
MAX_FORCE, TRACK, INTERVALS = 20.0, 1.0, 100
HANGING, UPRIGHT = np.zeros(4), np.array([0, np.pi, 0, 0])


@ab.struct
class Plan:
    states: Vector  # the position, the angle from hanging, and their rates, at each knot
    forces: Vector
    duration: float


def dynamics(x: Vector, force: float) -> Vector:
    _, angle, speed, rate = x
    sin, cos = np.sin(angle), np.cos(angle)
    push = (force + BOB * sin * (LENGTH * rate**2 + GRAVITY * cos)) / (CART + BOB * sin**2)
    return np.stack([speed, rate, push, -(push * cos + GRAVITY * sin) / LENGTH])


def cost(plan: Plan) -> float:
    return plan.duration * (1 + 1e-3 * np.mean(plan.forces**2))


def defects(plan: Plan) -> Vector:
    def defect(x0: Vector, x1: Vector, u0: float, u1: float) -> Vector:
        h, f0, f1 = plan.duration / INTERVALS, dynamics(x0, u0), dynamics(x1, u1)
        middle = dynamics((x0 + x1) / 2 + h / 8 * (f0 - f1), (u0 + u1) / 2)
        return x1 - x0 - h / 6 * (f0 + 4 * middle + f1)

    x, u = plan.states, plan.forces
    return ab.vmap(defect)(x[:-1], x[1:], u[:-1], u[1:])


def bound(sign: int, duration: float) -> Plan:
    states = sign * np.tile([TRACK, np.inf, np.inf, np.inf], (INTERVALS + 1, 1))
    states[0], states[-1] = HANGING, UPRIGHT
    return Plan(states, sign * MAX_FORCE, duration)


def plot(plan: Plan, times: Vector, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 6), layout="constrained")
    scene, force = figure.subplots(2, height_ratios=[2, 1])
    for k in range(0, INTERVALS + 1, 4):
        (cart, angle, *_), colour = plan.states[k], matplotlib.colormaps["viridis"](k / INTERVALS)
        rod = [cart, cart + LENGTH * np.sin(angle)], [0, -LENGTH * np.cos(angle)]
        scene.plot(*rod, "-o", color=colour, markevery=[1])
    scene.set(aspect="equal", xlabel="position (m)", title=f"Upright in {plan.duration:.3f} s")
    force.plot(times, plan.forces)
    force.set(xlabel="time (s)", ylabel="force (N)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/swing_up.png"))
    path = parser.parse_args().plot

    guess = Plan(np.linspace(HANGING, UPRIGHT, INTERVALS + 1), np.zeros(INTERVALS + 1), 2.0)
    end = ab.minimize(cost, guess, constr=defects, bounds=(bound(-1, 0.5), bound(1, 5.0)))
    assert end.success, end.message
    for name, timing in end.statistics.items():
        print(f"{name:12}{timing.calls:4} calls {timing.seconds * 1e3:8.2f} ms")

    plan, times = end.x, np.linspace(0, end.x.duration, INTERVALS + 1)

    def driven(t: float, x: Vector) -> Vector:
        return dynamics(x, np.interp(t, times, plan.forces))

    miss = np.abs(ab.odeint(driven, (0, plan.duration), HANGING, atol=1e-10, rtol=1e-10) - UPRIGHT)
    print(f"upright after {plan.duration:.3f} s; a simulation ends within {miss.max():.1e} of that")
    assert miss.max() < 1e-2, "the plan must hold for the continuous dynamics"
    plot(plan, times, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
