"""Measures and quadrature rules, against exact integrals and SciPy's nodes."""

import math
import pickle

import arbelos as ab
import numpy as np
import pytest
from arbelos import measure as ms
from arbelos import quadrature as qd
from exported import Exported
from numpy.testing import assert_allclose
from scipy import special, stats

CLASSICAL = [
    (ms.LegendreMeasure(), special.roots_legendre),
    (ms.JacobiMeasure(0.5, 2), lambda n: special.roots_jacobi(n, 0.5, 2)),
    (ms.JacobiMeasure(-0.5, -0.5), special.roots_chebyt),
    (ms.JacobiMeasure(0.25, -0.25), lambda n: special.roots_jacobi(n, 0.25, -0.25)),
    (ms.LaguerreMeasure(), special.roots_laguerre),
    (ms.ProbabilistsHermiteMeasure(), special.roots_hermitenorm),
    (ms.PhysicistsHermiteMeasure(), special.roots_hermite),
]


class Gamma(ms.Measure):
    domain = ms.HalfLine()

    def __init__(self, power):
        self.power = power

    def weight(self, x):
        return x**self.power * np.exp(-x)


@pytest.mark.parametrize(("measure", "roots"), CLASSICAL)
def test_a_recurrence_gives_scipys_rule_down_to_its_smallest_weight(measure, roots):
    for n in 1, 2, 40:
        rule, (nodes, weights) = qd.golub_welsch_rule(measure, n), roots(n)
        assert_allclose(rule.nodes, nodes, 1e-12, 1e-14)
        assert_allclose(rule.weights, weights, 1e-10)
    found = ms.stieltjes_recurrence(measure.weight, measure.support, 6)
    assert_allclose(found, measure.recurrence_coeffs(6), 1e-9, 1e-9)


def test_a_users_weight_gets_its_gauss_rule():
    rule = qd.golub_welsch_rule(Gamma(1.5), 8)
    assert_allclose((rule.nodes, rule.weights), special.roots_genlaguerre(8, 1.5), 1e-9)
    assert_allclose(Gamma(1.5).mass(rate=2), special.gamma(2.5) / 2)
    assert Gamma(1.5) == Gamma(1.5) != Gamma(2.5)
    mean = ab.compile(lambda rule: rule.integrate(lambda x: x, density=True))
    assert_allclose([mean(qd.golub_welsch_rule(Gamma(k), 2)) for k in (1, 2)], [2, 3])


def test_densities_are_those_of_the_named_distributions():
    x = np.array([1.2, 2.0, 2.9])
    for measure, params, known in [
        (ms.LegendreMeasure(), (1, 5), stats.uniform(1, 4)),
        (ms.JacobiMeasure(2, 0.5), (1, 3), stats.beta(1.5, 3, 1, 2)),
        (ms.LaguerreMeasure(), (4, 1), stats.expon(1, 0.25)),
        (ms.ProbabilistsHermiteMeasure(), (2, 3), stats.norm(2, 3)),
        (ms.PhysicistsHermiteMeasure(), (2, 3), stats.norm(2, 3 / 2**0.5)),
    ]:
        assert_allclose(measure(x, *params, density=True), known.pdf(x))
        traced = ab.compile(lambda x, p, m=measure: m(x, *p, density=True))
        assert_allclose(traced(x, params), known.pdf(x))
        rule = qd.golub_welsch_rule(measure, 3).map_to(*params)
        assert_allclose(rule.integrate(np.square, density=True), known.moment(2))
        assert_allclose(rule.weights.sum(), measure.mass(*params))


@pytest.mark.parametrize(
    ("make", "least", "degree"),
    [
        (qd.gauss_legendre, 1, lambda n: 2 * n - 1),
        (qd.gauss_radau, 1, lambda n: 2 * n - 2),
        (lambda n: qd.gauss_radau(n, "right"), 1, lambda n: 2 * n - 2),
        (qd.gauss_lobatto, 2, lambda n: 2 * n - 3),
        (qd.clenshaw_curtis, 2, lambda n: n - 1 + n % 2),
        (qd.trapezoidal, 2, lambda n: 1),
        (lambda n: qd.simpson(n, -1, 1), 1, lambda n: 3),
    ],
)
def test_a_rule_is_exact_to_its_degree_and_no_further(make, least, degree):
    for n in range(least, 8):
        rule, k = make(n).map_to(0.1, 1.3), np.arange(degree(n) + 2)
        errors = rule.integrate(np.power.outer, axis=0, args=(k,)) - (
            1.3 ** (k + 1) - 0.1 ** (k + 1)
        ) / (k + 1)
        assert abs(errors[:-1]).max() < 1e-13 < abs(errors[-1])
        assert np.all(np.diff(rule.nodes) >= 0)


def test_an_end_node_is_the_limit_itself():
    for a, b in np.sort(np.random.default_rng(0).normal(size=(20, 2))):
        assert qd.gauss_lobatto(3, a, b).nodes[[0, -1]].tolist() == [a, b]
    assert qd.gauss_radau(3).nodes[0] == -1 and qd.gauss_radau(3, "right").nodes[-1] == 1


def test_the_periodic_rule_is_exact_for_waves():
    rule = qd.trapezoidal(5, periodic=True).map_to(0, 2 * np.pi)
    assert_allclose(rule.integrate(lambda x: np.cos(2 * x) ** 2), np.pi)


