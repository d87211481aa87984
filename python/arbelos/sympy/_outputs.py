"""Where the entries of a formula are stored."""

import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sympy

from ._placeholders import packed

Shape = Sequence[int] | None
# An expression, and the subscripts of the places that get it.
Entry = tuple[Any, list[str]]
# An expression, and the text before it.
Store = tuple[Any, str]


def converted(expr: Any) -> Any:
    if isinstance(expr, sympy.MatrixBase | sympy.MatrixExpr):
        return sympy.Matrix(expr.as_explicit() if hasattr(expr, "as_explicit") else expr)
    is_array = isinstance(expr, list | tuple | sympy.NDimArray) or getattr(expr, "ndim", 0) > 0
    return sympy.Matrix(expr) if is_array else sympy.sympify(expr, strict=True)


def _is_mirrored(matrix: Any) -> bool:
    """Whether a matrix is written symmetrically."""
    return bool(matrix.is_square and matrix == matrix.T)


def _is_symmetric(matrix: Any) -> bool:
    return _is_mirrored(matrix) or bool(matrix.is_symmetric())


def _entries(matrix: Any, is_flat: bool, is_symmetric: bool) -> list[Entry]:
    (m, n), found = matrix.shape, []
    for i, j in itertools.product(range(m), range(n)):
        if is_symmetric and j < i:
            continue
        if is_flat:
            places = [f"[{packed(i, j, n) if is_symmetric else i * n + j}]"]
        else:
            places = [f"[{i}][{j}]", *[f"[{j}][{i}]"] * (is_symmetric and i != j)]
        found.append((matrix[i, j], places))
    return found


def declared_entries(expr: Any, name: str, shape: Shape, layout: str) -> list[Entry]:
    """Every element of the output gets a value, so its declared shape decides the layout."""
    matrix = expr if isinstance(expr, sympy.MatrixBase) else sympy.Matrix([expr])
    (m, n), shape = matrix.shape, [*(shape or ())]
    if not shape and len(matrix) == 1:
        return [(matrix[0], [""])]
    if shape == [m, n]:
        return _entries(matrix, False, _is_mirrored(matrix))
    if layout == "flat" or min(m, n) == 1:
        if shape == [m * n]:
            return _entries(matrix, True, False)
        if shape == [math.comb(n + 1, 2)] and m == n:
            if not _is_symmetric(matrix):
                raise ValueError(f"the output {name} is packed, but its matrix is not symmetric")
            return _entries(matrix, True, True)
    declared = f"the shape {shape}" if shape else "one number"
    raise ValueError(f"the output {name}, {declared}, cannot hold a {layout} {m}x{n} matrix")


def stores_of(entries: list[Entry], target: str, is_added: bool) -> list[Store]:
    if is_added:
        return [(expr, f"{target}{place} += ") for expr, places in entries for place in places]
    return [(expr, "".join(f"{target}{place} = " for place in places)) for expr, places in entries]


def undeclared_entries(expr: Any, layout: str, may_pack: bool = True) -> list[Entry]:
    """The entries of an output that has no declared shape, so that its symmetry decides."""
    if not isinstance(expr, sympy.MatrixBase):
        return [(expr, [""])]
    is_flat = layout == "flat" or min(expr.shape) == 1
    return _entries(expr, is_flat, may_pack and _is_symmetric(expr))


def by_output(exprs: Any, outputs: Iterable[Any]) -> dict[str, Any]:
    """Each output's formula, which is a matrix or one expression."""
    names = [outputs] if isinstance(outputs, str) else [*map(str, outputs)]
    is_one = not isinstance(exprs, Collection) or (hasattr(exprs, "shape") and len(names) == 1)
    exprs = [exprs] if is_one else [*exprs]
    if len(exprs) != len(names) or len(set(names)) != len(names):
        raise ValueError(f"{len(exprs)} expression(s) need as many outputs, each once: {names}")
    return dict(zip(names, map(converted, exprs), strict=True))
