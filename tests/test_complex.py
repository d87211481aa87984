"""Complex numbers in compiled code give what Python and NumPy give."""

import cmath
import copy

import arbelos as ab
import numpy as np
import pytest
import scipy.fft

X, Y = np.array([0.5, -1.5, 2.0, -0.25]), np.array([1.0, 0.75, -3.0, -0.5])
PHASORS = np.exp(1j * np.arange(4.0))


def assert_same(found, expected):
    if isinstance(expected, tuple | list):
        assert len(found) == len(expected)
        for a, b in zip(found, expected, strict=True):
            assert_same(a, b)
        return
    assert isinstance(found, np.ndarray) == isinstance(expected, np.ndarray)
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    tolerance = 1e-5 if found.dtype in (np.float32, np.complex64) else 1e-11
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def check(func, *calls):
    compiled = ab.compile(func)
    for args in calls:
        assert_same(compiled(*copy.deepcopy(args)), func(*copy.deepcopy(args)))


def escape_time(a, b):
    z, c, count = 0, complex(a, b), 0
    while abs(z) < 2 and count < 30:
        z, count = z * z + c, count + 1
    return count, z


def quadratic(b, c):
    d = b * b - 4 * c
    root = d**0.5 if d >= 0 else cmath.sqrt(d)
    return np.array([(-b + root) / 2, (-b - root) / 2]), root, isinstance(root, complex)


def rotated(a, b):
    z = 1 + 0j
    for _ in range(int(abs(a) * 3)):
        z *= cmath.rect(1.0, b)
    return z if b > 0 else 2j


SCALAR_CASES = [
    lambda a, b: (complex(a, b) * (2 - 1j) + a, 1 / complex(a, b), b - 1j * a, -complex(a)),
    lambda a, b: [complex(a, b) ** n for n in (0, 1, 2, -3, 0.5, 1j, b)] + [2 ** (1j * a)],
    lambda a, b: (complex(a, b) == a, 1j * a != 1j * b, bool(1j * a), (1j * a).conjugate().imag),
    lambda a, b: [f(complex(a, b)) for f in (cmath.exp, cmath.log, cmath.sqrt, cmath.tanh, abs)],
    lambda a, b: [f(complex(a, b)) for f in (cmath.sin, cmath.cos, cmath.tan, cmath.polar)],
    lambda a, b: (cmath.sqrt(a), cmath.log(b, 3), cmath.phase(a), cmath.isclose(1j * a, 0.5j)),
    lambda a, b: (type(1j * a) is complex, type(np.exp(1j * a)) is np.complex128),
    lambda a, b: (np.isscalar(1j * a), hasattr(1j * a, "shape"), isinstance(1j * a, float)),
    lambda a, b: (sum(1 / z for z in (a, 1j * b, 3)), max([1j * a, b + 0j], key=abs)),
    lambda a, b: (np.complex128(a), np.emath.sqrt(a), np.polyval([1, a, 2], 1j * b)),
    escape_time,
    quadratic,
    rotated,
]


@pytest.mark.parametrize("func", SCALAR_CASES)
def test_scalars_give_pythons_results(func):
    check(func, (0.5, 0.25), (-3.0, 1.5), (-0.25, -2.0))


def written(x, y):
    z = np.zeros(4, dtype=complex)
    view = z[1:3]
    view += 1j * y[:2]
    z[0], z[3] = x[0], complex(x[1], y[1])
    z.imag[::3] += 1
    z.reshape(2, 2)[1] *= 2j
    z[abs(z) > 2] /= 1 + 1j
    z[x < 0] = 1j
    if x[0] > 0:
        z[1] = z[2].conjugate()
    other = copy.copy(z)
    other.real = y
    return z, view.copy(), other


def long_filter(x, y):
    state, outputs = 0j, []
    for sample in np.exp(1j * x[0] * np.arange(5000)):
        state = 0.9j * state + sample
        outputs.append(state)
    return np.array(outputs)


def nodal(x, y):
    matrix = np.diag(x + 1j * y) + np.outer(PHASORS, y)
    return (
        np.linalg.solve(matrix, x),
        np.linalg.inv(matrix),
        np.linalg.det(matrix),
        matrix.conj().T @ matrix @ y,
        np.linalg.norm(matrix),
        np.linalg.matrix_power(matrix, 3),
    )


