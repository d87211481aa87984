"""Ordinary numerical functions from many fields, each with a few sets of arguments."""

import bisect
import cmath
import heapq
import itertools
import math
import statistics
import warnings
from collections import Counter, deque, namedtuple
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import reduce

import numpy as np
from scipy import integrate, interpolate, linalg, optimize, signal, special, stats

G0 = 9.80665
R_GAS = 8.314462618
MU_EARTH = 398600.4418


# Control


class PID:
    def __init__(self, kp, ki, kd, limits=(-1.0, 1.0)):
        self.kp, self.ki, self.kd = kp, ki, kd
        self.limits = limits
        self.integral = 0.0
        self.previous = None

    def update(self, error, dt):
        slope = 0.0 if self.previous is None else (error - self.previous) / dt
        self.previous = error
        u = self.kp * error + self.ki * self.integral + self.kd * slope
        lo, hi = self.limits
        if lo < u < hi:
            self.integral += error * dt
        return max(lo, min(hi, u))


class Kalman:
    def __init__(self, dt):
        self.F = np.array([[1, dt], [0, 1]])
        self.H = np.array([[1.0, 0.0]])
        self.x = np.zeros(2)
        self.P = np.eye(2) * 10
        self.rejected = 0

    def step(self, z):
        self.x = self.F @ self.x
        self.P = self.F @ self.P @ self.F.T + 0.01 * np.eye(2)
        y = z - self.H @ self.x
        S = self.H @ self.P @ self.H.T + 0.5
        if y @ np.linalg.solve(S, y) > 9:
            self.rejected += 1
            return self.x.copy()
        K = self.P @ self.H.T @ np.linalg.inv(S)
        self.x += K @ y
        self.P -= K @ self.H @ self.P
        return self.x.copy()


class Mode(Enum):
    OFF = 0
    HEAT = 1
    COOL = 2


@dataclass
class Thermostat:
    setpoint: float
    mode: Mode = Mode.OFF

    def __call__(self, temperature):
        if temperature < self.setpoint - 1:
            self.mode = Mode.HEAT
        elif temperature > self.setpoint + 1:
            self.mode = Mode.COOL
        elif abs(temperature - self.setpoint) < 0.2:
            self.mode = Mode.OFF
        return {Mode.OFF: 0.0, Mode.HEAT: 1500.0, Mode.COOL: -900.0}[self.mode]


def lqr_gain(A, B, q, r):
    P = linalg.solve_continuous_are(A, B, q * np.eye(len(A)), np.atleast_2d(r))
    return B.T @ P / r


def settling_time(t, y, band=0.02):
    outside = np.where(np.abs(y - y[-1]) > band * abs(y[-1]))[0]
    if len(outside) == 0:
        return 0.0
    return t[outside[-1] + 1]


def bode_point(num, den, w):
    h = np.polyval(num, 1j * w) / np.polyval(den, 1j * w)
    return 20 * np.log10(abs(h)), np.degrees(np.angle(h))


def is_controllable(A, B):
    n = A.shape[0]
    C = np.hstack([np.linalg.matrix_power(A, k) @ B for k in range(n)])
    return np.linalg.matrix_rank(C) == n


# Mechanics


def projectile(v0, angle, drag):
    x, y = 0, 0
    vx, vy = v0 * math.cos(math.radians(angle)), v0 * math.sin(math.radians(angle))
    path = [(x, y)]
    while y >= 0:
        speed = math.hypot(vx, vy)
        vx -= drag * speed * vx * 0.05
        vy -= (G0 + drag * speed * vy) * 0.05
        x += vx * 0.05
        y += vy * 0.05
        path.append((x, y))
    return x, max(p[1] for p in path)


@dataclass(frozen=True)
class Beam:
    length: float
    width: float
    height: float
    modulus: float = 210e9

    @property
    def inertia(self):
        return self.width * self.height**3 / 12


def beam_deflection(beam, load, x):
    if not 0 <= x <= beam.length:
        raise ValueError(f"x = {x:.2f} is off the beam")
    if x > beam.length / 2:
        x = beam.length - x
    return load * x * (3 * beam.length**2 - 4 * x**2) / (48 * beam.modulus * beam.inertia)


def stiffen(beam, target):
    while beam.inertia < target:
        beam = replace(beam, height=beam.height * 1.1)
    return beam.height


