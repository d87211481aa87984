"""Sensors at a body's centre of mass. Each adds `noise * w`, for draws `w` that it is given."""

import numpy as np
import pydantic

from ..._config import StructConfig
from ..._conversion import numbers
from ..._struct import field, struct
from ..._types import Array
from ...spatial import RigidBody
from ...spatial._components import vector
from .atmosphere import STANDARD_GRAVITY
from .gravity import ConstantGravity, ConstantGravityConfig, GravityConfig, GravityModel


@struct
class Accelerometer:
    """Called on `(x, a_B, w)`, gives the specific force in body axes, in units of `g0`.

    `x` is a `RigidBody.State`, and `a_B` the inertial acceleration in body axes.
    """

    gravity: GravityModel = field(default_factory=ConstantGravity)
    g0: Array = STANDARD_GRAVITY
    noise: Array = 0.0

    def __call__(self, x: RigidBody.State, a_B: Array, w: Array) -> Array:
        force = vector(a_B, 3, "a_B") - x.att.as_matrix() @ self.gravity(x.pos)
        return force / self.g0 + self.noise * numbers(w)


@struct
class Gyroscope:
    """Called on `(x, w)`, gives the body rate of the `RigidBody.State` `x`."""

    noise: Array = 0.0

    def __call__(self, x: RigidBody.State, w: Array) -> Array:
        return vector(x.w_B, 3, "w_B") + self.noise * numbers(w)


@struct
class LineOfSight:
    """Called on `(vehicle, target, w)`, gives the target's azimuth and elevation in body axes."""

    noise: Array = 0.0

    def __call__(self, vehicle: RigidBody.State, target: RigidBody.State, w: Array) -> Array:
        offset = vector(target.pos, 3, "pos") - vector(vehicle.pos, 3, "pos")
        x, y, z = vehicle.att.as_matrix() @ offset
        return numbers([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]) + self.noise * numbers(w)


class AccelerometerConfig(StructConfig, type="basic"):
    """Builds an `Accelerometer`."""

    gravity: GravityConfig = pydantic.Field(default_factory=ConstantGravityConfig)
    g0: float = STANDARD_GRAVITY
    noise: float = 0.0

    def build(self) -> Accelerometer:
        return Accelerometer(self.gravity.build(), self.g0, self.noise)


class GyroscopeConfig(StructConfig, type="basic"):
    """Builds a `Gyroscope`."""

    noise: float = 0.0

    def build(self) -> Gyroscope:
        return Gyroscope(self.noise)


class LineOfSightConfig(StructConfig, type="basic"):
    """Builds a `LineOfSight`."""

    noise: float = 0.0

    def build(self) -> LineOfSight:
        return LineOfSight(self.noise)
