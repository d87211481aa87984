"""Formulas keep their digits in every form that they are given."""

import math

import arbelos as ab
import numpy as np
import pytest
import sympy as sp
from arbelos import sympy as asp
from numpy.testing import assert_allclose
from test_sympy import PRINTER, run

a, b, c, x = SYMBOLS = sp.symbols("a b c x")
POINT = 1e17, 1e17, 3.0, 1e-12
ABI = {symbol.name: ("double", None) for symbol in SYMBOLS}
GROWTH, LOGARITHM = math.expm1(1e-12), math.log1p(1e-12)
CASES = [
    (sp.Add(c, sp.Add(a, -b), evaluate=False), 3),
    (sp.Add(-c, sp.UnevaluatedExpr(b - a)), -3),
    (x * (a - b) + x * c, 3e-12),
    (sp.sin(c) * (a - b) - sp.sin(c) * (c - x), -math.sin(3) * (3 - 1e-12)),
    (c * (sp.exp(x) - 1), 3 * GROWTH),
    (2 * sp.exp(x) - 2.0, 2 * GROWTH),
    (c * sp.exp(x) - c + x, 3 * GROWTH + 1e-12),
    (1 - sp.exp(-x), -math.expm1(-1e-12)),
    (sp.log(1 + x) / x, LOGARITHM / 1e-12),
    (sp.log(1.0 - x - c * x), math.log1p(-4e-12)),
    (sp.Piecewise((sp.exp(x) - 1, x > 0), (0, True)), GROWTH),
    (sp.exp(x) + 1, 2 + 1e-12),
    (sp.diff(c**2 * sp.Heaviside(c), c), 6),
]
EXPRS, EXPECTED = sp.Matrix([expr for expr, _ in CASES]), [value for _, value in CASES]
OUT = {"out": ("double", [len(CASES)])}


def compiled(_):
    return asp.lambdify(SYMBOLS, [*EXPRS])(*POINT)


def kernel(folder):
    text = asp.make_function([EXPRS], PRINTER, "f", ABI, ["out"], OUT)
    return run(folder, text, f"f{(*POINT, 0)}".replace(", 0)", ", &out);"), len(CASES))


def assignments(folder):
    values = ", ".join(f"{name} = {value}" for name, value in zip(ABI, POINT, strict=True))
    lines = asp.emit_matrix_assignments(EXPRS, PRINTER, "out")
    return run(folder, "", f"double {values};" + "".join(lines), len(CASES))


def twin(_):
    scope = {"np": np}
    exec(asp.make_function_py([EXPRS], asp.MyPyPrinter(), "f", ABI, ["out"], OUT), scope)
    return scope["f"](*POINT)


@pytest.mark.parametrize("evaluate", [compiled, kernel, assignments, twin])
def test_grouped_sums_and_small_arguments_keep_their_digits(evaluate, tmp_path):
    assert_allclose(evaluate(tmp_path), EXPECTED, rtol=1e-14)


def test_what_stands_in_for_an_exponential_is_not_looked_into():
    func = asp.lambdify([sp.exp(x), 1 + c], [sp.exp(x) - 1, sp.log(1 + c)])
    assert_allclose(func(5.0, 2.0), [4, math.log(2)])
    assert ab.grad(asp.lambdify(x, sp.exp(x) - 1))(0.0) == 1
