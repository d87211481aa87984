"""Pressure and temperature against altitude."""

import abc
from typing import Any

import numpy as np

from ..._config import StructConfig, UnionConfig
from ..._conversion import numbers
from ..._struct import struct
from ..._types import Array

AIR_CONSTANT, AIR_GAMMA, STANDARD_GRAVITY = 287.05287, 1.4, 9.80665

# The layers of the standard atmosphere: the altitude of each base, and the rise of temperature.
_BASES = np.array([0.0, 11e3, 20e3, 32e3, 47e3, 51e3, 71e3, 84852])
_LAPSES = np.array([-6.5e-3, 0, 1e-3, 2.8e-3, 0, -2.8e-3, -2e-3, 0])
_TEMPERATURES = 288.15 + np.cumsum([0, *_LAPSES[:-1] * np.diff(_BASES)])


def _column(layer: Array, height: Array) -> Array:
    """The integral of `1 / T` from a layer's base up to a height above it."""
    lapse, ratio = _LAPSES[layer], height / _TEMPERATURES[layer]
    return np.where(lapse == 0, ratio, np.log1p(lapse * ratio) / np.where(lapse == 0, 1, lapse))


_COLUMNS = np.cumsum([0, *_column(np.arange(7), np.diff(_BASES))])


def _layer(alt: Array) -> tuple[Array, Array]:
    alt = numbers(alt)
    layer = np.searchsorted(_BASES[1:], alt, "right")
    return layer, alt - _BASES[layer]


@struct
class AtmosphereModel(abc.ABC):
    """An ideal gas. Calling it on `(Vt, alt)` gives the Mach number and the dynamic pressure.

    `Rs` is the specific gas constant, and `gamma` the ratio of specific heats.
    """

    Rs: Array = AIR_CONSTANT
    gamma: Array = AIR_GAMMA

    @abc.abstractmethod
    def calc_p(self, alt: Array) -> Array:
        """The pressure at an altitude."""

    @abc.abstractmethod
    def calc_T(self, alt: Array) -> Array:
        """The temperature at an altitude."""

    def __call__(self, Vt: Array, alt: Array) -> tuple[Array, Array]:
        energy = self.Rs * self.calc_T(alt)
        return Vt / np.sqrt(self.gamma * energy), 0.5 * self.calc_p(alt) / energy * Vt**2


@struct
class ConstantAtmosphere(AtmosphereModel):
    """The same air at every altitude. The defaults are those at 20 km."""

    p: Array = 5474.89
    T: Array = 216.65

    def calc_p(self, alt: Array) -> Array:
        return self.p + np.zeros(np.shape(alt))

    def calc_T(self, alt: Array) -> Array:
        return self.T + np.zeros(np.shape(alt))


@struct
class StandardAtmosphere1976(AtmosphereModel):
    """The U.S. Standard Atmosphere of 1976, in geopotential altitude.

    The lowest layer goes on below sea level. Above 84,852 m the temperature is held.
    """

    g0: Array = STANDARD_GRAVITY

    def calc_p(self, alt: Array) -> Array:
        layer, height = _layer(alt)
        return 101325 * np.exp(-self.g0 / self.Rs * (_COLUMNS[layer] + _column(layer, height)))

    def calc_T(self, alt: Array) -> Array:
        layer, height = _layer(alt)
        return _TEMPERATURES[layer] + _LAPSES[layer] * height


class _Gas(StructConfig):
    Rs: float = AIR_CONSTANT
    gamma: float = AIR_GAMMA


class ConstantAtmosphereConfig(_Gas, type="constant"):
    """Builds a `ConstantAtmosphere`."""

    p: float = ConstantAtmosphere.p
    T: float = ConstantAtmosphere.T

    def build(self) -> ConstantAtmosphere:
        return ConstantAtmosphere(self.Rs, self.gamma, self.p, self.T)


class StandardAtmosphere1976Config(_Gas, type="ussa1976"):
    """Builds a `StandardAtmosphere1976`."""

    g0: float = STANDARD_GRAVITY

    def build(self) -> StandardAtmosphere1976:
        return StandardAtmosphere1976(self.Rs, self.gamma, self.g0)


AtmosphereConfig: Any = UnionConfig.__class_getitem__(
    (ConstantAtmosphereConfig, StandardAtmosphere1976Config)
)
