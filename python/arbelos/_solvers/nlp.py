"""Nonlinear programs."""

import copy
import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core, tree
from .._conversion import is_numbers, numbers
from .._function import Function, careful, name_of
from .._parameters import Args, Kwargs, Parameters
from .._refusals import boundary
from .._rewrite.callbacks import recorded_callbacks
from .._statics import freeze
from .._types import Array, Func, Names, Tree
from ..error import ShapeDtypeError
from . import methods
from .arguments import as_tuple, bound, solver_function
from .formulation import BuildStatistics, CacheFolder, Formulation, Sparsity
from .layout import Layout, as_measures, as_vector, is_traced
from .status import Status

if TYPE_CHECKING:
    from .results import Solution

Bounds = tuple[Tree, Tree] | None


@dataclasses.dataclass(frozen=True)
class Model:
    """An objective and constraints, with the trees that their vectors stand for."""

    native: _core.Problem
    variables: Layout
    constraints: Layout
    is_constrained: bool
    traced_limits: list[Array] | None = None
    # The native problem refers to these weakly, so that the garbage collector sees every cycle.
    callbacks: list[Func | None] | None = None

    @staticmethod
    def trace(
        obj: Func,
        constr: Func | None,
        x0: Tree,
        params: list[Array],
        formulation: Formulation | None = None,
    ) -> "Model":
        """Both functions take variables like `x0`, and then tracers for `params`."""
        variables, layouts = Layout.of(x0, "x0"), []

        def objective(args: list[Array]) -> Array:
            return as_vector(obj(variables.unravel(args[0]), *args[1:]), "the objective")

        def constraints(args: list[Array]) -> Array:
            values = () if constr is None else constr(variables.unravel(args[0]), *args[1:])
            layouts.append(Layout.of(values, "the constraints"))
            return as_measures(values, "the constraints")

        settings, limits = formulation.settings if formulation else None, None
        with boundary():
            native = _core.Problem(variables.size, params, objective, constraints, settings)
        if formulation is not None:
            formulation.check_shapes(layouts[0].size, variables.size)
            limits = formulation.limits(native, layouts[0])
        return Model(native, variables, layouts[0], constr is not None, limits)

    def vectors(self, x0: Tree, bounds: Bounds, constr_bounds: Bounds) -> list[Array]:
        if constr_bounds is not None and not self.is_constrained:
            raise ValueError(
                "there are constr_bounds, but no constr; for the variables, use bounds"
            )
        limits = self.traced_limits or self.native.constraint_bounds()
        if constr_bounds is not None or limits is None:
            given = (0, 0) if constr_bounds is None else constr_bounds
            limits = self.constraints.bounds(given, "constr_bounds")
        return [self.variables.ravel(x0, "x0"), *self.variables.bounds(bounds, "bounds"), *limits]

    def shaped(self, end: "Solution") -> "Solution":
        """Adds the constraints and their multipliers in their own shapes."""
        end.constraints, end.multipliers = map(self.constraints.unravel, (end.constr, end.lam_g))
        return end

    def monitor(self, callback: Func) -> Func:
        from scipy.optimize import OptimizeResult

        def goes_on(nit: int, x: Array, measures: tuple[float, ...]) -> bool:
            state = OptimizeResult(zip(("fun", "inf_pr", "inf_du", "mu"), measures, strict=True))
            state.update(x=self.variables.unravel(x), nit=nit)
            try:
                return not callback(state)
            except StopIteration:
                return False

        return goes_on

    def solve(
        self,
        params: list[Array],
        vectors: list[Array],
        method: str,
        options: Mapping[str, Any] | None,
        callback: Func | None = None,
    ) -> "Solution":
        from . import results

        monitor = None if callback is None else self.monitor(callback)
        solver = methods.solver(method, options, monitor)
        if is_traced(*params, *vectors):
            if callback is not None:
                raise ValueError("a solve inside a compiled function takes no callback")
            x, *rest = self.native.record(solver, params, vectors, False)
            return self.shaped(results.solution([self.variables.unravel(x, is_result=True), *rest]))
        end = self.native.solve(solver, params, vectors, monitor)
        (x, lam_g, lam_x, constr), fun, (status, message, success), nit, timings = end
        solution = results.Solution(
            x=self.variables.unravel(x, is_result=True),
            fun=fun,
            constr=constr,
            success=success,
            status=Status(status),
            message=message,
            nit=nit,
            lam_g=lam_g,
            lam_x=lam_x,
            statistics=dict(zip(results.PARTS, map(results.Timing._make, timings), strict=True)),
            build=BuildStatistics(*self.native.statistics()),
        )
        return self.shaped(solution)


