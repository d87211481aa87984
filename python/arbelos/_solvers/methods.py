"""From a method's name and its options to a solver."""

from collections.abc import Mapping
from typing import Any

from .. import _core
from .._types import Func
from . import scipy_methods

IPOPT = "ipopt", "libipopt"


def _flattened(options: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in options.items():
        if name == "ipopt" and isinstance(value, Mapping):
            flat.update(value)
        elif name == "print_time" and value:
            raise ValueError(
                "print_time cannot be honoured; the result has the times in statistics"
            )
        elif name not in ("print_time", "expand"):
            flat[str(name).removeprefix("ipopt.")] = value
    return flat


def solver(method: str, options: Mapping[str, Any] | None, monitor: Func | None) -> _core.Solver:
    """A solver that needs Python calls `monitor` itself."""
    if method in IPOPT:
        return _core.Solver.ipopt(method == "libipopt", [*_flattened(options or {}).items()])
    for name in scipy_methods.METHODS:
        if name.lower() == str(method).lower():
            solve = scipy_methods.solver(name, options or {}, monitor)
            return _core.Solver.foreign(name, solve, *scipy_methods.tolerances(options or {}))
    names = ", ".join([*IPOPT, *scipy_methods.METHODS])
    raise ValueError(f"there is no method {method!r}; use one of {names}")
