"""The standard rules. SciPy finds their nodes and weights, once for each size."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft, linalg, special

from .._conversion import has_traced
from .._types import Array, Func
from ..measure import (
    JacobiMeasure,
    LaguerreMeasure,
    LegendreMeasure,
    Measure,
    PhysicistsHermiteMeasure,
    ProbabilistsHermiteMeasure,
)
from ..measure._arguments import choice, count, inexact, rising
from ._rules import QuadratureRule

_UNIFORM = LegendreMeasure()


@functools.lru_cache(maxsize=256)
def _rule(name: str, measure: Measure, roots: Func, *args: Any) -> QuadratureRule:
    with np.errstate(all="ignore"):
        nodes, weights = roots(*args)
    if not np.all(np.isfinite(weights)):
        raise ValueError(f"the weights of {name} with {args[0]} nodes do not fit in a float64")
    return QuadratureRule.from_arrays(nodes, weights, name=name, measure=measure)


def _on(rule: QuadratureRule, *params: Array) -> QuadratureRule:
    return rule if all(each is None for each in params) else rule.map_to(*params)


def _inner(n: int, alpha: int, beta: int) -> tuple[Array, Array]:
    """The free nodes of a rule that has fixed ends, with their weights."""
    x, w = special.roots_jacobi(n, alpha, beta) if n else np.zeros((2, 0))
    return x, w / ((1 - x) ** alpha * (1 + x) ** beta)


def _radau(n: int, is_left: bool) -> tuple[Array, Array]:
    x, w = _inner(n - 1, 0, 1)
    x, w = np.r_[-1.0, x], np.r_[2 / n**2, w]
    return (x, w) if is_left else (-x[::-1], w[::-1])


def _lobatto(n: int) -> tuple[Array, Array]:
    (x, w), end = _inner(n - 2, 1, 1), 2 / (n * (n - 1))
    return np.r_[-1.0, x, 1.0], np.r_[end, w, end]


def _clenshaw_curtis(n: int) -> tuple[Array, Array]:
    # The weights are the cosine transform of the integrals of the Chebyshev polynomials.
    moments = np.zeros(n)
    moments[::2] = 2 / (1 - np.arange(0.0, n, 2) ** 2)
    weights = fft.dct(moments, 1) / (n - 1)
    weights[[0, -1]] /= 2
    return np.sin(np.pi / 2 * np.arange(1 - n, n, 2) / (n - 1)), weights


def gauss_legendre(n: int, a: Array = None, b: Array = None) -> QuadratureRule:
    """The rule of `n` nodes on `[a, b]`, or on [-1, 1], that is exact to degree `2n - 1`."""
    return _on(_rule("gauss_legendre", _UNIFORM, special.roots_legendre, count(n, "n")), a, b)


def gauss_radau(n: int, endpoint: str = "left", a: Array = None, b: Array = None) -> QuadratureRule:
    """The rule with a node at the `"left"` or the `"right"` end, exact to degree `2n - 2`."""
    choice(endpoint, "endpoint", "left", "right")
    rule = _rule(f"gauss_radau_{endpoint}", _UNIFORM, _radau, count(n, "n"), endpoint == "left")
    return _on(rule, a, b)


def gauss_lobatto(n: int, a: Array = None, b: Array = None) -> QuadratureRule:
    """The rule with a node at each end, exact to degree `2n - 3`."""
    return _on(_rule("gauss_lobatto", _UNIFORM, _lobatto, count(n, "n", 2)), a, b)


def clenshaw_curtis(n: int, a: Array = None, b: Array = None) -> QuadratureRule:
    """The rule on the `n` extrema of a Chebyshev polynomial, exact to degree `n - 1`."""
    return _on(_rule("clenshaw_curtis", _UNIFORM, _clenshaw_curtis, count(n, "n", 2)), a, b)


def gauss_jacobi(
    n: int, alpha: float, beta: float, a: Array = None, b: Array = None
) -> QuadratureRule:
    """The Gauss rule of `JacobiMeasure(alpha, beta)`."""
    measure = JacobiMeasure(alpha, beta)
    args = count(n, "n"), measure.alpha, measure.beta
    return _on(_rule("gauss_jacobi", measure, special.roots_jacobi, *args), a, b)


def hermite_measure(kind: str) -> Measure:
    choice(kind, "kind", "prob", "phys")
    return ProbabilistsHermiteMeasure() if kind == "prob" else PhysicistsHermiteMeasure()


def gauss_hermite(
    n: int, kind: str = "prob", loc: Array = None, scale: Array = None
) -> QuadratureRule:
    """The Gauss rule of `exp(-t**2 / 2)`, or with `kind="phys"` of `exp(-t**2)`, where
    `x = loc + scale * t`."""
    roots = special.roots_hermitenorm if kind == "prob" else special.roots_hermite
    return _on(_rule("gauss_hermite", hermite_measure(kind), roots, count(n, "n")), loc, scale)


def gauss_laguerre(n: int, rate: Array = None, start: Array = None) -> QuadratureRule:
    """The Gauss rule of `exp(-rate * (x - start))` from `start` on."""
    rule = _rule("gauss_laguerre", LaguerreMeasure(), special.roots_laguerre, count(n, "n"))
    return _on(rule, rate, start)


def trapezoidal(n: int, periodic: bool = False) -> QuadratureRule:
    """The rule of `n` evenly spaced nodes on [-1, 1]. A periodic one leaves out the node at 1."""
    n = count(n, "n", 1 if periodic else 2)
    weights = np.full(n, 2 / (n if periodic else n - 1))
    weights[[0, -1]] /= 1 if periodic else 2
    name = "trapezoidal_periodic" if periodic else "trapezoidal"
    nodes = np.linspace(-1, 1, n, endpoint=not periodic)
    return QuadratureRule.from_arrays(nodes, weights, name=name, measure=_UNIFORM)


def simpson(n: int, a: Array, b: Array) -> QuadratureRule:
    """Simpson's rule on `n` equal panels of `[a, b]`, each with three nodes of its own."""
    return _on(composite_quad(gauss_lobatto(3), np.linspace(-1, 1, count(n, "n") + 1)), a, b)