ARRAY_CASES = [
    lambda x, y: [f(x + 1j * y) for f in (np.abs, np.angle, np.real, np.imag, np.conj, np.sqrt)],
    lambda x, y: [f(x + 1j * y) for f in (np.exp, np.log, np.log10, np.sinh, np.cosh, np.sign)],
    lambda x, y: [f(x + 1j * y) for f in (np.sum, np.mean, np.prod, np.cumprod, np.std, sum)],
    lambda x, y: (PHASORS / x, x**PHASORS, np.dot(PHASORS, x), np.vdot(1j * x, PHASORS)),
    lambda x, y: (np.where(x > 0, 1j * x, y), np.concatenate([x, 1j * y]), np.array([x[0], 1j])),
    lambda x, y: (np.iscomplexobj(1j * x), (1j * x).dtype == complex, x.astype(complex)),
    lambda x, y: ((1j * x)[y > 0].sum(), (x + 1j * y)[x > 0], PHASORS[x.argmax()]),
    lambda x, y: (x.astype(np.float32) * 1j, np.zeros_like(1j * x), np.full(2, 1j * x[0])),
    lambda x, y: (np.array([z * 2 for z in x * PHASORS]), np.asarray(x, dtype=complex)),
    lambda x, y: (np.roots(x), np.roots([1, x[0], -2]), np.roots(x * PHASORS)),
    lambda x, y: (np.linalg.eigvals(x.reshape(2, 2)), np.linalg.eigvals(y.reshape(2, 2)).real),
    lambda x, y: (lambda r: r[abs(r.imag) < 1e-12].real.max())(np.roots(x)),
    lambda x, y: (scipy.fft.fft(x, 6, norm="ortho"), np.fft.fftshift(np.fft.fft2(np.outer(x, y)))),
    lambda x, y: (np.fft.rfftfreq(8, x[0]), np.fft.irfft(x, 7), np.angle(np.fft.rfft(-abs(x)))),
    lambda x, y: [f(3 * x + 1j * y) for f in (np.arcsin, np.arccos, np.arcsinh, np.arccosh)],
    lambda x, y: (np.sort(np.roots(x)), np.poly(np.roots(x)), np.max(x * PHASORS)),
    lambda x, y: max(r.real for r in np.roots(x) if abs(r.imag) < 1e-9),
    lambda x, y: (*np.linalg.eig(x.reshape(2, 2)), np.linalg.eigvalsh(np.outer(x, PHASORS))),
    lambda x, y: (
        np.einsum("i,j->ij", 1j * x, PHASORS),
        np.block([[1j * x], [y]]),
        np.r_[1j * x, 1],
    ),
    lambda x, y: np.fft.irfft2(np.fft.rfft2(np.outer(x, y)) * 1j),
    lambda x, y: (np.real_if_close(x + 1e-20j), np.real_if_close(x + 1j), np.real_if_close(x)),
    long_filter,
    written,
    nodal,
]


@pytest.mark.parametrize("func", ARRAY_CASES)
def test_arrays_give_numpys_results(func):
    check(func, (X, Y), (-Y, X))


@pytest.mark.parametrize("n", [2, 9, 37, 74, 17 * 31, 1000, 8192])
def test_fourier_transforms_of_any_length(n):
    def transforms(x):
        half = np.fft.rfft(x)
        return half, np.fft.irfft(half * 1j, n), np.fft.ifft(x + 1j * x[::-1]), np.fft.ifft(x)

    check(transforms, (np.sin(np.arange(n) ** 2.0),))


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_real_and_hermitian_transforms_have_any_axes(norm):
    def transforms(a):
        half = np.fft.rfftn(a, (3, 6), (2, 0), norm)
        line = np.fft.ihfft(a, axis=1, norm=norm)
        return half, np.fft.irfftn(half * 1j, norm=norm), line, np.fft.hfft(line * 1j, 7, 0, norm)

    check(transforms, (np.sin(np.arange(60) ** 2.0).reshape(5, 3, 4),))


def test_a_spectral_step_of_the_heat_equation_differentiates():
    x, k = np.linspace(0, 2 * np.pi, 128, endpoint=False), np.arange(65)
    start = np.fft.rfft(np.cos(3 * x))

    def peak(nu):
        end, _ = ab.scan(lambda u, _: (u * np.exp(-nu * k**2 / 10), ()), start, length=10)
        return np.fft.irfft(end)[0]

    np.testing.assert_allclose(ab.grad(peak)(0.1), -9 * np.exp(-0.9))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_long_fourier_transforms_have_axes_types_and_gradients(dtype, tolerance):
    a = np.sin(np.arange(66 * 96) ** 2.0).reshape(66, 96).astype(dtype)
    for func in (np.fft.fft2, np.fft.rfft2, lambda a: np.fft.rfft(a, axis=0)):
        found, wanted = ab.compile(lambda a, func=func: func(a))(a), func(a)
        np.testing.assert_allclose(found, wanted, tolerance, 10 * tolerance, strict=True)
    # By Parseval's theorem.
    slope = ab.grad(lambda a: np.sum(abs(np.fft.fft2(a)) ** 2) / a.size)(a)
    np.testing.assert_allclose(slope, 2 * a, tolerance, tolerance)


