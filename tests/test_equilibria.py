"""Newton's method finds a minimum, and scenes are functions with the derivatives of that."""

import arbelos as ab
import numpy as np
import pytest
import solids
from numpy.linalg import norm
from numpy.testing import assert_allclose
from solids import assert_close, element, strut


def differences(func, x, h=1e-5):
    steps = h * np.eye(np.size(x)).reshape(-1, *np.shape(x))
    columns = [(func(x + step) - func(x - step)) / (2 * h) for step in steps]
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + np.shape(x))


def test_the_energy_is_a_traced_function():
    scene, x, load = strut()
    energy, at = scene.function([x, load]), np.array([[1.0, 0.0]])
    assert_allclose(energy(at, np.array([1.0, 0.0])), 0.5 + 1 / 6 - 1)
    assert_allclose(ab.grad(energy, 1)(at, np.zeros(2)), [-1, 0])
    assert_allclose(ab.hess(energy)(at, np.zeros(2)).reshape(2, 2), np.diag([4, 2]), atol=1e-12)
    with pytest.raises(ab.ShapeDtypeError, match=r"'load' has the shape \(2,\), not \(3,\)"):
        energy(at, np.zeros(3))


@pytest.mark.parametrize("count", [5, 200])
def test_a_function_follows_joins_unions_and_sums_as_they_were(count):
    random, scene = np.random.default_rng(0), ab.Scene()
    x = scene.primitive("free", count).attribute("x", random.normal(size=(count, 2)))
    pinned = scene.primitive("pinned", 3).attribute("y", random.normal(size=(3, 2)))
    kind = x.primitive.attribute("kind", np.arange(count) % 2)
    is_on = x.primitive.attribute("on", np.arange(count) % 3 > 0)
    points = scene.union("points", [np.where(is_on, x, -x) * (1 + kind), np.sin(pinned)])
    pairs = scene.primitive("pairs", count)
    a, b = pairs.connect(points.primitive, random.integers(0, count + 3, (count, 2))).join(points)
    patches = scene.primitive("patches", 3).connect(pairs, [0, 1, 1, 4, 2], [0, 3, 3, 5])
    scene.add_energy(np.cos(a @ b), "none")
    scene.add_energy(np.sum(patches.mean(a * b) ** 3), "none")
    newton, energy, spans = scene.minimizer([x]), scene.function([x]), scene.function([x], a - b)
    x.value = at = random.normal(size=(count, 2))
    expected = newton.energy(), newton.gradient()[0], newton.hessian().toarray(), (a - b).compute()
    pinned.value = np.zeros((3, 2))
    hessian = ab.hess(energy, sparse=True)(at).toarray()
    for found, wanted in zip(
        [*ab.value_and_grad(energy)(at), hessian, spans(at)], expected, strict=True
    ):
        assert_close(found, wanted)


def test_an_equilibrium_has_the_derivatives_of_its_closed_form_in_a_batch():
    scene = ab.Scene()
    x, p = scene.attribute("x", 0.0), scene.attribute("p", [1.0, 1.0])
    scene.add_energy(p[0] * np.exp(x) - p[1] ** 2 * x)
    settle, batch = scene.minimizer([x]).equilibrium([p]), np.array([[2.0, 3.0], [0.5, 0.2]])
    found, exact = lambda p: settle([0.0], p)[0], lambda p: np.log(p[1] ** 2 / p[0])
    for transform in ab.compile, ab.grad, ab.hess, lambda f: ab.jac(ab.jac(ab.grad(f))):
        assert_close(ab.vmap(transform(found))(batch), ab.vmap(transform(exact))(batch), 1e-8)
    assert_close(ab.jvp(found)(batch[0], np.ones(2)), 2 / 3 - 1 / 2)


