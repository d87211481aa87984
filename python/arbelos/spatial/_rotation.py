"""The class that Archimedes had before `Quaternion`. Its matrices are SciPy's, not transposed."""

from typing import Self

import numpy as np

from .._conversion import numbers
from .._struct import field, struct
from .._types import Array
from ._euler import checked_angles, euler_to_quaternion, quaternion_to_euler
from ._quaternion import (
    components,
    dcm_to_quaternion,
    normalized,
    quaternion_inverse,
    quaternion_kinematics,
    quaternion_multiply,
    quaternion_to_dcm,
)


@struct
class Rotation:
    """One rotation, with the methods of SciPy's class. By default the scalar comes first."""

    quat: Array
    scalar_first: bool = field(static=True, default=True)

    @classmethod
    def identity(cls) -> Self:
        return cls(np.array([1.0, 0.0, 0.0, 0.0]))

    @classmethod
    def from_quat(cls, quat: Array, scalar_first: bool = True, normalize: bool = True) -> Self:
        quat = components(quat)
        return cls(normalized(quat) if normalize else quat.copy(), scalar_first)

    @classmethod
    def from_matrix(cls, matrix: Array) -> Self:
        return cls(dcm_to_quaternion(numbers(matrix).T))

    @classmethod
    def from_euler(cls, seq: str, angles: Array, degrees: bool = False) -> Self:
        angles = checked_angles(angles, seq)
        return cls(euler_to_quaternion(np.deg2rad(angles) if degrees else angles, seq))

    def as_quat(self, scalar_first: bool = True) -> Array:
        return np.roll(components(self.quat), scalar_first - self.scalar_first)

    def as_matrix(self) -> Array:
        return quaternion_to_dcm(self.as_quat()).T

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        angles = quaternion_to_euler(self.as_quat(), seq)
        return np.rad2deg(angles) if degrees else angles

    def apply(self, vectors: Array, inverse: bool = False) -> Array:
        vectors, matrix = numbers(vectors), self.as_matrix()
        if vectors.ndim > 2 or vectors.shape[-1:] != (3,):
            axes, shape = (2, "(N, 3)") if vectors.ndim > 1 else (1, "(3,)")
            raise ValueError(
                f"For {axes}D input, `vectors` must have shape {shape}. Got {vectors.shape}"
            )
        return vectors @ (matrix if inverse else matrix.T)

    def inv(self) -> Self:
        return type(self)(quaternion_inverse(self.as_quat()))

    def mul(self, other: "Rotation", normalize: bool = False) -> Self:
        product = quaternion_multiply(self.as_quat(), other.as_quat())
        return self.from_quat(product, normalize=normalize)

    def derivative(self, w: Array, baumgarte: Array = 0.0) -> Self:
        rate = quaternion_kinematics(self.as_quat(), w, baumgarte)
        return type(self)(np.roll(rate, self.scalar_first - 1), self.scalar_first)

    def __mul__(self, other: "Rotation") -> Self:
        return self.mul(other, normalize=True)

    def __len__(self) -> int:
        return len(self.quat)
