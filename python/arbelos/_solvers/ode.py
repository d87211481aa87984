"""Differential equations."""

import copy
import dataclasses
import operator
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _core, tree
from .._conversion import constant, is_sparse, numbers
from .._function import Function, name_of, staged
from .._parameters import Args, Kwargs, Parameters
from .._sparse import Sparse
from .._statics import freeze
from .._types import Array, Func, Names, Tree
from ..error import ShapeDtypeError, TraceError
from .arguments import as_tuple, bound, solver_function
from .layout import Layout, as_measures, as_vector
from .recent import Recent, identity
from .roots import check_method

# A larger state is compiled for each call. Its arguments are then constants, whose zeros make the
# Jacobian sparse.
MAX_KEPT_STATES = 256

_recent = Recent()
# The method, atol, rtol, the longest step and the most steps.
Settings = tuple[str, Tree, float, float | None, int | None]


@dataclasses.dataclass(frozen=True)
class Event:
    """Something that happens when `condition(t, x, *args)` crosses zero.

    A positive `direction` picks rising crossings, a negative one falling ones. `reset(t, x, *args)`
    gives the new state; without it, the state stays as it is from then on.
    """

    condition: Func
    direction: int = 0
    reset: Func | None = None

    def __post_init__(self) -> None:
        if not callable(self.condition) or not (self.reset is None or callable(self.reset)):
            raise TypeError("an event's condition and reset must be functions of (t, x, *args)")
        if self.direction not in (-1, 0, 1):
            raise ValueError(f"an event's direction must be -1, 0 or 1, not {self.direction!r}")


def _mass(mass: Any, layout: Layout) -> tuple[Array, list[tuple[int, int]] | None]:
    if not is_sparse(mass) and not isinstance(mass, Sparse):
        is_array = tree.is_leaf(mass) or isinstance(mass, list | tuple)
        return numbers(mass) if is_array else layout.ravel(mass, "the diagonal of mass"), None
    matrix, n = mass if isinstance(mass, Sparse) else Sparse.of(mass), layout.size
    if matrix.shape != (n, n):
        raise ShapeDtypeError(f"for {n} states, mass must have the shape ({n}, {n})")
    positions = matrix.pattern.rows.astype(np.int64) * n + matrix.pattern.columns
    distinct, slots = np.unique(positions, return_inverse=True)
    if len(distinct) == len(positions):
        values = matrix.data[np.argsort(positions)]
    else:
        values = _core.full([len(distinct)], float, 0.0)
        _core.add_at(values, slots, matrix.data)
    return values, [divmod(position, n) for position in distinct.tolist()]


def _listed(events: Event | Sequence[Event] | None) -> list[Event]:
    listed = [events] if isinstance(events, Event) else [*(events or ())]
    for event in listed:
        if not isinstance(event, Event):
            raise TypeError("events must be a list of ab.Event")
    return listed


def _solver(
    func: Func,
    settings: Settings,
    static_argnames: Names,
    mass: Any,
    events: list[Event],
    event_times: int | None,
) -> Func:
    method, atol, rtol, size, count = settings
    if event_times is not None and (isinstance(event_times, bool) or event_times < 1):
        raise ValueError("event_times is how many times to return for each event, at least 1")
    _core.Integrator(
        method, constant("atol", as_vector(atol, "atol")), constant("rtol", rtol), size, count
    )

    def solve(x0: Tree, t_span: Any, t_eval: Array, args: Args, kwargs: Kwargs) -> Tree:
        layout, span = Layout.of(x0, "x0"), as_vector(t_span, "t_span")
        if span.size != 2:
            raise ShapeDtypeError(f"t_span must be two times, not {span.size}")

        def field(func: Func, what: str, is_state: bool = True, statics: Names = None) -> Func:
            model = bound(func, 2, args, kwargs, statics)
            ravel = partial(layout.ravel, is_strict=True) if is_state else as_measures
            return lambda at: ravel(model(at[0], layout.unravel(at[1])), what)

        native = _core.Integrator(method, layout.bound(atol, 1e-6, "atol"), rtol, size, count)
        states, *times = native.record(
            field(func, "the right-hand side", statics=static_argnames),
            [span[0], span[1], layout.ravel(x0, "x0")],
            None if t_eval is None else numbers(t_eval),
            None if mass is None else _mass(mass, layout),
            [
                (
                    field(event.condition, "an event's condition", is_state=False),
                    int(event.direction),
                    event.reset and field(event.reset, "an event's reset"),
                )
                for event in events
            ],
            event_times,
        )
        result = layout.unravel(states.T, is_result=True)
        return (result, *times) if times else result

    return solve


def _for_any_values(
    func: Func,
    settings: Settings,
    static_argnames: Names,
    mass: Any,
    directions: list[int],
    event_times: int | None,
) -> Function:
    """`odeint` with these options, for models like `func`."""
    settings, static_argnames, mass = copy.deepcopy((settings, static_argnames, mass))

    def odeint(models: list[Any], x0: Tree, t_span: Any, t_eval: Array, *args: Any) -> Tree:
        events = [*map(Event, models[1::2], directions, models[2::2])]
        solve = _solver(models[0], settings, static_argnames, mass, events, event_times)
        return solve(x0, t_span, t_eval, args, {})

    # The model's further arguments come after two of its own, and here after four.
    statics = [k + 2 for k in Parameters.of(func, None, static_argnames).static_positions if k > 1]
    return Function(odeint, Parameters.of(odeint, statics), "odeint")


