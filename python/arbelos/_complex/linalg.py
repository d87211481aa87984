"""Linear algebra of complex matrices, mostly as that of real ones of twice the size."""

from typing import Any

import numpy as np

from .. import _core
from .._types import Array, Func
from .functions import as_complex, implements
from .pair import Complex, lifted, unsupported


def _doubled(a: Any) -> Array:
    """The real matrix that acts on real parts above imaginary parts as `a` does on their sum."""
    if a.ndim < 2:
        raise np.linalg.LinAlgError("Array must be at least two-dimensional")
    rows = [a.real, -a.imag], [a.imag, a.real]
    return np.concatenate([np.concatenate(row, -1) for row in rows], -2)


def _embedded(a: Any) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return _doubled(a)


def of_embedded(func: Func, a: Any) -> Any:
    """A function of a matrix that is a power series with real coefficients."""
    return Complex(*np.split(func(_embedded(a))[..., : a.shape[-1]], 2, -2)).copy()


@implements("linalg.solve")
def solve(a: Any, b: Any) -> Any:
    a, b = as_complex(a), as_complex(b)
    columns = b[:, None] if b.ndim == 1 else b
    both = np.linalg.solve(_embedded(a), np.concatenate([columns.real, columns.imag], -2))
    x = Complex(*np.split(both, 2, -2))
    return (x[..., 0] if b.ndim == 1 else x).copy()


@implements("linalg.inv")
def inv(a: Any) -> Any:
    a = lifted(a)
    return solve(a, np.eye(a.shape[-1] if a.ndim else 1, dtype=a.real.dtype))


@implements("linalg.det")
def det(a: Any) -> Any:
    """Gaussian elimination with partial pivoting."""
    a = as_complex(a)
    if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
        raise unsupported("np.linalg.det of anything but one square matrix")
    product = 1
    while len(a) > 2:
        row = np.argmax(np.abs(a[:, 0]))
        top = a[row].copy()
        rest = np.where((_core.arange(len(a)) == row)[:, None], a[0], a)[1:]
        pivot = lifted(top[0])
        product = product * np.where(row == 0, pivot, -pivot)
        a = rest[:, 1:] - rest[:, :1] / np.where(pivot == 0, 1, pivot) * top[1:]
    return product * (a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0] if len(a) == 2 else a[0, 0])


@implements("linalg.matrix_power")
def _matrix_power(a: Any, n: int) -> Any:
    a = lifted(a)
    power = of_embedded(lambda real: np.linalg.matrix_power(real, n), a)
    return a if n == 1 else power


@implements("linalg.svdvals")
def _svdvals(x: Any) -> Array:
    """Each singular value is one of the real matrix twice."""
    both = np.linalg.svd(_doubled(lifted(x)), compute_uv=False)
    return (both[..., ::2] + both[..., 1::2]) / 2


@implements("linalg.svd")
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Array:
    if compute_uv:
        raise unsupported("np.linalg.svd without compute_uv=False")
    return _svdvals(a)


@implements("linalg.pinv")
def _pinv(a: Any, rcond: Any = None) -> Any:
    a = lifted(a)
    both = np.linalg.pinv(_doubled(a), rcond)[..., : a.shape[-2]]
    return Complex(*np.split(both, 2, -2)).copy()


@implements("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = lifted(x)
    is_matrix = x.ndim == 2 if axis is None else np.size(axis) == 2
    if is_matrix and ord in (2, -2, "nuc"):
        axes = (0, 1) if axis is None else tuple(axis)
        values = _svdvals(np.moveaxis(x, axes, (-2, -1)))
        found = np.sum(values if ord == "nuc" else values[..., [0 if ord == 2 else -1]], -1)
        return np.expand_dims(found, axes) if keepdims else found
    return np.linalg.norm(np.abs(x), ord, axis, keepdims)


@implements("linalg.eigvalsh")
def _eigvalsh(a: Any, UPLO: str = "L") -> Array:
    """Each eigenvalue of a Hermitian matrix is one of the real matrix twice."""
    a = lifted(a)
    lower = np.tril(a if UPLO.upper() == "L" else np.swapaxes(a, -1, -2))
    strict = np.tril(lower, -1)
    mirrored = np.swapaxes(strict, -1, -2)
    whole = Complex(lower.real + mirrored.real, strict.imag - mirrored.imag)
    both = np.linalg.eigvalsh(_embedded(whole))
    return (both[..., ::2] + both[..., 1::2]) / 2
