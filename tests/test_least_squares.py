"""Fits agree with closed forms and with SciPy, and say so when they fail."""

import arbelos as ab
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from arbelos.optimize import least_squares
from numpy.testing import assert_allclose
from oracle import difference

T = np.linspace(0, 4, 40)
DATA = 3 * np.exp(-0.7 * T) + 0.05 * np.sin(9 * T)


def decay(p, data):
    return p["size"] * np.exp(-p["rate"] * T) - data


def chain(x):
    return np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x])


def test_a_fit_on_a_tree_has_scipys_answer_and_fields():
    fit = least_squares(decay, {"size": 1, "rate": 0}, (DATA,))
    other = scipy.optimize.least_squares(
        lambda p: decay({"rate": p[0], "size": p[1]}, DATA), [0, 1], "cs", gtol=1e-15, ftol=None
    )
    assert fit.success and fit.optimality < 1e-10
    assert_allclose([fit.x["rate"], fit.x["size"]], other.x, rtol=1e-7)
    for name in ("cost", "fun", "jac", "active_mask"):
        assert_allclose(fit[name], other[name], atol=1e-6)
    costs = [each["cost"] for each in fit.history]
    assert len(costs) == fit.nit + 1 and (np.diff(costs) < 1e-14).all()


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("n", [6, 150])
def test_a_linear_fit_within_bounds_is_the_exact_one(n, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(2 * n, n)) * (rng.uniform(size=(2 * n, n)) < 6 / n) + np.eye(2 * n, n)
    b, sparse = 3 * rng.normal(size=2 * n), scipy.sparse.csr_array(matrix)
    fit = least_squares(lambda x: ab.array(sparse) @ x - b, np.full(n, 9), bounds=(-0.3, 0.5))
    expected = scipy.optimize.lsq_linear(matrix, b, (-0.3, 0.5), "bvls", 1e-14)
    assert fit.success
    assert_allclose(fit.x, expected.x, atol=1e-8)
    assert (fit.active_mask == expected.active_mask).all()


def test_a_large_fit_has_a_sparse_jacobian():
    fit = least_squares(chain, np.full(5000, 0.5))
    assert fit.success and scipy.sparse.issparse(fit.jac)
    assert_allclose(fit.x, 1)


@pytest.mark.parametrize("n", [2, 100])
def test_a_fit_with_too_few_residuals_finds_one_of_its_solutions(n):
    fit = least_squares(lambda x: x[::2] + x[1::2] ** 3 - 3, np.ones(n))
    assert fit.success and fit.cost < 1e-20


@pytest.mark.parametrize("top", [np.inf, 2.0])
def test_a_fit_is_a_step_with_a_derivative(top):
    def fitted(data):
        bounds = None, {"size": top, "rate": None}
        return least_squares(decay, {"size": 1, "rate": 0}, (data,), bounds=bounds).x["rate"]

    assert_allclose(ab.grad(fitted)(DATA), difference(ab.compile(fitted), DATA), atol=1e-6)
    batch = np.outer(np.linspace(1, 2, 5), DATA)
    assert_allclose(ab.vmap(fitted)(batch), [*map(fitted, batch)])


def test_failures_are_reported_and_a_step_too_far_is_not_one():
    assert_allclose(least_squares(np.log, 30.0).x, 1)
    for func, options, words in [
        (chain, {"max_nfev": 3}, "maximum number"),
        (np.log, {}, "not finite"),
        (lambda x: np.where(x > -1, np.nan, x), {}, "not finite"),
    ]:
        fit = least_squares(func, np.full(2, -1.2), options=options)
        assert not fit.success and words in fit.message
    with pytest.raises(ValueError, match="max_nfev"):
        least_squares(chain, np.ones(2), options={"tol": 1})
    with pytest.raises(ValueError, match="crossed"):
        least_squares(chain, np.ones(2), bounds=(1, 0))


TIMES = np.linspace(0, 4, 30)
SPOILED = 3 * np.exp(-TIMES) + 0.05 * np.sin(100 * TIMES) + 2 * (np.arange(30) % 11 == 5)


def misfit(p):
    return np.append(p[0] * np.exp(-p[1] * TIMES) - SPOILED, 0.0)