def test_extreme_sizes_do_not_overflow():
    compiled = ab.compile(lambda a: (complex(a, a) / complex(a, -a), abs(complex(a, a)) / a))
    for size in (1e300, 1e-300):
        assert_same(compiled(size), (1j, 2**0.5))


@pytest.mark.parametrize(
    ("func", "bad", "error"),
    [
        (lambda a: 1 / (1j * a), 0.0, ZeroDivisionError),
        (lambda a: complex(a) ** -1, 0.0, ZeroDivisionError),
        (lambda a: cmath.log(a), 0.0, ValueError),
        (lambda a: cmath.exp(a), 1e3, OverflowError),
        (lambda a: 1j * a < 1, 1.0, TypeError),
        (lambda a: np.roots([a, 1, 2]), 0.0, ab.TraceError),
    ],
)
def test_errors_are_raised_at_run_time(func, bad, error):
    with pytest.raises(error):
        ab.compile(func)(bad)


def stored_in_reals(x):
    x[0] = 1j * x[1]


@pytest.mark.parametrize(
    "func",
    [
        lambda x: np.median(1j * x),
        lambda x: np.arctan(1j * x),
        lambda x: ab.jac(lambda y: 1j * y)(x),
        lambda x: ab.grad(abs)(1j * x[0]),
        lambda x: ab.root(lambda y: (y - 1j)[:2], x),
        lambda x: (1j * x).astype(float),
        lambda x: float(1j * x[0]),
        lambda x: np.sum(1j * x, initial=1),
        lambda x: ab.tree.map(np.square, [1j * x]),
        stored_in_reals,
    ],
)
def test_what_is_not_supported_is_refused_with_its_line(func):
    with pytest.raises(ab.TraceError, match=r"test_complex\.py:"):
        ab.compile(func)(X.copy())


class Mixer:
    def __init__(self):
        self.phase, self.taps = 1 + 0j, np.zeros(3, complex)

    def step(self, x, gain):
        self.phase *= cmath.exp(1j * x)
        self.taps[1:] = self.taps[:-1]
        self.taps[0] = gain * self.phase
        return self.taps.sum()


def test_complex_state_and_arguments_are_read_and_written():
    plain, mixer = Mixer(), Mixer()
    step, taps = ab.compile(mixer.step), mixer.taps
    for k in range(12):
        assert_same(step(0.1 * k, k + 2j), plain.step(0.1 * k, k + 2j))
        plain.taps[2] = taps[2] = 1j * k
    assert mixer.taps is taps
    assert type(mixer.phase) is complex
    assert_same((taps, mixer.phase), (plain.taps, plain.phase))


@pytest.mark.parametrize(
    "func",
    [
        lambda x: np.angle(np.sqrt(x + 1j) / (1j * x + 2) ** 1.5).sum(),
        lambda x: np.exp(1j * (x - X)).imag.sum(),
        lambda x: abs(np.fft.rfft(x, 48))[5],
        lambda x: abs(nodal(x, Y)[0][1]),
        lambda x: np.roots(x).real.max(),
        lambda x: abs(np.linalg.eigvals(x.reshape(2, 2))).max(),
    ],
)
def test_gradients_match_differences(func):
    slopes = [(func(X + step) - func(X - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(ab.grad(func)(X), slopes, rtol=1e-6, atol=1e-8)


def test_results_that_share_memory_are_views_or_cannot_be_written():
    assert np.shares_memory(ab.compile(lambda: PHASORS[1::2])(), PHASORS[3:])
    whole, part = ab.compile(lambda x: (z := 1j * x, z[1:]))(X)
    assert_same((whole, part), (1j * X, 1j * X[1:]))
    assert not whole.flags.writeable
    assert not part.flags.writeable


def test_vmap_and_nested_calls_take_complex_values():
    inner = ab.compile(lambda z, w: z * w)
    assert_same(ab.vmap(lambda x: inner(1j * x, 2j) + 1j)(X), 1j - 2 * X)


def test_a_frequency_response_has_singular_values_with_slopes():
    def gains(w):
        response = np.arange(6).reshape(2, 3) / (1j * w + np.arange(1, 4))
        norms = [np.linalg.norm(response, order) for order in (2, -2, "nuc")]
        values = np.linalg.svd(response, compute_uv=False)
        return np.hstack([values, *norms, np.linalg.pinv(response).imag.ravel()])

    np.testing.assert_allclose(ab.compile(gains)(0.7), gains(0.7))
    slopes = (gains(0.700001) - gains(0.699999)) / 2e-6
    np.testing.assert_allclose(ab.jac(gains)(0.7), slopes, atol=1e-7)
