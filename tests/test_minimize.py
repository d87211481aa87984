"""Nonlinear programs meet their optimality conditions, on either solver, and fail loudly."""

from concurrent.futures import ThreadPoolExecutor

import arbelos as ab
import numpy as np
import pytest
import scipy.optimize
from arbelos._solvers.scipy_methods import METHODS
from hock_schittkowski import CASES
from numpy.testing import assert_allclose, assert_array_equal
from oracle import counter, difference

HS71 = CASES[71]
LIMITS = {"bounds": HS71.bounds, "constr_bounds": HS71.constr_bounds()}


def hs71():
    return ab.Problem(lambda x: HS71.objective(*x), np.array(HS71.start), constr=HS71.constraints)


def rosenbrock(x, a=1.0):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (a - x[:-1]) ** 2)


def assert_optimal(case, end, tolerance=1e-5):
    """By NumPy's values and finite differences alone."""
    assert end.success, end.message
    slope = difference(lambda x: np.float64(case.objective(*x)), end.x, 1e-6)
    residual = slope + difference(case.constraints, end.x, 1e-6).T @ end.lam_g + end.lam_x
    assert_allclose(residual, 0, atol=tolerance * (1 + np.abs(slope).max()))
    assert_allclose(end.constr, case.constraints(end.x), atol=1e-12)
    assert_allclose(end.fun, case.objective(*end.x), atol=1e-12)
    for values, lam, (lower, upper) in (
        (end.x, end.lam_x, case.bounds),
        (end.constr, end.lam_g, case.constr_bounds()),
    ):
        above = values - np.asarray(-np.inf if lower is None else lower)
        below = np.asarray(np.inf if upper is None else upper) - values
        assert (np.minimum(above, below) > -tolerance).all()
        assert (np.minimum(np.abs(lam), np.where(lam < 0, above, below)) < 1e-3).all()
    assert_allclose(end.fun, case.optimum, rtol=tolerance / 10, atol=tolerance / 10)


@pytest.mark.parametrize("number", CASES)
def test_hock_schittkowski_problems_end_at_their_recorded_optima(number, method):
    case = CASES[number]
    end = ab.minimize(
        lambda x: case.objective(*x),
        np.array(case.start),
        constr=case.constraints,
        bounds=case.bounds,
        constr_bounds=case.constr_bounds(),
        method=method,
    )
    assert isinstance(end, scipy.optimize.OptimizeResult)
    assert_optimal(case, end)


def test_the_limited_memory_method_asks_for_no_hessian(method):
    end = hs71().solve(**LIMITS, method=method, options={"hessian_approximation": "limited-memory"})
    assert_optimal(HS71, end)
    assert end.statistics["hessian"].calls == 0


@pytest.mark.parametrize("name", ["SLSQP", "trust-constr", "cobyla"])
def test_scipys_constrained_methods_find_the_same_point_and_multipliers(name):
    options = {"tol": 1e-9, "maxiter": 2000}
    assert_optimal(HS71, hs71().solve(**LIMITS, method=name, options=options), 2e-3)


@pytest.mark.parametrize("name", [name for name, takes in METHODS.items() if "c" not in takes])
def test_scipys_other_methods_run_alone_and_in_a_compiled_function(name):
    def bowl(x, p):
        return np.sum(np.cosh(x - p))

    p = np.array([0.5, -1.0])
    assert_allclose(ab.minimize(bowl, np.ones(2), (p,), method=name).x, p, atol=1e-3)
    assert_allclose(ab.nlp_solver(bowl, method=name)(np.ones(2), p), p, atol=1e-3)


def test_parameters_bounds_and_start_change_without_tracing_again(method):
    count, traces = counter()

    def objective(x, target, weight):
        count()
        return weight * np.sum((x["a"] - target) ** 2) + (x["b"] - 3) ** 2

    problem = ab.Problem(objective, {"a": np.zeros(2, int), "b": 0}, (np.ones(2), 1.0))
    for args, bounds, a, b in [
        (None, None, [1, 1], 3),
        (([4, 5], 2), (None, {"a": [None, 2], "b": None}), [4, 2], 3),
        (None, ({"a": 1.5, "b": -np.inf}, 2), [1.5, 1.5], 2),
        (None, (np.array([2, 0, 4]), None), [2, 1], 4),
    ]:
        end = problem.solve({"a": np.ones(2), "b": 7}, args, bounds, method=method)
        assert_allclose([*end.x["a"], end.x["b"]], [*a, b], atol=1e-6)
    assert len(traces) == 1


def test_a_real_argument_in_place_of_an_integer_keeps_its_fraction():
    problem = ab.Problem(lambda x, p, power: (x - p) ** 2 * len(power), 0, (1, "text"))
    assert_allclose(problem.solve(args=(2.5, "text")).x, 2.5)
    with pytest.raises(ValueError, match="new Problem"):
        problem.solve(args=(2.5, "other"))


