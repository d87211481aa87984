"""Trajectories agree with closed forms and with SciPy's Radau, or the run fails loudly."""

from concurrent.futures import ThreadPoolExecutor

import arbelos as ab
import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

STIFF = ["bdf", "esdirk34", "tr_bdf2"]
METHODS = [*STIFF, "tsit45"]
TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def spring(t, x, rate=1.0):
    return np.stack([x[1], -(rate**2) * x[0]])


def robertson(t, x):
    slow, middle, fast = 0.04 * x[0], 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
    return np.stack([middle - slow, slow - middle - fast, fast])


def hires(t, x):
    a, b, c, d, e, f, g, h = x
    bound = 280 * f * h - 1.81 * g
    return np.stack(
        [
            -1.71 * a + 0.43 * b + 8.32 * c + 0.0007,
            1.71 * a - 8.75 * b,
            -10.03 * c + 0.43 * d + 0.035 * e,
            8.32 * b + 1.71 * c - 1.12 * d,
            -1.745 * e + 0.43 * (f + g),
            -280 * f * h + 0.69 * d + 1.71 * e - 0.43 * f + 0.69 * g,
            bound,
            -bound,
        ]
    )


def van_der_pol(t, x):
    return np.stack([x[1], 1000 * (1 - x[0] ** 2) * x[1] - x[0]])


def front(t, u):
    return np.diff(np.concatenate([u[:1], u, u[-1:]]), 2) * 1e-3 * len(u) ** 2 + 5 * u * (1 - u)


def radau(func, x0, times, **more):
    span, tolerances = (0, times[-1]), {"rtol": 1e-9, "atol": 1e-13}
    return scipy.integrate.solve_ivp(func, span, x0, "Radau", times, **tolerances, **more).y


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("span", [(0, 5), (3, -2), (1e6, 1e6 + 5), (1, 1)])
def test_a_spring_has_its_closed_form_forwards_and_backwards(method, span):
    times = np.linspace(*span, 23)[[0, 0, *range(23)]]
    phase = 2 * (times - span[0])
    expected = [np.cos(phase), -2 * np.sin(phase)]
    more = {"method": method, "args": (2,), **TIGHT}
    assert_allclose(
        ab.odeint(spring, span, np.array([1, 0]), t_eval=times, **more), expected, atol=2e-5
    )
    assert_allclose(
        ab.odeint(spring, span, np.array([1, 0]), **more), np.array(expected)[:, -1], atol=2e-5
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [1, 300])
def test_time_reaches_the_model_in_either_direction(method, n):
    solve = ab.integrator(lambda t, x: np.cos(t) * x, method, **TIGHT)
    for a, b in (1.0, 4.0), (4.0, 1.0):
        assert_allclose(solve(np.ones(n), (a, b)), np.exp(np.sin(b) - np.sin(a)), rtol=1e-5)


@pytest.mark.parametrize(
    ("func", "x0", "times"),
    [
        (robertson, [1, 0, 0], np.geomspace(1e-4, 1e8, 13)),
        (hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], [5, 100, 321.8122]),
        (van_der_pol, [2, 0], [500, 1000, 2000]),
    ],
)
def test_stiff_problems_agree_with_radau(func, x0, times):
    expected = radau(func, x0, times)
    for method in STIFF:
        found = ab.odeint(func, (0, times[-1]), np.array(x0), method, times, 1e-14, 1e-9)
        assert_allclose(found, expected, rtol=1e-4, atol=1e-11, err_msg=method)


@pytest.mark.parametrize("method", ["bdf", "esdirk34"])
def test_a_reaction_diffusion_front_of_2000_states_agrees_with_radau(method):
    u0, times = np.exp(-(np.linspace(0, 20, 2000) ** 2)), [1, 3]
    band = scipy.sparse.diags_array([1.0, 1, 1], offsets=[-1, 0, 1], shape=(2000, 2000))
    found = ab.odeint(front, (0, 3), u0, method, times, 1e-12, 1e-8)
    assert_allclose(found, radau(front, u0, times, jac_sparsity=band), atol=1e-5)