def test_a_chain_with_a_sum_has_derivatives_in_its_support_its_lengths_and_its_load():
    scene, start = ab.Scene(), np.array([[0.0, 0], [1, -1], [2, -1], [3, 0]])
    x, links = scene.primitive("joints", 4).attribute("x", start), scene.primitive("links", 3)
    a, b = links.connect(x.primitive, [[0, 1], [1, 2], [2, 3]]).join(x)
    length, weight = links.attribute("length", np.ones(3)), scene.attribute("weight", 1.0)
    total = scene.primitive("chains", 1).connect(links, [0, 1, 2], [0, 3]).sum(norm(a - b) * length)
    scene.add_energy(5 * (norm(a - b) - length) ** 2)
    scene.add_energy(0.1 * (total - 3) ** 2)
    scene.add_energy(weight * x[1])
    settle = scene.minimizer([x], [[True, False, False, True]]).equilibrium([length, weight])

    @ab.compile
    def sag(p):
        (found,) = settle([start + p[:2]], p[2:5], p[5])
        return found[1] @ found[2] + found[0, 0]

    p = np.array([0.1, 0.2, 1.0, 1.2, 1.1, 2.0])
    assert_close(ab.grad(sag)(p), differences(sag, p), 1e-7)
    assert_close(ab.hess(sag)(p), differences(ab.grad(sag), p), 1e-7)


def test_an_implicit_step_of_an_oscillator_has_its_closed_form():
    scene = ab.Scene()
    x = scene.primitive("beads", 1).attribute("x", [0.0])
    k, mass = scene.attribute("k", 1.0), x.primitive.attribute("mass", [2.0])
    scene.add_energy(k * x**2 / 2)
    newton = scene.minimizer([x])
    step = newton.time_step([mass], [k, mass])

    def found(p):
        return np.concatenate(sum(step([p[:1]], [p[1:2]], p[2], p[3], p[4:]), []))

    def exact(p):
        after = (p[0] + p[2] * p[1]) / (1 + p[3] * p[2] ** 2 / p[4])
        return np.array([after, (after - p[0]) / p[2]])

    for transform in ab.compile, ab.jac, ab.hess:
        p = np.array([1.0, 4.0, 0.5, 8.0, 2.0])
        assert_close(transform(found)(p), transform(exact)(p), 1e-9)
    assert newton.energy() == 0


def test_a_gradient_through_many_steps_solves_each_once():
    points, cells, moved = solids.block(4, 4, 3)
    scene, x, _ = solids.elastic(points, cells, moved, "abs")
    pull, moves = scene.attribute("pull", 0.0), []
    scene.add_energy(pull * x[2])
    newton = scene.minimizer([x], [points[:, 0] == 0])
    step = newton.time_step([2.0], [pull], limit=lambda dx: moves.append(1) or 1.0)

    @ab.compile
    def loss(pull):
        def advance(state, _):
            return step(*state, 0.1, pull), None

        (x, v), _ = ab.scan(advance, ([points], [np.zeros_like(points)]), length=6)
        return np.sum(x[0] * v[0])

    loss(1.0)
    forward, slope = len(moves), ab.grad(loss)(1.0)
    assert len(moves) == 2 * forward
    assert_close(slope, differences(loss, 1.0, 1e-4), 1e-6)


def bead_on_a_floor():
    """Gravity pulls two beads down, and a barrier holds those that a hook finds near the floor."""
    scene = ab.Scene()
    x, g = scene.primitive("beads", 2).attribute("x", [3.0, 5.0]), scene.attribute("g", 1.0)
    spring = x.primitive.attribute("spring", [0.0, 1.0])
    link = scene.primitive("contacts", 0, dynamic=True).connect(x.primitive, np.zeros((0, 1), int))
    gap = link.join(x)[0]
    scene.add_energy(g * x + spring * (x - 9) ** 2)
    scene.add_energy(gap - 1 - np.log(gap))

    def update():
        assert (x.value > 0).all()
        link.update(np.flatnonzero(x.value < 1))

    def limit(steps):
        return 0.9 / max(0.9, *(steps[0] / x.value))

    return scene.minimizer([x]), x, g, gap, {"update": update, "limit": limit}


