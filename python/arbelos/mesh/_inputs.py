"""What users hand to a scene, as arrays of the types that it takes."""

import operator
from typing import Any

import numpy as np

from .._core import DeviceArray, TracedArray, is_on_device
from .._types import Array
from ..error import ShapeDtypeError


def _array(value: Array, what: str, kinds: str, expected: str) -> Array:
    if isinstance(value, TracedArray):
        raise TypeError(f"{what} needs numbers, not an attribute. Use its .value or .compute().")
    if np.ma.is_masked(value):
        raise TypeError(f"{what} has masked entries. Fill them first.")
    array = np.asarray(DeviceArray(value) if is_on_device(value) else value)
    if array.dtype.kind not in kinds and array.size:
        raise TypeError(f"{what} must hold {expected}, not {array.dtype}")
    return array


def floats(value: Array, what: str) -> Array:
    return _array(value, what, "fiub", "real numbers").astype(float, copy=False)


def data(value: Array, what: str) -> Array:
    """NumPy's integers stay integers. Python's are floats, as in a stiffness written `1000`."""
    array = _array(value, what, "fiub", "real numbers")
    if array.dtype.kind == "b":
        return array
    if array.dtype.kind in "iu" and (
        isinstance(value, np.ndarray | np.generic) or is_on_device(value)
    ):
        return integers(array, what)
    return array.astype(float, copy=False)


def integers(value: Array, what: str) -> Array:
    array = _array(value, what, "iu", "integers")
    if array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.int64).max:
        raise OverflowError(f"{what} has an integer that is too large for int64")
    return array.astype(np.int64, copy=False)


def rows(indices: Array, offsets: Array) -> tuple[Array, Array]:
    if offsets is not None:
        offsets = integers(offsets, "offsets")
        if offsets.ndim != 1:
            raise ShapeDtypeError(f"offsets have one axis, not the shape {offsets.shape}")
    return integers(indices, "indices"), offsets


def mask(value: Array) -> Array:
    if value is None:
        return None
    own = _array(value, "a mask in `fixed`", "b", "booleans").astype(bool)
    own.flags.writeable = False
    return own


def vectors(values: Any, what: str) -> list[Array]:
    return [floats(each, what) for each in listed(values, what)]


def count(value: Any, what: str) -> int:
    number = operator.index(value)
    if number < 0:
        raise ValueError(f"{what} cannot be negative, but is {number}")
    return min(number, 2**62)


def listed(values: Any, what: str) -> list[Any]:
    """An array is refused, since its rows would be taken for the entries."""
    if isinstance(values, TracedArray | np.ndarray):
        raise TypeError(f"{what} must be a list, even of one entry")
    return list(values)
