"""Gravity in a frame that is fixed to the ground."""

from typing import Any, Protocol

import numpy as np

from ..._config import StructConfig, UnionConfig
from ..._conversion import numbers
from ..._struct import struct
from ..._types import Array
from ...spatial import euler_to_dcm
from ...spatial._components import vector
from ..astro.constants import EARTH_MU


class GravityModel(Protocol):
    """A function from a position to the acceleration of gravity there, in the same axes."""

    def __call__(self, p_E: Array) -> Array: ...


@struct
class ConstantGravity:
    """`[0, 0, g0]` everywhere, for a frame whose third axis points down."""

    g0: Array = 9.81

    def __call__(self, p_E: Array) -> Array:
        return numbers([0.0, 0.0, self.g0])


@struct
class PointGravity:
    """The inverse square law, seen from a frame N.

    `p_EN` is the origin of N, measured from the mass. The columns of `R_EN` are the axes of N.
    """

    p_EN: Array
    R_EN: Array
    mu: Array = EARTH_MU

    def __call__(self, p_E: Array) -> Array:
        axes = numbers(self.R_EN)
        r = vector(self.p_EN, 3, "p_EN") + axes @ vector(p_E, 3, "The position") * 1.0
        return -self.mu / np.linalg.norm(r) ** 3 * (r @ axes)


class ConstantGravityConfig(StructConfig, type="constant"):
    """Builds a `ConstantGravity`."""

    g0: float = 9.81

    def build(self) -> ConstantGravity:
        return ConstantGravity(self.g0)


class PointGravityCartesianConfig(StructConfig, type="point_cartesian"):
    """Builds a `PointGravity` from its own fields."""

    p_EN: Any
    R_EN: Any
    mu: float = EARTH_MU

    def build(self) -> PointGravity:
        origin, axes = np.array(self.p_EN, float), np.array(self.R_EN, float)
        if axes.shape != (3, 3):
            raise ValueError(f"R_EN must have shape (3, 3). Got {axes.shape}")
        return PointGravity(vector(origin, 3, "p_EN"), axes, self.mu)


class PointGravityLatLonConfig(StructConfig, type="point_latlon"):
    """Builds a `PointGravity` for north, east and down axes at `lat` and `lon`, in degrees."""

    lat: float
    lon: float
    RE: float = 6378100.0
    mu: float = EARTH_MU

    def build(self) -> PointGravity:
        axes = euler_to_dcm(np.deg2rad([self.lon, -90 - self.lat]), "ZY").T
        return PointGravity(-self.RE * axes[:, 2], axes, self.mu)


GravityConfig: Any = UnionConfig.__class_getitem__(
    (ConstantGravityConfig, PointGravityCartesianConfig, PointGravityLatLonConfig)
)
