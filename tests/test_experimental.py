"""Control, flight, orbits and small networks, against SciPy, tables and closed forms."""

import importlib

import arbelos as ab
import everywhere
import numpy as np
import pydantic
import pytest
import scipy.linalg
import scipy.signal
from arbelos.experimental import aero, balanced_truncation, events, lqr_design, nlhw, nn, signal
from arbelos.experimental.astro import orbital_elements as orbits
from arbelos.experimental.observers import ContinuousEKF
from arbelos.spatial import Quaternion, RigidBody
from everywhere import close

A, B, C = np.array([[0, 1], [-2, -0.5]]), np.array([[0.0], [1]]), np.array([[1.0, 0]])
V, EYE = np.array([0.3, -0.5, 0.7]), np.eye(2)


def linear(t, x, u):
    return A @ x + B @ u


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_a_long_horizon_starts_with_the_steady_gain_and_ends_with_the_final_cost(unit):
    ts, costs = np.linspace(1, 31, 7), (3 * unit * EYE, unit * EYE, 0.5 * unit)
    law, x = lqr_design(linear, np.zeros(2), np.zeros(1), ts, *costs), V[:2]
    steady = 2 * B.T @ scipy.linalg.solve_continuous_are(A, B, EYE, 0.5)
    close([law(t, x) for t in (0.0, 1.0, 31.0, 40.0)], [-steady @ x] * 2 + [-6 * x[1]] * 2, 1e-6)


def test_a_regulator_follows_a_moving_reference_with_the_gain_of_a_closed_form(tmp_path):
    def design(weight):
        ts = np.linspace(0, 2, 5)
        return lqr_design(lambda t, x, u: u**2 / 2, lambda t: 2 * t, 2.0, ts, 0, weight, 1)

    law = design(4.0)
    close(law(1.5, 4.0), 2 - 2 * np.tanh(2), 1e-7)
    close(law(1.75, 4.5), 2 - np.tanh(2), 1e-7)
    close(ab.grad(lambda weight: design(weight)(0.0, 1.0)[0])(4.0), -0.25, 1e-5)
    everywhere.check(lambda z: law(z[0], z[1]), np.array([1.7, 2.0]), tmp_path)


def test_truncation_balances_the_gramians_and_keeps_within_twice_the_dropped_values():
    rng, units = np.random.default_rng(0), 10.0 ** np.arange(-6, 10, 2)
    a, b, c = rng.normal(size=(8, 8)) - 4 * np.eye(8), *rng.normal(size=(2, 2, 8))
    a[-1, :-1], b[:, -1] = 0, 0
    scaled = a * units / units[:, None], b.T / units[:, None], c * units
    ar, br, cr, dr, hsv = balanced_truncation(*scaled, r=3)
    close(hsv, balanced_truncation(a, b.T, c)[4], 1e-7)
    close(scipy.linalg.solve_continuous_lyapunov(ar, -br @ br.T), np.diag(hsv[:3]), 1e-8)
    close(scipy.linalg.solve_continuous_lyapunov(ar.T, -cr.T @ cr), np.diag(hsv[:3]), 1e-8)
    for s in 0, 1j, 10j:
        error = c @ np.linalg.solve(s * np.eye(8) - a, b.T)
        error -= cr @ np.linalg.solve(s * np.eye(3) - ar, br) + dr
        assert np.linalg.norm(error, 2) <= 2 * hsv[3:].sum()
    assert len(balanced_truncation(*scaled, tol=1.01 * hsv[2] / hsv[0])[0]) == 2
    assert balanced_truncation(-EYE, B, B.T, r=2)[0].tolist() == [[-1]]


@pytest.mark.filterwarnings("ignore:Badly conditioned")
@pytest.mark.parametrize(
    "system", [([1, 3, 3], [2, 2, 1]), (3, [2]), ([[1, 2], [3, 4]], [1, 2, 3]), ([0, 1], [0, 2, 3])]
)
def test_a_transfer_function_has_scipys_matrices(system):
    expected = scipy.signal.tf2ss(*system)
    for found in signal.tf2ss(*system), ab.compile(lambda: signal.tf2ss(*system))():
        assert [each.shape for each in found] == [each.shape for each in expected]
        close(found, expected)


