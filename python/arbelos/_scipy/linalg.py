"""Factorisations and their solves, eigenvalues and the exponential.

Leave to overwrite an argument is not covered, since a caller may read what SciPy left there.
"""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from .. import _core
from .._complex import linalg as of_complex
from .._complex import spectra
from .._complex.pair import Complex, lifted
from .._core import as_traced
from .._rewrite import branches
from .._types import Array, Func
from .table import factorising, finite, form, inexact, infallible, require


def _is_system(a: Array, b: Array = None) -> bool:
    """Whether there is one square matrix with elements, and a vector or a matrix to match.

    Shapes that SciPy takes neither as that nor as a stack or a number raise its error.
    """
    a = lifted(a)
    if a.ndim > 2 or not a.size or a.shape in ((), (1,)):
        return False
    if a.shape != (len(a), len(a)):
        raise ValueError(f"expected a square matrix, but the shape is {a.shape}")
    if b is None or (b := lifted(b)).ndim not in (1, 2):
        return b is None
    if len(b) != len(a):
        raise ValueError(f"the shapes of a {a.shape} and b {b.shape} are incompatible")
    return True


def _for_columns(solve: Func, b: Array) -> Array:
    return _core.copy(infallible(solve, b[:, None])[:, 0] if b.ndim == 1 else infallible(solve, b))


def _mirrored(a: Array, lower: bool) -> Array:
    return np.tril(a) + np.tril(a, -1).T if lower else np.triu(a) + np.triu(a, 1).T


def _substituted(a: Array, b: Array, lower: bool) -> Array:
    return _for_columns(lambda columns: _core.solve_triangular(a, columns, bool(lower)), b)


@form("linalg.solve")
def _solve(
    a: Array,
    b: Array,
    lower: bool = False,
    *,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    general, symmetric = (None, "gen", "general"), ("sym", "symmetric", "her", "hermitian")
    definite = "pos", "positive definite"
    # SciPy divides anything by a matrix of one element.
    if lifted(a).size == 1 and lifted(b).shape[:1] != (1,):
        return NotImplemented
    if not _is_system(a, b) or assume_a not in (*general, *symmetric, *definite):
        return NotImplemented
    a, b = finite(a, check_finite), finite(b, check_finite)
    a = a if assume_a in general else _mirrored(a, lower)
    if assume_a in definite:
        return _cho_solve((factorising(np.linalg.cholesky, a), True), b, check_finite=False)
    return factorising(np.linalg.solve, a.T if transposed else a, b)


@form("linalg.inv")
def _inv(a: Array, *, check_finite: bool = True) -> Array:
    return factorising(np.linalg.inv, finite(a, check_finite)) if _is_system(a) else NotImplemented


@form("linalg.det")
def _det(a: Array, *, check_finite: bool = True) -> Array:
    is_covered = _is_system(a) and inexact(a).dtype == float
    return np.linalg.det(finite(a, check_finite)) if is_covered else NotImplemented


@form("linalg.norm")
def _norm(
    a: Array, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    return np.linalg.norm(finite(a, check_finite), ord, axis, keepdims)


@form("linalg.cholesky")
def _cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    if overwrite_a or not _is_system(a):
        return NotImplemented
    return factorising(np.linalg.cholesky, finite(a, check_finite), upper=not lower)


@form("linalg.cho_factor")
def _cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    if overwrite_a or not _is_system(a):
        return NotImplemented
    a = finite(a, check_finite)
    # The other triangle is left as it was.
    rest = np.triu(a, 1) if lower else np.tril(a, -1)
    return factorising(np.linalg.cholesky, a, upper=not lower) + rest, lower


@form("linalg.cho_solve")
def _cho_solve(
    c_and_lower: Any, b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    c, lower = c_and_lower
    if overwrite_b or not _is_system(c, b):
        return NotImplemented
    c, b = finite(c, check_finite), finite(b, check_finite)
    # The flag is traced if the factor has been an argument or a result of a compiled function.
    factor = np.where(lower, c, c.T)
    return _substituted(factor.T, _substituted(factor, b, True), False)


@form("linalg.solve_triangular")
def _solve_triangular(
    a: Array,
    b: Array,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    if overwrite_b or not _is_system(a, b) or trans not in (0, 1, 2, "N", "T", "C"):
        return NotImplemented
    a, b = finite(a, check_finite), finite(b, check_finite)
    a = np.where(np.eye(len(a), dtype=bool), a.dtype.type(1), a) if unit_diagonal else a
    require(np.diagonal(a) != 0, "singular matrix: its diagonal has a zero", LinAlgError)
    return _substituted(a, b, lower) if trans in (0, "N") else _substituted(a.T, b, not lower)


@form("linalg.lu_factor")
def _lu_factor(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    shape = lifted(a).shape
    if overwrite_a or len(shape) != 2 or not shape[0] == shape[1] > 0:
        return NotImplemented
    lu, pivots = infallible(_core.lu_factor, finite(a, check_finite))
    return _core.copy(lu), pivots.astype(np.int32)


@form("linalg.lu_solve")
def _lu_solve(
    lu_and_piv: Any, b: Array, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    lu, pivots = lu_and_piv
    if overwrite_b or not _is_system(lu, b) or trans not in (0, 1, 2):
        return NotImplemented
    is_transposed = bool(trans)
    return _for_columns(
        lambda columns: _core.lu_solve(lu, pivots, columns, is_transposed), finite(b, check_finite)
    )


@form("linalg.block_diag")
def _block_diag(*arrs: Array) -> Array:
    blocks = [np.atleast_2d(as_traced(each)) for each in arrs]
    if any(each.ndim != 2 for each in blocks):
        return NotImplemented
    ends = np.cumsum([(0, 0), *(each.shape for each in blocks)], 0).tolist()
    whole = _core.copy(np.zeros(ends[-1], np.result_type(*(each.dtype for each in blocks))))
    for block, (top, left), (bottom, right) in zip(blocks, ends, ends[1:], strict=False):
        whole[top:bottom, left:right] = block
    return whole


@form("linalg.expm", takes_complex=True)
def expm(A: Array) -> Array:
    a = inexact(A)
    a = a.reshape(1, 1) if a.size == 1 and a.ndim < 2 else a
    if isinstance(a, Complex):
        return infallible(of_complex.of_embedded, _core.expm, a)
    return _core.copy(infallible(_core.expm, a))


def _square(a: Array, check_finite: bool) -> Array:
    a = finite(a, check_finite)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("expected square matrix")
    return a


@form("linalg.eigvals", takes_complex=True)
def _eigvals(a: Array, *, check_finite: bool = True) -> Array:
    """SciPy's eigenvalues are complex even where all are real."""
    return infallible(spectra.eigvals, _square(a, check_finite))


@form("linalg.eig", takes_complex=True)
def _eig(a: Array, *, check_finite: bool = True) -> Any:
    """Its eigenvectors are real if the matrix and its eigenvalues are."""
    w, v = infallible(spectra.eig, a := _square(a, check_finite))
    if isinstance(a, Complex):
        return w, v
    return w, branches.branch(np.all(w.imag == 0), lambda: _core.copy(v.real), v.copy)
