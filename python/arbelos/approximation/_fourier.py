"""Sines and cosines."""

import math
from typing import Any

import numpy as np

from .._types import Array
from ..measure._arguments import choice, count, record
from ..quadrature import trapezoidal
from ._basis import Basis, TermBasis, Terms
from ._points import Points


@record
class FourierBasis(TermBasis):
    """`1, cos(pi t), sin(pi t), cos(2 pi t), ...`, made orthonormal on one period.

    `kind="full"` needs an odd `n_basis`. `"cosine"` leaves out the sines, and `"sine"` all else.
    """

    n_basis: int
    kind: str = "full"
    density: bool = False

    def __post_init__(self) -> None:
        choice(self.kind, "kind", "full", "cosine", "sine")
        self._set(n_basis=count(self.n_basis, "n_basis"), density=bool(self.density))
        if self.kind == "full" and self.n_basis % 2 == 0:
            raise ValueError(f'kind="full" needs an odd n_basis, not {self.n_basis}')

    @property
    def max_mode(self) -> int:
        """The most periods that any of its functions has in the domain."""
        return self.n_basis // 2 if self.kind == "full" else self.n_basis - (self.kind == "cosine")

    @property
    def _powers(self) -> Array:
        return np.full(self.n_basis, 0.0 if self.density else -0.5)

    @property
    def _degree(self) -> int:
        # Past this degree, the Chebyshev coefficients of cos(z t) are below 1e-16.
        z = math.pi * self.max_mode
        return math.ceil(z + 12 * math.cbrt(z) + 4)

    def _terms(self, points: Points, deriv: int) -> Terms:
        # Each wave is a mode, and the quarter turns by which it is ahead of a cosine.
        quarters = {"full": (0, 3), "cosine": (0,), "sine": (3,)}[self.kind]
        waves = [(k, q) for k in range(self.max_mode + 1) for q in quarters if k or not q]
        size = points.scale**-deriv * (math.sqrt(2) if self.density else points.scale**-0.5)
        for index, (k, quarter) in enumerate(waves):
            turned = (quarter + deriv) % 4
            factor = (-1 if turned in (1, 2) else 1) * (k * math.pi) ** deriv
            wave = (np.sin if turned % 2 else np.cos)(k * math.pi * points.t)
            yield index, wave * (size * factor * (1 if k else math.sqrt(0.5)))

    def _default_quadrature(self) -> Any:
        return trapezoidal(2 * self.max_mode + 1, periodic=True)

    def _with(self, kind: str, modes: int) -> Basis:
        n = {"full": 2 * modes + 1, "cosine": modes + 1, "sine": modes}[kind]
        return FourierBasis(n, kind, self.density)

    def _derivative(self, order: int) -> Basis:
        if self.kind == "full" or order % 2 == 0:
            return self
        if not self.max_mode:
            raise ValueError("the derivative of a constant is identically zero, and has no space")
        return self._with("sine" if self.kind == "cosine" else "cosine", self.max_mode)

    def _integral(self, order: int) -> Basis:
        if self.kind != "sine" or order > 1:
            raise NotImplementedError(
                "the antiderivative of a constant is not periodic, so only the first one of a sine"
                " series is a Fourier series.\nUse `integrate` with limits."
            )
        return self._derivative(1)

    def _product(self, other: Basis) -> Basis:
        if not isinstance(other, FourierBasis) or self.density != other.density:
            raise self._unlike(other, "family and density")
        kinds = {self.kind, other.kind}
        kind = "full" if "full" in kinds else "cosine" if len(kinds) == 1 else "sine"
        return self._with(kind, self.max_mode + other.max_mode)
