"""Heavy use: little memory, Ctrl-C, several threads, and long lives."""

import gc
import os
import weakref

import arbelos as ab
import numpy as np
import pytest
from test_processes import run

PRELUDE = """
import os, resource, signal, threading, time

def leave_room(mib):
    ab.compile(np.sum)(np.ones(10**6))
    mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + mib * 2**20,) * 2)

def stops(call, after):
    def handler(*_):
        raise TimeoutError
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, after)
    try:
        call()
    except TimeoutError:
        print("stopped", ab.grad(np.sin)(0.0), flush=True)
    os._exit(0)

def endless(x):
    return ab.while_loop(lambda x: x < 2, np.sin, x)

def unrolled(x):
    for _ in range(6000):
        x = np.sin(x) * x[::-1]
    return x

def laplacian(u):
    return sum(np.roll(u, by, axis) for by in (1, -1) for axis in range(3)) - 6 * u

picks = np.random.default_rng(0).integers(0, 40_000, (3, 40_000))
start = np.zeros(40_000)
"""

TOO_LARGE = {
    "ab.compile(unrolled)(np.ones(200))": "Use scan or vmap",
    "ab.jac(lambda x: np.mean(x) - x, sparse=True)(np.ones(14_000))": "too large",
    "ab.qpsol(lambda x: x @ x, lambda x: x[picks].sum(0), start, lba=1)": "factors",
    "ab.root(lambda x: 9 * x + x[picks].sum(0) - 12, start)": "factors",
}


@pytest.mark.parametrize("call", TOO_LARGE)
def test_work_for_which_there_is_no_memory_is_refused_beforehand(call):
    program = f"leave_room(200)\ntry:\n    {call}\nexcept ab.LimitError as error:\n    print(error)"
    assert TOO_LARGE[call] in run(PRELUDE + program)


@pytest.mark.parametrize(
    "call",
    [
        "ab.compile(endless)(ab.ones(()))",
        "ab.sweep(endless, np.ones(3), progress=False)",
        "ab.jac(lambda x: x * ab.scan(lambda c, k: (np.sin(c), None), 1.0, length=10**13)[0],"
        " sparse=True)(np.ones(300))",
    ],
)
def test_a_signal_stops_what_would_never_end(call):
    assert run(f"{PRELUDE}stops(lambda: {call}, 0.3)") == "stopped 1.0"


def test_a_signal_stops_a_factorisation_that_would_take_minutes():
    call = "ab.root(lambda x: 9 * x + x[picks].sum(0) - 12, start)"
    assert run(f"{PRELUDE}stops(lambda: {call}, 1.5)") == "stopped 1.0"


def test_a_call_does_not_wait_for_the_long_batch_of_another_thread(monkeypatch):
    monkeypatch.setenv("ARBELOS_NUM_THREADS", "2")
    program = """
short, x = ab.vmap(np.square), np.ones(10**6)
short(x)
threading.Thread(target=ab.vmap(endless), args=(np.ones(100_000),), daemon=True).start()
time.sleep(0.3)
print(short(x).sum(), flush=True)
os._exit(0)
"""
    assert run(PRELUDE + program) == "1000000.0"


@pytest.mark.parametrize("is_constant", [False, True])
def test_isin_takes_sizes_whose_pairs_would_not_fit_in_memory(is_constant):
    values, table = np.random.default_rng(0).integers(0, 300_000, (2, 100_000)).astype(float)
    values[:3] = table[:3] = np.nan, np.inf, -0.0
    func = ab.compile(lambda x, own: np.isin(x, table if is_constant else own))
    assert np.array_equal(func(values, table), np.isin(values, table))


WRITERS = {
    "f.arb": lambda func, folder: ab.save(func, folder / "f.arb", 0.0),
    "f.c": lambda func, folder: ab.codegen(func, (0.0,), name="f", output_dir=folder),
}


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("name", WRITERS)
def test_writing_over_a_file_keeps_its_mode_and_its_links(name, link, tmp_path):
    path, other = tmp_path / name, tmp_path / "other" / name
    WRITERS[name](np.sin, tmp_path)
    before = path.read_bytes()
    path.chmod(0o600)
    other.parent.mkdir()
    link(path, other)
    WRITERS[name](np.cos, other.parent)
    assert path.samefile(other) and path.read_bytes() != before
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("pure", [False, True])
def test_a_model_whose_compiled_function_calls_it_back_is_freed(pure):
    class Model:
        def __init__(self):
            inner = ab.compile(lambda x: ab.callback(self.look_up, 0.0, x, pure=pure))
            self.rate = ab.compile(lambda x: 2 * inner(x))

        def look_up(self, x):
            return x + 1

    model = Model()
    assert model.rate(1.0) == 4
    gc.collect()
    assert model.rate(2.0) == 6
    watch = weakref.ref(model)
    del model
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize("kind", ["integrator", "implicit", "Problem", "nlp_solver"])
def test_a_model_whose_solver_calls_it_back_is_freed(kind):
    class Model:
        def __init__(self):
            def gap(x, p):
                return x - ab.callback(self.look_up, 0.0, p, pure=True)

            if kind == "Problem":
                problem = ab.Problem(lambda x, p: gap(x, p) ** 2, 0.0, (1.0,))
                self.solve = lambda p: problem.solve(args=(p,)).x
            elif kind == "integrator":
                run = ab.integrator(lambda t, x, p: -gap(x, p))
                self.solve = lambda p: run(0.0, (0, 50), p)
            else:
                run = (
                    ab.implicit(gap)
                    if kind == "implicit"
                    else ab.nlp_solver(lambda x, p: gap(x, p) ** 2)
                )
                self.solve = lambda p: run(0.0, p)

        def look_up(self, p):
            return p + 1

    model = Model()
    assert model.solve(1.0) == pytest.approx(2, 1e-3)
    gc.collect()
    assert model.solve(2.0) == pytest.approx(3, 1e-3)
    watch = weakref.ref(model)
    del model
    gc.collect()
    assert watch() is None
