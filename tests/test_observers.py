"""Kalman filters against the textbook's equations."""

import dataclasses
import pickle

import arbelos as ab
import everywhere
import numpy as np
import pytest
from arbelos.observers import ExtendedKalmanFilter, KalmanFilterBase, UnscentedKalmanFilter
from everywhere import close

A, C = np.array([[1, 0.1, 0], [-0.2, 0.9, 0.1], [0, 0.3, 0.8]]), np.array([[1.0, 0, 2], [0, 1, -1]])
Q, R = 0.01 * np.eye(3) + 0.002, np.array([[0.1, 0.02], [0.02, 0.3]])
X, Y, P = np.array([0.4, -0.2, 1]), np.array([2.0, -1]), np.eye(3) + 0.2
FILTERS = pytest.mark.parametrize("cls", [ExtendedKalmanFilter, UnscentedKalmanFilter])


def linear(t, x):
    return A @ x


def seen(t, x):
    return C @ x


def corrected(x, P, innovation, H, R):
    gain = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
    return x + gain @ innovation, P - gain @ H @ P, innovation


@FILTERS
def test_a_linear_model_gives_kalmans_filter(cls):
    expected = corrected(A @ X, A @ P @ A.T + Q, Y - C @ A @ X, C, R)
    estimator = cls(linear, seen, Q, R)
    assert (estimator.nx, estimator.ny) == (3, 2)
    close(estimator.step(0, X, Y, P), expected)
    close(estimator.step(None, X.tolist(), Y.tolist(), P.tolist()), expected)
    close(pickle.loads(pickle.dumps(estimator)).step(0, X, Y, P), expected)


def test_the_extended_filter_linearises_before_and_after_predicting():
    estimator = ExtendedKalmanFilter(
        lambda t, x, a: a * np.sin(x) + t, lambda t, x, a: (a + t) * x[:2] ** 2, Q, R
    )
    x, F = 2 * np.sin(X) + 1, np.diag(2 * np.cos(X))
    prior, H = F @ P @ F.T + Q, np.diag(6 * x)[:2]
    expected = corrected(x, prior, Y - 3 * x[:2] ** 2, H, R)
    close(estimator.step(1.0, X, Y, P, args=(2.0,)), expected)
    close(estimator.correct(1.0, x, Y, prior, args=[2.0]), expected)


def test_three_sigma_points_carry_the_moments_of_a_squared_gaussian():
    estimator = UnscentedKalmanFilter(lambda t, x: x**2, lambda t, x: x[0], 0.0, 1.0, kappa=2.0)
    mean, variance = 9 + 0.5, 4 * 9 * 0.5 + 2 * 0.5**2
    gain = variance / (variance + 1)
    close(estimator.step(0, 3.0, 10.0, 0.5), (mean + gain * 0.5, gain, 0.5))


@FILTERS
def test_missing_measurements_are_left_out(cls):
    x, prior = A @ X, A @ P @ A.T + Q
    whole = cls(linear, seen, Q, R, lambda y: np.isnan(y).any())
    for step in whole.step, ab.compile(whole.step):
        close(step(0, X, np.array([np.nan, 1]), P), (x, prior, np.zeros(2)))
        close(step(0, X, Y, P), cls(linear, seen, Q, R).step(0, X, Y, P))
    close(whole.replace(missing=lambda y: y is None).step(0, X, None, P), (x, prior, np.zeros(2)))
    *expected, innovation = corrected(x, prior, 1 - C[1:] @ x, C[1:], R[1:, 1:])
    found = whole.replace(missing=np.isnan).step(0, X, np.array([np.nan, 1]), P)
    close(found, (*expected, 0, innovation))
    slope = ab.grad(lambda x: whole.step(0, x, np.full(2, np.nan), P)[0].sum())(X)
    close(slope, A.sum(0))


def test_a_vague_prior_leaves_the_measurements_own_covariance():
    estimator = ExtendedKalmanFilter(linear, lambda t, x: x[:2], Q, 1e-6 * R)
    close(estimator.correct(0, X, Y, 1e12 * P)[1][:2, :2] * 1e6, R, 1e-6)


