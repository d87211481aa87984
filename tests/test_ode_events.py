"""Events fire once and tell their times, and states between the steps meet the tolerance."""

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_ode import METHODS, STIFF, TIGHT, ball, floor


@pytest.mark.parametrize("method", METHODS)
def test_a_timed_event_where_two_runs_meet_fires_once(method):
    dose = ab.Event(lambda t, x: t - 0.3, reset=lambda t, x: x + 10)
    run = ab.integrator(lambda t, x: -x, method, events=[dose], **TIGHT)
    for meeting in 0.3, 0.1 * 3, 0.7 - 0.4:
        found = run(run(1.0, (-0.1, meeting)), (meeting, 1.3))
        assert_allclose(found, np.exp(-1.4) + 10 / np.e, rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("direction", [-1, 0])
def test_a_ball_that_lands_where_two_runs_meet_bounces(method, direction):
    run = ab.integrator(ball, method, events=[floor(direction)], **TIGHT)
    for landing in np.arange(1, 13) / 2:
        x = run(np.array([9.81 / 2 * landing**2, 0]), (0.0, landing))
        assert_allclose(run(x, (landing, 1.8 * landing))[1], 0, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_the_times_of_events_are_returned_with_their_derivatives(method):
    def times(height):
        events = [floor(-1), ab.Event(lambda t, x: t - 2), ab.Event(lambda t, x: t - 2.5)]
        more = {"t_eval": [0.1], "events": events, "event_times": 4, **TIGHT}
        states, times = ab.odeint(ball, (0, 3), np.stack([height, 0]), method, **more)
        assert states.shape == (2, 1)
        return times

    bounces, none = np.sqrt(2 / 9.81) * np.array([1, 2.6, 3.88, np.nan]), np.full(4, np.nan)
    assert_allclose(times(1.0), [bounces, [2, *none[1:]], none], rtol=1e-5)
    assert_allclose(ab.jac(lambda height: times(height)[0, :3])(1.0), bounces[:3] / 2, rtol=1e-5)


def test_the_first_times_of_an_event_are_kept_with_a_mass_too():
    more = {"mass": [2.0, 0], "events": [ab.Event(lambda t, x: x[1], 0, lambda t, x: x)], **TIGHT}
    func = lambda t, x: np.stack([2.0, np.cos(x[0]) - x[1]])  # noqa: E731
    end, times = ab.integrator(func, event_times=2, **more)(np.zeros(2), (0, 20))
    assert_allclose([end, times[0]], [[20, np.cos(20)], [np.pi / 2, 1.5 * np.pi]], rtol=1e-6)
    with pytest.raises(ValueError, match="how many times"):
        ab.integrator(func, event_times=True, **more)


@pytest.mark.parametrize("method", STIFF)
@pytest.mark.parametrize("mass", [1e-6, 0])
def test_a_stiff_or_algebraic_state_meets_the_tolerance_between_steps(method, mass):
    def follower(t, x):
        return np.stack([1.0, mass * np.cos(x[0]) + np.sin(x[0]) - x[1]])

    times, more = np.linspace(0, 10, 401), {"atol": 1e-6, "rtol": 1e-6, "mass": [1, mass]}
    path = ab.odeint(follower, (0, 10), np.zeros(2), method, times, **more)
    assert_allclose(path[1], np.sin(times), atol=3e-5)
    stop = ab.Event(lambda t, x: x[1] + 0.5)
    end = ab.odeint(follower, (0, 10), np.zeros(2), method, events=[stop], **more)
    assert_allclose(end[0], 7 / 6 * np.pi, atol=3e-5)


@pytest.mark.parametrize("method", STIFF)
@pytest.mark.parametrize("longest", [None, 0.7])
def test_a_stiff_state_meets_the_tolerance_after_a_step_that_is_cut_short(method, longest):
    def follower(t, x):
        return np.cos(t) - 1e6 * (x - np.sin(t))

    solve = ab.integrator(follower, method, 1e-6, 1e-6, max_step_size=longest)
    ends = np.linspace(0.5, 30, 60)
    assert_allclose([solve(0.0, (0.0, end)) for end in ends], np.sin(ends), atol=2e-5)
