"""A run finds the switches of its right-hand side. Each expected value is a closed form."""

import contextlib
import math

import arbelos as ab
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from test_ode import METHODS, STIFF, TIGHT
from test_ode_derivatives import assert_same_derivatives

BOTH = ["bdf", "tsit45"]
STARTS = np.linspace(3, 90, 300)


def summed(t):
    return ab.scan(lambda sum, at: (sum + (t > at) * (t < at + 0.01), None), 0.0, STARTS[:20])[0]


def wrapped(t):
    while t >= 10:
        t -= 10
    return 100.0 * (t < 0.001)


def searched(t):
    k = 0
    while k < len(STARTS) and ab.array(STARTS)[k] + 0.01 < t:
        k += 1
    return (k == 150) * (t > STARTS[150]) * 100.0


def converged(t):
    y = 1.0 + 0 * t
    while abs(y**3 + y - (goal := 10.0 * ((t > 40) & (t < 40.5)))) > 1e-13:
        y -= (y**3 + y - goal) / (3 * y * y + 1)
    return y


def counted(t):
    total = 0.0
    for k in range(3 + int(t > -1)):
        total += 25.0 * ((t > 10 * k + 5) & (t < 10 * k + 5.01))
    return total


def with_rule(func):
    return ab.custom_jvp(func, lambda primals, _: (func(*primals), 0 * func(*primals)))


def gate(t):
    return 20.0 * ((t > 40) & (t < 40.05))


PULSES_OF_UNIT_AREA = {
    "while": wrapped,
    "search": searched,
    "Newton's loop": converged,
    "traced range": counted,
    "custom_jvp": with_rule(gate),
    "custom_jvp of arrays": lambda t: with_rule(gate)(t + STARTS / 9).mean(),
    "root": lambda t: ab.root(lambda y: y**3 - y**2 * gate(t) + y - gate(t), 1.0),
    "root of a table": lambda t: ab.root(
        lambda y: y - np.interp(t, np.arange(951) / 10, 10.0 * (np.arange(951) == 700)), 1.0
    ),
    "minimize": lambda t: ab.minimize(lambda y: (y - gate(t)) ** 2, 0.0).x,
    "Problem": lambda t: (
        ab.Problem(lambda y, t: (y - gate(t)) ** 2, 0.0, (0.0,)).solve(args=(t,)).x
    ),
    "odeint": lambda t: ab.odeint(lambda s, y: gate(t), (0, 1), 0.0),
    "where": lambda t: np.where((t > 40) & (t < 40.05), 20.0, 0.0),
    "cond": lambda t: ab.cond(t > 40, lambda: 20.0 * (t <= 40.05), lambda: 0.0),
    "interp": lambda t: np.interp(t, [0, 60, 60.1, 60.2, 95], [0, 0, 10, 0, 0]),
    "long table": lambda t: np.interp(t, np.arange(951) / 10, 10.0 * (np.arange(951) == 700)),
    "remainder": lambda t: np.where(t % 10 < 1, 0.1, 0.0),
    "negative remainder": lambda t: np.where((t - 50) % 10 < 0.01, 10.0, 0.0),
    "floor": lambda t: 100.0 * (np.floor(100 * t - 5000) == 7) * (abs(t - 50) < 1),
    "index": lambda t: ab.compile(lambda u: u[t.astype(int)])(np.eye(96)[33]),
    "maximum": lambda t: 100 * np.maximum(0, 1 - 100 * abs(t - 77)),
    "parabola": lambda t: 500.0 * ((t - 40) ** 2 < 1e-6),
    "sine": lambda t: (np.sin(t) > np.cos(0.01)) / 0.3,
    "copysign": lambda t: 5 * (np.copysign(1, t - 9) - np.copysign(1, t - 9.1)),
    "signbit": lambda t: 20.0 * (np.signbit(40 - t) & np.signbit(t - 40.05)),
    "many": lambda t: np.sum((t > STARTS) & (t < STARTS + 0.01)) / 3,
    "loop": lambda t: 5 * summed(t),
}


