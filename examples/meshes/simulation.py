"""What the mesh examples share: solids, implicit Euler, and frames."""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import arbelos as ab
import matplotlib.figure
import meshio
import numpy as np

Array = Any
GRAVITY = np.array([0.0, 0.0, -9.81])


def arguments(name: str, description: str | None, steps: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--plot",
        type=Path,
        default=Path(f"output/{name}.png"),
        help="the picture; the frames go in a folder beside it",
    )
    parser.add_argument("--steps", type=int, default=steps)
    return parser


def box(size: Sequence[float], cubes: Sequence[int]) -> tuple[Array, Array]:
    """Points and tetrahedra, six to a cube."""
    shape = np.add(cubes, 1)
    points = np.indices(shape).reshape(3, -1).T * np.divide(size, cubes)
    paths = [
        np.cumsum([[0] * 3, *axes], 0) for axes in itertools.permutations(np.eye(3, dtype=int))
    ]
    corners = np.indices(cubes).reshape(3, -1).T[:, None, None] + paths
    return points, np.ravel_multi_index(np.moveaxis(corners, -1, 0), shape).reshape(-1, 4)


def surface(cells: Array) -> Array:
    """The triangles that belong to one tetrahedron only."""
    faces = np.sort(cells[:, [*itertools.combinations(range(4), 3)]].reshape(-1, 3))
    faces, counts = np.unique(faces, axis=0, return_counts=True)
    return faces[counts == 1]


def volumes(points: Array, cells: Array) -> Array:
    return np.abs(np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]])) / 6


def lumped(amounts: Array, cells: Array) -> Array:
    """Each cell's amount, shared out between its corners."""
    return np.bincount(cells.ravel(), np.repeat(amounts / cells.shape[1], cells.shape[1]))


def neo_hookean(F: Array, young: Array, poisson: float) -> Array:
    """The stable Neo-Hookean energy of a unit of volume."""
    mu, J = young / (2 + 2 * poisson), np.linalg.det(F)
    lam = mu + young * poisson / ((1 + poisson) * (1 - 2 * poisson))
    return mu / 2 * (np.sum(F * F) - 3) - mu * (J - 1) + lam / 2 * (J - 1) ** 2


def add_solid(scene: ab.Scene, x: Array, cells: Array, young: Array, poisson: float) -> None:
    """Elasticity, at rest where `x` is now. `young` is a number, or an attribute of the scene."""
    tets, rest = scene.primitive("tets", len(cells)), x.value[cells]
    inverse = tets.attribute("inverse", np.linalg.inv((rest[:, 1:] - rest[:, :1]).mT))
    corners = tets.connect(x.primitive, cells).join(x)
    density = neo_hookean((corners[1:] - corners[0]).T @ inverse, young, poisson)
    scene.add_energy(tets.attribute("volume", volumes(x.value, cells)) * density, name="elasticity")


class Inertia:
    """Implicit Euler for an attribute of points: each step minimises the scene's energy."""

    def __init__(self, scene: ab.Scene, x: Array, masses: Array, dt: float) -> None:
        self.x, self.dt, self.previous = x, dt, x.compute()
        self.free_flight = x.primitive.attribute("free flight", self.previous)
        mass = x.primitive.attribute("mass", masses)
        scene.add_energy(mass / (2 * dt**2) * np.sum((x - self.free_flight) ** 2), name="inertia")

    def start_step(self) -> None:
        now = self.x.compute()
        self.free_flight.value, self.previous = 2 * now - self.previous + self.dt**2 * GRAVITY, now


def save(frames: Sequence[Array], triangles: Array, title: str, path: Path) -> None:
    """Writes each frame for ParaView, and a picture of three of them."""
    folder = path.with_suffix("")
    folder.mkdir(parents=True, exist_ok=True)
    for number, points in enumerate(frames):
        meshio.write_points_cells(folder / f"{number:04}.vtu", points, [("triangle", triangles)])
    figure = matplotlib.figure.Figure(figsize=(11, 4), layout="constrained")
    low, high = np.min(frames, (0, 1)), np.max(frames, (0, 1))
    for place, number in enumerate([0, len(frames) // 2, len(frames) - 1]):
        axes: Any = figure.add_subplot(
            1, 3, place + 1, projection="3d", elev=15, title=f"frame {number}"
        )
        axes.plot_trisurf(
            *frames[number].T,
            triangles=triangles,
            color="C0",
            edgecolor="k",
            linewidth=0.15,
            shade=False,
            alpha=0.9,
        )
        axes.set(
            xlim=(low[0], high[0]),
            ylim=(low[1], high[1]),
            zlim=(low[2], high[2]),
            box_aspect=high - low,
        )
        axes.set_axis_off()
    figure.suptitle(title)
    figure.savefig(path, dpi=130)
    print(f"saved {path}, and {len(frames)} frames in {folder}")
