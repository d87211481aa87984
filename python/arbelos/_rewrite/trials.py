"""Trying a library's function on made-up numbers, to learn the form of its results."""

import contextlib
import copy
import inspect
import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _core
from .._core import TracedArray
from .._refusals import blame, in_place_of, refusal
from .._types import Array, Func
from ..error import TraceError
from . import conversions, objects, operands
from .exports import Builder
from .operands import Operands, Trial
from .state import current

# Each trial's range of numbers, and their order. Rising numbers suit grids, brackets and bounds.
_RANGES = [
    (0.1, 0.9, "rising"),
    (1.0, 9.0, "rising"),
    (-1.0, 2.0, "mixed"),
    (0.1, 0.9, "falling"),
    (0.01, 0.4, "mixed"),
    (1.0, 9.0, "falling"),
    (20.0, 90.0, "rising"),
    (1e-4, 1e-3, "rising"),
    (1e3, 9e3, "rising"),
    (1.0, 1.0, "shares"),
]
# This many results are enough to compare.
_ENOUGH = 3


def _made_up(leaves: list[TracedArray], number: int) -> list[Array]:
    low, high, order = _RANGES[number]
    generator, made = np.random.default_rng(number), []
    for position, leaf in enumerate(leaves):
        count = np.arange(leaf.size)
        if leaf.dtype == bool:
            values = count != number - 1
        elif leaf.dtype.kind in "iu":
            values = count % (leaf.size - number % 3 or 1) if leaf.ndim else 2 + number + position
        elif order == "shares":
            values = np.full(leaf.size, 1 / max(leaf.shape[-1:] + (1,)))
        else:
            share = generator.uniform(0.05, 0.95, leaf.size)
            if order != "mixed":
                # Arrays all span the range, and single numbers follow one another through it.
                rank = position if order == "rising" else len(leaves) - 1 - position
                share = (count + share) / leaf.size if leaf.ndim else (rank + share) / len(leaves)
            values = low + (high - low) * share
        array = np.asarray(values).astype(leaf.dtype).reshape(leaf.shape)
        is_square = leaf.ndim >= 2 and leaf.shape[-1] == leaf.shape[-2] and leaf.dtype.kind == "f"
        if is_square and order in ("rising", "falling"):
            # Such a matrix is symmetric and positive definite.
            array = (array + array.mT) / 2 + (high * np.eye(leaf.shape[-1]) * leaf.shape[-1])
        made.append(array.astype(leaf.dtype))
    return made


class _Substitutes:
    """Stands for the user's functions, with results of their shapes that any solver can solve."""

    def __init__(self, given: Operands) -> None:
        self.given = given
        # By the position of a function and the shapes of its arguments, its result as zeros.
        self.results: dict[tuple[int, str], Any] = {}
        self.used: set[int] = set()
        self.first: Func | None = None
        # A library may catch or replace what is raised while a function is traced.
        self.error: BaseException | None = None
        self.has_integers = any(x.dtype.kind != "f" for x in _numbers(given.leaves))

    def traced(self, value: Any, trial: Trial, unknown: Func) -> Any:
        """What the trace passes to a function where the library has passed `value`."""
        if (position := getattr(value, "_ab_position", None)) is not None:
            self.used.add(position)
            return self.given.functions[position]
        if isinstance(value, int | np.integer | np.bool_) and not self.has_integers:
            return value
        if isinstance(value, int | float | np.generic | np.ndarray):
            return unknown(value) if objects.is_supported(np.asarray(value).dtype) else value
        if (original := self.given.original(value, trial)) is not None:
            return original
        if type(value) in (tuple, list):
            return conversions.adopted(type(value)(self.traced(x, trial, unknown) for x in value))
        return value

    def examine(self, position: int, make_arguments: Func) -> Any:
        self.used.add(position)
        try:
            return operands.examined(
                self.given.name, self.given.functions[position], make_arguments
            )
        except BaseException as error:
            self.error = error
            raise

    def function(self, position: int, plain: Func, trial: Trial, power: int) -> Func:
        def substitute(*args: Any, **kwargs: Any) -> Any:
            def make_arguments(unknown: Func) -> Any:
                named = {key: self.traced(x, trial, unknown) for key, x in kwargs.items()}
                return [self.traced(x, trial, unknown) for x in args], named

            key = position, repr([getattr(x, "shape", ()) for x in args])
            if key not in self.results:
                self.first = self.first or make_arguments
                self.results[key] = self.examine(position, make_arguments)
            leaves, structure = _core.flatten(self.results[key])
            value = np.sum((np.asarray(args[0]) - 0.5) ** power) if power else 0.0
            if self.given.name.endswith("quad"):
                # The limits of an inner integral must differ, or its integrand is not called.
                value = 0.37 * position
            return structure.unflatten(x * 0 + value for x in leaves)

        # Events have attributes, and `curve_fit` counts parameters.
        named = {k: getattr(plain, k) for k in ("terminal", "direction") if hasattr(plain, k)}
        vars(substitute).update(named, _ab_position=position)
        with contextlib.suppress(TypeError, ValueError):
            vars(substitute)["__signature__"] = inspect.signature(plain)
        return substitute

    def examine_the_rest(self) -> None:
        """A Jacobian that no trial has needed takes the arguments of the function itself."""
        for position in sorted({*range(len(self.given.functions))} - self.used):
            try:
                if self.first is None:
                    raise TypeError("no trial has called it")
                self.examine(position, self.first)
            except TraceError:
                raise
            except Exception as error:
                raise refusal(
                    f"{self.given.name} is given a function that cannot be checked for effects.\n"
                    + in_place_of(self.given.name)
                ) from error
            if self.error:
                raise self.error


