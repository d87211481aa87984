"""Attributes compute what NumPy's indexing does, and bad input leaves a scene as it was."""

import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import arbelos as ab
import numpy as np
import pytest

RNG = np.random.default_rng(0)
POINTS, EDGES = RNG.normal(size=(37, 3)), RNG.integers(37, size=(50, 2))
MEMBERS, OFFSETS = np.array([3, 3, 1, 0, 36, 7]), np.array([0, 3, 3, 4, 6])


@pytest.fixture
def s():
    scene = ab.Scene()
    vertices, edges = scene.primitive("vertices", 37), scene.primitive("edges", 50)
    x, k = vertices.attribute("x", POINTS), scene.attribute("k", 2)
    ends, w = edges.connect(vertices, EDGES), edges.attribute("w", np.ones(50))
    ragged = scene.primitive("cells", 4).connect(vertices, MEMBERS, offsets=OFFSETS)
    return SimpleNamespace(**locals())


@pytest.mark.parametrize(
    "formula",
    [
        lambda e: np.linalg.norm(e[1] - e[0]),
        lambda e: np.cross(e[0], e[1]) * np.sin(e),
        lambda e: np.linalg.eigvalsh(e.T @ e + np.eye(3)),
        lambda e: np.argmax(e),
        lambda e: e > 0,
        lambda e: e.astype(np.float32) * 2,
        lambda e: e.ravel()[np.argmin(e)],
        lambda e: np.cumsum(np.outer(e, np.arange(60.0)).ravel())[::50],
        ab.compile(lambda e: ab.while_loop(lambda v: v < 50, lambda v: v * 2, 1 + e[0, 0] ** 2)),
        ab.grad(lambda e: np.sum(np.exp(e[0] * e[1]))),
        lambda e: ab.vmap(lambda row: row @ row)(e),
        lambda e: ab.root(lambda y, c: y**3 + y - c, np.zeros(3), args=(e[0],), tol=1e-13),
    ],
)
def test_an_attribute_is_its_formula_at_each_instance(s, formula):
    found, expected = formula(s.ends.join(s.x)).compute(), np.array([*map(formula, POINTS[EDGES])])
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


def test_a_value_is_a_copy_that_cannot_be_written(s):
    given = POINTS + 1
    before, s.x.value = s.x.value, given
    given[:] = 0
    assert (before == POINTS).all() and (s.x.compute() == POINTS + 1).all()
    with pytest.raises(ValueError, match="read-only"):
        s.x.value[0] = 0


def test_a_constant_of_the_scene_has_one_value(s):
    scaled = s.k * s.x
    s.k.value = 0.25
    assert s.k.value.shape == (s.k**2).compute().shape == () and s.k.primitive is None
    assert (scaled.compute() == POINTS / 4).all() and scaled.primitive == s.vertices


def test_integer_data_indexes_and_refuses_fractions(s):
    kind = s.vertices.attribute("kind", np.arange(37) % 3)
    assert (s.x[kind].compute() == POINTS[np.arange(37), kind.value]).all()
    with pytest.raises(TypeError, match="'kind' holds int64, not 0.5"):
        kind.value = np.full(37, 0.5)
    kind.value = np.where(np.arange(37) == 20, 3, 0)
    with pytest.raises(IndexError, match="instance 20 of 'vertices'"):
        s.x[kind].compute()


def test_a_join_keeps_an_arity_of_one(s):
    for indices in EDGES[:, 0], EDGES[:, :1]:
        assert (
            s.edges.connect(s.vertices, indices).join(s.x).compute() == POINTS[EDGES[:, :1]]
        ).all()


def test_sums_and_means_are_zero_for_an_empty_row(s):
    rows = np.split(POINTS[MEMBERS] ** 2, OFFSETS[1:-1])
    np.testing.assert_allclose(s.ragged.sum(s.x**2).compute(), [row.sum(0) for row in rows])
    means = [row.sum(0) / max(len(row), 1) for row in rows]
    np.testing.assert_allclose(s.ragged.mean(s.x**2).compute(), means)
    np.testing.assert_allclose(s.ends.mean(s.x).compute(), POINTS[EDGES].mean(1))
    assert s.ragged.sum(s.x[0] > 0).compute().tolist() == [
        *np.diff(np.cumsum([0, *(POINTS[MEMBERS, 0] > 0)])[OFFSETS])
    ]


def test_unions_nest_and_number_their_parts_in_turn(s):
    inner = s.scene.union("inner", [s.x, s.ends.mean(s.x)])
    outer = s.scene.union("outer", [s.ragged.sum(s.x), 2 * inner, s.x])
    expected = np.vstack([s.ragged.sum(s.x).compute(), 2 * POINTS, POINTS[EDGES].sum(1), POINTS])
    indices = RNG.integers(len(expected), size=(200, 3))
    joined = s.scene.primitive("triples", 200).connect(outer.primitive, indices).join(outer)
    assert outer.primitive.count == len(expected)
    np.testing.assert_allclose(joined.compute(), expected[indices])


def test_joins_nest_deeply(s):
    turn = np.roll(np.arange(37), 1)
    following, found, expected = s.vertices.connect(s.vertices, turn), s.x, POINTS
    for _ in range(2000):
        found, expected = following.join(found)[0] + 1, expected[turn] + 1
    assert (found.compute() == expected).all()