@pytest.mark.parametrize("loss", ["linear", "soft_l1", "huber", "cauchy", "arctan"])
def test_a_robust_fit_is_scipys(loss):
    settings = {"loss": loss, "f_scale": 0.2, "xtol": 1e-14}
    ours = ab.optimize.least_squares(misfit, np.array([2.5, 0.8]), **settings)
    theirs = scipy.optimize.least_squares(misfit, [2.5, 0.8], ftol=1e-15, gtol=1e-15, **settings)
    inside = ab.compile(lambda p: ab.optimize.least_squares(misfit, p, **settings))(ours.x)
    for fit in ours, inside:
        assert fit.success
        for field in "x", "cost", "fun":
            np.testing.assert_allclose(fit[field], theirs[field], 1e-6, 1e-7)


@pytest.mark.parametrize("absolute", [False, True])
def test_a_covariance_is_curve_fits(absolute):
    expected = scipy.optimize.curve_fit(
        lambda _, *p: misfit(p), np.zeros(31), np.zeros(31), [1, 1], absolute_sigma=absolute
    )[1]
    found = ab.optimize.least_squares(misfit, np.ones(2)).covariance(absolute)
    np.testing.assert_allclose(found, expected, 1e-3)
    with pytest.raises(np.linalg.LinAlgError, match="do not determine"):
        ab.optimize.least_squares(lambda p: misfit([p[0] * p[1], 1]), np.ones(2)).covariance()


def test_a_fit_that_comes_to_rest_on_a_slope_is_no_success():
    fit = ab.optimize.least_squares(lambda x: x - 5 - 10 * (x > 1), np.zeros(1))
    assert not fit.success and fit.status == -2 and "stalled" in fit.message


def test_a_fit_goes_on_after_a_narrow_place_has_shrunk_its_steps():
    def residuals(x):
        # A ledge that turns back every short step, and that a long one clears.
        return x - 5 - 10 * ((x > 1) & (x < 1.5))

    fit = ab.optimize.least_squares(residuals, np.full(1, 0.7))
    assert fit.success and np.allclose(fit.x, 5)


def test_a_fit_moves_parameters_of_very_different_sizes():
    hertz, truth = np.linspace(4.9e14, 5.1e14, 41), np.array([3e-9, 5.01e14, 2e12])

    def line(p):
        return p[0] / (1 + ((hertz - p[1]) / p[2]) ** 2)

    fit = least_squares(lambda p: line(p) - line(truth), np.array([1e-9, 5e14, 3e12]))
    assert fit.success
    assert_allclose(fit.x, truth, rtol=1e-10)


@pytest.mark.parametrize("unit", [1e-200, 1e-20, 1e18, 1e200])
@pytest.mark.parametrize("start", [0, 1e-15, 1])
def test_a_fit_does_not_depend_on_the_unit_of_its_data(unit, start):
    data = 2 * unit * np.exp(-3 * T)
    fit = least_squares(lambda p: p[0] * np.exp(-p[1] * T) - data, np.array([start * unit, 1]))
    assert fit.success
    assert_allclose(fit.x, [2 * unit, 3], rtol=1e-10)


@pytest.mark.parametrize("copies", [1, 60])
@pytest.mark.parametrize(
    "residuals",
    [
        lambda x, y: [1e17 * (x - 2), y**2 - 9],
        lambda x, y: [1e17 * (x + y - 5), y**2 - 9],
        lambda x, y: [1e17 * (x - y + 1), x - 1, y - 4],
        lambda x, y: [1e17 + 0 * x, x**2 - 4, y**2 - 9],
    ],
)
def test_a_heavy_residual_does_not_end_the_fit_of_a_light_one(residuals, copies):
    fit = least_squares(lambda p: residuals(*p), np.ones((2, copies)))
    assert fit.success
    assert_allclose(fit.x.T, [[2, 3]] * copies, rtol=1e-9)


@pytest.mark.parametrize("copies", [1, 60])
def test_heavy_residuals_that_conflict_lead_to_no_false_success(copies):
    fit = least_squares(
        lambda p: [1e12 * (p[0] - 1), 1e12 * (p[0] - 3), p[1] ** 2 - 9], np.ones((2, copies))
    )
    # With a sparse Jacobian the fit may stall, and must then say so.
    assert np.allclose(fit.x.T, [2, 3], 1e-9) if fit.success else copies > 1


