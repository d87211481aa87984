"""Calls of code that is not rewritten: NumPy, SciPy, the standard library and Arbelos itself.

Where all the numbers are known, the library computes at once. Where any is traced, NumPy's
functions go to their traced forms, as some of SciPy's do, and any other becomes a callback.
"""

import collections
import functools
import inspect
import itertools
import operator
import sys
from types import FunctionType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from .. import _core, _numpy, _refusals
from .._complex.pair import Complex, lifted
from .._core import TracedArray
from .._masks import Picked
from .._refusals import refusal
from .._types import Array, Func
from ..error import TraceError
from . import (
    access,
    branches,
    checkpoints,
    complexes,
    conversions,
    draws,
    layouts,
    lists,
    objects,
    operators,
)
from .journal import CONTAINERS
from .state import current
from .values import Choice, Remote

# These take a sequence of arrays, which must not become one array.
_OF_SEQUENCES = """concatenate concat stack hstack vstack dstack column_stack block select choose
    multi_dot piecewise lexsort ravel_multi_index histogramdd"""
# These are recorded even for known shapes, since an array of equal elements then takes no memory.
_BLANK = "zeros ones empty zeros_like ones_like empty_like"
# The methods by which the standard library's containers change.
_CHANGING = """append extend insert pop popitem remove clear update subtract setdefault sort reverse
    __setitem__ __delitem__""".split()
_SEEDS = {"rng", "seed", "random_state"}


def will_change(obj: Any) -> Any:
    """An object of a library that is about to be changed, which no journal can undo."""
    trace = current()
    if not trace.is_fresh(obj, trace.frames[-1]):
        raise refusal(
            f"this {type(obj).__name__} is changed, and is from outside the function, the branch"
            " or the"
            " loop.\nKeep what changes in arrays of real numbers, lists, dicts or your own objects."
        )
    return obj


def vars_(obj: Any) -> Any:
    if not objects.is_plain(obj):
        return vars(obj)
    trace = current()
    access.check_fields(obj)
    if trace.is_fresh(obj, trace.frames[-1]):
        return trace.new(vars(obj))
    return MappingProxyType(trace.outside.fields_of(obj))


def _as_view(result: Any, args: Any) -> Any:
    """A view of an array that cannot be traced, such as a field of a record, stays NumPy's own."""
    trace = current()
    for base in args if isinstance(result, np.ndarray) else ():
        if isinstance(base, np.ndarray) and np.may_share_memory(base, result):
            return trace.new(result) if trace.is_fresh(base, trace.frames[-1]) else result
    return None


def _on_known(func: Func, args: Any, kwargs: Any, traced_form: Func | None) -> Any:
    """Lets the library compute, and keeps what it has done to the arrays that it was given."""
    copies: list[tuple[TracedArray, Array]] = []
    args_, kwargs_ = conversions.thawed((args, kwargs), copies)
    before = [copy.tobytes() for _, copy in copies]
    result = func(*args_, **kwargs_)
    changed = [pair for pair, old in zip(copies, before, strict=True) if pair[1].tobytes() != old]
    arrays = [x for x in conversions.leaves(result) if isinstance(x, np.ndarray)]
    views = [
        pair
        for pair in copies
        for x in arrays
        if x is not pair[1] and np.may_share_memory(x, pair[1])
    ]
    if (views or changed and len(copies) > 1) and traced_form:
        return traced_form()
    for original, copy in changed:
        original[...] = copy
    if (field := _as_view(result, args)) is not None:
        return field
    same = next((original for original, copy in copies if copy is result), None)
    result = conversions.adopted(result) if same is None else same
    for original, _ in views:
        for view in (x for x in conversions.leaves(result) if isinstance(x, TracedArray | Complex)):
            for a, b in itertools.product(*(_core.flatten(x)[0] for x in (original, view))):
                _core.link(a, b)
    return result


def on_numbers(func: Func, *operands: Any) -> Any:
    """An operator of things that may be a library's own."""
    operands = conversions.plain(operands)
    try:
        return _on_known(func, operands, {}, None)
    except conversions.Unknown:
        pass
    if len(operands) == 2 and (forms := _fallback().scipy_forms).is_rotation(operands[0]):
        return forms.on_rotation(func, *operands)
    return operators.with_traced(func, *operands) if len(operands) == 2 else func(*operands)


def as_operand(value: Any) -> Any:
    if method := operators.special(value, "__array__"):
        return method()
    is_nested = isinstance(value, (tuple, *CONTAINERS)) and not isinstance(value, dict)
    if is_nested and any(
        isinstance(x, TracedArray) and not _core.is_constant(x)
        for x in conversions.leaves([*value])
    ):
        return _core.copy([*value])
    return value


def _narrowed(value: Any, dtype: Any) -> Any:
    """Nested lists with each element converted alone, so that Python's `int` must fit."""
    if isinstance(value, list | tuple):
        return [_narrowed(each, dtype) for each in value]
    return _core.astype(value, dtype) if operators.is_python_number(value) else value


