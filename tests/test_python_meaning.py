"""A compiled function means what the same function means in Python.

The oracle is the function run uncompiled. A warning is not a fix. An exception is accepted only
inside `or_refusal`, and must name the cause in its own words, not just in a quoted source line.
"""

import contextlib
import linecache
import random
import subprocess
import sys
import time
import types

import arbelos as ab
import numpy as np
import pytest
from exported import Exported
from numpy.testing import assert_allclose
from scipy import stats

GAIN = 2.0
X = np.array([1.0, -2.0, 3.0])


def same(got, want):
    assert_allclose(got, want, rtol=1e-12, atol=1e-14)


def agrees(func, *args):
    same(ab.compile(func)(*args), func(*args))


def follows(func, change):
    """After `change()`, the function that was compiled before it still agrees with Python."""
    compiled = ab.compile(func)
    before = func(X)
    same(compiled(X), before)
    change()
    assert not np.allclose(func(X), before)
    same(compiled(X), func(X))


@contextlib.contextmanager
def or_refusal(*causes):
    try:
        yield
    except ab.Error as error:
        message = str(error)
        for line in linecache.getlines(__file__):
            if len(line.strip()) > 8:
                message = message.replace(line.strip(), "")
        assert any(cause in message for cause in causes), error


def run_c(folder, func, args, body, **options):
    """The numbers that `body` prints, after `func` is exported as `f` and initialised."""
    ab.codegen(func, args, return_names=["y"], output_dir=folder, name="f", **options)
    (folder / "main.c").write_text(
        '#include <stdio.h>\n#include "f.h"\n'
        "static f_arg_t arg; static f_res_t res; static f_work_t work;\n"
        '#define STEP() if (f_step(&arg, &res, &work)) return 1; printf("%.9g ", (double)res.y)\n'
        f"int main(void) {{ f_init(&arg, &res, &work); {body} return 0; }}\n"
    )
    subprocess.run(["cc", "-std=c99", "main.c", "f.c", "-lm", "-o", "main"], cwd=folder, check=True)
    printed = subprocess.run([folder / "main"], check=True, capture_output=True, text=True).stdout
    return [float(word) for word in printed.split()]


# What a function reads


def test_changed_global_is_seen(monkeypatch):
    follows(lambda x: GAIN * x, lambda: monkeypatch.setitem(globals(), "GAIN", 5.0))


def amplify(x):
    return GAIN * x


def test_changed_global_of_a_callee_is_seen_by_the_gradient(monkeypatch):
    slope = ab.grad(lambda x: amplify(x) ** 2)
    same(slope(1.0), 8.0)
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    same(slope(1.0), 18.0)


def test_changed_closure_cell_is_seen():
    gain = 2.0

    def retune():
        nonlocal gain
        gain = 7.0

    follows(lambda x: gain * x, retune)


def test_changed_attribute_is_seen():
    plant = types.SimpleNamespace(mass=2.0)
    follows(lambda x: x / plant.mass, lambda: setattr(plant, "mass", 4.0))


def test_changed_attribute_of_self_is_seen():
    class Proportional:
        kp = 1.0

        @ab.compile
        def command(self, error):
            return self.kp * error

    controller = Proportional()
    same(controller.command(X), X)
    controller.kp = 10.0
    same(controller.command(X), 10 * X)


def test_changed_dict_entry_is_seen():
    gains = {"kp": 1.0}
    follows(lambda x: gains["kp"] * x, lambda: gains.update(kp=3.0))


def test_mutated_captured_array_is_seen():
    matrix = np.eye(3)
    follows(lambda x: matrix @ x, lambda: matrix.__setitem__((0, 1), 4.0))


def test_changed_flag_takes_the_other_branch():
    settings = {"saturate": False}
    follows(
        lambda x: np.clip(x, -1, 1) if settings["saturate"] else x,
        lambda: settings.update(saturate=True),
    )


