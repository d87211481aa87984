"""NumPy's functions of complex arrays, written with the same functions of real ones."""

import functools
import inspect
from typing import Any

import numpy as np

from .. import _core
from .._concrete import called_back
from .._masks import Picked
from .._numpy.table import full_name
from .._types import Array, Dtype, Func
from .arithmetic import bilinear
from .pair import DTYPES, Complex, has_complex, lifted, pair, part_type, parts, unsupported

FUNCTIONS: dict[Func, Func] = {}

_REAL = frozenset({_core.TracedArray, float, int, type(None)})
# These are linear in their first argument, if they are given no more than so many by position.
_LINEAR = {
    1: "atleast_1d atleast_2d fliplr flipud matrix_transpose",
    2: """sum mean cumsum copy ravel transpose squeeze expand_dims flip diag diagflat tril triu tile
        broadcast_to pad polyder""",
    3: "reshape swapaxes moveaxis roll take repeat delete diff round around take_along_axis",
    4: "diagonal trace trapezoid",
}
_LINEAR_OPTIONS = """axis axes keepdims where shape newshape order k n shift offset axis1 axis2 reps
    repeats indices decimals dx x m pad_width source destination"""


def implements(*names: str) -> Func:
    def enter(implementation: Func) -> Func:
        for name in names:
            func = functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), np)  # type: ignore[arg-type,return-value]
            FUNCTIONS[func] = implementation  # type: ignore[index]
        return implementation

    return enter


def asks_for_complex(value: Any) -> bool:
    """Whether an argument is complex numbers, or names a complex type."""
    if type(value) in _REAL:
        return False
    if isinstance(value, str):
        return value in ("complex", "complex128", "complex64", "c16", "c8")
    if isinstance(value, np.dtype):
        return value in DTYPES
    if isinstance(value, type):
        return value in (complex, np.complex128, np.complex64)
    return value.dtype.kind == "c" if isinstance(value, Picked) else has_complex(value)


def dispatch(func: Func, args: Any, kwargs: dict[str, Any]) -> Any:
    if picked := [x for x in args if isinstance(x, Picked)]:
        return picked[0].__array_function__(func, (), args, kwargs)
    implementation = FUNCTIONS.get(func)
    if implementation is None:
        raise unsupported(full_name(func))
    try:
        inspect.signature(implementation).bind(*args, **kwargs)
    except TypeError as mismatch:
        raise unsupported(f"this call of {full_name(func)} ({mismatch})") from None
    return implementation(*args, **kwargs)


def as_complex(value: Any, dtype: Dtype = None) -> Any:
    """Any numbers as a new complex array."""
    value = lifted(value)
    kind = part_type(value) if dtype is None else np.finfo(dtype).dtype
    return Complex(*map(_core.copy, parts(value, kind)))


def _linear(func: Func, count: int) -> Func:
    def call(z: Any, *args: Any, **kwargs: Any) -> Any:
        if func is np.pad and [*args[1:], kwargs.get("mode")] in (["constant", None], ["constant"]):
            args, kwargs = args[:1], {k: x for k, x in kwargs.items() if k != "mode"}
        is_other = any(map(asks_for_complex, (*args, *kwargs.values())))
        if is_other or len(args) >= count or kwargs.keys() - {*_LINEAR_OPTIONS.split()}:
            raise unsupported(f"this call of {full_name(func)}")
        return lifted(z).map(lambda x: func(x, *args, **kwargs))

    return call


def _together(values: Any) -> tuple[Any, Any]:
    """The real parts and the imaginary parts of some values, in one type."""
    values = [*map(lifted, values)]
    kind = part_type(*values)
    real, imag = zip(*(parts(x, kind) for x in values), strict=True)
    return [*real], [*imag]


def _joining(func: Func) -> Func:
    def call(arrays: Any, axis: Any = ...) -> Any:
        return pair(*(func(x, *[axis] * (axis is not ...)) for x in _together(arrays)))

    return call


def _product(func: Func) -> Func:
    def call(z: Any, w: Any, mode: Any = None, **options: Any) -> Any:
        if "out" in options or not isinstance(mode, str | int | tuple | None):
            raise unsupported(f"this call of {full_name(func)}")
        rest = [mode] * (mode is not None)
        return bilinear(lambda a, b: func(a, b, *rest, **options), lifted(z), lifted(w))

    return call


def _numpys(name: str) -> Any:
    return getattr(np, name, None)


for _count, _names in _LINEAR.items():
    FUNCTIONS |= {f: _linear(f, _count) for f in map(_numpys, _names.split()) if f}
for _func in map(_numpys, "concatenate stack hstack vstack dstack column_stack".split()):
    FUNCTIONS[_func] = _joining(_func)
for _func in map(_numpys, "dot inner outer kron convolve tensordot cross polymul".split()):
    FUNCTIONS[_func] = _product(_func)


def _is_nonzero(z: Any) -> Array:
    return lifted(z) != 0


