"""Flies the quadrotor home under nonlinear MPC. The whole closed loop is one compiled function."""

import argparse
import time
from pathlib import Path

import arbelos as ab
import matplotlib.figure
import numpy as np
from quadrotor import DT, GRAVITY, HOVER, Quadrotor, Vector

HORIZON, STEPS = 30, 250
CRAFT = Quadrotor(inertia=np.array([0.005, 0.005, 0.009]))
# The craft that flies is less agile than the controller believes.
PLANT = CRAFT.replace(inertia=1.3 * CRAFT.inertia, drag=0.2)
TARGET, unravel = ab.tree.ravel(HOVER)
HOVERING = CRAFT.mass * GRAVITY / 4
WEIGHTS = np.repeat([20.0, 0.0, 10.0, 2.0, 0.05], [3, 1, 3, 3, 3])

Plan = dict[str, Vector]


@ab.compile
def step(craft: Quadrotor, x: Vector, thrusts: Vector) -> Vector:
    return ab.tree.ravel(craft.step(unravel(x), thrusts))[0]


def cost(plan: Plan, now: Vector) -> float:
    misses = (plan["states"] - TARGET) ** 2 @ WEIGHTS
    return misses.sum() + 10 * misses[-1] + 0.1 * np.sum((plan["thrusts"] - HOVERING) ** 2)


def gaps(plan: Plan, now: Vector) -> list[Vector]:
    x, u = [now, *plan["states"]], plan["thrusts"]
    return [x[k + 1] - step(CRAFT, x[k], u[k]) for k in range(HORIZON)]


GUESS = {"states": np.tile(TARGET, (HORIZON, 1)), "thrusts": np.full((HORIZON, 4), HOVERING)}
BOUNDS = {"states": None, "thrusts": 0.0}, {"states": None, "thrusts": CRAFT.max_thrust}


@ab.compile
def fly(start: Vector) -> tuple[Vector, ...]:
    """The state, the thrusts, the solver's success and its iterations at each step."""
    problem = ab.Problem(cost, GUESS, (TARGET,), gaps)

    def advance(carry: tuple[Vector, ab.Solution], _: int) -> tuple[object, object]:
        x, last = carry
        end = problem.solve(args=(x,), bounds=BOUNDS, warm_start=last)
        thrusts = end.x["thrusts"][0]
        return (step(PLANT, x, thrusts), end), (x, thrusts, end.success, end.nit)

    return ab.scan(advance, (start, problem.solve(args=(start,), bounds=BOUNDS)), length=STEPS)[1]


def plot(states: Vector, thrusts: Vector, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 5), layout="constrained")
    (upper, lower), times = figure.subplots(2, sharex=True), DT * np.arange(STEPS)
    upper.plot(times, states[:, :3], label=["x", "y", "z"])
    upper.set(ylabel="position (m)", title="A quadrotor under nonlinear MPC")
    upper.legend()
    lower.step(times, thrusts, where="post")
    lower.set(xlabel="time (s)", ylabel="rotor thrusts (N)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/quadrotor_mpc.png"))
    path = parser.parse_args().plot

    start, clock = TARGET + np.pad([2.0, -1.0, -1.5], (0, 10)), time.perf_counter()
    states, thrusts, successes, iterations = fly(start)
    seconds, miss = time.perf_counter() - clock, np.linalg.norm(states[-1, :3])
    print(
        f"{STEPS} solves of {iterations.mean():.1f} iterations in {seconds:.2f} s, with compiling"
    )
    print(f"the flight ends {miss * 1e3:.2f} mm from the target")
    assert successes.all() and miss < 0.01, "every solve must succeed, and bring the craft home"
    plot(states, thrusts, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