def test_changed_parameter_is_seen_by_a_discretised_model():
    plant = {"decay": 1.0}
    step = ab.discretize(lambda t, x, u, p: -plant["decay"] * x, 0.1, method="euler")
    same(step(0.0, X, 0.0, 0.0), 0.9 * X)
    plant["decay"] = 5.0
    same(step(0.0, X, 0.0, 0.0), 0.5 * X)


def test_iterator_advances_at_each_call():
    setpoints = iter([1.0, 2.0, 3.0, 4.0])
    with or_refusal("iterator", "setpoints"):
        error = ab.compile(lambda x: next(setpoints) - x)
        same([error(0.0) for _ in range(3)], [1, 2, 3])


def test_clock_is_read_at_each_call():
    with or_refusal("clock", "perf_counter"):
        age = ab.compile(lambda start: time.perf_counter() - start)
        first = age(0.0)
        time.sleep(0.02)
        assert age(0.0) > first + 0.01


# Random draws


def assert_fresh(draws, law):
    draws = np.ravel(draws)
    assert len(np.unique(draws)) == len(draws)
    assert stats.kstest(draws, law.cdf).pvalue > 1e-5


def test_generator_draws_anew_at_each_call_and_repeats_with_its_seed():
    def run(seed):
        rng = np.random.default_rng(seed)
        measure = ab.compile(lambda x: x + rng.normal(scale=0.5))
        return np.array([measure(3.0) for _ in range(500)])

    assert_fresh(run(0), stats.norm(3, 0.5))
    same(run(0), run(0))
    assert not np.allclose(run(0), run(1))


def test_np_random_draws_anew_at_each_call_and_repeats_with_its_seed():
    measure = ab.compile(lambda x: x + np.random.rand(2))

    def run(seed):
        np.random.seed(seed)
        return np.array([measure(1.0) for _ in range(250)])

    assert_fresh(run(0), stats.uniform(1, 1))
    same(run(0), run(0))
    assert not np.allclose(run(0), run(1))


def test_standard_library_draws_anew_at_each_call():
    random.seed(0)
    measure = ab.compile(lambda x: x + random.gauss(0, 1))
    assert_fresh([measure(0.0) for _ in range(500)], stats.norm())


def test_rows_of_vmap_draw_independently():
    def run():
        rng = np.random.default_rng(0)
        return ab.vmap(lambda x: x + rng.normal())(np.zeros(2000))

    assert_fresh(run(), stats.norm())
    same(run(), run())


def test_steps_of_scan_draw_independently():
    rng = np.random.default_rng(0)
    _, walk = ab.scan(lambda x, k: (x + rng.normal(), x), 0.0, length=2000)
    assert_fresh(np.diff(walk).round(11), stats.norm())


# What a function writes


def test_write_into_an_argument_reaches_the_caller():
    def advance(x, rate):
        x += 0.1 * rate
        return np.sum(x)

    ours, theirs = X.copy(), X.copy()
    same(ab.compile(advance)(ours, X), advance(theirs, X))
    same(ours, theirs)


def test_two_arguments_that_are_one_array_share_writes():
    def clear_then_sum(a, b):
        a[0] = 0.0
        return np.sum(b)

    ours, theirs = X.copy(), X.copy()
    same(ab.compile(clear_then_sum)(ours, ours), clear_then_sum(theirs, theirs))


def test_write_into_a_dict_argument_reaches_the_caller():
    def accumulate(state, error):
        state["sum"] = state["sum"] + error
        return state["sum"]

    compiled, state = ab.compile(accumulate), {"sum": 0.0}
    same([compiled(state, 1.0) for _ in range(3)], [1, 2, 3])


class Integrator:
    def __init__(self):
        self.integral = 0.0

    def step(self, error):
        self.integral += 0.1 * error
        return self.integral


def test_attribute_keeps_state_between_calls():
    ours, theirs = Integrator(), Integrator()
    step = ab.compile(ours.step)
    same([step(e) for e in X], [theirs.step(e) for e in X])
    same(ours.integral, theirs.integral)


