"""Python's builtins and their kin on traced values, with Python's rules for ties, NaN and
errors."""

import bisect
import copy
import dataclasses
import functools
import itertools
import logging
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _core, _struct
from .._complex.pair import Complex
from .._core import TracedArray
from .._masks import Picked, row
from .._refusals import needs_value, refusal
from .._types import Array, Func
from ..error import TraceError
from . import (
    access,
    branches,
    calls,
    comprehensions,
    failures,
    handlers,
    lists,
    natives,
    objects,
    operators,
    templates,
    text,
)
from .calls import replaces
from .instances import mapped_over
from .operators import HOOKS, is_known, pick, special, truth
from .state import current
from .values import ABSENT, UNBOUND, Choice, Maybe, Placeholder, Rows

# `any` and `all` look at this many elements of an iterator once their answer is traced.
MAX_TESTED = 100_000
# `sum`, `min` and `max` of a longer array are NumPy's reductions.
MAX_UNROLLED = 16
_NONE: Any = object()


def spreading(func: Func) -> Func:
    """A builtin that runs for each option of a `Choice`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, Choice) for each in args):
            return branches.spread(lambda *args: call(*args, **kwargs), *args)
        return func(*args, **kwargs)

    return call


def _types(value: Any) -> list[type]:
    """The classes that a value may have."""
    if isinstance(value, Complex) and value._is_scalar and id(value.real) in current().ambiguous:
        return [complex, value.dtype.type]
    if id(value) not in current().ambiguous or not isinstance(value, TracedArray):
        return [natives.python_type(value)]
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
    is_asked = any(each is TracedArray for each in natives.leaves(classes))
    return is_asked or bool(_agreed([issubclass(cls, classes) for cls in _types(value)]))


@replaces(type)
@spreading
def type_(value: Any, *rest: Any) -> Any:
    if rest:
        raise refusal("a class cannot be made in a compiled function.\nMake it outside.")
    return _agreed(_types(value))


@replaces(np.isscalar)
@spreading
def _isscalar(value: Any) -> bool:
    return (
        value._is_scalar
        if isinstance(value, TracedArray | Complex)
        else natives.python_type(value) is str or np.isscalar(value)
    )


@replaces(np.iterable)
@spreading
def _iterable(value: Any) -> bool:
    return value.ndim > 0 if isinstance(value, TracedArray | Complex) else np.iterable(value)


@replaces(getattr)
@spreading
def getattr_(obj: Any, name: str, default: Any = _NONE) -> Any:
    if default is _NONE:
        return access.attribute(obj, name)
    if isinstance(obj, TracedArray) and not _agreed([hasattr(cls, name) for cls in _types(obj)]):
        return default
    try:
        value = access.attribute(obj, name)
    except AttributeError as error:
        if isinstance(error, TraceError):
            raise
        return default
    if isinstance(value, Choice) and any(each is UNBOUND for each in value.options):
        return branches.switch(
            value.tag, [lambda x=x: default if x is UNBOUND else x for x in value.options]
        )
    return value


@spreading
def hasattr_(obj: Any, name: str) -> Array:
    if isinstance(obj, TracedArray | Complex):
        return _agreed([hasattr(cls, name) for cls in _types(obj)])
    return operators.on_not(operators.on_is(getattr_(obj, name, _MISSING), _MISSING))


_MISSING = object()
replaces(hasattr)(hasattr_)
replaces(setattr)(lambda obj, name, value: access.set_attribute(value, obj, name))
replaces(delattr)(lambda obj, name: access.set_attribute(UNBOUND, obj, name))
replaces(object.__setattr__)(access.store_field)
replaces(object.__delattr__)(lambda obj, name: access.store_field(obj, name, UNBOUND))
replaces(object.__getattribute__)(access.load_field)
replaces(object.__new__)(lambda cls, *args, **kwargs: current().new(object.__new__(cls)))
replaces(vars)(natives.vars_)
replaces(callable)(spreading(callable))
replaces(len)(lists.length)
replaces(abs)(HOOKS["on_abs"])
replaces(print)(text.print_)
replaces(warnings.warn)(text.warn)
replaces(logging.getLogger)(logging.getLogger)
for _kept in (super, slice, issubclass, property, dataclasses.fields, dataclasses.is_dataclass):
    replaces(_kept)(_kept)
_OPERATORS = """add sub mul truediv floordiv mod pow matmul xor lshift rshift lt le gt ge eq ne neg
    pos abs invert iadd isub imul itruediv and_ or_ not_ is_ is_not"""
for _name in _OPERATORS.split():
    replaces(getattr(operator, _name))(HOOKS["on_" + _name.rstrip("_")])
replaces(operator.getitem)(access.item)
replaces(operator.setitem)(lambda obj, key, value: access.set_item(value, obj, key))
replaces(operator.contains)(lambda container, value: operators.on_in(value, container))
replaces(operator.index)(
    lambda x: calls.callee(int)(x) if natives.is_whole(x) else operator.index(x)
)
replaces(pow)(lambda a, b, *mod: natives.numeric(pow)(a, b, *mod) if mod else HOOKS["on_pow"](a, b))


@replaces(operator.attrgetter)
def _attrgetter(*names: str) -> Func:
    def get(obj: Any) -> Any:
        found = [functools.reduce(access.attribute, name.split("."), obj) for name in names]
        return found[0] if len(found) == 1 else tuple(found)

    return get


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
    def call(value: Any = 0, *rest: Any) -> Any:
        if isinstance(value, TracedArray) and not is_known(value):
            return convert(scalar(value))
        method = special(value, name) or special(value, "__index__")
        return call(method()) if method else cls(natives.real(value, "a string"), *rest)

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
        return round(*natives.real((number, ndigits), "the number of digits"))
    if ndigits is None:
        return whole(np.rint(number) if number.dtype.kind == "f" else number)
    digits = operator.index(ndigits)
    if not _core.is_weak(number) or number.dtype.kind != "f" or not 0 < digits <= 22:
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
        return current().new(iter(natives.wrapped(items), *sentinel))
    return items if hasattr(type(items), "__next__") else current().new(lists.elements(items))


@replaces(filter)
def _filter(test: Any, items: Any) -> Any:
    holds = truth if test is None else calls.callee(test)
    kept = (lists.filtered(holds(x), lambda x=x: x) for x in lists.iterate(items))
    return current().new(itertools.chain.from_iterable(kept))


@replaces(map)
def _map(func: Any, *iterables: Any) -> Any:
    return current().new(map(calls.callee(func), *map(lists.iterate, iterables)))


@replaces(next)
def _next(iterator: Any, default: Any = _NONE) -> Any:
    if method := special(iterator, "__next__"):
        return next(lists.repeated(method), *[default] * (default is not _NONE))
    candidates: list[Maybe] = []
    rest = lists.searched(iterator, lambda: bool(candidates))
    result = default
    for item in itertools.islice(rest, MAX_TESTED):
        if not isinstance(item, Maybe):
            result = item
            break
        candidates.append(item)
    if len(candidates) == MAX_TESTED:
        raise candidates[0].error()
    if not candidates and result is _NONE:
        raise StopIteration
    if candidates:
        current().ambiguous[id(iterator)] = iterator
    if result is _NONE:
        failures.check(any_([each.is_present for each in candidates]), StopIteration())
        result = ABSENT
    for each in reversed(candidates):
        result = pick(each.is_present, each.value, result)
    return result


def _tested(items: Any, wanted: bool) -> Array:
    """Whether any element's truth is `wanted`. An iterator is not run beyond the first that is."""
    if isinstance(items, TracedArray) and items.ndim == 1:
        return bool_(np.any(items.astype(bool) == wanted))
    rest, found, is_lazy = lists.elements(items), False, hasattr(type(items), "__next__")
    ended: list[bool] = []

    def advance() -> Array:
        item = next(rest, _NONE)
        if item is _NONE:
            ended.append(True)
            return False
        is_present, value = lists.presence(item)
        return truth(is_present & (truth(value) == wanted))

    for count in itertools.count():
        if found is True or ended:
            break
        if count > MAX_TESTED and is_lazy and found is not False:
            raise refusal(
                f"`any` or `all` tests more than {MAX_TESTED} traced values one by one.\n"
                "Use np.any."
            )
        found = truth(
            branches.branch(found, lambda: True, advance) if is_lazy else found | advance()
        )
    return bool_(found)


