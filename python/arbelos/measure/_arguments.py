"""The arguments of measures, rules and bases, which may be given inside a compiled function."""

import dataclasses
import functools
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from .. import _core
from .._complex.pair import Complex
from .._conversion import constant, numbers
from .._rewrite.conversions import wrapped
from .._statics import Snapshot, freeze
from .._types import Array, Func

T = TypeVar("T")


class Record:
    """A frozen dataclass that is compared and hashed by its fields, arrays included."""

    def __eq__(self, other: object) -> bool:
        return self is other or type(other) is type(self) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> Any:
        is_dataclass = "__dataclass_fields__" in vars(type(self))
        return freeze(self if is_dataclass else vars(self))

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)


@dataclass_transform(frozen_default=True, eq_default=False)
def record(cls: type[T]) -> type[T]:
    """Makes a `Record` immutable, so that a call that takes it need not look through it again."""

    def snapshot(self: Any) -> Snapshot:
        return Snapshot(freeze([getattr(self, each.name) for each in dataclasses.fields(self)]))

    kept = functools.cached_property(snapshot)
    kept.__set_name__(cls, "_arbelos_snapshot")
    cls._arbelos_snapshot = kept  # type: ignore[attr-defined]
    return dataclasses.dataclass(frozen=True, eq=False)(cls)


def count(value: Any, name: str, least: int = 1) -> int:
    """A whole number that is known when compiling."""
    known = np.asarray(constant(name, value))
    is_whole = known.ndim == 0 and known.dtype.kind in "iuf" and float(known).is_integer()
    if not is_whole or known < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(known)


def choice(value: Any, name: str, *options: Any) -> None:
    if value not in options:
        raise ValueError(f"{name} must be one of {[*options]}, not {value!r}")


def table(value: Any, name: str, ndim: int = 1, dtype: type = float) -> Array:
    """A finite array that is known when compiling, as a copy that cannot be written."""
    array: Array = np.array(constant(name, value), dtype)
    if array.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-dimensional, not of shape {array.shape}")
    if not np.all(np.isfinite(array)):
        raise ValueError(f"{name} must be finite")
    array.flags.writeable = False
    return array


def rising(value: Any, name: str) -> Array:
    points = table(value, name)
    if len(points) < 2:
        raise ValueError(f"{name} must have at least 2 entries")
    if np.any(np.diff(points) <= 0):
        raise ValueError(f"{name} must be strictly increasing")
    return points


def inexact(value: Any) -> Array:
    """A plain or traced array, in which integers have become real numbers."""
    if isinstance(value, Complex):
        return value
    array = numbers(value)
    if array.dtype.kind == "c" and _core.is_tracing():
        return Complex(array.real, array.imag)
    return array if array.dtype.kind in "fc" else array.astype(float)


def called(func: Func, /, *args: Any, **kwargs: Any) -> Any:
    """Calls the user's function, so that its branches and loops are traced if a trace is open."""
    return wrapped(func)(*args, **kwargs)
