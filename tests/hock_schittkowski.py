"""Problems from Hock and Schittkowski, "Test Examples for Nonlinear Programming Codes" (1981).

Each is its start, its objective, what must be zero, what must not be negative, the bounds of the
variables, and the least objective that the book records.
"""

from typing import NamedTuple

import numpy as np
from numpy import exp, log, pi, sin, sqrt

INF = np.inf


class Case(NamedTuple):
    start: list
    objective: object
    equal: object
    above: object
    bounds: tuple
    optimum: float

    def constraints(self, x):
        return np.hstack([np.zeros(0, like=x), *self.equal(*x), *self.above(*x)])

    def constr_bounds(self):
        counts = [len(each(*self.start)) for each in (self.equal, self.above)]
        return 0.0, np.repeat([0.0, INF], counts)


def none(*x):
    return []


FREE = None, None

# fmt: off
CASES = {
    1: Case([-2, 1], lambda a, b: 100 * (b - a**2) ** 2 + (1 - a) ** 2, none, none,
            ([-INF, -1.5], None), 0),
    3: Case([10, 1], lambda a, b: b + 1e-5 * (b - a) ** 2, none, none, ([-INF, 0], None), 0),
    4: Case([1.125, 0.125], lambda a, b: (a + 1) ** 3 / 3 + b, none, none, ([1, 0], None), 8 / 3),
    5: Case([0, 0], lambda a, b: sin(a + b) + (a - b) ** 2 - 1.5 * a + 2.5 * b + 1, none, none,
            ([-1.5, -3], [4, 3]), -sqrt(3) / 2 - pi / 3),
    6: Case([-1.2, 1], lambda a, b: (1 - a) ** 2, lambda a, b: [10 * (b - a**2)], none, FREE, 0),
    7: Case([2, 2], lambda a, b: log(1 + a**2) - b, lambda a, b: [(1 + a**2) ** 2 + b**2 - 4], none,
            FREE, -sqrt(3)),
    8: Case([2, 1], lambda a, b: -1, lambda a, b: [a**2 + b**2 - 25, a * b - 9], none, FREE, -1),
    10: Case([-10, 10], lambda a, b: a - b, none, lambda a, b: [-3 * a**2 + 2 * a * b - b**2 + 1],
             FREE, -1),
    11: Case([4.9, 0.1], lambda a, b: (a - 5) ** 2 + b**2 - 25, none, lambda a, b: [b - a**2], FREE,
             -8.498464223),
    12: Case([0, 0], lambda a, b: a**2 / 2 + b**2 - a * b - 7 * a - 7 * b, none,
             lambda a, b: [25 - 4 * a**2 - b**2], FREE, -30),
    14: Case([2, 2], lambda a, b: (a - 2) ** 2 + (b - 1) ** 2, lambda a, b: [a - 2 * b + 1],
             lambda a, b: [1 - a**2 / 4 - b**2], FREE, 9 - 2.875 * sqrt(7)),
    15: Case([-2, 1], lambda a, b: 100 * (b - a**2) ** 2 + (1 - a) ** 2, none,
             lambda a, b: [a * b - 1, a + b**2], (None, [0.5, INF]), 306.5),
    21: Case([-1, -1], lambda a, b: 0.01 * a**2 + b**2 - 100, none, lambda a, b: [10 * a - b - 10],
             ([2, -50], 50), -99.96),
    26: Case([-2.6, 2, 2], lambda a, b, c: (a - b) ** 2 + (b - c) ** 4,
             lambda a, b, c: [(1 + b**2) * a + c**4 - 3], none, FREE, 0),
    27: Case([2, 2, 2], lambda a, b, c: 0.01 * (a - 1) ** 2 + (b - a**2) ** 2,
             lambda a, b, c: [a + c**2 + 1], none, FREE, 0.04),
    29: Case([1, 1, 1], lambda a, b, c: -a * b * c, none,
             lambda a, b, c: [48 - a**2 - 2 * b**2 - 4 * c**2], FREE, -16 * sqrt(2)),
    34: Case([0, 1.05, 2.9], lambda a, b, c: -a, none, lambda a, b, c: [b - exp(a), c - exp(b)],
             (0, [100, 100, 10]), -log(log(10))),
    35: Case([0.5] * 3, lambda a, b, c: 9 - 8 * a - 6 * b - 4 * c + 2 * a**2 + 2 * b**2 + c**2
             + 2 * a * (b + c), none, lambda a, b, c: [3 - a - b - 2 * c], (0, None), 1 / 9),
    39: Case([2] * 4, lambda a, b, c, d: -a, lambda a, b, c, d: [b - a**3 - c**2, a**2 - b - d**2],
             none, FREE, -1),
    40: Case([0.8] * 4, lambda a, b, c, d: -a * b * c * d,
             lambda a, b, c, d: [a**3 + b**2 - 1, a**2 * d - c, d**2 - b], none, FREE, -0.25),
    43: Case([0] * 4,
             lambda a, b, c, d: a**2 + b**2 + 2 * c**2 + d**2 - 5 * a - 5 * b - 21 * c + 7 * d,
             none,
             lambda a, b, c, d: [8 - a**2 - b**2 - c**2 - d**2 - a + b - c + d,
                                 10 - a**2 - 2 * b**2 - c**2 - 2 * d**2 + a + d,
                                 5 - 2 * a**2 - b**2 - c**2 - 2 * a + b + d], FREE, -44),
    65: Case([-5, 5, 0], lambda a, b, c: (a - b) ** 2 + (a + b - 10) ** 2 / 9 + (c - 5) ** 2, none,
             lambda a, b, c: [48 - a**2 - b**2 - c**2], ([-4.5, -4.5, -5], [4.5, 4.5, 5]),
             0.9535288567),
    71: Case([1, 5, 5, 1], lambda a, b, c, d: a * d * (a + b + c) + c,
             lambda a, b, c, d: [a**2 + b**2 + c**2 + d**2 - 40],
             lambda a, b, c, d: [a * b * c * d - 25], (1, 5), 17.0140173),
    77: Case([2] * 5, lambda a, b, c, d, e: (a - 1) ** 2 + (a - b) ** 2 + (c - 1) ** 2
             + (d - 1) ** 4 + (e - 1) ** 6,
             lambda a, b, c, d, e: [a**2 * d + sin(d - e) - 2 * sqrt(2),
                                    b + c**4 * d**2 - 8 - sqrt(2)], none, FREE, 0.24150513),
    78: Case([-2, 1.5, 2, -1, -1], lambda a, b, c, d, e: a * b * c * d * e,
             lambda a, b, c, d, e: [a**2 + b**2 + c**2 + d**2 + e**2 - 10, b * c - 5 * d * e,
                                    a**3 + b**3 + 1], none, FREE, -2.91970041),
    100: Case([1, 2, 0, 4, 0, 1, 1],
              lambda a, b, c, d, e, f, g: (a - 10) ** 2 + 5 * (b - 12) ** 2 + c**4
              + 3 * (d - 11) ** 2 + 10 * e**6 + 7 * f**2 + g**4 - 4 * f * g - 10 * f - 8 * g, none,
              lambda a, b, c, d, e, f, g: [127 - 2 * a**2 - 3 * b**4 - c - 4 * d**2 - 5 * e,
                                           282 - 7 * a - 3 * b - 10 * c**2 - d + e,
                                           196 - 23 * a - b**2 - 6 * f**2 + 8 * g,
                                           3 * a * b - 4 * a**2 - b**2 - 2 * c**2 - 5 * f + 11 * g],
              FREE, 680.6300573),
    110: Case([9] * 10, lambda *x: sum(log(v - 2) ** 2 + log(10 - v) ** 2 for v in x)
              - np.prod(np.stack(x)) ** 0.2, none, none, (2.001, 9.999), -45.77846971),
}
# fmt: on
