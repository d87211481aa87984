"""Controllers in closed loop: real-time iteration, derivatives, files and C."""

import functools

import arbelos as ab
import control_problems as families
import numpy as np
import pytest
from control_problems import cart, linear, pendulum, riccati
from exported import Exported
from numpy.testing import assert_allclose, assert_array_equal
from oracle import difference

X0 = np.array([2.0, 0.0])


def test_shift_drops_the_first_stage_and_repeats_the_last():
    problem = pendulum()
    end = problem.solve()
    moved = problem.solve(end.x[1], warm_start=problem.shift(end), options={"max_iter": 0})
    assert_allclose(moved.x, end.x[[*range(1, 21), 20]], atol=1e-6)
    assert_allclose(moved.u, end.u[[*range(1, 20), 19]], atol=1e-6)
    assert problem.solve(end.x[1], warm_start=problem.shift(end)).nit < problem.solve(end.x[1]).nit


def test_one_real_time_iteration_solves_a_linear_problem():
    problem = linear(15, u_bounds=(-1, 1), x_bounds=(-0.8, None))
    end = problem.feedback(problem.prepare(problem.initial_state()), X0)
    assert end.success and end.fun == pytest.approx(problem.solve(X0).fun, rel=1e-8)
    assert_array_equal(end.u, problem.step(problem.initial_state(), X0).u)


@pytest.mark.parametrize(("hessian", "count"), [("gauss-newton", 25), ("exact", 6)])
def test_real_time_iterations_converge_to_the_solution(hessian, count):
    problem = pendulum()
    state = problem.initial_state()
    for _ in range(count):
        end = problem.step(state, X0, options={"hessian": hessian})
        assert end.success
        state = end.state
    assert_allclose(end.u, problem.solve().u, atol=1e-5)


def closed_loop(is_real_time, weight, x0=X0):
    problem = pendulum(p=1.0, cost=lambda k, x, u, p: x @ x + p * u @ u)

    def advance(carry, _):
        x, state = carry
        options = {"tol": 1e-11}
        if is_real_time:
            end = problem.step(state, x, weight, options=options)
        else:
            end = problem.solve(x, weight, warm_start=state, options=options)
        return (cart(x, end.first_u), problem.shift(end.state)), x @ x + end.first_u[0] ** 2

    return ab.scan(advance, (x0, problem.initial_state()), length=30)[1].sum()


@pytest.mark.parametrize("is_real_time", [False, True])
def test_the_cost_of_a_closed_loop_has_its_gradient_in_a_weight(is_real_time):
    cost = ab.compile(functools.partial(closed_loop, is_real_time))
    expected = (cost(0.3 + 1e-5) - cost(0.3 - 1e-5)) / 2e-5
    assert ab.grad(cost)(0.3) == pytest.approx(expected, rel=1e-5)


def test_the_jacobian_of_the_first_control_is_the_feedback_gain():
    gain, cost = riccati(20)
    problem = linear(20, u_bounds=(-1, 1))
    slope = ab.jac(lambda x: problem.solve(x).first_u)
    assert_allclose(slope(0.1 * X0), -gain, rtol=1e-10)
    assert_allclose(slope(X0), 0, atol=1e-12)
    assert_allclose(ab.hess(lambda x: problem.solve(x).fun)(0.1 * X0), cost, rtol=1e-8)


def test_bounds_prices_and_free_values_have_derivatives():
    problem = pendulum(
        p=[ab.Free(1.0, 0.5, 2.0), 0.0],
        cost=lambda k, x, u, p: p[0] * (x[0] - p[1]) ** 2 + 0.1 * u @ u + (p[0] - 3) ** 2,
        terminal_constr=lambda x, p: x[1],
    )

    @ab.compile
    def results(v):
        end = problem.solve(
            ab.Free(X0, [v[0], -1.0], [3.0, 1.0]),
            [ab.Free(1.0, 0.5, v[1]), v[2]],
            u_bounds=(-v[3], v[3]),
            x_bounds=ab.Soft([-9.0, v[4]], None, v[5], v[6]),
            terminal_bounds=(v[7], v[7]),
            options={"tol": 1e-12},
        )
        return np.hstack([end.fun, end.u[12], end.x[-1], end.p[0], end.lam_terminal, end.lam_x[0]])

    v = np.array([2.0, 2.0, 0.1, 1.0, -0.8, 0.3, 0.5, -0.2])
    expected = difference(results, v)
    assert (np.abs(expected).max(0) > 1e-3).all()
    assert_allclose(ab.jac(results)(v), expected, rtol=1e-4, atol=1e-5)


def test_a_saved_controller_gives_the_same_bits(tmp_path):
    problem = pendulum()

    def control(state, x):
        return problem.feedback(problem.prepare(state), x)

    state = problem.initial_state()
    ab.save(control, tmp_path / "control.arb", state, X0)
    end = ab.load(tmp_path / "control.arb")(state, X0)
    assert end.message == "an optimal solution was found"
    assert_array_equal(end.u, control(state, X0).u)


@pytest.mark.parametrize(("real", "error"), [(np.float64, 1e-7), (np.float32, 2e-2)])
def test_the_exported_controller_holds_the_loop_and_reports_failures(real, error, tmp_path):
    problem = pendulum()
    flat, unravel = ab.tree.ravel(problem.initial_state())

    def control(state, x):
        end = problem.step(unravel(state), x)
        return end.first_u, end.status, ab.tree.ravel(problem.shift(end.state))[0]

    exported, compiled, x = Exported(control, (flat, X0), tmp_path, real), ab.compile(control), X0
    assert "malloc" not in exported.text
    for _ in range(80):
        expected = compiled(flat, x)[0]
        u, status, flat = exported(flat, x)
        assert status == 0
        assert_allclose(u, expected, atol=error)
        x, flat = cart(x, u), flat.astype(float)
    assert np.abs(x).max() < 0.02
    assert [exported(flat, x)[1] for x in ([np.nan, 0.0], [2.0, -50.0])] == [-13, 2]


def test_an_exported_solve_in_single_precision_finds_the_optimum(tmp_path):
    arguments, guess = families.cart_pole(0)
    problem = ab.ControlProblem(**arguments)

    def plan(x0):
        end = problem.solve(x0, guess=guess)
        return end.fun, end.status

    fun, status = Exported(plan, (arguments["x0"],), tmp_path, np.float32)(arguments["x0"])
    assert status == 0 and fun == pytest.approx(67.303796, rel=1e-3)


def test_single_precision_is_right_far_from_the_origin(tmp_path):
    problem = families.unicycle(293.0)

    def plan(x0):
        end = problem.solve(x0)
        return end.u, end.status

    x0 = np.array([293.0, 293.0, 0.0])
    u, status = Exported(plan, (x0,), tmp_path, np.float32)(x0)
    assert status == 0
    assert_allclose(u, plan(x0)[0], atol=1e-2)
