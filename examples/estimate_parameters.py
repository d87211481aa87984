"""Estimates a predator-prey model from noisy counts, by differentiating through the integrator."""

import argparse
from pathlib import Path

import arbelos as ab
import matplotlib.figure
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
TIMES, NOISE = np.linspace(0, 20, 41), 0.08


@ab.struct
class Ecosystem:
    birth: float
    hunting: float
    feeding: float
    death: float
    start: Vector

    def rates(self, t: float, x: Vector) -> Vector:
        prey, predators = x
        return x * np.stack(
            [self.birth - self.hunting * predators, self.feeding * prey - self.death]
        )

    def counts(self, times: Vector) -> Vector:
        return ab.odeint(self.rates, (0, times[-1]), self.start, "tsit45", times, 1e-9, 1e-9)


def residuals(model: Ecosystem, measured: Vector) -> Vector:
    return np.log(model.counts(TIMES) / measured) / NOISE


def plot(guess: Ecosystem, found: Ecosystem, measured: Vector, path: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(7, 4), layout="constrained")
    axes, times = figure.subplots(), np.linspace(0, TIMES[-1], 400)
    for k, name in enumerate(["prey", "predators"]):
        axes.plot(TIMES, measured[k], f"C{k}o", fillstyle="none", label=f"{name}, measured")
        axes.plot(times, found.counts(times)[k], f"C{k}", label="fitted")
        axes.plot(times, guess.counts(times)[k], f"C{k}:", linewidth=0.8, label="first guess")
    axes.set(xlabel="time (years)", ylabel="thousands")
    figure.legend(loc="outside upper center", ncols=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/estimate_parameters.png"))
    path = parser.parse_args().plot

    truth = Ecosystem(0.55, 0.028, 0.024, 0.8, np.array([33.0, 6.0]))
    measured = truth.counts(TIMES) * np.random.default_rng(0).lognormal(0, NOISE, (2, len(TIMES)))
    guess = Ecosystem(0.7, 0.05, 0.03, 0.7, measured[:, 0])
    fit = ab.optimize.least_squares(residuals, guess, (measured,), bounds=(1e-4, None))
    assert fit.success, fit.message

    errors = np.sqrt(np.diag(fit.covariance(absolute_sigma=True)))
    found, true = (ab.tree.ravel(model)[0] for model in (fit.x, truth))
    names = "birth", "hunting", "feeding", "death", "prey", "predators"
    for name, value, error, exact in zip(names, found, errors, true, strict=True):
        print(f"{name:10}{value:9.4f} ± {error:.4f}   (truly {exact:g})")
    worst = np.abs((found - true) / errors).max()
    print(f"after {fit.nit} iterations, all are within {worst:.1f} standard errors")
    assert worst < 3
    plot(guess, fit.x, measured, path)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
