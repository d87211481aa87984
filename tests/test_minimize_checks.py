"""A minimisation succeeds only at a solution, whatever its units, its start and its scaling."""

import arbelos as ab
import numpy as np
import pytest
from hock_schittkowski import CASES
from numpy.testing import assert_allclose


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


def peak(p):
    return p[0] * np.exp(-0.5 * ((np.linspace(4, 6, 80) - p[1]) / p[2]) ** 2)


PEAK = np.array([3e-9, 4.8, 0.25])
BELOW = {"constr_bounds": (None, 0)}

# fmt: off
AWKWARD = {
    "a switch that is off": (
        lambda x: -x[0], [0, 0], [0, 0],
        {"constr": lambda x: x[0] - 1e8 * x[1], "bounds": ([0, -1], [10, 0]), **BELOW}),
    "a bound on a tiny variable": (
        lambda x: (x[1] - 5) ** 2, [1e-9, 1], [2e-9, 2],
        {"constr": lambda x: x[1] - 1e9 * x[0], "bounds": ([0, None], [2e-9, None])}),
    "no model beyond the bound": (lambda x: x**1.5 + x, 1, 0, {"bounds": (0, None)}),
    "a tiny fit": (lambda p: np.sum((peak(p) - peak(PEAK)) ** 2), [4e-9, 5, 0.4], PEAK, {}),
    "a tiny valley": (lambda x: 1e-6 * rosenbrock(x), [-1.2, 1], [1, 1], {}),
    "a tiny slope": (lambda x: -1e-12 * x, 0.5, 1, {"bounds": (0, 1)}),
    "a light term": (
        lambda x: (x[0] - 1) ** 2 + 1e-12 * (x[1] - 2) ** 2, [5, 5], [1, 2], {"bounds": (0, 10)}),
    "a huge variable": (lambda x: (x / 1e12 - 1) ** 2, 0, 1e12, {}),
    "a tiny constraint": (
        lambda x: np.sum((x - 5) ** 2), [0, 0], [1, 1],
        {"constr": lambda x: 1e-15 * (x.sum() - 2), **BELOW}),
    "an infinite slope at the start": (lambda x: x - 2 * np.sqrt(x), 0, 1, {}),
    "a start at the tip of a cone": (
        np.sum, [0, 0], [-(0.5**0.5)] * 2, {"constr": lambda x: np.sqrt(x @ x) - 1, **BELOW}),
    "a start at a maximum": (lambda x: x**4 - 2 * x**2, 0, 1, {}),
}
# fmt: on


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_problem_has_its_closed_form(name, method):
    objective, start, expected, more = AWKWARD[name]
    end = ab.minimize(objective, np.array(start, float), method=method, **more)
    assert end.success, end.message
    assert_allclose(end.x, expected, rtol=1e-5, atol=0 if np.all(expected) else 1e-6)


@pytest.mark.parametrize("number", [12, 35, 43, 71])
def test_the_optimum_does_not_depend_on_any_unit(number, method):
    case, rng = CASES[number], np.random.default_rng(number)
    start, (lower, upper) = np.array(case.start, float), case.bounds
    n, m = len(start), len(case.constraints(start))
    problem = ab.Problem(
        lambda x, of_f, of_x, _: of_f * case.objective(*x / of_x),
        start,
        (1.0, np.ones(n), np.ones(m)),
        lambda x, _, of_x, of_g: of_g * case.constraints(x / of_x),
    )
    for _ in range(4):
        of_f, of_x, of_g = (10 ** rng.uniform(-9, 6, size) for size in (None, n, m))
        bounds = [None if each is None else each * of_x for each in (lower, upper)]
        end = problem.solve(
            start * of_x, (of_f, of_x, of_g), bounds, case.constr_bounds(), method=method
        )
        assert end.success, end.message
        assert_allclose(end.fun / of_f, case.optimum, rtol=1e-5)


@pytest.mark.parametrize(
    ("objective", "more"),
    [
        (np.square, {"constr": lambda x: 1e9 * x + 2, "bounds": (0, 1)}),
        (np.square, {"constr": lambda x: 1e-12 * (x**2 + 1)}),
        (lambda x: -1e-12 * x, {}),
    ],
)
def test_a_problem_with_no_solution_fails_in_any_units(objective, more, method):
    assert not ab.minimize(objective, 1.0, method=method, **more).success


def test_a_large_limit_is_met_to_the_tolerance_that_was_asked_for(method):
    limit = {"constr": np.positive, "constr_bounds": (None, 2.5e6)}
    end = ab.minimize(np.negative, 0.0, method=method, options={"constr_viol_tol": 1e-6}, **limit)
    assert end.success and 2.5e6 - 1 < end.x <= 2.5e6 + 1e-6


