"""Functions that are smooth at a point, though one of their steps has a kink or overflows there."""

import arbelos as ab
import numpy as np
import pytest
from exported import Exported
from numpy.linalg import eigh, eigvalsh, norm, svd
from numpy.testing import assert_allclose, assert_array_equal

EYE, ZERO, UP = np.eye(3), np.zeros(3), np.array([0.0, 0, 1])
AXIS = np.array([2.0, 3, 6]) / 7
TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]


def friction(slip, width=0.01):
    y = norm(slip)
    return np.where(y < width, y * y * (1 - y / (3 * width)) / width + width / 3, y)


def matern(d):
    r = np.sqrt(5) * norm(d) / 0.7
    return (1 + r + r * r / 3) * np.exp(-r)


def overlap(w):
    half = norm(w) / 2
    return np.append(np.cos(half), np.sinc(half / np.pi) * w / 2) @ np.array([4.0, 1, 2, 3])


def squared_later(d):
    r = norm(d)
    total = ab.scan(lambda total, k: (total + k * r * r, None), 0.0, length=3)[0]
    return ab.cond(r < 1, lambda: total + np.cos(r), lambda: r)


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


ACROSS = 2 * (EYE - np.outer(AXIS, AXIS))
# Each has a point, where its Hessian is known by hand.
SMOOTH = {
    "norm": (lambda d: 0.5 * norm(d) * 2 * norm(d), ZERO, 2 * EYE),
    "root of a sum": (lambda d: np.sqrt(d @ d) ** 2, ZERO, 2 * EYE),
    "root of a form": (lambda d: np.sqrt(d @ (EYE + 1) @ d) ** 2, ZERO, 2 * EYE + 2),
    "clamped root": (lambda d: np.sqrt(np.maximum(d @ (EYE + 1) @ d, 0)) ** 2, ZERO, 2 * EYE + 2),
    "power of a sum": (lambda d: (d @ d) ** 1.5 + d @ d, ZERO, 2 * EYE),
    "abs": (lambda d: np.sum(np.abs(d) ** 2), ZERO, 2 * EYE),
    "hypot": (lambda d: np.hypot(np.hypot(d[0], d[1]), d[2]) ** 2, ZERO, 2 * EYE),
    "std": (lambda d: 1.5 * np.std(d) ** 2, np.ones(3), EYE - 1 / 3),
    "friction": (friction, ZERO, 200 * EYE),
    "Matérn": (matern, ZERO, -5 / 3 / 0.49 * EYE),
    "cosine": (lambda w: np.cos(norm(w)), ZERO, -EYE),
    "quaternion": (overlap, ZERO, -EYE),
    "across steps": (squared_later, ZERO, 5 * EYE),
    "softplus": (lambda x: softplus(x).sum(), ZERO, EYE / 4),
    "two parts": (lambda x: np.sum(np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2), ZERO, 2 * EYE),
    "arccos": (lambda n: np.arccos(n @ UP / norm(n)) ** 2, UP, np.diag([2.0, 2, 0])),
    "opposite": (lambda n: (np.pi - np.arccos(n[2] / norm(n))) ** 2, -UP, np.diag([2.0, 2, 0])),
    "arcsin": (lambda n: (np.pi / 2 - np.arcsin(n[2] / norm(n))) ** 2, UP, np.diag([2.0, 2, 0])),
    "arccosh": (lambda d: np.arccosh(1 + d @ d) ** 2, ZERO, 4 * EYE),
    "clipped": (lambda n: np.arccos(np.clip(n @ AXIS / norm(n), -1, 1)) ** 2, AXIS, ACROSS),
    "past the clip": (
        lambda n: np.arccos(np.clip(n @ AXIS / norm(n) + 5e-16, -1, 1)) ** 2,
        AXIS,
        ACROSS,
    ),
    "two rates": (lambda d: norm(d) * norm(2 * d), ZERO, 4 * EYE),
    "turned": (lambda d: (norm(d) + norm(3 * TURN @ d)) ** 2, ZERO, 32 * EYE),
    "two corners": (lambda x: np.sum(abs(x) * abs(-3 * np.sin(x))), ZERO, 6 * EYE),
    "corner and cone": (lambda x: abs(x[0]) * norm(x[0] * AXIS * 5), ZERO, np.diag([10.0, 0, 0])),
    "ramps": (lambda x: np.sum((np.maximum(2 * x, 0) / 2 - np.maximum(-x, 0)) ** 2), ZERO, 2 * EYE),
    "angle and chord": (
        lambda n: np.arccos(n[2] / norm(n)) ** 2 * (1 + n[0]) + norm(n[:2]) * norm(4 * n[:2]),
        UP,
        np.diag([10.0, 10, 0]),
    ),
    "abs of a square": (lambda d: abs(d @ d) + np.maximum(d @ d, 0), ZERO, 4 * EYE),
    "versine": (lambda x: np.sum(abs(1 - np.cos(x)) + abs(np.cos(2 * x) - 1)), ZERO, 5 * EYE),
    "touched corners": (
        lambda x: np.sum(np.maximum(x * np.sin(x), 0) - np.minimum(1 + x, np.exp(x))),
        ZERO,
        2 * EYE,
    ),
    "abs of a form": (lambda d: abs(-d @ (EYE + 1) @ d), ZERO, 2 * EYE + 2),
    "clipped cosine": (lambda d: np.clip(np.cos(d @ AXIS), -1, 1), ZERO, -np.outer(AXIS, AXIS)),
    "sign": (lambda x: np.sum((np.sign(x) * x) ** 2), ZERO, 2 * EYE),
    "sign of a sine": (lambda x: np.sum(np.cos(3 * np.sign(x) * np.sin(x))), ZERO, -9 * EYE),
    "sign of abs": (lambda x: np.sum(np.exp(np.sign(x) * abs(x))), ZERO, EYE),
    "arctan2": (lambda n: np.arctan2(norm(np.cross(n, UP)), n[2]) ** 2, UP, np.diag([2.0, 2, 0])),
}


