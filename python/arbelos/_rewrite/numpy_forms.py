"""NumPy's functions that need the trace: its memory order, handlers, iterators or calls."""

import functools
import itertools
from typing import Any

import numpy as np

from .. import _core
from .._refusals import refusal
from .._types import Array, Func
from . import (
    branches,
    calls,
    comprehensions,
    conversions,
    failures,
    handlers,
    layouts,
    lists,
    natives,
)
from .builtins import types_of
from .calls import replaces
from .instances import mapped_over
from .state import current

for _shaper in (np.reshape, np.ravel, np.ascontiguousarray, np.asfortranarray):
    _numpys = functools.partial(
        lambda f, *args, **kwargs: natives.numeric(f)(*args, **kwargs), _shaper
    )
    replaces(_shaper)(functools.partial(layouts.reshaped, _numpys))


def _tried_cholesky(a: Array, *, upper: bool = False) -> Array:
    a = np.swapaxes(a, -1, -2) if upper else a
    lower, is_definite = handlers.excusing(lambda: _core.try_cholesky(a))
    error = np.linalg.LinAlgError("Matrix is not positive definite")
    failures.check(np.all(is_definite), error)
    return conversions.adopted(lower.mT if upper else lower)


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
            a = natives.as_operand(conversions.plain(a)) if isinstance(a, list | tuple) else a
            is_traced = type(a) is _core.TracedArray and not _core.is_constant(a)
            return _tried_cholesky(a, *args, **kwargs) if is_traced else step()
        is_regular = np.all(
            handlers.excusing(lambda: natives.numeric(np.linalg.slogdet)(a))[0] != 0
        )
        return handlers.forestalled(is_regular, error("Singular matrix"), step)

    return call


for _solver in (np.linalg.solve, np.linalg.inv, np.linalg.cholesky):
    replaces(_solver)(_solving(_solver))


@replaces(np.fromiter)
def _fromiter(items: Any, dtype: Any, count: int = -1) -> Array:
    items = items if count < 0 else current().new(itertools.islice(lists.elements(items), count))
    return calls.callee(np.array)(comprehensions.listed(items), dtype)


@replaces(np.ndarray)
def _ndarray(shape: Any, dtype: Any = float, *args: Any, **kwargs: Any) -> Array:
    """Without a buffer this is `np.empty`, whose elements are not whatever the memory has held."""
    if args or kwargs.keys() - {"order"}:
        return natives.numeric(np.ndarray)(shape, dtype, *args, **kwargs)
    return calls.callee(np.empty)(shape, dtype, kwargs.get("order") or "C")


replaces(np.vectorize)(np.vectorize)


def vectorized(func: np.vectorize, /, *args: Any, **kwargs: Any) -> Array:
    """A call of what `np.vectorize` has made."""
    if func.signature or func.excluded or kwargs:
        raise refusal(
            "np.vectorize is supported without signature, excluded and keywords.\nUse ab.vmap."
        )
    arrays = np.broadcast_arrays(*(_core.copy(conversions.plain(each)) for each in args))

    def each(rows: list[Array]) -> list[Array]:
        result = calls.invoke(func.pyfunc, *(_core.with_weak(row, True) for row in rows))
        if not func.otypes and len({np.dtype(cls).kind for cls in types_of(result)}) > 1:
            raise refusal(
                "np.vectorize takes its type from the first result, which may be an int here.\n"
                "Give otypes=[float]."
            )
        return [branches.narrowed(result)]

    (result,) = mapped_over([array.reshape(-1) for array in arrays], each)
    return _core.copy(result.astype(func.otypes[0]) if func.otypes else result).reshape(
        arrays[0].shape
    )
