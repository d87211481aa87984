"""Integrals of samples."""

from typing import Any

import numpy as np

from .._core import as_traced
from .._types import Array
from .table import form, inexact, scalar


@form("integrate.trapezoid")
def _trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    return np.trapezoid(as_traced(y), x, dx, axis)


def _samples(y: Array, x: Array, dx: Array, axis: int) -> tuple[Array, Array] | None:
    """The samples and the steps between them along the last axis, if the two fit."""
    y = np.moveaxis(inexact(y), axis, -1)
    if x is None:
        steps = dx * as_traced(np.ones(max(y.shape[-1] - 1, 0), y.dtype))
        return None if np.ndim(dx) else (y, steps)
    x = as_traced(x)
    x = np.moveaxis(x, axis, -1) if x.ndim == y.ndim else x
    return (y, np.diff(x)) if x.shape in (y.shape, y.shape[-1:]) else None


@form("integrate.cumulative_trapezoid")
def _cumulative_trapezoid(
    y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1, initial: Any = None
) -> Array:
    found = _samples(y, x, dx, axis)
    if found is None or found[0].shape[-1] < 2 or initial not in (None, 0):
        return NotImplemented
    y, steps = found
    sums = np.cumsum(steps * (y[..., 1:] + y[..., :-1]) / 2, -1)
    if initial is not None:
        sums = np.concatenate([np.zeros_like(sums[..., :1]), sums], -1)
    return np.moveaxis(sums, -1, axis)


@form("integrate.simpson")
def _simpson(y: Array, x: Array = None, *, dx: Array = 1.0, axis: int = -1) -> Array:
    found = _samples(y, x, dx, axis)
    if found is None or found[0].shape[-1] < 3:
        return NotImplemented
    y, steps = found

    def over(top: Array, bottom: Array) -> Array:
        # A repeated point gives its terms no weight.
        return np.where(bottom == 0, 0, top / np.where(bottom == 0, 1, bottom))

    # The parabola through each three points, over both of their steps.
    end = (y.shape[-1] - 1) // 2 * 2
    a, b = steps[..., 0:end:2], steps[..., 1:end:2]
    left, middle, right = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    heights = (
        left * (2 - over(b, a)) + middle * over((a + b) ** 2, a * b) + right * (2 - over(a, b))
    )
    total = np.sum((a + b) / 6 * heights, -1)
    if end < y.shape[-1] - 1:
        # The parabola through the last three points, over the one step that is left.
        a, b = steps[..., -2], steps[..., -1]
        total = total + y[..., -1] * over(b * (2 * b + 3 * a), 6 * (a + b))
        total = total + y[..., -2] * over(b * (b + 3 * a), 6 * a)
        total = total - y[..., -3] * over(b**3, 6 * a * (a + b))
    return scalar(total)
