"""A solver's answer does not depend on units, and what has no answer is refused."""

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose

METHODS = ["bdf", "esdirk34", "tr_bdf2", "tsit45"]


@pytest.mark.parametrize("large", [1.0, 1e6, 1e12])
def test_a_large_unknown_hides_neither_a_missing_root_nor_lost_digits(large):
    with pytest.raises(ab.SolverError):
        ab.root(lambda x: np.hstack([x[0] - large, (1e3 * x[1]) ** 2 + 1]), np.ones(2))
    found = ab.root(
        lambda x: np.hstack([x[0] ** 2 - 3 * large**2, (1e12 * x[1]) ** 2 - 2]),
        np.array([large, 1e-9]),
    )
    assert_allclose(found, [np.sqrt(3) * large, np.sqrt(2) * 1e-12], rtol=1e-14)


def test_a_pole_is_no_root():
    with pytest.raises(ab.SolverError):
        ab.root(np.tan, np.pi / 2)


def test_an_implicit_step_of_a_small_state_ignores_a_large_one():
    step = ab.discretize(lambda t, x, u, p: np.stack([-x[0], -1e9 * x[1] ** 2]), 1.0, "radau5")
    small, large = (step(0.0, np.array([size, 1e-8]), 0.0, 0.0)[1] for size in (1e-8, 1e6))
    assert_allclose(large, small, rtol=1e-12)


