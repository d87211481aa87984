"""Reading and storing attributes and items."""

import functools
import operator
import sys
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from .. import _core, _slices
from .._complex.pair import Complex
from .._concrete import needed
from .._conversion import refuse_labelled
from .._core import TracedArray, folded
from .._masks import Picked, as_mask, at_picked
from .._refusals import refusal
from .._struct import is_struct
from .._types import Func
from ..error import TraceError
from . import (
    assumptions,
    branches,
    calls,
    complexes,
    conversions,
    failures,
    handlers,
    layouts,
    lists,
    natives,
    objects,
    operators,
    slices,
    text,
)
from .journal import CONTAINERS, Field, base_of
from .outside import Slot, Unread
from .state import Assumed, current
from .values import UNBOUND, Choice, Placeholder, Remote, Text

# The elements from which an array counts as large, and a slice as long, for the unrolling of loops.
MIN_LARGE, MIN_LONG = 1000, 32

_BUILT_IN = frozenset({float, int, bool, str, tuple, list, dict, set, type(None), range, slice})


def opened(value: Any) -> Any:
    return current().outside.present(value.real, value.ref) if isinstance(value, Unread) else value


def read(location: Field | Slot, is_lazy: bool = False) -> Any:
    trace = current()
    return (
        trace.outside.lazily(location)
        if is_lazy and isinstance(location, Slot)
        else trace.read(location)
    )


def _missing(obj: Any, name: str) -> AttributeError:
    return AttributeError(
        f"{conversions.python_type(obj).__name__!r} object has no attribute {name!r}"
    )


def _of_array(x: TracedArray, name: str) -> Any:
    if x._is_scalar and _core.is_weak(x) or name.startswith("__"):
        if name == "__class__":
            return conversions.python_type(x)
        if name == "is_integer":
            return lambda: np.isfinite(x) & (x == np.floor(x))
        if (
            not hasattr(np.ndarray, name)
            and hasattr(conversions.python_type(x), name)
            and name[0] != "_"
        ):
            return getattr(conversions.real(x, f"a number whose `{name}` is read"), name)
        # What a Python number lacks, the library's own arguments have always had.
        if name.startswith("__") and not hasattr(conversions.python_type(x), name):
            raise _missing(x, name)
    if name in ("reshape", "ravel") and x.ndim > 1:
        return functools.partial(layouts.reshaped, getattr(TracedArray, name), x)
    try:
        return getattr(x, name)
    except TraceError:
        return conversions.borrowed(
            getattr(conversions.real(x, f"an array whose `{name}` is read"), name)
        )


def _of_class(cls: type, name: str, is_lazy: bool) -> Any:
    found = objects.lookup(cls, name)
    owner = next((base for base in cls.__mro__ if name in vars(base)), cls)
    if not objects.is_users(owner) or name.startswith("__") and found is UNBOUND:
        return getattr(cls, name)
    outside = current().outside
    # A store to a base class shows through the classes below it.
    stored = (outside.slots.get((id(base), name)) for base in cls.__mro__)
    slot = next((each for each in stored if each and each.is_written), None)
    value = read(slot or outside.slot(cls, "attribute", name), is_lazy)
    if value is UNBOUND:
        raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
    return value


def _described(descriptor: Any, obj: Any, name: str) -> Any:
    """What a descriptor of its class gives for an object."""
    if isinstance(descriptor, property):
        if descriptor.fget is None:
            raise _missing(obj, name)
        return calls.callee(descriptor.fget)(obj)
    if isinstance(descriptor, functools.cached_property):
        value = calls.callee(descriptor.func)(obj)
        if not is_struct(obj):
            store_field(obj, name, value)
        return value
    if method := operators.special(descriptor, "__get__"):
        return method(obj, type(obj))
    return conversions.borrowed(descriptor.__get__(obj, type(obj)))


def load_field(obj: Any, name: str, is_lazy: bool = False) -> Any:
    """`object.__getattribute__`."""
    outside, cls = current().outside, type(obj)
    found = objects.lookup(cls, name)
    kind = type(found)
    if name == "__dict__":
        return natives.vars_(obj)
    if isinstance(found, MemberDescriptorType) or not hasattr(kind, "__get__") or found is UNBOUND:
        location = outside.field(obj, name)
        is_own = (
            Field(obj, name).get() is not UNBOUND
            or isinstance(location, Slot)
            and location.is_written
        )
        if is_own or found is UNBOUND or isinstance(found, MemberDescriptorType):
            if (value := read(location, is_lazy)) is UNBOUND:
                raise _missing(obj, name)
            return value
        if isinstance(location, Slot) and location.ref.register is None:
            outside.guard(
                location.ref, "same", outside.register(outside.slot(cls, "attribute", name).ref)
            )
        return _of_class(cls, name, is_lazy)
    if not hasattr(kind, "__set__"):
        location = outside.field(obj, name)
        is_stored = isinstance(location, Slot) and location.is_written
        if is_stored or Field(obj, name).get() is not UNBOUND:
            return read(location, is_lazy)
        if isinstance(location, Slot) and location.ref.register is None:
            if kind is FunctionType:
                outside.guard(location.ref, "method", found)
                return MethodType(found, obj)
            if ref := outside.refs.get(id(obj)):
                outside.guard(ref, "predicate", lambda x: Field(x, name).get() is UNBOUND)
    if kind in (FunctionType, property, staticmethod, classmethod) and objects.is_users(cls):
        _of_class(cls, name, False)
    return _described(found, obj, name)


