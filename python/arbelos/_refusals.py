"""Errors that say what happened, on which of the user's lines, and what to do."""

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

LIKE = "Build arrays of traced values with np.array([...], like=x), where x is traced."
SPARSE = "a sparse matrix is used with a traced array.\nWrite ab.array(A) @ x."

# These test the items of an object array one by one, with no frame of their own to show for it.
_COMPARES_OBJECTS = r"\.(clip|f?max(imum)?|f?min(imum)?|sign|arg(max|min)|sort)\("
_TESTS_ITSELF = r"(?<![.\w])(if|while|and|or|not|min|max|float|int|bool|math|range)\b"
_IN_PLACE_OF_SCIPY = {
    "integrate": "Use ab.odeint",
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


class _Suspicion(threading.local):
    """What has happened in this thread's trace that would explain a later error from NumPy."""

    # The user's frame and instruction, and the message to give if that instruction fails.
    place: tuple[int, int] | None = None
    message = ""
    made_objects = False


_suspicion = _Suspicion()


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in ("arbelos", "numpy", "scipy", "contextlib")


def _users_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and not _is_users(frame):
        frame = frame.f_back
    return frame


def _located(message: str, frame: FrameType | None, line: int) -> TraceError:
    if frame is None:
        return TraceError(message)
    path = frame.f_code.co_filename
    source = linecache.getline(path, line, frame.f_globals).strip()
    what, _, advice = message.partition("\n")
    return TraceError(f"{what}\n  {os.path.basename(path)}:{line}: {source}\n{advice}".rstrip())


def refusal(message: str) -> TraceError:
    """An error with the user's current line between the first line of `message` and the rest."""
    frame = _users_frame()
    return _located(message, frame, frame.f_lineno if frame else 0)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Gives a warning at the user's current line."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((k for k, frame in enumerate(frames, 1) if _is_users(frame)), 1)
    warnings.warn(message, category, level)


def native_error(kind: str, message: str) -> Exception:
    """The exception for an error of the Rust crates."""
    return refusal(message) if kind == "Trace" else NATIVE.get(kind, Error)(message)


def _inside_scipy() -> str | None:
    """The message to give if the user's line has called SciPy, whose own lines mean little."""
    message = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package, *modules = str(frame.f_globals.get("__name__")).split(".")
        if _is_users(frame):
            break
        if package == "scipy" and modules[:1] == ["sparse"]:
            message = SPARSE
        elif package == "scipy" and not (message and modules[:1] == ["_lib"]):
            name = f"scipy.{modules[0]}.{frame.f_code.co_name}"
            advice = _IN_PLACE_OF_SCIPY.get(modules[0], "Write it with the manual's functions")
            message = (
                f"{'this SciPy function' if '._' in name else name} cannot be traced.\n"
                f"{advice}, or call it through ab.callback."
            )
    return message


def suspect(message: str, *, makes_objects: bool = False) -> None:
    """Has `message` replace the error, if the instruction that the user is at should fail."""
    frame = _users_frame()
    place = (id(frame), frame.f_lasti) if frame else None
    if place != _suspicion.place or not makes_objects:
        _suspicion.place, _suspicion.message = place, _inside_scipy() or message
    _suspicion.made_objects |= makes_objects


def needs_value(what: str, value: _core.TracedArray, advice: str) -> TraceError:
    """The error for code that needs the numbers in a traced array."""
    names = [f"`{name}`" for name in _core.dependencies(value) if name.isidentifier()]
    if len(names) == 1:
        advice = f"It depends on the argument {names[0]}. {advice}".rstrip()
        advice += f" If it seldom changes, list {names[0]} in static_argnames."
    elif names:
        advice = f"It depends on the arguments {', '.join(names)}. {advice}"
    frame = _users_frame()
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno) if frame else ""
    is_numpys = re.search(_COMPARES_OBJECTS, line) and not re.search(_TESTS_ITSELF, line)
    if what.startswith("`if`") and is_numpys:
        what, advice = "NumPy cannot do this with an object array, as np.array([a, b]) is.", LIKE
    elif _suspicion.made_objects:
        advice += f"\n{LIKE}"
    suspect(f"{what}\n{advice}")
    return refusal(_suspicion.message)


def _explanation(error: Exception) -> TraceError | None:
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    # An error that we raised, or a ragged list, needs no other explanation.
    is_ours = str(entries[-1].tb_frame.f_globals.get("__name__")).startswith("arbelos")
    if is_ours or "inhomogeneous" in str(error):
        return None
    for entry in entries:
        if (id(entry.tb_frame), entry.tb_lasti) == _suspicion.place:
            return _located(_suspicion.message, entry.tb_frame, entry.tb_lineno)
    signs = (
        "dtype('O')",
        "object arrays",
        "input types",
        "TracedArray",
        "only integers",
        "used as",
        "has no callable",
        "read-only",
    )
    if _suspicion.made_objects and any(sign in str(error) for sign in signs):
        frames = traceback.walk_tb(error.__traceback__)
        frame, line = next((each for each in reversed([*frames]) if _is_users(each[0])), (None, 0))
        return _located(f"NumPy cannot do this with an object array.\n{LIKE}", frame, line)
    return None


@contextmanager
def boundary() -> Iterator[None]:
    """Surrounds a trace. NumPy replaces some of our errors with its own; this puts them back."""
    outer = vars(_suspicion).copy()
    try:
        yield
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        explanation = None if isinstance(error, Error) else _explanation(error)
        if explanation is None:
            if re.search("'(list|tuple)'", str(error)) and not hasattr(error, "__notes__"):
                error.add_note("A list or a tuple reaches the function as one. Pass an np.array.")
            raise
        raise explanation from error
    finally:
        vars(_suspicion).clear()
        vars(_suspicion).update(outer)
