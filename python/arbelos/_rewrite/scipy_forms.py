"""Traced forms of the commonest of SciPy's functions, which so have derivatives and need no Python.

A form gives `NotImplemented` for options that it does not cover, and the call is then a callback.
SciPy is never imported here: a function is found by its public name.
"""

import functools
import inspect
import math
from typing import Any

import numpy as np

from .. import _core
from .._core import TracedArray, as_traced
from .._numpy.special import SPECIAL
from .._types import Array, Func
from ..error import TraceError
from . import calls, conversions, failures, objects
from .state import current

# By the name of a function, its form. That of a method or of an object takes the object first.
FORMS: dict[str, Func] = {}
_OF_OBJECTS: dict[str, Func] = {}

_ROOT_FINDERS = {
    f"scipy.optimize.{name}" for name in "brentq brenth bisect ridder toms748 newton".split()
}


def _real(x: Array) -> Array:
    x = as_traced(x)
    return x if x.dtype.kind == "f" else x.astype(float)


def _double(x: Array) -> Array:
    return as_traced(x).astype(float)


def _scalar(x: Array) -> Array:
    return x[()] if x.ndim == 0 else x


def _ndtr(z: Array) -> Array:
    return _core.apply("ndtr", [z])


def _ndtri(p: Array) -> Array:
    return SPECIAL["ndtri"](p)


_LOG_ROOT = math.log(2 * math.pi) / 2
_NORMAL: dict[str, Func] = {
    "pdf": lambda x, m, s: np.exp(-(((x - m) / s) ** 2) / 2) / math.sqrt(2 * math.pi) / s,
    "logpdf": lambda x, m, s: -(((x - m) / s) ** 2) / 2 - _LOG_ROOT - np.log(s),
    "cdf": lambda x, m, s: _ndtr((x - m) / s),
    "sf": lambda x, m, s: _ndtr((m - x) / s),
    "ppf": lambda p, m, s: m + s * _ndtri(p),
    "isf": lambda p, m, s: m - s * _ndtri(p),
}


def _normal(method: str, x: Array, /, loc: Array = 0.0, scale: Array = 1.0) -> Array:
    x, loc, scale = map(_double, (x, loc, scale))
    return _scalar(np.where(scale > 0, _NORMAL[method](x, loc, scale), np.nan))


def _of_normal(method: str, owner: Any, /, *args: Any, **kwargs: Any) -> Array:
    if hasattr(owner, "dist"):
        # Its own arrays are not guarded.
        if kwargs or len(args) != 1 or any(map(np.ndim, [*owner.args, *owner.kwds.values()])):
            return NotImplemented
        args, kwargs = (*args, *owner.args), owner.kwds
    return _applied(functools.partial(_normal, method), args, kwargs)


_OF_OBJECTS |= {f"scipy.stats.norm.{x}": functools.partial(_of_normal, x) for x in _NORMAL}


def methods(name: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Func]:
    """The traced forms of the methods of what a call has made from traced values."""
    if name != "scipy.stats.norm" or not is_data([*args, *kwargs.values()]):
        return {}
    given, named = [*map(_core.copy, args)], {k: _core.copy(x) for k, x in kwargs.items()}
    return {each: lambda x, each=each: _normal(each, x, *given, **named) for each in _NORMAL}


def _form(name: str) -> Func:
    return functools.partial(FORMS.setdefault, f"scipy.{name}")


def _finite(x: Array, check_finite: bool) -> Array:
    x = _real(x)
    if check_finite:
        failures.check(np.all(np.isfinite(x)), ValueError("array must not contain infs or NaNs"))
    return x


def _is_system(a: Array, b: Array = None) -> bool:
    """Whether there is one square matrix with elements, and a vector or a matrix to match."""
    shape = as_traced(a).shape
    is_square = len(shape) == 2 and shape[0] == shape[1] > 0
    return is_square and (b is None or (b := as_traced(b)).ndim in (1, 2) and len(b) == shape[0])


def _triangle(a: Array, lower: bool) -> Array:
    return np.tril(a) if lower else np.triu(a)


def _mirrored(a: Array, lower: bool) -> Array:
    return _triangle(a, lower) + (np.tril(a, -1) if lower else np.triu(a, 1)).T


