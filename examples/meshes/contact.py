"""An affine body falls on a soft one, on a floor. One barrier energy serves all three.

`ipctk` finds the pairs that are close and the steps that are safe. The barrier is written here.
"""

from collections.abc import Callable

import arbelos as ab
import ipctk
import numpy as np
from scipy.spatial.transform import Rotation
from simulation import (
    Array,
    Inertia,
    add_solid,
    arguments,
    box,
    lumped,
    save,
    surface,
    volumes,
)

DT, REACH, STIFFNESS = 0.02, 0.005, 1e11


def barrier(square: Array) -> Array:
    """Of a squared distance that is within reach."""
    return -STIFFNESS * (square - REACH**2) ** 2 * np.log(square / REACH**2)


def to_point(a: Array, b: Array) -> Array:
    return (a - b) @ (a - b)


def to_line(point: Array, a: Array, b: Array) -> Array:
    return np.sum(np.cross(a - point, b - point) ** 2) / to_point(a, b)


def to_plane(offset: Array, u: Array, v: Array) -> Array:
    return (offset @ np.cross(u, v)) ** 2 / np.sum(np.cross(u, v) ** 2)


def between_edges(a: Array, b: Array, c: Array, d: Array, kind: Array, threshold: Array) -> Array:
    """`kind` says which parts are nearest. Edges that are almost parallel are faded out."""
    squares = {
        f"EA{i}_EB{j}": to_point(p, q) for i, p in enumerate([a, b]) for j, q in enumerate([c, d])
    }
    squares |= {"EA_EB0": to_line(c, a, b), "EA_EB1": to_line(d, a, b)}
    squares |= {"EA0_EB": to_line(a, c, d), "EA1_EB": to_line(b, c, d)}
    kinds = [kind == getattr(ipctk.EdgeEdgeDistanceType, name).value for name in squares]
    square = np.select(kinds, [*squares.values()], to_plane(c - a, b - a, d - c))
    skew = np.sum(np.cross(b - a, d - c) ** 2) / threshold
    return np.where(skew < 1, skew * (2 - skew), 1) * barrier(square)


class Contacts:
    """A dynamic primitive for each kind of pair, over an attribute of all points."""

    def __init__(self, scene: ab.Scene, points: Array, triangles: Array, projection: str) -> None:
        self.points, self.found = points, ipctk.NormalCollisions()
        self.mesh = ipctk.CollisionMesh.build_from_full_mesh(
            points.compute(), ipctk.edges(triangles), triangles
        )
        self.numbers = np.array([*map(self.mesh.to_full_vertex_id, range(self.mesh.num_vertices))])
        self.kinds = {}

        def add(name: str, arity: int, energy: Callable[..., Array], *extras: str) -> None:
            pairs = scene.primitive(name, 0, dynamic=True)
            link = pairs.connect(points.primitive, np.zeros((0, arity), int))
            data = {extra: pairs.attribute(extra, []) for extra in ("weight", *extras)}
            weight, *others = data.values()
            scene.add_energy(weight * energy(*link.join(points), *others), projection)
            self.kinds[name] = arity, link, data

        add("vv_collisions", 2, lambda *corners: barrier(to_point(*corners)))
        add("ev_collisions", 3, lambda *corners: barrier(to_line(*corners)))
        add("fv_collisions", 4, lambda p, a, b, c: barrier(to_plane(p - a, b - a, c - a)))
        add("ee_collisions", 4, between_edges, "dtype", "eps_x")

    def outline(self) -> Array:
        return self.points.compute()[self.numbers]

    def update(self) -> None:
        self.found.build(self.mesh, self.outline(), REACH)
        edges, faces = self.mesh.edges, self.mesh.faces
        for name, (arity, link, data) in self.kinds.items():
            pairs = getattr(self.found, name)
            corners = np.array([pair.vertex_ids(edges, faces)[:arity] for pair in pairs], int)
            link.update(self.numbers[corners.reshape(-1, arity)])
            for extra, attribute in data.items():
                values = (getattr(pair, extra) for pair in pairs)
                attribute.value = [getattr(value, "value", value) for value in values]


