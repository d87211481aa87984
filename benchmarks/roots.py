"""MINPACK's 55 starts for root finders, against SciPy's `hybr`."""

import contextlib
import sys
from pathlib import Path

import arbelos as ab
import numpy as np
import scipy.optimize
from measure import report_count

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import minpack  # noqa: E402

if __name__ == "__main__":
    missed = {"Arbelos": 55, "SciPy's hybr": 55}
    for func, standard, count in minpack.SYSTEMS:
        solve = ab.implicit(func)
        for start in minpack.starts(standard, count):
            with contextlib.suppress(ab.SolverError):
                assert np.abs(func(solve(start))).max() < 1e-8, "a false success"
                missed["Arbelos"] -= 1
            missed["SciPy's hybr"] -= int(np.abs(scipy.optimize.root(func, start).fun).max() < 1e-6)
    report_count("MINPACK's 55 starts: those from which no root is found", missed)
