"""Fits the rate constants of Robertson's stiff reaction to measurements with outliers."""

import argparse
from pathlib import Path

import arbelos as ab
import matplotlib.figure
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
TIMES, NOISE = np.geomspace(1e-4, 1e5, 46), 0.015
# The intermediate is scarce, so it is measured on its own scale.
SCALES = np.array([[1], [3.6e-5], [1]])


def rates(t: float, x: Vector, k: Vector) -> Vector:
    a, b, c = x
    slow, fast, back = k[0] * a, k[1] * b * b, k[2] * b * c
    return np.stack([back - slow, slow - fast - back, fast])


def signals(exponents: Vector, times: Vector) -> Vector:
    start, k = np.array([1.0, 0, 0]), 10**exponents
    return ab.odeint(rates, (0, times[-1]), start, "bdf", times, 1e-13, 1e-9, (k,)) / SCALES


def plot(found: Vector, measured: Vector, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 4), layout="constrained")
    axes, times = figure.subplots(), np.geomspace(TIMES[0], TIMES[-1], 300)
    for k, name in enumerate(["A", "B, scaled", "C"]):
        axes.semilogx(TIMES, measured[k], f"C{k}o", fillstyle="none")
        axes.semilogx(times, signals(found, times)[k], f"C{k}", label=name)
    axes.set(xlabel="time (s)", ylabel="concentration", title="A robust fit of a stiff reaction")
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/kinetics.png"))
    path = parser.parse_args().plot

    truth, rng = np.log10([0.04, 3e7, 1e4]), np.random.default_rng(0)
    measured = signals(truth, TIMES) + rng.normal(0, NOISE, (3, len(TIMES)))
    measured.flat[::17] += 0.3

    def residuals(exponents: Vector) -> Vector:
        return (signals(exponents, TIMES) - measured) / NOISE

    fit = ab.optimize.least_squares(residuals, np.array([-1.0, 6, 3]), loss="cauchy", f_scale=2)
    assert fit.success, fit.message
    errors = np.sqrt(np.diag(fit.covariance()))
    for k, (value, error, exact) in enumerate(zip(fit.x, errors, truth, strict=True)):
        print(f"log10 k{k + 1} = {value:6.3f} ± {error:.3f}   (truly {exact:.3f})")
    worst = np.abs((fit.x - truth) / errors).max()
    print(f"after {fit.nit} iterations, all are within {worst:.1f} standard errors")
    assert worst < 3
    plot(fit.x, measured, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
