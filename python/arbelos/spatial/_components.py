"""The components of small vectors, in whichever form they are given."""

from typing import Any

import numpy as np

from .._conversion import numbers
from .._types import Array


def checked(value: Any, count: int, what: str) -> Array:
    """A vector, a row or a column of `count` numbers, as an array of that same shape."""
    value = getattr(value, "array", value)
    if isinstance(value, list | tuple) and len(value) > 0:
        value = np.hstack(value)
    value = np.atleast_1d(numbers(value))
    if value.shape not in ((count,), (1, count), (count, 1)):
        raise ValueError(
            f"{what} must have shape ({count},), (1, {count}), or ({count}, 1). Got {value.shape}"
        )
    return value


def vector(value: Any, count: int, what: str) -> Array:
    return checked(value, count, what).reshape(count)
