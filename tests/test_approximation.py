"""Bases and their functions, against SciPy, closed forms and the rules of calculus."""

import pickle
from itertools import pairwise

import arbelos as ab
import numpy as np
import pytest
from arbelos import approximation as ap
from arbelos import measure as ms
from arbelos import quadrature as qd
from exported import Exported
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, special

Space, Interval = ap.FunctionSpace, ms.UnitInterval.Parameters
ENDS, X = np.array([0.1, 0.7, 1.5, 2.3]), np.array([0.2, 0.65, 1.0, 1.9, 2.25])
KNOTS = [-2, -1, 0, 0.1, 0.7, 0.7, 1.5, 2.3, 3, 4, 4]
LEGENDRE = ap.OrthogonalPolynomialBasis(ms.LegendreMeasure(), 6)
BUBBLES = ap.ConstrainedBasis.dirichlet(LEGENDRE)
VERTICES = ap.ConcatBasis((ap.LagrangeBasis([-1, 1]), BUBBLES), qd.gauss_legendre(6))


class Decays(ap.Basis):
    n_basis, Parameters = 2, Interval

    def evaluate(self, x, deriv=0, *, side="right", a=-1.0, b=1.0):
        rates = np.array([-1.0, -2.0])
        return rates**deriv * np.exp(rates * (x[:, None] - a))

    def _default_quadrature(self):
        return qd.gauss_legendre(12)


def on(basis):
    return Space(basis, Interval(0.1, 2.3))


POLYNOMIALS = {
    "legendre": Space.legendre(5, 0.1, 2.3),
    "chebyshev": Space.chebyshev(5, 0.1, 2.3, density=True),
    "monomial": Space.monomial(5, 0.1, 2.3),
    "radau": on(ap.LagrangeBasis.gauss_radau(4)),
    "cubic": on(ap.CubicHermiteBasis()),
    "elements": Space.piecewise("lagrange", (2, 4, 3), ENDS),
    "broken": Space.piecewise("legendre", 2, ENDS, continuity=-1),
    "beam": Space.piecewise("hermite", 3, ENDS, continuity=1),
    "spline": Space.bspline(3, KNOTS),
    "long spline": Space.clamped_bspline(2, np.linspace(0.1, 2.3, 300)),
    "bubbles": on(BUBBLES),
    "nested": on(ap.PiecewiseBasis(ap.BSplineBasis(2, [0, 0, 0, 1, 3, 3, 3]), [-1, 0.2, 1])),
}
SPACES = POLYNOMIALS | {
    "fourier": Space.fourier(7, 0.1, 2.3),
    "cosine": Space.fourier(3, 0.1, 2.3, "cosine", True),
    "sine": Space.fourier(3, 0.1, 2.3, "sine"),
    "vertices": on(ap.PiecewiseBasis(VERTICES, [-1, 0.2, 1])),
    "own": on(Decays()),
}


def some(space, *shape, seed=0):
    return space.function(np.random.default_rng(seed).normal(size=(space.n_basis, *shape)))


def close(found, expected, tolerance=1e-10):
    assert_allclose(found, expected, tolerance, tolerance * np.max(np.abs(expected), initial=1))


def test_polynomials_are_the_classical_ones_made_orthonormal():
    k, t = np.arange(30), (X[:, None] - 2) / 2
    for space, expected in [
        (Space.legendre(30, 0, 4), special.eval_legendre(k, t) * np.sqrt((k + 0.5) / 2)),
        (Space.chebyshev(30, 0, 4, density=True), np.cos(k * np.arccos(t)) * np.sqrt(2 - (k == 0))),
        (Space.chebyshev(30, 0, 4, True, True), special.eval_chebyu(k, t)),
        (Space.laguerre(30, 0.5, 2), special.eval_laguerre(k, t) * (-1) ** k / np.sqrt(2)),
        (
            Space.hermite(30, 2, 2, density=True),
            special.eval_hermitenorm(k, t) / np.sqrt(special.factorial(k)),
        ),
    ]:
        close(space.function(np.eye(30))(X), expected)
        close((matrix := space.basis_matrix()).T @ matrix, np.eye(30))


