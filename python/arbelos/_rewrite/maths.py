"""The modules `math` and `statistics` on traced values. They raise where Python's do."""

import functools
import inspect
import math
import statistics
from typing import Any

import numpy as np

from .. import _core
from .._core import TracedArray
from .._masks import Picked
from .._numpy.special import SPECIAL
from .._types import Array, Func
from . import calls, comprehensions, conversions, draws, failures, lists, natives, operators
from .builtins import float_, spreading, whole
from .calls import replaces
from .operators import HOOKS, is_known, is_python_number
from .reductions import sorted_, sum_
from .values import Rows

_DOMAIN, _RANGE = "math domain error", "math range error"
# The mean of up to this many numbers has an exact sum.
MAX_EXACT = 256


def _binds(func: Func, args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(func).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _on_traced(original: Func) -> Func:
    """Enters a function for the calls of `original` that have a traced argument."""

    def enter(func: Func) -> Func:
        def call(*args: Any, **kwargs: Any) -> Any:
            args = tuple(comprehensions.listed(x) if hasattr(x, "__next__") else x for x in args)
            given = conversions.leaves([*args, *kwargs.values()])
            if all(is_known(x) and not operators.special(x, "__float__") for x in given):
                return natives.numeric(original)(*args, **kwargs)
            # A form that lacks an option, or gives `NotImplemented`, leaves the call to Python.
            is_covered = not kwargs or _binds(func, args, kwargs)
            result = func(*args, **kwargs) if is_covered else NotImplemented
            return (
                natives.numeric(original)(*args, **kwargs) if result is NotImplemented else result
            )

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
    return np.where(_is_infinite(y), x, left - np.abs(y) * np.rint(left / np.abs(y)))[()]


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
    _on_traced(getattr(math, name))(
        lambda x: whole(x if conversions.is_whole(x) else ufunc(_real(x)))
    )


for _name in ("floor", "ceil", "trunc"):
    _rounding(_name)


def _weak(values: Any) -> Any:
    return tuple(_core.with_weak(each, True) for each in values)


_on_traced(math.modf)(lambda x: _weak(np.modf(_real(x))))
_on_traced(math.frexp)(lambda x: _weak((np.frexp(_real(x))[0], np.frexp(_real(x))[1].astype(int))))
_on_traced(math.gcd)(lambda *x: _core.with_weak(functools.reduce(np.gcd, x, 0), True))
_on_traced(math.prod)(lambda x, start=1: functools.reduce(HOOKS["on_mul"], lists.iterate(x), start))


@_on_traced(math.ldexp)
def _ldexp(x: Any, n: Any) -> Array:
    y = np.ldexp(x := _real(x), n)
    y = failures.required(y, ~_is_infinite(y) | _is_infinite(x), OverflowError(_RANGE))
    return _core.with_weak(y, True)


@_on_traced(math.dist)
def _dist(p: Any, q: Any) -> Array:
    p, q = (_core.astype(conversions.plain(each), float) for each in (p, q))
    if p.shape != q.shape:
        raise ValueError("both points must have the same number of dimensions")
    return calls.callee(math.hypot)(*(p - q))


@_on_traced(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Array:
    a, b = _real(a), _real(b)
    error = ValueError("tolerances must be non-negative")
    failures.check(operators.on_not((rel_tol < 0) | (abs_tol < 0)), error)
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
    is_given = ~np.all(np.isfinite(_core.copy(terms)))
    error = OverflowError("intermediate overflow in fsum")
    exact = np.where(np.isfinite(sums[0]), exact, sums[0])[()]
    return _core.with_weak(failures.required(exact, np.isfinite(exact) | is_given, error), True)


@_on_traced(math.factorial)
def _factorial(n: Array) -> Array:
    n = failures.required(n, n >= 0, ValueError("factorial() not defined for negative values"))
    n = failures.required(n, n <= 20, OverflowError("a factorial beyond 20! does not fit 64 bits"))
    return lists.item([*map(math.factorial, range(21))], n)


def _has_numpy_integers(items: Any) -> bool:
    """`statistics` rounds its results to the type of those."""
    values = [items] if isinstance(items, TracedArray | Picked) else items
    numbers = (lists.presence(each)[1] for each in values if not isinstance(each, Rows))
    kinds = (x.dtype.kind for x in numbers if hasattr(x, "dtype") and not is_python_number(x))
    return any(kind != "f" for kind in kinds)


def _fmean(items: Any) -> Array:
    count = lists.length(items)
    failures.check(count > 0, statistics.StatisticsError("mean requires at least one data point"))
    is_short = type(count) is int and count <= MAX_EXACT
    return HOOKS["on_truediv"](_fsum(items) if is_short else sum_(items), count)


def _mean(items: Any, /) -> Array:
    return NotImplemented if _has_numpy_integers(items) else _fmean(items)


def _spread(lost: int, power: float) -> Func:
    def call(items: Any, /, *centre: Any) -> Array:
        if centre or _has_numpy_integers(items):
            return NotImplemented
        values = [*lists.iterate(items)]
        if len(values) <= lost:
            raise statistics.StatisticsError("variance requires more data points")
        mean = _fmean(values)
        return (sum_([(x - mean) ** 2 for x in values]) / (len(values) - lost)) ** power

    return call


@_on_traced(statistics.median)
def _median(items: Any) -> Array:
    ordered = sorted_(items)
    half = len(ordered) // 2
    return ordered[half] if len(ordered) % 2 else (ordered[half - 1] + ordered[half]) / 2


_on_traced(statistics.mean)(_mean)
_on_traced(statistics.fmean)(lambda x, /, *rest: NotImplemented if rest else _fmean(x))
_on_traced(statistics.variance)(_spread(1, 1))
_on_traced(statistics.pvariance)(_spread(0, 1))
_on_traced(statistics.stdev)(_spread(1, 0.5))
_on_traced(statistics.pstdev)(_spread(0, 0.5))
replaces(np.random.default_rng)(functools.partial(draws.created, np.random.default_rng))
replaces(np.random.seed)(functools.partial(draws.draw, np.random.random.__self__, "seed"))  # type: ignore[attr-defined]