@FILTERS
def test_a_filter_sees_changes_to_what_its_models_read(cls):
    @dataclasses.dataclass
    class Plant:
        gain: float

        def __call__(self, t, x):
            if x[0] > 10:
                return 0 * x
            x *= self.gain
            return x

    plant = Plant(1.0)
    for dyn in plant, plant.__call__:
        estimator = cls(dyn, seen, Q.copy(), R, lambda y: True)
        compiled = ab.compile(estimator.step)
        for plant.gain in 2.0, 3.0, 4.0:
            estimator.Q[0, 0] += 1
            expected = plant.gain * X, plant.gain**2 * P + estimator.Q
            close(estimator.step(0, X, Y, P)[:2], expected)
            close(compiled(0, X, Y, P)[:2], expected)
        close(estimator.step(0, 100 * X, Y, P)[0], np.zeros(3))


def test_a_subclass_can_replace_the_correction():
    class Gated(ExtendedKalmanFilter):
        def correct(self, t, x, y, P, args=None):
            found = super().correct(t, x, y, P, args)
            return found if np.abs(found[2]).max() < 5 else (x, P, found[2])

    close(Gated(linear, seen, Q, R).step(0, X, 100 * Y, P)[0], A @ X)
    expected = ExtendedKalmanFilter(linear, seen, Q, R).step(0, X, Y, P)
    close(Gated(linear, seen, Q, R).step(0, X, Y, P), expected)


@FILTERS
def test_single_precision_stays_single(cls):
    q, r, x, y, p = (each.astype(np.float32) for each in (Q, R, X, Y, P))
    found = cls(lambda t, x: np.sin(x), lambda t, x: x[:2], q, r).step(0, x, y, p)
    assert {each.dtype for each in found} == {np.dtype(np.float32)}


@FILTERS
def test_filters_work_everywhere(cls, tmp_path):
    dyn = ab.discretize(lambda t, x, u, p: np.sin(A @ x) * p + u, 0.1, "euler")

    def model(z):
        estimator = cls(dyn, lambda t, x, u, p: np.tanh(C @ x), Q * z[0], R, lambda y: y[0] > 9)
        return estimator.step(0.0, z[:3], z[3:], P * z[1], (z[2], z[4]))

    everywhere.check(model, np.array([0.4, 0.2, 0.3, 0.5, 0.6]), tmp_path)


@FILTERS
def test_shapes_that_would_broadcast_are_refused(cls):
    for changes, words in [
        ({"Q": 0.1}, "as Q is 1 by 1"),
        ({"R": np.ones((2, 1))}, "R must have the shape"),
        ({"dyn": lambda t, x: x[0]}, "the result of dyn"),
        ({"obs": lambda t, x: x[:1]}, "the result of obs"),
    ]:
        with pytest.raises(ValueError, match=words):
            cls(linear, seen, Q, R).replace(**changes).step(0, X, Y, P)
    with pytest.raises(ValueError, match="y has the shape"):
        cls(linear, seen, Q, R).step(0, X, 1.0, P)


def test_what_is_no_filter_is_refused():
    with pytest.raises(TypeError, match="abstract"):
        KalmanFilterBase(linear, seen, Q, R)
    estimator = UnscentedKalmanFilter(linear, seen, Q, R)
    for step in estimator.step, ab.compile(estimator.step):
        with pytest.raises(np.linalg.LinAlgError):
            step(0, X, Y, -P)
    with pytest.raises(ValueError, match="kappa"):
        estimator.replace(kappa=-3.0).step(0, X, Y, P)


@FILTERS
def test_models_may_close_over_traced_values_that_change_between_steps(cls):
    def run(gain):
        estimator, x = cls(lambda t, x: gain * x, seen, Q, R, lambda y: True), X
        for _ in "ab":
            x, gain = estimator.step(0, x, Y, P)[0], 2 * gain
        return x[2]

    close((run(3.0), ab.value_and_grad(run)(3.0)), (18, 18, 12))
