"""`x[mask]` under a traced mask, which can be computed with and assigned back under that mask."""

from typing import Any, NoReturn

import numpy as np

from . import _core
from ._refusals import refusal
from ._types import Array

_SIZED_BY_VALUES = (
    "a traced mask would give an array whose length depends on values.\n"
    "Use np.where(mask, a, b) or np.sum(x, where=mask), or assign it back under the same mask."
)


class Picked(np.lib.mixins.NDArrayOperatorsMixin):
    """The elements under a mask, held with all the others so that the shape is known."""

    def __init__(self, values: Array, mask: Array, error: Exception) -> None:
        self._values, self._mask = values, mask
        # Made where the mask was applied, which is the line to change.
        self._error = error

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    def spread(self, mask: Array, ndim: int) -> Array:
        """All the values, for use under `mask` in an array of `ndim` axes."""
        if self._values.ndim != ndim or not _core.is_same(self._mask, mask):
            self._refuse()
        return self._values

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        def spread(x: Any) -> Array:
            if isinstance(x, Picked):
                return x.spread(self._mask, self._values.ndim)
            return x if np.ndim(x) <= self._values.ndim - self._mask.ndim else self._refuse()

        out = options.pop("out", [None])[0]
        is_plain = method == "__call__" and ufunc.nout == 1 and not (ufunc.signature or options)
        if not is_plain or not isinstance(out, Picked | None):
            self._refuse()
        values = ufunc(*map(spread, inputs), out=None if out is None else spread(out))
        return Picked(values, self._mask, self._error) if out is None else out

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self._error

    __array__ = __array_function__ = __bool__ = __float__ = _refuse
    __getitem__ = __setitem__ = __iter__ = __len__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        self._refuse()


def _under(x: Array, key: Any) -> tuple[Array, Array]:
    """The view that a subscript gives if its first entry, a mask, picks all. And that mask."""
    mask, *rest = key if isinstance(key, tuple) else (key,)
    mask = _core.as_traced(mask)
    if not all(type(each) in (int, slice) or isinstance(each, np.integer) for each in rest):
        raise refusal(_SIZED_BY_VALUES)
    if mask.shape != x.shape[: mask.ndim]:
        raise IndexError(f"boolean index of shape {mask.shape} did not match array of {x.shape}")
    return x[(*[slice(None)] * mask.ndim, *rest, ...)], mask


def pick(x: Array, key: Any) -> Picked:
    """`x[key]`, where `key` starts with a traced mask."""
    view, mask = _under(x, key)
    return Picked(_core.copy(view), _core.copy(mask), refusal(_SIZED_BY_VALUES))


def assign(x: Array, key: Any, value: Any) -> bool:
    """`x[key] = value` likewise. Returns false for one number, which the array layer assigns."""
    if not isinstance(value, Picked) and _core.as_traced(value).size == 1:
        return False
    view, mask = _under(x, key)
    if isinstance(value, Picked):
        value = value.spread(mask, view.ndim)
    elif _core.as_traced(value).ndim > view.ndim - mask.ndim:
        raise refusal(_SIZED_BY_VALUES)
    mask = mask.reshape(mask.shape + (1,) * (view.ndim - mask.ndim))
    view[...] = np.where(mask, _core.astype(value, x.dtype), view)
    return True
