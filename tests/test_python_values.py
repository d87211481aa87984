"""Python's own constructs on traced values: exceptions, lists, iterators, slices and builtins."""

import collections
import contextlib
import functools
import math
import re

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_means, assert_same, counted, difference
from scipy import optimize


def v(*numbers):
    return np.array(numbers, float)


def angle_or_zero(x):
    try:
        angle = math.acos(x[0])
        x[1] = 1 / float(x[1])
    except ValueError:
        return -1.0
    except ZeroDivisionError:
        angle += 10
    else:
        angle *= 2
    finally:
        x[2] += 1
    return angle


def unused_step(x):
    try:
        if x[1] > 0:
            math.sqrt(x[0])
        return 1.0
    except ValueError:
        return 0.0


def nested_handlers(x):
    try:
        try:
            if x[0] > 1:
                raise KeyError(x[0])
            y = math.log(x[1])
        except ValueError:
            y = math.sqrt(x[2])
    except (KeyError, ValueError):
        y = 7.0
    return y


def unwinding(x):
    try:
        x[1] = 1
        assert x[0] > 0
        x[1] = 2
    finally:
        x[2] = 42
    return x[0]


def suppressed(x):
    total = 0.0
    for each in x:
        with contextlib.suppress(ValueError):
            total += math.sqrt(each)
    return total


def solved_or_damped(x):
    matrix = np.diag(x)
    try:
        return np.linalg.solve(matrix, np.ones(3))
    except np.linalg.LinAlgError:
        return np.linalg.solve(matrix + 5 * np.eye(3), np.ones(3))


def factor_or_zero(x):
    try:
        return np.linalg.cholesky(np.diag(x))
    except np.linalg.LinAlgError:
        return np.zeros((3, 3))


def looked_up(x):
    try:
        return x[int(x[0] * 2)]
    except IndexError:
        return -1.0


def stored_before_a_failure(x):
    x[2] = 9
    return math.sqrt(x[0]) + 1 / float(x[1])


def unassigned(x):
    if x[0] > 0:
        y = x[1]
    return y


def largest_before_the_least(x):
    end = np.argmin(x)
    head = x[: end + 1]
    head += 1
    x[end:] = 0
    return np.argmax(head), head.sum(), x[end:].size


def of_the_positive(x):
    kept, same = x[x > 0], (2 * x)[-x < 0]
    steps = np.diff(kept), np.cumsum(kept), np.sort(kept), kept[1:] - same[:-1]
    return *steps, np.trapezoid(kept**2, same), np.where(kept > 1, kept, same)


def with_an_option_that_only_numpy_has(x):
    return np.polyfit(np.arange(6.0), np.r_[x, x**2], 1, cov=True)


def rises(x):
    for k in range(1, len(x)):
        if x[k] > x[k - 1]:
            yield k + x[k]


def mean_gap(x):
    found = list(rises(x))
    return np.mean(np.diff(found)) if len(found) > 1 else sum(rises(x)) * 1.0


def root_or_nan(x):
    try:
        return optimize.brentq(lambda s: s**3 - x[0], 0, 1)
    except ValueError:
        return math.nan


def centred_where_negative(x):
    return np.piecewise(x, [x < 0], [lambda z: z - z.mean(), np.sin])


def sorted_rows(x):
    return np.array(sorted([[each, -each] for each in x]))


POINTS = v(0.5, 2, 3), v(2, 1, -1), v(0.5, 0, 4), v(-2, 3, 1), v(0.25, -1, -2), v(-0.5, -1, 0)


@pytest.mark.parametrize(
    "func",
    [
        *(angle_or_zero, unused_step, nested_handlers, unwinding, suppressed, solved_or_damped),
        factor_or_zero,
        of_the_positive,
        mean_gap,
        root_or_nan,
        with_an_option_that_only_numpy_has,
        *(looked_up, stored_before_a_failure, unassigned, largest_before_the_least, sorted_rows),
    ],
)
def test_a_function_means_what_it_means_in_python(func):
    assert_means(func, *POINTS)


def test_piecewise_gives_each_function_its_own_elements():
    assert_means(centred_where_negative, *POINTS[3:])


