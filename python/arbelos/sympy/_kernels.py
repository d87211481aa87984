"""Whole C++ functions, with their signatures from ABI dictionaries."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sympy
from sympy.logic.boolalg import Boolean

from ._body import Abi, Body, check_declared, owner
from ._outputs import (
    Shape,
    Store,
    by_output,
    converted,
    declared_entries,
    stores_of,
    undeclared_entries,
)
from ._printer import QUALIFIERS
from ._statements import statements


def emit_matrix_assignments(
    expr: Any,
    printer: Any,
    name: str,
    layout: str = "flat",
    enforce_symmetry: bool = True,
    addto: bool = False,
) -> list[str]:
    """The C statements that store a matrix in the array `name`, with no temporaries.

    A symmetric matrix is packed if `layout` is "flat", unless `enforce_symmetry` is false.
    """
    entries = undeclared_entries(converted(expr), layout, enforce_symmetry)
    return [f"{start}{printer.doprint(x)};" for x, start in stores_of(entries, name, addto)]


def _declaration(name: str, entry: tuple[str, Shape], is_output: bool) -> str:
    kind, extents = entry[0], "".join(f"[{n}]" for n in entry[1] or ())
    if is_output:
        return f"{kind} (*{name}){extents}" if extents else f"{kind} * __restrict__ {name}"
    needs_const = bool(extents) and "const" not in kind.split()
    return f"{'const ' * needs_const}{kind} {name}{extents}"


def _lines(body: Body, printer: Any, stores: list[Store], outputs: Abi) -> list[str]:
    # An output is a pointer, and what is read of it is read before anything is stored.
    lines = []
    for symbol in (x for x in body.symbols if owner(x) in outputs):
        body.renamed[symbol], output = sympy.Symbol(next(body.names)), owner(symbol)
        place = f"(*{output}){symbol.name.removeprefix(output)}"
        lines.append(f"const {outputs[output][0]} {body.renamed[symbol]} = {place};")
    for target, expr in statements(body.formulas, body.names, body.renamed):
        is_truth = isinstance(expr, Boolean) and not isinstance(expr, sympy.Expr)
        kind = "int" if is_truth else "double"
        start = stores[target][1] if isinstance(target, int) else f"const {kind} {target} = "
        lines.append(f"{start}{printer.doprint(expr)};")
    return [f"\t{line}" for line in lines]


def make_body(
    exprs: Collection[Any],
    printer: Any,
    outputs: Collection[str],
    layout: str = "flat",
    cse_order: str = "canonical",
    cse_optims: Any = "basic",
    cse_ignore: Iterable[Any] = (),
    addto: bool = False,
) -> str:
    """What stands between the braces of a kernel, with a tab before each line.

    A scalar is stored in `*a` and a matrix in `(*a)[k]`, packed if it is symmetric and flat.
    """
    named, stores = by_output(exprs, outputs), []
    for output, expr in named.items():
        target = f"(*{output})" if isinstance(expr, sympy.MatrixBase) else f"*{output}"
        stores += stores_of(undeclared_entries(expr, layout), target, addto)
    body = Body([expr for expr, _ in stores], {}, named, cse_ignore)
    return "\n".join(_lines(body, printer, stores, dict.fromkeys(named, ("double", None))))


def _definition(
    target: str,
    name: str,
    template_args: Sequence[tuple[str, str]] | None,
    arguments: list[str],
    body: list[str],
) -> str:
    head = [QUALIFIERS[target], f"{name}("]
    if template_args:
        head.insert(0, f"template< {', '.join(map(' '.join, template_args))} >")
    signature = ",\n".join(f"\t{argument}" for argument in arguments)
    return "\n".join([*head, signature, ")", "{", *body, "}", ""])


def make_function(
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
    template_args: Sequence[tuple[str, str]] | None = None,
    global_constants: Iterable[Any] = (),
    cse_ignore: Iterable[Any] = (),
    add_to_output: bool = False,
) -> str:
    """One C++ function that stores each of `exprs` in the output of the same position.

    Each ABI maps a name to its C type and its shape, or `None`. The arguments are the inputs that
    are used and then the outputs, each in the order of its ABI. No temporary holds a symbol in
    `cse_ignore`. `cse_order` and `cse_optims` change nothing: the regrouping covers both.
    """
    named, stores = by_output(exprs, outputs), []
    check_declared(named, outputs_ABI)
    written = {output: entry for output, entry in outputs_ABI.items() if output in named}
    for output, expr in named.items():
        shape = written[output][1]
        entries = declared_entries(expr, output, shape, layout)
        stores += stores_of(entries, f"(*{output})" if shape else f"*{output}", add_to_output)

    templates = {own: (kind, None) for kind, own in template_args or ()}
    outside = {*map(owner, global_constants), *templates, *named}
    types = {**ABI, **outputs_ABI, **templates}
    body = Body([expr for expr, _ in stores], types, [name, *outside], cse_ignore)
    inputs = body.inputs(ABI, additional_inputs, outside)
    arguments = [_declaration(x, ABI[x], False) for x in inputs]
    arguments += [_declaration(x, entry, True) for x, entry in written.items()]
    lines = _lines(body, printer, stores, written)
    return _definition(getattr(printer, "target", "kokkos"), name, template_args, arguments, lines)
