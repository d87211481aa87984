"""One function of a space, with its arithmetic and its calculus."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from .._struct import struct
from .._types import Array
from ..measure._arguments import choice, inexact
from ._basis import coordinates
from ._grid import Grid, along
from ._integrals import check_bounded, definite, indefinite

if TYPE_CHECKING:
    from ._space import FunctionSpace


@struct
class Function:
    """The sum of a space's basis functions, each times its coefficient.

    `coefficients` has shape `(n_basis,)`, or `(n_basis, m)` for a function with `m` components.
    `f(x, deriv=0, side="right")` evaluates it. Functions of one space can be added and subtracted.
    They can be scaled, and `f * g` is `f.multiply(g)`.
    """

    coefficients: Array
    space: "FunctionSpace"

    # This makes an array on the left of `*` leave the product to us.
    __array_ufunc__ = None

    def _checked(self) -> Array:
        found, n = inexact(self.coefficients), self.space.n_basis
        if found.shape[:1] != (n,):
            raise ValueError(f"coefficients must have shape ({n},) or ({n}, m), not {found.shape}")
        return found

    @property
    def _columns(self) -> Array:
        return self._checked().reshape(self.space.n_basis, -1)

    def _shaped(self, columns: Array) -> Array:
        """With the last axis in the shape of the function's value."""
        return columns.reshape(columns.shape[:-1] + self._checked().shape[1:])[()]

    def __call__(self, x: Array, deriv: Any = 0, side: Any = "right") -> Array:
        basis, domain = self.space.basis, self.space._keywords
        return self._shaped(basis._call(self._columns, coordinates(x), deriv, side, domain))

    def _partner(self, other: "Function", what: str) -> Array:
        """The coefficients of a function that must be of this one's space and shape."""
        own, theirs = self.space, other.space
        if own.basis != theirs.basis or own.reference_quad_rule != theirs.reference_quad_rule:
            raise ValueError(
                f"can only {what} functions of the same FunctionSpace.\n"
                "Project one of them, as in f.space.project(g)."
            )
        shapes = [each._checked().shape for each in (self, other)]
        if shapes[0] != shapes[1]:
            raise ValueError(f"cannot {what} functions with coefficients of the shapes {shapes}")
        return own._on_same_domain(theirs, other._checked())

    def __add__(self, other: "Function") -> "Function":
        if not isinstance(other, Function):
            return NotImplemented
        return Function(self._checked() + self._partner(other, "add"), self.space)

    def __sub__(self, other: "Function") -> "Function":
        if not isinstance(other, Function):
            return NotImplemented
        return Function(self._checked() - self._partner(other, "subtract"), self.space)

    def __neg__(self) -> "Function":
        return Function(-self._checked(), self.space)

    def _factor(self, factor: Array) -> Array:
        factor, shape = inexact(factor), self._checked().shape[1:]
        if factor.size != 1 and factor.shape != shape:
            raise ValueError(
                f"a factor must be a number or have the shape {shape} of the function's value, not"
                f" {factor.shape}"
            )
        return factor.reshape(()) if factor.size == 1 else factor

    def __mul__(self, other: Any) -> "Function":
        if isinstance(other, Function):
            return self.multiply(other)
        return Function(self._checked() * self._factor(other), self.space)

    __rmul__ = __mul__

    def __truediv__(self, other: Array) -> "Function":
        if isinstance(other, Function):
            raise ValueError(
                "cannot divide by a Function exactly.\n"
                "Approximate the quotient, as in f.space.project(lambda x: f(x) / g(x))."
            )
        return Function(self._checked() / self._factor(other), self.space)

    def _at_nodes(self, space: "FunctionSpace", deriv: Any = 0) -> Array:
        """The values at the nodes of another space of this domain."""
        columns = space._on_same_domain(self.space, self._columns)
        grid = Grid(self.space.basis, self.space._keywords, space._rule(None))
        return self._shaped(grid.sample(columns, deriv))

    def multiply(self, other: "Function", space: "FunctionSpace | None" = None) -> "Function":
        """The product at each point: exactly, in a larger space, or projected onto `space`."""
        if not isinstance(other, Function):
            raise TypeError(f"expected a Function, not a {type(other).__name__}")
        self.space._on_same_domain(other.space, 0.0)
        space = space or self.space._with(self.space.basis._product(other.space.basis))
        # With the nodes last, a scalar function multiplies each component of the other.
        first, second = (np.moveaxis(each._at_nodes(space), 0, -1) for each in (self, other))
        return space._fitted(np.moveaxis(first * second, -1, 0))

    def derivative(self, deriv: Any = 1, space: "FunctionSpace | None" = None) -> "Function":
        """The derivative on each piece: exactly, in a smaller space, or projected onto `space`."""
        if space is None:
            basis = self.space.basis
            if not any(orders := basis._orders(deriv)):
                return self
            pairs = zip(self.space._factors, orders, strict=True)
            bases = [x._derivative(order) if order else x for (x, _), order in pairs]
            space = self.space._with(basis._of_factors(bases))
        return space._fitted(self._at_nodes(space, deriv))

    def antiderivative(
        self, order: Any = 1, boundary: str = "left", space: "FunctionSpace | None" = None
    ) -> "Function":
        """The integral from the `"left"` or the `"right"` end, taken `order` times: exactly, in a
        larger space, or projected onto `space`."""
        choice(boundary, "boundary", "left", "right")
        basis, bases, steps, found = self.space.basis, [], [], self
        orders = basis._orders(order, "order")
        for (own, domain), k in zip(self.space._factors, orders, strict=True):
            if k:
                check_bounded(own)
            bases.append(own._integral(k) if k else own)
            steps.append((own.n_basis, functools.partial(indefinite, own, domain, k, boundary)))
        if any(orders):
            coefficients = self._shaped(along(steps, self._columns))
            found = Function(coefficients, self.space._with(basis._of_factors(bases)))
        return space._fitted(found._at_nodes(space)) if space else found

    def integrate(self, a: Array = None, b: Array = None) -> Array:
        """The integral from `a` to `b`, without any weight. The defaults are the domain's ends. In
        several dimensions, `a` and `b` are the corners of a box."""
        factors, limits = self.space._factors, []
        for x in a, b:
            is_single = x is None or len(factors) == 1 and not np.ndim(x)
            limits.append([x] * len(factors) if is_single else [*np.atleast_1d(inexact(x))])
            if len(limits[-1]) != len(factors):
                raise ValueError(f"a limit must have {len(factors)} entries, one per dimension")
        steps = [
            (basis.n_basis, functools.partial(definite, basis, domain, low, high))
            for (basis, domain), low, high in zip(factors, *limits, strict=True)
        ]
        return self._shaped(along(steps, self._columns)[0])

    def _weighted(self, coefficients: Array, quad_rule: Any) -> tuple[Array, Array]:
        grid = self.space._grid(quad_rule)
        return grid.weights[:, None], grid.sample(coefficients.reshape(self.space.n_basis, -1))

    def dot(self, other: "Function", quad_rule: Any = None) -> Array:
        """The inner product under the space's weight, summed over the components. A complex `other`
        is conjugated."""
        weights, theirs = self._weighted(self._partner(other, "take the product of"), quad_rule)
        return np.sum(weights * self._weighted(self._checked(), quad_rule)[1] * np.conj(theirs))

    def norm(self, quad_rule: Any = None) -> Array:
        """The square root of `dot` with itself."""
        weights, values = self._weighted(self._checked(), quad_rule)
        return np.sqrt(np.sum(weights * np.real(values * np.conj(values))))
