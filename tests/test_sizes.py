"""Products, sums and factorisations give NumPy's answer on each side of every change of method."""

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "sides", [(8, 9, 13), (17, 4, 31), (33, 48, 42), (5, 130, 129), (4, 16, 1100), (700, 130, 131)]
)
def test_a_product_of_whole_numbers_is_exact(sides, dtype):
    a, b = (RNG.integers(-9, 9, sides[k : k + 2]).astype(dtype) for k in range(2))
    found = ab.compile(lambda a, b, c, d: (a @ b, c.T @ d.T))(a, b, a.T.copy(), b.T.copy())
    assert_array_equal(found, [a @ b] * 2)
    slope = ab.grad(lambda a: np.sum((a @ b)[::2]))(a)
    assert_array_equal(slope, np.outer(np.arange(len(a)) % 2 == 0, b.sum(1)))


@pytest.mark.parametrize("n", [29, 32, 47, 129, 401])
def test_eliminations_pivot_and_report_their_failures(n):
    a, b = RNG.normal(size=(n, n)), RNG.normal(size=(n, 3))
    solve, factor = ab.compile(np.linalg.solve), ab.compile(np.linalg.cholesky)
    assert_allclose(a @ solve(a, b), b, atol=1e-9)
    assert_allclose(a @ solve(a, b[:, 0]), b[:, 0], atol=1e-9)
    assert_allclose(a.T @ ab.grad(lambda b: solve(a, b).sum())(b), 1, atol=1e-9)
    assert_allclose(ab.compile(np.linalg.slogdet)(a), np.linalg.slogdet(a))
    positive = a @ a.T + np.eye(n)
    assert_allclose(factor(np.tril(positive)), np.linalg.cholesky(positive), atol=1e-10)
    a[:, n - 2], positive[-1, -1] = 0, 0
    with pytest.raises(np.linalg.LinAlgError):
        solve(a, b)
    with pytest.raises(np.linalg.LinAlgError):
        factor(positive)
    assert np.isnan(solve(np.full((n, n), np.nan), b)).all()


@pytest.mark.parametrize("shape", [(3, 2100), (70, 523), (9001, 5), (19, 23, 77)])
def test_reductions_reach_every_element(shape):
    def reduced(x):
        funcs = np.sum, np.max, np.min, np.bitwise_xor.reduce
        return [f(y, axis) for f in funcs for y in (x, x.T[1:]) for axis in (0, -1, None)]

    x = RNG.integers(-(2**40), 2**40, shape)
    for found, wanted in zip(ab.compile(reduced)(x), reduced(x), strict=True):
        assert_array_equal(found, wanted)


@pytest.mark.parametrize("n", [29, 41])
def test_a_batch_of_eliminations_has_the_bits_of_single_ones(n):
    def eliminated(a, b, positive):
        return np.linalg.solve(a, b), np.linalg.slogdet(a), np.linalg.cholesky(positive)

    a, b = RNG.integers(-2, 3, (11, n, n)).astype(float), RNG.normal(size=(11, n))
    positive = a @ a.mT + np.eye(n)
    a[3, 5, 7], a[4, 0, 0], a[5, 9, 2] = np.nan, np.nan, np.inf
    single, batched = ab.compile(eliminated), ab.vmap(eliminated)
    looped = ab.tree.map(lambda *rows: np.stack(rows), *map(single, a, b, positive))
    ab.tree.map(assert_array_equal, batched(a, b, positive), looped)
    for args in (np.zeros_like(a), b, positive), (a, b, -positive):
        with pytest.raises(np.linalg.LinAlgError):
            batched(*args)


