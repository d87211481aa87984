"""Whole programs in ordinary NumPy, none of which was written with a compiler in mind.

Each comes with a function that makes its arguments from a generator and a size.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Func = Callable[..., Any]


class Program(NamedTuple):
    func: Func
    arguments: Func
    # The size at which it is timed, and a small one for tests.
    size: int
    small: int


PROGRAMS: dict[str, Program] = {}


def program(size: int, small: int, arguments: Func) -> Callable[[Func], Func]:
    def enter(func: Func) -> Func:
        PROGRAMS[func.__name__] = Program(func, arguments, size, small)
        return func

    return enter


def dominant(rng: Any, n: int) -> Any:
    """A symmetric matrix that can be factorised without pivoting."""
    a = rng.random((n, n))
    return a + a.T + n * np.eye(n)


def single(rng: Any, *shape: int) -> Any:
    return rng.random(shape, np.float32) - np.float32(0.5)


# Stencils


@program(8000, 1100, lambda rng, n: (n // 20, rng.random(n), rng.random(n)))
def rod(steps, u, v):
    for _ in range(1, steps):
        v[1:-1] = 0.25 * (u[:-2] + 2 * u[1:-1] + u[2:])
        u[1:-1] = 0.25 * (v[:-2] + 2 * v[1:-1] + v[2:])


@program(200, 34, lambda rng, n: (30, rng.random((n, n)), rng.random((n, n))))
def plate(steps, u, v):
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.2 * (
            u[1:-1, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1] + u[:-2, 1:-1]
        )
        u[1:-1, 1:-1] = 0.2 * (
            v[1:-1, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:] + v[2:, 1:-1] + v[:-2, 1:-1]
        )


@program(40, 11, lambda rng, n: (20, rng.random((n, n, n))))
def block(steps, u):
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        u[1:-1, 1:-1, 1:-1] += 0.1 * (
            (u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2])
        )


@program(200, 34, lambda rng, n: (40, *rng.random((3, n, n + 20)), rng.random(40)))
def waves(steps, ex, ey, hz, source):
    for t in range(steps):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.4 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.4 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.6 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


@program(150, 40, lambda rng, n: (20, n, rng.random((n, n))))
def gauss_seidel(steps, n, u):
    for _ in range(steps):
        for i in range(1, n - 1):
            u[i, 1:-1] += u[i - 1, 1:-1] + u[i, 2:] + u[i + 1, 1:-1]
            for j in range(1, n - 1):
                u[i, j] += u[i, j - 1]
                u[i, j] /= 5.0


@program(120, 36, lambda rng, n: (10, n, rng.random((n, n))))
def implicit_heat(steps, n, u):
    p, q, r = np.empty(u.shape, dtype=u.dtype), np.empty(u.shape, dtype=u.dtype), 0.1 * n / steps
    for _ in range(steps):
        p[1 : n - 1, 0] = 0.0
        q[1 : n - 1, 0] = u[1 : n - 1, 0]
        for j in range(1, n - 1):
            p[1 : n - 1, j] = r / (1 + 2 * r - r * p[1 : n - 1, j - 1])
            q[1 : n - 1, j] = (0.5 * (u[0 : n - 2, j] + u[2:n, j]) + r * q[1 : n - 1, j - 1]) / (
                1 + 2 * r - r * p[1 : n - 1, j - 1]
            )
        for j in range(n - 2, 0, -1):
            u[1 : n - 1, j] = p[1 : n - 1, j] * u[1 : n - 1, j + 1] + q[1 : n - 1, j]


@program(61, 33, lambda rng, n: (15, 20, *np.zeros((3, n, n)), 0.001, 2 / (n - 1), 0.1))
def cavity(steps, sweeps, u, v, p, dt, h, nu):
    b = np.zeros(p.shape)
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        ux, vy = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * h), (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h)
        b[1:-1, 1:-1] = (ux + vy) / dt - ux**2 - vy**2
        for _ in range(sweeps):
            pn = p.copy()
            p[1:-1, 1:-1] = (
                pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1] - h**2 * b[1:-1, 1:-1]
            ) / 4
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[:, 0] = p[:, 1]
            p[-1, :] = 0
        uc, vc = un[1:-1, 1:-1], vn[1:-1, 1:-1]
        u[1:-1, 1:-1] = uc + dt / h * (
            nu / h * (un[1:-1, 2:] + un[1:-1, :-2] + un[2:, 1:-1] + un[:-2, 1:-1] - 4 * uc)
            - uc * (uc - un[1:-1, :-2])
            - vc * (uc - un[:-2, 1:-1])
            - (p[1:-1, 2:] - p[1:-1, :-2]) / 2
        )
        v[1:-1, 1:-1] = vc + dt / h * (
            nu / h * (vn[1:-1, 2:] + vn[1:-1, :-2] + vn[2:, 1:-1] + vn[:-2, 1:-1] - 4 * vc)
            - uc * (vc - vn[1:-1, :-2])
            - vc * (vc - vn[:-2, 1:-1])
            - (p[2:, 1:-1] - p[:-2, 1:-1]) / 2
        )
        u[-1, :] = 1


@program(64, 9, lambda rng, n: (rng.random((n + 4, n + 4, 60)), np.zeros((n, n, 60)), 0.1))
def limited_diffusion(field, out, rate):
    lap = 4 * field[1:-1, 1:-1] - (
        field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    )
    fx = lap[1:, 1:-1] - lap[:-1, 1:-1]
    fx = np.where(fx * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, fx)
    fy = lap[1:-1, 1:] - lap[1:-1, :-1]
    fy = np.where(fy * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, fy)
    out[:, :, :] = field[2:-2, 2:-2] - rate * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])


@program(60, 17, lambda rng, n: (rng.random((n, n, 40)), rng.random((n + 1, n, 40))))
def columns(u, wind):
    levels = u.shape[2]
    c, d = np.ndarray(u.shape, dtype=u.dtype), np.ndarray(u.shape, dtype=u.dtype)
    c[:, :, 0] = 0.0
    d[:, :, 0] = u[:, :, 0]
    for k in range(1, levels):
        w = 0.25 * (wind[1:, :, k] + wind[:-1, :, k])
        scale = 1.0 / (2.0 + w * c[:, :, k - 1])
        c[:, :, k] = w * scale
        d[:, :, k] = (u[:, :, k] + w * d[:, :, k - 1]) * scale
    above = np.zeros(u.shape[:2])
    for k in range(levels - 1, -1, -1):
        above[:] = d[:, :, k] - c[:, :, k] * above
        u[:, :, k] = above


@program(500, 40, lambda rng, n: (0.25, rng.random((n, n - 7))))
def blur(decay, image):
    k, ahead, back = np.exp(-decay), np.empty_like(image), np.empty_like(image)
    ahead[:, 0] = image[:, 0]
    for j in range(1, image.shape[1]):
        ahead[:, j] = (1 - k) * image[:, j] + k * ahead[:, j - 1]
    back[-1, :] = ahead[-1, :]
    for i in range(image.shape[0] - 2, -1, -1):
        back[i, :] = (1 - k) * ahead[i, :] + k * back[i + 1, :]
    return back


# Products and factorisations


@program(900, 40, lambda rng, n: (1.5, rng.random((n, n)), *rng.random((4, n))))
def rank_one(alpha, a, u, v, x, y):
    a += np.outer(u, v)
    x += alpha * y @ a
    return a @ x


@program(90, 34, lambda rng, n: (1.5, 1.2, rng.random((n, n)), rng.random((n, n - 20))))
def rank_k(alpha, beta, c, a):
    for i in range(a.shape[0]):
        c[i, : i + 1] *= beta
        for k in range(a.shape[1]):
            c[i, : i + 1] += alpha * a[i, k] * a[: i + 1, k]


@program(100, 34, lambda rng, n: (1.5, *rng.random((2, n, n + 9)), rng.random((n, n))))
def symmetric_product(alpha, c, b, a):
    sums = np.empty((c.shape[1],), dtype=c.dtype)
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            c[:i, j] += alpha * b[i, j] * a[i, :i]
            sums[j] = b[:i, j] @ a[i, :i]
        c[i, :] += alpha * (b[i, :] * a[i, i] + sums)


@program(130, 34, lambda rng, n: (rng.random((n, n)), rng.random((n, n + 9))))
def triangular_product(a, b):
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])


@program(250, 34, lambda rng, n: (n, rng.random((n + 50, n))))
def covariance(m, data):
    data -= np.sum(data, axis=0) / len(data)
    cov = np.zeros((m, m), dtype=data.dtype)
    for i in range(m):
        cov[i:m, i] = cov[i, i:m] = data[:, i] @ data[:, i:m] / (len(data) - 1.0)
    return cov


@program(200, 34, lambda rng, n: (dominant(rng, n),))
def cholesky(a):
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


@program(150, 34, lambda rng, n: (dominant(rng, n), rng.random(n)))
def crout(a, b):
    n, x = len(b), np.zeros_like(b)
    for i in range(n):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j]
    for i in range(n):
        x[i] = b[i] - a[i, :i] @ x[:i]
    for i in range(n - 1, -1, -1):
        x[i] = (x[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x


@program(200, 34, lambda rng, n: (rng.random((n, n)),))
def elimination(a):
    for k in range(len(a) - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        pivot = a[p].copy()
        a[p] = a[k]
        a[k] = pivot
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@program(2000, 40, lambda rng, n: (dominant(rng, n), np.zeros(n), rng.random(n)))
def substitution(low, x, b):
    for i in range(len(x)):
        x[i] = (b[i] - low[i, :i] @ x[:i]) / low[i, i]


@program(100, 34, lambda rng, n: (rng.random((n + 20, n)),))
def gram_schmidt(a):
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]), dtype=a.dtype)
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


@program(2000, 1000, lambda rng, n: (0.5 / np.arange(1.0, n + 1),))
def levinson(r):
    y, alpha, beta = np.empty_like(r), -r[0], 1.0
    y[0] = alpha
    for k in range(1, len(r)):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


def _sparse(rng: Any, n: int) -> Any:
    rows = np.cumsum([0, *rng.integers(0, 20, n)]).astype(np.uint32)
    return rows, rng.integers(0, n, rows[-1], np.uint32), rng.random(rows[-1]), rng.random(n)


@program(20_000, 1000, _sparse)
def sparse_product(rows, cols, values, x):
    y = np.empty(rows.size - 1, values.dtype)
    for i in range(rows.size - 1):
        own = cols[rows[i] : rows[i + 1]]
        y[i] = values[rows[i] : rows[i + 1]] @ x[own]
    return y


# Networks


@program(96, 5, lambda rng, n: (single(rng, 8, 8, n, n),))
def softmax(x):
    weights = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


@program(1200, 20, lambda rng, n: (single(rng, 8, n), *single(rng, 2, n, n), *single(rng, 2, n)))
def perceptron(x, w1, w2, b1, b2):
    return np.maximum(np.maximum(x @ w1 + b1, 0) @ w2 + b2, 0)


@program(32, 14, lambda rng, n: (single(rng, 8, n, n, 3), single(rng, 3, 3, 3, 16)))
def convolution(x, weights):
    k = weights.shape[0]
    height, width = x.shape[1] - k + 1, x.shape[2] - k + 1
    out = np.empty((x.shape[0], height, width, weights.shape[3]), dtype=np.float32)
    for i in range(height):
        for j in range(width):
            patch = x[:, i : i + k, j : j + k, :, None]
            out[:, i, j, :] = np.sum(patch * weights[None], axis=(1, 2, 3))
    pooled = np.empty((x.shape[0], height // 2, width // 2, weights.shape[3]), dtype=np.float32)
    for i in range(height // 2):
        for j in range(width // 2):
            pooled[:, i, j, :] = np.max(out[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2], axis=(1, 2))
    return pooled


# Graphs, sequences and particles


@program(200, 34, lambda rng, n: (rng.integers(1, 999, (n, n), np.int32),))
def shortest_paths(path):
    for k in range(path.shape[0]):
        path[:] = np.minimum(path[:], path[:, k : k + 1] + path[k, :])


@program(200, 34, lambda rng, n: (n, rng.integers(0, 4, n, np.int32)))
def folding(n, bases):
    best = np.zeros((n, n), np.int32)
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            if j - 1 >= 0:
                best[i, j] = max(best[i, j], best[i, j - 1])
            if i + 1 < n and i < j - 1:
                bond = 1 if bases[i] + bases[j] == 3 else 0
                best[i, j] = max(best[i, j], best[i + 1, j - 1] + bond)
            for k in range(i + 1, j):
                best[i, j] = max(best[i, j], best[i, k] + best[k + 1, j])
    return best


@program(200_000, 300, lambda rng, n: (rng.integers(0, 256, n, np.uint8),))
def checksum(data, polynomial=0xA001):
    crc = 0xFFFF
    for byte in data:
        rest = 0xFF & byte
        for _ in range(8):
            if (crc & 1) ^ (rest & 1):
                crc = (crc >> 1) ^ polynomial
            else:
                crc >>= 1
            rest >>= 1
    return ~crc & 0xFFFF


@program(100, 20, lambda rng, n: (20, *rng.random((2, n, 3)), rng.random((n, 1)), 0.001))
def gravity(steps, position, velocity, mass, dt):
    energy = np.ndarray(steps, dtype=np.float64)
    for t in range(steps):
        x, y, z = position[:, 0:1], position[:, 1:2], position[:, 2:3]
        dx, dy, dz = x.T - x, y.T - y, z.T - z
        pull = (dx**2 + dy**2 + dz**2 + 0.01) ** -1.5
        velocity += dt * np.hstack(((dx * pull) @ mass, (dy * pull) @ mass, (dz * pull) @ mass))
        position += dt * velocity
        energy[t] = 0.5 * np.sum(mass * velocity**2)
    return energy


@program(40_000, 400, lambda rng, n: (rng.random(n), rng.random(n), 50))
def ring_means(data, radius, rings):
    largest, means = radius.max(), np.zeros(rings, dtype=np.float64)
    for i in range(rings):
        inner, outer = largest * i / rings, largest * (i + 1) / rings
        means[i] = data[np.logical_and(inner <= radius, radius < outer)].mean()
    return means


@program(400_000, 400, lambda rng, n: (rng.random(n), rng.random(n), 50))
def ring_histogram(data, radius, rings):
    return np.histogram(radius, rings, weights=data)[0] / np.histogram(radius, rings)[0]


@program(100_000, 400, lambda rng, n: (*rng.random((4, n)),))
def great_circle(lat1, lon1, lat2, lon2):
    h = (
        np.sin((lat2 - lat1) / 2) ** 2
        + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * np.arctan2(np.sqrt(h), np.sqrt(1 - h))


@program(1200, 40, lambda rng, n: (rng.random((n, n)),))
def shift_by_trace(a):
    trace = 0.0
    for i in range(a.shape[0]):
        trace += np.tanh(a[i, i])
    return a + trace


@program(150, 20, lambda rng, n: (n, 40, 2.0))
def mandelbrot(n, iterations, horizon):
    c = np.linspace(-2.0, 0.6, n) + np.linspace(-1.2, 1.2, n)[:, None] * 1j
    z, counts = np.zeros(c.shape, dtype=np.complex128), np.zeros(c.shape, dtype=np.int64)
    for k in range(iterations):
        inside = np.abs(z) < horizon
        counts[inside] = k
        z[inside] = z[inside] ** 2 + c[inside]
    return counts