def _substituted(a: Array, b: Array, lower: bool) -> Array:
    """Solves with a triangle. Elimination never swaps the rows of an upper one."""
    if lower:
        return _core.copy(_core.solve(np.triu(a[::-1, ::-1]), b[::-1])[::-1])
    return _core.solve(np.triu(a), b)


@_form("linalg.solve")
def _solve(
    a: Array,
    b: Array,
    lower: bool = False,
    *,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    general, symmetric = (None, "gen", "general"), ("sym", "symmetric", "her", "hermitian")
    definite = "pos", "positive definite"
    if not _is_system(a, b) or assume_a not in (*general, *symmetric, *definite):
        return NotImplemented
    a, b = _finite(a, check_finite), _finite(b, check_finite)
    a = a if assume_a in general else _mirrored(a, lower)
    if assume_a in definite:
        return _cho_solve((_core.cholesky(a), True), b, check_finite=False)
    return _core.solve(a.T if transposed else a, b)


@_form("linalg.inv")
def _inv(a: Array, *, check_finite: bool = True) -> Array:
    return _core.inv(_finite(a, check_finite)) if _is_system(a) else NotImplemented


@_form("linalg.det")
def _det(a: Array, *, check_finite: bool = True) -> Array:
    is_covered = _is_system(a) and _real(a).dtype == float
    return np.linalg.det(_finite(a, check_finite)) if is_covered else NotImplemented


@_form("linalg.norm")
def _norm(
    a: Array, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Array:
    return np.linalg.norm(_finite(a, check_finite), ord, axis, keepdims)


@_form("linalg.cholesky")
def _cholesky(a: Array, lower: bool = False, *, check_finite: bool = True) -> Array:
    if not _is_system(a):
        return NotImplemented
    return np.linalg.cholesky(_finite(a, check_finite), upper=not lower)


@_form("linalg.cho_factor")
def _cho_factor(a: Array, lower: bool = False, *, check_finite: bool = True) -> Any:
    if not _is_system(a):
        return NotImplemented
    a = _finite(a, check_finite)
    # The other triangle is left as it was.
    rest = np.triu(a, 1) if lower else np.tril(a, -1)
    return np.linalg.cholesky(a, upper=not lower) + rest, lower


@_form("linalg.cho_solve")
def _cho_solve(c_and_lower: Any, b: Array, *, check_finite: bool = True) -> Array:
    c, lower = c_and_lower
    if not _is_system(c, b):
        return NotImplemented
    c, b = _finite(c, check_finite), _finite(b, check_finite)
    upper = c.T if lower else c
    return _substituted(upper, _substituted(upper.T, b, True), False)


@_form("linalg.solve_triangular")
def _solve_triangular(
    a: Array,
    b: Array,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    check_finite: bool = True,
) -> Array:
    if not _is_system(a, b) or trans not in (0, 1, 2, "N", "T", "C"):
        return NotImplemented
    a, b = _finite(a, check_finite), _finite(b, check_finite)
    a = np.where(np.eye(len(a), dtype=bool), a.dtype.type(1), a) if unit_diagonal else a
    return _substituted(a, b, lower) if trans in (0, "N") else _substituted(a.T, b, not lower)


@_form("linalg.block_diag")
def _block_diag(*arrs: Array) -> Array:
    blocks = [np.atleast_2d(as_traced(each)) for each in arrs]
    if any(each.ndim != 2 for each in blocks):
        return NotImplemented
    ends = np.cumsum([(0, 0), *(each.shape for each in blocks)], 0).tolist()
    whole = _core.copy(np.zeros(ends[-1], np.result_type(*(each.dtype for each in blocks))))
    for block, (top, left), (bottom, right) in zip(blocks, ends, ends[1:], strict=False):
        whole[top:bottom, left:right] = block
    return whole


@_form("integrate.trapezoid")
def _trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    return np.trapezoid(as_traced(y), x, dx, axis)


def _samples(y: Array, x: Array, dx: Array, axis: int) -> tuple[Array, Array] | None:
    """The samples and the steps between them along the last axis, if the two fit."""
    y = np.moveaxis(_real(y), axis, -1)
    if x is None:
        steps = dx * as_traced(np.ones(max(y.shape[-1] - 1, 0), y.dtype))
        return None if np.ndim(dx) else (y, steps)
    x = as_traced(x)
    x = np.moveaxis(x, axis, -1) if x.ndim == y.ndim else x
    return (y, np.diff(x)) if x.shape in (y.shape, y.shape[-1:]) else None


@_form("integrate.cumulative_trapezoid")
def _cumulative_trapezoid(
    y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1, initial: Any = None
) -> Array:
    found = _samples(y, x, dx, axis)
    if found is None or found[0].shape[-1] < 2 or initial not in (None, 0):
        return NotImplemented
    y, steps = found
    sums = np.cumsum(steps * (y[..., 1:] + y[..., :-1]) / 2, -1)
    if initial is not None:
        sums = np.concatenate([np.zeros_like(sums[..., :1]), sums], -1)
    return np.moveaxis(sums, -1, axis)


@_form("integrate.simpson")
def _simpson(y: Array, x: Array = None, *, dx: Array = 1.0, axis: int = -1) -> Array:
    found = _samples(y, x, dx, axis)
    if found is None or found[0].shape[-1] < 3:
        return NotImplemented
    y, steps = found

    def over(top: Array, bottom: Array) -> Array:
        # A repeated point gives its terms no weight.
        return np.where(bottom == 0, 0, top / np.where(bottom == 0, 1, bottom))

    # The parabola through each three points, over both of their steps.
    end = (y.shape[-1] - 1) // 2 * 2
    a, b = steps[..., 0:end:2], steps[..., 1:end:2]
    left, middle, right = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    heights = (
        left * (2 - over(b, a)) + middle * over((a + b) ** 2, a * b) + right * (2 - over(a, b))
    )
    total = np.sum((a + b) / 6 * heights, -1)
    if end < y.shape[-1] - 1:
        # The parabola through the last three points, over the one step that is left.
        a, b = steps[..., -2], steps[..., -1]
        total = total + y[..., -1] * over(b * (2 * b + 3 * a), 6 * (a + b))
        total = total + y[..., -2] * over(b * (b + 3 * a), 6 * a)
        total = total - y[..., -3] * over(b**3, 6 * a * (a + b))
    return _scalar(total)


def _option(owner: Any, name: str) -> Any:
    """A flag of a table. The guards of a library's object cover only its numbers."""
    trace = current()
    if id(owner) in trace.outside.refs:
        return trace.outside.slot(owner, "attribute", name).get()
    return getattr(owner, name)


def _piece(knots: Array, x: Array, side: Any) -> Array:
    """The interval that each point is in. The outermost ones have no ends."""
    if len(knots) == 2:
        return as_traced(np.zeros(x.shape, int))
    return np.searchsorted(as_traced(knots[1:-1]), x, side=side)


def _columns(values: Array, table: Array) -> Array:
    """Gives values at points an axis for each of a table's after its first."""
    return as_traced(values).reshape(values.shape + (1,) * (table.ndim - 1))


def _piecewise(owner: Any, x: Array, nu: int = 0, extrapolate: Any = None) -> Array:
    knots, table = owner.x, owner.c
    if owner.axis or table.dtype != float or knots[0] > knots[-1] or not 0 <= nu < len(table):
        return NotImplemented
    x = _double(x)
    extrapolate = _option(owner, "extrapolate") if extrapolate is None else extrapolate
    if extrapolate == "periodic":
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    piece = _piece(knots, x, "right")
    offset, total = _columns(x - as_traced(knots)[piece], table[0]), None
    for power in range(len(table) - 1, nu - 1, -1):
        term = as_traced(table[-1 - power] * math.perm(power, nu))[piece]
        total = term if total is None else total * offset + term
    is_inside = x == x if extrapolate else (x >= knots[0]) & (x <= knots[-1])
    return np.where(_columns(is_inside, table[0]), total, np.nan)  # type: ignore[arg-type]


for _name in "PPoly CubicSpline CubicHermiteSpline PchipInterpolator Akima1DInterpolator".split():
    _OF_OBJECTS[f"scipy.interpolate.{_name}"] = _piecewise


def _interp1d(owner: Any, x: Array) -> Array:
    knots, table, kind = owner.x, owner.y, getattr(owner, "_kind", None)
    is_plain = table.ndim == 1 and table.dtype == float and np.all(np.isfinite(table))
    if not is_plain or len(knots) < 2 or not np.all(np.diff(knots) > 0):
        return NotImplemented
    x = _double(x)
    if kind == "linear":
        piece, slopes = _piece(knots, x, "left"), np.diff(table) / np.diff(knots)
        offset = x - as_traced(knots)[piece]
        values = as_traced(table)[piece] + as_traced(slopes)[piece] * offset
    elif kind in ("spline", "cubic") and hasattr(owner, "_spline") and owner._spline.k:
        from scipy.interpolate import PPoly

        spline = owner._spline
        pieces = PPoly.from_spline((spline.t, spline.c.ravel(), spline.k))
        values = _piecewise(PPoly(*_distinct(pieces)), x)
    else:
        return NotImplemented
    fill = owner.fill_value
    if isinstance(fill, str):
        return values[None].reshape(x.shape)
    is_below, is_above = x < knots[0], x > knots[-1]
    sides = [(is_below, "below"), (is_above, "above")]
    for is_beyond, side in sides if _option(owner, "bounds_error") else ():
        message = f"A value in x_new is {side} the interpolation range."
        failures.check(~np.any(is_beyond), ValueError(message))
    below, above = fill if isinstance(fill, tuple) else (fill, fill)
    below, above = (np.asarray(each, float).reshape(()) for each in (below, above))
    return np.where(is_below, below, np.where(is_above, above, values))


def _distinct(pieces: Any) -> tuple[Array, Array]:
    """The coefficients and knots of a piecewise polynomial, without its pieces of no length."""
    return pieces.c[:, np.diff(pieces.x) > 0], np.unique(pieces.x)


_OF_OBJECTS["scipy.interpolate.interp1d"] = _interp1d


def is_data(value: Any) -> bool:
    """Whether this is only plain arrays and numbers, of dtypes that can be traced."""

    def is_usual(x: Any) -> bool:
        is_plain = type(x) in (bool, int, float, np.ndarray) or isinstance(x, np.generic)
        return isinstance(x, TracedArray) or is_plain and objects.is_supported(np.asarray(x).dtype)

    return all(map(is_usual, conversions.leaves(value)))


def _applied(form: Func, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        inspect.signature(form).bind(*args, **kwargs)
    except TypeError:
        return NotImplemented
    try:
        return form(*args, **kwargs)
    except TraceError:
        # An option is traced.
        return NotImplemented


def traced(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a call by its traced form, or else `NotImplemented`."""
    options = [x for x in [*args, *kwargs.values()] if x is not None and not isinstance(x, str)]
    if not is_data(options):
        return NotImplemented
    if name in _OF_OBJECTS and not isinstance(func, type):
        return _applied(_OF_OBJECTS[name], (getattr(func, "__self__", func), *args), kwargs)
    return _applied(FORMS[name], args, kwargs) if name in FORMS else NotImplemented


def with_derivative(name: str, root: Any, fixed: Func, args: Any, kwargs: dict[str, Any]) -> Any:
    """The root that SciPy has found, with the derivatives of the implicit function.

    `fixed` finds it again, as a value that has no derivative.
    """
    is_needed = name in _ROOT_FINDERS and current().within("derivative", "solver")
    if not is_needed or not isinstance(root, TracedArray) or root.ndim:
        return root
    from .._solvers.roots import root as polished

    func: Any = args[0] if args else kwargs.get("f", kwargs.get("func"))
    extra = args[3] if len(args) > 3 else kwargs.get("args", ())
    extra = extra if isinstance(extra, tuple) else (extra,)
    start = fixed()
    try:
        near = polished(lambda x: calls.invoke(func, x, *extra), start)
    except TraceError:
        # The function itself has no derivative, which is an error only if one is asked for.
        return root
    return _core.with_weak(start + (near - _core.stop_gradient(near)), _core.is_weak(root))
