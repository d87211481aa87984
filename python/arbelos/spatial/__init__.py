"""Attitudes and rigid bodies.

Angles are in radians, and quaternions are `[w, x, y, z]` with Hamilton's product. An attitude is
that of a body B in a frame N, and its matrix takes components in N to components in B.
"""

import warnings
from typing import TYPE_CHECKING, Any

from . import _rotation
from ._attitude import Attitude, EulerAngles, Quaternion
from ._euler import euler_kinematics, euler_to_dcm, euler_to_quaternion, quaternion_to_euler
from ._quaternion import (
    dcm_to_quaternion,
    quaternion_inverse,
    quaternion_kinematics,
    quaternion_multiply,
    quaternion_to_dcm,
)
from ._rigid_body import RigidBody

__all__ = [
    "Attitude", "EulerAngles", "Quaternion", "RigidBody", "dcm_to_quaternion", "euler_kinematics",
    "euler_to_dcm", "euler_to_quaternion", "quaternion_inverse", "quaternion_kinematics",
    "quaternion_multiply", "quaternion_to_dcm", "quaternion_to_euler",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name != "Rotation":
            raise AttributeError(f"module 'arbelos.spatial' has no attribute {name!r}")
        message = "The Rotation class is deprecated. Use Quaternion, or SciPy's Rotation."
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        return _rotation.Rotation
