"""A function and a problem whose IR depends on the build's thresholds, for `tests/files`.

Arrays of 200 and 400 elements lie on either side of the 256 up to which an array is scalars, and
matrices of 12 and 20 rows on either side of the 16 up to which LU has boolean pivots.
"""

import arbelos as ab
import numpy as np
from kinds import TIGHT, cubed, decay, matrix

ARGS = np.linspace(0.5, 1.5, 200), np.linspace(1.0, 2.0, 400)


def steps(v, n):
    """Each kind of external step, on the vector `v` or on a matrix of `n` rows."""
    a, la = matrix(v[:n], n)[::-1], np.linalg
    rates = v / v.size
    return {
        "array": np.sin(v),
        "rule": cubed(v),
        "solve": la.solve(a, v[:n]),
        "inverse": la.inv(a),
        "determinant": la.det(a / n),
        "cholesky": la.cholesky(a[::-1]),
        "eigenvalues": la.eigvalsh(a[::-1]),
        "product": np.resize(v, (n, 2000)) @ np.resize(v, (2000, n)),
        "root": ab.root(lambda y, v: y**3 + 3 * y - np.roll(y, 1) - v, 0 * v, args=(v,)),
        "flow": ab.odeint(decay, (0, 1), np.ones(2), args=(rates,), **TIGHT),
        "optimum": ab.minimize(distance, np.ones(2), (v,), options={"tol": 1e-11}).x,
        "fit": ab.optimize.least_squares(lambda p, v: p - v, np.zeros(1), (v,)).x,
    }


def distance(y, *vectors):
    return sum(np.sum((y[0] - v) ** 2 + (y[1] - v**2) ** 2) for v in vectors)


def function(short, long):
    return steps(short, 12), steps(long, 20)


def eliminations(v):
    """LU, Cholesky and their solves, on either side of the 28 rows up to which they are loops."""

    def total(v, n):
        a = matrix(v[:n], n)
        return np.sum(np.linalg.solve(a[::-1], v[:n]) ** 2) + np.sum(np.linalg.cholesky(a))

    return [ab.value_and_grad(total)(v, n) for n in (18, 30)]


def problem():
    return ab.Problem(distance, np.ones(2), ARGS)
