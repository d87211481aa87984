"""A basis on a domain, with the rule of its inner product."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .._concrete import required
from .._conversion import has_traced
from .._rewrite import failures
from .._struct import field, replace, struct
from .._types import Array, Func
from ..measure import (
    HalfLine,
    JacobiMeasure,
    LaguerreMeasure,
    LegendreMeasure,
    RealLine,
    UnitInterval,
)
from ..measure._arguments import called, choice, count, inexact, rising
from ..measure._domains import keywords
from ..quadrature import QuadratureRule, TensorQuadratureRule
from ..quadrature._families import hermite_measure
from ._basis import Basis
from ._fourier import FourierBasis
from ._function import Function
from ._grid import BasisMatrix, Grid, unmapped
from ._piecewise import BSplineBasis, PiecewiseBasis
from ._points import Domain, affine, to_reference
from ._polynomials import (
    FAMILIES,
    CubicHermiteBasis,
    LagrangeBasis,
    MonomialBasis,
    OrthogonalPolynomialBasis,
)
from ._tensor import ProductParameters, TensorBasis

Interval = UnitInterval.Parameters


def _agree(basis: Basis, first: Domain, second: Domain) -> Array:
    """Whether two domains are one, to rounding."""
    if first.keys() == second.keys() and all(first[name] is second[name] for name in first):
        return True
    if basis._kind is None:
        return np.all(np.stack([np.all(first[name] == second[name]) for name in first]))
    (scale, shift), (other, moved) = (affine(basis._kind, x) for x in (first, second))
    return abs(scale - other) + abs(shift - moved) <= 1e-12 * scale + 1e-15 * abs(shift)


def _unless_swamped(coefficients: Array, values: Array, weights: Array) -> Array:
    """The coefficients of these values, whose use fails if their rounding hides the function.

    They are rounded relative to the function's norm. On an unbounded domain that can come from the
    far tails alone, and dwarf the mean size, which is that where the weight lies.
    """
    shares, sizes = (abs(weights) / np.sum(abs(weights)))[:, None], abs(values)
    tails, mean = np.max(np.sqrt(shares) * sizes, axis=0), np.sum(shares * sizes, axis=0)
    error = ValueError(
        "the function is so large in the tails of its unbounded domain that its coefficients would"
        " lose its values near the centre to rounding.\nUse a lower degree, or work with values, as"
        " in f(x) * g(x) and f.space.quad_rule.integrate."
    )
    holds = ~np.any(tails > np.finfo(tails.dtype).eps ** -0.6 * mean)
    return coefficients * required(np.ones((), tails.dtype), holds, error)


def _element(kind: str, degree: int, nodes: Any) -> Basis:
    if kind == "legendre":
        return OrthogonalPolynomialBasis(LegendreMeasure(), degree + 1)
    if kind == "hermite":
        if degree != 3:
            raise ValueError(f'with kind="hermite" the degree must be 3, not {degree}')
        return CubicHermiteBasis()
    if nodes is None or isinstance(nodes, str):
        choice(nodes, "nodes", None, *FAMILIES)
        nodes = FAMILIES[nodes or "lobatto"]
    if callable(nodes):
        return LagrangeBasis._of(nodes, degree + 1)
    if len(nodes) != degree + 1:
        raise ValueError(f"nodes has {len(nodes)} points, but degree={degree} needs {degree + 1}")
    return LagrangeBasis(nodes)


@struct
class FunctionSpace:
    """The functions that a basis spans on a domain. The domain's `Parameters` may be traced.

    `reference_quad_rule` defines the inner product. The default is exact for products of the basis
    functions. Each class method passes its `quad_rule` on as that. A `quad_rule` that is given to a
    method is mapped to the domain, unless it has been mapped already.
    """

    basis: Basis = field(static=True)
    domain: Any
    reference_quad_rule: Any = field(static=True, default=None)

    def __post_init__(self) -> None:
        basis, rule = self.basis, self.reference_quad_rule
        if not isinstance(basis, Basis):
            raise TypeError(f"basis must be a Basis, not {basis!r:.80}")
        if not isinstance(self.domain, basis.Parameters):
            name = basis.Parameters.__qualname__
            raise TypeError(f"domain must be a {name} for this basis, not {self.domain!r:.80}")
        own = unmapped(basis._default_quadrature() if rule is None else rule)
        if rule is not None:
            basis._check_rule(own)
        object.__setattr__(self, "reference_quad_rule", own)
        dims = self.domain.dims if isinstance(basis, TensorBasis) else [self.domain]
        for (factor, domain), given in zip(self._factors, map(keywords, dims), strict=True):
            if factor._kind:
                affine(factor._kind, domain)
            if factor._span and given["a"] is not None:
                error = ValueError(f"the domain must be {factor._span}, which the knots give")
                if has_traced(holds := _agree(factor, domain, given)):
                    failures.check(holds, error)
                elif not holds:
                    raise error

    @classmethod
    def legendre(
        cls, n_basis: int, a: Array = -1.0, b: Array = 1.0, density: bool = False,
        quad_rule: Any = None,
    ) -> Self:  # fmt: skip
        """Orthonormal Legendre polynomials on `[a, b]`."""
        basis = OrthogonalPolynomialBasis(LegendreMeasure(), n_basis, density)
        return cls(basis, Interval(a, b), quad_rule)

    @classmethod
    def chebyshev(
        cls, n_basis: int, a: Array = -1.0, b: Array = 1.0, second_kind: bool = False,
        density: bool = False, quad_rule: Any = None,
    ) -> Self:  # fmt: skip
        """Orthonormal Chebyshev polynomials on `[a, b]`."""
        power = 0.5 if second_kind else -0.5
        return cls.jacobi(power, power, n_basis, a, b, density, quad_rule)

    @classmethod
    def jacobi(
        cls, alpha: float, beta: float, n_basis: int, a: Array = -1.0, b: Array = 1.0,
        density: bool = False, quad_rule: Any = None,
    ) -> Self:  # fmt: skip
        """The orthonormal polynomials of `JacobiMeasure(alpha, beta)` on `[a, b]`."""
        basis = OrthogonalPolynomialBasis(JacobiMeasure(alpha, beta), n_basis, density)
        return cls(basis, Interval(a, b), quad_rule)

    @classmethod
    def hermite(
        cls, n_basis: int, loc: Array = 0.0, scale: Array = 1.0, kind: str = "prob",
        density: bool = False, quad_rule: Any = None,
    ) -> Self:  # fmt: skip
        """Orthonormal Hermite polynomials, for the weight of `gauss_hermite`."""
        basis = OrthogonalPolynomialBasis(hermite_measure(kind), n_basis, density)
        return cls(basis, RealLine.Parameters(loc, scale), quad_rule)

    @classmethod
    def laguerre(
        cls, n_basis: int, rate: Array = 1.0, start: Array = 0.0, density: bool = False,
        quad_rule: Any = None,
    ) -> Self:  # fmt: skip
        """Orthonormal Laguerre polynomials, for the weight of `gauss_laguerre`."""
        basis = OrthogonalPolynomialBasis(LaguerreMeasure(), n_basis, density)
        return cls(basis, HalfLine.Parameters(rate, start), quad_rule)

    @classmethod
    def fourier(
        cls, n_basis: int, a: Array = -1.0, b: Array = 1.0, kind: str = "full",
        density: bool = False, quad_rule: Any = None,
    ) -> Self:  # fmt: skip
        """A `FourierBasis` with the period `[a, b]`."""
        return cls(FourierBasis(n_basis, kind, density), Interval(a, b), quad_rule)

    @classmethod
    def monomial(cls, n_basis: int, a: Array = -1.0, b: Array = 1.0, quad_rule: Any = None) -> Self:
        """The powers of the point of [-1, 1] that a point of `[a, b]` maps to."""
        return cls(MonomialBasis(n_basis), Interval(a, b), quad_rule)

    @classmethod
    def piecewise(
        cls, kind: str, degree: int | Sequence[int], breakpoints: Array, *, nodes: Any = None,
        continuity: int = 0, quad_rule: Any = None,
    ) -> Self:  # fmt: skip
        """Finite elements of one degree, or of one each. `kind` is "lagrange", "legendre" or
        "hermite". Lagrange's `nodes` are points of [-1, 1], a function of their count, or
        "lobatto", "legendre", "radau_left", "radau_right" or "equispaced"."""
        choice(kind, "kind", "lagrange", "legendre", "hermite")
        if nodes is not None and kind != "lagrange":
            raise ValueError('nodes is only meaningful for kind="lagrange"')
        ends = rising(breakpoints, "breakpoints")
        n = len(ends) - 1
        degrees = [count(x, "degree", 0) for x in (degree if np.iterable(degree) else [degree])]
        degrees *= 1 if np.iterable(degree) else n
        if len(degrees) != n:
            raise ValueError(f"degree has {len(degrees)} entries, for {n} elements")
        elements = {each: _element(kind, each, nodes) for each in set(degrees)}
        edges = to_reference(ends, ends[0], ends[-1])
        basis = PiecewiseBasis([elements[each] for each in degrees], edges, continuity)
        return cls(basis, Interval(ends[0], ends[-1]), quad_rule)

    @classmethod
    def bspline(cls, degree: int, knots: Array, *, quad_rule: Any = None) -> Self:
        """The splines on these knots, as in SciPy's `BSpline`."""
        basis = BSplineBasis(degree, knots)
        return cls(basis, Interval(*basis._span), quad_rule)

    @classmethod
    def clamped_bspline(cls, degree: int, breakpoints: Array, *, quad_rule: Any = None) -> Self:
        """The smoothest splines on these pieces. The outer coefficients are the values at the
        ends."""
        knots = np.pad(rising(breakpoints, "breakpoints"), count(degree, "degree", 0), "edge")
        return cls.bspline(degree, knots, quad_rule=quad_rule)

    @classmethod
    def tensor(cls, *spaces: "FunctionSpace", quad_rule: Any = None) -> Self:
        """The product of one space for each dimension, by default with the product of their
        rules."""
        basis = TensorBasis(tuple(x.basis for x in spaces))
        if quad_rule is None and any(x._has_own_rule() for x in spaces):
            quad_rule = TensorQuadratureRule(tuple(x.reference_quad_rule for x in spaces))
        return cls(basis, ProductParameters(tuple(x.domain for x in spaces)), quad_rule)

    def _has_own_rule(self) -> Any:
        return self.reference_quad_rule != unmapped(self.basis._default_quadrature())

    @property
    def n_basis(self) -> Any:
        """The number of basis functions."""
        return self.basis.n_basis

    @property
    def _keywords(self) -> Domain:
        return keywords(self.domain)

    @property
    def _factors(self) -> list[tuple[Basis, Domain]]:
        return self.basis._factors(self._keywords)

    def _with(self, basis: Basis) -> Self:
        return replace(self, basis=basis, reference_quad_rule=None)

    def _on_same_domain(self, other: "FunctionSpace", value: Array) -> Array:
        """`value`, whose use fails unless the two spaces have one domain."""
        error = ValueError("the two spaces must have the same domain")
        own, theirs = self._factors, other._factors
        kinds = [[x.Parameters for x, _ in each] for each in (own, theirs)]
        if kinds[0] != kinds[1]:
            raise error
        for (basis, first), (_, second) in zip(own, theirs, strict=True):
            value = required(value, _agree(basis, first, second), error)
        return value

    def _rule(self, given: Any) -> Any:
        if given is not None:
            unmapped(given)
            return given
        rule = self.reference_quad_rule
        is_ours = isinstance(rule, QuadratureRule | TensorQuadratureRule)
        return rule if is_ours else rule.map_to(**self._keywords)

    def _grid(self, quad_rule: Any) -> Grid:
        return Grid(self.basis, self._keywords, self._rule(quad_rule))

    @property
    def quad_rule(self) -> Any:
        """The space's rule, mapped to its domain."""
        return self._grid(None).rule

    def quadrature(self, quad_rule: Any = None) -> tuple[Array, Array]:
        """The `(nodes, weights)` of the inner product. With `density`, the weights add up to 1."""
        grid = self._grid(quad_rule)
        return grid.rule.nodes, grid.weights

    def basis_matrix(self, deriv: Any = 0, quad_rule: Any = None) -> BasisMatrix:
        """The basis functions, or a derivative of them, at the rule's nodes."""
        return self._grid(quad_rule).matrix(deriv)

    def function(self, coefficients: Array = None) -> Function:
        """The function with these coefficients, which by default are zero."""
        coefficients = np.zeros(self.n_basis) if coefficients is None else coefficients
        return Function(Function(coefficients, self)._checked(), self)

    def _fitted(self, values: Array, quad_rule: Any = None, test: Grid | None = None) -> Function:
        grid, columns = self._grid(quad_rule), values.reshape(len(values), -1)
        found = grid.fit(columns, test)
        if any(isinstance(basis._kind, HalfLine | RealLine) for basis, _ in self._factors):
            found = _unless_swamped(found, columns, grid.weights)
        return Function(found.reshape(self.n_basis, *values.shape[1:]), self)

    def project(
        self, f: Func, quad_rule: Any = None, test_space: "FunctionSpace | None" = None
    ) -> Function:
        """The function whose difference from `f` is orthogonal to this space, or to `test_space`.
        `f` is called once, on all the nodes, and gives a value or a row for each."""
        rule, test = self._grid(quad_rule).rule, None
        values = inexact(called(f, rule.nodes))
        if values.ndim == 0:
            values = values * np.ones(len(rule))
        if len(values) != len(rule):
            raise ValueError(
                f"f must give a value or a row for each of {len(rule)} nodes, not shape"
                f" {values.shape}"
            )
        if test_space is not None:
            sizes = [[x.n_basis for x, _ in each._factors] for each in (self, test_space)]
            if sizes[0] != sizes[1]:
                raise ValueError(f"test_space must have the n_basis {sizes[0]}, not {sizes[1]}")
            values = self._on_same_domain(test_space, values)
            test = Grid(test_space.basis, test_space._keywords, self._rule(quad_rule))
        return self._fitted(values, quad_rule, test)
