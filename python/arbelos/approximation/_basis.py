"""What all bases share.

Each basis of this package lists its *terms* at some points: the index and the values of each
function that may not be zero there. So a spline costs the same whatever its number of knots.
"""

import abc
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._conversion import has_traced
from .._types import Array
from ..measure import HalfLine, RealLine, ReferenceDomain, UnitInterval
from ..measure._arguments import Record, called, choice, count, inexact
from ..quadrature import composite_quad, gauss_legendre
from ._points import SLACK, Domain, Points

# An index is a Python `int` if it is the same at every point.
Terms = Iterable[tuple[Any, Array]]
ENDS = np.array([-1.0, 1.0])
_KINDS = {kind.Parameters: kind for kind in (UnitInterval(), HalfLine(), RealLine())}


def coordinates(x: Array) -> Array:
    x = inexact(x)
    return x.astype(float) if x.dtype == np.float32 else x


def rows(table: Array, index: Array) -> Array:
    """`table[index]`, where the index may be traced even if the table is not."""
    is_plain = has_traced(index) and isinstance(table, np.ndarray)
    return (_core.as_traced(table) if is_plain else table)[index]


def is_global(terms: Terms) -> bool:
    """Whether these are all the functions, in their order."""
    return all(isinstance(index, int) for index, _ in terms)


def dense(terms: Terms, n_points: int, n_basis: int) -> Array:
    """The matrix with a row for each point and a column for each function."""
    terms = [*terms]
    indices, columns = zip(*terms, strict=True)
    values = np.stack([np.broadcast_to(each, n_points) for each in columns], axis=1)
    if is_global(terms):
        return values
    places = np.stack([np.broadcast_to(each, n_points) for each in indices], axis=1)
    matrix: Array = np.zeros((n_points, n_basis))
    if has_traced([places, values]):
        matrix = _core.copy(_core.as_traced(matrix))
    np.add.at(matrix, (np.arange(n_points)[:, None], places), values)
    return matrix


def combined(terms: Terms, coefficients: Array) -> Array:
    """The sum of the terms, for each column of coefficients."""
    total = None
    for index, values in terms:
        term = values[:, None] * rows(coefficients, index)
        total = term if total is None else total + term
    return total


