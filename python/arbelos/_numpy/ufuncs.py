"""Ufuncs with options or methods, and those built from others. Plain calls stay in Rust."""

import functools
import sys
from typing import Any

import numpy as np

from .. import _core
from .._concrete import note_library_call
from .._conversion import constant, store
from .._core import as_traced
from .._types import Array, Dtype, Func
from . import products, reductions
from .memory_order import converted
from .special import SPECIAL
from .table import unsupported

NATIVE = frozenset(_core.ufunc_names())
# The ufuncs that `is_genuine` has accepted. The native module looks here.
GENUINE: set[np.ufunc] = set()


def _real(x: Array) -> Array:
    """`x` in the float type that NumPy's float functions compute it in."""
    return np.copysign(x, x) if as_traced(x).dtype.kind != "f" else as_traced(x)


def _ldexp(x: Array, n: Array) -> Array:
    x, n = _real(as_traced(x)), as_traced(n)
    if n.dtype.kind == "f":
        raise TypeError("the exponent of ldexp must be an integer")
    scaled, left = x.astype(float), n.astype(float)
    # A step down stops 53 bits short, so that only the last step rounds.
    for _ in range(2):
        step = np.where(left > 1023, 1023.0, np.where(left < -1022, -969.0, 0.0))
        scaled, left = scaled * np.exp2(step), left - step
    return (scaled * np.exp2(np.clip(left, -1022, 1023))).astype(x.dtype)


def _scaled_down(x: Array, exponent: Array) -> Array:
    """`x / 2**exponent`. The whole power may overflow, and its halves do not."""
    half = np.floor(exponent / 2)
    root = np.exp2(-half)
    return x * root * np.where(exponent == 2 * half, root, root / 2)


def _frexp(x: Array) -> tuple[Array, Array]:
    x = _real(x)
    size = np.abs(_core.stop_gradient(x).astype(float))
    size = np.where((size > 0) & (size < np.inf), size, 0.5)
    # The nearest power of two is the one just above or just below, however the logarithm rounds.
    nearest = np.rint(np.log2(size))
    exponent = nearest + (size >= np.exp2(nearest))
    return _scaled_down(x.astype(float), exponent).astype(x.dtype), exponent.astype(np.int32)


def _modf(x: Array) -> tuple[Array, Array]:
    x = _real(x)
    whole = np.trunc(x)
    part = np.where(np.isinf(x), 0, x - whole)
    return np.where(np.signbit(x), -(0 - part), part)[()], whole


def _bitwise_count(x: Array) -> Array:
    bits = np.abs(np.invert(np.invert(x)).astype(np.int64))
    for width, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        bits = (bits & mask) + (bits >> width & mask)
    return (bits * 0x0101010101010101 >> 56).astype(np.uint8)


COMPOSED: dict[str, Func] = {
    "bitwise_count": _bitwise_count,
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "divmod": lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)),
    "frexp": _frexp,
    "ldexp": _ldexp,
    "matmul": _core.matmul,
    "matvec": lambda a, x: products.vecdot(a, as_traced(x)[..., None, :]),
    "modf": _modf,
    "vecdot": products.vecdot,
    "vecmat": lambda x, a: products.vecdot(as_traced(x)[..., None, :], np.swapaxes(a, -1, -2)),
    **SPECIAL,
}


def _call(
    ufunc: np.ufunc,
    *inputs: Array,
    out: tuple[Array, ...] = (),
    where: Array = True,
    dtype: Dtype = None,
    casting: Any = "same_kind",
    order: Any = None,
    subok: bool = True,
    **options: Any,
) -> Array:
    name = ufunc.__name__
    if options.keys() - ({"axis"} if name == "vecdot" else set()):
        raise unsupported(f"np.{name} with {', '.join(options)}")
    if dtype is not None and not all(types.endswith("?") or "O" in types for types in ufunc.types):
        inputs = tuple(
            _core.astype(x, dtype)
            if _core.is_weak(x)
            else as_traced(x).astype(dtype, casting=casting)
            for x in inputs
        )
    result = _core.apply(name, inputs) if name in NATIVE else COMPOSED[name](*inputs, **options)
    results = [*result] if ufunc.nout > 1 else [result]
    for k, target in enumerate(out or [None] * ufunc.nout):
        if where is not True:
            old = 0 if target is None else target
            results[k] = np.where(where, results[k], _core.astype(old, results[k].dtype))
        if target is not None:
            results[k] = store(target, results[k], casting)
        elif order not in (None, "K") and results[k].ndim > 1:
            results[k] = converted(results[k], results[k].dtype, order, False)
    return tuple(results) if ufunc.nout > 1 else results[0]


