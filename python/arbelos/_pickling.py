"""Pickles of functions that are not specialised yet, and so need their Python code."""

import functools
import io
import pickle
import sys
import threading
from typing import Any

import cloudpickle

from ._function import Function


class _Progress(threading.local):
    is_by_value = False


_progress = _Progress()


def _is_found(module: str, name: str, value: object) -> bool:
    found: Any = sys.modules.get(module)
    return (
        functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), found)
        is value
    )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It names the main script's classes, so that results of those can be pickled back."""

    has_named = False

    def reducer_override(self, value: Any) -> Any:
        if (
            isinstance(value, type)
            and _is_found("__main__", value.__qualname__, value)
            and value.__module__ == "__main__"
        ):
            self.has_named = True
            return NotImplemented
        return super().reducer_override(value)


@functools.lru_cache(16)
def _unpickled(with_names: bytes, whole: bytes | None) -> Any:
    """A worker gets one function with each task, and should compile it once."""
    try:
        return pickle.loads(with_names)
    except AttributeError:
        # This process has not run the main script.
        if whole is None:
            raise
        return pickle.loads(whole)


def reduce(function: Function) -> Any:
    module, name = function.__module__, vars(function)["__qualname__"]
    if module != "__main__" and _is_found(module, name, function):
        return name
    if _progress.is_by_value:
        # The code follows as state, since it may refer to this very function.
        state = {key: value for key, value in vars(function).items() if key != "_receivers"}
        return Function, (None, function._parameters, function.name), state
    _progress.is_by_value, stream = True, io.BytesIO()
    try:
        (pickler := _Pickler(stream)).dump(function)
        whole = cloudpickle.dumps(function) if pickler.has_named else None
    finally:
        _progress.is_by_value = False
    return _unpickled, (stream.getvalue(), whole)
