"""Symbols that stand for spatial derivatives, named as the array elements that hold them."""

from typing import Any

import sympy

DIRECTIONS = range(3)


def packed(i: int, j: int, n: int) -> int:
    """The place of an entry in the upper triangle of a symmetric matrix, by rows."""
    i, j = sorted((i, j))
    return i * n - i * (i + 1) // 2 + j


def der_symm_tens(mat: Any, name: str) -> list[Any]:
    """The derivative of a symmetric matrix in each direction, packed in `d{name}_dx`."""
    n, columns = mat.shape
    if n != columns:
        raise ValueError(f"a symmetric matrix is square, but this one is {n}x{columns}")

    def along(start: int) -> Any:
        names = [f"d{name}_dx[{start + packed(i, j, n)}]" for i in range(n) for j in range(n)]
        return sympy.Matrix(n, n, [*map(sympy.Symbol, names)])

    return [along(d * n * (n + 1) // 2) for d in DIRECTIONS]


def der_vec(vec: Any, name: str) -> list[Any]:
    """The derivative of a vector in each direction, as columns of entries of `d{name}_dx`."""
    n = len(vec)
    names = [[f"d{name}_dx[{i + n * d}]" for i in range(n)] for d in DIRECTIONS]
    return [sympy.Matrix([*map(sympy.Symbol, column)]) for column in names]


def derivative_matrix(mat: Any, name: str, deriv_suffix: str) -> Any:
    """A matrix like `mat` of the symbols `{name}_{deriv_suffix}[i][j]`."""
    return sympy.Matrix(*mat.shape, lambda i, j: sympy.Symbol(f"{name}_{deriv_suffix}[{i}][{j}]"))


def derivative_vector(vec: Any, name: str, deriv_suffix: str) -> Any:
    """A column as long as `vec` of the symbols `{name}_{deriv_suffix}[i]`."""
    return sympy.Matrix([sympy.Symbol(f"{name}_{deriv_suffix}[{i}]") for i in range(len(vec))])
