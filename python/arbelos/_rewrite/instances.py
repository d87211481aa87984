"""The instances of a `vmap`. They run side by side, unless they have effects."""

from typing import Any

import numpy as np

from .. import _core
from .._core import TracedArray
from .._types import Array, Func
from .draws import NeedsKey, Stream, key_from
from .effects import NeedsOrder
from .isolation import check_stateless, never_returns
from .journal import Frame
from .state import Diverged, current


class _Map:
    def __init__(self, arrays: list[Array], body: Func) -> None:
        self.trace, self.arrays, self.body = current(), arrays, body
        # For each generator that the instances draw from, the key that it has given.
        self.keys: dict[int, Array] = {}
        self.frames: list[Frame] = []
        self.is_ordered = self.has_checks = False

    def instance(self, token: Array, rows: list[Array]) -> tuple[Array, list[Array]]:
        trace = self.trace
        frame = trace.frame("vmap", _core.Region.current())
        self.frames.append(frame)
        if self.is_ordered:
            trace.memo["ordered", frame] = True
        if self.keys:
            stream = trace.memo["stream", frame] = Stream(self.keys, rows.pop())
            trace.new(stream.counter.owner)
        given = [*map(_core.copy, rows)]
        with trace.running(frame):
            trace.token.set(token)
            try:
                results = self.body(rows)
            except Diverged:
                raise never_returns() from None
            token = trace.token.get()
        results = [_core.with_weak(_core.copy(each), False) for each in results]
        check_stateless(trace, frame, lambda: self.body([_core.copy(x)[()] for x in given]), "vmap")
        return token, results

    def side_by_side(self, rows: list[Array]) -> list[Array]:
        token, results = self.instance(0, rows)
        self.has_checks = isinstance(token, TracedArray)
        return results + [token] * self.has_checks

    def in_order(self, args: list[Array]) -> list[Array]:
        token, results = self.instance(args[0], args[1:])
        return [token, *results]

    def record(self) -> list[Array]:
        trace, arrays = self.trace, self.arrays
        arrays = arrays + [_core.arange(len(arrays[0]))] if self.keys else arrays
        if self.is_ordered:
            token, *results = _core.scan(
                [_core.astype(trace.token.get(), int)], arrays, None, self.in_order
            )
            trace.store(trace.token, token)
            return results
        results = _core.vmap(arrays, self.side_by_side)
        if self.has_checks:
            trace.store(trace.token, trace.token.get() + np.sum(results.pop()))
        return results


def mapped_over(arrays: list[Array], body: Func) -> list[Any]:
    """`body` on the rows of some arrays, with its results stacked."""
    found = _Map(arrays, body)
    while True:
        try:
            return found.record()
        except (NeedsKey, NeedsOrder) as need:
            if need.frame not in found.frames:
                raise
            if isinstance(need, NeedsOrder):
                found.is_ordered = True
                continue
            generator = need.generator
        found.keys[id(generator)] = key_from(generator)
