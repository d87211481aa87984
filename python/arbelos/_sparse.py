"""Constant sparse matrices in traced code."""

import dataclasses
from typing import Any

import numpy as np

from . import _core
from ._conversion import has_traced, is_sparse, numbers
from ._refusals import refusal
from ._types import Array


@dataclasses.dataclass(frozen=True, eq=False)
class SparseConstant:
    """A SciPy sparse matrix that multiplies traced arrays, at a cost that follows its entries.

    Its pattern is constant. Its values are traced once it is scaled by a traced number.
    """

    shape: tuple[int, int]
    # Entries at one position add up.
    rows: Array
    columns: Array
    values: Array

    ndim = 2
    __array_ufunc__ = None

    @staticmethod
    def of(matrix: Any) -> "SparseConstant":
        if matrix.ndim != 2:
            raise ValueError(f"a sparse matrix must have two axes, not {matrix.ndim}")
        entries = matrix.tocsr(copy=True).tocoo()
        return SparseConstant(entries.shape, entries.row, entries.col, entries.data)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def T(self) -> "SparseConstant":
        return SparseConstant(self.shape[::-1], self.columns, self.rows, self.values)

    def __matmul__(self, other: Array) -> Array:
        x = numbers(other)
        if x.ndim not in (1, 2) or x.shape[0] != self.shape[1]:
            raise ValueError(f"matmul: shapes {self.shape} and {x.shape} are not aligned")
        terms = self.values.reshape(len(self.rows), *[1] * (x.ndim - 1)) * x[self.columns]
        shape = (self.shape[0], *x.shape[1:])
        product = np.zeros(shape, terms.dtype, like=terms)
        (_core.add_at if has_traced(terms) else np.add.at)(product, self.rows, terms)
        return product

    dot = __matmul__

    def __rmatmul__(self, other: Array) -> Array:
        return (self.T @ numbers(other).T).T

    def __mul__(self, factor: Array) -> "SparseConstant":
        return dataclasses.replace(self, values=self.values * _scalar(factor))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Array) -> "SparseConstant":
        return dataclasses.replace(self, values=self.values / _scalar(divisor))

    def __neg__(self) -> "SparseConstant":
        return self * -1

    def __add__(self, other: Any) -> "SparseConstant":
        other = SparseConstant.of(other) if is_sparse(other) else other
        if not isinstance(other, SparseConstant) or other.shape != self.shape:
            raise refusal("a sparse matrix can be added only to one of its own shape.")
        parts = zip(*((x.rows, x.columns, x.values) for x in (self, other)), strict=True)
        return SparseConstant(self.shape, *map(np.concatenate, parts))

    def __sub__(self, other: Any) -> "SparseConstant":
        return self.__add__(-other)

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise refusal("a sparse matrix is used as a dense array.\nMultiply by it with `@`.")

    def __repr__(self) -> str:
        return f"<sparse {self.dtype} of shape {self.shape} with {len(self.rows)} entries>"


def _scalar(value: Array) -> Array:
    if np.ndim(value):
        raise refusal("a sparse matrix can be scaled only by a scalar.\nFor a product, use `@`.")
    return value