class Basis(Record, abc.ABC):
    """`n_basis` functions on a reference domain, which can be mapped to another domain.

    A basis of your own gives `n_basis`, `Parameters`, `evaluate` and `_default_quadrature()`, which
    returns a rule that integrates the products of its functions. With `density`, inner products are
    taken under a measure of unit mass.
    """

    n_basis: Any
    ndim: Any = 1
    density: Any = False

    # Function `k` on a domain is `scale ** _powers[k]` times that on the reference domain.
    _powers: Any = None
    # The reference breakpoints, and the degree of the polynomials that the functions are between
    # them. Unless `_is_polynomial`, that holds only to rounding, and only within the domain.
    _edges: Any = ENDS
    _degree: Any = None
    _is_polynomial: Any = False
    # The ends of the only domain that the basis has, if it cannot be mapped.
    _span: Any = None

    @property
    @abc.abstractmethod
    def Parameters(self) -> Any:
        """The class of the parameters of its domains, such as `UnitInterval.Parameters`."""

    @abc.abstractmethod
    def evaluate(self, x: Array, deriv: Any = 0, *, side: Any = "right", **domain: Any) -> Array:
        """The `(len(x), n_basis)` values of the functions, or of a derivative, on the domain with
        these parameters. `side` chooses the limit at a breakpoint."""

    @abc.abstractmethod
    def _default_quadrature(self) -> Any: ...

    def boundary_dofs(self, order: int = 0) -> tuple[int | None, int | None]:
        """The indices of the coefficients that are this derivative at the left and the right end.
        Either is `None` if there is no such coefficient."""
        return None, None

    @property
    def _kind(self) -> Any:
        return _KINDS.get(self.Parameters)

    def _factors(self, domain: Domain) -> list[tuple["Basis", Domain]]:
        """The basis and the domain of each dimension."""
        return [(self, self._placed(domain))]

    def _of_factors(self, bases: Sequence["Basis"]) -> "Basis":
        return bases[0]

    def _orders(self, deriv: Any, name: str = "deriv") -> tuple[Any, ...]:
        """The order of a derivative for each factor."""
        return (deriv if self.ndim > 1 else count(deriv, name, 0),)

    def _placed(self, domain: Domain) -> Domain:
        return {**domain, "a": self._span[0], "b": self._span[1]} if self._span else domain

    def _given(self, x: Array, side: str, domain: Domain) -> Points:
        choice(side, "side", "left", "right")
        lean = SLACK if side == "right" else -SLACK
        return Points(self._kind, self._placed(domain), lean, x=x)

    def _at_reference(self, t: Array, lean: Array = SLACK) -> Points:
        return Points(self._kind, self._placed({}), lean, t=t)

    def _terms(self, points: Points, deriv: int) -> Terms:
        matrix = self._matrix(points, deriv)
        return [(k, matrix[:, k]) for k in range(self.n_basis)]

    def _matrix(self, points: Points, deriv: int) -> Array:
        return inexact(called(self.evaluate, points.x, deriv, side=points.side, **points.domain))

    def _sum(self, coefficients: Array, points: Points, deriv: int) -> Array:
        return self._matrix(points, deriv) @ coefficients

    def _call(self, coefficients: Array, x: Array, deriv: Any, side: Any, domain: Domain) -> Array:
        """The functions that the columns of `coefficients` stand for, along a new last axis."""
        shape = x.shape[: x.ndim - (self.ndim > 1)]
        points = self._given(x.reshape(-1, *x.shape[len(shape) :]), side, domain)
        found = self._sum(coefficients, points, *self._orders(deriv))
        return found.reshape(*shape, coefficients.shape[1])

    def _gauss(self, n: int) -> Any:
        """The Gauss rule with `n` nodes on each piece."""
        rule = gauss_legendre(n)
        return rule if len(self._edges) == 2 else composite_quad(rule, self._edges)

    def _check_rule(self, rule: Any) -> None:
        """Refuses a rule that cannot stand for the inner product of this basis."""
        if self._kind and [each.domain for each in rule.measures] != [self._kind]:
            raise ValueError(f"the rule must be one for the basis's domain, {self._kind!r}")
        if len(inner := self._edges[1:-1]):
            ends = ENDS if rule.breakpoints is None else rule.breakpoints
            if np.any(ends[np.searchsorted(ends, inner - 1e-12)] > inner + 1e-12):
                raise ValueError(
                    f"the basis is only piecewise smooth, so its rule must have the breakpoints"
                    f" {self._edges}.\nMake one with composite_quad."
                )

    def _lacks(self, what: str) -> Exception:
        return NotImplementedError(
            f"{type(self).__name__} has no basis for {what}.\nPass a `space`, or use `project`."
        )

    def _derivative(self, order: int) -> "Basis":
        raise self._lacks("derivatives")

    def _integral(self, order: int) -> "Basis":
        raise NotImplementedError(f"{type(self).__name__} has no basis for antiderivatives")

    def _product(self, other: "Basis") -> "Basis":
        raise self._lacks("products")

    def _unlike(self, other: "Basis", what: str) -> Exception:
        return ValueError(
            f"a product of a {type(self).__name__} and a {type(other).__name__} needs the same"
            f" {what}.\nPass a `space` to `multiply`."
        )


class TermBasis(Basis):
    """A basis that is defined by its terms."""

    def __init_subclass__(cls) -> None:
        if "evaluate" in vars(cls):
            raise TypeError("a basis with an `evaluate` of its own must derive from Basis alone")

    @property
    def Parameters(self) -> Any:
        return self._kind.Parameters

    @property
    def _kind(self) -> ReferenceDomain:
        return UnitInterval()

    def evaluate(self, x: Array, deriv: Any = 0, *, side: Any = "right", **domain: Any) -> Array:
        x = coordinates(x)
        matrix = self._matrix(self._given(x.reshape(-1), side, domain), *self._orders(deriv))
        return matrix.reshape(*x.shape, self.n_basis)

    def _default_quadrature(self) -> Any:
        return self._gauss(self._degree + 1)

    @abc.abstractmethod
    def _terms(self, points: Points, deriv: int) -> Terms: ...

    def _matrix(self, points: Points, deriv: int) -> Array:
        return dense(self._terms(points, deriv), points.count, self.n_basis)

    def _sum(self, coefficients: Array, points: Points, deriv: int) -> Array:
        return combined(self._terms(points, deriv), coefficients)


def univariate(bases: Iterable[Any], name: str) -> tuple[Basis, ...]:
    if not (found := tuple(bases)):
        raise ValueError(f"{name} must not be empty")
    for each in found:
        if not isinstance(each, Basis):
            raise TypeError(f"{name} must hold bases, not a {type(each).__name__}")
        if each.ndim != 1:
            raise ValueError(f"{name} must be univariate, and one has {each.ndim} dimensions")
    return found
