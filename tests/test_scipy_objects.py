"""SciPy's filters, rotations and splines of traced numbers compile, and so need no Python."""

import arbelos as ab
import numpy as np
import pytest
from exported import Exported
from numpy.testing import assert_allclose
from oracle import assert_as_numpy, assert_differentiable, assert_same
from scipy import interpolate, linalg, signal, stats
from scipy.spatial.transform import Rotation

X = np.array([0.3, 1.1, 2.05, 2.6, 3.1, 3.9])
GRID = np.array([0.0, 0.5, 1.5, 2.0, 3.5, 4.0])
SAMPLES = np.random.default_rng(0).normal(size=(2, 40))
SECTIONS = signal.butter(4, 0.3, output="sos")
DATA = np.random.default_rng(1).normal(size=(6, 6, 2))
METHODS = "linear", "nearest", "cubic", "pchip"
SURFACES = [
    interpolate.RegularGridInterpolator((GRID, GRID[::-1]), DATA, each, False, fill)
    for each, fill in zip(METHODS, [7.0, None, None, None], strict=True)
]
TILT = Rotation.from_euler("zy", [0.4, -2.0])


def plant(x):
    return np.array([[0, 1], [-x[1], -x[0]]]), np.array([[0], [x[2]]]), np.eye(2), np.zeros((2, 1))


def spin(x):
    attitude = Rotation.identity()
    for k in range(300):
        attitude *= Rotation.from_rotvec(x[:3] * np.cos(k / 50) / 100)
    return (attitude if x[0] > 0.29 else TILT).as_matrix()


def views(r):
    return r.as_quat(), r.as_matrix(), r.as_rotvec(), r.as_mrp(), r.as_euler("ZXZ"), r.magnitude()


def written(x):
    """Some objects keep the array that they are given, and others a copy."""
    y = x.copy()
    line, law = interpolate.RegularGridInterpolator([GRID], y), stats.norm(y)
    spline, turn = interpolate.CubicSpline(y, y**2), Rotation.from_quat(y[:4])
    y *= 2
    return line(x[:2]), law.cdf(1), spline(1), turn.as_quat()


def response(x):
    w, h = signal.freqs(x[:2], x[2:], GRID)
    return w, abs(h), np.angle(signal.freqz(x[:2], x[2:], 5, fs=10)[1][1:])


