"""`x[mask]` under a traced mask, which can be computed with, reduced, and assigned back."""

import math
from typing import Any, NoReturn

import numpy as np

from . import _core
from ._concrete import called_back, needed, required
from ._refusals import needs_value, refusal
from ._types import Array
from .error import TraceError

_SIZED_BY_VALUES = (
    "this use needs the length of an array, which depends on traced values.\n"
    "Use np.where(mask, a, b), reduce it, as by a sum, or assign it back under the same mask."
)
_REDUCTIONS = """sum prod mean std var any all max min amax amin argmax argmin count_nonzero median
    ptp norm size"""
# These are elementwise in their first argument.
_MAPS = "interp round around sinc nan_to_num zeros_like ones_like full_like"


def row(x: Array, position: Array) -> Array:
    """`x[position]`, for a position that is known to be in range and so needs no check."""
    is_traced = isinstance(position, _core.TracedArray) and isinstance(x, _core.TracedArray)
    return _core.window(x, 0, position, 1)[0] if is_traced else x[position]


class Picked(np.lib.mixins.NDArrayOperatorsMixin):
    """The elements under a mask, held with all the others so that the shape is known."""

    def __init__(self, values: Array, mask: Array) -> None:
        self._values, self._mask = values, mask

    @property
    def ndim(self) -> int:
        return int(self._values.ndim - self._mask.ndim + 1)

    @property
    def shape(self) -> tuple[Array, ...]:
        return _core.with_weak(np.sum(self._mask), True), *self._values.shape[self._mask.ndim :]

    @property
    def size(self) -> Array:
        return math.prod(self.shape)

    @property
    def _extent(self) -> Array:
        """A traced value that decides the length, for a refusal to blame."""
        return self._mask

    real = property(lambda self: Picked(self._values.real, self._mask))
    imag = property(lambda self: Picked(self._values.imag, self._mask))

    def _rows(self) -> tuple[Array, Array]:
        """The values with one axis in place of the mask's, and the mask to go with them."""
        rest = self._values.shape[self._mask.ndim :]
        return self._values.reshape(self._mask.size, *rest), self._mask.reshape(
            -1, *[1] * len(rest)
        )

    def _packed(self) -> Array:
        """The values, with those under the mask first and in their order."""
        values, mask = self._rows()
        return values[np.argsort(~mask.reshape(-1), kind="stable")]

    def _sliced(self, key: slice) -> "Picked":
        count, values = self.shape[0], self._packed()
        start, stop = key.start or 0, count if key.stop is None else key.stop
        low, high = (np.where(each < 0, each + count, each) for each in (start, stop))
        if type(values) is _core.TracedArray:
            # In NumPy this is a view.
            _core.link(values, self._values)
        positions = _core.arange(len(values))
        return Picked(values, (positions >= low) & (positions < np.minimum(high, count)))

    def _along(self, name: str) -> "Picked":
        """`diff`, `cumsum` or `sort` of a vector."""
        values, mask = self._rows()
        if name == "cumsum":
            return Picked(np.cumsum(np.where(mask, values, 0)), mask)
        if name == "diff":
            return _first(np.diff(self._packed()), self.shape[0] - 1)
        return _first(values[np.lexsort((values, ~mask))], self.shape[0])

    def _required(self, value: Array, count: Array, error: Exception) -> Array:
        return required(value, np.sum(self._mask) > count, error)

    def _reduced(self, name: str, axis: int | None = None, **options: Any) -> Array:
        (values, mask), func = self._rows(), getattr(np, name, None)
        if name == "size":
            return self.size
        if axis not in (None, 0) or options.keys() - {"ddof", "dtype"}:
            self._refuse()
        if name in ("count_nonzero", "norm"):
            return (func or np.linalg.norm)(np.where(mask, values, 0), axis=axis)
        if name == "ptp":
            return self._reduced("max", axis) - self._reduced("min", axis)
        if name == "median":
            if self.ndim > 1:
                self._refuse()
            ordered, count = np.sort(np.where(mask, values, np.inf)), self.shape[0]
            middle = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
            return np.where((count == 0) | np.any(mask & (values != values)), np.nan, middle)[()]
        assert func
        if not name.endswith(("max", "min")):
            return func(values, axis, where=mask, **options)
        extreme = func(np.where(mask, values, row(values, np.argmax(mask))), axis)
        if name.startswith("arg"):
            if self.ndim > 1:
                self._refuse()
            extreme = np.maximum(np.cumsum(mask)[extreme] - 1, 0)
        message = f"zero-size array to reduction operation {name} which has no identity"
        return self._required(extreme, 0, ValueError(message))

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = func.__name__
        if args and args[0] is self and name in ("array", "asarray", "copy"):
            is_same = name == "asarray" and len(args) == 1 and not kwargs
            return self if is_same else self.astype(*args[1:], **kwargs)
        if name in ("diff", "cumsum", "sort") and len(args) == self.ndim == 1 and not kwargs:
            return self._along(name)
        if name == "trapezoid" and len(args) == 2 and self.ndim == 1 and not kwargs:
            y, x = _aligned(args)
            return np.sum(np.diff(x) * (y[1:] + y[:-1]) / 2)
        if name == "histogram":
            return called_back(func, *args, **kwargs)
        if name in ("real", "imag"):
            return getattr(self, name)
        if args and args[0] is self and name in _MAPS.split():
            return Picked(func(self._values, *args[1:], **kwargs), self._mask)
        if name == "polyval" and args[1:] and args[1] is self:
            return Picked(func(args[0], self._values), self._mask)
        if name == "dot" and all(isinstance(x, Picked) and x.ndim == 1 for x in args):
            return np.sum(args[0] * args[1])
        if name in ("clip", "where"):
            args = _aligned(args)
            first = next(x for x in args if isinstance(x, Picked))
            return Picked(func(*map(first._spread, args), **kwargs), first._mask)
        if (
            not args
            or args[0] is not self
            or name not in _REDUCTIONS.split()
            or name == "norm"
            and args[1:]
        ):
            self._refuse()
        return self._reduced(name, *args[1:], **kwargs)

    def copy(self) -> "Picked":
        return self.astype()

    def astype(self, dtype: Any = None) -> "Picked":
        return Picked(self._values.astype(dtype or self.dtype), self._mask)

    def __getitem__(self, key: Any) -> Array:
        values, mask = self._rows()
        first, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(first, slice) and first == slice(None):
            return Picked(values[key], mask.reshape(-1))
        if isinstance(first, slice) and first.step is None and not rest:
            return self._sliced(first)
        if isinstance(first, Picked) and first.dtype == bool and not rest:
            return Picked(self._values, self._mask & first.spread(self._mask, self._mask.ndim))
        if not isinstance(first, int | np.integer | _core.TracedArray) or np.ndim(first):
            self._refuse()
        wanted = np.where(first < 0, first + self.shape[0], first)
        position = np.argmax(np.cumsum(mask) > wanted)
        needed = np.where(first < 0, -1 - first, first)
        found = row(values, self._required(position, needed, IndexError("index is out of bounds")))
        return found[(*rest,)] if rest else found

    def _spread(self, x: Any) -> Array:
        if isinstance(x, Picked):
            return x.spread(self._mask, self._values.ndim)
        return x if np.ndim(x) <= self._values.ndim - self._mask.ndim else self._refuse()

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    def spread(self, mask: Array, ndim: int) -> Array:
        """All the values, for use under `mask` in an array of `ndim` axes."""
        if self._values.ndim != ndim or not _core.is_same(self._mask, mask):
            self._refuse()
        return self._values

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        spread = self._spread
        out = options.pop("out", [None])[0]
        is_plain = method == "__call__" and ufunc.nout == 1 and not (ufunc.signature or options)
        if not is_plain or not isinstance(out, Picked | None):
            self._refuse()
        if out is None:
            aligned = _aligned(inputs)
            first = next(each for each in aligned if isinstance(each, Picked))
            return Picked(ufunc(*map(first._spread, aligned)), first._mask)
        # The values may be a view of an array, whose other elements must stay.
        mask = self._mask.reshape(self._mask.shape + (1,) * (self.ndim - 1))
        new = spread(out).copy()
        ufunc(*map(spread, inputs), out=new)
        spread(out)[...] = np.where(mask, new, spread(out))
        return out

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        what, advice = _SIZED_BY_VALUES.split("\n")
        raise needs_value(what, self._mask, advice)

    __array__ = __bool__ = __float__ = __setitem__ = __iter__ = __len__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        if name in _REDUCTIONS.split():
            return lambda *args, **options: self._reduced(name, *args, **options)
        self._refuse()


