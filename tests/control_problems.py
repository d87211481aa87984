"""One optimal control problem of each family, written so that CasADi can trace it too.

Each function takes a seed, and gives the arguments of `ControlProblem` for a random instance. The
models index their vectors, and return lists.
"""

import numpy as np
from arbelos import ControlProblem, Free, Soft

INF = np.inf


def rk4(rate, x, dt):
    def moved(slope, step):
        return [a + step * b for a, b in zip(x, slope, strict=True)]

    k1 = rate(x)
    k2 = rate(moved(k1, dt / 2))
    k3 = rate(moved(k2, dt / 2))
    k4 = rate(moved(k3, dt))
    return moved([a + 2 * (b + c) + d for a, b, c, d in zip(k1, k2, k3, k4, strict=True)], dt / 6)


def items(vector, count):
    return [vector[i] for i in range(count)]


def cross(a, b):
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


def cart_pole(seed, horizon=80):
    """A swing-up, with a terminal equality and bounds on the track and the force."""

    def dynamics(k, x, u, p):
        def rate(x):
            sin, cos = np.sin(x[1]), np.cos(x[1])
            push = (u[0] + 0.3 * sin * (0.5 * x[3] ** 2 + 9.81 * cos)) / (1 + 0.3 * sin**2)
            return [x[2], x[3], push, -(push * cos + 9.81 * sin) / 0.5]

        return rk4(rate, items(x, 4), 2.0 / horizon)

    x0 = np.random.default_rng(seed).uniform(-0.2, 0.2, 4)
    track = np.array([1.0, INF, INF, INF])
    problem = dict(
        dynamics=dynamics,
        horizon=horizon,
        x0=x0,
        u0=np.zeros(1),
        cost=lambda k, x, u, p: 2.0 / horizon * u[0] ** 2,
        terminal_constr=lambda x, p: [x[0], x[1] - np.pi, x[2], x[3]],
        x_bounds=(-track, track),
        u_bounds=(-20.0, 20.0),
    )
    return problem, (np.linspace(x0, [0, np.pi, 0, 0], horizon + 1), np.zeros((horizon, 1)))


def quadrotor(seed, horizon=40):
    """It follows a target that moves, which is a parameter for each stage."""
    mass, arm, inertia, hover = 0.8, 0.17, [0.005, 0.005, 0.009], 0.8 * 9.81 / 4

    def dynamics(k, x, u, p):
        def rate(x):
            w, axis, v, spin = x[3], x[4:7], x[7:10], x[10:]
            a, b, c = axis
            up = [2 * (a * c + w * b), 2 * (b * c - w * a), 1 - 2 * (a * a + b * b)]
            push = [(u[0] + u[1] + u[2] + u[3]) / mass * up[i] - 0.1 * v[i] for i in range(3)]
            torque = [arm * (u[1] - u[3]), arm * (u[2] - u[0]), 0.016 * (u[0] - u[1] + u[2] - u[3])]
            gyro, turn = cross(spin, [inertia[i] * spin[i] for i in range(3)]), cross(axis, spin)
            return [
                *v,
                -0.5 * (a * spin[0] + b * spin[1] + c * spin[2]),
                *(0.5 * (w * spin[i] + turn[i]) for i in range(3)),
                *(push[0], push[1], push[2] - 9.81),
                *((torque[i] - gyro[i]) / inertia[i] for i in range(3)),
            ]

        return rk4(rate, items(x, 13), 0.04)

    def misses(k, x, p):
        place = [4 * (x[i] - p[k, i]) for i in range(3)]
        return [*place, *(w * x[4 + i] for i, w in enumerate([2] * 3 + [0.7] * 3 + [0.2] * 3))]

    rng, times = np.random.default_rng(seed), 0.04 * np.arange(horizon + 1)
    attitude = np.array([1, *rng.uniform(-0.2, 0.2, 3)])
    x0 = np.hstack([rng.uniform(-1, 1, 3), attitude / np.linalg.norm(attitude), np.zeros(6)])
    problem = dict(
        dynamics=dynamics,
        horizon=horizon,
        x0=x0,
        u0=np.full(4, hover),
        p=np.stack([np.sin(1.5 * times), np.cos(1.5 * times), 0.3 * times], axis=1),
        residuals=lambda k, x, u, p: [*misses(k, x, p), *(0.5 * (u[i] - hover) for i in range(4))],
        terminal_residuals=lambda x, p: [3 * miss for miss in misses(horizon, x, p)],
        u_bounds=(0.0, 6.0),
    )
    return problem, None


OBSTACLES = [(4.0, 0.3, 1.0), (7.5, 3.2, 1.0)]


