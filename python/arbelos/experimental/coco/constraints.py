"""Conditions on the ends of a trajectory, and along it."""

import dataclasses
from typing import Any

import numpy as np

from ..._conversion import numbers
from ..._struct import struct
from ..._types import Array, Func


@struct
class BoundaryData:
    """What a boundary constraint is called on: both ends of a trajectory, and the parameters."""

    t0: Array
    x0: Array
    tf: Array
    xf: Array
    p: Array


@dataclasses.dataclass
class Constraint:
    """`lower_bound <= func(...) <= upper_bound` for `nc` values. A bound that is left out is zero.

    `func` takes a `BoundaryData`, or `(t, x, u, p)` in a path constraint, or a list with a
    `BoundaryData` for each stage in a constraint between stages.
    """

    func: Func
    nc: int
    lower_bound: Array = None
    upper_bound: Array = None

    def __post_init__(self) -> None:
        self.lower_bound, self.upper_bound = (
            np.zeros(self.nc) + (0 if bound is None else np.ravel(numbers(bound)))
            for bound in (self.lower_bound, self.upper_bound)
        )
        if len(self.lower_bound) != self.nc or len(self.upper_bound) != self.nc:
            raise ValueError(f"the bounds of a constraint must have nc={self.nc} values")

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        values = numbers(self.func(*args, **kwargs)).reshape(-1)
        if len(values) != self.nc:
            raise ValueError(f"a constraint with nc={self.nc} gives {len(values)} values")
        return values


class StateBounds(Constraint):
    """A path constraint that reads no control, and so can hold at the final time too."""


def _equal(field: str, value: Array) -> Constraint:
    value = np.ravel(numbers(value))

    def offset(ends: BoundaryData) -> Array:
        found = np.ravel(getattr(ends, field))
        if len(found) != len(value):
            raise ValueError(f"{field} has {len(found)} values, but its condition has {len(value)}")
        return found - value

    return Constraint(offset, len(value))


def start_time(t0: Array) -> Constraint:
    """The boundary constraint that fixes the initial time."""
    return _equal("t0", t0)


def end_time(tf: Array) -> Constraint:
    """The boundary constraint that fixes the final time."""
    return _equal("tf", tf)


def initial_condition(x0: Array) -> Constraint:
    """The boundary constraint that fixes the initial state."""
    return _equal("x0", x0)


def final_condition(xf: Array) -> Constraint:
    """The boundary constraint that fixes the final state."""
    return _equal("xf", xf)


def parameter_bounds(lb: Array, ub: Array) -> Constraint:
    """The boundary constraint `lb <= p <= ub`."""
    return Constraint(lambda ends: ends.p, max(np.size(lb), np.size(ub)), lb, ub)


def state_bounds(lb: Array, ub: Array) -> Constraint:
    """The path constraint `lb <= x <= ub`. It holds at the final time too."""
    return StateBounds(lambda t, x, u, p: x, max(np.size(lb), np.size(ub)), lb, ub)


def control_bounds(lb: Array, ub: Array) -> Constraint:
    """The path constraint `lb <= u <= ub`."""
    return Constraint(lambda t, x, u, p: u, max(np.size(lb), np.size(ub)), lb, ub)
