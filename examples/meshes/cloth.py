"""A square of cloth that resists stretching and bending, draped over a round table."""

import arbelos as ab
import numpy as np
from simulation import Array, Inertia, arguments, lumped, save

SIDE, DT = 25, 0.02
DENSITY, STRETCHING, BENDING = 0.2, 200.0, 2e-5


def square() -> tuple[Array, Array]:
    points = np.indices((SIDE, SIDE, 1)).reshape(3, -1).T / (SIDE - 1) - [0.5, 0.5, 0]
    first = np.arange(SIDE**2).reshape(SIDE, SIDE)[:-1, :-1].ravel()
    return points, (first[:, None, None] + [[0, SIDE, 1], [1, SIDE, SIDE + 1]]).reshape(-1, 3)


def hinges(triangles: Array) -> Array:
    """For each inner edge, its two ends and then the two corners that face it."""
    turns = triangles[:, [[0, 1, 2], [1, 2, 0], [2, 0, 1]]].reshape(-1, 3).tolist()
    facing = {(a, b): c for a, b, c in turns}
    return np.array([(a, b, c, facing[b, a]) for a, b, c in turns if a < b and (b, a) in facing])


def dihedral_angle(corners: Array) -> Array:
    edge, left, right = corners[1:] - corners[0]
    first, second = np.cross(edge, left), np.cross(right, edge)
    return np.arctan2(np.cross(first, second) @ edge / np.linalg.norm(edge), first @ second)


def main() -> None:
    options = arguments("cloth", __doc__, steps=30).parse_args()
    points, triangles = square()
    joints, area = hinges(triangles), 1 / len(triangles)

    scene = ab.Scene()
    vertices, faces = (
        scene.primitive("vertices", len(points)),
        scene.primitive("faces", len(triangles)),
    )
    x = vertices.attribute("x", points)
    corners, rest = faces.connect(vertices, triangles).join(x), points[triangles, :2]
    F = (corners[1:] - corners[0]).T @ faces.attribute(
        "inverse", np.linalg.inv((rest[:, 1:] - rest[:, :1]).mT)
    )
    strain = (F.T @ F - np.eye(2)) / 2
    scene.add_energy(STRETCHING * area * np.sum(strain**2), "clamp", name="stretching")

    edges = scene.primitive("hinges", len(joints))
    hinge = edges.connect(vertices, joints).join(x)
    length = edges.attribute("length", np.linalg.norm(hinge[1] - hinge[0]).compute())
    angle = dihedral_angle(hinge)
    scene.add_energy(BENDING * 1.5 * length**2 / area * angle**2, "clamp", name="bending")

    inertia = Inertia(scene, x, lumped(np.full(len(triangles), DENSITY * area), triangles), DT)
    newton = scene.minimizer([x], fixed=[np.linalg.norm(points, axis=1) < 0.22])
    frames, iterations = [points], 0
    for _ in range(options.steps):
        inertia.start_step()
        iterations += newton.minimize(tolerance=1e-4)
        frames.append(x.value)

    stretch, drop = np.abs(strain).max().compute().max(), -x.value[:, 2].min()
    print(
        f"{options.steps} steps, {iterations} Newton iterations; a corner hangs {drop:.2f} m down"
    )
    print(f"the largest strain is {stretch:.1%}")
    assert stretch < 0.08, "cloth must fold, and not stretch"
    assert 0 < drop < np.sqrt(0.5) - 0.18, "a corner cannot hang lower than the cloth is long"
    save(frames, triangles, "Cloth on a round table", options.plot)


if __name__ == "__main__":
    main()
