"""Solutions of control problems, against closed forms, `minimize` and the optimality conditions."""

import pickle

import arbelos as ab
import control_problems as families
import numpy as np
import pytest
from control_problems import A, B, cart, linear, riccati
from numpy.testing import assert_allclose

INF = np.inf


def vector(value):
    return np.stack(value) if isinstance(value, list) else value


def conditions(arguments, end):
    """The gradient of the Lagrangian as the manual states it, and the defects of the dynamics."""

    def part(prefix, args, multipliers):
        total = arguments[prefix + "cost"](*args) if prefix + "cost" in arguments else 0.0
        if prefix + "residuals" in arguments:
            total += 0.5 * np.sum(vector(arguments[prefix + "residuals"](*args)) ** 2)
        if prefix + "constr" in arguments:
            total += multipliers @ vector(arguments[prefix + "constr"](*args))
        return total

    def defect(k, x, u, following):
        return vector(arguments["dynamics"](k, x, u, end.p)) - following

    def lagrangian(x, u):
        def stage(k, x, u, following, costate, multipliers):
            return part("", (k, x, u, end.p), multipliers) + costate @ defect(k, x, u, following)

        path = ab.vmap(stage)(stages, x[:-1], u, x[1:], end.lam_dynamics, end.lam_constr)
        bounds = np.sum(end.lam_x * x) + np.sum(end.lam_u * u)
        return path.sum() + part("terminal_", (x[-1], end.p), end.lam_terminal) + bounds

    stages = np.arange(arguments["horizon"])
    slopes = ab.grad(lagrangian, argnums=(0, 1))(end.x, end.u)
    return slopes, ab.vmap(defect)(stages, end.x[:-1], end.u, end.x[1:])


# The optima are those that Ipopt and Fatrop find through CasADi.
@pytest.mark.parametrize(
    ("family", "optimum"),
    [
        (families.cart_pole, 67.303796),
        (families.quadrotor, 262.10756),
        (families.car, 4.215953),
        (families.chain, 17.309401),
        (families.reactor, 241.03970),
        (families.springs, 60.426248),
    ],
)
def test_each_family_meets_the_optimality_conditions(family, optimum):
    arguments, guess = family(0)
    problem = ab.ControlProblem(**arguments)
    end = problem.solve(guess=guess)
    assert end.success and end.status == 0 and end.nit < 40
    assert end.fun == pytest.approx(optimum, rel=2e-7)
    slopes, defects = conditions(arguments, end)
    for slope, values in zip(slopes, (end.x, end.u), strict=True):
        assert np.abs(slope * np.abs(values).max(0)).max() < 1e-6 * optimum
    assert np.abs(defects / np.maximum(1, np.abs(end.x).max(0))).max() < 1e-8
    assert problem.solve(warm_start=end).nit <= 2


def test_hard_starts_are_solved():
    swing, car = (ab.ControlProblem(**f(0)[0]) for f in (families.cart_pole, families.car))
    ends = []
    for seed in range(8):
        arguments, guess = families.noisy(families.cart_pole, seed)
        ends.append(swing.solve(arguments["x0"], guess=guess))
        for arguments, guess in (
            families.noisy(families.car, seed),
            families.through_obstacles(seed),
        ):
            ends.append(car.solve(guess=guess, terminal_bounds=arguments["terminal_bounds"]))
    assert sum(end.success for end in ends) >= len(ends) - 1


def test_a_regulator_is_riccatis_in_one_step():
    gain, cost = riccati(20)
    end = linear(20).solve([1.0, -2.0])
    assert_allclose(end.first_u, -gain @ [1, -2], rtol=1e-10)
    assert_allclose(end.lam_x[0], -cost @ [1, -2], rtol=1e-9)
    assert end.fun == pytest.approx(0.5 * np.array([1, -2]) @ cost @ [1, -2]) and end.nit <= 2