def test_the_nearest_convex_curve_to_concave_data_is_a_line():
    t = np.linspace(0, 1, 2002)
    data = np.sqrt(t) + 0.1 * np.sin(np.arange(1, 2003))
    convex = {"constr": lambda x: np.diff(x, 2), "constr_bounds": (0, None)}
    end = ab.minimize(lambda x: np.sum((x - data) ** 2), 0 * t, **convex)
    assert end.success
    assert_allclose(end.fun, np.polyfit(t, data, 1, full=True)[1][0], rtol=1e-3)


@pytest.mark.parametrize("name", ["BFGS", "SLSQP", "L-BFGS-B", "Newton-CG", "trust-exact"])
def test_scipys_methods_go_on_until_their_point_passes_the_test(name):
    start = np.array([-1.2, 1])
    problem = ab.Problem(lambda x, factor, unit: factor * rosenbrock(x / unit), start, (1.0, 1.0))
    for factor, unit in (1e-3, 1.0), (1e-6, 1.0), (1e-12, 1.0), (1.0, 1e6), (1.0, 1e-4):
        seen = []
        end = problem.solve(unit * start, (factor, unit), method=name, callback=seen.append)
        assert end.success and [state.nit for state in seen] == [*range(1, len(seen) + 1)]
        assert_allclose([end.x / unit, seen[-1].x / unit], 1, atol=1e-3)


def test_scipys_methods_give_multipliers_in_the_users_units():
    end = ab.minimize(
        lambda x: 1e-3 * (x[0] + 2 * x[1]),
        np.full(2, 0.1),
        constr=lambda x: 1e4 * (x @ x),
        constr_bounds=(None, 5e4),
        method="SLSQP",
    )
    assert end.success
    assert_allclose([*end.x, *end.lam_g], [-1, -2, 5e-8], rtol=1e-4)


def test_scipys_claim_of_success_is_tested():
    start, options = np.array([-1.2, 1]), {"maxiter": 3}
    end = ab.minimize(lambda x: 1e-12 * rosenbrock(x), start, method="BFGS", options=options)
    assert end.status == ab.Status.INACCURATE and "along variable" in end.message


def test_a_light_variable_that_falls_for_ever_is_no_success(method):
    assert not ab.minimize(
        lambda x: x[1] ** 2 - 1e-9 * x[0], np.array([0.3, 0.2]), method=method
    ).success


def test_a_kink_in_one_variable_hides_no_slope_in_another():
    end = ab.minimize(lambda x: abs(x[0] - 1) + 2 * abs(x[1]), np.array([0.3, 0.2]), method="TNC")
    assert not end.success or np.allclose(end.x, [1, 0], atol=1e-3)


def test_a_kink_is_a_minimum_although_it_has_a_slope():
    end = ab.minimize(lambda x: np.abs(x - 1).sum(), np.full(2, 3.0), method="Nelder-Mead")
    assert end.success
    assert_allclose(end.x, 1, atol=1e-3)


def test_all_attempts_share_the_limit_and_the_count_of_iterations(method):
    problem, seen = ab.Problem(lambda x: 1e-6 * rosenbrock(x), np.array([-1.2, 1])), []
    end = problem.solve(method=method, callback=lambda state: seen.append(state.nit))
    assert seen == [*range(end.nit + 1)]
    assert problem.solve(method=method, options={"max_iter": end.nit - 1}).nit == end.nit - 1


def test_a_maximum_on_a_bound_moves_with_the_bound_alone(method):
    solve = ab.nlp_solver(
        lambda x, p: -((x - p) ** 2), constrain_x=True, method=method, obj_scaling_factor=-1.0
    )
    slopes = ab.grad(lambda upper, p: solve(0.0, -1.0, upper, p), (0, 1))(1.0, 2.0)
    assert_allclose(slopes, [1, 0], atol=1e-6)


@pytest.mark.parametrize(("size", "factor"), [(1e4, 1), (1, 50), (1e-12, 1), (-1, -2)])
def test_the_callback_sees_the_model_unscaled(size, factor, method):
    def cost(x):
        return size * np.sum((x - 2) ** 2 + 3)

    def circle(x):
        return 1e4 * (x @ x - 1)

    seen, options = [], {"obj_scaling_factor": factor}
    problem = ab.Problem(cost, np.array([1.0, 2]), constr=circle)
    end = problem.solve(method=method, options=options, callback=seen.append)
    assert_allclose([now.fun for now in seen], [cost(now.x) for now in seen], rtol=1e-12)
    assert_allclose([now.inf_pr for now in seen], [abs(circle(now.x)) for now in seen], atol=1e-9)
    assert_allclose(end.lam_g, size * (8**0.5 - 1) / 1e4, rtol=1e-6)


def wells(x):
    return np.sum((x[::2] - 1) ** 2 + (x[1::2] ** 2 - 1) ** 2)


CIRCLE, BOX = {"constr": lambda x: x @ x - 1}, {"bounds": (-2, 2)}