def car(seed, horizon=50):
    """It parks in the least time, from anywhere on a line, past obstacles and within its grip."""

    def dynamics(k, x, u, p):
        def rate(x):
            return [x[3] * np.cos(x[2]), x[3] * np.sin(x[2]), x[3] * np.tan(u[1]) / 2.5, u[0]]

        return rk4(rate, items(x, 4), p / horizon)

    def constr(k, x, u, p):
        grip = u[0] ** 2 + (x[3] ** 2 * np.tan(u[1]) / 2.5) ** 2
        return [*((x[0] - a) ** 2 + (x[1] - b) ** 2 - r**2 for a, b, r in OBSTACLES), 16 - grip]

    goal = np.array([11.0, 1.5, 0, 0]) + np.random.default_rng(seed).uniform(-0.5, 0.5) * np.array(
        [1, 1, 0.5, 0]
    )
    line = np.array([0, 0.5, 0, 0])
    problem = dict(
        dynamics=dynamics,
        horizon=horizon,
        x0=Free(np.zeros(4), -line, line),
        u0=np.zeros(2),
        p=Free(6.0, 0.5, 30.0),
        cost=lambda k, x, u, p: p / horizon * (1 + 0.01 * u[0] ** 2 + 0.1 * u[1] ** 2),
        constr=constr,
        constr_bounds=(0.0, INF),
        terminal_constr=lambda x, p: items(x, 4),
        terminal_bounds=(goal, goal),
        x_bounds=([-INF, -INF, -INF, -2.0], [INF, INF, INF, 8.0]),
        u_bounds=([-3.0, -0.6], [3.0, 0.6]),
    )
    along = np.linspace(0, goal[0], horizon + 1)
    across = np.interp(along, [0, 4, 7.5, goal[0]], [0.4, 1.7, 1.7, goal[1]])
    return problem, (np.stack([along, across, 0 * along, 2 + 0 * along], axis=1), np.zeros(2))


def chain(seed, horizon=40, balls=5):
    """Balls hang between springs, beside a wall. The controls are the velocity of the far end."""
    size = 6 * balls + 3

    def dynamics(k, x, u, p):
        def rate(x):
            places = [[0.0] * 3, *(x[3 * i : 3 * i + 3] for i in range(balls + 1))]
            pulls = []
            for near, far in zip(places[:-1], places[1:], strict=True):
                link = [b - a for a, b in zip(near, far, strict=True)]
                stretch = 1 - 0.033 / np.sqrt(link[0] ** 2 + link[1] ** 2 + link[2] ** 2)
                pulls.append([stretch * each / 0.033 for each in link])
            pushes = [
                pulls[i + 1][j] - pulls[i][j] - 9.81 * (j == 2)
                for i in range(balls)
                for j in range(3)
            ]
            return [*x[3 * balls + 3 :], *items(u, 3), *pushes]

        return rk4(rate, items(x, size), 0.1)

    def misses(x):
        end = [5 * (x[3 * balls + j] - 1.5 * (j == 0)) for j in range(3)]
        return [*end, *(x[i] for i in range(3 * balls + 3, size))]

    along = np.arange(1, balls + 2) / (balls + 1)
    places = np.stack([1.5 * along, 0.3 * along, -5 * along * (1 - along)], axis=1)
    speeds = np.random.default_rng(seed).uniform(-0.3, 0.3, 3 * balls)
    wall = np.full(size, -INF)
    wall[1 : 3 * balls + 3 : 3] = -0.03
    problem = dict(
        dynamics=dynamics,
        horizon=horizon,
        x0=np.hstack([places.ravel(), speeds]),
        u0=np.zeros(3),
        residuals=lambda k, x, u, p: [*misses(x), *(0.1 * u[j] for j in range(3))],
        terminal_residuals=lambda x, p: misses(x),
        x_bounds=(wall, INF),
        u_bounds=(-1.0, 1.0),
    )
    return problem, None


def reactor(seed, horizon=60):
    """A stirred tank. Its states are a concentration, a trace of product, a temperature and the
    jacket's heat in joules, and span nine orders of magnitude. The temperature's limit is soft."""

    def dynamics(k, x, u, p):
        def rate(x):
            speed, jacket = 7.2e10 * np.exp(-8750 / x[2]) * x[0], x[3] / 3e3
            return [
                u[0] / 100 * (1 - x[0]) - speed,
                2e-3 * speed - u[0] / 100 * x[1],
                u[0] / 100 * (350 - x[2]) + 209 * speed + 2.09 * (jacket - x[2]),
                u[1] - 6e3 * (jacket - 300),
            ]

        return rk4(rate, items(x, 4), 0.05)

    def misses(x):
        return [1e4 * (x[1] - 8e-4), 0.05 * (x[2] - 345)]

    rng = np.random.default_rng(seed)
    problem = dict(
        dynamics=dynamics,
        horizon=horizon,
        x0=np.array([0.88, 2.4e-4, 324, 9e5]) * (1 + rng.uniform(-0.01, 0.01, 4)),
        u0=np.array([100.0, 0.0]),
        residuals=lambda k, x, u, p: [*misses(x), 0.02 * (u[0] - 100), 5e-6 * u[1]],
        terminal_residuals=lambda x, p: [3 * miss for miss in misses(x)],
        x_bounds=Soft(-INF, [INF, INF, 347.0, INF], 0.5, 0.1),
        u_bounds=([50.0, -3e5], [150.0, 3e5]),
    )
    return problem, None


