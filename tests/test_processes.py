"""Compiled functions among threads, forks and signals."""

import functools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose


def run(program):
    """What a program prints. It has its own process, so that a hang fails only one test."""
    command = [sys.executable, "-c", "import numpy as np, arbelos as ab\n" + program]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_threads_may_trace_and_call_one_function_at_once():
    func = ab.grad(lambda x: np.sum(np.sin(x) * x))

    def check(k):
        x = np.linspace(0, k, (3, 300, 100_000)[k % 3] + k % 4)
        assert_allclose(func(x), np.cos(x) * x + np.sin(x), atol=1e-12)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(120)))


def test_traces_that_overlap_in_time_stay_apart():
    barrier = threading.Barrier(2, timeout=60)

    # A cached function runs when it is traced.
    wait = functools.lru_cache(0)(barrier.wait)

    def model(x, k):
        y = x * k
        wait()
        return y + x

    func = ab.compile(model, static_argnums=1)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(func, [1.0, 1.0], [2, 3])) == [3, 4]


def test_a_traced_value_is_refused_on_another_thread():
    with ThreadPoolExecutor(1) as pool, pytest.raises(ab.TraceError):
        ab.compile(lambda x: pool.submit(np.sin, x).result())(1.0)


ENDLESS = {
    "while_loop": "ab.compile(lambda x: ab.while_loop(lambda x: x < 2, np.sin, x)), 1.0",
    "array": "ab.compile(lambda x: ab.while_loop(lambda x: x[0] < 2, np.sin, x)), np.ones(999)",
    "vmap": "ab.vmap(lambda x: ab.while_loop(lambda x: x < 2, np.sin, x)), np.ones(100_000)",
    "scan": "ab.compile(lambda x: ab.scan(lambda c, k: (np.sin(c), None), x, length=10**15)), 1.0",
    "bdf": "ab.compile(lambda x: ab.odeint(lambda t, x: np.cos(t), (0, 1e13), x)), 1.0",
    "tsit45": "ab.compile(lambda x: ab.odeint(lambda t, x: -x, (0, 1e13), x, 'tsit45',"
    " max_num_steps=10**15)), 1.0",
    "solves": "ab.vmap(lambda x: ab.odeint(lambda t, x: np.cos(t), (0, 1e13), x)), np.ones(9)",
}


@pytest.mark.parametrize("backend", ["interpreter", ab._core.backends()[-1]])
@pytest.mark.parametrize("loop", ENDLESS)
def test_another_thread_runs_beside_an_endless_loop_and_ctrl_c_stops_it(loop, backend, monkeypatch):
    monkeypatch.setenv("ARBELOS_BACKEND", backend)
    program = f"""
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
func, x = {ENDLESS[loop]}
func.lower(x)
try:
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    func(x)
except KeyboardInterrupt:
    print(ab.vmap(np.square)(np.ones(100_000)).sum())
"""
    assert run(program) == "100000.0"


def test_ctrl_c_stops_a_long_sort():
    program = """
import signal, time
x = np.random.default_rng(0).random(30_000_000, np.float32)
func = ab.compile(lambda x: np.sort(x)[0])
func(x)
start = time.process_time()
func(x)
middle = time.process_time()
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    func(x)
except KeyboardInterrupt:
    print(time.process_time() - middle < 0.8 * (middle - start))
"""
    assert run(program) == "True"


def test_a_forked_child_runs_on_threads_as_its_parent_did(monkeypatch):
    monkeypatch.setenv("ARBELOS_NUM_THREADS", "2")
    program = """
import multiprocessing
func = ab.compile(lambda x, a: np.sum(np.exp(x)) + (a @ a)[0, 0])
def work(n):
    return float(func(np.zeros(n), np.eye(400)))
work(10**6)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(work, [10**6, 2 * 10**6]).get(60))
"""
    assert run(program) == "[1000001.0, 2000001.0]"


@pytest.mark.parametrize(("name", "value"), [("BACKEND", "abacus"), ("NUM_THREADS", "many")])
def test_a_wrong_setting_is_named(name, value, monkeypatch):
    monkeypatch.setenv(f"ARBELOS_{name}", value)
    with pytest.raises(ValueError, match=f"ARBELOS_{name}"):
        ab.compile(np.exp)(np.ones(10**6))


def test_ctrl_c_stops_a_solve_beside_which_another_thread_runs(method):
    program = f"""
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
valley = lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
problem = ab.Problem(valley, -np.ones(20_000))
problem.solve(method={method!r}, options=dict(max_iter=1))
try:
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    problem.solve(-np.cos(np.arange(20_000)), method={method!r}, options=dict(max_iter=10**6))
except KeyboardInterrupt:
    print(problem.solve(np.ones(20_000), method={method!r}).success)
"""
    assert run(program) == "True"