@pytest.mark.parametrize("taps", [scipy.signal.butter(3, 0.2), ([1, 2], [4]), ([1], [2, 1])])
def test_a_filter_gives_lfilters_samples_and_leaves_its_state_alone(taps):
    iir, us = signal.IIRFilter(*map(np.array, taps)), np.sin(np.arange(20.0))
    close(ab.scan(iir, iir.x0, us)[1], scipy.signal.lfilter(*taps, us))
    state = iir.x0
    close(iir(state, 1)[1], taps[0][0] / taps[1][0])
    assert not ab.tree.ravel(state)[0].any()


def test_a_continuous_filter_rests_at_the_solution_of_riccatis_equation():
    P, x, u = scipy.linalg.solve_continuous_are(A.T, C.T, EYE, 0.5), V[:2], np.ones(1)
    expected = linear(0, x, u) + 2 * P[0] * (1 - x[0]), np.zeros(4)
    estimator = ContinuousEKF(linear, lambda t, x, u: x[0], EYE, 0.5)
    close(estimator.dynamics(0, estimator.State(x, P.ravel()), 1.0, u), expected)
    named, unravel = {"a": x[0], "b": x[1]}, ab.tree.ravel({"a": 0.0, "b": 0.0})[1]
    estimator = ContinuousEKF(
        lambda t, x, u: linear(t, np.hstack([x["a"], x["b"]]), u),
        lambda t, x, u: {"y": x["a"]},
        *(EYE, 0.5, unravel),
    )
    for state in x, named:
        found = estimator.dynamics(0, estimator.State(state, P), {"y": 1.0}, u)
        assert type(found.x) is type(state)
        close(found, expected)


@pytest.mark.parametrize("start", [0, 3e7])
def test_a_schedule_neither_drifts_nor_splits_events_that_coincide(start):
    fast, slow = events.PeriodicEvent("a", 0.1, print), events.PeriodicEvent("b", 0.3, print, 0, 1)
    time, scheduler = start, events.EventScheduler([fast, slow])
    for k in range(1, 200):
        time, due = scheduler.next_events(time)
        assert abs(time - start - k / 10) < 1e-7 and due == [slow, fast][bool(k % 3) :]
    late = events.EventScheduler([events.PeriodicEvent("c", 1, print, offset=0.25)])
    assert late.next_events(0.25)[0] == 1.25


def test_static_nonlinearities_act_on_the_input_and_on_the_output():
    system, x = nlhw.StateSpace(A, B, C, np.array([[2.0]])), V[:2]
    model = nlhw.HammersteinWienerSystem(system, nlhw.SigmoidNonlinearity(-2, 2, 4, 1), np.square)
    close((model.dynamics(0, x, 1), model.output(0, x, 1)), (A @ x + [0, 3], 6.3**2))
    close(nlhw.HammersteinWienerSystem(system).output(0, model.empty_state, [1]), 2)


def test_the_standard_atmosphere_has_its_published_layers_and_is_in_hydrostatic_balance():
    air, bases = aero.StandardAtmosphere1976(), np.array([0, 11, 20, 32, 47, 51, 71]) * 1e3
    close(
        air.calc_p(bases) / [101325, 22632, 5474.9, 868.02, 110.91, 66.939, 3.9564], [1] * 7, 3e-5
    )
    close(air.calc_T(bases), [288.15, 216.65, 216.65, 228.65, 270.65, 270.65, 214.65])
    heights = np.r_[bases, bases - 500, 80e3, 1e5]
    slopes = ab.vmap(ab.grad(air.calc_p))(heights)
    close(slopes / air.calc_p(heights) * air.Rs * air.calc_T(heights), [-air.g0] * 16)
    close(air(340.294, 0), [1, 0.5 * 1.225 * 340.294**2], 1e-6)
    close(aero.ConstantAtmosphere()(100, 0), air(100, 20e3), 1e-5)


