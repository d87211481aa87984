"""Calls of code that is not rewritten: NumPy, SciPy, the standard library and Arbelos itself.

Where all the numbers are known, the library computes at once. Where any is traced, NumPy's
functions go to their traced forms, as some of SciPy's do, and any other becomes a callback.
"""

import collections
import functools
import inspect
import itertools
import numbers
import operator
import sys
from collections.abc import Iterator
from types import FunctionType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from .. import _core, _numpy, _refusals
from .._complex.pair import Complex, is_complex, lifted
from .._concrete import needed
from .._conversion import has_traced, refuse_labelled
from .._core import TracedArray
from .._masks import Picked
from .._refusals import needs_value, refusal
from .._types import Array, Func
from ..error import TraceError
from . import (
    access,
    branches,
    calls,
    checkpoints,
    complexes,
    draws,
    layouts,
    lists,
    objects,
    operators,
)
from .journal import CONTAINERS
from .state import current, thread
from .values import Choice, Placeholder, Remote, Text

NUMERIC = TracedArray, Picked, Complex, np.ndarray, np.generic, numbers.Number
STRING_METHODS = (
    "format join strip lstrip rstrip upper lower ljust rjust center replace zfill".split()
)

# These take a sequence of arrays, which must not become one array.
_OF_SEQUENCES = """concatenate concat stack hstack vstack dstack column_stack block select choose
    multi_dot piecewise lexsort ravel_multi_index histogramdd"""
# These are recorded even for known shapes, since an array of equal elements then takes no memory.
_BLANK = "zeros ones empty zeros_like ones_like empty_like"
_SEEDS = {"rng", "seed", "random_state"}


class Unknown(Exception):
    def __init__(self, value: Any) -> None:
        self.value = value


def python_type(value: Any) -> type:
    """The class that a value has when the function is run as plain Python."""
    if isinstance(value, TracedArray):
        if not value._is_scalar:
            return np.ndarray
        return type(value.dtype.type(0).item()) if _core.is_weak(value) else value.dtype.type
    if isinstance(value, Complex):
        return value.python_type
    if isinstance(value, Text | Picked):
        return str if isinstance(value, Text) else np.ndarray
    if isinstance(value, Placeholder):
        raise value.error()
    return type(value)


def is_whole(value: Any) -> bool:
    if isinstance(value, TracedArray):
        return value.ndim == 0 and value.dtype.kind in "iub"
    return isinstance(value, int | np.integer | np.bool_)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list | collections.deque):
        for part in value:
            yield from leaves(part)
    else:
        yield value


def _like(container: Any, parts: list[Any]) -> Any:
    return parts if isinstance(container, list) else tuple.__new__(type(container), parts)


def plain(value: Any, keeps_lists: bool = False) -> Any:
    """A value without placeholders. A list that has them becomes an array, unless it
    `keeps_lists`."""
    cls = type(value)
    if cls in operators.NUMBERS:
        return value
    if isinstance(value, Placeholder):
        is_kept = isinstance(value, Text | Remote)
        return value if is_kept else plain(branches.narrowed(value), keeps_lists)
    if cls is list and lists.is_unsettled(value):
        if not keeps_lists:
            return lists.as_array(value)
        value = lists.settled(value)
    if cls is list or cls is tuple or isinstance(value, tuple) and hasattr(cls, "_fields"):
        parts = [plain(part, keeps_lists) for part in value]
        return (
            value if all(a is b for a, b in zip(parts, value, strict=True)) else _like(value, parts)
        )
    if cls is dict:
        found = {key: plain(part, keeps_lists) for key, part in lists.settled(value).items()}
        return value if all(found[key] is value[key] for key in value) else found
    return lists.settled(value) if isinstance(value, CONTAINERS) else value


def wrapped(func: Any, gives_real: bool = False) -> Any:
    """A function of the user's, as a library may call it. Anything else stays as it is."""
    inner = func.__func__ if isinstance(func, MethodType) else func
    is_users = (
        isinstance(inner, FunctionType) and objects.package_of(inner) not in objects.LIBRARIES
    )
    is_hooked = not gives_real and callable(func) and not isinstance(func, type)
    if not (
        is_users
        or is_hooked
        or isinstance(func, functools.partial | _core.Dispatcher)
        or operators.special(func, "__call__")
    ):
        return func

    def call(*args: Any, **kwargs: Any) -> Any:
        if thread.trace is None:
            return func(*args, **kwargs)
        result = calls.callee(func)(*adopted(args), **kwargs)
        return (
            real(result, "the result of a function that a library calls") if gives_real else result
        )

    vars(call)["__wrapped__"] = func
    return call