def springs(seed, horizon=30, masses=10):
    """Linear MPC of masses in a row, three of which are pushed."""
    laplacian = np.eye(masses, k=1) + np.eye(masses, k=-1) - 2 * np.eye(masses)
    rates = np.zeros((2 * masses + 3, 2 * masses + 3))
    rates[:masses, masses:-3], rates[masses:-3, :masses] = np.eye(masses), laplacian
    rates[[masses, masses + masses // 2, 2 * masses - 1], [-3, -2, -1]] = 1
    step = np.linalg.matrix_power(np.eye(len(rates)) + rates * 0.5 / 2**20, 2**20)[:-3]
    problem = dict(
        dynamics=lambda k, x, u, p: step[:, :-3] @ x + step[:, -3:] @ u,
        horizon=horizon,
        x0=np.random.default_rng(seed).uniform(-1, 1, 2 * masses),
        u0=np.zeros(3),
        residuals=lambda k, x, u, p: [*items(x, 2 * masses), *items(u, 3)],
        terminal_residuals=lambda x, p: 3 * x,
        x_bounds=(-4.0, 4.0),
        u_bounds=(-0.5, 0.5),
    )
    return problem, None


FAMILIES = [cart_pole, quadrotor, car, chain, reactor, springs]


def noisy(family, seed):
    """A hard start: the guess is noise."""
    (problem, (x, _)), rng = family(seed), np.random.default_rng(100 + seed)
    return problem, (rng.normal(size=x.shape), rng.normal(size=(len(x) - 1, len(problem["u0"]))))


def through_obstacles(seed):
    """A hard start: the car's guess runs through the middle of its obstacles."""
    (problem, (x, u)), rng = car(seed), np.random.default_rng(200 + seed)
    middles = [0, OBSTACLES[0][1], OBSTACLES[1][1], x[-1, 1]] + rng.uniform(-0.3, 0.3, 4)
    x[:, 1] = np.interp(x[:, 0], [0, 4, 7.5, x[-1, 0]], middles)
    return problem, (x, u)


# The small problems of the tests. These return a `ControlProblem`.
A, B = np.array([[1.0, 0.1], [0.0, 1.0]]), np.array([[0.005], [0.1]])


def linear(horizon, **changes):
    arguments = dict(residuals=lambda k, x, u, p: [x, u], terminal_residuals=lambda x, p: x)
    return ControlProblem(
        lambda k, x, u, p: A @ x + B @ u, horizon, np.ones(2), np.zeros(1), **arguments | changes
    )


def riccati(horizon):
    """The first gain of `linear`, and the Hessian of its optimal cost."""
    cost = np.eye(2)
    for _ in range(horizon):
        gain = np.linalg.solve(np.eye(1) + B.T @ cost @ B, B.T @ cost @ A)
        cost = np.eye(2) + A.T @ cost @ (A - B @ gain)
    return gain, cost


def cart(x, u):
    return x + 0.1 * np.stack([x[1], u[0] - 0.5 * np.sin(x[0])])


def pendulum(**changes):
    arguments = dict(
        cost=lambda k, x, u, p: x @ x + 0.1 * u @ u,
        x_bounds=(np.array([-INF, -1.0]), None),
        u_bounds=(-1, 1),
    )
    return ControlProblem(
        lambda k, x, u, p: cart(x, u), 20, np.array([2.0, 0]), np.zeros(1), **arguments | changes
    )


def unicycle(origin):
    """It drives past an obstacle and along a wall, on a map whose origin is far away."""

    def rate(t, x, u, p):
        return np.stack([u[0] * np.cos(x[2]), u[0] * np.sin(x[2]), u[1]])

    return ControlProblem(
        rate,
        30,
        np.array([origin, origin, 0.0]),
        np.array([0.5, 0.0]),
        dt=0.2,
        residuals=lambda k, x, u, p: [x[:2] - origin - [4.0, 2.0], u],
        constr=lambda k, x, u, p: np.sum((x[:2] - origin - [2.0, 1.2]) ** 2),
        constr_bounds=(0.25, INF),
        x_bounds=(None, np.array([origin + 3.5, INF, INF])),
        u_bounds=(-1, 1),
    )
