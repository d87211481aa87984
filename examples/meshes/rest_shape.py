"""Finds the shape in which to cast a soft beam, so that it is straight once it sags."""

import argparse
from pathlib import Path

import arbelos as ab
import matplotlib.figure
import numpy as np
from simulation import GRAVITY, Array, box, neo_hookean, surface

YOUNG, DENSITY = 1.5e6, 1000.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/rest_shape.png"))
    path = parser.parse_args().plot
    target, cells = box([1.0, 0.12, 0.12], [16, 2, 2])

    # The rest shape is data like any other, so the energy has derivatives in it.
    scene = ab.Scene()
    vertices, tets = scene.primitive("vertices", len(target)), scene.primitive("tets", len(cells))
    x, rest = vertices.attribute("x", target), vertices.attribute("rest", target)
    now, before = map(tets.connect(vertices, cells).join, [x, rest])
    edges = (before[1:] - before[0]).T
    density = neo_hookean((now[1:] - now[0]).T @ np.linalg.inv(edges), YOUNG, poisson=0.3)
    scene.add_energy(abs(np.linalg.det(edges)) / 6 * (density - DENSITY * GRAVITY @ now.mean(0)))
    settle = scene.minimizer([x], fixed=[target[:, 0] == 0]).equilibrium([rest])

    def cast(curvature: Array) -> Array:
        """The beam, bent upwards by an angle that is a polynomial in the distance from the wall."""
        s = np.linspace(0, 1, 17)
        angle = s * np.polyval(curvature, s)
        middle = (angle[1:] + angle[:-1]) / 2
        steps = np.stack([np.cos(middle), 0 * middle, np.sin(middle)], 1) / 16
        axis = np.concatenate([np.zeros((1, 3)), np.cumsum(steps, 0)]) + [0, 0, 0.06]
        normal = np.stack([-np.sin(angle), 0 * angle, np.cos(angle)], 1)
        section = target.reshape(17, -1, 3)
        bent = axis[:, None] + (section[..., 2:] - 0.06) * normal[:, None] + section * [0, 1, 0]
        return bent.reshape(-1, 3)

    def sagged(curvature: Array) -> Array:
        return settle([target], cast(curvature))[0]

    best = ab.optimize.least_squares(lambda c: (sagged(c) - target)[:, 2], np.zeros(4)).x
    shapes = {"Cast straight": np.zeros(4), "Cast to sag into a line": best}
    misses = [np.abs(sagged(each) - target)[:, 2].max() for each in shapes.values()]
    print(f"cast straight it sags by {1e3 * misses[0]:.0f} mm")
    print(f"cast in the shape that was found, it is level to {1e3 * misses[1]:.1f} mm")
    assert misses[1] < misses[0] / 100

    figure = matplotlib.figure.Figure(figsize=(11, 4), layout="constrained")
    side = surface(cells)[(target[surface(cells), 1] == 0).all(1)]
    for axes, (title, each) in zip(figure.subplots(1, 2, sharey=True), shapes.items(), strict=True):
        axes.triplot(*cast(each)[:, ::2].T, side, color="0.6", lw=0.8, label="without gravity")
        axes.triplot(*sagged(each)[:, ::2].T, side, color="C0", lw=0.8, label="under its weight")
        axes.set(title=title, aspect="equal", xlabel="m")
        axes.axvline(0, color="k", lw=3)
    axes.legend(loc="lower right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
