"""A function's formulas, with the names that they read and those that temporaries may take."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
from sympy.matrices.expressions.matexpr import MatrixElement

from ._formulas import regrouped
from ._outputs import Shape

Abi = Mapping[str, tuple[str, Shape]]

_WHOLE = re.compile(r"\b(u?int\d*(_t)?|long|short|unsigned|size_t)\b")


def owner(symbol: Any) -> str:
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
    if isinstance(atom, sympy.Symbol) and owner(atom) in types:
        subscripts, shape = re.findall(r"\[(.*?)\]", atom.name), types[owner(atom)][1] or ()
        if any(k.isdigit() and int(k) >= n for k, n in zip(subscripts, shape, strict=False)):
            raise ValueError(f"{atom} lies outside the shape {[*shape]}")


class Body:
    """Regrouped formulas. Temporaries hold no symbol that is `ignored`, and take no name that is
    `taken`. What `is_atom` is printed as it stands."""

    def __init__(
        self,
        exprs: Sequence[Any],
        types: Abi,
        taken: Iterable[str],
        ignored: Iterable[Any],
        is_atom: Callable[[Any], bool] = lambda _: False,
    ) -> None:
        barred = set(ignored)

        def is_whole(atom: Any) -> bool:
            entry = types.get(owner(atom)) if hasattr(atom, "name") else None
            return bool(_WHOLE.search(entry[0]) if entry else atom.is_integer)

        self.formulas = regrouped(
            exprs, is_atom, is_whole, lambda atom: bool(barred and barred & atom.free_symbols)
        )
        atoms = [x for x in self.formulas.meanings if isinstance(x, sympy.Basic)]
        self.symbols = sorted({symbol for atom in atoms for symbol in atom.free_symbols}, key=str)
        self.renamed = _elements(atoms, types)
        for atom in [*atoms, *self.renamed.values()]:
            _check(atom, types)
        words = " ".join(map(str, [*types, *taken, *self.formulas.meanings]))
        used = set(re.findall(r"\w+", words))
        self.names = (fresh for k in itertools.count() if (fresh := f"x{k}") not in used)

    def inputs(self, abi: Abi, additional: Iterable[Any], outside: set[str]) -> list[str]:
        """The arguments that are read or `additional`, less those `outside`, in the ABI's order."""
        inputs = {*map(owner, [*self.symbols, *additional])} - outside
        for symbol in self.symbols:
            inputs |= (set(re.findall(r"\w+", symbol.name)) & abi.keys()) - outside
        if missing := sorted(inputs - abi.keys()):
            raise ValueError(f"{', '.join(missing)} must be in ABI, or in global_constants")
        return [name for name in abi if name in inputs]


def check_declared(outputs: Iterable[str], abi: Abi) -> None:
    for output in outputs:
        if output not in abi:
            raise ValueError(f"the output {output} is not in outputs_ABI")