def test_random_constrained_linear_problems_agree_with_qpsol():
    count, rng = 12, np.random.default_rng(0)

    def stage(k, x, u, p):
        return p["a"] @ x + p["b"] @ u

    def whole(z, x0, p, limit):
        x = np.vstack([x0, z["x"]])
        gaps = x[:-1] @ p["a"].T + z["u"] @ p["b"].T - x[1:]
        return [gaps, x[:-1] @ p["c"] + z["u"][:, 0], x[-1, 0]]

    def draw():
        a = rng.normal(size=(3, 3))
        a *= 1.1 / np.abs(np.linalg.eigvals(a)).max()
        return {"a": a, "b": rng.normal(size=(3, 2)), "c": rng.normal(size=3)}

    problem = ab.ControlProblem(
        stage,
        count,
        np.zeros(3),
        np.zeros(2),
        draw(),
        residuals=lambda k, x, u, p: [x - 1, 0.3 * u],
        constr=lambda k, x, u, p: p["c"] @ x + u[0],
        terminal_constr=lambda x, p: x[0],
        u_bounds=(-1, 1),
    )
    start = {"u": np.zeros((count, 2)), "x": np.zeros((count, 3))}
    other = ab.Problem(
        lambda z, x0, p, limit: (
            0.5 * np.sum((np.vstack([x0, z["x"][:-1]]) - 1) ** 2)
            + 0.5 * np.sum((0.3 * z["u"]) ** 2)
        ),
        start,
        (np.zeros(3), draw(), 1.0),
        whole,
    )
    statuses = []
    for _ in range(40):
        x0, p, limit = rng.normal(size=3), draw(), rng.uniform(0.3, 3)
        end = problem.solve(x0, p, x_bounds=(-limit, limit), constr_bounds=(None, limit))
        expected = other.solve(
            args=(x0, p, limit),
            bounds=({"u": -1, "x": -limit}, {"u": 1, "x": limit}),
            constr_bounds=([0, None, 0], [0, limit, 0]),
        )
        statuses.append(int(end.status))
        assert end.status == (0 if expected.success else 2)
        assert not end.success or end.fun == pytest.approx(expected.fun, rel=1e-6)
    assert {0, 2} <= {*statuses}


@ab.struct
class Body:
    position: float
    velocity: float


def test_trees_keep_their_structure_and_may_have_bounds_by_stage():
    ceiling = np.linspace(1.0, 0.5, 10)
    problem = ab.ControlProblem(
        lambda t, x, u, p: Body(x.velocity, u["force"] / p["mass"]),
        10,
        Body(0.0, 0.0),
        {"force": 0.0},
        {"mass": 2.0, "target": np.full(10, 5.0)},
        cost=lambda k, x, u, p: (x.position - p["target"][k]) ** 2 + 1e-3 * u["force"] ** 2,
        x_bounds=(None, Body(None, ceiling)),
        dt=0.1,
    )
    end = problem.solve()
    assert_allclose(end.x.velocity[1:9], ceiling[:8], atol=1e-6)
    assert end.first_u["force"] == end.u["force"][0] == pytest.approx(2 * 1.0 / 0.1, rel=1e-6)
    assert end.x.position.shape == (11,) and end.p["mass"] == 2 and end.lam_x.shape == (11, 2)
    assert (end.lam_x[1:9, 1] > 0).all()
    again = problem.solve(guess=(end.x, end.u), x_bounds=(None, np.c_[np.full(10, INF), ceiling]))
    assert again.fun == pytest.approx(end.fun)


def test_the_least_time_of_a_bounded_push_is_bang_bang():
    problem = ab.ControlProblem(
        lambda t, x, u, p: np.stack([x[1], u]),
        20,
        np.zeros(2),
        0.0,
        {"time": ab.Free(1.0, 0.1), "distance": 4.0},
        terminal_cost=lambda x, p: p["time"],
        terminal_constr=lambda x, p: [x[0] - p["distance"], x[1]],
        u_bounds=(-1, 1),
        dt=lambda p: p["time"] / 20,
    )
    end = problem.solve()
    assert end.p["time"] == pytest.approx(4.0) and end.fun == pytest.approx(4.0)
    assert_allclose(end.u, np.repeat([1, -1], 10), atol=1e-5)
    assert problem.solve(p={"time": ab.Free(1.0, 0.1), "distance": 9.0}).fun == pytest.approx(6.0)
    assert problem.solve(p={"time": 3.0, "distance": 4.0}).status == 2
    assert problem.solve(p={"time": ab.Free(7.0, 5.0), "distance": 4.0}).fun == pytest.approx(5.0)


