"""`order=`, which decides whether a later reshape is a view and so shares writes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._types import Array


def axes_for(order: Any, ndim: int, like: Array = None) -> list[int]:
    """The axes of a new array from the outermost in memory. "K" and "A" follow the array `like`."""
    letter = ("C" if like is None else "K") if order is None else str(order).upper()
    if letter not in ("CF" if like is None else "CFAK") or len(letter) != 1:
        raise ValueError(f"order must be 'C' or 'F', or for a copy 'A' or 'K', not {order!r}")
    axes = [*range(ndim)]
    if letter in "AK" and ndim > 1:
        if isinstance(like, np.ndarray):
            own = sorted(range(like.ndim), key=lambda axis: -abs(like.strides[axis]))
            is_fortran = like.flags.fnc
        else:
            own = _core.memory_order(like)
            is_fortran = _core.is_contiguous(like.T) and not _core.is_contiguous(like)
        if letter == "K" and like.ndim == ndim:
            return own
        letter = "F" if is_fortran and letter == "A" else "C"
    return axes[::-1] if letter == "F" else axes


def made_in(axes: list[int], make: Callable[[list[int]], Array]) -> Array:
    """The array that `make` gives with its axes in this order, seen with them in their places."""
    made = make(axes)
    return made if axes == sorted(axes) else _core.permute(made, np.argsort(axes).tolist())


def _has_order(a: Array, order: Any) -> bool:
    """Whether NumPy would leave an array as it is, if it were asked for this order."""
    letter = str(order).upper()
    return letter not in ("C", "F") or _core.is_contiguous(a.T if letter == "F" else a)


def converted(a: Array, dtype: Any, order: Any, must_copy: bool) -> Array:
    """`a` with this type and order. It is `a` itself if that has them, unless it `must_copy`."""
    if a.dtype == dtype and not must_copy and _has_order(a, order):
        return a

    def make(axes: list[int]) -> Array:
        return _core.copy(
            _core.astype(a if axes == sorted(axes) else _core.permute(a, axes), dtype)
        )

    return made_in(axes_for(order, a.ndim, a), make)