def _recorded(func: Func, args: Any, kwargs: dict[str, Any]) -> Any:
    """A function of NumPy's on traced values."""
    kwargs.pop("like", None)
    if form := complexes.traced_form(func, args, kwargs):
        return conversions.adopted(form(*args, **kwargs))
    if func in (np.array, np.asarray) and isinstance(args[0], list | tuple):
        dtype = np.dtype(args[1] if len(args) > 1 else kwargs.get("dtype"))
        args = [_narrowed(args[0], dtype) if dtype.kind in "iu" else args[0], *args[1:]]
    if func.__name__ not in _OF_SEQUENCES.split():
        args = [as_operand(each) for each in args]
    elif args and type(args[0]) in (list, tuple):
        parts = (as_operand(x) if operators.special(x, "__array__") else x for x in args[0])
        args = [type(args[0])(parts), *args[1:]]
    if isinstance(func, np.ufunc):
        is_lost = not any(isinstance(each, TracedArray | Picked) for each in args)
        return func(*map(_core.as_traced, args) if is_lost else args, **kwargs)
    if any(isinstance(each, Picked) for each in args):
        return next(x for x in args if isinstance(x, Picked)).__array_function__(
            func, (), args, kwargs
        )
    if func.__name__ in ("apply_along_axis", "piecewise"):
        args = [
            [*map(conversions.wrapped, x)] if isinstance(x, list) else conversions.wrapped(x)
            for x in args
        ]
    return layouts.noted(
        func.__name__, args, conversions.adopted(_numpy.dispatch(func, tuple(args), kwargs))
    )


@functools.cache
def _seed_parameters(func: Func) -> set[str]:
    try:
        return _SEEDS & inspect.signature(func).parameters.keys()
    except (TypeError, ValueError):
        return set()


def _check_seeded(func: Any, kwargs: dict[str, Any]) -> None:
    """SciPy's own draws would be made once, when tracing."""
    names = (
        _seed_parameters(getattr(func, "__func__", func))
        if isinstance(func, FunctionType | MethodType | type)
        else ()
    )
    if names and all(kwargs.get(name) is None for name in names):
        raise refusal(
            f"{func.__name__} draws random numbers, which would be the same at each call.\n"
            "Give it a seed, or draw from a NumPy Generator."
        )


