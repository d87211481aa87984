"""Between Kepler's elements and a position with a velocity."""

import numpy as np

from ..._conversion import numbers
from ..._struct import struct
from ..._types import Array
from ...spatial import euler_to_dcm
from ...spatial._components import vector
from .constants import EARTH_MU
from .constants import EARTH_RADIUS as EARTH_RADIUS

__all__ = [
    "CartesianState", "KeplerElements", "cartesian_to_kepler", "eccentricity", "inclination",
    "kepler_to_cartesian", "semi_major_axis",
]  # fmt: skip


@struct
class KeplerElements:
    """An orbit and a place on it. The angles are in radians, and `a` is negative for a hyperbola.

    The fields are the semi-major axis, the eccentricity, the inclination, the argument of
    periapsis, the right ascension of the ascending node, and the true anomaly. On a circle `omega`
    counts as zero, and in the equator's plane `RAAN` does.
    """

    a: Array
    e: Array
    i: Array
    omega: Array
    RAAN: Array
    nu: Array


@struct
class CartesianState:
    """A position and a velocity in the inertial frame of the central body."""

    r: Array
    v: Array

    @classmethod
    def from_kepler(cls, kepler: KeplerElements, mu: Array = EARTH_MU) -> "CartesianState":
        """See `kepler_to_cartesian`."""
        state = kepler_to_cartesian(kepler, mu)
        return cls(state.r, state.v)


def _vectors(r: Array, v: Array) -> tuple[Array, Array]:
    return vector(r, 3, "r") * 1.0, vector(v, 3, "v") * 1.0


def _towards_periapsis(r: Array, v: Array, mu: Array) -> Array:
    return np.cross(v, np.cross(r, v)) / mu - r / np.linalg.norm(r)


def eccentricity(r: Array, v: Array, mu: Array) -> Array:
    """The eccentricity of the orbit through `r` with the velocity `v`."""
    return np.linalg.norm(_towards_periapsis(*_vectors(r, v), mu))


def semi_major_axis(r: Array, v: Array, mu: Array) -> Array:
    """The semi-major axis of the orbit through `r` with the velocity `v`."""
    r, v = _vectors(r, v)
    return 1 / (2 / np.linalg.norm(r) - v @ v / mu)


def inclination(r: Array, v: Array) -> Array:
    """The inclination of the orbit through `r` with the velocity `v`."""
    x, y, z = np.cross(*_vectors(r, v))
    return np.arctan2(np.hypot(x, y), z)


def kepler_to_cartesian(
    oe: KeplerElements, mu: Array = EARTH_MU, tol: float = 1e-8
) -> CartesianState:
    """The position and the velocity. An `e` or a `sin(i)` below `tol` leaves an angle undefined."""
    cos, sin, latus = np.cos(oe.nu), np.sin(oe.nu), oe.a * (1 - oe.e) * (1 + oe.e)
    if latus <= 0 or 1 + oe.e * cos <= 0:
        raise ValueError(
            "the elements describe no point of an orbit: a (1 - e²) and 1 + e cos(nu) must be"
            " positive"
        )
    omega = np.where(np.abs(oe.e) < tol, 0, oe.omega)
    node = np.where(np.abs(np.sin(oe.i)) < tol, 0, oe.RAAN)
    along, across, _ = euler_to_dcm(numbers([node, oe.i, omega]), "ZXZ")
    return CartesianState(
        latus / (1 + oe.e * cos) * (cos * along + sin * across),
        np.sqrt(mu / latus) * ((oe.e + cos) * across - sin * along),
    )


def _angle(start: Array, end: Array, axis: Array) -> Array:
    """The turn about a unit axis, from 0 to 2π. Rounding error does not take 0 to 2π."""
    angle = np.arctan2(np.cross(start, end) @ axis, start @ end)
    return angle + np.where(angle < -1e-12, 2 * np.pi, 0)


def cartesian_to_kepler(
    oe: CartesianState, mu: Array = EARTH_MU, tol: float = 1e-8
) -> KeplerElements:
    """The inverse of `kepler_to_cartesian`. An undefined `omega` or `RAAN` is zero."""
    (r, v), (x, _, z) = _vectors(oe.r, oe.v), np.eye(3)
    momentum, periapsis = np.cross(r, v), _towards_periapsis(r, v, mu)
    if not momentum.any():
        raise ValueError("a body that moves along its radius has no orbital plane")
    normal, e = momentum / np.linalg.norm(momentum), np.linalg.norm(periapsis)
    node = np.where(np.hypot(normal[0], normal[1]) < tol, x, np.cross(z, normal))
    periapsis = np.where(e < tol, node, periapsis)
    angles = _angle(node, periapsis, normal), _angle(x, node, z), _angle(periapsis, r, normal)
    return KeplerElements(semi_major_axis(r, v, mu), e, inclination(r, v), *angles)
