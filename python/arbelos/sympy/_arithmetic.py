"""Sums and products, which the printers of C and of Python write alike."""

from typing import Any

import sympy
from sympy.codegen.cfunctions import expm1, log1p
from sympy.printing.codeprinter import CodePrinter

from ._digits import log1p_terms, split_expm1

# A higher power is left to `pow`.
MAX_POWER = 64


class OrderedSum(sympy.Add):  # type: ignore[misc]
    """A sum whose terms are printed as they stand. Sorting takes SymPy longer than all else."""


class OrderedProduct(sympy.Mul):  # type: ignore[misc]
    """A product whose factors are printed as they stand."""


def is_multiplied_out(power: Any) -> bool:
    """Whether a power is written as products, reciprocals and a square root."""
    return bool(power.is_Rational and power.q <= 2 and 0 < abs(power.p) <= MAX_POWER * power.q)


def _is_reciprocal(expr: Any) -> bool:
    return bool(expr.is_Pow) and expr.exp is sympy.S.NegativeOne


def _is_one_group(text: str) -> bool:
    """Whether the first parenthesis closes only at the end."""
    depth = 0
    for character in text[text.index("(") : -1]:
        depth += (character == "(") - (character == ")")
        if not depth:
            return False
    return True


class ArithmeticPrinter(CodePrinter):  # type: ignore[misc]
    """The first base of a printer, before that of its language."""

    def _print_Add(self, expr: Any, order: Any = None) -> str:
        if type(expr) is OrderedSum:
            first, *rest = (self._operand(term, is_term=True) for term in expr.args)
            return first + "".join(f" - {t[1:]}" if t.startswith("-") else f" + {t}" for t in rest)
        pairs, terms = split_expm1(expr.args)
        if pairs:
            terms += [sympy.Mul(*rest, expm1(x.exp, evaluate=False)) for x, rest in pairs]
            return str(self._print(sympy.Add(*terms, evaluate=False)))
        return str(super()._print_Add(expr, order))

    def _print_Mul(self, expr: Any) -> str:
        if type(expr) is not OrderedProduct:
            return str(super()._print_Mul(expr))
        sign = "-" if expr.args[0] is sympy.S.NegativeOne else ""
        factors = expr.args[len(sign) :]
        above = [self._operand(x) for x in factors if not _is_reciprocal(x)]
        below = [self._operand(x.base) for x in factors if _is_reciprocal(x)]
        return sign + "/".join(["*".join(above) or "1.0", *below])

    def _print_log(self, expr: Any) -> str:
        if terms := log1p_terms(expr):
            return str(self._print(log1p(sympy.Add(*terms, evaluate=False), evaluate=False)))
        return str(super()._print_log(expr))

    def _print_UnevaluatedExpr(self, expr: Any) -> str:
        return f"({self._print(expr.args[0])})"

    def _print_DiracDelta(self, expr: Any) -> str:
        return "0.0"

    def _operand(self, expr: Any, is_term: bool = False) -> str:
        """`expr`, in parentheses unless it is one word, one call, or a product in a sum."""
        text: str = self._print(expr)
        is_word = expr.is_Symbol or expr.is_Integer or expr.is_Float
        is_call = text.endswith(")") and text.partition("(")[0].removeprefix("np.").isidentifier()
        is_call = is_call and _is_one_group(text)
        is_tight = type(expr) is OrderedProduct and is_term
        return text if is_tight or is_call or (is_word and text[0] != "-") else f"({text})"


def cases_of(piecewise: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """The values with their conditions, and the default."""
    *cases, (default, condition) = (case.args for case in piecewise.args)
    if condition is not sympy.true:
        raise ValueError(f"a Piecewise needs a last case with the condition True: {piecewise}")
    return cases, default
