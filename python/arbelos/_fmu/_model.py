"""The user's functions as functions of an FMU's two arrays, and what tracing tells of them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _core, tree
from .._conversion import has_traced
from .._derivatives import jvp, vjp
from .._function import compile
from .._rewrite.tracing import numbers_in
from .._solvers.arguments import bound
from .._solvers.layout import Layout, as_measures
from .._solvers.ode import discretize, odeint
from .._types import Array, Func, Tree
from ..error import CodegenError, ShapeDtypeError
from ._variables import KNOWNS, Group, Variable, packed

UNKNOWNS = "RATE", "OUTPUT", "INDICATOR"
# A function of the knowns and of further numbers, as `run` in runtime/fmu_types.h.
Program = Callable[[Array, Array, Array], tuple[Array, Array]]


@dataclasses.dataclass(frozen=True)
class Integration:
    """How co-simulation moves a continuous model on."""

    method: str
    rtol: float
    atol: Array
    max_step_size: float | None


class Model:
    """A model's variables by role, and the programs that compute them."""

    def __init__(
        self, functions: Sequence[Func | None], examples: Sequence[Tree], period: float | None
    ) -> None:
        """`functions` are the dynamics, output and indicators. `examples` are x, u and p."""
        self.period, self.groups = period, dict[str, Group]()
        self.functions = dict(zip(UNKNOWNS, functions, strict=True))
        group, values = None, list[Array]()
        for role, name, value in zip(KNOWNS, ["time", *"xup"], [0.0, *examples], strict=True):
            is_real = role == "STATE" and period is None
            group, own = Group.of(value, name, role, group, is_real)
            self.groups[role], values = group, values + own
        if has_traced(values) or _core.is_tracing():
            raise CodegenError("export_fmu takes concrete values; call it outside compiled code")
        self.starts = packed(values)
        for each in self.variables(KNOWNS):
            if np.isnan(each.read(*self.starts)).any():
                raise ValueError(f"the start value of `{each.name}` is NaN")
        self.state = self.groups["STATE"].read(*self.starts)

        def describe(real: Array, whole: Array) -> None:
            group = self.groups["PARAMETER"]
            for role, name in zip(UNKNOWNS, "xyz", strict=True):
                found = self._result(role, self._knowns(real, whole))
                group = self.groups[role] = Group.of(found, name, role, group)[0]

        compile(describe).lower(*self.starts)

    def variables(self, roles: Sequence[str], is_split: bool = False) -> list[Variable]:
        return [each for role in roles for each in self.groups[role].listed(is_split)]

    def _knowns(self, real: Array, whole: Array) -> list[Tree]:
        return [self.groups[role].read(real, whole) for role in KNOWNS]

    def _result(self, role: str, knowns: Sequence[Tree]) -> Tree:
        func = self.functions[role]
        if func is None:
            return knowns[1] if role == "OUTPUT" or role == "RATE" else None
        result = bound(func, 4, ())(*knowns)
        if role == "RATE":
            return self._like_state(result)
        if role == "INDICATOR":
            return as_measures(result, "the result of `indicators`")
        leaves, structure = numbers_in(result, "the result of `output`")
        return structure.unflatten(map(_core.as_traced, leaves))

    def _like_state(self, result: Tree) -> Tree:
        layout, group = Layout.of(self.state, "x0"), self.groups["STATE"]
        vector = layout.ravel(result, "the result of `dynamics`", is_strict=True)
        if not group.wholes:
            return layout.unravel(vector)
        leaves = []
        for own, leaf in zip(group.variables, group.structure.flatten_up_to(result), strict=True):
            leaf = _core.as_traced(leaf)
            if not np.can_cast(leaf.dtype, own.dtype, "same_kind"):
                raise ShapeDtypeError(
                    f"`{own.name}` starts as {own.dtype} and becomes {leaf.dtype}.\n"
                    "Start it with the type that it keeps, as by writing 0.0 for 0."
                )
            leaves.append(leaf.astype(own.dtype).reshape(own.shape))
        return group.structure.unflatten(leaves)

    def evaluate(self, role: str, real: Array, whole: Array) -> tuple[Array, Array]:
        return packed(tree.leaves(self._result(role, self._knowns(real, whole))))

    def _trees(self, parts: Sequence[Array], is_split: bool) -> list[Tree]:
        """The knowns, from a value for each variable that the importer sees."""
        rest, trees = iter(parts), []
        for group in (self.groups[role] for role in KNOWNS):
            leaves = []
            for x in group.variables:
                pieces = [next(rest) for _ in range(x.size if is_split else min(x.size, 1))]
                joined = np.stack(pieces) if pieces else np.zeros(0, x.dtype)
                leaves.append(joined.reshape(x.shape)[()])
            trees.append(group.structure.unflatten(leaves))
        return trees

    def dependencies(self, is_split: bool) -> dict[tuple[str, str], list[int]]:
        """By role and name, the value references of the knowns that each unknown is made from.

        A derivative's pattern would not do, since it lacks what is only compared.
        """
        knowns, unknowns = (self.variables(roles, is_split) for roles in (KNOWNS, UNKNOWNS))
        found = {}

        def body(func: Func, results: Sequence[Variable]) -> _core.Body:
            given, made = (
                [(x.shape, x.dtype, False, False) for x in xs] for xs in (knowns, results)
            )
            region = _core.Region()
            with region:
                return region.close(made, func([*map(region.input, given)]))

        def values(parts: Sequence[Array]) -> list[Array]:
            results = [self._result(role, self._trees(parts, is_split)) for role in UNKNOWNS]
            leaves = [x for x in map(_core.as_traced, tree.leaves(results)) if x.size]
            return [each for x in leaves for each in (x.reshape(-1) if is_split else [x])]

        def follow() -> None:
            whole = body(values, unknowns)
            for k, x in enumerate(unknowns):
                reads = body(lambda parts, k=k: [whole.call(parts)[k]], [x]).reads(1)
                found[x.role, x.name] = np.flatnonzero(reads).tolist()

        compile(follow).lower()
        return found

    def has_switches(self, roles: Sequence[str]) -> bool:
        """Whether these results change their formula at a threshold of the time or the state."""
        end = self.groups["STATE"].reals.stop

        def run(real: Array, whole: Array) -> Array:
            def total(t: Array, shift: Array) -> Array:
                moved = np.concatenate([real[:end] + shift, real[end:]])
                return sum(np.sum(x) for role in roles for x in self.evaluate(role, moved, whole))

            return odeint(total, (real[0], real[0] + 1), real[0], "tsit45")

        # An integrator watches for a sliding mode if it has found a switch in its state.
        return " check sliding " in str(compile(run).lower(*self.starts))

    def advance(self, how: Integration) -> Program:
        """The states at the time `extra[0]`: by `odeint`, or by one step of another method."""
        end = self.groups["STATE"].reals.stop

        def advance(real: Array, whole: Array, extra: Array) -> tuple[Array, Array]:
            _, _, u, p = self._knowns(real, whole)

            def rate(t: Array, x: Array) -> Array:
                state = Layout.of(self.state, "x0").unravel(x)
                return tree.ravel(self._result("RATE", [t, state, u, p]))[0]

            start, x = real[0], real[1:end]
            if how.method != "tsit45":
                return packed([discretize(rate, extra[0] - start, how.method)(start, x)])
            options: dict[str, Any] = dataclasses.asdict(how)
            return packed([odeint(rate, (start, extra[0]), x, **options)])

        return advance

    def _differentiated(self, real: Array, whole: Array) -> Array:
        """All the real unknowns. A sampled model's next state is no variable, and stays zero."""
        parts = [
            np.zeros(len(self.groups[role].reals))
            if role == "RATE" and self.period
            else self.evaluate(role, real, whole)[0][:-1]
            for role in UNKNOWNS
        ]
        return packed(parts)[0]

    def tangent(self, real: Array, whole: Array, extra: Array) -> tuple[Array, Array]:
        found = jvp(self._differentiated)(real, extra[: len(real)], whole)
        return packed([np.zeros(len(real) - 1), found[:-1]])

    def adjoint(self, real: Array, whole: Array, extra: Array) -> tuple[Array, Array]:
        return packed([vjp(self._differentiated)(real, extra[len(real) - 1 :], whole)[:-1]])
