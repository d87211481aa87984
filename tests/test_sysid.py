"""The prediction error method, and the Levenberg-Marquardt iteration under it."""

import logging

import arbelos as ab
import everywhere
import numpy as np
import pytest
import scipy.optimize
from arbelos.observers import ExtendedKalmanFilter, UnscentedKalmanFilter
from arbelos.optimize import LMResult, LMStatus, lm_solve
from arbelos.sysid import PEMObjective, Timeseries, pem
from everywhere import close

TRUTH, GUESS, X0 = {"c": 0.5, "k": 2.0}, {"c": 1, "k": 1}, np.array([0.5, -0.3])


def spring(t, x, u, p):
    return x + 0.1 * np.hstack([x[1], u[0] - p["k"] * np.sin(x[0]) - p["c"] * x[1]])


def position(t, x, u, p):
    return x[0]


def recorded(x, count=60, noise=0.0):
    rng = np.random.default_rng(count)
    us, ys = rng.normal(size=(1, count)), noise * rng.normal(size=(1, count))
    for k in range(count):
        x = spring(0, x, us[:, k], TRUTH)
        ys[:, k] += x[0]
    return Timeseries(0.1 * np.arange(count), us, ys)


EKF = ExtendedKalmanFilter(spring, position, 1e-6 * np.eye(2), 1e-4 * np.eye(1))
EXACT, NOISY = recorded(X0), recorded(X0, noise=0.01)


def reference(bounds=(-np.inf, np.inf)):
    objective = PEMObjective(EKF, NOISY, np.eye(2), X0)

    def residuals(z):
        return objective.residuals((None, {"c": z[0], "k": z[1]}))

    return scipy.optimize.least_squares(residuals, [0.9, 1], "3-point", bounds, gtol=1e-14)


def test_a_subscript_cuts_a_series_in_time():
    assert len(NOISY[10:30:2]) == 10 and NOISY[[1, 5]].us.tolist() == [[*NOISY.us[0, [1, 5]]]]
    assert NOISY[-1].ys.tolist() == [[NOISY.ys[0, -1]]]
    for parts, words in [
        ((NOISY.us, NOISY.us, NOISY.ys), "one-dimensional"),
        ((NOISY.ts, NOISY.ts, NOISY.ys), "Input signals"),
        ((NOISY.ts, NOISY.us, NOISY.ts), "Output measurements"),
        ((NOISY.ts, NOISY.us[:, 1:], NOISY.ys), "points in us"),
    ]:
        with pytest.raises(ValueError, match=words):
            Timeseries(*parts)


def test_the_objective_is_the_filter_run_over_the_samples():
    x, P, states, errors = X0, np.eye(2), [], []
    for t, u, y in zip(NOISY.ts, NOISY.us.T, NOISY.ys.T, strict=True):
        x, P, innovation = EKF.step(t, x, y, P, (u, GUESS))
        states, errors = [*states, x], [*errors, innovation]
    objective, cost = PEMObjective(EKF, NOISY, np.eye(2)), np.mean(np.square(errors)) / 2
    expected = {"x_hat": np.transpose(states), "e": np.transpose(errors), "V": cost}
    close(objective.forward(X0, GUESS), expected)
    close(objective.replace(x0=X0)((None, GUESS)), cost)


@pytest.mark.parametrize("method", ["lm", "bfgs", "ipopt"])
@pytest.mark.parametrize("limit", [np.inf, 1.5])
def test_each_method_finds_scipys_least_cost(method, limit):
    bounds = None if limit == np.inf else ({"c": 0, "k": 0}, {"c": 5, "k": limit})
    options = {"ftol": 1e-12} if method == "lm" else None
    found = pem(EKF, NOISY, GUESS, X0, bounds=bounds, method=method, options=options)
    peer = reference((0, [5, limit]))
    assert found.success and found.x is found.p and found.x0 is None
    close(found.p, peer.x, 1e-5)
    close(found.fun, peer.fun if method == "lm" else peer.cost / 60, 1e-5)
    if method != "lm":
        close(found.hess_inv @ peer.jac.T @ peer.jac / 60, np.eye(2), 1e-4)


def test_exact_experiments_give_their_parameters_and_starts():
    data, bounds = (EXACT, recorded(-2 * X0, 40)), (0, 5)
    found = pem(EKF, data, GUESS, np.zeros(2), estimate_x0=True, bounds=bounds)
    close((found.x0, found.p), ([X0, -2 * X0], TRUTH), 1e-5)
    assert found.fun.shape == (100,) and found.hess.shape == (6, 6)
    close(found.history[-1]["x"], (X0, -2 * X0, TRUTH), 1e-5)


def test_an_unscented_filter_can_predict():
    found = pem(UnscentedKalmanFilter(spring, position, EKF.Q, EKF.R), NOISY, GUESS, X0, P0=EKF.Q)
    close(found.p, TRUTH, 0.02)


