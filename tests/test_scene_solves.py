"""A step solves the system, or the solve raises."""

import arbelos as ab
import numpy as np
import pytest
import solids
from solids import assert_close, flat

pytestmark = pytest.mark.parametrize("method", ["auto", "pcg", "multilevel", "cholesky"])


def quadratic(matrix, start):
    scene = ab.Scene()
    x = scene.attribute("x", start)
    scene.add_energy(0.5 * x @ np.array(matrix, float) @ x + x[0], "none")
    return scene.minimizer([x])


@pytest.mark.parametrize("fixing", ["nothing", "instances", "components"])
def test_a_step_is_numpys_on_the_free_unknowns(method, fixing):
    points, cells, moved = solids.block(4, 3, 3)
    scene, x, _ = solids.elastic(points, cells, moved, "abs", inertia=0.01)
    shift = scene.attribute("shift", np.ones((2, 2)))
    scene.add_energy(np.sum((x[:2] @ shift - x[2]) ** 2))
    mask = {"nothing": None, "instances": points[:, 0] == 0, "components": points == 0}[fixing]
    newton = scene.minimizer([shift, x], [None, mask])
    fixed = np.broadcast_to(False if mask is None else mask.reshape(len(points), -1), points.shape)
    free, rhs = ~flat([np.zeros(4, bool), fixed]), [np.eye(2), np.cos(moved)]
    H = newton.hessian().toarray()[np.ix_(free, free)]
    for given, right in (None, newton.gradient()), (rhs, rhs):
        step = newton.solve(1e-11, rhs=given, method=method)
        assert [each.shape for each in step] == [(2, 2), points.shape] and not flat(step)[
            ~free
        ].any()
        assert_close(flat(step)[free], np.linalg.solve(H, flat(right)[free]), 1e-8)
        assert newton.statistics.iterations > 0 and newton.statistics.residual <= 1e-11


def test_a_shuffled_mesh_has_the_same_step(method):
    points, cells, moved = solids.block(20, 3, 3)
    order = np.random.default_rng(0).permutation(len(points))
    steps = []
    for mesh in (points, cells, moved), (points[order], np.argsort(order)[cells], moved[order]):
        scene, x, _ = solids.elastic(*mesh, "clamp", inertia=1.0)
        newton = scene.minimizer([x], [mesh[0][:, 0] == 0])
        steps += newton.solve(1e-12, method=method)
    assert_close(steps[1], steps[0][order])


def test_an_unknown_that_nothing_touches_gets_a_zero_step(method):
    scene = ab.Scene()
    nodes = scene.primitive("nodes", 3)
    x, idle = nodes.attribute("x", np.ones((3, 2))), scene.attribute("idle", 1)
    scene.add_energy(scene.primitive("some", 1).connect(nodes, [1]).join(x)[0, 1] ** 2)
    newton = scene.minimizer([x, idle])
    assert_close(flat(newton.solve(method=method)), [0, 0, 0, 1, 0, 0, 0])
    assert_close(flat(newton.solve(rhs=[x.value, 1], method=method)), [0, 0, 0, 0.5, 0, 0, 0])


def test_a_guess_that_is_good_enough_takes_no_iteration(method):
    scene, x, _ = solids.elastic(*solids.block(2, 2, 2), "abs", inertia=0.1)
    newton = scene.minimizer([x])
    (step,) = newton.solve(1e-10, method=method)
    assert (newton.solve(guess=[step], method=method)[0] == step).all()
    assert newton.statistics.iterations == 0
    for guess in step + 0.01, step + 1e200:
        assert_close(newton.solve(1e-10, guess=[guess], method=method)[0], step, 1e-7)


def test_assigning_fixed_takes_effect(method):
    scene, x = solids.element(np.ones((2, 3)), lambda p: np.sum(p * p))
    newton = scene.minimizer([x], fixed=[[True, False]])
    assert_close(newton.solve(method=method)[0], [[0, 0, 0], [1, 1, 1]])
    newton.fixed = [~newton.fixed[0]]
    assert_close(newton.solve(method=method)[0], [[1, 1, 1], [0, 0, 0]])
    with pytest.raises(AttributeError):
        newton.fixd = None


def test_an_empty_scene_has_an_empty_step(method):
    scene = ab.Scene()
    x = scene.primitive("nodes", 0).attribute("x", np.zeros((0, 3)))
    scene.add_energy(x @ x)
    newton = scene.minimizer([x])
    assert newton.solve(method=method)[0].shape == (0, 3)
    assert newton.energy() == 0 and newton.hessian().shape == (0, 0)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_scale_of_the_right_side_does_not_matter(method, scale):
    (step,) = quadratic([[2, 1], [1, 2]], [0, 0]).solve(1e-12, rhs=[[3 * scale, 0]], method=method)
    assert_close(step / scale, [2, -1])


@pytest.mark.parametrize(
    "matrix",
    [[[-1, 0], [0, 1]], [[1, 2], [2, 1]], [[0, 0], [0, 1]], [[1, 1], [1, 1]], [[0, 1], [1, 0]]],
)
def test_a_matrix_that_is_not_positive_definite_raises(method, matrix):
    with pytest.raises(ab.SolverError, match="not positive definite|singular"):
        quadratic(matrix, [0, 0]).solve(method=method)


def test_a_residual_that_is_out_of_reach_raises(method):
    scene, x, _ = solids.elastic(*solids.block(2, 2, 2), "abs", inertia=1e-3)
    newton = scene.minimizer([x])
    with pytest.raises(ab.SolverError, match="residual"):
        newton.solve(1e-30, method=method)
    with pytest.raises(ab.SolverError, match="after 2 iterations"):
        newton.solve(max_iterations=2, method="pcg")
    assert newton.statistics.iterations == 2 and newton.solve(method=method)[0].any()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rtol": np.nan}, "rtol"),
        ({"rhs": []}, "one entry for each"),
        ({"rhs": [np.ones(3)]}, r"its rhs has \(3,\)"),
        ({"rhs": [[1, np.inf]]}, "not finite"),
        ({"guess": [np.ones(3)]}, r"its guess has \(3,\)"),
        ({"method": "lu"}, "'pcg' or 'cholesky'"),
    ],
)
def test_bad_options_are_named(method, options, words):
    with pytest.raises(ValueError, match=words):
        quadratic(np.eye(2), [1, 1]).solve(**{"method": method} | options)