# fmt: off
STATIONARY = {
    "the top of a circle": (lambda x: x[1], [0, 2], -1, CIRCLE),
    "the top of a large sphere": (lambda x: x[0], [2] + [0] * 49, -1, CIRCLE),
    "a saddle": (lambda x: x[0] ** 2 - x[1] ** 2, [1, 0], -4, BOX),
    "a tiny saddle": (lambda x: 1e-9 * (x[0] ** 2 - x[1] ** 2), [1, 0], -4e-9, BOX),
    "a skew saddle": (lambda x: x @ x + 3 * x[0] * x[1], [1, 1], -4, BOX),
    "many saddles": (lambda x: wells(x) + 1, [0] * 200, 1, {}),
    "an inflection": (lambda x: x[0] ** 3, [1], -8, BOX),
    "many inflections": (lambda x: np.sum(x**3), [1] * 20, -160, BOX),
    "an inflection on a line": (
        lambda x: x[0] ** 3, [1, 1], -8, {"constr": lambda x: x[0] - x[1], **BOX}),
    "a flat saddle": (lambda x: x[0] ** 2 - x[1] ** 4, [1, 0], -16, BOX),
}
DEGENERATE = {
    "a flat bowl": (lambda x: np.sum(x**8), [1, -2], 0, {}),
    "a level valley": (lambda x: x[0] ** 2 - 2 * x[0] * x[1] + x[1] ** 2, [1, -1], 0, {}),
    "a curved valley": (lambda x: (x @ x - 1) ** 2, [0.3, 0.2], 0, {}),
    "a flat curved valley": (lambda x: (x @ x - 1) ** 4, [0.6, 0.5], 0, {}),
    "a level circle": (lambda x: -x @ x, [1, 2], -1, CIRCLE),
    "a shallow dip before a cliff": (lambda x: x[0] ** 3 - 3e-4 * x[0], [1], -2e-6, {}),
    "a saddle that a constraint cuts": (
        lambda x: x[0] ** 2 - x[1] ** 2, [1, 1], 0, {"constr": lambda x: x[0] - 2 * x[1]}),
}
# fmt: on


@pytest.mark.parametrize("name", STATIONARY)
def test_a_solve_goes_on_from_a_stationary_point_that_is_no_minimum(name, method):
    objective, start, least, more = STATIONARY[name]
    end = ab.minimize(objective, np.array(start, float), method=method, **more)
    assert end.success, end.message
    assert_allclose(end.fun, least, rtol=1e-5)


@pytest.mark.parametrize("name", DEGENERATE)
def test_a_degenerate_minimum_is_a_success(name, method):
    objective, start, least, more = DEGENERATE[name]
    end = ab.minimize(objective, np.array(start, float), method=method, **more)
    assert end.success, end.message
    assert_allclose(end.fun, least, atol=1e-8)


@pytest.mark.parametrize("name", ["ipopt", "BFGS", "SLSQP", "L-BFGS-B"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_method_succeeds_at_a_saddle(name):
    assert not ab.minimize(lambda x: x[0] ** 2 - x[1] ** 2, np.array([1.0, 0]), method=name).success
    end = ab.minimize(wells, np.zeros(4), method=name)
    assert end.success and end.fun < 1e-10


@pytest.mark.parametrize(
    ("constr", "least"),
    [
        (lambda x: x @ x - 1, 1),
        (lambda x: x[0] * x[1] - 1, 2),
        (lambda x: x[0] * x[1] + 1, 2),
        (lambda x: np.stack([x[0] * x[1] - 1, x[0] - 4 * x[1]]), 4.25),
    ],
)
def test_a_start_at_which_the_violation_has_no_slope_is_left(constr, least, method):
    assert ab.minimize(None, np.zeros(2), constr=constr, method=method).success
    end = ab.minimize(lambda x: x @ x, np.zeros(2), constr=constr, method=method)
    assert end.success
    assert_allclose(end.fun, least, rtol=1e-6)


def test_more_equations_than_variables_are_solved_if_they_agree(method):
    def rows(x, total):
        return np.stack([x[0] - 1, x[1] ** 3 - 8, x.sum() - total])

    problem = ab.Problem(lambda x, _: x @ x, np.ones(2), (3.0,), rows)
    end = problem.solve(method=method)
    assert end.success
    assert_allclose(end.x, [1, 2], rtol=1e-8)
    assert not problem.solve(args=(3.001,), method=method).success


@pytest.mark.parametrize("gap", [1e-7, 1e-3])
def test_a_constraint_that_is_missed_by_more_than_its_tolerance_is_not_met(gap, method):
    options = {"constr_viol_tol": gap / 2}
    end = ab.minimize(
        None, 3.0, constr=lambda x: (x - 1) ** 2 + gap, method=method, options=options
    )
    assert not end.success
