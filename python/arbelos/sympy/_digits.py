"""Finding `exp(x) - 1` and `log(1 + x)`, which lose their digits as they are written."""

from collections.abc import Hashable, Sequence
from typing import Any

import sympy

# An exponential, and the factors that multiply it less one.
Growth = tuple[Any, list[Any]]


def _key(factors: Sequence[Any], sign: int) -> Hashable:
    """What equal products have in common, whether their numbers are floats or fractions."""
    numbers = [x for x in factors if x.is_Rational or x.is_Float]
    others = frozenset((x, factors.count(x)) for x in factors if not (x.is_Rational or x.is_Float))
    return sympy.prod(map(sympy.Rational, numbers), start=sign), others


def split_expm1(terms: Sequence[Any]) -> tuple[list[Growth], list[Any]]:
    """The pairs of terms that are `c*exp(x) - c`, and the other terms."""
    factors = [[*sympy.Mul.make_args(term)] for term in terms]
    found = [(k, x) for k, own in enumerate(factors) for x in own if isinstance(x, sympy.exp)]
    if not found:
        return [], [*terms]
    places = {_key(own, 1): k for k, own in enumerate(factors)}
    pairs, paired = [], set[int]()
    for k, exponential in found:
        rest = [*factors[k]]
        rest.remove(exponential)
        partner = places.get(_key(rest, -1))
        if partner is not None and not paired & {k, partner}:
            pairs.append((exponential, rest))
            paired |= {k, partner}
    return pairs, [term for k, term in enumerate(terms) if k not in paired]


def log1p_terms(expr: Any) -> list[Any]:
    """The terms of `x` if this is `log(1 + x)`, and otherwise none."""
    if not isinstance(expr, sympy.log) or len(expr.args) > 1 or not expr.args[0].is_Add:
        return []
    terms = expr.args[0].args
    ones = (k for k, term in enumerate(terms) if term.is_Number and (term - 1).is_zero)
    one = next(ones, None)
    return [] if one is None else [*terms[:one], *terms[one + 1 :]]
