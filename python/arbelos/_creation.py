"""Traced arrays made by hand. Archimedes' options, such as `kind`, change nothing."""

from typing import Any

import numpy as np

from . import _core
from ._conversion import has_traced, is_sparse, numbers
from ._core import TracedArray
from ._numpy import creation
from ._sparse import Sparse
from ._types import Array, Dtype, Shape


def sym(
    name: str, shape: Shape | None = None, dtype: Dtype = float, kind: str | None = None
) -> TracedArray:
    """A free symbol. Expressions of it print as formulas, and `lower` takes it as an argument."""
    return _core.symbol(name, creation.lengths(() if shape is None else shape), dtype)


def sym_like(x: Array, name: str, dtype: Dtype = None, kind: str | None = None) -> TracedArray:
    """A free symbol with the shape and dtype of `x`."""
    x = numbers(x)
    return sym(name, x.shape, x.dtype if dtype is None else dtype)


def array(x: Any, dtype: Dtype = None) -> Array:
    """An array of `x`, which may hold traced values. Outside a trace, numbers stay NumPy's.

    A SciPy sparse matrix becomes a constant that multiplies traced arrays with `@`.
    """
    if is_sparse(x):
        return Sparse.of(x if dtype is None else x.astype(dtype))
    if _core.is_tracing() or has_traced(x):
        return creation.array(x, dtype)
    return np.array(x, dtype)


def zeros(
    shape: Shape, dtype: Dtype = float, sparse: bool = True, kind: str | None = None
) -> Array:
    """A traced array of zeros, which traced values can be assigned into."""
    return creation.zeros(shape, dtype)


def ones(shape: Shape, dtype: Dtype = float, kind: str | None = None) -> Array:
    """A traced array of ones."""
    return creation.ones(shape, dtype)


def zeros_like(
    x: Array, dtype: Dtype = None, sparse: bool = True, kind: str | None = None
) -> Array:
    """A traced array of zeros with the shape and dtype of `x`."""
    return creation.zeros_like(x, dtype)


def ones_like(x: Array, dtype: Dtype = None, kind: str | None = None) -> Array:
    """A traced array of ones with the shape and dtype of `x`."""
    return creation.ones_like(x, dtype)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Dtype = float,
    order: str = "C",
    device: str = "cpu",
    kind: str | None = None,
) -> Array:
    """A traced matrix with ones on diagonal `k`."""
    return creation.eye(N, M, k, dtype, order)
