"""The error of a sweep, which is also of its cause's type."""

import functools
from typing import Any

import numpy as np

from .._refusals import NATIVE
from ..error import SweepError


@functools.cache
def _with_sweep_error(kind: Any) -> Any:
    def reduce(self: SweepError) -> Any:
        return sweep_error, (str(self), kind()), vars(self)

    return type("SweepError", (SweepError, kind), {"__reduce__": reduce, "__module__": "arbelos"})


def sweep_error(message: str, cause: Exception) -> Any:
    """It is caught wherever the same failure of `vmap` would be."""
    kind: Any = type(cause)
    is_known = kind in NATIVE.values() and kind is not np.exceptions.AxisError
    return (_with_sweep_error(kind) if is_known else SweepError)(message)