@pytest.mark.parametrize("func", [angle_or_zero, nested_handlers, suppressed])
def test_handlers_have_derivatives_and_batch(func):
    points = np.array([[0.5, 2, 3], [2, 1, -1], [0.25, -1, 2], [-3, 0.5, 1]])
    assert_allclose(ab.vmap(func)(points), [func(x.copy()) for x in points])
    for x in points:
        assert_allclose(ab.grad(func)(x), difference(func, x), atol=1e-7)


def test_a_handler_around_a_loop_of_unknown_length_is_refused_in_one_program():
    def func(x):
        y = x[0]
        try:
            while y > -1:
                y = math.sqrt(y) - 1
        except ValueError:
            y = 0.0
        return y

    with pytest.raises(ab.TraceError, match="can raise ValueError"):
        ab.compile(func).lower(v(2))


def test_python_numbers_keep_their_errors():
    assert_means(lambda x, y: x**2 + x / y + x // y, (1e200, 1.0), (1.0, 0.0), (3.0, 2.0))
    with pytest.raises(ab.LimitError):
        ab.compile(lambda n: n * n)(2**40)


def decay(x):
    """Two lists, of which one grows on some iterations only."""
    y, times, rows = x[:2], [0.0], []
    while y[0] > 1:
        y = y * x[2]
        times.append(times[-1] + 0.5)
        if y[1] < 50:
            rows.append((len(times), y))
    area = 0.0
    for count, row in rows:
        area += count * row[1]
    return np.array(times), rows, area + sum(t * t for t in times) + max(times)


def test_a_loop_of_unknown_length_appends_to_lists():
    compiled, traces = counted(decay)
    for x in v(0.5, 1, 0.5), v(9, 100, 0.5), v(100, 80, 0.9):
        got, want = compiled(x), decay(x)
        assert_same(ab.tree.map(np.asarray, got), want)
    assert len(traces) == 1
    assert_allclose(
        ab.grad(lambda x: decay(x)[2])(x), difference(lambda x: decay(x)[2], x, 1e-7), 1e-5, 1e-3
    )


def halves(x):
    found = []
    while x > 1:
        x /= 2
        found.append(x)
    return found


def mean_of_the_large(x):
    total, count = 0, 0
    for each in x:
        if each > 2:
            total, count = total + each, count + 1
    return total / count


@pytest.mark.parametrize(
    "func",
    [
        lambda x: sum(halves(x)) / len(halves(x)),
        lambda x: 1 / (min(halves(x)) - 1),
        lambda x: max(halves(x), default=-1.0),
        lambda x: mean_of_the_large(x * np.arange(3)),
        lambda x: sum((y := x * np.arange(3))[y > 2]) / len(y[y > 2]),
        lambda x: sum(kept := [y for y in x * np.arange(3) if y > 2]) / len(kept),
        lambda x: [rows[0] for _, rows in sorted({"b": [x, x], "a": [2 * x]}.items())],
    ],
)
def test_reductions_of_what_may_be_empty_keep_pythons_errors(func):
    assert_means(func, 0.0, 8.0, 5.0)


def test_a_long_loop_appends_on_some_iterations():
    def func(x):
        kept = []
        for k in range(200_000):
            if math.sin(k * x) > 0.5:
                kept.append(k * x)
        return len(kept), sum(kept)

    assert_means(func, 0.3)


def with_a_work_list(x):
    todo, count = halves(x[0]), 0
    for each in todo:
        count += 1
        if each > 1:
            todo.append(each / 3)
    return count


@pytest.mark.parametrize(
    ("func", "words"),
    [
        (with_a_work_list, "changes the list that it runs over"),
        (lambda x: collections.defaultdict(float)[x[0]], "key of a defaultdict"),
    ],
)
def test_a_container_that_a_traced_use_changes_takes_a_trace_for_each_call(func, words):
    assert_means(func, v(8), v(3), v(8))
    with pytest.raises(ab.TraceError, match=words):
        ab.compile(func).lower(v(8))


def bisected(low, high):
    middle = (low + high) / 2
    if high - low < 0.3:
        return middle**2
    return bisected(low, middle) + bisected(middle, high)


@functools.cache
def blocking(n, load):
    return load * blocking(n - 1, load) / (n + load * blocking(n - 1, load)) if n else 1.0


def test_recursions_take_no_exponential_time():
    assert_means(bisected, (0.0, 1.0))
    assert_means(lambda load: blocking(40, load), 30.0)


def test_a_list_outgrows_the_room_that_it_first_had():
    def counts(x):
        found = []
        while len(found) < x[0]:
            found.append(0.5 * len(found))
        return np.array(found)

    assert_means(counts, v(3), v(100_000), v(5))


def test_a_write_to_what_a_loop_has_appended_shows_in_the_list():
    def func(x):
        y, kept = x.copy(), []
        while y[0] > 1:
            y *= 0.5
            kept.append(y)
        return np.array(kept)

    assert_means(func, v(9, 1), v(3, 1))


def stepped(x):
    for k in range(1_000_000):
        x = 0.5 * x + (1.0 if k % 2 else x * 0.1)
    return x


@pytest.mark.parametrize("func", [stepped, lambda x: sum(x / k**2 for k in range(1, 1_000_000))])
def test_a_long_loop_stays_a_loop(func):
    lowered = ab.compile(func).lower(2.0)
    assert lowered.op_count < 100
    assert lowered(2.0) == pytest.approx(func(2.0), 1e-11)


@pytest.mark.parametrize(
    "search",
    [
        lambda g: next((each for each in g if each > 1.5), 0.0),
        lambda g: any(each > 1.5 for each in g),
        lambda g: 2.0 in g,
    ],
)
def test_the_rest_of_an_iterator_after_a_traced_search_is_the_calls_own(search):
    def func(x):
        rest = iter(x)
        search(rest)
        return sum(rest)

    assert_means(func, v(1, 2, 3), v(2, 1, 3), v(0, 0, 0))
    with pytest.raises(ab.TraceError, match="how far this iterator"):
        ab.compile(func).lower(v(1, 2, 3))


def test_an_iterator_of_the_users_own_class():
    class Halves:
        def __init__(self, x):
            self.x, self.left = x, 3

        def __iter__(self):
            return self

        def __next__(self):
            if not self.left:
                raise StopIteration
            self.x, self.left = self.x / 2, self.left - 1
            return self.x

    assert_means(lambda x: sum(Halves(x)) + next(Halves(x)), v(1, 2))


def test_a_reshape_of_an_argument_in_fortran_order_is_never_taken_for_a_view():
    def func(m):
        flat = m.ravel()
        flat[0] = 7
        return m[0, 0]

    compiled, m = ab.compile(func), np.arange(6.0).reshape(2, 3)
    assert compiled(m.copy()) == 7
    with pytest.raises(ab.TraceError, match="shares its memory"):
        compiled(np.asfortranarray(m))
    assert_means(lambda m: 2 * m.ravel(), m, np.asfortranarray(m))


def test_nor_is_a_reshape_of_chosen_columns():
    def func(m):
        columns = m[:, [0, 2]]
        columns.ravel()[:] = 0
        return columns

    with pytest.raises(ab.TraceError, match="shares its memory"):
        ab.compile(func)(np.ones((3, 3)))
    assert_means(lambda m: m[:, [0, 2]].ravel(), np.arange(9.0).reshape(3, 3))


def element(x, k):
    y = 2 * x
    return y[k] ** 2


@pytest.mark.parametrize("transform", [ab.compile, ab.grad, lambda f: ab.vmap(f, (0, None))])
def test_an_error_at_run_time_quotes_its_line(transform):
    x = np.ones((3, 3)) if transform not in (ab.compile, ab.grad) else np.ones(3)
    with pytest.raises(IndexError, match=re.escape("return y[k] ** 2")):
        transform(element)(x, np.int64(5))


def steep(x):
    shifted = x - 1
    root = np.cbrt(shifted)
    return np.where(x > 0, root, np.log(x))


def test_locate_nan_names_the_first_operation_that_reaches_the_result():
    assert ab.locate_nan(steep, 2.0) is None
    with pytest.raises(ab.NonFiniteError, match=r"(?s)`log`.*np\.log\(x\)"):
        ab.locate_nan(steep, -1.0)
    with pytest.raises(ab.NonFiniteError, match=r"(?s)derivative.*root = np\.cbrt"):
        ab.locate_nan(ab.grad(steep), 1.0)


def test_a_profile_counts_operations_as_they_run():
    def func(x):
        y = x + 1
        while y > 1:
            y = y * 0.5
        return y

    first = func.__code__.co_firstlineno
    rows = {row.line - first: row for row in ab.profile(func, 1023.0)}
    assert (rows[1].operations, rows[3].operations) == (1, 10)
    assert all(row.file == __file__ and row.seconds > 0 for row in rows.values())
