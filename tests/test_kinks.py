"""Derivatives at the points that the manual lists, and beside branches that are not taken."""

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SIZES, difference
from scipy.interpolate import interp1d

GRID, TABLE = np.array([0.0, 1.0, 2.0]), np.array([0.0, 1.0, 4.0])


def sigmoid(x):
    small = np.exp(-abs(x))
    return np.where(x >= 0, 1 / (1 + small), small / (1 + small))


KINKS = [
    (sigmoid, 0, 0.25),
    (lambda x: np.where(x >= 0, 1, np.exp(-abs(x))) / (1 + np.exp(-abs(x))), 0, 0.25),
    (lambda x: np.where(x > 0, 1.0, -1) * np.tanh(abs(x)), 0, 1),
    (lambda x: sigmoid(2 * x - 2), 1, 0.5),
    (lambda x: np.where(x > 1, abs(x - 1), -abs(2 * (1 - x)) / 2), 1, 1),
    (lambda x: np.where(x < 0, np.minimum(x, 0), np.maximum(0, x)), 0, 1),
    (lambda x: np.sign(x) * np.log1p(abs(x)), 0, 1),
    (lambda x: -3 * np.sign(x) * np.minimum(abs(x), 1), 0, -3),
    (lambda x: np.sign(x) * np.maximum(abs(x) - 1, 0), 0, 0),
    (lambda x: np.sign(x) * (1 + abs(x)), 0, 0),
    (lambda x: np.copysign(np.tanh(abs(x)), x), 0, 1),
    (lambda x: np.copysign(-2 * abs(x - 1), 1 - x), 1, -2),
    (lambda x: np.copysign(np.sin(x), x), 0, 1),
    (lambda x: x + np.clip(x, 0, 0), 0, 1),
    (np.abs, 0, 0),
    (lambda x: np.maximum(x, 0), 0, 0.5),
    (lambda x: np.maximum(0, x), 0, 0.5),
    (lambda x: np.maximum(x, x), 1, 1),
    (lambda x: np.maximum(x, 0) - np.maximum(-x, 0), 0, 1),
    (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), 0, 0.5),
    (lambda x: np.where(x < 0, 0, x), 0, 1),
    (lambda x: np.fmax(x, np.nan) + np.fmin(np.nan, x), 1, 2),
    (lambda x: np.minimum(x, 0) + np.fmax(x, 0) + np.fmin(x, 0), 0, 1.5),
    (lambda x: np.clip(x, 0, 1) + np.clip(x, -1, 0), 0, 1),
    (lambda x: np.floor(x) + np.ceil(x) + np.rint(x) + np.trunc(x) + np.sign(x) + x // 1, 0, 0),
    (lambda x: x % 2 + np.fmod(x, 2), 2, 2),
    (lambda x: np.hypot(x, x) + np.arctan2(x, x), 0, 0),
    (lambda x: x**2.0, 0, 0),
    (lambda x: x**2.0, -3, -6),
    (lambda x: x**3.0, -2, 12),
    (lambda x: x**0.0, 0, 0),
    (lambda p: 0.0**p, 2, 0),
    (np.sqrt, 0, np.inf),
    (np.log, 0, np.inf),
    (np.arcsin, 1, np.inf),
    (lambda x: np.sqrt(x * x), 0, 0),
    (lambda x: np.interp(x, GRID, TABLE), 1, 2),
    (lambda x: np.interp(x, GRID, TABLE), 2, 1.5),
    (lambda x: np.interp(x, GRID, TABLE, right=7), 2, 3),
    (lambda x: np.interp(x, [0, 1, 1, 2], [0, 1, 5, 8]), 1, 3),
    (lambda x: np.interp(x, [-1, 0, 1], [0, 0, 1]) + np.minimum(x, 0), 0, 1),
    (lambda x: np.interp(x, [0, 1], [0, 1]) + np.minimum(x, 0), 0, 1),
    (lambda x: np.interp(x, [-1, 0], [-1, 0]) + np.maximum(x, 0), 0, 1),
    (lambda x: interp1d(GRID, TABLE)(x), 1, 2),
    (lambda x: interp1d(GRID, TABLE, fill_value="extrapolate")(x), 1, 2),
    (ab.interpolant([GRID], TABLE), 1, 2),
    (ab.interpolant([GRID], TABLE), 2, 3),
    (ab.interpolant([GRID], TABLE, extrapolate="hold"), 2, 1.5),
    (lambda x: np.where(x > 0, np.sqrt(x), 0), -1, 0),
    (lambda x: np.where(x == 0, 1, np.sin(x) / x), 0, 0),
    (lambda x: np.sqrt(np.maximum(x, 0)), -1, 0),
    (lambda x: np.select([x > 0, x < -5], [np.log(x), 1 / (x + 1)], 2 * x), -1, 2),
]


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(("func", "point", "slope"), KINKS)
def test_the_slope_at_a_kink_is_the_manuals_in_both_modes(func, point, slope, n):
    x = np.full(n, float(point))
    assert_array_equal(ab.jvp(lambda x: func(x))(x, np.ones(n)), slope)
    assert_array_equal(ab.grad(lambda x: func(x).sum())(x), slope)


