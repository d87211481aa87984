"""Code that was not written for a compiler: guards, `if`, and long Python loops."""

import json
import sys
import time
from typing import Any

import arbelos as ab
import numpy as np
from measure import check_same, in_new_process, race, report_speed

GAIN = 2.0


class Plant:
    def __init__(self) -> None:
        self.offset = 0.5

    def output(self, x: Any, y: Any) -> Any:
        return GAIN * x + np.sin(y) - self.offset


def guarded() -> None:
    x, y, plain = np.array([1.0, 2.0]), np.array([3.0, 4.0]), Plant().output
    compiled = ab.compile(plain)
    times = race({"Arbelos": lambda: compiled(x, y), "NumPy": lambda: plain(x, y)})
    report_speed("Cached call that reads a global and an attribute", times, ["NumPy"], 1)


def with_if(slip: Any, load: Any) -> Any:
    if load <= 0:
        return 0.0
    if abs(slip) < 0.1:
        return 12 * slip * load
    return load * np.sign(slip) * (0.8 + 0.4 * np.exp(-abs(slip)))


def with_where(slip: Any, load: Any) -> Any:
    sliding = load * np.sign(slip) * (0.8 + 0.4 * np.exp(-abs(slip)))
    return np.where(load <= 0, 0.0, np.where(abs(slip) < 0.1, 12 * slip * load, sliding))


def with_cond(slip: Any, load: Any) -> Any:
    def sliding() -> Any:
        return load * np.sign(slip) * (0.8 + 0.4 * np.exp(-abs(slip)))

    def touching() -> Any:
        return ab.cond(abs(slip) < 0.1, lambda: 12 * slip * load, sliding)

    return ab.cond(load <= 0, lambda: 0.0, touching)


def branching() -> None:
    models = {"Arbelos": with_if, "`np.where`": with_where, "`ab.cond`": with_cond}
    slip, load = np.random.default_rng(0).normal([[0], [1]], [[0.2], [1]], (2, 100_000))
    for work, transform in (("A tyre with `if`", lambda f: f), ("Its gradient", ab.grad)):
        made = {name: ab.vmap(transform(model)) for name, model in models.items()}
        times = race({name: lambda f=f: f(slip, load) for name, f in made.items()})  # type: ignore[misc]
        report_speed(f"{work}, at 100,000 points", times, [*models][1:], 1 / 1.1)


def bouncing(height: Any) -> Any:
    speed = 0.0
    for _ in range(1_000_000):
        speed -= 1e-5 * (9.81 + 0.1 * speed * abs(speed))
        height += 1e-5 * speed
        if height < 0:
            height, speed = -height, -0.9 * speed
    return height


def first_call(package: str) -> None:
    if package == "Numba":
        import numba

        numba.njit(lambda x: x + 1)(1.0)  # starts LLVM, which a session does only once
    start = time.perf_counter()
    answer = (numba.njit if package == "Numba" else ab.compile)(bouncing)(10.0)
    print(json.dumps({"seconds": time.perf_counter() - start, "answer": float(answer)}))


def long_loop() -> None:
    runs = {name: in_new_process(__file__, name, rounds=3) for name in ("Arbelos", "Numba")}
    check_same({name: run["answer"] for name, run in runs.items()})
    times = {name: run["seconds"] for name, run in runs.items()}
    report_speed("First call of a Python loop of a million steps", times, ["Numba"], 1)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        first_call(sys.argv[1])
    else:
        guarded()
        branching()
        long_loop()
