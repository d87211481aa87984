"""Sparse derivatives have the dense ones' values, and the pattern that the mathematics gives."""

import arbelos as ab
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SIZES

MIXING = np.eye(12) + np.eye(12, k=1)


@ab.compile
def step(x, u, dt):
    angle, rate = x
    return np.stack([angle + dt * rate, rate + dt * (u * np.cos(angle) - np.sin(angle))])


def stages(z):
    """States, controls and a step length, which all stages share."""
    rows = z[:-1].reshape(-1, 3)
    return rows[:, :2], rows[:, 2], z[-1]


def looped(z):
    x, u, dt = stages(z)
    return np.concatenate([x[k + 1] - step(x[k], u[k], dt) for k in range(len(u) - 1)])


def mapped(z):
    x, u, dt = stages(z)
    return x[1:] - ab.vmap(step, (0, 0, None))(x[:-1], u[:-1], dt)


def scanned(z):
    x, u, dt = stages(z)
    return ab.scan(lambda cost, row: (cost + row[1] ** 2, step(*row, dt)), 0.0, (x, u))


def midpoints(z):
    x, u, dt = stages(z)
    return [step(step(x[k], u[k], dt / 2) - x[k + 1], u[k], dt) for k in range(len(u) - 1)]


def shooting(z):
    x, u, dt = stages(z)
    return ab.scan(lambda x, u: (step(x, u, dt / 50), None), x[0], u)[0]


def gathered(z):
    ends = np.random.default_rng(0).integers(0, len(z), (2, 2 * len(z)))
    total = np.zeros_like(z)
    np.add.at(total, ends[0], np.sin(z[ends[0]] * z[ends[1]]))
    return total


def overwritten(z):
    y = np.exp(z)
    y[::2], y[1] = z[::2] ** 3, 5.0
    y[np.arange(len(z)) % 5] = (z * z[::-1]).copy()
    return y


def python_sum(z):
    return sum(np.sin(z[k] * z[k + 1]) for k in range(len(z) - 1))


def halved(x):
    return ab.custom_jvp(np.sin, lambda x, dx: (np.sin(*x), np.cos(*x) * dx[0]))(x / 2)


MODELS = [
    looped,
    mapped,
    scanned,
    midpoints,
    shooting,
    gathered,
    overwritten,
    python_sum,
    halved,
    lambda z: np.append(z[1:] * z[:-1], np.sum(z * z)),
    lambda z: np.append(z[1:] * z[:-1], np.prod(1 + z / len(z))),
    lambda z: np.diff(np.tanh(np.diff(np.exp(np.diff(z))))),
    lambda z: np.cumsum(np.sin(z))[[2, -1]],
    lambda z: z[1:].reshape(-1, 12) ** 2 @ MIXING,
    lambda z: ab.array(scipy.sparse.eye_array(len(z), k=2)) @ z**3,
    lambda z: np.where(np.arange(len(z)) % 2, z**2, np.roll(z, 3) ** 3),
]


def point(n, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 1, n)


@pytest.mark.parametrize("n", [13, 121, 601])
@pytest.mark.parametrize("model", MODELS)
def test_values_and_pattern_are_the_dense_derivatives(model, n):
    def func(z):
        return ab.tree.ravel(model(z))[0]

    def total(z):
        return np.sum(func(z) * np.linspace(1, 2, func(z).size))

    for transform, each in ((ab.jac, func), (ab.hess, total)):
        dense, sparse = transform(each)(point(n)), transform(each, sparse=True)(point(n))
        assert isinstance(sparse, scipy.sparse.csr_array)
        assert sparse.has_canonical_format
        assert_allclose(sparse.toarray(), dense, rtol=1e-9, atol=1e-12)
        if transform is ab.hess:
            assert (sparse != sparse.T).nnz == 0
        # A second derivative may also be zero by cancelling.
        assert sparse.nnz <= np.count_nonzero(dense) * (1 if transform is ab.jac else 1.1) + 2


def test_a_large_product_with_a_constant_keeps_its_rows_apart():
    x = point(12 * 1000).reshape(-1, 12)
    found = ab.jac(lambda x: x @ MIXING, sparse=True)(x)
    assert (found != scipy.sparse.kron(scipy.sparse.eye_array(1000), MIXING.T)).nnz == 0
    assert found.nnz == 23 * 1000


@pytest.mark.parametrize("n", SIZES)
def test_the_pattern_holds_both_sides_of_a_choice_and_no_nan_leaks(n):
    def func(x):
        root = np.sqrt(x)
        return np.where(x > 0, np.roll(root, 1) * root, np.roll(x, -1))

    jacobian, hessian = ab.jac(func, sparse=True), ab.hess(lambda x: func(x).sum(), sparse=True)
    for x in (point(n), -point(n), np.zeros(n)):
        assert jacobian(x).nnz == 3 * n
        assert_allclose(jacobian(x).toarray(), ab.jac(func)(x))
        assert np.isfinite(hessian(x).data).all()


