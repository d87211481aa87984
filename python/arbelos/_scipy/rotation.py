"""`scipy.spatial.transform.Rotation`, as unit quaternions with their scalar parts last.

SciPy tests the options and the shapes, on made-up numbers, and gives each result its shape.
"""

import functools
import math
from typing import Any

import numpy as np

from .. import _core
from .._batching import vmap
from .._core import as_traced
from .._rewrite import access
from .._types import Array, Func
from .table import FORMS, OF_OBJECTS, Model, double, require

# Below this square of an angle, its functions are series, which have derivatives at zero.
SMALL = 1e-3
# A middle Euler angle that is this near to its limit is a gimbal lock, as it is for SciPy.
LOCK = 1e-7


def _scipys() -> Any:
    from scipy.spatial.transform import Rotation

    return Rotation


def _parts(vectors: Array) -> list[Array]:
    return [*np.moveaxis(vectors, -1, 0)]


def _vectors(parts: Any) -> Array:
    return np.stack(np.broadcast_arrays(*map(as_traced, parts)), -1)


def _square(vectors: Array) -> Array:
    return np.sum(vectors * vectors, -1, keepdims=True)


def _unit(q: Array) -> Array:
    return q / np.sqrt(_square(q))


def _product(p: Array, q: Array) -> Array:
    (a, b, c, d), (x, y, z, w) = _parts(p), _parts(q)
    vector = d * x + w * a + b * z - c * y, d * y + w * b + c * x - a * z
    return _vectors([*vector, d * z + w * c + a * y - b * x, d * w - a * x - b * y - c * z])


def _even(square: Array, series: list[float], func: Func) -> Array:
    """An even function of an angle, from the angle's square."""
    is_small = square < SMALL
    large = func(np.sqrt(np.where(is_small, 1.0, square)))
    return np.where(is_small, np.polyval(series[::-1], square), large)


def _exponential(rotvec: Array) -> Array:
    square = _square(rotvec) / 4
    sine, cosine = ([(-1) ** k / math.factorial(2 * k + odd) for k in range(6)] for odd in (1, 0))
    vector = rotvec / 2 * _even(square, sine, lambda half: np.sin(half) / half)
    return np.concatenate([vector, _even(square, cosine, np.cos)], -1)


def _wrapped(angle: Array) -> Array:
    return angle + np.where(angle < -np.pi, 2 * np.pi, np.where(angle > np.pi, -2 * np.pi, 0.0))


