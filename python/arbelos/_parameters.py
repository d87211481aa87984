"""A function's parameters, and which of them are static."""

import dataclasses
import inspect
import operator
from collections.abc import Callable
from inspect import Parameter, Signature
from itertools import takewhile
from typing import Any

from ._types import Func, Names, Numbers

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_ANYTHING = inspect.signature(lambda *args, **kwargs: None)


@dataclasses.dataclass(frozen=True)
class Parameters:
    signature: Signature
    static_positions: frozenset[int] = frozenset()
    static_keywords: frozenset[str] = frozenset()
    # Whether the first parameter is the `self` of a method.
    has_receiver: bool = False
    # Where the function runs, and so its transforms too.
    device: str = "cpu"

    @staticmethod
    def of(func: Func, argnums: Numbers = None, argnames: Names = None) -> "Parameters":
        """The parameters of `func`. What is static in a compiled function stays so."""
        if not callable(func):
            raise TypeError(f"expected a function, not {type(func).__name__}")
        base = getattr(func, "_parameters", None)
        if not isinstance(base, Parameters) or inspect.ismethod(func):
            try:
                signature = inspect.signature(func)
            except ValueError:
                signature = _ANYTHING
            base = Parameters(
                signature, has_receiver=[*signature.parameters][:1] in (["self"], ["cls"])
            )
        names = {argnames} if isinstance(argnames, str) else set(argnames or ())
        if not base.has(Parameter.VAR_KEYWORD):
            for name in names - base.signature.parameters.keys():
                raise ValueError(
                    f"static_argnames has {name!r}, but the parameters are {base.names}"
                )
        positions = set(base.positions("static_argnums", argnums))
        positions |= {k for k, each in enumerate(base.positional) if each.name in names}
        names |= {each.name for k, each in enumerate(base.positional) if k in positions}
        return dataclasses.replace(
            base,
            static_positions=base.static_positions | positions,
            static_keywords=base.static_keywords | names,
        )

    @property
    def names(self) -> list[str]:
        return [*self.signature.parameters]

    @property
    def positional(self) -> list[Parameter]:
        return [each for each in self.signature.parameters.values() if each.kind in _POSITIONAL]

    @property
    def keywords(self) -> list[str | None]:
        """For each position, the keyword that can fill it."""
        return [p.name if p.kind == p.POSITIONAL_OR_KEYWORD else None for p in self.positional]

    def has(self, kind: object) -> bool:
        return any(each.kind == kind for each in self.signature.parameters.values())

    def positions(self, what: str, argnums: Numbers) -> list[int]:
        """Checks argument numbers, and counts the negative ones from the start."""
        if argnums is None:
            return []
        given = argnums if isinstance(argnums, tuple | list | range | set) else [argnums]
        count, positions = len(self.positional), []
        for number in map(operator.index, given):  # type: ignore[arg-type]
            if number < -count or (number >= count and not self.has(Parameter.VAR_POSITIONAL)):
                raise ValueError(f"{what} has {number}, but the parameters are {self.names}")
            positions.append(number + count if number < 0 else number)
        return positions

    def name(self, position: int) -> str:
        positional = self.positional
        if position < len(positional):
            return positional[position].name
        return self._unused(f"arg{position}")

    def _unused(self, name: str) -> str:
        while name in self.signature.parameters:
            name += "_"
        return name

    def bound(self) -> "Parameters":
        """These parameters once the first is given."""
        rest = [*self.signature.parameters.values()][bool(self.positional) :]
        positions = frozenset(k - 1 for k in self.static_positions if k > 0)
        return Parameters(Signature(rest), positions, self.static_keywords, device=self.device)

    def inserted(self, position: int, name: str) -> "Parameters":
        """These parameters with one more, which is not static."""
        all_, name = [*self.signature.parameters.values()], self._unused(name)
        if position <= len(self.positional):
            before = [each.replace(default=Parameter.empty) for each in all_[:position]]
            all_ = [*before, Parameter(name, before[-1].kind), *all_[position:]]
        positions = frozenset(k + (k >= position) for k in self.static_positions)
        return dataclasses.replace(self, signature=Signature(all_), static_positions=positions)

    def normalised(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """The same call with keywords moved to their positions, as the dispatcher has it."""
        kwargs = dict(kwargs)
        for keyword in takewhile(kwargs.__contains__, self.keywords[len(args) :] if kwargs else ()):
            args = (*args, kwargs.pop(str(keyword)))
        return args, kwargs

    def partition(
        self, args: Args, kwargs: Kwargs
    ) -> tuple[dict[int | str, Any], Callable[[dict[int | str, Any]], tuple[Args, Kwargs]]]:
        """The arguments that are not static, and the function that puts others in their place."""
        fixed = self.static_positions | self.static_keywords
        given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])

        def merge(changed: dict[int | str, Any]) -> tuple[Args, Kwargs]:
            merged = given | changed
            return tuple(merged[k] for k in range(len(args))), {k: merged[k] for k in kwargs}

        return {place: arg for place, arg in given.items() if place not in fixed}, merge
