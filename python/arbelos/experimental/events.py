"""The schedule of tasks that run at several rates."""

import dataclasses
import math
from collections.abc import Sequence

from .._types import Func

__all__ = ["EventScheduler", "PeriodicEvent"]


@dataclasses.dataclass(frozen=True)
class PeriodicEvent:
    """A task `update` that is due at `offset` plus each whole multiple of `period`."""

    name: str
    period: float
    update: Func
    offset: float = 0
    priority: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.period < math.inf:
            raise ValueError(f"the period of {self.name!r} must be positive and finite")


@dataclasses.dataclass(frozen=True)
class EventScheduler:
    """Orders periodic events. Times that differ by `eps`, or by rounding error, count as equal."""

    events: Sequence[PeriodicEvent]
    eps: float = 1e-10

    def next_events(self, time: float) -> tuple[float | None, list[PeriodicEvent]]:
        """The next time after `time` at which events are due, and those, highest priority first."""
        if not self.events:
            return None, []
        largest = max(abs(time) + abs(each.offset) + each.period for each in self.events)
        slack = max(self.eps, 2e-15 * largest)
        times = [
            each.offset + (math.floor((time + slack - each.offset) / each.period) + 1) * each.period
            for each in self.events
        ]
        first = min(times)
        due = [each for each, at in zip(self.events, times, strict=True) if at <= first + slack]
        return first, sorted(due, key=lambda each: -each.priority)
