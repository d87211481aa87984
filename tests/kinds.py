"""A function of a vector of three for every kind of step, and of entry in a saved file."""

import arbelos as ab
import numpy as np

X = np.array([0.3, 0.7, 1.1])
TIGHT = {"rtol": 1e-9, "atol": 1e-9}


def matrix(x, n):
    return np.diag(np.resize(x, n) + np.arange(1.0, n + 1)) + 0.01 * x[0] * np.ones((n, n))


def operations(x):
    a, b, k = x[0], x[1], np.floor(9 * x[2]).astype(int)
    unary = (
        "abs sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh"
    )
    unary += " cosh tanh arcsinh arctanh ceil trunc rint negative"
    parts = [getattr(np, name)(a) for name in unary.split()]
    parts += [np.arccosh(1 + a), a**b, np.hypot(a, b), np.arctan2(a, b), np.copysign(a, -b), b % a]
    parts += [np.where((a < b) & ~(a == b) | (a >= b), a / b, a - b), a.astype(np.float32) * b]
    return np.stack([*parts, (k << 2 ^ k >> 1) // 3 * a, ab.stop_gradient(b) * 0 + x[k % 3]])


def loops(x):
    end, _ = ab.scan(lambda c, k: (np.sin(c) * x + k, ()), x, length=4)
    doubled = ab.while_loop(lambda v: v[0] < 50, lambda v: 2 * v, x, max_steps=20)
    return ab.cond(x[0] > 0, lambda: end * doubled, lambda: x)


def large(x):
    grid = np.linspace(0, 1, 300) * x[0]
    return np.stack(
        [
            np.sum(np.exp(grid) * x[np.arange(300) % 3]),
            np.interp(x[1], np.linspace(0, 1, 300), grid**2),
        ]
    )


def factorisations(x, n):
    a, la = matrix(x, n), np.linalg
    parts = la.solve(a, a[0] ** 2), la.eigh(a)[1] ** 2, la.eigvalsh(a), la.cholesky(a), la.qr(a)[1]
    parts += la.svd(a)[1], la.svdvals(a), la.det(a / n), la.slogdet(a)[1], la.pinv(a), a @ a
    return np.stack([np.sum(part) for part in parts])


def roots(x):
    def chain(y, x):
        return y**3 + 3 * y - np.roll(y, 1) - np.resize(x, 40)

    return (
        ab.root(lambda y, x: y**3 + y - x, np.zeros(3), args=(x,))
        + ab.root(chain, np.zeros(40), args=(x,))[:3]
    )


def decay(t, y, rates):
    return -np.resize(rates, 2) * y * (1 + 0.1 * np.sum(rates))


def flows(x):
    bounce = ab.Event(lambda t, y, x: y[0] - 0.9, -1, lambda t, y, x: y + 0.5)
    ends = [
        ab.odeint(decay, (0, 1), np.ones(2), method, args=(x,), **TIGHT)
        for method in ("bdf", "tsit45")
    ]
    ends += [ab.odeint(decay, (0, 1), np.ones(2), args=(x,), mass=[2, 1], events=[bounce], **TIGHT)]
    return sum(ends)


def adjoint(x):
    def end(rates):
        return np.sum(ab.odeint(decay, (0, 1), np.ones(2), args=(rates,), **TIGHT) ** 2)

    return ab.grad(end)(np.resize(x, 30) / 10)[:2]


def optima(x):
    def distance(y, x):
        return np.sum((y - x) ** 2)

    nearest = ab.minimize(
        distance, np.ones(3), (x,), constr=lambda y, x: y @ y - 1, options={"tol": 1e-11}
    )
    plane = ab.qpsol(distance, lambda y, x: np.sum(y), np.zeros(3), 1, 1, args=(x,))
    fit = ab.optimize.least_squares(lambda p, x: np.exp(p * np.arange(3)) - x, np.zeros(1), (x,))
    return nearest.x + plane.x + fit.x


cubed = ab.custom_jvp(lambda x: x**3, lambda p, t: (p[0] ** 3, 3 * p[0] ** 2 * t[0]))
KINDS = {
    "operations": operations,
    "loops": loops,
    "large": large,
    "small matrices": lambda x: factorisations(x, 3),
    "large matrices": lambda x: factorisations(x, 18),
    "rule": cubed,
    "roots": roots,
    "flows": flows,
    "adjoint": adjoint,
    "optima": optima,
}
