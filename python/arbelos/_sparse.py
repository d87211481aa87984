"""Constant sparse matrices in traced code."""

from typing import Any

import numpy as np

from . import _core
from ._conversion import has_traced, numbers
from ._types import Array


class SparseConstant:
    """A SciPy sparse matrix that multiplies traced arrays, at a cost that follows its entries."""

    __array_ufunc__ = None

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise ValueError(f"a sparse matrix must have two axes, not {matrix.ndim}")
        self._matrix = matrix.tocsr(copy=True)
        self.shape: tuple[int, int] = matrix.shape
        self.dtype: np.dtype[Any] = matrix.dtype
        self.ndim = 2

    @property
    def T(self) -> "SparseConstant":
        return SparseConstant(self._matrix.T)

    def __matmul__(self, other: Array) -> Array:
        if not has_traced(other):
            return self._matrix @ np.asarray(other)
        x = numbers(other)
        if x.ndim not in (1, 2) or x.shape[0] != self.shape[1]:
            raise ValueError(f"matmul: shapes {self.shape} and {x.shape} are not aligned")
        entries = self._matrix.tocoo()
        terms = entries.data.reshape(-1, *[1] * (x.ndim - 1)) * x[entries.col]
        product = _core.full((self.shape[0], *x.shape[1:]), terms.dtype, 0.0)
        _core.add_at(product, entries.row, terms)
        return product

    def __rmatmul__(self, other: Array) -> Array:
        return (self.T @ numbers(other).T).T

    def __repr__(self) -> str:
        return f"ab.array({self._matrix!r})"
