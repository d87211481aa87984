"""Telling the user, once, that a function keeps being traced."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from . import _core
from ._parameters import Args, Kwargs, Parameters
from ._refusals import warn
from ._statics import freeze
from .error import RetraceWarning

# The trace at which the warning comes, and how many before it are compared.
PATIENCE, COMPARED = 32, 8

_ADVICE = {
    "value": "It is static, or decides a length. Use a few sizes, and mask with np.where.",
    "identity": "Make it once, and use it again.",
    "length": "Give it a fixed length, or do not read it where it is appended to.",
    "keys": "Give it all its keys from the start.",
    "structure or static fields": "Keep what changes in fields that are not static.",
    "shape or dtype": "Pad it to a few sizes, and mask with np.where.",
}

Traits = dict[tuple[str, str], Hashable]


def _traits(parameters: Parameters, args: Args, kwargs: Kwargs) -> Traits:
    """What each argument's part of the cache's key stands for."""
    traced, traits = parameters.partition(args, kwargs)[0], Traits()
    given: list[tuple[Any, Any]] = [*enumerate(args), *kwargs.items()]
    for place, value in given:
        name = place if isinstance(place, str) else parameters.name(place)
        if place in traced:
            leaves, traits[name, "structure or static fields"] = _core.flatten(value)
            forms = ((np.shape(x), str(getattr(x, "dtype", type(x)))) for x in leaves)
            traits[name, "shape or dtype"] = tuple(forms)
        else:
            traits[name, "value"] = freeze(value)
    return traits


class Retracing:
    def __init__(self) -> None:
        self.count = 0
        self.latest: list[Traits] = []

    def notice(
        self,
        name: str,
        call: tuple[Parameters, Args, Kwargs],
        guarded: Callable[[], Traits],
        obstacle: str,
    ) -> None:
        """Counts a trace. With an `obstacle`, it holds only for values like this call's."""
        self.count += 1
        if obstacle and self.count == PATIENCE:
            what = (
                f"{name} has been traced and compiled {PATIENCE} times, for each call's own values,"
            )
            return warn(f"{what} because {obstacle}", RetraceWarning)
        if not PATIENCE - COMPARED < self.count <= PATIENCE:
            return
        self.latest.append(_traits(*call) | guarded())
        if self.count < PATIENCE:
            return
        latest, self.latest = self.latest, []
        changes = {key: len({each.get(key) for each in latest}) for key in latest[-1]}
        if changes:
            argument, what = max(changes, key=changes.__getitem__)
            message = (
                f"{name} has been traced and compiled {PATIENCE} times, because the {what} of "
                f"{'its argument ' * (argument in call[0].names)}`{argument}` keeps changing.\n"
                f"{_ADVICE[what]}"
            )
            warn(message, RetraceWarning)