def principal_stresses(sigma):
    s3, s2, s1 = np.linalg.eigvalsh(sigma)
    mises = np.sqrt(((s1 - s2) ** 2 + (s2 - s3) ** 2 + (s3 - s1) ** 2) / 2)
    return {"max": s1, "mises": mises, "yields": mises > 250}


def spring_chain(stiffness, force):
    n = len(stiffness) + 1
    K = np.zeros((n, n))
    for e, k in enumerate(stiffness):
        K[np.ix_([e, e + 1], [e, e + 1])] += k * np.array([[1, -1], [-1, 1]])
    f = np.zeros(n)
    f[-1] = force
    u = np.zeros(n)
    u[1:] = np.linalg.solve(K[1:, 1:], f[1:])
    return u


def two_link_ik(x, y, l1=1.0, l2=0.8):
    try:
        elbow = math.acos((x * x + y * y - l1**2 - l2**2) / (2 * l1 * l2))
    except ValueError:
        return None
    return math.atan2(y, x) - math.atan2(l2 * math.sin(elbow), l1 + l2 * math.cos(elbow)), elbow


def pendulum_angle(theta0, damping):
    def rhs(t, s):
        return [s[1], -damping * s[1] - G0 * np.sin(s[0])]

    sol = integrate.solve_ivp(rhs, (0, 2), [theta0, 0.0], rtol=1e-9, atol=1e-11)
    return sol.y[0, -1]


# Fluids and heat


def colebrook(reynolds, roughness):
    if reynolds < 2300:
        return 64 / reynolds
    f = 0.02
    for _ in range(50):
        new = (-2 * math.log10(roughness / 3.7 + 2.51 / (reynolds * math.sqrt(f)))) ** -2
        if abs(new - f) < 1e-12:
            break
        f = new
    else:
        raise RuntimeError("no convergence")
    return new


LAYERS = [(0, 11000, -0.0065), (11000, 20000, 0.0), (20000, 32000, 0.001)]


def atmosphere(h):
    T, p = 288.15, 101325.0
    for base, top, lapse in LAYERS:
        dh = min(h, top) - base
        if lapse == 0:
            p *= math.exp(-G0 * dh / (287.05 * T))
        else:
            p *= (1 + lapse * dh / T) ** (-G0 / (287.05 * lapse))
            T += lapse * dh
        if h <= top:
            break
    return T, p, p / (287.05 * T)


def nozzle_mach(area_ratio, supersonic, gamma=1.4):
    def residual(m):
        core = 2 / (gamma + 1) * (1 + (gamma - 1) / 2 * m * m)
        return core ** ((gamma + 1) / (2 * (gamma - 1))) / m - area_ratio

    return optimize.brentq(residual, *((1, 20) if supersonic else (1e-4, 1)))


def upwind(u, c, steps):
    for _ in range(steps):
        old = u.copy()
        if c > 0:
            u[1:] = old[1:] - c * np.diff(old)
        else:
            u[:-1] = old[:-1] - c * np.diff(old)
    return u


def plate_temperature(top, tol):
    T = np.zeros((6, 6))
    T[0] = top
    change, sweeps = np.inf, 0
    while change > tol:
        new = T.copy()
        new[1:-1, 1:-1] = (T[2:, 1:-1] + T[:-2, 1:-1] + T[1:-1, 2:] + T[1:-1, :-2]) / 4
        change = np.abs(new - T).max()
        T = new
        sweeps += 1
    print(f"converged in {sweeps} sweeps")
    return T


def nusselt(re, pr, heating=True):
    if re < 1e4:
        warnings.warn("outside the range of Dittus-Boelter", stacklevel=2)
    return 0.023 * re**0.8 * pr ** (0.4 if heating else 0.3)


def lmtd(hot, cold):
    a, b = hot[0] - cold[1], hot[1] - cold[0]
    assert a > 0 and b > 0, "temperatures cross"
    return a if math.isclose(a, b) else (a - b) / math.log(a / b)


def van_der_waals_volume(T, p, gas):
    a, b = gas["a"], gas.get("b", 4e-5)
    roots = np.roots([p, -(p * b + R_GAS * T), a, -a * b])
    return roots[np.abs(roots.imag) < 1e-12].real.max()


STEAM = {20: 2.339, 40: 7.384, 60: 19.94, 80: 47.39, 100: 101.3}


