"""How a nonlinear program is stated: its objective, its constraints, and how it is to be built."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _core, tree
from .._conversion import has_traced
from .._types import Array, Func, Tree
from ..error import ShapeDtypeError
from .arguments import bound, only
from .layout import Layout

Sparsity = str | Mapping[str, Any] | None
CacheFolder = bool | str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, eq=False)
class Constraint:
    """`lower <= func(x, *args) <= upper`, where `func` returns an array of any shape, or a tree.

    A bound is a number, an array or a tree, and `None` is no bound. With neither bound, `func`
    must be zero. `constr` takes one constraint, or a list or a dict of them.
    """

    func: Func
    lower: Tree = None
    upper: Tree = None

    def __post_init__(self) -> None:
        if not callable(self.func):
            raise TypeError(f"a constraint must be a function of x, not {self.func!r:.80}")


class BuildStatistics(NamedTuple):
    """The size of a problem, and where the time of building it has gone so far."""

    variables: int
    constraints: int
    jacobian_entries: int
    hessian_entries: int | None
    trace_seconds: float
    derive_seconds: float
    compile_seconds: float
    cache_seconds: float
    is_cached: bool


def _no_objective(*args: Any, **kwargs: Any) -> float:
    return 0.0


def _pattern(given: Any, what: str) -> tuple[Any, tuple[int, ...] | None]:
    """A pattern as the core takes it, and the shape that it has."""
    if given is None or (isinstance(given, str) and given == "dense"):
        return given is not None, None
    # A sparse matrix counts with the zeros that it stores.
    matrix = given.tocoo() if hasattr(given, "tocoo") else np.asarray(given)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(f'the sparsity of the {what} must be a matrix, "dense" or None')
    entries = matrix.nonzero() if isinstance(matrix, np.ndarray) else (matrix.row, matrix.col)
    return tuple(each.tolist() for each in entries), matrix.shape


class Formulation:
    """What the user gave, as one objective, one function of constraints, and settings."""

    def __init__(
        self, obj: Func | None, constr: Any, maximize: bool, sparsity: Sparsity, cache: CacheFolder
    ) -> None:
        self.objective = _no_objective if obj is None else obj
        self.has_own_bounds = constr is not None and not callable(constr)
        self.constraints: Func | None = self._joined if self.has_own_bounds else constr
        parts, self._structure = tree.flatten(constr, callable)
        self._parts = [x if isinstance(x, Constraint) else Constraint(x) for x in parts]
        # The function whose parameters a solver takes on.
        self.principal = self._parts[0].func if obj is None and parts else self.objective

        if not isinstance(sparsity, Mapping):
            if not isinstance(sparsity, str | None):
                raise ValueError('sparsity must be "dense", or a dict of "jacobian" and "hessian"')
            sparsity = {"jacobian": sparsity, "hessian": sparsity}
        given = only(dict(sparsity), ["jacobian", "hessian"], "sparsity")
        patterns, self._shapes = zip(*map(_pattern, given, ["Jacobian", "Hessian"]), strict=True)
        folder = _core.Problem.default_cache() if cache is True else cache or None
        self.settings = bool(maximize), *patterns, folder and os.path.expanduser(folder)

    def _joined(self, x: Tree, /, *args: Any, **kwargs: Any) -> Tree:
        values = (bound(c.func, 1, args, kwargs)(x) for c in self._parts)
        return self._structure.unflatten(values)

    def check_shapes(self, m: int, n: int) -> None:
        for what, found, shape in zip(
            ["Jacobian", "Hessian"], self._shapes, [(m, n), (n, n)], strict=True
        ):
            if found not in (None, shape):
                raise ShapeDtypeError(
                    f"the sparsity of the {what} must have the shape {shape}, not {found}"
                )

    def limits(self, native: _core.Problem, layout: Layout) -> list[Array] | None:
        """Gives `native` the constraints' own bounds, or returns them if they are traced."""
        if not self.has_own_bounds:
            return None
        values, sides = self._structure.flatten_up_to(layout.template()), [[np.zeros(0)] * 2]
        for k, (part, value) in enumerate(zip(self._parts, values, strict=True)):
            is_equality = part.lower is None and part.upper is None
            lower, upper = (0, 0) if is_equality else (part.lower, part.upper)
            sides.append(Layout.of(value, "a constraint").between(lower, upper, f"constraint {k}"))
        lower, upper = (np.concatenate(side) for side in zip(*sides, strict=True))
        if has_traced(lower) or has_traced(upper):
            return [lower, upper]
        native.set_blocks(layout.shapes, lower, upper)
        return None
