"""A solve that fails names its cause and its stage, and leaves a state that can be used."""

import arbelos as ab
import control_problems as families
import numpy as np
import pytest
from control_problems import cart, linear, pendulum
from numpy.testing import assert_array_equal


def is_usable(end):
    leaves = ab.tree.leaves((end.x, end.u, end.state))
    return all(np.isfinite(leaf).all() for leaf in leaves) and np.abs(end.u).max() <= 1


def test_a_bound_that_cannot_be_met_is_named():
    problem, upper = pendulum(), np.full((20, 2), np.inf)
    upper[4, 0] = -3
    end = problem.solve(x_bounds=(None, upper))
    assert (end.success, end.status, end.stage) == (False, 2, 5) and is_usable(end)
    assert "infeasible" in end.message and "stage 5, state 0" in end.message
    assert problem.solve(warm_start=end).fun == pytest.approx(problem.solve().fun)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        (families.cart_pole, {"u_bounds": (-1.0, 1.0)}),
        (families.car, {"p": ab.Free(2.0, 0.5, 2.5)}),
    ],
)
def test_a_goal_out_of_reach_is_infeasible(family, changes):
    arguments, guess = family(0)
    end = ab.ControlProblem(**arguments | changes).solve(guess=guess)
    assert end.status == 2 and end.stage == arguments["horizon"] and "constraint" in end.message


def test_a_slight_infeasibility_is_no_success():
    problem = ab.ControlProblem(
        lambda k, x, u, p: x + u,
        4,
        0.0,
        0.0,
        1.0,
        cost=lambda k, x, u, p: u**2,
        terminal_constr=lambda x, p: x - p,
        u_bounds=(-1, 1),
    )
    assert [problem.solve(p=4 + d).status for d in (-1e-6, 0, 1e-6, 1e-3, 1e3)] == [0, 0, 2, 2, 2]


def test_a_value_that_is_not_finite_is_found():
    def spoilt(k, p, which):
        return np.where((k == 7) & (p == which), np.nan, 0.0)

    problem = ab.ControlProblem(
        lambda k, x, u, p: cart(x, u) + np.array([0, 1]) * np.sqrt(1 - 2 * ((k == 7) & (p == 1))),
        12,
        np.ones(2),
        np.zeros(1),
        0,
        cost=lambda k, x, u, p: (
            u @ u + spoilt(k, p, 2) + np.sqrt(u[0] + np.where((k == 7) & (p == 4), 0.0, 9.0))
        ),
        constr=lambda k, x, u, p: [u[0], x[0] + spoilt(k, p, 3)],
        constr_bounds=(-99, 99),
        u_bounds=(-1, 1),
    )
    good = problem.solve()
    for p, words in enumerate(["dynamics", "cost", "constraint 1", "derivative"], 1):
        end = problem.solve(p=p)
        assert (end.status, end.stage) == (-13, 7) and words in end.message and is_usable(end)
    for end in problem.solve([np.nan, 0]), problem.solve([np.inf, 0], warm_start=good):
        assert (end.status, end.stage) == (-13, 0) and "x0" in end.message and is_usable(end)
    assert problem.solve(warm_start=end).nit <= 2


def test_a_trial_point_outside_the_models_domain_only_shortens_the_step():
    end = ab.ControlProblem(
        lambda k, x, u, p: x + u,
        3,
        5.0,
        0.0,
        cost=lambda k, x, u, p: 1e-3 * u**2,
        terminal_cost=lambda x, p: 10 * x - np.log(x),
    ).solve()
    assert end.success and end.x[-1] == pytest.approx(0.1, rel=1e-3)


def test_the_limit_on_iterations_is_kept():
    problem, state = pendulum(), None
    for limit in 0, 3, 3:
        end = problem.solve(warm_start=state, options={"max_iter": limit})
        assert (end.success, end.status, end.nit) == (False, -1, limit) and is_usable(end)
        assert "iterations" in end.message and 0 <= end.stage <= 20
        state = end.state
    assert problem.solve(warm_start=state).fun == pytest.approx(problem.solve().fun)


@pytest.mark.parametrize("cost", [lambda x: -x, lambda x: -(x**2), lambda x: -np.sqrt(1 + x**4)])
def test_an_unbounded_problem_diverges(cost):
    end = ab.ControlProblem(
        lambda k, x, u, p: x + u, 3, 1.0, 0.0, terminal_cost=lambda x, p: cost(x)
    ).solve()
    assert end.status == 4 and np.isfinite(end.x).all()


