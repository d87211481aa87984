"""The traced form of a complex scalar or array."""

import functools
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from .. import _core
from .._core import TracedArray
from .._refusals import needs_value, refusal
from .._types import Array, Dtype, Func

DTYPES = np.dtype(np.complex128), np.dtype(np.complex64)
SCALARS = complex, np.complex128, np.complex64

METHODS = """all any argmax argmin argsort conj cumprod cumsum diagonal dot max mean min prod ravel
    repeat round squeeze std sum swapaxes take trace var""".split()


def unsupported(what: str) -> Exception:
    return refusal(
        f"{what} is not supported on traced complex numbers.\n"
        "Write it with .real and .imag, or with the functions that the manual lists."
    )


class Complex:
    """Two traced arrays of one shape and one float type, which are views and are written together.

    The pair stands for a Python `complex` if its parts stand for Python's floats.
    """

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, real: Array, imag: Array) -> None:
        self._re: Array = real if type(real) is TracedArray else _core.as_traced(real)
        self._im: Array = imag if type(imag) is TracedArray else _core.as_traced(imag)

    real = property(lambda self: self._re)
    imag = property(lambda self: self._im)
    shape = property(lambda self: self._re.shape)
    ndim = property(lambda self: self._re.ndim)
    size = property(lambda self: self._re.size)
    dtype = property(lambda self: np.result_type(self._re.dtype, np.complex64))
    itemsize = property(lambda self: self.dtype.itemsize)
    T = property(np.transpose)
    _is_scalar = property(lambda self: self._re._is_scalar)

    @property
    def python_type(self) -> type:
        if not self._is_scalar:
            return np.ndarray
        return complex if _core.is_weak(self._re) else self.dtype.type

    def map(self, func: Func) -> Any:
        """The result of a function that is linear and has real coefficients."""
        return pair(func(self._re), func(self._im))

    def known(self) -> Any:
        """The value as plain Python would have it, or `None` if it is traced."""
        real, imag = _core.known(self._re), _core.known(self._im)
        if real is None or imag is None:
            return None
        if self.python_type is complex:
            return complex(real.item(), imag.item())
        return pair(real[()], imag[()]) if self._is_scalar else pair(real, imag)

    def traced_part(self) -> Array:
        return self._re if _core.known(self._re) is None else self._im

    def __array__(self, dtype: Dtype = None, copy: bool | None = None) -> Array:
        if (known := self.known()) is None:
            what = "a traced complex value is used where only real or known numbers are supported."
            raise needs_value(what, self.traced_part(), "Pass its .real and .imag, or its abs.")
        array = np.array(known, dtype)
        # NumPy would give the array itself, and a write to this copy would be lost.
        array.flags.writeable = bool(copy)
        return array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from .arithmetic import apply

        return apply(ufunc, method, inputs, options)

    def __array_function__(self, func: Func, types: Any, args: Any, kwargs: Any) -> Any:
        from .functions import dispatch

        return dispatch(func, args, kwargs)

    def __len__(self) -> int:
        return len(self._re)

    def __iter__(self) -> Iterator[Any]:
        return map(pair, self._re, self._im)

    def __getitem__(self, key: Any) -> Any:
        from .._rewrite.complexes import item

        return item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        from .._rewrite.complexes import set_item

        set_item(value, self, key)

    def __bool__(self) -> bool:
        return bool((self._re != 0) | (self._im != 0))

    def __complex__(self) -> complex:
        return complex(self.__array__()[()])

    def __float__(self) -> NoReturn:
        raise unsupported("a conversion to a real number")

    def __repr__(self) -> str:
        return f"Complex({self._re!r}, {self._im!r})"

    def __str__(self) -> str:
        return str(self.__array__()[()])

    def __format__(self, spec: str) -> str:
        return format(self.__array__()[()], spec)

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return functools.partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        raise unsupported(f"ndarray.{name}")

    def conjugate(self) -> Any:
        return pair(self._re if self._is_scalar else _core.copy(self._re), -self._im)

    def copy(self, order: Any = "C") -> Any:
        return self if self._is_scalar else self.map(_core.copy)

    def astype(self, dtype: Dtype, copy: bool = True) -> Any:
        if np.dtype(dtype) not in DTYPES:
            raise unsupported(f"a conversion to {np.dtype(dtype)}")
        if self.dtype == dtype and not copy:
            return self
        return self.map(lambda x: x.astype(np.finfo(dtype).dtype))

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self.map(lambda x: x.reshape(*shape, **options))

    def transpose(self, *axes: Any) -> Any:
        return self.map(lambda x: x.transpose(*axes))

    def flatten(self, order: Any = "C") -> Any:
        return self.map(lambda x: x.flatten(order))

    def item(self, *args: Any) -> Any:
        return self.map(lambda x: x.item(*args))

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.ndim else self.item()

    def fill(self, value: Any) -> None:
        self[...] = value


