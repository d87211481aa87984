"""A sweep gives the bits of `vmap` wherever it runs, and compiled functions travel."""

import copy
import ctypes
import functools
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import arbelos as ab
import dask.array
import joblib
import numpy as np
import pytest
import sympy
from arbelos.sympy import lambdify
from distributed import Client, LocalCluster
from kinds import KINDS, X, decay

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
RATES = np.random.default_rng(0).uniform(0.1, 2, (203, 3))


@ab.compile
def flight(rates, start=1.0):
    return ab.odeint(decay, (0, 1), start * np.ones(2), args=(rates,))


@pytest.fixture(scope="module", params=["here", "threads", "fork", "spawn", "dask"])
def executor(request):
    if request.param == "here":
        yield None
    elif request.param == "threads":
        with ThreadPoolExecutor(3) as pool:
            yield pool
    elif request.param == "dask":
        with cluster(2) as workers, Client(workers) as client:
            yield client
    else:
        with ProcessPoolExecutor(2, multiprocessing.get_context(request.param)) as pool:
            yield pool


def cluster(workers):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


@pytest.mark.parametrize("chunk_size", [None, 1, 50, 1000])
def test_results_are_those_of_vmap_in_order(executor, chunk_size):
    @ab.struct
    class End:
        state: np.ndarray
        total: float

    def f(case, weights, start):
        return End(flight(case["rates"], start), np.sum(np.sin(weights * case["k"]))), case["k"] > 9

    batch = {"rates": RATES.T, "k": np.arange(203)}, np.linspace(0, 1, 5000), 2
    in_axes = {"rates": 1, "k": 0}, None, None
    found = ab.sweep(
        f, batch, executor=executor, in_axes=in_axes, chunk_size=chunk_size, progress=False
    )
    expected = ab.vmap(f, in_axes)(*batch)
    assert isinstance(found[0], End)
    for ours, theirs in zip(*map(ab.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_failure_has_its_index_and_keeps_what_was_finished(executor):
    matrices = np.eye(2) * RATES[:, :1, None]
    matrices[[77, 78, 150]] = 0
    with pytest.raises(
        np.linalg.LinAlgError, match="instance 77 of the sweep .*Singular"
    ) as caught:
        ab.sweep(np.linalg.inv, matrices, executor=executor, chunk_size=10, progress=False)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, ab.SweepError) and error.index == 77
    assert (
        error.finished[:77].all() and not error.finished[77] and np.isnan(error.results[77]).all()
    )
    assert (error.results[error.finished] == np.linalg.inv(matrices[error.finished])).all()


def test_an_empty_batch_has_empty_results(executor):
    assert ab.sweep(flight, RATES[:0], executor=executor, progress=False).shape == (0, 2)


def test_the_bar_counts_instances(capsys):
    ab.sweep(flight, RATES)
    assert "203/203" in capsys.readouterr().err


def test_callbacks_run_here_and_cannot_travel():
    def f(x):
        return ab.callback(np.cumsum, x, x)

    assert (ab.sweep(f, RATES, progress=False) == RATES.cumsum(1)).all()
    with ProcessPoolExecutor(1) as pool, pytest.raises(ab.FileError, match="cumsum"):
        ab.sweep(f, RATES, executor=pool)


@pytest.mark.parametrize(
    ("batch", "options", "words"),
    [
        ((RATES, RATES[1:, 0]), {}, "one length"),
        ((RATES, 1.0), {}, "None in in_axes"),
        (RATES, {"chunk_size": 0}, "positive"),
    ],
)
def test_a_bad_batch_is_refused(batch, options, words):
    with pytest.raises(ValueError, match=words):
        ab.sweep(flight, batch, **options)


class Counting(Executor):
    """One worker, which runs a task when its result is asked for."""

    _max_workers = 1

    def __init__(self):
        self.sizes, self.waiting, self.most = [], 0, 0

    def submit(self, fn, *args):
        self.sizes.append(len(task := pickle.dumps((fn, args))))
        self.waiting += 1
        self.most = max(self.most, self.waiting)

        def result():
            self.waiting -= 1
            fn, args = pickle.loads(task)
            return fn(*args)

        future = Future()
        future.set_result(None)
        future.result = result
        return future


def test_the_function_and_what_is_shared_travel_once_and_few_chunks_are_in_flight():
    pool, table = Counting(), np.cos(np.arange(10**5))
    found = ab.sweep(
        lambda k, t: t[k], (np.arange(200), table), executor=pool, in_axes=(0, None), chunk_size=4
    )
    assert (found == table[:200]).all() and pool.most == 2
    assert sum(size > 2000 for size in pool.sizes) == 1 and len(pool.sizes) == 50


def slow(x):
    return ab.scan(lambda c, _: (3.9 * c * (1 - c), ()), x, length=2 * 10**6)[0]


def test_a_worker_that_is_stopped_mid_run_changes_no_bit():
    starts, lost = np.linspace(0.1, 0.9, 160), []
    with cluster(3) as workers, Client(workers) as client:
        address, process = next(iter(client.run(os.getpid).items()))

        def stop():
            while not client.run(lambda dask_worker: dask_worker.state.executed_count > 1)[address]:
                pass
            lost.extend(client.processing()[address])
            os.kill(process, signal.SIGKILL)

        threading.Thread(target=stop, daemon=True).start()
        found = ab.sweep(slow, starts, executor=client, chunk_size=4, progress=False)
        assert lost and process not in client.run(os.getpid).values()
    assert (found == ab.vmap(slow)(starts)).all()


def test_a_pool_that_breaks_keeps_what_was_finished():
    class Breaking(Counting):
        def submit(self, fn, *args):
            if len(self.sizes) == 3:
                raise RuntimeError("no more")
            return super().submit(fn, *args)

    with pytest.raises(ab.SweepError, match="from instance 30 on: .* no more") as caught:
        ab.sweep(np.sqrt, RATES, executor=Breaking(), chunk_size=10)
    assert caught.value.index is None and caught.value.finished.sum() == 30


class Plant:
    gain = 2.0

    @ab.compile
    def step(self, x):
        return self.gain * x


def travellers():
    yield from map(ab.compile, [KINDS["loops"], lambda x: x * X])
    yield from (
        flight,
        ab.jac(flight),
        ab.vmap(np.sin),
        KINDS["rule"],
        Plant().step,
        flight.lower(X),
    )
    yield ab.interpolant([np.arange(4.0)], np.arange(4.0) ** 2)
    yield ab.nlp_solver(lambda y: np.sum((y - X / 2) ** 2), tol=1e-10)
    yield functools.partial(ab.discretize(lambda t, x, u, p: -x, 0.1), 0.0, u=None, p=None)
    yield lambdify([sympy.symbols("a b c")], sympy.sin(sympy.Symbol("a")))
    yield ab.hess(lambda x: np.prod(x))
    yield ab.implicit(lambda y: y**3 - X)
    yield ab.integrator(lambda t, y: -y, t_eval=X)
    unravel = ab.tree.ravel({"a": X})[1]
    yield ab.compile(lambda x: unravel(x)["a"])


def call(f):
    return f(X)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_compiled_functions_pickle_into_other_processes(start):
    functions = [*travellers()]
    expected = [*map(call, functions)]
    with multiprocessing.get_context(start).Pool(2) as pool:
        for found, own in zip(pool.map_async(call, functions).get(120), expected, strict=True):
            assert (found == own).all()
    assert pickle.loads(pickle.dumps(flight)) is flight


def test_a_problem_pickles():
    problem = pickle.loads(pickle.dumps(ab.Problem(lambda y, p: np.sum((y - p) ** 2), X, (X,))))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(problem)).solve(args=(2 * X,)).x, 2 * X)


