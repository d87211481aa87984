"""The places that code can store to, and the frames that record and undo those stores."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable
from types import CellType, MemberDescriptorType
from typing import Any, Protocol

from .. import _core
from .values import UNBOUND, Choice, Placeholder, Poison, Unsettled

CONTAINERS = list, dict, set, collections.deque


class Location(Protocol):
    @property
    def key(self) -> Hashable: ...
    @property
    def owner(self) -> Any:
        """What the store changes."""

    def get(self) -> Any: ...
    def set(self, value: Any) -> None: ...


class Cell:
    """A variable."""

    def __init__(self, cell: CellType) -> None:
        self.owner, self.key = cell, id(cell)

    def get(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return UNBOUND

    def set(self, value: Any) -> None:
        self.owner.cell_contents = value
        if value is UNBOUND:
            del self.owner.cell_contents


def slot_of(obj: Any, name: str) -> Any:
    found = next((vars(cls)[name] for cls in type(obj).__mro__ if name in vars(cls)), None)
    return found if isinstance(found, MemberDescriptorType) else None


def fields_of(obj: Any) -> dict[str, Any]:
    """The attributes that an object holds itself, in its `__dict__` or in slots."""
    try:
        fields = dict(object.__getattribute__(obj, "__dict__"))
    except AttributeError:
        fields = {}
    for cls in (cls for cls in type(obj).__mro__ if "__slots__" in vars(cls)):
        names = [k for k, each in vars(cls).items() if isinstance(each, MemberDescriptorType)]
        found = {name: Field(obj, name).get() for name in names}
        fields |= {name: value for name, value in found.items() if value is not UNBOUND}
    return fields


class Field:
    """An attribute that an object holds itself."""

    def __init__(self, obj: Any, name: str) -> None:
        self.owner, self.name, self.key = obj, name, (id(obj), name)

    def get(self) -> Any:
        try:
            if slot := slot_of(self.owner, self.name):
                return slot.__get__(self.owner)
            return object.__getattribute__(self.owner, "__dict__").get(self.name, UNBOUND)
        except AttributeError:
            return UNBOUND

    def set(self, value: Any) -> None:
        if value is not UNBOUND:
            object.__setattr__(self.owner, self.name, value)
        elif self.get() is not UNBOUND:
            object.__delattr__(self.owner, self.name)


@dataclasses.dataclass(eq=False)
class Items:
    """The contents of a container at one moment. A set has keys alone, and a list values alone."""

    keys: tuple[Any, ...]
    values: tuple[Any, ...]

    def is_like(self, other: Any) -> bool:
        return (
            isinstance(other, Items)
            and len(self.values) == len(other.values)
            and all(a is b for a, b in zip(self.values, other.values, strict=True))
            and len(self.keys) == len(other.keys)
            and all(a is b for a, b in zip(self.keys, other.keys, strict=True))
        )


def base_of(container: Any) -> Any:
    """The built-in class that holds a container's contents, whatever its own class overrides."""
    return next(cls for cls in (collections.OrderedDict, *CONTAINERS) if isinstance(container, cls))


def items_of(container: Any) -> Items:
    base = base_of(container)
    if issubclass(base, dict):
        return Items(tuple(base.keys(container)), tuple(base.values(container)))
    found = tuple(base.__iter__(container))
    return Items(found, ()) if base is set else Items((), found)


def fill(container: Any, items: Items) -> None:
    base = base_of(container)
    base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(items.keys, items.values, strict=True):
            base.__setitem__(container, key, value)
    elif base is set:
        base.update(container, items.keys)
    else:
        base.extend(container, items.values)


class Contents:
    """All that a list, a dict, a set or a deque holds."""

    def __init__(self, container: Any, unsettled: dict[int, Any]) -> None:
        self.owner, self.key, self.unsettled = container, (id(container),), unsettled

    def get(self) -> Any:
        return items_of(self.owner)

    def set(self, value: Any) -> None:
        if isinstance(value, Choice):
            what = f"what this {type(self.owner).__name__} holds depends on a traced condition."
            value = Poison(what, "Give it the same length or keys on every path.", value.tag)
        if isinstance(value, Placeholder):
            self.unsettled[id(self.owner)] = self.owner
            if isinstance(value, Poison):
                value = Unsettled(value.what, value.advice, value.cause)
            value = Items((value,), (value,))
        fill(self.owner, value)


def is_unchanged(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, Items) and old.is_like(new))


class Frame:
    """A region of the trace, with the stores that were made in it to what is older."""

    def __init__(self, kind: str, region: _core.Region, start: int) -> None:
        self.kind, self.region = kind, region
        # The number of objects that had been made when it began.
        self.start = start
        self.before: dict[Hashable, tuple[Location, Any]] = {}
        self.after: dict[Hashable, Any] = {}
        # For a container or an object, those that are the same one in some runs of the program.
        self.twins: dict[int, list[Any]] = {}

    def save(self, location: Location) -> None:
        if location.key not in self.before:
            self.before[location.key] = location, location.get()

    def watch(self, cells: Iterable[CellType]) -> None:
        for cell in cells:
            self.save(Cell(cell))

    def undo(self) -> None:
        """Takes the stores back, and keeps the new values of what they changed in `after`."""
        for key, (location, old) in self.before.items():
            if not is_unchanged(old, new := location.get()):
                self.after[key] = new
                location.set(old)

    def final(self, location: Location) -> Any:
        """What a location held at the end of the frame."""
        return self.after[location.key] if location.key in self.after else location.get()

    def changed(self) -> list[Location]:
        return [self.before[key][0] for key in self.after]