def test_a_fixed_variable_has_its_multiplier(method):
    end = ab.minimize(lambda x: x @ x, np.ones(2), bounds=([2, -5], [2, 5]), method=method)
    assert_allclose([*end.x, *end.lam_x], [2, 0, -4, 0], atol=1e-7)


def test_constraints_that_do_not_vary_are_allowed(method):
    end = ab.minimize(
        lambda x: x @ x, np.ones(2), constr=lambda x: 0.5, constr_bounds=(0, 1), method=method
    )
    assert end.success


def test_a_warm_start_saves_iterations(method):
    problem = hs71()
    cold = problem.solve(**LIMITS, method=method)
    warm = problem.solve(**LIMITS, method=method, warm_start=cold)
    assert_optimal(HS71, warm)
    assert warm.nit <= 3 < cold.nit


@pytest.mark.parametrize("scipy_method", [None, "SLSQP"])
def test_the_callback_sees_each_iterate_and_can_stop(method, scipy_method):
    seen = []

    def watch(state):
        seen.append(state)
        return state.nit == 3

    end = hs71().solve(**LIMITS, method=scipy_method or method, callback=watch)
    assert (end.success, end.status, seen[-1].nit) == (False, 5, 3)
    assert_allclose([state.fun for state in seen], [HS71.objective(*state.x) for state in seen])
    assert_allclose(end.x, seen[-1].x, atol=1e-6)
    with pytest.raises(ZeroDivisionError):
        hs71().solve(**LIMITS, method=scipy_method or method, callback=lambda _: 1 / 0)


def test_statistics_are_counted_per_solve(method):
    problem = hs71()
    first, second = (problem.solve(**LIMITS, method=method).statistics for _ in range(2))
    assert [*first] == ["total", "objective", "gradient", "constraints", "jacobian", "hessian"]
    assert [part.calls for part in first.values()] == [part.calls for part in second.values()]
    total, *parts = (part.seconds for part in second.values())
    assert min(parts) > 0 and sum(parts) < total


def test_a_solve_is_quiet_unless_asked(method, capfd):
    hs71().solve(**LIMITS, method=method, options={"print_time": False})
    assert capfd.readouterr() == ("", "")
    for options in ({"print_level": 5}, {"ipopt.print_level": 5}, {"ipopt": {"print_level": 5}}):
        hs71().solve(**LIMITS, method=method, options=options)
        assert "inf_pr" in capfd.readouterr().out


def test_one_solves_options_do_not_reach_the_next(method):
    problem = hs71()
    before = problem.solve(**LIMITS, method=method)
    assert problem.solve(**LIMITS, method=method, options={"max_iter": 1}).nit == 1
    assert_array_equal(problem.solve(**LIMITS, method=method).x, before.x)


def test_threads_share_a_problem(method):
    problem, targets = ab.Problem(rosenbrock, np.zeros(20), (1.0,)), np.linspace(0.5, 1, 12)

    def solve(a):
        return problem.solve(args=(a,), method=method).x

    with ThreadPoolExecutor(4) as pool:
        assert_allclose([*pool.map(solve, targets)], [*map(solve, targets)], atol=1e-9)


def test_a_large_problem_with_a_dense_row(method):
    n = 5000
    target = np.sin(np.arange(n))
    end = ab.minimize(
        lambda x: np.sum((x - target) ** 2), np.zeros(n), constr=np.sum, method=method
    )
    assert_allclose(end.x, target - target.mean(), atol=1e-8)


@pytest.mark.parametrize(
    ("objective", "more", "words"),
    [
        (np.sum, {"constr": lambda x: x @ x + 1}, "infeasible"),
        (lambda x: -(x @ x), {}, "unbounded"),
        (rosenbrock, {"options": {"max_iter": 2}}, "number of iterations"),
        (lambda x: np.log(x[0] - 5), {}, "objective.* not finite"),
        (np.sum, {"constr": lambda x: [x[0], np.sqrt(-x[1])]}, "not finite \\(nan\\)"),
    ],
)
def test_a_failure_is_told_in_plain_words(objective, more, words, method, capfd):
    end = ab.minimize(objective, np.array([-1.2, 1.0]), method=method, **more)
    assert end.success is False
    with pytest.raises(ab.SolverError, match=words):
        raise ab.SolverError(end.message)
    assert capfd.readouterr() == ("", "")


def guarded(x):
    """`x - log(x)`, which raises where that is not defined."""

    def value(x):
        if x <= 0:
            raise ArithmeticError("out of range")
        return np.log(x)

    log = ab.custom_jvp(lambda x: ab.callback(value, 0.0, x), lambda x, dx: (0, dx[0] / x[0]))
    return x - log(x)


@pytest.mark.parametrize("objective", [guarded, lambda x: x - np.log(x)])
def test_a_step_too_far_is_shortened_and_forgotten(objective, method):
    end = ab.minimize(objective, 10.0, method=method)
    assert (end.success, end.message) == (True, "an optimal solution was found")
    assert_allclose(end.x, 1)


