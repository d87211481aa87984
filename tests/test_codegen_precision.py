"""What single precision cannot keep is refused, and what it costs is reported."""

import arbelos as ab
import numpy as np
import pytest


def tables(knots):
    data = np.arange(len(knots)) ** 2.0
    return {
        "interp": lambda t: np.interp(t, knots, data),
        "a batch": lambda t: np.interp(t + np.zeros(300), knots, data).mean(),
        "interpolant": ab.interpolant([knots], data),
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
