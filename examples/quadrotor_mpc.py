"""Flies the quadrotor home under nonlinear MPC. The whole closed loop is one compiled function."""

import argparse
import time
from pathlib import Path
from typing import Any

import arbelos as ab
import matplotlib.figure
import numpy as np
from quadrotor import DT, GRAVITY, HOVER, Quadrotor, State, Vector

HORIZON, STEPS = 30, 125
CRAFT = Quadrotor(inertia=np.array([0.005, 0.005, 0.009]))
# The craft that flies is less agile than the controller believes.
PLANT = CRAFT.replace(inertia=1.3 * CRAFT.inertia, drag=0.2)
HOVERING = np.full(4, CRAFT.mass * GRAVITY / 4)
START = HOVER.replace(pose=HOVER.pose.replace(position=np.array([2.0, -1.0, -1.5])))


def misses(x: State, target: Vector) -> list[Vector]:
    pose, twist = x.pose, x.twist
    return [4.5 * (pose.position - target), 3 * pose.attitude[1:], twist.velocity, 0.2 * twist.spin]


PROBLEM = ab.ControlProblem(
    lambda k, x, thrusts, target: CRAFT.step(x, thrusts),
    HORIZON,
    START,
    HOVERING,
    p=np.zeros(3),
    residuals=lambda k, x, thrusts, target: [misses(x, target), 0.3 * (thrusts - HOVERING)],
    terminal_residuals=lambda x, target: [3 * miss for miss in misses(x, target)],
    u_bounds=(0.0, CRAFT.max_thrust),
)


@ab.compile(return_names=["thrusts", "status", "plan"])
def control(plan: ab.ControlState, x: State, target: Vector) -> tuple[Vector, int, ab.ControlState]:
    """One real-time iteration. The plan is all that the controller remembers."""
    end = PROBLEM.step(plan, x, target, options={"max_iter": 30})
    return end.first_u, end.status, PROBLEM.shift(end.state)


@ab.compile
def fly(start: State, target: Vector) -> tuple[State, Vector, Vector]:
    """The state, the thrusts and the solver's status at each step."""

    def advance(carry: tuple[State, ab.ControlState], _: int) -> tuple[Any, Any]:
        x, plan = carry
        thrusts, status, plan = control(plan, x, target)
        return (PLANT.step(x, thrusts), plan), (x, thrusts, status)

    return ab.scan(advance, (start, PROBLEM.solve(start, target).state), length=STEPS)[1]


def plot(states: State, thrusts: Vector, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 5), layout="constrained")
    (upper, lower), times = figure.subplots(2, sharex=True), DT * np.arange(STEPS)
    upper.plot(times, states.pose.position, label=["x", "y", "z"])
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

    fly(START, np.ones(3))
    clock = time.perf_counter()
    states, thrusts, statuses = fly(START, np.zeros(3))
    seconds, miss = time.perf_counter() - clock, np.linalg.norm(states.pose.position[-1])
    print(f"a step of the closed loop takes {seconds / STEPS * 1e6:.0f} µs")
    print(f"the flight ends {miss * 1e3:.2f} mm from the target")
    assert not statuses.any() and miss < 0.01, "every step must succeed, and bring the craft home"
    plot(states, thrusts, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