def _is_doubtful(value: Any) -> bool:
    return type(value) is Choice and any(each is UNBOUND for each in value.options)


def check_fields(obj: Any) -> None:
    """Refuses a look at all of an object's attributes, if only some paths have given it one."""
    for value in filter(_is_doubtful, current().outside.fields_of(obj).values()):
        raise value.error()


def with_or_without(obj: Any, name: str, run: Func) -> Any:
    """`run()`, in a branch for each case if only some paths have given `obj` this attribute."""
    if not objects.is_plain(obj):
        return run()
    trace = current()
    location = trace.outside.field(obj, name)
    value = location.value if isinstance(location, Slot) else location.get()
    if not _is_doubtful(value):
        return run()

    def case(option: Any) -> Any:
        trace.store(location, option)
        return run()

    return branches.switch(value.tag, [functools.partial(case, each) for each in value.options])


def _of_object(obj: Any, name: str, is_lazy: bool) -> Any:
    try:
        method = operators.special(obj, "__getattribute__")
        return method(name) if method else load_field(obj, name, is_lazy)
    except AttributeError as error:
        fallback = operators.special(obj, "__getattr__")
        if fallback is None or isinstance(error, TraceError):
            raise
    return fallback(name)


def _of_super(proxy: Any, name: str) -> Any:
    obj, order = proxy.__self__, proxy.__self_class__.__mro__
    for base in order[order.index(proxy.__thisclass__) + 1 :]:
        if name in vars(base):
            if not objects.is_users(base) or isinstance(obj, type):
                break
            value = _of_class(base, name, False)
            return (
                _described(vars(base)[name], obj, name)
                if hasattr(type(vars(base)[name]), "__get__")
                else value
            )
    return getattr(proxy, name)


def attribute(obj: Any, name: str, is_lazy: bool = False) -> Any:
    cls = type(obj)
    if cls is TracedArray:
        return _of_array(obj, name)
    if cls in _BUILT_IN:
        return getattr(obj, name)
    if cls is Complex:
        return complexes.attribute(obj, name)
    if isinstance(obj, ModuleType):
        if objects.package_of(obj) in objects.LIBRARIES:
            return getattr(obj, name)
        if (value := read(current().outside.slot(obj, "attribute", name), is_lazy)) is UNBOUND:
            raise AttributeError(f"module {obj.__name__!r} has no attribute {name!r}")
        return value
    if isinstance(obj, type):
        return _of_class(obj, name, is_lazy)
    if isinstance(obj, Placeholder):
        if isinstance(obj, Text) and name in conversions.STRING_METHODS:
            return functools.partial(text.deferred, getattr(str, name), obj)
        if isinstance(obj, Choice):
            return branches.spread(attribute, obj, name)
        if isinstance(obj, Remote):
            return obj._attribute(name)
        return attribute(branches.narrowed(obj), name)
    if cls is super:
        return _of_super(obj, name)
    refuse_labelled(obj)
    if objects.is_plain(obj) or objects.is_users(cls) and not objects.is_generator(obj):
        return with_or_without(obj, name, lambda: _of_object(obj, name, is_lazy))
    is_state = cls is FunctionType or objects.package_of(cls) not in objects.LIBRARIES
    if is_state and id(obj) not in current().births and not callable(getattr(obj, name, None)):
        if (value := read(current().outside.slot(obj, "attribute", name), is_lazy)) is UNBOUND:
            raise _missing(obj, name)
        return value
    return conversions.borrowed(getattr(obj, name))


def store_field(obj: Any, name: str, value: Any) -> None:
    """`object.__setattr__`, and with `UNBOUND` `object.__delattr__`."""
    trace, found = current(), objects.lookup(type(obj), name)
    if isinstance(found, property):
        method = found.fdel if value is UNBOUND else found.fset
        if method is None:
            raise AttributeError(f"property {name!r} of {type(obj).__name__!r} cannot be changed")
        calls.callee(method)(obj, *[value] * (value is not UNBOUND))
    elif found is not UNBOUND and (setter := operators.special(found, "__set__")):
        setter(obj, value)
    else:
        if name in objects.static_fields(type(obj)) and not objects.is_plain(value):
            value = conversions.real(value, f"the static field `{name}`", is_for_library=False)
        lists.will_change(obj)
        trace.store(trace.outside.field(obj, name), value)