def test_a_second_fit_sees_new_data_and_what_the_model_reads():
    scale = 1.0
    estimator = EKF.replace(dyn=lambda t, x, u, p: spring(t, x, u, p | {"k": scale * p["k"]}))
    for scale, data in (1.0, NOISY), (2.0, EXACT), (4.0, EXACT):
        tolerance = 0.03 if data is NOISY else 1e-5
        close(pem(estimator, data, GUESS, X0).p, {"c": 0.5, "k": 2 / scale}, tolerance)


def test_the_objective_and_the_fit_work_inside_compiled_functions(tmp_path):
    def run(z):
        return PEMObjective(EKF, NOISY, z[0] * np.eye(2)).forward(z[:2], {"c": z[2], "k": z[3]})

    everywhere.check(run, np.array([0.4, -0.2, 0.7, 1.5]), tmp_path)

    def estimate(ys):
        return pem(
            EKF, NOISY.replace(ys=ys), GUESS, X0, options={"ftol": 0, "gtol": 0, "xtol": 1e-9}
        ).p

    everywhere.check(estimate, NOISY.ys, tmp_path, has_c=False, tolerance=1e-7)
    whole = ab.compile(lambda data: pem(EKF, data, GUESS, X0))(EXACT)
    assert whole.success and LMStatus(whole.status).success
    close(whole.p, TRUTH)


def test_a_fit_that_is_ill_posed_is_refused():
    for changes, error, words in [
        ({"method": "newton"}, ValueError, "Unsupported method"),
        ({"options": {"maxiter": 3}}, ValueError, "no option 'maxiter'"),
        ({"data": (EXACT, NOISY), "x0": (X0,) * 3}, ValueError, "2 sets of data"),
        ({"data": EXACT[:0]}, ValueError, "no samples"),
        ({"x0": None}, TypeError, "x0 is None"),
        ({"bounds": (2, 1)}, ValueError, "lower bounds"),
        ({"bounds": (0, {"c": 1})}, ValueError, "Upper bounds must have the same structure"),
    ]:
        with pytest.raises(error, match=words):
            pem(**{"predictor": EKF, "data": EXACT, "p_guess": GUESS, "x0": X0} | changes)
    gaps = EXACT.replace(ys=np.where(np.arange(60) % 7, EXACT.ys, np.nan))
    assert "not finite" in pem(EKF, gaps, GUESS, X0).message
    close(pem(EKF.replace(missing=np.isnan), gaps, GUESS, X0).p, TRUTH, 1e-5)


def rosenbrock(x, scale=1.0):
    return scale * np.hstack([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def test_a_fit_records_its_iterations(caplog):
    with caplog.at_level(logging.INFO):
        end = lm_solve(rosenbrock, np.array([-1.2, 1]), log_level=logging.INFO)
    assert isinstance(end, LMResult) and end.status.success and len(caplog.records) == end.nit + 1
    jacobian = ab.jac(rosenbrock)(end.x)
    close(
        (end.fun, end.jac, end.hess), (r := rosenbrock(end.x), r @ jacobian, jacobian.T @ jacobian)
    )
    for old, new in zip(end.history, end.history[1:], strict=False):
        close(new["cost"], np.sum(rosenbrock(new["x"]) ** 2) / 2)
        close(old["actred"], [1 - new["cost"] / old["cost"]])
        assert old["lambda_next"] == new["lambda"] and new["iter"] == old["iter"] + 1
    short = lm_solve(rosenbrock, np.array([-1.2, 1]), max_nfev=3)
    assert (short.success, short.status, short.nfev) == (False, LMStatus.MAX_FEVAL, 3)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_minimum_depends_neither_on_units_nor_on_damping(scale):
    for options in {}, {"lambda0": 1e9}, {"lambda0": 0}, {"diag": [1e3, 1e-3]}:
        end = lm_solve(rosenbrock, [-1.2, 1], (scale,), max_nfev=500, **options)
        assert end.success, options
        close(end.x, [1, 1], 1e-4)


def test_bounds_hold_exactly_and_equal_ones_fix_a_variable():
    end = lm_solve(rosenbrock, np.array([3.0, 1]), bounds=([-2, -2], [0.5, 2]))
    assert end.success and end.x[0] == 0.5 and np.isclose(end.x[1], 0.25)
    close(lm_solve(rosenbrock, np.zeros(2), bounds=([2, -9], [2, 9])).x, [2, 4], 1e-6)
    assert lm_solve(rosenbrock, np.zeros(2), bounds=(3, 3)).x.tolist() == [3, 3]


def test_a_singular_jacobian_and_a_failing_model_do_not_end_a_fit():
    assert np.isclose(abs(lm_solve(lambda x: x**2 - 4, 0.0).x), 2)
    end = lm_solve(lambda x: x.prod() - np.array([1, 5]), np.ones(2))
    assert end.success and np.isclose(end.x.prod(), 3)
    close(lm_solve(lambda x: np.linalg.cholesky(x[None]) - 0.1, np.array([9.0])).x, [0.01], 1e-6)


def test_least_squares_takes_the_options_of_lm_solve():
    end = ab.optimize.least_squares(rosenbrock, np.zeros(2), options={"lambda0": 1, "log_level": 0})
    assert isinstance(end, LMResult)
    close(end.hess, [[401, -200], [-200, 100]])
