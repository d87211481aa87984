"""A problem of optimal control. Each method normalises its arguments for a compiled function."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from ... import _core, tree
from ..._conversion import has_traced
from ..._function import Function
from ..._parameters import Parameters
from ..._types import Array, Func, Tree
from .. import options as checks
from ..arguments import only
from ..layout import Layout
from .model import FUNCTIONS, Model, sampled
from .results import ControlSolution, ControlState, Prepared
from .unknowns import ParameterTree, Soft, Staged, is_free, start, without_marks

Options = Mapping[str, Any] | None
Limits = dict[str, tuple[Array, ...]]

MAX_ITERATIONS = 500
HESSIANS = "exact", "gauss-newton"
# Constraints are equalities unless they are given bounds.
ZERO = 0, 0
CONSTRAINED = {"constr_bounds": "constr", "terminal_bounds": "terminal_constr"}


def _settings(options: Options, valid: list[str]) -> tuple[list[Array], str | None]:
    """The tolerance and the limit on iterations, which are arguments, and the kind of Hessian."""
    given = dict(zip(valid, only(dict(options or {}), valid, "this method"), strict=True))
    tol, count, hessian = map(given.get, ["tol", "max_iter", "hessian"])
    if hessian not in (None, *HESSIANS):
        raise ValueError(f"hessian must be one of {', '.join(HESSIANS)}, not {hessian!r}")
    if not has_traced(tol):
        tol = np.float64(-1 if tol is None else checks.tolerance(tol, "tol"))
    if not has_traced(count):
        limit = checks.count(count, "max_iter", 0)
        count = np.int64(MAX_ITERATIONS if limit is None else limit)
    return [tol, count], hessian


def _compiled(method: Func, static: str | None = None) -> Function:
    name = method.__name__.removeprefix("_do_")
    return Function(method, Parameters.of(method, None, static), name)


def _state(given: Any) -> ControlState:
    state = given.state if isinstance(given, ControlSolution) else given
    if not isinstance(state, ControlState):
        raise TypeError(f"expected a solution or its state, not {type(given).__name__}")
    return state


class ControlProblem:
    """A trajectory to optimise over `horizon` steps, for planning, control or estimation.

    `dynamics(k, x, u, p)` gives the next state. With `dt`, a duration or a function of `p`, it is
    `dynamics(t, x, u, p)` and gives the rate, which `n_steps` steps of `method` integrate as in
    `discretize`. `cost`, `residuals` and `constr` take `(k, x, u, p)`, and the terminal functions
    `(x, p)`. The objective is the sum of the costs and of half the squared residuals.

    `x0`, `u0` and `p` are trees that give the shapes and the defaults. Bounds are `(lower, upper)`
    or a `Soft`, and may have a leading axis of stages. `x_bounds` hold from stage 1.

    It holds nothing that changes, and each method works inside `compile`, `scan` and `vmap`.
    """

    def __init__(
        self,
        dynamics: Func,
        horizon: int,
        x0: Tree,
        u0: Tree,
        p: Tree = None,
        *,
        cost: Func | None = None,
        residuals: Func | None = None,
        constr: Func | None = None,
        constr_bounds: Any = ZERO,
        terminal_cost: Func | None = None,
        terminal_residuals: Func | None = None,
        terminal_constr: Func | None = None,
        terminal_bounds: Any = ZERO,
        x_bounds: Any = None,
        u_bounds: Any = None,
        dt: Any = None,
        method: str = "rk4",
        n_steps: int = 1,
    ) -> None:
        # A later write to an array of the caller's must not change the defaults.
        x0, u0, p = tree.map(_copy, (x0, u0, p))
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        self.horizon = count = operator.index(horizon)
        if count < 1:
            raise ValueError(f"horizon must be at least 1, not {count}")
        if any(map(is_free, tree.flatten(u0, is_free)[0])):
            raise ValueError("u0 cannot be Free: the controls are unknowns already")
        functions = {name: self._arguments[name] for name in FUNCTIONS}
        functions["dynamics"] = dynamics if dt is None else sampled(dynamics, dt, method, n_steps)
        states, controls = Layout.of(without_marks(x0), "x0"), Layout.of(u0, "u0")
        self._x0, self._u0, self._parameters = x0, controls.ravel(u0, "u0"), ParameterTree(p)
        self._model = Model(count, (states, controls), self._parameters, functions)
        self._native, results = self._model.traced(self._parameters.split(None)[0])
        self._states = Staged.over(states, count + 1)
        self._layouts = {
            "x_bounds": Staged.over(states, count, count + 1),
            "u_bounds": Staged.over(controls, count),
            "constr_bounds": Staged.over(results["constr"], count),
            "terminal_bounds": Staged.over(results["terminal_constr"]),
        }
        start(states, x0)
        self._bounds = {name: self._priced(name, self._arguments[name]) for name in self._layouts}
        self._solve = _compiled(self._do_solve, "hessian")
        self._prepare = _compiled(self._do_prepare, "hessian")
        self._feedback, self._shift = _compiled(self._do_feedback), _compiled(self._do_shift)

    def __reduce__(self) -> Any:
        return functools.partial(ControlProblem, **self._arguments), ()

    def __repr__(self) -> str:
        sizes = self._states.size, self._u0.size
        return f"<ControlProblem of {self.horizon} steps, %d states and %d controls>" % sizes

    def solve(
        self,
        x0: Tree = None,
        p: Tree = None,
        *,
        guess: tuple[Tree, Tree] | None = None,
        warm_start: ControlSolution | ControlState | None = None,
        options: Options = None,
        **bounds: Any,
    ) -> ControlSolution:
        """Solves it from `guess`, which is `(x, u)`, or from an earlier solution or its state.

        The options are `tol`, `max_iter`, and `hessian`, which is "exact" or "gauss-newton". Any of
        the four bounds may be given anew. The solution has derivatives in `x0`, `p` and the bounds.
        """
        if guess is not None and warm_start is not None:
            raise ValueError("give a guess or a warm_start, and not both")
        limits, hessian = _settings(options, ["tol", "max_iter", "hessian"])
        (value, first), (given, free) = self._start(x0), self._parameters.split(p)
        state = self._cold(value, free[0], guess) if warm_start is None else _state(warm_start)
        own = self._limits(bounds, free)
        solution: ControlSolution = self._solve(first, given, own, state, limits, hessian)
        return solution

    def initial_state(
        self, x0: Tree = None, p: Tree = None, *, guess: tuple[Tree, Tree] | None = None
    ) -> ControlState:
        """The state from which `solve` would begin, as the first one for `step`."""
        return self._cold(self._start(x0)[0], self._parameters.split(p)[1][0], guess)

    def shift(self, state: ControlSolution | ControlState) -> ControlState:
        """A state one stage later. The last stage is repeated."""
        shifted: ControlState = self._shift(_state(state))
        return shifted

    def prepare(
        self,
        state: ControlSolution | ControlState,
        p: Tree = None,
        *,
        options: Options = None,
        **bounds: Any,
    ) -> Prepared:
        """The first half of a real-time iteration: linearises the problem about a state.

        The one option is `hessian`, which here is "gauss-newton" unless it is "exact".
        """
        hessian, (given, free) = _settings(options, ["hessian"])[1], self._parameters.split(p)
        ready: Prepared = self._prepare(_state(state), given, self._limits(bounds, free), hessian)
        return ready

    def feedback(self, ready: Prepared, x0: Tree, *, options: Options = None) -> ControlSolution:
        """The second half: solves that quadratic program from `x0`, and takes the whole step.

        `success` says whether the program was solved. If not, the result is the prepared plan. The
        options are `tol` and `max_iter`.
        """
        if not isinstance(ready, Prepared):
            raise TypeError(f"expected the result of prepare, not {type(ready).__name__}")
        limits = _settings(options, ["tol", "max_iter"])[0]
        solution: ControlSolution = self._feedback(ready, self._start(x0)[1], limits)
        return solution

    def step(
        self,
        state: ControlSolution | ControlState,
        x0: Tree,
        p: Tree = None,
        *,
        options: Options = None,
        **bounds: Any,
    ) -> ControlSolution:
        """`prepare` and `feedback` at once, with the options of both."""
        _settings(options, ["tol", "max_iter", "hessian"])
        rest = dict(options or {})
        ready = self.prepare(state, p, options={"hessian": rest.pop("hessian", None)}, **bounds)
        return self.feedback(ready, x0, options=rest)

    def _start(self, x0: Tree) -> tuple[Array, list[Array]]:
        return start(self._states, self._x0 if x0 is None else x0)

    def _priced(self, name: str, given: Any) -> tuple[Array, ...]:
        layout = self._layouts[name]
        if name == "u_bounds" and isinstance(given, Soft):
            raise ValueError("u_bounds cannot be Soft. Return the controls from constr instead.")
        if name in CONSTRAINED:
            given = ZERO if given is None else given
            is_zero = type(given) is tuple and all(type(x) is int and x == 0 for x in given)
            if self._arguments[CONSTRAINED[name]] is None and not is_zero:
                raise ValueError(f"there are {name}, but no {CONSTRAINED[name]}")
        return tuple(layout.priced(given, name))

    def _limits(self, bounds: Mapping[str, Any], free: list[Array]) -> Limits:
        """The bounds that are not the problem's own."""
        for name in bounds.keys() - self._layouts.keys():
            raise TypeError(f"there is no argument {name!r}; the bounds are {[*self._layouts]}")
        found = {name: self._priced(name, x) for name, x in bounds.items() if x is not None}
        return found | ({"p_bounds": tuple(free[1:])} if self._parameters.size else {})

    def _cold(self, x0: Array, free: Array, guess: Any) -> ControlState:
        if guess is not None and (not isinstance(guess, tuple | list) or len(guess) != 2):
            raise ValueError("guess must be a pair: (x, u)")
        (x, u), rows = guess or (None, None), self.horizon + 1
        x = x0 if x is None else self._states.bound(x, 0.0, "the guess of x")
        u = self._u0 if u is None else self._layouts["u_bounds"].bound(u, 0.0, "the guess of u")
        x = np.broadcast_to(x, (rows, x0.size))
        u = np.concatenate(
            [np.broadcast_to(u, (rows - 1, u.shape[-1])), np.zeros((1, u.shape[-1]))]
        )
        variables = np.concatenate([x, np.broadcast_to(free, (rows, free.size)), u], axis=1)
        return ControlState(variables, np.zeros(self._native.state_shapes()[1]), np.float64(1))

    def _bounded(self, given: list[Any], bounds: Limits) -> _core.Control:
        own = {"p_bounds": (-np.inf, np.inf)} | self._bounds | bounds
        elastic = [own[name] for name in ("x_bounds", "constr_bounds", "terminal_bounds")]
        return self._model.traced(given)[0].bounded(elastic, [own["u_bounds"][:2], own["p_bounds"]])

    def _solution(self, arrays: list[Array], given: list[Any]) -> ControlSolution:
        """No field shares its memory with another, or with an argument."""
        (x, u, free, *rest), state = arrays[:-3], ControlState(*arrays[-3:])
        controls = self._layouts["u_bounds"]
        trees = self._states.stacked(x), controls.stacked(u), controls.unravel(u[0].copy())
        p = tree.map(_copy, self._parameters.merged(given, free))
        return ControlSolution(*trees, p, *map(_copy, rest), state)  # type: ignore[call-arg]

    def _do_solve(
        self,
        first: list[Array],
        given: list[Any],
        bounds: Limits,
        state: ControlState,
        limits: list[Array],
        hessian: str | None,
    ) -> ControlSolution:
        native = self._bounded(given, bounds).limited(*limits).with_hessian(hessian != HESSIANS[1])
        return self._solution(native.solve(first, tree.leaves(state)), given)

    def _do_prepare(
        self, state: ControlState, given: list[Any], bounds: Limits, hessian: str | None
    ) -> Prepared:
        native = self._model.traced(given)[0].with_hessian(hessian == HESSIANS[0])
        arrays = [*map(_copy, native.prepare(tree.leaves(state)))]
        given, bounds = tree.map(_copy, (given, bounds))
        return Prepared(ControlState(*arrays[:3]), (*arrays[3:],), (*given,), bounds)

    def _do_feedback(
        self, ready: Prepared, first: list[Array], limits: list[Array]
    ) -> ControlSolution:
        native = self._bounded([*ready.parameters], ready.bounds).limited(*limits)
        arrays = native.feedback(first, tree.leaves((ready.state, ready.tables)))
        return self._solution(arrays, [*ready.parameters])

    def _do_shift(self, state: ControlState) -> ControlState:
        return ControlState(*self._native.shift(tree.leaves(state)))


def _copy(leaf: Any) -> Any:
    return leaf.copy() if getattr(leaf, "ndim", 0) else leaf
