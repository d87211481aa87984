"""Drives a car past two obstacles and parks it in the least time, within the grip of its tyres."""

import argparse
from pathlib import Path

import arbelos as ab
import matplotlib.figure
import matplotlib.patches
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
WHEELBASE, STEPS, RADIUS = 2.5, 80, 1.5
OBSTACLES = np.array([[7.0, -0.5], [15.0, 3.0]])
GOAL = np.array([24.0, 2.0, 0.0, 0.0])


def turning(x: Vector, u: Vector) -> float:
    return x[3] * np.tan(u[1]) / WHEELBASE


def dynamics(t: float, x: Vector, u: Vector, p: dict[str, float]) -> Vector:
    """The state is the position, the heading and the speed. The controls push and steer."""
    return np.stack([x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), turning(x, u), u[0]])


def margins(k: int, x: Vector, u: Vector, p: dict[str, float]) -> list[Vector]:
    clear = np.sum((x[:2] - OBSTACLES) ** 2, axis=1) - RADIUS**2
    return [clear, p["grip"] ** 2 - u[0] ** 2 - (x[3] * turning(x, u)) ** 2]


def parameters(grip: float) -> dict[str, object]:
    return {"time": ab.Free(8.0, lower=1.0), "grip": grip}


PROBLEM = ab.ControlProblem(
    dynamics,
    STEPS,
    np.zeros(4),
    np.zeros(2),
    parameters(4.0),
    dt=lambda p: p["time"] / STEPS,
    cost=lambda k, x, u, p: p["time"] / STEPS * (1 + 0.01 * u[1] ** 2),
    constr=margins,
    constr_bounds=(0, np.inf),
    terminal_constr=lambda x, p: x - GOAL,
    u_bounds=([-np.inf, -0.6], [3.0, 0.6]),
)


def least_time(grip: float, plan: ab.ControlSolution) -> float:
    return PROBLEM.solve(p=parameters(grip), warm_start=plan).p["time"]


def plot(plan: ab.ControlSolution, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 5.5), layout="constrained")
    road, grip = figure.subplots(2)
    for middle in OBSTACLES:
        road.add_patch(matplotlib.patches.Circle(middle, RADIUS, color="0.8"))
    dots = road.scatter(*plan.x[:, :2].T, c=plan.x[:, 3], s=14)
    figure.colorbar(dots, label="speed (m/s)", shrink=0.7)
    road.set(aspect="equal", xlabel="position (m)", title=f"Parked in {plan.p['time']:.3f} s")
    x, u, times = plan.x[:-1].T, plan.u.T, np.linspace(0, plan.p["time"], STEPS + 1)
    for values, label in (u[0], "along"), (x[3] * turning(x, u), "across"):
        grip.stairs(values, times, baseline=None, label=label)
    grip.set(xlabel="time (s)", ylabel="acceleration (m/s²)")
    grip.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/parking.png"))
    path = parser.parse_args().plot

    # The guess runs straight through the obstacles.
    plan = PROBLEM.solve(guess=(np.linspace([0, 0, 0, 3], GOAL + [0, 0, 0, 3], STEPS + 1), None))
    assert plan.success, plan.message
    slope = ab.grad(least_time)(4.0, plan)
    difference = (least_time(4.001, plan) - least_time(3.999, plan)) / 0.002
    print(f"parked in {plan.p['time']:.3f} s, found in {plan.nit} iterations")
    print(f"each further m/s² of grip saves {-slope:.4f} s; by differences, {-difference:.4f} s")
    assert abs(slope / difference - 1) < 1e-2, "the derivative must agree with differences"
    plot(plan, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