def set_attribute(value: Any, obj: Any, name: str) -> None:
    trace, cls = current(), type(obj)
    if isinstance(obj, Choice):
        branches.spread(lambda obj: set_attribute(value, obj, name), obj)
    elif cls is Complex:
        complexes.set_attribute(value, obj, name)
    elif cls is TracedArray and name in ("shape", "dtype", "strides"):
        raise refusal(
            f"an array's `{name}` cannot be assigned to.\nMake a new array, as by reshape."
        )
    elif isinstance(obj, type) and id(obj) in trace.births:
        raise refusal(
            f"`{obj.__name__}.{name}` is assigned to, and the class is made in the function.\n"
            "Keep it in an instance, or move the class outside."
        )
    elif isinstance(obj, TracedArray | Placeholder) or cls in _BUILT_IN:
        setattr(obj, name, value)
    elif obj is sys:
        raise refusal(f"sys.{name} cannot be changed in a compiled function.\nDo so in its caller.")
    elif isinstance(obj, type | ModuleType) or cls is FunctionType and id(obj) not in trace.births:
        trace.store(trace.outside.slot(obj, "attribute", name), value)
    elif getattr(getattr(cls, "__dataclass_params__", None), "frozen", False):
        setattr(obj, name, None)
    elif method := operators.special(obj, "__delattr__" if value is UNBOUND else "__setattr__"):
        method(name, *[value] * (value is not UNBOUND))
    elif (
        objects.is_plain(obj)
        or objects.is_users(cls)
        or cls is FunctionType
        or isinstance(obj, BaseException)
    ):
        store_field(obj, name, value)
    else:
        setattr(
            natives.will_change(obj),
            name,
            conversions.real(value, "an attribute of a library's object"),
        )


def key_of(key: Any) -> Any:
    """A value as the key of a dict or a set."""
    outside = current().outside
    if objects.is_plain(key) and (ref := outside.refs.get(id(key))):
        if id(key) in outside.met:
            outside.guard(ref, "is", key)
        return key
    if isinstance(key, Placeholder):
        key = branches.narrowed(key) if isinstance(key, Text) else key.refuse()
    # A key that stays traced keeps its derivative. It is hashed and compared by its value.
    if assumptions.may_assume(Assumed.PATHS) and current().within("derivative"):
        return key
    return conversions.real(key, "a key") if isinstance(key, TracedArray | Complex | tuple) else key


def is_searched(key: Any) -> bool:
    """Whether a key is traced, and so is compared with each of a container's."""
    is_known = all(map(operators.is_known, conversions.leaves(key)))
    return not is_known and not assumptions.may_assume(Assumed.PATHS)


def _forestalled(x: TracedArray, key: Any, step: Func) -> Any:
    """A use of a subscript, whose IndexError an `except` may be waiting for."""
    entries = key if isinstance(key, tuple) else (key,)
    is_basic = all(isinstance(each, slice) or conversions.is_whole(each) for each in entries)
    pairs = [(k, n) for k, n in zip(entries, x.shape, strict=False) if not operators.is_known(k)]
    if not is_basic or not pairs:
        return step()
    holds = functools.reduce(operator.and_, ((k >= -n) & (k < n) for k, n in pairs))
    return handlers.forestalled(holds, IndexError("index is out of bounds"), step)


def _without_masks(key: Any) -> Any:
    """A subscript with the masks after its first entry as constants, where they can be assumed."""
    if type(key) is not tuple:
        return key
    masks = (x if type(x) is TracedArray and x.dtype == bool else None for x in key[1:])
    found = (None if mask is None else needed(mask) for mask in masks)
    return *key[:1], *(
        x if known is None else known for x, known in zip(key[1:], found, strict=True)
    )


def _of_mapping(mapping: Any, key: Any) -> Any:
    if is_searched(key) and not hasattr(mapping, "__missing__"):
        keys = [*lists.settled(mapping, is_ordered=False)]
        position: Any = len(keys)
        for k, each in enumerate(keys):
            position = operators.pick(operators.HOOKS["on_eq"](each, key), k, position)
        position = failures.required(position, position < len(keys), KeyError("a traced key"))
        return branches.switch(position, [lambda x=mapping[each]: x for each in keys])
    key, mapping = key_of(key), lists.settled(mapping, is_ordered=False)
    if key not in mapping:
        if method := operators.special(mapping, "__missing__"):
            return method(key)
        if factory := objects.setting_of(mapping):
            lists.writable(mapping)[key] = calls.callee(factory)()
    return base_of(mapping).__getitem__(mapping, key)


