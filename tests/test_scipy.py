"""SciPy, and the NumPy functions that have no traced form, give their own answers when compiled."""

import functools
import statistics

import arbelos as ab
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, special, stats

GRID = np.array([0.0, 0.5, 1.5, 2.0, 3.5, 4.0])
TABLE = np.array([1.0, 3.0, 2.0, -1.0, 0.5, 1.0])
POINTS = np.array([0.3, 1.1, 2.0, 2.6, 3.1, 3.9])
SPLINE = interpolate.CubicSpline(GRID, TABLE)
LAW = stats.norm(1.0, scale=2.0)
GAIN = 2.0


def matrix(x):
    return np.outer(x[:3], x[3:]) / 9 + np.diag(x[:3] + 3)


def wide(x):
    return 2 * x - 2


def decay(t, y, rate):
    return -rate * y


def landing(x):
    def ground(t, y):
        return y[0]

    ground.terminal = True
    end = integrate.solve_ivp(lambda t, y: [y[1], -x[1]], (0, 50), [x[2], 0], events=ground)
    return end.t_events[0][0], end.y[1, -1], np.max(end.y[0])


def unpacked(x):
    statistic, p = stats.ttest_ind(x, TABLE)
    return statistic, p


def checked_minimum(x):
    end = optimize.minimize(lambda p: np.sum((p - x[:2]) ** 2), [0.0, 0.0], method="Nelder-Mead")
    if not end.success:
        raise RuntimeError(end.message)
    return end.x, end.fun, end.nit


def clipped(x):
    end = optimize.root(lambda p: p - x, np.zeros(6))
    end.x[end.x > 2] = 2
    return end.x


def in_a_loop(x):
    total = 0.0
    while total < 3:
        total += optimize.brentq(lambda s: s**3 - x[1] - total, 0, 9)  # noqa: B023
    return total


NATIVE = {
    "normal": lambda x: [f(x, x[1], scale=x[2]) for f in (stats.norm.pdf, stats.norm.logpdf)],
    "tails": lambda x: [stats.norm.cdf(x[0]), stats.norm.sf(x, 1), stats.norm.ppf(x / 5, 1, 2)],
    "frozen": lambda x: [LAW.cdf(x), stats.norm(x[0], x[1]).pdf(TABLE), stats.norm(x).isf(0.1)],
    "solve": lambda x: [linalg.solve(matrix(x), x[:3], assume_a=k) for k in ("gen", "sym", "pos")],
    "inverse": lambda x: [linalg.inv(matrix(x)), linalg.det(matrix(x)), linalg.norm(x, 1)],
    "cholesky": lambda x: [linalg.cholesky(matrix(x)), linalg.cholesky(matrix(x), lower=True)],
    "cho_solve": lambda x: [
        linalg.cho_solve(linalg.cho_factor(matrix(x), lower), x[3:]) for lower in (False, True)
    ],
    "triangular": lambda x: [
        linalg.solve_triangular(matrix(x), x[:3], *options)
        for options in [(), (0, True), ("T", True), (1, False, True)]
    ],
    "block_diag": lambda x: [linalg.block_diag(matrix(x), x[0], [[1, 2]])],
    "trapezoid": lambda x: [
        integrate.trapezoid(x, GRID),
        integrate.cumulative_trapezoid(TABLE, x, initial=0),
        integrate.cumulative_trapezoid(matrix(x), dx=x[0], axis=0),
    ],
    "simpson": lambda x: [
        integrate.simpson(TABLE, x=x),
        integrate.simpson(x[:5], x=GRID[:5]),
        integrate.simpson(matrix(x), dx=0.1, axis=0),
    ],
    "spline": lambda x: [SPLINE(wide(x)), SPLINE(x[0], 1), SPLINE.derivative(2)(x)],
    "periodic": lambda x: [interpolate.CubicSpline(GRID, TABLE, bc_type="periodic")(wide(x))],
    "pchip": lambda x: [interpolate.PchipInterpolator(GRID, np.c_[TABLE, GRID])(x)],
    "interp1d": lambda x: [
        interpolate.interp1d(GRID, TABLE)(x[0]),
        interpolate.interp1d(GRID, TABLE, "cubic", fill_value="extrapolate")(wide(x) + 0.01),
        interpolate.interp1d(GRID, TABLE, bounds_error=False, fill_value=(7, 8))(wide(x) + 0.01),
    ],
}

