"""Derivatives through an integration are those of its closed form."""

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import difference
from test_ode import TIGHT, ball, floor


def pack(n):
    """The first time, two output times, the initial state and the rates."""
    rng = np.random.default_rng(0)
    return np.concatenate([[0.2, 0.7, 1.3], rng.uniform(0.2, 0.8, n), rng.uniform(0.5, 1.5, n)])


def assert_same_derivatives(solved, exact, z, atol=1e-5):
    def total(func):
        return lambda z: np.sum(np.sin(func(z)))

    v = np.cos(np.arange(len(z)))
    for transform, args in [
        (ab.compile, (z,)),
        (ab.jvp, (z, 1e-12 * v)),
        (lambda func: ab.grad(total(func)), (z,)),
        (lambda func: ab.jvp(ab.grad(total(func))), (z, v)),
        (lambda func: ab.vjp(ab.grad(total(func))), (z, v)),
        (lambda func: ab.jvp(lambda z: ab.jvp(func)(z, v)), (z, v)),
    ]:
        expected = transform(exact)(*args)
        assert_allclose(transform(solved)(*args), expected, atol=atol * np.abs(expected).max())


def logistic(z):
    x0, rates = np.split(z[3:], 2)
    return 1 / (1 + (1 / x0[:, None] - 1) * np.exp(-np.outer(rates, z[1:3] ** 2 - z[0] ** 2)))


@pytest.mark.parametrize("method", ["bdf", "tsit45", "esdirk34"])
@pytest.mark.parametrize("n", [1, 20, 300])
def test_two_orders_in_the_state_the_parameters_and_every_time(method, n):
    def solved(z):
        x0, rates = np.split(z[3:], 2)
        func = lambda t, x: 2 * t * rates * x * (1 - x)  # noqa: E731
        return ab.odeint(func, (z[0], z[2]), x0, method, z[1:3], **TIGHT)

    assert_same_derivatives(solved, logistic, pack(n))


@pytest.mark.parametrize("n", [1, 20])
def test_the_same_with_algebraic_variables(n):
    def solved(z):
        x0, rates = np.split(z[3:], 2)

        def func(t, state):
            x, y = np.split(state, 2)
            return np.concatenate([6 * y, np.sinh(y) - np.sinh(t * rates * x * (1 - x))])

        start, mass = np.concatenate([x0, x0]), np.repeat([3.0, 0], n)
        return ab.odeint(func, (z[0], z[2]), start, t_eval=z[1:3], mass=mass, **TIGHT)

    def exact(z):
        x = logistic(z)
        return np.concatenate([x, z[1:3] * z[3 + n :, None] * x * (1 - x)])

    assert_same_derivatives(solved, exact, pack(n))


@pytest.mark.parametrize("method", ["bdf", "tsit45"])
def test_across_a_bounce_and_a_stop(method):
    def solved(z):
        events = [floor(-1), ab.Event(lambda t, x, e: x[1] + 0.5 - 1e3 * (t < 0.6), -1)]
        start, times = np.stack([z[0], 0]), np.stack([z[2], 2.0])
        return ab.odeint(ball, (0, 2), start, method, times, args=(z[1],), events=events, **TIGHT)

    def exact(z):
        speed, since = z[1] * np.sqrt(2 * 9.81 * z[0]), z[2] - np.sqrt(2 * z[0] / 9.81)
        since = np.stack([since, (speed + 0.5) / 9.81])
        return np.stack([speed * since - 9.81 / 2 * since**2, speed - 9.81 * since])

    assert_same_derivatives(solved, exact, np.array([1.0, 0.8, 0.7]))


@pytest.mark.parametrize("method", ["bdf", "tsit45"])
@pytest.mark.parametrize("count", [1, 40])
def test_a_state_at_rest_does_not_hide_a_sensitivity_that_moves(method, count):
    rates = np.linspace(20, 30, count)

    def end(p):
        return ab.odeint(lambda t, x: p @ np.sin(rates * t), (0, 3), 0.0, method, **TIGHT)

    assert_allclose(ab.grad(end)(np.zeros(count)), (1 - np.cos(3 * rates)) / rates, atol=1e-6)


