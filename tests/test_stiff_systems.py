"""The default solve stays cheap on stiff bodies, and factors are kept."""

import arbelos as ab
import numpy as np
import pytest
import solids
from numpy.testing import assert_allclose
from solids import assert_close, element, strut


def cantilever(*cubes):
    """It is at rest, with no inertia."""
    points, cells, _ = solids.block(*cubes)
    scene = ab.Scene()
    x = scene.primitive("vertices", len(points)).attribute("x", points)
    tets = scene.primitive("tets", len(cells))
    corners = tets.connect(x.primitive, cells).join(x)
    F = (corners[1:] - corners[0]).T @ tets.attribute("rest", solids.rest_inverses(points, cells))
    scene.add_energy(np.sum((F.T @ F - np.eye(3)) ** 2))
    scene.add_energy(1e-6 * x[2])
    return scene.minimizer([x], [points[:, 0] == 0]), x, points


def assert_solved(newton, step, rtol=1e-6):
    free = np.broadcast_to(~newton.fixed[0].reshape(len(step), -1), step.shape).ravel()
    gradient = newton.gradient()[0].ravel()
    residual = (newton.hessian() @ step.ravel() - gradient)[free]
    assert np.linalg.norm(residual) <= 1.01 * rtol * np.linalg.norm(gradient[free])


def test_multilevel_iterations_barely_grow_with_a_mesh():
    counts = []
    for across in 4, 10:
        newton, _, _ = cantilever(5 * across, across, across)
        assert_solved(newton, *newton.solve(method="multilevel"))
        counts.append(newton.statistics.iterations)
    assert counts[1] <= 1.5 * counts[0] < 60


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 6])
def test_a_target_that_is_no_position_is_solved_on_several_levels(width):
    grid, scene = np.arange(2500).reshape(50, 50), ab.Scene()
    edges = np.stack([np.append(grid[1:], grid[:, 1:]), np.append(grid[:-1], grid[:, :-1])], 1)
    x = scene.primitive("nodes", grid.size).attribute("x", np.zeros((grid.size, width)))
    a, b = scene.primitive("edges", len(edges)).connect(x.primitive, edges).join(x)
    scene.add_energy(np.sum((a - b) ** 2) + np.sum(a - b) ** 2 + np.sum(a))
    newton = scene.minimizer([x], [grid.ravel() < 50])
    for method in "multilevel", "cholesky":
        assert_solved(newton, *newton.solve(method=method))
        assert newton.statistics.iterations < 50


def test_the_choice_of_a_method_repeats_and_reuses_a_factor():
    runs = []
    for _ in range(2):
        newton, x, points = cantilever(100, 3, 3)
        for bend in 0, 1e-9, 2e-9:
            x.value = points * (1 + bend)
            (step,) = newton.solve()
            assert_solved(newton, step)
            assert newton.statistics.iterations < 60
        runs.append(step)
    assert (runs[0] == runs[1]).all() and newton.statistics.method == "cholesky"


def test_further_right_hand_sides_take_no_further_factor():
    newton, _, points = cantilever(6, 2, 2)
    factor, rhs = newton.factorize(), [np.cos(points)]
    for _ in range(3):
        assert_close(newton.solve(rhs=rhs, method="cholesky")[0], factor.solve(rhs)[0], 1e-9)
    assert newton.statistics.factorizations == 2


def test_an_adjoint_needs_the_hessian_that_is_not_projected():
    scene, x, _ = strut()
    newton = scene.minimizer([x])
    assert_allclose(newton.hessian(exact=True).toarray(), np.diag([4, 2]), atol=1e-12)
    assert_allclose(newton.solve(rhs=[[[0, 1]]], exact=True)[0], [[0, 0.5]], atol=1e-6)
    assert_allclose(newton.solve(rhs=[[[0, 1]]])[0], [[0, 0.25]], atol=1e-6)


@pytest.mark.parametrize("energy", [lambda p: p[0, 0] ** 2 - 2 * p[0, 1] ** 2, np.prod])
def test_an_indefinite_hessian_can_be_solved(energy):
    scene, x = element(np.ones((1, 2)), energy, "abs")
    newton = scene.minimizer([x])
    assert_allclose(newton.solve(exact=True)[0], [[1, 1]], rtol=1e-6)
    assert_allclose(newton.factorize(exact=True).solve(newton.gradient())[0], [[1, 1]])


def test_a_crushed_body_has_numpys_exact_step():
    points, cells, moved = solids.block(4, 3, 3)
    scene, x, _ = solids.elastic(points, cells, 0.6 * moved, "abs")
    newton, free = scene.minimizer([x], [points[:, 0] == 0]), np.repeat(points[:, 0] > 0, 3)
    matrix = newton.hessian(exact=True).toarray()[free][:, free]
    assert np.linalg.eigvalsh(matrix)[0] < 0
    expected = np.linalg.solve(matrix, newton.gradient()[0].ravel()[free])
    assert_close(newton.solve(1e-11, exact=True)[0].ravel()[free], expected, 1e-8)
    assert newton.statistics.method == "ldlt"


def test_a_factorisation_outlives_its_state():
    scene, x, _ = strut()
    factor = scene.minimizer([x]).factorize(exact=True)
    x.value = [[5.0, 5.0]]
    assert_allclose(factor.solve([[[4, 4]]])[0], [[1, 2]], rtol=1e-10)


@pytest.mark.parametrize("exact", [False, True])
def test_a_floating_body_has_no_factor_but_a_step(exact):
    scene, x, _ = solids.elastic(*solids.block(3, 2, 2), "abs")
    newton = scene.minimizer([x], [np.zeros(36, bool)])
    with pytest.raises(ab.SolverError, match="singular"):
        newton.factorize(exact)
    for method in "auto", "multilevel", "cholesky":
        assert_solved(newton, *newton.solve(method=method))
