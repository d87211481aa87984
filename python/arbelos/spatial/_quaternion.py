"""Quaternions as plain arrays."""

import numpy as np

from .._conversion import numbers
from .._types import Array
from ._components import vector


def components(q: Array) -> Array:
    return vector(q, 4, "Quaternion")


def normalized(q: Array) -> Array:
    return q / np.linalg.norm(q)


def quaternion_multiply(q1: Array, q2: Array) -> Array:
    """Hamilton's product, which is SciPy's `r1 * r2`. It is not normalised."""
    (a, b, c, d), (w, x, y, z) = components(q1), components(q2)
    return numbers(
        [
            a * w - b * x - c * y - d * z,
            a * x + b * w + c * z - d * y,
            a * y - b * z + c * w + d * x,
            a * z + b * y - c * x + d * w,
        ]
    )


def quaternion_inverse(q: Array) -> Array:
    """The conjugate, which is the inverse of a unit quaternion."""
    w, x, y, z = components(q)
    return numbers([w, -x, -y, -z])


def quaternion_kinematics(q: Array, w: Array, baumgarte: Array = None) -> Array:
    """The rate of `q` for the body rate `w`: `½ q ⊗ [0, w] − baumgarte (q·q − 1) q`."""
    q = components(q)
    (a, b, c, d), (x, y, z) = q, vector(w, 3, "The angular velocity")
    rate = 0.5 * numbers(
        [
            -b * x - c * y - d * z,
            a * x + c * z - d * y,
            a * y - b * z + d * x,
            a * z + b * y - c * x,
        ]
    )
    return rate if baumgarte is None else rate - baumgarte * (q @ q - 1) * q


def quaternion_to_dcm(quat: Array) -> Array:
    """The direction cosine matrix. It scales with the square of the quaternion's length."""
    w, x, y, z = components(quat)
    return numbers(
        [
            [w * w + x * x - y * y - z * z, 2 * (x * y + w * z), 2 * (x * z - w * y)],
            [2 * (x * y - w * z), w * w - x * x + y * y - z * z, 2 * (y * z + w * x)],
            [2 * (x * z + w * y), 2 * (y * z - w * x), w * w - x * x - y * y + z * z],
        ]
    )


def dcm_to_quaternion(matrix: Array) -> Array:
    """The unit quaternion whose largest component is positive. Orthogonality is not checked."""
    matrix = numbers(matrix)
    if matrix.shape != (3, 3):
        raise ValueError(f"Rotation matrix must be 3x3, not of shape {matrix.shape}")
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = matrix
    # This is 4 q qᵀ. Each row is a multiple of q, and the longest has the most digits.
    outer = numbers(
        [
            [1 + xx + yy + zz, yz - zy, zx - xz, xy - yx],
            [yz - zy, 1 + xx - yy - zz, xy + yx, xz + zx],
            [zx - xz, xy + yx, 1 - xx + yy - zz, yz + zy],
            [xy - yx, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    row, largest = outer[0], outer[0, 0]
    for k in 1, 2, 3:
        is_larger = outer[k, k] > largest
        row, largest = np.where(is_larger, outer[k], row), np.where(is_larger, outer[k, k], largest)
    return normalized(row)