def saturation_pressure(T):
    keys = sorted(STEAM)
    i = min(max(bisect.bisect_right(keys, T), 1), len(keys) - 1)
    t0, t1 = keys[i - 1], keys[i]
    return STEAM[t0] + (STEAM[t1] - STEAM[t0]) * (T - t0) / (t1 - t0)


def debye_heat(T, theta):
    value, _ = integrate.quad(lambda x: x**4 * np.exp(x) / np.expm1(x) ** 2, 0, theta / T)
    return 9 * R_GAS * (T / theta) ** 3 * value


# Finance


def black_scholes(S, K, T, r, sigma, kind="call"):
    if T <= 0:
        return max(S - K, 0) if kind == "call" else max(K - S, 0)
    d1 = (np.log(S / K) + (r + sigma**2 / 2) * T) / (sigma * np.sqrt(T))
    d2 = d1 - sigma * np.sqrt(T)
    call = S * stats.norm.cdf(d1) - K * np.exp(-r * T) * stats.norm.cdf(d2)
    return call if kind == "call" else call - S + K * np.exp(-r * T)


def american_put(S, K, sigma, n=12):
    u = math.exp(sigma * math.sqrt(1 / n))
    p = (math.exp(0.03 / n) - 1 / u) / (u - 1 / u)
    values = np.maximum(K - S * u ** np.arange(-n, n + 1, 2), 0)
    for i in reversed(range(n)):
        values = math.exp(-0.03 / n) * (p * values[1:] + (1 - p) * values[:-1])
        values = np.maximum(values, K - S * u ** np.arange(-i, i + 1, 2))
    return values.item()


def irr(flows):
    rate = 0.1
    while True:
        npv = sum(c / (1 + rate) ** t for t, c in enumerate(flows))
        slope = sum(-t * c / (1 + rate) ** (t + 1) for t, c in enumerate(flows))
        rate -= (step := npv / slope)
        if abs(step) < 1e-12:
            return rate


def amortize(balance, rate, payment):
    rows = []
    while balance > 0:
        interest = round(balance * rate / 12, 2)
        paid = min(payment, balance + interest)
        balance += interest - paid
        rows.append({"interest": interest, "balance": balance})
    return len(rows), sum(row["interest"] for row in rows)


def income_tax(income):
    brackets = ((10000, 0.0), (40000, 0.2), (100000, 0.4), (float("inf"), 0.45))
    tax = lower = 0
    for upper, rate in brackets:
        if income <= lower:
            continue
        tax += (min(income, upper) - lower) * rate
        lower = upper
    return tax


def max_drawdown(prices):
    drawdown = 1 - prices / np.maximum.accumulate(prices)
    end = np.argmax(drawdown)
    return drawdown[end], np.argmax(prices[: end + 1]), end


def value_at_risk(mu, sigma, seed):
    rng = np.random.default_rng(seed)
    returns = mu + sigma * rng.standard_normal(200)
    cut = np.percentile(returns, 5)
    return -cut, -returns[returns <= cut].mean()


# Signals and circuits


class MovingAverage:
    def __init__(self, n):
        self.window = deque(maxlen=n)

    def push(self, x):
        self.window.append(x)
        return sum(self.window) / len(self.window)


def dominant_frequency(x, fs):
    spectrum = np.abs(np.fft.rfft((x - x.mean()) * np.hanning(len(x))))
    return np.fft.rfftfreq(len(x), 1 / fs)[spectrum.argmax()]


def lowpass(x, cutoff):
    b, a = signal.butter(2, cutoff)
    return signal.lfilter(b, a, x)


def local_peaks(x, height):
    return [i for i in range(1, len(x) - 1) if x[i - 1] < x[i] > x[i + 1] and x[i] > height]


