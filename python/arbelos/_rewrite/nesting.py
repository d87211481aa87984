"""A compiled function that is called while another is traced.

It is traced once and recorded as a call, for as long as what it read stays as it was. One that
stores to anything older than itself, or has effects, is traced in place at each call.
"""

import dataclasses
from collections.abc import Hashable
from typing import Any

from .. import _core
from .._conversion import is_numbers
from .._core import TracedArray
from .._parameters import Args, Kwargs, Parameters
from .._statics import freeze
from .._struct import is_struct
from .._types import Array, Func
from ..error import LimitError, TraceError
from . import calls
from .journal import Location
from .state import Diverged, Trace, current, fingerprint
from .templates import INTEGER, Aliases, Joiner, Number, Template, build, key_of, slots


@dataclasses.dataclass
class Callee:
    body: _core.Body
    result: Template
    aliases: Aliases
    has_checks: bool
    reads: dict[Hashable, tuple[Location, Any]]
    # Keeps the addresses in its key from being reused.
    kept: Any

    def is_current(self) -> bool:
        pairs = self.reads.values()
        try:
            return self.body.is_callable() and all(fingerprint(x.get()) == old for x, old in pairs)
        except TraceError:
            # It has read a value of a region that has ended.
            return False

    def call(self, trace: Trace, leaves: list[Array]) -> Any:
        for location, _ in self.reads.values():
            trace.read(location)
        results, holders = iter(self.body.call(leaves)), list[Any]()
        value = build(self.result, results, holders, trace)
        self.aliases.apply(trace, holders)
        if self.has_checks:
            trace.store(trace.token, _core.astype(next(results), int) + trace.token.get())
        return value


def _traced(trace: Trace, forms: list[Number], run: Func, kept: Any) -> Callee | None:
    frame, effects = trace.frame("call"), trace.effects
    reads: dict[Hashable, tuple[Location, Any]] = {}
    trace.reads.append(reads)
    try:
        with frame.region, trace.running(frame):
            trace.token.set(0)
            inputs = [form.formed(frame.region.input(form.slot)) for form in forms]
            versions = [*map(_core.version, inputs)]
            value, token = run(inputs), trace.token.get()
            is_pure = versions == [*map(_core.version, inputs)] and not frame.region.written()
    except LimitError:
        raise
    except (Exception, Diverged):
        # Its arguments' own values may be all that it lacked.
        return None
    finally:
        trace.reads.pop()
    if not is_pure or trace.effects > effects or frame.after.keys() - {trace.token.key}:
        return None
    joiner, checks = Joiner(trace, [frame]), [token] * isinstance(token, TracedArray)
    with frame.region:
        template = joiner.absorb(None, value)
        parts, given = joiner.parts(template, value), {*map(key_of, inputs)}
        sources = (source for holder in parts.holders for source in holder)
        shared = (y for x in sources if isinstance(x, TracedArray) for y in [x, *_core.partners(x)])
        if given & {*map(key_of, shared)}:
            return None
        aliases = joiner.aliases(parts.holders, frame)
        body = frame.region.close(slots(template) + [INTEGER] * len(checks), parts.leaves + checks)
    return Callee(body, template, aliases, bool(checks), reads, kept)


def call(func: Func, parameters: Parameters, args: Args, kwargs: Kwargs, is_cached: bool) -> Any:
    trace = current()
    traced, merge = parameters.partition(args, kwargs)
    statics = merge(dict.fromkeys(traced))
    is_inline = ("inline", id(func)) in trace.memo or any(x.handlers for x in trace.attempts)
    if is_inline or trace.lessons.assumed or trace.unsettled and any(map(_is_unsettled, args)):
        return calls.invoke(func, *args, **kwargs)
    leaves, structure = _core.flatten([*traced.values()])
    leaves = [_core.as_traced(leaf) if is_numbers(leaf) else leaf for leaf in leaves]
    # An array that is given twice is one input.
    firsts = {id(leaf): leaf for leaf in leaves if isinstance(leaf, TracedArray)}
    mutable = [key for key, leaf in firsts.items() if not leaf._is_scalar]
    inputs = [x for x in leaves if isinstance(x, TracedArray) and x._is_scalar] + [
        firsts[key] for key in mutable
    ]
    forms = [Number(x.shape, x.dtype, _core.is_weak(x), x._is_scalar) for x in inputs]
    pattern = [
        mutable.index(id(x)) if id(x) in mutable else -1 if isinstance(x, TracedArray) else (id(x),)
        for x in leaves
    ]
    orders = [keys for cls, _, keys, _ in structure._nodes() if cls is dict]
    key = id(func), structure, *forms, *pattern, *orders, freeze(statics), trace.unrolls
    kept: list[Any] = [func, *(x for x in leaves if not isinstance(x, TracedArray))]

    copies: dict[int, Any] = {}

    def note(node: Any) -> bool:
        if is_struct(node):
            copies[id(node)] = node
        return False

    def run(given: list[Array]) -> Any:
        scalars, arrays = iter(given), given[len(given) - len(mutable) :]
        own = (
            x if isinstance(k, tuple) else next(scalars) if k < 0 else arrays[k]
            for x, k in zip(leaves, pattern, strict=True)
        )
        trees = structure.unflatten(own)
        _core.flatten(trees, note)
        args, kwargs = merge(dict(zip(traced, trees, strict=True)))
        return calls.invoke(func, *args, **kwargs)

    callee: Callee | None = trace.memo.get(key) if is_cached else None
    if callee is None or not callee.is_current():
        callee = _traced(trace, forms, run, kept)
        if callee is None:
            trace.memo["inline", id(func)] = func
            return calls.invoke(func, *args, **kwargs)
        # The fields of the structs that were made for this trace are its inputs, and end with it.
        callee.reads = {k: x for k, x in callee.reads.items() if id(x[0].owner) not in copies}
        if is_cached:
            trace.memo[key] = callee
    return callee.call(trace, inputs)


def _is_unsettled(value: Any) -> bool:
    return id(value) in current().unsettled
