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


def rod(links: int = 2000) -> programs.Program:
    """A hanging chain, one scalar at a time."""

    def height(lib: Any, z: Any) -> Any:
        return sum(z[2 * k + 1] + 0.01 * np.cosh(z[2 * k + 1] / links) for k in range(links))

    def lengths(lib: Any, z: Any) -> Any:
        joints = [(0.0, 0.0), *((z[2 * k], z[2 * k + 1]) for k in range(links)), (0.8 * links, 0.0)]
        pairs = zip(joints, joints[1:], strict=False)
        return np.stack([(b[0] - a[0]) ** 2 + (b[1] - a[1]) ** 2 - 1 for a, b in pairs])

    along = np.linspace(0, 1, links + 2)[1:-1]
    start = links * np.column_stack([0.8 * along, along * (along - 1)]).ravel()
    return programs.Program(start, height, lengths, None)


MODELS = {"a chain of 2,000 links from scalar loops": rod, "NMPC, N = 50": programs.nmpc}


def ready(how: str, model: str, path: str) -> dict[str, Any]:
    """Up to the `Problem`, and up to its machine code, which a solve of no steps makes."""
    program = MODELS[model]()
    programs.hs071().solve(programs.hs071().ours())
    start = time.perf_counter()
    problem = ab.load(path) if how == "load" else program.ours()
    made = time.perf_counter() - start
    solving = program.solve(problem, options={"max_iter": 0}).statistics["total"].seconds
    compiled = time.perf_counter() - start - solving
    return {
        "seconds": made,
        "compiled": compiled,
        "answer": program.solve(problem, options={"max_iter": 5}).x.tolist(),
    }


def loading(model: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ab.save(MODELS[model]().ours(), path := Path(folder) / "problem.arb")
        runs = {"Arbelos": in_new_process(__file__, "load", model, path)}
        runs["building"] = in_new_process(__file__, "build", model, path)
    check_same({who: run["answer"] for who, run in runs.items()})
    for work, key in (
        (f"Loading {model}", "seconds"),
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
        for model in MODELS:
            loading(model)
        sweeping()
