"""Whole C++ functions, with their signatures from ABI dictionaries."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy
from sympy.matrices.expressions.matexpr import MatrixElement

from ._formulas import regrouped
from ._placeholders import packed
from ._printer import QUALIFIERS
from ._statements import lines

Shape = Sequence[int] | None
Abi = Mapping[str, tuple[str, Shape]]
# An expression, and the subscripts of the places that get it.
Entry = tuple[Any, list[str]]

_WHOLE = re.compile(r"\b(u?int\d*(_t)?|long|short|unsigned|size_t)\b")


def _owner(symbol: Any) -> str:
    """The argument that a symbol is part of."""
    text = symbol if isinstance(symbol, str) else symbol.name
    return text.partition("[" if "[" in text else "(")[0]


def _elements(atoms: list[Any], types: Abi) -> dict[Any, Any]:
    """Matrix elements as symbols with their subscripts, where SymPy would flatten those."""
    found = {}
    for element in {x for atom in atoms for x in atom.atoms(sympy.Indexed, MatrixElement)}:
        base, *indices = element.args
        if len(types.get(base.name, ("", None))[1] or ()) == len(indices):
            found[element] = sympy.Symbol(base.name + "".join(f"[{k}]" for k in indices))
    return found


def _check(atom: Any, types: Abi) -> None:
    """Refuses what has no meaning in C, and an element beyond its array."""
    if atom is sympy.I or atom.has(sympy.Sum, sympy.Product, sympy.Integral):
        raise ValueError(f"{atom} cannot be written as real arithmetic; try .doit()")
    if isinstance(atom, sympy.Symbol) and _owner(atom) in types:
        subscripts, shape = re.findall(r"\[(.*?)\]", atom.name), types[_owner(atom)][1] or ()
        if any(k.isdigit() and int(k) >= n for k, n in zip(subscripts, shape, strict=False)):
            raise ValueError(f"{atom} lies outside the shape {[*shape]}")


def _converted(expr: Any) -> Any:
    if isinstance(expr, sympy.MatrixBase | sympy.MatrixExpr):
        return sympy.Matrix(expr.as_explicit() if hasattr(expr, "as_explicit") else expr)
    is_array = isinstance(expr, list | tuple | sympy.NDimArray) or getattr(expr, "ndim", 0) > 0
    return sympy.Matrix(expr) if is_array else sympy.sympify(expr, strict=True)


def _is_mirrored(matrix: Any) -> bool:
    """Whether a matrix is written symmetrically."""
    return bool(matrix.is_square and matrix == matrix.T)


def _is_symmetric(matrix: Any) -> bool:
    return _is_mirrored(matrix) or bool(matrix.is_symmetric())


def _entries(matrix: Any, is_flat: bool, is_symmetric: bool) -> list[Entry]:
    (m, n), found = matrix.shape, []
    for i, j in itertools.product(range(m), range(n)):
        if is_symmetric and j < i:
            continue
        if is_flat:
            places = [f"[{packed(i, j, n) if is_symmetric else i * n + j}]"]
        else:
            places = [f"[{i}][{j}]", *[f"[{j}][{i}]"] * (is_symmetric and i != j)]
        found.append((matrix[i, j], places))
    return found


def _declared_entries(expr: Any, name: str, shape: Shape, layout: str) -> list[Entry]:
    """Every element of the output gets a value, so its declared shape decides the layout."""
    matrix = expr if isinstance(expr, sympy.MatrixBase) else sympy.Matrix([expr])
    (m, n), shape = matrix.shape, [*(shape or ())]
    if not shape and len(matrix) == 1:
        return [(matrix[0], [""])]
    if shape == [m, n]:
        return _entries(matrix, False, _is_mirrored(matrix))
    if layout == "flat" or min(m, n) == 1:
        if shape == [m * n]:
            return _entries(matrix, True, False)
        if shape == [math.comb(n + 1, 2)] and m == n:
            if not _is_symmetric(matrix):
                raise ValueError(f"the output {name} is packed, but its matrix is not symmetric")
            return _entries(matrix, True, True)
    declared = f"the shape {shape}" if shape else "one number"
    raise ValueError(f"the output {name}, {declared}, cannot hold a {layout} {m}x{n} matrix")


def _stores(entries: list[Entry], target: str, is_added: bool) -> list[tuple[Any, str]]:
    """Each expression, and the text before it."""
    if is_added:
        return [(expr, f"{target}{place} += ") for expr, places in entries for place in places]
    return [(expr, "".join(f"{target}{place} = " for place in places)) for expr, places in entries]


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
    matrix = _converted(expr)
    if isinstance(matrix, sympy.MatrixBase):
        is_symmetric = enforce_symmetry and _is_symmetric(matrix)
        entries = _entries(matrix, layout == "flat" or min(matrix.shape) == 1, is_symmetric)
    else:
        entries = [(matrix, [""])]
    return [f"{start}{printer.doprint(x)};" for x, start in _stores(entries, name, addto)]


def _declaration(name: str, entry: tuple[str, Shape], is_output: bool) -> str:
    kind, extents = entry[0], "".join(f"[{n}]" for n in entry[1] or ())
    if is_output:
        return f"{kind} (*{name}){extents}" if extents else f"{kind} * __restrict__ {name}"
    needs_const = bool(extents) and "const" not in kind.split()
    return f"{'const ' * needs_const}{kind} {name}{extents}"


def _output_stores(
    exprs: Sequence[Any], outputs: list[str], types: Abi, layout: str, is_added: bool
) -> list[tuple[Any, str]]:
    if len(exprs) != len(outputs) or len(set(outputs)) != len(outputs):
        raise ValueError(f"{len(exprs)} expression(s) need as many outputs, each once: {outputs}")
    stores = []
    for expr, output in zip(exprs, outputs, strict=True):
        if output not in types:
            raise ValueError(f"the output {output} is not in outputs_ABI")
        shape = types[output][1]
        entries = _declared_entries(_converted(expr), output, shape, layout)
        stores += _stores(entries, f"(*{output})" if shape else f"*{output}", is_added)
    return stores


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
    return "\n".join([*head, signature, ")", "{", *(f"\t{line}" for line in body), "}", ""])


def make_function(
    exprs: Sequence[Any],
    printer: Any,
    name: str,
    ABI: Abi,
    outputs: Sequence[str],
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
    if not isinstance(exprs, list | tuple):
        exprs = [exprs]
    outputs = [outputs] if isinstance(outputs, str) else [*map(str, outputs)]
    stores = _output_stores(exprs, outputs, outputs_ABI, layout, add_to_output)

    templates = {own: (kind, None) for kind, own in template_args or ()}
    types, ignored = {**ABI, **outputs_ABI, **templates}, set(cse_ignore)

    def is_whole(atom: Any) -> bool:
        entry = types.get(_owner(atom)) if hasattr(atom, "name") else None
        return bool(_WHOLE.search(entry[0]) if entry else atom.is_integer)

    formulas = regrouped(
        [expr for expr, _ in stores],
        is_whole=is_whole,
        is_barred=lambda atom: bool(ignored and ignored & atom.free_symbols),
    )
    atoms = [x for x in formulas.meanings if isinstance(x, sympy.Basic)]
    symbols = sorted({symbol for atom in atoms for symbol in atom.free_symbols}, key=str)
    outside = {*map(_owner, global_constants), *templates, *outputs}
    inputs = {*map(_owner, [*symbols, *additional_inputs])} - outside
    for symbol in symbols:
        inputs |= (set(re.findall(r"\w+", symbol.name)) & ABI.keys()) - outside
    renamed = _elements(atoms, types)
    for atom in [*atoms, *renamed.values()]:
        _check(atom, types)
    if missing := sorted(inputs - ABI.keys()):
        raise ValueError(f"{', '.join(missing)} must be in ABI, or in global_constants")

    words = " ".join(map(str, [name, *types, *outside, *formulas.meanings]))
    taken = set(re.findall(r"\w+", words))
    names = (fresh for k in itertools.count() if (fresh := f"x{k}") not in taken)
    # An output is a pointer, and what is read of it is read before anything is stored.
    body = []
    for symbol in (x for x in symbols if _owner(x) in outputs):
        renamed[symbol], owner = sympy.Symbol(next(names)), _owner(symbol)
        place = f"(*{owner}){symbol.name.removeprefix(owner)}"
        body.append(f"const {types[owner][0]} {renamed[symbol]} = {place};")
    body += lines(formulas, printer, [start for _, start in stores], names, renamed)

    arguments = [_declaration(x, ABI[x], False) for x in ABI if x in inputs]
    arguments += [_declaration(x, outputs_ABI[x], True) for x in outputs_ABI if x in outputs]
    return _definition(getattr(printer, "target", "kokkos"), name, template_args, arguments, body)
