"""The recurrence of any weight's orthogonal polynomials, by Stieltjes' procedure."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import quad

from .._conversion import constant
from .._types import Array, Func
from ._arguments import count

# What is asked of each integral, and the largest estimate of its error that is accepted.
GOAL, LIMIT = 1e-13, 1e-6


def integral(
    integrand: Func, support: tuple[float, float], size: float = 0.0, /, **quad_kwargs: Any
) -> float:
    """A positive integral, or with `size` one of either sign that is no larger than that."""
    options = {"epsabs": GOAL * size, "epsrel": GOAL, "limit": 500, **quad_kwargs}
    value, error, *_ = quad(integrand, *support, **{**options, "full_output": True})
    allowed = max(max(LIMIT, options["epsrel"]) * (size or value), options["epsabs"])
    if not (error <= allowed and (size or 0 < value < math.inf)):
        raise ValueError(
            f"scipy.integrate.quad finds no positive, finite moments of the weight on {support}.\n"
            "Give `points` where it is not smooth, or a support that fits it closely."
        )
    return float(value)


def stieltjes_recurrence(
    weight: Func, support: tuple[float, float], n: int, **quad_kwargs: Any
) -> tuple[Array, Array]:
    """The `(alpha, beta)` of `Measure.recurrence_coeffs` for any weight, found numerically.

    `quad_kwargs` go to `scipy.integrate.quad`. An integral that it cannot find raises `ValueError`.
    """
    low, high = map(float, constant("support", support))
    alpha: list[float] = []
    norms: list[float] = []

    def moment(factor: Callable[[float], float], size: float = 0.0) -> float:
        """The integral of `factor` times the next polynomial's square, before it is normalised."""

        def integrand(x: float) -> float:
            before, value = 0.0, 1.0
            for centre, norm in zip(alpha, norms, strict=True):
                before, value = value / norm, (x - centre) * value / norm - norm * before
            density = float(weight(np.float64(x)))
            return density and factor(x) * density * value * value

        return integral(integrand, (low, high), size, **quad_kwargs)

    for _ in range(count(n, "n")):
        square = moment(lambda x: 1.0)
        alpha.append(moment(lambda x: x, moment(abs)) / square)
        norms.append(math.sqrt(square))
    return np.array(alpha), np.array(norms) ** 2
