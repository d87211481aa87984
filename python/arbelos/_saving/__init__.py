"""Functions and problems as files."""

import json
import os
from typing import Any

from .. import _core
from .._function import Function, compile
from .._solvers.nlp import Problem
from .._types import Func, Tree
from ..error import FileError
from . import functions, problems

Path = str | os.PathLike[str]


def encode(f: Func | Problem, args: tuple[Tree, ...], kwargs: dict[str, Tree]) -> bytes:
    if isinstance(f, functions.Loaded | problems.Loaded) and not (args or kwargs):
        return f._encoded
    if not isinstance(f, Problem):
        subject, interface, arrays = functions.parts(f, args, kwargs)
    elif args or kwargs:
        raise TypeError("a Problem is saved with its own x0 and args, and takes no others")
    else:
        subject, interface, arrays = problems.parts(f)
    return _core.encode(subject, json.dumps(interface), arrays)


def decode(encoded: bytes) -> Function | Problem:
    subject, text, arrays = _core.decode(encoded)
    try:
        interface = json.loads(text) if text else None
        loaded: functions.Loaded | problems.Loaded
        if isinstance(subject, _core.Program):
            loaded = functions.restored(subject, interface, arrays)
        else:
            loaded = problems.Loaded(subject, interface, arrays)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise FileError(f"the file's arguments or results cannot be rebuilt: {error!r}") from error
    loaded._encoded = encoded
    return loaded


def decode_for(device: str, encoded: bytes) -> Any:
    loaded: Any = decode(encoded)
    return loaded if device == "cpu" else compile(loaded, device=device)


def save(f: Func | Problem, path: Path, *args: Tree, **kwargs: Tree) -> None:
    """Writes `f`, specialised to arguments like these, to a file that needs no Python source.

    A `Problem`, and a function that was lowered or loaded, need no arguments.
    """
    _core.write_file(path, encode(f, args, kwargs))


def load(path: Path) -> Any:
    """The compiled function or the `Problem` in a file. Nothing is imported or executed for it."""
    return decode(_core.read_file(path))