def test_fourier_coefficients_are_amplitudes():
    wave = lambda x: 1 + 2 * np.cos(x) - 3 * np.sin(2 * x)  # noqa: E731
    found = Space.fourier(5, -np.pi, np.pi).project(wave)
    close(found.coefficients, np.sqrt(np.pi) * np.array([np.sqrt(2), 2, 0, 0, -3]))
    close(found(X + 20), wave(X + 20))


@pytest.mark.parametrize(
    ("degree", "knots"),
    [
        (0, ENDS),
        (3, KNOTS),
        (1, [0, 0, 1, 1, 3, 3]),
        (2, np.pad(np.logspace(-9, 3, 13), 2, "edge")),
    ],
)
def test_splines_are_scipys(degree, knots):
    f, x = some(Space.bspline(degree, knots)), np.r_[knots, X, 1.5 * np.array(knots), -3]
    known = interpolate.BSpline(knots, f.coefficients, degree)
    for deriv in range(degree + 2):
        assert_allclose(f(x, deriv), known(x, deriv), 1e-10, 1e-12)


def test_coefficients_of_elements_are_values_and_slopes():
    f = some(SPACES["beam"])
    known = interpolate.CubicHermiteSpline(ENDS, f.coefficients[::2], f.coefficients[1::2])
    close([f(X), f(X, 2)], [known(X), known(X, 2)])
    assert (f.space.basis.boundary_dofs(0), f.space.basis.boundary_dofs(1)) == ((0, 6), (1, 7))
    f = some(Space.piecewise("lagrange", 1, ENDS))
    x = np.r_[X, ENDS, -1, 2.4, np.inf, np.nan]
    assert_allclose(f(x), np.interp(x, ENDS, f.coefficients, 0, 0))
    basis = ap.LagrangeBasis.gauss_lobatto(200)
    assert np.array_equal(basis.evaluate(basis.reference_nodes), np.eye(200))


def test_side_chooses_the_piece_at_every_breakpoint():
    for start in 0, 0.1, -1e6 / 3:
        ends = start + np.cumsum(np.random.default_rng(0).uniform(size=21))
        for space in (
            Space.piecewise("lagrange", 0, ends, continuity=-1),
            Space.clamped_bspline(0, ends),
        ):
            f = space.function(np.arange(1.0, 21))
            assert f(ends).tolist() == [*range(1, 21), 20]
            assert f(ends, side="left").tolist() == [1, *range(1, 21)]
            rule = qd.composite_quad(qd.gauss_lobatto(2), space.quad_rule.breakpoints)
            close(space.basis_matrix(0, rule) @ f.coefficients, np.repeat(f.coefficients, 2))


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_a_function_is_its_own_projection_and_has_its_slopes_and_area(space):
    f, h = some(space, 2), 1e-6
    close(space.project(f).coefficients, f.coefficients)
    close(space.basis.evaluate(X, 1, a=0.1, b=2.3) @ f.coefficients, f(X, 1))
    for deriv in range(3):
        close(f(X, deriv + 1), (f(X + h, deriv) - f(X - h, deriv)) / (2 * h), 1e-6)
    assert f(1.0).shape == (2,) and f(np.ones((4, 3))).shape == (4, 3, 2) and f([]).shape == (0, 2)
    if space.basis == Decays():
        return close(f.integrate(), (1 - np.exp([-2.2, -4.4])) / [1, 2] @ f.coefficients)
    kinks = np.unique(np.r_[ENDS, np.linspace(0.1, 2.3, 300), 0.54, 1.42, 1.42 + 0.88 / 3, 0.3, 2])
    parts = [integrate.fixed_quad(lambda x: f(x).T, a, b)[0] for a, b in pairwise(kinks)]
    within = (kinks[:-1] >= 0.3) & (kinks[1:] <= 2)
    close([f.integrate(), f.integrate(2, 0.3)], [np.sum(parts, 0), -np.dot(within, parts)])


