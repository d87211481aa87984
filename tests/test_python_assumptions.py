"""Code in which the values of a call decide a size, a key or what a container holds."""

import collections
import heapq
import itertools
import math

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_means, counted, difference
from scipy import signal


def shortest_path(weights):
    weights, best, heap = np.abs(weights.reshape(3, 3)), {0: 0.0}, [(0.0, 0)]
    while heap:
        cost, node = heapq.heappop(heap)
        for other in range(3):
            if cost + weights[node, other] < best.get(other, math.inf):
                best[other] = cost + weights[node, other]
                heapq.heappush(heap, (best[other], other))
    return best[2] ** 2


def isotonic(y):
    blocks = []
    for value in y:
        blocks.append([value, 1])
        while len(blocks) > 1 and blocks[-2][0] > blocks[-1][0]:
            mean, count = blocks.pop()
            blocks[-1][0] = (blocks[-1][0] * blocks[-1][1] + mean * count) / (blocks[-1][1] + count)
            blocks[-1][1] += count
    return sum(mean**2 * count for mean, count in blocks)


def grouped(x):
    groups = collections.defaultdict(list)
    for each in x:
        groups[int(each)].append(each)
    return sum(key * max(values) for key, values in groups.items())


def keyed_by_reals(x):
    counts = collections.Counter(list(x))
    return sum(key**2 * count for key, count in counts.items())


def longest_run(x):
    return max(sum(run) for _, run in itertools.groupby(x, key=lambda each: each > 0))


def adaptive(x):
    def area(a, b, depth):
        middle = (a + b) / 2
        if depth > 1 and abs(np.sin(a) + np.sin(b) - 2 * np.sin(middle)) < 1e-2:
            return (b - a) * np.sin(middle)
        return area(a, middle, depth + 1) + area(middle, b, depth + 1)

    return area(x[0], x[1] + 3, 0)


def fitted_slope(x):
    kept = x > -0.8
    return np.polyfit(np.arange(9.0)[kept], x[kept], 1)[0]


def filled(x):
    y, gaps, at = x.copy(), np.abs(x) > 1, np.arange(9)
    if gaps.any():
        y[gaps] = np.interp(at[gaps], at[~gaps], y[~gaps])
    return y @ y


def chosen_columns(x):
    return np.sum(np.outer(x, x)[:, x > 0] ** 2)


def sampled(x):
    return np.sum(np.sin(np.arange(x[0], x[0] + 3, 0.3 + x[1] ** 2)))


def strided(x):
    return np.sum(x[:: 1 + np.argmax(x)] ** 2)


def of_two_shapes(x):
    y = x[:2] if x[0] > 0 else x[3:]
    return np.sum(np.cumsum(y) * np.arange(len(y)))


def distinct(x):
    values, first, inverse, counts = np.unique(np.round(x), True, True, True)
    return np.sum(x[first] * counts) + values[inverse] @ x


CASES = [
    shortest_path,
    isotonic,
    grouped,
    keyed_by_reals,
    longest_run,
    adaptive,
    fitted_slope,
    filled,
    chosen_columns,
    sampled,
    strided,
    of_two_shapes,
    distinct,
]
POINTS = np.random.default_rng(0).normal(size=(6, 9))


@pytest.mark.parametrize("func", CASES)
def test_each_call_gives_pythons_value(func):
    assert_means(func, *POINTS, *POINTS[::-1], *(POINTS + 1e-6))


@pytest.mark.parametrize("func", CASES)
def test_the_gradient_is_that_of_the_calls_own_path(func):
    slope = ab.grad(func)
    for x in [*POINTS[:3], POINTS[0] + 1e-3]:
        assert_allclose(slope(x), difference(func, x, 1e-7), rtol=1e-5, atol=1e-6)


def test_a_hessian_follows_the_path_too():
    curvature, slope = ab.hess(isotonic), ab.grad(isotonic)
    for x in POINTS[:3]:
        assert_allclose(curvature(x), difference(slope, x), atol=1e-7)


@pytest.mark.parametrize("func", [shortest_path, grouped, fitted_slope])
@pytest.mark.parametrize(
    "use", [lambda f: ab.vmap(f)(POINTS), lambda f: ab.compile(f).lower(POINTS[0])]
)
def test_what_needs_one_program_for_all_values_refuses_at_the_line(func, use):
    with pytest.raises(ab.TraceError, match=r"test_python_assumptions\.py:\d+: "):
        use(func)


def test_a_trace_serves_every_call_with_its_sizes():
    compiled, traces = counted(fitted_slope)
    compiled(POINTS[0]), compiled(np.abs(POINTS[0]))
    traces.clear()
    for x in (POINTS[0][::-1].copy(), np.abs(POINTS[1]), np.roll(POINTS[0], 2)):
        assert compiled(x) == pytest.approx(fitted_slope(x))
    assert not traces


def test_a_function_that_is_traced_for_each_call_says_why():
    compiled = ab.compile(keyed_by_reals)
    with pytest.warns(ab.RetraceWarning, match=r"(?s)own values.*Counter\(list\(x\)\)"):
        for k in range(40):
            compiled(POINTS[0] + k)


def test_state_and_effects_come_once_for_each_call(capsys):
    state = {"calls": 0, "peaks": []}

    def record(x):
        print("call", state["calls"])
        state["calls"] += 1
        state["peaks"] = sorted({int(each) for each in x})

    compiled = ab.compile(record)
    for k, x in enumerate([*POINTS, *POINTS]):
        compiled(x)
        assert state == {"calls": k + 1, "peaks": sorted({*x.astype(int).tolist()})}
        assert capsys.readouterr().out == f"call {k}\n"


def test_a_draw_cannot_decide_a_key_and_is_not_made_by_the_refusal():
    rng = np.random.default_rng(0)
    with pytest.raises(ab.TraceError, match="depends on .* at each call"):
        ab.compile(lambda x: {int(x + rng.normal()): 1})(1.0)
    assert rng.normal() == np.random.default_rng(0).normal()


def test_a_failure_on_the_way_to_a_key_is_that_calls_alone():
    def func(x, log):
        log[0] += 1
        return len({int(1 / float(x[0])), 2})

    log = np.zeros(1)
    assert_means(func, *((np.array([x]), log) for x in (0.0, 0.5, 0.0, 1.0, math.nan, 0.5)))


def test_keys_come_back_as_numbers():
    counts = ab.compile(lambda x: collections.Counter(int(each) for each in x))
    for x in POINTS:
        assert counts(x) == collections.Counter(x.astype(int).tolist())
        assert {type(key) for key in counts(x)} == {int}


@pytest.mark.parametrize(
    "func",
    [
        lambda x: x[signal.find_peaks(x)[0]] * 2,
        lambda x: np.bincount((4 * np.abs(x)).astype(int), minlength=7),
        lambda x: np.bincount((4 * np.abs(x)).astype(int)),
        lambda x: np.array([[each, 1] for each in x if each > 1]) * 2,
        lambda x: np.vstack([x[:2], *([each, 1] for each in x if each > 1)]),
        lambda x: np.delete(x, x > 0) + 1,
        lambda x: np.repeat(x, (x > 0) * 2),
        lambda x: np.setdiff1d(np.round(x), [0.0]),
        lambda x: (np.argwhere(x.reshape(3, 3) > 0), np.intersect1d(np.round(x), [1, 0, 1])),
        lambda x: np.unique(np.where(x > 0.5, np.nan, np.round(x)), return_counts=True),
    ],
)
def test_a_result_has_the_shape_that_numpy_gives_it(func):
    assert_means(func, *POINTS, -np.abs(POINTS[0]), *POINTS)