def _variates(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """`rvs` of one of SciPy's distributions."""
    generator = kwargs.pop("random_state", None) or func.__self__.random_state
    if not objects.is_generator(generator):
        generator = draws.created(np.random.RandomState, generator)
    return draws.sample(
        generator, lambda own, *x, **named: func(*x, random_state=own, **named), "rvs", args, kwargs
    )


def numeric(func: Any) -> Func:
    """A function of a library that computes with numbers."""
    name, package = getattr(func, "__name__", ""), objects.package_of(func)
    is_ufunc = isinstance(func, np.ufunc)
    is_ufuncs = isinstance(getattr(func, "__self__", None), np.ufunc)
    try:
        is_recorded = is_ufunc or func in _numpy.FUNCTIONS
    except TypeError:
        is_recorded = False
    is_blank = is_recorded and name in _BLANK.split()

    def call(*args: Any, **kwargs: Any) -> Any:
        if (
            is_ufunc
            and not kwargs
            and type(args[0]) is TracedArray
            and len(args) == 1
            and not _core.is_constant(args[0])
        ):
            return func(*args)
        if any(isinstance(each, Choice) for each in args):
            return branches.spread(lambda *args: call(*args, **kwargs), *args)
        for key in (key for key, each in kwargs.items() if isinstance(each, Choice)):
            return branches.spread(lambda x, key=key: call(*args, **kwargs | {key: x}), kwargs[key])
        if name == "rvs" and package == "scipy":
            return _variates(func, args, kwargs)
        if package == "scipy":
            _check_seeded(func, kwargs)
        if (
            is_recorded
            and name in _OF_SEQUENCES.split()
            and args
            and isinstance(args[0], list)
            and lists.is_unsettled(args[0])
        ):
            stacked = lists.as_array(args[0])
            if (
                isinstance(stacked, TracedArray)
                and name in ("stack", "vstack")
                and len(args) + len(kwargs) == 1
                and stacked.ndim <= 2
            ):
                return stacked.reshape(len(stacked), -1) if name == "vstack" else stacked
            args = lists.settled(args[0]), *args[1:]
        try:
            args, kwargs = conversions.plain((args, kwargs))
        except TraceError:
            if spread := complexes.spreading(functools.partial(call, **kwargs), args):
                return spread()
            raise
        traced_form = (lambda: _recorded(func, args, kwargs)) if is_recorded else None
        if is_blank and traced_form:
            try:
                return traced_form()
            except TraceError:
                pass
        if receiver_changes(func):
            will_change(func.__self__)
        refusals = _refusals.count()
        try:
            return _on_known(func, args, kwargs, traced_form)
        except conversions.Unknown as unknown:
            value = unknown.value
        except Exception:
            # The user's function may have met traced values, though its arguments were known.
            is_refused = not is_recorded and _refusals.count() > refusals
            if not is_refused or not _fallback().takes_function(func, args, kwargs):
                raise
            return _fallback().call(func, args, kwargs)
        if any(isinstance(each, Remote) for each in conversions.leaves([*args, *kwargs.values()])):
            return _fallback().on_objects(func, args, kwargs)
        if traced_form and not is_ufunc and not _numpy.takes_options(func, kwargs):
            return _fallback().call(func, args, kwargs)
        if traced_form:
            return traced_form()
        if form := complexes.traced_form(func, args, kwargs):
            return conversions.adopted(form(*args, **kwargs))
        if is_ufuncs and name == "at":
            return func(*args[:2], *map(as_operand, args[2:]))
        if is_ufuncs:
            return layouts.noted(name, args, func(*map(as_operand, args), **kwargs))
        return _unsupported(func, args, kwargs, value)

    return call


def receiver_changes(func: Any) -> bool:
    """Whether this is a method of an array that writes to it."""
    is_arrays = isinstance(getattr(func, "__self__", None), np.ndarray)
    return is_arrays and func.__name__ in ("fill", "sort", "put", "partition", "resize")


def _unsupported(func: Any, args: Any, kwargs: Any, value: Array) -> Any:
    """A function that is not in the table, on traced values."""
    receiver = getattr(func, "__self__", func)
    sparse = sys.modules.get("scipy.sparse")
    if sparse and sparse.issparse(receiver) and getattr(func, "__name__", "") == "dot":
        return operators.with_traced(lambda a, b: a @ b, receiver, *args)
    return _fallback().unsupported(func, args, kwargs, value)


def _fallback() -> Any:
    """That module builds on the others, and so is imported after them."""
    from . import fallback

    return fallback


def joined(how: Any, key: Any) -> Array:
    """`np.r_[key]` and `np.c_[key]`."""
    parts = conversions.plain(key if isinstance(key, tuple) else (key,))
    try:
        return _on_known(how.__getitem__, [parts], {}, None)
    except conversions.Unknown:
        if any(isinstance(part, str) for part in parts):
            raise refusal("np.r_ and np.c_ take no string beside traced values.") from None
    parts = [np.r_[conversions.real(x, "a range")] if isinstance(x, slice) else x for x in parts]
    arrays = [np.atleast_1d(lifted(part)) for part in parts]
    return np.concatenate(arrays) if how is np.r_ else np.column_stack(arrays)


def own(func: Any) -> Func:
    """A function of Arbelos, or a method of a traced array."""

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = conversions.plain((args, kwargs), keeps_lists=True)
        if getattr(func, "__module__", None) == "arbelos.tree":
            complexes.refuse_in_trees((args, kwargs))
        receiver = getattr(func, "__self__", None)
        if type(receiver) is TracedArray:
            return layouts.noted(
                func.__name__, (receiver, args), conversions.adopted(func(*args, **kwargs))
            )
        checkpoints.checkpoint()
        return conversions.adopted(func(*args, **kwargs))

    return call


def _length(value: Any) -> Any:
    return (
        operator.index(value)
        if type(value) is TracedArray and conversions.is_whole(value)
        else value
    )


def _will_change_contents(container: Any) -> None:
    if isinstance(container, collections.ChainMap):
        container = container.maps[0]
    lists.writable(container) if isinstance(container, CONTAINERS) else will_change(container)


def structural(func: Any) -> Func:
    """A function of the standard library that only moves values about."""
    name = getattr(func, "__name__", "")
    is_method = "." in getattr(func, "__qualname__", "")
    changes = name.startswith(("heap", "insort")) or is_method and name in _CHANGING
    calls_back = name not in (
        "partial",
        "dict",
        "defaultdict",
        "setitem",
        "OrderedDict",
        "wraps",
        "update_wrapper",
        "singledispatch",
        "register",
        "cache",
        "lru_cache",
        "decorating_function",
    )

    def prepared(value: Any) -> Any:
        if isinstance(value, Choice | Picked):
            return value if isinstance(value, Choice) else value._refuse()
        if hasattr(type(value), "__next__") or operators.special(value, "__iter__"):
            return lists.iterate(value)
        value = lists.settled(value) if isinstance(value, CONTAINERS) else value
        return conversions.wrapped(value) if calls_back else value

    def call(*args: Any, **kwargs: Any) -> Any:
        if calls_back and any(isinstance(each, Choice) for each in args):
            return branches.spread(lambda *args: call(*args, **kwargs), *args)
        if changes:
            _will_change_contents(
                func.__self__ if hasattr(func, "__self__") and is_method else args[0]
            )
        given, named = [*map(prepared, args)], {k: prepared(x) for k, x in kwargs.items()}
        # These take a length, which they test for being Python's own integer.
        if name in ("deque", "islice", "combinations", "permutations", "batched"):
            given, named = [*map(_length, given)], {k: _length(x) for k, x in named.items()}
        return conversions.adopted(func(*given, **named), False)

    return call
