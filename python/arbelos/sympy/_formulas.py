"""SymPy expressions as a graph, regrouped to take few operations.

A reference to a node is twice its position, plus one for its negative. Each object is visited once,
and none is compared or searched as a tree, so the time is linear in the shared size.
"""

import dataclasses
import enum
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import sympy
from sympy.codegen.cfunctions import expm1, log1p
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational
from sympy.logic.boolalg import BooleanFunction

from .. import _core
from ._arithmetic import is_multiplied_out
from ._digits import log1p_terms, split_expm1

SUM, PRODUCT = -1, -2


class Step(enum.Enum):
    """The operations that are no class of SymPy's."""

    RECIPROCAL = enum.auto()
    # That of what C may take for an integer, which must become a real number first.
    WHOLE_RECIPROCAL = enum.auto()
    SQRT = enum.auto()
    # An integer input as a real number, which neither wraps round nor divides with a remainder.
    REAL = enum.auto()


@dataclasses.dataclass
class Formulas:
    # Each node's label and operands.
    nodes: list[tuple[int, list[int]]]
    # What each label means: an atom if its node has no operands, or else a class or a `Step`.
    meanings: list[Any]
    results: list[int]
    # A node to name, or `~k` to store result `k`.
    statements: list[int]


def _parts(expr: Any) -> Sequence[Any]:
    """The operands, or nothing for what must stay as it is."""
    if isinstance(expr, sympy.UnevaluatedExpr):
        return [*expr.args]
    if isinstance(expr, sympy.DiracDelta):
        return ()
    if isinstance(expr, sympy.Piecewise):
        return [part for case in expr.args for part in case.args]
    kinds = sympy.Add, sympy.Mul, sympy.Pow, sympy.Function, sympy.Min, sympy.Max
    if not isinstance(expr, (*kinds, Relational, BooleanFunction)):
        return ()
    is_plain = all(isinstance(x, sympy.Expr | sympy.logic.boolalg.Boolean) for x in expr.args)
    return expr.args if is_plain else ()


