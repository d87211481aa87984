"""A scene's life in a long run: copies, checkpoints, and data that comes and goes."""

import copy
import pickle
import subprocess
import sys

import arbelos as ab
import numpy as np
import pytest
from solids import assert_close, element

DUPLICATES = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)


@DUPLICATES
def test_a_copy_of_a_scene_goes_its_own_way(duplicate):
    scene, x = element(np.ones((2, 3)), lambda p: np.sum(p * p))
    newton = scene.minimizer([x], [[True, False]])
    other_newton, other_x, _ = duplicate((newton, x, scene))
    other_x.value = np.full((2, 3), 2.0)
    assert (newton.energy(), other_newton.energy()) == (6, 24)
    assert_close(other_newton.solve()[0], [[0, 0, 0], [2, 2, 2]])


@DUPLICATES
def test_a_copy_keeps_its_unions_sums_terms_and_connections(duplicate):
    scene, random = ab.Scene(), np.random.default_rng(0)
    x = scene.primitive("free", 4).attribute("x", random.normal(size=(4, 2, 2)))
    kind = scene.primitive("others", 2).attribute("kind", np.array([1, 2]))
    points = scene.union("points", [ab.mesh.rotation(x)[0], kind * np.ones(2)])
    pairs = scene.primitive("pairs", 0, dynamic=True)
    link = pairs.connect(points.primitive, np.zeros((0, 2), int))
    link.update([[0, 5], [1, 2]])
    a, b = link.join(points)
    total = scene.primitive("all", 1).connect(x.primitive, [0, 1, 3], [0, 3]).sum(np.sin(x))
    scene.add_energy(np.sum(x)).remove()
    term = scene.add_energy(np.linalg.norm(a - b), "clamp")
    scene.add_energy(np.sum(total**3))
    own = scene, x, link, term, pairs, a - b

    def probe(scene, x, link, term, pairs, span):
        link.update([[4, 0], [3, 1], [2, 5]])
        scene.add_energy(span @ span)
        assert pairs.count == 3 and span.primitive == pairs and term.projection == "clamp"
        return scene.minimizer([x]).hessian().toarray()

    found = probe(*duplicate(duplicate(own)))
    assert pairs.count == 2
    assert_close(found, probe(*own))


def test_a_removed_term_no_longer_counts():
    scene, x = element(np.ones((2, 3)), lambda p: np.sum(p * p))
    newton, term = scene.minimizer([x]), scene.add_energy(np.sum((x - 3) ** 2))
    assert_close(newton.solve()[0], np.full((2, 3), -0.5))
    term.remove()
    assert newton.energy() == 6 and not term.enabled
    assert_close(newton.solve()[0], np.ones((2, 3)))
    with pytest.raises(ValueError, match="removed"):
        term.enabled = True


LONG_RUN = """
import arbelos as ab, numpy as np
points, scene = np.ones((200_000, 3)), ab.Scene()
vertices = scene.primitive("vertices", len(points))
x, peaks = vertices.attribute("x", points), []
for step in range(50):
    near = vertices.connect(vertices, np.arange(len(points)))
    moved = near.join(x) - vertices.attribute(f"target {step}", step * points)
    moved.compute()
    scene.add_energy(np.sum(moved**2)).remove()
    peaks.append(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
print(peaks[-1] / peaks[9])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_data_that_nothing_reads_any_more_is_freed():
    assert float(subprocess.check_output([sys.executable, "-c", LONG_RUN], text=True)) < 1.3


def test_data_that_something_still_reads_is_kept():
    scene, ones = ab.Scene(), np.ones(200_000)
    nodes = scene.primitive("nodes", len(ones))

    def data(value):
        return nodes.attribute("data", value * ones)

    newton, few = scene.minimizer([data(1)]), scene.primitive("few", 1)
    scene.add_energy(data(2))
    joined, summed = (
        few.connect(nodes, [7]).join(data(3)),
        few.connect(nodes, [1, 2], [0, 2]).sum(data(4)),
    )
    united, view = scene.union("both", [data(5), data(6)]), np.stack([data(7), data(8)])[1:]
    written, link = np.zeros_like(view), few.connect(nodes, [3])
    written[0] = data(9)
    for _ in range(8):
        data(0)
    assert newton.energy() == 400_000 and newton.gradient()[0].shape == ones.shape
    found = joined, summed, united, view, written, link.join(data(10))
    assert [each.compute().max() for each in found] == [3, 8, 6, 8, 9, 10]


def test_a_function_of_a_scene_pickles_as_it_was_made():
    scene, x = element(np.ones((2, 3)), lambda p: np.sum(p * p))
    k = scene.attribute("k", 1.0)
    scene.add_energy(k * np.sum(x))
    energy, scaled = scene.function([x, k]), scene.function([k], k * x)
    x.value = np.zeros((2, 3))
    for _ in range(2):
        energy, scaled = pickle.loads(pickle.dumps((energy, scaled)))
        assert energy(np.full((2, 3), 2.0), 3) == 60
        assert_close(ab.grad(energy)(np.ones((2, 3)), 3.0), np.full((2, 3), 5))
        assert_close(scaled(2.0), np.full((2, 3), 2))


def test_a_shallow_copy_of_data_is_that_data():
    _, x = element(np.ones((2, 3)), lambda p: np.sum(p * p))
    copy.copy(x).value = 2 * copy.copy(x).value
    assert_close(copy.copy(x + 1).compute(), np.full((2, 3), 3))


READS = {
    "value": lambda scene, x, term, newton: np.sum(x.value),
    "device_value": lambda scene, x, term, newton: np.sum(x.device_value),
    "compute": lambda scene, x, term, newton: np.sum(x.compute()),
    "energy": lambda scene, x, term, newton: newton.energy(),
    "gradient": lambda scene, x, term, newton: np.sum(newton.gradient()[0]),
    "solve": lambda scene, x, term, newton: np.sum(newton.solve()[0]),
    "fixed": lambda scene, x, term, newton: np.sum(newton.fixed[0]),
    "enabled": lambda scene, x, term, newton: term.enabled,
    "function": lambda scene, x, term, newton: scene.function([])(),
    "equilibrium": lambda scene, x, term, newton: np.sum(newton.equilibrium()([np.ones(2)])[0]),
}


@pytest.mark.parametrize("name", READS)
def test_a_compiled_function_sees_the_scene_at_each_call(name):
    scene = ab.Scene()
    x = scene.primitive("beads", 2).attribute("x", [0.0, 0.0])
    scene.add_energy(x**2)
    term, newton = scene.add_energy((x - 6) ** 2), scene.minimizer([x], [[False, False]])

    def plain(a):
        return a + READS[name](scene, x, term, newton)

    compiled, changes = ab.compile(plain), [(x, "value", [k, 2.0]) for k in (0.0, 1.0, 5.0)]
    for change in *changes, (term, "enabled", False), (newton, "fixed", [[True, False]]):
        setattr(*change)
        assert_close(compiled(1.0), plain(1.0))


def test_a_compiled_function_cannot_change_a_scene():
    scene, x = element(np.ones((2, 3)), lambda p: np.sum(p * p))
    newton, term = scene.minimizer([x]), scene.add_energy(np.sum(x))

    def assign():
        x.value = np.zeros((2, 3))

    for change in assign, newton.minimize, term.remove:
        with pytest.raises(ab.TraceError, match="changes a scene"):
            ab.compile(lambda a, change=change: (change(), a)[1])(1.0)
    assert newton.energy() == 12
