"""Attitudes as structs."""

from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from .._struct import field, struct
from .._types import Array
from ._components import checked, vector
from ._euler import (
    axes_of,
    checked_angles,
    euler_kinematics,
    euler_to_dcm,
    euler_to_quaternion,
    quaternion_to_euler,
)
from ._quaternion import (
    dcm_to_quaternion,
    normalized,
    quaternion_inverse,
    quaternion_kinematics,
    quaternion_multiply,
    quaternion_to_dcm,
)


@runtime_checkable
class Attitude(Protocol):
    """What `RigidBody` needs of the attitude of a body B in a frame N."""

    def as_matrix(self) -> Array:
        """The matrix that takes components in N to components in B."""

    def inv(self) -> "Attitude":
        """The attitude of N in B."""

    def kinematics(self, w_B: Array, /) -> "Attitude":
        """The rate for the body rate `w_B`, in the same class. It is no attitude itself."""


class _Components:
    """A struct that is also a sequence of the numbers in its `array`."""

    array: Array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Array:
        return self.array[index]

    def __iter__(self) -> Array:
        return iter(self.array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype) if copy else np.asarray(self.array, dtype)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float) or getattr(value, "shape", None) == ()


@struct
class Quaternion(_Components):
    """An attitude as `[w, x, y, z]`, stored as it is given.

    `p * q` is normalised. `p + q`, `p - q` and the product with a number are not.
    """

    array: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "array", checked(self.array, 4, "Quaternion").copy())

    @classmethod
    def identity(cls) -> Self:
        """No rotation."""
        return cls(np.array([1.0, 0.0, 0.0, 0.0]))

    @classmethod
    def from_matrix(cls, matrix: Array) -> Self:
        """From a direction cosine matrix."""
        return cls(dcm_to_quaternion(matrix))

    @classmethod
    def from_quat(cls, quat: Array) -> Self:
        """A copy."""
        return cls(quat)

    @classmethod
    def from_euler(cls, euler: Array, seq: str | None = None) -> Self:
        """From an `EulerAngles`, or from angles about the axes `seq`, by default "xyz"."""
        if not isinstance(euler, EulerAngles):
            return cls(euler_to_quaternion(euler, "xyz" if seq is None else seq))
        if seq is not None:
            raise ValueError(
                "If `euler` is an EulerAngles instance, `seq` should not be passed: it has its own"
            )
        return cls(euler_to_quaternion(euler.array, euler.seq))

    def as_matrix(self) -> Array:
        """The direction cosine matrix."""
        return quaternion_to_dcm(self.array)

    def as_quat(self) -> Self:
        """Itself."""
        return self

    def as_euler(self, seq: str) -> "EulerAngles":
        """The angles about the three axes `seq`."""
        return EulerAngles.from_quat(self, seq)

    def inv(self) -> Self:
        """The conjugate."""
        return type(self)(quaternion_inverse(self.array))

    def normalize(self) -> Self:
        """The multiple of length one."""
        return type(self)(normalized(self.array))

    def kinematics(self, w: Array, baumgarte: Array = None) -> Self:
        """The rate for the body rate `w`. A positive `baumgarte` draws the length back to one."""
        return type(self)(quaternion_kinematics(self.array, w, baumgarte))

    def mul(self, other: "Quaternion", normalize: bool = False) -> Self:
        """Hamilton's product."""
        product = quaternion_multiply(self.array, other)
        return type(self)(normalized(product) if normalize else product)

    def __mul__(self, other: Any) -> Self:
        if isinstance(other, Quaternion):
            return self.mul(other, normalize=True)
        return self.__rmul__(other)

    def __rmul__(self, other: Any) -> Self:
        if not _is_scalar(other):
            raise ValueError(
                f"Multiplication not supported for Quaternion and {type(other)}. The other factor"
                " must be a Quaternion or a number."
            )
        return type(self)(other * self.array)

    def _term(self, other: Any) -> Array:
        if _is_scalar(other):
            return other
        return checked(other, 4, "What is added to a Quaternion").reshape(self.array.shape)

    def __add__(self, other: Any) -> Self:
        return type(self)(self.array + self._term(other))

    def __sub__(self, other: Any) -> Self:
        return type(self)(self.array - self._term(other))

    def __neg__(self) -> Self:
        return type(self)(-self.array)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        # NumPy's scalars multiply as Python's do. To all other ufuncs this is an array.
        if ufunc is np.multiply and method == "__call__" and _is_scalar(args[0]) and not kwargs:
            return self.__rmul__(args[0])
        arrays = [each.array if isinstance(each, Quaternion) else each for each in args]
        return getattr(ufunc, method)(*arrays, **kwargs)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.array})"


@struct
class EulerAngles(_Components):
    """An attitude as angles about the axes `seq`, which is static: "xyz" are fixed, "XYZ" move."""

    array: Array
    seq: str = field(static=True, default="xyz")

    def __post_init__(self) -> None:
        object.__setattr__(self, "array", checked_angles(self.array, self.seq).copy())

    @classmethod
    def identity(cls, seq: str = "xyz") -> Self:
        """No rotation."""
        return cls(np.zeros(len(axes_of(seq))), seq)

    @classmethod
    def from_quat(cls, quat: Array, seq: str = "xyz") -> Self:
        """From a `Quaternion`, or its array."""
        return cls(quaternion_to_euler(quat, seq), seq)

    @classmethod
    def from_euler(cls, euler: "EulerAngles", seq: str = "xyz") -> Self:
        """The same attitude, about the axes `seq`."""
        if not isinstance(euler, EulerAngles):
            raise TypeError("from_euler takes an EulerAngles. For angles, call EulerAngles itself.")
        return cls(euler.array, seq) if seq == euler.seq else cls.from_quat(euler.as_quat(), seq)

    def as_matrix(self) -> Array:
        """The direction cosine matrix."""
        return euler_to_dcm(self.array, self.seq)

    def as_quat(self) -> Quaternion:
        """The unit quaternion."""
        return Quaternion.from_euler(self)

    def as_euler(self, seq: str = "xyz") -> Self:
        """The same attitude, about the axes `seq`."""
        return self if seq == self.seq else self.from_euler(self, seq)

    def inv(self) -> Self:
        """The opposite turns, in reverse order."""
        return type(self)(-np.flip(self.array), self.seq[::-1])

    def kinematics(self, w_B: Array) -> Self:
        """The rates of the angles for the body rate `w_B`. The axes must be "xyz"."""
        if self.seq != "xyz":
            raise NotImplementedError(
                "Euler angle kinematics currently only implemented for 'xyz' sequence, and this is"
                f" {self.seq!r}. Convert it with as_euler or as_quat."
            )
        return type(self)(euler_kinematics(self.array) @ vector(w_B, 3, "The angular velocity"))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.array}, seq={self.seq!r})"