def test_a_dynamic_primitive_needs_its_data_again_after_a_change_of_count(s):
    pairs = s.scene.primitive("pairs", 0, dynamic=True)
    link, weight = pairs.connect(s.vertices, np.zeros((0, 2), int)), pairs.attribute("weight", [])
    weighted = weight * link.join(s.x)
    assert weighted.compute().shape == (0, 2, 3)
    link.update(EDGES[:5])
    with pytest.raises(ValueError, match="Assign its attribute 'weight' again"):
        weighted.compute()
    weight.value = np.full(5, 2.0)
    link.update(EDGES[5:10])
    assert (weighted.compute() == 2 * POINTS[EDGES[5:10]]).all()
    link.update([])
    assert pairs.count == 0 and weighted.compute().shape == (0, 2, 3)


def test_indices_into_a_primitive_that_shrank_are_refused(s):
    pairs = s.scene.primitive("pairs", 50, dynamic=True)
    link = pairs.connect(s.vertices, EDGES)
    last = s.scene.primitive("last", 1).connect(pairs, [49]).join(link.join(s.x))
    link.update(EDGES[:3])
    with pytest.raises(IndexError, match="index 49, but 'pairs' now has 3"):
        last.compute()


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda s: s.edges.connect(s.vertices, EDGES * 0 + 37), IndexError, "index 37 in row 0"),
        (lambda s: s.edges.connect(s.vertices, EDGES - 1), IndexError, "index -1 in row"),
        (lambda s: s.edges.connect(s.vertices, EDGES * 1.0), TypeError, "must hold integers"),
        (lambda s: s.edges.connect(s.vertices, EDGES[1:]), ValueError, "50 instances, but 49"),
        (lambda s: s.edges.connect(s.x, EDGES), TypeError, "leads to a primitive"),
        (lambda s: s.edges.connect(s.vertices, [0], offsets=[0, 2]), ValueError, "offsets must"),
        (lambda s: s.ends.update(EDGES[::-1]), ValueError, "Create it as dynamic"),
        (lambda s: s.vertices.attribute("y", POINTS.T), ValueError, "37 instances"),
        (lambda s: s.vertices.attribute("y", POINTS * 1j), TypeError, "real numbers"),
        (lambda s: setattr(s.x, "value", POINTS[1:]), ValueError, r"\(37, 3\), not \(36, 3\)"),
        (lambda s: setattr(s.x, "value", 2 * s.x), TypeError, "needs numbers"),
        (lambda s: setattr(s.x[0], "value", POINTS[:, 0]), AttributeError, "only a data"),
        (lambda s: setattr(s.x, "values", POINTS), AttributeError, "'values'"),
        (lambda s: s.x.__setitem__(0, 1.0), ValueError, "read-only"),
        (lambda s: (2 * s.x).value, AttributeError, "compute"),
        (lambda s: s.x * s.w, ValueError, "'vertices' is combined with one of 'edges'"),
        (lambda s: np.stack([s.x[0], s.w]), ValueError, "is combined with"),
        (lambda s: s.x.copy().__setitem__(0, s.w), ValueError, "is combined with"),
        (lambda s: ab.compile(lambda a, b: a * b)(s.x, s.w), ValueError, "is combined with"),
        (lambda s: s.x * ab.Scene().attribute("k", 1.0), ValueError, "two different scenes"),
        (lambda s: s.ends.join(s.w), ValueError, "belongs to 'edges'"),
        (lambda s: s.ragged.join(s.x), ValueError, "Use sum or mean"),
        (lambda s: s.scene.union("u", [s.x, s.w]), ValueError, r"shapes \(3,\) and \(\)"),
        (lambda s: s.scene.union("u", []), ValueError, "at least one"),
        (lambda s: s.scene.add_energy(s.x), ValueError, "one number for each instance"),
        (lambda s: s.scene.add_energy(s.w, "psd"), ValueError, "'abs', 'clamp' or 'none'"),
        (lambda s: s.scene.add_energy(s.w * ab.sym("a")), TypeError, "not of its scene"),
        (lambda s: s.scene.minimizer([2 * s.x]), ValueError, "data attribute is needed"),
        (lambda s: s.scene.minimizer([s.x, s.x]), ValueError, "listed twice"),
        (lambda s: s.scene.minimizer(s.x), TypeError, "must be a list"),
        (lambda s: s.scene.minimizer([s.x], [np.ones(3, bool)]), ValueError, "its mask"),
        (lambda s: s.scene.minimizer([s.x], [np.arange(37)]), TypeError, "booleans"),
        (lambda s: s.scene.primitive("p", -1), ValueError, "negative"),
        (lambda s: s.scene.primitive("p", 10**30), ab.LimitError, "instances"),
        (lambda s: ab.Scene(device="tpu"), ab.DeviceError, "'tpu'"),
    ],
)
def test_a_mistake_raises_at_once_and_changes_nothing(s, mistake, error, words):
    s.scene.add_energy(np.sum(s.ends.join(s.x)))
    with pytest.raises(error, match=words):
        mistake(s)
    assert s.scene.minimizer([s.x]).energy() == pytest.approx(POINTS[EDGES].sum())


def test_other_traced_arrays_are_no_attributes():
    assert not hasattr(ab.sym("a"), "value") and not hasattr(ab.sym("a"), "compute")
    assert ab.compile(lambda x: x + hasattr(x, "value"))(1.0) == 1.0


def test_an_attribute_keeps_its_scene_alive():
    doubled = 2 * ab.Scene().primitive("p", 2).attribute("x", [1, 2])
    gc.collect()
    assert doubled.compute().tolist() == [2, 4]


def test_threads_share_a_scene(s):
    def job(k):
        return (k * s.ends.join(s.x)).compute()

    with ThreadPoolExecutor(4) as pool:
        for k, found in enumerate(pool.map(job, range(1, 40)), 1):
            assert (found == k * POINTS[EDGES]).all()
