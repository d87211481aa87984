"""Errors that say what happened, on which of the user's lines, and what to do."""

import builtins
import linecache
import os
import re
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import numpy as np

from . import _core
from ._types import Array
from .error import (
    CodegenError,
    DeviceError,
    Error,
    FileError,
    LimitError,
    NonFiniteError,
    ShapeDtypeError,
    SolverError,
    TraceError,
)

SPARSE = "a sparse matrix is used with a traced array.\nWrite ab.array(A) @ x."

_IN_PLACE_OF_SCIPY = {
    "integrate": "Use ab.odeint, or np.trapezoid on a fixed grid",
    "interpolate": "Use ab.interpolant or np.interp",
    "linalg": "Use np.linalg",
    "optimize": "Use ab.root, ab.minimize or ab.optimize.least_squares",
}

NATIVE: dict[str, Callable[[str], Exception]] = {
    "Value": ValueError,
    "Type": TypeError,
    "Index": IndexError,
    "Axis": np.exceptions.AxisError,
    "Signature": ShapeDtypeError,
    "LinAlg": np.linalg.LinAlgError,
    "Solver": SolverError,
    "NonFinite": NonFiniteError,
    "Overflow": OverflowError,
    "ZeroDivision": ZeroDivisionError,
    "Limit": LimitError,
    "Codegen": CodegenError,
    "Device": DeviceError,
    "File": FileError,
}


# For the site of each check that a trace has recorded: its exception's class, and what makes that.
CHECKS: dict[int, tuple[type[BaseException], Callable[[], BaseException] | None]] = {}

Line = tuple[str, int]


class Unexplained(Error):
    """A check has failed whose exception only a more careful trace can give."""


class _Refusals(threading.local):
    count = 0


_refusals = _Refusals()


def count() -> int:
    """How many refusals this thread has made, whether or not they were caught."""
    return _refusals.count


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in ("arbelos", "numpy", "scipy", *sys.stdlib_module_names)


def _users_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and not _is_users(frame):
        frame = frame.f_back
    return frame


def users_place() -> Line | None:
    """The user's current line."""
    frame = _users_frame()
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def users_line(error: BaseException) -> Line | None:
    """The innermost of the user's lines that an exception has passed through."""
    frames = [each for each in traceback.walk_tb(error.__traceback__) if _is_users(each[0])]
    return (frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else None


def quoted(line: Line) -> str:
    return f"  {os.path.basename(line[0])}:{line[1]}: {linecache.getline(*line).strip()}".rstrip()


def located(message: str, line: Line | None = None) -> str:
    """A message with a line, or else the user's current one, after its own first line."""
    line = line or users_place()
    what, _, advice = message.partition("\n")
    return message if line is None else f"{what}\n{quoted(line)}\n{advice}".rstrip()


def refusal(message: str) -> TraceError:
    _refusals.count += 1
    return TraceError(located(message))


def noted(error: BaseException, line: Line | None) -> BaseException:
    """The user's own exception, with the line that raised it."""
    if line:
        error.add_note(f"It was raised in compiled code, at\n{quoted(line)}")
    return error


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Gives a warning at the user's current line."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((k for k, frame in enumerate(frames, 1) if _is_users(frame)), 1)
    warnings.warn(message, category, level)


def native_error(kind: str, message: str, site: int) -> BaseException:
    """The exception for an error of the Rust crates, which a run gives the site of."""
    place = _core.place_of(site)
    line = place[:2] if place else None
    if kind == "Raised" and site in CHECKS:
        make = CHECKS[site][1]
        return noted(make(), line) if make else Unexplained(message)
    if kind == "Raised":
        if not place or not place[2]:
            return Unexplained(message)
        # The check is from a file, which has no more of its class than the name.
        cls = getattr(builtins, place[2][0], None)
        is_built_in = isinstance(cls, type) and issubclass(cls, Exception)
        return noted(cls(place[2][1]) if cls and is_built_in else Error(message), line)
    if kind == "Trace":
        return refusal(message)
    return NATIVE.get(kind, Error)(located(message, line) if line else message)


def in_place_of(name: str) -> str:
    """What to do about a function of a library that cannot be traced."""
    module = name.removeprefix("scipy.").partition(".")[0] if name.startswith("scipy.") else ""
    advice = _IN_PLACE_OF_SCIPY.get(module, "Write it with the functions that the manual lists")
    return f"{advice}, or call it through ab.callback."


def blame(error: TraceError, value: Array) -> TraceError:
    """Notes in an error that it might not arise if a traced value were known."""
    if isinstance(value, _core.TracedArray):
        cause = _core.dependencies(value), value.dtype.kind != "f"
        vars(error).setdefault("causes", []).append(cause)
    return error


def needs_value(what: str, value: Array, advice: str) -> TraceError:
    """The error for code that needs the numbers in a traced array."""
    try:
        labels = _core.dependencies(value)
    except TraceError:
        # It belongs to a branch or a loop that has ended.
        return refusal(f"{what}\n{advice}")
    found = dict.fromkeys(label.partition("#")[0] for label in labels if label[0] != "<")
    if names := ", ".join(f"`{name}`" for name in found):
        advice = f"It depends on {names}. {advice}".rstrip()
    frame = _users_frame()
    if frame and type(frame.f_globals) is not dict:
        advice += (
            f"\n{frame.f_code.co_name} has no source, so its own `if`, `while` and conversions"
            " cannot be compiled. Define it in a file or in a notebook's cell."
        )
    return blame(refusal(f"{what}\n{advice}"), value)


def says(error: BaseException, words: str) -> bool:
    """Whether a message has these words. Its other arguments may be traced, and are not read."""
    return any(isinstance(each, str) and words in each for each in error.args)


def explanation(error: BaseException) -> TraceError | None:
    """The refusal behind an error that Python or NumPy has raised about a traced array."""
    if isinstance(error.__cause__, TraceError):
        return error.__cause__
    if isinstance(error, RuntimeError) and says(error, "during iteration"):
        message = "a loop changes the container that it runs over.\nRun over a list of its keys."
    elif says(error, "'mappingproxy' object"):
        message = "an older object's `__dict__` is written.\nUse setattr."
    elif says(error, "TracedArray"):
        message = f"this is not supported on traced values: {error}\n{in_place_of('')}"
    else:
        return None
    return TraceError(located(message, users_line(error)))


@contextmanager
def boundary() -> Iterator[None]:
    """Surrounds a trace. NumPy replaces some of our errors with its own; this puts them back."""
    try:
        yield
    except (TypeError, ValueError, IndexError, AttributeError, RuntimeError) as error:
        found = None if isinstance(error, Error) else explanation(error)
        if found is None:
            if re.search("'(list|tuple)'", str(error)) and not hasattr(error, "__notes__"):
                error.add_note("A list or a tuple reaches the function as one. Pass an np.array.")
            raise
        raise found from error
