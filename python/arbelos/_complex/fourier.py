"""Discrete Fourier transforms in plain arithmetic, so that they have derivatives.

A length whose factors are small takes one pass for each. Any other becomes a convolution, as by
Bluestein. Both take O(n log n) operations.
"""

import operator
from typing import Any

import numpy as np

from .. import _core
from .._types import Func
from .arithmetic import bilinear
from .functions import as_complex
from .pair import Complex, lifted, unsupported

# A transform up to this length is one product with a matrix.
MAX_DIRECT = 32
# Each pass of a longer one takes the largest factor up to this, or else a prime below MAX_DIRECT.
RADIX = 8


def _table(values: Any, like: Any) -> Any:
    return lifted(values.astype(np.result_type(like.dtype, np.complex64)))


def _direct(x: Any) -> Any:
    n = x.shape[-1]
    rows = bilinear(np.matmul, x.reshape(-1, n), _table(np.fft.fft(np.eye(n)), x))
    return rows.reshape(x.shape)


def _resized(x: Any, n: int) -> Any:
    missing = n - x.shape[-1]
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)]) if missing > 0 else x[..., :n]


def _radices(n: int) -> list[int] | None:
    """Small factors whose product is `n`, if it has such."""
    found = []
    for radix in (*range(RADIX, 1, -1), *range(RADIX + 1, MAX_DIRECT)):
        while n % radix == 0:
            found.append(radix)
            n //= radix
    return found if n == 1 else None


def _forward(x: Any) -> Any:
    """The transform of the last axis, without scaling."""
    n = x.shape[-1]
    if n <= MAX_DIRECT:
        return _direct(x)
    if radices := _radices(n):
        z = as_complex(x).reshape(x.size // n, n)
        return Complex(*_core.fourier(z.real, z.imag, radices)).reshape(x.shape)
    length = 1 << (2 * n - 2).bit_length()
    chirp = np.exp(-1j * np.pi * (np.arange(n) ** 2 % (2 * n)) / n)
    kernel = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
    spectrum = _forward(_resized(_table(chirp, x) * x, length))
    product = spectrum * _table(np.fft.fft(kernel) / length, x)
    return _backward(product)[..., :n] * _table(chirp, x)


def _real_forward(x: Any) -> Any:
    """The first half of a real transform, from a complex one of the even and the odd points."""
    n = x.shape[-1]
    if n % 2 or n <= 2 * MAX_DIRECT:
        return _forward(x)[..., : n // 2 + 1]
    z = _forward(Complex(x[..., ::2], x[..., 1::2]))
    own, mirror = z[..., 1:], z[..., :0:-1].conjugate()
    turns = _table(-1j * np.exp(-2j * np.pi / n * np.arange(1, n // 2)), x)
    inner = (own + mirror + turns * (own - mirror)).map(lambda part: part / 2)
    even, odd = z.real[..., :1], z.imag[..., :1]
    return np.concatenate([even + odd, inner, even - odd], -1)


def _backward(x: Any) -> Any:
    """Exchanging the parts before and after reverses a transform, and negates no zero."""
    y = _forward(Complex(x.imag, x.real))
    return Complex(y.imag, y.real)


def _transform(name: str, x: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    x = lifted(x)
    if not isinstance(x, Complex):
        x = x.astype(np.float32 if x.dtype == np.float32 else float)
    elif name == "rfft":
        raise unsupported("rfft")
    x = np.moveaxis(x, axis, -1)
    if n is None:
        n = 2 * (x.shape[-1] - 1) if name == "irfft" else x.shape[-1]
    if (n := operator.index(n)) < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    is_inverse = name.startswith("i")
    # These are the frequencies that are their own mirror images.
    ends = slice(0, None, n // 2 if n % 2 == 0 else n)
    if name == "irfft":
        half = as_complex(_resized(x, n // 2 + 1))
        half.imag[..., ends] = 0
        x = np.concatenate([half, half[..., (n - 1) // 2 : 0 : -1].conjugate()], -1)
    transform = _backward if is_inverse else _real_forward if name == "rfft" else _forward
    y = transform(_resized(x, n)).copy()
    if not isinstance(x, Complex):
        # Rounding must not choose between the angles pi and -pi of a negative real number.
        y.imag[..., ends] = 0
    y = y.real if name == "irfft" else y
    if norm == "ortho" or (norm == "forward") != is_inverse:
        scale = n**-0.5 if norm == "ortho" else 1 / n
        y = y.map(lambda part: part * scale) if isinstance(y, Complex) else y * scale
    return np.moveaxis(y, -1, axis).copy()


def _of_one_axis(name: str) -> Func:
    return lambda x, n=None, axis=-1, norm=None: _transform(name, x, n, axis, norm)


def _of_axes(name: str, default: Any) -> Func:
    def call(x: Any, s: Any = None, axes: Any = default, norm: str | None = None) -> Any:
        x = lifted(x)
        axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
        for n, axis in zip([None] * len(axes) if s is None else s, axes, strict=True):
            x = _transform(name, x, None if n == -1 else n, axis, norm)
        return x

    return call


def _rfft2(x: Any, *, norm: str | None = None) -> Any:
    return _transform("fft", _transform("rfft", x, norm=norm), None, -2, norm)


def _irfft2(x: Any, s: Any = (None, None), *, norm: str | None = None) -> Any:
    rows, columns = (None if n == -1 else n for n in s)
    return _transform("irfft", _transform("ifft", x, rows, -2, norm), columns, norm=norm)


def _shift(sign: int) -> Func:
    def call(x: Any, axes: Any = None) -> Any:
        x = lifted(x)
        for axis in range(x.ndim) if axes is None else np.ravel(axes).tolist():
            x = np.roll(x, sign * (x.shape[axis] // 2), axis)
        return x

    return call


def _frequencies(func: Func) -> Func:
    def call(n: Any, d: Any = 1.0) -> Any:
        n = operator.index(n)
        return np.rint(func(n) * n) * (1.0 / (n * d))

    return call


# By their names in `numpy.fft` and in `scipy.fft`.
TRANSFORMS: dict[str, Func] = {
    **{name: _of_one_axis(name) for name in ("fft", "ifft", "rfft", "irfft")},
    **{name + "2": _of_axes(name, (-2, -1)) for name in ("fft", "ifft")},
    **{name + "n": _of_axes(name, None) for name in ("fft", "ifft")},
    "rfft2": _rfft2,
    "irfft2": _irfft2,
    "fftshift": _shift(1),
    "ifftshift": _shift(-1),
    "fftfreq": _frequencies(np.fft.fftfreq),
    "rfftfreq": _frequencies(np.fft.rfftfreq),
}
