"""SciPy's own calls, compiled: the exponential, the Riccati equation, filters and transforms.

Both sides have one thread.
"""

import os

os.environ |= dict.fromkeys(["ARBELOS_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1")

from typing import Any

import arbelos as ab
import numpy as np
from measure import race, report_speed
from scipy import fft, linalg, signal

STATES = 4, 5, 6, 8, 10, 12, 14, 16, 17, 20, 24, 30
POINTS = 64, 100, 256, 1000, 1024, 4096, 10_007, 2**14, 2**16, 10**5, 2**18, 10**6, 2**20
RNG = np.random.default_rng(0)


def raced(func: Any, *args: Any) -> dict[str, float]:
    ours = ab.compile(lambda *args: func(*args))
    return race({"Arbelos": lambda: ours(*args), "SciPy": lambda: func(*args)}, seconds=0.005)


def report_sizes(work: str, unit: str, times: dict[int, dict[str, float]], target: float) -> None:
    """The smallest size against `target`, and the size at which we do worst."""
    least, worst = min(times), min(times, key=lambda n: times[n]["SciPy"] / times[n]["Arbelos"])
    report_speed(f"{work}, {least:,} {unit}", times[least], ["SciPy"], target)
    work = f"The same at its worst size up to {max(times):,}, {worst:,}"
    report_speed(work, times[worst], ["SciPy"], 1)


def matrices() -> None:
    exponential, riccati = {}, {}
    for n in STATES:
        a, b = RNG.normal(size=(n, n)) / n**0.5, RNG.normal(size=(n, (n + 2) // 3))
        exponential[n] = raced(linalg.expm, a)
        riccati[n] = raced(linalg.solve_discrete_are, a, b, np.eye(n), np.eye(b.shape[1]))
    report_sizes("`expm`", "states", exponential, 10)
    report_sizes("`solve_discrete_are`", "states", riccati, 10)


def transforms() -> None:
    signals = {n: RNG.normal(size=2 * n).view(complex) for n in POINTS}
    report_sizes("`fft`", "points", {n: raced(fft.fft, z) for n, z in signals.items()}, 1)
    times = {n: raced(fft.rfft, z.real.copy()) for n, z in signals.items()}
    report_sizes("`rfft`", "points", times, 1)
    times = {n: raced(fft.irfft, z[: n // 2 + 1]) for n, z in signals.items()}
    report_sizes("`irfft`", "points", times, 1)


def filters() -> None:
    x = RNG.normal(size=10_000)
    times = raced(signal.lfilter, *signal.butter(4, 0.2), x)
    report_speed("`lfilter` of order 4, 10,000 samples", times, ["SciPy"], 1)
    times = raced(signal.sosfilt, signal.butter(8, 0.2, output="sos"), x)
    report_speed("`sosfilt` of order 8, 10,000 samples", times, ["SciPy"], 1)


if __name__ == "__main__":
    matrices()
    transforms()
    filters()
