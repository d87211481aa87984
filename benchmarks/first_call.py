"""Tracing, differentiating and emitting, each time in a new process and after its imports."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import arbelos as ab
import models
import numpy as np
from measure import check_same, in_new_process, report_growth, report_speed

Case = tuple[Callable[..., Any], Any]


def jacobian(package: str) -> Case:
    z = models.points(1)[0]
    if package == "JAX":
        import jax
        import peers

        jax.jit(jax.numpy.sin)(z)  # starts XLA, which a session does only once
        return jax.jit(jax.jacfwd(models.joint_step(peers.JAX))), z
    if package == "Archimedes":
        import archimedes

        return archimedes.jac(models.joint_step(models.NUMPY)), z
    return ab.jac(models.joint_step(models.NUMPY)), z


def unrolled(steps: str) -> Case:
    def final_height(z: Any) -> Any:
        x = z[:13]
        # A long loop over a range would stay a loop, but one over an iterator is unrolled.
        for _ in iter(range(int(steps))):
            x = models.step(models.NUMPY, x, z[13:])
        return x[2]

    return ab.grad(final_height), np.r_[models.points(1)[0, :13], np.full(4, 2.0)]


def elements(count: str) -> Case:
    def smoothed(x: Any) -> Any:
        return np.sum(np.tanh(x[2:] - 2 * x[1:-1] + x[:-2]) * np.exp(-x[1:-1]))

    return ab.value_and_grad(smoothed), np.linspace(0, 1, int(count))


def scanned(steps: str) -> Case:
    def final_height(z: Any) -> Any:
        def advance(x: Any, _: Any) -> Any:
            return models.step(models.NUMPY, x, z[13:]), None

        return ab.scan(advance, z[:13], length=int(steps))[0][2]

    return ab.value_and_grad(final_height), np.r_[np.ones(10), np.zeros(3), np.full(4, 2.0)]


def run_once(case: str, setting: str) -> None:
    """Prints the time of the first call, less that of running, which later calls show."""
    func, x = globals()[case](setting)
    memory, times = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, []
    for _ in range(3):
        start = time.perf_counter()
        answer = np.asarray(ab.tree.leaves(func(x))[0])
        times.append(time.perf_counter() - start)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
    seconds = times[0] - (0 if case == "jacobian" else times[1])
    print(json.dumps({"seconds": seconds, "kibibytes": grown, "answer": answer.tolist()}))


def main() -> None:
    runs = {k: in_new_process(__file__, "jacobian", k) for k in ("Arbelos", "JAX", "Archimedes")}
    check_same({name: run["answer"] for name, run in runs.items()})
    times = {name: run["seconds"] for name, run in runs.items()}
    report_speed("First call of the RK4 Jacobian", times, ["JAX"], 10)
    report_speed("The same", times, ["Archimedes"], 1)

    small, large = (in_new_process(__file__, "unrolled", steps) for steps in (100, 1000))
    work = "the gradient of 1,000 unrolled RK4 steps, against 100"
    report_growth(f"Compile time of {work}", small["seconds"], large["seconds"], 12)
    report_growth(
        "Its memory",
        small["kibibytes"],
        large["kibibytes"],
        12,
        lambda size: f"{size / 1024:.0f} MiB",
    )

    for work, case, sizes in (
        (
            "a stencil and its gradient on 100,000 elements, against 10,000",
            "elements",
            (10**4, 10**5),
        ),
        ("`scan` and its gradient over 1,000 steps, against 10", "scanned", (10, 1000)),
    ):
        small, large = (in_new_process(__file__, case, size) for size in sizes)
        report_growth(f"Compile time of {work}", small["seconds"], large["seconds"], 1.5)


if __name__ == "__main__":
    run_once(*sys.argv[1:]) if len(sys.argv) > 1 else main()
