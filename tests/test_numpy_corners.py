"""Corners of NumPy's meaning: zeros in products, the order of axes in memory, and low rank."""

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import SIZES, assert_as_numpy

BAND = np.eye(5) + 2 * np.eye(5, k=1)
HOLES = np.array([[0, 1, 0, 0, 2], [0] * 5, [3, 0, 0, 4, 0], [1, 1, 0, 1, 1], [0, 0, 0, 0, 5.0]])
PRODUCTS = {
    "matmul": lambda x: BAND @ x,
    "on the right": lambda x: x @ HOLES,
    "dot": lambda x: np.dot(HOLES, x),
    "einsum": lambda x: np.einsum("ij,j", HOLES, x),
    "convolve": lambda x: np.convolve(x, [1.0, 0.0, 2.0]),
    "a chain": lambda x: HOLES @ np.diag(x) @ BAND @ np.ones(5),
    "a constant": lambda x: np.array([0.0, x[0]], like=x) @ np.array([np.inf, 1.0]),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_zero_times_what_is_not_finite_is_nan_in_a_product(name):
    func = ab.compile(PRODUCTS[name])
    for k in range(5):
        for value in np.inf, -np.inf, np.nan, -1e300:
            x = np.where(np.arange(5) == k, value, 1.0)
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(func(x), PRODUCTS[name](x))


def test_zeros_in_a_chain_of_products_stay_out_of_a_derivatives_pattern():
    slope = ab.jac(lambda x: (np.diag(x) @ BAND @ np.eye(5)) @ np.sin(x), sparse=True)
    assert_array_equal(slope(np.ones(5)).indices, np.nonzero(BAND)[1])


NEW_ARRAYS = {
    "zeros": lambda x: np.zeros(x.shape, order="F", like=x),
    "full": lambda x: np.full(x.shape, 2.0, order="F", like=x),
    "eye": lambda x: np.eye(*x.shape, order="F", like=x),
    "zeros_like": lambda x: np.zeros_like(x.T),
    "ones_like in C": lambda x: np.ones_like(x.T, order="C"),
    "np.copy": lambda x: np.copy(x.T),
    "the method copy": lambda x: x.T.copy(),
    "a copy in A": lambda x: x.T.copy("A"),
    "a strided copy in A": lambda x: np.copy(x.T[::2], "A"),
    "a strided copy in K": lambda x: np.copy(x.T[::-2], "K"),
    "array": lambda x: np.array(x.T, like=x),
    "asarray": lambda x: np.asarray(x, order="F", like=x),
    "astype": lambda x: x.T.astype(np.float32),
    "an operator": lambda x: 2 * x.T + x[:, 0],
    "a sign": lambda x: -x.T,
    "mixed orders": lambda x: x.T + x.T.copy(),
    "a ufunc": lambda x: np.sin(x.T),
    "a ufunc in F": lambda x: np.add(x, 1, order="F"),
    "where": lambda x: np.where(x.T > 2, x.T, 0.0),
    "three axes": lambda x: np.stack([x, x]).transpose(1, 0, 2) + 1,
}


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("name", NEW_ARRAYS)
def test_a_new_arrays_order_decides_whether_ravel_shares_writes(name, n):
    def written(x):
        y = NEW_ARRAYS[name](x + 1)
        y.ravel()[1] = -1
        y.T.reshape(-1)[2] = -2
        return y

    assert_as_numpy(written, np.arange(2.0 * n).reshape(2, n))


def test_lstsq_has_no_residuals_at_deficient_rank():
    a, b = np.outer([1.0, 2, 3], [1, 2]), np.eye(3)[:, :2]
    assert_as_numpy(lambda a, b: np.linalg.lstsq(a, b)[::2], a, b)
    assert_as_numpy(lambda b: np.linalg.lstsq(ab.array(a), b)[1], b)
    with pytest.raises(np.linalg.LinAlgError, match="full rank"):
        ab.compile(lambda a, b: np.linalg.lstsq(a, b)[1][1])(a, b)


@pytest.mark.parametrize("n", [5, 300])
def test_sums_of_unsigned_integers_are_unsigned(n):
    def totals(x):
        total = x.sum()
        return total, np.cumsum(x), x[:3].prod(), total + x, total + np.int64(1), x[total % 5]

    x = np.resize(np.uint8([250, 3, 255]), n)
    for given in x, np.cumsum(x):
        for found, wanted in zip(ab.compile(totals)(given), totals(given), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)
    for beyond in lambda x: x[:2].sum() - x.sum(), lambda x: np.tile(x[:1], 8).prod():
        with pytest.raises(ab.LimitError, match="uint64"):
            ab.compile(beyond)(x)
    with pytest.raises(ab.TraceError, match="uint64"):
        ab.compile(lambda x: x + 1)(np.uint64([2**63]))
