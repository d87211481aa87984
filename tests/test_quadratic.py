"""Quadratic programs are solved in any units, and what is no quadratic program is refused."""

import arbelos as ab
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

TARGET = np.array([3.0, -1, 0.5])


def distance(x):
    return np.sum((x - 5) ** 2)


@ab.compile
def dense(P, q, A, lower, upper, x0=None, lam_a0=None):
    x0 = np.zeros(len(q)) if x0 is None else x0
    return ab.qpsol(lambda x: x @ P @ x / 2 + q @ x, lambda x: A @ x, x0, lower, upper, lam_a0)


def planted(seed, rank, n=8, m=14):
    """A program built around its solution, with weakly active and repeated constraints."""
    rng = np.random.default_rng(seed)
    root, x = rng.normal(size=(rank, n)), rng.normal(size=n)
    A = rng.normal(size=(m, n)) * (rng.uniform(size=(m, n)) < 0.4)
    A[-1] = A[0]
    lam = rng.normal(size=m) * (rng.uniform(size=m) < 0.5)
    lower = A @ x - (lam >= 0) * rng.choice([0, 1, np.inf], m).clip(max=1e30)
    upper = A @ x + (lam <= 0) * rng.choice([0, 1, 1, np.inf], m).clip(max=1e30)
    return root.T @ root, -root.T @ root @ x - A.T @ lam, A, lower, upper, x


@pytest.mark.parametrize("rank", [0, 3, 8])
@pytest.mark.parametrize("decades", [0, 9])
def test_a_planted_solution_is_found_in_any_units(rank, decades):
    for seed in range(30):
        P, q, A, lower, upper, x = planted(seed, rank)
        rng = np.random.default_rng(seed)
        unit, row, cost = (10 ** rng.uniform(-decades, decades, size) for size in (8, 14, None))
        lower, upper = (np.where(abs(b) < 1e29, b, np.copysign(np.inf, b)) for b in (lower, upper))
        scaled = cost * P * np.outer(unit, unit), cost * q * unit, A * np.outer(row, unit)
        found, lam = dense(*scaled, row * lower, row * upper)
        found, lam = found * unit, lam * row / cost
        assert (A @ found > lower - 1e-8).all() and (A @ found < upper + 1e-8).all()
        assert_allclose(P @ found + q + A.T @ lam, 0, atol=1e-7)
        assert_allclose(found @ P @ found / 2 + q @ found, x @ P @ x / 2 + q @ x, 1e-8, 1e-8)


def test_a_row_of_tiny_coefficients_still_binds():
    found = ab.qpsol(distance, lambda x: 1e-15 * (x[0] + x[1]), np.zeros(2), uba=2e-15)
    assert_allclose([*found.x, *found.lam_a], [1, 1, 8e15], rtol=1e-12)


@pytest.mark.parametrize(("coefficient", "lower"), [(1e-6, 1.0), (1.0, 1e9), (1.0, 1e25)])
@pytest.mark.parametrize("mixing", [np.eye(2), np.array([[0.75, 0.25], [0.25, 0.75]])])
def test_a_feasible_set_far_from_the_start_is_found(coefficient, lower, mixing):
    found = ab.qpsol(lambda x: x @ x, lambda x: coefficient * mixing @ x, np.zeros(2), lba=lower)
    assert_allclose(found.x, lower / coefficient, rtol=1e-12)


def test_the_convex_curve_nearest_to_concave_data_is_their_best_line():
    """This is LISWET1. Violations of 1e-8 would lower its objective by a third."""
    t = np.linspace(0, 1, 10_002)
    data = np.sqrt(t) + 0.1 * np.sin(np.arange(1, len(t) + 1))
    found = ab.qpsol(lambda x: np.sum((x - data) ** 2) / 2, lambda x: np.diff(x, 2), 0 * t, lba=0)
    assert_allclose(found.x, np.polyval(np.polyfit(t, data, 1), t), atol=1e-6)


def test_a_dense_program_is_scipys_bounded_fit():
    rng = np.random.default_rng(0)
    matrix, b = rng.normal(size=(200, 120)), rng.normal(size=200)
    found = ab.qpsol(lambda x: np.sum((matrix @ x - b) ** 2), lambda x: x, np.zeros(120), 0)
    assert_allclose(found.x, scipy.optimize.nnls(matrix, b)[0], atol=1e-12)


@pytest.mark.parametrize("gap", [1.0, 1e-6])
@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_constraints_that_contradict_each_other_are_infeasible(gap, unit):
    A, free = unit * np.array([[1.0, 1], [1, -1], [1, 0]]), np.full(3, np.inf)
    with pytest.raises(ab.SolverError, match="is infeasible"):
        dense(
            np.eye(2),
            np.ones(2),
            A,
            unit * np.array([1, 1, -np.inf]),
            np.append(free[1:], unit * (1 - gap)),
        )