def by_rows(product):
    return lambda func: lambda x: np.stack([product(func)(x, row) for row in EYE])


HESSIANS = {
    "dense": ab.hess,
    "sparse": lambda func: lambda x: ab.hess(func, sparse=True)(x).toarray(),
    "forward twice": lambda func: by_rows(ab.jvp)(by_rows(ab.jvp)(func)),
    "reverse twice": lambda func: by_rows(ab.vjp)(ab.grad(func)),
    "reverse of forward": lambda func: by_rows(ab.vjp)(by_rows(ab.jvp)(func)),
}


@pytest.mark.parametrize("mode", HESSIANS)
@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_function_of_a_kink_has_its_hessian(name, mode):
    func, point, wanted = SMOOTH[name]
    assert_allclose(HESSIANS[mode](func)(point), wanted, atol=1e-7)


@pytest.mark.parametrize("name", [name for name in SMOOTH if name != "power of a sum"])
def test_a_smooth_function_of_a_kink_has_its_gradient(name):
    func, point, _ = SMOOTH[name]
    func = ab.compile(func)
    wanted = [(func(point + step) - func(point - step)) / 2e-6 for step in 1e-6 * EYE]
    assert_allclose(ab.grad(func)(point), wanted, atol=1e-7)
    assert_allclose(by_rows(ab.jvp)(func)(point), wanted, atol=1e-7)


@pytest.mark.parametrize(
    "name", ["norm", "root of a sum", "Matérn", "clipped", "softplus", "versine", "sign"]
)
def test_the_limits_hold_in_a_batch_and_in_a_scene(name):
    func, point, wanted = SMOOTH[name]
    points = np.tile(point, (100, 1))
    points[1] += 0.3
    blocks = ab.vmap(ab.hess(func))(points)
    assert_allclose(blocks[[0, 99]], [wanted] * 2, atol=1e-7)
    assert_allclose(blocks[1], ab.hess(func)(points[1]), atol=1e-12)
    whole = ab.hess(lambda points: ab.vmap(func)(points).sum(), sparse=True)(points)
    assert_allclose(whole.toarray()[:3, :3], wanted, atol=1e-7)

    scene = ab.Scene()
    x = scene.primitive("points", 100).attribute("x", points)
    scene.add_energy(func(x), projection="none")
    assert_allclose(scene.minimizer([x]).hessian().toarray()[:3, :3], wanted, atol=1e-7)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("length", [lambda d: norm(d, axis=1), lambda d: np.sqrt((d * d).sum(1))])