def test_joblib_and_map_blocks_take_compiled_functions():
    f = ab.vmap(ab.grad(lambda x: np.sum(np.sin(x) * x[::-1])))
    parts = joblib.Parallel(2)(joblib.delayed(f)(part) for part in np.array_split(RATES, 3))
    assert (np.vstack(parts) == f(RATES)).all()
    blocks = dask.array.from_array(RATES, chunks=(50, 3)).map_blocks(f)
    for scheduler in "threads", "processes":
        assert (blocks.compute(scheduler=scheduler, num_workers=2) == f(RATES)).all()


def test_a_scripts_own_functions_and_structs_travel(tmp_path):
    script = """if True:
        import multiprocessing, joblib, arbelos as ab

        @ab.struct
        class State:
            x: float

        @ab.compile(static_argnames="n")
        def power(state, n=3):
            return State(state.x * power(state, n - 1).x) if n else State(1.0)

        if __name__ == "__main__":
            states = [State(2.0), State(3.0)]
            for start in "fork", "spawn":
                with multiprocessing.get_context(start).Pool(1) as pool:
                    assert pool.map_async(power, states).get(60) == [State(8), State(27)]
            ends = joblib.Parallel(2)(map(joblib.delayed(power), states))
            assert ends == [State(8), State(27)]"""
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Template:
    def __init__(self, gain):
        self.gain, self.f, self.slope = gain, ab.compile(self.rate), ab.grad(self.rate)
        self.more = {"rates": [ab.compile(self.rate)]}

    def rate(self, x):
        return self.gain * x


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_the_functions_of_a_copied_object_read_that_copy(clone):
    template = Template(2.0)
    other = clone(template)
    other.gain = 5.0
    assert (other.f(1.0), other.slope(1.0), template.f(1.0)) == (5, 5, 2)
    assert clone(template.slope)(1.0) == 2 and other.more["rates"][0](1.0) == 5


def test_a_function_that_cannot_be_pickled_is_its_own_copy():
    gain = ctypes.pointer(ctypes.c_double(2.0))
    called = ab.compile(lambda x: ab.callback(np.sin, x, x))
    functions = [ab.compile(lambda x: gain[0] * x), called.lower(1.0)]
    assert copy.deepcopy(functions) == functions


def test_a_copy_of_a_problem_has_its_own_attributes():
    problem = ab.Problem(lambda x: np.sum((x - 1) ** 2), np.zeros(1))
    problem.log = []
    shallow, deep = copy.copy(problem), copy.deepcopy(problem)
    assert shallow is not problem and shallow.log is problem.log and deep.log is not problem.log
    assert np.allclose(deep.solve().x, 1)
