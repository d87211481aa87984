"""Long sorts, selections and searches give NumPy's stable answer, wherever they run."""

import arbelos as ab
import numpy as np
import pytest
from exported import Exported
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_as_numpy

RNG = np.random.default_rng(0)
ODD = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 5e-324, 1.7e308, -1.7e308, 1.0])
DATA = {
    "normal": lambda n: RNG.normal(size=n),
    "odd": lambda n: np.where(RNG.random(n) < 0.5, RNG.choice(ODD, n), RNG.normal(size=n)),
    "zeros": lambda n: RNG.choice(ODD[:2], n),
    "nans": lambda n: RNG.choice(ODD[2:4], n),
    "magnitudes": lambda n: np.ldexp(RNG.normal(size=n), RNG.integers(-1000, 1000, n)),
    "neighbours": lambda n: 1 + RNG.integers(0, 99, n) * 2.0**-52,
    "falling": lambda n: -np.arange(n, dtype=float),
    "periodic": lambda n: np.resize([3.0, 1.0, 2.0, 1.0], n),
    "float32": lambda n: np.round(RNG.normal(size=n), 1).astype(np.float32),
    "int64": lambda n: np.append(RNG.integers(-(2**63), 2**63, n - 2), [2**63 - 1, -(2**63)]),
    "close integers": lambda n: 2**62 + RNG.integers(0, 300, n),
    "largest integers": lambda n: 2**63 - 1 - RNG.integers(0, 3, n),
    "int8": lambda n: RNG.integers(-128, 128, n, np.int8),
    "bool": lambda n: RNG.random(n) < 0.3,
}


def assert_same_bits(found, wanted):
    assert_array_equal(found, wanted, strict=True)
    assert_array_equal(np.signbit(found * 1.0), np.signbit(wanted * 1.0))


def partition_order(x, k):
    """The elements below the pivot, its equals, and the rest, each in their own order."""
    ranks = np.unique(x, return_inverse=True)[1]
    return np.argsort(np.sign(ranks - np.sort(ranks)[k]), kind="stable")


