"""Integrals in one dimension, by Gauss rules that are exact on each piece of a basis."""

import functools

import numpy as np
from numpy.polynomial import legendre

from .._concrete import required
from .._types import Array
from ..measure import UnitInterval
from ..quadrature import gauss_legendre
from ._basis import Basis, coordinates, rows
from ._grid import Axis
from ._points import SLACK, Domain, Points, affine


def check_bounded(basis: Basis) -> None:
    if basis._kind != UnitInterval():
        raise ValueError(
            "an integral needs a domain with finite endpoints.\n"
            "For one under the basis's weight, use f.space.quad_rule.integrate(f)."
        )


def _to_edges(basis: Basis, domain: Domain, n: int, values: Array) -> Array:
    """The integrals from the left end to each breakpoint, from values at `n` nodes a piece."""
    halves = np.diff(basis._edges)[:, None] / 2 * affine(basis._kind, domain)[0]
    weighted = values.reshape(len(halves), n, -1) * gauss_legendre(n).weights[:, None]
    totals = np.cumsum(halves * np.sum(weighted, axis=1), axis=0)
    return np.concatenate([np.zeros((1, values.shape[1])), totals])


def definite(basis: Basis, domain: Domain, a: Array, b: Array, coefficients: Array) -> Array:
    """One row of integrals from `a` to `b`, which are the domain's ends if they are `None`."""
    check_bounded(basis)
    if basis._degree is None:
        axis = Axis(basis, domain, basis._default_quadrature())
        if a is not None or b is not None or not axis.rule.measures[0].uniform_weight:
            raise NotImplementedError(f"no rule is known for this {type(basis).__name__}")
        return axis.rule.weights[None] @ axis.sample(0, coefficients)
    n, edges = basis._degree // 2 + 1, basis._edges
    values = Axis(basis, domain, basis._gauss(n)).sample(0, coefficients)
    totals, rule = _to_edges(basis, domain, n, values), gauss_legendre(n, 0, 1)

    def primitive(limit: Array) -> Array:
        if (limit := coordinates(limit)).ndim:
            raise ValueError(f"a limit must be one number, not of shape {limit.shape}")
        given = Points(basis._kind, domain, x=limit.reshape(1))
        t = required(given.t, np.isfinite(limit), ValueError("a limit must be finite"))
        if not basis._is_polynomial:
            error = ValueError("the limits for a Fourier series must lie within its domain")
            t = required(t, ~given.are_outside()[0], error)
        # Beyond an end, this starts from that end.
        last = np.searchsorted(edges[1:], t[0], "right")
        start = rows(edges, last)
        points = Points(basis._kind, domain, SLACK, t=start + (t - start) * rule.nodes)
        rest = rule.weights[None] @ basis._sum(coefficients, points, 0)
        return rows(totals, last) + (t - start) * given.scale * rest

    return (totals[-1:] if b is None else primitive(b)) - (0.0 if a is None else primitive(a))


@functools.lru_cache(maxsize=32)
def _running(n: int) -> Array:
    """The matrix from values at `n` Gauss nodes to the integrals from -1 to those nodes."""
    rule = gauss_legendre(n)
    series = (np.arange(n) + 0.5)[:, None] * legendre.legvander(rule.nodes, n - 1).T * rule.weights
    return legendre.legvander(rule.nodes, n) @ legendre.legint(series, lbnd=-1)


def indefinite(basis: Basis, domain: Domain, order: int, end: str, coefficients: Array) -> Array:
    """The coefficients in `basis._integral(order)` of the antiderivative that is zero at `end`."""
    if not order:
        return coefficients
    target = basis._integral(order)
    n, halves = target._degree + 1, np.diff(basis._edges)[:, None, None] / 2
    rule, scale = basis._gauss(n), affine(basis._kind, domain)[0]
    values = Axis(basis, domain, rule).sample(0, coefficients)
    for _ in range(order):
        totals = _to_edges(basis, domain, n, values)
        starts = totals[:-1] if end == "left" else totals[:-1] - totals[-1]
        within = _running(n) @ values.reshape(len(halves), n, -1)
        values = (starts[:, None] + scale * halves * within).reshape(values.shape)
    return Axis(target, domain, rule).fit(None, values)
