"""The structure of a tree as JSON: `None` for a leaf, and else a node's kind, parts and details."""

from collections.abc import Iterator
from typing import Any

from .. import _core, tree
from .._function import opened
from .._types import Array, Tree
from ..error import ShapeDtypeError
from . import classes
from .values import Values

Structure = dict[str, Any] | None

_SEQUENCES = {"none": type(None), "tuple": tuple, "list": list}


def describe(
    structure: _core.TreeDef, values: Values, orders: Iterator[bool] | None = None
) -> Structure:
    """`orders` says for each dict, after its children, whether the order of its keys may matter."""
    stack: list[Structure] = []
    structs = _core.registered()
    for cls, arity, detail, extras in structure._nodes():
        if cls is None:
            stack.append(None)
            continue
        node: dict[str, Any] = {"parts": [stack.pop() for _ in range(arity)][::-1]}
        if cls in (type(None), tuple, list):
            node["kind"] = cls.__name__.replace("NoneType", "none")
        elif cls is dict:
            node |= {"kind": "dict", "keys": values.describe(detail)}
            node |= {"is_ordered": next(orders)} if orders else {}
        elif cls not in structs:
            node |= {"kind": "named tuple", "class": classes.name_of(cls), "fields": cls._fields}
        elif (fields := structs[cls]) is None:
            node |= {"kind": "node", "class": classes.name_of(cls)}
            node["static"] = values.describe(detail)
        else:
            statics = dict(zip(fields[1], map(values.describe, detail or ()), strict=True))
            node |= {"kind": "struct", "class": classes.name_of(cls), "fields": fields[0]}
            node["statics"] = statics
            if isinstance(extras, tuple):
                node["fields"] = [*fields[0], *extras[0]]
                node["extras"] = len(extras[0]), values.describe(extras[1])
            elif extras:
                node["restores"] = True
        stack.append(node)
    return stack[0]


def _nodes(description: Structure, values: Values) -> Iterator[tuple[Any, int, Any, Any]]:
    """The reverse of `describe`."""
    if description is None:
        yield None, 0, None, None
        return
    for part in description["parts"]:
        yield from _nodes(part, values)
    kind, name, detail = description["kind"], description.get("class", []), None
    cls: Any
    extras = description.get("restores") or None
    if kind in _SEQUENCES:
        cls = _SEQUENCES[kind]
    elif kind == "dict":
        cls, detail = dict, values.restore(description["keys"])
    elif kind == "named tuple":
        cls = classes.named_tuple(name, tuple(description["fields"]))
    elif kind == "node":
        cls, detail = classes.registered(name, None) or tuple, values.restore(description["static"])
    else:
        data, statics = description["fields"], description["statics"]
        added, others = description.get("extras", (0, None))
        own = len(data) - added
        cls = classes.registered(name, (data[:own], [*statics]))
        if "extras" in description:
            extras = (*data[own:],) if cls else (), values.restore(others)
        cls = cls or classes.record(name[1], tuple(data), tuple(statics))
        detail = tuple(map(values.restore, statics.values()))
    yield cls, len(description["parts"]), detail, extras


def restore(description: Structure, values: Values) -> _core.TreeDef:
    return _core.TreeDef._of([*_nodes(description, values)])


def _parts(description: dict[str, Any], value: Tree, values: Values, what: str) -> dict[str, Tree]:
    """A value's children, by where they are. A dict or a tuple may stand for a class."""
    kind, count = description["kind"], len(description["parts"])
    fields = description.get("fields", [])
    name = description["class"][1].rpartition(".")[2] if "class" in description else kind
    if isinstance(value, dict) and kind in ("dict", "struct", "named tuple"):
        keys = sorted(values.restore(description["keys"])) if kind == "dict" else fields
        if value.keys() != set(keys):
            raise ShapeDtypeError(f"{what} must have the keys {keys}, not {[*value]}")
        return {f"[{key!r}]": value[key] for key in keys}
    parts, structure = opened(value)
    cls, _, detail, _ = structure._nodes()[-1]
    if kind == "none":
        fits = value is None
    elif cls in (tuple, list):
        fits = kind != "dict" and len(parts) == count
    elif kind in ("struct", "named tuple"):
        fits = (
            cls is not None
            and (len(parts) == count or bool(description.get("restores")))
            and all(hasattr(value, k) for k in fields)
        )
        fits &= type(value).__name__ == name
        parts = [getattr(value, field, None) for field in fields]
        for field, static in description.get("statics", {}).items() if fits else ():
            if not values.is_like(static, getattr(value, field, None)):
                saved = values.restore(static)
                raise ShapeDtypeError(f"{what}.{field} is static, and was saved as {saved!r:.80}")
    else:
        fits = kind == "node" and type(value).__name__ == name and len(parts) == count
        fits = fits and values.is_like(description["static"], detail)
    if not fits:
        raise ShapeDtypeError(
            f"{what} must be a {name} like the saved one, of {count} parts, not {value!r:.80}"
        )
    places = [f".{field}" for field in fields] or [f"[{k}]" for k in range(count)]
    return dict(zip(places, parts, strict=True))


def conformed(description: Structure, value: Tree, values: Values, what: str) -> Tree:
    """A value in the described classes, down to where either has a leaf or the value `None`."""
    if description is None or value is None or tree.is_leaf(value):
        return value
    parts = zip(description["parts"], _parts(description, value, values, what).items(), strict=True)
    children = [conformed(part, child, values, what + place) for part, (place, child) in parts]
    return restore(description | {"parts": [None] * len(children)}, values).unflatten(children)


def leaves(
    description: Structure, value: Tree, values: Values, what: str
) -> Iterator[tuple[str, Array]]:
    """What stands where the description has its leaves, each with its name."""
    if description is None:
        yield what, value
        return
    parts = _parts(description, value, values, what).items()
    is_ordered = description["kind"] == "dict" and description.get("is_ordered", True)
    if is_ordered and [*value] != (keys := [*values.restore(description["keys"])]):
        raise ShapeDtypeError(
            f"{what} was saved with its keys in the order {keys}, and the result may depend on"
            f" that. Give them in that order, and not as {[*value]}."
        )
    for part, (place, child) in zip(description["parts"], parts, strict=True):
        yield from leaves(part, child, values, what + place)
