"""One whole trace of a function, and the lessons that make it begin again."""

import contextlib
import dataclasses
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from .. import _core
from .._complex.pair import is_complex, lifted, refuse_in
from .._conversion import is_numbers, numbers
from .._core import TracedArray
from .._parameters import Args, Kwargs, Parameters
from .._refusals import boundary, located, refusal
from .._struct import is_struct
from .._types import Array, Func, Tree
from ..error import Error, TraceError
from . import (
    assumptions,
    calls,
    checkpoints,
    conversions,
    failures,
    fallback,
    objects,
    writes,
)
from .callbacks import take_callbacks
from .exports import Exporter
from .journal import CONTAINERS
from .outside import Outside, Ref
from .state import Assumed, Diverged, Lessons, Purpose, Retrace, Trace, thread
from .templates import Number, number_of

T = TypeVar("T")

# Loops that could not be kept are unrolled if that takes up to this many operations.
MAX_UNROLLED = 5_000_000
# A trace that has met Python's limit on recursion begins again with this limit, one at a time.
MAX_FRAMES, _DEEP = 6000, threading.RLock()


def _learn(trace: Trace, error: TraceError) -> bool:
    """Finds a way round a refusal: inputs that can be constants, or loops that can be unrolled."""
    lessons, pinnable = trace.lessons, trace.outside.pinnable
    for labels, is_discrete in getattr(error, "causes", ()):
        found = [pinnable.get(label) for label in labels]
        refs = [each[0] for each in found if each and (is_discrete or not each[1])]
        if refs and len(refs) == len(found):
            lessons.pinned.update(ref.path for ref in refs)
            return True
    if 0 < trace.spared <= MAX_UNROLLED and not lessons.unrolls:
        lessons.unrolls = True
        return True
    hidden = {ref.path for ref, _ in trace.outside.inputs} - lessons.pinned
    lessons.pinned |= hidden
    return bool(hidden)


def _may_assume_more(trace: Trace, error: TraceError) -> bool:
    """Whether a trace for the values of this call might get past a refusal."""
    # Without source every `if` would be assumed, where defining the function anew gives one trace.
    has_more = trace.purpose.has_call and trace.lessons.assumed < Assumed.PATHS
    return has_more and "no source" not in str(error)


@contextlib.contextmanager
def _deeper() -> Iterator[None]:
    """Makes room for a recursion, each level of which takes several frames once it is rewritten."""
    with _DEEP:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, MAX_FRAMES))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


def traced(
    run: Callable[[Trace], T],
    purpose: Purpose,
    lessons: Lessons | None = None,
    region: _core.Region | None = None,
) -> T:
    """`run(trace)` in a new trace, as often as it takes."""
    lessons, outer, site = lessons or Lessons(), thread.trace, _core.enter_site(0)
    before, assumed = (frozenset(lessons.pinned), lessons.unrolls), lessons.assumed
    is_deep = False
    try:
        while True:
            trace = thread.trace = Trace(own := region or _core.Region(), purpose, lessons)
            trace.outside = Outside(trace)
            try:
                with boundary(), own, _deeper() if is_deep else contextlib.nullcontext():
                    result = run(trace)
                    if trace.has_unexplained and trace.effects and not purpose.is_careful:
                        # Effects cannot be made twice, so the call cannot be tried again.
                        raise Retrace(dataclasses.replace(purpose, is_careful=True))
                    is_once = trace.effects or purpose.is_constant or purpose.is_snapshot
                    if trace.may_outgrow and is_once:
                        raise Retrace(dataclasses.replace(purpose, room=2**20, is_last=True))
                    return result
            except RecursionError:
                if is_deep:
                    raise
                is_deep = True
            except Retrace as again:
                purpose = again.purpose or purpose
            except TraceError as error:
                if _learn(trace, error):
                    continue
                # Nothing has helped, so none of it is kept.
                lessons.pinned, lessons.unrolls = {*before[0]}, before[1]
                if _may_assume_more(trace, error):
                    lessons.obstacle = lessons.obstacle if lessons.assumed else str(error)
                    lessons.assumed, lessons.split = Assumed(lessons.assumed + 1), set()
                    continue
                lessons.assumed = assumed
                if (found := fallback.explained(trace, error)) is not error:
                    raise found from None
                raise
    finally:
        thread.trace = outer
        _core.enter_site(site)


def opened(node: Tree) -> tuple[list[Tree], _core.TreeDef]:
    """A node's parts, in the order of their leaves, and what puts them together."""
    visits = iter([False])
    return _core.flatten(node, lambda _: next(visits, True))