def test_hooks_find_contacts_and_keep_a_step_from_passing_through():
    newton, x, g, gap, hooks = bead_on_a_floor()
    settle = newton.equilibrium([g], **hooks)

    def heights(g):
        return settle([np.array([3.0, 5.0])], g)[0]

    assert_close(heights(3.0), [1 / 4, 7.5])
    assert_close(ab.jac(heights)(3.0), [-1 / 16, -0.5])
    assert_close(ab.hess(heights)(3.0), [2 / 64, 0])
    assert gap.primitive.count == 0 and g.value == 1 and (x.value == [3, 5]).all()
    assert newton.minimize(**hooks) > 1 and gap.primitive.count == 1
    assert_close(x.value, [0.5, 8.5])


def test_the_error_of_a_hook_comes_through_and_leaves_the_scene_alone():
    newton, x, g, _, hooks = bead_on_a_floor()
    with pytest.raises(AssertionError):
        newton.equilibrium([g], update=hooks["update"])([np.array([-1.0, 2.0])], 2.0)
    with pytest.raises(ValueError, match="from 0 to 1, not NaN"):
        newton.minimize(limit=lambda steps: np.nan)
    assert g.value == 1 and (x.value == [3, 5]).all()


MINIMA = {
    "a valley": (lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [-1.2, 1], [1, 1]),
    "a saddle at the start": (lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [1, 0], [0, 1]),
    "no curvature at the start": (lambda x: np.sum(x**4 - 4 * x), [0, 0], [1, 1]),
    "a large constant": (lambda x: 1e15 + np.sum(np.cosh(x - 1)), [0.9, 1.2], [1, 1]),
    "an edge of the domain": (lambda x: np.sum(x - np.log(x)), [9, 30], [1, 1]),
    "tiny units": (lambda x: 1e-20 * np.sum(np.cosh(1e9 * x - 1)), [0, 5e-9], [1e-9, 1e-9]),
    "overshooting": (lambda x: np.sum(np.sqrt(1 + (x - 2) ** 2)), [-9, 30], [2, 2]),
}


@pytest.mark.parametrize("projection", ["abs", "none"])
@pytest.mark.parametrize("name", MINIMA)
def test_newtons_method_reaches_a_minimum(name, projection):
    energy, start, minimum = MINIMA[name]
    scene, x = element([start], lambda p: energy(p[0]), projection)
    scene.minimizer([x]).minimize()
    assert_close(np.abs(x.value[0]) / np.max(minimum), minimum / np.max(minimum), 1e-9)


@pytest.mark.parametrize("load", [0.9, 1.1])
def test_a_slender_column_buckles_above_eulers_load(load):
    scene, count = ab.Scene(), 200
    w = scene.primitive("stations", count + 1).attribute("w", np.zeros(count + 1))
    rows = np.arange(count)[:, None]
    a, b, c = (
        scene.primitive("hinges", count - 1).connect(w.primitive, rows[1:] + [-1, 0, 1]).join(w)
    )
    slope = count * np.subtract(
        *scene.primitive("bars", count).connect(w.primitive, rows + [0, 1]).join(w)
    )
    scene.add_energy(count**4 * (a - 2 * b + c) ** 2)
    scene.add_energy(slope**4 - load * np.pi**2 * slope**2)
    newton = scene.minimizer([w], [np.arange(count + 1) % count == 0])
    newton.minimize(update=newton.energy)
    # A half wave of this height has the least energy.
    assert_allclose(np.abs(w.value).max(), np.sqrt(max(load - 1, 0) / 1.5), rtol=0.02)


def test_a_floating_body_relaxes_but_its_place_has_no_derivative():
    points, cells, moved = solids.block(2, 1, 1)
    scene, x, _ = solids.elastic(points, cells, moved, "abs")
    push = scene.attribute("push", 0.0)
    scene.add_energy(push * x[0])
    newton = scene.minimizer([x])
    settle = newton.equilibrium([push], max_iterations=30)
    with pytest.raises(ab.SolverError, match="no derivative"):
        ab.grad(lambda push: settle([moved], push)[0][0, 0])(0.0)
    with pytest.raises(ab.SolverError, match="Newton's method"):
        settle([moved], 1.0)
    newton.minimize()
    assert_close(newton.gradient()[0], 0 * points)


