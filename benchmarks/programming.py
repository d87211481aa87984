"""Building and solving nonlinear programs, against CasADi with `expand=True` and its own Ipopt."""

import json
import os
import resource
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import casadi
import numpy as np
import programs
from measure import duration, in_new_process, race, report_growth, report_ratio, report_speed

os.environ["ARBELOS_IPOPT"] = str(Path(casadi.__file__).with_name("libipopt.so.3"))
SOLVED = {
    "HS071": programs.hs071,
    "NMPC, N = 50": programs.nmpc,
    "Lukšan-Vlček, 10,000 variables": programs.luksan_vlcek,
    "clnlbeam, 3,003 variables": programs.beam,
}


def build(who: str, name: str, size: str) -> dict[str, float]:
    """From the model to code that is ready. Ours compiles in its first solve, so that has no steps
    and its own time is taken off."""

    def ready(program: programs.Program) -> float:
        started = time.perf_counter()
        if who == "CasADi":
            program.theirs()
            return time.perf_counter() - started
        problem = program.ours()
        hurried = {"max_iter": 0, "least_square_init_duals": "no", "constr_mult_init_max": 0.0}
        solving = program.solve(problem, options=hurried).statistics["total"].seconds
        return time.perf_counter() - started - solving

    ready(programs.hs071())
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = ready(getattr(programs, name)(int(size)))
    return {"seconds": seconds, "KiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before}


def building() -> None:
    for work, name, size, target in [
        ("Building Lukšan-Vlček, 10,000 variables", "luksan_vlcek", 10_000, 10),
        ("Building NMPC, N = 50, from a Python loop", "nmpc", 50, 2),
    ]:
        runs = {
            who: in_new_process(__file__, who, name, size, rounds=2)
            for who in ("Arbelos", "CasADi")
        }
        report_speed(work, {who: run["seconds"] for who, run in runs.items()}, ["CasADi"], target)
    small, large = (
        in_new_process(__file__, "Arbelos", "luksan_vlcek", n, rounds=2) for n in (10**5, 10**6)
    )
    work = "Building Lukšan-Vlček with a million variables, against 100,000"
    report_growth(work, small["seconds"], large["seconds"], 12)
    report_growth(
        "Its peak memory, the solver's included",
        small["KiB"],
        large["KiB"],
        12,
        lambda kib: f"{kib / 1024:.0f} MiB",
    )


def solving(name: str, program: programs.Program) -> tuple[dict[str, float], str]:
    problem, solver = program.ours(), program.theirs()
    calls = {
        "embedded": lambda: program.solve(problem),
        "libipopt": lambda: program.solve(problem, method="libipopt"),
        "CasADi": program.solver_call(solver),
    }

    def answer(end: Any) -> Any:
        assert solver.stats()["success"] if "f" in end else end.success
        return np.float64(float(end["f" if "f" in end else "fun"]))

    times = race(calls, answer, rtol=1e-6)
    ours, theirs, split = [], [], {}
    for _ in range(5):
        ends = {method: calls[method]() for method in ("embedded", "libipopt")}
        calls["CasADi"]()
        ours.append(
            sum(ends["libipopt"].statistics[k].seconds for k in ("gradient", "jacobian", "hessian"))
        )
        theirs.append(sum(solver.stats()[f"t_wall_nlp_{k}"] for k in ("grad_f", "jac_g", "hess_l")))
    report_speed(
        f"{name}: derivative callbacks",
        {"Arbelos": min(ours), "CasADi": min(theirs)},
        ["CasADi"],
        5,
    )
    for method, end in ends.items():
        total, *parts = (part.seconds for part in end.statistics.values())
        share = f"{sum(parts) / total:.1%} in callbacks"
        split[method] = f"{duration(times[method])}, {end.nit} iterations, {share}"
    peer = f"{duration(times['CasADi'])}, {solver.stats()['iter_count']} iterations"
    return times, f"| {name} | {split['embedded']} | {split['libipopt']} | {peer} |"


if __name__ == "__main__" and len(sys.argv) > 1:
    print(json.dumps(build(*sys.argv[1:])))
elif __name__ == "__main__":
    building()
    all_times, rows = zip(*(solving(name, make()) for name, make in SOLVED.items()), strict=True)
    for method, work, target in (
        ("libipopt", "the same libipopt", 1),
        ("embedded", "the embedded solver", 1 / 1.5),
    ):
        ratio = statistics.geometric_mean(times["CasADi"] / times[method] for times in all_times)
        report_ratio(f"Whole solves on {work}, geometric mean", "CasADi", ratio, target)
    report_speed(
        "HS071 solved again, embedded",
        all_times[0] | {"Arbelos": all_times[0]["embedded"]},
        ["CasADi"],
        2,
    )
    print(
        "\n| Whole solve | Embedded | libipopt | CasADi |\n| --- | --- | --- | --- |",
        *rows,
        sep="\n",
    )
