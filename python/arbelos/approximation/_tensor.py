"""Products of bases, for functions of several variables."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._struct import struct
from .._types import Array
from ..measure import ReferenceDomain
from ..measure._arguments import count, record
from ..measure._domains import keywords
from ..quadrature import TensorQuadratureRule
from ._basis import Basis, Terms, combined, coordinates, dense, is_global, univariate
from ._points import Domain, Points


@struct
class ProductParameters(ReferenceDomain.Parameters):
    """The domain of a `TensorBasis`: the `Parameters` of each dimension."""

    dims: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "dims", tuple(self.dims))
        if not self.dims:
            raise ValueError("ProductParameters needs at least one dimension")
        for k, each in enumerate(self.dims):
            if not isinstance(each, ReferenceDomain.Parameters):
                raise TypeError(f"dims[{k}] must be a domain's Parameters, not {each!r:.80}")


def _domain(basis: Basis, entry: Any) -> Domain:
    if isinstance(entry, tuple | list):
        entry = basis.Parameters(*entry)
    if not (entry is None or isinstance(entry, Mapping | basis.Parameters)):
        raise TypeError(f"expected a {basis.Parameters.__qualname__}, not {entry!r:.80}")
    return basis._placed(entry if isinstance(entry, Mapping) else keywords(entry))


@record
class TensorBasis(Basis):
    """The products of one function from each of the `bases`, in C order.

    Points are rows of `ndim` numbers, and `deriv` is a tuple of orders. `side` may be one too.
    """

    bases: tuple[Basis, ...]

    def __post_init__(self) -> None:
        self._set(bases=univariate(self.bases, "bases"))
        if len({x.density for x in self.bases}) > 1:
            raise ValueError("all the factors must agree on `density`")

    @property
    def Parameters(self) -> Any:
        return ProductParameters

    @property
    def ndim(self) -> int:
        return len(self.bases)

    @property
    def density(self) -> Any:
        return self.bases[0].density

    @property
    def shape(self) -> tuple[int, ...]:
        """The `n_basis` of each factor."""
        return tuple(x.n_basis for x in self.bases)

    @property
    def n_basis(self) -> int:
        """The product of `shape`."""
        return math.prod(self.shape)

    def _each(self, value: Any, name: str) -> list[Any]:
        if np.iterable(value) and len(parts := [*value]) == self.ndim:
            return parts
        raise ValueError(f"{name} must have one entry per dimension, so {self.ndim}, not {value!r}")

    def _factors(self, domain: Domain) -> list[tuple[Basis, Domain]]:
        if domain.keys() - {"dims"}:
            raise TypeError(f"the domain of a TensorBasis is given by `dims`, not by {[*domain]}")
        dims = [None] * self.ndim if domain.get("dims") is None else domain["dims"]
        pairs = zip(self.bases, self._each(dims, "dims"), strict=True)
        return [(basis, _domain(basis, entry)) for basis, entry in pairs]

    def _of_factors(self, bases: Sequence[Basis]) -> Basis:
        return TensorBasis(tuple(bases))

    def _orders(self, deriv: Any, name: str = "deriv") -> tuple[Any, ...]:
        if not np.iterable(deriv) and (count(deriv, name, 0) == 0 or self.ndim == 1):
            deriv = [deriv] * self.ndim
        return tuple(count(each, name, 0) for each in self._each(deriv, name))

    def _axes(
        self, x: Array, deriv: Any, side: Any, domain: Domain
    ) -> list[tuple[Basis, Points, int]]:
        if x.ndim < 2 or x.shape[-1] != self.ndim:
            raise ValueError(f"x must have shape (npts, {self.ndim}), not {x.shape}")
        sides = self._each([side] * self.ndim if isinstance(side, str) else side, "side")
        return [
            (basis, basis._given(x[..., k].reshape(-1), sides[k], own), self._orders(deriv)[k])
            for k, (basis, own) in enumerate(self._factors(domain))
        ]

    def evaluate(self, x: Array, deriv: Any = 0, *, side: Any = "right", **domain: Any) -> Array:
        def outer(a: Array, b: Array) -> Array:
            return (a[:, :, None] * b[:, None]).reshape(len(a), a.shape[1] * b.shape[1])

        x = coordinates(x)
        matrices = [basis._matrix(at, k) for basis, at, k in self._axes(x, deriv, side, domain)]
        return functools.reduce(outer, matrices).reshape(*x.shape[:-1], self.n_basis)

    def _call(self, coefficients: Array, x: Array, deriv: Any, side: Any, domain: Domain) -> Array:
        factors = [[*basis._terms(at, k)] for basis, at, k in self._axes(x, deriv, side, domain)]
        n, shape = math.prod(x.shape[:-1]), (*x.shape[:-1], coefficients.shape[1])
        if not all(map(is_global, factors)):
            terms: Terms = factors[0]
            for size, own in zip(self.shape[1:], factors[1:], strict=True):
                terms = [(i * size + j, a * b) for i, a in terms for j, b in own]
            return combined(terms, coefficients).reshape(shape)
        first, *rest = (dense(own, n, len(own)) for own in factors)
        found = first @ coefficients.reshape(self.shape[0], -1)
        for matrix in rest:
            size = matrix.shape[1]
            found = np.sum(matrix[..., None] * found.reshape(n, size, found.shape[1] // size), 1)
        return found.reshape(shape)

    def _default_quadrature(self) -> Any:
        return TensorQuadratureRule(tuple(x._default_quadrature() for x in self.bases))

    def _check_rule(self, rule: Any) -> None:
        if rule.ndim != self.ndim:
            raise ValueError(f"the rule has {rule.ndim} dimensions, and the basis {self.ndim}")
        for basis, own in zip(self.bases, getattr(rule, "rules", ()), strict=False):
            basis._check_rule(own)

    def _product(self, other: Basis) -> Basis:
        if not isinstance(other, TensorBasis):
            raise self._unlike(other, "family")
        return self._of_factors(
            [x._product(y) for x, y in zip(self.bases, other.bases, strict=True)]
        )
