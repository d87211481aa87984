"""Deep copies and pickles. All parts of a scene that are copied together get one new scene."""

import copy
import copyreg
import weakref
from typing import Any

from .. import _core
from .._types import Array


class _Whole:
    """Stands for a scene in a copy or a pickle, whose memo then sees each scene once."""

    def __init__(self, native: _core.Scene) -> None:
        self.native = native

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Whole":
        return _Whole(self.native.copy())

    def __reduce__(self) -> Any:
        return _decoded, (self.native.encode(),)


_wholes: weakref.WeakValueDictionary[int, _Whole] = weakref.WeakValueDictionary()


def _whole(scene: _core.Scene) -> _Whole:
    return _wholes.setdefault(scene.identity(), _Whole(scene))


def _decoded(data: bytes) -> _Whole:
    return _Whole(_core.Scene.decode(data))


def _scene(whole: _Whole) -> _core.Scene:
    return whole.native


def _part(whole: _Whole, method: str, key: int | bytes) -> Any:
    return getattr(whole.native, method)(key)


def _reduce_part(part: Any) -> Any:
    scene, number = part.place()
    return _part, (_whole(scene), f"{type(part).__name__.lower()}_at", number)


copyreg.pickle(_core.Scene, lambda scene: (_scene, (_whole(scene),)))
for _kind in _core.Primitive, _core.Connection, _core.Term:
    copyreg.pickle(_kind, _reduce_part)


def reduce(array: Array) -> Any:
    attribute = _core.Attribute.of(array)
    if attribute is None:
        raise TypeError("a traced array cannot be pickled, unless it is an attribute of a scene")
    return _part, (_whole(attribute.scene()), "decode_attribute", attribute.encode())


def shallow(array: Array) -> Array:
    """Data cannot be written in place, and a copy of its elements would have no `.value`."""
    attribute = None if _core.is_tracing() else _core.Attribute.of(array)
    return array if array._is_scalar or attribute and attribute.is_data() else _core.copy(array)


def deepcopy(array: Array, memo: dict[int, Any]) -> Array:
    attribute = None if _core.is_tracing() else _core.Attribute.of(array)
    if attribute is None:
        return copy.copy(array)
    return copy.deepcopy(_whole(attribute.scene()), memo).native.counterpart(attribute)