@pytest.mark.parametrize("name", [*POLYNOMIALS, "fourier", "cosine", "sine"])
def test_products_derivatives_and_antiderivatives_are_exact(name):
    f, g = some(SPACES[name]), some(SPACES[name], 2, seed=1)
    close((f * g)(X), f(X)[:, None] * g(X))
    close((2 * f - f / 4 + -f)(X), 0.75 * f(X))
    close([g.derivative(k)(X) for k in (1, 2)], [g(X, 1), g(X, 2)])
    close(f.dot(f), f.norm() ** 2)
    if name not in ("chebyshev", "cosine"):
        close((f * f).integrate(), f.dot(f))
    if name in (*POLYNOMIALS, "sine"):
        close(g.antiderivative()(X), [g.integrate(b=x) for x in X])
    if name in POLYNOMIALS:
        twice = f.antiderivative(2, "right")
        close([twice(2.3), twice(2.3, 1), *twice(X, 2)], [0, 0, *f(X)], 1e-9)


def test_a_product_of_splines_has_the_knots_of_both():
    f, g = some(SPACES["spline"]), some(Space.clamped_bspline(1, [0.1, 1.1, 1.5, 2.3]))
    close((f * g)(X), f(X) * g(X))


def test_high_degrees_keep_their_digits():
    for space in Space.chebyshev(150, 0, 3), Space.monomial(25, 0, 3), Space.legendre(150, 0, 3):
        f = space.project(np.exp)
        close([f(X), f.antiderivative()(X) + 1], [np.exp(X)] * 2, 1e-11)
    mean, slope = Space.hermite(60, 1, 0.5, density=True).project(np.exp).coefficients[:2]
    close([mean, slope], [np.exp(1.125), np.exp(1.125) / 2], 1e-13)


def test_a_rule_is_mapped_to_the_domain_unless_it_has_been_mapped():
    line, exact = Space.legendre(2, 0, 2), lambda x: 2 * x - 2 / 3
    close(line.project(np.square, qd.gauss_legendre(3))(X), exact(X))
    close(line.project(np.square, qd.gauss_legendre(3, 0, 2))(X), exact(X))
    close(line.project(np.square, qd.gauss_legendre(3, 0, 1))(X), X - 1 / 6)
    close(
        Space.legendre(2, 0, 2, quad_rule=qd.gauss_legendre(3, 7, 8)).project(np.square)(1), 4 / 3
    )
    halves = Space.piecewise("lagrange", 0, [0, 1, 2], continuity=-1)
    rule = qd.composite_quad(qd.gauss_legendre(2), [-1, 0, 1])
    found = line.project(lambda x: x**3, rule, halves)
    close([found.integrate(0, 1), found.integrate(1, 2)], [1 / 4, 15 / 4])


def test_a_constraint_holds_on_any_domain():
    for base in LEGENDRE, SPACES["beam"].basis, SPACES["spline"].basis:
        close(some(on(ap.ConstrainedBasis.dirichlet(base)))([0.1, 2.3]), 0)
        close(some(on(ap.ConstrainedBasis.neumann(base)))([0.1, 2.3], 1), 0)
    middle = ap.ConstrainedBasis.from_constraints(ap.CubicHermiteBasis(), lambda x: x.evaluate(0.5))
    f = some(Space(middle, Interval(0, 8)))
    close(f(6), 0)
    close(f.space.project(f).coefficients, f.coefficients)


def test_galerkins_method_solves_poissons_equation():
    def solve(length):
        space = Space(ap.ConstrainedBasis.dirichlet(SPACES["elements"].basis), Interval(0, length))
        values, slopes = space.basis_matrix(), space.basis_matrix(1)
        load = values.T @ np.ones_like(values.nodes)
        return space.function(np.linalg.solve(slopes.T @ slopes, load))(1.0)

    close([solve(3.0), *ab.value_and_grad(solve)(3.0)], [1, 1, 0.5])


@pytest.mark.parametrize("second", ["monomial", "elements"])
def test_a_tensor_space_holds_products(second):
    space = Space.tensor(Space.legendre(3, 0, 2), SPACES[second])
    known = lambda x: np.stack([x[:, 0] ** 2 * x[:, 1], x[:, 1] ** 2], 1)  # noqa: E731
    f, x = space.project(known), np.c_[X[::-1], X]
    close(f(x), known(x))
    close(space.basis.evaluate(x, dims=[(0, 2), Interval(0.1, 2.3)]) @ f.coefficients, known(x))
    close(f.derivative((1, 1))(x), np.c_[2 * x[:, 0], 0 * X])
    close(space.basis_matrix((0, 1)) @ f.coefficients, f(space.quad_rule.nodes, (0, 1)))
    close((f * f)(x), known(x) ** 2)
    close(f.integrate([0, 1], [1, 2]), [1 / 2, 7 / 3])
    close(f.antiderivative((1, 0))(x)[:, 1], x[:, 0] * X**2)
    slopes = ab.grad(lambda x, f: (f * f)(x)[:, 1].sum())(x, f)
    close(slopes, np.c_[0 * X, 4 * X**3])


