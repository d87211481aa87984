"""Newton's method ends at a minimum, whatever the sizes of the unknowns and of its steps."""

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from solids import element


@pytest.mark.parametrize("tolerance", [None, 1e-5])
@pytest.mark.parametrize("stiffness", [0.0, 1e12])
def test_a_time_step_leaves_a_contact_barrier(tolerance, stiffness):
    """A bead starts deep in the barrier. A spring may tie it to a second, and a third flies by."""
    scene, dt = ab.Scene(), 0.04
    x, tie = scene.primitive("beads", 3).attribute("x", np.ones(3)), scene.attribute("k", stiffness)
    a, b = scene.primitive("springs", 1).connect(x.primitive, [[0, 1]]).join(x)
    scene.add_energy(9.8 * x + np.where(x < 0.1, -((x - 0.1) ** 2) * np.log(x / 0.1), 0))
    scene.add_energy(tie * (b - a - 1) ** 2)
    step = scene.minimizer([x]).time_step([1.0], tolerance=tolerance)

    def force(x, gap):
        weight = (2 if stiffness else 1) * ((x - gap) / dt**2 + 9.8)
        return weight - 2 * (x - 0.1) * np.log(x / 0.1) - (x - 0.1) ** 2 / x

    for gap in 1e-6, 1e-8, 1e-10:
        (found,), _ = step([np.array([gap, 1 + gap, 50])], [np.array([0, 0, -30.0])], dt)
        wanted = brentq(force, 1e-9, 0.1, (gap,), xtol=1e-15)
        assert_allclose(found[0], wanted, atol=tolerance or 1e-9)


@pytest.mark.parametrize("tolerance", [None, 1e-15])
@pytest.mark.parametrize("is_one_target", [False, True])
@pytest.mark.parametrize("start", [0.0, 1e9])
def test_a_large_unknown_does_not_stop_a_small_one(tolerance, is_one_target, start):
    scene = ab.Scene()
    if is_one_target:
        u, p = both = scene.attribute("both", [0.0, start])
        targets = [both]
    else:
        u, p = targets = [scene.attribute("u", 0.0), scene.attribute("p", start)]
    scene.add_energy((p - 1e9) ** 2)
    scene.add_energy((1e6 * u) ** 4 / 4 + (1e6 * u) ** 2 / 2 - 1e7 * u)
    scene.minimizer(targets).minimize(tolerance)
    assert_allclose([u.compute(), p.compute()], [2e-6, 1e9], rtol=1e-12)


@pytest.mark.parametrize(
    ("length", "constant"), [(1, 0), (1e-6, 0), (1e-12, 0), (1e6, 0), (1, 1e12)]
)
def test_a_compressed_strut_of_any_size_buckles(length, constant):
    scene, u = element([[0.0]], lambda u: constant + (np.hypot(1, u[0, 0] / length) - 1.1) ** 2)
    scene.minimizer([u]).minimize()
    assert_allclose(abs(u.value), length * np.sqrt(0.21), rtol=1e-8)


def test_a_maximum_that_cannot_be_left_is_an_error():
    scene, u = element([[0.0]], lambda u: np.cos(u[0, 0]))
    with pytest.raises(ab.SolverError, match="saddle or a maximum"):
        scene.minimizer([u]).minimize(limit=lambda steps: 0.0)


def test_a_minimum_at_zero_is_reached_though_rounding_hides_a_force():
    scene, u = element([[1e-20]], lambda u: np.sum(((1 + u) ** 2 - 1) ** 2 + 3 * u**2))
    assert scene.minimizer([u]).minimize() < 50 and abs(u.value) < 1e-26