any_ = replaces(any)(lambda items: _tested(items, True))
replaces(all)(lambda items: operators.on_not(_tested(items, False)))


def _as_long_array(items: Any) -> Array:
    """The elements as one array, if there are too many to go through one by one."""
    if isinstance(items, list) and any(isinstance(each, Rows) and each.is_plain for each in items):
        items = lists.as_array(items)
        if isinstance(items, Picked):
            return items
    is_long = isinstance(items, TracedArray) and items.ndim and len(items) > MAX_UNROLLED
    return items if is_long and (items.dtype.kind in "fb" or items.dtype == int) else None


def _as_element(value: Array, items: Any) -> Array:
    """A reduction of a list's array, which is a Python number if all the list's elements are."""

    def is_pythons(item: Any) -> bool:
        if isinstance(item, Rows):
            return bool(vars(item.element)["template"].is_weak)
        return operators.is_python_number(lists.presence(item)[1])

    is_weak = isinstance(items, list) and all(map(is_pythons, items))
    return _core.with_weak(value, True) if is_weak else value


for _shaper in (np.reshape, np.ravel):
    _numpys = functools.partial(
        lambda f, *args, **kwargs: natives.numeric(f)(*args, **kwargs), _shaper
    )
    replaces(_shaper)(functools.partial(access.reshaped, _numpys))


