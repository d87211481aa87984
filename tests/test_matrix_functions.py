"""The exponential, eigenvalues, LU factors, and the equations of Lyapunov and Riccati."""

import arbelos as ab
import numpy as np
import pytest
from exported import Exported
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_as_numpy, assert_differentiable, assert_same, difference
from scipy import linalg, signal

RICCATI = linalg.solve_continuous_are, linalg.solve_discrete_are
LYAPUNOV = linalg.solve_continuous_lyapunov, linalg.solve_discrete_lyapunov


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape) / np.sqrt(shape[-1])


def regulator(solve, a, b):
    n, m = b.shape
    cross = np.full((n, m), 0.1 / n)
    return solve(a, b, np.eye(n) + a @ a.T, np.eye(m) + b.T @ b, s=cross * b)


def by_factors(a, b):
    factors = linalg.lu_factor(a)
    return factors, linalg.lu_solve(factors, b), linalg.lu_solve(factors, b[:, 0], trans=1)


def modes(a, b):
    """What the order and the signs of the eigenvectors do not change."""
    w, v = np.linalg.eig(a) if len(a) != 3 else linalg.eig(a)
    return abs(v) ** 2 @ abs(w), np.sum(np.exp(np.linalg.eigvals(a)).real)


FUNCTIONS = {
    "expm": lambda a, b: linalg.expm(5 * a) @ b,
    "complex expm": lambda a, b: abs(linalg.expm(a + 2j * a.T)),
    "care": lambda a, b: regulator(RICCATI[0], a, b),
    "dare": lambda a, b: regulator(RICCATI[1], a, b),
    "lyapunov": lambda a, b: [solve(a, b @ b.T + a) for solve in LYAPUNOV],
    "lu": by_factors,
    "eig": modes,
}


