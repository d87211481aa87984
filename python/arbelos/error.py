"""The errors of Arbelos. A mistake for which NumPy raises gets NumPy's own exception type."""

__all__ = [
    "CodegenError",
    "DeviceError",
    "Error",
    "LimitError",
    "NonFiniteError",
    "ShapeDtypeError",
    "SolverError",
    "TraceError",
]


class Error(Exception):
    """The base of all errors that are particular to Arbelos."""


class TraceError(Error, TypeError):
    """Code cannot be traced or differentiated."""


class ShapeDtypeError(Error, ValueError):
    """Arguments or results do not have the structure, shapes or dtypes that are required."""


class SolverError(Error, RuntimeError):
    """An iteration did not finish."""


class NonFiniteError(SolverError, FloatingPointError, ValueError):
    """An energy of a scene, or a derivative of one, is infinite or not a number."""


class LimitError(Error, MemoryError):
    """Memory ran out, or a stated limit of size or nesting was passed."""


class CodegenError(Error):
    """A function cannot be exported as source code."""


class DeviceError(Error):
    """A function cannot run on the device that was asked for."""