@pytest.mark.parametrize("n", [33, 1000, 30_000])
@pytest.mark.parametrize("kind", DATA)
def test_sorts_and_selections_are_stable(kind, n):
    x, ranks = DATA[kind](n), [0, 1, n // 3, n // 2, n // 2 + 1, n - 1]
    order, parts = np.argsort(x, kind="stable"), partition_order(x, n // 3)

    def func(x):
        picked = ab._core.order_statistics(x, ranks, 0)
        halves = np.partition(x, n // 3), np.argpartition(x, n // 3 - n)
        return np.sort(x), np.argsort(x), picked, *halves

    wanted = x[order], order, x[order[ranks]], x[parts], parts
    for each, expected in zip(ab.compile(func)(x), wanted, strict=True):
        assert_same_bits(each, expected)


@pytest.mark.parametrize("kind", DATA)
def test_the_first_extreme_and_the_members_are_numpys(kind):
    def func(x, y):
        rows = x[:4004].reshape(4, 1001)
        extremes = np.argmax(x), np.argmin(x), rows.argmax(1), rows.T.argmin(0, keepdims=True)
        return *extremes, np.isin(rows, y), np.isin(x, y[:99] * 1.0, invert=True)

    x = DATA[kind](70_001)
    assert_as_numpy(func, x, np.append(x[::7], DATA[kind](99)))


@pytest.mark.parametrize("at", [0, 31, 32, 975, 991, 992, 999])
def test_an_extreme_is_found_at_the_edge_of_a_block(at):
    x = np.zeros(1000)
    x[[at, -1]] = 1
    assert ab.compile(lambda x: (np.argmax(x), np.argmin(-x)))(x) == (at, at)


@pytest.mark.parametrize("axis", [0, 1, 2, None])
def test_every_axis_is_ordered(axis):
    def func(a):
        levels = np.quantile(a, [0.9, 0.25], axis), np.percentile(a, np.arange(0, 101, 10), axis)
        order = np.argsort(a, axis, kind="stable")
        return np.sort(a, axis), order, np.median(a, axis), *levels

    a = np.round(RNG.normal(size=(20, 41, 5)), 1)
    assert_as_numpy(func, a)
    a[3, 4, 2] = np.nan
    assert_as_numpy(func, a)


def test_sets_are_numpys():
    def func(i, j):
        sets = np.unique(i, True, True, True), np.union1d(i, j), np.intersect1d(i, j)
        return *sets, np.lexsort((i, j % 3)), np.compress(j[:500] > 0, i)

    assert_as_numpy(func, *RNG.integers(-400, 400, (2, 700)))


@pytest.mark.parametrize("index", [-1, 600])
def test_an_index_out_of_range_is_numpys_error(index):
    flat = np.arange(600, dtype=np.int32)
    for func in (
        lambda k: np.unravel_index(k, (5, 6, 20)),
        lambda k: np.ravel_multi_index([k], [600]),
    ):
        assert_as_numpy(func, flat)
        with pytest.raises(ValueError, match="out of bounds"):
            ab.compile(func)(np.append(flat, index))


@pytest.mark.parametrize(("kth", "error"), [(50, ValueError), (-51, ValueError), (1.0, TypeError)])
def test_a_partition_needs_a_position(kth, error):
    with pytest.raises(error):
        ab.compile(lambda x: np.partition(x, kth))(np.ones(50))


def test_sorted_constants_are_constants():
    def func(x):
        return x[: int(np.sort(ab.array(np.arange(99.0, 0, -1)))[2])]

    assert len(ab.compile(func)(np.ones(9))) == 3


@pytest.mark.parametrize("n", [40, 300])
def test_derivatives_follow_the_stable_order(n):
    x, weights = np.round(RNG.normal(size=(3, n)), 1), RNG.normal(size=n)
    order = np.argsort(x, kind="stable")
    ranks = np.argsort(order)

    def cost(x):
        return np.sum(weights * np.sort(x) ** 2) + np.sum(np.median(x, -1) + np.argsort(x)[..., 0])

    slope = 2 * weights[ranks] * x + 0.5 * np.isin(ranks, [n // 2 - 1, n // 2])
    assert_allclose(ab.grad(cost)(x), slope)
    assert_allclose(ab.vmap(ab.grad(cost))(x), slope)
    assert_allclose(ab.grad(lambda x: np.sum(ab.vmap(cost)(x)))(x), slope)
    assert_allclose(ab.hess(cost)(x[0]), np.diag(2 * weights[ranks[0]]))
    assert_array_equal(ab.jac(np.sort, sparse=True)(x[0]).toarray(), np.eye(n)[order[0]])
    moved = ab.jvp(lambda x: np.partition(x, 7))(x[0], weights)
    assert_array_equal(moved, weights[partition_order(x[0], 7)])


def ordered(a):
    parts = np.partition(a, 9), np.argpartition(a, 9), np.isin(a, a[0, :35] + 1)
    slope = ab.grad(lambda a: np.sum(np.median(a, 1)))(a)
    return np.sort(a), np.argsort(a), np.quantile(a, 0.25, 1), slope, *parts


@pytest.mark.parametrize("shape", [(1, 40), (3, 300)])
def test_the_interpreter_a_file_and_c_agree(shape, tmp_path, monkeypatch):
    a = np.round(4 * RNG.normal(size=shape))
    ab.save(ordered, tmp_path / "f.arb", a)
    wanted, loaded = ab.compile(ordered)(a), ab.load(tmp_path / "f.arb")
    assert_array_equal(ab.grad(lambda a: np.sum(loaded(a)[2]))(a).sum(1), 1)
    found = [loaded(a), Exported(ordered, (a,), tmp_path, np.float64)(a)]
    monkeypatch.setenv("ARBELOS_BACKEND", "interpreter")
    for results in (*found, ab.compile(lambda a: ordered(a))(a)):
        for each, expected in zip(results, wanted, strict=True):
            assert_array_equal(each, expected)
