"""Slices whose lengths are traced, such as `A[i, :j]`, at a cost that follows those lengths.

`bounds` has the arithmetic of lengths, and `sweeps` records maps and loops over them. `array` has
the array itself, `functions` its products and reductions, and `picks` its use as indices.
"""

from . import functions
from .array import Sliced, assign
from .pairs import SlicedPair
from .picks import gather, scatter

__all__ = ["Sliced", "SlicedPair", "assign", "functions", "gather", "scatter"]
