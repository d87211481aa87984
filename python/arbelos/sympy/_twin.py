"""A kernel's twin in Python, for trying a formula without building the C++."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import sympy

from ._body import Abi, Body, check_declared, owner
from ._outputs import by_output
from ._python_printer import python_name
from ._statements import statements


def _entries(expr: Any) -> list[Any]:
    return [*expr] if isinstance(expr, sympy.MatrixBase) else [expr]


def _value(expr: Any, texts: Iterator[str], layout: str) -> str:
    """An output, from the texts of its entries."""
    if not isinstance(expr, sympy.MatrixBase):
        return next(texts)
    array = f"np.array([{', '.join(next(texts) for _ in expr)}], np.float64)"
    return array if layout == "flat" or min(expr.shape) == 1 else f"{array}.reshape{expr.shape}"


def make_function_py(
    exprs: Collection[Any],
    printer: Any,
    name: str,
    ABI: Abi,
    outputs: Collection[str],
    outputs_ABI: Abi,
    layout: str = "flat",
    additional_inputs: Iterable[Any] = (),
    cse_order: str = "canonical",
    cse_optims: Any = "basic",
    cse_ignore: Iterable[Any] = (),
    global_constants: Iterable[Any] = (),
) -> str:
    """The source of a Python function with the inputs of `make_function`'s kernel.

    It returns the one output, or a tuple in the order of `outputs`. A matrix is never packed.
    An output that a formula reads is a parameter too, after the inputs.
    """
    named = by_output(exprs, outputs)
    check_declared(named, outputs_ABI)
    outside = {*map(owner, global_constants), *named}
    entries = [entry for expr in named.values() for entry in _entries(expr)]
    # A temporary would be computed whichever branch ran, and Python raises where C gives a NaN.
    body = Body(
        entries,
        {**ABI, **outputs_ABI},
        [name, *outside],
        cse_ignore,
        lambda expr: isinstance(expr, sympy.Piecewise),
    )
    inputs = body.inputs(ABI, additional_inputs, outside)
    inputs += [x for x in outputs_ABI if x in named and x in map(owner, body.symbols)]
    parameters = [*map(python_name, inputs)]
    if len(set(parameters)) < len(parameters):
        raise ValueError(f"two of the inputs {inputs} would have one name in Python")

    lines, texts = [], {}
    for target, expr in statements(body.formulas, body.names, body.renamed):
        if isinstance(target, int):
            texts[target] = printer.doprint(expr)
        else:
            lines.append(f"{target} = {printer.doprint(expr)}")
    in_order = (texts[k] for k in range(len(entries)))
    values = [_value(expr, in_order, layout) for expr in named.values()]
    lines.append(f"return {', '.join(values)}")
    head = f"def {python_name(name)}({', '.join(parameters)}):"
    return "\n    ".join([head, *lines]) + "\n"