def test_an_error_from_which_the_solver_does_not_recover_is_raised(method):
    with pytest.raises(ab.SolverError, match="objective.*out of range") as caught:
        ab.minimize(guarded, -1.0, method=method)
    assert isinstance(caught.value.__cause__, ArithmeticError)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"bounds": ([0, 2], 1)}, "variable 1 are crossed"),
        ({"bounds": (np.nan, 1)}, "crossed or undefined"),
        ({"bounds": (np.zeros(3), None)}, "lower of bounds"),
        ({"bounds": (0, 1, 2)}, "pair"),
        ({"constr_bounds": (1, 0)}, "constraint 0 are crossed"),
        ({"constr_bounds": (0, [1, 2])}, "upper of constr_bounds"),
        ({"x0": np.zeros(3)}, "x0 must be"),
        ({"x0": np.array([0, np.inf])}, "element 1 of the start"),
        ({"args": (np.ones(2),)}, "shape"),
        ({"args": (1.0, 2.0)}, "args must be"),
        ({"options": {"max_itr": 5}}, "max_iter"),
        ({"options": {"max_iter": 2.5}}, "whole number"),
        ({"options": {"tol": -1}}, "above 0"),
        ({"options": {"mu_strategy": "fast"}}, "monotone, adaptive"),
        ({"options": {"linear_solver": "ma86"}}, "ma86"),
        ({"options": {"linear_solver": "ma57"}}, "no linear solver ma57"),
        ({"options": {"mumps_pivtol": 0.1}}, "mumps_pivtol cannot be honoured"),
        ({"options": {"nlp_scaling_method": "user-scaling"}}, "cannot be honoured"),
        ({"options": {"obj_scaling_factor": 0}}, "zero"),
        ({"options": {"print_time": True}}, "statistics"),
        ({"method": "snopt"}, "libipopt.*SLSQP"),
        ({"method": "BFGS"}, "takes no constraints"),
        ({"method": "SLSQP", "options": {"ftl": 1}}, "ftol"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(more, words):
    problem = ab.Problem(rosenbrock, np.zeros(2), (1.0,), lambda x, a: x.sum() - a)
    with pytest.raises(ValueError, match=words):
        problem.solve(**more)


def test_a_missing_library_and_a_vector_objective_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("ARBELOS_IPOPT", str(tmp_path / "absent.so"))
    with pytest.raises(ab.SolverError, match="absent.so"):
        hs71().solve(method="libipopt")
    with pytest.raises(ab.ShapeDtypeError, match="one number"):
        ab.minimize(np.sin, np.ones(2))


def test_a_quadratic_program_has_its_closed_form():
    def objective(x, p):
        return x @ x + p * x[0] * x[1] - x[2]

    def solve(p, **more):
        return ab.qpsol(objective, lambda x, p: [x[0] + x[1], x[2]], np.ones(3), args=(p,), **more)

    x, lam_a = solve(1.0, lba=[1, None], uba=[1, 0.25])
    assert_allclose([*x, *lam_a], [0.5, 0.5, 0.25, -1.5, 0.5], atol=1e-7)
    assert_allclose(solve(1.0).x, [0, 0, 0.5], atol=1e-7)
    assert_allclose(ab.jac(lambda p: solve(p, lba=[p, None]).x)(1.0), [0.5, 0.5, 0], atol=1e-7)
    with pytest.raises(ab.SolverError, match="not convex"):
        solve(3.0)
    with pytest.raises(ab.SolverError, match="infeasible"):
        ab.qpsol(np.sum, lambda x: [x[0], -x[0]], np.zeros(1), lba=1)
    with pytest.raises(ab.SolverError, match="unbounded"):
        ab.qpsol(np.sum, lambda x: x, np.zeros(1), uba=1)


@pytest.mark.parametrize(
    "solve",
    [lambda f, **more: ab.minimize(lambda x: f(x) @ f(x), **more), ab.optimize.least_squares],
)
def test_bounds_that_could_be_scipys_pairs_are_refused(solve):
    pairs = (1, 2), (3, 4)
    for bounds in pairs, [*pairs], [*map(list, pairs)], np.array(pairs), [(0, None)] * 2:
        with pytest.raises(ValueError, match="could be .* SciPy's pair"):
            solve(np.positive, x0=np.full(2, 2.5), bounds=bounds)
    for bounds in ([1, 2], [3, 4]), [*np.array(pairs)], ((1, 2), (4, 3)):
        assert_allclose(solve(np.positive, x0=np.full(2, 2.5), bounds=bounds).x, [1, 2], 1e-6)
    with pytest.raises(ValueError, match="zip"):
        solve(np.positive, x0=np.ones(3), bounds=[(0, 1)] * 3)


def test_bounds_that_are_given_apart_may_be_tuples():
    solve = ab.nlp_solver(lambda x: x @ x, lambda x: x, constrain_x=True)
    assert_allclose(solve(np.ones(2), (1, 2), (3, 4), (0, 1), (5, 6)), [1, 2], 1e-6)
