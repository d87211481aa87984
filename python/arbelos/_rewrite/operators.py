"""Python's operators. Those of numbers go straight to the array layer."""

import operator
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from .. import _core
from .._complex.arithmetic import operate
from .._complex.pair import Complex, has_complex
from .._conversion import is_sparse
from .._core import TracedArray, folded
from .._masks import Picked
from .._refusals import needs_value, refusal
from .._sparse import Sparse
from .._types import Array, Func
from ..error import TraceError
from . import (
    access,
    assumptions,
    branches,
    calls,
    conversions,
    failures,
    handlers,
    lists,
    natives,
    objects,
    templates,
    text,
)
from .expressions import ARITHMETIC
from .journal import CONTAINERS
from .state import current
from .values import Choice, Placeholder, Remote, Text

NUMBERS = frozenset({TracedArray, float, int, bool, np.float64, np.int64, np.float32, np.bool_})

_TRACED = TracedArray, Placeholder, Complex
_NATIVE = NUMBERS | {list, tuple, dict, str, FunctionType, GeneratorType, zip, map}
_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}

HOOKS: dict[str, Func] = {}


def is_known(value: Any) -> bool:
    return not isinstance(value, _TRACED) or (
        isinstance(value, TracedArray) and _core.is_constant(value)
    )


def is_python_number(value: Any) -> bool:
    return type(value) in (bool, int, float) or type(value) is TracedArray and _core.is_weak(value)


def special(value: Any, name: str) -> Func | None:
    """The method of the user's own class for an operator or a builtin, ready to be called."""
    cls = type(value)
    if cls in _NATIVE or not objects.is_users(cls):
        return None
    method = objects.lookup(cls, name)
    is_own = (
        isinstance(method, FunctionType) and objects.package_of(method) not in objects.LIBRARIES
    )
    if not is_own and not isinstance(method, _core.Dispatcher):
        return None
    access.attribute(cls, name)
    return lambda *args: calls.callee(method)(value, *args)


def truth(value: Any) -> Array:
    """`bool(value)`, or a traced boolean of no axes."""
    cls = type(value)
    if cls is bool:
        return value
    if cls is TracedArray:
        if value.size != 1 or _core.is_constant(value):
            return bool(value)
        is_ready = value._is_scalar and value.dtype == bool
        holds = value if is_ready else _core.with_weak(value.astype(bool).reshape(()), True)
        return assumptions.followed(holds)
    if cls is Complex:
        return truth(value != 0)
    if cls is Choice:
        return truth(branches.spread(truth, value))
    if method := special(value, "__bool__"):
        return truth(method())
    if isinstance(value, CONTAINERS) or special(value, "__len__"):
        return truth(lists.length(value) != 0)
    return bool(value)


def decide(condition: Array) -> bool:
    """A condition in a place where both ways cannot be followed."""
    if isinstance(condition := truth(condition), TracedArray):
        what = "a generator or a comprehension needs this condition now, but it is traced."
        raise needs_value(what, condition, "Append to a list in a `for` statement instead.")
    return bool(condition)


def on_not(value: Any) -> Array:
    holds = truth(value)
    return (
        _core.with_weak(~holds.astype(bool), True) if isinstance(holds, TracedArray) else not holds
    )


def pick(condition: Array, yes: Any, no: Any) -> Any:
    """`yes if condition else no`."""
    return branches.branch(truth(condition), lambda: yes, lambda: no)


def _overloaded(name: str, a: Any, b: Any, is_in_place: bool) -> Any:
    """The operator as the user's classes define it, or `NotImplemented`."""
    reflected = _REFLECTED.get(name, "r" + name)
    attempts = [(a, name, b), (b, reflected, a)][
        : 1 + (type(a) is not type(b) or name in _REFLECTED)
    ]
    if type(a) is not type(b) and isinstance(b, type(a)):
        attempts.reverse()
    for own, method_name, other in [(a, "i" + name, b)] * is_in_place + attempts:
        is_broadcast = own is b and isinstance(a, TracedArray) and not a._is_scalar
        if is_broadcast and getattr(b, "__array_ufunc__", True) is not None:
            continue
        method = special(own, f"__{method_name}__")
        if method and (result := method(other)) is not NotImplemented:
            return result
    if name == "ne" and (special(a, "__eq__") or special(b, "__eq__")):
        return on_not(HOOKS["on_eq"](a, b))
    return NotImplemented