def hessian_error(points: Array, triangles: Array) -> tuple[int, float]:
    """The number of pairs, and how far the barrier's Hessian is from that of `ipctk`."""
    scene = ab.Scene()
    x = scene.primitive("points", len(points)).attribute("x", points)
    contacts = Contacts(scene, x, triangles, "none")
    contacts.update()
    potential = ipctk.BarrierPotential(REACH, STIFFNESS)
    theirs = contacts.mesh.to_full_dof(
        potential.hessian(contacts.found, contacts.mesh, contacts.outline())
    )
    return len(contacts.found), abs(scene.minimizer([x]).hessian() - theirs).max() / (
        abs(theirs).max() or 1
    )


def main() -> None:
    options = arguments("contact", __doc__, steps=25).parse_args()
    soft, soft_cells = box([0.6, 0.6, 0.24], [6, 6, 3])
    hard, hard_cells = box([0.25, 0.25, 0.25], [1, 1, 1])
    floor = np.array([[-0.3, -0.3, 0], [0.9, -0.3, 0], [0.9, 0.9, 0], [-0.3, 0.9, 0]])
    parts = (
        surface(soft_cells),
        surface(hard_cells) + len(soft),
        np.add([[0, 1, 2], [0, 2, 3]], len(soft) + len(hard)),
    )
    triangles = np.vstack(parts)

    scene = ab.Scene()
    x = scene.primitive("soft", len(soft)).attribute("x", soft + [0, 0.01, 0.03])
    add_solid(scene, x, soft_cells, young=3e4, poisson=0.4)

    # An affine body has twelve unknowns, and an energy that keeps it all but rigid.
    bodies, corners = scene.primitive("bodies", 1), scene.primitive("corners", len(hard))
    A = bodies.attribute("A", Rotation.from_rotvec([[0.5, 0.3, 0.1]]).as_matrix())
    t = bodies.attribute("t", [[0.31, 0.28, 0.6]])
    body = corners.connect(bodies, np.zeros(len(hard), int))
    y = body.join(A)[0] @ corners.attribute("rest", hard - hard.mean(0)) + body.join(t)[0]
    scene.add_energy(1e6 * np.sum((A.T @ A - np.eye(3)) ** 2), name="rigidity")

    points = scene.union("points", [x, y, scene.primitive("floor", 4).attribute("x", floor)])
    contacts = Contacts(scene, points, triangles, "clamp")
    inertias = [
        Inertia(scene, x, lumped(500 * volumes(soft, soft_cells), soft_cells), DT),
        Inertia(scene, y, np.full(8, 2000 * 0.25**3 / 8), DT),
    ]
    targets = [x, A, t]
    newton = scene.minimizer(targets)

    def limit(steps: list[Array]) -> float:
        start = contacts.outline()
        for target, step in zip(targets, steps, strict=True):
            target.value = target.value - step
        method = ipctk.AdditiveCCD(conservative_rescaling=0.8)
        return float(
            ipctk.compute_collision_free_stepsize(
                contacts.mesh, start, contacts.outline(), narrow_phase_ccd=method
            )
        )

    frames, iterations = [points.compute()], 0
    for _ in range(options.steps):
        for inertia in inertias:
            inertia.start_step()
        iterations += newton.minimize(1e-4, update=contacts.update, limit=limit)
        frames.append(points.compute())
        assert not ipctk.has_intersections(contacts.mesh, contacts.outline())

    pairs, errors = zip(*(hessian_error(frame, triangles) for frame in frames[::-4]), strict=True)
    print(f"{options.steps} steps, {iterations} Newton iterations, and nothing intersects")
    print(f"over {sum(pairs)} pairs, the barrier's Hessian is within {max(errors):.0e} of ipctk's")
    assert max(errors) < 1e-8
    save(frames, triangles, "An affine body on a soft one, on a floor", options.plot)


if __name__ == "__main__":
    main()
