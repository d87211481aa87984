"""Roots are found to rounding error, with the derivatives of the implicit function, or refused."""

import contextlib

import arbelos as ab
import minpack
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


@pytest.mark.parametrize(
    ("func", "start"),
    [
        (lambda x: (x - 1e9) ** 2 + 1, 1e9 + 50),
        (lambda x: 1e-30 * ((x - 1e9) ** 2 + 1), 1e9 + 50),
        (lambda x: np.abs(x - 1e9) + 1, 0.0),
        (lambda x: x - 1e9 + np.where(x > 1e9, 1, -1), 0.0),
        (lambda x: 1 / (x - 1), 1 + 2e-16),
        (lambda x: np.exp(-(x**2)), 1e-3),
        (lambda x: (x + 1) / (x + 2) - 1, 0.0),
        (lambda x: (x + 1) / (x + 2) - 1, 1e6),
        (lambda x: np.tanh(x) - 1, 0.0),
        (lambda x: 1 / (1 + np.exp(-x)) - 1, 0.0),
        (lambda x: np.array([[0.1, 0.3], [0.3, 0.9]]) @ x - [1, 2], np.zeros(2)),
    ],
)
def test_a_dip_a_jump_a_pole_an_asymptote_and_parallel_lines_are_no_roots(func, start):
    with pytest.raises(ab.SolverError, match="no root"):
        ab.root(func, start)


@pytest.mark.parametrize(
    ("func", "start", "expected", "rtol"),
    [
        (lambda x: np.sqrt(x) - 2, 0.0, 4, 1e-14),
        (lambda x: np.sqrt(-x) - 2, 0.0, -4, 1e-14),
        (lambda x: np.sqrt(x) - 0.5, 1e-30, 0.25, 1e-14),
        (np.log, 0.0, 1, 1e-14),
        (
            lambda x: np.stack([x[1] - x[0] ** 3 - 3 * x[0], x[1] ** 0.5 - 2]),
            np.zeros(2),
            [1, 4],
            1e-14,
        ),
        (lambda v: v + 2 * v * np.sqrt(v @ v) - [6, 8], np.zeros(2), [1.2, 1.6], 1e-14),
        (lambda x: np.arctan(x - 1e9), 1e9 + 30, 1e9, 1e-15),
        (lambda x: 1e20 * (np.exp(x) - 1 - 1e-7), 1.0, np.log1p(1e-7), 1e-8),
        (lambda x: x * x - 0.2 * x + 0.01, 1.0, 0.1, 1e-7),
        (lambda x: np.maximum(np.tanh(x), 0) * np.minimum(x + 9, 1), 1e-9, 0, 0),
    ],
)
def test_a_root_is_found_from_a_steep_start_and_through_noise(func, start, expected, rtol):
    assert_allclose(ab.root(func, start), expected, rtol, 1e-20)


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize(
    "pair",
    [
        lambda x, y: [x**2 + 4 * y**2 - 13, x - y - 2],
        lambda x, y: [x - 2, x * y - 6],
        lambda x, y: [x + y - 2, 2 * x + 2 * y - 4],
        lambda x, y: [x**2 - 4, x * y + 1],
    ],
)
def test_a_root_is_found_from_a_singular_start(pair, copies):
    def func(x):
        return np.concatenate(pair(x[:copies], x[copies:]))

    assert_allclose(func(ab.root(func, np.zeros(2 * copies))), 0, atol=1e-13)


def test_a_function_that_reaches_zero_and_stays_there_has_a_root():
    assert 0 <= ab.root(lambda x: np.maximum(np.sqrt(x) - 1, 0), 4.0) <= 1
    assert ab.root(lambda x: np.maximum(x - 1, 0), 4.0) == 1


def test_minpacks_starts_lead_to_roots_or_to_errors():
    found = 0
    for func, standard, count in minpack.SYSTEMS:
        solve = ab.implicit(func)
        for start in minpack.starts(standard, count):
            with contextlib.suppress(ab.SolverError):
                assert_allclose(func(solve(start)), 0, atol=1e-9)
                found += 1
    assert found >= 52


def test_arguments_go_by_position_as_in_archimedes_and_a_fourth_number_is_tol():
    found = ab.root(lambda x, n: x ** int(n) - 4, np.ones(1), (2,), ("n",), "newton", 1e-12)
    assert_allclose(found, [2])
    assert 1e-9 < abs(ab.root(lambda x: x**2 - 2, 1.0, (), 1e-2) ** 2 - 2) < 1e-2
    for options in {"tol": np.inf}, {"max_iter": 2.5}:
        with pytest.raises(ValueError, match=next(iter(options))):
            ab.root(np.sin, 1.0, **options)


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