class Arguments:
    """What stands for the arguments of a call. Their numbers are the program's first inputs."""

    def __init__(self, trace: Trace, parameters: Parameters, args: Args, kwargs: Kwargs) -> None:
        self.trace, self.outside = trace, trace.outside
        given, merge = parameters.partition(args, kwargs)
        self.examples = [x for x in _core.flatten([*given.values()])[0] if is_numbers(x)]
        self.inputs = [*map(self.input, self.examples)]
        # The name of each input, and the copies of the dicts, each after those inside it.
        self.names: list[str] = []
        self.dicts: list[Any] = []
        rest, shown = iter(self.inputs), {}
        placed: list[tuple[Any, Any]] = [*enumerate(args), *kwargs.items()]
        for place, value in placed:
            name = place if isinstance(place, str) else parameters.name(place)
            ref = Ref("argument", place, name, is_static=place not in given)
            shown[place] = (
                self.tree(value, ref, name, rest)
                if place in given
                else self.outside.present(value, ref)
            )
        self.args, self.kwargs = merge(shown)

    def input(self, value: Any) -> Array:
        form = number_of(value)
        if form is None or isinstance(value, TracedArray):
            x = value if form else numbers(value)
            # This refuses a type that cannot be traced.
            dtype = x.dtype if form else _core.as_traced(np.empty(0, x.dtype)).dtype
            form = Number(
                x.shape, dtype, bool(form and form.is_weak), bool(form and form.is_scalar)
            )
        tracer = self.outside.region.input(form.slot)
        if self.trace.lessons.assumed:
            assumptions.give(self.trace, tracer, numbers(value))
        return form.formed(tracer)

    def is_size(self, value: Any, ref: Ref) -> bool:
        firsts = self.trace.lessons.sizes.get(ref.path)
        if firsts is None or not isinstance(value, int | np.integer):
            return False
        return bool(firsts.setdefault((*(x.shape for x in self.inputs),), value) == value)

    def leaf(self, value: Any, ref: Ref, name: str, tracer: TracedArray) -> Any:
        outside, purpose = self.outside, self.trace.purpose
        self.names.append(ref.name)
        if tracer._is_scalar and not purpose.is_snapshot and not isinstance(value, TracedArray):
            if ref.path in self.trace.lessons.pinned or self.is_size(value, ref):
                outside.guard(ref, "equal" if type(value) in (bool, int, float) else "bytes", value)
                return value
            name = f"{name}#{len(outside.pinnable)}"
            outside.pinnable[name] = ref, tracer.dtype.kind == "f"
        _core.label(tracer, name)
        if type(value) is not np.ndarray:
            return (
                tracer
                if tracer._is_scalar or isinstance(value, TracedArray)
                else _core.broadcast_to(tracer, tracer.shape)
            )
        # An example stands for any array, even if another argument or a global holds this one.
        if purpose.is_snapshot:
            value = value.copy("K")
        if outside.met_before(value, ref):
            return outside.met[id(value)][2]
        view = outside.view(value, ref) if ref.path in self.trace.lessons.views else None
        return outside.borrow(value, ref, tracer) if view is None else view

    def tree(self, value: Tree, ref: Ref, name: str, rest: Iterator[Array]) -> Tree:
        parts, structure = opened(value)
        if len(parts) == 1 and parts[0] is value:
            return (
                self.leaf(value, ref, name, next(rest))
                if is_numbers(value)
                else self.outside.present(value, ref)
            )
        keys = sorted(value) if type(value) is dict else range(len(parts))
        names = (
            [x.name for x in dataclasses.fields(value) if not x.metadata.get("static")]
            if is_struct(value)
            else []
        )
        labels = (
            [f"{ref.name}.{x}" for x in names]
            if len(names) == len(parts)
            else [f"{ref.name}[{x!r}]" for x in keys]
        )
        made = structure.unflatten(
            self.tree(x, ref.child("child", k, labels[k]), name, rest) for k, x in enumerate(parts)
        )
        self.dicts += [made] * (type(made) is dict)
        if not (isinstance(made, CONTAINERS) or objects.is_plain(made)):
            return made
        if self.trace.purpose.is_snapshot:
            value = made
        elif self.outside.met_before(value, ref):
            return self.outside.met[id(value)][2]
        self.trace.births[id(made)] = made, -1
        return self.outside.track(self.outside.remember(value, ref, made), ref)


def outcome(
    trace: Trace, func: Func, arguments: Arguments, never: Any = None
) -> tuple[Any, list[writes.Write]]:
    """The function's result, or `never` if it raises on every path, and what it stores."""
    try:
        result = calls.invoke(func, *arguments.args, **arguments.kwargs)
    except Diverged:
        return never, []
    except Exception as error:
        # What came before an exception must still happen at each call.
        is_first = not isinstance(trace.token.get(), TracedArray) and not writes.pending(trace)
        if isinstance(error, Error) or (ours := failures.is_ours(error)) is error:
            raise
        if ours:
            raise ours from error
        if is_first or trace.purpose.is_snapshot:
            raise
        failures.record(error)
        return never, []
    for place in map(_core.place_of, trace.unfinished):
        what = "a generator with a `finally` or a `with` is left unfinished."
        raise TraceError(located(f"{what}\nCall its close().", place and place[:2]))
    stored = writes.pending(trace)
    writes.learn(trace, stored)
    for array, version, ref in trace.memo.get("logged", ()):
        if (
            trace.frames[0].region.owns(array)
            and _core.version(array) != version
            and version[0] == _core.storage_key(array)
        ):
            raise refusal(
                f"an array is written after it was appended to `{ref.name}`.\nAppend a copy."
            )
    return result, stored