CALLED_BACK = {
    "distribution": lambda x: (stats.t.sf(x, x[1]), stats.gamma(x[1], scale=2).ppf(0.3)),
    "square root": lambda x: linalg.sqrtm(matrix(x) @ matrix(x).T),
    "filter": lambda x: signal.lfilter(*signal.butter(2, x[0]), x),
    "smoothing": lambda x: (signal.savgol_filter(x, 5, 2), ndimage.gaussian_filter1d(x, x[1])),
    "logsumexp": lambda x: special.logsumexp(x),
    "histogram": lambda x: (np.histogram(x[x > 1], 3), np.histogram(x, 3, weights=1j * x)),
    "statistics": lambda x: (statistics.harmonic_mean(x), statistics.NormalDist(x[0]).cdf(1)),
    "regression": lambda x: (stats.linregress(x, TABLE).slope, stats.describe(x).minmax),
    "unpacked": unpacked,
    "selection": lambda x: stats.skew(x[x > 1]),
    "traced table": lambda x: interpolate.interp1d(x, TABLE)([2.5, 3.0]),
    "traced spline": lambda x: interpolate.Akima1DInterpolator(GRID, x).derivative()(x),
    "brentq": lambda x: optimize.brentq(lambda s, c: s * s - c - x[0], 0, 9, args=(x[1],)),
    "newton": lambda x: optimize.newton(lambda s: s * s - x[1], 1.0, lambda s: 2 * s),
    "secant": lambda x: optimize.newton(lambda s: s * s - x[1], 1.0),
    "fsolve": lambda x: optimize.fsolve(lambda p: [p[0] ** 2 - x[1], p[1] - p[0]], [1, 1]),
    "quad": lambda x: integrate.quad(lambda s: np.exp(-x[0] * s) * GAIN, 0, x[1])[0],
    "quad of a spline": lambda x: integrate.quad(interpolate.CubicSpline(GRID, x), 0, 1)[0],
    "dblquad": lambda x: integrate.dblquad(lambda s, t: s * t, 0, 1, 1, lambda s: 2 + s * x[1])[0],
    "written attribute": clipped,
    "odeint": lambda x: integrate.odeint(lambda y, t: -x[0] * y, x[:2], GRID),
    "solve_ivp": lambda x: (
        integrate.solve_ivp(functools.partial(decay, rate=x[0]), (0, x[5]), x[:2], t_eval=x[:5]).y
    ),
    "events": landing,
    "curve_fit": lambda x: optimize.curve_fit(lambda s, a, b: a * s + b * x[0], x, TABLE),
    "minimize": checked_minimum,
    "minimize_scalar": lambda x: optimize.minimize_scalar(lambda s: np.cosh(s - x[1])).x,
    "loop": in_a_loop,
}


@pytest.mark.parametrize("name", [*NATIVE, *CALLED_BACK])
def test_the_answer_is_the_librarys(name):
    func = (NATIVE | CALLED_BACK)[name]
    compiled = ab.compile(func)
    for x in (POINTS, 0.9 * POINTS + 0.05):
        pairs = zip(ab.tree.leaves(compiled(x)), ab.tree.leaves(func(x)), strict=True)
        for found, expected in pairs:
            assert_allclose(found, expected, 1e-11, 1e-13, strict=True)


@pytest.mark.parametrize("name", NATIVE)
def test_a_traced_form_has_the_slope_of_the_librarys_function(name):
    def total(x):
        return sum(np.sum(np.sin(each)) for each in NATIVE[name](x))

    x, step = POINTS + 0.013, 1e-6 * np.cos(np.arange(6))
    assert_allclose(ab.grad(total)(x) @ step, (total(x + step) - total(x - step)) / 2, 1e-5)


@pytest.mark.parametrize("solver", [optimize.brentq, optimize.bisect])
def test_a_root_has_the_derivatives_of_the_implicit_function(solver):
    def cube_root(c):
        return solver(lambda s: s**3 - c, 0, 9)

    assert_allclose(ab.grad(cube_root)(8.0), 1 / 12)
    assert_allclose(ab.grad(ab.grad(cube_root))(8.0), -1 / 144)
    assert_allclose(ab.vmap(cube_root)(np.array([1.0, 27.0])), [1, 3])


def test_a_root_can_be_part_of_a_differential_equation():
    def rate(t, y):
        return -optimize.brentq(lambda s: s - y[0], -9, 9) * np.ones(1)

    assert_allclose(ab.odeint(rate, (0, 1), np.ones(1), t_eval=np.ones(1)), np.exp(-1), 1e-4)


def test_a_result_object_is_returned_whole():
    end = ab.compile(lambda c: optimize.root_scalar(lambda s: s - c, bracket=(0, 9)))(2.0)
    assert isinstance(end, optimize.RootResults) and end.converged and end.root == 2


def test_an_integer_that_sets_a_shape_is_compiled_for_each_value():
    compiled = ab.compile(lambda order, cutoff: signal.butter(order, cutoff)[0])
    for order in (2, 5):
        assert_allclose(compiled(order, 0.3), signal.butter(order, 0.3)[0])


class Tank:
    def __init__(self):
        self.level, self.calls = 1.0, 0

    def excess(self, s):
        return s * GAIN - self.level

    def counted(self, s):
        self.calls += 1
        return self.excess(s)

    def fill(self, amount):
        self.level += amount
        found = optimize.brentq(self.excess, 0, 99)
        self.level += 1
        return found


