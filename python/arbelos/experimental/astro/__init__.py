"""Orbits about one body."""

from . import constants, orbital_elements

__all__ = ["constants", "orbital_elements"]