@pytest.mark.parametrize("n", SIZES)
def test_a_traced_index_may_point_anywhere(n):
    def func(x, i):
        y = x**2
        y[i] = x[0] * x[i]
        return np.append(y, np.sin(x[i]))

    jacobian = ab.jac(func, sparse=True)
    for i in (0, 1, -1):
        assert_allclose(jacobian(point(n), i).toarray(), ab.jac(func)(point(n), i))


@pytest.mark.parametrize("model", [mapped, scanned])
def test_a_dense_row_and_column_cost_their_entries_and_no_more(model):
    n = 3 * 50_000 + 1

    def func(z):
        return np.append(ab.tree.ravel(model(z))[0], np.sum(z**2))

    z, v = point(n), point(n, 1)
    for sparse, product in (
        (ab.jac(func, sparse=True), ab.jvp(func)),
        (ab.hess(lambda z: func(z).sum(), sparse=True), ab.jvp(ab.grad(lambda z: func(z).sum()))),
    ):
        assert sparse(z).nnz < 5 * n
        assert_allclose(sparse(z) @ v, product(z, v), rtol=1e-8, atol=1e-10)


def test_a_loop_of_calls_is_differentiated_once():
    def counts(n):
        jacobian = ab.jac(looped, sparse=True)
        hessian = ab.hess(lambda z, w: w @ looped(z), sparse=True)
        z = point(3 * n + 1)
        return jacobian.lower(z).op_count, str(hessian.lower(z, point(2 * n - 2))).count("= sin")

    assert counts(40) == counts(400)


def test_a_loop_of_calls_runs_as_one_map_with_the_same_bits():
    z = point(3 * 100 + 1)
    assert str(ab.compile(looped).lower(z)).count("= sin") == 1
    assert_array_equal(ab.compile(looped)(z), mapped(z).ravel())


def test_trees_several_arguments_and_dtypes():
    def func(x, p):
        return np.sum(x["a"] ** 2 * p) * x["b"]

    x, p = {"a": point(3), "b": 2.0}, point(3, 1)
    for transform in (ab.jac, ab.hess):
        sparse = ab.tree.leaves(transform(func, (0, 1), sparse=True)(x, p))
        for found, dense in zip(sparse, ab.tree.leaves(transform(func, (0, 1))(x, p)), strict=True):
            assert_allclose(found.toarray(), np.atleast_2d(dense))
    for n in SIZES:
        assert ab.jac(np.sin, sparse=True)(np.ones(n, np.float32)).dtype == np.float32
        assert ab.hess(lambda x: x @ x, sparse=True)(np.arange(n)).diagonal().tolist() == [2] * n


@pytest.mark.parametrize(
    ("func", "n", "shape"),
    [(np.sin, 0, (0, 0)), (lambda x: x[:0], 3, (0, 3)), (np.floor, 300, (300, 300))],
)
def test_a_derivative_may_have_no_entries(func, n, shape):
    found = ab.jac(func, sparse=True)(np.ones(n))
    assert (found.shape, found.nnz) == (shape, 0)


def test_a_result_is_the_callers_own():
    jacobian = ab.jac(lambda x: x[1:] * x[:-1], sparse=True)
    jacobian(np.zeros(4)).eliminate_zeros()
    assert jacobian(np.ones(4)).nnz == 6


@pytest.mark.parametrize("n", [13, 601])
@pytest.mark.parametrize("model", [mapped, shooting])
def test_a_sparse_derivative_is_a_matrix_in_traced_code_and_has_derivatives(model, n):
    def func(z):
        return model(z).ravel()

    def uses(sparse):
        def total(z):
            matrix = ab.jac(func, sparse=sparse)(z)
            return np.sum((matrix.T @ (matrix @ z)) ** 2)

        return total

    batch = np.stack([point(n), point(n, 1)])
    assert_allclose(*(ab.vmap(ab.grad(uses(sparse)))(batch) for sparse in (True, False)), 1e-8)


def test_wrong_uses_say_what_is_wrong():
    with pytest.raises(ab.ShapeDtypeError, match="one number"):
        ab.hess(np.sin, sparse=True)(np.ones(3))
    with pytest.raises(ab.TraceError, match="cannot be stacked"):
        ab.vmap(ab.jac(np.sin, sparse=True))(np.ones((2, 3)))
    with pytest.raises(ab.LimitError, match="close over it"):
        ab.jac(lambda x, i: x[i], sparse=True)(np.ones(10**5), np.arange(10**5))


@pytest.mark.parametrize("knots", [9, 70])
def test_interpolating_in_a_table_among_the_unknowns_depends_on_that_table_alone(knots):
    grid, x = np.linspace(0, 1, knots), np.random.default_rng(0).random(3000)

    def looked_up(x):
        return np.interp(x[knots:], grid, x[:knots])

    found = ab.jac(looked_up, sparse=True)(x)
    assert found.nnz <= (len(x) - knots) * (knots + 1)
    direction = np.random.default_rng(1).random(len(x))
    assert_allclose(found @ direction, ab.jvp(looked_up)(x, direction), atol=1e-12)
