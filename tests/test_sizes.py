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
