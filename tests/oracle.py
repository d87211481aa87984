"""Comparisons with NumPy and with finite differences."""

import copy
import functools
import warnings

import arbelos as ab
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

# An array that becomes scalars, and one that becomes maps.
SIZES = [3, 300]


def _why_no_gpu():
    try:
        ab.Scene("cuda")
    except ab.DeviceError as error:
        return str(error).partition("\n")[0]
    return ""


NO_GPU = _why_no_gpu()


def assert_same(got, want, rtol=None):
    """The same structure, shapes and dtypes, and the same values up to rounding."""
    got, structure = ab.tree.flatten(got)
    want, expected = ab.tree.flatten(want)
    assert structure == expected
    for found, wanted in zip(got, map(np.asarray, want), strict=True):
        assert isinstance(found, np.ndarray | np.generic)
        if wanted.dtype.kind != "f":
            assert_array_equal(found, wanted, strict=True)
            continue
        tolerance = rtol or (1e-11 if wanted.dtype == np.float64 else 1e-4)
        scale = np.max(np.abs(wanted), where=np.isfinite(wanted), initial=0)
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(found, wanted, rtol=tolerance, atol=tolerance * min(float(scale), 1e3))


def counter():
    """A function that counts the traces that call it, and the list that grows with each."""
    traces = []
    # A cached function runs when it is traced, and this cache keeps nothing.
    return functools.lru_cache(0)(lambda: traces.append(None)), traces


def counted(func, **options):
    """`func` compiled, and a list that grows with each trace."""
    count, traces = counter()

    @functools.wraps(func)
    def counting(*args, **kwargs):
        count()
        return func(*args, **kwargs)

    return ab.compile(counting, **options), traces


def in_numpy(func, *args):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return func(*copy.deepcopy(args))


def assert_as_numpy(func, *args, rtol=None):
    """The compiled function gives the same results, and leaves the same in its arguments."""
    own, numpys = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(ab.compile(func)(*own), in_numpy(lambda: func(*numpys)), rtol)
    assert_same(*([x for x in each if isinstance(x, np.ndarray)] for each in (own, numpys)), rtol)


def outcome(func, args):
    args = copy.deepcopy(args)
    try:
        return func(*args), args
    except ab.Error:
        raise
    except Exception as error:
        return type(error), args


def assert_means(func, *calls):
    """Compiled, it gives Python's results, exceptions and writes at each of these arguments."""
    compiled = ab.compile(func)
    for args in (each if isinstance(each, tuple) else (each,) for each in calls):
        (got, own), (want, pythons) = outcome(compiled, args), outcome(func, args)
        assert got is want if isinstance(want, type) else assert_same(got, want) is None
        assert_same([*map(np.asarray, own)], pythons and [*pythons])


def difference(func, x, h=1e-5):
    """The Jacobian by central differences."""
    steps = h * np.eye(np.size(x)).reshape(-1, *np.shape(x))
    columns = np.stack([(func(x + step) - func(x - step)) / (2 * h) for step in steps], -1)
    return columns.reshape(columns.shape[:-1] + np.shape(x))


def flattened(func, args):
    """The arguments as one vector, and `func` from that to its floats as one vector."""
    x, unravel = ab.tree.ravel(args)

    def flat(x):
        leaves = ab.tree.leaves(func(*unravel(x)))
        return ab.tree.ravel([y for y in leaves if np.result_type(y) in (float, object)])[0]

    return x, flat


def assert_differentiable(func, *args, rtol=1e-5):
    """Forward mode agrees with a central difference of NumPy's values, and reverse with forward."""
    rng = np.random.default_rng(0)
    x, flat = flattened(func, args)
    v, h = rng.normal(size=x.size), 1e-7
    difference = (in_numpy(flat, x + h * v) - in_numpy(flat, x - h * v)) / (2 * h)
    tangent = ab.jvp(flat)(x, v)
    scale = 1 + np.max(np.abs(difference), initial=0) + np.max(np.abs(in_numpy(flat, x)), initial=0)
    assert_allclose(tangent, difference, rtol=rtol, atol=rtol * scale)
    w = rng.normal(size=tangent.size)
    assert_allclose(ab.vjp(flat)(x, w) @ v, w @ tangent, rtol=1e-9, atol=1e-9 * scale)


def assert_sparse_derivatives(func, *args):
    """Sparse Jacobians and Hessians give the products that forward mode does, at two points."""
    rng = np.random.default_rng(0)
    x, flat = flattened(func, args)

    def total(x):
        return np.sum(np.sin(flat(x)))

    for sparse, product in (
        (ab.jac(flat, sparse=True), ab.jvp(flat)),
        (ab.hess(total, sparse=True), ab.jvp(ab.grad(total))),
    ):
        for point in (x, x * rng.uniform(0.9, 1.1, x.size)):
            v = rng.normal(size=x.size)
            assert_same(sparse(point) @ v, product(point, v), 1e-7)