def test_a_valley_that_falls_for_ever_is_unbounded():
    with pytest.raises(ab.SolverError, match="unbounded"):
        ab.qpsol(lambda x: (0.3 * x[0] - 0.7 * x[1]) ** 2 + x[0], None, np.zeros(2))


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: np.sum(np.exp(x) - 4 * x),
        lambda x: np.sum(x**4),
        lambda x: np.sum(np.abs(x - 1)) + x @ x,
        lambda x: np.sum(np.maximum(x - 2, 0) ** 2) + distance(x),
        lambda x: np.sum(np.floor(x)) + distance(x),
        lambda x: -np.sum(np.log(x)),
        lambda x: ab.scan(lambda total, each: (total * each, ()), 1.0, np.tile(x, 2))[0],
    ],
)
def test_an_objective_that_is_not_quadratic_is_refused(objective):
    with pytest.raises(ab.SolverError, match="not quadratic"):
        ab.qpsol(objective, lambda x: x, np.ones(2), -5, 5)


@pytest.mark.parametrize("constraint", [lambda x: x @ x, lambda x: np.abs(x[0]), np.max])
def test_a_constraint_that_is_not_linear_is_refused(constraint):
    with pytest.raises(ab.SolverError, match="constraint 1 is not linear"):
        ab.qpsol(distance, lambda x: [x[0], constraint(x)], np.ones(2), uba=1)


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: np.linalg.norm(x - TARGET) ** 2,
        lambda x: np.sum(np.linalg.solve(np.diag([1.0, 2, 3]), x - TARGET) ** 2),
        lambda x: np.sum((x - TARGET + 1e9) ** 2 - 2e9 * x),
    ],
)
def test_a_quadratic_in_disguise_is_solved(objective):
    assert_allclose(ab.qpsol(objective, lambda x: x, np.zeros(3), -1.5, 2).x, [2, -1, 0.5], 1e-9)


def test_a_warm_start_takes_one_iteration_and_earlier_calls_change_nothing():
    P, q, A, lower, upper, _ = planted(1, 8)
    q = q + 1
    first = dense(P, q, A, lower, upper)
    dense(2 * P, -q, A, lower, upper)
    assert_array_equal(dense(P, q, A, lower, upper).x, first.x)

    def again(**options):
        objective = lambda x: x @ P @ x / 2 + q @ x  # noqa: E731
        return ab.qpsol(objective, lambda x: A @ x, first.x, lower, upper, first.lam_a, **options)

    assert_allclose(again(max_iter=1).x, first.x, atol=1e-12)
    with pytest.raises(ab.SolverError, match="maximum number"):
        again(max_iter=1, warm_start=False)


@pytest.mark.parametrize(
    "options",
    [{"max_iter": -1}, {"eps_abs": -1}, {"eps_rel": np.nan}, {"rho": 1}, {"lam_a0": np.ones(3)}],
)
def test_an_option_that_cannot_be_honoured_is_refused(options):
    with pytest.raises((ValueError, ab.ShapeDtypeError), match=next(iter(options))):
        ab.qpsol(distance, lambda x: x, np.zeros(2), **options)


def valleys(x, slope):
    return np.sum((x[::2] - x[1::2]) ** 2 + x[::2] - (1 + slope) * x[1::2])


@pytest.mark.parametrize("slope", [3e-6, 1e-6, 1e-8, 1e-10])
@pytest.mark.parametrize("ends", [[1e7], [1e7, 1e5, 3e6]])
def test_a_gentle_valley_is_followed_to_its_end_or_is_unbounded(slope, ends):
    upper, start = np.repeat(ends, 2), np.zeros(2 * len(ends))
    x, _ = ab.qpsol(valleys, lambda x, _: x, start, 0, upper, args=(slope,))
    assert_allclose(x, upper - np.tile([0.5, 0], len(ends)), atol=1e-4, rtol=0)
    upper[-2:] = np.inf
    with pytest.raises(ab.SolverError, match="unbounded"):
        ab.qpsol(valleys, lambda x, _: x, start, 0, upper, args=(slope,))


@pytest.mark.parametrize("slope", [1e-6, 1e-9])
def test_a_gentle_valley_runs_along_one_constraint_and_ends_at_another(slope):
    x, _ = ab.qpsol(
        lambda x: (x[0] - x[1]) ** 2 + x[0] - (1 + slope) * x[2],
        lambda x: np.stack([x[1] - x[2], x.sum()]),
        np.zeros(3),
        0,
        np.array([0, 3e6 - 0.5]),
    )
    assert_allclose(x, [1e6 - 0.5, 1e6, 1e6], atol=1e-4, rtol=0)


def test_a_level_valley_is_bounded():
    x, _ = ab.qpsol(valleys, lambda x, _: x, np.full(2, 1e4), 0, args=(0.0,))
    assert_allclose(x[1] - x[0], 0.5)