def test_springs_of_no_length_are_stiff_among_real_kinks(length, sparse):
    rest = np.arange(100) % 2
    found = ab.hess(lambda d, rest: np.sum((length(d) - rest) ** 2), sparse=sparse)(
        np.zeros((100, 3)), rest
    )
    found = found.toarray() if sparse else found.reshape(300, 300)
    assert_array_equal(found, np.diag(np.repeat(2.0 * (rest == 0), 3)))


def test_a_slope_at_the_edge_of_a_domain_is_its_limit_and_the_next_is_not_made_up():
    for func, point, slope in [
        (lambda x: np.sqrt(x) ** 2, 0.0, 1),
        (lambda x: np.cos(np.sqrt(x)), 0.0, -0.5),
        (lambda c: np.arccos(c) ** 2, 1.0, -2),
    ]:
        assert_allclose(ab.grad(func)(point), slope)
        assert np.isnan(ab.hess(func)(point))
        for n in 1, 300:
            total = lambda x, func=func: func(x).sum()  # noqa: E731
            assert np.isnan(ab.hess(total, sparse=True)(np.full(n, point)).diagonal()).all()


@pytest.mark.parametrize("mode", ["dense", "sparse"])
def test_gaps_that_open_at_different_rates_have_their_hessian_in_arrays_and_loops(mode):
    weights = np.linspace(-1, 2, 300)

    def looped(t):
        return ab.scan(lambda total, w: (total + abs(w * t[0]), None), 0.0, weights)[0] ** 2

    for func in looped, lambda t: np.sum(abs(t * weights)) ** 2:
        assert_allclose(HESSIANS[mode](func)(np.zeros(1)), 2 * abs(weights).sum() ** 2)
    found = HESSIANS[mode](lambda d: norm(d) * norm(7 * d))(np.zeros(300))
    assert_allclose(found, 14 * np.eye(300))
    found = HESSIANS[mode](lambda n: np.arccos(n[2] / norm(n)) * norm(3 * n[:2]))(UP)
    assert np.isnan(found).any() or np.allclose(found, np.diag([6.0, 6, 0]))


def test_a_third_derivative_at_repeated_values_is_not_made_up():
    def energy(t, k):
        return k * np.sum(eigvalsh(EYE + t * (1 - EYE)) ** 2)

    slope = ab.grad(lambda k, t: ab.hess(energy)(t, k))(1.0, 0.0)
    assert np.isnan(slope) or np.isclose(slope, 12)


def test_kinks_that_do_not_close_together_are_real():
    assert_array_equal(ab.hess(lambda x: abs(x[0]) * abs(x[1]))(np.zeros(2)), 0)
    assert_array_equal(ab.hess(lambda d: norm(d) * norm(d * [1, 2, 3]))(ZERO), 0)
    assert_allclose(ab.hess(lambda x: np.maximum(x, 0).prod())(np.zeros(2)), (1 - np.eye(2)) / 4)


@pytest.mark.parametrize("mode", ["dense", "sparse"])
def test_a_corner_has_one_side_only_where_it_is_not_crossed(mode):
    def crossed(v):
        x, y = v[:2]
        return abs(x * y) + abs(x * x - y * y / 100) + abs(x + y * y) + np.sign(x) * x * x

    assert_array_equal(HESSIANS[mode](crossed)(ZERO), 0)
    x = np.resize([0, 1e-9, 2 * np.pi, 1], 300)
    found = HESSIANS[mode](lambda x: np.sum(abs(np.cos(x) - 1) + (np.sign(x) * x) ** 2))(x)
    assert_allclose(found, np.diag(np.cos(x) + 2))


def test_a_third_derivative_at_a_kink_is_right_or_not_a_number():
    assert_array_equal(ab.jac(ab.hess(lambda d: norm(d) ** 2 + d[0]))(ZERO), 0)
    assert np.isnan(ab.jac(ab.hess(lambda d: (1 + d[0]) * norm(d) ** 2))(ZERO)[1, 1, 0])
    assert np.isnan(ab.jac(lambda k: ab.hess(lambda x: k * abs(x) ** 2)(0.0))(1.0))
    assert_allclose(ab.jac(lambda k: ab.hess(lambda x: k * abs(x) ** 2)(1e-9))(1.0), 2)


