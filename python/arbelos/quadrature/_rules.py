"""Rules: nodes and weights on a reference domain, with a map to the user's that may be traced."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .._struct import field, replace, struct
from .._types import Array, Func
from ..measure import Measure, ReferenceDomain
from ..measure._arguments import Record, called, inexact, record, rising, table
from ..measure._domains import keywords


@runtime_checkable
class Quadrature(Protocol):
    """What the rules of one and of several dimensions have in common."""

    @property
    def ndim(self) -> int:
        """The number of dimensions."""

    @property
    def nodes(self) -> Array:
        """The points of the mapped domain at which an integrand is needed."""

    @property
    def weights(self) -> Array:
        """The weight of each node, which includes the measure's weight and the map's scale."""

    @property
    def measures(self) -> tuple[Measure, ...]:
        """The measure of each dimension."""

    @property
    def breakpoints(self) -> Any:
        """The ends of a composite rule's pieces in the reference domain, or `None`."""

    @property
    def elements(self) -> Array:
        """The piece that each node of a composite rule belongs to, or `None`."""

    def __len__(self) -> int: ...

    def map_to(self, *params: Any, **kwparams: Any) -> Self:
        """The rule on the domain with these parameters, which replace the present ones."""

    def sum(self, values: Array, *, axis: int = ..., density: bool = False) -> Array:
        """The weighted sum of values at the nodes. `density` divides it by the measure's mass."""


@record
class QuadratureReferenceData(Record):
    """The nodes and weights of a rule on its measure's reference domain. They are never traced."""

    nodes: Array
    weights: Array
    measure: Measure
    breakpoints: Array = None
    elements: Array = None

    def __post_init__(self) -> None:
        nodes, weights = table(self.nodes, "nodes"), table(self.weights, "weights")
        if nodes.shape != weights.shape or not nodes.size:
            raise ValueError(
                f"nodes {nodes.shape} and weights {weights.shape} must have the same shape, and"
                " not be empty"
            )
        if (self.breakpoints is None) != (self.elements is None):
            raise ValueError("`breakpoints` and `elements` must be given together")
        self._set(nodes=nodes, weights=weights)
        if self.elements is not None:
            ends = rising(self.breakpoints, "breakpoints")
            owners = table(self.elements, "elements", dtype=int)
            if owners.shape != nodes.shape or owners.min() < 0 or owners.max() > len(ends) - 2:
                raise ValueError(f"elements must give each node a piece from 0 to {len(ends) - 2}")
            self._set(breakpoints=ends, elements=owners)


def _summed(values: Array, weights: Array, axis: int) -> Array:
    values = inexact(values)
    if values.ndim == 0:
        return values * np.sum(weights)
    if (found := values.shape[normalize_axis_index(axis, values.ndim)]) != len(weights):
        raise ValueError(
            f"values.shape[{axis}] is {found}, expected {len(weights)} to match the nodes"
        )
    return np.moveaxis(values, axis, -1) @ weights


def _arguments(args: Any) -> tuple[Any, ...]:
    return () if args is None else tuple(args) if isinstance(args, tuple | list) else (args,)


@struct(repr=False)
class QuadratureRule:
    """A rule in one dimension. `params`, the domain's `Parameters`, may be traced."""

    reference: QuadratureReferenceData = field(static=True)
    name: str = field(static=True)
    params: Any = None

    @classmethod
    def from_arrays(
        cls,
        nodes: Array,
        weights: Array,
        *,
        name: str,
        measure: Measure,
        breakpoints: Array = None,
        elements: Array = None,
    ) -> Self:
        """The rule with these nodes and weights on the measure's reference domain."""
        return cls(QuadratureReferenceData(nodes, weights, measure, breakpoints, elements), name)

    @property
    def ndim(self) -> int:
        """The number of dimensions, which is 1."""
        return 1

    @property
    def measure(self) -> Measure:
        """The weight function that the rule integrates against."""
        return self.reference.measure

    @property
    def measures(self) -> tuple[Measure, ...]:
        """`(measure,)`."""
        return (self.measure,)

    @property
    def breakpoints(self) -> Array:
        """The ends of a composite rule's pieces in the reference domain, or `None`."""
        return self.reference.breakpoints

    @property
    def elements(self) -> Array:
        """The piece that each node of a composite rule belongs to, or `None`."""
        return self.reference.elements

    @property
    def nodes(self) -> Array:
        """The points of the mapped domain at which an integrand is needed."""
        given, nodes = keywords(self.params), self.reference.nodes
        scale, shift = self.measure.affine_params(**given)
        mapped = scale * nodes + shift
        # Rounding must not put a node beyond an end, where an integrand such as sqrt may be NaN.
        for end, name in (-1, "a"), (1, "b"):
            if given.get(name) is not None and end in nodes:
                mapped = np.where(nodes == end, given[name], mapped)
        return mapped

    @property
    def weights(self) -> Array:
        """The weight of each node, which includes the measure's weight and the map's scale."""
        return self.measure.affine_params(**keywords(self.params))[0] * self.reference.weights

    def __len__(self) -> int:
        return len(self.reference.nodes)

    def __repr__(self) -> str:
        measure = type(self.measure).__name__
        return f"QuadratureRule(name={self.name!r}, measure={measure}, n={len(self)})"

    def map_to(self, *params: Any, **kwparams: Any) -> Self:
        """The rule on the domain with these parameters, which replace the present ones."""
        return replace(self, params=self.measure.domain.resolve_params(*params, **kwparams))

    def _weights(self, density: bool) -> Array:
        return self.reference.weights / self.measure.reference_mass if density else self.weights

    def sum(self, values: Array, *, axis: int = -1, density: bool = False) -> Array:
        """The weighted sum of values at the nodes. `density` divides it by the measure's mass."""
        return _summed(values, self._weights(density), axis)

    def integrate(
        self, f: Func, *, axis: int = -1, args: Any = None, density: bool = False
    ) -> Array:
        """The `sum` of `f(nodes, *args)`, whose `axis` runs over the nodes."""
        return self.sum(called(f, self.nodes, *_arguments(args)), axis=axis, density=density)