class Rotations(Model):
    """One rotation, or an array of them."""

    FORMED = """apply as_euler as_matrix as_mrp as_quat as_rotvec inv magnitude shape single
        __getitem__ __len__ __mul__ __pow__ __rmul__"""

    def original(self) -> Any:
        return _scipys()(np.array(self.q), normalize=False)

    def original_class(self) -> type:
        return _scipys()  # type: ignore[no-any-return]

    @property
    def q(self) -> Array:
        return self.arrays[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.q.shape[:-1]  # type: ignore[no-any-return]

    @property
    def single(self) -> bool:
        return not self.shape

    def example(self) -> Any:
        return _scipys().from_quat(np.broadcast_to([0.1, 0.2, 0.3, 0.9], self.q.shape).copy())

    def __len__(self) -> int:
        return len(self.example())

    def __getitem__(self, indexer: Any) -> Any:
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        is_plain = not isinstance(indexer, tuple) and indexer is not None
        found = access.item(self.q, indexer) if is_plain else None
        return _of(found) if isinstance(found, _core.TracedArray) else NotImplemented

    def __mul__(self, other: Any) -> Any:
        if (other := model_of(other)) is None:
            return NotImplemented
        # This raises unless the shapes fit.
        self.example() * other.example()
        return _of(_unit(_product(self.q, other.q)))

    def __rmul__(self, other: Any) -> Any:
        return NotImplemented if (other := model_of(other)) is None else other * self

    def __pow__(self, n: Any) -> Any:
        if model_of(n) is not None or as_traced(n).ndim:
            return NotImplemented
        # SciPy keeps the sign of the quaternion for the powers 1 and -1.
        is_flipped = (np.abs(n) == 1) & self._is_negative()
        return _of(np.where(is_flipped, -1.0, 1.0) * _exponential(n * self.as_rotvec()))

    def inv(self) -> Any:
        return _of(self.q * [-1.0, -1.0, -1.0, 1.0])

    def _is_negative(self) -> Array:
        """Whether the first part that is not zero is negative, with the scalar part first."""
        x, y, z, w = _parts(self.q)
        return (np.where(w != 0, w, np.where(x != 0, x, np.where(y != 0, y, z))) < 0)[..., None]

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Array:
        q = np.where(self._is_negative(), -self.q, self.q) if canonical else self.q
        return np.roll(q, 1, -1) if scalar_first else _core.copy(q)

    def as_matrix(self) -> Array:
        x, y, z, w = _parts(self.q)
        rows = [
            [x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)],
            [2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)],
            [2 * (x * z - y * w), 2 * (y * z + x * w), z * z - x * x - y * y + w * w],
        ]
        return np.stack([*map(_vectors, rows)], -2)

    def as_rotvec(self, degrees: bool = False) -> Array:
        q = self.as_quat(True)
        vector, w = q[..., :3], q[..., 3:]
        # The half angle over its sine, whose series is that of the arcsine.
        series = [math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(7)]
        rotvec = 2 * vector * _even(_square(vector), series, lambda s: np.arctan2(s, w) / s)
        return np.rad2deg(rotvec) if degrees else rotvec

    def as_mrp(self) -> Array:
        w = self.q[..., 3:]
        return np.where(w < 0, -self.q[..., :3], self.q[..., :3]) / (1 + np.abs(w))

    def magnitude(self) -> Array:
        return 2 * np.arctan2(np.linalg.norm(self.q[..., :3], axis=-1), np.abs(self.q[..., 3]))

    def as_euler(
        self, seq: str, degrees: bool = False, *, suppress_warnings: bool = False
    ) -> Array:
        """By the method of Bernardes and Viollet. In a gimbal lock the third angle is zero."""
        self.example().as_euler(seq)
        is_fixed, q = seq.islower(), _parts(self.q)
        i, j, last = ("xyz".index(axis) for axis in (seq if is_fixed else seq[::-1].lower()))
        sign = 1 if j == (i + 1) % 3 else -1
        w, x, y, z = q[3], q[i], q[j], sign * q[3 - i - j]
        a, b, c, d = (w, x, y, z) if last == i else (w - y, x + z, y + w, z - x)
        middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
        # Half the sum and half the difference of the outer angles. A lock leaves only one of them.
        total, difference, mirror = np.arctan2(b, a), np.arctan2(d, c), -1 if is_fixed else 1
        difference = np.where(middle <= LOCK, mirror * total, difference)
        total = np.where(np.pi - middle <= LOCK, mirror * difference, total)
        first, third = total - difference, total + difference
        if last != i:
            middle, third = middle - np.pi / 2, sign * third
        angles = [_wrapped(first), middle, _wrapped(third)]
        found = _vectors(angles if is_fixed else angles[::-1])
        return np.rad2deg(found) if degrees else found

    def apply(self, vectors: Array, inverse: bool = False) -> Array:
        vectors, matrix = double(vectors), self.as_matrix()
        shape = self.example().apply(np.zeros(vectors.shape)).shape
        matrix = matrix.swapaxes(-1, -2) if inverse else matrix
        return np.sum(matrix * vectors[..., None, :], -1).reshape(shape)


def _of(q: Array) -> Rotations:
    return Rotations((_core.copy(q),))


def model_of(value: Any) -> Rotations | None:
    if isinstance(value, _scipys()):
        return _of(value.as_quat())
    return value if isinstance(value, Rotations) else None


