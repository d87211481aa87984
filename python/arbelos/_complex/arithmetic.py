"""Operators and ufuncs of complex numbers, as formulas of their parts."""

import functools
import math
import sys
from typing import Any

import numpy as np

from .. import _core
from .._conversion import store
from .._masks import Picked
from .._types import Array, Func
from .pair import DTYPES, Complex, is_weak, lifted, pair, part_type, parts, unsupported

Parts = tuple[Array, Array]

# Python and NumPy multiply out whole powers below this.
MAX_MULTIPLIED = 100


def _where(condition: Array, yes: Array, no: Array) -> Array:
    found: Array = np.where(condition, yes, no)
    return found[()]


def multiply(z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    return a * c - b * d, a * d + b * c


def divide(z: Parts, w: Parts) -> Parts:
    """Smith's method, which scales by the divisor's larger part and so squares nothing."""
    (a, b), (c, d) = z, w
    is_wide = np.abs(c) >= np.abs(d)
    large, small = _where(is_wide, c, d), _where(is_wide, d, c)
    u, v = _where(is_wide, a, b), _where(is_wide, b, a)
    ratio = small / _where(large == 0, 1, large)
    scale = _where(large == 0, np.abs(small), large + small * ratio)
    return (u + v * ratio) / scale, _where(is_wide, v - u * ratio, u * ratio - v) / scale


def exp(z: Parts) -> Parts:
    size, angle = np.exp(z[0]), _where((z[0] == -np.inf) & ~np.isfinite(z[1]), 0, z[1])
    # A real number keeps its zero, though its exponential is not finite.
    return size * np.cos(angle), _where((angle == 0) & ~np.isfinite(size), 1, size) * np.sin(angle)


def log(z: Parts) -> Parts:
    return np.log(np.hypot(*z)), np.arctan2(z[1], z[0])


def sqrt(z: Parts) -> Parts:
    """The larger part of the root is a sum, and the smaller follows from it without cancelling."""
    a, b = z
    half = _where(a < 0, -a, a) / 2
    large = _where(np.isinf(b), np.inf, np.sqrt(half + np.hypot(half, b / 2)))
    small = _where(np.isinf(b), b, b / _where(large == 0, 1, 2 * large))
    sign = np.copysign(1, _core.stop_gradient(b))
    return _where(a < 0, sign * small, large), _where(a < 0, sign * large, small)


def _times(size: Array, factor: Array) -> Array:
    """A product that keeps an exact zero of `factor` where `size` has overflowed."""
    return _where((factor == 0) & np.isinf(size), np.sign(size), size) * factor


def sinh(z: Parts) -> Parts:
    return np.sinh(z[0]) * np.cos(z[1]), _times(np.cosh(z[0]), np.sin(z[1]))


def cosh(z: Parts) -> Parts:
    return np.cosh(z[0]) * np.cos(z[1]), _times(np.sinh(z[0]), np.sin(z[1]))


def tanh(z: Parts) -> Parts:
    """Kahan's formula. The real part is limited where the result has long reached 1 or -1."""
    limit = 170 if z[0].dtype == float else 20
    slope, s = np.tan(_where(np.isinf(z[0]), 0, z[1])), np.sinh(np.clip(z[0], -limit, limit))
    secant = 1 + slope * slope
    scale = 1 + secant * s * s
    return secant * np.sqrt(1 + s * s) * s / scale, slope / scale


def _roots_beside(z: Parts) -> tuple[Parts, Parts]:
    return sqrt((1 - z[0], -z[1])), sqrt((1 + z[0], z[1]))


def arcsin(z: Parts) -> Parts:
    """Kahan's formula, as are the next two. The sign of a zero chooses the side of a cut."""
    (a, b), (c, d) = _roots_beside(z)
    return np.arctan2(z[0], a * c - b * d), np.arcsinh(a * d - b * c)


def arccos(z: Parts) -> Parts:
    (a, b), (c, d) = _roots_beside(z)
    return 2 * np.arctan2(a, c), np.arcsinh(c * b - d * a)


def arccosh(z: Parts) -> Parts:
    (a, b), (c, d) = sqrt((z[0] - 1, z[1])), sqrt((z[0] + 1, z[1]))
    return np.arcsinh(a * c + b * d), 2 * np.arctan2(b, c)


def _circular(other: Func) -> Func:
    """`-1j * other(1j * z)`, which turns a hyperbolic function into a circular one, or back."""

    def func(z: Parts) -> Parts:
        a, b = other((-z[1], z[0]))
        return b, -a

    return func


def _one(z: Parts) -> Parts:
    return np.ones_like(z[0])[()], np.zeros_like(z[0])[()]


def _whole_power(z: Parts, n: int) -> Parts:
    factors = []
    for bit in range(abs(n).bit_length()):
        z = multiply(z, z) if bit else z
        factors += [z] * (abs(n) >> bit & 1)
    product = functools.reduce(multiply, factors) if n else _one(z)
    return divide(_one(z), product) if n < 0 else (+product[0], +product[1])


def power(z: Parts, w: Parts) -> Parts:
    known: Any = [_core.known(x) if x.ndim == 0 else None for x in w]
    is_small = known[0] is not None and known[1] == 0 and abs(known[0]) < MAX_MULTIPLIED
    if is_small and known[0] == int(known[0]):
        return _whole_power(z, int(known[0]))
    (a, b), (c, d) = z, w
    is_zero = (a == 0) & (b == 0)
    size, angle = np.hypot(_where(is_zero, 1, a), b), np.arctan2(b, _where(is_zero, 1, a))
    length, phase = np.power(size, c) * np.exp(-d * angle), c * angle + d * np.log(size)
    is_one = (c == 0) & (d == 0)
    # A positive power of zero is zero, and the first power has a slope there.
    slope = ((c == 1) & (d == 0)).astype(a.dtype)
    at_zero = _where(c > 0, slope * a, np.nan), _where(c > 0, slope * b, np.nan)
    return (
        _where(is_zero, _where(is_one, 1, at_zero[0]), length * np.cos(phase)),
        _where(is_zero, _where(is_one, 0, at_zero[1]), length * np.sin(phase)),
    )


def _sign(z: Parts) -> Parts:
    size = np.hypot(*z)
    return z[0] / _where(size == 0, 1, size), z[1] / _where(size == 0, 1, size)


def _ordering(strict: Func, last: Func) -> Func:
    """NumPy orders by the real parts, and then by the imaginary ones."""
    return lambda z, w: (
        strict(z[0], w[0]) & (z[1] == z[1]) & (w[1] == w[1]) | (z[0] == w[0]) & last(z[1], w[1])
    )


# Each gives two parts, or else one real array.
UFUNCS: dict[str, Func] = {
    "add": lambda z, w: (z[0] + w[0], z[1] + w[1]),
    "subtract": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "divide": divide,
    "negative": lambda z: (-z[0], -z[1]),
    "positive": lambda z: (+z[0], +z[1]),
    "conjugate": lambda z: (+z[0], -z[1]),
    "absolute": lambda z: np.hypot(*z),
    "square": lambda z: multiply(z, z),
    "reciprocal": lambda z: divide(_one(z), z),
    "sign": _sign,
    "rint": lambda z: (np.rint(z[0]), np.rint(z[1])),
    "log10": lambda z: tuple(x / math.log(10) for x in log(z)),
    "log2": lambda z: tuple(x / math.log(2) for x in log(z)),
    "sin": _circular(sinh),
    "cos": lambda z: cosh((-z[1], z[0])),
    "tan": _circular(tanh),
    "arcsinh": _circular(arcsin),
    **{func.__name__: func for func in (arcsin, arccos, arccosh)},
    "equal": lambda z, w: (z[0] == w[0]) & (z[1] == w[1]),
    "not_equal": lambda z, w: (z[0] != w[0]) | (z[1] != w[1]),
    "less": _ordering(np.less, np.less),
    "less_equal": _ordering(np.less, np.less_equal),
    "greater": _ordering(np.greater, np.greater),
    "greater_equal": _ordering(np.greater, np.greater_equal),
    "isnan": lambda z: np.isnan(z[0]) | np.isnan(z[1]),
    "isinf": lambda z: np.isinf(z[0]) | np.isinf(z[1]),
    "isfinite": lambda z: np.isfinite(z[0]) & np.isfinite(z[1]),
    **{func.__name__: func for func in (multiply, power, exp, log, sqrt, sinh, cosh, tanh)},
}
_OPERATORS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "matmul": np.matmul, "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal, "neg": np.negative, "pos": np.positive,
    "abs": np.absolute,
}  # fmt: skip