def _operator(name: str, is_reflected: bool = False, is_in_place: bool = False) -> Func:
    def method(*operands: Any) -> Any:
        from .arithmetic import operate

        return operate(name, operands[::-1] if is_reflected else operands, is_in_place)

    return method


for _name in "add sub mul truediv pow matmul".split():
    setattr(Complex, f"__r{_name}__", _operator(_name, is_reflected=True))
    setattr(Complex, f"__i{_name}__", _operator(_name, is_in_place=True))
for _name in "add sub mul truediv pow matmul eq ne lt le gt ge neg pos abs".split():
    setattr(Complex, f"__{_name}__", _operator(_name))


def pair(real: Any, imag: Any) -> Any:
    """The complex value with these parts. It is Python's or NumPy's own if neither is traced."""
    if isinstance(real, TracedArray) or isinstance(imag, TracedArray):
        made = Complex(real, imag)
        is_known = made._is_scalar and _core.is_constant(made._re) and _core.is_constant(made._im)
        return made.known() if is_known else made
    if type(real) is float and type(imag) is float:
        return complex(real, imag)
    if (array := _core.interleaved(real, imag)) is not None:
        return array
    array = np.empty(np.shape(real), np.result_type(real, imag, np.complex64))
    array.real, array.imag = real, imag
    return array if isinstance(real, np.ndarray) else array[()]


def is_complex(value: Any) -> bool:
    cls = type(value)
    return cls is Complex or cls in SCALARS or cls is np.ndarray and value.dtype in DTYPES


def has_complex(value: Any) -> bool:
    return any(map(has_complex, value)) if isinstance(value, list | tuple) else is_complex(value)


def lifted(value: Any) -> Any:
    """Any numbers as a traced array, or as a pair if they are complex."""
    if isinstance(value, Complex | TracedArray):
        return value
    if type(value) is np.ndarray and is_complex(value):
        return Complex(_core.copy(value.real), _core.copy(value.imag))
    if is_complex(value):
        return Complex(value.real, value.imag)
    if not has_complex(value):
        return _core.as_traced(value)
    items = [*map(lifted, value)]
    kind = part_type(*(x.dtype for x in items))
    real, imag = zip(*(parts(x, kind) for x in items), strict=True)
    return Complex(_core.copy([*real]), _core.copy([*imag]))


def is_weak(value: Any) -> bool:
    """Whether a lifted value stands for one of Python's numbers."""
    return _core.is_weak(value._re if isinstance(value, Complex) else value)


def part_type(*operands: Any) -> Any:
    """The float type of the parts of a complex result of these lifted values or dtypes."""
    dtypes = [
        x if isinstance(x, np.dtype) else x.dtype
        for x in operands
        if isinstance(x, np.dtype) or not is_weak(x)
    ]
    return np.finfo(np.result_type(*dtypes or [float], 1j)).dtype


def parts(value: Any, kind: Any) -> tuple[Array, Array]:
    """The parts of a lifted value in a float type, with NumPy's rules and not Python's."""
    if isinstance(value, Complex):
        return _core.astype(value._re, kind), _core.astype(value._im, kind)
    return _core.astype(value, kind), _core.full(value.shape, kind, 0.0)


def refuse_in(structure: _core.TreeDef, what: str) -> None:
    """Refuses a tree that holds a pair, where its two parts must not pass for two leaves."""
    if any(node[0] is Complex for node in structure._nodes()):
        raise refusal(
            f"{what} must be real, but is complex.\nTake its .real and .imag, or its abs."
        )


class _Memory:
    def __init__(self, real: Any) -> None:
        self.real, dtype = real, np.result_type(real, np.complex64)
        own = {"typestr": dtype.str, "descr": dtype.descr, "strides": real.strides}
        self.__array_interface__ = real.__array_interface__ | own


def exported(real: Any, imag: Any) -> Any:
    """The array with these parts, which is a view if they are those of a complex array."""
    owner = real
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    is_beside = (
        imag.ctypes.data - real.ctypes.data == real.itemsize and real.strides == imag.strides
    )
    if is_beside and is_complex(owner):
        return np.asarray(_Memory(real))
    made = pair(real, imag)
    if not (real.flags.writeable and imag.flags.writeable):
        made.flags.writeable = False
    return made


# Transforms and nested calls then take the two parts as leaves.
_core.register_node(Complex, lambda z: ((z._re, z._im), None), lambda _, both: pair(*both))
