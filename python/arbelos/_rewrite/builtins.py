"""Python's builtins and their kin that test, convert, wrap or copy traced values."""

import copy
import dataclasses
import functools
import itertools
import logging
import operator
import warnings
from typing import Any

import numpy as np

from .. import _core, _struct
from .._complex.pair import Complex
from .._core import TracedArray
from .._masks import Picked
from .._refusals import refusal
from .._types import Array, Func
from ..error import TraceError
from . import (
    access,
    branches,
    calls,
    comprehensions,
    conversions,
    failures,
    lists,
    natives,
    objects,
    operators,
    text,
)
from .calls import replaces
from .operators import HOOKS, is_known, special, truth
from .state import current
from .values import UNBOUND, Choice, Placeholder, Text

NOT_GIVEN: Any = object()


def spreading(func: Func) -> Func:
    """A builtin that runs for each option of a `Choice`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, Choice) for each in args):
            return branches.spread(lambda *args: call(*args, **kwargs), *args)
        return func(*args, **kwargs)

    return call


def types_of(value: Any) -> list[type]:
    """The classes that a value may have."""
    if isinstance(value, Complex) and value._is_scalar and id(value.real) in current().ambiguous:
        return [complex, value.dtype.type]
    if id(value) not in current().ambiguous or not isinstance(value, TracedArray):
        return [conversions.python_type(value)]
    return [*current().ambiguous[id(value)][1]] if value._is_scalar else [np.ndarray]


def _agreed(answers: list[Any]) -> Any:
    if len({*answers}) > 1:
        raise refusal(
            "the type of this value differs between the paths that lead here.\n"
            "Give it one type on every path, as by writing 0.0 for 0."
        )
    return answers[0]


@replaces(isinstance)
@spreading
def isinstance_(value: Any, classes: Any) -> bool:
    if not isinstance(value, TracedArray | Placeholder | Picked | Complex):
        return isinstance(value, classes)
    is_asked = any(each is TracedArray for each in conversions.leaves(classes))
    return is_asked or bool(_agreed([issubclass(cls, classes) for cls in types_of(value)]))


@replaces(type)
@spreading
def type_(value: Any, *rest: Any) -> Any:
    if rest:
        raise refusal("a class cannot be made in a compiled function.\nMake it outside.")
    return _agreed(types_of(value))


@replaces(np.isscalar)
@spreading
def _isscalar(value: Any) -> bool:
    return (
        value._is_scalar
        if isinstance(value, TracedArray | Complex)
        else conversions.python_type(value) is str or np.isscalar(value)
    )


@replaces(np.iterable)
@spreading
def _iterable(value: Any) -> bool:
    return value.ndim > 0 if isinstance(value, TracedArray | Complex) else np.iterable(value)


@replaces(getattr)
@spreading
def getattr_(obj: Any, name: str, default: Any = NOT_GIVEN) -> Any:
    if default is NOT_GIVEN:
        return access.attribute(obj, name)
    if isinstance(obj, TracedArray) and not _agreed([hasattr(cls, name) for cls in types_of(obj)]):
        return default

    def found() -> Any:
        try:
            return access.attribute(obj, name)
        except AttributeError as error:
            if isinstance(error, TraceError):
                raise
            return default

    return access.with_or_without(obj, name, found)


@spreading
def hasattr_(obj: Any, name: str) -> Array:
    if isinstance(obj, TracedArray | Complex):
        return _agreed([hasattr(cls, name) for cls in types_of(obj)])
    return operators.on_not(operators.on_is(getattr_(obj, name, _MISSING), _MISSING))


_MISSING = object()
replaces(hasattr)(hasattr_)
replaces(setattr)(
    lambda obj, name, value: spreading(lambda name: access.set_attribute(value, obj, name))(name)
)
replaces(delattr)(spreading(lambda obj, name: access.set_attribute(UNBOUND, obj, name)))
replaces(object.__setattr__)(access.store_field)
replaces(object.__delattr__)(lambda obj, name: access.store_field(obj, name, UNBOUND))
replaces(object.__getattribute__)(access.load_field)
replaces(object.__new__)(lambda cls, *args, **kwargs: current().new(object.__new__(cls)))
replaces(vars)(spreading(natives.vars_))
replaces(callable)(spreading(lambda x: callable(x) and not isinstance(x, Text)))
replaces(len)(lists.length)
replaces(abs)(HOOKS["on_abs"])
replaces(print)(text.print_)
replaces(warnings.warn)(text.warn)
replaces(warnings.catch_warnings)(text.Silence)
for _setter in (warnings.simplefilter, warnings.filterwarnings):
    replaces(_setter)(functools.partial(text.filtering, _setter))
replaces(logging.getLogger)(logging.getLogger)
for _kept in (super, slice, issubclass, property, staticmethod, classmethod, dataclasses.field):
    replaces(_kept)(_kept)
for _asked in (dataclasses.fields, dataclasses.is_dataclass):
    replaces(_asked)(
        functools.partial(lambda ask, x: ask(x if isinstance(x, type) else type_(x)), _asked)
    )


@replaces(dataclasses.dataclass)
def _dataclass(cls: Any = None, /, **options: Any) -> Any:
    if cls is None:
        return functools.partial(dataclasses.dataclass, **options)
    return dataclasses.dataclass(cls, **options)


_OPERATORS = """add sub mul truediv floordiv mod pow matmul xor lshift rshift lt le gt ge eq ne neg
    pos abs invert iadd isub imul itruediv and_ or_ not_ is_ is_not"""
for _name in _OPERATORS.split():
    replaces(getattr(operator, _name))(HOOKS["on_" + _name.rstrip("_")])
replaces(operator.getitem)(access.item)
replaces(operator.setitem)(lambda obj, key, value: access.set_item(value, obj, key))
replaces(operator.contains)(lambda container, value: operators.on_in(value, container))
replaces(operator.index)(
    lambda x: calls.callee(int)(x) if conversions.is_whole(x) else operator.index(x)
)


@replaces(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return HOOKS["on_pow"](base, exp)
    return pow(*conversions.real((base, exp, mod), "an operand of a modular power"))


@replaces(operator.attrgetter)
def _attrgetter(*names: str) -> Func:
    def get(obj: Any) -> Any:
        found = [functools.reduce(access.attribute, name.split("."), obj) for name in names]
        return found[0] if len(found) == 1 else tuple(found)

    return get


@replaces(operator.methodcaller)
def _methodcaller(name: str, /, *args: Any, **kwargs: Any) -> Func:
    return lambda obj: calls.callee(access.attribute(obj, name))(*args, **kwargs)


@replaces(divmod)
def _divmod(a: Any, b: Any) -> Any:
    return HOOKS["on_floordiv"](a, b), HOOKS["on_mod"](a, b)


@replaces(bool, operator.truth)
def bool_(value: Any = False) -> Array:
    holds = truth(value)
    return _core.with_weak(holds, True) if isinstance(holds, TracedArray) else holds


def scalar(x: TracedArray) -> Array:
    """The one element of an array, for a conversion to a Python number."""
    if x.ndim:
        # NumPy's versions differ on whether they allow this.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            float(np.zeros(x.shape))
    return x.reshape(-1)[0] if x.ndim else x


def _converting(cls: Any, name: str, convert: Func) -> Func:
    def call(value: Any = 0, *rest: Any, **base: Any) -> Any:
        if isinstance(value, TracedArray) and not is_known(value):
            return convert(scalar(value))
        method = special(value, name) or special(value, "__index__")
        return call(method()) if method else cls(conversions.real(value, "a string"), *rest, **base)

    return spreading(call)


def whole(x: Array) -> Array:
    """A traced number without a fraction as a Python integer."""
    if x.dtype.kind == "f":
        x = failures.required(x, x == x, ValueError("cannot convert float NaN to integer"))
        message = "cannot convert float infinity, or a number beyond 64 bits, to integer"
        x = failures.required(x, (x < 2.0**63) & (x >= -(2.0**63)), OverflowError(message))
    return _core.with_weak(_core.astype(x, int), True)


float_ = replaces(float)(
    _converting(float, "__float__", lambda x: _core.with_weak(_core.astype(x, float), True))
)
int_ = replaces(int)(_converting(int, "__int__", whole))


def _halves(x: Array) -> tuple[Array, Array]:
    """Dekker's split, into two parts whose products with another's are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


