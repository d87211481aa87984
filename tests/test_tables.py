"""Look-up tables: their methods, their values beyond the grid, and their slopes in the data."""

import arbelos as ab
import numpy as np
import pytest
import scipy.interpolate
from exported import Exported
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_differentiable

GRID = np.array([0.0, 0.5, 1.5, 2.0, 3.5])
DATA = np.random.default_rng(0).normal(size=(5, 2, 3))
POINTS = np.array([-1, 0, 0.2, 0.5, 1.1, 1.8, 3.0, 3.5, 4.5])
SCIPYS = {
    "linear": scipy.interpolate.make_interp_spline(GRID, DATA, 1),
    "bspline": scipy.interpolate.CubicSpline(GRID, DATA),
    "pchip": scipy.interpolate.PchipInterpolator(GRID, DATA),
    "hold": scipy.interpolate.interp1d(
        GRID, DATA, "previous", 0, bounds_error=False, fill_value=(DATA[0], DATA[-1])
    ),
    "nearest": scipy.interpolate.interp1d(GRID, DATA, "nearest", 0, fill_value="extrapolate"),
}


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize(("method", "degree"), [("linear", 1), ("bspline", 3)])
def test_an_interpolant_is_scipys_spline_along_each_axis(method, degree, axes):
    rng = np.random.default_rng(0)
    grid = [np.cumsum(rng.uniform(0.5, 1, 5 + 2 * k)) for k in range(axes)]
    data, points = rng.normal(size=[*map(len, grid)]), rng.uniform(0, 6, (300, axes))

    def spline(point):
        values = data
        for knots, x in zip(grid, point, strict=True):
            values = scipy.interpolate.make_interp_spline(knots, values, degree)(x)
        return values

    table = ab.interpolant(grid, data, method)
    wanted = [spline(point) for point in points]
    assert_allclose(table(*points.T), wanted, atol=1e-9)
    assert_allclose(ab.vmap(table)(*points.T), wanted, atol=1e-9)
    falling = ab.interpolant([grid[0][::-1], *grid[1:]], data[::-1], method)
    assert_allclose(falling(*points.T), wanted, atol=1e-9)
    assert_differentiable(lambda x, data: ab.interpolant(grid, data, method)(*x), points[0], data)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (([[0, 1, 1]], [0, 1, 2]), "strictly"),
        (([[0, 1]], [0, 1, 2]), "does not fit"),
        (([[0, 1]], [0, 1], "cubic"), "bspline"),
        (([0, 1], [0, 1]), "1-dimensional"),
    ],
)
def test_a_wrong_table_is_refused(args, words):
    with pytest.raises(ValueError, match=words):
        ab.interpolant(*args)


@pytest.mark.parametrize("method", SCIPYS)
def test_a_table_of_matrices_has_each_choice_of_extrapolation(method):
    def table(extrapolate):
        return ab.interpolant([GRID], DATA, method, extrapolate=extrapolate)

    scipys, edge = SCIPYS[method], np.clip(POINTS, 0, 3.5)
    excess = (POINTS - edge)[:, None, None]
    tangent = 0 if method in ("hold", "nearest") else scipys(edge, 1) * excess
    assert_allclose(table("extend")(POINTS), scipys(POINTS), atol=1e-13)
    assert_allclose(table("linear")(POINTS), scipys(edge) + tangent, atol=1e-13)
    assert_allclose(table("hold")(POINTS), scipys(edge), atol=1e-13)
    assert_allclose(table("nan")(POINTS), np.where(excess, np.nan, scipys(edge)), atol=1e-13)
    assert_allclose(table("raise")(3.5), DATA[-1])
    assert np.isnan(table("hold")(np.nan)).all()
    with pytest.raises(ValueError, match="4.5 is outside the grid"):
        table("raise")(4.5)


@pytest.mark.parametrize("method", SCIPYS)
def test_a_table_has_derivatives_in_its_data(method):
    def look_up(x, data):
        return ab.interpolant([GRID, [1, 0]], data, method, extrapolate="linear")(x, 0.3)

    if method != "bspline":
        assert_differentiable(look_up, POINTS + 0.01, DATA)
    assert_differentiable(lambda data: ab.interpolant([GRID], data, method)(POINTS), DATA)


def test_a_table_is_fitted_to_samples():
    truth, x = np.array([0, 0.1, 1, 1.2, 3]), np.linspace(0, 3.5, 40)
    samples = scipy.interpolate.PchipInterpolator(GRID, truth)(x)
    fit = ab.optimize.least_squares(lambda y: ab.interpolant([GRID], y, "pchip")(x) - samples, GRID)
    assert_allclose(fit.x, truth, atol=1e-6)


def test_a_table_runs_from_a_file_and_in_c(tmp_path):
    table = ab.interpolant([GRID], DATA, "pchip", extrapolate="raise")
    ab.save(table, tmp_path / "table.arb", 1.0)
    assert_array_equal(ab.load(tmp_path / "table.arb")(1.1), table(1.1))
    exported = Exported(table, (1.0,), tmp_path)
    assert_allclose(exported(1.1)[0], table(1.1))
    with pytest.raises(ArithmeticError):
        exported(9.0)