@pytest.mark.parametrize("method", STIFF)
@pytest.mark.parametrize(
    "mixing", [np.eye(5), np.eye(5) + np.random.default_rng(0).uniform(size=(5, 5))]
)
def test_a_pendulum_in_cartesian_coordinates_swings_as_its_angle_does(method, mixing):
    def cartesian(t, state):
        x, y, u, v, tension = state
        balance = u * u + v * v - tension * (x * x + y * y) - 9.81 * y
        return mixing @ np.stack([u, v, -tension * x, -tension * y - 9.81, balance])

    times, mass = np.linspace(0, 2, 9), mixing @ np.diag([1.0, 1, 1, 1, 0])
    start = np.array([np.sin(1), -np.cos(1), 0, 0, 77])
    found = ab.odeint(cartesian, (0, 2), start, method, times, **TIGHT, mass=mass)
    angle, rate = radau(lambda t, x: [x[1], -9.81 * np.sin(x[0])], [1, 0], times)
    expected = np.sin(angle), -np.cos(angle), rate**2 + 9.81 * np.cos(angle)
    assert_allclose(found[[0, 1, 4]], expected, atol=1e-4)


@pytest.mark.parametrize("form", [np.array, np.diag, scipy.sparse.diags_array])
@pytest.mark.parametrize("n", [2, 40])
def test_a_mass_may_be_a_diagonal_a_matrix_or_sparse(form, n):
    def func(t, x):
        return np.where(np.arange(n) % 2, np.roll(x, 1) ** 2 - x, -x)

    mass = np.tile([2.0, 0], n // 2)
    found = ab.odeint(func, (0, 2), np.ones(n), mass=form(mass), **TIGHT)
    assert_allclose(found, np.tile(np.exp([-1, -2]), n // 2), rtol=1e-6)
    traced = ab.compile(lambda mass: ab.odeint(func, (0, 2), np.ones(n), mass=mass, **TIGHT))
    assert_allclose(traced(mass), found, rtol=1e-6)


def ball(t, x, bounce=0.8):
    return np.stack([x[1], -9.81])


def floor(direction):
    return ab.Event(
        lambda t, x, *_: x[0], direction, lambda t, x, e=0.8: np.stack([x[0], -e * x[1]])
    )


def height(t):
    speed, t = np.sqrt(2 * 9.81), t + np.sqrt(2 / 9.81)
    while t > 2 * speed / 9.81:
        t, speed = t - 2 * speed / 9.81, 0.8 * speed
    return speed * t - 9.81 / 2 * t**2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("direction", [-1, 0])
def test_a_ball_bounces_and_never_falls_through(method, direction):
    times, start, events = np.linspace(0, 3.9, 200), np.array([1.0, 0]), [floor(direction)]
    found = ab.odeint(ball, (0, 4), start, method, times, **TIGHT, events=events)
    assert_allclose(found[0], [*map(height, times)], atol=1e-5)
    # The bounces have no end at t = 4.06.
    for tolerances in ({}, TIGHT):
        try:
            assert (
                abs(ab.odeint(ball, (0, 5), start, method, events=events, **tolerances)[0]) < 1e-4
            )
        except ab.SolverError as error:
            assert "told apart" in str(error)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("direction", "stop"), [(-1, np.pi / 2), (0, np.pi / 2), (1, 1.5 * np.pi)])
def test_an_event_without_a_reset_holds_the_state(method, direction, stop):
    times = np.linspace(0, 7, 30)
    events = [ab.Event(lambda t, x: t - 6), ab.Event(lambda t, x: x[0], direction)]
    found = ab.odeint(spring, (0, 7), np.array([1.0, 0]), method, times, **TIGHT, events=events)
    assert_allclose(found[1], -np.sin(np.minimum(times, stop)), atol=1e-5)


@ab.struct
class Tank:
    level: float
    heat: np.ndarray


def test_states_and_parameters_are_trees():
    def func(t, tank, p):
        return Tank(-p["drain"] * tank.level, -tank.heat)

    times = np.array([0, 1.0, 2])
    solve = ab.integrator(func, t_eval=times, **TIGHT)
    found = solve(Tank(1, np.ones((2, 3), np.float32)), {"drain": 2})
    assert (solve.arg_names, found.heat.shape, found.heat.dtype) == (["x0", "p"], (2, 3, 3), "f4")
    assert_allclose([found.level, found.heat[1, 2]], np.exp([-2 * times, -times]), rtol=1e-6)
    with pytest.raises(ab.ShapeDtypeError, match="right-hand side must be"):
        ab.odeint(lambda t, x: {"b": x["a"]}, (0, 1), {"a": 1.0})


def test_odeint_called_again_sees_all_that_has_changed():
    class Decay:
        rate = 1.0

        def __call__(self, t, x, gain=1.0, mask=None):
            return -self.rate * gain * (x if mask is None else x * len(x[mask]))

    def end(model, *args, **more):
        return ab.odeint(model, (0, 1), np.ones(2), args=args, **TIGHT | more)[0]

    model, mass = Decay(), np.ones(2)
    for k in range(1, 40):
        model.rate, mass[0], rate = k / 20, k, k / 10
        stop = ab.Event(lambda t, x, at=1 / (k + 1): t - at)
        found = [
            end(model, 2),
            end(lambda t, x: -rate * x),  # noqa: B023
            end(lambda t, x, n: -sum(x for _ in range(n)), k % 3 + 1),
            end(lambda t, x, name: -len(name) * x, "ab"[: k % 2 + 1], static_argnames="name"),
            end(lambda t, x: -x, events=[stop]),
            end(lambda t, x: -x, mass=mass) if k < 4 else np.exp(-1 / k),
            end(model, 1.0, np.array([True, k == 1])) if k < 4 else np.exp(-k / 20),
        ]
        rates = [k / 10, k / 10, k % 3 + 1, k % 2 + 1, 1 / (k + 1), 1 / k, (k + (k == 1)) / 20]
        assert_allclose(-np.log(found), rates, rtol=1e-5)


def test_odeint_compiles_a_lambda_once_and_serves_threads(monkeypatch):
    def end(rate):
        return ab.odeint(lambda t, x: -rate * x, (0, 1), 1.0, **TIGHT)

    traces, specialise = [], ab.Function._specialise
    monkeypatch.setattr(ab.Function, "_specialise", lambda *a: traces.append(1) or specialise(*a))
    rates = np.linspace(1, 2, 40).tolist()
    assert_allclose(-np.log([*map(end, rates)]), rates, rtol=1e-6)
    assert 1 <= len(traces) <= 4
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(-np.log([*pool.map(end, rates)]), rates, rtol=1e-6)


def test_an_integrator_takes_its_times_after_static_argnames_or_in_their_place():
    times, first = np.array([0, 1.0]), (lambda t, x, n: -n * x, "bdf", 1e-10, 1e-8)
    for solve in ab.integrator(*first, ("n",), times), ab.integrator(*first, times):
        assert_allclose(solve(1.0, 2), np.exp(-2 * times), rtol=1e-5)


@pytest.mark.parametrize("method", ["bdf", "tsit45"])
@pytest.mark.parametrize("t_eval", [None, np.linspace(0, 2, 7)])
def test_a_batch_gives_the_bits_of_single_runs(method, t_eval):
    solve = ab.compile(lambda w: ab.odeint(spring, (0, 2), np.ones(2), method, t_eval, args=(w,)))
    rates = np.linspace(0.1, 9, 37)
    assert_array_equal(ab.vmap(solve)(rates), [*map(solve, rates)])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [1, 300])
@pytest.mark.parametrize(
    ("func", "when"),
    [
        (lambda t, x: x**2, r"(0\.99|1\.0)"),
        (lambda t, x: x * np.sqrt(0.5 - t), r"0\.(5|49)"),
        (lambda t, x: np.log(-x), r"0\.0"),
    ],
)
def test_a_failure_names_its_time(method, n, func, when):
    with pytest.raises(ab.SolverError, match=f"failed at t = {when}"):
        ab.odeint(func, (0, 2), np.ones(n), method, rtol=1e-6)


@pytest.mark.parametrize("method", ["bdf", "tsit45"])
@pytest.mark.parametrize("count", [2, 50])
def test_a_failure_in_a_batch_names_its_instance(method, count):
    solve = ab.integrator(lambda t, x: x**2, method, rtol=1e-6)
    with pytest.raises(ab.SolverError, match=rf"t = (0\.49|0\.5).*instance \[{count - 1}\]"):
        ab.vmap(solve, (0, None))(np.append(np.full(count - 1, 0.1), 2), (0, 1))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [1, 300])
