"""Bases of all the polynomials up to some degree.

A *jet* lists a polynomial's values and its first derivatives. Every basis here is built by
multiplying jets with linear factors, so no formula divides by the distance to a node.
"""

import abc
import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._types import Array
from ..measure import Measure, ReferenceDomain
from ..measure._arguments import choice, count, record, table
from ..quadrature import gauss_legendre, gauss_lobatto, gauss_radau, golub_welsch_rule
from ._basis import Basis, TermBasis, Terms
from ._points import Points

Jet = list[Array]


def constant_jet(value: Array, t: Array, deriv: int) -> Jet:
    # This is NaN where the point is.
    zero = 0 * t
    return [zero + value] + [zero] * deriv


def times(jet: Jet, value: Array, slope: Array = 1.0) -> Jet:
    """The product with a linear function."""
    return [value * x + m * slope * jet[m - 1] if m else value * x for m, x in enumerate(jet)]


def check_order(order: int, degree: int) -> None:
    if order > degree:
        raise ValueError(
            f"deriv={order} is past the degree {degree}, so the derivative is identically zero and"
            " has no space.\nEvaluate it with f(x, deriv), or pass a `space`."
        )


class Polynomials(TermBasis):
    _is_polynomial = True

    @property
    def _degree(self) -> Any:
        return self.n_basis - 1

    @property
    def _powers(self) -> Array:
        return np.zeros(self.n_basis)

    @abc.abstractmethod
    def _columns(self, points: Points, deriv: int) -> Any: ...

    @abc.abstractmethod
    def _resized(self, n: int) -> "Polynomials":
        """The basis of the same family with `n` functions."""

    def _terms(self, points: Points, deriv: int) -> Terms:
        return enumerate(self._columns(points, min(deriv, self.n_basis)))

    def _derivative(self, order: int) -> Basis:
        check_order(order, self._degree)
        return self._resized(self.n_basis - order)

    def _integral(self, order: int) -> Basis:
        return self._resized(self.n_basis + order)

    def _product(self, other: Basis) -> Basis:
        n = self.n_basis + other.n_basis - 1
        if not isinstance(other, Polynomials):
            raise self._unlike(other, "family")
        own, theirs = self._resized(n), other._resized(n)
        if own != theirs and not type(own) is type(theirs) is LagrangeBasis:
            raise self._unlike(other, "family, measure and density")
        return own


@record
class OrthogonalPolynomialBasis(Polynomials):
    """The polynomials that are orthonormal under a measure on the mapped domain, by degree."""

    measure: Measure
    n_basis: int
    density: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.measure, Measure):
            raise TypeError(f"measure must be a Measure, not {self.measure!r:.80}")
        self._set(n_basis=count(self.n_basis, "n_basis"), density=bool(self.density))

    @property
    def _kind(self) -> ReferenceDomain:
        return self.measure.domain

    @property
    def _powers(self) -> Array:
        return np.full(self.n_basis, 0.0 if self.density else -0.5)

    @cached_property
    def _recurrence(self) -> tuple[list[float], list[float]]:
        alpha, beta = self.measure.recurrence_coeffs(self.n_basis)
        return np.asarray(alpha).tolist(), np.sqrt(beta).tolist()

    def _columns(self, points: Points, deriv: int) -> Any:
        (alpha, roots), t, scale = self._recurrence, points.t, points.scale
        first = scale**-deriv if self.density else scale ** (-0.5 - deriv) / roots[0]
        before, jet = [0.0] * (deriv + 1), constant_jet(first, t, deriv)
        yield jet[-1]
        for k in range(self.n_basis - 1):
            grown, share = times(jet, t - alpha[k]), 1 / roots[k + 1]
            pairs = zip(grown, before, strict=True)
            before, jet = jet, [(x - roots[k] * y) * share for x, y in pairs]
            yield jet[-1]

    def _resized(self, n: int) -> Polynomials:
        return OrthogonalPolynomialBasis(self.measure, n, self.density)

    def _default_quadrature(self) -> Any:
        return golub_welsch_rule(self.measure, self.n_basis)

    def _check_rule(self, rule: Any) -> None:
        if rule.measures != (self.measure,):
            raise ValueError(
                f"the basis is orthogonal under {self.measure!r}, and the rule's weight does not"
                " match that.\nMake a rule with golub_welsch_rule."
            )


@record
class MonomialBasis(Polynomials):
    """The powers `1, t, t**2, ...` of the reference point. They suit only low degrees."""

    n_basis: int

    def __post_init__(self) -> None:
        self._set(n_basis=count(self.n_basis, "n_basis"))

    def _columns(self, points: Points, deriv: int) -> Any:
        jet = constant_jet(points.scale**-deriv, points.t, deriv)
        for _ in range(self.n_basis):
            yield jet[-1]
            jet = times(jet, points.t)

    def _resized(self, n: int) -> Polynomials:
        return MonomialBasis(n)