def _solving(func: Func) -> Func:
    """A factorisation, whose failure an `except` may be waiting for."""

    def call(a: Any, *args: Any, **kwargs: Any) -> Any:
        step, error = (
            functools.partial(natives.numeric(func), a, *args, **kwargs),
            np.linalg.LinAlgError,
        )
        if not handlers.is_observed(error):
            return step()
        if func is np.linalg.cholesky:
            side = "U" if kwargs.get("upper") else "L"
            values = handlers.excusing(lambda: natives.numeric(np.linalg.eigvalsh)(a, side))
            message = "Matrix is not positive definite"
            return handlers.forestalled(~np.any(values <= 0), error(message), step)
        is_regular = np.all(
            handlers.excusing(lambda: natives.numeric(np.linalg.slogdet)(a))[0] != 0
        )
        return handlers.forestalled(is_regular, error("Singular matrix"), step)

    return call


for _solver in (np.linalg.solve, np.linalg.inv, np.linalg.cholesky):
    replaces(_solver)(_solving(_solver))


@replaces(sum)
@spreading
def sum_(items: Any, start: Any = 0) -> Any:
    items = comprehensions.exhausted(items)
    add, array = HOOKS["on_add"], _as_long_array(items)
    if array is not None or isinstance(items, Picked) or type(items) is Complex and len(items):
        total = _as_element(np.sum(items if array is None else array, axis=0), items)
        total = add(start, total)
        may_be_empty = isinstance(items if array is None else array, Picked)
        if may_be_empty and operators.is_python_number(start) and type(total) is TracedArray:
            own = frozenset(map(natives.python_type, (start, total)))
            if len(own) > 1:
                current().ambiguous[id(total)] = total, own
        return total
    found = [*lists.elements(items)]
    if all(type(each) in (int, float) for each in [start, *found]):
        return sum(found, start)
    for item in found:
        is_present, value = lists.presence(item)
        start = branches.branch(is_present, lambda a=start, b=value: add(a, b), lambda a=start: a)
    return start


def _sharing_ties(name: str, chosen: Any, first: Any, second: Any) -> Any:
    """`chosen`, with half of its slope from each of two numbers where they tie."""
    numbers = TracedArray, int, float, np.number
    if not isinstance(chosen, TracedArray) or chosen.ndim or chosen.dtype.kind != "f":
        return chosen
    if not (isinstance(first, numbers) and isinstance(second, numbers)):
        return chosen
    return _core.share_ties(chosen, first, second, name == "max")


def _extreme(name: str, beats: Func, reduce: Func) -> Func:
    def call(*args: Any, key: Any = None, default: Any = _NONE) -> Any:
        items = comprehensions.exhausted(args[0]) if len(args) == 1 else args
        array = _as_long_array(items) if key is None else None
        if array is not None and array.ndim == 1:
            is_any: Array = True
            if isinstance(array, Picked):
                values, mask = array._values, array._mask
                is_any, array = np.any(mask), np.where(mask, values, row(values, np.argmax(mask)))
            # A NaN loses every comparison, and so stays only if it is first.
            found = _as_element(np.where(array[0] != array[0], array[0], reduce(array))[()], items)
            if default is not _NONE:
                return pick(is_any, found, default)
            failures.check(is_any, ValueError(f"{name}() arg is an empty sequence"))
            return found
        measure: Func = (lambda x: x) if key is None else calls.callee(key)
        is_found: Array = False
        best: Any = ABSENT, ABSENT
        for item in lists.elements(items):
            is_present, value = lists.presence(item)
            size = branches.branch(is_present, lambda x=value: measure(x), lambda: ABSENT)
            wins = (
                is_present
                if is_found is False
                else is_present & (operators.on_not(is_found) | truth(beats(size, best[1])))
            )
            if key is not None:
                best = pick(wins, (value, size), best)
            elif is_found is True and is_present is True:
                best = (_sharing_ties(name, pick(wins, value, best[0]), best[0], value),) * 2
            else:
                best = (pick(wins, value, best[0]),) * 2
            is_found = truth(is_found | is_present)
        if default is not _NONE:
            return pick(is_found, best[0], default)
        failures.check(is_found, ValueError(f"{name}() arg is an empty sequence"))
        return best[0]

    return spreading(call)


replaces(max)(_extreme("max", HOOKS["on_gt"], np.nanmax))
replaces(min)(_extreme("min", HOOKS["on_lt"], np.nanmin))


