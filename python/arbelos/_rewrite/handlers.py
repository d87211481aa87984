"""`try` and `with` around steps that fail for some arguments only.

A program cannot unwind, so each way through such a statement becomes an arm of a branch. The
statement is traced up to the first condition on which a handled exception depends, and is then
traced again for each answer. There the exception is raised or not, and Python's own `try` takes it.
"""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from .. import _core
from .._refusals import Unexplained, needs_value, refusal
from .._types import Array, Func
from ..error import TraceError
from . import assumptions, branches, failures, writes
from .flow import Flow
from .state import ISOLATING, Assumed, Diverged, Retrace, current
from .templates import BOOLEAN, INTEGER

# One statement is split on up to this many conditions.
MAX_FORKS = 48


@dataclasses.dataclass(eq=False)
class Attempt:
    """One trace of a statement. Its *points* are the traced conditions outside inner frames."""

    site: int
    # The answers for some points, by their numbers. `None` if the statement is not being split.
    answers: dict[int, bool] | None
    depth: int
    # What the handlers take, while the block that they cover is running.
    handlers: Callable[[], tuple[Any, ...]] | None = None
    points: int = 0
    is_paused: bool = False
    # What steps can raise whose causes have been ruled out.
    excused: Counter[type] = dataclasses.field(default_factory=Counter)

    def handles(self, cls: type) -> bool:
        return self.handlers is not None and _is_among(cls, self.handlers())


class Fork(BaseException):
    def __init__(self, attempt: Attempt, point: int, condition: Array) -> None:
        self.attempt, self.point, self.condition = attempt, point, condition


def _is_among(cls: type, handlers: tuple[Any, ...]) -> bool:
    handled = tuple(BaseException if each is None else each for each in handlers)
    return issubclass(cls, handled) and cls is not Unexplained


def is_handled(cls: type) -> bool:
    return cls is not TraceError and any(each.handles(cls) for each in current().attempts)


def handled() -> tuple[Any, ...]:
    """The classes that the handlers around this point take."""
    found = (x for each in current().attempts if each.handlers for x in each.handlers())
    return tuple(BaseException if each is None else each for each in found)


def is_observed(cls: type) -> bool:
    """Whether it matters at which step an exception is raised, and so it is tested for there."""
    trace = current()
    return bool(trace.attempts and is_handled(cls)) or trace.purpose.is_careful and _has_stores()


def _has_stores() -> bool:
    trace = current()
    return not trace.within(*ISOLATING) and bool(writes.pending(trace))


def _splitting() -> list[Attempt]:
    """The attempts for which a condition here is a point, the innermost first."""
    trace = current()
    found = (x for x in reversed(trace.attempts) if x.answers is not None and not x.is_paused)
    return [each for each in found if each.handlers and each.depth == len(trace.frames)]


def decided(condition: Array, known: Callable[[bool], Any], traced: Callable[[], Any]) -> Any:
    """`known(answer)` if a statement has been split on this condition, and else `traced()`."""
    if type(condition := assumptions.followed(condition)) is bool:
        return known(condition)
    points = [(each, each.points) for each in _splitting()]
    for each, _ in points:
        each.points += 1
    for k, (each, point) in enumerate(points):
        if each.answers and point in each.answers:
            # The inner statements were split with this branch whole, and so count nothing in it.
            for inner, _ in points[:k]:
                inner.is_paused = True
            try:
                return known(each.answers[point])
            finally:
                for inner, _ in points[:k]:
                    inner.is_paused = False
    mark = _core.mark()

    def fork() -> None:
        classes = {*failures.classes(mark)}
        for each, point in points:
            if any(map(each.handles, classes)):
                raise Fork(each, point, condition)

    try:
        result = traced()
    except Diverged:
        fork()
        raise
    fork()
    return result


def excusing(step: Callable[[], Any]) -> Any:
    """A step whose own failures a `try` need not handle."""
    mark, result = _core.mark(), step()
    for each in _splitting():
        each.excused.update(failures.classes(mark))
    return result


def forestalled(holds: Array, error: Exception, step: Callable[[], Any]) -> Any:
    """A step that raises an error like this one unless `holds`, with that test made before it."""
    failures.check(holds, error)
    return excusing(step)


@contextlib.contextmanager
def catching(site: int | None, handlers: Callable[[], tuple[Any, ...]]) -> Iterator[None]:
    """Surrounds the block that handlers cover. `None` among those stands for all exceptions."""
    trace, mark = current(), _core.mark()
    attempt = trace.attempts[-1] if site else Attempt(0, {}, 0)

    def check() -> None:
        for cls in Counter(failures.classes(mark)) - attempt.excused:
            if not _is_among(cls, handlers()):
                continue
            if attempt.answers is None:
                trace.lessons.split.add(attempt.site)
                raise Retrace
            raise refusal(
                f"a step in this `try` or `with` can raise {cls.__name__} when the program runs,"
                " from a loop, an index or a solver, where it cannot be handled.\n"
                "Test for the cause with `if` before that step."
            )

    attempt.handlers = handlers
    try:
        yield
    except (Exception, Diverged) as error:
        if not isinstance(error, TraceError):
            check()
        raise
    else:
        check()
    finally:
        attempt.handlers = None


def _attempted(site: int, answers: dict[int, bool] | None, block: Func) -> None:
    trace = current()
    trace.attempts.append(Attempt(site, answers, len(trace.frames)))
    try:
        with trace.unrolling() if answers is not None else contextlib.nullcontext():
            block()
    finally:
        trace.attempts.pop()


def _next_fork(flow: Flow, site: int, answers: dict[int, bool], block: Func) -> Any:
    """The first point that has no answer and needs one, with its condition."""
    trace = current()
    frame, depth = trace.frame("branch"), len(trace.frames) + 1
    with frame.region, trace.running(frame, flow.cells(block)):
        trace.token.set(frame.region.input(INTEGER))
        try:
            with contextlib.suppress(Diverged):
                failures.deferring(lambda: _attempted(site, answers, block))
            return None
        except Fork as fork:
            if (fork.attempt.site, fork.attempt.depth) != (site, depth):
                raise
            point, body = fork.point, frame.region.close([BOOLEAN], [fork.condition])
    if body.reads(1)[0]:
        raise refusal(
            "an exception in this `try` depends on a draw or a callback that is made in it.\n"
            "Move that before the `try`."
        )
    return point, body.call([0])[0][()]


def protected(flow: Flow, site: int, block: Func) -> None:
    """Runs a `try` or a `with` statement."""
    if site not in current().lessons.split:
        return _attempted(site, None, block)
    if assumptions.may_assume(Assumed.PATHS):
        try:
            return _attempted(site, {}, block)
        except Fork as fork:
            what = "this `try` must know whether a step in it fails."
            raise needs_value(what, fork.condition, "Test for the cause with `if`.") from None
    forks = iter(range(MAX_FORKS))

    def run(answers: dict[int, bool]) -> None:
        found = _next_fork(flow, site, answers, block)
        if found is None:
            return _attempted(site, answers, block)
        if next(forks, None) is None:
            raise refusal(
                f"more than {MAX_FORKS} steps in this `try` can raise what it handles.\n"
                "Move the `try` into the loop, or test for the cause with `if`."
            )
        point, condition = found
        yes, no = (lambda x=x: run(answers | {point: x}) for x in (True, False))
        branches.branch(condition, yes, no, flow.cells(block), flow)

    return run({})