def test_a_trial_step_out_of_the_domain_and_a_jump_in_the_input_are_survived(method, n):
    found = ab.odeint(lambda t, x: -50 * np.sqrt(x) ** 2 + 1e-3, (0, 9), np.ones(n), method)
    assert_allclose(found, 2e-5, atol=5e-6)
    found = ab.odeint(lambda t, x: (t > 1) - x, (0, 2), np.zeros(n), method, **TIGHT)
    assert_allclose(found, 1 - np.exp(-1), rtol=1e-5)


@pytest.mark.parametrize("method", ["bdf", "tsit45"])
def test_a_long_run_meets_no_limit_on_its_steps(method):
    found = ab.odeint(spring, (0, 2000 * np.pi), np.array([1.0, 0]), method, None, 1e-12, 1e-11)
    assert_allclose(found, [1, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("more", "error", "words"),
    [
        ({"method": "rk45"}, ValueError, "bdf, cvodes, tsit45"),
        ({"rtol": -1}, ValueError, "not negative"),
        ({"t_eval": [0.5, 0.25]}, ValueError, "0.25 is out of place"),
        ({"t_eval": [0.5, 2]}, ValueError, "2.0 is out of place"),
        ({"t_span": (0, np.inf)}, ValueError, "finite"),
        ({"t_span": (0, np.nan), "method": "tsit45"}, ValueError, "finite"),
        ({"t_span": (0, 1, 2)}, ValueError, "two times"),
        ({"mass": np.ones(3)}, ValueError, "mass must have"),
        ({"mass": np.ones(2), "method": "tsit45"}, ValueError, "no mass"),
        ({"mass": [1, 0]}, ab.SolverError, "index"),
        ({"events": [spring]}, TypeError, "ab.Event"),
        ({"events": [ab.Event(spring)]}, ValueError, "condition must return 1"),
        ({"func": lambda t, x: x[0]}, ValueError, "right-hand side"),
    ],
)
def test_wrong_arguments_are_named(more, error, words):
    with pytest.raises(error, match=words):
        ab.odeint(**{"func": spring, "t_span": (0, 1), "x0": np.ones(2)} | more)


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("rk4", 4), ("radau5", 5)])
@pytest.mark.parametrize("n", [1, 300])
def test_fixed_steps_converge_at_their_order(method, order, n):
    def func(t, x, u, p):
        return t * x * u * p

    def error(n_steps):
        step = ab.discretize(func, 1.0, method, n_steps)
        return abs(step(1, np.ones(n), 2, 0.5)[0] - np.exp(1.5))

    assert_allclose(np.log2(error(16) / error(32)), order, atol=0.2)


def test_substeps_stay_a_loop_and_radau_damps_what_is_stiff():
    def ops(n_steps):
        return ab.discretize(spring, 0.1, n_steps=n_steps).lower(0.0, np.ones(2)).op_count

    @ab.discretize(dt=0.1, method="radau5")
    def step(t, x, u, p):
        return Tank(1e9 * (u - x.level), -p * x.heat)

    assert ops(10) == ops(10_000)
    found = step(0, Tank(0.0, np.ones(2)), 3.0, 1.0)
    assert_allclose([found.level, *found.heat], [3, *np.exp([-0.1, -0.1])], rtol=1e-7)
    slope = ab.jac(step, 3)(0, Tank(0.0, np.ones(2)), 3.0, 1.0)
    assert_allclose(slope, [0, *-0.1 * found.heat], rtol=1e-7, atol=1e-12)
