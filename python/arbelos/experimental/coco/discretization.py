"""Meshes of collocation points on [-1, 1]."""

import abc
import functools
from collections.abc import Sequence

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from ..._conversion import numbers
from ..._types import Array, Func
from ...measure._arguments import count
from .interpolation import LagrangePolynomial, Spline, gauss_radau


class SplineDiscretization(abc.ABC):
    """A mesh of `n_nodes` collocation points with `weights`. `nodes` has those, and then 1."""

    n_nodes: int
    nodes: Array
    weights: Array

    @property
    def diff_matrix(self) -> Array:
        """The matrix that takes values at the nodes to slopes at the collocation points."""
        return self.slopes(np.eye(self.n_nodes + 1))

    @abc.abstractmethod
    def slopes(self, x: Array) -> Array:
        """`diff_matrix @ x`."""

    @abc.abstractmethod
    def create_interpolants(self, x: Array, u: Array, t0: Array, tf: Array) -> tuple[Func, Func]:
        """Functions of time through the rows of `x` at the nodes, and of `u` at all but one."""

    def time_nodes(self, t0: Array, tf: Array) -> Array:
        """The nodes, mapped onto `[t0, tf]`."""
        return _mapped(self.nodes, t0, tf)


def _mapped(points: Array, start: Array, end: Array) -> Array:
    return (1 - points) / 2 * start + (1 + points) / 2 * end


@functools.lru_cache(128)
def _element(n: int) -> tuple[Array, ...]:
    """Nodes, weights, slopes, and the matrices that fit a series to the states and the controls."""
    points, weights = gauss_radau(n)
    nodes = np.append(points, 1.0)
    fits = (np.linalg.inv(chebvander(each, len(each) - 1)) for each in (nodes, points))
    return nodes, weights, LagrangePolynomial(nodes).diff_matrix[:-1], *fits


class RadauFiniteElements(SplineDiscretization):
    """Elements with `N[k]` Radau points each, which meet at `knots` within (-1, 1).

    By default the elements are equal. The attribute `knots` also has both ends.
    """

    def __init__(self, N: Sequence[int], knots: Array = None) -> None:
        self.N = [count(each, "each of N", 1) for each in N]
        self.n_nodes, self.n_elements = sum(self.N), len(self.N)
        inner = np.linspace(-1, 1, len(self.N) + 1)[1:-1] if knots is None else np.ravel(knots)
        if len(inner) != len(self.N) - 1:
            raise ValueError("Number of knots must be one fewer than the number of elements")
        self.knots = np.concatenate([[-1.0], inner, [1.0]])
        if not np.all(np.diff(self.knots) > 0):
            raise ValueError("the knots must rise, and lie strictly between -1 and 1")
        # Each element's tables are padded to the largest, so that all share one kernel.
        size, halves, starts = max(self.N) + 1, np.diff(self.knots) / 2, np.cumsum([0, *self.N])
        self.nodes, self.weights = np.ones(self.n_nodes + 1), np.zeros(self.n_nodes)
        self._stencils = np.zeros((self.n_nodes, size))
        self._fits = np.zeros((2, len(self.N), size, size))
        self._rows = np.minimum(starts[:-1, None] + np.arange(size), starts[1:, None])
        self._columns = np.repeat(self._rows, self.N, axis=0)
        for k, n in enumerate(self.N):
            nodes, weights, slopes, states, controls = _element(n)
            own = slice(starts[k], starts[k + 1])
            self.nodes[own] = _mapped(nodes[:-1], self.knots[k], self.knots[k + 1])
            self.weights[own] = weights * halves[k]
            self._stencils[own, : n + 1] = slopes / halves[k]
            self._fits[0, k, : n + 1, : n + 1], self._fits[1, k, :n, :n] = states, controls

    @property
    def elements(self) -> list["RadauInterval"]:
        """Each element as a mesh of its own."""
        return [RadauInterval(n) for n in self.N]

    def local_to_global(self, n: int) -> Array:
        """The nodes of element `n`, with its right end."""
        return self.nodes[self._rows[n, : self.N[n] + 1]]

    def slopes(self, x: Array) -> Array:
        x = numbers(x)
        stencils = self._stencils.reshape(self._stencils.shape + (1,) * (x.ndim - 1))
        return np.sum(stencils * x[self._columns], axis=1)

    def _spline(self, values: Array, is_control: int, t0: Array, tf: Array) -> Spline:
        values, rows = numbers(values), self.n_nodes + 1 - is_control
        if values.shape[:1] != (rows,):
            raise ValueError(f"the values must have {rows} rows, but their shape is {values.shape}")
        gathered = values[np.minimum(self._rows, rows - 1)]
        series = np.einsum("kij,kj...->ki...", self._fits[is_control], gathered)
        return Spline(_mapped(self.knots, t0, tf), series)

    def create_interpolants(
        self, x: Array, u: Array, t0: Array, tf: Array, extrapolation: str = "flat"
    ) -> tuple[Func, Func]:
        if extrapolation != "flat":
            raise ValueError(f"Unsupported extrapolation type: {extrapolation}. Use 'flat'.")
        return self._spline(x, 0, t0, tf), self._spline(u, 1, t0, tf)

    def __repr__(self) -> str:
        return f"RadauFiniteElements(N={self.N}, knots={self.knots[1:-1].tolist()})"


class RadauInterval(RadauFiniteElements):
    """A single element of `n_nodes` Radau points."""

    def __init__(self, n_nodes: int) -> None:
        super().__init__([n_nodes])

    @property
    def poly(self) -> LagrangePolynomial:
        """Interpolation at the nodes."""
        return LagrangePolynomial(self.nodes)

    @property
    def diff_inv(self) -> Array:
        """The matrix from slopes at the collocation points to the rises from -1 to later nodes."""
        return np.linalg.inv(self.diff_matrix[:, 1:])

    def create_interpolant(self, x: Array, t0: Array, tf: Array) -> Func:
        """The function of time through the rows of `x` at the nodes."""
        return self._spline(x, 0, t0, tf)