@pytest.mark.parametrize("unit", [1e-4, 1e-3, 1.0, 1e5])
def test_the_active_bounds_are_found_in_any_units(unit, method):
    solve = ab.nlp_solver(
        lambda x, p: np.sum(((x - p) / unit) ** 2), constrain_x=True, method=method
    )
    slope = ab.jac(lambda p: solve(np.full(2, unit / 2), 0, unit, p))(np.array([2, 0.3]) * unit)
    assert_allclose(slope, np.diag([0, 1]), atol=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_the_active_constraints_are_found_in_any_units(unit, method):
    solve = ab.nlp_solver(lambda x, p: np.sum((x - p) ** 2), lambda x, p: unit * x, method=method)
    slope = ab.jac(lambda p: solve(np.full(2, 0.5), 0, unit, p))(np.array([2, 0.3]))
    assert_allclose(slope, np.diag([0, 1]), atol=1e-6)


@pytest.mark.parametrize(("centre", "start"), [(1e5, 0.0), (0.0, 1e7), (1e7, 0.0), (0.0, 1e10)])
@pytest.mark.parametrize("weight", [1e-12, 1.0, 1e8])
def test_a_quadratic_program_is_accurate_far_from_its_start(centre, start, weight):
    found = ab.qpsol(
        lambda z: weight * np.sum((z - centre - 2) ** 2),
        lambda z: z,
        np.full(2, start),
        centre,
        centre + np.array([1, 5]),
    )
    assert_allclose(found.x - centre, [1, 2], atol=1e-5)
    assert_allclose(found.lam_a / weight, [2, 0], atol=1e-4)


@pytest.mark.parametrize("bound", [1e10, 1e12, 1e15, 1e19])
def test_a_distant_bound_changes_nothing(bound):
    found = ab.qpsol(lambda z: np.sum((z - 2) ** 2), lambda z: z, np.zeros(2), -bound, [1, bound])
    assert_allclose(found.x, [1, 2], atol=1e-7)


def test_a_slight_saddle_is_not_convex():
    with pytest.raises(ab.SolverError, match="not convex"):
        ab.qpsol(lambda x: 1e6 * x[0] ** 2 - 1e-3 * x[1] ** 2, lambda x: x, np.zeros(2), -1e3, 1e3)


@pytest.mark.parametrize("n", [2, 300])
def test_a_squared_norm_bends_at_zero(n):
    assert_allclose(ab.hess(lambda x: np.linalg.norm(x) ** 2)(np.zeros(n)), 2 * np.eye(n))


@pytest.mark.parametrize(
    "run",
    [
        lambda: ab.minimize(lambda x: (x - 3) ** 2, 0.0, constr=lambda x: x <= 1),
        lambda: ab.qpsol(lambda x: (x - 3) ** 2, lambda x: x <= 1, 0.0),
        lambda: ab.root(lambda x: x > 1, 0.0),
        lambda: ab.odeint(lambda t, x: -x, (0, 2), 1.0, events=[ab.Event(lambda t, x: x < 0.5)]),
    ],
)
def test_a_comparison_is_no_constraint(run):
    with pytest.raises(TypeError, match="not true or false"):
        run()


def test_bounds_of_no_constraints_are_refused():
    with pytest.raises(ValueError, match="no constr"):
        ab.minimize(lambda x: x**2, 1.0, constr_bounds=(1, 2))


@pytest.mark.parametrize(
    ("start", "rate"),
    [
        ({"x": 1.0, "v": 0.0}, lambda t, s: np.stack([s["v"], -s["x"]])),
        ((np.ones(2), np.ones(3)), lambda t, s: [s[1], s[0]]),
    ],
)
def test_a_rate_in_another_order_is_refused(start, rate):
    with pytest.raises(ab.ShapeDtypeError, match="right-hand side"):
        ab.odeint(rate, (0, 1), start)


@pytest.mark.parametrize("name", METHODS)
class TestEachIntegrator:
    def test_a_solution_that_ends_is_not_continued(self, name):
        with pytest.raises(ab.SolverError, match="failed at t = 0"):
            ab.odeint(lambda t, x: -1 / x, (0, 1), 1.0, name, max_num_steps=20_000)

    def test_too_many_steps_are_a_failure(self, name):
        with pytest.raises(ab.SolverError, match="max_num_steps"):
            ab.odeint(lambda t, x: np.cos(t), (0, 1e3), 1.0, name, max_num_steps=50)

    @pytest.mark.parametrize("events", [None, [ab.Event(lambda t, x: x - 9)]])
    def test_short_steps_find_a_pulse(self, name, events):
        rate = lambda t, x: np.where((t > 5) & (t < 6), 1.0, 0.0) - x  # noqa: E731
        end = ab.odeint(
            rate, (0, 8), 0.0, name, None, 1e-10, 1e-8, max_step_size=0.3, events=events
        )
        assert_allclose(end, (1 - np.exp(-1)) * np.exp(-2), rtol=1e-4)

    def test_a_ball_put_to_rest_does_not_fall_through_the_floor(self, name):
        floor = ab.Event(lambda t, x: x[0], -1, lambda t, x: 0 * x)
        with pytest.raises(ab.SolverError, match="events come faster"):
            ab.odeint(lambda t, x: [x[1], -9.8], (0, 9), np.array([1.0, 0]), name, events=[floor])

    def test_a_condition_that_jumps_has_no_derivative(self, name):
        def end(level):
            stop = ab.Event(lambda t, x: np.sign(x - level))
            return ab.odeint(lambda t, x: 1.0, (0, 9), 0.0, name, events=[stop])

        assert_allclose(end(0.7), 0.7)
        with pytest.raises(ab.SolverError, match="condition jumps"):
            ab.grad(end)(0.7)


@pytest.mark.parametrize("is_row", [True, False])
def test_one_full_line_in_the_jacobian_keeps_the_factors_sparse(is_row):
    """Dense factors of this size would take 3 GB."""
    n = 20_000

    def rate(t, x):
        change = np.diff(np.concatenate([x[:1], x, x[-1:]]), 2) - x
        return change + (np.eye(1, n)[0] * (x.mean() - x[0]) if is_row else x[0] - x)

    assert_allclose(ab.odeint(rate, (0, 1), np.ones(n), rtol=1e-6), np.exp(-1), rtol=1e-4)
