"""A solve is a step of a program, whose derivative follows from the optimality conditions."""

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import SIZES, difference

TIGHT = {"tol": 1e-12, "bound_relax_factor": 0.0}


def distance(x, p):
    return np.sum((x - p) ** 2)


def onto_sphere(method="ipopt"):
    solve = ab.nlp_solver(distance, lambda x, p: x @ x, method=method, **TIGHT)
    return lambda p, square=1.0: solve(np.ones(len(p)), square, square, p)


def point(n, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, n)


@pytest.mark.parametrize("n", SIZES)
def test_a_projection_has_the_derivatives_of_its_closed_form(n, method):
    def exact(p, square):
        return p * np.sqrt(square / (p @ p))

    def total(func):
        return lambda p, square: np.sum(np.sin(func(p, square)))

    solve, p, v = onto_sphere(method), point(n), point(n, 1)
    for transform, args in [
        (ab.compile, (p, 2.0)),
        (ab.jvp, (p, v, 2.0)),
        (lambda func: ab.jac(func, 1), (p, 2.0)),
        (lambda func: ab.grad(total(func)), (p, 2.0)),
        (lambda func: ab.jvp(ab.grad(total(func))), (p, v, 2.0)),
        (lambda func: ab.vjp(ab.grad(total(func))), (p, v, 2.0)),
    ]:
        assert_allclose(transform(solve)(*args), transform(exact)(*args), atol=1e-8)


def test_bounds_that_hold_pass_on_their_derivatives_and_others_none():
    solve = ab.nlp_solver(distance, constrain_x=True)
    args = (
        np.zeros(4),
        np.array([0.0, 0, 0, 2]),
        np.array([1.0, 1, 1, 2]),
        np.array([-1, 0.5, 3, 0]),
    )
    found = [np.diag(block) for block in ab.jac(solve, (0, 1, 2, 3))(*args)]
    assert_allclose(found, [[0, 0, 0, 0], [1, 0, 0, 1], [0, 0, 1, 0], [0, 1, 0, 0]], atol=1e-7)


def test_every_number_of_a_solution_has_its_derivative():
    def numbers(p):
        end = ab.minimize(
            lambda x: np.sum(np.cosh(x - p)),
            np.zeros(3),
            constr=lambda x: [x[0] * p[0] + x[1] ** 2, x[0] - x[1]],
            bounds=(None, [None, None, p[1] / 4]),
            constr_bounds=([None, -9], [0.5, 9]),
            options=TIGHT | {"tol": 1e-10},
        )
        return np.hstack([end.x, end.fun, end.constr, end.lam_g, end.lam_x])

    assert_allclose(ab.jac(numbers)(point(3)), difference(numbers, point(3)), atol=1e-6)


def test_a_repeated_constraint_leaves_the_derivative_as_it_is():
    solve = ab.nlp_solver(distance, lambda x, p: [x.sum(), 2 * x.sum()])
    assert_allclose(ab.jac(solve, 3)(np.zeros(3), 0, 0, point(3)), np.eye(3) - 1 / 3, atol=1e-7)


@pytest.mark.parametrize("count", [2, 20])
def test_a_batch_of_solves_and_of_their_gradients(count, method):
    solve, batch = onto_sphere(method), point((count, 3))
    norms = np.linalg.norm(batch, axis=1, keepdims=True)
    assert_allclose(ab.vmap(solve)(batch), batch / norms, atol=1e-9)
    found = ab.vmap(ab.grad(lambda p: solve(p)[0]))(batch)
    assert_allclose(found, ab.vmap(ab.grad(lambda p: p[0] / np.sqrt(p @ p)))(batch), atol=1e-8)


@pytest.mark.parametrize("count", [2, 20])
def test_a_failure_raises_with_its_instance_or_is_told_by_success(count):
    squares = np.where(np.arange(count) == 1, -1.0, 1.0)
    with pytest.raises(ab.SolverError, match=r"infeasible.*instance \[1\]"):
        ab.vmap(onto_sphere(), (None, 0))(point(2), squares)

    def solve(square):
        return ab.minimize(np.sum, np.ones(2), constr=lambda x: x @ x - square)

    assert (ab.vmap(solve)(squares).success == (squares > 0)).all()
    with pytest.raises(ab.SolverError, match="failed.*no derivative"):
        ab.grad(lambda square: solve(square).fun)(-1.0)


def test_closed_loop_control_with_warm_starts_runs_in_a_scan(method):
    def cost(u, x):
        return np.sum((x + np.cumsum(u)) ** 2) + np.sum(u**2)

    problem = ab.Problem(cost, np.zeros(5), (0.0,))
    more = {"bounds": (-1, 1), "method": method}

    def advance(carry, _):
        x, last = carry
        end = problem.solve(args=(x,), warm_start=last, **more)
        return (x + end.x[0], end), x

    def fly(x):
        return ab.scan(advance, (x, problem.solve(args=(x,), **more)), length=6)[1]

    x, expected = 3.3, []
    for _ in range(6):
        expected.append(x)
        x += problem.solve(args=(x,), **more).x[0]
    assert_allclose(ab.compile(fly)(3.3), expected, atol=1e-6)
    assert_allclose(ab.jac(fly)(3.3), difference(ab.compile(fly), 3.3, 1e-3), atol=1e-4)


def test_a_solve_nests_in_another(method):
    inner = onto_sphere(method)
    end = ab.minimize(lambda a: -inner(np.stack([a, 1 + a * a]))[0], 0.5, method=method)
    assert_allclose(end.x, 1, atol=1e-6)


def test_static_and_keyword_arguments_and_names():
    def objective(x, p, power=2):
        return sum((x - p) ** 2 for _ in range(power))

    solve = ab.nlp_solver(objective, static_argnames="power", name="nearest")
    assert (solve.name, solve.arg_names) == ("nearest", ["x0", "p", "power"])
    assert_allclose([solve(0, 2.0, 3), solve(0, p=4.0, power=1)], [2, 4])
