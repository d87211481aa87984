"""Arrays that cannot change, and so need no guard."""

from typing import Any

import numpy as np

from ._types import Array


def frozen(array: Array) -> Array:
    """A copy of an array that nothing can write to.

    A compiled function takes it as a constant, and need not compare its contents at each call.
    """
    array = np.asarray(array)
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def is_frozen_array(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, bytes)