def _first(values: Array, count: Array) -> Picked:
    return Picked(values, _core.arange(len(values)) < count)


def _aligned(operands: Any) -> Any:
    """The operands under one mask. Those under different ones must have one length."""
    first, *others = (each for each in operands if isinstance(each, Picked))
    if all(_core.is_same(first._mask, each._mask) for each in others):
        return operands
    count, room = first.shape[0], min(each._mask.size for each in (first, *others))
    error = TraceError("arrays whose lengths depend on traced values have different lengths.")
    for each in others:
        count = required(count, each.shape[0] == count, error)
    mask = _core.arange(room) < count
    return [Picked(x._packed()[:room], mask) if isinstance(x, Picked) else x for x in operands]


def _under(x: Array, key: Any) -> tuple[Array, Array]:
    """The view that a subscript gives if its first entry, a mask, picks all. And that mask."""
    mask, *rest = key if isinstance(key, tuple) else (key,)
    mask = _core.as_traced(mask)
    if not all(type(each) in (int, slice) or isinstance(each, np.integer) for each in rest):
        raise refusal(_SIZED_BY_VALUES)
    if mask.shape != x.shape[: mask.ndim]:
        raise IndexError(f"boolean index of shape {mask.shape} did not match array of {x.shape}")
    return x[(*[slice(None)] * mask.ndim, *rest, ...)], mask


