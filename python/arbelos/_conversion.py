"""Between traced arrays and whatever else holds numbers. The common cases are met in Rust."""

import numbers as abstract
import sys
from typing import Any

import numpy as np

from . import _core
from ._complex.pair import Complex, is_complex
from ._concrete import needed
from ._core import TracedArray
from ._masks import Picked
from ._refusals import SPARSE, needs_value, refusal
from ._types import Array, Dtype
from .error import LimitError

# The most elements of a traced array that NumPy may take apart into an object array.
MAX_OBJECTS = 100_000


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def is_numbers(value: Any) -> bool:
    """Whether a leaf of a tree is an array or a number. Complex ones are left to the guards."""
    is_array = hasattr(type(value), "__array__") and not is_complex(value)
    return is_array or isinstance(value, int | float)


def is_aloof(value: Any) -> bool:
    """Whether an operator of a traced array should leave the work to this other operand."""
    if getattr(type(value), "__array_ufunc__", True) is None or isinstance(value, Picked | Complex):
        return True
    is_array = isinstance(value, list | tuple | range | abstract.Number) or is_sparse(value)
    return not (is_array or is_numbers(value))


def has_traced(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(has_traced, value.flat))
    if isinstance(value, list | tuple):
        return any(map(has_traced, value))
    return isinstance(value, TracedArray)


def refuse_labelled(value: Any) -> None:
    """Refuses the objects of pandas and its kin, whose arithmetic aligns elements by label."""
    package = type(value).__module__.partition(".")[0]
    if package in ("pandas", "xarray") and not isinstance(value, type):
        raise refusal(
            f"a {type(value).__name__} of {package} aligns its elements by label, which cannot be"
            " traced.\nPass its .to_numpy()."
        )


def numbers(value: Any) -> Array:
    """`value` as a traced array, or else as a plain NumPy array of numbers."""
    if isinstance(value, TracedArray):
        return value
    if is_sparse(value):
        raise refusal(SPARSE)
    if isinstance(value, Picked):
        value._refuse()
    refuse_labelled(value)
    if isinstance(value, np.matrix) or hasattr(value, "_mask") or hasattr(value, "units"):
        raise refusal(
            f"a {type(value).__name__} has its own arithmetic, which cannot be traced.\n"
            "Convert it with np.asarray."
        )
    if isinstance(value, np.ndarray) and value.dtype == object:
        items = [*value.flat]
        # Each element is taken as one number, and never as a further axis.
        if all(isinstance(item, TracedArray | abstract.Number | np.bool_) for item in items):
            flat = numbers(items)
            if flat.size == value.size:
                return flat.reshape(value.shape)
    elif has_traced(value):
        parts = [_core.as_traced(part) for part in value]
        if any(part.shape != parts[0].shape for part in parts):
            shapes = [part.shape for part in parts]
            raise ValueError(f"a list with the inhomogeneous shapes {shapes} is not an array")
        return _core.concatenate([part[None] for part in parts], 0)
    elif (array := np.asarray(value)).dtype.kind in "biufc":
        return array
    raise refusal(f"expected numbers, not this {type(value).__name__}: {value!r:.80}")


def positions(index: Any) -> Array:
    """One entry of a subscript, as an integer or an array."""
    if hasattr(type(index), "__index__") and not isinstance(index, np.ndarray | bool | np.bool_):
        return int(index.__index__())
    if has_traced(index):
        return numbers(index)
    array = np.asarray(index)
    if array.dtype.kind in "iu" or (array.size == 0 and not isinstance(index, np.ndarray)):
        return array.astype(np.int64)
    if array.dtype != bool:
        raise IndexError("only integers, slices, ..., None and integer or boolean arrays can index")
    return array


def constant(what: str, value: Array) -> Any:
    """An argument of a NumPy function that must be known when compiling."""
    if not has_traced(value):
        return value
    value = numbers(value)
    known = needed(_core.as_traced(value))
    if known is None:
        raise needs_value(f"{what} must be known when compiling, but is traced.", value, "")
    return known


def to_numpy(x: TracedArray, dtype: Dtype = None, copy: bool | None = None) -> Array:
    """What `np.asarray` makes of a traced array: an object array of traced scalars."""
    known = _core.known(x)
    is_typed = dtype is not None and np.dtype(dtype) != object
    if known is not None:
        array = known.astype(dtype) if is_typed else known
    elif is_typed:
        raise needs_value(
            "a traced value is stored in, or converted to, a plain NumPy array.",
            x,
            "Make the array inside the compiled function, or with like=, as in np.zeros(3,"
            " like=x).",
        )
    else:
        if x.size > MAX_OBJECTS:
            raise LimitError(f"NumPy would take {x.size} traced values apart one by one.")
        array = np.empty(x.shape, object)
        for index in np.ndindex(x.shape):
            array[index] = x[index]
    # NumPy would give the array itself, and a write to this copy would be lost.
    array.flags.writeable = bool(copy)
    return array


def store(target: Array, value: Array, casting: Any = "same_kind") -> Array:
    """Writes a result into an `out=` argument."""
    if np.broadcast_shapes(np.shape(value), target.shape) != target.shape:
        raise ValueError(
            f"a result of shape {value.shape} does not fit an output of {target.shape}"
        )
    if not np.can_cast(value.dtype, target.dtype, casting):
        raise TypeError(f"Cannot cast output from {value.dtype} to {target.dtype} ({casting!r})")
    target[...] = value
    return target