def test_a_kink_that_does_not_vary_is_left_closed():
    assert_allclose(ab.hess(lambda d, p: (norm(d) - abs(p)) ** 2)(ZERO, 0.0), 2 * EYE)


def test_the_limits_hold_at_a_constant_point_and_in_a_file(tmp_path):
    assert_allclose(ab.compile(lambda: ab.hess(matern)(ZERO))(), SMOOTH["Matérn"][2])
    for func, point in [(matern, ZERO), (MATERIALS["Ogden"], EYE)]:
        ab.save(ab.grad(func), tmp_path / "gradient.arb", point)
        assert_allclose(ab.jac(ab.load(tmp_path / "gradient.arb"))(point), ab.hess(func)(point))


def gram(F):
    return np.swapaxes(F, -1, -2) @ F


MATERIALS = {
    "corotated": lambda F: np.sum((svd(F, compute_uv=False) - 1) ** 2),
    "with volume": lambda F: np.sum(svd(F)[1] ** 1.3) + 50 * np.sum(np.prod(svd(F)[1], -1) ** -2),
    "Hencky": lambda F: np.sum(np.log(eigh(gram(F))[0]) ** 2),
    "Ogden": lambda F: np.sum(eigvalsh(gram(F)) ** 0.65),
}


def along(func, x, direction, step=1e-5):
    """The Hessian times a direction, from gradients."""
    gradient = ab.grad(func)
    return (gradient(x + step * direction) - gradient(x - step * direction)) / (2 * step)


@pytest.mark.parametrize("name", MATERIALS)
def test_a_symmetric_function_of_stretches_has_a_hessian_where_they_meet(name):
    hessian, direction = ab.hess(MATERIALS[name]), np.random.default_rng(1).normal(size=(3, 3))
    gaps = [0, 1e-15, 1e-12, 1e-9, 1e-7, 1e-6, 1e-4, 0.2]
    for F in [EYE, TURN, *(TURN @ np.diag([1.3, 0.9 + gap, 0.9]) @ TURN for gap in gaps)]:
        wanted = along(MATERIALS[name], F, direction)
        assert_allclose(np.tensordot(hessian(F), direction), wanted, atol=2e-6 * abs(wanted).max())


@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (2, 3), (40, 3, 3), (20, 20)])
@pytest.mark.parametrize("name", ["corotated", "Ogden"])
def test_repeated_values_have_a_hessian_in_every_shape(name, shape):
    if name == "Ogden" and shape == (2, 3):
        shape = (4, 2)
    F, func = np.broadcast_to(1.2 * np.eye(*shape[-2:]), shape), MATERIALS[name]
    direction = np.random.default_rng(2).normal(size=shape)
    wanted = along(func, F, direction)
    assert_allclose(ab.jvp(ab.grad(func))(F, direction), wanted, atol=1e-6)
    assert_allclose(ab.vjp(ab.grad(func))(F, direction), wanted, atol=1e-6)
    assert_allclose(ab.hess(func, sparse=True)(F) @ direction.ravel(), wanted.ravel(), atol=1e-6)


def test_repeated_values_have_a_hessian_at_zero_in_a_scene_and_in_c(tmp_path):
    squares = ab.hess(lambda F: np.sum(svd(F)[1] ** 2))(np.zeros((3, 2)))
    assert_allclose(squares.reshape(6, 6), 2 * np.eye(6), atol=1e-12)
    for size in (0.0, 1e-17):
        found = ab.hess(lambda t: np.sum(np.exp(eigvalsh(t * (1 - EYE)))))(size)
        assert_allclose(found, 6)

    func = MATERIALS["corotated"]
    wanted, scene = ab.hess(func)(EYE), ab.Scene()
    F = scene.primitive("cells", 1).attribute("F", [EYE])
    scene.add_energy(func(F), projection="none")
    assert_allclose(scene.minimizer([F]).hessian().toarray(), wanted.reshape(9, 9), atol=1e-12)
    assert_allclose(
        Exported(ab.hess(func), (EYE,), tmp_path, np.float32)(TURN)[0],
        ab.hess(func)(TURN),
        atol=1e-4,
    )