def _unbounded(table: Any) -> Any:
    """A table that takes made-up points, which may lie beyond its ends."""
    if objects.package_of(type(table)) == "scipy" and getattr(table, "bounds_error", False):
        table = copy.copy(table)
        table.bounds_error = False
    return table


def _solve_ivp(func: Func, number: int, named: dict[str, Any]) -> Any:
    """No trial shows that the numbers of steps and of events vary, so this makes them do so."""
    times = named.get("t_eval")
    spaced = None if times is None else np.linspace(0, 1, len(times))
    options = {k: x for k, x in named.pop("options", {}).items() if not k.endswith("_step")}
    result = func(**named | options | {"t_span": (0.0, 1.0), "t_eval": spaced})
    events = named.get("events") or []
    events = [events] if callable(events) else events
    if times is None or any(getattr(each, "terminal", False) for each in events):
        count = len(result.t) + number
        result.t, result.y = np.linspace(0, 1, count), np.ones((len(result.y), count))
    if events:
        result.t_events = [np.ones(number + 1) for _ in events]
        result.y_events = [np.ones((number + 1, len(result.y))) for _ in events]
    return result


def _eigenvalues(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple.__new__(type(result), map(_eigenvalues, result))
    return result + 0j


def _tried(name: str, number: int, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if getattr(func, "__name__", None) != name.rpartition(".")[2]:
        name = ""
    if name == "scipy.integrate.solve_ivp":
        return _solve_ivp(func, number, {**inspect.signature(func).bind(*args, **kwargs).arguments})
    if name == "scipy.interpolate.interpn" and len(args) < 5:
        kwargs = kwargs | {"bounds_error": False}
    result = _unbounded(_unbounded(func)(*args, **kwargs))
    if name.endswith("quad") and type(result) is tuple:
        # An error estimate of zero comes as an integer.
        result = tuple(float(x) if type(x) is int else x for x in result)
    # These are real or complex as the values fall.
    is_either = name in ("np.linalg.eig", "np.linalg.eigvals", "np.roots")
    return _eigenvalues(result) if is_either and number else result


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        with contextlib.redirect_stdout(printed := io.StringIO()):
            yield
    if printed.getvalue():
        raise refusal("this call of a library prints, which would be lost.\nTurn its report off.")


def _numbers(leaves: list[Array]) -> list[Array]:
    """The operands that are the user's numbers, and not tickets for held results."""
    return [each for each in leaves if ("ticket", id(each)) not in current().memo]


def blamed(error: Any, leaves: list[Array]) -> Exception:
    """The refusal of a call that might compile if some of its operands were known."""
    for leaf in _numbers(leaves):
        blame(error, leaf)
    return error  # type: ignore[no-any-return]


def unsuitable(given: Operands, what: str, advice: str) -> Exception:
    return blamed(refusal(f"{given.name} {what}.\n{advice}"), given.leaves)


def examples(given: Operands, build: Builder, actual: list[Any]) -> tuple[list[Any], set[int]]:
    """Some results of a call, and the positions of the operands whose memory they share.

    An `actual` result takes the place of the trials' own.
    """
    substitutes, failure = _Substitutes(given), None
    found: list[Any] = []
    shared: set[int] = set()
    state: Any = np.random.get_state()
    for number, power in ((k, p) for k in range(len(_RANGES)) for p in (0, 1, 2)):
        if len(found) == _ENOUGH:
            break
        if power and not (failure and given.functions):
            continue
        trial = Trial(_made_up(given.leaves, number), number=number)
        trial.substitute = lambda k, f, t=trial, p=power: substitutes.function(k, f, t, p)
        func, args, kwargs = build(trial)
        arrays = operands.arrays_in([args, kwargs])
        before = [each.tobytes() for each in arrays]
        try:
            with _quietly():
                found.append(_tried(given.name, number, func, args, kwargs))
            failure = None
        except TraceError:
            raise
        except Exception as error:
            failure = error
        if substitutes.error:
            raise substitutes.error
        if before != [each.tobytes() for each in arrays]:
            raise unsuitable(given, "writes to its argument", "Use a form that returns its result.")
        for array in () if failure else operands.arrays_in(found[-1]):
            shared |= {k for k in given.originals if np.may_share_memory(array, trial.leaves[k])}
    now: Any = np.random.get_state()
    if now[2] != state[2] or not np.array_equal(now[1], state[1]):
        np.random.set_state(state)
        raise unsuitable(given, "draws random numbers", "Draw from a NumPy Generator.")
    if not found and not actual:
        what = f"cannot be traced, and fails on trial values ({type(failure).__name__}: {failure})"
        raise unsuitable(given, " ".join(what.split()), in_place_of(given.name)) from failure
    substitutes.examine_the_rest()
    return actual or found, shared if found else {*given.originals}
