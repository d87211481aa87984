"""Maps and loops over axes whose lengths are traced."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _core
from .._core import TracedArray
from .._types import Array
from .bounds import Integer, within

Indices = Sequence[Integer]


class Axis(NamedTuple):
    length: Integer
    # The length is never more than this.
    room: int

    @property
    def is_traced(self) -> bool:
        return not isinstance(self.length, int)

    @property
    def is_unit(self) -> bool:
        return not self.is_traced and self.length == 1


def _slot(dtype: Any) -> Any:
    return (), dtype, False, False


def _index(region: _core.Region, axis: Axis) -> Integer:
    return within(region.input(_slot(int))[()], 0, axis.room - 1)


def load(base: TracedArray, position: Integer) -> Array:
    """An element of a storage, at a position that is known to be in range."""
    return _core.window(base, 0, position, 1)[0]


def sweep(
    axes: Sequence[Axis],
    instance: Callable[[Indices], tuple[Integer, Array]],
    mode: str,
    target: TracedArray | int,
) -> TracedArray:
    """A map, each instance of which writes a value at a position. It may not read its target, which
    is a storage or else the length of a new one."""
    with (region := _core.Region()):
        position, value = instance([_index(region, axis) for axis in axes])
        dtype = value.dtype if isinstance(target, int) else target.dtype
        body = region.close([_slot(int), _slot(dtype)], [position, _core.astype(value, dtype)])
    target = _core.blank(target, dtype) if isinstance(target, int) else target
    body.sweep(axes, mode, target)
    return target


def fold(
    axes: Sequence[Axis],
    step: Callable[[Indices, list[Array]], list[Array]],
    state: list[Array],
    outer: Indices = (),
) -> list[Array]:
    """Loops that carry scalars."""
    if not axes:
        return step(outer, state)
    slots = [_slot(each.dtype) for each in state]
    with (region := _core.Region()):
        index, carried = _index(region, axes[0]), [region.input(slot)[()] for slot in slots]
        body = region.close(slots, fold(axes[1:], step, carried, (*outer, index)))
    return [each[()] for each in body.repeat(axes[0].length, state)]


def in_order(
    axes: Sequence[Axis], step: Callable[[Indices], None], base: TracedArray, outer: Indices = ()
) -> None:
    """Loops that read and write one storage in place."""
    if not axes:
        return step(outer)
    slot = base.shape, base.dtype, False, True
    with (region := _core.Region()):
        index = _index(region, axes[0])
        _core.restore(base, region.input(slot))
        in_order(axes[1:], step, base, (*outer, index))
        body = region.close([slot], [base])
    base[...] = body.repeat(axes[0].length, [base])[0]
