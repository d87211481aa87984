"""The tables of forms, in which a function is found by its public name, and what forms share."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, TypeVar

import numpy as np

from .._complex.pair import lifted
from .._core import as_traced
from .._rewrite import calls, failures, handlers
from .._rewrite.state import current
from .._types import Array, Func

F = TypeVar("F", bound=Func)

# The form of a method, or of an object that is called, takes the object first.
FORMS: dict[str, Func] = {}
OF_OBJECTS: dict[str, Func] = {}
# The names of the forms that take complex numbers too.
OF_COMPLEX: set[str] = set()


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """What stands for an object of SciPy's that is made of traced numbers. It never changes.

    The methods and properties that `FORMED` lists are those of SciPy's object, as traced forms.
    """

    FORMED: ClassVar[str]
    arrays: tuple[Array, ...]
    setting: Hashable = None

    def original(self) -> Any:
        """SciPy's own object, for a model whose arrays are NumPy's."""
        raise NotImplementedError

    def original_class(self) -> type:
        raise NotImplementedError


def form(name: str, takes_complex: bool = False) -> Callable[[F], F]:
    def enter(func: F) -> F:
        FORMS[f"scipy.{name}"] = func
        OF_COMPLEX.update([f"scipy.{name}"] * takes_complex)
        return func

    return enter


def applied(func: Func, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a form, or `NotImplemented` if it has no such parameters."""
    try:
        inspect.signature(func).bind(*args, **kwargs)
    except TypeError:
        return NotImplemented
    return func(*args, **kwargs)


def inexact(x: Array) -> Array:
    x = lifted(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


def double(x: Array) -> Array:
    return as_traced(x).astype(float)


def scalar(x: Array) -> Array:
    return x[()] if x.ndim == 0 else x


def require(holds: Array, message: str, error: type[Exception] = ValueError) -> None:
    failures.check(np.all(holds), error(message))


def finite(x: Array, check_finite: bool = True) -> Array:
    x = inexact(x)
    if check_finite:
        require(np.isfinite(x), "array must not contain infs or NaNs")
    return x


def infallible(step: Func, *args: Any) -> Any:
    """A step that has no failure for an `except` around it to handle."""
    return handlers.excusing(lambda: step(*args))


def factorising(func: Func, *args: Array, **options: Any) -> Array:
    """`solve`, `inv` or `cholesky` of `np.linalg`, whose failure an `except` can handle."""
    return calls.callee(func)(*args, **options)


def option(owner: Any, name: str) -> Any:
    """A flag of a table. The guards of a library's object cover only its numbers."""
    trace = current()
    if id(owner) in trace.outside.refs:
        return trace.outside.slot(owner, "attribute", name).get()
    return getattr(owner, name)