def test_a_failed_feedback_returns_the_prepared_plan():
    problem = pendulum()
    plan = problem.solve()
    ready = problem.prepare(plan.state)
    for x0, status in ([np.nan, 0.0], -13), ([2.0, -50.0], 2):
        end = problem.feedback(ready, x0)
        assert end.status == status
        for ours, theirs in zip(*map(ab.tree.leaves, (end.state, plan.state)), strict=True):
            assert_array_equal(ours, theirs)


def test_each_instance_of_a_batch_has_its_own_status():
    problem = pendulum()
    starts = np.array([[2.0, 0.0], [np.nan, 0.0], [2.0, -50.0], *np.linspace([0, 0], [1, 0], 8)])
    ends = ab.vmap(problem.solve)(starts)
    assert ends.status.tolist() == [0, -13, 2] + [0] * 8 and "infeasible" in ends.message
    assert_array_equal(ends.u[0], problem.solve(starts[0]).u)


def test_a_failed_solve_has_no_derivative():
    problem = pendulum()
    with pytest.raises(ab.SolverError, match="status 2"):
        ab.grad(lambda x: problem.solve(x).fun)(np.array([2.0, -50.0]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda own: own.solve(np.ones(3)), "x0 must"),
        (lambda own: own.solve(p=1.0), "p must"),
        (lambda own: own.solve(u_bounds=(1, -1)), "no number is within u_bounds"),
        (lambda own: own.solve(x_bounds=(np.nan, 1)), "no number is within x_bounds"),
        (lambda own: own.solve(x_bounds=(np.zeros((3, 2)), 1)), "axis of 8 stages"),
        (lambda own: own.solve(u_bounds=ab.Soft(0, 1, 1)), "cannot be Soft"),
        (lambda own: own.solve(x_bounds=ab.Soft(0, 1, -1)), "must not be negative"),
        (lambda own: own.solve(constr_bounds=(0, 1)), "no constr"),
        (lambda own: own.solve(guess=(np.ones((4, 2)), None)), "guess of x"),
        (lambda own: own.solve(options={"maxiter": 3}), "no option 'maxiter'"),
        (lambda own: own.solve(options={"tol": -1}), "tol must"),
        (lambda own: own.solve(ab.Free(np.ones(2), 1, 0)), "no number is within"),
        (lambda own: own.solve(warm_start=linear(9).initial_state()), "another problem"),
        (lambda own: ab.compile(lambda b: own.solve(u_bounds=(b, 0)).fun)(1.0), "lower bound"),
        (lambda own: linear(0), "horizon"),
        (lambda own: linear(3, cost=lambda k, x, u, p: x), "one number"),
        (lambda own: ab.ControlProblem(lambda k, x, u, p: u, 3, np.ones(2), 0.0), "dynamics"),
    ],
)
def test_bad_input_is_a_value_error(call, words):
    with pytest.raises(ValueError, match=words):
        call(linear(8))


def test_a_problem_too_large_is_refused_at_once():
    with pytest.raises(ab.LimitError, match="Hessians"):
        linear(10**9)


@pytest.mark.parametrize("reading", [100.0, -1.0, np.nan])
@pytest.mark.parametrize("bounds", [None, ab.Soft(0.0, 3.0, 10.0)])
def test_a_plan_that_leaves_the_models_domain_is_repaired(reading, bounds):
    def tank(k, x, u, p):
        return x + 0.1 * (u - np.sqrt(x))

    problem = ab.ControlProblem(
        tank,
        20,
        2.0,
        1.0,
        residuals=lambda k, x, u, p: [x - 1, 0.1 * (u - 1)],
        x_bounds=bounds,
        u_bounds=(0, 2),
    )
    state, level, failures = problem.initial_state(), 2.0, 0
    for k in range(80):
        end = problem.step(state, reading if k == 5 else level)
        state, level = problem.shift(end), tank(k, level, end.first_u, None)
        failures += not end.success
    assert failures <= 2 and level == pytest.approx(1.0, abs=1e-4)
    assert problem.solve(1.0, warm_start=problem.solve(-1.0)).success
    assert problem.solve(1.0, guess=(-1.0, None)).status == -13