def uses(f, x):
    """A little of everything, with the coefficients, the domain and the points traced."""
    again = f.space.project(lambda t: x[0] * f(t)) - f
    return np.hstack([f(x), f(x[0], 1, "left"), again.norm(), f.integrate(), again(x[1])])


@pytest.mark.parametrize("name", [x for x in SPACES if x not in ("long spline", "chebyshev")])
def test_a_function_is_an_argument_with_derivatives_in_its_domain(name):
    f, x = some(SPACES[name]), X[1:4]
    flat, unravel = ab.tree.ravel((f, x))
    step = np.cos(np.arange(len(flat)))
    found = ab.compile(lambda z: (uses(*unravel(z)), ab.jvp(lambda z: uses(*unravel(z)))(z, step)))
    value, slope = found(flat)
    close(value, uses(f, x))
    if name != "spline":
        ahead, behind = (found(flat + h * step)[0] for h in (1e-6, -1e-6))
        close(slope, (ahead - behind) / 2e-6, 1e-6)


@pytest.mark.parametrize("name", ["legendre", "beam", "long spline"])
def test_calculus_runs_in_a_batch_a_file_and_c(name, tmp_path):
    f = some(SPACES[name])

    def energy(c, x):
        f = SPACES[name].function(c)
        return (x * f.derivative() * f.antiderivative())(x) + f.integrate(b=x)

    both, x, area = ab.value_and_grad(energy, 1), 0.8, f.integrate(b=0.8)
    args = f.coefficients, x
    slope = f(x, 1) * (area + x * f(x)) + x * f(x, 2) * area + f(x)
    expected = x * f(x, 1) * area + area, slope
    close(Exported(both, args, tmp_path)(*args), expected, 1e-9)
    close(ab.vmap(energy, (None, 0))(f.coefficients, X), [energy(f.coefficients, x) for x in X])
    ab.save(ap.Function.derivative, tmp_path / "f", f)
    close(ab.load(tmp_path / "f")(pickle.loads(pickle.dumps(2 * f)))(X), 2 * f(X, 1))


def test_the_slope_at_a_node_or_an_end_is_not_lost():
    for name in "radau", "beam", "spline", "elements":
        f = some(SPACES[name])
        close(ab.vmap(ab.grad(f))(ENDS), f(ENDS, 1))
        close(ab.vmap(ab.grad(lambda x, f=f: f.integrate(b=x)))(ENDS), f(ENDS))


def test_the_ends_are_inside_in_single_precision(tmp_path):
    f = some(Space.piecewise("lagrange", 2, [0.1, 0.2, 0.7]))
    ends = np.array([0.1, 0.7])
    close(Exported(f, (ends,), tmp_path, np.float32)(ends)[0], f(ends), 1e-5)


def test_a_local_basis_has_a_sparse_jacobian_and_functions_come_in_batches():
    space = SPACES["long spline"]
    jacobian = ab.jac(lambda c: space.function(c)(X), sparse=True)(np.ones(space.n_basis))
    known = interpolate.BSpline.design_matrix(X, space.basis.knots, 2)
    assert jacobian.nnz == 15
    close(jacobian.toarray(), known.toarray())
    lines = ab.vmap(lambda b: Space.legendre(2, 0, b).project(lambda x: x))(X)
    close(ab.vmap(ap.Function.integrate)(lines), X**2 / 2)


