"""The ufuncs of `scipy.special` that are built from others."""

import math

import numpy as np

from .. import _core
from .._types import Array, Func


def _native(name: str, *operands: Array) -> Array:
    return _core.apply(name, operands)


def _gammasgn(x: Array) -> Array:
    sign = np.where(x > 0, 1.0, np.where(x == 0, np.copysign(1.0, x), 1 - 2 * (np.floor(x) % 2)))
    return np.where((x < 0) & (x == np.floor(x)), np.nan, sign)


def _gamma(x: Array) -> Array:
    fixed = _core.stop_gradient(x)
    value = _gammasgn(fixed) * np.exp(_native("gammaln", x))
    # Small factorials are exact. The correction has no derivative.
    is_factorial = (fixed == np.floor(fixed)) & (fixed > 0) & (fixed < 16)
    rough = _core.stop_gradient(value)
    return value + np.where(is_factorial, np.rint(rough) - rough, 0)


def _exprel(x: Array) -> Array:
    # Near zero the quotient's derivatives cancel, and the series' do not.
    series: Array = 1.0
    for k in range(13, 1, -1):
        series = 1 + series * x / k
    is_near = np.abs(_core.stop_gradient(x)) < 0.2
    return np.where(is_near, series, np.where(x == np.inf, x, np.expm1(x) / x))


def _inverse_erf(y: Array, lower: Array, upper: Array) -> Array:
    """Where erf is `y`. The caller has `lower = 1 + y` and `upper = 1 - y` without cancellation."""
    sign: Array = np.where(y < 0, -1.0, 1.0)
    tail: Array = np.where(y < 0, lower, upper)
    # Abramowitz and Stegun 26.2.23 is good to four digits, and each of Halley's steps triples them.
    t = np.sqrt(2 * (math.log(2) - np.log(tail)))
    top, bottom = [0.010328, 0.802853, 2.515517], [0.001308, 0.189269, 1.432788, 1]
    guess = (t - np.polyval(top, t) / np.polyval(bottom, t)) / math.sqrt(2)
    x = _core.stop_gradient(np.where(tail > 0.95, 0.886 * sign * y, guess))
    for _ in range(2):
        excess = np.where(tail < 0.5, tail - _native("erfc", x), _native("erf", x) - sign * y)
        root = np.exp(x * x / 2)
        step = excess * root * root * (math.sqrt(math.pi) / 2)
        x = x - step / (1 + x * step)
    return sign * np.where(tail == 0, np.inf, x)


def _xlog1py(x: Array, y: Array) -> Array:
    log = np.log1p(y)
    return np.where((x == 0) & (y == y) & ~np.isfinite(log), 0, x * log)


def _huber(delta: Array, r: Array) -> Array:
    loss = np.where(np.abs(r) <= delta, r * r / 2, delta * (np.abs(r) - delta / 2))
    return np.where(delta < 0, np.inf, loss)


def _in_double(formula: Func) -> Func:
    """Computes in float64, and returns float32 if the operands are."""

    def ufunc(*operands: Array) -> Array:
        common = np.result_type(*map(_core.as_traced, operands))
        value = formula(*(_core.astype(x, float) for x in operands))
        return _core.astype(value, common if common.kind == "f" else float)

    return ufunc


_FORMULAS: dict[str, Func] = {
    "entr": lambda x: np.where(x < 0, -np.inf, -_native("xlogy", x, x)),
    "erfcinv": lambda q: _inverse_erf(1 - q, 2 - q, q),
    "erfinv": lambda y: _inverse_erf(y, 1 + y, 1 - y),
    "exp10": lambda x: 10.0**x,
    "exprel": _exprel,
    "gamma": _gamma,
    "gammasgn": _gammasgn,
    "huber": _huber,
    "ndtri": lambda p: math.sqrt(2) * _inverse_erf(2 * p - 1, 2 * p, 2 - 2 * p),
    "xlog1py": _xlog1py,
}

SPECIAL = {name: _in_double(formula) for name, formula in _FORMULAS.items()}