def test_gravity_points_down_and_falls_with_the_square_of_the_radius():
    gravity = aero.PointGravityLatLonConfig(lat=30, lon=90, RE=2, mu=36).build()
    close(gravity.p_EN, [0, np.sqrt(3), 1])
    close(gravity.R_EN[:, 1], [-1, 0, 0])
    close(
        (gravity([0, 0, 0]), gravity([0, 0, -1]), gravity([3, 0, 2])), (0, 0, 9, 0, 0, 4, -4, 0, 0)
    )


def test_sensors_measure_in_body_axes():
    body = RigidBody.State(V, Quaternion.from_euler([np.pi / 2, 0, 0]), V, 2 * V)
    settings = {"gravity": {"type": "constant", "g0": 4}, "g0": 2, "noise": 0.1}
    close(aero.AccelerometerConfig(**settings).build()(body, 0 * V, V), [0, -2, 0] + 0.1 * V)
    close(aero.GyroscopeConfig(noise=1).build()(body, V), 3 * V)
    target = body.replace(pos=V + np.array([1, 0, 1]))
    close(aero.LineOfSightConfig().build()(body, target, V[:2]), [np.pi / 4, 0])
    close(aero.wind_frame([3, 12, 4]), [13, np.arctan(4 / 3), np.arcsin(12 / 13)])
    assert aero.wind_frame(-np.zeros(3)) == (0, 0, 0)
    air = pydantic.TypeAdapter(aero.AtmosphereConfig).validate_python({"type": "ussa1976"})
    assert air.build() == aero.StandardAtmosphere1976()


@pytest.mark.parametrize(
    "elements",
    [
        (7e6, 0.1, 0.5, 4, 5, 3.5),
        (7e6, 0.1, 2.0, 0, 0, 0),
        (7e6, 0, 0.5, 0, 2, 3.5),
        (7e6, 0.1, 0, 4, 0, 3.5),
        (7e6, 0, np.pi, 0, 0, 3.5),
        (-7e6, 1.5, 0.3, 1, 1, 5),
    ],
)
def test_two_bodies_keep_their_elements_but_for_the_anomaly(elements):
    start = orbits.CartesianState.from_kepler(orbits.KeplerElements(*elements))
    close(orbits.cartesian_to_kepler(start), elements)

    def rate(t, x):
        return orbits.CartesianState(x.v, -orbits.EARTH_MU * x.r / np.linalg.norm(x.r) ** 3)

    end = orbits.cartesian_to_kepler(ab.odeint(rate, (0, 99), start, "tsit45", None, 1e-9, 1e-13))
    close(np.cos(ab.tree.ravel(end)[0][1:5]), np.cos(elements[1:5]), 1e-8)
    assert np.isclose(end.a, elements[0]) and 0.01 < end.nu - elements[5] < 0.5


def test_a_polar_orbit_rises_through_its_ascending_node():
    state = orbits.kepler_to_cartesian(orbits.KeplerElements(4, 0, np.pi / 2, 0, np.pi / 2, 0), 36)
    close(state, (0, 4, 0, 0, 0, 3))


def test_a_network_has_its_weights_before_its_biases():
    start, forward = nn.dense(2, 3, 1, 1, nn.relu, rng=0)
    assert start[:9].all() and start[9:].tolist() == [0] * 4
    p, x = np.sin(np.arange(13.0)), np.cos(np.arange(6.0)).reshape(2, 3)
    expected = p[6:9] @ np.maximum(p[:6].reshape(3, 2) @ x + p[9:12, None], 0) + p[12]
    close((forward(x, p), forward(x[:, 0], p)), (expected, expected[0]))
    for activation, slopes in (nn.elu, [0, 1, 1]), (nn.swish, [0, 0.5, 1]), (nn.rbf, [0, 0, 0]):
        close(ab.vmap(ab.grad(activation))(np.array([-1e3, 0, 1e3])), slopes)