@replaces(sorted)
@spreading
def sorted_(items: Any, *, key: Any = None, reverse: Any = False) -> Any:
    values = [*lists.iterate(items)]
    keys = values if key is None else [*map(calls.callee(key), values)]
    keys = [natives.plain(each) for each in keys]
    firsts = [each[0] for each in keys if type(each) is tuple and each]
    if all(type(each) in (str, int) for each in firsts) and len({*firsts}) == len(keys):
        keys = firsts
    if all(map(is_known, natives.leaves(keys))):
        less = functools.cmp_to_key(lambda a, b: -operators.decide(HOOKS["on_lt"](a, b)))
        order = sorted(
            range(len(keys)), key=lambda k: less(keys[k]), reverse=operators.decide(reverse)
        )
        return current().new([values[k] for k in order])
    columns = [*zip(*keys, strict=True)] if isinstance(keys[0], tuple | list) else [keys]
    # What follows the numbers in a tuple decides only between equal ones.
    count = next(
        (k for k, x in enumerate(columns) if not all(map(templates.number_of, x))), len(columns)
    )
    if not count:
        traced = next(each for each in natives.leaves(keys) if not is_known(each))
        raise needs_value("sorted must compare traced things that are not numbers.", traced, "")
    table = _core.astype([[*column] for column in columns[:count]], float)
    if table.ndim != 2:
        raise ValueError("The truth value of an array with more than one element is ambiguous.")
    failures.check(
        ~np.any(np.isnan(table)),
        TraceError("sorted is given a NaN, which has no place in an order."),
    )
    positions = np.lexsort((-table if operators.decide(reverse) else table)[::-1])
    if count < len(columns):
        is_tie = np.all(np.diff(table[:, positions]) == 0, axis=0)
        failures.check(
            ~np.any(is_tie), TraceError("sorted must compare things that are not numbers.")
        )
    return current().new([lists.item(values, _core.with_weak(k, True)) for k in positions])


def _bisecting(is_before: Func) -> Func:
    def call(items: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Array:
        def at(k: Array) -> Any:
            return (
                access.item(items, k) if key is None else calls.callee(key)(access.item(items, k))
            )

        hi = lists.length(items) if hi is None else hi
        for _ in range(len(items).bit_length()):

            def halved(lo: Array = lo, hi: Array = hi) -> Any:
                middle = (lo + hi) // 2
                return pick(is_before(x, at(middle)), (lo, middle), (middle + 1, hi))

            lo, hi = branches.branch(truth(lo < hi), halved, lambda pair=(lo, hi): pair)
        return lo

    return call


replaces(bisect.bisect_right)(_bisecting(HOOKS["on_lt"]))
replaces(bisect.bisect_left)(_bisecting(lambda x, y: operators.on_not(HOOKS["on_lt"](y, x))))


@replaces(itertools.accumulate)
def _accumulate(items: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    add = HOOKS["on_add"] if func is None else calls.callee(func)
    return current().new(itertools.accumulate(lists.iterate(items), add, initial=initial))  # type: ignore[no-any-return]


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
    if isinstance(value, Complex):
        made = value.copy()
    elif found := objects.opened(value):
        made = found[0].build([part if memo is None else _copied(part, memo) for part in found[1]])
    else:
        made = natives.adopted(copy.copy(value) if memo is None else copy.deepcopy(value))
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


@replaces(np.fromiter)
def _fromiter(items: Any, dtype: Any, count: int = -1) -> Array:
    items = items if count < 0 else current().new(itertools.islice(lists.elements(items), count))
    return calls.callee(np.array)(comprehensions.listed(items), dtype)


replaces(np.vectorize)(np.vectorize)


def vectorized(func: np.vectorize, /, *args: Any, **kwargs: Any) -> Array:
    """A call of what `np.vectorize` has made."""
    if func.signature or func.excluded or kwargs:
        raise refusal(
            "np.vectorize is supported without signature, excluded and keywords.\nUse ab.vmap."
        )
    arrays = np.broadcast_arrays(*(_core.copy(natives.plain(each)) for each in args))

    def each(rows: list[Array]) -> list[Array]:
        result = calls.invoke(func.pyfunc, *(_core.with_weak(row, True) for row in rows))
        if not func.otypes and len({np.dtype(cls).kind for cls in _types(result)}) > 1:
            raise refusal(
                "np.vectorize takes its type from the first result, which may be an int here.\n"
                "Give otypes=[float]."
            )
        return [branches.narrowed(result)]

    (result,) = mapped_over([array.reshape(-1) for array in arrays], each)
    return _core.copy(result.astype(func.otypes[0]) if func.otypes else result).reshape(
        arrays[0].shape
    )
