"""Meshes and energies for the tests of scenes, and a reference that knows nothing of scenes."""

import itertools

import arbelos as ab
import numpy as np


def block(*cubes, seed=0):
    """A box of unit cubes, six tetrahedra each, and its points a little displaced."""
    shape = np.add(cubes, 1)
    points = np.indices(shape).reshape(3, -1).T.astype(float)
    corners = np.indices(cubes).reshape(3, -1).T
    paths = [
        np.cumsum([[0] * 3, *axes], 0) for axes in itertools.permutations(np.eye(3, dtype=int))
    ]
    cells = np.ravel_multi_index(np.moveaxis(corners[:, None, None] + paths, -1, 0), shape)
    moved = points + np.random.default_rng(seed).uniform(-0.2, 0.2, points.shape)
    return points, cells.reshape(-1, 4), moved


def rest_inverses(points, cells):
    return np.linalg.inv((points[cells[:, 1:]] - points[cells[:, :1]]).transpose(0, 2, 1))


def neo_hookean(F):
    return np.sum(F * F) + 5 * (np.linalg.det(F) - 1.4) ** 2


def elastic(points, cells, moved, projection="none", inertia=0.0):
    scene = ab.Scene()
    vertices, tets = scene.primitive("vertices", len(points)), scene.primitive("tets", len(cells))
    x = vertices.attribute("x", moved)
    corners = tets.connect(vertices, cells).join(x)
    F = (corners[1:] - corners[0]).T @ tets.attribute("rest", rest_inverses(points, cells))
    term = scene.add_energy(neo_hookean(F), projection)
    if inertia:
        scene.add_energy(inertia * np.sum((x - vertices.attribute("x0", points)) ** 2))
    return scene, x, term


def projected(matrix, projection):
    values, vectors = np.linalg.eigh(matrix)
    values = {"abs": np.abs(values), "clamp": np.maximum(values, 0), "none": values}[projection]
    return vectors * values @ vectors.T


def flat(arrays):
    return np.concatenate([np.ravel(each) for each in arrays])


def assert_close(found, expected, rtol=1e-10):
    np.testing.assert_allclose(found, expected, 0, rtol * max(np.abs(expected).max(initial=0), 1))


def assert_derivatives(newton, total, *values):
    """Compares with `total` in NumPy, its central differences, and its dense derivatives."""
    start, unravel = ab.tree.ravel(values)

    def of_vector(vector):
        return total(*unravel(vector))

    gradient, hessian = newton.gradient(), newton.hessian()
    assert [each.shape for each in gradient] == [np.shape(each) for each in values]
    assert_close(newton.energy(), total(*values))
    step = 1e-6 * np.random.default_rng(0).normal(size=start.size)
    assert_close(
        flat(gradient) @ step * 2e6, (of_vector(start + step) - of_vector(start - step)) * 1e6, 1e-6
    )
    assert_close(flat(gradient), ab.grad(of_vector)(start))
    assert_close(hessian.toarray(), ab.hess(of_vector)(start))
    assert hessian.has_canonical_format and (hessian != hessian.T).nnz == 0


def element(points, energy, projection="none"):
    """One instance that reads all the points."""
    scene = ab.Scene()
    x = scene.primitive("vertices", len(points)).attribute("x", points)
    corners = scene.primitive("elements", 1).connect(x.primitive, [range(len(points))]).join(x)
    scene.add_energy(energy(corners), projection)
    return scene, x


def strut():
    """A free end between a spring that is squeezed to half its length and a stiff support.

    It is in equilibrium, with the Hessian diag(4, 2). Projection makes that diag(4, 4).
    """
    scene = ab.Scene()
    x = scene.primitive("ends", 1).attribute("x", [[1.0, 0.0]])
    load = scene.attribute("load", [0.0, 0.0])
    scene.add_energy((np.linalg.norm(x) - 2) ** 2 / 2)
    scene.add_energy(1.5 * np.sum((x - np.array([2 / 3, 0])) ** 2) - load @ x)
    return scene, x, load
