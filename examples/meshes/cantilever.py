"""A cantilever under its own weight, against Timoshenko's beam theory."""

import argparse
from pathlib import Path

import arbelos as ab
import matplotlib.figure
import numpy as np
from simulation import GRAVITY, Array, add_solid, box, lumped, volumes

LENGTH, SIDE, YOUNG, DENSITY = 1.0, 0.1, 1e9, 1000.0


def deflection(across: int) -> Array:
    """At eleven stations, on a mesh with so many cubes across."""
    points, cells = box([LENGTH, SIDE, SIDE], [10 * across, across, across])
    scene = ab.Scene()
    vertices = scene.primitive("vertices", len(points))
    x = vertices.attribute("x", points)
    add_solid(scene, x, cells, YOUNG, poisson=0.0)
    mass = vertices.attribute("mass", lumped(DENSITY * volumes(points, cells), cells))
    scene.add_energy(-mass * GRAVITY @ x, name="gravity")
    scene.minimizer([x], fixed=[points[:, 0] == 0]).minimize(tolerance=1e-8)
    return (points - x.value)[:, 2].reshape(10 * across + 1, -1).mean(1)[::across]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/cantilever.png"))
    path = parser.parse_args().plot

    s, load = np.linspace(0, LENGTH, 11), 9.81 * DENSITY * SIDE**2
    bending = s**2 * (6 * LENGTH**2 - 4 * LENGTH * s + s**2) / (24 * YOUNG * SIDE**4 / 12)
    theory = load * (bending + s * (2 * LENGTH - s) / (2 * 5 / 6 * YOUNG / 2 * SIDE**2))
    coarse, fine = deflection(4), deflection(8)
    # Linear tetrahedra are too stiff, by an amount that falls as the square of their size.
    limit = 3 * fine[-1] * coarse[-1] / (4 * coarse[-1] - fine[-1])
    print(f"the tip sinks {1e3 * coarse[-1]:.4f} mm, and {1e3 * fine[-1]:.4f} mm on the finer mesh")
    print(f"in the limit {1e3 * limit:.4f} mm, where beam theory gives {1e3 * theory[-1]:.4f} mm")
    assert abs(limit / theory[-1] - 1) < 0.01

    figure = matplotlib.figure.Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(s, -1e3 * theory, "k", label="beam theory")
    axes.plot(s, -1e3 * coarse, "o", label="4 cubes across")
    axes.plot(s, -1e3 * fine, "s", label="8 cubes across")
    axes.set(xlabel="distance from the wall (m)", ylabel="deflection (mm)")
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
    print(f"saved {path}")


if __name__ == "__main__":
    main()