def _thawed(value: Any, copies: list[tuple[TracedArray, Array]], read: Func = _core.known) -> Any:
    def thawed(part: Any) -> Any:
        return _thawed(part, copies, read)

    cls = type(value)
    if cls is TracedArray:
        known = read(value)
        if known is None:
            raise Unknown(value)
        if value._is_scalar:
            return known.item() if _core.is_weak(value) else known[()]
        same = next((copy for original, copy in copies if original is value), None)
        copies += [(value, known)] * (same is None)
        return known if same is None else same
    if cls in (float, int, str, bool, type(None), type):
        return value
    if isinstance(value, Remote):
        raise Unknown(value)
    if cls is Complex:
        if (known := value.known()) is None:
            raise Unknown(value.traced_part())
        same = next((copy for original, copy in copies if original is value), None)
        copies += [(value, known)] * (same is None and not value._is_scalar)
        return known if same is None else same
    if isinstance(value, Text) and read is needed:
        return value.render([np.asarray(thawed(leaf)) for leaf in value.leaves])
    if isinstance(value, Picked | Text):
        raise Unknown(value._mask if isinstance(value, Picked) else value.leaves[0])
    if isinstance(value, tuple | list):
        return _like(value, [thawed(part) for part in value])
    if cls is dict:
        return {key: thawed(part) for key, part in value.items()}
    if cls is slice:
        return slice(*thawed((value.start, value.stop, value.step)))
    if isinstance(value, CONTAINERS) and (found := objects.opened(value)):
        return found[0].make([thawed(part) for part in found[1]])
    refuse_labelled(value)
    if objects.is_generator(value) and not current().is_fresh(value, current().frames[-1]):
        raise refusal(
            "a library would draw from this generator once, and not at each call.\n"
            "Call the generator's own methods."
        )
    if method := operators.special(value, "__array__"):
        return thawed(method())
    if hasattr(cls, "__next__"):
        return iter([thawed(part) for part in lists.iterate(value)])
    if objects.is_plain(value) and not callable(value) and (found := objects.opened(value)):
        return found[0].make([thawed(part) for part in found[1]])
    return wrapped(value, gives_real=True)


def real(value: Any, what: str) -> Any:
    """A value as plain Python would have it, which must be known."""
    try:
        return _thawed(plain(value), [], needed)
    except Unknown as unknown:
        if isinstance(unknown.value, Remote):
            raise unknown.value.error() from None
        raise needs_value(
            f"{what} must be known when compiling, but is traced.", unknown.value, ""
        ) from None


def adopted(value: Any, is_deep: bool = True) -> Any:
    """What a library has made, as rewritten code holds it."""
    cls = type(value)
    if cls is TracedArray:
        return _core.folded(value)
    if cls is np.ndarray and objects.is_supported(value.dtype):
        made = _core.copy(value)
        return made if value.flags.writeable else _core.broadcast_to(made, made.shape)
    if is_complex(value):
        if cls is not np.ndarray or value.flags.writeable:
            return lifted(value) if cls is np.ndarray else value
        return lifted(value).map(lambda x: _core.broadcast_to(x, x.shape))
    if cls is np.ndarray and has_traced(value):
        return _core.copy(value)
    if value is None or isinstance(value, int | float | str | np.generic | type | Placeholder):
        return value
    trace = current()
    if id(value) in trace.births or id(value) in trace.outside.refs:
        return value
    if isinstance(value, tuple):
        parts = [adopted(part) for part in value] if is_deep else value
        return (
            value
            if all(a is b for a, b in zip(parts, value, strict=True))
            else _like(value, [*parts])
        )
    # An object that is neither from outside nor known to be new was held by what the call was
    # given.
    if isinstance(value, FunctionType | MethodType) or objects.is_plain(value) and not is_deep:
        return value
    trace.new(value)
    if is_deep and (cls is list or cls is dict):
        for key in range(len(value)) if cls is list else value:
            value[key] = adopted(value[key])
    return value


def borrowed(value: Any) -> Any:
    """An attribute of a library's object. A write to a copy of an array would be lost."""
    if type(value) is np.ndarray and objects.is_supported(value.dtype):
        return _core.broadcast_to(_core.copy(value), value.shape)
    if type(value) is tuple:
        return tuple(map(borrowed, value))
    return value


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


def _on_known(func: Func, args: Any, kwargs: Any, traced_form: Func | None) -> Any:
    """Lets the library compute, and keeps what it has done to the arrays that it was given."""
    copies: list[tuple[TracedArray, Array]] = []
    args_, kwargs_ = _thawed((args, kwargs), copies)
    before = [copy.tobytes() for _, copy in copies]
    result = func(*args_, **kwargs_)
    changed = [pair for pair, old in zip(copies, before, strict=True) if pair[1].tobytes() != old]
    arrays = [x for x in leaves(result) if isinstance(x, np.ndarray)]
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
    same = next((original for original, copy in copies if copy is result), None)
    result = adopted(result) if same is None else same
    for original, _ in views:
        for view in (x for x in leaves(result) if isinstance(x, TracedArray | Complex)):
            for a, b in itertools.product(*(_core.flatten(x)[0] for x in (original, view))):
                _core.link(a, b)
    return result


def on_numbers(func: Func, *operands: Any) -> Any:
    """An operator of things that may be a library's own."""
    operands = plain(operands)
    try:
        return _on_known(func, operands, {}, None)
    except Unknown:
        pass
    return operators.with_traced(func, *operands) if len(operands) == 2 else func(*operands)


