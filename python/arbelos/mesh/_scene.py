"""Describing a scene."""

from collections.abc import Sequence

from .. import _core, _devices
from .._function import Function
from .._types import Array
from . import _functions, _guards, _inputs
from ._minimizer import Minimizer


class Connection:
    """For each instance of one primitive, some instances of another. See `Primitive.connect`."""

    def __init__(self, native: _core.Connection) -> None:
        self._native = native

    def join(self, attribute: Array) -> Array:
        """The attribute at the connected instances, along a new first axis."""
        return self._native.join(attribute)

    def sum(self, attribute: Array) -> Array:
        """The sum of the attribute over the connected instances."""
        return self._native.sum(attribute)

    def mean(self, attribute: Array) -> Array:
        """The mean of the attribute over the connected instances, or zero if there are none."""
        return self._native.mean(attribute)

    def update(self, indices: Array, offsets: Array = None) -> None:
        """Replaces the indices, and with them the count of a dynamic primitive.

        After a change of count, the primitive's data and its other connections must be given again.
        """
        _guards.refuse_change(self._native.place()[0], "update")
        self._native.update(*_inputs.rows(indices, offsets))


class Primitive:
    """A set of instances, such as the vertices of a mesh. See `Scene.primitive`."""

    def __init__(self, native: _core.Primitive) -> None:
        self._native = native

    @property
    def name(self) -> str:
        """The name that it was given."""
        return self._native.name()

    @property
    def count(self) -> int:
        """The number of instances."""
        return _guards.watched(self._native.place()[0], self._native.count)

    def attribute(self, name: str, value: Array) -> Array:
        """Data with a row for each instance. The traced array that results stands for one.

        It has a `.value` and a `.device_value` to read and assign. It and what is computed from it
        have a `.primitive`, and `.compute()` for all instances.
        """
        return self._native.attribute(name, _inputs.data(value, f"the attribute {name!r}"))

    def connect(self, target: "Primitive", indices: Array, offsets: Array = None) -> Connection:
        """Connects each instance to a row of `indices`, which number the instances of `target`.

        With `offsets` the arity varies: instance `k` has `indices[offsets[k]:offsets[k + 1]]`.
        """
        if not isinstance(target, Primitive):
            raise TypeError(
                f"a connection leads to a primitive, not to a {type(target).__name__}."
                " For a union, use its .primitive."
            )
        return Connection(self._native.connect(target._native, *_inputs.rows(indices, offsets)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Primitive) and self._native == other._native

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<primitive {self.name!r} of {self.count} instances>"


class Term:
    """One energy of a scene. See `Scene.add_energy`."""

    __slots__ = ("_native",)

    def __init__(self, native: _core.Term) -> None:
        self._native = native

    @property
    def enabled(self) -> bool:
        """Whether it counts."""
        return _guards.watched(self._native.place()[0], self._native.is_enabled)

    @enabled.setter
    def enabled(self, enabled: bool) -> None:
        _guards.refuse_change(self._native.place()[0], "assigning .enabled")
        self._present().set_enabled(bool(enabled))

    @property
    def projection(self) -> str:
        """What becomes of negative eigenvalues: `"abs"`, `"clamp"` or `"none"`."""
        return _guards.watched(self._native.place()[0], self._present().projection)

    @projection.setter
    def projection(self, projection: str) -> None:
        _guards.refuse_change(self._native.place()[0], "assigning .projection")
        self._present().set_projection(str(projection))

    def remove(self) -> None:
        """Takes it out of its scene for good, so that the data which only it reads can be freed."""
        _guards.refuse_change(self._native.place()[0], "remove")
        self._native.remove()

    def _present(self) -> _core.Term:
        if self._native.is_removed():
            raise ValueError("this term has been removed from its scene. Add its energy again.")
        return self._native


class Scene:
    """Primitives with attributes, and energies over them, on `"cpu"` or on `"cuda"`."""

    def __init__(self, device: str = "cpu") -> None:
        _devices.check_available(device)
        self._native = _core.Scene(device == "cuda")
        _guards.note_birth(self._native)

    def primitive(self, name: str, count: int, dynamic: bool = False) -> Primitive:
        """A new set of instances. A dynamic one takes its count from `Connection.update`."""
        count = _inputs.count(count, "a count")
        return Primitive(self._native.primitive(name, count, bool(dynamic)))

    def attribute(self, name: str, value: Array) -> Array:
        """Data with one value for the whole scene."""
        return self._native.attribute(name, _inputs.data(value, f"the attribute {name!r}"))

    def union(self, name: str, attributes: Sequence[Array]) -> Array:
        """An attribute over the instances of each one in turn. Connect to its `.primitive`."""
        return self._native.union(name, _inputs.listed(attributes, "the parts of a union"))

    def add_energy(
        self,
        attribute: Array,
        projection: str = "abs",
        targets: Sequence[Array] | None = None,
        *,
        name: str | None = None,
    ) -> Term:
        """Adds the sum of a scalar attribute over its instances.

        Each instance's Hessian has its negative eigenvalues flipped (`"abs"`), cut at zero
        (`"clamp"`) or kept (`"none"`). With `targets`, it is differentiated in those alone.
        Messages call the term by `name`, or by its number.
        """
        _guards.refuse_change(self._native, "add_energy")
        chosen = None if targets is None else _inputs.listed(targets, "targets")
        return Term(self._native.add_energy(attribute, str(projection), chosen, name))

    def function(self, inputs: Sequence[Array], attribute: Array = None) -> Function:
        """A compiled function of the values of the data attributes `inputs`.

        It gives the total energy, or else `attribute` at all instances. Other data, the connections
        and the terms are as they are now.
        """
        inputs = _inputs.listed(inputs, "inputs")
        _guards.watch(self._native)
        return _functions.function(self._native.function(inputs, attribute), inputs)

    def minimizer(
        self, targets: Sequence[Array], fixed: Sequence[Array] | None = None
    ) -> Minimizer:
        """The scene's energy as a function of these data attributes.

        `fixed` has, for each target, `None` or a boolean mask of the instances or the components
        whose step is zero.
        """
        return Minimizer(self._native, _inputs.listed(targets, "targets"), fixed)