@pytest.mark.parametrize("n", [1, 3, 18])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_value_and_the_slope_are_scipys(name, n):
    a, b = normal(n, n), normal(n, 1 + n // 2, seed=1)
    assert_as_numpy(FUNCTIONS[name], a, b, rtol=1e-9)
    assert_differentiable(FUNCTIONS[name], a, b, rtol=1e-4)


def total(x):
    parts = [func(x[:4].reshape(2, 2), x[4:, None]) for func in FUNCTIONS.values()]
    return sum(np.sum(np.sin(each)) for each in ab.tree.leaves(parts))


def test_they_differentiate_twice_and_run_in_batches_files_and_c(tmp_path):
    x = np.array([0.2, 0.9, -0.7, 0.4, 0.5, 1.0])
    both = ab.value_and_grad(total)
    assert_allclose(ab.hess(total)(x), difference(lambda x: both(x)[1], x), 1e-5, 1e-4)
    batch = x + np.linspace(0, 2, 9)[:, None] * np.eye(6)[2]
    assert_allclose(ab.vmap(total)(batch), [*map(total, batch)], 1e-9)
    ab.save(total, tmp_path / "total.arb", x)
    assert_same(ab.value_and_grad(ab.load(tmp_path / "total.arb"))(x), both(x))
    assert_allclose(Exported(total, (x,), tmp_path)(batch[-1])[0], total(batch[-1]), 1e-9)


def test_the_exponential_keeps_a_slow_mode_beside_a_fast_one():
    expm = ab.compile(lambda a: linalg.expm(a))
    slow = np.exp(-1e-3)
    assert_allclose(expm(np.array([[-1e12, 1e12], [0, -1e-3]])), [[0, slow], [0, slow]], 1e-14)
    assert_allclose(expm(np.array([[1, 1e200], [0, -1]]))[0, 1], 1e200 * np.sinh(1), 1e-14)
    assert_array_equal(expm(np.zeros((2, 2))), np.eye(2))
    for bad in np.nan, np.inf:
        assert not np.isfinite(expm(np.full((2, 2), bad))).any()


def test_the_exponential_has_its_frechet_derivative_at_zero_and_at_a_jordan_block():
    slope, e = ab.jvp(lambda a: linalg.expm(a)), normal(3, 3)
    for a in np.zeros((3, 3)), 7 * np.eye(3, k=1) - np.eye(3):
        assert_allclose(slope(a, e), linalg.expm_frechet(a, e)[1], 1e-12)


def test_stacks_and_float32_keep_their_forms():
    assert_as_numpy(lambda a: linalg.expm(a), normal(2, 5, 3, 3))
    assert_as_numpy(lambda a: linalg.expm(a), normal(3, 3).astype(np.float32))


ONE, SHIFT, PUSH = np.eye(1), np.eye(2, k=1), np.array([[0.0], [1.0]])


@pytest.mark.parametrize(
    ("solve", "args", "expected"),
    [
        (RICCATI[0], (SHIFT, PUSH, np.eye(2), ONE), [[3**0.5, 1], [1, 3**0.5]]),
        # An unstable mode that costs nothing must still be stabilised.
        (RICCATI[0], (ONE, ONE, 0 * ONE, ONE), [[2]]),
        (RICCATI[1], (2 * ONE, ONE, 0 * ONE, ONE), [[3]]),
        # Deadbeat control, with a singular transition and an input that costs nothing.
        (RICCATI[1], (SHIFT, PUSH, np.eye(2), 0 * ONE), [[1, 0], [0, 2]]),
        (RICCATI[0], (0 * ONE, 1e-8 * ONE, 1e10 * ONE, ONE), [[1e13]]),
        (RICCATI[0], (1.0, 1.0, 3.0, 1.0), [[3]]),
    ],
)
def test_a_riccati_equation_has_its_solution_in_closed_form(solve, args, expected):
    assert_allclose(ab.compile(lambda *args: solve(*args))(*args), expected, 1e-12, 1e-14)


@pytest.mark.parametrize("solve", RICCATI)
def test_a_descriptor_system_has_scipys_solution(solve):
    e = np.eye(3) + normal(3, 3, seed=2) / 2
    assert_as_numpy(lambda a, e: solve(a, normal(3, 2), np.eye(3), np.eye(2), e), normal(3, 3), e)


@pytest.mark.parametrize("solve", RICCATI)
def test_a_riccati_equation_with_no_stabilising_solution_raises(solve):
    compiled = ab.compile(lambda a, b, q: solve(a, b, q, ONE))
    turn = SHIFT - SHIFT.T
    for args in (
        (np.diag([2.0, 0.5]), PUSH, np.eye(2)),
        (turn, 0 * PUSH, np.eye(2)),
        (turn, PUSH, np.zeros((2, 2))),
        (turn, PUSH, -0.5 * np.eye(2)),
    ):
        with pytest.raises(LinAlgError, match="no stabilising solution"):
            compiled(*args)


@pytest.mark.parametrize(
    ("func", "a", "error"),
    [
        (lambda a: linalg.expm(a), np.ones((2, 3)), LinAlgError),
        (lambda a: RICCATI[1](a, PUSH, np.eye(2), ONE), np.full((2, 2), np.nan), ValueError),
        (lambda a: RICCATI[1](a, PUSH, np.eye(2), ONE), np.eye(3), ValueError),
        (lambda q: RICCATI[1](SHIFT, PUSH, q, ONE), np.eye(2) + SHIFT, ValueError),
        (lambda r: RICCATI[0](SHIFT, np.eye(2), np.eye(2), r), np.zeros((2, 2)), ValueError),
        (lambda a: LYAPUNOV[0](a, np.eye(2)), np.eye(3), ValueError),
        (lambda a: LYAPUNOV[1](a, np.eye(2)), np.eye(2), LinAlgError),
        (lambda a: linalg.solve_triangular(a, PUSH), SHIFT, LinAlgError),
        (lambda a: linalg.solve_triangular(a, PUSH), np.eye(3), ValueError),
        (lambda a: linalg.lu_solve(linalg.lu_factor(a), PUSH), np.eye(3), ValueError),
        (lambda a: linalg.cho_factor(a), np.ones((2, 3)), ValueError),
        (lambda a: np.poly(a), np.ones((2, 3)), ValueError),
        (lambda a: signal.cont2discrete((a, PUSH, PUSH.T, ONE), 0.1), np.eye(3), ValueError),
        (lambda a: linalg.lu_factor(a), np.full((2, 2), np.inf), ValueError),
        (lambda a: np.linalg.eigvals(a), np.full((2, 2), np.nan), LinAlgError),
        (lambda a: np.linalg.eig(a), np.ones((2, 3)), LinAlgError),
    ],
)
def test_bad_input_gets_scipys_exception(func, a, error):
    for each in func, ab.compile(func):
        with pytest.raises(error) as caught:
            each(a)
        assert isinstance(caught.value, LinAlgError) == (error is LinAlgError)


def test_a_handler_takes_the_failure_of_a_riccati_equation():
    def cost(b):
        try:
            np.linalg.eigvals(linalg.expm(b * np.eye(8)))
            return RICCATI[1](2 * ONE, b, ONE, ONE)[0, 0] * linalg.inv(b + 1)[0, 0] * 2
        except LinAlgError:
            return np.inf

    found = [ab.compile(cost)(b * ONE) for b in (1.0, 0.0, -1.0)]
    assert_allclose(found, [2 + 5**0.5, np.inf, np.inf])
    assert ab.grad(cost)(0 * ONE) == 0


@pytest.mark.parametrize("n", [2, 5, 12])
def test_eigenvalues_and_eigenvectors_come_in_numpys_order_and_type(n):
    eig = ab.compile(lambda a: np.linalg.eig(a))
    a = normal(n, n)
    for each in a, a + a.T, np.triu(a), a * np.logspace(0, 6, n) / np.logspace(0, 6, n)[:, None]:
        (w, v), (values, vectors) = eig(each), np.linalg.eig(each)
        assert_allclose(w, values, 1e-11, strict=True)
        assert_allclose(abs(np.sum(v.conj() * vectors, 0)), 1, 1e-11)


@pytest.mark.parametrize(
    "a",
    [
        np.zeros((4, 4)),
        np.eye(4, k=1),
        np.roll(np.eye(4), 1, 0),
        np.ones((4, 4)),
        1e200 * normal(4, 4),
        1e-200 * normal(4, 4),
        normal(4, 4) + 1j * normal(4, 4, seed=1),
        normal(3, 4, 4),
        normal(70, 70),
        np.zeros((70, 70)),
        np.eye(70, k=1),
        np.roll(np.eye(70), 1, 0),
        np.ones((70, 70)),
    ],
)
def test_each_eigenvector_is_one_of_length_one(a, eig=ab.compile(lambda a: np.linalg.eig(a))):  # noqa: B008
    w, v = eig(a)
    assert_allclose(a @ v, v * w[..., None, :], 0, 1e-13 * abs(a).max())
    assert_allclose(np.linalg.norm(v, axis=-2), 1)
    assert_allclose(w.sum(-1), np.trace(a, 0, -2, -1), 0, 1e-12 * abs(a).max())


def test_a_large_matrix_in_mixed_units_has_its_eigenvalues_and_their_slopes():
    units = np.logspace(0, 12, 66)

    def trace_of_square(a):
        return np.sum(np.linalg.eigvals(a * units / units[:, None]) ** 2).real

    a = normal(66, 66)
    value, slope = ab.value_and_grad(trace_of_square)(a)
    assert_allclose(value, np.trace(a @ a), atol=1e-11)
    assert_allclose(slope, 2 * a.T, atol=1e-9)


def test_a_critically_damped_pole_has_no_slope():
    def pole(damping):
        return np.linalg.eigvals([[0, 1], [-0.09, -damping]]).real.max()

    assert_allclose(ab.grad(pole)(0.5), -0.5)
    assert np.isnan(ab.grad(pole)(0.6))


def test_roots_need_no_python_and_zeros_come_last(tmp_path):
    def parts(p):
        return np.roots(p).real, np.roots(p).imag

    p = np.array([2.0, 1, 3, 0, 0])
    assert_same(Exported(parts, (p,), tmp_path)(p), [*parts(p)])
    slope = ab.jac(lambda p: np.roots(p).real)(np.array([1.0, 3, 2, 0]))
    assert_allclose(slope[-1], [0, 0, 0, -0.5], atol=1e-15)


def test_a_stiff_system_keeps_the_slow_coefficients_of_its_transfer_function():
    poles, turn = -np.logspace(0, 5, 6), linalg.qr(linalg.hilbert(6))[0]
    num = sum(np.poly(np.delete(poles, k)) for k in range(6))
    b = turn.sum(axis=1, keepdims=True)
    wanted = [[0, *num]], np.poly(poles), np.poly(poles)
    found = ab.compile(lambda a: (*signal.ss2tf(a, b, b.T, [[0]]), np.poly(a)))
    for got, expected in zip(found(turn * poles @ turn.T), wanted, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-8)


def test_a_finely_sampled_chain_of_integrators_has_eulers_numbers():
    sampled = ab.compile(lambda dt: signal.cont2discrete(([1], [1, 0, 0, 0, 0]), dt)[0])
    np.testing.assert_allclose(sampled(1e-4)[0] * 24e16, [0, 1, 11, 11, 1], rtol=1e-8)


def test_the_characteristic_polynomial_has_the_cofactors_as_slopes_at_a_jordan_block():
    a = 2 * np.eye(3) + np.eye(3, k=1)
    np.testing.assert_allclose(ab.grad(lambda a: np.poly(a)[3])(a), -8 * linalg.inv(a).T, atol=1e-9)


def test_eigenvalues_can_be_reshaped_in_a_batch():
    found = ab.vmap(lambda a: np.ravel(np.linalg.eigvals(a)).imag)
    np.testing.assert_allclose(found(np.array([np.eye(2), SHIFT - SHIFT.T])), [[0, 0], [1, -1]])
