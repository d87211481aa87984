"""Swings a cart-pole upright in the least time, on a short track and with a bounded force."""

import argparse
from pathlib import Path

import arbelos as ab
import matplotlib.figure
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
CART, BOB, LENGTH, GRAVITY = 1.0, 0.3, 0.5, 9.81
MAX_FORCE, TRACK, STEPS = 20.0, np.array([1.0, np.inf, np.inf, np.inf]), 100
HANGING, UPRIGHT = np.zeros(4), np.array([0, np.pi, 0, 0])


def dynamics(t: float, x: Vector, force: float, duration: float) -> Vector:
    """The state is the position, the angle from hanging, and their rates."""
    _, angle, speed, rate = x
    sin, cos = np.sin(angle), np.cos(angle)
    push = (force + BOB * sin * (LENGTH * rate**2 + GRAVITY * cos)) / (CART + BOB * sin**2)
    return np.stack([speed, rate, push, -(push * cos + GRAVITY * sin) / LENGTH])


PROBLEM = ab.ControlProblem(
    dynamics,
    STEPS,
    HANGING,
    0.0,
    p=ab.Free(2.0, 0.5, 5.0),
    dt=lambda duration: duration / STEPS,
    cost=lambda k, x, force, duration: duration / STEPS * (1 + 1e-3 * force**2),
    terminal_constr=lambda x, duration: x - UPRIGHT,
    x_bounds=(-TRACK, TRACK),
    u_bounds=(-MAX_FORCE, MAX_FORCE),
)


def plot(plan: ab.ControlSolution, times: Vector, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 6), layout="constrained")
    scene, force = figure.subplots(2, height_ratios=[2, 1])
    for k in range(0, STEPS + 1, 4):
        (cart, angle, *_), colour = plan.x[k], matplotlib.colormaps["viridis"](k / STEPS)
        rod = [cart, cart + LENGTH * np.sin(angle)], [0, -LENGTH * np.cos(angle)]
        scene.plot(*rod, "-o", color=colour, markevery=[1])
    scene.set(aspect="equal", xlabel="position (m)", title=f"Upright in {plan.p:.3f} s")
    force.stairs(plan.u, times, baseline=None)
    force.set(xlabel="time (s)", ylabel="force (N)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/swing_up.png"))
    path = parser.parse_args().plot

    plan = PROBLEM.solve(guess=(np.linspace(HANGING, UPRIGHT, STEPS + 1), None))
    assert plan.success, plan.message
    times = np.linspace(0, plan.p, STEPS + 1)

    def driven(t: float, x: Vector) -> Vector:
        step = np.minimum(np.floor(t / times[1]).astype(int), STEPS - 1)
        return dynamics(t, x, plan.u[step], plan.p)

    miss = np.abs(ab.odeint(driven, (0, plan.p), HANGING, atol=1e-10, rtol=1e-10) - UPRIGHT).max()
    print(f"upright after {plan.p:.3f} s, found in {plan.nit} iterations")
    print(f"a simulation ends within {miss:.1e} of that")
    assert miss < 1e-2, "the plan must hold for the continuous dynamics"
    plot(plan, times, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