def test_a_function_may_be_complex_or_drive_an_ode():
    for name in "fourier", "long spline":
        real, imaginary = some(SPACES[name]), some(SPACES[name], seed=1)
        slope = lambda f: (f.derivative()(X), f.norm())  # noqa: E731
        f = real + 1j * imaginary
        close(ab.vmap(f)(X), real(X) + 1j * imaginary(X))
        close(ab.compile(lambda f: (1j * f * f)(X))(real), 1j * real(X) ** 2)
        for found, norm in slope(f), ab.compile(slope)(f):
            close(found, real(X, 1) + 1j * imaginary(X, 1))
            close(norm, np.hypot(real.norm(), imaginary.norm()))
    pulse = Space.piecewise("lagrange", 1, [40, 40.01, 40.02]).function([0, 100, 0])
    close(
        ab.odeint(lambda t, x, f: f(t), (0, 100), 0.0, args=(pulse,), rtol=1e-9, atol=1e-9), 1, 1e-6
    )


def test_functions_of_different_domains_are_never_combined():
    f, g = some(Space.legendre(3, 0, 1)), some(Space.legendre(3, 0, 2))
    for combine in lambda f, g: f + g, lambda f, g: f * g, ap.Function.dot:
        for run in combine, ab.compile(combine):
            run(f, some(Space.legendre(3, 0, 1)))
            with pytest.raises(ValueError, match="same domain"):
                run(f, g)


F = some(SPACES["legendre"])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Space.legendre(0), ValueError, "n_basis"),
        (lambda: Space.legendre(2, 1, 1), ValueError, "a < b"),
        (
            lambda: ab.compile(lambda b: Space.monomial(2, 0, b).function()(0))(-1),
            ValueError,
            "a <",
        ),
        (lambda: Space.legendre(2, 0, ENDS), ValueError, "one number"),
        (lambda: Space.fourier(4), ValueError, "odd"),
        (lambda: Space(LEGENDRE, ms.RealLine.Parameters()), TypeError, "UnitInterval"),
        (lambda: Space.chebyshev(3, quad_rule=qd.gauss_legendre(3)), ValueError, "weight"),
        (lambda: Space.bspline(3, KNOTS, quad_rule=qd.gauss_legendre(9)), ValueError, "piecewise"),
        (lambda: Space(SPACES["spline"].basis, Interval(0, 1)), ValueError, "knots"),
        (lambda: Space.bspline(1, [0, 0, 0, 1, 1]), ValueError, "repeat"),
        (lambda: Space.piecewise("legendre", 2, ENDS), ValueError, "continuity"),
        (lambda: Space.piecewise("hermite", 2, ENDS), ValueError, "must be 3"),
        (lambda: Space.piecewise("lagrange", (1, 2), ENDS), ValueError, "3 elements"),
        (lambda: ap.LagrangeBasis([0, 0]), ValueError, "distinct"),
        (lambda: F.space.function(np.ones(4)), ValueError, "shape"),
        (lambda: F.space.project(lambda x: x[1:]), ValueError, "each of 5"),
        (lambda: F.space.project(np.exp, qd.gauss_legendre(4)), ValueError, "fewer"),
        (lambda: SPACES["long spline"].project(F, qd.gauss_legendre(302)), ValueError, "singular"),
        (lambda: Space.monomial(60).project(np.exp), ValueError, "singular"),
        (lambda: F(X, -1), ValueError, "deriv"),
        (lambda: F(X, side="up"), ValueError, "side"),
        (lambda: F * np.ones(5), ValueError, "factor"),
        (lambda: F + some(SPACES["monomial"]), ValueError, "same FunctionSpace"),
        (lambda: F * some(SPACES["monomial"]), ValueError, "family"),
        (lambda: F.derivative(5), ValueError, "identically zero"),
        (lambda: some(SPACES["fourier"]).antiderivative(), NotImplementedError, "periodic"),
        (lambda: some(SPACES["fourier"]).integrate(0, 9), ValueError, "within"),
        (lambda: some(Space.hermite(2)).integrate(), ValueError, "finite"),
        (lambda: some(Space.tensor(F.space, F.space))(np.ones((1, 2)), 1), ValueError, "dimension"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(("family", "sound"), [("hermite", 20), ("laguerre", 10)])
def test_a_product_on_an_unbounded_domain_is_right_at_the_centre_or_raises(family, sound):
    def square(c):
        f = getattr(ab.approximation.FunctionSpace, family)(len(c)).function(c)
        return (f * f)(0.5), f(0.5) ** 2

    np.testing.assert_allclose(*square(np.ones(sound)), atol=1e-6)
    for each in square, ab.compile(square):
        with pytest.raises(ValueError, match="tails"):
            each(np.ones(30))
