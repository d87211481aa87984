"""Slices whose lengths are traced, such as `A[i, :j]`, at a cost that follows those lengths.

`bounds` has the arithmetic of lengths, and `sweeps` records maps and loops over them. `array` has
the array itself, and `functions` its products and reductions.
"""

from . import functions
from .array import Sliced, assign, gather, scatter
from .pairs import SlicedPair

__all__ = ["Sliced", "SlicedPair", "assign", "functions", "gather", "scatter"]
