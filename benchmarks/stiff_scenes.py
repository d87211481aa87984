"""Five scenes whose Newton systems range from soft to very stiff."""

import os
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import arbelos as ab
import meshio
import numpy as np
from scipy.spatial.transform import Rotation

Array = Any
_EXAMPLES = runpy.run_path(str(Path(__file__).parents[1] / "examples/meshes/simulation.py"))
GRAVITY, add_solid, box, lumped, volumes = (
    _EXAMPLES[name] for name in ("GRAVITY", "add_solid", "box", "lumped", "volumes")
)


@dataclass
class Case:
    newton: ab.mesh.Minimizer
    x: Array
    rest: Array
    fixed: Array
    strain: float
    # Where the inertia pulls to, if there is any.
    flight: Array

    def deform(self, seed: int) -> None:
        """Turns and deforms the body at random, so that an earlier factor is of no use."""
        random, size = np.random.default_rng(seed), np.ptp(self.rest, axis=0).max()
        waves = random.normal(0, 4 / size, (3, 6))
        moves = np.sin(self.rest @ waves + random.uniform(0, 7, 6)) @ random.normal(size=(6, 3))
        if self.fixed.any():
            moves *= np.minimum(4 * self.rest[:, :1] / size, 1)
        turn = Rotation.random(rng=random).as_matrix()
        self.x.value = (self.rest + self.strain * size / 10 * moves) @ turn
        self.flight.value = self.rest @ turn


def loaded(scene: ab.Scene, x: Array, masses: Array, dt: float | None) -> Array:
    mass, flight = x.primitive.attribute("mass", masses), x.primitive.attribute("flight", x.value)
    scene.add_energy(-mass * GRAVITY @ x)
    if dt:
        scene.add_energy(mass / (2 * dt**2) * np.sum((x - flight) ** 2))
    return flight


def solid(
    mesh: tuple[Array, Array], young: Array, poisson: float, dt: float | None, strain: float
) -> Case:
    """It is held at `x = 0` if it has no inertia."""
    (points, cells), scene = mesh, ab.Scene()
    x = scene.primitive("vertices", len(points)).attribute("x", points)
    for modulus in np.unique(young):
        add_solid(scene, x, cells[np.broadcast_to(young == modulus, len(cells))], modulus, poisson)
    flight = loaded(scene, x, lumped(1000 * volumes(points, cells), cells), dt)
    fixed = (points[:, 0] == 0) & (dt is None)
    return Case(scene.minimizer([x], [fixed]), x, points, fixed, strain, flight)


def soft_cube() -> Case:
    return solid(box([1, 1, 1], [29, 29, 28]), 1e5, 0.4, 0.02, 0.1)


def stiff_cube(side: int) -> Case:
    return solid(box([1, 1, 1], [side] * 3), 1e9, 0.3, None, 1e-5)


def beam(across: int = 8) -> Case:
    return solid(box([20, 1, 1], [20 * across, across, across]), 1e9, 0.3, None, 1e-5)


def sphere() -> Case:
    mesh = meshio.read(Path(os.environ["ARBELOS_MESH_DIR"]) / "sphere5K.msh", "gmsh")
    return solid((mesh.points, mesh.cells_dict["tetra"]), 1e6, 0.499, 0.04, 1e-3)


def lumpy_cube() -> Case:
    points, cells = box([1, 1, 1], [24, 24, 23])
    centres = np.random.default_rng(0).uniform(0.1, 0.9, (12, 1, 3))
    is_lump = (np.linalg.norm(points[cells].mean(1) - centres, axis=2) < 0.12).any(0)
    return solid((points, cells), np.where(is_lump, 1e9, 1e5), 0.3, None, 1e-5)


def cloth(side: int = 150) -> Case:
    """Membrane triangles, and a hinge across each inner edge."""
    grid = np.arange((side + 1) * side).reshape(side + 1, side)
    points = np.pad(np.indices(grid.shape).reshape(2, -1).T / side, [(0, 0), (0, 1)])
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    faces = np.vstack([np.stack(each, -1).reshape(-1, 3) for each in [(a, b, c), (a, c, d)]])
    quads = (
        (a, c, b, d),
        (b[:-1], c[:-1], a[:-1], c[1:]),
        (d[:, :-1], c[:, :-1], a[:, :-1], c[:, 1:]),
    )
    hinges = np.vstack([np.stack(each, -1).reshape(-1, 4) for each in quads])

    scene, area = ab.Scene(), 0.5 / side**2
    vertices = scene.primitive("vertices", len(points))
    x, triangles = vertices.attribute("x", points), scene.primitive("faces", len(faces))
    edges = (points[faces[:, 1:]] - points[faces[:, :1]])[..., :2]
    corners = triangles.connect(vertices, faces).join(x)
    F = (corners[1:] - corners[0]).T @ triangles.attribute("inverse", np.linalg.inv(edges.mT))
    scene.add_energy(250 * area * np.sum((F.T @ F - np.eye(2)) ** 2))
    p = scene.primitive("hinges", len(hinges)).connect(vertices, hinges).join(x)
    scene.add_energy(1e-4 * side**2 * np.sum((p[0] + p[1] - p[2] - p[3]) ** 2))
    flight = loaded(scene, x, lumped(np.full(len(faces), 0.2 * area), faces), 0.02)
    fixed = points[:, 0] == 0
    return Case(scene.minimizer([x], [fixed]), x, points, fixed, 0.01, flight)


SCENES: dict[str, Callable[[], Case]] = {
    "A soft cube": soft_cube,
    "A static beam of 20 to 1": beam,
    "A nearly incompressible sphere": sphere,
    "A cube with stiff lumps": lumpy_cube,
    "Cloth": cloth,
}
if "ARBELOS_MESH_DIR" not in os.environ:
    del SCENES["A nearly incompressible sphere"]