def _indices(mask: Array) -> tuple[Array, ...] | None:
    """`np.nonzero(mask)`, in a trace that may assume how many there are."""
    from ._rewrite.assumptions import may_assume
    from ._rewrite.state import Assumed

    if may_assume(Assumed.PATHS):
        return None if (known := needed(mask)) is None else np.nonzero(known)
    if not may_assume() or (count := needed(np.sum(flat := mask.reshape(-1)))) is None:
        return None
    found = _core.full([flat.size + 1], int, 0)
    found[np.where(flat, np.cumsum(flat) - 1, flat.size)] = _core.arange(flat.size)
    return np.unravel_index(found[:count], mask.shape) if mask.ndim > 1 else (found[:count],)


def _by_indices(x: Array, key: Any) -> tuple[Any, ...] | None:
    """A subscript with indices in place of the mask that it starts with, if they can be had."""
    mask, *rest = key if isinstance(key, tuple) else (key,)
    mask = _under(x, mask)[1]
    found = _indices(mask) if mask.ndim else None
    return found and (*found, *rest)


def pick(x: Array, key: Any) -> Array:
    """`x[key]`, where `key` starts with a traced mask."""
    if found := _by_indices(x, key):
        return x[found]
    view, mask = _under(x, key)
    return Picked(_core.copy(view), _core.copy(mask))


def positions(mask: Array) -> tuple[Array, ...]:
    """`np.nonzero` of a traced array."""
    mask = _core.copy(_core.astype(mask, bool))
    if found := _indices(mask):
        return tuple(map(_core.copy, found))
    return tuple(Picked(_core.copy(grid), mask) for grid in np.indices(mask.shape))


def assign(x: Array, key: Any, value: Any) -> bool:
    """`x[key] = value` likewise. Returns false for one number, which the array layer assigns."""
    if not isinstance(value, Picked) and _core.as_traced(value).size == 1:
        return False
    if not isinstance(value, Picked) and (found := _by_indices(x, key)):
        x[found] = value
        return True
    view, mask = _under(x, key)
    if isinstance(value, Picked):
        value = value.spread(mask, view.ndim)
    elif _core.as_traced(value).ndim > view.ndim - mask.ndim:
        raise refusal(_SIZED_BY_VALUES)
    mask = mask.reshape(mask.shape + (1,) * (view.ndim - mask.ndim))
    view[...] = np.where(mask, _core.astype(value, x.dtype), view)
    return True


def at_picked(x: Array, key: Any) -> Picked:
    """`x[key]`, where the first entry is the indices under a traced mask."""
    first, *rest = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(each, int | slice) for each in rest) or first.dtype.kind not in "iu":
        first._refuse()
    return Picked(x[(np.where(first._mask, first._values, 0), *rest)], first._mask)


def as_mask(x: Array, key: Any) -> Any:
    """The subscript with a mask in place of the positions that `np.nonzero` gave for it."""
    first, *rest = key if isinstance(key, tuple) else (key,)
    positions = _core.known(first._values)
    if positions is None or not np.array_equal(positions, np.arange(len(x))):
        first._refuse()
    return (first._mask, *rest)
