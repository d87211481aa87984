"""SymPy expressions as C, with no `pow` where products will do."""

from collections.abc import Mapping
from typing import Any

from sympy.printing.c import C99CodePrinter
from sympy.printing.precedence import PRECEDENCE

from ._arithmetic import ArithmeticPrinter, cases_of, is_multiplied_out

# How a function of each target is declared.
QUALIFIERS = {
    "kokkos": "static void KOKKOS_INLINE_FUNCTION",
    "c99": "static inline void",
    "cuda": "static inline __host__ __device__ void",
}


class KernelPrinter(ArithmeticPrinter, C99CodePrinter):  # type: ignore[misc]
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
        cases, default = cases_of(expr)
        text = f"({self._print(default)})"
        for value, condition in reversed(cases):
            text = f"(({self._print(condition)}) ? ({self._print(value)}) : {text})"
        return text