implements("real")(lambda val: lifted(val).real)
implements("imag")(lambda val: lifted(val).imag)
implements("shape")(lambda a: lifted(a).shape)
implements("ndim")(lambda a: lifted(a).ndim)
implements("size")(lambda a, axis=None: np.size(lifted(a).real, axis))
implements("iscomplexobj")(lambda x: True)
implements("isrealobj")(lambda x: False)
implements("iscomplex")(lambda x: np.not_equal(lifted(x).imag, 0))
implements("isreal")(lambda x: np.equal(lifted(x).imag, 0))
implements("any")(lambda a, axis=None: np.any(_is_nonzero(a), axis))
implements("all")(lambda a, axis=None: np.all(_is_nonzero(a), axis))
implements("count_nonzero")(lambda a, axis=None: np.count_nonzero(_is_nonzero(a), axis))
implements("vdot")(lambda a, b: np.dot(np.conj(np.ravel(lifted(a))), np.ravel(lifted(b))))
implements("append")(
    lambda arr, values, axis=None: pair(
        *(np.append(a, b, axis) for a, b in _together([arr, values]))
    )
)
implements("polyadd")(lambda a1, a2: pair(*(np.polyadd(*x) for x in _together([a1, a2]))))
implements("polysub")(lambda a1, a2: pair(*(np.polysub(*x) for x in _together([a1, a2]))))


@implements("result_type")
def _result_type(*values: Any) -> Any:
    def example(x: Any) -> Any:
        if not isinstance(x, Complex | _core.TracedArray):
            return x
        return x.dtype.type(0).item() if _core.is_weak(x.real) else x.dtype

    return np.result_type(*map(example, values))


@implements("angle")
def angle(z: Any, deg: bool = False) -> Array:
    z = z if isinstance(z, Picked) else lifted(z)
    found = np.arctan2(z.imag, z.real)
    return found * (180 / np.pi) if deg else found


@implements("where")
def _where(condition: Any, x: Any, y: Any) -> Any:
    holds = _is_nonzero(condition) if has_complex(condition) else condition
    if not has_complex([x, y]):
        return np.where(holds, x, y)
    return pair(*(np.where(holds, *both) for both in _together([x, y])))


def _check_complex(dtype: Dtype) -> None:
    if dtype is not None and np.dtype(dtype) not in DTYPES:
        raise unsupported(f"a conversion to {np.dtype(dtype)}")


@implements("array")
def _array(object: Any, dtype: Dtype = None, *, ndmin: int = 0) -> Any:
    _check_complex(dtype)
    made = as_complex(object, dtype)
    return made.reshape((1,) * (ndmin - made.ndim) + made.shape) if ndmin else made


@implements("asarray", "asanyarray")
def asarray(a: Any, dtype: Dtype = None) -> Any:
    is_ready = isinstance(a, Complex) and not a._is_scalar and (dtype is None or a.dtype == dtype)
    return a if is_ready else _array(a, dtype)


@implements("full")
def _full(shape: Any, fill_value: Any, dtype: Dtype = None) -> Any:
    _check_complex(dtype)
    return as_complex(fill_value, dtype).map(lambda x: _core.copy(np.full(shape, x, like=x)))


@implements("full_like")
def _full_like(a: Any, fill_value: Any, dtype: Dtype = None, *, shape: Any = None) -> Any:
    a = lifted(a)
    dtype, shape = (
        np.dtype(a.dtype if dtype is None else dtype),
        a.shape if shape is None else shape,
    )
    if dtype in DTYPES or has_complex(fill_value):
        return _full(shape, fill_value, dtype)
    return np.full(shape, fill_value, dtype, like=a.real)


for _name, _fill in (("zeros", 0), ("empty", 0), ("ones", 1)):
    implements(_name)(lambda shape, dtype, *, _x=_fill: _full(shape, _x, dtype))
    implements(_name + "_like")(
        lambda a, dtype=None, *, shape=None, _x=_fill: _full_like(a, _x, dtype, shape=shape)
    )


@implements("prod")
def _prod(a: Any, axis: int | None = None, *, where: Any = True) -> Any:
    a = lifted(a) if where is True else _where(where, a, 1)
    rows = np.ravel(a) if axis is None else np.moveaxis(a, axis, 0)
    if not len(rows):
        return _full(rows.shape[1:], 1, a.dtype)[()]
    while len(rows) > 1:
        half = len(rows) // 2
        rows = FUNCTIONS[np.concatenate]([rows[:half] * rows[half : 2 * half], rows[2 * half :]])
    return rows.copy()[0]


@implements("cumprod")
def _cumprod(a: Any, axis: int | None = None) -> Any:
    rows = np.ravel(lifted(a)) if axis is None else np.moveaxis(lifted(a), axis, 0)
    for step in (2**k for k in range(max(len(rows) - 1, 0).bit_length())):
        rows = FUNCTIONS[np.concatenate]([rows[:step], rows[step:] * rows[:-step]])
    return np.moveaxis(rows, 0, axis or 0).copy()


