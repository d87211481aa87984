"""Reference domains, and the maps `x = scale * t + shift` from them to the user's domain."""

import abc
from typing import Any

import numpy as np

from .._concrete import required
from .._conversion import has_traced
from .._struct import struct
from .._types import Array
from ._arguments import Record, inexact


def _store(parameters: Any, **fields: Array) -> None:
    """Keeps each field as a real number, so that a derivative or C takes it for one."""
    for name, value in fields.items():
        value = inexact(value)
        is_number = not has_traced(value) and value.ndim == 0
        object.__setattr__(parameters, name, float(value) if is_number else value)


def _checked(value: Array, holds: Array, message: str) -> Array:
    return required(value, np.all(holds), ValueError(message))


class ReferenceDomain(Record, abc.ABC):
    """A standard interval, with the affine maps from it to others of its kind."""

    @struct
    class Parameters:
        """The numbers that choose one of a domain's maps. They may be traced."""

    @property
    @abc.abstractmethod
    def support(self) -> tuple[float, float]:
        """The ends of the reference domain."""

    @abc.abstractmethod
    def resolve_params(self, *args: Any, **kwargs: Any) -> Any:
        """The domain's `Parameters`, with a default for each that is not given."""

    @abc.abstractmethod
    def affine_params(self, *args: Any, **kwargs: Any) -> tuple[Array, Array]:
        """`(scale, shift)`, with which a reference point `t` maps to `scale * t + shift`."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class UnitInterval(ReferenceDomain):
    """The interval [-1, 1], which maps to `[a, b]`. Give both ends, or neither."""

    @struct
    class Parameters(ReferenceDomain.Parameters):
        a: Array = None
        b: Array = None

        def __post_init__(self) -> None:
            if (self.a is None) != (self.b is None):
                raise ValueError("specify both `a` and `b`, or neither")
            if self.a is not None:
                _store(self, a=self.a, b=self.b)
                UnitInterval().affine_params(self.a, self.b)

    @property
    def support(self) -> tuple[float, float]:
        return -1.0, 1.0

    def resolve_params(self, a: Array = None, b: Array = None) -> Parameters:
        return self.Parameters(a, b)

    def affine_params(self, a: Array = None, b: Array = None) -> tuple[Array, Array]:
        if a is None or b is None:
            self.Parameters(a, b)
            return 1.0, 0.0
        is_finite = np.isfinite(a) & np.isfinite(b)
        a = _checked(a, is_finite, "an interval must have finite ends `a` and `b`")
        return (b - a) / 2, (a + b) / 2


class HalfLine(ReferenceDomain):
    """The half line from 0, which maps to `x = start + t / rate`."""

    @struct
    class Parameters(ReferenceDomain.Parameters):
        rate: Array = 1.0
        start: Array = 0.0

        def __post_init__(self) -> None:
            _store(self, rate=self.rate, start=self.start)
            HalfLine().affine_params(self.rate, self.start)

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, np.inf

    def resolve_params(self, rate: Array = None, start: Array = None) -> Parameters:
        return self.Parameters(1.0 if rate is None else rate, 0.0 if start is None else start)

    def affine_params(self, rate: Array = None, start: Array = None) -> tuple[Array, Array]:
        rate = 1.0 if rate is None else _checked(rate, rate > 0, "rate must be positive")
        return 1 / rate, 0.0 if start is None else start


class RealLine(ReferenceDomain):
    """The real line, which maps to `x = loc + scale * t`."""

    @struct
    class Parameters(ReferenceDomain.Parameters):
        loc: Array = 0.0
        scale: Array = 1.0

        def __post_init__(self) -> None:
            _store(self, loc=self.loc, scale=self.scale)
            RealLine().affine_params(self.loc, self.scale)

    @property
    def support(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def resolve_params(self, loc: Array = None, scale: Array = None) -> Parameters:
        return self.Parameters(0.0 if loc is None else loc, 1.0 if scale is None else scale)

    def affine_params(self, loc: Array = None, scale: Array = None) -> tuple[Array, Array]:
        scale = 1.0 if scale is None else _checked(scale, scale > 0, "scale must be positive")
        return scale, 0.0 if loc is None else loc


def keywords(parameters: Any) -> dict[str, Any]:
    """The fields of a `Parameters`, or none for `None`."""
    names = getattr(parameters, "__dataclass_fields__", ())
    return {name: getattr(parameters, name) for name in names}
