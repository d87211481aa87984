"""A slice of traced length of a complex array."""

from typing import Any

import numpy as np

from .._complex.pair import Complex, pair
from .._masks import Picked
from .._types import Array
from .array import Sliced


class SlicedPair(Picked):
    """Views of the two parts. It computes as the elements under a mask do."""

    def __init__(self, real: Sliced, imag: Sliced) -> None:
        self._parts = real, imag

    real = property(lambda self: self._parts[0])
    imag = property(lambda self: self._parts[1])
    _mask = property(lambda self: self.real._mask)
    _values = property(lambda self: Complex(self.real._values, self.imag._values))

    def __getitem__(self, key: Any) -> Array:
        return paired(self.real[key], self.imag[key])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.pop("out", [None])[0]
        if not isinstance(out, SlicedPair):
            if isinstance(out, Sliced):
                return out.__array_ufunc__(ufunc, method, *inputs, out=(out,), **options)
            return super().__array_ufunc__(ufunc, method, *inputs, out=(out,), **options)
        result = super().__array_ufunc__(ufunc, method, *inputs, **options)
        out.real[...], out.imag[...] = result.real, result.imag
        return out


def paired(real: Any, imag: Any) -> Any:
    """What a subscript gives of a complex array, from what it gives of each part."""
    if isinstance(real, Sliced):
        return SlicedPair(real, imag)
    if isinstance(real, Picked):
        return Picked(Complex(real._values, imag._values), real._mask)
    return pair(real, imag)