def _compared(name: str, a: Any, b: Any) -> Array:
    """Two lists or two tuples, by their first elements that differ."""
    a, b = lists.settled(a), lists.settled(b)
    result: Array = getattr(operator, name)(len(a), len(b))
    if name in ("eq", "ne") and len(a) != len(b):
        return result
    for x, y in reversed([*zip(a, b, strict=False)]):
        differs = name == "ne" if name in ("eq", "ne") else HOOKS["on_" + name](x, y)
        result = result if x is y else pick(HOOKS["on_eq"](x, y), result, differs)
    return result


def _on_containers(name: str, func: Func, a: Any, b: Any, is_in_place: bool) -> Any:
    is_alike = (
        isinstance(a, list) and isinstance(b, list) or isinstance(a, tuple) and isinstance(b, tuple)
    )
    if name in _REFLECTED and is_alike:
        return _compared(name, a, b)
    if is_in_place and isinstance(a, CONTAINERS):
        is_extended = name == "add" and not isinstance(a, dict)
        return lists.extend(a, b) if is_extended else func(lists.writable(a), lists.settled(b))
    if name == "add" and type(a) is type(b) is list:
        return lists.extend(lists.extend(current().new([]), a), b)
    return conversions.adopted(func(lists.settled(a), lists.settled(b)))


def _general(name: str, func: Func, a: Any, b: Any, is_in_place: bool = False) -> Any:
    if isinstance(a, Choice) or isinstance(b, Choice):
        return branches.spread(HOOKS["on_" + "i" * is_in_place + name], a, b)
    if (
        isinstance(a, str | Text)
        and name in ("add", "mod")
        or name == "add"
        and isinstance(b, Text)
    ):
        return a + b if type(a) is type(b) is str and name == "add" else text.deferred(func, a, b)
    remote = a if isinstance(a, Remote) else b
    if isinstance(remote, Remote) and (remote._is_value or not is_in_place):
        return remote._operate(func, *conversions.plain((a, b)))
    a, b = (branches.narrowed(x) if isinstance(x, Placeholder) else x for x in (a, b))
    if (result := _overloaded(name, a, b, is_in_place)) is not NotImplemented:
        return result
    if name in ("eq", "ne") and not all(
        isinstance(x, (*conversions.NUMERIC, *CONTAINERS, tuple)) for x in (a, b)
    ):
        if (
            objects.is_plain(a)
            and objects.is_plain(b)
            and objects.lookup(type(a), "__eq__") is object.__eq__
        ):
            return on_is(a, b) == (name == "eq")
        for x, y in ((a, b), (b, a)):
            if isinstance(x, TracedArray) and x.ndim and isinstance(y, str | None):
                return _core.full(x.shape, bool, name == "ne")
        for each in filter(objects.is_plain, (a, b)):
            access.check_fields(each)
        if not any(isinstance(x, TracedArray | Complex) and not x._is_scalar for x in (a, b)):
            return func(*(object() if isinstance(x, TracedArray | Complex) else x for x in (a, b)))
    is_sequence = [isinstance(x, (*CONTAINERS, tuple, str)) for x in (a, b)]
    count = b if is_sequence[0] else a
    is_repeat = (
        name == "mul" and any(is_sequence) and np.ndim(count) == 0 and conversions.is_whole(count)
    )
    if is_repeat or is_sequence[0] and (is_in_place or not isinstance(b, conversions.NUMERIC)):
        a, b = (operator.index(x) if is_repeat and x is count else x for x in (a, b))
        return _on_containers(name, func, a, b, is_in_place)
    if any(is_sequence) and is_python_number(count):
        # The operator's own error, or its answer that a number is no list.
        return func(*(conversions.python_type(x)() if x is count else x for x in (a, b)))
    if is_in_place and isinstance(a, TracedArray | Complex | Picked) and has_complex((a, b)):
        return operate(name, (a, conversions.plain(b)), True)
    if is_in_place and isinstance(a, TracedArray | Picked):
        return func(a, conversions.plain(b))
    if is_in_place and isinstance(a, np.ndarray):
        natives.will_change(a)
    return natives.on_numbers(func, a, b)


