"""Loading a problem against building it, and `sweep` against `vmap`."""

import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import arbelos as ab
import numpy as np
import programs
from measure import check_same, in_new_process, report_speed


def ready(how: str, path: str) -> dict[str, Any]:
    """Up to the `Problem`, and up to its machine code, which a solve of no steps makes."""
    program = programs.nmpc(50)
    programs.hs071().solve(programs.hs071().ours())
    start = time.perf_counter()
    problem = ab.load(path) if how == "load" else program.ours()
    made = time.perf_counter() - start
    solving = program.solve(problem, options={"max_iter": 0}).statistics["total"].seconds
    compiled = time.perf_counter() - start - solving
    return {"seconds": made, "compiled": compiled, "answer": program.solve(problem).x.tolist()}


def loading() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ab.save(programs.nmpc(50).ours(), path := Path(folder) / "nmpc.arb")
        runs = {"Arbelos": in_new_process(__file__, "load", path)}
        runs["building"] = in_new_process(__file__, "build", path)
    check_same({who: run["answer"] for who, run in runs.items()})
    for work, key in (
        ("Loading NMPC, N = 50", "seconds"),
        ("The same, up to machine code", "compiled"),
    ):
        report_speed(work, {who: run[key] for who, run in runs.items()}, ["building"], 10)


def oscillator(damping: float) -> Any:
    def rate(t: float, x: Any) -> Any:
        return np.stack([x[1], damping * (1 - x[0] ** 2) * x[1] - x[0]])

    return ab.odeint(rate, (0, 20), np.array([2.0, 0.0]), "tsit45", atol=1e-8, rtol=1e-8)


def sweeping() -> None:
    batch, mapped = np.random.default_rng(0).uniform(0.1, 5, 400_000), ab.vmap(oscillator)
    with ProcessPoolExecutor() as pool:
        calls = {
            "`vmap`": lambda: mapped(batch),
            "here": lambda: ab.sweep(oscillator, batch, progress=False),
            "on processes": lambda: ab.sweep(oscillator, batch, executor=pool, progress=False),
        }
        times, answers = dict.fromkeys(calls, np.inf), {}
        for name, call in [*calls.items()] * 4:
            start = time.perf_counter()
            answers[name] = call()
            times[name] = min(times[name], time.perf_counter() - start)
    check_same(answers, 0)
    for name in [*calls][1:]:
        work = f"`sweep` of 400,000 trajectories, {name}"
        report_speed(work, times | {"Arbelos": times[name]}, ["`vmap`"], 1 / 1.2)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(ready(*sys.argv[1:])))
    else:
        loading()
        sweeping()
