"""Loops and branches give what Python's do, under every transform."""

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SIZES, assert_same, assert_sparse_derivatives, difference


class Python:
    """The same four functions, as plain Python."""

    @staticmethod
    def scan(func, carry, xs=None, length=None):
        ys = []
        for k in range(len(ab.tree.leaves(xs)[0]) if length is None else length):
            x = k if xs is None else ab.tree.map(lambda leaf, k=k: leaf[k].copy(), xs)
            carry, y = func(carry, x)
            ys.append(ab.tree.map(np.copy, y))
        return carry, ab.tree.map(lambda *rows: np.stack(rows), *ys)

    @staticmethod
    def while_loop(cond, body, carry, max_steps=None):
        while cond(carry):
            carry = body(carry)
        return carry

    @staticmethod
    def cond(pred, if_true, if_false, *args):
        return (if_true if pred else if_false)(*args)

    @staticmethod
    def switch(index, branches, *args):
        return branches[np.clip(index, 0, len(branches) - 1)](*args)


@ab.struct
class State:
    position: np.ndarray
    time: float
    label: str = ab.field(static=True, default="cart")


def scan_over_trees(m, x):
    def step(state, row):
        position = state.position + 0.1 * np.sin(state.position * row["gain"]) + row["push"][0]
        return state.replace(position=position, time=state.time + x[0]), (position[1], None)

    state, (ys, _) = m.scan(step, State(x, 0), {"gain": x[:3], "push": [np.outer(x[:3], x)]})
    return state.position * state.time + ys.sum()


def scan_that_writes_its_carry(m, x):
    def step(carry, k):
        carry[(k + 1) % len(x)] += np.tanh(carry[k % len(x)]) * x[k % 2]
        return carry, carry[:2]

    carry, ys = m.scan(step, x, length=7)
    return carry * x + ys.sum()


def scan_that_swaps_its_carries(m, x):
    (a, b, c), ys = m.scan(lambda c, t: ((c[1], c[2] * t, c[0]), c[0]), (x, x**2, 1 + 0 * x), x[:3])
    return a + 2 * b * c + ys[::-1][0]


def scan_in_a_scan(m, x):
    def outer(carry, t):
        return m.scan(lambda c, k: (np.cos(c * t + k * x), None), carry, length=3)

    return m.scan(outer, x, x[2::-1])[0]


def newtons_square_root(m, x):
    target = 1 + x**2
    return m.while_loop(
        lambda y: np.max(np.abs(y * y - target)) > 1e-13, lambda y: (y + target / y) / 2, target
    )


def while_over_a_tree(m, x):
    def body(carry):
        return {"y": np.sin(carry["y"]) + x, "t": carry["t"] + 0.3, "count": carry["count"] + 1}

    last = m.while_loop(lambda c: c["t"] < 1, body, {"y": x, "t": x[0], "count": 0}, max_steps=50)
    return last["y"] * last["count"] + last["t"]


def while_in_a_while(m, x):
    def outer(carry):
        def inner(c):
            return c[0] + 1, np.cos(c[1]) * x

        return carry[0] + 1, m.while_loop(lambda c: c[0] < carry[0], inner, (0, carry[1]))[1] + x

    return m.while_loop(lambda c: c[0] < 3 + x[1], outer, (0, x))[1]


def while_that_indexes_until_the_end(m, x):
    def body(carry):
        k, y = carry
        y[k] = y[k - 1] * x[k]
        return k + 1, y

    return m.while_loop(lambda c: c[0] < len(x) - (x[0] > 0), body, (1, x))[1]


def while_that_never_runs(m, x):
    return m.while_loop(lambda y: y[0] > 99, lambda y: np.sqrt(y - 99), x**2)


def cond_guards_a_root(m, x):
    return m.cond(x[0] > 0, lambda y: np.sqrt(x[0]) * y, lambda y: np.log(-x[0]) + y**2, x)


def cond_guards_an_index_and_a_solve(m, x):
    k, matrix = np.where(x[0] > 0, 1, 10**6), np.eye(2) * np.maximum(x[0], 0)
    return m.cond(x[0] > 0, lambda: x[k] * x + np.linalg.solve(matrix, x[:2])[0], lambda: -x)