def test_attribute_keeps_state_between_steps_in_c(tmp_path):
    with or_refusal("integral"):
        steps = run_c(tmp_path, Integrator().step, (1.0,), "STEP(); STEP(); STEP();")
        assert_allclose(steps, [0.1, 0.2, 0.3], rtol=1e-6)


def test_counter_in_a_closure_counts_calls():
    ticks = 0

    def ramp(slope):
        nonlocal ticks
        ticks += 1
        return slope * ticks

    compiled = ab.compile(ramp)
    same([compiled(2.0) for _ in range(3)], [2, 4, 6])


def test_list_logs_the_numbers_of_each_call():
    log = []

    def command(error):
        log.append(2 * error)
        return -error

    compiled = ab.compile(command)
    for error in (1.0, 2.0, 3.0):
        compiled(error)
    assert len(log) == 3
    same(log, [2, 4, 6])


def test_print_shows_the_numbers_of_each_call(capfd):
    def noisy(x):
        print("x =", x)
        return 2 * x

    def printed(func):
        func(1.5), func(2.5)
        sys.stdout.flush()
        return capfd.readouterr().out

    assert printed(ab.compile(noisy)) == printed(noisy)


def test_assert_checks_each_call():
    def period(length):
        assert length > 0, "length must be positive"
        return np.sqrt(length)

    compiled = ab.compile(period)
    same(compiled(4.0), 2.0)
    with pytest.raises(AssertionError, match="length must be positive"):
        compiled(-4.0)


def test_assert_is_checked_in_a_model_a_file_and_c(tmp_path):
    def decay(t, x, rate):
        assert rate >= 0, "it grows"
        return -rate * x

    ab.save(decay, tmp_path / "decay", 0.0, 1.0, 1.0)
    for run in (
        ab.load(tmp_path / "decay"),
        ab.discretize(decay, 0.1),
        Exported(decay, (0.0, 1.0, 1.0), tmp_path),
        lambda t, x, rate: ab.odeint(decay, (t, 1), x, args=(rate,)),
        lambda t, x, rate: ab.root(lambda x, rate: decay(t, x, rate) + 1, x, args=(rate,)),
    ):
        run(0.0, 1.0, 1.0)
        # C gives only a status, and a file holds no message.
        with pytest.raises(Exception, match=r"it grows|an assert|^\d+$"):
            run(0.0, 1.0, -1.0)


def test_scalar_result_is_not_changed_through_another_name():
    def history(step):
        x, kept = step(1.0), []
        for _ in range(3):
            kept.append(x)
            x += 1.0
        return kept

    same(history(ab.compile(lambda x: np.sin(x))), history(np.sin))


# Structs


@ab.struct
class Servo:
    angle: float  # given in degrees, kept in radians

    def __post_init__(self):
        object.__setattr__(self, "angle", self.angle * (np.pi / 180))


def test_post_init_does_not_run_again_on_an_argument():
    agrees(lambda servo: np.sin(servo.angle), Servo(90.0))


def test_post_init_does_not_run_again_on_a_result():
    same(ab.compile(lambda degrees: Servo(degrees))(90.0).angle, np.pi / 2)


def test_post_init_does_not_run_again_on_unravelling():
    vector, unravel = ab.tree.ravel(Servo(90.0))
    same(unravel(vector).angle, np.pi / 2)


@ab.struct
class Oscillator:
    stiffness: float
    omega: float = ab.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "omega", np.sqrt(self.stiffness))


def test_derived_field_is_not_cut_from_the_gradient():
    # The slope may be given on the field that was derived, or on the one it came from.
    slope = ab.grad(lambda oscillator: 3 * oscillator.omega)(Oscillator(4.0))
    assert np.isclose(slope.stiffness, 0.75) or (slope.stiffness == 0 and slope.omega == 3)


# Callbacks


