"""What a function reads and writes outside itself, its effects, its draws and its source."""

import array
import collections
import contextlib
import gc
import importlib
import linecache
import os
import subprocess
import sys
import types
import weakref

import arbelos as ab
import numpy as np
import pytest
from exported import output
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SIZES, counted
from scipy import optimize


def test_a_number_that_keeps_changing_becomes_an_input():
    settings = types.SimpleNamespace(gain=0.0)
    func, traces = counted(lambda x: settings.gain * x)
    for settings.gain in np.linspace(0, 1, 50).tolist():
        assert func(2.0) == 2 * settings.gain
    assert len(traces) == 2


@pytest.mark.parametrize("n", SIZES)
def test_a_table_of_indices_is_compared_unless_it_is_frozen(n):
    table, x = np.arange(n)[::-1].copy(), np.arange(n) ** 2.0
    fixed = ab.frozen(table)
    func = ab.jac(lambda x: x[table] + x[fixed], sparse=True)
    assert func(x)[0, n - 1] == 2
    table[0] = 0
    assert (func(x)[0, 0], func(x)[0, n - 1]) == (1, 1)
    with pytest.raises(ValueError, match="read-only"):
        fixed[0] = 0


@pytest.mark.parametrize(
    "make", [lambda x: array.array("d", x), collections.UserList, lambda x: dict(enumerate(x))]
)
def test_a_change_in_any_container_is_seen(make):
    gains = make([1.0, 2.0])
    func = ab.compile(lambda x: x * gains[0])
    assert func(2.0) == 2
    gains[0] = 3.0
    assert func(2.0) == 6


def test_solvers_see_changes():
    plant = types.SimpleNamespace(level=4.0)
    problem = ab.Problem(lambda x: (x - plant.level) ** 2, 0.0)
    solve = ab.compile(lambda: ab.root(lambda x: x - plant.level, 1.0))
    for plant.level in (4.0, 9.0, 1.0):
        assert_allclose([problem.solve().x, solve()], plant.level, 1e-6)


class Filter:
    def __init__(self):
        self.level = 0.0

    def step(self, x):
        self.level += 0.5 * (x - self.level)
        return self.level**2


def test_a_derivative_leaves_the_state_alone_and_a_batch_refuses_it():
    smooth = Filter()
    assert (ab.grad(smooth.step)(2.0), smooth.level) == (1, 0)
    with pytest.raises(ab.TraceError, match="self.level"):
        ab.vmap(smooth.step)(np.ones(3))


def test_state_lives_in_the_work_struct_of_c(tmp_path):
    source = ab.codegen(Filter().step, (2.0,), name="f", output_dir=tmp_path)[1]
    main = """#include <stdio.h>
        #include "f.h"
        int main(void) {
            f_arg_t arg; f_res_t res; f_work_t work; int k;
            f_init(&arg, &res, &work);
            for (k = 0; k < 2; k++)
                if (!f_step(&arg, &res, &work)) printf("%g ", (double)res.result);
            return 0;
        }
    """
    assert output(tmp_path, main.rstrip(" "), source).split() == ["1", "2.25"]


def test_a_file_keeps_writes_to_arguments_and_refuses_other_state(tmp_path):
    def halve(x):
        x *= 0.5
        return x.sum()

    ab.save(halve, tmp_path / "f.arb", np.ones(2))
    assert ab.load(tmp_path / "f.arb")(x := np.full(2, 4.0)) == 4 and x.tolist() == [2, 2]
    with pytest.raises(ab.FileError, match="self.level"):
        ab.save(Filter().step, tmp_path / "g.arb", 1.0)


def test_a_callback_sees_what_was_assigned_before_it():
    box, table = types.SimpleNamespace(level=0.0), np.zeros(2)

    def func(x):
        box.level = 2 * x
        return ab.callback(lambda: box.level, 0.0)

    def unseen(x):
        table[0] = x
        return ab.callback(lambda: table[0], 0.0)

    assert [*map(ab.compile(func), (1.0, 4.0))] == [2, 8]
    with pytest.raises(ab.TraceError, match="would not see the change to `table`"):
        ab.compile(unseen)(1.0)


def test_overlapping_arguments_share_writes():
    def shift(a, b):
        a[1] = 9
        return b[0]

    x = np.zeros(4)
    assert ab.compile(shift)(x[:3], x[1:]) == x[1] == 9


