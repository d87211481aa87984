"""A `Problem`, with the structure of its variables, its constraints and its arguments."""

import dataclasses
import math
from typing import Any

import numpy as np

from .. import _core, tree
from .._conversion import is_numbers, numbers
from .._solvers import nlp
from .._solvers.arguments import as_tuple
from .._solvers.layout import Layout
from .._types import Array, Tree
from ..error import ShapeDtypeError
from . import structures
from .functions import Interface, converted
from .values import Values


def _described(layout: Layout, values: Values) -> Interface:
    dtypes = [dtype.name for dtype in layout.dtypes]
    return {
        "tree": structures.describe(layout.structure, values),
        "shapes": layout.shapes,
        "dtypes": dtypes,
    }


@dataclasses.dataclass(frozen=True)
class _Restored(Layout):
    """Its classes may be out of the user's reach, so dicts and tuples may stand for them."""

    description: structures.Structure
    values: Values

    def ravel(self, value: Tree, what: str, dtype: Any = float, is_strict: bool = False) -> Array:
        try:
            return super().ravel(value, what, dtype, is_strict)
        except ShapeDtypeError:
            value = structures.conformed(self.description, value, self.values, what)
            return super().ravel(value, what, dtype, is_strict)

    def bound(self, value: Tree, default: float, what: str) -> Array:
        try:
            return super().bound(value, default, what)
        except ShapeDtypeError:
            value = structures.conformed(self.description, value, self.values, what)
            return super().bound(value, default, what)


def _layout(described: Interface, values: Values) -> Layout:
    shapes = tuple(map(tuple, described["shapes"]))
    dtypes = tuple(map(np.dtype, described["dtypes"]))
    structure, size = structures.restore(described["tree"], values), sum(map(math.prod, shapes))
    return _Restored(structure, shapes, dtypes, size, described["tree"], values)


def parts(problem: nlp.Problem) -> tuple[Any, Interface, list[Array]]:
    """The arrays start with the first guess and the parameters, which is all that Rust reads."""
    model = problem._model(None, is_snapshot=True)[0]
    values = Values([model.variables.ravel(problem._x0, "x0"), *map(numbers, problem._params)])
    interface = {
        "variables": _described(model.variables, values),
        "constraints": _described(model.constraints, values),
        "is_constrained": model.is_constrained,
        "args": structures.describe(problem._structure, values),
        "fixed": [
            None if is_numbers(leaf) else [values.describe(leaf)]
            for leaf in tree.leaves(problem._args)
        ],
    }
    return model.native, interface, values.arrays


def _plain(native: _core.Problem, arrays: list[Array]) -> Interface:
    """For a file from Rust, whose variables and constraints are vectors."""
    count, fixed = len(native.pattern(False)[0]) - 1, [None] * (len(arrays) - 1)
    x, g = ({"tree": None, "shapes": [[n]], "dtypes": ["float64"]} for n in (len(arrays[0]), count))
    args = {"kind": "tuple", "parts": fixed}
    return {
        "variables": x,
        "constraints": g,
        "is_constrained": count > 0,
        "args": args,
        "fixed": fixed,
    }


class Loaded(nlp.Problem):
    """A problem from a file. It has one model, and no functions to trace another from."""

    _encoded: bytes

    def __init__(
        self, native: _core.Problem, interface: Interface | None, arrays: list[Array]
    ) -> None:
        self._interface, self._values = interface or _plain(native, arrays), Values(arrays)
        x, g = (_layout(self._interface[k], self._values) for k in ("variables", "constraints"))
        self._only = nlp.Model(native, x, g, self._interface["is_constrained"])
        self._x0 = x.unravel(arrays[0])
        self._params = arrays[1 : 1 + self._interface["fixed"].count(None)]

    def _model(self, args: Any, is_snapshot: bool = False) -> tuple[nlp.Model, list[Array]]:
        if args is None:
            return self._only, self._params
        found = structures.leaves(self._interface["args"], as_tuple(args), self._values, "args")
        params: list[Array] = []
        for (what, leaf), fixed in zip(found, self._interface["fixed"], strict=True):
            if fixed is None:
                saved = self._params[len(params)]
                params.append(converted(what, leaf, (saved.shape, saved.dtype, False)))
            elif not self._values.is_like(fixed[0], leaf):
                raise ShapeDtypeError(f"{what} was saved as {self._values.restore(fixed[0])!r:.80}")
        return self._only, params
