"""Derivatives and `vmap`, alone and in each other."""

import itertools

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SIZES, assert_same, difference
from scipy import optimize


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("n", [3, 17, 256, 257, 300])
def test_rosenbrocks_derivatives_are_scipys(n):
    x, v = np.random.default_rng(n).normal(size=(2, n))
    gradient, hessian = optimize.rosen_der(x), optimize.rosen_hess(x)
    assert_same(ab.value_and_grad(rosenbrock)(x), (optimize.rosen(x), gradient))
    assert_same(ab.jac(rosenbrock)(x), gradient)
    assert_same(ab.jvp(rosenbrock)(x, v), gradient @ v)
    assert_same(ab.vjp(rosenbrock)(x, 2.0), 2 * gradient)
    for func in (ab.hess(rosenbrock), ab.jac(ab.grad(rosenbrock)), ab.jac(ab.jac(rosenbrock))):
        assert_same(func(x), hessian)
    along = ab.jvp(ab.grad(rosenbrock)), ab.vjp(ab.grad(rosenbrock)), ab.grad(ab.jvp(rosenbrock))
    for func in along:
        assert_same(func(x, v), hessian @ v)


def weights(x):
    return np.cos(np.arange(x.size)).reshape(x.shape)


def twice(f, x):
    return ab.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, f(c[1]) / 2), (0, x))[1]


# Each turns a function from vectors to vectors into another, with Arbelos and without.
LAYERS = {
    "compile": (ab.compile, lambda f: f),
    "grad": (
        lambda f: ab.grad(lambda x: f(x) @ weights(x)),
        lambda f: lambda x: difference(f, x).T @ weights(x),
    ),
    "jvp": (
        lambda f: lambda x: ab.jvp(f)(x, np.sin(x)),
        lambda f: lambda x: difference(f, x) @ np.sin(x),
    ),
    "vjp": (
        lambda f: lambda x: ab.vjp(f)(x, np.sin(x)),
        lambda f: lambda x: np.sin(x) @ difference(f, x),
    ),
    "jac": (
        lambda f: lambda x: x @ ab.jac(f)(x),
        lambda f: lambda x: x @ difference(f, x),
    ),
    "vmap": (
        lambda f: lambda x: np.array([1, -0.5]) @ ab.vmap(f)(np.stack([x, x[::-1] / 2])),
        lambda f: lambda x: f(x) - 0.5 * f(x[::-1] / 2),
    ),
    "scan": (
        lambda f: lambda x: ab.scan(lambda c, _: (f(c) / 2, None), x, length=2)[0],
        lambda f: lambda x: f(f(x) / 2) / 2,
    ),
    "while": (
        lambda f: lambda x: twice(f, x),
        lambda f: lambda x: f(f(x) / 2) / 2,
    ),
    "cond": (
        lambda f: lambda x: ab.cond(x[0] < 99, f, np.log, x),
        lambda f: f,
    ),
}


def field(x):
    return np.sin(x) * np.roll(x, 1) + np.mean(x**2)


@pytest.mark.parametrize("n", [3, 260])
@pytest.mark.parametrize(("outer", "inner"), [*itertools.product(LAYERS, repeat=2)])
def test_any_transform_of_any_other_is_what_it_stands_for(outer, inner, n):
    x, func = np.random.default_rng(0).uniform(-1, 1, n), ab.compile(LAYERS[inner][0](field))
    assert_same(ab.compile(LAYERS[outer][0](func))(x), LAYERS[outer][1](func)(x), 1e-6)
    if outer == "compile":
        assert_same(func(x), LAYERS[inner][1](field)(x), 1e-6)


def test_high_derivatives_of_the_sine_go_round():
    func = np.sin
    for order in range(1, 9):
        func = (ab.grad, ab.jac)[order % 2](func)
        assert_allclose(func(0.3), np.sin(0.3 + order * np.pi / 2))


def test_nested_derivatives_do_not_confuse_their_variables():
    assert ab.grad(lambda x: x * ab.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert ab.grad(lambda x: x * ab.grad(lambda y: x * y)(x))(3.0) == 6
    assert ab.jvp(lambda x: x * ab.jvp(lambda y: x * y)(x, x))(2.0, 1.0) == 12


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [((), ()), ((), (3,)), ((2, 3), (4,)), ((1,), (1, 1)), ((0,), (2,)), ((2,), (0,))]
    + [((300,), (2,)), ((2,), (20, 15)), ((17, 17), ())],
)
def test_a_jacobian_has_the_axes_of_the_result_and_then_of_the_argument(inputs, outputs):
    rng = np.random.default_rng(0)
    matrix, x = rng.normal(size=outputs + inputs), rng.normal(size=inputs)

    def func(x):
        return np.tensordot(matrix, np.exp(x), x.ndim)

    assert_same(ab.jac(func)(x), matrix * np.exp(x))
    identity = np.eye(x.size).reshape(inputs + inputs)
    spread = matrix.reshape(outputs + (1,) * x.ndim + inputs)
    assert_same(ab.hess(func)(x), spread * np.exp(x) * identity)


