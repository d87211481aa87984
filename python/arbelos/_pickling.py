"""Pickles of functions that are not specialised yet, and so need their Python code."""

import functools
import io
import pickle
import sys
import threading
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from ._function import Function


class _Progress(threading.local):
    is_by_value = False


_progress = _Progress()


def _is_found(module: str, name: str, value: object) -> bool:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is value


def _holds(value: object, function: Function, depth: int = 3) -> bool:
    """Whether `value` is the function, or has it in containers of no more than this depth."""
    if depth == 0 or not isinstance(value, dict | list | tuple):
        return value is function
    parts = value.values() if isinstance(value, dict) else value
    return any(_holds(part, function, depth - 1) for part in parts)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It names the main script's classes, so that results of those can be pickled back.

    It leaves out the `owners`, which hold the function in an attribute. A copy of such an object
    must have a function that reads that copy, and not a second one.
    """

    def __init__(self, stream: io.BytesIO, function: Function) -> None:
        super().__init__(stream)
        self.function, self.has_named = function, False
        self.owners: list[object] = []

    def persistent_id(self, value: Any) -> int | None:
        is_code = isinstance(value, type | ModuleType | FunctionType | Function)
        if is_code or not _holds(getattr(value, "__dict__", None), self.function):
            return None
        self.owners.append(value)
        return len(self.owners) - 1

    def reducer_override(self, value: Any) -> Any:
        is_main = isinstance(value, type) and value.__module__ == "__main__"
        if is_main and _is_found("__main__", value.__qualname__, value):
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


def _dumped(function: Function, pickler: Any) -> None:
    _progress.is_by_value = True
    try:
        pickler.dump(function)
    finally:
        _progress.is_by_value = False


def _state(function: Function) -> dict[str, Any]:
    own = "_lessons", "_retracing", "_careful"
    return {key: value for key, value in vars(function).items() if key not in own}


def _blank(description: bytes) -> Function:
    return Function(abs, *pickle.loads(description))


def _with_owners(data: bytes, owners: list[object]) -> Function:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> object:
            return owners[number]

    function: Function = Unpickler(io.BytesIO(data)).load()
    return function


def _fill(function: Function, state: tuple[bytes, list[object]]) -> None:
    vars(function).update(_state(_with_owners(*state)))


def reduce(function: Function) -> Any:
    module, name = function.__module__, vars(function)["__qualname__"]
    if module != "__main__" and _is_found(module, name, function):
        return name
    if _progress.is_by_value:
        # The code follows as state, since it may refer to this very function.
        return Function, (None, function._parameters, function.name), _state(function)
    _dumped(function, pickler := _Pickler(stream := io.BytesIO(), function))
    if pickler.owners:
        description = cloudpickle.dumps((function._parameters, function.name))
        return _blank, (description,), (stream.getvalue(), pickler.owners), None, None, _fill
    whole = io.BytesIO()
    if pickler.has_named:
        _dumped(function, cloudpickle.Pickler(whole))
    return _unpickled, (stream.getvalue(), whole.getvalue() or None)


def copied_with(function: Function, memo: dict[int, Any]) -> Function:
    """The function itself, unless it reads an object that holds it and is being copied."""
    if not memo or type(function) is not Function:
        return function
    pickler = _Pickler(stream := io.BytesIO(), function)
    try:
        _dumped(function, pickler)
    except Exception:
        if any(id(owner) in memo for owner in pickler.owners):
            raise
    if not any(id(owner) in memo for owner in pickler.owners):
        return function
    return _with_owners(stream.getvalue(), [memo.get(id(each), each) for each in pickler.owners])
