"""The points at which a basis is evaluated, in the user's domain and in the reference one."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .._concrete import required
from .._types import Array
from ..measure import ReferenceDomain

Domain = Mapping[str, Any]
# A reference point this near to a breakpoint is on it, since mapping it may have rounded.
SLACK = 8 * float(np.finfo(float).eps)


def to_reference(x: Array, a: Array, b: Array) -> Array:
    """The map from `[a, b]` to [-1, 1], in a form that is exact at both ends."""
    return ((x - a) - (b - x)) / (b - a)


def affine(kind: ReferenceDomain, domain: Domain) -> tuple[Array, Array]:
    scale, shift = kind.affine_params(**domain)
    if np.ndim(scale) or np.ndim(shift):
        raise ValueError("each parameter of a domain must be one number.\nFor a batch, use vmap.")
    return required(scale, scale > 0, ValueError("a domain must have a < b")), shift


class Points:
    """A vector of points `x` of a domain, or of reference points `t`. Either gives the other.

    A point on a breakpoint belongs to the piece that holds `t + lean`.
    """

    def __init__(
        self,
        kind: ReferenceDomain,
        domain: Domain,
        lean: Array = SLACK,
        *,
        x: Array = None,
        t: Array = None,
    ) -> None:
        self.kind, self.domain, self.lean, self._x, self._t = kind, domain, lean, x, t
        self.count = len(x if t is None else t)
        # Whether these are the user's own points, all of which lean to one side.
        self.is_given = t is None and isinstance(lean, float)
        self.side = "left" if self.is_given and lean < 0 else "right"

    @cached_property
    def _affine(self) -> tuple[Array, Array]:
        return affine(self.kind, self.domain)

    @property
    def scale(self) -> Array:
        return self._affine[0]

    @cached_property
    def x(self) -> Array:
        return self.scale * self._t + self._affine[1] if self._x is None else self._x

    @cached_property
    def t(self) -> Array:
        if self._t is not None:
            return self._t
        scale, shift = self._affine
        if self.domain.get("a") is None:
            return (self.x - shift) / scale
        return ((self.x - self.domain["a"]) - (self.domain["b"] - self.x)) / (2 * scale)

    def pieces(self, edges: Array) -> Array:
        """The piece of each point. The first and the last go on beyond the ends."""
        if len(edges) == 2:
            return np.zeros(self.count, int)
        return np.searchsorted(edges[1:-1], self.t + self.lean)

    def are_outside(self) -> Array:
        if self._t is not None or self.domain.get("a") is None:
            return abs(self.t) > 1 + SLACK
        # The ends are compared unmapped, so that they are inside in single precision too.
        a, b = self.domain["a"], self.domain["b"]
        slack = SLACK * (abs(a) + abs(b))
        return (self.x < a - slack) | (self.x > b + slack)
