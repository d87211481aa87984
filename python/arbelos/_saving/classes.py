"""Classes by name. One that is not imported, or has changed its fields, gets a stand-in."""

import collections
import contextlib
import dataclasses
import functools
import importlib
import sys
from typing import Any

from .. import _core
from .._struct import field, struct
from .._toolbox import is_toolbox

Name = list[str]

# Files call our own classes by these names, wherever they live.
_OURS = {
    "Fit": "._solvers.results",
    "LMResult": "._solvers.results",
    "Pattern": "._sparse",
    "QPSolution": "._solvers.quadratic",
    "Solution": "._solvers.results",
    "Sparse": "._sparse",
}


def name_of(named: Any) -> Name:
    module = str(getattr(named, "__module__", None))
    if module.startswith("arbelos.") and named.__qualname__ in _OURS:
        module = "arbelos"
    if is_toolbox(module):
        module = module.partition("._")[0]
    return [module.replace("__mp_main__", "__main__"), named.__qualname__]


def imported(name: Name) -> Any:
    """What has this name, or `None`."""
    found: Any = sys.modules.get(name[0])
    if name[0] == "arbelos" and name[1] in _OURS:
        found = importlib.import_module(_OURS[name[1]], "arbelos")
    elif found is None and is_toolbox(name[0]):
        with contextlib.suppress(ImportError):
            found = importlib.import_module(name[0])
    for part in name[1].split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


def registered(name: Name, fields: tuple[list[str], list[str]] | None) -> type | None:
    """The node of trees with this name. A struct must also have these data and static fields."""
    current, nodes = imported(name), _core.registered()
    matches = [cls for cls, own in nodes.items() if own == fields and name_of(cls) == name]
    return current if current in matches else matches[-1] if matches else None


def named_tuple(name: Name, fields: tuple[str, ...]) -> Any:
    cls = imported(name)
    is_tuple = isinstance(cls, type) and issubclass(cls, tuple)
    fits = is_tuple and getattr(cls, "_fields", None) == fields
    return cls if fits else record(name[1], fields, None)


def _rebuilt(recipe: tuple[Any, ...], values: tuple[Any, ...]) -> Any:
    return record(*recipe)(*values)


@functools.cache
def record(name: str, data: tuple[str, ...], statics: tuple[str, ...] | None) -> Any:
    """A struct with nothing but these fields, or without `statics` a named tuple."""
    short, fields = name.rpartition(".")[2], data + (statics or ())

    def reduce(self: Any) -> Any:
        return _rebuilt, ((name, data, statics), tuple(getattr(self, each) for each in fields))

    if statics is None:
        make: Any = collections.namedtuple
        cls = make(short, data)
    else:
        described = [(each, Any, field(static=each in statics)) for each in fields]
        cls = struct(dataclasses.make_dataclass(short, described, frozen=True))
    cls.__module__, cls.__reduce__ = __name__, reduce
    return cls
