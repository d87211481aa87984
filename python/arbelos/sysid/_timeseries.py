"""The record of an experiment."""

from typing import Any, Self

import numpy as np

from .._conversion import numbers
from .._struct import struct
from .._types import Array


@struct
class Timeseries:
    """Times `(N,)`, inputs `(nu, N)` and measurements `(ny, N)`. A subscript picks samples."""

    ts: Array
    us: Array
    ys: Array

    def __post_init__(self) -> None:
        ts, us, ys = numbers(self.ts), numbers(self.us), numbers(self.ys)
        if ts.ndim != 1:
            raise ValueError(f"Time vector must be one-dimensional. It has the shape {ts.shape}.")
        for what, rows, signal in ("Output measurements", "ny", ys), ("Input signals", "nu", us):
            if signal.ndim != 2:
                raise ValueError(
                    f"{what} must be two-dimensional with shape ({rows}, nt). They have the shape"
                    f" {signal.shape}."
                )
        for name, signal in ("ys", ys), ("us", us):
            if signal.shape[1] != len(ts):
                raise ValueError(
                    f"Time vector size must match the number of time points in {name}. They are"
                    f" {len(ts)} and {signal.shape[1]}."
                )
        for name, value in ("ts", ts), ("us", us), ("ys", ys):
            object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return len(self.ts)

    def __getitem__(self, index: Any) -> Self:
        if not isinstance(index, slice):
            index = np.atleast_1d(index)
        return type(self)(self.ts[index], self.us[:, index], self.ys[:, index])