def fft_recursive(x):
    n = len(x)
    if n == 1:
        return list(x)
    even, odd = fft_recursive(x[::2]), fft_recursive(x[1::2])
    turned = [cmath.exp(-2j * cmath.pi * k / n) * odd[k] for k in range(n // 2)]
    pairs = list(zip(even, turned, strict=True))
    return [e + t for e, t in pairs] + [e - t for e, t in pairs]


def smoothed(samples, alpha):
    level = None
    for s in samples:
        level = s if level is None else alpha * s + (1 - alpha) * level
        yield level


def smoothing_error(x, alpha):
    return np.sqrt(np.mean((np.array(list(smoothed(x, alpha))) - x) ** 2))


def adc_gray_code(volts, bits=10):
    code = int(np.clip(volts / 3.3, 0, 1) * ((1 << bits) - 1))
    return code ^ (code >> 1)


def parallel_resistance(*resistors):
    try:
        return 1 / sum(1 / r for r in resistors)
    except ZeroDivisionError:
        return 0.0


# Orbits


Elements = namedtuple("Elements", "a e i")


def kepler(M, e):
    M %= 2 * math.pi
    E = M if e < 0.8 else math.pi
    while abs(E - e * math.sin(E) - M) > 1e-13:
        E -= (E - e * math.sin(E) - M) / (1 - e * math.cos(E))
    return E


def orbital_elements(r, v):
    h = np.cross(r, v)
    ecc = np.cross(v, h) / MU_EARTH - r / np.linalg.norm(r)
    energy = v.dot(v) / 2 - MU_EARTH / np.linalg.norm(r)
    a = -MU_EARTH / (2 * energy) if energy < 0 else np.inf
    return Elements(a, np.linalg.norm(ecc), np.arccos(h[2] / np.linalg.norm(h)))


@dataclass
class Body:
    mass: float
    pos: np.ndarray
    vel: np.ndarray = field(default_factory=lambda: np.zeros(2))


def nbody_step(bodies, dt):
    for a, b in itertools.combinations(bodies, 2):
        d = b.pos - a.pos
        pull = d / np.linalg.norm(d) ** 3
        a.vel += b.mass * pull * dt
        b.vel -= a.mass * pull * dt
    for body in bodies:
        body.pos += body.vel * dt
    return sum(0.5 * b.mass * b.vel @ b.vel for b in bodies)


def julian_day(year, month, day):
    if month <= 2:
        year, month = year - 1, month + 12
    century = year // 100
    shift = 2 - century + century // 4
    return math.floor(365.25 * (year + 4716)) + int(30.6001 * (month + 1)) + day + shift - 1524.5


# Chemistry and biology


MASSES = {"H": 1.008, "C": 12.011, "O": 15.999}


def mass_fractions(formula):
    total = sum(MASSES[el] * n for el, n in formula.items())
    return {el: MASSES[el] * n / total for el, n in formula.items()}


def flash(z, K):
    if np.dot(z, K) <= 1:
        return 0.0, "liquid"
    if np.sum(z / K) <= 1:
        return 1.0, "vapour"
    beta = optimize.newton(lambda b: np.sum(z * (K - 1) / (1 + b * (K - 1))), 0.5)
    return beta, "two-phase"


def arrhenius_fit(T, k):
    slope, intercept = np.polyfit(1 / T, np.log(k), 1)
    return -slope * R_GAS, np.exp(intercept)


def lennard_jones(positions, cutoff):
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i):
            d = positions[i] - positions[j]
            d -= 4.0 * np.round(d / 4.0)
            r2 = d @ d
            if r2 > cutoff**2:
                continue
            energy += 4 * (r2**-6 - r2**-3)
    return energy


def sir_peak(params, days):
    state = dict(S=0.99, I=0.01, R=0.0)
    history = []
    for _ in range(days):
        infected = params["beta"] * state["S"] * state["I"]
        recovered = params["gamma"] * state["I"]
        state["S"] -= infected
        state["I"] += infected - recovered
        state["R"] += recovered
        history.append(state["I"])
    return max(history), history.index(max(history))


def gillespie_decay(n, rate, rng):
    t = 0.0
    while n > 0 and t < 1.0:
        t += rng.exponential(1 / (rate * n))
        n -= 1
    return t, n


def michaelis_fit(s, v):
    popt, _ = optimize.curve_fit(lambda s, vmax, km: vmax * s / (km + s), s, v, p0=[1, 1])
    return popt


# Geometry


def point_in_polygon(x, y, polygon):
    inside = False
    for (x1, y1), (x2, y2) in zip(polygon, polygon[1:] + polygon[:1], strict=True):
        if (y1 > y) != (y2 > y) and x < (x2 - x1) * (y - y1) / (y2 - y1) + x1:
            inside = not inside
    return inside


def lower_hull(points):
    hull = []
    for p in sorted(points):
        while len(hull) >= 2:
            (ax, ay), (bx, by) = hull[-2:]
            if (bx - ax) * (p[1] - ay) - (by - ay) * (p[0] - ax) > 0:
                break
            hull.pop()
        hull.append(p)
    return hull


def slerp(p, q, t):
    dot = float(p @ q)
    if dot < 0:
        q, dot = -q, -dot
    if dot > 0.9995:
        out = p + t * (q - p)
        return out / np.linalg.norm(out)
    angle = np.arccos(dot)
    return (np.sin((1 - t) * angle) * p + np.sin(t * angle) * q) / np.sin(angle)


def haversine(a, b):
    lat1, lon1, lat2, lon2 = map(math.radians, (*a, *b))
    h = math.sin((lat2 - lat1) / 2) ** 2
    h += math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371 * math.asin(math.sqrt(h))


def arm_tip(angles):
    def link(a):
        c, s = np.cos(a), np.sin(a)
        return np.array([[c, -s, c], [s, c, s], [0, 0, 1]])

    return reduce(np.matmul, map(link, angles))[:2, 2]


def shortest_path(weights, source):
    dist = [math.inf] * len(weights)
    dist[source] = 0.0
    heap = [(0.0, source)]
    while heap:
        d, u = heapq.heappop(heap)
        for v, w in enumerate(weights[u]):
            if w > 0 and d + w < dist[v]:
                dist[v] = d + w
                heapq.heappush(heap, (dist[v], v))
    return dist


# Statistics


@dataclass
class Welford:
    n: int = 0
    mean: float = 0.0
    m2: float = 0.0

    def add(self, x):
        self.n += 1
        delta = x - self.mean
        self.mean += delta / self.n
        self.m2 += delta * (x - self.mean)
        return self.m2 / (self.n - 1) if self.n > 1 else float("nan")


def sigma_clip(x, k):
    keep = np.isfinite(x)
    for _ in range(5):
        new = keep & (np.abs(x - np.median(x[keep])) < k * x[keep].std())
        if np.array_equal(new, keep):
            break
        keep = new
    return x[keep].mean(), int((~keep).sum())


def welch_test(a, b):
    va, vb = statistics.variance(a) / len(a), statistics.variance(b) / len(b)
    t = (statistics.mean(a) - statistics.mean(b)) / math.sqrt(va + vb)
    dof = (va + vb) ** 2 / (va**2 / (len(a) - 1) + vb**2 / (len(b) - 1))
    return t, 2 * stats.t.sf(abs(t), dof)


def kmeans(X, centres):
    for _ in range(10):
        labels = ((X[:, None] - centres[None]) ** 2).sum(-1).argmin(1)
        new = np.array([X[labels == k].mean(axis=0) for k in range(len(centres))])
        if np.allclose(new, centres):
            break
        centres = new
    return centres, labels


def logistic_fit(X, y, verbose=False):
    w = np.zeros(X.shape[1])
    for epoch in range(30):
        p = special.expit(X @ w)
        w -= 0.5 * X.T @ (p - y) / len(y)
        if verbose and epoch % 10 == 0:
            print("epoch", epoch, f"error {np.mean(np.abs(p - y)):.4f}")
    return w


def binned_entropy(x, width):
    counts = Counter(int(v // width) for v in x)
    return -sum(c / len(x) * math.log2(c / len(x)) for c in counts.values())


# Numerical methods


def bisection(f, a, b, tol=1e-10):
    if f(a) * f(b) > 0:
        raise ValueError("root is not bracketed")
    while b - a > tol:
        mid = (a + b) / 2
        if f(mid) == 0:
            return mid
        if f(a) * f(mid) < 0:
            b = mid
        else:
            a = mid
    return (a + b) / 2


def thomas(a, b, c, d):
    b, d = b.copy(), d.copy()
    for i in range(1, len(d)):
        w = a[i - 1] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    x = np.empty_like(d)
    x[-1] = d[-1] / b[-1]
    for i in range(len(d) - 2, -1, -1):
        x[i] = (d[i] - c[i] * x[i + 1]) / b[i]
    return x


def gauss_solve(A, b):
    n = len(b)
    M = np.column_stack([A, b]).astype(float)
    for k in range(n):
        p = k + np.argmax(abs(M[k:, k]))
        if abs(M[p, k]) < 1e-12:
            raise np.linalg.LinAlgError("singular matrix")
        if p != k:
            M[[k, p]] = M[[p, k]]
        for row in M[k + 1 :]:
            row -= row[k] / M[k, k] * M[k]
    x = np.zeros(n)
    for i in reversed(range(n)):
        x[i] = (M[i, -1] - M[i, i + 1 : n] @ x[i + 1 :]) / M[i, i]
    return x


def adaptive_rk23(f, y, t_end, tol=1e-4):
    t, h = 0.0, 0.1
    ts, ys = [t], [y]
    while t < t_end:
        h = min(h, t_end - t)
        k1 = f(t, y)
        k2 = f(t + h / 2, y + h / 2 * k1)
        k3 = f(t + 0.75 * h, y + 0.75 * h * k2)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        err = h * np.linalg.norm(-5 * k1 + 6 * k2 + 8 * k3 - 9 * f(t + h, new)) / 72
        if err < tol:
            t, y = t + h, new
            ts.append(t)
            ys.append(y)
        h *= min(2, max(0.2, 0.9 * (tol / err) ** (1 / 3)))
    return np.array(ts), np.array(ys)


def adaptive_simpson(f, a, b, tol=1e-6):
    def simpson(lo, hi):
        return (hi - lo) / 6 * (f(lo) + 4 * f((lo + hi) / 2) + f(hi))

    m = (a + b) / 2
    halves = simpson(a, m) + simpson(m, b)
    if abs(halves - simpson(a, b)) < 15 * tol:
        return halves
    return adaptive_simpson(f, a, m, tol / 2) + adaptive_simpson(f, m, b, tol / 2)


def conjugate_gradient(A, b, x=None):
    if x is None:
        x = np.zeros_like(b)
    r = b - A @ x
    p = r.copy()
    for k in itertools.count():
        rr = r @ r
        if rr < 1e-20:
            return x, k
        alpha = rr / (p @ A @ p)
        x += alpha * p
        r -= alpha * A @ p
        p = r + (r @ r) / rr * p


def pump_head(flow, speed):
    curve = interpolate.CubicSpline([0, 10, 20, 30, 40], [50, 48, 43, 34, 20])
    return float(curve(flow / speed)) * speed**2


def fatigue_damage(amplitudes, cycles, endurance=120.0):
    life = np.full_like(amplitudes, np.inf)
    damaging = amplitudes > endurance
    life[damaging] = 1e6 * (amplitudes[damaging] / endurance) ** -5
    return np.sum(cycles / life)


def arr(*values):
    return np.array(values, dtype=float)


def wave(n, w):
    return np.sin(w * np.arange(n)) + 0.1 * np.cos(2.3 * np.arange(n))


def cloud(n, d, seed):
    return np.random.default_rng(seed).normal(size=(n, d))


def bodies(gap):
    return [Body(1.0, arr(0, 0)), Body(0.5, arr(gap, 0)), Body(0.1, arr(0, 2))]


def van_der_pol(t, y):
    return np.array([y[1], (1 - y[0] ** 2) * y[1] - y[0]])


def spd():
    return arr([4, 1, 0], [1, 3, 1], [0, 1, 5])


SQUARE = [(0.0, 0.0), (2.0, 0.1), (2.1, 2.0), (0.1, 2.2)]

CASES = {
    "pid": lambda: (PID(1.0, 0.5, 0.01).update, [(0.3, 0.1), (4.0, 0.1), (-0.2, 0.1)]),
    "kalman": lambda: (Kalman(0.1).step, [(1.0,), (50.0,), (1.2,)]),
    "thermostat": lambda: (Thermostat(20.0), [(17.0,), (19.5,), (23.0,)]),
    "lqr_gain": lambda: (
        lqr_gain,
        [(arr([0, 1], [k, 0]), arr([0], [1]), 2.0, 0.5) for k in (-1, 2)],
    ),
    "settling_time": lambda: (
        settling_time,
        [(np.arange(9.0), 1 - k * np.exp(-np.arange(9.0))) for k in (1.0, 0.001)],
    ),
    "bode_point": lambda: (bode_point, [([1.0], [1.0, 0.4, 1.0], w) for w in (0.5, 3.0)]),
    "is_controllable": lambda: (
        is_controllable,
        [(arr([0, 1], [0, 0]), b) for b in (arr([0], [1]), arr([1], [0]))],
    ),
    "projectile": lambda: (projectile, [(20.0, 45.0, 0.01), (8.0, 20.0, 0.1)]),
    "beam_deflection": lambda: (
        beam_deflection,
        [(Beam(2.0, 0.05, 0.1), 1e4, x) for x in (0.5, 1.7, 3.0)],
    ),
    "stiffen": lambda: (stiffen, [(Beam(2.0, 0.05, 0.1), i) for i in (1e-5, 1e-7)]),
    "principal_stresses": lambda: (principal_stresses, [(spd() * 10,), (spd() * 200,)]),
    "spring_chain": lambda: (spring_chain, [(arr(1, 2, 3), 5.0), ([10.0, 4.0], -1.0)]),
    "two_link_ik": lambda: (two_link_ik, [(1.0, 0.7), (3.0, 1.0)]),
    "pendulum_angle": lambda: (pendulum_angle, [(0.3, 0.1), (2.5, 1.0)]),
    "colebrook": lambda: (colebrook, [(1e5, 1e-3), (900.0, 1e-3)]),
    "atmosphere": lambda: (atmosphere, [(3000.0,), (15000.0,), (25000.0,)]),
    "nozzle_mach": lambda: (nozzle_mach, [(2.0, True), (2.0, False), (0.5, True)]),
    "upwind": lambda: (upwind, [(wave(8, 0.7), 0.4, 3), (wave(8, 0.7), -0.4, 5)]),
    "plate_temperature": lambda: (plate_temperature, [(100.0, 0.01), (20.0, 1.0)]),
    "nusselt": lambda: (nusselt, [(5e4, 0.7), (3e3, 5.0, False)]),
    "lmtd": lambda: (lmtd, [((90.0, 60.0), (20.0, c)) for c in (40.0, 50.0, 95.0)]),
    "van_der_waals_volume": lambda: (
        van_der_waals_volume,
        [(350.0, 1e6, {"a": 0.364, "b": 4.27e-5}), (270.0, 4e6, {"a": 0.364})],
    ),
    "saturation_pressure": lambda: (saturation_pressure, [(35.0,), (5.0,), (110.0,)]),
    "debye_heat": lambda: (debye_heat, [(300.0, 343.0), (40.0, 343.0)]),
    "black_scholes": lambda: (
        black_scholes,
        [(100.0, 95.0, t, 0.03, 0.2, k) for t, k in ((1.0, "call"), (0.5, "put"), (0.0, "call"))],
    ),
    "american_put": lambda: (american_put, [(100.0, 103.0, 0.2), (60.0, 100.0, 0.3, 6)]),
    "irr": lambda: (irr, [([-100.0, 40.0, 50.0, 30.0],), (arr(-50, 10, 70),)]),
    "amortize": lambda: (amortize, [(1000.0, 0.06, 90.0), (50.0, 0.1, 90.0)]),
    "income_tax": lambda: (income_tax, [(55000.0,), (4000.0,), (250000.0,)]),
    "max_drawdown": lambda: (max_drawdown, [(arr(5, 7, 4, 6, 3, 8),), (arr(1, 2, 3, 4, 5, 6),)]),
    "value_at_risk": lambda: (value_at_risk, [(0.01, 0.2, 1), (0.0, 0.05, 2)]),
    "moving_average": lambda: (MovingAverage(2).push, [(1.0,), (4.0,), (9.0,)]),
    "dominant_frequency": lambda: (dominant_frequency, [(wave(32, w), 100.0) for w in (0.6, 2)]),
    "lowpass": lambda: (lowpass, [(wave(16, 0.5), 0.2), (wave(16, 1.5), 0.6)]),
    "local_peaks": lambda: (local_peaks, [(wave(16, 1.1), 0.5), (wave(16, 1.1), 5.0)]),
    "fft_recursive": lambda: (fft_recursive, [(wave(8, 0.9),), ([1.0, 2.0],)]),
    "smoothing_error": lambda: (smoothing_error, [(wave(10, 0.4), 0.3), (wave(10, 2), 0.9)]),
    "adc_gray_code": lambda: (adc_gray_code, [(1.2,), (5.0,), (2.0, 8)]),
    "parallel_resistance": lambda: (parallel_resistance, [(10.0, 22.0, 47.0), (10.0, 0.0, 5.0)]),
    "kepler": lambda: (kepler, [(1.0, 0.1), (-8.0, 0.9)]),
    "orbital_elements": lambda: (
        orbital_elements,
        [(arr(7000, 100, 50), arr(0.1, v, 1)) for v in (7.4, 12)],
    ),
    "nbody_step": lambda: (nbody_step, [(bodies(1.0), 0.01), (bodies(3.0), 0.1)]),
    "julian_day": lambda: (julian_day, [(2024, 2, 29.5), (1999, 12, 31.0)]),
    "mass_fractions": lambda: (mass_fractions, [({"H": 2, "O": 1},), ({"C": 1, "N": 1},)]),
    "flash": lambda: (flash, [(arr(0.4, 0.6), arr(*k)) for k in ((3, 0.4), (0.9, 0.2), (4, 2))]),
    "arrhenius_fit": lambda: (
        arrhenius_fit,
        [(arr(300, 320, 350), arr(0.01, 0.05, k)) for k in (0.4, 0.9)],
    ),
    "lennard_jones": lambda: (lennard_jones, [(2 * cloud(5, 3, 0), c) for c in (2.5, 1.6)]),
    "sir_peak": lambda: (sir_peak, [({"beta": b, "gamma": 0.1}, 30) for b in (0.6, 0.05)]),
    "gillespie_decay": lambda: (
        gillespie_decay,
        [(10, k, np.random.default_rng(3)) for k in (0.5, 30.0)],
    ),
    "michaelis_fit": lambda: (
        michaelis_fit,
        [(arr(0.5, 1, 2, 4), arr(0.6, 1.0, 1.3, v)) for v in (1.6, 1.9)],
    ),
    "point_in_polygon": lambda: (point_in_polygon, [(x, 1.0, list(SQUARE)) for x in (1.0, 3.0)]),
    "lower_hull": lambda: (lower_hull, [([*SQUARE, (1.0, y)],) for y in (1.0, -1.0)]),
    "slerp": lambda: (
        slerp,
        [(arr(1, 0, 0, 0), arr(w, math.sqrt(1 - w * w), 0, 0), 0.3) for w in (0.6, -0.6, 0.9999)],
    ),
    "haversine": lambda: (haversine, [((51.5, -0.1), b) for b in ((40.7, -74.0), (48.9, 2.4))]),
    "arm_tip": lambda: (arm_tip, [(arr(0.1, 0.5, -0.3),), ([1.0, 2.0],)]),
    "shortest_path": lambda: (
        shortest_path,
        [(arr([0, 1, 5], [1, 0, 2], [5, 2, 0]), s) for s in (0, 2)],
    ),
    "welford": lambda: (Welford().add, [(2.0,), (5.0,), (-1.0,)]),
    "sigma_clip": lambda: (
        sigma_clip,
        [(arr(1, 1.2, 0.9, 1.1, 0.8, v), 2.0) for v in (30, np.nan)],
    ),
    "welch_test": lambda: (welch_test, [([1.0, 2.0, 4.0], [3.0, 5.0, v]) for v in (9.0, -4.0)]),
    "kmeans": lambda: (kmeans, [(cloud(10, 2, s), arr([-1, 0], [1, 0])) for s in (1, 2)]),
    "logistic_fit": lambda: (
        logistic_fit,
        [(cloud(6, 2, 4), arr(0, 1, 1, 0, 1, 0), v) for v in (False, True)],
    ),
    "binned_entropy": lambda: (binned_entropy, [(wave(8, 0.8), 0.5), (wave(8, 0.8), 3.0)]),
    "bisection": lambda: (bisection, [(math.cos, 0.0, 3.0), (math.cos, 0.0, 1.0)]),
    "thomas": lambda: (
        thomas,
        [(arr(1, 1, 1), arr(4, 4, 4, k), arr(1, 2, 1), arr(1, 2, 3, 4)) for k in (4, -2)],
    ),
    "gauss_solve": lambda: (
        gauss_solve,
        [(A, arr(1, 2, 3)) for A in (spd(), spd()[::-1].copy(), np.ones((3, 3)))],
    ),
    "adaptive_rk23": lambda: (adaptive_rk23, [(van_der_pol, arr(2, 0), t) for t in (1.0, 0.05)]),
    "adaptive_simpson": lambda: (adaptive_simpson, [(math.exp, 0.0, b) for b in (2.0, 0.1)]),
    "conjugate_gradient": lambda: (
        conjugate_gradient,
        [(spd(), arr(1, 2, 3)), (spd(), arr(1, 0, 1), arr(1, 1, 1))],
    ),
    "pump_head": lambda: (pump_head, [(15.0, 1.0), (38.0, 0.8)]),
    "fatigue_damage": lambda: (
        fatigue_damage,
        [(arr(80, 100, a), arr(1e5, 1e4, 1e3)) for a in (300, 110)],
    ),
}
