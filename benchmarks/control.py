"""Optimal control on one thread, beside CasADi's Fatrop and Ipopt, and as exported C."""

import os

os.environ["ARBELOS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import ctypes
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import arbelos as ab
import numpy as np
from measure import duration, in_new_process, race, report_growth, report_ratio, report_speed

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import control_problems as families

NAMES = {
    families.cart_pole: "Cart-pole swing-up, 4 states and 80 stages",
    families.quadrotor: "Quadrotor, 13 states and 40 stages",
    families.car: "Parking in the least time, 4 states and 50 stages",
    families.chain: "Hanging chain, 33 states and 40 stages",
    families.reactor: "Stirred tank, 4 states and 60 stages",
    families.springs: "Masses on springs, 20 states and 30 stages",
}
INSTANCES, HARD_STARTS = 3, 10
# A peer that takes longer than this over a hard start has failed.
PATIENCE = 20


def cold(family: Any) -> float:
    """Reports the mean times over the instances, and returns the ratio."""
    import control_peers as peers

    times: dict[str, float] = dict.fromkeys(["Arbelos", "Fatrop"], 0)
    with tempfile.TemporaryDirectory() as folder:
        fatrop = peers.solver("fatrop", *peers.program(*family(0)), Path(folder))
        for seed in range(INSTANCES):
            arguments, guess = family(seed)
            ours = partial(ab.ControlProblem(**arguments).solve, guess=guess)
            theirs = peers.buffered(fatrop, peers.program(arguments, guess)[1])
            found = race(
                {"Arbelos": ours, "Fatrop": theirs},
                lambda end: getattr(end, "fun", end),
                1e-6,
                rounds=3,
            )
            times = {name: total + found[name] / INSTANCES for name, total in times.items()}
    report_speed(f"{NAMES[family]}, cold", times, ["Fatrop"], 2)
    return times["Fatrop"] / times["Arbelos"]


def peer_solves(name: str, problem: Any) -> None:
    import control_peers as peers

    nlp, numbers = peers.program(*problem)
    solver = peers.solver(name, nlp, numbers, None)
    solver(**numbers)
    sys.exit(not solver.stats()["success"])


def hard_starts() -> None:
    import control_peers  # noqa: F401 (the children inherit it)

    kinds = [partial(families.noisy, family) for family in (families.cart_pole, families.car)]
    problems = [
        kind(j) for kind in [*kinds, families.through_obstacles] for j in range(HARD_STARTS)
    ]
    ours = sum(ab.ControlProblem(**own).solve(guess=guess).success for own, guess in problems)
    counts = dict.fromkeys(["ipopt", "fatrop"], 0)
    for name in counts:
        for problem in problems:
            child = multiprocessing.get_context("fork").Process(
                target=peer_solves, args=(name, problem)
            )
            child.start()
            child.join(PATIENCE)
            counts[name] += child.exitcode == 0
            child.kill()
    others = ", ".join(f"{name.title()} {count}" for name, count in counts.items())
    target = "as many" + ", **missed**" * int(ours < max(counts.values()))
    print(f"| Hard starts that are solved, of {len(problems)} | {ours} | {others} | | {target} |")


def real_time(family: Any) -> None:
    """The mean of ten steps of a closed loop, whose states stray 0.2% from the plan."""
    (arguments, guess), rng = family(0), np.random.default_rng(0)
    problem = ab.ControlProblem(**arguments)
    end, times = problem.solve(guess=guess), []
    for _ in range(10):
        state, x = problem.shift(end), end.x[1] * (1 + 0.002 * rng.normal(size=end.x[1].shape))
        calls = [
            partial(problem.step, state, x),
            partial(problem.feedback, problem.prepare(state), x),
        ]
        times.append([*race(dict(enumerate(calls)), lambda end: end.u, seconds=0.002).values()])
        end = calls[0]()
        assert end.success, end.message
    whole, feedback = np.mean(times, axis=0)
    solve = race({0: partial(problem.solve, guess=guess)}, lambda end: end.fun, seconds=0.01)[0]
    print(
        f"| {NAMES[family]}, real-time iteration | {duration(whole)}, of which feedback"
        f" {duration(feedback)} | our cold solve {duration(solve)} |"
        f" {solve / whole:.3g}× as fast | |"
    )


def first_solution(horizon: int) -> None:
    arguments, clock = families.quadrotor(0, horizon)[0], time.perf_counter()
    # Later iterations only run the code.
    ab.ControlProblem(**arguments).solve(options={"max_iter": 500 if horizon == 40 else 1})
    print(json.dumps({"seconds": time.perf_counter() - clock}))


def controller(horizon: int) -> tuple[ab.Function, tuple[Any, ...]]:
    arguments = families.quadrotor(0, horizon)[0]
    problem = ab.ControlProblem(**arguments)

    def control(state: ab.ControlState, x: Any, target: Any) -> tuple[Any, ab.ControlState]:
        end = problem.step(state, x, target)
        return end.first_u, problem.shift(end.state)

    end = problem.solve(options={"max_iter": 30})
    return ab.compile(control), (problem.shift(end), 1.01 * end.x[1], arguments["p"])


def flash(horizon: int, folder: str) -> int:
    """The bytes of the controller for a Cortex-M4, with libm and without its example arguments."""
    source = ab.codegen(*controller(horizon), output_dir=folder)[1]
    flags = """-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -Os -nostartfiles
    --specs=nano.specs -ffunction-sections -fdata-sections -Wl,--gc-sections,--entry=control_step"""
    subprocess.check_call(["arm-none-eabi-gcc", *flags.split(), source, "-lm"], cwd=folder)
    return int(subprocess.check_output(["arm-none-eabi-size", "a.out"], cwd=folder).split()[6])


def exported(folder: str) -> None:
    function, args = controller(40)
    source = ab.codegen(function, args, float_type=np.float64, output_dir=folder)[1]
    flags = "-O3", "-march=native", "-shared", "-fPIC"
    subprocess.check_call(["gcc", *flags, source, "-lm", "-o", "control.so"], cwd=folder)
    library, structs = ctypes.CDLL(f"{folder}/control.so"), np.zeros((3, 1 << 20))
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in structs]
    library.control_init(*pointers)
    calls = {
        "Arbelos": lambda: (library.control_step(*pointers), structs[1, :4])[1],
        "in process": lambda: function(*args)[0],
    }
    work = "The quadrotor's real-time iteration as C, under `gcc -O3 -march=native`"
    report_speed(work, race(calls, rtol=1e-6), ["in process"], 0.5)


def growth() -> None:
    seconds = [in_new_process(__file__, horizon, rounds=3)["seconds"] for horizon in (40, 400)]
    target = "1 s at most" + ", **missed**" * (seconds[0] > 1)
    work = "The quadrotor, from its model to its first solution"
    print(f"| {work} | {duration(seconds[0])} | | | {target} |")
    report_growth("Its build for 400 stages, against 40", *seconds, 1.2)
    with tempfile.TemporaryDirectory() as folder:
        sizes = [flash(horizon, folder) for horizon in (40, 400)]
        target = "128,000 at most" + ", **missed**" * (sizes[0] > 128_000)
        work = "Its real-time iteration on a Cortex-M4, bytes of flash"
        print(f"| {work} | {sizes[0]:,} | | | {target} |")
        report_growth("The same for 400 stages, against 40", *sizes, 1.2, "{:,}".format)
        exported(folder)


if __name__ == "__main__":
    if sys.argv[1:]:
        first_solution(int(sys.argv[1]))
    else:
        ratio = statistics.geometric_mean([cold(family) for family in NAMES])
        report_ratio("Those six, geometric mean", "Fatrop", ratio, 4)
        hard_starts()
        for family in NAMES:
            real_time(family)
        growth()
