"""NumPy's functions of complex arrays, written with the same functions of real ones."""

import functools
import inspect
from typing import Any

import numpy as np

from .. import _core
from .._masks import Picked
from .._numpy.table import full_name
from .._types import Array, Dtype, Func
from .arithmetic import bilinear
from .pair import DTYPES, Complex, has_complex, lifted, pair, part_type, parts, unsupported

FUNCTIONS: dict[Func, Func] = {}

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
    if isinstance(value, str):
        return value in ("complex", "complex128", "complex64", "D", "F", "c16", "c8")
    if isinstance(value, np.dtype):
        return value in DTYPES
    if isinstance(value, type):
        return value in (complex, np.complex128, np.complex64)
    return has_complex(value._values if isinstance(value, Picked) else value)


def dispatch(func: Func, args: Any, kwargs: dict[str, Any]) -> Any:
    implementation = FUNCTIONS.get(func)
    if implementation is None:
        raise unsupported(full_name(func))
    if args and isinstance(args[0], Picked):
        if func in (np.real, np.imag, np.angle):
            return Picked(func(args[0]._values, *args[1:], **kwargs), args[0]._mask)
        return args[0].__array_function__(func, (), args, kwargs)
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
        is_other = any(map(asks_for_complex, (*args, *kwargs.values())))
        if is_other or len(args) >= count or kwargs.keys() - {*_LINEAR_OPTIONS.split()}:
            raise unsupported(f"this call of {full_name(func)}")
        return lifted(z).map(lambda x: func(x, *args, **kwargs))

    return call


def _together(values: Any) -> tuple[list[Array], list[Array]]:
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
    lambda arr, values, axis=None: pair(*(np.append(*x, axis) for x in _together([arr, values])))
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
    z = lifted(z)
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


def _embedded(a: Any) -> Array:
    """The real matrix that acts on real parts above imaginary parts as `a` does on their sum."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    rows = [a.real, -a.imag], [a.imag, a.real]
    return np.concatenate([np.concatenate(row, -1) for row in rows], -2)


@implements("linalg.solve")
def _solve(a: Any, b: Any) -> Any:
    a, b = as_complex(a), as_complex(b)
    columns = b[:, None] if b.ndim == 1 else b
    both = np.linalg.solve(_embedded(a), np.concatenate([columns.real, columns.imag], -2))
    x = Complex(*np.split(both, 2, -2))
    return (x[..., 0] if b.ndim == 1 else x).copy()


@implements("linalg.inv")
def _inv(a: Any) -> Any:
    a = lifted(a)
    return _solve(a, np.eye(a.shape[-1] if a.ndim else 1, dtype=a.real.dtype))


@implements("linalg.det")
def _det(a: Any) -> Any:
    """Gaussian elimination with partial pivoting."""
    a = as_complex(a)
    if a.ndim != 2 or a.shape[0] != a.shape[1] or not a.size:
        raise unsupported("np.linalg.det of anything but one square matrix")
    product = 1
    while len(a) > 2:
        row = np.argmax(np.abs(a[:, 0]))
        top = a[row].copy()
        rest = _where((_core.arange(len(a)) == row)[:, None], a[0], a)[1:]
        pivot = lifted(top[0])
        product = product * _where(row == 0, pivot, -pivot)
        a = rest[:, 1:] - rest[:, :1] / _where(pivot == 0, 1, pivot) * top[1:]
    return product * (a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0] if len(a) == 2 else a[0, 0])


@implements("linalg.matrix_power")
def _matrix_power(a: Any, n: int) -> Any:
    a = lifted(a)
    columns = np.linalg.matrix_power(_embedded(a), n)[..., : a.shape[-1]]
    return a if n == 1 else Complex(*np.split(columns, 2, -2)).copy()


@implements("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = lifted(x)
    is_matrix = x.ndim == 2 if axis is None else np.size(axis) == 2
    if is_matrix and ord in (2, -2, "nuc"):
        raise unsupported("a norm that needs singular values")
    return np.linalg.norm(np.abs(x), ord, axis, keepdims)
