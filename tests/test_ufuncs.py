"""Every ufunc gives NumPy's values and dtypes, at special values too, and its own derivative."""

import itertools
import operator

import arbelos as ab
import numpy as np
import pytest
import scipy.special
from arbelos._numpy.ufuncs import COMPOSED, NATIVE
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SIZES, assert_as_numpy, in_numpy

NUMPYS = {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature}
NUMPYS = sorted(NUMPYS - {np.isnat}, key=lambda ufunc: ufunc.__name__)
SCIPYS = [getattr(scipy.special, k) for k in sorted({*NATIVE, *COMPOSED}) if not hasattr(np, k)]

FLOATS = [0.0, -0.0, 0.3, -0.5, 1, -1, 1.5, 2, -2.5, 7, -30, 1e-30, 1e20, np.inf, -np.inf, np.nan]
VALUES = {
    np.float64: [*FLOATS, 1e-310, 1e300],
    np.float32: FLOATS,
    np.int64: [0, 1, -1, 2, -3, 7, 64, 2**40 + 1, 2**63 - 1, -(2**63)],
    np.int32: [0, 1, -1, 5, -12, 31, 2**31 - 1, -(2**31)],
    np.uint8: [0, 1, 3, 8, 200, 255],
    bool: [False, True],
}


def name(ufunc):
    return ufunc.__name__


def assert_close(found, wanted, ulps):
    assert found.dtype == wanted.dtype
    if wanted.dtype.kind != "f":
        return assert_array_equal(found, wanted)
    limits = np.finfo(wanted.dtype)
    assert_allclose(found, wanted, rtol=ulps * limits.eps, atol=ulps * limits.smallest_subnormal)


@pytest.mark.parametrize("ufunc", NUMPYS, ids=name)
def test_numpys_ufuncs_agree_on_every_pair_of_dtypes_and_special_values(ufunc):
    for dtypes in itertools.product(VALUES, repeat=ufunc.nin):
        args = [x.ravel() for x in np.meshgrid(*(np.array(VALUES[k], k) for k in dtypes))]
        if ufunc is np.reciprocal and args[0].dtype.kind != "f":
            args = [args[0][args[0] != 0]]  # NumPy's integer 1 / 0 depends on the processor.
        compiled = ab.compile(lambda *args: ufunc(*args))
        try:
            wanted = ab.tree.leaves(in_numpy(ufunc, *args))
        except (TypeError, ValueError) as error:
            with pytest.raises(TypeError if isinstance(error, TypeError) else ValueError):
                compiled(*args)
            continue
        if wanted[0].dtype == np.float16:
            with pytest.raises(ab.TraceError, match="float16"):
                compiled(*args)
            continue
        for found, each in zip(ab.tree.leaves(compiled(*args)), wanted, strict=True):
            assert_close(found, each, 8)
            if ufunc not in (np.maximum, np.minimum, np.fmax, np.fmin):
                assert_array_equal(np.signbit(found[each == 0]), np.signbit(each[each == 0]))


@pytest.mark.parametrize("ufunc", [np.divmod, np.fmod, np.gcd, np.lcm], ids=name)
def test_large_arrays_of_integers_divide_exactly_beyond_a_floats_digits(ufunc):
    sizes = [2**bits + k for bits in (1, 24, 26, 52, 53, 54, 62) for k in (-2, -1, 0, 1)]
    values = np.array([*sizes, *(-k for k in sizes), 2**63 - 1, -(2**63)])
    assert_as_numpy(lambda a, b: ufunc(a, b), values[:, None], values)


def test_frexp_is_exact_beside_every_power_of_two():
    powers = np.ldexp(1.0, np.arange(-1074, 1024))
    x = np.stack([powers, -np.nextafter(powers, 0), np.nextafter(powers, np.inf), 1.9 * powers])
    assert_array_equal(ab.compile(lambda x: np.frexp(x))(x), np.frexp(x))


@pytest.mark.parametrize("ufunc", SCIPYS, ids=name)
def test_scipys_ufuncs_agree_at_special_values(ufunc):
    values = [*FLOATS, 0.99, 0.01, 12.5]
    args = [x.ravel() for x in np.meshgrid(*[np.array(values, float)] * ufunc.nin)]
    assert_close(ab.compile(lambda *args: ufunc(*args))(*args), in_numpy(ufunc, *args), 2000)


def is_real(ufunc):
    return "d" * ufunc.nin + "->d" in ufunc.types


@pytest.mark.parametrize("ufunc", [*filter(is_real, [*NUMPYS, *SCIPYS])], ids=name)
def test_first_and_second_derivatives_agree_with_finite_differences(ufunc):
    def along(t):
        return ufunc(*[t, 0.45 + t * t / 3][: ufunc.nin])

    t, h = np.array([-2.3, -0.61, 0.13, 0.37, 0.83, 1.29, 3.4]), 1e-6
    t = t[np.isfinite(in_numpy(along, t))]
    for lower, upper in itertools.pairwise([along, ab.grad(along), ab.grad(ab.grad(along))]):
        slopes = (ab.vmap(lower)(t + h) - ab.vmap(lower)(t - h)) / (2 * h)
        assert_allclose(ab.vmap(upper)(t), slopes, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("dtype", VALUES)
@pytest.mark.parametrize("number", [True, 3, 2.5, np.float32(2), np.int32(3), np.array(2.0)])
def test_a_scalar_promotes_as_in_numpy_2(dtype, number):
    x = np.array([1, 1], dtype)
    for operation in (operator.add, operator.mul, operator.truediv, operator.lt, np.maximum):
        assert_as_numpy(operation, x, number)
        assert_as_numpy(lambda x, operation=operation: operation(number, x), x)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.maximum, np.subtract, np.logaddexp])
def test_a_ufunc_has_its_methods(ufunc, n):
    def methods(x):
        target, out = x.copy(), np.zeros_like(x)
        ufunc.at(target, ([0, 1, 0], [2, 0, 2]), x[1, :3])
        ufunc(x, x[0], out=out, where=x > 1)
        runs = ufunc.reduceat(x, [0, 2], 1)
        return (
            ufunc.reduce(x, 1),
            ufunc.accumulate(x),
            ufunc.outer(x[0], x[:, 0]),
            target,
            out,
            runs,
        )

    assert_as_numpy(methods, np.random.default_rng(0).uniform(0.9, 1.1, (2, n)))


@pytest.mark.parametrize("n", SIZES)
def test_any_kind_of_array_is_an_argument(n):
    x = np.arange(4.0 * n).reshape(4, n)
    frozen, shared = np.frombuffer(x.tobytes()), np.broadcast_to(x[0], (2, n))
    swapped = x.astype(x.dtype.newbyteorder())
    for arg in (x[:0], np.array(2.0), x[::-2, ::2], np.asfortranarray(x), frozen, shared, swapped):
        assert_as_numpy(lambda x: (2 * x + 1, x.sum()), arg)