def with_traced(func: Func, a: Any, b: Any) -> Any:
    """An operator of which one operand is traced, and the other is not a plain number."""
    a, b = (Sparse.of(x) if is_sparse(x) else x for x in (a, b))
    if has_complex((a, b)) and func is not operator.getitem:
        if isinstance(a, Sparse) and func is operator.matmul:
            return b.map(lambda part: a @ part)
        name = func.__name__.rstrip("_")
        return operate(name.removeprefix("i"), (a, b), name.startswith("i"))
    return func(a, b)


def _binary(name: str, is_in_place: bool = False) -> Func:
    func = getattr(operator, f"__{'i' * is_in_place}{name}__")

    adds = is_in_place and name in ("add", "sub")

    def hook(a: Any, b: Any) -> Any:
        if type(a) in NUMBERS and type(b) in NUMBERS:
            try:
                may_add = adds and type(a) is TracedArray and a.size > 1
                if may_add and _core.add_in_place(a, b, name == "sub"):
                    return a
                return folded(func(a, b))
            except OverflowError:
                if is_known(a) and is_known(b) or not all(map(is_python_number, (a, b))):
                    raise
            return func(*conversions.real((a, b), "a number that meets an integer beyond 64 bits"))
        return _general(name, func, a, b, is_in_place)

    return hook


def _may_be_pythons(value: Any) -> bool:
    if is_python_number(value):
        return True
    joined = current().ambiguous.get(id(value)) if type(value) is TracedArray else None
    return bool(joined and joined[1] & {bool, int, float})


def _division(plain: Func) -> Func:
    def hook(a: Any, b: Any) -> Any:
        if type(b) is not TracedArray or not (_may_be_pythons(b) and _may_be_pythons(a)):
            return plain(a, b)
        # The array layer checks Python's numbers itself. What is one on some paths counts as one.
        is_checked = is_python_number(a) and is_python_number(b)
        if is_checked and not handlers.is_observed(ZeroDivisionError):
            return plain(a, b)
        kind = "" if conversions.is_whole(a) and conversions.is_whole(b) else "float "
        error = ZeroDivisionError(f"{kind}division by zero")
        if not is_checked:
            return failures.required(plain(a, b), b != 0, error)
        return handlers.forestalled(b != 0, error, lambda: plain(a, b))

    return hook


def _power(plain: Func) -> Func:
    def hook(a: Any, b: Any) -> Any:
        if not (is_python_number(a) and is_python_number(b)) or is_known(a) and is_known(b):
            return plain(a, b)
        is_whole = [conversions.is_whole(x) for x in (a, b)]
        if all(is_whole) and not is_known(b):
            if failures.assume(b >= 0, ValueError("an integer has a negative integer power")):
                return plain(a, b)
            return branches.branch(b >= 0, lambda: plain(a, b), lambda: hook(a * 1.0, b))
        result, is_positive = plain(a, b), is_known(b) and b >= 0
        if is_positive and b == int(b) and (b <= 1 or is_whole[0] or current().purpose.destination):
            return result
        if not is_positive:
            message = "0.0 cannot be raised to a negative power"
            result = failures.required(
                result, (a != 0) | (b >= 0) | (b != b), ZeroDivisionError(message)
            )
        if not is_whole[1] and not (is_known(b) and float(b).is_integer()):
            is_real = on_not(a < 0) | (b == np.floor(b)) | (b != b) | (a == -np.inf)
            message = "a negative number has a fractional power, which is complex."
            result = failures.required(result, is_real, TraceError(message))
        is_finite = (result != np.inf) & (result != -np.inf)
        for each in (a, b):
            is_finite = is_finite | (each == np.inf) | (each == -np.inf)
        return failures.required(result, is_finite, OverflowError("Numerical result out of range"))

    return hook


def _shift(plain: Func) -> Func:
    def hook(a: Any, b: Any) -> Any:
        if is_python_number(a) and is_python_number(b) and not (is_known(a) and is_known(b)):
            b = failures.required(b, b >= 0, ValueError("negative shift count"))
        return plain(a, b)

    return hook


def _unary(name: str) -> Func:
    func = getattr(operator, name)

    def hook(a: Any) -> Any:
        if type(a) in NUMBERS:
            return folded(func(a))
        if isinstance(a, Choice):
            return branches.spread(hook, a)
        method = special(a, f"__{name}__")
        return method() if method else natives.on_numbers(func, a)

    return hook