def test_a_method_sees_its_object_and_the_globals_as_they_are_at_the_call(monkeypatch):
    fill = ab.compile(Tank().fill)
    assert_allclose([fill(1.0), fill(2.0)], [1, 2.5])
    monkeypatch.setitem(globals(), "GAIN", 4.0)
    assert_allclose(fill(2.0), 2)


def test_a_change_to_a_known_table_is_seen():
    spline = interpolate.CubicSpline(GRID, TABLE)
    compiled = ab.compile(lambda x: spline(x))
    assert_allclose(compiled(5.0), spline(5.0))
    spline.c[...] *= 2
    assert_allclose(compiled(5.0), spline(5.0))
    spline.extrapolate = False
    assert np.isnan(compiled(5.0))


def test_the_librarys_exception_reaches_the_caller():
    with pytest.raises(ValueError, match="different signs"):
        ab.compile(lambda c: optimize.brentq(lambda s: s - c, 0, 1))(2.0)
    with pytest.raises(ValueError, match="above the interpolation range"):
        ab.compile(lambda x: interpolate.interp1d(GRID, TABLE)(x))(5.0)
    with pytest.raises(ValueError, match="infs or NaNs"):
        ab.compile(lambda a: linalg.inv(a))(np.full((2, 2), np.nan))


def test_a_result_of_another_shape_than_in_the_trials_is_an_error():
    def blow_up(y0):
        return integrate.solve_ivp(lambda t, y: y * y, (0, 4), [y0], t_eval=GRID).y

    assert ab.compile(blow_up)(0.1).shape == (1, 6)
    with pytest.raises(ab.ShapeDtypeError, match=r"solve_ivp has given .* \(1, 2\)"):
        ab.compile(blow_up)(1.0)


def with_a_new_global(x):
    global GAIN
    GAIN = x[0]
    return optimize.brentq(Tank().excess, 0, 99)


def with_a_handler(x):
    try:
        return optimize.brentq(lambda s: s - x[0], 5, 6)
    except ValueError:
        return 0.0


class Stalled(Exception):
    pass


def with_a_handler_of_its_own(x):
    def lift(s):
        if s > x[1]:
            raise Stalled
        return s

    try:
        return integrate.quad(lift, 0, x[2])[0]
    except Stalled:
        return 0.0


def with_a_written_grid(x):
    x = x.copy()
    line = interpolate.interp1d(x, TABLE, copy=False, assume_sorted=True)
    x += 0.1
    return line(2.0)


def with_a_log(x):
    seen = []
    optimize.brentq(lambda s: seen.append(s) or s - x[0], 0, 9)
    return len(seen)


def reading_the_message(x):
    try:
        return optimize.brentq(lambda s: s - x[0], 5, 6)
    except ValueError as error:
        return len(str(error))


@pytest.mark.parametrize("func", [with_a_handler, with_a_handler_of_its_own])
def test_a_handler_takes_what_a_library_raises(func):
    compiled, points = ab.compile(func), np.array([[5.5, 3, 2], [1, 1, 2]])
    assert [*map(compiled, points)] == pytest.approx([*map(func, points)])
    assert [func(x) == 0 for x in points] == [False, True]


@pytest.mark.parametrize(
    ("func", "words"),
    [
        (lambda x: signal.find_peaks(x), "scipy.signal.find_peaks gives an array whose length"),
        (lambda x: stats.norm(x[0]).rvs(), "scipy.stats.norm.rvs"),
        (lambda x: ndimage.uniform_filter1d(x, 3, output=x), "writes to its argument"),
        (lambda x: optimize.brentq(Tank().counted, 0, x[5]), "changes something outside"),
        (lambda x: integrate.quad(lambda s: print(s) or s, 0, x[0]), "prints"),
        (lambda x: integrate.solve_ivp(decay, (0, 1), x, args=(1,)).y + 1, "size of this result"),
        (with_a_log, "changes something outside"),
        (with_a_new_global, "new value of `GAIN`"),
        (reading_the_message, "message of a library's exception"),
        (with_a_written_grid, "written since"),
        (ab.grad(lambda x: special.struve(0, x[0])), "struve runs in Python"),
        (ab.grad(lambda x: stats.t.cdf(x[0], 3)), "scipy.stats.t.cdf runs in Python"),
        (ab.grad(lambda x: CALLED_BACK["fsolve"](x)[0]), "(?s)fsolve.*ab.root"),
    ],
)
def test_what_a_callback_cannot_mean_for_all_values_is_refused(func, words, capsys):
    with pytest.raises(ab.TraceError, match=words) as caught:
        ab.vmap(func)(POINTS.copy()[None])
    assert "test_scipy.py:" in str(caught.value) and not capsys.readouterr().out


def test_c_names_the_function_that_needs_python(tmp_path):
    with pytest.raises(ab.CodegenError, match=r"(?s)scipy.integrate.odeint needs.*ab.odeint"):
        ab.codegen(ab.compile(CALLED_BACK["odeint"], name="f"), (POINTS,), output_dir=tmp_path)
