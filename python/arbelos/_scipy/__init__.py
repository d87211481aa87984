"""Traced forms of the commonest of SciPy's functions, which so have derivatives and need no Python.

A form gives `NotImplemented` for options that it does not cover, and the call is then a callback.
`_rewrite.scipy_forms` joins the forms to rewritten code.
"""

from . import equations, integrate, interpolate, linalg, rotation, signal, splines, stats
from .table import FORMS, OF_COMPLEX, OF_OBJECTS, Model, applied

__all__ = [
    "FORMS", "OF_COMPLEX", "OF_OBJECTS", "Model", "applied", "equations", "integrate",
    "interpolate", "linalg", "rotation", "signal", "splines", "stats",
]  # fmt: skip
