"""A soft body from a mesh file, held at one end, sags under implicit Euler."""

from pathlib import Path

import arbelos as ab
import meshio
import numpy as np
from simulation import (
    GRAVITY,
    Inertia,
    add_solid,
    arguments,
    box,
    lumped,
    save,
    surface,
    volumes,
)

DT, DENSITY = 0.02, 1000.0


def main() -> None:
    parser = arguments("soft_body", __doc__, steps=30)
    parser.add_argument("mesh", type=Path, nargs="?", help="tetrahedra; without it, a bar")
    options = parser.parse_args()
    if options.mesh:
        mesh = meshio.read(options.mesh)
        points, cells = mesh.points, mesh.cells_dict["tetra"]
    else:
        points, cells = box([1.0, 0.25, 0.25], [20, 5, 5])
    points = (points - points.min(0)) / np.ptp(points, axis=0).max()
    along = points[:, np.ptp(points, axis=0).argmax()]
    is_held, masses = along < 0.1, lumped(DENSITY * volumes(points, cells), cells)

    scene = ab.Scene()
    x = scene.primitive("vertices", len(points)).attribute("x", points)
    add_solid(scene, x, cells, young=5e5, poisson=0.4)
    inertia = Inertia(scene, x, masses, DT)
    newton = scene.minimizer([x], fixed=[is_held])

    frames, iterations = [points], 0
    for _ in range(options.steps):
        inertia.start_step()
        iterations += newton.minimize(tolerance=1e-7)
        frames.append(x.value)

    # Inner forces cancel, so the holder's force and the weight alone change the momentum.
    acceleration = np.diff([points, *frames][-3:], 2, axis=0)[0] / DT**2
    force, expected = newton.gradient()[0][is_held].sum(0), masses @ (acceleration - GRAVITY)
    error = np.linalg.norm(force - expected) / (masses.sum() * 9.81)
    print(f"{len(cells):,} tetrahedra, {options.steps} steps, {iterations} Newton iterations")
    print(
        f"the holder pulls with {force[2]:.2f} N: Newton's law holds to {error:.0e} of the weight"
    )
    assert error < 1e-3 and (x.value[is_held] == points[is_held]).all()
    save(frames, surface(cells), "A soft body, held at one end", options.plot)


if __name__ == "__main__":
    main()
