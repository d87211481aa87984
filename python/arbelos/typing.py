"""Archimedes' names for annotations. No static type covers both traced and plain arrays."""

from typing import Any, TypeAlias

from ._core import TracedArray
from ._types import Tree

__all__ = ["ArrayLike", "CasadiMatrix", "DTypeLike", "ShapeLike", "Tree"]

ArrayLike: TypeAlias = Any
CasadiMatrix: TypeAlias = TracedArray
DTypeLike: TypeAlias = Any
ShapeLike: TypeAlias = tuple[int, ...]