def test_adam_takes_the_steps_of_its_paper(capsys):
    x, mean, square, costs = V, 0, 0, {}
    for k in range(1, 8):
        slope = 4 * x**3 + 0.5 * x
        mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
        x = x - 0.1 * mean / (1 - 0.9**k) / (np.sqrt(square / (1 - 0.999**k)) + 1e-8)
        costs[k] = np.sum(x**4)

    def run(x, **options):
        return nn.adam(lambda x, n: np.sum(x["a"] ** n), {"a": x}, 7, (4,), lr=0.1, **options)

    close(run(V, weight_decay=0.5, callback_iters=3, print_every=5), (x, costs[3], costs[6]))
    assert capsys.readouterr().out.startswith("Iter 5/7: ")
    history = run(V, weight_decay=0.5, callback=lambda k, x, cost: x["a"], callback_iters=7)[1]
    close(history[7], x)
    close(ab.compile(lambda decay: run(V, weight_decay=decay)[0])(0.5), x)


def test_the_models_work_everywhere(tmp_path):
    p, forward = nn.dense(3, 4, 2, 2, nn.elu, rng=1)
    gravity = aero.PointGravityLatLonConfig(lat=10, lon=20).build()

    def model(z):
        body, iir = RigidBody.State(z, Quaternion.from_euler(z), z, z), signal.IIRFilter(z, z[:2])
        state = orbits.kepler_to_cartesian(orbits.KeplerElements(1 + z[0], *z, z[1], 0.4), z[2])
        system = nlhw.StateSpace(*signal.tf2ss(z[:2], z))
        estimator = ContinuousEKF(system.dynamics, system.output, z[0] * EYE, z[1])
        return (
            aero.StandardAtmosphere1976(g0=9 + z[0])(z[1], 6e4 * z[2]),
            aero.Accelerometer(gravity, noise=z[0])(body, z, z),
            aero.LineOfSight()(body, body.replace(pos=z**2), z[0]),
            aero.wind_frame(z),
            orbits.cartesian_to_kepler(state.replace(v=1.1 * state.v), z[2]),
            iir(iir(iir.x0, z[0])[0], 1.0),
            estimator.dynamics(0, estimator.State(z[:2], EYE.ravel()), z[2], z[:1]),
            nlhw.HammersteinWienerSystem(system, nlhw.SigmoidNonlinearity(*z, 1)).output(
                0, z[1:], 1
            ),
            forward(z, p * z[0]),
        )

    everywhere.check(model, np.array([0.3, 0.6, 0.9]), tmp_path)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: lqr_design(linear, V[:2], 0, [1, 0], EYE, EYE, 1), "rising"),
        (lambda: lqr_design(linear, V[:2], 0, [0, 1], EYE, EYE, -1), "positive definite"),
        (lambda: lqr_design(linear, V[:2], 0, [0, 1], EYE, 1, 1), "Q must have the shape"),
        (lambda: balanced_truncation(-A, B, C), "not stable"),
        (lambda: balanced_truncation(A, C, B), "must be"),
        (lambda: signal.tf2ss(V, [1, 2]), "Improper"),
        (lambda: ab.compile(signal.tf2ss)(1.0, np.arange(2.0)), "leading coefficient"),
        (lambda: signal.iir_step(1, V, V, V, V), "histories"),
        (lambda: events.PeriodicEvent("a", 0, print), "positive"),
        (lambda: nn.dense(2, 2, 1, 1)[1](V, np.ones(9)), "incompatible"),
        (lambda: nn.dense(3, 2, 1, 1)[1](V, np.ones(12)), "11 parameters"),
        (lambda: orbits.kepler_to_cartesian(orbits.KeplerElements(1, 2, 0, 0, 0, 0)), "no point"),
        (lambda: orbits.cartesian_to_kepler(orbits.CartesianState(V, 2 * V)), "no orbital plane"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_the_earlier_home_of_spatial_warns():
    with pytest.warns(DeprecationWarning):
        old = importlib.reload(importlib.import_module("arbelos.experimental.spatial"))
    assert old.Quaternion is Quaternion


def test_the_inner_modules_of_archimedes_can_be_imported():
    from arbelos.experimental.nn.nn import dense
    from arbelos.experimental.signal.iir_filter import IIRFilter
    from arbelos.experimental.signal.tf2ss import tf2ss

    assert (dense, IIRFilter, tf2ss) == (nn.dense, signal.IIRFilter, signal.tf2ss)