@pytest.mark.parametrize("n", [3, 17, 30])
def test_a_failed_cholesky_is_handled_for_each_matrix_of_a_batch(n):
    def logarithm(a):
        try:
            return 2 * np.sum(np.log(np.diag(np.linalg.cholesky(a, upper=True))))
        except np.linalg.LinAlgError:
            return -np.trace(a)

    a = RNG.normal(size=(9, n, n))
    a = a @ a.mT + np.eye(n)
    a[1, 0, 0], a[2, -1, -1], a[3], a[4, 1, 1] = 0, -1, 1, 0
    assert_allclose(ab.vmap(logarithm)(a), [*map(logarithm, a)])
    slope = ab.grad(logarithm)
    assert_allclose(np.diag(slope(a[0])), np.diag(np.linalg.inv(a[0])))
    assert_array_equal([slope(each) for each in a[1:5]], [-np.eye(n)] * 4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize("limits", [None, (0, 4.9), (-0.7, 30.1)])
def test_a_histogram_puts_each_edge_in_numpys_bin(limits, dtype):
    edges = np.linspace(*(limits or (-3, 11)), 50).astype(dtype)
    near = [np.nextafter(edges, end, dtype=np.result_type(dtype, 1.0)) for end in (-99, 99)]
    x = np.tile(np.concatenate([edges, *near]).astype(dtype), 400)
    x = x.clip(-3, 11) if limits is None else x
    x[7] = np.nan if limits and dtype != np.int64 else x[7]
    found = ab.compile(lambda x: np.histogram(x, 49, limits))(x)
    ab.tree.map(assert_array_equal, found, np.histogram(x, 49, limits))


@pytest.mark.parametrize("x", [[0.0, np.inf], [np.nan, 1.0], [1.0, 1.0 + 3e-16]])
def test_a_histogram_needs_a_range_that_can_be_divided(x):
    with pytest.raises(ValueError, match="range"):
        ab.compile(lambda x: np.histogram(x)[0])(np.array(x))


@pytest.mark.parametrize("mode", ["reduced", "complete"])
@pytest.mark.parametrize("shape", [(17, 17), (3, 41), (41, 8), (128, 127), (129, 30)])
def test_qr_has_lapacks_factors(shape, mode):
    a = RNG.normal(size=shape)
    a[1:, 0] = 0
    factors = ab.compile(lambda a: np.linalg.qr(a, mode))
    for scale in 1, 1e200:
        (q, r), wanted = factors(scale * a), np.linalg.qr(a, mode)
        assert_allclose(q, wanted.Q, atol=1e-11)
        assert_allclose(r / scale, wanted.R, atol=1e-11)
        assert not np.tril(r, -1).any()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(5, 4100), (31, 40), (131, 257), (401, 256), (2, 49, 430)])
def test_a_matrix_times_its_transpose_is_symmetric(shape, dtype):
    def products(a, b):
        return a @ a.mT, b.mT @ b, a[..., 1:, :] @ a[..., :-1, :].mT, a[..., ::-1, :] @ a.mT

    compiled, a = ab.compile(products), RNG.integers(-9, 9, shape).astype(dtype)
    ab.tree.map(assert_array_equal, compiled(a, a.mT.copy()), products(a, a.mT))
    a = RNG.normal(size=shape).astype(dtype)
    for found in compiled(a, a.mT.copy())[:2]:
        assert_array_equal(found, found.mT)


def test_a_symmetric_product_has_derivatives_and_is_saved(tmp_path):
    a, da = RNG.integers(-9, 9, (2, 90, 260)).astype(float)
    weights = RNG.integers(-9, 9, (90, 90))
    slope = ab.grad(lambda a: np.sum(weights * (a @ a.T)))
    assert_array_equal(slope(a), (weights + weights.T) @ a)
    curvature = ab.grad(lambda a: np.sum(slope(a) * da))
    assert_array_equal(curvature(a), (weights + weights.T) @ da)
    ab.save(ab.compile(lambda a: a @ a.T), tmp_path / "gram", a)
    assert_array_equal(ab.load(tmp_path / "gram")(a), a @ a.T)
    a[5], wanted = np.nan, np.zeros_like(a)
    wanted[:2] = a[1::-1]
    assert_array_equal(ab.grad(lambda a: (a @ a.T)[0, 1])(a), wanted)