def test_many_parameters_take_one_adjoint_run_and_few_none():
    def text(count):
        end = ab.grad(lambda p: ab.odeint(lambda t, x: -x * p.sum(), (0, 1), 1.0))
        return str(end.lower(np.ones(count)))

    assert (text(3).count("ode_adjoint"), text(100).count("ode_adjoint")) == (0, 1)


@pytest.mark.parametrize("count", [1, 40])
def test_a_run_on_the_side_not_taken_has_no_effect(count):
    def func(p):
        end = ab.odeint(lambda t, x: -x * np.sqrt(p).sum(), (0, 1), 1.0)
        return np.where(p[0] > 5, end, p.sum())

    assert_allclose(ab.grad(func)(np.ones(count)), 1)


def test_what_has_no_derivative_is_refused():
    with pytest.raises(ab.TraceError, match="mass matrix"):
        ab.grad(lambda m: ab.odeint(lambda t, x: -x, (0, 1), 1.0, mass=m))(2.0)
    events = [ab.Event(lambda t, x: x - 0.5)]
    with pytest.raises(ab.TraceError, match="across events"):
        ab.grad(lambda p: ab.odeint(lambda t, x: -p.sum(), (0, 1), 1.0, events=events))(
            np.ones(300)
        )


@pytest.mark.parametrize("method", ["bdf", "tsit45"])
@pytest.mark.parametrize("stages", [4, 12])
def test_single_and_multiple_shooting_find_the_same_controls(method, stages):
    def pendulum(t, x, u):
        return np.stack([x[1], u - np.sin(x[0])])

    flow, span = ab.integrator(pendulum, method, **TIGHT), (0, 2 / stages)

    def last(u):
        return ab.scan(lambda x, u: (flow(x, span, u), None), np.zeros(2), u)[0] - np.array([1, 0])

    def gaps(z):
        x, u = z
        ends = ab.vmap(flow, (0, None, 0))(x[:-1], span, u)
        return x[0], x[1:] - ends, x[-1] - np.array([1, 0])

    single = ab.minimize(lambda u: u @ u, np.zeros(stages), constr=last, options={"tol": 1e-6})
    start = np.zeros((stages + 1, 2)), np.zeros(stages)
    multiple = ab.minimize(lambda z: z[1] @ z[1], start, constr=gaps, options={"tol": 1e-6})
    assert single.success and multiple.success and max(single.nit, multiple.nit) < 9
    assert_allclose(single.x, multiple.x[1], atol=1e-5)


def test_a_root_nests_in_an_integration_in_a_fit():
    def end(p):
        def func(t, x):
            return -ab.root(lambda v: v + v**3 - p * x, 0.0)

        return ab.odeint(func, (0, 1), 1.0, **TIGHT)

    assert_allclose(ab.grad(end)(2.0), difference(ab.compile(end), 2.0, 1e-3), rtol=1e-4)
    assert_allclose(ab.optimize.least_squares(lambda p: end(p) - end(2.0), 1.0).x, 2, rtol=1e-6)


@pytest.mark.parametrize("method", ["bdf", "tsit45", "esdirk34"])
@pytest.mark.parametrize("count", [1, 40])
def test_a_tank_that_starts_empty_has_a_slope_in_its_inflows(method, count):
    def level(inflows):
        tank = lambda t, x: inflows.sum() - np.sqrt(x)  # noqa: E731
        return ab.odeint(tank, (0, 2 * np.log(2) - 1), 0.0, method, **TIGHT)

    assert_allclose(ab.grad(level)(np.full(count, 1 / count)), 1 - np.log(2), rtol=1e-4)
