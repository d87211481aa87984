"""Strings that are made of traced values, and the calls that print or log them."""

import builtins
import functools
import logging
import sys
import warnings
from types import CellType
from typing import Any

from .. import _core
from .._refusals import refusal
from .._types import Array, Func
from . import effects
from .exports import Exporter, Run
from .journal import Cell
from .state import current
from .values import Text

_CONVERSIONS: dict[int, Func] = {-1: lambda x: x, ord("s"): str, ord("r"): repr, ord("a"): ascii}
LOGGING = "debug", "info", "warning", "warn", "error", "exception", "critical", "log"


def deferred(func: Func, /, *args: Any, **kwargs: Any) -> Any:
    """The string that `func` makes of these arguments, now if they are known and else later."""
    exporter = Exporter(current(), copies=True)
    build = exporter.export((args, kwargs))
    real = {current().outside.register(ref): current().outside.real(ref) for ref in exporter.refs}

    def render(leaves: list[Array]) -> Any:
        args, kwargs = build(Run(leaves, real))  # type: ignore[arg-type]
        return func(*args, **kwargs)

    return Text(render, [*map(_core.copy, exporter.leaves)]) if exporter.leaves else render([])


def formatted(value: Any, conversion: int, spec: Any) -> Any:
    return deferred(lambda value, spec: format(_CONVERSIONS[conversion](value), spec), value, spec)


def concatenated(*parts: Any) -> Any:
    return "".join(parts) if all(type(x) is str for x in parts) else deferred("".join, parts)


def print_(*args: Any, **kwargs: Any) -> None:
    # The streams are looked up at each call, since a caller may redirect them.
    stream = next((x for x in ("stdout", "stderr") if kwargs.get("file") is getattr(sys, x)), None)
    if stream:
        del kwargs["file"]

    def show(*args: Any, **kwargs: Any) -> None:
        builtins.print(*args, **kwargs | ({"file": getattr(sys, stream)} if stream else {}))

    effects.perform("`print`", show, *args, **kwargs)


class Silence:
    """`warnings.catch_warnings`. The filters set in it apply to the warnings given in it."""

    def __init__(self, *, record: bool = False, action: Any = None, **options: Any) -> None:
        if record:
            raise refusal("warnings cannot be recorded in compiled code.\nDo so in its caller.")
        self.first = [] if action is None else [_filter(warnings.simplefilter, action, **options)]
        self.filters = Cell(current().new(CellType(())))

    def __enter__(self) -> None:
        self.filters.set((*self.first,))
        current().memo.setdefault("silences", []).append(self)

    def __exit__(self, *details: Any) -> None:
        current().memo["silences"].remove(self)


def _filter(func: Func, action: str, *args: Any, **kwargs: Any) -> Func:
    if action not in ("ignore", "always"):
        raise refusal(
            f"warnings cannot have the action {action!r} in compiled code.\nSet it in the caller."
        )
    return functools.partial(func, action, *args, **kwargs)


def filtering(func: Func, /, *args: Any, **kwargs: Any) -> None:
    """`warnings.simplefilter` or `warnings.filterwarnings`."""
    trace, change = current(), _filter(func, *args, **kwargs)
    silences = trace.memo.get("silences")
    if not silences:
        return effects.perform("a filter of warnings", change)
    trace.store(silences[-1].filters, (*silences[-1].filters.get(), change))


def filtered(run: Func) -> Func:
    """`run`, to be called under the filters of warnings that are set here."""
    changes = [x for each in current().memo.get("silences", ()) for x in each.filters.get()]

    def call(*args: Any) -> Any:
        with warnings.catch_warnings():
            for change in changes:
                change()
            return run(*args)

    return call if changes else run


def warn(message: Any, category: Any = None, stacklevel: int = 1, **options: Any) -> None:
    file, line, *_ = _core.place_of(_core.current_site()) or ("", 0)
    registry: dict[Any, Any] = {}

    def show(message: Any) -> None:
        warnings.warn_explicit(message, category or UserWarning, file, line, registry=registry)

    effects.perform("`warnings.warn`", filtered(show), message)


def is_logging(func: Any) -> bool:
    receiver = getattr(func, "__self__", None)
    is_loggers = isinstance(receiver, logging.Logger | logging.LoggerAdapter)
    name = getattr(func, "__name__", "")
    return name in LOGGING and (is_loggers or func is getattr(logging, name, None))
