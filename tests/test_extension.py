"""Sparse constants, callbacks and the user's own derivative rules."""

import arbelos as ab
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SIZES


@pytest.mark.parametrize("n", SIZES)
def test_a_sparse_constant_multiplies_as_scipys(n):
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((n + 1, n), density=3 / n, rng=rng)
    x, y = rng.normal(size=(n, 2)), rng.normal(size=n + 1)

    def products(x, y):
        a = ab.array(matrix)
        return a @ x, a @ x[:, 0], y @ a, (2 * a - a).T @ y

    wanted = matrix @ x, matrix @ x[:, 0], y @ matrix, y @ matrix
    ab.tree.map(assert_allclose, ab.compile(products)(x, y), wanted)
    assert_allclose(ab.jac(lambda x: ab.array(matrix) @ x)(x[:, 0]), matrix.toarray())


def outside(func, x):
    return ab.callback(func, x, x)


sine = ab.custom_jvp(lambda x: outside(np.sin, x), lambda x, dx: (sine(*x), cosine(*x) * dx[0]))
cosine = ab.custom_jvp(lambda x: outside(np.cos, x), lambda x, dx: (cosine(*x), -sine(*x) * dx[0]))


@pytest.mark.parametrize("n", SIZES)
def test_a_callback_with_a_rule_has_every_transform(n):
    x = np.linspace(0, 1, n)
    assert_allclose(ab.vmap(sine)(x), np.sin(x))
    assert_allclose(ab.jvp(sine)(x, x), x * np.cos(x))
    assert_allclose(ab.vmap(ab.grad(ab.grad(ab.grad(sine))))(x), -np.cos(x))
    assert_allclose(ab.hess(lambda x: sine(x).sum())(x), np.diag(-np.sin(x)))
    assert_allclose(ab.scan(lambda c, x: (c + sine(x), None), 0.0, x)[0], np.sin(x).sum())


def test_a_callback_runs_at_each_call_and_takes_trees():
    seen = []

    def record(pair):
        seen.append(pair["a"].item())
        return {"sum": pair["a"] + pair["b"], "count": len(seen)}

    func = ab.compile(lambda a, b: ab.callback(record, {"sum": b, "count": 0}, {"a": a, "b": b}))
    results = [func(a, np.ones(2)) for a in (1.0, 2.0)]
    assert seen == [1, 2]
    assert results[1]["count"] == 2
    assert_array_equal(results[1]["sum"], [3, 3])


def test_an_exception_in_a_callback_reaches_the_caller():
    error = KeyError("mine")

    def fail(x):
        if x > 50:
            raise error
        return x

    with pytest.raises(KeyError) as caught:
        ab.vmap(lambda x: outside(fail, x))(np.arange(100.0))
    assert caught.value is error


def test_a_callback_must_return_what_it_declared():
    with pytest.raises(ab.ShapeDtypeError, match=r"shape \(3,\)"):
        ab.compile(lambda x: outside(lambda x: np.ones(3), x))(np.ones(2))


def test_a_callback_without_a_rule_has_no_derivative():
    with pytest.raises(ab.TraceError, match="custom_jvp"):
        ab.grad(lambda x: outside(np.sin, x))(1.0)
    assert ab.grad(lambda x: x * outside(np.exp, ab.stop_gradient(x)))(0.0) == 1


@pytest.mark.parametrize("n", SIZES)
def test_a_rule_replaces_the_derivative_in_both_modes(n):
    rounded = ab.custom_jvp(np.round, lambda x, dx: (np.round(*x), 3 * dx[0]))
    x = np.linspace(0, 5, n)
    assert_array_equal(rounded(x), np.round(x))
    assert_array_equal(ab.jvp(rounded)(x, x), 3 * x)
    assert_array_equal(ab.grad(lambda x: np.sum(x * rounded(x)))(x), np.round(x) + 3 * x)


def test_a_rule_cannot_cover_a_value_that_its_function_closes_over():
    def func(a):
        return ab.custom_jvp(lambda x: a * x, lambda x, dx: (a * x[0], a * dx[0]))(1.0)

    with pytest.raises(ab.TraceError, match="closes over"):
        ab.grad(func)(2.0)


def test_a_rule_that_uses_its_own_function_is_followed_or_refused():
    # The rule doubles the slope, so a derivative that ignored it would be half as large.
    grow = ab.custom_jvp(np.exp, lambda x, dx: (grow(*x), 2 * grow(*x) * dx[0]))
    for derivative in (ab.grad, lambda func: lambda x: ab.jvp(func)(x, 1.0)):
        func = grow
        for order in range(1, 5):
            func = derivative(func)
            assert func(0.0) == 2**order
        with pytest.raises(ab.LimitError, match="followed to order 4"):
            derivative(func)(0.0)