def test_pythons_max_and_min_share_the_slope_of_a_tie_and_keep_their_values():
    assert ab.grad(lambda u: max(u, 0) - max(-u, 0))(0.0) == 1
    assert_array_equal(ab.grad(lambda x: max(x[0], x[1]) + min(x[0], x[1]))(np.ones(2)), 1)
    assert ab.grad(lambda c: np.arccos(max(-1, min(1, c))) ** 2)(1.0) == -2
    larger = ab.compile(lambda a, b: max(a, b))
    assert np.signbit(larger(-0.0, 0.0))
    assert larger(1.0, np.nan) == 1
    assert ab.grad(larger, (0, 1))(1.0, np.nan) == (1, 0)


@pytest.mark.parametrize("n", SIZES)
def test_quadratic_drag_has_a_zero_jacobian_at_rest(n):
    assert_array_equal(ab.jac(lambda v: np.linalg.norm(v) * v)(np.zeros(n)), 0)
    assert_array_equal(ab.grad(np.std)(np.ones(n)), 0)


@pytest.mark.parametrize("n", [*SIZES, 5000])
def test_tied_elements_share_the_gradient_of_a_maximum(n):
    assert_allclose(ab.grad(lambda x: x.max())(np.ones(n)), 1 / n)
    rows = np.resize([[0.0, 3, 1, 3], [2, 1, 0, -1]], (2 * n, 4))
    wanted = np.resize([[0, 0.5, 0, 0.5], [1, 0, 0, 0]], rows.shape)
    assert_array_equal(ab.grad(lambda x: -(-x).min(axis=1).sum())(rows), wanted)


def test_smooth_functions_of_the_extremes_of_a_pair():
    assert_array_equal(ab.grad(lambda x: np.max(x) + np.min(x))(np.ones(2)), 1)
    assert_allclose(ab.hess(lambda x: np.ptp(x) ** 2)(np.ones(2)), [[2, -2], [-2, 2]])


def test_an_odd_function_has_the_mean_of_its_curvatures_at_zero():
    for func in sigmoid, lambda x: np.sign(x) * np.log1p(abs(x)):
        assert ab.grad(ab.grad(func))(0.0) == 0


def test_the_gradient_of_a_singular_determinant_is_its_cofactors():
    assert_allclose(ab.grad(np.linalg.det)(np.array([[1.0, 2], [2, 4]])), [[4, -2], [-2, 1]])


def test_repeated_eigenvalues_have_a_gradient():
    gradient = ab.grad(lambda a: np.sum(np.linalg.eigh(a)[0] ** 2))(np.eye(3))
    assert_allclose(gradient, 2 * np.eye(3))


@pytest.mark.parametrize("n", [2, 40])
@pytest.mark.parametrize(
    "func",
    [
        lambda a: a @ a,
        np.linalg.inv,
        np.linalg.det,
        np.linalg.cholesky,
        lambda a: np.linalg.solve(a, a[0]),
        lambda a: np.linalg.solve(np.eye(len(a)), a),
        lambda a: np.linalg.qr(a)[1],
    ],
)
def test_linear_algebra_in_an_untaken_branch_contributes_nothing(func, n):
    def guarded(x):
        return np.sum(np.where(x[0, 0] > 0, func(np.eye(n) + np.sqrt(x)), 2 * x[0, 0]))

    x = np.zeros((n, n))
    wanted = np.zeros((n, n))
    wanted[0, 0] = 2 * np.size(func(np.eye(n)))
    assert_array_equal(ab.grad(guarded)(x), wanted)


@pytest.mark.parametrize("n", [3, 40])
def test_rows_of_a_product_that_are_masked_out_contribute_nothing(n):
    x, w = np.random.default_rng(0).uniform(1, 2, (2, n, n))
    x[1] = -1

    def total(x, w):
        return np.sum(np.where(x[:, :1] > 0, np.sqrt(x) @ w, 0))

    in_x, in_w = ab.grad(total, (0, 1))(x, w)
    with np.errstate(invalid="ignore"):
        assert_allclose(in_x, difference(lambda x: total(x, w), x), rtol=1e-5)
        assert_allclose(in_w, difference(lambda w: total(x, w), w), rtol=1e-5)


def test_the_side_not_taken_has_no_effect_at_a_constant_point_or_in_a_rule():
    def at_constant(p):
        return ab.jvp(lambda x: np.where(p > 0, x, 2 * x))(1.0, 1.0)

    ramp = ab.custom_jvp(abs, lambda x, dx: (abs(*x), np.where(x[0] > 0, dx[0], -dx[0])))
    assert [ab.compile(at_constant)(p) for p in (1.0, -1.0)] == [1, 2]
    assert [ab.jvp(ramp)(x, 1.0) for x in (1.0, -1.0)] == [1, -1]