@pytest.mark.parametrize(
    ("energy", "words"),
    [
        (lambda x: x, "did not converge"),
        (lambda x: np.where(x > 0, x + x**2, 9), "is stuck|did not"),
    ],
)
def test_an_energy_without_a_smooth_minimum_is_an_error(energy, words):
    scene, x = element([[1.0]], lambda p: energy(p[0, 0]))
    with pytest.raises(ab.SolverError, match=words):
        scene.minimizer([x]).minimize(max_iterations=80)


def test_forces_that_have_no_energy_are_refused():
    scene, x, load = strut()
    scene.add_energy(load @ x + load @ load, targets=[load])
    with pytest.raises(ValueError, match="reads the target 'x' but is not differentiated"):
        scene.minimizer([x, load]).equilibrium()
    with pytest.raises(ValueError, match="'x' is listed twice"):
        scene.minimizer([x]).equilibrium([x])


def test_a_free_spring_has_a_derivative_of_its_length_alone():
    scene, start = ab.Scene(), np.array([0.0, 1.0])
    x, rest = scene.primitive("ends", 2).attribute("x", start), scene.attribute("rest", 1.0)
    a, b = scene.primitive("springs", 1).connect(x.primitive, [[0, 1]]).join(x)
    scene.add_energy((b - a - rest) ** 2)
    settle = scene.minimizer([x]).equilibrium([rest])
    assert_close(ab.grad(lambda rest: np.diff(settle([start], rest)[0])[0])(2.0), 1.0)
    with pytest.raises(ab.SolverError, match="not unique"):
        ab.jvp(lambda rest: settle([start], rest)[0])(2.0, 1.0)
    with pytest.raises(ab.SolverError, match="not unique"):
        ab.jac(lambda start: settle([start], 2.0)[0])(start)


def test_an_unknown_that_no_energy_reads_follows_its_start():
    scene, start = ab.Scene(), np.array([3.0, 4.0])
    x = scene.primitive("beads", 2).attribute("x", start)
    scene.add_energy((scene.primitive("held", 1).connect(x.primitive, [[0]]).join(x)[0] - 1) ** 2)
    settle = scene.minimizer([x]).equilibrium()
    assert_close(ab.jac(lambda start: settle([start])[0])(start), np.diag([0, 1]))
    assert_close(ab.grad(lambda start: np.sum(settle([start])[0] ** 2))(start), [0, 8])


@pytest.mark.parametrize("unit", [1.0, 1e-6])
def test_second_derivatives_hold_where_singular_values_meet(unit):
    """The energy is a polynomial, once in the singular values and once in the entries."""

    def hessians(powers):
        scene = ab.Scene()
        x, load = scene.attribute("x", np.eye(2)), scene.attribute("load", np.zeros(2))
        F = x / unit
        scene.add_energy(powers(F) + np.sum((F - F.T) ** 2) - load @ (F[0] + F[:, 1]))
        settle = scene.minimizer([x]).equilibrium([load])
        curvature = ab.hess(lambda load: settle([unit * np.eye(2)], load)[0][0, 0] / unit)
        return [curvature(np.array([load, 0])) for load in (0, 1e-9, 0.3)]

    found = hessians(lambda F: np.sum((np.linalg.svd(F, compute_uv=False) ** 2 - 1) ** 2))
    assert_close(found, hessians(lambda F: np.sum((F.T @ F - np.eye(2)) ** 2)), 1e-6)


def test_a_second_derivative_that_does_not_exist_names_the_energy():
    scene = ab.Scene()
    x, load = scene.attribute("x", np.zeros(2)), scene.attribute("load", np.zeros(2))
    scene.add_energy(x @ x + norm(x) ** 3 - load @ x, name="drag")
    settle = scene.minimizer([x]).equilibrium([load])
    with pytest.raises(ab.NonFiniteError, match=r"drag.*has a kink"):
        ab.hess(lambda load: settle([np.zeros(2)], load)[0][0])(np.zeros(2))
