"""The user's functions of trees, as functions of the solver's vectors."""

from collections.abc import Mapping
from typing import Any

from ... import _core
from ..._refusals import boundary
from ..._types import Array, Func, Tree
from ...error import ShapeDtypeError
from ..arguments import bound
from ..layout import Layout, as_measures
from ..ode import discretize
from .unknowns import ParameterTree

# In the order in which the native problem takes them.
FUNCTIONS = "cost", "residuals", "constr", "terminal_cost", "terminal_residuals", "terminal_constr"


def sampled(rate: Func, dt: Any, method: str, n_steps: int) -> Func:
    """The step of `rate(t, x, u, p)`, where `dt` is a duration or a function of `p`."""

    def step(k: Array, x: Tree, u: Tree, p: Tree) -> Tree:
        duration = bound(dt, 1, ())(p) if callable(dt) else dt
        return discretize(rate, duration, method, n_steps)(k * duration, x, u, p)

    return step


class Model:
    def __init__(
        self,
        horizon: int,
        layouts: tuple[Layout, Layout],
        parameters: ParameterTree,
        functions: Mapping[str, Func | None],
    ) -> None:
        self.horizon, (self.states, self.controls) = horizon, layouts
        self.parameters, self.functions = parameters, functions

    def traced(self, given: list[Any]) -> tuple[_core.Control, dict[str, Layout]]:
        """The native problem for these parameters, and the layouts of what the functions return."""
        layouts = dict.fromkeys(FUNCTIONS, Layout.of((), "nothing"))

        def flat(name: str) -> Func:
            def call(args: list[Array]) -> Array:
                *own, free = args
                if len(own) == 1:
                    own = [self.states.unravel(own[0])]
                else:
                    own = [own[0], self.states.unravel(own[1]), self.controls.unravel(own[2])]
                p = self.parameters.merged(given, free)
                function: Any = self.functions[name]
                value = bound(function, len(own), (p,))(*own)
                if name == "dynamics":
                    return self.states.ravel(value, "the result of dynamics", is_strict=True)
                layouts[name] = Layout.of(value, name)
                if name.endswith("cost") and layouts[name].size != 1:
                    raise ShapeDtypeError(f"{name} must give one number, not {layouts[name].size}")
                return as_measures(value, name)

            return call

        sizes = [self.horizon, self.states.size, self.controls.size, self.parameters.size]
        others = [None if self.functions[name] is None else flat(name) for name in FUNCTIONS]
        with boundary():
            return _core.Control(sizes, flat("dynamics"), others), layouts