def as_operand(value: Any) -> Any:
    if method := operators.special(value, "__array__"):
        return method()
    is_nested = isinstance(value, (tuple, *CONTAINERS)) and not isinstance(value, dict)
    if is_nested and any(
        isinstance(x, TracedArray) and not _core.is_constant(x) for x in leaves([*value])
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
        return adopted(form(*args, **kwargs))
    if func in (np.array, np.asarray) and isinstance(args[0], list | tuple):
        dtype = np.dtype(args[1] if len(args) > 1 else kwargs.get("dtype"))
        args = [_narrowed(args[0], dtype) if dtype.kind in "iu" else args[0], *args[1:]]
    if func.__name__ not in _OF_SEQUENCES.split():
        args = [as_operand(each) for each in args]
    if isinstance(func, np.ufunc):
        is_lost = not any(isinstance(each, TracedArray | Picked) for each in args)
        return func(*map(_core.as_traced, args) if is_lost else args, **kwargs)
    if any(isinstance(each, Picked) for each in args):
        return next(x for x in args if isinstance(x, Picked)).__array_function__(
            func, (), args, kwargs
        )
    if func.__name__ in ("apply_along_axis", "piecewise"):
        args = [[*map(wrapped, x)] if isinstance(x, list) else wrapped(x) for x in args]
    return layouts.noted(func.__name__, args, adopted(_numpy.dispatch(func, tuple(args), kwargs)))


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
            args, kwargs = plain((args, kwargs))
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
        except Unknown as unknown:
            value = unknown.value
        except Exception:
            # The user's function may have met traced values, though its arguments were known.
            is_refused = not is_recorded and _refusals.count() > refusals
            if not is_refused or not _fallback().takes_function(func, args, kwargs):
                raise
            return _fallback().call(func, args, kwargs)
        if any(isinstance(each, Remote) for each in leaves([*args, *kwargs.values()])):
            return _fallback().call(func, args, kwargs)
        if traced_form and not is_ufunc and not _numpy.takes_options(func, kwargs):
            return _fallback().call(func, args, kwargs)
        if traced_form:
            return traced_form()
        if form := complexes.traced_form(func, args, kwargs):
            return adopted(form(*args, **kwargs))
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
    parts = plain(key if isinstance(key, tuple) else (key,))
    try:
        return _on_known(how.__getitem__, [parts], {}, None)
    except Unknown:
        if any(isinstance(part, str) for part in parts):
            raise refusal("np.r_ and np.c_ take no string beside traced values.") from None
    parts = [np.r_[real(x, "a range")] if isinstance(x, slice) else x for x in parts]
    arrays = [np.atleast_1d(lifted(part)) for part in parts]
    return np.concatenate(arrays) if how is np.r_ else np.column_stack(arrays)


def at_picked(x: TracedArray, key: Any) -> Picked:
    """`x[key]`, where the first entry is the indices under a traced mask."""
    first, *rest = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(each, int | slice) for each in rest) or first.dtype.kind not in "iu":
        first._refuse()
    return Picked(x[(np.where(first._mask, first._values, 0), *rest)], first._mask)


def as_mask(x: TracedArray, key: Any) -> Any:
    """The subscript with a mask in place of the positions that `np.nonzero` gave for it."""
    first, *rest = key if isinstance(key, tuple) else (key,)
    positions = _core.known(first._values)
    if positions is None or not np.array_equal(positions, np.arange(len(x))):
        first._refuse()
    return (first._mask, *rest)


def own(func: Any) -> Func:
    """A function of Arbelos, or a method of a traced array."""

    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = plain((args, kwargs), keeps_lists=True)
        if getattr(func, "__module__", None) == "arbelos.tree":
            complexes.refuse_in_trees((args, kwargs))
        receiver = getattr(func, "__self__", None)
        if type(receiver) is TracedArray:
            return layouts.noted(func.__name__, (receiver, args), adopted(func(*args, **kwargs)))
        checkpoints.checkpoint()
        return adopted(func(*args, **kwargs))

    return call


def _length(value: Any) -> Any:
    return operator.index(value) if type(value) is TracedArray and is_whole(value) else value


def structural(func: Any) -> Func:
    """A function of the standard library that only moves values about."""
    name = getattr(func, "__name__", "")
    changes = name.startswith(("heap", "insort"))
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
        return wrapped(value) if calls_back else value

    def call(*args: Any, **kwargs: Any) -> Any:
        if calls_back and any(isinstance(each, Choice) for each in args):
            return branches.spread(lambda *args: call(*args, **kwargs), *args)
        if changes:
            lists.writable(args[0])
        given, named = [*map(prepared, args)], {k: prepared(x) for k, x in kwargs.items()}
        # These take a length, which they test for being Python's own integer.
        if name in ("deque", "islice", "combinations", "permutations", "batched"):
            given, named = [*map(_length, given)], {k: _length(x) for k, x in named.items()}
        return adopted(func(*given, **named), False)

    return call
