"""The modules `math` and `statistics` on traced values. They raise where Python's do."""

import functools
import math
import statistics
from typing import Any

import numpy as np

from .. import _core
from .._numpy.special import SPECIAL
from .._types import Array, Func
from . import draws, failures, lists, natives, operators
from .builtins import float_, spreading, whole
from .calls import replaces
from .operators import HOOKS, is_known
from .reductions import sorted_, sum_

_DOMAIN, _RANGE = "math domain error", "math range error"


def _on_traced(original: Func) -> Func:
    """Enters a function for the calls of `original` that have a traced argument."""

    def enter(func: Func) -> Func:
        def call(*args: Any, **kwargs: Any) -> Any:
            args = tuple([*lists.elements(x)] if hasattr(x, "__next__") else x for x in args)
            given = natives.leaves([*args, *kwargs.values()])
            if all(is_known(x) and not operators.special(x, "__float__") for x in given):
                return natives.numeric(original)(*args, **kwargs)
            return func(*args, **kwargs)

        replaces(original)(spreading(call))
        return func

    return enter


def _real(x: Any) -> Array:
    return _core.astype(float_(x), float)


def _native(name: str) -> Func:
    return SPECIAL.get(name) or (lambda *x: _core.apply(name, x))


def _is_infinite(x: Array) -> Array:
    return (x == np.inf) | (x == -np.inf)


def _function(
    name: str, ufunc: Func, is_outside: Func | None = None, overflows: bool = False
) -> None:
    @_on_traced(getattr(math, name))
    def call(*args: Any) -> Array:
        x = [*map(_real, args)]
        y = ufunc(*x)
        if is_outside:
            y = failures.required(y, ~is_outside(*x), ValueError(_DOMAIN))
        if overflows:
            is_given = functools.reduce(np.logical_or, map(_is_infinite, x))
            y = failures.required(y, ~_is_infinite(y) | is_given, OverflowError(_RANGE))
        return _core.with_weak(y, True)


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == np.floor(x))


def _remainder(x: Array, y: Array) -> Array:
    left = np.fmod(x, 2 * np.abs(y))
    return left - np.abs(y) * np.rint(left / np.abs(y))


_NEVER_RAISE = """atan atan2 asinh tanh cbrt fabs copysign degrees radians isnan isinf isfinite
    nextafter"""
for _name in _NEVER_RAISE.split():
    _function(_name, getattr(np, _name))
for _name in ("sin", "cos", "tan"):
    _function(_name, getattr(np, _name), _is_infinite)
for _name in ("exp", "exp2", "expm1", "sinh", "cosh"):
    _function(_name, getattr(np, _name), overflows=True)
for _name in ("asin", "acos"):
    _function(_name, getattr(np, _name), lambda x: (x < -1) | (x > 1))
for _name in ("log2", "log10"):
    _function(_name, getattr(np, _name), lambda x: x <= 0)
for _name in ("erf", "erfc"):
    _function(_name, _native(_name))
for _name, _ufunc in (("fmod", np.fmod), ("remainder", _remainder)):
    _function(_name, _ufunc, lambda x, y: (y == 0) | _is_infinite(x))
_function("sqrt", np.sqrt, lambda x: x < 0)
_function("log1p", np.log1p, lambda x: x <= -1)
_function("acosh", np.acosh, lambda x: x < 1)
_function("atanh", np.atanh, lambda x: (x <= -1) | (x >= 1))
_function("gamma", _native("gamma"), _is_pole, overflows=True)
_function("lgamma", _native("gammaln"), _is_pole)
_function("hypot", lambda *x: functools.reduce(np.hypot, x, 0.0) if len(x) != 2 else np.hypot(*x))
_function(
    "log",
    lambda x, *base: np.log(x) / np.log(base[0]) if base else np.log(x),
    lambda x, *base: (x <= 0) | (base[0] <= 0) | (base[0] == 1) if base else x <= 0,
)
_function(
    "pow",
    np.power,
    lambda x, y: (x < 0) & (x > -np.inf) & (np.floor(y) < y) | (x == 0) & (y < 0) & (y > -np.inf),
    overflows=True,
)


