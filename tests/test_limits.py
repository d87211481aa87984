"""Passing a limit is refused quickly and in little memory, and long use does not grow."""

import re
import warnings

import arbelos as ab
import numpy as np
import pytest
from test_processes import run

# The cap just lets the allocator reserve one more GiB, which would leave nothing for anyone else.
CAPPED = """
import resource, time
ab.compile(np.sum)(np.ones(10**6))
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30 + 2**23,) * 2)

def deep(n):
    return np.sin if n == 0 else ab.compile(lambda x: deep(n - 1)(x))

def endless(x):
    while True:
        x = x * x + x

def nested(n):
    tree = 1.0
    for _ in range(n):
        tree = [tree]
    return tree

try:
    {}
except (ab.LimitError, ValueError) as error:
    np.empty(2**28, np.uint8)  # The address space has come back.
    print(error, ab.grad(np.sin)(0.0))
"""


@pytest.mark.parametrize(
    ("call", "way_out"),
    [
        ("ab.compile(endless)(np.ones(250))", "Use scan or vmap"),
        ("ab.grad(endless)(1.0)", "Use scan or vmap"),
        ("ab.compile(deep(100))(1.0)", "call itself"),
        ("ab.compile(lambda x: x)(nested(10_000))", "nest"),
        ("ab.jac(np.sin)(np.ones(10**5))", "sparse=True"),
        ("ab.hess(lambda x: np.sum(np.diff(x) ** 4))(np.ones(10**5))", "sparse=True"),
        ("ab.jac(np.sin)(np.ones(30_000))", "sparse=True"),
        ("ab.jac(lambda x: np.cumsum(x) ** 2, sparse=True)(np.ones(10**6))", "jvp"),
        ("ab.compile(lambda x: np.outer(x, x))(np.ones(10**5))", "elements"),
        ("ab.compile(lambda x: np.outer(x, x))(np.ones(50_000))", "no memory"),
    ],
)
def test_under_a_memory_cap_a_limit_is_refused_with_the_way_out(call, way_out):
    said = run(CAPPED.format(call))
    assert way_out in said and said.endswith(" 1.0")


def test_compiling_and_dropping_100000_functions_leaves_memory_flat():
    program = """
def sizes():
    return [int(pages) * 4096 / 2**20 for pages in open("/proc/self/statm").read().split()[:2]]

for k in range(100_000):
    if k == 10_000:
        before = sizes()
    f = lambda x: np.sum(x * x + k)
    assert (ab.compile(f) if k % 50 else ab.value_and_grad(f))(np.ones(2 if k % 100 else 999))
print(max(np.subtract(sizes(), before)))
"""
    assert float(run(program)) < 40


class Plain:
    @ab.compile
    def twice(self, x):
        return 2 * x


@ab.struct
class Tagged:
    x: float
    tag: int = ab.field(static=True)


def scaled():
    return ab.compile(lambda x, gain: gain * ab.tree.leaves(x)[0], static_argnames="gain")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f, k: f(np.ones(1 + k % 2), gain=k / 2), "value of its argument `gain`"),
        (lambda f, k: f(np.ones(k), 2), "shape or dtype of its argument `x`"),
        (lambda f, k: f(Tagged(1.0, k), 2), "static fields of its argument `x`"),
    ],
)
def test_a_function_that_keeps_retracing_warns_once_and_names_the_argument(call, words):
    f = scaled()
    with pytest.warns(ab.RetraceWarning, match=re.escape(words)) as caught:
        for k in range(100):
            call(f, k)
    assert [each.filename for each in caught] == [__file__]


def test_a_few_shapes_called_often_draw_no_warning():
    f = scaled()
    with warnings.catch_warnings(action="error"):
        assert sum(f(np.ones(k % 20), 1).sum() for k in range(200)) == 1900
