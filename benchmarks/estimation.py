"""A step of the extended Kalman filter against NumPy, and `sysid.pem` against Archimedes."""

import contextlib
import importlib
import io
import json
import sys
import time
from typing import Any

import arbelos as ab
import numpy as np
from measure import check_same, in_new_process, race, report_speed

PACKAGES = {"Arbelos": "arbelos", "Archimedes": "archimedes"}


def filter_step(n: int) -> None:
    """NumPy is given its Jacobians, and makes the shortest update of the covariance."""
    rng, m = np.random.default_rng(0), n // 2
    A, C = np.eye(n) + 0.05 * rng.normal(size=(n, n)), rng.normal(size=(m, n))
    Q, R, P = 0.01 * np.eye(n), 0.1 * np.eye(m), np.eye(n)
    x, y = 0.1 * rng.normal(size=n), rng.normal(size=m)

    def dyn(t: float, x: Any) -> Any:
        return A @ x + 0.1 * np.sin(x)

    def obs(t: float, x: Any) -> Any:
        return np.tanh(C @ x)

    def by_hand() -> Any:
        F, predicted = A + np.diag(0.1 * np.cos(x)), dyn(0.0, x)
        prior, expected = F @ P @ F.T + Q, obs(0.0, predicted)
        H, innovation = (1 - expected**2)[:, None] * C, y - expected
        cross = H @ prior
        gain = np.linalg.solve(cross @ H.T + R, cross).T
        return predicted + gain @ innovation, prior - gain @ cross, innovation

    ekf = ab.observers.ExtendedKalmanFilter(dyn, obs, Q, R)
    calls = {"Arbelos": lambda: ekf.step(0.0, x, y, P), "NumPy": by_hand}
    times = race(calls, lambda found: ab.tree.ravel(found)[0], seconds=0.005, rounds=60)
    work = f"EKF step with {n} states and {m} measurements"
    report_speed(work, times, ["NumPy"], 10 if n == 6 else 1)


def duffing(t: float, x: Any, u: Any, p: Any) -> Any:
    spring = p["w"] ** 2 * x[0] + p["b"] * x[0] ** 3
    return np.hstack([x[1], u[0] - spring - 2 * p["z"] * p["w"] * x[1]])


def fits(package: str, samples: int) -> dict[str, Any]:
    """The times of a process's first and second fit of an oscillator's three parameters."""
    arc, dt, rng = importlib.import_module(package), 0.05, np.random.default_rng(0)
    importlib.import_module("scipy.optimize")
    us, ys, x = 3 * rng.normal(size=(1, samples)), rng.normal(0, 0.01, (1, samples)), np.zeros(2)
    for k in range(samples):
        for _ in range(5):
            x = x + dt / 5 * duffing(0, x, us[:, k], {"w": 2.0, "z": 0.1, "b": 1.0})
        ys[:, k] += x[0]
    data, times = arc.sysid.Timeseries(dt * np.arange(samples), us, ys), []
    models = arc.discretize(duffing, dt), lambda t, x, u, p: x[:1]
    ekf = arc.observers.ExtendedKalmanFilter(*models, 1e-6 * np.eye(2), 1e-4 * np.eye(1))
    for _ in range(2):
        with contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            fit = arc.sysid.pem(ekf, data, {"w": 2.5, "z": 0.5, "b": 0.5}, np.zeros(2))
            times.append(time.perf_counter() - start)
    assert fit.success
    return {"seconds": times[0], "again": times[1], "p": [float(fit.p[name]) for name in "wzb"]}


def identification(samples: int) -> None:
    runs = {
        name: in_new_process(__file__, package, samples, rounds=3)
        for name, package in PACKAGES.items()
    }
    check_same({name: run["p"] for name, run in runs.items()}, 1e-3)
    for key, which in ("seconds", "first fit, compiling included"), ("again", "second fit"):
        times = {name: run[key] for name, run in runs.items()}
        report_speed(f"`pem` on {samples:,} samples, {which}", times, ["Archimedes"], 50)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(fits(sys.argv[1], int(sys.argv[2]))))
    else:
        for states in 6, 12, 20, 30:
            filter_step(states)
        for count in 1000, 5000:
            identification(count)
