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
# Beyond this length the points outgrow the cache, and a pass is quicker if it reads fewer streams.
MAX_CACHED, LONG_RADIX = 2**14, 4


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
    found, most = [], RADIX if n <= MAX_CACHED else LONG_RADIX
    for radix in (*range(most, 1, -1), *range(most + 1, MAX_DIRECT)):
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


def _whole(half: Any, n: int) -> Any:
    """The transform of `n` real points, from its first half."""
    return np.concatenate([half, half[..., (n - 1) // 2 : 0 : -1].conjugate()], -1)


def _real_backward(half: Any, n: int, scale: float) -> Any:
    """The inverse of `_real_forward`, times `scale`."""
    # The frequencies that are their own mirror images are taken to be real.
    k = _core.arange(n // 2 + 1)
    half = Complex(half.real, np.where((k == 0) | (2 * k == n), 0, half.imag))
    if n % 2 or n <= 2 * MAX_DIRECT:
        return _backward(_whole(half, n)).real * scale
    own, mirror = half[..., :-1], half[..., :0:-1].conjugate()
    turns = _table(1j * np.exp(2j * np.pi / n * np.arange(n // 2)), half)
    z = _backward((own + mirror + turns * (own - mirror)).map(lambda part: part * scale))
    return np.stack([z.real, z.imag], -1).reshape(*half.shape[:-1], n)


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
    scale = n**-0.5 if norm == "ortho" else 1 / n if (norm == "forward") != is_inverse else 1
    if name == "irfft":
        y = _real_backward(as_complex(_resized(x, n // 2 + 1)), n, scale)
        return np.moveaxis(y, -1, axis).copy()
    if isinstance(x, Complex):
        y = (_backward if is_inverse else _forward)(_resized(x, n))
    else:
        y = _real_forward(_resized(x, n)).copy()
        y = y.conjugate() if is_inverse else y
        # Rounding must not choose between the angles pi and -pi of a negative real number.
        y.imag[..., :: n // 2 if n % 2 == 0 else n] = 0
        y = y if name == "rfft" else _whole(y, n)
    y = y if scale == 1 else y.map(lambda part: part * scale)
    return np.moveaxis(y, -1, axis).copy()


def _hermitian(name: str, x: Any, n: Any, axis: int, norm: str | None) -> Any:
    """`hfft` and `ihfft` are the real transforms the other way round."""
    swapped = {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)
    if name == "hfft":
        return _transform("irfft", np.conj(lifted(x)), n, axis, swapped)
    return _transform("rfft", x, n, axis, swapped).conjugate()


def _of_one_axis(name: str) -> Func:
    transform = _hermitian if "h" in name else _transform

    def call(
        x: Any, n: Any = None, axis: int = -1, norm: str | None = None, *, workers: Any = None
    ) -> Any:
        return transform(name, x, n, axis, norm)

    return call


def _of_axes(name: str, default: Any) -> Func:
    def call(
        x: Any, s: Any = None, axes: Any = default, norm: str | None = None, *, workers: Any = None
    ) -> Any:
        x = lifted(x)
        s, axes = (None if each is None else np.ravel(each).tolist() for each in (s, axes))
        axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
        if s is not None and len(s) != len(axes):
            raise ValueError("Shape and axes have different lengths.")
        # Only the last axis is real. It comes first on the way there, and last on the way back.
        names = [name.replace("r", "")] * (len(axes) - 1) + [name]
        steps = [*zip(names, s or [None] * len(axes), axes, strict=False)]
        for each, n, axis in steps if name == "irfft" else steps[::-1]:
            x = _transform(each, x, x.shape[axis] if n == -1 else n, axis, norm)
        return x

    return call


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


_NAMES = "fft", "ifft", "rfft", "irfft"
# By their names in `numpy.fft` and in `scipy.fft`.
TRANSFORMS: dict[str, Func] = {
    **{name: _of_one_axis(name) for name in (*_NAMES, "hfft", "ihfft")},
    **{name + "2": _of_axes(name, (-2, -1)) for name in _NAMES},
    **{name + "n": _of_axes(name, None) for name in _NAMES},
    "fftshift": _shift(1),
    "ifftshift": _shift(-1),
    "fftfreq": _frequencies(np.fft.fftfreq),
    "rfftfreq": _frequencies(np.fft.rfftfreq),
}