def odeint(
    func: Func,
    t_span: Any,
    x0: Tree,
    method: str = "cvodes",
    t_eval: Array = None,
    atol: Tree = 1e-6,
    rtol: float = 1e-3,
    args: Any = None,
    static_argnames: Names = None,
    *,
    mass: Any = None,
    events: Sequence[Event] | None = None,
    event_times: int | None = None,
    max_step_size: float | None = None,
    max_num_steps: int | None = None,
) -> Tree:
    """Integrates `mass @ x' = func(t, x, *args)` over `t_span`, from `x0`.

    Returns the final state, or the states at `t_eval` with time as the last axis. The methods are
    "bdf" (or "cvodes"), "tsit45", "esdirk34" and "tr_bdf2". A failure raises `SolverError`.
    With `event_times=n` it returns a pair: the states, and a row for each event with its first `n`
    times. A row ends in NaNs if its event happened less often.
    """
    settings = method, atol, rtol, max_step_size, max_num_steps
    listed, args = _listed(events), as_tuple(args)
    if not _core.is_tracing() and not (type(x0) is np.ndarray and x0.size > MAX_KEPT_STATES):
        directions = [event.direction for event in listed]
        is_plain = type(atol) is type(rtol) is float and mass is static_argnames is None
        options = settings if is_plain else freeze((settings, static_argnames, mass))
        key: Hashable = identity(func), options, event_times, *directions
        kept = _recent.get(
            key,
            lambda: _for_any_values(func, settings, static_argnames, mass, directions, event_times),
        )
        if kept is not None:
            models: list[Func | None] = [func]
            for event in listed:
                models += event.condition, event.reset
            try:
                return kept(models, x0, t_span, None if t_eval is None else numbers(t_eval), *args)
            except TraceError:
                # The model may need the values of its arguments, as those of a mask.
                _recent.give_up(key)
    solve = _solver(func, settings, static_argnames, mass, listed, event_times)
    return staged(lambda: solve(x0, t_span, t_eval, args, {}))


def integrator(
    func: Func,
    method: str = "cvodes",
    atol: Tree = 1e-6,
    rtol: float = 1e-3,
    static_argnames: Names = None,
    t_eval: Array = None,
    name: str | None = None,
    *,
    mass: Any = None,
    events: Sequence[Event] | None = None,
    event_times: int | None = None,
    max_step_size: float | None = None,
    max_num_steps: int | None = None,
) -> Function:
    """`odeint` as the compiled function `solve(x0, t_span, *args)`.

    With `t_eval` it is `solve(x0, *args)`, and starts at the first of those times. They may also
    be the fifth argument, since numbers cannot be taken for names.
    """
    fifth = np.asarray(static_argnames)
    if t_eval is None and fifth.size and fifth.dtype.kind in "iuf":
        static_argnames, t_eval = None, static_argnames
    settings = method, atol, rtol, max_step_size, max_num_steps
    solver = _solver(func, settings, static_argnames, mass, _listed(events), event_times)
    if t_eval is not None:
        t_eval = numbers(t_eval).copy()
        if t_eval.ndim != 1 or not t_eval.size:
            raise ShapeDtypeError("t_eval must be a vector of one or more times")

    def solve(given: Args, args: Args, kwargs: Kwargs) -> Tree:
        t_span = given[1] if t_eval is None else (t_eval[0], t_eval[-1])
        return solver(given[0], t_span, t_eval, args, kwargs)

    own = ["x0", "t_span"] if t_eval is None else ["x0"]
    return solver_function(solve, func, 2, own, static_argnames, name, "integrator")


def discretize(
    func: Func | None = None,
    dt: Array = None,
    method: str = "rk4",
    n_steps: int = 1,
    name: str | None = None,
    *,
    static_argnames: Names = None,
    newton_solver: str = "newton",
) -> Any:
    """Turns `func(t, x, u, p) -> x'` into a function like it that gives `x` after `dt`.

    It takes `n_steps` steps of "euler", "rk4" or "radau5". Without `func` it is a decorator.
    """
    _core.check_scheme(method)
    check_method(newton_solver)
    if dt is None or not 1 <= operator.index(n_steps) < 2**63:
        raise ValueError("discretize needs dt, and n_steps of at least 1")
    if func is None:
        return lambda f: discretize(f, dt, method, n_steps, name, static_argnames=static_argnames)
    parameters = Parameters.of(func, None, static_argnames)

    def step(*args: Any, **kwargs: Any) -> Tree:
        receiver, args = args[: parameters.has_receiver], args[parameters.has_receiver :]
        if len(args) < 2:
            raise TypeError("a step takes the time and the state, and then the model's arguments")
        layout = Layout.of(args[1], "the state")
        model = bound(func, len(receiver) + 2, args[2:], kwargs, static_argnames)
        dtype = np.result_type(np.float32, *layout.dtypes)

        def rate(at: list[Array]) -> Array:
            slope = model(*receiver, at[0], layout.unravel(at[1]))
            return layout.ravel(slope, "the right-hand side", at[1].dtype, is_strict=True)

        state = [0.0 if args[0] is None else args[0], layout.ravel(args[1], "the state", dtype), dt]
        return layout.unravel(_core.discretize(method, state, n_steps, rate), is_result=True)

    return Function(step, parameters, name or f"{method}_{name_of(func)}")
