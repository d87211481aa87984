"""Weighted least squares with a matrix that is known when compiling, so is factorised just once."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from .._complex.pair import pair
from .._control import scan
from .._conversion import has_traced
from .._sparse import Sparse
from .._types import Array

Linear = Callable[[Array], Array]
# Up to this many unknowns, one dense product is faster than substitution.
MAX_DENSE = 48


def product(matrix: Array, columns: Array) -> Array:
    """With a real matrix that may be sparse."""
    if np.iscomplexobj(columns):
        return pair(product(matrix, columns.real), product(matrix, columns.imag))
    is_traced = sparse.issparse(matrix) and has_traced(columns)
    return (Sparse.of(matrix) if is_traced else matrix) @ columns


def dependent() -> Exception:
    return np.linalg.LinAlgError(
        "the mass matrix is singular, since the basis functions are linearly dependent at the"
        " rule's nodes.\nUse a rule with more nodes on each piece, or fewer functions."
    )


def condition(matrix: Array) -> float:
    """That of the matrix with columns of unit size, if its digits can tell them apart."""
    sizes = abs(matrix).max(axis=0)
    is_usable = np.all((sizes > 0) & (sizes < np.inf))
    if not is_usable or (found := float(np.linalg.cond(matrix / sizes))) > 1e14:
        raise dependent()
    return found


def _dense(matrix: Array, weights: Array) -> Linear:
    roots = np.sqrt(weights)
    q, r = np.linalg.qr(roots[:, None] * matrix)
    rotation = q.T * roots
    if condition(r) > 1e3:
        # A product with the inverse would lose digits in the function, and not just in its parts.
        return lambda values: np.linalg.solve(r, rotation @ values)
    inverse = linalg.solve_triangular(r, rotation)
    return lambda values: inverse @ values


def _substituted(rows: Array, right: Array) -> Array:
    """Solves a lower triangular system, given each row's band up to its diagonal."""

    def step(latest: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
        row, value = given
        found = value - row @ latest
        return np.concatenate([latest[1:], found[None]]), found

    diagonal, start = rows[:, -1:], np.zeros((rows.shape[1] - 1, right.shape[1]))
    return scan(step, start, (rows[:, :-1] / diagonal, right * (1 / diagonal)))[1]


def _banded(adjoint: Array, mass: Array, width: int) -> Linear:
    bands = np.array([np.pad(mass.diagonal(k), (0, k)) for k in range(width + 1)])
    try:
        factor = linalg.cholesky_banded(bands, lower=True)
    except np.linalg.LinAlgError:
        raise dependent() from None
    if np.any(factor[0] ** 2 < 1e-12 * bands[0]):
        raise dependent()
    forward = np.array([np.roll(band, k) for k, band in enumerate(factor)])[::-1].T
    backward = factor[::-1, ::-1].T

    def solve(values: Array) -> Array:
        if np.iscomplexobj(values):
            return pair(solve(values.real), solve(values.imag))
        right = product(adjoint, values)
        if not has_traced(right):
            return linalg.cho_solve_banded((factor, True), right, check_finite=False)
        return _substituted(backward, _substituted(forward, right)[::-1])[::-1]

    return solve


def fitter(matrix: Array, weights: Array) -> Linear:
    """The map from columns of values to the coefficients whose product with `matrix` is nearest."""
    if not sparse.issparse(matrix):
        return _dense(matrix, weights)
    adjoint = sparse.csr_array(matrix.T * weights)
    mass = (adjoint @ matrix).tocoo()
    n, width = mass.shape[0], int(np.max(mass.row - mass.col, initial=1))
    if n <= max(MAX_DENSE, 2 * width):
        return _dense(matrix.toarray(), weights)
    return _banded(adjoint, mass, width)