def _from_quat(quat: Array, *, scalar_first: bool = False) -> Rotations:
    q = double(quat)
    _scipys().from_quat(np.ones(q.shape))
    require(_square(q) > 0, "Found zero norm quaternions in `quat`.")
    return _of(_unit(np.roll(q, -1, -1) if scalar_first else q))


def _from_rotvec(rotvec: Array, degrees: bool = False) -> Rotations:
    rotvec = double(rotvec)
    _scipys().from_rotvec(np.zeros(rotvec.shape))
    return _of(_exponential(np.deg2rad(rotvec) if degrees else rotvec))


def _from_mrp(mrp: Array) -> Rotations:
    mrp = double(mrp)
    _scipys().from_mrp(np.zeros(mrp.shape))
    return _of(np.concatenate([2 * mrp, 1 - _square(mrp)], -1) / (1 + _square(mrp)))


def _from_euler(seq: str, angles: Array, degrees: bool = False) -> Rotations:
    angles = double(angles)
    shape = _scipys().from_euler(seq, np.zeros(angles.shape)).as_quat().shape[:-1]
    halves = (np.deg2rad(angles) if degrees else angles).reshape(*shape, len(seq)) / 2
    turns = [
        _vectors([*(np.sin(half) if each == axis else 0.0 for each in "xyz"), np.cos(half)])
        for axis, half in zip(seq.lower(), _parts(halves), strict=True)
    ]
    return _of(functools.reduce(_product, turns[::-1] if seq.islower() else turns))


def _nearest(matrix: Array) -> Array:
    return _core.rotation(matrix)


def _from_matrix(matrix: Array, *, assume_valid: bool = False) -> Rotations:
    given = m = double(matrix)
    if m.shape[-2:] != (3, 3):
        raise ValueError(f"Expected `matrix` to have shape (..., 3, 3), got {m.shape}")
    if not assume_valid:
        require(~(np.linalg.det(m) <= 0), "Non-positive determinant in a rotation matrix.")
        m = _nearest(m) if m.ndim == 2 else vmap(_nearest)(m.reshape(-1, 3, 3)).reshape(m.shape)
        # Rounding must not break a tie between two signs of the quaternion.
        given = np.where(np.abs(given - m).max((-2, -1), keepdims=True) < 1e-12, given, m)
    (a, b, c), (d, e, f), (g, h, i) = map(_parts, np.moveaxis(m, -2, 0))
    # Each of these is the quaternion times one of its parts, and the largest part serves best.
    multiples = [
        [1 + a - e - i, b + d, c + g, h - f],
        [b + d, 1 - a + e - i, f + h, c - g],
        [c + g, f + h, 1 - a - e + i, d - b],
        [h - f, c - g, d - b, 1 + a + e + i],
    ]
    diagonal = _parts(np.diagonal(given, 0, -2, -1))
    largest = np.argmax(_vectors([*diagonal, diagonal[0] + diagonal[1] + diagonal[2]]), -1)
    q = _vectors(multiples[3])
    for k in range(3):
        q = np.where(as_traced(largest == k)[..., None], _vectors(multiples[k]), q)
    return _of(_unit(q))


def _concatenate(rotations: Any) -> Any:
    models = [*map(model_of, rotations)] if isinstance(rotations, list | tuple) else [None]
    if None in models:
        return NotImplemented
    return _of(np.concatenate([np.atleast_2d(each.q) for each in models if each is not None]))


_MODULE = "scipy.spatial.transform"
# Some releases have these as static methods, whose names do not tell of their class.
for _func in _from_quat, _from_rotvec, _from_mrp, _from_euler, _from_matrix, _concatenate:
    FORMS |= {f"{_MODULE}.{owner}{_func.__name__[1:]}": _func for owner in ("", "Rotation.")}
FORMS[f"{_MODULE}.Rotation"] = lambda quat: _from_quat(quat)
OF_OBJECTS[f"{_MODULE}.Rotation.apply"] = lambda owner, vectors, inverse=False: _of(
    owner.as_quat()
).apply(vectors, inverse)
