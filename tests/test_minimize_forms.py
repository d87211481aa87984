"""The ways to state and build a nonlinear program all give the problem's closed form."""

import pickle
import subprocess
import sys

import arbelos as ab
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose


def volume(x, total):
    return np.prod(x)


# The largest box whose sides add up to 6, and of which the first is at most 1.
SIDES = {
    "sum": lambda x, total: x.sum() - total,
    "short": ab.Constraint(lambda x, total: x[:2].reshape(2, 1), upper=[[1], [9]]),
}


def box(**more):
    return ab.Problem(volume, np.ones(3), (6.0,), SIDES, maximize=True, **more)


def assert_is_the_box(end, atol=1e-6):
    assert end.status is ab.Status.SOLVED
    assert_allclose([end.fun, *end.x], [6.25, 1, 2.5, 2.5], atol=atol)
    assert_allclose(end.constraints["short"], [[1], [2.5]], atol=atol)
    assert_allclose(end.multipliers["short"], [[-3.75], [0]], atol=10 * atol)
    assert_allclose(end.multipliers["sum"], -2.5, atol=10 * atol)


def test_a_maximum_has_the_users_signs(method):
    problem, seen = box(), []
    end = problem.solve(method=method, callback=seen.append)
    assert_is_the_box(end)
    assert_allclose(seen[-1].fun, 6.25, atol=1e-6)
    assert problem.solve(method=method, warm_start=end).nit <= 3


def test_scipy_maximises_too():
    seen = []
    assert_is_the_box(box().solve(method="SLSQP", callback=seen.append), 1e-4)
    assert_allclose(seen[-1].fun, 6.25, atol=1e-4)


def test_a_maximum_has_its_derivatives_in_parameters_and_in_a_constraints_bound():
    def numbers(p):
        sides = [lambda x: x.sum() - p[0], ab.Constraint(lambda x: x[0], upper=p[1])]
        end = ab.minimize(np.prod, np.ones(3), constr=sides, maximize=True)
        return np.stack([end.fun, end.x[1], end.multipliers[0]])

    expected = [[2.5, 3.75], [0.5, -0.5], [-0.5, -2]]
    assert_allclose(ab.jac(numbers)(np.array([6.0, 1])), expected, atol=1e-6)


def test_a_solver_takes_no_bounds_for_constraints_that_have_their_own():
    solve = ab.nlp_solver(volume, SIDES, maximize=True)
    assert solve.arg_names == ["x0", "total"]
    assert_allclose(solve(np.ones(3), 6.0), [1, 2.5, 2.5], atol=1e-6)


def test_constr_bounds_replace_the_constraints_own():
    end = box().solve(constr_bounds=({"short": None, "sum": 0}, {"short": None, "sum": 0}))
    assert_allclose(end.x, 2, atol=1e-6)


def test_with_no_objective_a_feasible_point_is_found(method):
    def ring(x, radius):
        return np.sqrt(x @ x) - radius

    constr = [ring, ab.Constraint(lambda x, radius: x[0], lower=1.5)]
    end = ab.minimize(None, np.ones(2), (2.0,), constr=constr, method=method)
    assert end.success and end.fun == 0 and end.x[0] >= 1.5
    assert_allclose(ring(end.x, 2), 0, atol=1e-8)
    assert not ab.minimize(None, np.ones(2), (1.0,), constr=constr, method=method).success
    solve = ab.nlp_solver(None, ab.Constraint(ring), method=method)
    assert_allclose(ring(solve(np.ones(2), radius=3.0), 3), 0, atol=1e-8)


def test_a_saved_problem_keeps_its_sense_and_its_bounds():
    assert_is_the_box(pickle.loads(pickle.dumps(box())).solve())


JACOBIAN = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 1]])


@pytest.mark.parametrize(
    ("sparsity", "entries"),
    [
        (None, (5, 3)),
        ("dense", (9, 6)),
        ({"jacobian": JACOBIAN, "hessian": "dense"}, (5, 6)),
        ({"hessian": scipy.sparse.csr_array(np.triu(np.ones((3, 3)), 1))}, (5, 3)),
    ],
)
def test_every_sparsity_gives_the_same_solution(sparsity, entries):
    problem = box(sparsity=sparsity)
    assert problem.statistics[:4] == (3, 3, entries[0], None)
    end = problem.solve()
    assert_is_the_box(end)
    assert end.build == problem.statistics and end.build[2:4] == entries
    assert min(end.build.trace_seconds, end.build.derive_seconds, end.build.compile_seconds) > 0


