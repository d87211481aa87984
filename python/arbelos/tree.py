"""Trees: any nesting of tuples, lists, dicts, named tuples, `None` and structs."""

import builtins
import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import InitVar, fields
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from . import _core
from ._conversion import numbers
from ._core import TreeDef
from ._struct import field, is_struct, replace, struct
from ._types import Array, Func, Tree

if TYPE_CHECKING:
    from ._config import StructConfig, UnionConfig

__all__ = [
    "InitVar", "StructConfig", "TreeDef", "UnionConfig", "all", "field", "fields", "flatten",
    "is_leaf", "is_struct", "leaves", "map", "ravel", "reduce", "register_dataclass",
    "register_struct", "replace", "struct", "structure", "unflatten",
]  # fmt: skip

_T = TypeVar("_T")
_IsLeaf = Callable[[Any], bool] | None

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in ("StructConfig", "UnionConfig"):
            raise AttributeError(f"module 'arbelos.tree' has no attribute {name!r}")
        from . import _config

        return getattr(_config, name)


def flatten(
    x: Tree = ..., is_leaf: _IsLeaf = None, *, tree: Tree = ...
) -> tuple[list[Any], TreeDef]:
    """The leaves of a tree, with dict keys sorted, and its structure. `x` may be called `tree`."""
    if (x is ...) == (tree is ...):
        raise TypeError("flatten takes one tree")
    return _core.flatten(tree if x is ... else x, is_leaf)


def unflatten(treedef: TreeDef, xs: Iterable[Any]) -> Tree:
    """The tree with this structure and these leaves."""
    return treedef.unflatten(xs)


def structure(tree: Tree, is_leaf: _IsLeaf = None) -> TreeDef:
    """A tree without its leaves."""
    return _core.flatten(tree, is_leaf)[1]


def leaves(tree: Tree, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves of a tree."""
    return _core.flatten(tree, is_leaf)[0]


def is_leaf(x: Any) -> bool:
    """Whether `x` is no container."""
    return builtins.any(leaf is x for leaf in leaves(x, lambda part: part is not x))


def map(f: Func, tree: Tree, *rest: Tree, is_leaf: _IsLeaf = None) -> Tree:
    """Applies `f` to each leaf, and to what stands at its place in the other trees."""
    items, treedef = _core.flatten(tree, is_leaf)
    return treedef.unflatten(builtins.map(f, items, *(treedef.flatten_up_to(r) for r in rest)))


def reduce(function: Func, tree: Tree, initializer: Any = ..., is_leaf: _IsLeaf = None) -> Any:
    """Combines the leaves from left to right."""
    start = () if initializer is ... else (initializer,)
    return functools.reduce(function, leaves(tree, is_leaf), *start)


def all(tree: Tree, is_leaf: _IsLeaf = None) -> bool:
    """Whether every element of every leaf is true."""
    return builtins.all(builtins.map(np.all, leaves(tree, is_leaf)))


@dataclasses.dataclass(frozen=True)
class _Unravel:
    """Builds a tree from a vector."""

    treedef: TreeDef
    shapes: tuple[tuple[int, ...], ...]
    # None where a leaf takes the vector's dtype.
    dtypes: tuple[np.dtype[Any] | None, ...]

    def __call__(self, vector: Array) -> Tree:
        vector, items, start = numbers(vector), [], 0
        size = sum(math.prod(shape) for shape in self.shapes)
        if vector.shape != (size,):
            raise ValueError(f"the tree needs a vector of {size} values, not shape {vector.shape}")
        for shape, dtype in zip(self.shapes, self.dtypes, strict=True):
            part = vector[start : (start := start + math.prod(shape))]
            items.append(part.astype(vector.dtype if dtype is None else dtype).reshape(shape))
        return self.treedef.unflatten(items)


def ravel(tree: Tree, is_leaf: _IsLeaf = None) -> tuple[Array, Callable[[Array], Tree]]:
    """All leaves in one vector, each in C order, and the function that undoes this.

    Where the leaves differ in dtype, that function converts each array back to its own.
    """
    items, treedef = _core.flatten(tree, is_leaf)
    arrays = [numbers(item) for item in items]
    vector = np.concatenate([array.reshape(-1) for array in arrays] or [np.zeros(0)])
    is_mixed = builtins.any(array.dtype != vector.dtype for array in arrays)
    dtypes = (
        array.dtype if is_mixed and not _core.is_weak(item) else None
        for item, array in zip(items, arrays, strict=True)
    )
    return vector, _Unravel(treedef, tuple(array.shape for array in arrays), tuple(dtypes))


def register_struct(
    ty: type[_T],
    to_iter: Callable[[_T], tuple[Iterable[Any], Any]],
    from_iter: Callable[[Any, tuple[Any, ...]], _T],
) -> None:
    """Makes a class a node: `to_iter(x) -> (children, static)`, `from_iter(static, children)`."""
    _core.register_node(ty, to_iter, from_iter)


def register_dataclass(
    nodetype: type[_T],
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> type[_T]:
    """Makes a dataclass a node, whose children are `data_fields`. `meta_fields` are static."""
    if (data_fields is None) != (meta_fields is None):
        raise TypeError("give both data_fields and meta_fields, or neither")
    data, meta = list(data_fields or ()), list(meta_fields or ())
    if dataclasses.is_dataclass(nodetype):
        own = [each for each in fields(nodetype) if each.init and each.name not in drop_fields]
        if data_fields is None:
            meta = [each.name for each in own if each.metadata.get("static")]
            data = [each.name for each in own if each.name not in meta]
        if sorted(data + meta) != sorted(each.name for each in own):
            names = [each.name for each in own]
            raise ValueError(f"data_fields and meta_fields must list each of {names} once")
    elif data_fields is None:
        raise TypeError(f"{nodetype.__name__} is no dataclass, so its fields must be listed")

    def values(x: _T, names: list[str]) -> tuple[Any, ...]:
        return tuple(getattr(x, name) for name in names)

    def called(static: tuple[Any, ...], items: tuple[Any, ...]) -> _T:
        return nodetype(**dict(zip(meta + data, static + items, strict=True)))

    if hasattr(nodetype, "__post_init__"):
        # Its constructor would convert the fields a second time.
        derived = [each.name for each in fields(nodetype) if each.name not in data + meta]  # type: ignore[arg-type]
        kept = [name for name in derived if name not in drop_fields]
        _core.register_fields(nodetype, data + kept, meta, True)
    else:
        register_struct(nodetype, lambda x: (values(x, data), values(x, meta)), called)
    return nodetype


register_struct(
    collections.OrderedDict,
    lambda x: (x.values(), tuple(x)),
    lambda keys, items: collections.OrderedDict(zip(keys, items, strict=True)),
)
register_struct(
    collections.defaultdict,
    lambda x: ([dict(x)], x.default_factory),
    lambda factory, items: collections.defaultdict(factory, items[0]),
)