@replaces(round)
@spreading
def round_(number: Any, ndigits: Any = None) -> Any:
    if method := special(number, "__round__"):
        return method(*[ndigits] * (ndigits is not None))
    if is_known(number) or not number._is_scalar:
        return round(*conversions.real((number, ndigits), "the number of digits"))
    if ndigits is None:
        return whole(np.rint(number) if number.dtype.kind == "f" else number)
    digits = operator.index(ndigits)
    if abs(digits) > 22:
        return round(conversions.real(number, "a number that is rounded so far"), digits)
    if not _core.is_weak(number) or number.dtype.kind != "f" or digits <= 0:
        return round(number, digits)
    # Python rounds the exact decimal value, so a tie that the product's rounding made is none.
    x, scale = _core.astype(number, float), 10.0**digits
    (a, b), (c, d), product = _halves(x), _halves(scale), x * scale
    error = a * c - product + a * d + b * c + b * d
    is_false_tie = (product - np.floor(product) == 0.5) & (error != 0)
    rounded = np.where(is_false_tie, np.floor(product) + (error > 0), np.rint(product)) / scale
    return _core.with_weak(np.where(np.abs(product) < 2.0**52, rounded, x), True)


def _stringing(func: Func) -> Func:
    return lambda *args, **kwargs: text.deferred(func, *args, **kwargs)


