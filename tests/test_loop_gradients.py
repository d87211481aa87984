"""Gradients of loops that fill an array, which store what each iteration read of it."""

import subprocess
import sys
from pathlib import Path

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose


def repeated(update, y, length):
    return ab.scan(lambda y, i: (update(y, i), None), y, length=length)[0]


def put(y, index, value):
    y = y.copy()
    y[index] = value
    return y


def row(x, y, i):
    return put(y, i, np.tanh(y[i - 1]) * y[i - 2] + x[i])


def in_a_branch(x, y, i):
    return ab.cond(y[i - 1, 0] > 1, lambda: row(x, y, i), lambda: put(y, i, y[i - 1] ** 2 + x[i]))


def entry(x, y, i, j):
    return put(y, (i, j), np.sin(y[i - 1, j]) * np.cos(y[i, j - 1]) + x[i, j])


def in_a_loop(x, y, i):
    return repeated(lambda y, j: entry(x, y, i, j), y, x.shape[1])


def in_a_branch_of_a_loop(x, y, i):
    def update(y, j):
        return ab.cond(
            y[i - 1, j] > 0.7, lambda: entry(x, y, i, j), lambda: put(y, (i, j), x[i, j])
        )

    return repeated(update, y, x.shape[1])


def in_a_while_loop(x, y, i):
    def goes_on(carry):
        y, j = carry
        return (j <= i % x.shape[1]) & (y[i - 1, j % x.shape[1]] < 1.6)

    return ab.while_loop(goes_on, lambda c: (entry(x, c[0], i, c[1]), c[1] + 1), (y, 0))[0]


def through_a_product(x, y, i):
    return put(y, i, np.tanh(np.outer(x[0], x[1]) @ y[i - 1] / len(x[0])) + x[i])


UPDATES = [row, in_a_branch, in_a_loop, in_a_branch_of_a_loop, in_a_while_loop, through_a_product]


def total(update):
    return lambda x: np.sum(repeated(lambda y, i: update(x, y, i), 0.5 * x, len(x)) ** 2)


@pytest.mark.parametrize("shape", [(40, 7), (9, 260)])
@pytest.mark.parametrize("update", UPDATES)
def test_the_gradient_agrees_with_forward_mode_to_second_order(update, shape):
    x, v, w = np.random.default_rng(0).random((3, *shape))
    func = total(update)
    assert_allclose(np.vdot(ab.grad(func)(x), v), ab.jvp(func)(x, v), rtol=1e-11)
    wanted = ab.jvp(ab.jvp(func))(x, w, v)
    for product in (ab.jvp, ab.vjp):
        assert_allclose(np.vdot(product(ab.grad(func))(x, v), w), wanted, rtol=1e-10)


def unrolled(x):
    """Fills rows by recursion, which is never a loop step."""

    def filled(y, start, stop):
        if stop - start == 1:
            return row(x, y, start)
        return filled(filled(y, start, (start + stop) // 2), (start + stop) // 2, stop)

    return np.sum(filled(0.5 * x, 0, len(x)) ** 2)


def test_an_unrolled_loop_has_the_gradient_of_the_rolled_one():
    x = np.random.default_rng(0).random((40, 260))
    assert_allclose(ab.grad(unrolled)(x), ab.grad(total(row))(x), rtol=1e-11)


def test_each_of_several_arrays_has_its_own_log():
    def func(x):
        def step(carry, i):
            y, z, picks = carry
            picked = ab.cond(
                x[i, 0] > 0.5, lambda: y[i - 1, picks[i - 1] % 260], lambda: z[i - 1, 0]
            )
            picks = put(picks, i, picks[i - 1] + 7)
            return (put(y, i, np.sin(z[i - 1]) * picked), put(z, i, y[i - 1] * x[i]), picks), None

        y, z, _ = ab.scan(step, (x, 2 * x, np.zeros(300, int)), length=len(x))[0]
        return np.sum(y * z)

    x, v = np.random.default_rng(0).random((2, 9, 260))
    assert_allclose(np.vdot(ab.grad(func)(x), v), ab.jvp(func)(x, v), rtol=1e-11)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory as Linux gives it")
def test_the_gradient_takes_memory_like_the_array():
    # The array has 2 MB, and a copy for each iteration would have 2 GB.
    program = """
from test_loop_gradients import *
for update in UPDATES:
    ab.grad(total(update))(np.full((1000, 260), 0.6))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    command, folder = [sys.executable, "-c", program], Path(__file__).parent
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    assert int(done.stdout) < 400_000
