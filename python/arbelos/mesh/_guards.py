"""A scene that a compiled function uses.

What the function reads of it is checked before each call. A change to it is refused, since that
would happen only while the function is traced.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from .. import _core
from .._refusals import refusal
from .._rewrite import thread
from .._rewrite.outside import Ref
from .._types import Array, Func

_T = TypeVar("_T")


def note_birth(scene: _core.Scene) -> None:
    if thread.trace:
        thread.trace.memo["scene", scene.identity()] = scene


def _is_outside(scene: _core.Scene) -> bool:
    """Whether a function is being traced that has not made this scene."""
    return bool(thread.trace) and ("scene", scene.identity()) not in thread.trace.memo


def watched(scene: _core.Scene, read: Callable[[], _T]) -> _T:
    """`read()`. A function that is being traced is traced again when that changes."""
    value = read()
    if _is_outside(scene):
        ref = Ref("owner", None, "a scene", owner=scene)
        thread.trace.outside.guard(ref, "predicate", lambda _: read() == value)
    return value


def watch(scene: _core.Scene) -> None:
    """A function that is being traced is traced again when anything in the scene changes."""
    watched(scene, scene.version)


def data(array: Array, attribute: _core.Attribute) -> Array:
    """The value of a data attribute. A compiled function reads it as it does a global array."""
    if not _is_outside(attribute.scene()):
        return array._stored_value
    return thread.trace.read(
        thread.trace.outside.slot(array, "attribute", "_stored_value", "value")
    )


def refuse_change(scene: _core.Scene, what: str) -> None:
    if _is_outside(scene):
        raise refusal(
            f"{what} changes a scene, which a compiled function cannot do.\n"
            "Do so in its caller, or use scene.function, equilibrium or time_step with inputs."
        )


def unguarded(hook: Func | None) -> Func | None:
    """A hook that works on the scene itself, even if a trace happens to run its solver."""

    def call(*args: Any) -> Any:
        trace, thread.trace = thread.trace, None
        try:
            return hook and hook(*args)
        finally:
            thread.trace = trace

    return None if hook is None else call