@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("name", PULSES_OF_UNIT_AREA)
def test_a_short_pulse_is_not_stepped_over(name, method):
    solve = ab.integrator(lambda t, x: PULSES_OF_UNIT_AREA[name](t), method, **TIGHT)
    assert_allclose([solve(0.0, (0.0, 95.0)), -solve(0.0, (95.0, 0.0))], 1, rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_pulse_in_the_state_and_a_late_jump_are_crossed(method):
    def bump(t, x):
        return np.stack([1.0, 100.0 * (abs(x[0] - 40) < 0.005)])

    def heater(t, x):
        return np.where(t < 1e9, 0.0, 500.0) - x

    assert_allclose(ab.odeint(bump, (0, 95), np.zeros(2), method), [95, 1], rtol=1e-6)
    found = ab.odeint(heater, (0, 1e9 + 1), 0.0, method, **TIGHT)
    assert_allclose(found, 500 * (1 - 1 / np.e), rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_state_passes_a_threshold_or_rests_on_it(method):
    times = np.linspace(0, 3, 7)
    found = ab.odeint(lambda t, x: 1.0 * (x < 1) + 3.0 * (x > 1), (0, 3), 0.0, method, times)
    assert_allclose(found, np.maximum(times, 3 * times - 2), atol=1e-9)
    found = ab.odeint(lambda t, x: np.where(x < 1, 1.0, 0.0), (0, 3), 0.0, method, times)
    assert_allclose(found, np.minimum(times, 1), atol=1e-9)


@pytest.mark.parametrize("method", BOTH)
def test_a_piece_need_not_be_defined_beyond_its_switch(method):
    def level(x0, outflow):
        return ab.odeint(lambda t, x: -outflow(x), (0, 3), x0, method, np.array([1.0, 3]), **TIGHT)

    for outflow in lambda x: np.sqrt(np.maximum(x, 0)), lambda x: np.where(x > 0, x**0.5, 0):
        assert_allclose(level(1.0, outflow), [0.25, 0], atol=1e-6)
    assert_allclose(ab.jac(lambda x0: level(x0, outflow))(1.0), [0.5, 0], atol=1e-4)


@pytest.mark.parametrize("method", STIFF)
def test_an_algebraic_variable_jumps_or_decides_a_switch(method):
    def valve(t, x):
        return np.stack([x[1], np.where(t < 1, 1.0, 3.0) - x[1]])

    def diode(t, x):
        return np.stack([np.maximum(x[1], 0), np.sin(t) - x[1] - np.maximum(x[1], 0)])

    more = {"method": method, "mass": np.array([1.0, 0]), **TIGHT}
    found = ab.odeint(valve, (0, 2), np.zeros(2), t_eval=[0.5, 1, 2], **more)
    assert_allclose(found, [[0.5, 1, 4], [1, 3, 3]], rtol=1e-6)
    for rtol in 1e-5, 1e-7, 1e-9:
        found = ab.odeint(diode, (0, 13.5 * np.pi), np.zeros(2), **more | {"rtol": rtol})
        assert_allclose(found, [7, -1], rtol=1e-3)


@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("n", [1, 12])
def test_two_orders_of_derivatives_across_switches(method, n):
    def solved(z):
        x0, rates = np.split(z[1:], 2)
        func = lambda t, x: np.where(x < 1, rates, 3.0) * x * (t < z[0])  # noqa: E731
        return ab.odeint(func, (0, 3), x0, method, **TIGHT)

    def exact(z):
        x0, rates = np.split(z[1:], 2)
        return np.exp(3 * (z[0] + np.log(x0) / rates)) / 10

    z = np.concatenate([[1.0], np.linspace(0.5, 0.6, n), np.linspace(0.9, 0.8, n)])
    assert_same_derivatives(lambda z: solved(z) / 10, exact, z, atol=1e-4)


@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("n", [2, 300])
def test_switches_at_one_moment_each_have_their_own_derivative(method, n):
    def total(x0):
        func = lambda t, x: np.where(x < 1, 1.0, 3.0)  # noqa: E731
        return np.arange(n) @ ab.odeint(func, (0, 2), x0, method, **TIGHT)

    assert_allclose(ab.grad(total)(np.full(n, 0.25)), 3 * np.arange(n), atol=1e-6)


@pytest.mark.parametrize("method", BOTH)
def test_the_value_on_a_threshold_is_in_no_derivative(method):
    def end(x0, rate):
        return ab.odeint(lambda t, x: rate(x), (0, 2), x0, method, **TIGHT)

    assert_allclose(ab.grad(lambda x0: end(x0, lambda x: 1 + np.heaviside(x - 1, 9)))(0.25), 2)
    bend = ab.grad(ab.grad(lambda x0: end(x0, lambda x: np.maximum(x, 1))))
    assert_allclose(bend(0.25), np.exp(1.25), rtol=1e-5)


@pytest.mark.parametrize("n", [1, 30])
def test_a_jump_of_an_algebraic_variable_has_a_derivative(n):
    def total(stops):
        def valves(t, x):
            return np.stack([x[1], np.sum(t < stops) * x[0] / n - x[1]])

        return ab.odeint(valves, (0, 3), np.ones(2), mass=np.array([2.0, 0]), **TIGHT)[0]

    stops = np.linspace(1, 2, n)
    assert_allclose(ab.grad(total)(stops), np.exp(stops.mean() / 2) / 2 / n, rtol=1e-5)


@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("is_open", [np.less, np.less_equal])
def test_a_switch_where_two_runs_meet_counts_once(method, is_open):
    run = ab.integrator(lambda t, x, stop: 1.0 * is_open(t, stop), method)
    both = ab.value_and_grad(lambda stop: run(run(0.0, (0, 1), stop), (1, 2), stop))
    assert_allclose(both(1.0), [1, 1])


@pytest.mark.parametrize("method", BOTH)
def test_an_event_on_the_threshold_of_a_switch_fires(method):
    def end(x0):
        kick = ab.Event(lambda t, x: x - 1, 1, lambda t, x: x + 10)
        return ab.odeint(lambda t, x: np.where(x < 1, 1.0, 3.0), (0, 2), x0, method, events=[kick])

    both = ab.value_and_grad(end)
    for x0 in np.linspace(0.1, 0.9, 9):
        assert_allclose(both(x0), [14 + 3 * x0, 3])


@pytest.mark.parametrize("method", METHODS)
def test_a_sliding_mode_is_named_with_its_time(method):
    with pytest.raises(ab.SolverError, match=r"t = (1\.99|2\.0).*sliding mode"):
        ab.odeint(lambda t, x: 0.5 - np.sign(x), (0, 3), 1.0, method)


@pytest.mark.parametrize("method", BOTH)
def test_corners_in_rounding_error_and_in_a_large_grid_do_not_stall_a_run(method):
    def mixing(t, x):
        flow = np.cos(t) * x[0]
        return np.stack([flow, -flow + np.maximum(x.sum() - 1, 0)])

    def upwind(t, u):
        behind = 20 * np.diff(u, prepend=u[-1])
        return -np.maximum(u, 0) * behind - np.minimum(u, 0) * np.roll(behind, -1)

    found = ab.odeint(mixing, (0, 9), np.array([0.3, 0.7]), method, **TIGHT)
    assert_allclose(found[0], 0.3 * np.exp(np.sin(9)), rtol=1e-6)
    u0 = np.cos(np.arange(1000)) + 0.3
    found = ab.odeint(upwind, (0, 0.5), u0, method, rtol=1e-6, max_num_steps=5000)
    step = ab.discretize(upwind, 0.5, n_steps=2000)
    assert_allclose(found, step(0.0, u0), atol=1e-3)


@pytest.mark.parametrize("method", BOTH)
def test_a_python_branch_is_a_switch_that_guards_its_domain(method):
    def tank(t, h):
        if h > 0:
            return -math.sqrt(h) - (1.0 if math.log(h) > -99 else 0.0)
        return 0.0

    def stacked(t, x):
        level, total = x[0], 0.0
        while level > 0:
            total += math.sqrt(level)
            level -= 1
        return np.stack([-1.0, total])

    assert_allclose(ab.odeint(tank, (0, 3), 1.0, method, **TIGHT), 0, atol=1e-9)
    found = ab.odeint(stacked, (0, 3), np.array([2.5, 0]), method, **TIGHT)
    assert_allclose(found[1], np.sum(np.array([0.5, 1.5, 2.5]) ** 1.5) / 1.5, rtol=1e-6)


def halved(x):
    while x > 1:
        x /= 2
    return x


@pytest.mark.parametrize("method", BOTH)
def test_a_switch_in_a_loop_a_solver_or_a_custom_function_has_its_jump_term(method):
    def steps(x):
        k = 1.0
        while k < x:
            k += 2.0
        return k

    def rate(x):
        return np.where(x < 1, 1.0, 3.0)

    def slope(rate, span):
        return ab.grad(lambda x0: ab.odeint(lambda t, x: rate(x), span, x0, method, **TIGHT))(0.75)

    for each in steps, with_rule(rate), lambda x: ab.root(lambda y: y - rate(x), 0.0):
        assert_allclose(slope(each, (0, 0.5)), 3, rtol=1e-6)
    assert_allclose(slope(halved, (0, 1)), np.sqrt(0.75 * np.e) / 1.5, rtol=1e-6)


@pytest.mark.parametrize("method", BOTH)
def test_a_loop_that_converges_is_no_source_of_switches(method):
    def kepler(t):
        angle, step = t, 1.0
        while abs(step) > 1e-14:
            step = (angle - 0.3 * np.sin(angle) - t) / (1 - 0.3 * np.cos(angle))
            angle -= step
        return angle

    def bisected(t):
        low, high = 0.0, 7.0
        while high - low > 1e-13:
            middle = (low + high) / 2
            low, high = (middle, high) if middle - 0.3 * np.sin(middle) < t else (low, middle)
        return low

    for angle in kepler, bisected:
        solve = ab.integrator(lambda t, x, f=angle: f(t), method, max_num_steps=1000, **TIGHT)
        assert_allclose(solve(0.0, (0, np.pi)), np.pi**2 / 2 + 0.6, rtol=1e-6)


@pytest.mark.parametrize("method", BOTH)
def test_a_loop_with_more_switches_than_can_be_followed_is_named(method):
    with pytest.raises(ab.Error, match="more than 1024.* iterations"):
        ab.odeint(lambda t, x: wrapped(t), (2e4, 2e4 + 95), 0.0, method)


def test_a_batch_with_switches_gives_the_bits_of_single_runs():
    def func(t, x, stop):
        return np.where(t < stop, 1.0, -abs(x - 0.5))

    solve = ab.integrator(func, "tsit45", t_eval=np.linspace(0, 2, 5))
    stops = np.linspace(0.1, 2.5, 37)
    assert_array_equal(ab.vmap(solve, (None, 0))(0.0, stops), [solve(0.0, each) for each in stops])


def test_a_file_keeps_the_switches_and_their_derivatives(tmp_path):
    filled = ab.compile(lambda stop: ab.odeint(lambda t, x: (t > 40) & (t < stop), (0, 95), 0.0))
    ab.save(filled, tmp_path / "filled.arb", 40.5)
    assert_allclose(ab.value_and_grad(ab.load(tmp_path / "filled.arb"))(40.25), [0.25, 1])


def test_smooth_functions_that_compare_inside_add_no_switch():
    def loops(func):
        return str(ab.integrator(lambda t, x: func(x), "tsit45").lower(1.0, (0, 1))).count("while")

    smooth = [scipy.special.expit, lambda x: np.logaddexp(x, 0), lambda x: x * np.isfinite(x)]
    smooth += [lambda x: np.tanh(x / 1e-4), lambda x: np.arctan(3 * x)]
    smooth += [lambda x: x / np.sqrt(1 + x * x)]
    smooth += [np.sinc, scipy.special.gamma, lambda x: np.linalg.det(np.eye(2) + x)]
    assert {loops(func) for func in smooth} == {loops(np.sin)} != {loops(np.abs)}


@pytest.mark.parametrize("method", BOTH)
def test_a_limiter_does_not_stall_ahead_of_a_front(method):
    def advection(t, u, *_):
        behind = u - np.roll(u, 1)
        ahead = np.roll(behind, -1)
        slope = (np.sign(behind) + np.sign(ahead)) / 2 * np.minimum(abs(behind), abs(ahead))
        faces = u + slope / 2
        return -50 * (faces - np.roll(faces, 1))

    u0 = 1.0 * (abs(np.arange(50) - 25) < 10)
    found = ab.odeint(advection, (0, 0.3), u0, method, atol=1e-8, rtol=1e-6, max_num_steps=3000)
    assert_allclose(found, ab.discretize(advection, 0.3, n_steps=2000)(0.0, u0), atol=1e-3)


@pytest.mark.parametrize("method", BOTH)
def test_many_switches_that_mask_each_other_keep_their_pulses(method):
    speeds = np.linspace(1, 2, 40)

    def firing(t, x):
        phases = x[1:] % 1
        return np.append(1e3 * np.sum((phases > 0.5) & (phases < 0.501)), speeds)

    found = ab.odeint(firing, (0, 10), np.zeros(41), method)
    assert_allclose(found[0], np.sum(np.floor(10 * speeds + 0.5) / speeds), rtol=1e-3)


# Each is above a half on an interval of the length beside it.
BUMPS = {
    "Lorentzian": (lambda d: 1 / (1 + d**2), 2),
    "Gaussian": (lambda d: np.exp(-(d**2)), 2 * np.sqrt(np.log(2))),
    "tanh window": (lambda d: (np.tanh(20 * (d + 1)) - np.tanh(20 * (d - 1))) / 2, 2),
    "sech": (lambda d: 1 / np.cosh(d), 2 * np.arccosh(2)),
    "power": (lambda d: (1 + d * d) ** -2.5, 2 * np.sqrt(2**0.4 - 1)),
    "cone": (lambda d: 1 - np.hypot(d, 0.3), 0.8),
    "array": (lambda d: np.exp(-((d + np.zeros(300)) ** 2)).mean(), 2 * np.sqrt(np.log(2))),
}


@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("name", BUMPS)
def test_a_bump_behind_a_comparison_is_not_stepped_over(name, method):
    bump, length = BUMPS[name]

    def func(t, x, middle):
        return np.stack([1.0, bump(t - middle) > 0.5, bump(x[0] - 1000 + middle) > 0.5])

    solve = ab.integrator(func, method, **TIGHT)
    for middle in np.linspace(7, 990, 23):
        assert_allclose(solve(np.zeros(3), (0, 1000), middle)[1:], length, rtol=1e-6)


def slope_in_first_of(n, rate, span, x0, p, method, **tolerances):
    """With many parameters, the gradient is an adjoint run."""

    def end(ps):
        return ab.odeint(lambda t, x: rate(t, x, ps.sum()), span, x0, method, **tolerances)

    return ab.grad(end)(np.eye(n)[0] * p)[0]


SIGNS = {
    "tanh": lambda v: np.tanh(v / 1e-4),
    "thin tanh": lambda v: np.tanh(1e8 * v),
    "erf": lambda v: scipy.special.erf(1e5 * v),
    "arctan": lambda v: np.arctan(1e6 * v) * 2 / np.pi,
    "logistic": lambda v: 2 / (1 + np.exp(-v / 1e-5)) - 1,
    "expit": lambda v: 2 * scipy.special.expit(1e5 * v) - 1,
    "root": lambda v: v / np.sqrt(v * v + 1e-12),
    "abs": lambda v: v / (abs(v) + 1e-9),
    "guarded abs": lambda v: v / (abs(v) + 1e-30),
    "norm": lambda v: v / np.linalg.norm(np.stack([v, 0 * v])),
    "root of a square": lambda v: v / np.sqrt(v * v),
}


@pytest.mark.parametrize("n", [1, 30])
@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("name", SIGNS)
def test_friction_has_its_jump_term_however_the_sign_is_written(name, method, n):
    # The end is at (p - 1) p / (p + 1).
    rate = lambda t, x, p: p - SIGNS[name](x)  # noqa: E731
    found = slope_in_first_of(n, rate, (0, 1), -1.0, 3.0, method, rtol=1e-6, atol=1e-6)
    assert_allclose(found, 0.875, rtol=1e-3)


@pytest.mark.parametrize("method", BOTH)
def test_a_layer_near_the_rounding_of_the_time_gives_its_slope_or_an_error(method):
    def slope(n):
        rate = lambda t, x, p: p - x / (abs(x) + 1e-14)  # noqa: E731
        return slope_in_first_of(n, rate, (0, 1), -1.0, 3.0, method, rtol=1e-6, atol=1e-6)

    assert_allclose(slope(1), 0.875, rtol=1e-3)
    with pytest.raises(ab.SolverError, match=r"t = 0\.2.*too thin"):
        slope(30)


@pytest.mark.parametrize("method", METHODS)
def test_a_body_sticks_in_a_layer(method):
    def end(push):
        return ab.odeint(lambda t, v: push - np.tanh(v / 1e-3), (0, 3), -1.0, method, **TIGHT)

    for push in 0.0, 0.3:
        wanted = np.array([np.arctanh(push), 1 / (1 - push**2)]) * 1e-3
        assert_allclose(ab.value_and_grad(end)(push), wanted, atol=1e-7)


# Each jumps where `d` is zero. Beside it is what it gains from -0.7 to 1.3.
JUMPS = {
    "ramp": (lambda d: np.maximum(d, 0) ** 2 > 0, 1),
    "cube": (lambda d: d**3 > 0, 1),
    "cube root": (lambda d: np.cbrt(d) > 0, 1),
    "root": (lambda d: np.sqrt(d) > 0, 1),
    "quotient": (lambda d: d / abs(d), 2),
    "sine": (lambda d: np.sin(d) / abs(d), np.sin(1.3) / 1.3 + np.sin(0.7) / 0.7),
    "pole": (lambda d: np.arctan(1 / d), np.arctan(1 / 1.3) + np.arctan(1 / 0.7)),
    "tangent": (lambda d: np.arctan(np.tan(d + np.pi / 2)), 2 - np.pi),
    "mask": (lambda d: np.nan_to_num(1 + np.sqrt(d)), 1 + np.sqrt(1.3)),
}


@pytest.mark.parametrize("n", [1, 30])
@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("name", JUMPS)
def test_a_jump_has_its_term_whatever_the_shape_of_its_level(name, method, n):
    func, rise = JUMPS[name]
    rate = lambda t, x, p: 1.0 * func(t - p)  # noqa: E731
    found = slope_in_first_of(n, rate, (0, 2), 0.0, 0.7, method, rtol=1e-7, atol=1e-7)
    assert_allclose(found, -rise, rtol=1e-4)


@pytest.mark.parametrize("method", BOTH)
def test_a_state_at_rest_on_a_smooth_kink_has_its_sensitivity(method):
    for law in lambda x: np.sign(x) * np.tanh(abs(x)), lambda x: np.copysign(np.log1p(abs(x)), x):
        solve = ab.integrator(lambda t, x, law=law: -law(x), method, **TIGHT)
        assert_allclose(ab.grad(solve)(0.0, (0, 1)), np.exp(-1), rtol=1e-6)


@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("name", ["ramp", "cube", "cube root", "root"])
def test_a_level_that_is_flat_or_steep_at_zero_gives_second_derivatives(name, method):
    def end(p):
        func = lambda t, x: 1 + 2.0 * JUMPS[name][0](x - p * p)  # noqa: E731
        return ab.odeint(func, (0, 2), 0.0, method, **TIGHT)

    assert_allclose(ab.grad(ab.grad(end))(0.7), -4, rtol=1e-6)


@pytest.mark.parametrize("method", BOTH)
def test_the_layers_of_a_large_array_are_resolved(method):
    def total(p):
        x0 = -np.resize([1.0, 0.5], 300)
        func = lambda t, x: p - np.tanh(x / 1e-5)  # noqa: E731
        return ab.odeint(func, (0, 1), x0, method, rtol=1e-6, atol=1e-6).mean()

    assert_allclose(ab.grad(total)(3.0), 1 - 0.75 / 8, rtol=1e-3)


TRACED_SIGNS = {
    "width": lambda v, w: np.tanh(v / w),
    "gain": lambda v, w: np.tanh((1 / w) * v),
    "two terms": lambda v, w: np.tanh(v / w + np.sin(v) / w),
    "erf": lambda v, w: scipy.special.erf(v / (np.sqrt(2) * w)),
    "arctan": lambda v, w: np.arctan(10 * v / w) * 2 / np.pi,
    "logistic": lambda v, w: 2 / (1 + np.exp(-v / w)) - 1,
    "root": lambda v, w: v / np.sqrt(v**2 + w**2),
    "hypot": lambda v, w: v / np.hypot(v, w),
    "root of no width": lambda v, w: v / np.sqrt(v**2 + 0 * w),
    "narrowed on the way": lambda v, w: np.tanh(v / np.where(v > -0.5, w, 0.03)),
}


@pytest.mark.parametrize("n", [1, 30])
@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("name", TRACED_SIGNS)
def test_a_layer_of_traced_width_is_resolved(name, method, n):
    @ab.compile
    def slope(w):
        rate = lambda t, x, p: p - TRACED_SIGNS[name](x, w)  # noqa: E731
        return slope_in_first_of(n, rate, (0, 1), -1.0, 3.0, method, rtol=1e-6, atol=1e-6)

    assert_allclose(slope(np.array(1e-5)), 0.875, rtol=1e-3)


@pytest.mark.parametrize("n", [1, 30])
@pytest.mark.parametrize("method", BOTH)
def test_one_batch_has_wide_layers_and_thin_ones(method, n):
    def slope(w):
        # The hyperbolic sine of `x / w` grows as `exp(p t)`, and then `x` as `w p t`.
        rate = lambda t, x, p: p * w * np.tanh(x / w)  # noqa: E731
        return slope_in_first_of(n, rate, (0, 1), w, 2.0, method, **TIGHT)

    widths, end = np.array([3.0, 1e-2, 0.5]), np.sinh(1) * np.exp(2)
    assert_allclose(ab.vmap(slope)(widths), widths * end / np.hypot(1, end), rtol=1e-5)


DIRECTIONS = {
    "norm": lambda v: v / np.linalg.norm(v),
    "hypot": lambda v: v / np.hypot(v[0], v[1]),
    "rounded": lambda v: v / np.sqrt(v @ v + 1e-14),
    "guarded": lambda v: v / (np.linalg.norm(v) + 1e-8),
    "tanh": lambda v: np.tanh(np.linalg.norm(v) / 1e-7) * v / np.linalg.norm(v),
}


@pytest.mark.parametrize("n", [1, 30])
@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("line", [(0.0, 1.0), (0.6, -0.8)])
@pytest.mark.parametrize("name", DIRECTIONS)
def test_planar_friction_through_rest_gives_its_slope_or_an_error(name, line, method, n):
    line = np.array(line)

    def end(ps):
        rate = lambda t, v: ps.sum() * line - DIRECTIONS[name](v)  # noqa: E731
        return ab.odeint(rate, (0, 1), -line, method, rtol=1e-6, atol=1e-6) @ line

    assert_allclose(end(np.array([3.0])), 1.5, rtol=1e-3)
    if line.all() and name in ("norm", "hypot"):
        with pytest.raises(ab.SolverError, match=r"t = 0\.2"):
            ab.grad(end)(np.eye(n)[0] * 3)
    else:
        assert_allclose(ab.grad(end)(np.eye(n)[0] * 3)[0], 0.875, rtol=1e-3)


@pytest.mark.parametrize("method", BOTH)
def test_no_line_through_rest_in_space_gives_a_wrong_slope(method):
    def end(p, line):
        rate = lambda t, v: p * line - v / np.linalg.norm(v)  # noqa: E731
        return ab.odeint(rate, (0, 1), -line, method, rtol=1e-6, atol=1e-6) @ line

    slope = ab.compile(ab.grad(end))
    for line in np.random.default_rng(1).normal(size=(200, 3)):
        with contextlib.suppress(ab.SolverError):
            assert_allclose(slope(3.0, line / np.linalg.norm(line)), 0.875, rtol=1e-3)


@pytest.mark.parametrize("method", BOTH)
def test_a_direction_that_turns_steadily_keeps_its_derivative(method):
    def end(speed):
        rate = lambda t, v: speed * np.stack([-v[1], v[0]]) / np.linalg.norm(v)  # noqa: E731
        return ab.odeint(rate, (0, 10), np.array([2.0, 0]), method, **TIGHT)[1]

    assert_allclose(ab.grad(end)(3.0), 10 * np.cos(15), rtol=1e-5)


FLAT = {
    "factor": lambda d, p: p * d**3,
    "sum": lambda d, p: d**3 * np.exp(d + p) + d**5,
    "ramp": lambda d, p: p * np.maximum(d, 0) ** 2,
}


@pytest.mark.parametrize("method", BOTH)
@pytest.mark.parametrize("name", FLAT)
def test_a_flat_level_that_is_no_plain_power_gives_second_derivatives(name, method):
    def end(p):
        func = lambda t, x: np.where(FLAT[name](t - p * p, p) > 0, t, 0.0)  # noqa: E731
        return ab.odeint(func, (0, 2), 0.0, method, **TIGHT)

    # The end is at 2 - p⁴ / 2.
    assert_allclose(ab.grad(ab.grad(end))(0.7), -6 * 0.7**2, rtol=1e-5)