def composite_quad(
    base: QuadratureRule | Sequence[QuadratureRule], breakpoints: Array
) -> QuadratureRule:
    """`base`, or one of a list of rules, on each piece between `breakpoints`.

    They run from -1 to 1. The result is on [-1, 1] whatever `base` was mapped to; use `map_to`.
    """
    ends = rising(breakpoints, "breakpoints")
    rules = [base] * (len(ends) - 1) if isinstance(base, QuadratureRule) else [*base]
    if len(rules) != len(ends) - 1:
        raise ValueError(f"{len(ends) - 1} pieces need as many rules, not {len(rules)}")
    measure = rules[0].measure
    if not measure.uniform_weight or any(rule.measure != measure for rule in rules):
        raise ValueError("a composite rule needs one measure, with a uniform weight")
    low, high = measure.support
    if (ends[0], ends[-1]) != (low, high):
        raise ValueError(f"breakpoints must span the reference domain [{low}, {high}]")
    owners = np.repeat(np.arange(len(rules)), [*map(len, rules)])
    shares = (np.concatenate([rule.reference.nodes for rule in rules]) - low) / (high - low)
    weights = np.concatenate([rule.reference.weights for rule in rules]) / (high - low)
    names = {rule.name for rule in rules}
    return QuadratureRule.from_arrays(
        ends[owners] * (1 - shares) + ends[owners + 1] * shares,
        np.diff(ends)[owners] * weights,
        name=names.pop() if len(names) == 1 else "composite",
        measure=measure,
        breakpoints=ends,
        elements=owners,
    )


def golub_welsch(alpha: Array, beta: Array) -> tuple[Array, Array]:
    """The `(nodes, weights)` of the Gauss rule whose polynomials have this recurrence."""
    alpha, beta = inexact(alpha), inexact(beta)
    if alpha.ndim != 1 or alpha.shape != beta.shape or not alpha.size:
        raise ValueError(f"alpha {alpha.shape} and beta {beta.shape} must be vectors of one length")
    if has_traced([alpha, beta]):
        sides = np.diag(np.sqrt(beta[1:]), 1)
        nodes, vectors = np.linalg.eigh(np.diag(alpha) + sides + sides.T)
    elif np.all(beta > 0):
        # Of LAPACK's drivers, this one keeps the most digits of the smallest weights.
        nodes, vectors = linalg.eigh_tridiagonal(alpha, np.sqrt(beta[1:]), lapack_driver="stev")
    else:
        raise ValueError("each beta must be positive")
    return nodes, beta[0] * vectors[0] ** 2


def golub_welsch_rule(measure: Measure, n: int, name: str | None = None) -> QuadratureRule:
    """The Gauss rule of any measure, with `n` nodes."""
    nodes, weights = golub_welsch(*measure.recurrence_coeffs(count(n, "n")))
    name = name or f"golub_welsch_{type(measure).__name__}"
    return QuadratureRule.from_arrays(nodes, weights, name=name, measure=measure)


_NAMED: dict[str, Func] = {
    "legendre": gauss_legendre,
    "radau_left": functools.partial(gauss_radau, endpoint="left"),
    "radau_right": functools.partial(gauss_radau, endpoint="right"),
    "lobatto": gauss_lobatto,
    "clenshaw_curtis": clenshaw_curtis,
}


def quadint(
    func: Func,
    a: Array,
    b: Array,
    n: int = 20,
    rule: str = "legendre",
    axis: int = -1,
    args: Any = None,
) -> Array:
    """The integral of `func(x, *args)` from `a` to `b` by a fixed rule of `n` nodes.

    `rule` is "legendre", "radau_left", "radau_right", "lobatto" or "clenshaw_curtis".
    """
    choice(rule, "rule", *_NAMED)
    return _NAMED[rule](n, a=a, b=b).integrate(func, axis=axis, args=args)
