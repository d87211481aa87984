"""Slices whose bounds are traced."""

import itertools
import re

import arbelos as ab
import numpy as np
import pytest
from exported import Exported
from oracle import (
    assert_as_numpy,
    assert_differentiable,
    assert_means,
    assert_same,
    counted,
    in_numpy,
)

# Each line may read and write the vectors `x` and `y` and the matrix `A`, and may set `r`. The
# integers `i` and `j` are traced, with 0 < i < j, and `p` is a permutation.
CASES = """
r = A[i, :j] @ A[:j, i] + np.dot(x[i:], y[i:]) + x[i:j].dot(y[i:j]) + np.inner(x[:i], y[:i])
r = x[1 : j + 1] @ y[:j] + np.vdot(x[-i:], y[:i]) + x[i::2] @ y[i::2] + x[j:i:-1] @ y[i:j]
r = x[:j] @ A[:j] + A[:, i:] @ y[i:] + (A[:, :j] @ A[:j])[1]
y[i:] = x @ A[:, i:]; x[:j] = A[:j, :i] @ y[:i]
A[:i, :j] = A[:i, i:] @ A[i:, :j]
r = A[i:, :j].sum() + A[:j].sum(0) + A[:, i:].mean(axis=1) + np.mean(x[i:j]) + sum(y[:j])
y[:j] = A[i:, :j].sum(axis=0); A[i:] /= np.sum(A[i:] ** 2, axis=1, keepdims=True)
r = x[i:].max() + np.min(A[i:, :j]) + A[:, :j].max(axis=1) + np.argmax(x[i:]) + x[:j].argmin()
y[i:] = A[i:, :j].min(axis=1); r = np.linalg.norm(A[i:, i:])
r = 1.0 * np.any(x[:j] > 1) + np.all(A[:i, :j] > -1) + np.count_nonzero(x[i:] > 0) + x[0]
r = np.var(x[i:]) + np.prod(y[:i]) + np.median(x[:j]) + np.cumsum(x[:j])[-1] + np.sort(x[i:])[0]
x[:j] += y[i] * np.flip(x[:j]); y[i:] -= np.flip(x[i:] * y[i:])
x[1 : j + 1] = x[:j]; y[:j] = y[1 : j + 1]; A[i:, 0] = A[1, i:]
x[i:] *= 2 + y[i:]; A[:i, j:] /= 3; y[:j] = np.sin(y[:j]) + y[:j]; A[i:, i:] = A[i:, i:].T
A[i:, j:] -= np.outer(A[i:, 0], A[0, j:]); A[:i, :j] += A[:i, 1, None] * A[1, :j]
A[:j, :i] = np.subtract.outer(x[:j], y[:i]); A[..., j:] = x[:, None]; A[None, :i] += y
t = 2 * x[:j]; x[1] = 7; y[:j] = t
t = x[:j]; x[1] = 7; y[:j] = t; t *= 3; t[0] = y[2]; t[i:] = 1
t = x[:j] + 1; u = t * t; t += 1; t[0] = 5; y[:j] = u + t
t = np.exp(x[:j]); y[:j] = t / t.sum(); t = y[i:].copy(); y[:] = 0; x[i:] = t
t = x[:j] if x[0] > 0 else x[i:]; t *= 2; r = t.sum() + len(t) + t.shape[0] + t.size
x[:j] = np.where(y[:j] > 0, y[:j], np.clip(x[:j], -0.3, 0.3)); y[i:] = np.zeros_like(y[i:])
t = x[i:]; t[t > 0] = 0; r = y[:j][y[:j] < 5].sum()
r = x[p[i:j]] @ y[i:j] + A[1, p[:j]].sum() + A[:, p[:i]].sum(1) + A[p[:i]].sum(0)
x[p[:j]] += y[:j]; y[p[i:]] = y[i:]; A[:, p[:i] // 2] = A[:, :i]
t = x[:j] * 2; v = t[1:]; t += y[:j]; t *= t[::-1]; y[:j] = t; v -= 1; r = t.sum() + v.sum()
r = (x[i:j, None] * A[p[i:j]]).sum(0) + (2 * x[i:j]) @ A[p[i:j]]; A[i:] *= A[i]; A[:j] -= A[1]
r = x[:j][i] + x[i:][-1] + x[i:][:2] @ y[:2] + A[i:][1:, :j][0, 0] + A[:j].T[1, i]
y[:2] = x[i:][:2]; y[2:4] += x[i:][:2]; x[i:][:2] = y[:2]; r = x[i:][:1] + y
p[:j] = x[:j] * 3; p[i:] += p[i:] // 2; r = p.astype(np.float32)[:j] @ x[:j] + p[:j].sum()
np.multiply(x[:j], y[:j], out=A[1, :j]); x[j:].fill(2)
z = x + 1j * y; z[:j] *= 2j; z[i:] = y[i:] * 1j + z[i:]; t = z[:j][1:]; t += 1; r = abs(z)
""".strip().splitlines()


