"""SymPy expressions as C, with no `pow` where products will do."""

from collections.abc import Mapping
from typing import Any

import sympy
from sympy.printing.c import C99CodePrinter
from sympy.printing.precedence import PRECEDENCE

# How a function of each target is declared.
QUALIFIERS = {
    "kokkos": "static void KOKKOS_INLINE_FUNCTION",
    "c99": "static inline void",
    "cuda": "static inline __host__ __device__ void",
}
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


class KernelPrinter(C99CodePrinter):  # type: ignore[misc]
    """A C99 printer for "kokkos", "c99" or "cuda". Unknown functions keep their names."""

    def __init__(
        self, target: str | Mapping[str, Any] = "kokkos", settings: Mapping[str, Any] | None = None
    ) -> None:
        if not isinstance(target, str):
            settings, target = {**target, **(settings or {})}, "kokkos"
        if target not in QUALIFIERS:
            raise ValueError(f"there is no target {target!r}; use one of {', '.join(QUALIFIERS)}")
        self.target = target
        # M_PI and its like are no part of C99.
        super().__init__({"allow_unknown_functions": True, "math_macros": {}, **(settings or {})})

    def _print_NumberSymbol(self, expr: Any) -> str:
        return repr(float(expr))

    _print_Pi = _print_Exp1 = _print_NumberSymbol
    _print_Catalan = _print_EulerGamma = _print_GoldenRatio = _print_NumberSymbol

    def _print_Integer(self, expr: Any) -> str:
        return f"{expr.p}" if abs(expr.p) < 2**31 else f"{expr.p}.0"

    def _print_Pow(self, expr: Any) -> str:
        base, power = expr.args
        if not is_multiplied_out(power):
            return f"pow({self._print(base)}, {self._print(power)})"
        text = self._print(base)
        factors = [f"({text})"] * (abs(power.p) // power.q) + [f"sqrt({text})"] * (power.q - 1)
        product = f"({'*'.join(factors)})" if len(factors) > 1 else factors[0]
        if power.p > 0:
            return product
        return f"1/{product}" if power.p < -1 and not base.is_integer else f"1.0/{product}"

    def parenthesize(self, item: Any, level: int, strict: bool = False) -> str:
        if item.is_Pow and item.exp.is_Rational and item.exp.p < 0 and level >= PRECEDENCE["Mul"]:
            return f"({self._print(item)})"
        return str(super().parenthesize(item, level, strict))

    def _print_Mod(self, expr: Any) -> str:
        """`fmod` takes the sign of the dividend, and SymPy that of the divisor."""
        if expr.is_integer:
            return str(super()._print_Mod(expr))
        a, b = (f"({self._print(arg)})" for arg in expr.args)
        return f"(fmod({a}, {b}) + (fmod({a}, {b})*{b} < 0 ? {b} : 0))"

    def _print_Piecewise(self, expr: Any) -> str:
        *cases, (last, default) = (case.args for case in expr.args)
        if default is not sympy.true:
            raise ValueError(f"a Piecewise needs a last case with the condition True: {expr}")
        text = f"({self._print(last)})"
        for value, condition in reversed(cases):
            text = f"(({self._print(condition)}) ? ({self._print(value)}) : {text})"
        return text

    def _print_Add(self, expr: Any, order: Any = None) -> str:
        if type(expr) is not OrderedSum:
            return str(super()._print_Add(expr, order))
        first, *rest = (self._operand(term, is_term=True) for term in expr.args)
        return first + "".join(f" - {t[1:]}" if t.startswith("-") else f" + {t}" for t in rest)

    def _print_Mul(self, expr: Any) -> str:
        if type(expr) is not OrderedProduct:
            return str(super()._print_Mul(expr))
        sign = "-" if expr.args[0] is sympy.S.NegativeOne else ""
        factors = expr.args[len(sign) :]
        above = [self._operand(x) for x in factors if not _is_reciprocal(x)]
        below = [self._operand(x.base) for x in factors if _is_reciprocal(x)]
        return sign + "/".join(["*".join(above) or "1.0", *below])

    def _operand(self, expr: Any, is_term: bool = False) -> str:
        """`expr`, in parentheses unless it is one word, one call, or a product in a sum."""
        text: str = self._print(expr)
        is_word = expr.is_Symbol or expr.is_Integer or expr.is_Float
        is_call = text.endswith(")") and text.partition("(")[0].isidentifier()
        is_call = is_call and _is_one_group(text)
        is_tight = type(expr) is OrderedProduct and is_term
        return text if is_tight or is_call or (is_word and text[0] != "-") else f"({text})"


def _is_one_group(text: str) -> bool:
    """Whether the first parenthesis closes only at the end."""
    depth = 0
    for character in text[text.index("(") : -1]:
        depth += (character == "(") - (character == ")")
        if not depth:
            return False
    return True