class _Importer:
    def __init__(self, is_atom: Callable[[Any], bool], is_whole: Callable[[Any], bool]) -> None:
        self.nodes: list[tuple[int, list[int]]] = []
        self.labels: dict[tuple[type, Hashable], int] = {}
        self._is_atom, self._is_whole = is_atom, is_whole
        self._done: dict[int, int] = {}
        # The objects that are integer arithmetic, and those that C may give an integer type.
        self._whole: set[int] = set()
        self._maybe_whole: set[int] = set()

    def _node(self, label: int, operands: list[int]) -> int:
        self.nodes.append((label, operands))
        return 2 * len(self.nodes) - 2

    def _apply(self, meaning: Any, *operands: int) -> int:
        label = self.labels.setdefault((type(meaning), meaning), len(self.labels))
        return self._node(label, [*operands])

    def _power(self, base: int, count: int) -> int:
        if count <= 4:
            return self._node(PRODUCT, [base] * count)
        half = self._power(base, count // 2)
        return self._node(PRODUCT, [half, half, *[base] * (count % 2)])

    def _raised(self, expr: Any, base: int) -> int:
        power, step = expr.exp, Step.RECIPROCAL
        if power.q == 2:
            root = self._apply(Step.SQRT, base)
            if power.p < 0:
                return self._power(self._apply(step, root), -power.p)
            whole = [self._power(base, power.p // 2)] if power.p > 1 else []
            return self._node(PRODUCT, [root, *whole])
        if power.p < 0:
            step = Step.WHOLE_RECIPROCAL if id(expr.base) in self._maybe_whole else step
            base = self._apply(step, base & ~1) ^ (base & 1)
        return self._power(base, abs(power.p))

    def _sum(self, terms: Sequence[Any]) -> int:
        """The sum of terms that have been added, with `expm1` where it keeps digits."""
        pairs, others = split_expm1(terms)
        is_opened = all(id(part) in self._done for x, rest in pairs for part in (x.exp, *rest))
        if not is_opened or any(self._is_atom(x) for x, _ in pairs):
            pairs, others = [], [*terms]
        operands = [self._done[id(term)] for term in others]
        for exponential, rest in pairs:
            factors = [self._done[id(x)] for x in rest if x is not sympy.S.NegativeOne]
            growth = self._apply(expm1, self._done[id(exponential.exp)])
            operands.append(
                self._node(PRODUCT, [growth, *factors]) ^ (len(rest) - len(factors)) % 2
            )
        return self._node(SUM, operands)

    def _combined(self, expr: Any, parts: Sequence[Any]) -> int:
        operands = [self._done[id(part)] for part in parts]
        is_arithmetic = expr.is_Add or expr.is_Mul or expr.is_Pow
        for kind in self._whole, self._maybe_whole:
            if is_arithmetic and all(id(part) in kind for part in parts):
                kind.add(id(expr))
        if expr.is_Add or isinstance(expr, sympy.UnevaluatedExpr):
            return self._sum(parts)
        if (terms := log1p_terms(expr)) and not self._is_atom(parts[0]):
            return self._apply(log1p, self._sum(terms))
        if expr.is_Mul:
            if parts[0] is sympy.S.NegativeOne:
                return self._node(PRODUCT, operands[1:]) ^ 1
            return self._node(PRODUCT, operands)
        if expr.is_Pow and is_multiplied_out(expr.exp):
            return self._raised(expr, operands[0])
        if isinstance(expr, sympy.Piecewise | sympy.sign | sympy.Mod | AppliedUndef):
            self._maybe_whole.add(id(expr))
        if isinstance(expr, AppliedUndef):
            # An index must stay an integer.
            pairs = zip(parts, operands, strict=True)
            operands = [self._apply(x) if id(x) in self._whole else k for x, k in pairs]
        return self._apply(expr.func, *operands)

    def _atom(self, expr: Any) -> int:
        if isinstance(expr, sympy.DiracDelta) and not self._is_atom(expr):
            # The slope of a step is zero, as it is for `grad`.
            return self._apply(sympy.Float(0))
        if expr.is_Integer or self._is_whole(expr):
            self._whole.add(id(expr))
            self._maybe_whole.add(id(expr))
            if not expr.is_Number:
                return self._apply(Step.REAL, self._apply(expr))
        is_negative = (expr.is_Rational or expr.is_Float) and expr.is_negative
        return self._apply(-expr) ^ 1 if is_negative else self._apply(expr)

    def add(self, root: Any) -> int:
        pending = [root]
        while pending:
            expr = pending.pop()
            if id(expr) in self._done:
                continue
            parts = () if expr.is_Atom or self._is_atom(expr) else _parts(expr)
            missing = [part for part in parts if id(part) not in self._done]
            if missing:
                pending += [expr, *reversed(missing)]
            else:
                self._done[id(expr)] = self._combined(expr, parts) if parts else self._atom(expr)
        return self._done[id(root)]


def regrouped(
    exprs: Sequence[Any],
    is_atom: Callable[[Any], bool] = lambda _: False,
    is_whole: Callable[[Any], bool] = lambda _: False,
    is_barred: Callable[[Any], bool] = lambda _: False,
) -> Formulas:
    """No temporary holds an atom that `is_barred`. One that `is_whole` is an integer in C."""
    importer = _Importer(is_atom, is_whole)
    results = [importer.add(expr) for expr in exprs]
    meanings = [meaning for _, meaning in importer.labels]
    barred = [k for k, x in enumerate(meanings) if isinstance(x, sympy.Basic) and is_barred(x)]
    named = [k for k, x in enumerate(meanings) if x is Step.WHOLE_RECIPROCAL]
    nodes, results, statements = _core.regroup(importer.nodes, results, barred, named)
    return Formulas(nodes, meanings, results, statements)