def closed(
    trace: Trace, leaves: list[Array], structure: _core.TreeDef, are_arrays: list[bool]
) -> _core.Program:
    """The program with these results, and then the token, which is computed and dropped."""
    token = trace.token.get()
    leaves = [*map(_core.as_traced, leaves + [token] * isinstance(token, TracedArray))]
    layout = [(x.shape, x.dtype, _core.is_weak(x), False) for x in leaves]
    return _core.Program.of_body(
        trace.frames[0].region.close(layout, leaves), structure, are_arrays
    )


def _tree_of(result: Tree) -> tuple[list[Array], _core.TreeDef] | None:
    try:
        leaves, structure = _core.flatten(result)
    except TypeError:
        return None
    return (
        (leaves, structure)
        if all(isinstance(x, TracedArray | np.ndarray) or number_of(x) for x in leaves)
        else None
    )


def specialised(
    trace: Trace, func: Func, parameters: Parameters, args: Args, kwargs: Kwargs
) -> _core.Specialisation:
    result, stored = outcome(trace, func, Arguments(trace, parameters, args, kwargs))
    outside, exporter = trace.outside, Exporter(trace)
    if trace.purpose.destination:
        refuse_state(trace, stored)

    if trace.purpose.is_careful and (stored or trace.stores):
        checkpoints.learn(trace)
    is_final = trace.purpose.is_careful or trace.purpose.is_snapshot
    may_lose_stores = (
        bool(stored) and not is_final and (trace.calls_python or any(failures.classes(0)))
    )
    trace.has_unexplained |= may_lose_stores
    store = writes.stores(exporter, stored)
    exporter.is_result = True
    build = exporter.export(result)
    exporter.finish()
    is_plain = (exporter.is_tree or trace.purpose.destination) and not stored and not trace.effects
    tree, plan = _tree_of(result) if is_plain else None, None
    if tree:
        leaves = [*map(_core.as_traced, tree[0])]
        program = closed(trace, leaves, tree[1], [not leaf._is_scalar for leaf in leaves])
    else:
        leaves = exporter.leaves
        program = closed(trace, leaves, _core.flatten([0] * len(leaves))[1], [True] * len(leaves))
        plan = writes.Plan(store, build, trace.effects > 0, may_lose_stores)
    apart, kept = [*writes.apart(trace, stored)], None
    if trace.purpose.is_snapshot:
        needed = [*exporter.refs, *outside.used, *(ref for ref, _ in outside.inputs)]
        kept = {each for ref in needed for each in ref.lineage()}
        apart = [pair for pair in apart if all(outside.guards[k][0].is_argument for k in pair)]
    # What is lowered may be called by other functions, which then share its IR.
    callbacks = None if trace.purpose.is_snapshot else take_callbacks(trace)
    guards = outside.described(kept)
    return _core.Specialisation(program, guards, apart, _condition(trace), plan, callbacks)


def _condition(trace: Trace) -> _core.Program | None:
    """The program that fails unless a call has the values that the trace has assumed."""
    if not isinstance(end := trace.condition.get(), TracedArray):
        return None
    body = trace.frames[0].region.close([((), end.dtype, False, False)], [end])
    return _core.Program.of_body(body, _core.flatten([])[1], [])


def refuse_state(trace: Trace, stored: list[writes.Write]) -> None:
    """Only the arrays among a function's arguments can be written where there is no Python."""
    assert trace.purpose.destination
    place, error = trace.purpose.destination
    for write in stored:
        is_leaf = all(each.read in ("argument", "child") for each in write.ref.lineage())
        if write.kind != "array" or not is_leaf or write.ref.is_static:
            raise error(
                f"the function changes `{write.ref.name}`, and such state cannot be {place}.\n"
                "Take it as an argument, and return its new value."
            )


def numbers_in(result: Tree, what: str, advice: str = "") -> tuple[list[Any], _core.TreeDef]:
    """Flattens a tree whose leaves must all be numbers."""
    if thread.trace:
        result = conversions.plain(result, keeps_lists=True)
    leaves, structure = _core.flatten(result)
    if thread.trace and not all(type(leaf) is TracedArray for leaf in leaves):
        plain = (lifted(x) if is_complex(x) else conversions.plain(x, True) for x in leaves)
        leaves, structure = _core.flatten(structure.unflatten(plain))
    for leaf in leaves:
        if not is_numbers(leaf):
            if dataclasses.is_dataclass(leaf):
                advice = f"Decorate {type(leaf).__name__} with @ab.struct. {advice}"
            if is_complex(leaf):
                raise refusal(f"{what} must be real, but is complex.\nTake its .real and .imag.")
            kind = conversions.python_type(leaf).__name__
            raise refusal(f"{what} holds a {kind}, which is not an array.\n{advice}")
    return leaves, structure


def reals_in(result: Tree, what: str) -> tuple[list[Any], _core.TreeDef]:
    """As `numbers_in`, where a complex number has no meaning."""
    leaves, structure = numbers_in(result, what)
    refuse_in(structure, what)
    return leaves, structure
