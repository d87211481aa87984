"""NumPy's functions on traced arrays. Each module enters its own in the table."""

from . import (
    calculus,
    creation,
    elementwise,
    histograms,
    indices,
    joining,
    linalg,
    ordering,
    polynomials,
    products,
    reductions,
    sets,
    shapes,
    ufuncs,
)
from .table import FUNCTIONS, dispatch, takes_options

__all__ = [
    "FUNCTIONS", "calculus", "creation", "dispatch", "elementwise", "histograms", "indices",
    "joining", "linalg", "ordering", "polynomials", "products", "reductions", "sets", "shapes",
    "takes_options", "ufuncs",
]  # fmt: skip
