"""A basis at the nodes of a rule: from coefficients to values there, and back.

A product of bases on a product of rules is treated one dimension at a time.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .._conversion import has_traced
from .._struct import replace, struct
from .._types import Array
from ..measure._arguments import called, inexact
from ..measure._domains import keywords
from ..quadrature import Quadrature, QuadratureReferenceData, QuadratureRule, TensorQuadratureRule
from ._basis import Basis, dense, is_global
from ._fitting import Linear, condition, fitter, product
from ._points import SLACK, Domain, Points, affine


@struct
class BasisMatrix:
    """The values `matrix` of a basis at the `nodes` of a rule, with the rule's `weights`.

    `Phi @ c` gives a function's values there. `Phi.T @ r` includes the weights, so it integrates
    `r` against each basis function, and `Phi.T @ Phi` is the mass matrix.
    """

    matrix: Array
    weights: Array
    nodes: Array

    @property
    def shape(self) -> Any:
        """The numbers of nodes and of functions."""
        return self.matrix.shape

    @property
    def T(self) -> "Adjoint":
        """The adjoint under the weighted inner product."""
        return Adjoint(self)

    def __matmul__(self, coefficients: Array) -> Array:
        return self.matrix @ inexact(coefficients)


@struct
class Adjoint:
    T: BasisMatrix

    @property
    def shape(self) -> Any:
        return self.T.shape[::-1]

    def __matmul__(self, values: Any) -> Array:
        values = values.matrix if isinstance(values, BasisMatrix) else inexact(values)
        if values.ndim not in (1, 2) or len(values) != self.shape[1]:
            raise ValueError(f"expected values at {self.shape[1]} nodes, not shape {values.shape}")
        return self.T.matrix.T @ (values.T * self.T.weights).T


def unmapped(rule: Any) -> Any:
    """A rule on its reference domain."""
    if isinstance(rule, TensorQuadratureRule):
        return TensorQuadratureRule(tuple(map(unmapped, rule.rules)))
    if not isinstance(rule, Quadrature):
        raise TypeError(f"expected a quadrature rule, not {rule!r:.80}")
    return replace(rule, params=None) if isinstance(rule, QuadratureRule) else rule


def along(steps: Sequence[tuple[int, Linear]], columns: Array) -> Array:
    """Applies a map to each dimension, of the size given, that the rows are flattened from."""
    width = columns.shape[1]
    for size, step in steps:
        columns = step(columns.reshape(size, -1)).T
    return columns.reshape(width, -1).T


def _leans(rule: QuadratureReferenceData) -> Array:
    """What moves each node at a breakpoint of a composite rule into its own piece."""
    if rule.elements is None:
        return SLACK
    low, high = rule.breakpoints[rule.elements], rule.breakpoints[rule.elements + 1]
    step = np.maximum(1e-6 * (high - low), SLACK)
    return np.select([rule.nodes < low + step, rule.nodes > high - step], [step, -step], SLACK)


@functools.lru_cache(maxsize=32)
def _design(basis: Basis, rule: QuadratureReferenceData, deriv: int) -> Array:
    """The basis at the nodes on its own domain. It is sparse if the basis is local."""
    n = len(rule.nodes)
    terms = [*basis._terms(basis._at_reference(rule.nodes, _leans(rule)), deriv)]
    if is_global(terms):
        return dense(terms, n, basis.n_basis)
    columns = np.concatenate([np.broadcast_to(index, n) for index, _ in terms])
    places = np.tile(np.arange(n), len(terms)), columns
    matrix = sparse.csr_array((np.concatenate([x for _, x in terms]), places), (n, basis.n_basis))
    matrix.eliminate_zeros()
    return matrix


@functools.lru_cache(maxsize=32)
def _fitter(basis: Basis, rule: QuadratureReferenceData) -> Linear:
    return fitter(_design(basis, rule, 0), rule.weights)


class Axis:
    """A basis on a domain, with a rule. One that has not been mapped is mapped to that domain."""

    def __init__(self, basis: Basis, domain: Domain, rule: Any) -> None:
        self.basis, self.domain, self.rule = basis, domain, rule
        if rule.ndim != basis.ndim:
            raise ValueError(f"the rule has {rule.ndim} dimensions, and the basis {basis.ndim}")
        # Whether the nodes are fixed in the basis's reference domain.
        self.is_fixed = isinstance(rule, QuadratureRule) and rule.measure.domain == basis._kind
        if isinstance(rule, QuadratureRule) and rule.params is None:
            if basis._kind and not self.is_fixed:
                raise ValueError(f"map the rule, or use one for the basis's domain, {basis._kind}")
            self.rule = rule.map_to(**domain) if self.is_fixed else rule
        elif self.is_fixed:
            own, theirs = (basis._kind.affine_params(**x) for x in (domain, keywords(rule.params)))
            self.is_fixed = not has_traced([own, theirs]) and own == theirs
        # Then the domain only scales each function, and all else is known when compiling.
        self.is_known = self.is_fixed and basis._powers is not None

    def _sizes(self, deriv: int, sign: int = 1) -> Array:
        scale = 1.0 if self.basis._span else affine(self.basis._kind, self.domain)[0]
        powers, places = np.unique(sign * (self.basis._powers - deriv), return_inverse=True)
        sizes = np.stack([scale**power for power in powers.tolist()])
        return (sizes if len(powers) == 1 else sizes[places])[:, None]

    def matrix(self, deriv: Any) -> Array:
        basis, rule = self.basis, self.rule
        if self.is_known:
            found = _design(basis, rule.reference, deriv)
            return (found.toarray() if sparse.issparse(found) else found) * self._sizes(deriv).T
        if not isinstance(rule, QuadratureRule):
            return inexact(called(basis.evaluate, rule.nodes, deriv, **self.domain))
        given = {"t": rule.reference.nodes} if self.is_fixed else {"x": rule.nodes}
        points = Points(basis._kind, self.domain, _leans(rule.reference), **given)
        return basis._matrix(points, deriv)

    def sample(self, deriv: Any, coefficients: Array) -> Array:
        if not self.is_known:
            return self.matrix(deriv) @ coefficients
        design = _design(self.basis, self.rule.reference, deriv)
        return product(design, self._sizes(deriv) * coefficients)

    def fit(self, test: "Axis | None", values: Array) -> Array:
        if len(self.rule) < self.basis.n_basis:
            raise ValueError(
                f"the rule has {len(self.rule)} points, fewer than n_basis={self.basis.n_basis}, so"
                " the mass matrix would be singular"
            )
        if test is None and self.is_known and np.all(self.rule.reference.weights >= 0):
            return self._sizes(0, -1) * _fitter(self.basis, self.rule.reference)(values)
        trial, weights = self.matrix(0), self.rule.weights
        if test is None and not has_traced([trial, weights]) and np.all(weights >= 0):
            return fitter(trial, weights)(values)
        adjoint = (test.matrix(0) if test else trial).T * weights
        if not has_traced(mass := adjoint @ trial):
            condition(mass)
        return np.linalg.solve(mass, adjoint @ values)


class Grid:
    """An `Axis` for each factor of a product, or else one for the whole basis."""

    def __init__(self, basis: Basis, domain: Domain, rule: Any) -> None:
        self.basis, factors = basis, basis._factors(domain)
        self.is_split = isinstance(rule, TensorQuadratureRule) and basis is not factors[0][0]
        if self.is_split and rule.ndim == basis.ndim:
            self.axes = [Axis(*x, own) for x, own in zip(factors, rule.rules, strict=True)]
            self.rule = TensorQuadratureRule(tuple(x.rule for x in self.axes))
        else:
            self.axes = [Axis(basis, basis._placed(domain), rule)]
            self.rule = self.axes[0].rule

    @property
    def weights(self) -> Array:
        weights = self.rule.weights
        return weights / np.sum(weights) if self.basis.density else weights

    def _orders(self, deriv: Any) -> list[tuple[Axis, Any]]:
        orders = self.basis._orders(deriv)
        is_whole = self.basis.ndim > 1 and not self.is_split
        return [*zip(self.axes, [deriv] if is_whole else orders, strict=True)]

    def matrix(self, deriv: Any) -> BasisMatrix:
        matrix = functools.reduce(np.kron, [x.matrix(k) for x, k in self._orders(deriv)])
        return BasisMatrix(matrix, self.weights, self.rule.nodes)

    def sample(self, coefficients: Array, deriv: Any = 0) -> Array:
        """The values at the nodes, for each column of coefficients."""
        steps = [(x.basis.n_basis, functools.partial(x.sample, k)) for x, k in self._orders(deriv)]
        return along(steps, coefficients)

    def fit(self, values: Array, test: "Grid | None" = None) -> Array:
        """The coefficients that leave a residual orthogonal to `test`'s basis, or to this one."""
        tests = test.axes if test else [None] * len(self.axes)
        pairs = zip(self.axes, tests, strict=True)
        return along([(len(x.rule), functools.partial(x.fit, own)) for x, own in pairs], values)
