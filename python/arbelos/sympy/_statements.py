"""Regrouped formulas as statements, for any SymPy printer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
from sympy.functions.elementary.piecewise import ExprCondPair

from ._arithmetic import OrderedProduct, OrderedSum
from ._formulas import PRODUCT, SUM, Formulas, Step


def _unevaluated(kind: Any, args: Sequence[Any]) -> Any:
    if kind is sympy.Piecewise:
        pairs = zip(args[::2], args[1::2], strict=True)
        return sympy.Basic.__new__(kind, *(sympy.Basic.__new__(ExprCondPair, *x) for x in pairs))
    if kind in (OrderedSum, OrderedProduct):
        return kind._from_args(tuple(args), True) if len(args) > 1 else args[0]
    if kind is Step.REAL:
        return _unevaluated(OrderedProduct, [sympy.Float(1), *args])
    if isinstance(kind, Step):
        args = args[0], sympy.S.Half if kind is Step.SQRT else sympy.S.NegativeOne
        kind = sympy.Pow
    return kind(*args, evaluate=False)


def statements(
    formulas: Formulas, names: Iterator[str], renamed: Mapping[Any, Any]
) -> Iterator[tuple[str | int, Any]]:
    """Each expression after its target: one of `names`, or the position of a result."""
    named: dict[int, Any] = {}

    def signed(reference: int) -> Any:
        expr = named[reference // 2] if reference // 2 in named else written(reference // 2)
        if not reference & 1:
            return expr
        if expr.is_Number:
            return -expr
        factors = expr.args if type(expr) is OrderedProduct else [expr]
        return _unevaluated(OrderedProduct, [sympy.S.NegativeOne, *factors])

    def written(node: int) -> Any:
        label, operands = formulas.nodes[node]
        if label == SUM:
            return _unevaluated(OrderedSum, [*map(signed, sorted(operands, key=lambda x: x & 1))])
        args = [*map(signed, operands)]
        if label == PRODUCT:
            return _unevaluated(OrderedProduct, sorted(args, key=lambda x: not x.is_Number))
        meaning = formulas.meanings[label]
        if not operands:
            return meaning.xreplace(renamed) if renamed else meaning
        return _unevaluated(meaning, args)

    for statement in formulas.statements:
        if statement < 0:
            yield ~statement, signed(formulas.results[~statement])
        else:
            expr, name = written(statement), next(names)
            named[statement] = sympy.Symbol(name)
            yield name, expr
