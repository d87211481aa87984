"""An array that has axes of traced length, with its views, elementwise results and stores.

An elementwise result is recorded at once, into a buffer with room for its longest value. It also
keeps its *formula*, from which the next operation computes each element where it needs it. Nothing
then reads the buffer, and so the program never makes it. The buffer serves where the formula
cannot, as after a write to an array that the formula reads.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .. import _core
from .._complex.pair import is_complex
from .._concrete import required
from .._core import TracedArray
from .._masks import Picked
from .._refusals import needs_value
from .._types import Array, Func
from ..error import LimitError
from . import bounds, sweeps
from .bounds import Integer
from .sweeps import Axis, Indices

# A formula of more operations than this is stored, so that uses of uses do not multiply its size.
MAX_FORMULA = 48
# One of up to this many is computed again for each element that it is broadcast to.
MAX_REPEATED = 3
# A buffer of up to this many elements takes little time to clear, whatever part of it is used.
MAX_ROOM = 4096

UNIT = Axis(1, 1)

# NumPy's functions, ufuncs and reductions by name, which `functions` enters. One that returns
# `NotImplemented` is left to the masks.
FORMS: dict[str, Func] = {}


class Read(NamedTuple):
    base: TracedArray
    version: Any
    # The view whose own element each element reads, if it is so.
    view: "Sliced | None"


@dataclasses.dataclass(frozen=True)
class Formula:
    element: Callable[[Indices], Array]
    reads: tuple[Read, ...] = ()
    size: int = 0

    def reads_of(self, base: TracedArray) -> list[Read]:
        return [each for each in self.reads if _core.shares_storage(each.base, base)]

    def rearranged(self, own: slice) -> "Formula":
        """This formula in an array with more axes, of which these are its own."""
        reads = (*(each._replace(view=None) for each in self.reads),)
        return Formula(lambda at: self.element(at[own]), reads, self.size)


class Sliced(Picked):
    """A view of the storage `base`. For all else it acts as a mask on its first axis."""

    def __init__(
        self,
        base: TracedArray,
        first: Integer,
        strides: Sequence[int],
        axes: Sequence[Axis],
    ) -> None:
        self._base, self._first, self._strides, self._axes = base, first, (*strides,), (*axes,)
        # The formulas of a computed array, the fastest first, and the version that they give.
        self._origins: Sequence[Formula] = ()
        self._version: Any = None

    ndim = property(lambda self: len(self._axes))
    dtype = property(lambda self: self._base.dtype)
    real = property(lambda self: self)
    imag = property(lambda self: mapped(np.zeros_like, self))
    T = property(lambda self: self._permuted(range(self.ndim)[::-1]))

    @property
    def shape(self) -> tuple[Array, ...]:
        return (
            *(_core.with_weak(x.length, True) if x.is_traced else x.length for x in self._axes),
        )

    @property
    def _extent(self) -> Array:
        return sum(axis.length for axis in self._axes)

    @property
    def _values(self) -> Array:
        if any(axis.is_traced for axis in self._axes[1:]):
            self._refuse()
        return self._copied()._base.reshape([axis.room for axis in self._axes])

    @property
    def _mask(self) -> Array:
        return _core.arange(self._axes[0].room) < self._axes[0].length

    def _packed(self) -> Array:
        return self._values

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        what = "this use needs the length of a slice, which depends on traced values."
        raise needs_value(what, self._extent, "Use a slice of a fixed length, or np.where.")

    __array__ = __bool__ = __float__ = __iter__ = __len__ = _refuse

    def _layout(self) -> tuple[Any, list[Any]]:
        """What the values of different paths must share to be joined, and what may differ."""
        axes = [(axis.is_traced, axis.room) for axis in self._axes]
        lengths = [axis.length for axis in self._axes if axis.is_traced]
        form = self._strides, (*axes,), self._base.size, self.dtype
        return form, [self._base, self._first, *lengths]

    @staticmethod
    def _of_layout(form: Any, parts: list[Any]) -> "Sliced":
        first, *lengths = map(bounds.integer, parts[1:])
        axes = [
            Axis(bounds.within(lengths.pop(0), 0, room) if is_traced else room, room)
            for is_traced, room in form[1]
        ]
        return Sliced(parts[0], first, form[0], axes)

    def _position(self, indices: Indices) -> Integer:
        terms = zip(indices[len(indices) - self.ndim :], self._strides, self._axes, strict=True)
        return sum((k * stride for k, stride, axis in terms if not axis.is_unit), self._first)

    def _load(self, indices: Indices) -> Array:
        """An element from the storage, by the indices of an array that this one broadcasts to."""
        return sweeps.load(self._base, self._position(indices))

    def _is_computed(self) -> bool:
        # In a loop that began later, a formula would be computed again at each iteration.
        is_near = bool(self._origins) and _core.Region.current().owns(self._base)
        return is_near and _core.version(self._base) == self._version

    def _formulas(self) -> list[Formula]:
        """The formulas that give the elements now, the fastest first."""
        origins = self._origins if self._is_computed() else ()
        valid = [x for x in origins if all(_core.version(y.base) == y.version for y in x.reads)]
        own = Read(self._base, _core.version(self._base), self)
        return valid or [Formula(self._load, (own,), 1)]

    def _take_formulas(self, stored: "Sliced") -> None:
        """Notes that this array has just been given the elements of another."""
        if stored.dtype == self.dtype and _are_same(stored._axes, self._axes):
            self._origins, self._version = stored._origins, _core.version(self._base)

    def _copied(self) -> "Sliced":
        return computed(self._axes, self._formulas()[0])

    def _settled(self) -> Array:
        """This array as an ordinary one, if no length is traced."""
        if any(axis.is_traced for axis in self._axes):
            return self
        shape = [axis.length for axis in self._axes]
        return _core.restrided(self._base, shape, self._first if all(shape) else 0, self._strides)

    def _permuted(self, order: Sequence[int]) -> "Sliced":
        strides, axes = [self._strides[k] for k in order], [self._axes[k] for k in order]
        return Sliced(self._base, self._first, strides, axes)

    def _with_length(self, axis: int, length: int, may_broadcast: bool) -> "Sliced":
        """This array with a known length in place of a traced one, to which that is checked."""
        own, room = self._axes[axis]
        axes = [*self._axes[:axis], Axis(length, length), *self._axes[axis + 1 :]]
        error = ValueError("the lengths of the operands do not match")
        if may_broadcast:
            step = required((own != 1).astype(int), (own == length) | (own == 1), error)
            moved = lambda at: self._load([*at[:axis], at[axis] * step, *at[axis + 1 :]])  # noqa: E731
            return computed(axes, Formula(moved, size=MAX_FORMULA + 1))
        if length > room:
            raise error
        first = bounds.agreed(self._first, own, length, False)
        return Sliced(self._base, first, self._strides, axes)

    def _view(self, entries: Sequence[Any]) -> "Sliced":
        """The view for a subscript that has only slices, positions, `None` and `...`."""
        spare = self.ndim - sum(each is not None and each is not ... for each in entries)
        dots = [k for k, each in enumerate(entries) if each is ...]
        if spare < 0 or len(dots) > 1:
            raise IndexError("too many indices for array")
        at = dots[0] if dots else len(entries)
        first, strides, axes = self._first, [], []
        rest = zip(self._strides, self._axes, strict=True)
        for entry in (*entries[:at], *[slice(None)] * spare, *entries[at + 1 :]):
            stride, axis = (0, UNIT) if entry is None else next(rest)
            if entry is None or isinstance(entry, slice):
                start, step, count = bounds.run(entry or slice(None), axis.length)
                strides.append(stride * step)
                axes.append(Axis(count, min(bounds.span(count)[1], axis.room)))
            else:
                start = bounds.position(entry, axis.length)
            first = first + start * stride
        return Sliced(self._base, first, strides, axes)

    def __getitem__(self, key: Any) -> Array:
        entries = key if isinstance(key, tuple) else (key,)
        if not all(map(is_basic, entries)):
            return super().__getitem__(key) if isinstance(entries[0], Picked) else self._refuse()
        view = self._view(entries)._settled()
        return view if view.ndim or any(each is ... for each in entries) else view[()]

    def __setitem__(self, key: Any, value: Any) -> None:  # type: ignore[override]
        entries = key if isinstance(key, tuple) else (key,)
        if all(map(is_basic, entries)):
            return assign(self._view(entries), value)
        is_mask = isinstance(key, Sliced) and key.dtype == bool and key.ndim == self.ndim
        if not is_mask or isinstance(value, Picked) or np.ndim(value):
            self._refuse()
        assign(self, mapped(np.where, key, _core.astype(value, self.dtype), self, is_exact=True))

    def astype(self, dtype: Any = None) -> Picked:
        if dtype is not None and np.dtype(dtype).kind == "c":
            return super().astype(dtype)
        return mapped(lambda x: x if dtype is None else x.astype(dtype), self)  # type: ignore[no-any-return]

    def dot(self, other: Any) -> Array:
        return self.__array_function__(np.dot, (), (self, other), {})

    def fill(self, value: Any) -> None:
        assign(self, value)

    def _reduced(self, name: str, *args: Any, **options: Any) -> Array:
        found = _tried(name, (self, *args), options)
        return super()._reduced(name, *args, **options) if found is NotImplemented else found

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        found = _tried(func.__name__, args, kwargs)
        if found is NotImplemented:
            return super().__array_function__(func, types, args, kwargs)
        return found

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.pop("out", [None])[0]
        if options or ufunc.nout > 1 or any(map(_is_complex, inputs)):
            result = super().__array_ufunc__(ufunc, method, *inputs, **options)
        elif method == "outer":
            a, b = map(lifted, inputs)
            result = mapped(ufunc, a[(..., *[None] * np.ndim(b))] if np.ndim(a) else a, b)
        elif method != "__call__" or ufunc.signature and ufunc is not np.matmul:
            self._refuse()
        elif ufunc is np.matmul:
            result = FORMS["matmul"](*inputs)
        elif out is inputs[0] and isinstance(out, Sliced) and _added(out, ufunc, inputs[1:]):
            return out
        else:
            result = mapped(ufunc, *inputs)
        if out is None:
            return result
        if not isinstance(out, Sliced | TracedArray):
            return super().__array_ufunc__(ufunc, method, *inputs, out=(out,), **options)
        if not np.can_cast(result.dtype, out.dtype, "same_kind"):
            raise TypeError(f"Cannot cast output from {result.dtype} to {out.dtype}")
        is_computed = isinstance(out, Sliced) and out._is_computed()
        assign(view_of(out), result)
        if is_computed and isinstance(out, Sliced) and isinstance(result, Sliced):
            out._take_formulas(result)
        return out


def _is_complex(x: Any) -> bool:
    return x.dtype.kind == "c" if isinstance(x, Picked) else is_complex(x)


def _tried(name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    form = FORMS.get(name)
    if not form or any(map(_is_complex, args)):
        return NotImplemented
    names = form.__code__.co_varnames[: form.__code__.co_argcount]
    is_taken = len(args) <= len(names) and options.keys() <= {*names[len(args) :]}
    return form(*args, **options) if is_taken else NotImplemented


def is_basic(entry: Any) -> bool:
    return entry is None or entry is ... or isinstance(entry, slice) or bounds.is_index(entry)


def view_of(x: Any) -> Sliced:
    if isinstance(x, Sliced):
        return x
    if isinstance(x, Picked):
        all_rows = view_of(x._packed())
        return all_rows._view([slice(bounds.within(bounds.integer(x.shape[0]), 0, x._mask.size))])
    base, first, strides = _core.strided(x := _core.as_traced(x))
    return Sliced(base, bounds.integer(first), strides, [Axis(n, n) for n in x.shape])


def lifted(x: Any) -> Any:
    """An operand as a `Sliced`, or as a scalar that no write can change."""
    if type(x) in (bool, int, float):
        return x
    x = x if isinstance(x, Picked) else _core.as_traced(x)
    return view_of(x) if x.ndim else x if x._is_scalar else x[()]


def matched(operands: Sequence[Any], exact: int = 0) -> tuple[list[Axis], list[Any]]:
    """The axes that operands broadcast to, and the operands. The first `exact` of them have no
    traced length that is broadcast."""
    operands, axes = [*map(lifted, operands)], list[Axis]()
    ndim = max((x.ndim for x in operands if isinstance(x, Sliced)), default=0)
    for back in range(-ndim, 0):
        own = {
            k: x._axes[back]
            for k, x in enumerate(operands)
            if isinstance(x, Sliced) and x.ndim >= -back and not x._axes[back].is_unit
        }
        known = {axis.length for axis in own.values() if not axis.is_traced}
        if len(known) > 1:
            raise ValueError(f"operands with the lengths {sorted(known)} could not be broadcast")
        if known:
            axes.append(Axis(length := known.pop(), length))
            for k in (k for k, axis in own.items() if axis.is_traced):
                operands[k] = operands[k]._with_length(operands[k].ndim + back, length, k >= exact)
            continue
        length, *others = [axis.length for axis in own.values()] or [1]
        for other in (other for other in others if not _core.is_same(other, length)):
            # Of two that are equal, one may hold a check that must stay.
            length = (
                np.minimum(length, other)
                if bounds.is_equal(length, other)
                else bounds.agreed(length, length, other, exact < len(operands))
            )
        axes.append(Axis(length, min((axis.room for axis in own.values()), default=1)))
    return axes, operands


def is_repeated(x: Sliced, axes: Sequence[Axis]) -> bool:
    """Whether an operand is broadcast to these axes."""
    pairs = zip(x._axes, axes, strict=False)
    return x.ndim < len(axes) or any(own.is_unit and not axis.is_unit for own, axis in pairs)


def _are_same(a: Sequence[Axis], b: Sequence[Axis]) -> bool:
    pairs = zip(a, b, strict=False)
    return len(a) == len(b) and all(_core.is_same(x.length, y.length) for x, y in pairs)


def spread(x: Any, axes: Sequence[Axis]) -> list[Formula]:
    """The formulas of an operand. The last of one that is broadcast reads a copy, which costs
    little beside its uses, and leaves them free to write to its storage."""
    if not isinstance(x, Sliced):
        return [Formula(lambda _: x)]
    if not is_repeated(x, axes):
        return x._formulas()
    own, copied = x._formulas()[0], Formula(x._copied()._load, size=1)

    def element(at: Indices) -> Array:
        return own.element([0 if axis.is_unit else k for k, axis in zip(at, x._axes, strict=True)])

    direct = Formula(element, own.reads, own.size).rearranged(slice(len(axes) - x.ndim, None))
    return [direct, copied] if own.size <= MAX_REPEATED else [copied]


def contiguous(base: TracedArray, axes: Sequence[Axis]) -> Sliced:
    strides = [math.prod(axis.room for axis in axes[k + 1 :]) for k in range(len(axes))]
    return Sliced(base, 0, strides, axes)


def computed(axes: Sequence[Axis], *formulas: Formula) -> Sliced:
    """A new array, whose elements each of these formulas gives."""
    made, room = contiguous(_core.blank(0, bool), axes), math.prod(axis.room for axis in axes)
    try:
        made._base = sweeps.sweep(
            axes, lambda at: (made._position(at), formulas[0].element(at)), "put", room
        )
    except LimitError:
        made._refuse()
    made._origins = [each for each in formulas if each.size <= MAX_FORMULA]
    made._version = _core.version(made._base)
    return made


def mapped(func: Func, *operands: Any, is_exact: bool = False) -> Array:
    """An elementwise function, which is given one scalar of each operand."""
    axes, found = matched(operands, is_exact * len(operands))
    if not any(axis.is_traced for axis in axes):
        return func(*(x._settled() if isinstance(x, Sliced) else x for x in found))
    options = [spread(x, axes) for x in found]

    def formula(parts: list[Formula]) -> Formula:
        return Formula(
            lambda at: _core.as_traced(func(*(part.element(at) for part in parts)))[()],
            tuple(read for part in parts for read in part.reads),
            1 + sum(part.size for part in parts),
        )

    return computed(axes, *(formula([each[k] for each in options]) for k in (0, -1)))


def _is_same_view(a: Sliced | None, b: Sliced) -> bool:
    """Whether two views of one storage have the same element at the same indices."""
    return a is not None and a._strides == b._strides and bounds.is_equal(a._first, b._first)


def conformed(target: Sliced, value: Any) -> tuple[list[Axis], Sliced, Any]:
    """The axes of a store, its target and its value, once their lengths have been checked."""
    value = lifted(value)
    for back in range(-np.ndim(value), 0):
        if back < -target.ndim or target._axes[back].is_unit:
            if (axis := value._axes[back]).is_traced:
                value = value._with_length(value.ndim + back, 1, False)
            elif not axis.is_unit:
                raise ValueError("could not broadcast input array into the shape of the target")
    if (extra := np.ndim(value) - target.ndim) > 0:
        value = value._view([0] * extra)
    axes, (target, value) = matched([target, value], 1) if target.ndim else ([], [target, value])
    return axes, target, value


def store_apart(axes: list[Axis], base: TracedArray, store: Func, *operands: list[Formula]) -> None:
    """`store(axes, *formulas)`, with a formula for each operand that does not read `base`."""
    chosen = [next((x for x in each if not x.reads_of(base)), each[0]) for each in operands]

    def buffered(axes: list[Axis]) -> None:
        store(axes, *(Formula(computed(axes, x)._load) if x.reads_of(base) else x for x in chosen))

    traced = [k for k, axis in enumerate(axes) if axis.is_traced]
    if not any(x.reads_of(base) for x in chosen) or len(traced) != 1:
        return buffered(axes)
    # A buffer is cleared whole, so a short run of a long axis takes one of a few smaller ones.
    (length, room), k = axes[traced[0]], traced[0]
    if room <= MAX_ROOM:
        return buffered(axes)
    limits = [0, *(limit for limit in (2**7, 2**12, 2**17, 2**22) if 4 * limit < room), room]
    for low, high in itertools.pairwise(limits):
        once = Axis(((length > low) & (length <= high)).astype(int), 1)
        smaller = [*axes[:k], Axis(length, high), *axes[k + 1 :]]
        sweeps.in_order([once], lambda _, axes=smaller: buffered(axes), base)  # type: ignore[misc]


def _write(target: Sliced, mode: str, axes: list[Axis], value: Formula) -> None:
    sweeps.sweep(axes, lambda at: (target._position(at), value.element(at)), mode, target._base)


def assign(target: Sliced, value: Any) -> None:
    """`target[...] = value`."""
    axes, target, value = conformed(target, value)
    base = target._base
    if not any(axis.is_traced for axis in axes):
        target._settled()[...] = value._settled() if isinstance(value, Sliced) else value
        return
    # Python ends `x[key] += y` by assigning the view to itself.
    is_view = isinstance(value, Sliced) and _core.shares_storage(value._base, base)
    if is_view and _is_same_view(value, target) and _are_same(value._axes, target._axes):
        return
    formulas = spread(value, axes)
    reads, is_large = formulas[-1].reads_of(base), math.prod(x.room for x in axes) > MAX_ROOM
    if is_large and reads and all(_is_same_view(each.view, target) for each in reads):

        def step(at: Indices) -> None:
            _core.window(base, 0, target._position(at), 1)[0] = formulas[-1].element(at)

        return sweeps.in_order(axes, step, base)
    store_apart(axes, base, functools.partial(_write, target, "set"), formulas)


def _added(target: Sliced, ufunc: np.ufunc, terms: Sequence[Any]) -> bool:
    """`+=` or `-=` on a view as a map that adds. Returns whether their types allow that."""
    dtype = target.dtype
    if ufunc not in (np.add, np.subtract) or dtype.kind != "f" and dtype != np.int64:
        return False
    value = lifted(terms[0])
    example = _core.blank(1, value.dtype)[0] if isinstance(value, Sliced) else value
    is_fit = (_core.blank(1, dtype)[0] + example).dtype == dtype and np.ndim(value) <= target.ndim
    if not is_fit or target._is_computed():
        return False
    axes, target, value = conformed(target, value)

    def store(axes: list[Axis], value: Formula) -> None:
        def term(at: Indices) -> Array:
            element = _core.astype(value.element(at), dtype)
            return element if ufunc is np.add else -element

        _write(target, "add", axes, Formula(term))

    store_apart(axes, target._base, store, spread(value, axes))
    return True
