"""Polynomials, as coefficients from the highest power down."""

import numpy as np

from .. import _core
from .._concrete import usually
from .._core import as_traced
from .._types import Array
from .creation import vander
from .shapes import at_least
from .table import implements


@implements("polyval")
def polyval(p: Array, x: Array) -> Array:
    x, coefficients = _core.copy(x), as_traced(p.coeffs if isinstance(p, np.poly1d) else p)
    value = np.zeros_like(x)[()]
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


def _aligned(a: Array, b: Array) -> list[Array]:
    both = at_least(1, a), at_least(1, b)
    return [np.pad(p, (max(map(len, both)) - len(p), 0)) for p in both]


implements("polyadd")(lambda a1, a2: np.add(*_aligned(a1, a2)))
implements("polysub")(lambda a1, a2: np.subtract(*_aligned(a1, a2)))


def _trimmed(p: Array) -> Array:
    p, what = (
        at_least(1, p),
        "a leading coefficient in np.polymul is zero, which shortens the result.",
    )
    while len(p) > 1 and not usually(p[0] != 0, what):
        p = p[1:]
    return p


implements("polymul")(lambda a1, a2: np.convolve(_trimmed(a1), _trimmed(a2)))


@implements("polyder")
def polyder(p: Array, m: int = 1) -> Array:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    for _ in range(min(m, len(p))):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements("polyint")
def polyint(p: Array, m: int = 1, k: Array = 0) -> Array:
    constants = at_least(1, k)
    if m < 0 or len(constants) not in (1, *range(m, len(constants) + 1)):
        raise ValueError("polyint needs an order m of 0 or more, and one constant k or m of them")
    for order in range(m):
        p = np.append(as_traced(p) / np.arange(len(p), 0, -1), constants[order % len(constants)])
    return p


@implements("polyfit")
def polyfit(x: Array, y: Array, deg: int, rcond: float | None = None, *, w: Array = None) -> Array:
    x, y = as_traced(x) + 0.0, as_traced(y) + 0.0
    if deg < 0:
        raise ValueError("expected deg >= 0")
    if x.ndim != 1 or y.ndim not in (1, 2) or len(x) != len(y) or not len(x):
        raise TypeError("expected a 1D x with elements, and a 1D or 2D y of the same length")
    powers = vander(x, deg + 1)
    if w is not None:
        powers, y = (powers.T * w).T, (y.T * w).T
    scale = np.linalg.norm(powers, axis=0)
    cut = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    return (np.linalg.lstsq(powers / scale, y, cut)[0].T / scale).T
