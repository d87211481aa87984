"""The classical weights, each with the recurrence of its orthogonal polynomials."""

import abc
import math
from typing import Any, ClassVar

import numpy as np
from scipy import special

from .._types import Array
from ._arguments import Record, called, count, inexact, record, table
from ._domains import HalfLine, RealLine, ReferenceDomain, UnitInterval
from ._stieltjes import integral, stieltjes_recurrence


class Measure(Record, abc.ABC):
    """A weight function on a reference domain.

    A subclass gives `domain` and `weight`. Its mass and recurrence are then found numerically.
    """

    domain: ClassVar[ReferenceDomain]
    # Whether the weight is constant, so that a rule can be repeated on pieces of the domain.
    uniform_weight: ClassVar[bool] = False
    # Whether the mapped weight belongs to the same family.
    affine_invariant: ClassVar[bool] = False

    @abc.abstractmethod
    def weight(self, x: Array) -> Array:
        """The weight at points of the reference domain."""

    @property
    def support(self) -> tuple[float, float]:
        """The ends of the reference domain."""
        return self.domain.support

    @property
    def reference_mass(self) -> float:
        """The integral of the weight over the reference domain."""
        return integral(lambda x: float(self.weight(np.float64(x))), self.support)

    def affine_params(self, *args: Any, **kwargs: Any) -> tuple[Array, Array]:
        """The `(scale, shift)` of the domain with these parameters."""
        return self.domain.affine_params(*args, **kwargs)

    def mass(self, *args: Any, **kwargs: Any) -> Array:
        """The integral of the weight over the domain with these parameters."""
        return self.affine_params(*args, **kwargs)[0] * self.reference_mass

    def __call__(self, x: Array, *params: Any, density: bool = False, **kwparams: Any) -> Array:
        scale, shift = self.affine_params(*params, **kwparams)
        weight = called(self.weight, (inexact(x) - shift) / scale)
        return weight / (scale * self.reference_mass) if density else weight

    def recurrence_coeffs(self, n: int) -> tuple[Array, Array]:
        """The first `n` of `(alpha, beta)`, where `beta[0]` is the mass and the monic orthogonal
        polynomials are `p[k + 1] = (t - alpha[k]) * p[k] - beta[k] * p[k - 1]`."""
        return stieltjes_recurrence(self.weight, self.support, n)

    def _with_mass(self, alpha: Array, later: Array) -> tuple[Array, Array]:
        return alpha, np.concatenate([[self.reference_mass], later])


def _degrees(n: int) -> Array:
    return np.arange(count(n, "n"), dtype=float)


@record
class LegendreMeasure(Measure):
    """The weight 1 on [-1, 1]."""

    domain = UnitInterval()
    uniform_weight = affine_invariant = True

    def weight(self, x: Array) -> Array:
        return np.ones_like(inexact(x))

    @property
    def reference_mass(self) -> float:
        return 2.0

    def recurrence_coeffs(self, n: int) -> tuple[Array, Array]:
        k = _degrees(n)
        return self._with_mass(0 * k, k[1:] ** 2 / (4 * k[1:] ** 2 - 1))


@record
class JacobiMeasure(Measure):
    """The weight `(1 - t)**alpha * (1 + t)**beta` on [-1, 1], with both powers above -1."""

    alpha: float
    beta: float

    domain = UnitInterval()
    affine_invariant = True

    def __post_init__(self) -> None:
        alpha, beta = (float(table(getattr(self, x), x, 0)) + 0.0 for x in ("alpha", "beta"))
        if min(alpha, beta) <= -1:
            raise ValueError(f"alpha and beta must be > -1, not {alpha} and {beta}")
        self._set(alpha=alpha, beta=beta)

    def weight(self, x: Array) -> Array:
        x = inexact(x)
        return (1 - x) ** self.alpha * (1 + x) ** self.beta

    @property
    def reference_mass(self) -> float:
        a, b = self.alpha + 1, self.beta + 1
        return math.exp((a + b - 1) * math.log(2) + special.betaln(a, b))

    def recurrence_coeffs(self, n: int) -> tuple[Array, Array]:
        a, b, k = self.alpha, self.beta, _degrees(n)[1:]
        s = 2 * k + a + b
        alpha = np.concatenate([[(b - a) / (a + b + 2)], (b - a) * (b + a) / (s * (s + 2))])
        # This quotient is 1 at k = 1, where both of its terms vanish if a + b = -1.
        ratio = np.divide(k + a + b, s - 1, out=np.ones_like(k), where=k > 1)
        return self._with_mass(alpha, 4 * k * (k + a) * (k + b) * ratio / (s**2 * (s + 1)))


@record
class LaguerreMeasure(Measure):
    """The weight `exp(-t)` on the half line."""

    domain = HalfLine()
    affine_invariant = True

    def weight(self, x: Array) -> Array:
        return np.exp(-inexact(x))

    @property
    def reference_mass(self) -> float:
        return 1.0

    def recurrence_coeffs(self, n: int) -> tuple[Array, Array]:
        k = _degrees(n)
        return self._with_mass(2 * k + 1, k[1:] ** 2)


@record
class ProbabilistsHermiteMeasure(Measure):
    """The weight `exp(-t**2 / 2)` on the real line, whose density is the standard normal one."""

    domain = RealLine()
    affine_invariant = True

    def weight(self, x: Array) -> Array:
        return np.exp(-(inexact(x) ** 2) / 2)

    @property
    def reference_mass(self) -> float:
        return math.sqrt(2 * math.pi)

    def recurrence_coeffs(self, n: int) -> tuple[Array, Array]:
        k = _degrees(n)
        return self._with_mass(0 * k, k[1:])


@record
class PhysicistsHermiteMeasure(Measure):
    """The weight `exp(-t**2)` on the real line."""

    domain = RealLine()
    affine_invariant = True

    def weight(self, x: Array) -> Array:
        return np.exp(-(inexact(x) ** 2))

    @property
    def reference_mass(self) -> float:
        return math.sqrt(math.pi)

    def recurrence_coeffs(self, n: int) -> tuple[Array, Array]:
        k = _degrees(n)
        return self._with_mass(0 * k, k[1:] / 2)