def _mapped(rule: QuadratureRule, entry: Any) -> QuadratureRule:
    if entry is None or isinstance(entry, ReferenceDomain.Parameters):
        return rule.map_to(**keywords(entry))
    if isinstance(entry, Mapping):
        return rule.map_to(**entry)
    if isinstance(entry, tuple | list):
        return rule.map_to(*entry)
    raise TypeError(f"each of dims must be None, Parameters, a tuple or a dict, not {entry!r}")


def _product(factors: Sequence[Array]) -> Array:
    return functools.reduce(lambda a, b: np.outer(a, b).reshape(-1), factors)


@struct
class TensorQuadratureRule:
    """The product of one rule for each dimension. Its `(n, ndim)` nodes are in C order."""

    rules: tuple[QuadratureRule, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "rules", tuple(self.rules))
        if not self.rules:
            raise ValueError("a tensor rule needs at least one dimension")
        for k, rule in enumerate(self.rules):
            if not isinstance(rule, QuadratureRule):
                raise TypeError(f"rules[{k}] must be a QuadratureRule, not {type(rule).__name__}")

    def _grid(self, columns: Sequence[Array]) -> Array:
        places = np.indices([*map(len, self.rules)]).reshape(self.ndim, -1)
        return np.stack([x[k] for x, k in zip(columns, places, strict=True)], axis=1)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.rules)

    @property
    def measures(self) -> tuple[Measure, ...]:
        """The measure of each dimension."""
        return tuple(rule.measure for rule in self.rules)

    @property
    def breakpoints(self) -> tuple[Array, ...]:
        """The `breakpoints` of each dimension."""
        return tuple(rule.breakpoints for rule in self.rules)

    @property
    def elements(self) -> Array:
        """Each node's piece in each dimension, or `None` if no rule is composite."""
        if all(rule.elements is None for rule in self.rules):
            return None
        return self._grid(
            [np.zeros(len(x), int) if x.elements is None else x.elements for x in self.rules]
        )

    @property
    def nodes(self) -> Array:
        """One row for each point."""
        return self._grid([rule.nodes for rule in self.rules])

    @property
    def weights(self) -> Array:
        """The product of the rules' weights at each point."""
        return self._weights(False)

    def _weights(self, density: bool) -> Array:
        return _product([rule._weights(density) for rule in self.rules])

    def __len__(self) -> int:
        return math.prod(map(len, self.rules))

    def map_to(self, dims: Sequence[Any] | None = None) -> Self:
        """The rule on other domains. Each of `dims` is a tuple, a dict, `Parameters` or `None`."""
        dims = [None] * self.ndim if dims is None else dims
        if len(dims) != self.ndim:
            raise ValueError(f"expected {self.ndim} per-dimension parameters, got {len(dims)}")
        return replace(self, rules=tuple(map(_mapped, self.rules, dims)))

    def sum(self, values: Array, *, axis: int = 0, density: bool = False) -> Array:
        """The weighted sum of values at the nodes. `density` divides it by the measures' masses."""
        return _summed(values, self._weights(density), axis)

    def integrate(
        self, f: Func, *, axis: int = 0, args: Any = None, density: bool = False
    ) -> Array:
        """The `sum` of `f(nodes, *args)`, whose `axis` runs over the nodes."""
        return self.sum(called(f, self.nodes, *_arguments(args)), axis=axis, density=density)


def tensor_quad(*rules: QuadratureRule) -> TensorQuadratureRule:
    """The product of these rules, one for each dimension."""
    return TensorQuadratureRule(rules)