def test_effects_happen_in_order_and_once_under_a_gradient(capsys):
    def func(x):
        while x < 3:
            print(f"at {x:.1f}")
            x = x * 2
        return x

    assert ab.grad(func)(1.0) == 4
    ab.vmap(func)(np.array([2.0, 0.8]))
    assert capsys.readouterr().out.split()[1::2] == ["1.0", "2.0", "2.0", "0.8", "1.6"]


@pytest.mark.parametrize("manager", [np.printoptions, contextlib.redirect_stdout])
def test_a_manager_that_would_change_a_print_is_refused(manager):
    def func(x):
        with manager(None):
            print(x)

    with pytest.raises(ab.TraceError, match="with manager"):
        ab.compile(func)(1.0)


def test_a_function_may_seed_the_global_generator():
    def func(x):
        np.random.seed(3)
        return x + np.random.rand()

    compiled = ab.compile(func)
    assert compiled(1.0) == compiled(1.0) == func(1.0)


def test_the_draws_of_a_batch_repeat_on_any_number_of_threads():
    program = """if 1:
        import arbelos as ab, numpy as np
        rng = np.random.default_rng(5)
        x = ab.vmap(lambda x: x + rng.normal())(np.zeros(200_000))
        print(repr(x.sum()), abs(x.std() - 1) < 0.01, len({*x}))
    """
    one, two = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"ARBELOS_NUM_THREADS": n}, text=True
        )
        for n in "12"
    )
    assert one == two and one.split()[1:] == ["True", "200000"]


def test_a_solver_refuses_a_draw():
    rng = np.random.default_rng(0)
    with pytest.raises(ab.TraceError, match="no meaning"):
        ab.odeint(lambda t, x: rng.normal() - x, (0, 1), 1.0)


@pytest.mark.filterwarnings("ignore::arbelos.RetraceWarning")
def test_a_trace_that_is_dropped_from_the_cache_is_freed():
    func = ab.compile(lambda x, k: x + k, static_argnums=1)
    first = weakref.ref(func._find(1.0, 0)[0])
    assert [func(1.0, k) for k in range(1, 600)][-1] == 600
    gc.collect()
    assert first() is None


RAMP = "def ramp(x):\n    if x > 0:\n        return GAIN * x\n    return 0.0\nGAIN = 2.0\n"


def test_a_cell_of_a_notebook_has_source(monkeypatch):
    name, scope = "<cell 1>", {}
    exec(compile(RAMP, name, "exec"), scope)
    monkeypatch.setitem(linecache.cache, name, (len(RAMP), None, RAMP.splitlines(True), name))
    assert_array_equal(ab.vmap(scope["ramp"])(np.array([-1.0, 3.0])), [0, 6])


def test_a_function_without_source_is_guarded_but_cannot_branch():
    exec(RAMP + "scaled = lambda x: GAIN * x", scope := {})
    scaled = ab.compile(scope["scaled"])
    assert scaled(1.0) == 2
    scope["GAIN"] = 5.0
    assert scaled(1.0) == 5
    with pytest.raises(ab.TraceError, match="no source"):
        ab.grad(scope["ramp"])(1.0)


def test_a_file_that_was_edited_is_not_taken_for_the_running_code(tmp_path, monkeypatch):
    (path := tmp_path / "edited_model.py").write_text("def twice(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited_model")
    path.write_text("def twice(x):\n    return 3 * x\n")
    assert ab.compile(module.twice)(1.0) == 2


@pytest.mark.parametrize("is_printed", [False, True])
@pytest.mark.parametrize(
    ("solve", "error"),
    [
        (lambda c: ab.root(lambda y: y**2 + c, 1.0), ab.SolverError),
        (lambda c: optimize.brentq(lambda y: y**2 + c, 0, 9), ValueError),
        (lambda c: np.ones(3)[np.array([0, 1]) + 5 * (c > 0)].sum() + 1, IndexError),
    ],
)
def test_the_stores_before_a_failing_step_are_made(solve, error, is_printed, capsys):
    state = {"begun": 0, "ended": 0}

    @ab.compile
    def func(targets, roots):
        for k, target in enumerate(targets):
            state["begun"] += 1
            if is_printed:
                print(k)
            roots[k] = solve(target)
            state["ended"] += 1

    roots = np.zeros(3)
    with pytest.raises(error):
        func(np.array([-9.0, 1.0, -1.0]), roots)
    assert state == {"begun": 2, "ended": 1} and roots == pytest.approx([3, 0, 0])
    func(np.full(3, -9.0), roots)
    assert state == {"begun": 5, "ended": 4} and roots == pytest.approx([3, 3, 3])
    assert capsys.readouterr().out.split() == [*"01012"] * is_printed
