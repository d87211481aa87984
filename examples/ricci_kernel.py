"""The Ricci tensor of any 3-metric as a kernel, compiled and checked on a 3-sphere.

On a sphere of radius `a`, the Ricci tensor is `2 / a**2` times the metric. It needs a C compiler.
"""

import ctypes
import subprocess
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import sympy
from arbelos.sympy import KernelPrinter, der_symm_tens, make_function

AXES = range(3)
PAIRS = [(i, j) for i in AXES for j in AXES if i <= j]


def symmetric(name: str, start: int = 0) -> Any:
    return sympy.Matrix(
        3, 3, lambda i, j: sympy.Symbol(f"{name}[{start + PAIRS.index((min(i, j), max(i, j)))}]")
    )


def ricci() -> Any:
    """In terms of the metric `g`, its derivatives `dg_dx` and its second derivatives `ddg`."""
    g = symmetric("g")
    dg, inverse = der_symm_tens(g, "g"), g.adjugate() / g.det()
    ddg = {pair: symmetric("ddg", 6 * k) for k, pair in enumerate(PAIRS)}
    ddg |= {(j, i): value for (i, j), value in ddg.items()}
    lower = {
        (k, i, j): (dg[i][k, j] + dg[j][k, i] - dg[k][i, j]) / 2
        for k, i, j in product(AXES, repeat=3)
    }
    upper = {(k, i, j): sum(inverse[k, m] * lower[m, i, j] for m in AXES) for k, i, j in lower}

    def riemann(a: int, i: int, b: int, j: int) -> Any:
        bend = (ddg[i, b][a, j] + ddg[a, j][i, b] - ddg[a, b][i, j] - ddg[i, j][a, b]) / 2
        return bend + sum(
            upper[m, i, b] * lower[m, a, j] - upper[m, i, j] * lower[m, a, b] for m in AXES
        )

    def entry(i: int, j: int) -> Any:
        return sum(inverse[a, b] * riemann(a, i, b, j) for a, b in product(AXES, repeat=2))

    return sympy.Matrix(3, 3, lambda i, j: entry(min(i, j), max(i, j)))


def sphere(radius: float, point: list[float]) -> list[Any]:
    """The kernel's inputs, for the sphere as a graph over three coordinates."""
    x = sympy.Matrix(sympy.symbols("x y z"))
    metric = sympy.eye(3) + x * x.T / (radius**2 - x.dot(x))
    at = dict(zip(x, point, strict=True))
    orders = [metric], [metric.diff(d) for d in x], [metric.diff(x[i], x[j]) for i, j in PAIRS]
    return [np.array([m[p].subs(at) for m in each for p in PAIRS], float) for each in orders]


def main() -> None:
    abi = {"g": ("double", [6]), "dg_dx": ("double", [18]), "ddg": ("double", [36])}
    outputs = {"R": ("double", [6])}
    kernel = make_function([ricci()], KernelPrinter("c99"), "ricci", abi, ["R"], outputs)
    lines = kernel.splitlines()
    print("\n".join([*lines[:11], f"\t... and {len(lines) - 11} more lines"]))

    inputs, found = sphere(2.0, [0.3, -0.5, 0.9]), np.zeros(6)
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "ricci.c"), Path(folder, "ricci.so")
        source.write_text(kernel.removeprefix("static inline "))
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (*inputs, found)]
        ctypes.CDLL(str(library)).ricci(*pointers)
    error = np.abs(found - 2 / 2.0**2 * inputs[0]).max()
    print(f"On a sphere of radius 2, it is within {error:.1e} of the closed form.")
    assert error < 1e-13


if __name__ == "__main__":
    main()
