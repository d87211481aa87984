"""Roots are found to rounding error, with the derivatives of the implicit function, or refused."""

import arbelos as ab
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

lambert = ab.implicit(lambda w, z: w * np.exp(w) - z)


def bratu(u, heat):
    padded = np.concatenate([[0.0], u, [0.0]])
    return np.diff(padded, 2) * (len(u) + 1) ** 2 + heat * np.exp(u)


@pytest.mark.parametrize(
    ("func", "start", "expected"),
    [
        (lambda x: x**2 - 2, 1, np.sqrt(2)),
        (np.arctan, 30.0, 0),
        (np.log, 50.0, 1),
        (lambda x: 1e-30 * (np.exp(x) - 3), 0.0, np.log(3)),
        (lambda x: 1e200 * (np.exp(x) - 3), 0.0, np.log(3)),
        (lambda x: x**2 - 2e-30, 1e-14, np.sqrt(2e-30)),
        (lambda x: np.log(x - 1), 1 + 1e-14, 2),
        (lambda x: x**2, 1.0, 0),
    ],
)
def test_a_root_is_found_at_any_scale(func, start, expected):
    assert_allclose(ab.root(func, start), expected, rtol=1e-14, atol=1e-40)


@pytest.mark.parametrize(
    "func", [lambda x: x**2 + 1, np.exp, lambda x: np.sqrt(np.abs(x)) + 1, lambda x: np.log(-x)]
)
@pytest.mark.parametrize("n", [1, 30])
def test_where_there_is_no_root_the_residual_is_reported(func, n):
    with pytest.raises(ab.SolverError, match=r"residual is still (\d|NaN)"):
        ab.root(func, np.full(n, 0.7))


def test_an_infinite_slope_is_no_root():
    with pytest.raises(ab.SolverError, match="still 2.0"):
        ab.root(lambda x: np.sqrt(x) - 2, 0.0)


def test_derivatives_of_three_orders_are_those_of_lamberts_function():
    w = scipy.special.lambertw(2.0).real
    expected = [
        1 / (np.exp(w) * (1 + w)),
        -(w + 2) / (np.exp(2 * w) * (1 + w) ** 3),
        (2 * w * w + 8 * w + 9) / (np.exp(3 * w) * (1 + w) ** 5),
    ]
    for transform in (ab.grad, ab.jac):
        func = lambert
        for value in expected:
            func = transform(func, 1)
            assert_allclose(func(0.0, 2.0), value, rtol=1e-12)
    assert ab.grad(lambert)(0.0, 2.0) == 0


def test_a_small_system_runs_across_lanes_and_names_a_failing_instance():
    z, batch = np.geomspace(1e-3, 50, 1001), ab.vmap(lambert, (None, 0))
    assert_allclose(batch(0.0, z), scipy.special.lambertw(z).real, rtol=1e-14)
    assert_array_equal(batch(0.0, z)[[3, 700]], [lambert(0.0, z[3]), lambert(0.0, z[700])])
    for count, k in ((1001, 613), (2, 1)):
        with pytest.raises(ab.SolverError, match=rf"still 0\.63.*instance \[{k}\]"):
            batch(0.0, np.where(np.arange(count) == k, -1, z[:count]))


@pytest.mark.parametrize("n", [9, 99, 19_999])
def test_a_boundary_value_problem_has_its_closed_form_and_derivatives(n):
    def middle(heat):
        return ab.root(bratu, np.zeros(n), (heat,))[n // 2]

    def exact(heat):
        theta = ab.root(lambda theta: theta - np.sqrt(2 * heat) * np.cosh(theta / 4), 1.0)
        return 2 * np.log(np.cosh(theta / 4))

    for transform in (ab.compile, ab.grad, ab.hess):
        assert_allclose(transform(middle)(1.0), transform(exact)(1.0), rtol=2 / n**2 + 1e-7)


def test_a_dense_system_is_the_linear_solve():
    matrix = np.random.default_rng(0).normal(size=(40, 40)) + 8 * np.eye(40)
    solve = ab.implicit(lambda x, b: matrix @ np.sinh(x) - b)
    assert_allclose(ab.jac(solve, 1)(np.ones(40), np.zeros(40)), np.linalg.inv(matrix), atol=1e-12)


def test_trees_tolerances_and_wrong_arguments():
    found = ab.root(lambda x, p: (x["a"] - p, x["b"] ** 2 - 4), {"a": np.zeros(2), "b": 1}, (3,))
    assert_allclose([*found["a"], found["b"]], [3, 3, 2])
    assert 1e-9 < abs(ab.root(lambda x: x**2 - 2, 1.0, tol=1e-2) ** 2 - 2) < 1e-2
    with pytest.raises(ab.ShapeDtypeError, match="2 unknowns, but 1"):
        ab.root(np.sum, np.ones(2))
    with pytest.raises(ValueError, match="tol, max_iter"):
        ab.implicit(np.sin, maxiter=3)
    with pytest.raises(ab.SolverError):
        ab.root(lambda x: x**2 - 2, 100.0, max_iter=2)