def test_a_free_start_gives_the_least_squares_estimate():
    count, seen = 15, np.random.default_rng(0).normal(size=15)
    problem = ab.ControlProblem(
        lambda k, x, u, p: A @ x,
        count,
        ab.Free(np.zeros(2)),
        None,
        seen,
        residuals=lambda k, x, u, p: x[0] - p[k],
    )
    rows = np.stack([np.linalg.matrix_power(A, k)[0] for k in range(count)])
    assert_allclose(problem.solve().x[0], np.linalg.lstsq(rows, seen)[0], rtol=1e-8)
    held = problem.solve(ab.Free(np.ones(2), [1.0, -INF], INF))
    assert_allclose(held.x[0], [1, np.linalg.lstsq(rows[:, 1:], seen - rows[:, 0])[0][0]], 1e-6)
    assert held.lam_x[0, 0] < 0


@pytest.mark.parametrize(
    ("l1", "l2", "best"),
    [(0.5, 0, 2.5), (0, 3, 1.5), (1, 1, 1.5), (5, 0, 1), (0, 0, 3), (INF, 0, 1)],
)
def test_a_soft_bound_is_exceeded_as_far_as_its_price_repays(l1, l2, best):
    problem = ab.ControlProblem(
        lambda k, x, u, p: u,
        1,
        0.0,
        0.0,
        terminal_residuals=lambda x, p: x - 3,
        x_bounds=ab.Soft(None, 1.0, l1, l2),
    )
    end, excess = problem.solve(), best - 1
    assert end.success and end.x[1] == pytest.approx(best, abs=1e-7)
    price = excess and l1 * excess + l2 * excess**2 / 2
    assert end.fun == pytest.approx((best - 3) ** 2 / 2 + price, abs=1e-7)
    assert end.lam_x[1, 0] == pytest.approx(3 - best, abs=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("which", range(3))
def test_units_do_not_change_the_solution(which, scale):
    state, control, cost = (scale if j == which else 1.0 for j in range(3))
    problem = ab.ControlProblem(
        lambda k, x, u, p: state * cart(x / state, u / control),
        20,
        state * np.array([2.0, 0.0]),
        np.zeros(1),
        cost=lambda k, x, u, p: cost * (np.sum((x / state) ** 2) + 0.1 * (u[0] / control) ** 2),
        x_bounds=(-state * np.array([INF, 1.0]), None),
        u_bounds=(-control, control),
    )
    end = problem.solve()
    assert end.success
    assert_allclose(end.u / control, families.pendulum().solve().u, atol=2e-4)


@pytest.mark.parametrize("origin", [293.0, 5e6, 1.7e9])
def test_the_origin_of_a_state_does_not_change_the_solution(origin):
    ends = [families.unicycle(own).solve() for own in (0.0, origin)]
    assert ends[1].success and ends[1].nit < 2 * ends[0].nit
    assert_allclose(ends[1].u, ends[0].u, atol=1e-4)


@pytest.mark.parametrize("goal", [1e5, 1e10, 1e14])
def test_a_far_goal_is_not_infeasible(goal):
    end = ab.ControlProblem(
        lambda k, x, u, p: x + u,
        5,
        0.0,
        0.0,
        cost=lambda k, x, u, p: u**2,
        terminal_constr=lambda x, p: x - goal,
    ).solve()
    assert end.success
    assert_allclose(end.u, goal / 5, rtol=1e-7)


def test_a_maximum_of_the_violation_is_left():
    end = ab.ControlProblem(
        lambda k, x, u, p: x + u,
        5,
        np.zeros(2),
        np.zeros(2),
        residuals=lambda k, x, u, p: u * [1, 2],
        terminal_constr=lambda x, p: x @ x - 1,
    ).solve()
    assert end.success and end.fun == pytest.approx(0.1)


def test_a_huge_bound_is_no_bound():
    problem, huge = families.pendulum(), np.finfo(float).max
    ends = [problem.solve(x_bounds=(-own, own), u_bounds=(-own, 1e200)) for own in (huge, INF)]
    assert ends[0].success and ends[0].fun == pytest.approx(ends[1].fun)


def test_a_maximum_is_left():
    problem = ab.ControlProblem(
        lambda k, x, u, p: x + u,
        5,
        0.0,
        0.0,
        cost=lambda k, x, u, p: 0.01 * u**2,
        terminal_cost=lambda x, p: (x**2 - 1) ** 2,
    )
    end = problem.solve()
    assert end.success and abs(end.x[-1]) == pytest.approx(np.sqrt(1 - 0.001), rel=1e-6)


def test_equal_and_repeated_bounds_are_met():
    lower, upper = np.full((20, 1), -1.0), np.full((20, 1), 1.0)
    lower[3] = upper[3] = 0.25
    end = families.pendulum(terminal_constr=lambda x, p: [x[1], 2 * x[1]]).solve(
        u_bounds=(lower, upper)
    )
    assert end.success and end.u[3, 0] == 0.25 and abs(end.x[-1, 1]) < 1e-8


def test_many_controls_are_eliminated_in_a_loop():
    rng = np.random.default_rng(0)
    b, x0 = rng.normal(size=(20, 18)), rng.normal(size=20)
    end = ab.ControlProblem(
        lambda k, x, u, p: x + b @ u,
        1,
        x0,
        np.zeros(18),
        residuals=lambda k, x, u, p: u,
        terminal_residuals=lambda x, p: x,
    ).solve()
    assert_allclose(end.first_u, -np.linalg.solve(np.eye(18) + b.T @ b, b.T @ x0), atol=1e-9)


def test_gauss_newton_finds_the_same_optimum():
    problem = families.pendulum()
    end = problem.solve(options={"hessian": "gauss-newton"})
    assert end.success and end.fun == pytest.approx(problem.solve().fun)


def test_new_numbers_compile_nothing_and_globals_are_seen():
    traces, weight = [], [1.0]

    def cost(k, x, u, p):
        return x @ x + weight[0] * p["r"] * u @ u

    problem = ab.ControlProblem(
        lambda k, x, u, p: A @ x + B @ u, 8, np.ones(2), np.zeros(1), {"r": 1.0}, cost=cost
    )
    first, traces = problem.solve(), problem._solve._retracing.count
    problem.solve([2, 3], {"r": 2}, guess=(np.ones(2), 0.5), options={"tol": 1e-6, "max_iter": 9})
    problem.solve(warm_start=first)
    assert problem._solve._retracing.count == traces
    weight[0] = 3.0
    changed = problem.solve()
    weight[0] = 1.0
    assert changed.fun == pytest.approx(problem.solve(p={"r": 3.0}).fun) and changed.fun > first.fun


def test_the_fields_of_a_result_share_no_memory():
    end = families.pendulum().solve()
    leaves = [leaf for leaf in ab.tree.leaves(end) if np.ndim(leaf)]
    assert not any(np.shares_memory(a, b) for j, a in enumerate(leaves) for b in leaves[:j])
    assert pickle.loads(pickle.dumps(end)).message == end.message


def test_the_code_does_not_grow_with_the_horizon():
    def size(horizon):
        problem = linear(horizon, u_bounds=(-1, 1))
        return ab.compile(lambda x: problem.solve(x).first_u).lower(np.ones(2)).op_count

    assert size(5000) < 1.2 * size(200)


def test_a_problem_with_no_cost_finds_a_feasible_plan():
    end = families.pendulum(cost=None, terminal_constr=lambda x, p: x).solve(
        x_bounds=(None, None), u_bounds=(None, None)
    )
    assert end.success and np.abs(end.x[-1]).max() < 1e-8


def test_a_heavy_terminal_weight_does_not_blur_the_light_controls():
    problem = families.pendulum(
        cost=lambda k, x, u, p: 1e-3 * u @ u, terminal_cost=lambda x, p: 1e8 * x @ x
    )
    exact = families.pendulum(cost=lambda k, x, u, p: u @ u, terminal_constr=lambda x, p: x)
    ends = [own.solve(x_bounds=(None, None), u_bounds=(-9, 9)) for own in (problem, exact)]
    assert_allclose(ends[0].u, ends[1].u, atol=1e-5)
