"""Timing contenders side by side, once they have given the same answer."""

import json
import subprocess
import sys
import timeit
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Call = Callable[[], Any]


def check_same(answers: Mapping[str, Any], rtol: float = 1e-9) -> None:
    ours, *others = (np.asarray(answer) for answer in answers.values())
    for name, other in zip([*answers][1:], others, strict=True):
        np.testing.assert_allclose(ours, other, rtol, rtol * np.abs(other).max(), err_msg=str(name))


def race(
    calls: Mapping[Any, Call],
    answer: Callable[[Any], Any] = np.asarray,
    rtol: float = 1e-9,
    seconds: float = 0.05,
    rounds: int = 9,
) -> dict[Any, float]:
    """Each call's best time over several rounds, in which they take turns of so many seconds."""
    check_same({name: answer(call()) for name, call in calls.items()}, rtol)
    timers = {name: timeit.Timer(call) for name, call in calls.items()}
    counts = {name: max(1, int(seconds / min(each.repeat(3, 1)))) for name, each in timers.items()}
    found = [{k: timers[k].timeit(counts[k]) / counts[k] for k in calls} for _ in range(rounds)]
    return {name: min(each[name] for each in found) for name in calls}


def in_new_process(script: str, *args: object, rounds: int = 5) -> dict[str, Any]:
    """What a script prints as JSON, from the run in which its "seconds" were fewest."""
    command = [sys.executable, script, *map(str, args)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(rounds)]
    return dict(min(runs, key=lambda run: run["seconds"]))


def duration(seconds: float) -> str:
    scale, unit = next(
        each for each in ((1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")) if seconds * each[0] >= 1
    )
    return f"{seconds * scale:.3g} {unit}"


def _row(work: str, ours: str, other: str, ratio: str, target: str, is_met: bool) -> None:
    print(
        f"| {work} | {ours} | {other} | {ratio} | {target}{'' if is_met else ', **missed**'} |",
        flush=True,
    )


def report_speed(work: str, times: Mapping[str, float], peers: list[str], target: float) -> None:
    """Compares us with the fastest of `peers`. `target` is the least speed-up that is aimed for."""
    peer = min(peers, key=times.__getitem__)
    ratio = times[peer] / times["Arbelos"]
    other = ", ".join(f"{name} {duration(times[name])}" for name in peers)
    _row(
        work,
        duration(times["Arbelos"]),
        other,
        f"{ratio:.3g}× as fast",
        f"{target:.3g}×",
        ratio >= target,
    )


def report_ratio(work: str, peer: str, ratio: float, target: float) -> None:
    _row(work, "", peer, f"{ratio:.3g}× as fast", f"{target:.3g}×", ratio >= target)


def report_growth(
    work: str, small: float, large: float, limit: float, show: Callable[[float], str] = duration
) -> None:
    _row(
        work,
        show(large),
        f"the smaller: {show(small)}",
        f"{large / small:.3g}× as much",
        f"{limit:g}× at most",
        large / small <= limit,
    )


def report_count(work: str, counts: Mapping[str, int], limit: float = 1) -> None:
    """The target is a count no higher than `limit` times any peer's."""
    ours, others = counts["Arbelos"], {k: n for k, n in counts.items() if k != "Arbelos"}
    ratio = ours / min(others.values())
    peers = ", ".join(f"{name} {count:,}" for name, count in others.items())
    _row(work, f"{ours:,}", peers, f"{ratio:.3g}× as many", f"{limit:g}× at most", ratio <= limit)