def test_argnums_choose_the_arguments():
    def func(x, y=3.0, *, scale=1.0):
        return scale * x**2 * y

    assert_same(ab.grad(func, (1, 0))(2.0, 5.0), (4.0, 20.0))
    assert_same(ab.grad(func, (1,))(2.0, scale=2.0), 8.0)
    assert_same(ab.grad(func, -1)(y=1.0, x=2.0), 4.0)
    assert_same(ab.jac(func, [0, 1])(2.0), (12.0, 4.0))
    assert_same(ab.hess(func, (0, 1))(2.0), ((6.0, 4.0), (4.0, 0.0)))
    assert_same((ab.jvp(func)(2.0, 0.5, 5.0), ab.vjp(func)(2.0, 0.5, y=5.0)), (10.0, 10.0))


def test_transforms_take_static_arguments():
    def func(name, x):
        return getattr(np, name)(x)

    for statics in ({"static_argnums": 0}, {"static_argnames": "name"}):
        for each, given in ((func, statics), (ab.compile(func, **statics), {})):
            assert_same(ab.grad(each, 1, **given)("sin", 0.0), 1.0)
            assert_same(ab.hess(each, 1, **given)("cos", 0.0), -1.0)
            assert_same(ab.jvp(each, **given)("sin", 0.0, 2.0), 2.0)
            assert_same(ab.vjp(each, **given)("sin", 0.0, 2.0), 2.0)
            assert_same(ab.vmap(each, **given)("exp", np.zeros(2)), np.ones(2))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(("given", "made"), [("f4", "f4"), ("i8", "f8"), ("i1", "f8")])
def test_a_derivative_has_its_arguments_float_type_and_integers_count_as_real(given, made, n):
    x = (np.arange(n) % 5).astype(given)
    slopes = (3 * x**2).astype(made)
    assert_same(ab.grad(lambda x: np.sum(x**3))(x), slopes)
    assert_same(ab.jac(lambda x: x**3)(x), np.diag(slopes))
    assert_same(ab.jvp(lambda x: x**3)(x, np.full(n, 0.5)), slopes / 2)
    assert_same(ab.vjp(lambda x: x**3)(x, np.full(n, 0.5)), slopes / 2)
    assert_same(ab.grad(lambda k: k**2 / 4)(3), 1.5)


@pytest.mark.parametrize("n", SIZES)
def test_what_does_not_depend_on_the_argument_has_zero_derivative(n):
    x = np.ones(n)
    assert_same(ab.grad(lambda x: 1.0)(x), 0 * x)
    assert_same(ab.grad(lambda x: np.sum(x > 0) + np.argmax(x))(x), 0 * x)
    assert_same(ab.jac(lambda x: np.ones(2))(x), np.zeros((2, n)))
    assert_same(ab.grad(lambda x: np.sum(x * ab.stop_gradient(3 * x)))(x), 3 * x)
    assert_same(ab.hess(lambda x: np.sum(x * ab.stop_gradient(x)))(x), np.zeros((n, n)))


@pytest.mark.parametrize("n", SIZES)
def test_a_transformed_function_may_assign_into_its_arguments(n):
    def func(x, other):
        x *= other
        other[0] = 0.0
        return np.sum(x * other)

    x, want = np.full(n, 2.0), np.r_[0.0, np.full(n - 1, 4.0)]
    assert_same(ab.grad(func)(x, x), want)
    assert_same(ab.jac(func, (0, 1))(x, x), (want, 2 * want))
    assert_same(ab.vjp(func)(x, 1.0, x), want)
    assert_same(ab.vmap(func, (0, None))(np.stack([x, x]), x), np.full(2, 2 * want.sum()))
    assert_array_equal(x, 2)