class Problem:
    """Minimises `obj(x, *args)` with `x` and `constr(x, *args)` within bounds, compiled once.

    `x0` and `args` give the shapes, and are the defaults of `solve`. Threads may share a problem.
    The other arguments are those of `minimize`.
    """

    def __init__(
        self,
        obj: Func | None,
        x0: Tree,
        args: Any = (),
        constr: Any = None,
        *,
        maximize: bool = False,
        sparsity: Sparsity = None,
        cache: CacheFolder = False,
    ) -> None:
        self._formulation = Formulation(obj, constr, maximize, sparsity, cache)
        self._x0, self._args = tree.map(_snapshot, (x0, as_tuple(args)))
        self._models: dict[tuple[Any, ...], Function] = {}
        leaves, self._structure = _core.flatten(self._args)
        self._fixed = freeze([leaf for leaf in leaves if not is_numbers(leaf)])
        self._params = [leaf for leaf in leaves if is_numbers(leaf)]
        self._model(None)

    @property
    def statistics(self) -> BuildStatistics:
        """The size of the problem, and the time that building it has taken."""
        return BuildStatistics(*self._model(None)[0].native.statistics())

    def __reduce__(self) -> Any:
        from .._saving import decode, encode

        return decode, (encode(self, (), {}),)

    def __copy__(self) -> "Problem":
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> "Problem":
        # What is compiled never changes, and so is shared.
        other = memo[id(self)] = copy.copy(self)
        added = {name: value for name, value in vars(self).items() if name[0] != "_"}
        vars(other).update(copy.deepcopy(added, memo))
        return other

    def _model(self, args: Any, is_snapshot: bool = False) -> tuple[Model, list[Array]]:
        """The model for arguments like these, and their numbers."""
        given = (self._params, self._structure) if args is None else self._converted(args)
        values, structure = given
        # The model captures what is traced, so that a differential equation sees its comparisons.
        is_captured = [_core.is_tracing() and is_traced(value) for value in values]
        params = [value for value, flag in zip(values, is_captured, strict=True) if not flag]

        def with_args(func: Func) -> Func:
            def call(x: Tree, *stand_ins: Array) -> Tree:
                own, pairs = iter(stand_ins), zip(values, is_captured, strict=True)
                rest = (value if flag else next(own) for value, flag in pairs)
                leaves = (next(rest) if is_numbers(old) else old for old in tree.leaves(self._args))
                return bound(func, 1, structure.unflatten(leaves))(x)

            return call

        # A model may go through a dict, so it is traced for each order of the keys.
        orders = (keys for cls, _, keys, _ in structure._nodes() if cls is dict)
        key = (*(numbers(param).dtype for param in params), *orders)
        formulation, x0 = self._formulation, self._x0
        obj, constr = formulation.objective, formulation.constraints

        def trace() -> Model:
            functions = with_args(obj), constr and with_args(constr)
            return Model.trace(*functions, x0, params, formulation)

        def traced() -> tuple[Model, list[Array]]:
            model = trace()
            native, captured = model.native.released()
            callbacks = recorded_callbacks()
            return dataclasses.replace(model, native=native, callbacks=callbacks), captured

        if _core.is_tracing():
            model, captured = traced()
        elif is_snapshot or is_traced(*params):
            return trace(), params
        else:
            # As a compiled function, the model is traced again when what it reads has changed. What
            # keeps changing is then among the values that it captures.
            if key not in self._models:
                self._models[key] = careful(traced, Parameters.of(traced), name_of(obj))
            model, captured = self._models[key]()
        return model, params + captured

    def _converted(self, args: Any) -> tuple[list[Array], _core.TreeDef]:
        """The numbers in `args`, in the types that were compiled for unless that loses digits."""
        leaves, structure = _core.flatten(as_tuple(args))
        if structure != self._structure:
            try:
                leaves = self._structure.flatten_up_to(as_tuple(args))
            except (ValueError, TypeError):
                raise ShapeDtypeError(f"args must be {self._structure}, not {structure}") from None
            arrays = {*map(id, leaves)}
            structure = _core.flatten(as_tuple(args), lambda part: id(part) in arrays)[1]
        pairs = [*zip(leaves, tree.leaves(self._args), strict=True)]
        if freeze([new for new, old in pairs if not is_numbers(old)]) != self._fixed:
            raise ValueError("only the numbers in args can change; make a new Problem")
        params = []
        for new, old in ((numbers(new), numbers(old)) for new, old in pairs if is_numbers(old)):
            if new.shape != old.shape:
                raise ShapeDtypeError(
                    f"an array in args has the shape {new.shape}, not {old.shape}"
                )
            params.append(new.astype(np.promote_types(new.dtype, old.dtype)))
        return params, structure

    def solve(
        self,
        x0: Tree = None,
        args: Any = None,
        bounds: Bounds = None,
        constr_bounds: Bounds = None,
        warm_start: "Solution | None" = None,
        method: str = "ipopt",
        options: Mapping[str, Any] | None = None,
        callback: Func | None = None,
    ) -> "Solution":
        """Solves from `x0`, or from `warm_start` with its multipliers. See `minimize`.

        After each iteration `callback` gets an object with `x`, `fun`, `nit`, `inf_pr`, `inf_du`
        and `mu`. It stops the solve by returning true, or by raising `StopIteration`.
        """
        model, params = self._model(args)
        if x0 is None:
            x0 = self._x0 if warm_start is None else warm_start.x
        vectors = model.vectors(x0, bounds, constr_bounds)
        if warm_start is not None:
            vectors += [as_vector(warm_start[name], name) for name in ("lam_g", "lam_x")]
        return model.solve(params, vectors, method, options, callback)


