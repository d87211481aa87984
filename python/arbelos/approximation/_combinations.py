"""Bases that join others, or combine the functions of another."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import linalg

from .._types import Array
from ..measure import ReferenceDomain, UnitInterval
from ..measure._arguments import called, record, table
from ._basis import ENDS, Basis, TermBasis, Terms, univariate
from ._grid import unmapped
from ._points import Points


class Composite(TermBasis):
    """A basis whose functions are made of those of its `_parts`, on the same domain."""

    _parts: Any

    @property
    def Parameters(self) -> Any:
        return self._parts[0].Parameters

    @property
    def _kind(self) -> ReferenceDomain:
        return self._parts[0]._kind  # type: ignore[no-any-return]

    @property
    def _edges(self) -> Array:
        return functools.reduce(np.union1d, [x._edges for x in self._parts])

    @property
    def _degree(self) -> Any:
        degrees = [x._degree for x in self._parts]
        return None if None in degrees else max(degrees)

    @property
    def _is_polynomial(self) -> bool:
        return all(x._is_polynomial for x in self._parts)

    @property
    def _span(self) -> Any:
        return next(filter(None, (x._span for x in self._parts)), None)


@record
class ConcatBasis(Composite):
    """The functions of all the `pieces`, in order. `quad_rule` is the default rule."""

    pieces: tuple[Basis, ...]
    quad_rule: Any

    def __post_init__(self) -> None:
        self._set(pieces=univariate(self.pieces, "pieces"), quad_rule=unmapped(self.quad_rule))
        if any(x.Parameters is not self.Parameters for x in self.pieces):
            raise TypeError("all pieces must have one kind of domain, and so the same Parameters")
        if any(x._span not in (None, self._span) for x in self.pieces):
            raise ValueError("the knots of all pieces must give one domain")

    @property
    def _parts(self) -> tuple[Basis, ...]:
        return self.pieces

    @property
    def _placed_pieces(self) -> list[tuple[int, Basis]]:
        starts = np.cumsum([0] + [x.n_basis for x in self.pieces]).tolist()
        return [*zip(starts, self.pieces, strict=False)]

    @property
    def n_basis(self) -> int:
        """The number of functions of all the pieces."""
        return sum(x.n_basis for x in self.pieces)

    @property
    def _powers(self) -> Array:
        powers = [x._powers for x in self.pieces]
        return None if any(x is None for x in powers) else np.concatenate(powers)

    def boundary_dofs(self, order: int = 0) -> tuple[int | None, int | None]:
        found = []
        for end, name in enumerate(["left", "right"]):
            dofs = [(start, x.boundary_dofs(order)[end]) for start, x in self._placed_pieces]
            claims = [start + dof for start, dof in dofs if dof is not None]
            if len(claims) > 1:
                raise ValueError(f"more than one piece has the {name} boundary's coefficient")
            found.append(claims[0] if claims else None)
        return found[0], found[1]

    def _terms(self, points: Points, deriv: int) -> Terms:
        for start, piece in self._placed_pieces:
            for index, values in piece._terms(points, deriv):
                yield start + index, values

    def _default_quadrature(self) -> Any:
        return self.quad_rule


@record
class ConstrainedBasis(Composite):
    """The functions `base.evaluate(x) @ matrix`, usually chosen to meet boundary conditions.

    With `on_reference`, they are combined on the reference domain and then mapped. That matters
    only if `base` has coefficients of different units, such as values and slopes.
    """

    base: Basis
    matrix: Array
    on_reference: bool = False

    def __post_init__(self) -> None:
        univariate([self.base], "base")
        self._set(matrix=table(self.matrix, "matrix", 2))
        if len(self.matrix) != self.base.n_basis:
            raise ValueError(f"matrix has {len(self.matrix)} rows, expected {self.base.n_basis}")
        if not self.n_basis:
            raise ValueError("no function is left in the basis")

    @classmethod
    def from_constraints(cls, base: Basis, constraints: Callable[[Basis], Array]) -> Self:
        """The combinations `c` with `constraints(base) @ c == 0` on the reference domain."""
        rows = table(np.atleast_2d(called(constraints, base)), "the constraints", 2)
        if rows.shape[1] != base.n_basis:
            raise ValueError(f"the constraints have {rows.shape[1]} columns, not {base.n_basis}")
        sizes = abs(rows).max(axis=1, keepdims=True)
        # The rows for a high derivative may be far larger than the others.
        is_balanced = sizes.size and sizes.max() < 1e3 * sizes.min()
        matrix = linalg.null_space(rows if is_balanced else rows / np.where(sizes, sizes, 1))
        if matrix.shape[1] != base.n_basis - len(rows):
            raise ValueError("the rows of the constraints are not linearly independent")
        powers = np.zeros(base.n_basis) if base._powers is None else base._powers
        is_mixed = any(np.ptp(powers[abs(row) > 1e-13 * abs(row).max()]) for row in rows)
        return cls(base, matrix, is_mixed)

    @classmethod
    def _with_ends(cls, base: Basis, deriv: int) -> Self:
        if base._kind != UnitInterval():
            raise ValueError("a condition at both ends needs a basis on an interval")
        return cls.from_constraints(base, lambda x: x._matrix(x._at_reference(ENDS), deriv))

    @classmethod
    def dirichlet(cls, base: Basis) -> Self:
        """The combinations that are zero at both ends."""
        return cls._with_ends(base, 0)

    @classmethod
    def neumann(cls, base: Basis) -> Self:
        """The combinations whose slope is zero at both ends."""
        return cls._with_ends(base, 1)

    @property
    def _parts(self) -> tuple[Basis, ...]:
        return (self.base,)

    @property
    def n_basis(self) -> int:
        """The number of the matrix's columns."""
        return int(self.matrix.shape[1])

    @property
    def _powers(self) -> Array:
        if (powers := self.base._powers) is None or np.ptp(powers) and not self.on_reference:
            return None
        return np.full(self.n_basis, 0.0 if self.on_reference else powers[0])

    def _mixing(self, points: Points) -> Array:
        if not self.on_reference or self._span or self.base._powers is None:
            return self.matrix
        return points.scale ** -self.base._powers[:, None] * self.matrix

    def _terms(self, points: Points, deriv: int) -> Terms:
        return enumerate(self._matrix(points, deriv).T)

    def _matrix(self, points: Points, deriv: int) -> Array:
        return self.base._matrix(points, deriv) @ self._mixing(points)

    def _sum(self, coefficients: Array, points: Points, deriv: int) -> Array:
        return self.base._sum(self._mixing(points) @ coefficients, points, deriv)

    def _default_quadrature(self) -> Any:
        return self.base._default_quadrature()

    def _derivative(self, order: int) -> Basis:
        return self.base._derivative(order)

    def _integral(self, order: int) -> Basis:
        return self.base._integral(order)

    def _product(self, other: Basis) -> Basis:
        return self.base._product(other.base if isinstance(other, ConstrainedBasis) else other)
