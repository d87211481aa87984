"""Running the user's function for a transform or a solver, which drops what it stores."""

from collections.abc import Callable
from typing import Any, TypeVar

from .. import _core
from .._core import TracedArray
from .._refusals import refusal
from .._types import Array, Func
from . import assumptions, conversions, failures
from .journal import Frame, Location
from .outside import Slot
from .state import Diverged, Purpose, Trace, current, thread
from .templates import Joiner, build, number_of, slots

T = TypeVar("T")


def tied(value: Array, token: Array) -> Array:
    """`value`, which cannot be computed without the checks and effects before `token`."""
    if not isinstance(token, TracedArray):
        return value
    # The range of an integer would decide this comparison, which would then not need the token.
    return _core.require(value, _core.astype(token, float) >= 0)


def never_returns() -> Exception:
    return refusal(
        "this function raises an exception on every path, and so has no result to transform."
    )


def differentiated(transform: Callable[[Func], T], args: list[Array], func: Func) -> T:
    """`transform(body)`, where the transform traces `body` on tracers for `args`.

    The checks and the effects of `func` are made once, even if the derivative needs no value.
    """
    trace, sides = current(), []
    values = assumptions.peek_all(args) if trace.lessons.assumed and not trace.effects else None

    def body(leaves: list[Array]) -> Any:
        frame = trace.frame("derivative", _core.Region.current())
        for leaf, value in zip(leaves, values or (), strict=False):
            assumptions.give(trace, leaf, value)
        with trace.running(frame):
            try:
                result = func(leaves)
            except Diverged:
                raise never_returns() from None
        for chain in (trace.token, trace.condition):
            if isinstance(end := frame.after.get(chain.key), TracedArray):
                side = frame.region.close([((), end.dtype, False, False)], [end])
                sides.append((chain, side, [leaf.dtype for leaf in leaves]))
        return result

    found = transform(body)
    for chain, side, dtypes in sides:
        trace.store(chain, side.call([*map(_core.astype, args, dtypes)])[0][()])
    return found


def _name(trace: Trace, location: Location) -> str:
    if isinstance(location, Slot):
        return location.ref.name
    ref = trace.outside.refs.get(id(location.owner))
    name = getattr(location, "name", None)
    return ".".join(filter(None, [ref.name if ref else None, name])) or "a variable outside it"


def check_stateless(
    trace: Trace, frame: Frame, run: Callable[[], list[Array]], what: str, ignored: Any = ()
) -> None:
    """Refuses a model whose results depend on what it stores, since the stores are dropped.

    The model is traced again, with an unknown in place of each thing that it has changed.
    """
    locations = [x for x in frame.changed() if x.key != trace.token.key and x.key not in ignored]
    bases = frame.region.written()
    if not locations and not bases:
        return
    joiner, probe, names = Joiner(trace, [frame]), trace.frame(frame.kind), []
    for tag in ("ordered", "stream"):
        if (tag, frame) in trace.memo:
            trace.memo[tag, probe] = trace.memo[tag, frame]
    with frame.region:
        ends = [joiner.absorb(joiner.absorb(None, x.get()), frame.final(x)) for x in locations]
        kept = [_unchanged(frame, base) for base in bases]
    with probe.region, trace.running(probe):
        for location, template in zip(locations, ends, strict=True):
            leaves = [probe.region.input(slot) for slot in slots(template)]
            names += [_name(trace, location)] * len(leaves)
            trace.store(location, build(template, iter(leaves), [], trace))
        for base, same in zip(bases, kept, strict=True):
            unknown = probe.region.input((base.shape, base.dtype, False, False))
            _core.restore(base, unknown if same is None else _core.select(same, base, unknown))
            borrowed = trace.outside.arrays.get(_core.storage_key(base))
            names.append(borrowed.ref.name if borrowed else "an array outside it")
        results = [_core.as_traced(each) for each in failures.deferring(run)]
        body = probe.region.close([(x.shape, x.dtype, False, False) for x in results], results)
    for name, is_read in zip(names, body.reads(len(results)), strict=True):
        if is_read:
            raise refusal(
                f"the result depends on `{name}`, which the function also changes. Under {what}"
                " it is not called once and in order, so that has no meaning.\n"
                "Make it a part of the state or of the arguments, or use a loop."
            )


def _unchanged(frame: Frame, base: TracedArray) -> Any:
    """Which elements of a small array a frame has left as they were."""
    if _core.is_buffer(base) or _core.is_stale(base):
        return None
    now = _core.copy(base)
    with current().frames[-1].region:
        before = _core.copy(base)
    return [_core.is_same(now[k], before[k]) for k in range(base.size)]


def modelled(run: Callable[[], Any], what: str = "a solver") -> Any:
    """`run()` as the model of a solver. It has no effect on anything but its result."""
    if thread.trace is None:
        from .tracing import traced

        purpose = Purpose(is_constant=True, is_careful=True)
        return traced(lambda trace: modelled(run, what), purpose, region=_core.Region.current())
    trace = current()
    frame = trace.frame("solver")

    def plain() -> Any:
        trace.token.set(0)
        return conversions.plain(run(), keeps_lists=True)

    def numbers() -> list[Array]:
        return [x for x in _core.flatten(plain())[0] if isinstance(x, TracedArray)]

    with frame.region, trace.running(frame), trace.unrolling():
        try:
            leaves, structure = _core.flatten(plain())
        except Diverged:
            raise never_returns() from None
        leaves = [*map(conversions.plain, leaves)]
        forms = {k: form for k, leaf in enumerate(leaves) if (form := number_of(leaf))}
        is_checked = isinstance(trace.token.get(), TracedArray)
        forms = {
            k: form for k, form in forms.items() if is_checked or isinstance(leaves[k], TracedArray)
        }
        layout = [(*form.slot[:3], False) for form in forms.values()]
        body = frame.region.close(layout, [tied(leaves[k], trace.token.get()) for k in forms])
    with trace.unrolling():
        check_stateless(trace, frame, numbers, what)
    for (k, form), result in zip(forms.items(), body.call([]), strict=True):
        leaves[k] = form.formed(result)
    return structure.unflatten(leaves)
