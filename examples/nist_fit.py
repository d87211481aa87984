"""Fits a NIST nonlinear regression problem, and checks the certified values.

The files are those of NIST's Statistical Reference Datasets, such as Thurber.dat. Each holds
measured data, a model, two starting points and the certified parameters.
"""

import argparse
import ast
import dataclasses
import operator
import re
from pathlib import Path
from typing import Any

import arbelos as ab
import matplotlib.figure
import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
NAMES = {name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "arctan", "pi")}
OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}


def evaluate(node: ast.expr, values: dict[str, Any]) -> Any:
    """A formula's value. It comes from a file, so it is never run as Python."""
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.Name(name) if name in values:
            return values[name]
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)](evaluate(operand, values))
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            return OPERATORS[type(op)](evaluate(left, values), evaluate(right, values))
        case ast.Call(function, [argument], []):
            return evaluate(function, values)(evaluate(argument, values))
    raise ValueError(f"the model has a term that is not understood: {ast.unparse(node)}")


@dataclasses.dataclass
class Problem:
    observed: ast.expr
    model: ast.expr
    columns: dict[str, Vector]
    starts: Vector
    certified: Vector

    @staticmethod
    def read(path: Path) -> "Problem":
        text = path.read_text()
        equation = re.search(r"^ *(y|log\[y\]) *=(.*?)\+ *e *$", text, re.M | re.S)
        parameters = re.findall(r"^ *b\d+ *= *(\S+) +(\S+) +(\S+) +\S+ *$", text, re.M)
        if equation is None or not parameters:
            raise ValueError("it has no model with parameters, as NIST's files do")
        sides = [
            " ".join(side.split()).replace("[", "(").replace("]", ")") for side in equation.groups()
        ]
        observed, model = (ast.parse(side, mode="eval").body for side in sides)
        header, *rows = text.rpartition("Data:")[2].splitlines()
        columns = dict(zip(header.split(), np.loadtxt(rows, ndmin=2).T, strict=True))
        table = np.array(parameters, float).T
        return Problem(observed, model, columns, table[:2], table[2])

    def residuals(self, b: Vector) -> Any:
        values = NAMES | self.columns | {f"b{k + 1}": each for k, each in enumerate(b)}
        return evaluate(self.model, values) - evaluate(self.observed, values)

    def fit(self) -> list[Vector]:
        """The parameters found from each start."""
        return [ab.optimize.least_squares(self.residuals, b).x for b in self.starts]

    def digits(self, b: Vector) -> float:
        """The certified digits, of 11, that all of the parameters have."""
        return float(-np.log10(np.max(np.abs(b / self.certified - 1), initial=1e-11)))


def plot(problem: Problem, b: Vector, path: Path) -> None:
    (name, x), observed = (
        [*problem.columns.items()][1],
        evaluate(problem.observed, NAMES | problem.columns),
    )
    figure = matplotlib.figure.Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(x, observed, "o", fillstyle="none", label="measured")
    axes.plot(x, observed + problem.residuals(b), ".", label="fitted")
    axes.set(xlabel=name, ylabel=ast.unparse(problem.observed))
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--plot", type=Path, default=Path("output/nist_fit.png"))
    args = parser.parse_args()
    try:
        problem = Problem.read(args.file)
        fits = problem.fit()
    except (OSError, SyntaxError, ValueError) as error:
        parser.exit(1, f"cannot fit {args.file}: {error}\n")

    print(f"{'':4}{'from start 1':>19}{'from start 2':>19}{'certified':>19}")
    for k, row in enumerate(zip(*fits, problem.certified, strict=True)):
        print(f"b{k + 1:<3}" + "".join(f"{value:19.10e}" for value in row))
    digits = min(map(problem.digits, fits))
    print(f"both fits agree with the certified values to {digits:.1f} digits")
    plot(problem, fits[0], args.plot)
    print(f"saved {args.plot}")
    if digits < 6:
        parser.exit(1, "that is fewer than 6\n")


if __name__ == "__main__":
    main()
