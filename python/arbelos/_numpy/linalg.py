"""`np.linalg`, on single matrices and on stacks of them."""

import operator
from typing import Any

import numpy as np

from .. import _core
from .._conversion import constant
from .._core import as_traced
from .._types import Array, Axes, Func
from .shapes import axes_of
from .table import implements, unsupported

implements("linalg.solve")(lambda a, b: _core.solve(a, b))
implements("linalg.inv")(lambda a: _core.inv(a))
implements("linalg.det")(lambda a: _core.det(a))
implements("linalg.svdvals")(lambda x, /: _core.svdvals(x))


def _named(func: Func, results: list[Array]) -> Array:
    """`results` in the named tuple that NumPy's `func` returns, whose class is not public."""
    return type(func(np.eye(1)))(*results)


def _matrices(a: Array) -> Array:
    a = as_traced(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    return a


def _real(x: Array) -> Array:
    x = as_traced(x)
    return x if x.dtype.kind == "f" else x.astype(float)


@implements("linalg.slogdet")
def slogdet(a: Array) -> Array:
    return _named(np.linalg.slogdet, _core.slogdet(a))


@implements("linalg.cholesky")
def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    return _core.cholesky(_matrices(a).mT).mT if upper else _core.cholesky(a)


@implements("linalg.qr")
def qr(a: Array, mode: str = "reduced") -> Array:
    if mode not in ("reduced", "complete", "r"):
        raise unsupported(f"np.linalg.qr with mode={mode!r}")
    factors = _core.qr(a, mode == "complete")
    return factors[1] if mode == "r" else _named(np.linalg.qr, factors)


def _lower(a: Array, triangle: str) -> Array:
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return a if triangle.upper() == "L" else _matrices(a).mT


@implements("linalg.eigh")
def eigh(a: Array, UPLO: str = "L") -> Array:
    return _named(np.linalg.eigh, _core.eigh(_lower(a, UPLO)))


@implements("linalg.eigvalsh")
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return _core.eigvalsh(_lower(a, UPLO))


def _hermitian(a: Array, hermitian: bool) -> Array:
    """`a`, or the symmetric matrix that has its lower triangle."""
    a = _matrices(a)
    return np.tril(a) + np.tril(a, -1).mT if hermitian else a


@implements("linalg.svd")
def svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Array:
    a = _hermitian(a, hermitian)
    if not compute_uv:
        return _core.svdvals(a)
    return _named(np.linalg.svd, _core.svd(a, bool(full_matrices)))


def _roundoff(a: Array) -> float:
    """NumPy's default for the relative size of a singular value that counts as zero."""
    return float(max(a.shape[-2:]) * np.finfo(_real(a).dtype).eps)


@implements("linalg.pinv")
def pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Array:
    a = _hermitian(a, hermitian)
    cut = rcond if rcond is not None else _roundoff(a) if rtol is None else rtol
    return _core.pinv(a, float(constant("rcond", cut)))


def _is_known_deficient(a: Array, cut: float) -> bool:
    known = _core.known(a)
    if known is None or not np.isfinite(known).all():
        return False
    return bool(np.linalg.lstsq(known, np.zeros(len(known)), cut)[2] < a.shape[1])


@implements("linalg.lstsq")
def lstsq(a: Array, b: Array, rcond: Any = None) -> tuple[Array, ...]:
    a, b = as_traced(a), as_traced(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise np.linalg.LinAlgError("lstsq needs one matrix, and a vector or a matrix")
    cut = max(a.shape) * np.finfo(float).eps if rcond is None else constant("rcond", rcond)
    x, rank, values = _core.lstsq(a, b, float(cut))
    squares = np.sum(np.square(b - a @ x), 0, x.dtype).reshape(-1)
    if a.shape[0] <= a.shape[1] or _is_known_deficient(a, float(cut)):
        return x, squares[:0], rank, values
    from .._rewrite.failures import required

    # NumPy's residuals are then empty, and a shape cannot depend on values.
    error = np.linalg.LinAlgError(
        "lstsq has no residuals, since the matrix does not have full rank.\n"
        "Leave them unused, or compute np.sum((b - a @ x) ** 2, axis=0)."
    )
    zero = required(_core.as_traced(x.dtype.type(0)), rank == a.shape[1], error)
    return x, squares + zero, rank, values


@implements("linalg.matrix_rank")
def matrix_rank(A: Array, tol: Array = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    if np.ndim(A) < 2:
        return np.any(A).astype(int)
    values = _core.svdvals(_hermitian(A, hermitian))
    if tol is None:
        single = max(np.shape(A)[-2:]) * float(np.finfo(np.float32).eps)
        rtol = _core.by_precision(_roundoff(A), single) if rtol is None else rtol
        tol = np.max(values, -1, initial=0) * rtol
    return np.count_nonzero(values > as_traced(tol)[..., None], -1)


@implements("linalg.matrix_power")
def matrix_power(a: Array, n: int) -> Array:
    a, n = _matrices(a), operator.index(n)
    if a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if n == 0:
        return _core.copy(_core.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape))
    power = a = a if n > 0 else _core.inv(a)
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ a if bit == "1" else power @ power
    return power


def _vector_norm(x: Array, order: Any, axes: tuple[int, ...]) -> Array:
    if order is None or order == 2:
        return _core.norm(x, axes, False)
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order {order!r} for vectors")
    if order == 0:
        return np.sum(x != 0, axes).astype(x.dtype)
    if order == np.inf:
        return np.max(np.abs(x), axes, initial=0)
    if order == -np.inf:
        return np.min(np.abs(x), axes)
    total = np.sum(np.abs(x) ** order, axes).astype(x.dtype)
    # As for the Euclidean norm, the derivative at zero is zero.
    return np.where((total == 0) & (order > 0), 0, total ** (1 / float(order)))[()]


def _matrix_norm(x: Array, order: Any) -> Array:
    if order in (None, "fro", "f"):
        return _core.norm(x, (-2, -1), False)
    if order == "nuc":
        return np.sum(_core.svdvals(x), -1)
    if order not in (1, -1, 2, -2, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sizes = _core.svdvals(x) if abs(order) == 2 else np.sum(abs(x), -2 if abs(order) == 1 else -1)
    return np.max(sizes, -1, initial=0) if order > 0 else np.min(sizes, -1)


@implements("linalg.norm")
def norm(x: Array, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    x = _real(x)
    axes = axes_of(x, axis)
    if len(axes) == 1 or (axis is None and ord is None):
        result = _vector_norm(x, ord, axes)
    elif len(axes) == 2:
        result = _matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord)
    else:
        raise ValueError("Improper number of dimensions to norm.")
    return np.expand_dims(result, axes) if keepdims else result


@implements("linalg.vector_norm")
def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    result = _vector_norm(_real(x), ord, axes_of(x, axis))
    return np.expand_dims(result, axes_of(x, axis)) if keepdims else result


@implements("linalg.matrix_norm")
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements("linalg.cond")
def cond(x: Array, p: Any = None) -> Array:
    if 0 in _matrices(x).shape[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    if p not in (None, 2, -2):
        is_singular = _core.slogdet(x)[0] == 0
        regular = np.where(is_singular[..., None, None], np.eye(x.shape[-1], dtype=x.dtype), x)
        product = _matrix_norm(_real(regular), p) * _matrix_norm(_core.inv(regular), p)
        return np.where(is_singular, np.inf, product)[()]
    values = _core.svdvals(x)
    ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return np.where(np.isnan(ratio), np.inf, ratio)[()]