FORMS = {
    "lfilter": lambda x: [
        signal.lfilter(x[:2], x[:2:-1], SAMPLES),
        signal.lfilter(x[:3], 2, SAMPLES[0]),
        signal.lfilter(x[1], [x[2]], SAMPLES.T, 0),
        signal.lfilter([1, 2], [4, x[0], 1], SAMPLES.T, 0, x[:2, None]),
        signal.lfilter(x[0] * SAMPLES[1, :20], [2, x[0]], SAMPLES[0], zi=x[1] * SAMPLES[0, :19]),
        abs(signal.lfilter([1, 1j], [2, x[0]], x)),
    ],
    "sosfilt": lambda x: [
        signal.sosfilt(SECTIONS, x),
        signal.sosfilt([[*x[:3], 1, x[0], 0.1]] * 2, SAMPLES.T, 0, x[1] * DATA[:2, :2]),
    ],
    "cont2discrete": lambda x: [
        *(signal.cont2discrete(plant(x), x[0], k) for k in ("zoh", "foh", "tustin", "impulse")),
        signal.cont2discrete(plant(x), 0.1, "gbt", x[0]),
        signal.cont2discrete((x[:2], [x[3], x[4], 0, 0]), 0.5),
    ],
    "response": response,
    "euler": lambda x: [
        Rotation.from_euler(seq, x[:3]).as_euler(seq[::-1]) for seq in ("xyz", "ZYX", "yzy", "XZY")
    ],
    "rotations": lambda x: [
        views(Rotation.from_quat(x[:4] * [1, -1, 1, -1])),
        views(Rotation.from_rotvec(x.reshape(2, 3) / [[1], [300]]).inv()[1]),
        views(Rotation.from_matrix(np.diag([1, -1, -1]) + np.outer(x[:3], x[3:]) / 90)),
        views(Rotation.concatenate([TILT * Rotation.from_mrp(x[:3]) ** x[0], TILT])),
    ],
    "apply": lambda x: [
        TILT.apply(x[:3]),
        (TILT ** x[0]).apply(x[:3]),
        Rotation.from_rotvec(DATA[0, :, :1] * GRID[:3])[np.argmax(x)].apply(x[:3]),
        Rotation.from_euler("z", x[0], degrees=True).apply(x.reshape(2, 3), inverse=True),
        Rotation.from_rotvec(x.reshape(2, 3)).apply(x[:3]),
    ],
    "loop": spin,
    "spline": lambda x: [
        interpolate.CubicSpline(x, np.sin(x))(GRID),
        interpolate.CubicSpline(GRID[:3], x[:3]).derivative()(x),
        interpolate.CubicSpline(GRID[:2], x[:2], bc_type=("not-a-knot", (2, x[3])))(x),
        interpolate.CubicSpline(GRID, np.outer(x[:2], x), 1, ("natural", "clamped"))(x[2:5], 2),
        interpolate.CubicHermiteSpline(GRID, x, x**2)(x),
    ],
    "integrals": lambda x: [
        interpolate.CubicSpline(x, DATA[0]).antiderivative(2).c,
        interpolate.PchipInterpolator(GRID, X).integrate(x[4], -x[0]),
    ],
    "written": written,
    "pchip": lambda x: [
        interpolate.PchipInterpolator(x, DATA[0] * x[:2])(GRID),
        interpolate.PchipInterpolator(x[:2], x[2:4])(x),
    ],
    "grid": lambda x: [
        *(each((x[:, None] + 0.2, x)) for each in SURFACES),
        SURFACES[0](x[:2]),
        interpolate.interpn([GRID], x, x[::-1] / 2),
        interpolate.RegularGridInterpolator((GRID, GRID), np.outer(x, x), "pchip")(x.reshape(3, 2)),
    ],
    "frozen": lambda x: stats.norm(x[0], x[1]).cdf(x),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_has_scipys_value_and_slope_and_can_be_saved(name, tmp_path):
    func = FORMS[name]
    ab.save(func, tmp_path / "f.arb", X)
    loaded = ab.load(tmp_path / "f.arb")
    for x in X, 0.9 * X:
        assert_same(loaded(x), func(x))
    assert_differentiable(func, X)


def test_the_forms_run_in_batches_and_in_c(tmp_path):
    def total(x):
        parts = [FORMS[name](x) for name in ("sosfilt", "apply", "pchip")]
        return sum(map(np.sum, ab.tree.leaves(parts)))

    batch = X * np.linspace(0.9, 1, 9)[:, None]
    assert_allclose(ab.vmap(total)(batch), [*map(total, batch)], 1e-11)
    assert_allclose(Exported(total, (X,), tmp_path)(batch[0])[0], total(batch[0]), 1e-11)


def test_a_rotation_vector_has_its_derivatives_at_zero():
    there_and_back = lambda v: Rotation.from_rotvec(v).as_rotvec()  # noqa: E731
    assert_allclose(ab.jac(there_and_back)(np.zeros(3)), np.eye(3))
    trace = lambda v: np.trace(Rotation.from_rotvec(v).as_matrix())  # noqa: E731
    assert_allclose(ab.hess(trace)(np.zeros(3)), -2 * np.eye(3))


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize(("seq", "lock"), [("xyz", np.pi / 2), ("ZXZ", 0), ("ZYX", -np.pi / 2)])
def test_the_third_angle_is_zero_in_a_gimbal_lock(seq, lock):
    angles = np.array([[0.3, lock, 0.5], [2.0, lock + np.pi, 2.5]])
    assert_as_numpy(lambda x: Rotation.from_euler(seq, x).as_euler(seq), angles)


def test_an_object_is_returned_as_scipys_and_its_other_methods_run_in_python():
    def func(x):
        turns, spline = Rotation.from_rotvec(x.reshape(2, 3)), interpolate.CubicSpline(GRID, x)
        assert isinstance(turns, Rotation) and spline is not None
        return (
            turns,
            spline,
            turns.mean().as_quat(),
            spline.solve(x[1] + 0.1, extrapolate=False)[0],
            len(turns),
        )

    (turns, spline, *rest), expected = ab.compile(func)(X), func(X)
    assert turns.approx_equal(expected[0]).all() and type(spline) is interpolate.CubicSpline
    assert_same([spline(X), *rest], [expected[1](X), *expected[2:]])


def test_a_cholesky_factor_passes_between_compiled_functions():
    a = np.eye(6) + np.outer(X, X)
    for lower in False, True:
        found = ab.compile(lambda c, b: linalg.cho_solve(c, b))(linalg.cho_factor(a, lower), X)
        assert_allclose(a @ found, X)


@pytest.mark.parametrize(
    "func",
    [
        lambda x: signal.lfilter([1], [x[0] - 0.3, 1], x),
        lambda x: signal.lfilter([1], [1, 1], x, zi=x),
        lambda x: signal.sosfilt(x, x),
        lambda x: signal.cont2discrete(plant(x), 0.1, "gbt", x[1]),
        lambda x: signal.cont2discrete(plant(x), 0.1, "exact"),
        lambda x: signal.cont2discrete((x, x[:2]), 0.1),
        lambda x: Rotation.from_quat(x[:4] - X[:4]).as_quat(),
        lambda x: Rotation.from_euler("xxz", x[:3]).as_quat(),
        lambda x: Rotation.from_matrix(-np.diag(x[:3])).as_quat(),
        lambda x: TILT.apply(x),
        lambda x: interpolate.CubicSpline(x[::-1], x)(1.0),
        lambda x: interpolate.PchipInterpolator(GRID[1:], x)(1.0),
        lambda x: interpolate.interpn([GRID], GRID, x + 1),
        lambda x: SURFACES[0](x.reshape(2, 3)),
    ],
)
def test_bad_input_is_a_value_error_as_it_is_for_scipy(func):
    for each in func, ab.compile(func):
        with pytest.raises(ValueError) as caught:
            each(X)
        assert not isinstance(caught.value, ab.Error)
