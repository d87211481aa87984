"""The programs of tests/numpy_programs.py on one thread, beside Numba's serial code.

Names on the command line choose programs.
"""

import copy
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

os.environ |= {"ARBELOS_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import arbelos as ab
import numpy as np
from measure import check_same, report_ratio, report_speed
from numpy_programs import PROGRAMS, Func

# Numba lacks something that each of these programs uses, and so gets the same work in other words.


def softmax(x):
    rows = x.reshape(-1, x.shape[-1])
    out = np.empty_like(rows)
    for i in range(len(rows)):
        weights = np.exp(rows[i] - rows[i].max())
        out[i] = weights / weights.sum()
    return out.reshape(x.shape)


def convolution(x, weights):
    k, channels = weights.shape[0], weights.shape[3]
    height, width = x.shape[1] - k + 1, x.shape[2] - k + 1
    out = np.empty((x.shape[0], height, width, channels), dtype=np.float32)
    for i in range(height):
        for j in range(width):
            terms = x[:, i : i + k, j : j + k, :, None] * weights[None]
            out[:, i, j, :] = terms.reshape(len(x), -1, channels).sum(axis=1)
    upper = np.maximum(out[:, ::2, ::2], out[:, ::2, 1::2])
    return np.maximum(upper, np.maximum(out[:, 1::2, ::2], out[:, 1::2, 1::2]))


def ring_histogram(data, radius, rings):
    low, high, sums, counts = radius.min(), radius.max(), np.zeros(rings), np.zeros(rings)
    for k in range(len(data)):
        ring = min(int(rings * (radius[k] - low) / (high - low)), rings - 1)
        sums[ring] += data[k]
        counts[ring] += 1
    return sums / counts


def mandelbrot(n, iterations, horizon):
    c = (np.linspace(-2.0, 0.6, n) + np.linspace(-1.2, 1.2, n)[:, None] * 1j).ravel()
    z, counts = np.zeros(c.shape, dtype=np.complex128), np.zeros(c.shape, dtype=np.int64)
    for k in range(iterations):
        inside = np.abs(z) < horizon
        counts[inside] = k
        z[inside] = z[inside] ** 2 + c[inside]
    return counts.reshape(n, n)


def for_numba(name: str) -> Func:
    """`np.ndarray` is spelt `np.empty` for it."""
    func = globals().get(name, PROGRAMS[name].func)
    names = tuple("empty" if each == "ndarray" else each for each in func.__code__.co_names)
    return type(func)(
        func.__code__.replace(co_names=names), func.__globals__, name, func.__defaults__
    )


def timed(func: Func, args: Any) -> tuple[float, list[Any]]:
    """The seconds of a call on fresh arguments. Then its results, and the arguments after it."""
    args = copy.deepcopy(args)
    start = time.perf_counter()
    result = func(*args)
    return time.perf_counter() - start, ab.tree.flatten([result, args])[0]


def compare(name: str) -> float:
    import numba

    program = PROGRAMS[name]
    args = program.arguments(np.random.default_rng(0), program.size)
    made = {"Arbelos": ab.compile(program.func), "Numba": numba.njit(for_numba(name))}
    firsts = {package: timed(func, args) for package, func in made.items()}
    for ours, theirs in zip(*(answers for _, answers in firsts.values()), strict=True):
        rtol = 1e-4 if np.asarray(ours).dtype == np.float32 else 1e-9
        check_same({"Arbelos": ours, name: theirs}, rtol)
    rounds = [{package: timed(func, args)[0] for package, func in made.items()} for _ in range(7)]
    times = {package: min(each[package] for each in rounds) for package in made}
    report_speed(f"`{name}`", times, ["Numba"], 0.5)
    report_speed("Its first call", {k: first[0] for k, first in firsts.items()}, ["Numba"], 1)
    return times["Numba"] / times["Arbelos"]


if __name__ == "__main__":
    import numba

    warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
    numba.njit(lambda x: x + 1)(1.0)  # starts LLVM, which a process does only once
    ratios = [compare(name) for name in sys.argv[1:] or PROGRAMS]
    report_ratio("Whole programs, in geometric mean", "Numba", np.exp(np.mean(np.log(ratios))), 2)
