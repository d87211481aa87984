"""What a traced array can do if it is an attribute of a scene."""

from collections.abc import Callable
from typing import Any

from .. import _core
from .._types import Array
from . import _guards, _inputs
from ._scene import Primitive


class _NoSuchMember(AttributeError, ValueError):
    """`hasattr` must go on working."""


def _value(attribute: _core.Attribute) -> Array:
    value = attribute.value()
    value.flags.writeable = False
    return value


def _device_value(attribute: _core.Attribute) -> Array:
    on_device = attribute.device_value()
    return _value(attribute) if on_device is None else on_device


def _primitive(attribute: _core.Attribute) -> Primitive | None:
    native = attribute.primitive()
    return None if native is None else Primitive(native)


def _compute(attribute: _core.Attribute) -> Array:
    _guards.watch(attribute.scene())
    return attribute.compute()


READERS: dict[str, Callable[[_core.Attribute], Any]] = {
    "value": _value,
    "_stored_value": _value,
    "device_value": _device_value,
    "primitive": _primitive,
    "compute": lambda attribute: lambda: _compute(attribute),
}


def read(array: Array, name: str) -> Any:
    attribute = _core.Attribute.of(array)
    if attribute is None:
        raise _NoSuchMember(f"this traced array reads no data of a scene, so it has no .{name}")
    if name.endswith("value") and not attribute.is_data():
        raise _NoSuchMember("this attribute is computed, so it has no .value. Call .compute().")
    if name == "value" or name == "device_value" and _core.is_tracing():
        return _guards.data(array, attribute)
    return READERS[name](attribute)


def assign(array: Array, name: str, value: Array) -> None:
    if name not in ("value", "device_value"):
        raise AttributeError(f"the attribute {name!r} of a traced array cannot be set")
    attribute = _core.Attribute.of(array)
    if attribute is None or not attribute.is_data():
        raise _NoSuchMember("only a data attribute has a .value to assign, and this is computed")
    _guards.refuse_change(attribute.scene(), f"assigning .{name}")
    if _core.is_on_device(value):
        attribute.assign_from_device(_core.DeviceArray(value))
    else:
        attribute.assign(_inputs.data(value, "a value"))