def test_the_largest_of_repeated_eigenvalues_has_no_hessian():
    assert np.isnan(ab.hess(lambda a: eigvalsh(a)[-1])(EYE)).any()


def test_eigenvalues_that_are_small_but_apart_keep_their_quotient():
    a, direction = np.diag([1e-9, 2e-9, 1]), np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, 0]])
    found = ab.hess(lambda t: np.sum(np.log(eigvalsh(a + t * direction))))(0.0)
    assert_allclose(found, -1e18)


SATURATING = {
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "steep sigmoid": lambda x: 3 / (2 + 0.1 * np.exp(-7 * x)),
    "SiLU": lambda x: x / (1 + np.exp(-x)),
    "squared": lambda x: (1 + np.exp(-x)) ** -2,
    "Richards": lambda x: (1 + np.exp(-x)) ** -1.5,
    "base ten": lambda x: 1 / (1 + 10.0**-x),
    "Hill": lambda x: 1 / (1 + (x / 2) ** 200),
    "sech": lambda x: 1 / np.cosh(x) ** 2,
    "Planck": lambda x: x**3 / np.expm1(-x),
    "Gompertz": lambda x: np.exp(-2 * np.exp(-x)),
    "Gudermannian": lambda x: np.arctan(np.sinh(x)),
    "Mish": lambda x: np.tanh(np.log1p(np.exp(-x))),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", SATURATING)
def test_a_function_that_levels_off_has_no_slope_where_its_exponential_overflows(name, dtype):
    func, x = SATURATING[name], -np.arange(50, 2000, 0.125, dtype=dtype)
    slopes = ab.grad(lambda x: func(x).sum())
    assert_allclose(slopes(x), 0, atol=1e-12)
    assert_allclose(ab.jvp(func)(x, np.ones_like(x)), 0, atol=1e-12)
    assert_allclose(ab.jvp(slopes)(x, np.ones_like(x)), 0, atol=1e-12)


def test_a_saturated_sigmoid_has_no_slope_in_single_precision_c(tmp_path):
    slope = Exported(ab.grad(SATURATING["sigmoid"]), (0.0,), tmp_path, np.float32)
    assert_allclose([slope(x)[0] for x in (0.0, -100.0)], [0.25, 0], atol=1e-7)


def test_an_exponential_that_overflows_keeps_its_infinite_slope():
    assert ab.grad(np.exp)(1000.0) == np.inf
    assert_allclose(ab.grad(lambda x: np.exp(x) / (1 + np.exp(x)))(300.0), 0, atol=1e-15)


@pytest.mark.parametrize(("dtype", "end"), [(np.float64, 709), (np.float32, 87)])
@pytest.mark.parametrize(("name", "slope"), [("sigmoid", 1), ("squared", 2), ("Richards", 1.5)])
def test_the_logarithm_of_a_tiny_sigmoid_has_its_slope(name, slope, dtype, end):
    x = -np.linspace(30, end / slope - 1e-3, 2000, dtype=dtype)
    apart = lambda x: ab.scan(lambda _, s: (0.0, np.log(s)), 0.0, SATURATING[name](x))[1]  # noqa: E731
    for func in apart, lambda x: np.log(SATURATING[name](x)):
        assert_allclose(ab.vjp(func)(x, np.ones_like(x)), slope, rtol=1e-5)
        assert_allclose(ab.jvp(func)(x, np.ones_like(x)), slope, rtol=1e-5)


def test_the_logarithm_of_a_sigmoid_that_overflows_has_no_made_up_slope():
    def func(x):
        return np.log(SATURATING["steep sigmoid"](x))

    def apart(x):
        return ab.scan(lambda _, s: (0.0, np.log(s)), 0.0, SATURATING["steep sigmoid"](x))[1]

    x = -np.linspace(95, 120, 2000)
    for product in ab.vjp, ab.jvp:
        for slopes in product(func)(x, np.ones_like(x)), product(apart)(x, np.ones_like(x)):
            assert_allclose(slopes[np.isfinite(slopes) | (x > -101)], 7)