def bilinear(func: Func, z: Any, w: Any) -> Any:
    """A product of lifted values, from the same product of real arrays."""
    if not isinstance(z, Complex):
        return w.map(lambda x: func(z, x)) if isinstance(w, Complex) else func(z, w)
    if not isinstance(w, Complex):
        return z.map(lambda x: func(x, w))
    (a, b), (c, d) = (z.real, z.imag), (w.real, w.imag)
    return pair(func(a, c) - func(b, d), func(a, d) + func(b, c))


def _operands(values: Any) -> list[Parts]:
    kind = part_type(*values)
    return [parts(x, kind) for x in values]


def _own(x: Array) -> Array:
    """A result that shares no memory with an operand."""
    return _core.folded(_core.copy(x)[()] if x.ndim == 0 else _core.copy(x))


def _value(result: Any) -> Any:
    return pair(*map(_own, result)) if isinstance(result, tuple) else _own(result)


def apply(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    """A ufunc of which an operand or the output is complex."""
    name, out = ufunc.__name__, options.pop("out", None)
    out = out[0] if isinstance(out, tuple) else out
    if picked := [x for x in inputs if isinstance(x, Picked)]:
        inputs = [x if isinstance(x, Picked) else lifted(x) for x in inputs]
        return picked[0].__array_ufunc__(ufunc, method, *inputs, **options, out=(out,))
    values = [*map(lifted, inputs)]
    if (dtype := options.get("dtype")) is not None and np.dtype(dtype) in DTYPES:
        values = [x.astype(dtype) for x in values]
        del options["dtype"]
    if method == "outer":
        values[0] = values[0].reshape(values[0].shape + (1,) * values[1].ndim)
    elif method != "__call__" or getattr(np, name, None) is not ufunc:
        raise unsupported(f"the ufunc {name}" + f".{method}" * (method != "__call__"))
    if options or name not in UFUNCS and name != "matmul":
        raise unsupported(f"np.{name}" + f" with {', '.join(options)}" * bool(options))
    if name == "matmul" or not any(isinstance(x, Complex) for x in values):
        result = bilinear(ufunc, *values) if name == "matmul" else ufunc(*values)
    else:
        result = _value(UFUNCS[name](*_operands(values)))
    return result if out is None else store(out, result)


def required(result: Any, holds: Array, error: Exception) -> Any:
    """Parts or a real array, whose use raises unless `holds`."""
    from .._rewrite import failures

    if isinstance(result, tuple):
        return tuple(failures.required(x, holds, error) for x in result)
    return failures.required(result, holds, error)


def weakened(result: Any) -> Any:
    """Parts or a real scalar as one of Python's numbers."""
    if isinstance(result, tuple):
        return pair(*(_core.with_weak(x, True) for x in result))
    return _core.with_weak(result, True)


def _as_python(name: str, values: list[Any]) -> Any:
    """An operator of Python's own `complex`, with its errors."""
    if name in ("lt", "le", "gt", "ge", "matmul"):
        raise TypeError("this operator is not supported between instances of 'complex'")
    z, *rest = _operands(values)
    result = UFUNCS[_OPERATORS[name].__name__](z, *rest)
    is_real = [not isinstance(x, Complex) for x in values]
    if sys.version_info >= (3, 14) and any(is_real):
        # A real operand is no longer given a zero imaginary part.
        (a, b), (c, d) = z, rest[0]
        mixed = {"add": (a + c, d), "sub": (a - c, -d), "mul": (a * c, a * d)}
        if is_real[1]:
            mixed = {"add": (a + c, b), "sub": (a - c, b), "mul": (a * c, b * c)}
            mixed["truediv"] = a / c, b / c
        result = mixed.get(name, result)
    if name == "truediv":
        is_divisor = (rest[0][0] != 0) | (rest[0][1] != 0)
        result = required(result, is_divisor, ZeroDivisionError("complex division by zero"))
    elif name == "pow":
        is_defined = (z[0] != 0) | (z[1] != 0) | ~(rest[0][0] < 0) & (rest[0][1] == 0)
        error = ZeroDivisionError("0.0 to a negative or complex power")
        result = required(result, is_defined, error)
        is_small = ~UFUNCS["isinf"](result)
        result = required(result, is_small, OverflowError("complex exponentiation"))
    elif name == "abs":
        is_small = ~np.isinf(result) | UFUNCS["isinf"](z)
        result = required(result, is_small, OverflowError("absolute value too large"))
    return weakened(result)


def operate(name: str, operands: Any, is_in_place: bool = False) -> Any:
    """One of Python's operators, of which an operand is complex."""
    if name not in _OPERATORS:
        raise TypeError("unsupported operand type for this operator: 'complex'")
    first = operands[0]
    is_written = is_in_place and not getattr(first, "_is_scalar", np.isscalar(first))
    options = {"out": first} if is_written else {}
    if any(isinstance(x, Picked) for x in operands):
        return apply(_OPERATORS[name], "__call__", operands, options)
    values = [*map(lifted, operands)]
    last = values[-1]
    # NumPy's float64 is a `float`, and so a `complex` on its left takes it as one.
    is_float = not isinstance(last, Complex) and last._is_scalar and last.dtype == float
    if is_weak(values[0]) and (is_weak(last) or is_float):
        return _as_python(name, values)
    return apply(_OPERATORS[name], "__call__", values, options)
