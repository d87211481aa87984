"""What single precision cannot keep is refused, and what it costs is reported."""

import arbelos as ab
import numpy as np
import pytest
from exported import Exported
from numpy.testing import assert_allclose


def tables(knots):
    data = np.arange(len(knots)) ** 2.0
    return {
        "interp": lambda t: np.interp(t, knots, data),
        "a batch": lambda t: np.interp(t + np.zeros(300), knots, data).mean(),
        "interpolant": ab.interpolant([[*knots, 2 * knots[-1]]], [*data, 0]),
        "only those": ab.interpolant([knots], data),
        "two axes": lambda t: ab.interpolant([[0, 1], knots], [data, -data])(t / 2, t),
        "digitize": lambda t: np.digitize(t, knots),
        "where": lambda t: np.where((knots[0] < t) & (t < knots[1]), 1.0, 0.0),
    }


@pytest.mark.parametrize("count", [2, 3, 40, 400])
@pytest.mark.parametrize("name", tables(np.arange(2.0)))
def test_knots_that_float_cannot_keep_apart_are_refused(name, count, tmp_path):
    for spacing in 10.0, 200.0:
        table = tables(1.7e9 + spacing * np.arange(count))[name]
        with pytest.raises(ab.CodegenError, match="cannot keep the knots"):
            ab.codegen(table, (0.0,), name="f", output_dir=tmp_path)
        ab.codegen(table, (0.0,), name="f", output_dir=tmp_path, float_type=np.float64)
    ab.codegen(tables(0.1 * np.arange(count))[name], (0.0,), name="f", output_dir=tmp_path)


def test_the_reported_error_is_that_of_the_compiled_code(tmp_path):
    def model(x, gain):
        return np.cumsum(x * gain)[::50], np.linalg.solve(
            np.outer(x[:3], x[3:6]) + np.eye(3), x[:3]
        )

    samples = [(np.random.default_rng(k).normal(size=300), gain) for k, gain in enumerate([1, 1e3])]
    samples = [(x, float(gain)) for x, gain in samples]
    in_c = Exported(model, samples[0], tmp_path, np.float32)
    rounding = ab.codegen(model, samples[0], output_dir=tmp_path, samples=samples).rounding
    for k, error in enumerate(rounding.values()):
        found = [np.abs(in_c(*each)[k] - model(*each)[k]).max() for each in samples]
        assert_allclose(error.absolute, max(found), rtol=1e-5)
        assert error.sample == np.argmax(found) and 0 < error.relative < 1e-5


def test_an_overflow_in_float_alone_is_an_infinite_error(tmp_path):
    files = ab.codegen(np.exp, (0.0,), output_dir=tmp_path, samples=[(1.0,), (100,)])
    assert files.rounding == {"result": (np.inf, np.inf, 1)}
    for sample in (np.ones(2),), (1.0, 2.0):
        with pytest.raises(ab.ShapeDtypeError, match="sample"):
            ab.codegen(np.exp, (0.0,), output_dir=tmp_path, samples=[sample])


def test_matrix_rank_in_float_has_the_tolerance_of_float(tmp_path):
    matrix = np.outer([0.1, 0.2, 0.7], [0.3, 0.9, 1.1])
    assert Exported(np.linalg.matrix_rank, (matrix,), tmp_path, np.float32)(matrix) == [1]