def cond_that_writes_its_argument(m, x):
    def double(state):
        state.position[1:] *= state.position[0]
        return state

    state = m.cond(x[1] > 0, double, lambda state: state.replace(time=2), State(x, x[2]))
    return state.position * state.time + x


def switch_clamps(m, x):
    branches = [np.sin, lambda y: y * x[0], lambda y: np.ones(len(y)), lambda y: y[::-1] ** 2]
    return m.switch(np.floor(4 * x[0] + 2).astype(int), branches, x)


def branches_in_loops(m, x):
    def step(y, t):
        def halve(y):
            return m.while_loop(lambda y: np.abs(y[0]) > 0.1, lambda y: y / 2, y) + t

        return m.cond(t > 0, halve, lambda y: m.switch((y[0] > 0) * 1, [np.cos, np.tanh], y), y), t

    return m.scan(step, x, x[:3])[0]


MODELS = [
    scan_over_trees, scan_that_writes_its_carry, scan_that_swaps_its_carries, scan_in_a_scan,
    newtons_square_root, while_over_a_tree, while_in_a_while, while_that_indexes_until_the_end,
    while_that_never_runs, cond_guards_a_root, cond_guards_an_index_and_a_solve,
    cond_that_writes_its_argument, switch_clamps, branches_in_loops,
]  # fmt: skip


def points(n, count=4):
    batch = np.random.default_rng(n).uniform(0.2, 0.9, (count, n))
    return batch * np.random.default_rng(1).choice([-1, 1], (count, n))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("model", MODELS)
def test_values_are_pythons_alone_and_under_vmap(model, n):
    func, batch = ab.compile(lambda x: model(ab, x)), points(n, 37)
    want = np.stack([model(Python, x) for x in batch.copy()])
    assert_same(np.stack([func(x) for x in batch.copy()]), want)
    assert_same(ab.vmap(func)(batch), want)
    assert_same(ab.vmap(func)(batch[:2]), want[:2])


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("model", MODELS)
def test_derivatives_of_two_orders_agree_with_finite_differences(model, n):
    def func(x):
        return model(ab, x)

    def total(x):
        return np.sum(np.sin(func(x)))

    batch, v, h = points(n, 19), np.cos(np.arange(n)), 1e-6
    jvp, gradient = ab.jvp(func), ab.grad(total)
    forward, reverse = ab.jvp(gradient), ab.vjp(gradient)
    for x in batch[:4]:
        slope = (model(Python, x + h * v) - model(Python, x - h * v)) / (2 * h)
        assert_allclose(jvp(x, v), slope, rtol=1e-5, atol=1e-6)
        assert_allclose(gradient(x) @ v, np.cos(model(Python, x.copy())) @ jvp(x, v), rtol=1e-9)
        curvature = (gradient(x + h * v) - gradient(x - h * v)) / (2 * h)
        assert_allclose(forward(x, v), curvature, atol=1e-5 * (1 + np.abs(curvature).max()))
        assert_same(reverse(x, v), forward(x, v), 1e-9)
    assert_sparse_derivatives(func, batch[0])
    looped = np.stack([gradient(x) for x in batch])
    assert_same(ab.vmap(gradient)(batch), looped)
    assert_same(ab.grad(lambda batch: ab.vmap(total)(batch).sum())(batch), looped)