@pytest.mark.parametrize("count", [0, 1, 3, 9, 67, 1000])
@pytest.mark.parametrize("n", SIZES)
def test_vmap_is_a_loop(count, n):
    rng = np.random.default_rng(0)
    xs, shared = rng.normal(size=(count, n)), rng.normal(size=n)
    got = ab.vmap(lambda x, y: (x @ y, x * y, y, 2), (0, None))(xs, shared)
    assert_same(got, (xs @ shared, xs * shared, np.tile(shared, (count, 1)), np.full(count, 2)))
    total = ab.grad(lambda xs, y: np.sum(ab.vmap(lambda x: (x @ y) ** 2)(xs)), (0, 1))
    assert_same(total(xs, shared), (2 * np.outer(xs @ shared, shared), 2 * xs.T @ xs @ shared))


@pytest.mark.parametrize("n", SIZES)
def test_vmap_takes_and_places_any_axis(n):
    x, y = np.random.default_rng(0).normal(size=(2, 4, n, 2))
    assert_same(ab.vmap(np.cumsum, 1, -1)(x), np.cumsum(x.swapaxes(0, 1).reshape(n, 8), 1).T)
    assert_same(ab.vmap(np.multiply, (-1, 0), 2)(x, np.moveaxis(y, -1, 0)), x * y)
    func = ab.vmap(lambda d: (d["x"] + d["y"], d["y"]), ({"x": 1, "y": None},), (1, None))
    assert_same(func({"x": x, "y": y[:, 0]}), (x + y[:, :1], y[:, 0]))
    assert_same(ab.vmap(lambda x, *, y: x - y)(x, y=y), x - y)


@pytest.mark.parametrize(("rows", "columns"), [(2, 3), (2, 300), (300, 2), (40, 50)])
def test_nested_vmaps_make_a_table(rows, columns):
    x, y = np.linspace(0, 1, rows), np.linspace(1, 2, columns)
    assert_same(ab.vmap(ab.vmap(np.subtract, (None, 0)), (0, None))(x, y), x[:, None] - y)
    table = ab.compile(lambda x, y: ab.vmap(lambda a: ab.vmap(lambda b: a * b**2)(y))(x))
    gradient = np.full(rows, y @ y), 2 * y * x.sum()
    assert_same(ab.grad(lambda x, y: table(x, y).sum(), (0, 1))(x, y), gradient)
    # The result varies with the outer map, but not with the one that leaves out its axis.
    assert_same(ab.vmap(lambda a: ab.vmap(lambda b: 2 * a, out_axes=None)(y))(x), 2 * x)


V = np.ones(3)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ab.grad(np.sin)(V), ab.ShapeDtypeError, r"\(3,\)"),
        (lambda: ab.grad(lambda x: (x, x))(1.0), ab.ShapeDtypeError, "tuple"),
        (lambda: ab.grad(lambda x: None)(1.0), ab.ShapeDtypeError, "None"),
        (lambda: ab.grad(lambda x: x, 1), ValueError, "argnums has 1"),
        (lambda: ab.grad(lambda x: x, (0, 0)), ValueError, "different"),
        (lambda: ab.grad(lambda x: x, static_argnums=0), ValueError, "static"),
        (lambda: ab.grad(lambda *xs: xs[0], 1)(1.0), TypeError, "argnums has 1"),
        (lambda: ab.grad(1.0), TypeError, "function"),
        (lambda: ab.jvp(np.sin)(V), TypeError, "direction"),
        (lambda: ab.jvp(np.sin)(V, V[:2]), ab.ShapeDtypeError, r"\(2,\)"),
        (lambda: ab.jvp(np.sin)(V, 1.0), ab.ShapeDtypeError, r"\(3,\)"),
        (lambda: ab.vjp(np.sin)(V, V[:2]), ab.ShapeDtypeError, r"\(2,\)"),
        (lambda: ab.vjp(lambda x: (x, x))(V, V), ab.ShapeDtypeError, "structure"),
        (lambda: ab.vmap(np.add)(V, V[:2]), ValueError, "3.*2"),
        (lambda: ab.vmap(np.add)(V, 1.0), ValueError, "scalar"),
        (lambda: ab.vmap(np.add, (0,))(V, V), ValueError, "in_axes"),
        (lambda: ab.vmap(np.sin, None)(V), ValueError, "vmap"),
        (lambda: ab.vmap(np.sin, 1)(V), np.exceptions.AxisError, "axis 1"),
        (lambda: ab.vmap(np.sin, 0, None)(V), ValueError, "varies"),
        (lambda: ab.vmap(np.sin, 0, (0, 0))(V), ab.ShapeDtypeError, "out_axes"),
    ],
)
def test_a_wrong_use_says_what_is_wrong(call, error, words):
    with pytest.raises(error, match=words):
        call()
