"""The methods of a traced array, most of which are NumPy's functions of the same name."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _core, _numpy
from ._complex.functions import as_complex
from ._complex.pair import DTYPES, Complex
from ._concrete import needed
from ._conversion import store, to_numpy
from ._core import TracedArray
from ._numpy.memory_order import converted
from ._refusals import needs_value, refusal
from ._types import Array, Dtype, Func
from .error import TraceError
from .mesh import _attributes, _copying

_FUNCTIONS = """all any argmax argmin argsort choose clip compress cumprod
    cumsum diagonal dot max mean min nonzero prod put ravel repeat round searchsorted squeeze std
    sum swapaxes take trace var"""
# On an object array, NumPy calls these as methods of each element.
_UFUNCS = """arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt cos cosh deg2rad degrees exp
    exp2 expm1 fabs fmod hypot log log10 log1p log2 logical_xor rad2deg radians rint sin sinh sqrt
    tan tanh"""
_IN_PLACE = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"


def _value(x: TracedArray, what: str, advice: str) -> Any:
    known = needed(x)
    if known is None:
        raise needs_value(what, x, advice)
    return known


def _number(x: TracedArray) -> Any:
    advice = "Use NumPy's functions on it, or call the code that needs it through ab.callback."
    return _value(x, "a Python number is needed here, but this value is traced.", advice)


def _packed(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 else args


def _whole(rounding: np.ufunc) -> Func:
    """`math.floor` and its kin, which give a Python integer."""
    return lambda self: _core.with_weak(rounding(self).astype(int), True)


class _Flat:
    """`ndarray.flat`."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Array]:
        return iter(list(self[:]))

    def __getitem__(self, key: Any) -> Array:
        return _core.copy(self.base.reshape(-1)[key])[()]

    def __setitem__(self, key: Any, value: Array) -> None:
        np.put(self.base, _core.arange(len(self))[key], value)