@implements("var")
def _var(a: Any, axis: Any = None, **options: Any) -> Array:
    if options.keys() - {"ddof", "keepdims", "where"}:
        raise unsupported("this call of np.var or np.std")
    return np.var(lifted(a).real, axis, **options) + np.var(lifted(a).imag, axis, **options)


implements("std")(lambda a, axis=None, **options: np.sqrt(_var(a, axis, **options)))


@implements("polyval")
def polyval(p: Any, x: Any) -> Any:
    x, coefficients = lifted(x), lifted(p.coeffs if isinstance(p, np.poly1d) else p)
    value = np.zeros_like(x)[()]
    for coefficient in coefficients:
        value = np.add(np.multiply(lifted(value), x), lifted(coefficient))
    return value


@implements("isclose")
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Array:
    a, b = as_complex(a), as_complex(b)
    return (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | (a == b)


implements("allclose")(
    lambda a, b, rtol=1e-5, atol=1e-8: _core.with_weak(np.all(_isclose(a, b, rtol, atol)), True)
)


@implements("argsort")
def _argsort(a: Any) -> Array:
    """NumPy orders by the real parts and then by the imaginary ones, and puts any NaN last."""
    a = lifted(a)
    if a.ndim != 1:
        raise unsupported("sorting anything but a vector")
    return np.lexsort((a.imag, a.real, np.isnan(a.imag), np.isnan(a.real)))


def _extreme(end: int) -> Func:
    def position(a: Any) -> Array:
        flat = np.ravel(lifted(a))
        is_nan = np.isnan(flat)
        return np.argmax(np.where(np.any(is_nan), is_nan, flat == flat[_argsort(flat)[end]]))

    return position


implements("sort")(lambda a: lifted(a)[_argsort(a)])
implements("argmin")(_extreme(0))
implements("argmax")(_extreme(-1))
implements("min", "amin")(lambda a: np.ravel(lifted(a))[_extreme(0)(a)])
implements("max", "amax")(lambda a: np.ravel(lifted(a))[_extreme(-1)(a)])
implements("nan_to_num")(lambda x: lifted(x).map(np.nan_to_num))
implements("correlate")(
    lambda a, v, mode="valid": bilinear(
        lambda x, y: np.correlate(x, y, mode), lifted(a), np.conj(lifted(v))
    )
)


def _splitting(func: Func) -> Func:
    def call(ary: Any, *args: Any, **kwargs: Any) -> Any:
        z = lifted(ary)
        return [*map(pair, *(func(x, *args, **kwargs) for x in (z.real, z.imag)))]

    return call


for _func in (np.split, np.array_split, np.hsplit, np.vsplit):
    FUNCTIONS[_func] = _splitting(_func)


@implements("block")
def _block(arrays: Any) -> Any:
    def blocks(value: Any) -> list[Any]:
        return [x for each in value for x in blocks(each)] if type(value) is list else [value]

    def refilled(value: Any, rest: Any) -> Any:
        return [refilled(each, rest) for each in value] if type(value) is list else next(rest)

    return pair(*(np.block(refilled(arrays, iter(x))) for x in _together(blocks(arrays))))


@implements("einsum")
def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    values = [*map(lifted, operands)]
    k = next((k for k, x in enumerate(values) if isinstance(x, Complex)), None)
    if k is None:
        return np.einsum(subscripts, *values)
    real, imag = (
        _einsum(subscripts, *values[:k], x, *values[k + 1 :])
        for x in (values[k].real, values[k].imag)
    )
    if not isinstance(real, Complex):
        return pair(real, imag)
    return pair(real.real - imag.imag, real.imag + imag.real)


@implements("linspace")
def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Dtype = None
) -> Any:
    _check_complex(dtype)
    made = pair(*(np.linspace(a, b, num, endpoint) for a, b in _together([start, stop])))
    return as_complex(made, dtype)


@implements("interp")
def _interp(x: Any, xp: Any, fp: Any) -> Any:
    return lifted(fp).map(lambda part: np.interp(_core.as_traced(x), _core.as_traced(xp), part))


@implements("average")
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if has_complex(weights):
        raise unsupported("np.average with complex weights")
    return lifted(a).map(lambda part: np.average(part, axis, weights))


@implements("vander")
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = lifted(x)
    powers = [x**k for k in range(len(x) if N is None else N)]
    return np.stack(powers if increasing else powers[::-1], -1)


def poly(roots: Any) -> Any:
    """The coefficients of the monic polynomial with these roots."""
    if roots.ndim != 1 or not len(roots):
        raise unsupported("np.poly of anything but a vector")
    found = np.ones_like(roots, shape=1)
    for root in roots:
        found = np.pad(found, (0, 1)) - np.pad(found, (1, 0)) * root
    return found


implements("histogram")(functools.partial(called_back, np.histogram))
