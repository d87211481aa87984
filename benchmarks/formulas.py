"""The 17 right-hand sides of the BSSN equations, from `nrpy`, as a kernel and as a function."""

import ast
import contextlib
import functools
import math
import re
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import sympy
import wrenfold
from arbelos import sympy as ours
from measure import check_same, race, report_count, report_speed
from wrenfold import sympy_conversion

with contextlib.redirect_stdout(sys.stderr):
    from nrpy.equations.general_relativity.BSSN_RHSs import BSSN_RHSs

    EXPRS = [*BSSN_RHSs["Cartesian"].BSSN_RHSs_varname_to_expr_dict.values()]


@functools.cache
def symbols_of(expr: Any) -> frozenset[Any]:
    """SymPy's own `free_symbols` visits a shared part each time that it occurs."""
    return frozenset([expr] if expr.is_Symbol else ()).union(*map(symbols_of, expr.args))


SYMBOLS = sorted(symbols_of(sympy.Tuple(*EXPRS)), key=str)
POINTS = np.random.default_rng(0).uniform(0.05, 0.2, (len(SYMBOLS), 100_000))

# Each name, and the C expression that it gets. The results come last, in order.
Lines = list[tuple[str, str]]


def printed(temporaries: Iterable[tuple[Any, Any]], results: Iterable[Any]) -> Lines:
    named = [*temporaries, *((f"out{k}", result) for k, result in enumerate(results))]
    return [(str(name), sympy.ccode(expr)) for name, expr in named]


def kernel() -> str:
    abi = {symbol.name: ("double", None) for symbol in SYMBOLS}
    outputs = {"out": ("double", [len(EXPRS)])}
    return ours.make_function([EXPRS], ours.KernelPrinter(), "f", abi, ["out"], outputs)


def by_wrenfold() -> Lines:
    description = wrenfold.FunctionDescription("f")
    scalar = wrenfold.type_info.ScalarType(wrenfold.type_info.NumericType.Float)
    inputs = [description.add_input_argument(symbol.name, scalar) for symbol in SYMBOLS]

    @functools.cache
    def imported(expr: Any) -> Any:
        if expr.is_Atom:
            is_input = expr.is_Symbol
            return inputs[SYMBOLS.index(expr)] if is_input else sympy_conversion.from_sympy(expr)
        args = [*map(imported, expr.args)]
        return (
            pow(*args) if expr.is_Pow else {sympy.Add: sum, sympy.Mul: math.prod}[expr.func](args)
        )

    for k, expr in enumerate(EXPRS):
        description.add_output_argument(f"out{k}", False, imported(expr))
    results, temporaries = wrenfold.cse_function_description(description)
    back = {str(x): symbol for symbol, x in zip(SYMBOLS, inputs, strict=True)}

    def convert(expr: Any) -> Any:
        return back[str(expr)] if str(expr) in back else sympy_conversion.to_sympy(expr)

    ordered = sorted(results.items(), key=lambda item: int(item[0].name[3:]))
    return printed([(n, convert(x)) for n, x in temporaries], [convert(x) for _, x in ordered])


def operations(lines: Lines) -> int:
    """Binary operators and calls, on more than numbers. A change of sign is free."""
    nodes = (node for _, text in lines for node in ast.walk(ast.parse(text)))
    steps = (node for node in nodes if isinstance(node, ast.BinOp | ast.Call))
    return sum(any(isinstance(part, ast.Name) for part in ast.walk(step)) for step in steps)


def evaluate(lines: Lines) -> list[float]:
    scope = {"pow": pow, "sqrt": np.sqrt} | dict(zip(map(str, SYMBOLS), POINTS[:, 0], strict=True))
    for name, text in lines:
        scope[name] = eval(text, scope)
    return [scope[f"out{k}"] for k in range(len(EXPRS))]


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def regrouping() -> None:
    (text, mine), (shared, theirs) = timed(kernel), timed(lambda: sympy.cse(EXPRS))
    found = {
        "Arbelos": re.findall(r"(\w+) = (.*);", re.sub(r"\(\*out\)\[(\d+)\]", r"out\1", text)),
        "`sympy.cse`": printed(*shared),
        "wrenfold": by_wrenfold(),
    }
    check_same({name: evaluate(lines) for name, lines in found.items()})
    report_count("BSSN kernel, operations", {k: operations(lines) for k, lines in found.items()})
    times = {"Arbelos": mine, "`sympy.cse`": theirs}
    report_speed("Making it once, with printing on our side alone", times, ["`sympy.cse`"], 5)


def evaluation() -> None:
    mine = ours.lambdify(SYMBOLS, EXPRS)
    theirs = sympy.lambdify(SYMBOLS, EXPRS, cse=True, use_imps=False, docstring_limit=0)
    times = race({"Arbelos": lambda: mine(*POINTS), "SymPy": lambda: theirs(*POINTS)})
    report_speed("BSSN by `lambdify`, 100,000 points", times, ["SymPy"], 10)


if __name__ == "__main__":
    regrouping()
    evaluation()
