"""Calls of SciPy that have a traced form in `arbelos._scipy`, and the objects that those make."""

import copy
import operator
from typing import Any

import numpy as np

from .. import _core
from .._complex.pair import is_complex
from .._core import TracedArray
from .._refusals import refusal
from .._types import Func
from ..error import TraceError
from . import calls, conversions, objects
from .exports import Builder, Exporter
from .state import current
from .values import Remote

_ROOT_FINDERS = {
    f"scipy.optimize.{name}" for name in "brentq brenth bisect ridder toms748 newton".split()
}


class Formed(Remote):
    """An object of SciPy's that a `Model` stands for. What the model lacks is a callback."""

    _is_value = True

    def __init__(self, model: Any) -> None:
        vars(self)["_model"] = model
        current().new(self)

    def _class(self) -> type:
        return self._model.original_class()  # type: ignore[no-any-return]

    def _opened(self) -> tuple[Any, list[Any]]:
        return (type(self._model), self._model.setting), [*self._model.arrays]

    @classmethod
    def _made(cls, setting: Any, parts: list[Any]) -> "Formed":
        return cls(setting[0]((*parts,), setting[1]))

    def error(self) -> Exception:
        return refusal(
            f"this {self._class().__name__} is made of traced numbers, and is not an array.\n"
            "Call it or its methods, pass it to SciPy, or return it."
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise refusal(f"a {self._class().__name__} of traced numbers cannot be changed.")

    def _held(self) -> Any:
        from .fallback import called, name_of

        return called(name_of(self._class()), copy.copy, (self,), {})

    def _by_model(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if name not in self._model.FORMED.split():
            return NotImplemented
        return _applied(getattr(self._model, name), args, kwargs)

    def _attribute(self, name: str) -> Any:
        if name not in self._model.FORMED.split():
            return self._held()._attribute(name)
        if not callable(found := getattr(self._model, name)):
            return found

        def method(*args: Any, **kwargs: Any) -> Any:
            found = self._by_model(name, args, kwargs)
            if found is NotImplemented:
                return self._held()._attribute(name)._call(*args, **kwargs)
            return found

        return method

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        found = self._by_model("__call__", *conversions.plain((args, kwargs)))
        return self._held()._call(*args, **kwargs) if found is NotImplemented else found

    def _operate(self, func: Func, a: Any, b: Any) -> Any:
        name = func.__name__.strip("_").removeprefix("i")
        own, other = (name, b) if a is self else ("r" + name, a)
        found = self._by_model(f"__{own}__", [other], {})
        return self._held()._operate(func, a, b) if found is NotImplemented else found

    def __getitem__(self, key: Any) -> Any:
        is_formed = "__getitem__" in self._model.FORMED.split()
        found = self._model[key] if is_formed else NotImplemented
        return self._held()[key] if found is NotImplemented else Formed(found)

    def __len__(self) -> int:
        return len(self._model)

    def _parts(self) -> tuple[Any, ...]:
        return tuple(self[k] for k in range(len(self)))

    def _operand(self, exporter: Exporter) -> Builder:
        (cls, setting), arrays = self._opened()
        parts = [exporter.leaf(_core.copy(each)) for each in arrays]
        exporter.is_tree = False
        return lambda run: cls((*(part(run) for part in parts),), setting).original()

    _exported = _operand


def is_rotation(value: Any) -> bool:
    return type(value).__name__ == "Rotation" and objects.package_of(type(value)) == "scipy"


def on_rotation(func: Func, rotation: Any, other: Any) -> Any:
    """A traced power of a rotation that is known, or its item at a traced index."""
    from .._scipy.rotation import model_of

    formed = Formed(model_of(rotation))
    return formed[other] if func is operator.getitem else formed._operate(func, formed, other)


def _modelled(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_modelled, value))
    return value._model if isinstance(value, Formed) else value


def _is_data(value: Any, takes_complex: bool) -> bool:
    """Whether this is only options, and plain arrays and numbers of dtypes that can be traced."""

    def is_usual(x: Any) -> bool:
        is_plain = type(x) in (bool, int, float, np.ndarray) or isinstance(x, np.generic)
        if is_plain and objects.is_supported(np.asarray(x).dtype):
            return True
        is_taken = isinstance(x, TracedArray | Formed | str | None) or is_rotation(x)
        return is_taken or takes_complex and is_complex(x)

    return all(map(is_usual, conversions.leaves(value)))


def _applied(
    form: Func, args: Any, kwargs: dict[str, Any], owners: Any = (), takes_complex: bool = False
) -> Any:
    from .._scipy import Model, applied

    if not _is_data([*args, *kwargs.values()], takes_complex):
        return NotImplemented
    args, kwargs = [*owners, *map(_modelled, args)], {k: _modelled(x) for k, x in kwargs.items()}
    try:
        found = applied(form, args, kwargs)
    except TraceError:
        # An option is traced.
        return NotImplemented
    return Formed(found) if isinstance(found, Model) else found


def traced(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a call by its traced form, or else `NotImplemented`."""
    if not name.startswith("scipy."):
        return NotImplemented
    from .._scipy import FORMS, OF_COMPLEX, OF_OBJECTS

    if name in OF_OBJECTS and not isinstance(func, type):
        return _applied(OF_OBJECTS[name], args, kwargs, [getattr(func, "__self__", func)])
    if name not in FORMS:
        return NotImplemented
    return _applied(FORMS[name], args, kwargs, takes_complex=name in OF_COMPLEX)


def with_derivative(name: str, root: Any, fixed: Func, args: Any, kwargs: dict[str, Any]) -> Any:
    """The root that SciPy has found, with the derivatives of the implicit function.

    `fixed` finds it again, as a value that has no derivative.
    """
    is_needed = name in _ROOT_FINDERS and current().within("derivative", "solver")
    if not is_needed or not isinstance(root, TracedArray) or root.ndim:
        return root
    from .._solvers.roots import root as polished

    func: Any = args[0] if args else kwargs.get("f", kwargs.get("func"))
    extra = args[3] if len(args) > 3 else kwargs.get("args", ())
    extra = extra if isinstance(extra, tuple) else (extra,)
    start = fixed()
    try:
        near = polished(lambda x: calls.invoke(func, x, *extra), start)
    except TraceError:
        # The function itself has no derivative, which is an error only if one is asked for.
        return root
    return _core.with_weak(start + (near - _core.stop_gradient(near)), _core.is_weak(root))
