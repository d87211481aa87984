"""Euler angles as plain arrays."""

import numpy as np

from .._conversion import numbers
from .._types import Array
from ._components import checked, vector
from ._quaternion import components, normalized

# Within this many radians of a gimbal lock the third angle is set to zero, as it is in SciPy.
LOCK = 1e-7


def axes_of(seq: str) -> list[int]:
    """The axes of a sequence, numbered from zero."""
    if not isinstance(seq, str):
        raise TypeError(f"`seq` must be a string such as 'xyz', not {seq!r}")
    if not 1 <= len(seq) <= 3:
        raise ValueError(
            "Expected axis specification to be a non-empty string of upto 3 characters, such as"
            f" 'xyz', but `seq` is {seq!r}"
        )
    if seq.strip("xyz") and seq.strip("XYZ"):
        raise ValueError(
            "Expected axes from `seq` to be from ['x', 'y', 'z'] or ['X', 'Y', 'Z'], which are"
            f" fixed and moving axes, but it is {seq!r}"
        )
    axes = ["xyz".index(letter) for letter in seq.lower()]
    if any(axes[k] == axes[k - 1] for k in range(1, len(axes))):
        raise ValueError(f"Expected consecutive axes to be different, but `seq` is {seq!r}")
    return axes


def checked_angles(angles: Array, seq: str) -> Array:
    count = len(axes_of(seq))
    return checked(angles, count, f"For {seq} sequence with {count} axes, `angles`")


def _turns(angles: Array, seq: str) -> list[tuple[int, Array]]:
    """Each axis with its angle, in the order of turns about moving axes."""
    turns = [*zip(axes_of(seq), checked_angles(angles, seq).reshape(-1), strict=True)]
    return turns if seq.isupper() else turns[::-1]


def euler_to_dcm(angles: Array, seq: str = "xyz") -> Array:
    """The direction cosine matrix. `seq` has one to three axes: "xyz" are fixed, and "XYZ" move."""
    turns = _turns(angles, seq)
    rows = [*np.eye(3, dtype=np.result_type(turns[0][1], 1.0))]
    for axis, angle in turns:
        j, k, cos, sin = (axis + 1) % 3, (axis + 2) % 3, np.cos(angle), np.sin(angle)
        rows[j], rows[k] = cos * rows[j] + sin * rows[k], cos * rows[k] - sin * rows[j]
    return np.stack(rows)


def euler_to_quaternion(angles: Array, seq: str = "xyz") -> Array:
    """The unit quaternion, with SciPy's sign. `seq` is as for `euler_to_dcm`."""
    q: list[Array] = [1.0, 0.0, 0.0, 0.0]
    for axis, angle in _turns(angles, seq):
        i, j, k = 1 + axis, 1 + (axis + 1) % 3, 1 + (axis + 2) % 3
        cos, sin = np.cos(angle / 2), np.sin(angle / 2)
        q[0], q[i] = cos * q[0] - sin * q[i], cos * q[i] + sin * q[0]
        q[j], q[k] = cos * q[j] + sin * q[k], cos * q[k] - sin * q[j]
    return numbers(q)


def quaternion_to_euler(q: Array, seq: str = "xyz") -> Array:
    """The three angles of a quaternion of any length, in SciPy's ranges.

    In a gimbal lock, where only the sum or the difference of the outer angles is defined, the third
    is zero.
    """
    if isinstance(seq, str) and len(seq) != 3:
        raise ValueError(f"Expected `seq` to be a string of 3 characters, but it is {seq!r}")
    q, axes, is_fixed = normalized(components(q)), axes_of(seq), seq.islower()
    i, j, last = axes if is_fixed else axes[::-1]
    handedness = 1 if j == (i + 1) % 3 else -1
    w, x, y, z = q[0], q[1 + i], q[1 + j], handedness * q[4 - i - j]
    # The arguments of a + ib and c + id are half the sum and half the difference of the outer
    # angles, and their moduli give the middle one (Bernardes and Viollet, 2022).
    a, b, c, d = (w, x, y, z) if last == i else (w - y, x + z, w + y, z - x)
    near, far = np.hypot(a, b), np.hypot(c, d)
    middle = 2 * np.arctan2(far, near) if last == i else np.arctan2(2 * (w * y - x * z), near * far)
    has_only_sum, has_only_difference = 2 * far <= LOCK * near, 2 * near <= LOCK * far
    mirror = -1 if is_fixed else 1
    c, d = np.where(has_only_sum, a, c), np.where(has_only_sum, mirror * b, d)
    a, b = np.where(has_only_difference, c, a), np.where(has_only_difference, mirror * d, b)
    first = np.arctan2(b * c - a * d, a * c + b * d)
    third = np.arctan2(b * c + a * d, a * c - b * d) * (1 if last == i else handedness)
    return numbers([first, middle, third] if is_fixed else [third, middle, first]) + 0.0


def euler_kinematics(rpy: Array, inverse: bool = False) -> Array:
    """The matrix `H` with `rpy' = H @ w`, for "xyz" and the body rate `w`, or else its inverse."""
    roll, pitch, _ = vector(rpy, 3, "`rpy`")
    sin, cos, sin_pitch, cos_pitch = np.sin(roll), np.cos(roll), np.sin(pitch), np.cos(pitch)
    if inverse:
        rows = [[1, 0, -sin_pitch], [0, cos, sin * cos_pitch], [0, -sin, cos * cos_pitch]]
    else:
        tan = sin_pitch / cos_pitch
        rows = [[1, sin * tan, cos * tan], [0, cos, -sin], [0, sin / cos_pitch, cos / cos_pitch]]
    return numbers(rows).astype(sin.dtype)
