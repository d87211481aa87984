"""SymPy expressions as Python that needs only the name `np`."""

import functools
import keyword
import re
from collections.abc import Mapping
from typing import Any

from sympy.printing.numpy import NumPyPrinter

from ._arithmetic import ArithmeticPrinter, cases_of, is_multiplied_out


def python_name(text: str) -> str:
    """The text of a symbol, with an underscore after each word that Python or NumPy has taken."""

    def freed(word: re.Match[str]) -> str:
        return word[0] + "_" * (keyword.iskeyword(word[0]) or word[0] == "np")

    return re.sub(r"\w+", freed, text)


class MyPyPrinter(ArithmeticPrinter, NumPyPrinter):  # type: ignore[misc]
    """A printer of Python on scalars, in which a `Piecewise` runs one branch."""

    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        super().__init__({"allow_unknown_functions": True, **(settings or {})})

    def _module_format(self, fqn: str, register: bool = True) -> str:
        module, dot, name = fqn.partition(".")
        if not dot:
            return fqn
        return f"np.{name}" if module == "numpy" else f"__import__({module!r}).{name}"

    def _print_Symbol(self, expr: Any) -> str:
        return python_name(expr.name)

    def _folded(self, name: str, expr: Any) -> str:
        texts: list[str] = [*map(self._print, expr.args)]
        return functools.reduce(lambda a, b: f"np.{name}({a}, {b})", texts)

    def _print_Min(self, expr: Any) -> str:
        return self._folded("minimum", expr)

    def _print_Max(self, expr: Any) -> str:
        return self._folded("maximum", expr)

    def _print_Pow(self, expr: Any, rational: bool = False) -> str:
        # Python's own power of a negative number may be complex.
        if is_multiplied_out(expr.exp) and (expr.exp.q == 1 or abs(expr.exp.p) == 1):
            return str(super()._print_Pow(expr, rational))
        return self._folded("float_power", expr)

    def _print_Relational(self, expr: Any) -> str:
        return f"({self._print(expr.lhs)} {expr.rel_op} {self._print(expr.rhs)})"

    def _print_And(self, expr: Any) -> str:
        return f"({' and '.join(map(self._print, expr.args))})"

    def _print_Or(self, expr: Any) -> str:
        return f"({' or '.join(map(self._print, expr.args))})"

    def _print_Not(self, expr: Any) -> str:
        return f"(not {self._print(expr.args[0])})"

    def _print_Piecewise(self, expr: Any) -> str:
        cases, default = cases_of(expr)
        tests = "".join(f"({self._print(value)}) if {self._print(x)} else " for value, x in cases)
        return f"({tests}({self._print(default)}))"
