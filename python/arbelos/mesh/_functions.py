"""A scene's energy, its equilibrium and its time step as compiled functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._function import Function
from .._parameters import Parameters
from .._types import Array, Func
from ..error import ShapeDtypeError
from . import _inputs

# Takes the inputs, and gives their equilibrium in the scene as it then is.
_Maker = Callable[[list[Array]], _core.Equilibrium]


def _compiled(func: Func) -> Function:
    return Function(func, Parameters.of(func), func.__name__)


def _arrays(values: Any, what: str, targets: int) -> list[Array]:
    arrays = [*map(_core.as_traced, _inputs.listed(values, what))]
    if len(arrays) != targets:
        raise ShapeDtypeError(
            f"{what} needs one entry for each of the {targets} targets, not {len(arrays)}"
        )
    return arrays


def _whole_shape(attribute: Array) -> tuple[int, ...]:
    primitive = attribute.primitive
    return (*([] if primitive is None else [primitive.count]), *attribute.shape)


class _Code:
    """A scene's function, which pickles as array code and so needs no scene."""

    def __init__(self, record: Func, types: list[tuple[tuple[int, ...], Any]]) -> None:
        self.record, self.types = record, types

    def __reduce__(self) -> Any:
        def scene_function(*values: Array) -> Array:
            return self.record(values)

        examples = (np.zeros(*each) for each in self.types)
        return _unpickled, (_compiled(scene_function).lower(*examples), self.types)


def _unpickled(saved: Function, types: list[tuple[tuple[int, ...], Any]]) -> _Code:
    def record(values: Sequence[Array]) -> Array:
        if len(values) != len(types):
            raise ShapeDtypeError(
                f"the function takes the values of {len(types)} inputs, not {len(values)}"
            )
        pairs = zip(map(_core.as_traced, values), types, strict=True)
        return saved(*(value.astype(dtype, casting="safe") for value, (_, dtype) in pairs))

    return _Code(record, types)


def function(native: _core.SceneFunction, inputs: list[Array]) -> Function:
    code = _Code(native.record, [(_whole_shape(each), each.dtype) for each in inputs])

    def scene_function(*values: Array) -> Array:
        return code.record(values)

    return _compiled(scene_function)


def equilibrium(native: _core.Equilibrium) -> Function:
    def equilibrium(start: Sequence[Array], *values: Array) -> list[Array]:
        return native.record(_inputs.listed(start, "the start"), values)

    return _compiled(equilibrium)


def _inertial(scene: _core.Scene, target: Array, mass: Array) -> tuple[Array, Array]:
    """Data for the target's free flight, and the mass times its squared distance from there."""
    if not isinstance(mass, _core.TracedArray):
        mass = _inputs.floats(mass, "a mass")
        if mass.ndim:
            raise TypeError("a mass is an attribute, or one number for all instances of its target")
    if mass.shape not in ((), target.shape):
        raise ShapeDtypeError(
            f"a mass is a number for each instance, or has the shape {target.shape} of its target,"
            f" and not {mass.shape}"
        )
    primitive, shape = target.primitive, _whole_shape(target)
    flight = (scene if primitive is None else primitive).attribute("free flight", np.zeros(shape))
    return flight, np.sum(mass * (target - flight) ** 2)


def time_step(
    scene: _core.Scene, targets: list[Array], masses: list[Array], inputs: list[Array], make: _Maker
) -> Function:
    """Backward Euler's step is the equilibrium of the scene with an energy of inertia added."""
    count, given = len(targets), len(inputs)
    if len(masses) != count:
        raise ShapeDtypeError(
            f"masses needs one entry for each of the {count} targets, not {len(masses)}"
        )
    inertias = [_inertial(scene, *pair) for pair in zip(targets, masses, strict=True)]
    length, terms = scene.attribute("dt", np.ones(())), []
    try:
        for _, inertia in inertias:
            terms.append(scene.add_energy(inertia / (2 * length**2), "none", None, "inertia"))
        native = make([*inputs, length, *(flight for flight, _ in inertias)])
    finally:
        for term in terms:
            term.remove()

    def time_step(
        x: Sequence[Array], v: Sequence[Array], dt: Array, *values: Array
    ) -> tuple[list[Array], list[Array]]:
        if len(values) != given:
            raise ShapeDtypeError(
                f"the function takes the values of {given} inputs, not {len(values)}"
            )
        x, v, dt = _arrays(x, "x", count), _arrays(v, "v", count), _core.as_traced(dt)
        if dt.shape:
            raise ShapeDtypeError(f"dt is one number, and has not the shape {dt.shape}")
        for position, velocity in zip(x, v, strict=True):
            if position.shape != velocity.shape:
                raise ShapeDtypeError(
                    f"x has an entry of shape {position.shape}, but v one of {velocity.shape}"
                )
        flights = [position + dt * velocity for position, velocity in zip(x, v, strict=True)]
        after = native.record(x, [*values, dt, *flights])
        return after, [(new - old) / dt for new, old in zip(after, x, strict=True)]

    return _compiled(time_step)