def _rounding(name: str) -> None:
    ufunc = getattr(np, name)
    _on_traced(getattr(math, name))(lambda x: whole(x if natives.is_whole(x) else ufunc(_real(x))))


for _name in ("floor", "ceil", "trunc"):
    _rounding(_name)


def _weak(values: Any) -> Any:
    return tuple(_core.with_weak(each, True) for each in values)


_on_traced(math.modf)(lambda x: _weak(np.modf(_real(x))))
_on_traced(math.frexp)(lambda x: _weak((np.frexp(_real(x))[0], np.frexp(_real(x))[1].astype(int))))
_on_traced(math.ldexp)(lambda x, n: _core.with_weak(np.ldexp(_real(x), n), True))
_on_traced(math.gcd)(lambda *x: _core.with_weak(functools.reduce(np.gcd, x, 0), True))
_on_traced(math.dist)(
    lambda p, q: float_(np.linalg.norm(np.subtract(_core.copy(p), _core.copy(q))))
)
_on_traced(math.prod)(lambda x, start=1: functools.reduce(HOOKS["on_mul"], lists.iterate(x), start))


@_on_traced(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Array:
    a, b = _real(a), _real(b)
    gap = np.abs(a - b)
    is_near = (gap <= np.abs(rel_tol * a)) | (gap <= np.abs(rel_tol * b)) | (gap <= abs_tol)
    return _core.with_weak((a == b) | is_near & ~np.isinf(a) & ~np.isinf(b), True)


@_on_traced(math.fsum)
def _fsum(items: Any) -> Array:
    """A sum in three times the precision, whose corrections have no derivative."""
    terms = [
        np.where(x, _real(y), 0.0) if x is not True else _real(y)
        for x, y in map(lists.presence, lists.elements(items))
    ]
    sums: list[Array] = [0.0, 0.0, 0.0]
    for term in terms:
        for k in range(2):
            total = sums[k] + term
            part = total - sums[k]
            term, sums[k] = _core.stop_gradient((sums[k] - (total - part)) + (term - part)), total
        sums[2] = sums[2] + term
    exact = sums[0] + sums[1] + sums[2]
    return _core.with_weak(np.where(np.isfinite(sums[0]), exact, sums[0]), True)


@_on_traced(math.factorial)
def _factorial(n: Array) -> Array:
    n = failures.required(n, n >= 0, ValueError("factorial() not defined for negative values"))
    n = failures.required(n, n <= 20, OverflowError("a factorial beyond 20! does not fit 64 bits"))
    return lists.item([*map(math.factorial, range(21))], n)


def _mean(items: Any) -> Array:
    count = lists.length(items)
    failures.check(count > 0, statistics.StatisticsError("mean requires at least one data point"))
    return HOOKS["on_truediv"](sum_(items), count)


def _variance(items: Any, lost: int) -> Array:
    mean = _mean(items)
    return sum_([(x - mean) ** 2 for x in lists.iterate(items)]) / (len(items) - lost)


@_on_traced(statistics.median)
def _median(items: Any) -> Array:
    ordered = sorted_(items)
    half = len(ordered) // 2
    return ordered[half] if len(ordered) % 2 else (ordered[half - 1] + ordered[half]) / 2


_on_traced(statistics.mean)(_mean)
_on_traced(statistics.fmean)(_mean)
_on_traced(statistics.variance)(lambda items: _variance(items, 1))
_on_traced(statistics.pvariance)(lambda items: _variance(items, 0))
_on_traced(statistics.stdev)(lambda items: _variance(items, 1) ** 0.5)
_on_traced(statistics.pstdev)(lambda items: _variance(items, 0) ** 0.5)
replaces(np.random.default_rng)(functools.partial(draws.created, np.random.default_rng))
replaces(np.random.seed)(functools.partial(draws.draw, np.random.random.__self__, "seed"))  # type: ignore[attr-defined]