def item(obj: Any, key: Any, is_lazy: bool = False) -> Any:
    cls = type(obj)
    if type(key) is int and (cls is tuple or cls is list and id(obj) not in current().unsettled):
        return obj[key]
    if cls is TracedArray:
        if type(key) is not int and (found := _slices.gather(obj, key)) is not None:
            return found
        if isinstance(key, Picked) or type(key) is tuple and key and isinstance(key[0], Picked):
            return at_picked(obj, key)
        if type(key) is tuple and key and (type(key[0]) is slice or key[0] is ...):
            # NumPy puts the axes of an array of indices outermost in memory.
            current().has_unknown_order |= any(
                type(x) is list or getattr(x, "ndim", 0) for x in key
            )
        key = _without_masks(key) if current().lessons.assumed else key
        try:
            if type(key) is not int and handlers.is_observed(IndexError):
                return _forestalled(obj, key, lambda: folded(obj[key]))
            found = folded(obj[key])
        except TraceError:
            found = None
        if found is None:
            found = slices.item(obj, key)
        if type(found) is TracedArray and found.size >= MIN_LONG:
            current().bulk_uses += _core.base(obj).size >= MIN_LARGE
        return found
    if cls is Unread:
        if type(obj.real) is dict and type(key) in (str, int):
            if (value := read(current().outside.slot(obj.real, "entry", key), is_lazy)) is UNBOUND:
                raise KeyError(key)
            return value
        return item(opened(obj), key)
    if isinstance(obj, Choice) or isinstance(key, Choice):
        return branches.spread(item, obj, key)
    if method := operators.special(obj, "__getitem__"):
        return method(key)
    if isinstance(obj, dict):
        return _of_mapping(obj, key)
    if isinstance(obj, (*CONTAINERS, tuple, str, range)):
        return lists.item(obj, key)
    if obj is np.r_ or obj is np.c_:
        return natives.joined(obj, key)
    if obj is np.mgrid or obj is np.ogrid:
        key = conversions.real(key, "the bounds of a grid")
    if isinstance(obj, Text):
        return item(branches.narrowed(obj), key)
    if isinstance(obj, Placeholder | Picked | Complex | type):
        return obj[key]  # type: ignore[index]
    return natives.on_numbers(operator.getitem, obj, key)


def set_item(value: Any, obj: Any, key: Any) -> None:
    """`obj[key] = value`, and with `UNBOUND` `del obj[key]`."""
    if type(obj) is TracedArray and value is not UNBOUND:
        value = value if type(value) in operators.NUMBERS else conversions.plain(value)
        current().stores += 1
        current().bulk_uses += _core.base(obj).size >= MIN_LARGE
        is_real = type(value) is TracedArray and value._is_scalar and value.dtype.kind == "f"
        if is_real and obj.dtype.kind in "iu":
            message = "cannot convert float NaN or infinity to integer"
            value = failures.required(value, np.isfinite(value), ValueError(message))
        if type(key) is not int and _slices.scatter(obj, key, value):
            return
        if isinstance(key, Picked) or type(key) is tuple and key and isinstance(key[0], Picked):
            key = as_mask(obj, key)
        key = _without_masks(key) if current().lessons.assumed else key
        try:
            if type(key) is not int and handlers.is_observed(IndexError):
                _forestalled(obj, key, lambda: obj.__setitem__(key, value))
            else:
                obj[key] = value
            return
        except TraceError:
            pass
        slices.set_item(obj, key, value)
    elif isinstance(obj, TracedArray | Picked) and value is UNBOUND:
        raise ValueError("cannot delete array elements")
    elif isinstance(obj, Choice) or isinstance(key, Choice):
        branches.spread(lambda obj, key: set_item(value, obj, key), obj, key)
    elif method := operators.special(obj, "__delitem__" if value is UNBOUND else "__setitem__"):
        method(key, *[value] * (value is not UNBOUND))
    elif isinstance(obj, CONTAINERS) and value is UNBOUND:
        del lists.writable(obj)[key_of(key)]
    elif isinstance(obj, dict):
        base_of(obj).__setitem__(lists.writable(obj), key_of(key), value)
    elif isinstance(obj, CONTAINERS):
        lists.set_item(obj, key, value)
    elif (
        isinstance(obj, Placeholder | Picked | tuple | str)
        or objects.package_of(type(obj)) == "arbelos"
    ):
        obj[key] = conversions.plain(value) if isinstance(obj, Picked) else value
    elif objects.package_of(type(obj)) in objects.NUMERIC:
        what = f"what is stored in a {type(obj).__name__}"
        natives.will_change(obj)[conversions.real(key, what)] = conversions.real(value, what)
    else:
        raise refusal(
            f"a store into a {type(obj).__name__} cannot be compiled.\n"
            "Use an array, a list or a dict."
        )
