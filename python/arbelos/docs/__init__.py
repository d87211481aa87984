"""Helpers for notebooks."""

from . import utils

__all__ = ["utils"]