def on_is(a: Any, b: Any) -> Array:
    if isinstance(a, Choice) or isinstance(b, Choice):
        return branches.spread(on_is, a, b)
    if a is None or b is None:
        other = b if a is None else a
        is_object = isinstance(other, Text) or isinstance(other, Remote) and other._is_value
        if isinstance(other, Placeholder) and not is_object:
            raise other.error()
        return other is None
    if type(a) is type(b) is Complex and not a._is_scalar:
        # A join builds a new pair from the same parts.
        return on_is(a.real, b.real)
    trace = current()
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Placeholder) and not isinstance(one, Text):
            raise one.error()
        if isinstance(one, TracedArray) and one._is_scalar and one is not other:
            is_flag = [
                type(x) is bool or is_python_number(x) and getattr(x, "dtype", 0) == np.bool_
                for x in (one, other)
            ]
            if is_flag[1] and id(one) in trace.ambiguous:
                raise refusal("`is` tests a value whose type differs between paths.\nUse `==`.")
            if (
                is_python_number(one)
                and conversions.is_whole(one)
                and conversions.is_whole(other)
                and not any(is_flag)
            ):
                raise refusal(
                    "`is` compares two integers, whose identity is not defined.\nUse `==`."
                )
            return one == other if all(is_flag) else False
        if any(
            templates.key_of(x) == templates.key_of(other) for x in templates.partners(trace, one)
        ):
            raise refusal(
                "`is` compares values that are one object on some paths only.\nKeep a flag."
            )
    refs = [trace.outside.refs.get(id(x)) for x in (a, b)]
    if a is not b and all(refs):
        trace.outside.compared.update(ref for ref in refs if ref)
    return a is b


def on_in(value: Any, container: Any) -> Array:
    if isinstance(container, Choice) or isinstance(value, Choice):
        return branches.spread(on_in, value, container)
    if method := special(container, "__contains__"):
        return truth(method(value))
    if isinstance(container, str | Text):
        part, whole = conversions.real((value, container), "a string that is searched")
        return part in whole
    if isinstance(container, TracedArray):
        return truth(np.any(HOOKS["on_eq"](container, value)))
    is_hashed = isinstance(container, dict | set | frozenset | range | type)
    if is_hashed and not access.is_searched(value):
        return access.key_of(value) in lists.settled(container, is_ordered=False)
    if isinstance(container, range) and conversions.is_whole(value):
        steps = (value - container.start) // container.step
        return (
            (steps >= 0)
            & (steps < len(container))
            & ((value - container.start) % container.step == 0)
        )
    found: Array = False
    for item in lists.searched(container, lambda: found is not False):  # noqa: B023
        is_present, item = lists.presence(item)
        found = found | is_present & (True if item is value else truth(HOOKS["on_eq"](item, value)))
        if found is True:
            break
    return found if isinstance(found, bool) else _core.with_weak(found, True)


for _name in ARITHMETIC:
    HOOKS["on_" + _name], HOOKS["on_i" + _name] = _binary(_name), _binary(_name, True)
HOOKS |= {"on_" + name: _binary(name) for name in _REFLECTED}
HOOKS |= {"on_" + name: _unary(name) for name in ("neg", "pos", "invert", "abs")}
HOOKS |= {name: _power(HOOKS[name]) for name in ("on_pow", "on_ipow")}
HOOKS |= {x: _shift(HOOKS[x]) for x in ("on_lshift", "on_rshift", "on_ilshift", "on_irshift")}
_DIVISIONS = "truediv floordiv mod itruediv ifloordiv imod".split()
HOOKS |= {"on_" + name: _division(HOOKS["on_" + name]) for name in _DIVISIONS}
HOOKS |= {"on_not": on_not, "on_is": on_is, "on_in": on_in}
HOOKS["on_is_not"] = lambda a, b: on_not(on_is(a, b))
HOOKS["on_not_in"] = lambda a, b: on_not(on_in(a, b))

# These have no errors of Python's own to look for, where both operands are numbers.
_PLAIN = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
HOOKS["arithmetic"] = _core.Arithmetic([(_PLAIN.get(x), HOOKS["on_" + x]) for x in ARITHMETIC])