for _func in (str, repr, format, ascii):
    replaces(_func)(_stringing(_func))


@replaces(list)
@spreading
def list_(items: Any = ()) -> Any:
    return comprehensions.listed(items)


@replaces(tuple)
@spreading
def _tuple(items: Any = ()) -> Any:
    return tuple(lists.iterate(items))


@replaces(iter)
def _iter(items: Any, *sentinel: Any) -> Any:
    if sentinel:
        return current().new(iter(conversions.wrapped(items), *sentinel))
    return items if hasattr(type(items), "__next__") else current().new(lists.elements(items))


@replaces(filter)
def _filter(test: Any, items: Any) -> Any:
    holds = truth if test is None else calls.callee(test)
    kept = (lists.filtered(holds(x), lambda x=x: x) for x in lists.iterate(items))
    return current().new(itertools.chain.from_iterable(kept))


@replaces(map)
def _map(func: Any, *iterables: Any) -> Any:
    return current().new(map(calls.callee(func), *map(lists.iterate, iterables)))


def _copied(value: Any, memo: dict[int, Any] | None) -> Any:
    """`copy.copy`, or with a `memo` `copy.deepcopy`."""
    if isinstance(value, Choice):
        return branches.spread(_copied, value, None if memo is None else dict(memo))
    if memo is not None and id(value) in memo:
        return memo[id(value)][1]
    if method := special(value, "__copy__" if memo is None else "__deepcopy__"):
        return method(*[current().new({})] * (memo is not None))
    if objects.is_generator(value):
        raise refusal("a generator cannot be copied in a compiled function.")
    if objects.is_plain(value):
        access.check_fields(value)
    if isinstance(value, Complex):
        made = value.copy()
    elif found := objects.opened(value):
        made = found[0].build([part if memo is None else _copied(part, memo) for part in found[1]])
    else:
        made = conversions.adopted(copy.copy(value) if memo is None else copy.deepcopy(value))
    if memo is not None:
        memo[id(value)] = value, made
    return made


replaces(copy.copy)(lambda value: _copied(value, None))
replaces(copy.deepcopy)(lambda value, memo=None: _copied(value, {}))


@replaces(dataclasses.replace, _struct.replace)
@spreading
def _replace(obj: Any, /, **changes: Any) -> Any:
    names = [
        each.name for each in dataclasses.fields(obj) if each.init and each.name not in changes
    ]
    return calls.callee(type(obj))(
        **{name: access.attribute(obj, name) for name in names} | changes
    )
