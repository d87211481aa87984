"""The 14 systems and 55 starts on which MINPACK's root finders are tested.

The formulas are those of Moré, Garbow and Hillstrom, "Testing unconstrained optimization software"
(1981). Chebyquad with 8 unknowns has no root.
"""

import numpy as np


def rosenbrock(x):
    return np.stack([1 - x[0], 10 * (x[1] - x[0] ** 2)])


def powell_singular(x):
    a, b, c, d = x
    return np.stack([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def powell_badly_scaled(x):
    return np.stack([1e4 * x[0] * x[1] - 1, np.exp(-x[0]) + np.exp(-x[1]) - 1.0001])


def wood(x):
    a, b, c, d = x
    first, second = b - a**2, d - c**2
    return np.stack(
        [
            -200 * a * first - (1 - a),
            200 * first + 20.2 * (b - 1) + 19.8 * (d - 1),
            -180 * c * second - (1 - c),
            180 * second + 20.2 * (d - 1) + 19.8 * (b - 1),
        ]
    )


def helical_valley(x):
    turn = np.arctan2(x[1], x[0]) / (2 * np.pi)
    turn = np.where(turn < -0.25, turn + 1, turn)
    return np.stack([10 * (x[2] - 10 * turn), 10 * (np.hypot(x[0], x[1]) - 1), x[2]])


def watson(x):
    """The gradient of Watson's half sum of squares."""
    t, k = np.arange(1, 30)[:, None] / 29, np.arange(len(x))
    powers, slopes = t**k, k * t ** (k - 1.0)
    value = powers @ x
    misfit, last = slopes @ x - value**2 - 1, x[1] - x[0] ** 2 - 1
    gradient = misfit @ slopes - 2 * (misfit * value) @ powers
    return gradient + (k == 0) * x[0] * (1 - 2 * last) + (k == 1) * last


def chebyquad(x):
    older, newer, misfits = 1.0, 2 * x - 1, []
    for k in range(1, len(x) + 1):
        misfits.append(np.mean(newer) + (0 if k % 2 else 1 / (k * k - 1)))
        older, newer = newer, 2 * (2 * x - 1) * newer - older
    return np.stack(misfits)


def brown_almost_linear(x):
    return np.append(x[:-1] + np.sum(x) - (len(x) + 1), np.prod(x) - 1)


def grid(n):
    return np.arange(1, n + 1) / (n + 1)


def boundary_value(x):
    padded = np.concatenate([[0.0], x, [0.0]])
    return (x + grid(len(x)) + 1) ** 3 / (2 * (len(x) + 1) ** 2) - np.diff(padded, 2)


def integral_equation(x):
    t = grid(len(x))
    kernel = np.minimum.outer(t, t) * (1 - np.maximum.outer(t, t))
    return x + kernel @ (x + t + 1) ** 3 / (2 * (len(x) + 1))


def trigonometric(x):
    k = np.arange(1, len(x) + 1)
    return len(x) - np.sum(np.cos(x)) + k * (1 - np.cos(x)) - np.sin(x)


def variably_dimensioned(x):
    k = np.arange(1, len(x) + 1)
    total = np.sum(k * (x - 1))
    return x - 1 + k * total * (1 + 2 * total**2)


def broyden_tridiagonal(x):
    padded = np.concatenate([[0.0], x, [0.0]])
    return (3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1


def broyden_banded(x):
    offset = np.subtract.outer(np.arange(len(x)), np.arange(len(x)))
    band = 1.0 * ((offset <= 5) & (offset >= -1) & (offset != 0))
    return x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))


# Each system, its standard start, and how many of the multiples 1, 10 and 100 of that are tried.
SYSTEMS = [
    (rosenbrock, [-1.2, 1], 3),
    (powell_singular, [3, -1, 0, 1], 3),
    (powell_badly_scaled, [0, 1], 2),
    (wood, [-3, -1, -3, -1], 3),
    (helical_valley, [-1, 0, 0], 3),
    *[(watson, np.zeros(n), 2) for n in (6, 9)],
    *[(chebyquad, grid(n), count) for n, count in ((5, 3), (6, 3), (7, 3), (8, 1), (9, 1))],
    *[(brown_almost_linear, np.full(n, 0.5), count) for n, count in ((10, 3), (30, 1), (40, 1))],
    (boundary_value, grid(10) * (grid(10) - 1), 3),
    *[(integral_equation, grid(n) * (grid(n) - 1), 3) for n in (1, 10)],
    (trigonometric, np.full(10, 0.1), 3),
    (variably_dimensioned, 1 - np.arange(1, 11) / 10, 3),
    (broyden_tridiagonal, -np.ones(10), 3),
    (broyden_banded, -np.ones(10), 3),
]


def starts(standard, count):
    """A standard start of zero has the multiple itself in each place."""
    standard = np.array(standard, float)
    further = standard if standard.any() else np.ones_like(standard)
    return [standard, 10 * further, 100 * further][:count]
