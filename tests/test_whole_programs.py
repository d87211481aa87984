"""Whole NumPy programs, unchanged."""

import arbelos as ab
import numpy as np
import pytest
from numpy_programs import PROGRAMS
from oracle import assert_as_numpy


def arguments(name, size):
    return PROGRAMS[name].arguments(np.random.default_rng(0), size)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_results_and_writes(name):
    assert_as_numpy(PROGRAMS[name].func, *arguments(name, PROGRAMS[name].small))


@pytest.mark.parametrize("name", ["cholesky", "crout", "elimination", "triangular_product"])
def test_loops_over_triangles_stay_loops(name):
    lowered = ab.compile(PROGRAMS[name].func).lower(*arguments(name, 600))
    assert lowered.op_count < 5000


def test_a_grid_takes_its_sizes_from_arguments():
    assert_as_numpy(lambda x, n: x * np.mgrid[0:n, 0 : n + 1][1] + np.ogrid[0:n, 0:2][0], 2.0, 3)


def test_an_array_from_np_ndarray_holds_zeros_and_not_old_memory():
    def fresh(x):
        return np.ndarray((500, 2), dtype=x.dtype)[:, 0] + x

    del [np.full(1000, np.nan)][0]
    assert not ab.compile(fresh)(np.zeros(500)).any()