def _outer(ufunc: np.ufunc, a: Array, b: Array, **options: Any) -> Array:
    a, b = _core.copy(a), _core.copy(b)
    return _call(ufunc, a.reshape(a.shape + (1,) * b.ndim), b, **options)


def _at(ufunc: np.ufunc, target: Array, index: Any, *values: Array) -> None:
    if not isinstance(target, _core.TracedArray):
        updated = _core.copy(target)
        _at(ufunc, updated, index, *values)
        target[...] = updated
    elif ufunc is np.add and np.can_cast(as_traced(values[0]).dtype, target.dtype, "same_kind"):
        _core.add_at(target, index, values[0])
    else:
        positions = _core.arange(target.size).reshape(target.shape)[index]
        rows = [_core.broadcast_to(x, positions.shape).reshape(-1) for x in (positions, *values)]

        def update(args: list[Array]) -> list[Array]:
            flat, position, *operands = args
            flat[position] = ufunc(flat[position], *operands)
            return [flat]

        target[...] = _core.scan([target.flatten()], rows, None, update)[0].reshape(target.shape)


def _reduceat(
    ufunc: np.ufunc, x: Array, starts: Array, axis: int = 0, dtype: Dtype = None
) -> Array:
    x, starts = np.moveaxis(as_traced(x), axis, 0), [*constant("the indices of reduceat", starts)]
    if not all(0 <= start < len(x) for start in starts):
        raise IndexError(f"an index of reduceat is out of bounds for size {len(x)}")
    runs = zip(starts, [*starts[1:], len(x)], strict=True)
    parts = [reductions.reduce(ufunc, x[a : max(b, a + 1)], 0, dtype) for a, b in runs]
    return np.stack(parts, axis)


_METHODS: dict[str, Func] = {
    "reduce": reductions.reduce,
    "accumulate": reductions.accumulate,
    "reduceat": _reduceat,
}


def is_genuine(ufunc: np.ufunc) -> bool:
    """Whether a ufunc is NumPy's or SciPy's own, and not another's of the same name."""
    owners = np, np._core.umath, sys.modules.get("scipy.special")  # type: ignore[attr-defined]
    if any(getattr(owner, ufunc.__name__, None) is ufunc for owner in owners):
        GENUINE.add(ufunc)
    return ufunc in GENUINE


def foreign(ufunc: np.ufunc, *inputs: Array) -> Array:
    """A ufunc that has no traced form, as a callback."""
    weak = {"f": float, "i": int}
    operands = [as_traced(each) for each in inputs]
    given = [weak.get(x.dtype.kind, x.dtype) if _core.is_weak(x) else x.dtype for x in operands]
    dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    shape = np.broadcast_shapes(*(x.shape for x in operands))

    def call(arrays: list[Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            results = ufunc(*arrays)
        return [*map(np.asarray, results if ufunc.nout > 1 else [results])]

    operands = [*map(_core.astype, operands, dtypes)]
    outputs = [(shape, dtype) for dtype in dtypes[ufunc.nin :]]
    note_library_call(ufunc.__name__)
    results = _core.callback(ufunc.__name__, operands, outputs, call)
    return tuple(results) if ufunc.nout > 1 else results[0]


def dispatch(ufunc: np.ufunc, method: str, inputs: tuple[Array, ...], **options: Any) -> Array:
    name = ufunc.__name__
    if not is_genuine(ufunc) or name not in NATIVE and name not in COMPOSED:
        if method == "__call__" and not options and not ufunc.signature:
            return foreign(ufunc, *inputs)
        raise unsupported(f"this call of the ufunc {name}")
    if name not in NATIVE and (name not in COMPOSED or method != "__call__"):
        raise unsupported(f"the ufunc {name}" + ("" if method == "__call__" else f".{method}"))
    if method not in _METHODS:
        direct: dict[str, Func] = {"__call__": _call, "outer": _outer, "at": _at}
        return direct[method](ufunc, *inputs, **options)
    out = options.pop("out", ())
    result = _METHODS[method](ufunc, *inputs, **options)
    return functools.reduce(lambda result, target: store(target, result, "unsafe"), out, result)
