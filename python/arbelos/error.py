"""The errors of Arbelos. A mistake for which NumPy raises gets NumPy's own exception type."""

from typing import Any

__all__ = [
    "CodegenError",
    "DeviceError",
    "Error",
    "FileError",
    "LimitError",
    "NonFiniteError",
    "RetraceWarning",
    "ShapeDtypeError",
    "SolverError",
    "SweepError",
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
    """The device that was asked for is missing, is full, or cannot run a step."""


class FileError(Error, ValueError):
    """Something cannot be saved, or a file is damaged, too new, or not one of ours."""


class SweepError(Error):
    """A sweep failed. If an instance raised our error or NumPy's, it has that type too."""

    index: int | None
    """The first instance that failed, or `None` if it was the executor."""
    finished: Any
    """For each instance, whether it has its results."""
    results: Any
    """The results of the whole batch. Where they are missing they are NaN, or zero."""


class RetraceWarning(UserWarning):
    """A function is being traced and compiled again and again."""