def _snapshot(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _closed(formulation: Formulation, x0: Tree, *further: Any) -> Model:
    """A model that closes over its further arguments, which are those of `bound`."""
    obj, constr = formulation.objective, formulation.constraints
    functions = bound(obj, 1, *further), constr and bound(constr, 1, *further[:2])
    return Model.trace(*functions, x0, [], formulation)


def minimize(
    obj: Func | None,
    x0: Tree,
    args: Any = (),
    static_argnames: Names = None,
    constr: Any = None,
    bounds: Bounds = None,
    constr_bounds: Bounds = None,
    method: str = "ipopt",
    options: Mapping[str, Any] | None = None,
    *,
    maximize: bool = False,
    sparsity: Sparsity = None,
    cache: CacheFolder = False,
) -> "Solution":
    """Minimises `obj(x, *args)` with `x` and `constr(x, *args)` within bounds.

    Bounds are `(lower, upper)`, each a scalar, a tree or `None`, and `constr_bounds` defaults to
    equality with zero. `constr` may also be a `Constraint`, or a list or a dict of them. If `obj`
    is `None`, any feasible point will do. `method` is "ipopt", "libipopt" or one of
    `scipy.optimize.minimize`. Look at the result's `success`. To solve many times, use `Problem`
    or `nlp_solver`.

    `sparsity` is "dense", or a dict with a pattern for the "jacobian" or the "hessian". `cache` is
    true or a folder, and keeps the derivatives on disk for other processes.
    """
    formulation = Formulation(obj, constr, maximize, sparsity, cache)
    model = _closed(formulation, x0, as_tuple(args), None, static_argnames)
    return model.solve([], model.vectors(x0, bounds, constr_bounds), method, options)


def nlp_solver(
    obj: Func | None,
    constr: Any = None,
    static_argnames: Names = None,
    constrain_x: bool = False,
    name: str | None = None,
    method: str = "ipopt",
    *,
    maximize: bool = False,
    sparsity: Sparsity = None,
    cache: CacheFolder = False,
    **options: Any,
) -> Function:
    """The compiled function `solve(x0, [lbx, ubx,] [lbg, ubg,] *args) -> x`.

    It takes `lbx` and `ubx` if `constrain_x` is set, and `lbg` and `ubg` if `constr` is a function.
    A failed solve raises `SolverError`. The other arguments are those of `minimize`.
    """
    # It is made anew for each trace, since a native solver cannot be pickled.
    solver = partial(methods.solver, method, options.pop("options", {}) | options, None)
    solver()
    formulation = Formulation(obj, constr, maximize, sparsity, cache)
    own = ["x0", *["lbx", "ubx"] * bool(constrain_x), *["lbg", "ubg"] * callable(constr)]

    def solve(given: Args, args: Args, kwargs: Kwargs) -> Tree:
        model = _closed(formulation, given[0], args, kwargs, static_argnames)
        vectors = model.vectors(given[0], None, None)
        if constrain_x:
            vectors[1:3] = model.variables.between(given[1], given[2], "bounds")
        if callable(constr):
            vectors[3:] = model.constraints.between(given[-2], given[-1], "constr_bounds")
        x = model.native.record(solver(), [], vectors, True)[0]
        return model.variables.unravel(x, is_result=True)

    return solver_function(solve, formulation.principal, 1, own, static_argnames, name, "nlp")