@pytest.mark.parametrize("model", MODELS)
def test_jacobians_and_hessians_agree_with_finite_differences(model):
    x, jacobian = points(3)[0], ab.jac(lambda x: model(ab, x))
    assert_allclose(jacobian(x), difference(lambda x: model(Python, x), x), rtol=1e-6, atol=1e-7)
    hessian = ab.hess(lambda x: model(ab, x))(x)
    assert_allclose(hessian, difference(jacobian, x), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("model", [scan_over_trees, newtons_square_root, branches_in_loops])
def test_control_flow_runs_outside_a_compiled_function_too(model):
    assert_same(model(ab, points(3)[0]), model(Python, points(3)[0]))


def doublings(x, max_steps):
    return ab.while_loop(lambda y: y < 100, lambda y: 2 * y, x, max_steps)


@pytest.mark.parametrize("transform", [ab.compile, ab.grad, ab.hess])
def test_a_loop_may_take_max_steps_and_no_more(transform):
    func = transform(lambda x: doublings(x, 3) ** 2)
    assert np.isfinite(func(13.0))
    with pytest.raises(ab.SolverError, match="max_steps"):
        func(12.0)
    with pytest.raises(ab.SolverError, match="max_steps"):
        ab.vmap(func)(np.r_[np.full(500, 13.0), 12.0])
    assert doublings(100.0, 0) == 100


def test_reverse_mode_needs_no_bound_on_the_steps():
    def decay(rate):
        return ab.while_loop(lambda y: y > 0.5, lambda y: y * (1 - rate), 1.0)

    rate = 1e-6
    steps = np.ceil(np.log(0.5) / np.log1p(-rate))
    assert_allclose(ab.grad(decay)(rate), -steps * (1 - rate) ** (steps - 1), rtol=1e-8)


def test_a_scan_of_no_steps_returns_its_start_and_no_rows():
    def run(x):
        return ab.scan(lambda c, row: (c * row, np.outer(c, c)), x, np.zeros((0, 2)))

    assert_same(run(np.ones(2)), (np.ones(2), np.zeros((0, 2, 2))))
    assert_array_equal(ab.grad(lambda x: run(x)[0].sum())(np.ones(2)), [1, 1])


def test_a_carry_widens_as_in_a_python_loop():
    xs = np.ones(3, np.float32)
    assert_same(ab.scan(lambda c, x: (c + x, None), 0, xs)[0], np.float32(3))
    assert_same(ab.scan(lambda c, x: (c + x, None), np.int64(0), xs)[0], np.float64(3))
    assert_same(ab.cond(True, lambda: 1, lambda: 0.5), np.float64(1))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: ab.scan(lambda c, t: c, 0.0, x), ab.ShapeDtypeError, "pair"),
        (lambda x: ab.scan(lambda c, t: (x, t), 0.0, x), ab.ShapeDtypeError, "keep its shape"),
        (lambda x: ab.scan(lambda c, t: ([c], t), 0.0, x), ab.ShapeDtypeError, "structure"),
        (lambda x: ab.scan(lambda c, t: (c, t), 0.0, x, 4), ValueError, "one length"),
        (lambda x: ab.scan(lambda c, t: (c, t), 0.0), ValueError, "xs or length"),
        (lambda x: ab.scan(lambda c, t: (c, t), 0.0, length=-1), ValueError, "length"),
        (
            lambda x: ab.vmap(lambda y: ab.scan(lambda c, t: (c, t), 0.0, length=y.argmax()))(
                x[None]
            ),
            ab.TraceError,
            "length",
        ),
        (lambda x: ab.scan(lambda c, t: (c, t), "a", x), ab.TraceError, "str"),
        (lambda x: ab.while_loop(lambda c: c > 0, np.sin, x), ValueError, "one value"),
        (lambda x: ab.while_loop(lambda c: c[0] > 0, print, x), ab.ShapeDtypeError, "structure"),
        (lambda x: ab.cond(x > 0, np.sin, np.cos, x), ValueError, "one value"),
        (lambda x: ab.cond(x[0] > 0, np.sin, np.sum, x), ab.ShapeDtypeError, "shape"),
        (lambda x: ab.cond(x[0] > 0, np.sin, np.modf, x), ab.ShapeDtypeError, "one branch"),
        (lambda x: ab.switch(0, [], x), ValueError, "at least one"),
    ],
)
def test_a_wrong_use_says_what_is_wrong(call, error, words):
    with pytest.raises(error, match=words):
        ab.compile(call)(np.ones(3))


@pytest.mark.parametrize(
    "run",
    [
        lambda m, body, x: m.scan(lambda c, t: (body(c), 0.0), x[0], x)[0],
        lambda m, body, x: m.while_loop(lambda c: c < 4, body, x[0]),
        lambda m, body, x: m.cond(x[0] > 0, body, np.sin, x[0]),
    ],
)
@pytest.mark.parametrize("n", SIZES)
def test_a_body_writes_into_an_array_from_outside(run, n):
    def model(m, x):
        def body(value):
            x[1] += value
            return value + 1

        return run(m, body, x), x

    assert_same(ab.compile(lambda x: model(ab, x))(np.ones(n)), model(Python, np.ones(n)))