class _Methods:
    __array__ = to_numpy
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real)
    conj = conjugate = lambda self: self
    imag = property(np.imag)
    flat = property(_Flat, lambda x, value: _Flat(x).__setitem__(..., value))
    itemsize = property(lambda x: x.dtype.itemsize)
    nbytes = property(lambda x: x.dtype.itemsize * x.size)

    def __array_function__(self, func: Func, types: Any, args: Any, kwargs: Any) -> Any:
        return NotImplemented if Complex in types else _numpy.dispatch(func, args, kwargs)

    def __bool__(self: Array) -> bool:
        if self.size != 1:
            raise ValueError(
                "The truth value of an array with more than one element, or none, is ambiguous."
                " Use np.where, or ab.cond with a.any() or a.all()."
            )
        what = "this condition is traced, and is tested by code that is not compiled with it."
        advice = "Use np.where, np.maximum, `&`, ab.cond or ab.while_loop."
        return bool(_value(self.astype(bool), what, advice))

    def __float__(self: Array) -> float:
        return float(_number(self))

    def __int__(self: Array) -> int:
        return int(_number(self))

    def __complex__(self: Array) -> complex:
        return complex(_number(self))

    def __index__(self: Array) -> int:
        what = "a Python integer is needed here, but this value is traced."
        advice = "The length of an array or a list cannot depend on traced values."
        return operator.index(_value(self, what, advice))

    def item(self: Array, *args: Any) -> Any:
        if not args and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        index = _packed(args) if args else 0
        element = self[index] if isinstance(index, tuple) else self.reshape(-1)[index]
        known = _core.known(element)
        wide = {"f": float, "b": bool}.get(self.dtype.kind, int)
        return _core.with_weak(element.astype(wide), True) if known is None else known.item()

    def __round__(self: Array, digits: int | None = None) -> Array:
        rounded = np.round(self, digits or 0)
        weak = _core.is_weak(self) or digits is None
        return _core.with_weak(rounded.astype(int) if digits is None else rounded, weak)

    def __divmod__(self: Array, other: Array) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self: Array, other: Array) -> tuple[Array, Array]:
        return other // self, other % self

    def __iter__(self: Array) -> Iterator[Array]:
        if self.ndim == 0:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __reversed__(self: Array) -> Iterator[Array]:
        return map(self.__getitem__, reversed(range(len(self))))

    def __contains__(self: Array, value: Array) -> bool:
        return bool(np.any(self == value))

    __copy__ = _copying.shallow
    __deepcopy__ = _copying.deepcopy
    __reduce__ = _copying.reduce

    def __str__(self: Array) -> str:
        if _core.is_tracing():
            what = "a string is made of this traced value by code that is not compiled with it."
            return str(_value(self, what, "Pass the value itself to print.")[()])
        return _Methods._formulas(self)

    def _formulas(self: Array) -> str:
        try:
            formulas = _core.formulas(self)
        except TraceError:
            formulas = []
        if len(formulas) != self.size:
            return f"<traced {self.dtype} of shape {self.shape}>"
        table = np.array(formulas, object).reshape(self.shape)
        return np.array2string(table, separator=", ", formatter={"all": str})

    def __repr__(self: Array) -> str:
        return f"TracedArray({self._formulas()}, dtype={self.dtype})"

    def __format__(self: Array, spec: str) -> str:
        return format(_number(self)[()], spec) if _core.is_tracing() else str(self)

    __setattr__ = _attributes.assign

    def __getattr__(self: Array, name: str) -> Any:
        if name in _attributes.READERS:
            return _attributes.read(self, name)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        raise _Unsupported(*refusal(f"ndarray.{name} is not supported on a traced array.").args)

    def astype(
        self: Array,
        dtype: Dtype,
        order: Any = None,
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Array:
        if not np.can_cast(self.dtype, np.dtype(dtype), casting):
            raise TypeError(f"Cannot cast {self.dtype} to {np.dtype(dtype)} ({casting!r})")
        if np.dtype(dtype) in DTYPES:
            made = as_complex(self, dtype)
            return made[()] if self._is_scalar else made
        if self._is_scalar:
            return _core.astype(self, dtype)
        return converted(self, np.dtype(dtype), order, copy)

    def copy(self: Array, order: Any = "C") -> Array:
        return np.copy(self, order)

    def reshape(self: Array, *shape: Any, **options: Any) -> Array:
        return np.reshape(self, _packed(shape), **options)

    def transpose(self: Array, *axes: Any) -> Array:
        return np.transpose(self, _packed(axes) if axes else None)

    def flatten(self: Array, order: Any = "C") -> Array:
        return _core.copy(np.ravel(self, order))

    def view(self: Array, *args: Any, **options: Any) -> Array:
        if any(dtype != self.dtype for dtype in (*args, *options.values())):
            raise refusal("a view of another type is not supported on a traced array.")
        return self[...]

    def fill(self: Array, value: Array) -> None:
        self[...] = value

    def sort(self: Array, *args: Any, **options: Any) -> None:
        self[...] = np.sort(self, *args, **options)

    def tolist(self: Array) -> Any:
        if (known := _core.known(self)) is not None:
            return known.tolist()
        return [row.tolist() for row in self] if self.ndim else _core.with_weak(self[()], True)


class _Unsupported(TraceError, AttributeError):
    """`hasattr` must go on working."""


def _in_place(name: str) -> Func:
    operation = getattr(operator, f"__{name}__")

    def method(self: Array, other: Array) -> Array:
        result = operation(self, other)
        return result if self._is_scalar else store(self, result)

    return method


def _forwarded(func: Func) -> Func:
    def method(self: Array, *args: Any, **kwargs: Any) -> Array:
        return func(self, *args, **kwargs)

    method.__name__ = func.__name__
    return method


def install() -> None:
    """Adds the methods to the native class."""
    own = ("__module__", "__dict__", "__weakref__", "__doc__", "__firstlineno__")
    methods = {name: each for name, each in vars(_Methods).items() if name not in own}
    for name in (_FUNCTIONS + " " + _UFUNCS).split():
        methods[name] = _forwarded(getattr(np, name))
    methods["compress"] = lambda self, condition, axis=None: np.compress(condition, self, axis)
    for name in ("floor", "ceil", "trunc"):
        methods[f"__{name}__"] = _whole(getattr(np, name))
    methods |= {f"__i{name}__": _in_place(name) for name in _IN_PLACE.split()}
    for name, method in methods.items():
        setattr(TracedArray, name, method)