# These have names so that a basis that holds one can be saved.
def lobatto(n: int) -> Array:
    return gauss_lobatto(n).nodes if n != 1 else np.zeros(1)


def legendre(n: int) -> Array:
    return gauss_legendre(n).nodes


def radau_left(n: int) -> Array:
    return gauss_radau(n, "left").nodes


def radau_right(n: int) -> Array:
    return gauss_radau(n, "right").nodes


def equispaced(n: int) -> Array:
    return np.linspace(-1, 1, count(n, "n"))


FAMILIES = {x.__name__: x for x in (lobatto, legendre, radau_left, radau_right, equispaced)}


@record
class LagrangeBasis(Polynomials):
    """The polynomials that are 1 at one node of [-1, 1] and 0 at the others.

    `node_family(n)` gives the nodes for a derivative or a product. The default is Lobatto's.
    """

    reference_nodes: Array
    node_family: Callable[[int], Array] | None = None

    def __post_init__(self) -> None:
        nodes = table(self.reference_nodes, "reference_nodes")
        if not nodes.size or len(np.unique(nodes)) < len(nodes):
            raise ValueError("reference_nodes must be distinct, and not empty")
        if np.any(abs(nodes) > 1):
            raise ValueError("reference_nodes must lie in [-1, 1]")
        self._set(reference_nodes=nodes)

    @classmethod
    def _of(cls, family: Callable[[int], Array], n: int) -> Self:
        basis = cls(family(n), None if family is lobatto else family)
        if basis.n_basis != n:
            raise ValueError(f"the family gave {basis.n_basis} nodes, where {n} are needed")
        return basis

    @classmethod
    def gauss_lobatto(cls, n: int) -> Self:
        """The basis on `n` Gauss-Lobatto nodes."""
        return cls._of(lobatto, n)

    @classmethod
    def gauss_legendre(cls, n: int) -> Self:
        """The basis on `n` Gauss-Legendre nodes."""
        return cls._of(legendre, n)

    @classmethod
    def gauss_radau(cls, n: int, endpoint: str = "left") -> Self:
        """The basis on `n` Gauss-Radau nodes."""
        choice(endpoint, "endpoint", "left", "right")
        return cls._of(FAMILIES[f"radau_{endpoint}"], n)

    @classmethod
    def equispaced(cls, n: int) -> Self:
        """The basis on `n` evenly spaced nodes."""
        return cls._of(equispaced, n)

    @property
    def n_basis(self) -> int:
        """The number of nodes."""
        return len(self.reference_nodes)

    def boundary_dofs(self, order: int = 0) -> tuple[int | None, int | None]:
        places = {} if order else {x: k for k, x in enumerate(self.reference_nodes)}
        return places.get(-1), places.get(1)

    def _products(self, t: Array, deriv: int) -> Any:
        """For each node, a derivative of the product of `2 * (t - node)` over the others."""

        def running(nodes: list[float]) -> list[Jet]:
            start = constant_jet(1.0, t, deriv)
            grow = lambda jet, node: times(jet, 2 * (t - node), 2.0)  # noqa: E731
            return [*itertools.accumulate(nodes[:-1], grow, initial=start)]

        nodes = self.reference_nodes.tolist()
        for left, right in zip(running(nodes), running(nodes[::-1])[::-1], strict=True):
            yield sum(math.comb(deriv, m) * left[m] * right[deriv - m] for m in range(deriv + 1))

    @cached_property
    def _peaks(self) -> list[float]:
        with np.errstate(all="ignore"):
            peaks = [float(x[k]) for k, x in enumerate(self._products(self.reference_nodes, 0))]
        if not all(1e-280 < abs(each) < 1e280 for each in peaks):
            raise ValueError("the nodes are too many, or too close, for float64")
        return peaks

    def _columns(self, points: Points, deriv: int) -> Any:
        pairs = zip(self._products(points.t, deriv), self._peaks, strict=True)
        return (product / (peak * points.scale**deriv) for product, peak in pairs)

    def _resized(self, n: int) -> Polynomials:
        return LagrangeBasis._of(self.node_family or lobatto, n)


@record
class CubicHermiteBasis(Polynomials):
    """The cubics whose coefficients are `[u(a), u'(a), u(b), u'(b)]`."""

    n_basis = 4

    @property
    def _powers(self) -> Array:
        return np.array([0.0, 1.0, 0.0, 1.0])

    def boundary_dofs(self, order: int = 0) -> tuple[int | None, int | None]:
        return (order, order + 2) if order in (0, 1) else (None, None)

    def _columns(self, points: Points, deriv: int) -> Any:
        t, scale = points.t, points.scale
        for end in -1.0, 1.0:
            jet = constant_jet(scale**-deriv / 4, t, deriv)
            jet = times(times(jet, t + end), t + end)
            yield times(jet, 2 - end * t, -end)[-1]
            yield times(jet, t - end)[-1] * scale

    def _resized(self, n: int) -> Polynomials:
        return LagrangeBasis.gauss_lobatto(n)
