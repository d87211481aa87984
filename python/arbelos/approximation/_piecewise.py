"""Bases whose functions are each zero on all but a few pieces of the domain."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._statics import freeze
from .._types import Array
from ..measure import UnitInterval
from ..measure._arguments import count, record, rising, table
from ..quadrature import composite_quad, gauss_legendre
from ._basis import ENDS, Basis, TermBasis, Terms, dense, is_global, rows, univariate
from ._points import Points, to_reference
from ._polynomials import check_order, constant_jet, times


def _powers(element: Basis) -> Array:
    return np.zeros(element.n_basis) if element._powers is None else element._powers


def _columns(element: Basis, points: Points, deriv: int) -> list[Array]:
    terms = [*element._terms(points, deriv)]
    if is_global(terms):
        return [values for _, values in terms]
    return [*dense(terms, points.count, element.n_basis).T]


@record
class PiecewiseBasis(TermBasis):
    """`element_basis`, or one of a tuple, on each piece between `breakpoints`, and zero outside.

    The breakpoints run from -1 to 1. Neighbours share their coefficients for the derivatives up to
    the order `continuity`, so with -1 they share none.
    """

    element_basis: Any
    breakpoints: Array
    continuity: int = 0

    def __post_init__(self) -> None:
        ends, given = rising(self.breakpoints, "breakpoints"), self.element_basis
        if (ends[0], ends[-1]) != (-1, 1):
            raise ValueError("breakpoints must span the reference domain [-1, 1]")
        given = given if isinstance(given, Sequence) else [given] * (len(ends) - 1)
        if len(given) != len(ends) - 1:
            raise ValueError(f"{len(ends) - 1} elements need as many bases, not {len(given)}")
        self._set(element_basis=univariate(given, "element_basis"), breakpoints=ends)
        self._set(continuity=count(self.continuity, "continuity", -1))
        for element in self._distinct[0]:
            if element._kind != UnitInterval():
                raise ValueError("the domain of an element's basis must be an interval")
            for order in range(self.continuity + 1):
                self._check_ends(element, order)

    def _check_ends(self, element: Basis, order: int) -> None:
        dofs: Any = element.boundary_dofs(order)
        found = element._matrix(element._at_reference(ENDS), order)
        if None in dofs or not np.allclose(found, np.eye(element.n_basis)[[*dofs]]):
            raise ValueError(
                f"continuity={self.continuity} needs elements whose coefficients include the"
                f" derivative of order {order} at both endpoints.\nLower it, or choose other nodes."
            )

    @cached_property
    def _distinct(self) -> tuple[list[Basis], Array]:
        """The different bases, and which of them each element has."""
        keys = {id(x): x for x in self.element_basis}
        places, found = dict[int, int](), dict[Hashable, tuple[int, Basis]]()
        for key, x in keys.items():
            places[key] = found.setdefault(freeze(x), (len(found), x))[0]
        return [x for _, x in found.values()], np.array([places[id(x)] for x in self.element_basis])

    @cached_property
    def _numbers(self) -> Array:
        """A row for each element with the indices of its functions, padded with the last."""
        bases, owners = self._distinct
        ends = [[*map(x.boundary_dofs, range(self.continuity + 1))] for x in bases]
        numbers, total = np.zeros((len(owners), max(x.n_basis for x in bases)), int), 0
        shared: list[Any] = []
        for row, k in zip(numbers, owners, strict=True):
            joined = {left: index for (left, _), index in zip(ends[k], shared, strict=False)}
            for j in range(bases[k].n_basis):
                row[j:] = joined.get(j, total)
                total += j not in joined
            shared = [row[right] for _, right in ends[k]]
        return numbers

    @property
    def n_elements(self) -> int:
        """The number of pieces."""
        return len(self.element_basis)

    @cached_property
    def n_basis(self) -> int:
        return int(self._numbers.max()) + 1

    def boundary_dofs(self, order: int = 0) -> tuple[int | None, int | None]:
        dofs = [(k, self.element_basis[k].boundary_dofs(order)[k]) for k in (0, -1)]
        left, right = (None if j is None else int(self._numbers[k, j]) for k, j in dofs)
        return left, right

    @cached_property
    def _powers(self) -> Array:
        (bases, owners), powers = self._distinct, np.zeros(self.n_basis)
        for k, element in enumerate(bases):
            powers[self._numbers[owners == k, : element.n_basis]] = _powers(element)
        return powers

    @cached_property
    def _edges(self) -> Array:
        (bases, owners), ends = self._distinct, self.breakpoints
        starts, halves = ends[:-1, None], np.diff(ends)[:, None] / 2
        inner = [(starts + halves * (x._edges[1:-1] + 1))[owners == k] for k, x in enumerate(bases)]
        return np.unique(np.concatenate([ends, *map(np.ravel, inner)]))

    @property
    def _degree(self) -> Any:
        degrees = [x._degree for x in self._distinct[0]]
        return None if None in degrees else max(degrees)

    # Beyond the domain, every function is zero.
    _is_polynomial = True

    def _terms(self, points: Points, deriv: int) -> Terms:
        (bases, owners), ends = self._distinct, self.breakpoints
        piece, outside = points.pieces(ends), points.are_outside()
        a, b = rows(ends[:-1], piece), rows(ends[1:], piece)
        half = (b - a) / 2
        t, scale = np.where(outside, 0.0, to_reference(points.t, a, b)), half * points.scale
        columns: list[Array] = [0.0] * self._numbers.shape[1]
        for k, element in enumerate(bases):
            local = element._at_reference(t, points.lean / half)
            is_own = ~outside if len(bases) == 1 else ~outside & (rows(owners, piece) == k)
            sizes = {x: (scale / local.scale) ** float(x - deriv) for x in set(_powers(element))}
            pairs = zip(_columns(element, local, deriv), _powers(element), strict=True)
            for j, (values, power) in enumerate(pairs):
                columns[j] = np.where(is_own, values * sizes[power], columns[j])
        return [(rows(self._numbers[:, j], piece), x) for j, x in enumerate(columns)]

    def _default_quadrature(self) -> Any:
        rules = [x._default_quadrature() for x in self._distinct[0]]
        return composite_quad([rules[k] for k in self._distinct[1]], self.breakpoints)

    def _changed(self, change: Callable[[Basis], Basis], continuity: int) -> Basis:
        bases = [*map(change, self._distinct[0])]
        return PiecewiseBasis([bases[k] for k in self._distinct[1]], self.breakpoints, continuity)

    def _derivative(self, order: int) -> Basis:
        return self._changed(lambda x: x._derivative(order), max(self.continuity - order, -1))

    def _integral(self, order: int) -> Basis:
        return self._changed(lambda x: x._integral(order), min(self.continuity, 0))

    def _product(self, other: Basis) -> Basis:
        if not isinstance(other, PiecewiseBasis):
            raise self._unlike(other, "family")
        if not np.array_equal(self.breakpoints, other.breakpoints):
            raise self._unlike(other, "breakpoints")
        (own, first), (theirs, second) = self._distinct, other._distinct
        pairs = [*zip(first.tolist(), second.tolist(), strict=True)]
        bases = {(i, j): own[i]._product(theirs[j]) for i, j in set(pairs)}
        continuity = min(self.continuity, other.continuity, 0)
        return PiecewiseBasis([bases[pair] for pair in pairs], self.breakpoints, continuity)


@record
class BSplineBasis(TermBasis):
    """The B-splines on `knots`, as in SciPy's `BSpline`. The end pieces go on beyond the domain.

    The knots are points of the domain itself, so the parameters `a` and `b` change nothing.
    """

    degree: int
    knots: Array

    _is_polynomial = True

    def __post_init__(self) -> None:
        degree, knots = count(self.degree, "degree", 0), table(self.knots, "knots")
        self._set(degree=degree, knots=knots)
        if len(knots) < 2 * degree + 2:
            raise ValueError(f"degree={degree} needs at least {2 * degree + 2} knots")
        if np.any(np.diff(knots) < 0):
            raise ValueError("knots must be nondecreasing")
        if np.unique(knots, return_counts=True)[1].max() > degree + 1:
            raise ValueError(f"a knot may repeat at most degree + 1 = {degree + 1} times")
        if len(self._breaks) < 2:
            raise ValueError("the domain, from knots[degree] to knots[n_basis], is degenerate")

    @property
    def n_basis(self) -> int:
        """The number of knots, less `degree + 1`."""
        return len(self.knots) - self.degree - 1

    def boundary_dofs(self, order: int = 0) -> tuple[int | None, int | None]:
        is_clamped = self._span == (self.knots[0], self.knots[-1])
        return (0, self.n_basis - 1) if is_clamped and not order else (None, None)

    @cached_property
    def _breaks(self) -> Array:
        return np.unique(self.knots[self.degree : self.n_basis + 1])

    @cached_property
    def _lasts(self) -> Array:
        """For each piece, the index of the last knot at its start."""
        return np.searchsorted(self.knots, self._breaks[:-1], "right") - 1

    @property
    def _span(self) -> tuple[float, float]:
        return float(self._breaks[0]), float(self._breaks[-1])

    @cached_property
    def _edges(self) -> Array:
        return to_reference(self._breaks, *self._span)

    @property
    def _degree(self) -> int:
        return self.degree

    @property
    def _powers(self) -> Array:
        return np.zeros(self.n_basis)

    def _terms(self, points: Points, deriv: int) -> Terms:
        x, degree, side = points.x, self.degree, points.side
        if points.is_given and len(self._breaks) > 2:
            piece = np.searchsorted(self._breaks[1:-1], x, side)  # type: ignore[call-overload]
        else:
            piece = points.pieces(self._edges)
        last = rows(self._lasts, piece)
        near = {j: rows(self.knots, last + j) for j in range(1 - degree, degree + 1)}
        # In Cox and de Boor's recurrence, each B-spline is shared among two of the next degree.
        jets = [constant_jet(1.0, x, min(deriv, degree + 1))]
        for k in range(1, degree + 1):
            grown, passed = [], None
            for j, jet in enumerate(jets):
                low, width = near[j + 1 - k], near[j + 1] - near[j + 1 - k]
                share, slope = (x - low) / width, 1 / width if deriv else 0.0
                kept = times(jet, 1 - share, -slope)
                grown.append([*map(np.add, kept, passed)] if passed else kept)
                passed = times(jet, share, slope)
            jets = [*grown, passed or []]
        return [(last + (j - degree), jet[-1]) for j, jet in enumerate(jets)]

    def _default_quadrature(self) -> Any:
        return composite_quad(gauss_legendre(self.degree + 1), self._edges)

    def _derivative(self, order: int) -> Basis:
        check_order(order, self.degree)
        degree = self.degree - order
        knots, counts = np.unique(self.knots[order:-order], return_counts=True)
        return BSplineBasis(degree, np.repeat(knots, np.minimum(counts, degree + 1)))

    def _integral(self, order: int) -> Basis:
        return BSplineBasis(self.degree + order, np.pad(self.knots, order, "edge"))

    def _product(self, other: Basis) -> Basis:
        if not isinstance(other, BSplineBasis):
            raise self._unlike(other, "family")
        degree, breaks = self.degree + other.degree, np.union1d(self._breaks, other._breaks)
        counts = np.zeros(len(breaks), int)
        # At a knot, the product has as many derivatives as the rougher factor.
        for x in self, other:
            own = np.searchsorted(x.knots, breaks, "right") - np.searchsorted(x.knots, breaks)
            counts = np.maximum(counts, np.where(own, own + degree - x.degree, 0))
        counts[[0, -1]] = degree + 1
        return BSplineBasis(degree, np.repeat(breaks, counts))