def test_a_pattern_keeps_an_index_argument_sparse_and_is_tested_for_each_index():
    n, order = 400, np.arange(400)
    problem = ab.Problem(
        lambda x, at: np.sum((x[at] - 2) ** 2),
        np.zeros(n),
        (order,),
        ab.Constraint(lambda x, at: x[at] ** 3, upper=1),
        sparsity=dict.fromkeys(["jacobian", "hessian"], scipy.sparse.eye_array(n)),
    )
    assert_allclose(problem.solve().x, 1, atol=1e-7)
    assert problem.statistics[2:4] == (n, n)
    with pytest.raises(ValueError, match="Jacobian lacks an entry"):
        problem.solve(args=(order[::-1],))


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"sparsity": {"jacobian": np.eye(3)}}, "Jacobian lacks an entry in row 2"),
        ({"sparsity": {"hessian": np.eye(3)}}, "Hessian lacks an entry"),
        ({"sparsity": {"jacobian": np.ones((2, 3))}}, r"shape \(3, 3\)"),
        ({"sparsity": {"jacobian": np.ones((4, 3))}}, "3 by 3"),
        ({"sparsity": {"jac": JACOBIAN}}, "jacobian, hessian"),
        ({"sparsity": "sparse"}, "dense"),
        ({"sparsity": JACOBIAN}, "dict"),
    ],
)
def test_a_wrong_pattern_is_refused(more, words):
    with pytest.raises(ValueError, match=words):
        box(**more).solve()


@pytest.mark.parametrize("n", [2, 100])
@pytest.mark.parametrize("small", [1e-9, 1e-20])
def test_a_pattern_that_lacks_a_small_entry_is_refused(n, small):
    def rows(x):
        return x[:-1] - 2 + small * x[-1] * (np.arange(n - 1) == n - 2)

    with pytest.raises(ValueError, match=f"Jacobian lacks an entry in row {n - 2}"):
        ab.minimize(None, np.zeros(n), constr=rows, sparsity={"jacobian": np.eye(n - 1, n)})


def test_a_pattern_may_leave_out_terms_that_cancel():
    def rows(x):
        return x[0] - 2 + (np.sin(x[1]) ** 2 + np.cos(x[1]) ** 2)

    for start in np.linspace(0.1, 3, 5):
        end = ab.minimize(None, np.full(2, start), constr=rows, sparsity={"jacobian": np.eye(1, 2)})
        assert_allclose(end.x[0], 1)


def test_a_wrong_constraint_is_refused():
    with pytest.raises(ValueError, match="upper of constraint 1"):
        ab.Problem(np.sum, np.ones(3), constr=[np.sum, ab.Constraint(np.sin, upper=[1, 2])])
    with pytest.raises(TypeError, match="must be a function"):
        ab.Problem(np.sum, np.ones(3), constr=[{"type": "eq", "fun": np.sum}])


def test_each_status_has_its_own_words():
    unknown = ab.Status.BROKE_DOWN.message
    assert [status for status in ab.Status if status.message == unknown] == [ab.Status.BROKE_DOWN]


def nearest(target, folder, **more):
    return ab.minimize(lambda x: np.sum((x - target) ** 2), 0 * target, cache=folder, **more)


def test_another_process_finds_a_problem_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ARBELOS_CACHE_DIR", str(tmp_path))
    script = (
        "import arbelos as ab, numpy as np\n"
        "problem = ab.Problem(lambda x: np.sum(np.cosh(x - 1)), np.zeros(300), cache=True)\n"
        "print(problem.statistics.is_cached)"
    )
    printed = [subprocess.check_output([sys.executable, "-c", script]).strip() for _ in range(2)]
    assert printed == [b"False", b"True"]


@pytest.mark.parametrize("n", [3, 1000])
def test_any_change_to_a_problem_misses_the_cache(n, tmp_path):
    target = np.linspace(1, 2, n)
    other = np.where(np.arange(n) == n // 2, 7, target)
    for is_cached in False, True:
        for data, more in (target, {}), (other, {}), (target, {"constr": lambda x: x[0] - 1}):
            end = nearest(data, tmp_path, **more)
            assert end.build.is_cached == is_cached
            assert_allclose(end.x, data, atol=1e-6)
    end = nearest(target, tmp_path, maximize=True, bounds=(-1, 1))
    assert not end.build.is_cached
    assert_allclose(end.x, -1, atol=1e-6)


def test_a_damaged_entry_or_a_python_callback_is_built_afresh(tmp_path):
    nearest(np.ones(2), tmp_path)
    (entry,) = tmp_path.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [nearest(np.ones(2), tmp_path).build.is_cached for _ in range(2)] == [False, True]
    for centre in 1.0, 2.0:
        value = lambda: ab.callback(lambda _: centre, 0.0, 0.0)  # noqa: B023, E731
        end = ab.minimize(lambda x: (x - value()) ** 2, 0.0, cache=tmp_path)  # noqa: B023
        assert not end.build.is_cached and np.isclose(end.x, centre)
