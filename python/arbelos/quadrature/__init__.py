"""Integrals by fixed rules, with derivatives in their integrands and limits."""

from ._families import (
    clenshaw_curtis,
    composite_quad,
    gauss_hermite,
    gauss_jacobi,
    gauss_laguerre,
    gauss_legendre,
    gauss_lobatto,
    gauss_radau,
    golub_welsch,
    golub_welsch_rule,
    quadint,
    simpson,
    trapezoidal,
)
from ._rules import (
    Quadrature,
    QuadratureReferenceData,
    QuadratureRule,
    TensorQuadratureRule,
    tensor_quad,
)

__all__ = [
    "Quadrature", "QuadratureReferenceData", "QuadratureRule", "TensorQuadratureRule",
    "clenshaw_curtis", "composite_quad", "gauss_hermite", "gauss_jacobi", "gauss_laguerre",
    "gauss_legendre", "gauss_lobatto", "gauss_radau", "golub_welsch", "golub_welsch_rule",
    "quadint", "simpson", "tensor_quad", "trapezoidal",
]  # fmt: skip
