"""The Earth's gravitational parameter and mean radius, in SI units."""

EARTH_MU = 3.986e14
EARTH_RADIUS = 6371e3