def test_a_narrow_peak_is_found_at_a_large_offset():
    t = 1.7e9 + np.linspace(-3e-3, 3e-3, 50)

    def peak(centre):
        return np.exp(-(((t - centre) / 1e-3) ** 2))

    fit = least_squares(lambda centre: peak(centre) - peak(1.7e9), 1.7e9 + 1.2e-3)
    assert fit.success and abs(fit.x - 1.7e9) < 1e-6


@pytest.mark.parametrize(
    "residuals",
    [
        lambda p: np.hypot(p[0], p[1]) - 4,
        lambda p: p**2 - 9,
        lambda p: p[0] * p[1] + 2,
        lambda p: np.sqrt(p) - 2,
        lambda p: np.sqrt(p + 1e-40) - 2,
    ],
)
def test_a_fit_leaves_a_start_where_a_slope_is_zero_or_infinite(residuals):
    fit = least_squares(residuals, np.zeros(2))
    assert fit.success and fit.cost < 1e-25


@pytest.mark.parametrize("residuals", [lambda p: p**2 + 1, lambda p: np.sqrt(p) + 1])
def test_a_fit_stays_at_a_minimum_where_a_slope_is_zero_or_infinite(residuals):
    fit = least_squares(residuals, 0.0, bounds=(0, None))
    assert fit.x == 0 and (fit.success or "not finite" in fit.message)


@pytest.mark.parametrize("n", [20, 600])
@pytest.mark.parametrize("weight", [1e6, 1e9, 1e12])
def test_heavy_residuals_act_as_constraints(n, weight):
    y = np.sin(np.arange(n) / 9) + 2

    def fitted(tie):
        found = ab.optimize.least_squares(
            lambda x: np.concatenate([x - y, weight * tie(x[::2], x[1::2])]), np.ones(n)
        )
        assert found.success and found.nfev < 500
        return found.x[::2], found.x[1::2]

    a, b = fitted(lambda a, b: a - b)
    assert_allclose([a, b], [(y[::2] + y[1::2]) / 2] * 2, rtol=1e-7)
    a, b = fitted(lambda a, b: a * a - b)
    assert_allclose([a * a - b, a - y[::2] + 2 * a * (b - y[1::2])], 0, atol=1e-6)


def test_a_fit_leaves_the_saddle_that_a_symmetric_start_leads_to():
    t = np.linspace(0, 5, 40)

    def decays(p):
        return p[0] * np.exp(-p[1] * t) + p[2] * np.exp(-p[3] * t)

    fit = least_squares(lambda p: decays(p) - decays([1, 1, 2, 5]), np.ones(4))
    assert fit.success
    assert_allclose(sorted(fit.x), [1, 1, 2, 5])


def test_a_fit_leaves_a_peak_at_which_its_jacobian_has_full_rank():
    fit = least_squares(lambda x: np.stack([x, x**2 - 1]), 0.0)
    assert fit.success
    assert_allclose(fit.x**2, 0.5, rtol=1e-6)


def test_a_fit_crosses_a_plateau_where_its_model_underflows():
    t = np.linspace(500, 600, 30)

    def bump(p):
        return p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2))

    fit = least_squares(lambda p: bump(p) - bump([3, 540, 15]), np.ones(3))
    assert not fit.success or fit.cost < 1e-20
    fit = least_squares(lambda p: p[1] + np.exp(-p[0] * t) - np.exp(-0.004 * t), np.full(2, 5.0))
    assert fit.success
    assert_allclose(fit.x, [0.004, 0], atol=1e-9)


def test_a_plateau_is_a_minimum_only_if_the_cost_rises_around_it():
    assert least_squares(lambda x: np.maximum(x - 5, 0) + 1, 1.0).success
    assert least_squares(lambda x: np.exp(-1e3 - np.sin(x)) - 1, 1.0).status == -2


def test_a_robust_fit_ends_at_a_minimum_that_has_no_curvature():
    fit = least_squares(lambda p: p - np.arange(1.0, 4), 1e3, loss="arctan")
    assert fit.success and fit.nfev < 500
    assert_allclose(fit.x, 2, atol=2e-3)
