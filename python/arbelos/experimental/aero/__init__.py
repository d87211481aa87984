"""Air, gravity and sensors for a flying `RigidBody`, in SI units."""

from ...spatial import RigidBody, euler_kinematics, euler_to_dcm
from .atmosphere import (
    AtmosphereConfig,
    AtmosphereModel,
    ConstantAtmosphere,
    ConstantAtmosphereConfig,
    StandardAtmosphere1976,
    StandardAtmosphere1976Config,
)
from .frames import wind_frame
from .gravity import (
    ConstantGravity,
    ConstantGravityConfig,
    GravityConfig,
    GravityModel,
    PointGravity,
    PointGravityCartesianConfig,
    PointGravityLatLonConfig,
)
from .sensors import (
    Accelerometer,
    AccelerometerConfig,
    Gyroscope,
    GyroscopeConfig,
    LineOfSight,
    LineOfSightConfig,
)

__all__ = [
    "Accelerometer", "AccelerometerConfig", "AtmosphereConfig", "AtmosphereModel",
    "ConstantAtmosphere", "ConstantAtmosphereConfig", "ConstantGravity", "ConstantGravityConfig",
    "GravityConfig", "GravityModel", "Gyroscope", "GyroscopeConfig", "LineOfSight",
    "LineOfSightConfig", "PointGravity", "PointGravityCartesianConfig", "PointGravityLatLonConfig",
    "RigidBody", "StandardAtmosphere1976", "StandardAtmosphere1976Config", "euler_kinematics",
    "euler_to_dcm", "wind_frame",
]  # fmt: skip
