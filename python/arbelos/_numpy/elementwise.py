"""Elementwise functions that are not ufuncs."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._core import as_traced
from .._types import Array
from .table import implements


@implements("where")
def where(condition: Array, x: Array = None, y: Array = None, /) -> Array:
    if x is None and y is None:
        return np.nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    return _core.select(condition, x, y)


@implements("select")
def select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Array = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    if any(as_traced(condition).dtype != bool for condition in condlist):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    result = _core.astype(default, np.result_type(*map(as_traced, [*choicelist, default])))
    for condition, choice in zip(reversed(condlist), reversed(choicelist), strict=True):
        result = _core.select(condition, choice, result)
    return result


@implements("piecewise")
def piecewise(x: Array, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any) -> Array:
    x = as_traced(x)
    is_single = not isinstance(condlist, list | tuple) and np.ndim(condlist) == x.ndim
    conditions = [condlist] if is_single else [*condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(f"expected {len(conditions)} functions or one more, not {len(funclist)}")
    conditions = [np.broadcast_to(_core.astype(each, bool), x.shape) for each in conditions]
    conditions.append(~functools.reduce(np.logical_or, conditions))
    values, result = x.reshape(x.shape or 1), np.zeros_like(x).reshape(x.shape or 1)
    for condition, f in zip(conditions, funclist, strict=False):
        mask = _core.copy(condition).reshape(values.shape)
        result[mask] = f(values[mask], *args, **kwargs) if callable(f) else f
    return result.reshape(x.shape)


@implements("clip")
def clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = _core.copy(a)[()]
    if x.dtype.kind in "iu":
        # A Python integer beyond the type's range clips nothing.
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@implements("round", "around")
def round_(a: Array, decimals: int = 0) -> Array:
    a, decimals = as_traced(a), operator.index(decimals)
    if a.dtype.kind != "f":
        return (
            _core.copy(a)[()]
            if decimals >= 0
            else round_(a.astype(float), decimals).astype(a.dtype)
        )
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


implements("fix")(lambda x: np.trunc(x))
implements("isposinf")(lambda x: np.equal(x, np.inf))
implements("isneginf")(lambda x: np.equal(x, -np.inf))
implements("real_if_close")(lambda a, tol=100: _core.reshape(a, a.shape))
implements("isreal")(lambda x: np.ones_like(x, bool)[()])
implements("iscomplex")(lambda x: np.zeros_like(x, bool)[()])


@implements("sinc")
def sinc(x: Array) -> Array:
    angle = np.pi * _core.copy(x)
    # Near zero the quotient's derivatives cancel, and the series' do not.
    series: Array = 1.0
    for k in range(17, 1, -2):
        series = 1 - series * (angle * angle) / (k * (k - 1))
    is_near = np.abs(_core.stop_gradient(angle)) < 0.5
    return np.where(is_near, series, np.sin(angle) / angle)[()]


@implements("nan_to_num")
def nan_to_num(
    x: Array, copy: bool = True, nan: Array = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    result = _core.copy(x) if copy or x._is_scalar else x
    if x.dtype.kind == "f":
        top = np.finfo(x.dtype).max
        values = nan, top if posinf is None else posinf, -top if neginf is None else neginf
        result[...] = select([np.isnan(x), x == np.inf, x == -np.inf], values, x)
    return result[()]


@implements("isclose")
def isclose(
    a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False
) -> Array:
    a, b = as_traced(a), as_traced(b)
    b = b if b.dtype.kind == "f" else b * 1.0
    close = (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | np.equal(a, b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements("allclose")
def allclose(
    a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False
) -> Array:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@implements("array_equal")
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Array:
    a, b = as_traced(a1), as_traced(a2)
    return a.shape == b.shape and np.all((a == b) | (np.isnan(a) & np.isnan(b) & equal_nan))