def counter():
    calls = []

    def read(*_):
        calls.append(None)
        return np.float64(len(calls))

    return read


def test_callback_runs_for_each_row_of_vmap():
    read = counter()
    rows = ab.vmap(lambda x: x + ab.callback(read, np.zeros(()), 1.0))(np.zeros(4))
    same(np.sort(rows), [1, 2, 3, 4])


def test_callback_runs_at_each_step_of_scan():
    read = counter()

    def poll(channel):
        return ab.scan(lambda c, k: (c, ab.callback(read, np.zeros(()), channel)), 0.0, length=4)[1]

    same(ab.compile(poll)(1.0), [1, 2, 3, 4])


def test_two_equal_callbacks_both_run():
    read = counter()

    def difference(channel):
        first = ab.callback(read, np.zeros(()), channel)
        return ab.callback(read, np.zeros(()), channel) - first

    same(ab.compile(difference)(1.0), 1)


# Branches that Python takes on types and exceptions


def test_except_does_not_swallow_a_trace_error():
    def limited(x):
        try:
            return x if x < 1 else 1.0
        except Exception:
            return 0.0 * x

    with or_refusal("traced"):
        agrees(limited, 0.5)


def test_except_catches_a_division_by_zero():
    def ratio(a, b):
        try:
            return a / b
        except ZeroDivisionError:
            return 0.0

    with or_refusal("ZeroDivisionError", "except"):
        agrees(ratio, 1.0, 0.0)


def test_errstate_raise_is_not_ignored():
    def checked_root(x):
        with np.errstate(invalid="raise"):
            return np.sqrt(x)

    with or_refusal("errstate"), pytest.raises(FloatingPointError):
        ab.compile(checked_root)(X)


def test_is_true_sees_a_bool_argument():
    with or_refusal("`is`", "identity", "enabled"):
        agrees(lambda x, enabled: 2 * x if enabled is True else 0 * x, X, True)


def test_is_sees_one_array_passed_twice():
    agrees(lambda a, b: a if a is b else a - b, X, X)


def test_float_argument_is_a_float():
    agrees(lambda k, x: k * x if isinstance(k, float) else -x, 2.0, X)


def test_array_argument_is_an_ndarray():
    agrees(lambda x: np.sum(x) if isinstance(x, np.ndarray) else x, X)


def test_scalar_argument_is_a_scalar():
    agrees(lambda q: q * np.eye(2) if np.isscalar(q) else q, 3.0)


def test_scalar_argument_has_no_len():
    agrees(lambda q: q if hasattr(q, "__len__") else q * np.ones(2) + 1, 3.0)


def test_python_int_does_not_wrap_around():
    with or_refusal("overflow", "64"):
        agrees(lambda ticks: ticks * ticks / 1e18, 5_000_000_000)


# Other libraries' objects


def test_ufunc_is_not_mistaken_for_numpys_of_the_same_name():
    numba = pytest.importorskip("numba")

    @numba.vectorize(["float64(float64, float64)"])
    def power(volts, amps):
        return volts * amps

    agrees(lambda v, i: power.ufunc(v, i), np.array([12.0, 5.0]), np.array([2.0, 3.0]))


def test_series_are_aligned_by_label():
    pd = pytest.importorskip("pandas")
    target = pd.Series({"roll": 1.0, "pitch": 2.0})
    measured = pd.Series({"pitch": 20.0, "roll": 10.0})
    with or_refusal("Series", "pandas"):
        agrees(lambda a, b: np.sum((a - b) ** 2), target, measured)


def test_state_that_starts_as_integer_zero_is_not_truncated(tmp_path):
    def lag(state, u):
        return state + 0.25 * (u - state)

    with or_refusal("state"):
        got = run_c(tmp_path, lag, (0, 1.0), "STEP(); arg.state = res.y; STEP();")
        assert_allclose(got, [lag(0, 1.0), lag(lag(0, 1.0), 1.0)])
