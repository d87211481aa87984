"""Estimates the pressures and the rate constant of a reactor from its total pressure alone.

A moving-horizon estimator fits the latest measurements at each step. Unlike a Kalman filter, it
needs no linear model of them, and knows that no pressure is negative.
"""

import argparse
from pathlib import Path
from typing import Any

import arbelos as ab
import matplotlib.figure
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
DT, WINDOW, STEPS = 0.1, 30, 150
RATE, START, NOISE = 0.16, np.array([3.0, 1.0]), 0.02


@ab.discretize(dt=DT)
def react(t: float, x: Vector, feed: float, rate: float) -> Vector:
    """Two molecules of the first gas, which is fed in, make one of the second."""
    return np.stack([feed - 2 * rate * x[0] ** 2, rate * x[0] ** 2 - 0.1 * x[1]])


def residuals(k: int, x: Vector, disturbance: Vector, p: dict[str, Any]) -> list[Vector]:
    # What came before the window is summed up by the earlier estimate of its first stage.
    arrival = (k == 0) * p["trust"] * (np.append(x, 10 * p["rate"]) - p["prior"])
    return [(x.sum() - p["seen"][k]) / NOISE, disturbance / 0.002, arrival]


def window(seen: Vector, feeds: Vector, prior: Vector, trust: float) -> dict[str, Any]:
    rate = ab.Free(prior[2] / 10, lower=0.0)
    return {"seen": seen, "feeds": feeds, "prior": prior, "trust": trust, "rate": rate}


# The first estimate is far from the truth.
PRIOR = np.array([0.1, 4.5, 4.0])
PROBLEM = ab.ControlProblem(
    lambda k, x, disturbance, p: react(0.0, x, p["feeds"][k], p["rate"]) + disturbance,
    WINDOW,
    ab.Free(PRIOR[:2], lower=0.0),
    np.zeros(2),
    window(np.zeros(WINDOW + 1), np.zeros(WINDOW), PRIOR, 0.0),
    residuals=residuals,
    terminal_residuals=lambda x, p: (x.sum() - p["seen"][-1]) / NOISE,
    x_bounds=(0.0, None),
)


@ab.compile
def estimate(seen: Vector, feeds: Vector) -> tuple[Vector, Vector, Vector]:
    """The latest pressures, the rate constant and the solver's success, for each full window."""

    def advance(carry: tuple[ab.ControlState, Vector], k: int) -> tuple[Any, Any]:
        (state, prior), steps = carry, k + np.arange(WINDOW + 1)
        p = window(seen[steps], feeds[steps[:-1]], prior, np.where(k == 0, 0.1, 30.0))
        end = PROBLEM.solve(p=p, warm_start=state)
        prior = np.append(end.x[1], 10 * end.p["rate"])
        return (PROBLEM.shift(end.state), prior), (end.x[-1], end.p["rate"], end.success)

    return ab.scan(advance, (PROBLEM.initial_state(), PRIOR), length=STEPS - WINDOW)[1]


def plot(truth: Vector, seen: Vector, pressures: Vector, rates: Vector, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 5), layout="constrained")
    (upper, lower), times = figure.subplots(2, sharex=True), DT * np.arange(STEPS)
    upper.plot(times, seen, ".", color="0.6", markersize=3, label="measured total")
    upper.plot(times, truth, color="black", linewidth=0.8, label=["truth", None])
    upper.plot(times[WINDOW:], pressures, "--", label=["first gas", "second gas"])
    upper.set(ylabel="pressure", ylim=(0, 5.5), title="A moving-horizon estimator")
    upper.legend(ncols=2)
    lower.axhline(RATE, color="black", linewidth=0.8)
    lower.plot(times[WINDOW:], rates, "--")
    lower.set(xlabel="time (s)", ylabel="rate constant", ylim=(0, 2 * RATE))
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/moving_horizon.png"))
    path = parser.parse_args().plot

    feeds = 1.5 * (np.arange(STEPS) % 50 >= 35)
    truth = ab.scan(lambda x, feed: (react(0.0, x, feed, RATE), x), START, feeds)[1]
    seen = truth.sum(axis=1) + np.random.default_rng(0).normal(0, NOISE, STEPS)
    pressures, rates, successes = estimate(seen, feeds)
    error = np.abs(pressures - truth[WINDOW:])[-50:].max()
    print(f"the rate constant is estimated as {rates[-1]:.4f}, and is {RATE}")
    print(f"the last estimates of the pressures are within {error:.3f}")
    assert successes.all() and error < 0.1 and abs(rates[-1] / RATE - 1) < 0.1
    plot(truth, seen, pressures, rates, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