def test_a_composite_rule_integrates_a_kink_at_a_breakpoint():
    rule = qd.composite_quad([qd.gauss_legendre(1, 7, 8), qd.gauss_lobatto(3)], [-1, 0.5, 1])
    assert rule.elements.tolist() == [0, 1, 1, 1] and rule.breakpoints.tolist() == [-1, 0.5, 1]
    assert_allclose(rule.map_to(5, 6).map_to(0, 4).integrate(lambda x: abs(x - 3)), 5)


def test_a_tensor_rule_integrates_products():
    rule = qd.tensor_quad(qd.simpson(2, 5, 6), qd.gauss_hermite(3))
    moment = lambda x: x[:, 0] ** 3 * x[:, 1] ** 2  # noqa: E731
    mean = lambda b, s: rule.map_to([(0, b), {"scale": s}]).integrate(moment, density=True)  # noqa: E731
    assert rule.nodes.shape == rule.elements.shape == (18, 2) and isinstance(rule, qd.Quadrature)
    assert_allclose(mean(2.0, 3.0), 18)
    assert_allclose(ab.grad(mean, (0, 1))(2.0, 3.0), [27, 12])


def area(a, b, k):
    return qd.quadint(lambda x, k: np.exp(k * x), a, b, 12, "lobatto", args=(k,))


def test_an_integral_has_leibnizs_derivatives_everywhere(tmp_path):
    a, b, k = args = 0.5, 2.0, 0.7
    value = (math.exp(k * b) - math.exp(k * a)) / k
    slopes = -math.exp(k * a), math.exp(k * b), (b * math.exp(k * b) - a * math.exp(k * a)) / k
    slopes = *slopes[:2], slopes[2] - value / k
    gradient = ab.grad(area, (0, 1, 2))
    ab.save(gradient, tmp_path / "f", *args)
    assert_allclose([area(*args), ab.compile(area)(*args), -area(b, a, k)], value)
    for each in gradient, ab.load(tmp_path / "f"), Exported(gradient, args, tmp_path):
        assert_allclose(each(*args), slopes)
    assert_allclose(ab.vmap(area, (None, 0, None))(a, np.array([a, b]), k), [0, value])


def test_a_rule_is_an_argument_and_a_result(tmp_path):
    rule, moved = qd.gauss_legendre(3, 0, 2), lambda rule, b: rule.map_to(0.0, b)
    total = lambda rule: rule.integrate(np.square)  # noqa: E731
    assert ab.grad(total)(rule).params.b == pytest.approx(4)
    ab.save(moved, tmp_path / "f", rule, 1.0)
    assert ab.load(tmp_path / "f")(rule, 3.0) == qd.gauss_legendre(3, 0, 3) != rule
    assert pickle.loads(pickle.dumps(rule)) == rule
    assert_allclose(ab.vmap(total)(ab.vmap(moved, (None, 0))(rule, np.array([3.0, 6]))), [9, 72])


def test_an_integrand_may_branch_be_complex_and_read_a_global():
    gain = [2.0]

    def integrand(x, k):
        return gain[0] * x if k > 0 else -x

    signed = ab.compile(lambda k: qd.quadint(integrand, 0, 1, args=(k,)))
    assert_allclose([signed(1.0), signed(-1.0)], [1, -0.5])
    gain[0] = 4.0
    assert_allclose(signed(1.0), 2)
    wave = lambda w: qd.quadint(lambda x: np.exp(1j * w * x), 0, np.pi)  # noqa: E731
    assert_allclose([wave(1.0), ab.compile(wave)(1.0)], 2j, atol=1e-13)


def test_a_traced_recurrence_has_derivatives():
    nodes = lambda v: qd.golub_welsch(np.zeros(2), np.array([1.0, v]))[0]  # noqa: E731
    assert_allclose(ab.jac(nodes)(4.0), [-0.25, 0.25])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: qd.gauss_legendre(0), "at least 1"),
        (lambda: qd.gauss_legendre(2.5), "integer"),
        (lambda: qd.gauss_lobatto(1), "at least 2"),
        (lambda: qd.gauss_radau(2, "middle"), "endpoint"),
        (lambda: qd.gauss_hermite(2, "other"), "kind"),
        (lambda: qd.gauss_legendre(2, 1.0), "both"),
        (lambda: qd.gauss_laguerre(2, 0.0), "positive"),
        (lambda: qd.gauss_jacobi(2, -1, 0), "> -1"),
        (lambda: qd.quadint(np.exp, 0, np.inf), "finite"),
        (lambda: qd.quadint(np.exp, 0, 1, rule="other"), "rule"),
        (lambda: qd.gauss_legendre(3).sum(np.ones(2)), "expected 3"),
        (lambda: qd.composite_quad(qd.gauss_legendre(2), [0, 1]), "span"),
        (lambda: qd.composite_quad(qd.gauss_legendre(2), [-1, 1, 1]), "increasing"),
        (lambda: qd.composite_quad(qd.gauss_jacobi(2, 1, 1), [-1, 1]), "uniform"),
        (lambda: qd.golub_welsch([0, 0], [1, -1]), "positive"),
        (lambda: ms.stieltjes_recurrence(lambda x: 1 / (1 + x * x), (0, np.inf), 2), "moments"),
        (lambda: ab.compile(lambda s: qd.gauss_hermite(2, scale=s).nodes)(-1.0), "positive"),
        (lambda: ab.compile(area)(0.0, np.inf, 1.0), "finite"),
    ],
)
def test_bad_input_names_its_cause(call, words):
    with pytest.raises(ValueError, match=words):
        call()
