"""Sparse matrices in traced code, which become SciPy's when they are returned."""

import dataclasses
from typing import Any

import numpy as np

from . import _core
from ._conversion import has_traced, is_sparse, numbers
from ._refusals import refusal
from ._types import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Pattern:
    """The position of each entry. Entries at one position add up."""

    shape: tuple[int, int]
    rows: Array
    columns: Array
    # Where each row starts, if the entries are different and in order.
    starts: Array = None

    @staticmethod
    def by_rows(width: int, starts: Array, columns: Array) -> "Pattern":
        rows = np.repeat(np.arange(len(starts) - 1, dtype=columns.dtype), np.diff(starts))
        return Pattern((len(starts) - 1, width), rows, columns, starts)

    def to_scipy(self, values: Array) -> Any:
        from scipy.sparse import csr_array

        if self.starts is None:
            return csr_array((values, (self.rows, self.columns)), self.shape)
        return csr_array((values, self.columns.copy(), self.starts.copy()), self.shape)


@dataclasses.dataclass(frozen=True, eq=False)
class Sparse:
    """A matrix that multiplies traced arrays, at a cost that follows its entries.

    Its pattern is constant, and its `data` may be traced.
    """

    pattern: Pattern
    data: Array

    ndim = 2
    __array_ufunc__ = None

    @staticmethod
    def of(matrix: Any) -> "Sparse":
        if matrix.ndim != 2:
            raise ValueError(f"a sparse matrix must have two axes, not {matrix.ndim}")
        entries = matrix.tocsr(copy=True).tocoo()
        return Sparse(Pattern(entries.shape, entries.row, entries.col), entries.data)

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def nnz(self) -> int:
        return len(self.data)

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def T(self) -> "Sparse":
        return Sparse(Pattern(self.shape[::-1], self.pattern.columns, self.pattern.rows), self.data)

    def toarray(self) -> Array:
        return _scattered(self.shape, (self.pattern.rows, self.pattern.columns), self.data)

    def diagonal(self) -> Array:
        (chosen,) = np.nonzero(self.pattern.rows == self.pattern.columns)
        return _scattered((min(self.shape),), self.pattern.rows[chosen], self.data[chosen])

    def __matmul__(self, other: Array) -> Array:
        x = numbers(other)
        if x.ndim not in (1, 2) or x.shape[0] != self.shape[1]:
            raise ValueError(f"matmul: shapes {self.shape} and {x.shape} are not aligned")
        terms = self.data.reshape(self.nnz, *[1] * (x.ndim - 1)) * x[self.pattern.columns]
        return _scattered((self.shape[0], *x.shape[1:]), self.pattern.rows, terms)

    dot = __matmul__

    def __rmatmul__(self, other: Array) -> Array:
        return (self.T @ numbers(other).T).T

    def __mul__(self, factor: Array) -> "Sparse":
        return Sparse(self.pattern, self.data * _scalar(factor))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Array) -> "Sparse":
        return Sparse(self.pattern, self.data / _scalar(divisor))

    def __neg__(self) -> "Sparse":
        return self * -1

    def __add__(self, other: Any) -> "Sparse":
        other = Sparse.of(other) if is_sparse(other) else other
        if not isinstance(other, Sparse) or other.shape != self.shape:
            raise refusal("a sparse matrix can be added only to one of its own shape.")
        parts = ((x.pattern.rows, x.pattern.columns, x.data) for x in (self, other))
        rows, columns, data = map(np.concatenate, zip(*parts, strict=True))
        return Sparse(Pattern(self.shape, rows, columns), data)

    def __sub__(self, other: Any) -> "Sparse":
        return self.__add__(-other)

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise refusal(
            "a sparse matrix is used as a dense array.\nMultiply by it with `@`, or use toarray()."
        )

    def __repr__(self) -> str:
        return f"<sparse {self.dtype} of shape {self.shape} with {self.nnz} entries>"


def _scalar(value: Array) -> Array:
    if np.ndim(value):
        raise refusal("a sparse matrix can be scaled only by a scalar.\nFor a product, use `@`.")
    return value


def _scattered(shape: tuple[int, ...], index: Any, terms: Array) -> Array:
    total = np.zeros(shape, terms.dtype, like=terms)
    (_core.add_at if has_traced(terms) else np.add.at)(total, index, terms)
    return total


def _rebuild(pattern: Pattern, leaves: tuple[Array, ...]) -> Any:
    (data,) = leaves
    if np.shape(data) != pattern.rows.shape:
        raise refusal("sparse matrices cannot be stacked.\nReturn the matrix's `data` instead.")
    is_traced = _core.is_tracing() or has_traced(data)
    return Sparse(pattern, data) if is_traced else pattern.to_scipy(data)


_core.register_node(Sparse, lambda matrix: ([matrix.data], matrix.pattern), _rebuild)
