"""Nodes, and polynomials through values at them."""

import numpy as np

from ... import quadrature
from ..._conversion import numbers
from ..._struct import struct
from ..._types import Array


def _arrays(rule: quadrature.QuadratureRule) -> tuple[Array, Array]:
    return np.array(rule.nodes), np.array(rule.weights)


def gauss_legendre(n: int) -> tuple[Array, Array]:
    """The `n` nodes and weights of Gauss's rule on [-1, 1]."""
    return _arrays(quadrature.gauss_legendre(n))


def gauss_radau(n: int) -> tuple[Array, Array]:
    """The `n` nodes and weights of the rule on [-1, 1] that has a node at -1."""
    return _arrays(quadrature.gauss_radau(n))


def gauss_lobatto(n: int) -> tuple[Array, Array]:
    """The `n` nodes and weights of the rule on [-1, 1] that has a node at each end."""
    return _arrays(quadrature.gauss_lobatto(n))


class LagrangePolynomial:
    """Interpolation at distinct `nodes`."""

    def __init__(self, nodes: Array) -> None:
        self.nodes = numbers(nodes).reshape(-1) * 1.0
        self.n = len(self.nodes) - 1
        self._gaps = self.nodes[:, None] - self.nodes + np.eye(self.n + 1)
        if self.n < 0 or not self._gaps.all():
            raise ValueError("a polynomial needs one or more nodes, all of them different")

    @property
    def weights(self) -> Array:
        """The barycentric weights."""
        return 1 / np.prod(self._gaps, axis=1)

    def interpolate(self, yp: Array, x: Array) -> Array:
        """The polynomial that is `yp[i]` at `nodes[i]`, with a row for each element of `x`."""
        x = numbers(x)
        ratios = (x.reshape(-1, 1, 1) - self.nodes) / self._gaps
        basis = np.prod(np.where(np.eye(self.n + 1, dtype=bool), 1, ratios), axis=2)
        values = np.tensordot(basis, numbers(yp), 1)
        return values if x.ndim else values[0]

    @property
    def diff_matrix(self) -> Array:
        """The matrix that takes the values at the nodes to the slopes there."""
        # These are in proportion to the reciprocals of the weights, and cannot overflow.
        logs = np.sum(np.log(np.abs(self._gaps)), axis=1)
        products = np.prod(np.sign(self._gaps), axis=1) * np.exp(logs - logs.mean())
        matrix = products[:, None] / products / self._gaps
        return matrix - np.diag(matrix.sum(axis=1))


@struct
class Spline:
    """A function of time that is a polynomial between each two `breaks`, and is held beyond them.

    `coefficients[k, j]` multiplies Chebyshev's polynomial of degree `j` on piece `k`.
    """

    breaks: Array
    coefficients: Array

    def __call__(self, t: Array) -> Array:
        t, first, last = numbers(t), self.breaks[0], self.breaks[-1]
        t = np.where(t < first, first, np.where(t > last, last, t))
        piece = np.searchsorted(self.breaks[:-1], t, "right") - 1
        start, width = self.breaks[piece], self.breaks[piece + 1] - self.breaks[piece]
        local = 2 * (t - start) / np.where(width > 0, width, 1) - 1
        local = np.reshape(local, t.shape + (1,) * (self.coefficients.ndim - 2))
        # This is Clenshaw's recurrence.
        near = far = np.zeros_like(self.coefficients[piece, 0])
        for degree in range(self.coefficients.shape[1] - 1, 0, -1):
            near, far = self.coefficients[piece, degree] + 2 * local * near - far, near
        return self.coefficients[piece, 0] + local * near - far