@pytest.fixture
def case(request, tmp_path):
    """A function of `x`, `y`, `A` and the two integers in an array, which no trace can fix."""
    body = request.param.replace("; ", "\n    ")
    text = (
        "def case(x, y, A, ends):\n"
        "    x, y, A, (i, j), r = x.copy(), y.copy(), A.copy(), ends, 0.0\n"
        "    p = np.arange(len(x))[::-1].copy()\n"
        f"    {body}\n"
        "    return x, y, A, p * 1.0, r + x[0]\n"
    )
    (path := tmp_path / "case.py").write_text(text)
    exec(compile(text, str(path), "exec"), scope := {"np": np})
    return scope["case"]


def operands(n):
    rng = np.random.default_rng(n)
    return *rng.normal(size=(2, n)), rng.normal(size=(n, n))


ENDS = np.array([[1, 2], [2, 5], [3, 4]])
each_case = pytest.mark.parametrize("case", CASES, indirect=True)


@each_case
@pytest.mark.parametrize("n", [6, 300])
def test_one_program_gives_numpys_results_for_all_bounds(case, n):
    lowered = ab.compile(case).lower(*operands(n), ENDS[0])
    for ends in (*ENDS, np.array([n // 2, n - 1])):
        assert_same(lowered(*operands(n), ends), in_numpy(case, *operands(n), ends), 1e-9)


@each_case
def test_each_row_of_a_vmap_has_its_own_bounds(case):
    got = ab.vmap(case, in_axes=(None, None, None, 0))(*operands(6), ENDS)
    want = [in_numpy(case, *operands(6), ends) for ends in ENDS]
    assert_same(got, tuple(map(np.stack, zip(*want, strict=True))), 1e-9)


@each_case
def test_derivatives_pass_through(case):
    def func(x, y, A):
        # The bounds follow from the data, and do not move with it.
        return case(x, y, A, np.where(x[0] < 100, ENDS[1], ENDS[0]))

    assert_differentiable(func, *operands(6))


@pytest.mark.parametrize("case", CASES[::4], indirect=True)
def test_exported_c_agrees(case, tmp_path):
    exported = Exported(case, (*operands(6), ENDS[0]), tmp_path)
    assert_same([*exported(*operands(6), ENDS[1])], [*case(*operands(6), ENDS[1])], 1e-9)


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_bounds_wrap_and_clamp_as_pythons_do(step):
    def parts(x, ends):
        return x[ends[0] : ends[1] : step], x[ends[0] :: step], x[: ends[1] : step][1 : ends[0]]

    x, lowered = np.arange(5.0), ab.compile(parts).lower(np.zeros(5), np.zeros(2, int))
    for ends in itertools.product([-(2**63), -6, -5, -2, -1, 0, 1, 4, 5, 6, 2**63 - 1], repeat=2):
        assert_same(lowered(x, np.array(ends)), parts(x, ends))


def test_mistakes_raise_what_numpy_raises():
    x = np.arange(5.0)

    def stored(x, ends):
        x[: ends[0]] = x[: ends[1]] * 2

    calls = [(x, np.array(ends)) for ends in ([2, 2], [2, 3], [0, 0], [3, 0])]
    assert_means(stored, *calls)
    assert_means(lambda x, ends: (x[: ends[0]] + (x[: ends[0]] + x[: ends[1]])).sum(), *calls)
    assert_means(lambda x, ends: x[: ends[0]] @ x[: ends[1]], *calls)
    assert_means(lambda x, ends: x[: ends[0]][ends[1]], *calls)
    assert_means(lambda x, ends: x[: ends[1]].max(), *calls)
    assert_means(lambda x, ends: x[: ends[0]] + np.ones(3), *calls)
    assert_means(lambda x, ends: x[(ends + 3)[: ends[0]]].sum(), *calls)


def test_a_row_of_a_sparse_matrix_makes_no_array_as_long_as_all_the_rows():
    def product(rows, cols, values, x):
        y = np.zeros(len(rows) - 1)
        for i in range(len(y)):
            start, stop = rows[i], rows[i + 1]
            values[start:stop] *= 2
            y[i] = np.sum(np.abs(values[start:stop]) * x[cols[start:stop]])
        return y

    args = np.arange(0, 5001, 5), np.arange(5000) % 300, np.arange(5000.0), np.ones(300)
    assert_as_numpy(product, *args)
    assert set(re.findall(r"\[(\d+)\] = fill", str(ab.compile(product).lower(*args)))) == {
        "1",
        "1000",
    }


def test_stores_that_read_their_target_serve_runs_of_every_length():
    def spreading(y, rows, values, starts):
        y = y.copy()
        for k in range(len(starts) - 1):
            own = slice(starts[k], starts[k + 1])
            y[rows[own]] += values[own] * y[0]
            y[own] -= 0.5 * y[own][::-1]
            y[own] *= 0.9
        return y

    rng, n = np.random.default_rng(0), 20_000
    y, values, rows = *rng.random((2, n)), rng.integers(0, n, n)
    starts = np.cumsum([0, 0, 1, 127, 128, 129, 4096, 4097, 9000, 3, 2, 1])
    assert_as_numpy(spreading, y, rows, values, starts)
    assert_differentiable(
        lambda y, values: spreading(y, rows, values, starts + (y[0] > 9)), y, values
    )


def test_a_for_statement_runs_over_a_slice():
    def weighted(x, ends):
        total = 0.0
        for k, each in enumerate(x[ends[0] : ends[1]]):
            total += k * each
        return total

    for n in (6, 300):
        assert_means(weighted, *((np.arange(n) * 0.5, ends) for ends in ENDS))


def test_a_size_is_a_constant_until_it_changes():
    compiled, traces = counted(lambda x, n: x[1 : n - 1].sum())
    x = np.arange(1000.0)
    assert compiled(x, 10) == 36
    first = len(traces)
    assert [compiled(x, n) for n in range(2, 20)] == [x[1 : n - 1].sum() for n in range(2, 20)]
    assert len(traces) == first + 1


def test_indices_that_a_loops_range_bounds_have_no_checks():
    def shortest(cost):
        for i in range(len(cost)):
            for j in range(i + 1, len(cost)):
                for k in range(i, j):
                    cost[i, j] = min(cost[i, j], cost[i, k] + cost[k + 1, j - 1])

    cost = np.random.default_rng(0).integers(0, 99, (40, 40), np.int32)
    assert_as_numpy(shortest, cost)
    assert "check" not in str(ab.compile(shortest).lower(cost))


def test_an_index_that_leaves_its_axis_or_turns_negative_is_still_met():
    def walk(A, count, step):
        total, k = 0.0, 3
        for i in range(count):
            total += A[1, i + 1] + A[2, k]
            k += step
        return total

    A = np.arange(1600.0).reshape(40, 40)
    assert_means(walk, (A, 39, 0), (A, 40, 0), (A, 30, -1), (A, 30, -2), (A, 38, 1))

    def falling(A, count):
        total, k = 0.0, 3
        for _ in range(count):
            total, k = total + A[2, k] + (k >> 1) + k // 2, k - 1
        return total

    assert_means(falling, (A, 44), (A, 45))
