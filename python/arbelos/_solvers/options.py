"""The checks of a solver's numeric options. Each lets `None`, which is the default, pass."""

import math
from typing import Any

# No solve could take more iterations, so a larger limit means the same.
MAX_COUNT = 2**32 - 1


def count(value: Any, name: str, least: int) -> int | None:
    """A limit on iterations or evaluations."""
    if value is None:
        return None
    if not least <= value < math.inf or value != int(value):
        raise ValueError(f"{name} must be a whole number that is at least {least}, not {value}")
    return min(int(value), MAX_COUNT)


def tolerance(value: Any, name: str, limit: float = math.inf) -> float | None:
    """A tolerance below `limit`."""
    if value is None:
        return None
    if not 0 <= value < limit:
        raise ValueError(f"{name} must not be negative, and must be below {limit}, not {value}")
    return float(value)
