"""The arithmetic of Kalman filters. A trace rewrites the user's models, and none of this code."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._batching import vmap
from ._control import scan
from ._conversion import numbers
from ._core import is_tracing
from ._derivatives import jac
from ._function import compile
from ._rewrite import invoke
from ._types import Array, Func, Tree
from .error import ShapeDtypeError

# The state, its covariance and the innovation.
Estimate = tuple[Array, Array, Array]
Args = Sequence[Any] | None
# The functions `dyn`, `obs` and `missing`.
Models = tuple[Func, Func, Func]


def never(y: Array) -> bool:
    """No measurement is missing."""
    return False


def vector(value: Any, size: int, what: str, covariance: str) -> Array:
    value = numbers(value)
    if value.size != size or max(value.shape, default=1) != size:
        raise ShapeDtypeError(
            f"{what} has the shape {value.shape}, but must be a vector of {size}, as {covariance}"
            f" is {size} by {size}"
        )
    return value.reshape(size).astype(np.result_type(value, 1.0))


def square(value: Any, size: int, what: str) -> Array:
    value = np.atleast_2d(numbers(value))
    if value.shape != (size, size):
        raise ShapeDtypeError(f"{what} must have the shape ({size}, {size}), not {value.shape}")
    return value


def symmetric(matrix: Array) -> Array:
    return 0.5 * (matrix + matrix.T)


def order(covariance: Any) -> int:
    return len(np.atleast_2d(numbers(covariance)))


def _mirrored(matrix: Array) -> Array:
    """A matrix that is symmetric but for rounding. A small one's upper half is never computed."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix, matrix.T)


def _called(func: Func, *args: Any) -> Any:
    return invoke(func, *args) if is_tracing() else func(*args)


def _model(func: Func, t: Array, args: Args, size: int, what: str, covariance: str) -> Func:
    """`func` as a function of the state alone, which it may write to."""
    rest, what = () if args is None else tuple(args), f"the result of {what}"
    return lambda x: vector(_called(func, t, x.copy(), *rest), size, what, covariance)


def _prior(x: Array, P: Array, Q: Array) -> tuple[Array, Array, Array]:
    size = order(Q)
    return vector(x, size, "x", "Q"), square(P, size, "P"), square(Q, size, "Q")


def _innovation(missing: Func, y: Array, expected: Array) -> tuple[Array, Array]:
    """The innovation, and for each of its elements whether the measurement is missing."""
    size, flags = len(expected), numbers(_called(missing, y)).ravel().astype(bool)
    if len(flags) not in (1, size):
        raise ShapeDtypeError(f"missing must give one flag or {size}, not {len(flags)}")
    if y is None and flags.all():
        y = expected
    skipped = np.broadcast_to(flags, size)
    return np.where(skipped, 0, vector(y, size, "y", "R") - expected), skipped


def _gain(cross: Array, spread: Array, skipped: Array) -> Array:
    """From the covariances of `y` with the state, zero where `skipped`, and with itself."""
    unit = np.eye(len(skipped), dtype=spread.dtype)
    return np.linalg.solve(np.where(skipped | skipped[:, None], unit, spread), cross.T).T


def predicted(dyn: Func, Q: Array, t: Array, x: Array, P: Array, args: Args) -> tuple[Array, Array]:
    """The first half of an extended step."""
    x, P, Q = _prior(x, P, Q)
    dynamics = _model(dyn, t, args, len(x), "dyn", "Q")
    mean, F = dynamics(x), jac(dynamics)(x)
    return mean, _mirrored(F @ P @ F.T + Q)


def corrected(
    obs: Func, missing: Func, Q: Array, R: Array, t: Array, x: Array, y: Array, P: Array, args: Args
) -> Estimate:
    """The second half of an extended step."""
    (x, P, _), R = _prior(x, P, Q), square(R, order(R), "R")
    observation = _model(obs, t, args, len(R), "obs", "R")
    innovation, skipped = _innovation(missing, y, observation(x))
    H = np.where(skipped[:, None], 0, jac(observation)(x))
    cross = P @ H.T
    gain = _gain(cross, H @ cross + R, skipped)
    # This is Joseph's form, (I - K H) P (I - K H)ᵀ + K R Kᵀ. The second term is zero in exact
    # arithmetic, and restores what the first loses to rounding where P dwarfs R.
    P = P - gain @ cross.T
    return x + gain @ innovation, _mirrored(P - (P @ H.T - gain @ R) @ gain.T), innovation


def _extended(
    models: Models, Q: Array, R: Array, t: Array, x: Array, y: Array, P: Array, args: Args
) -> Estimate:
    x, P = predicted(models[0], Q, t, x, P, args)
    return corrected(*models[1:], Q, R, t, x, y, P, args)


extended = compile(_extended, static_argnums=0, name="ExtendedKalmanFilter.step")


@functools.lru_cache(32)
def extended_step(dyn: Func, obs: Func, missing: Func) -> Func:
    """A step that takes numbers alone. A small one costs less than comparing static arguments."""

    def step(Q: Array, R: Array, t: Array, x: Array, y: Array, P: Array, args: Args) -> Estimate:
        return _extended((dyn, obs, missing), Q, R, t, x, y, P, args)

    return compile(step, name="ExtendedKalmanFilter.step")


def _transformed(func: Func, x: Array, P: Array, kappa: Array) -> tuple[Array, Array, Array]:
    """The mean of `func` over the sigma points, and its covariances with `x` and with itself."""
    scale = len(x) + kappa
    root = np.linalg.cholesky(scale * P).T
    offsets = np.vstack([np.zeros_like(x), root, -root])
    weights = np.hstack([kappa, np.full(2 * len(x), 0.5)]).astype(root.dtype) / scale
    points = x + offsets
    values = vmap(func)(points) if is_tracing() else np.stack([func(each) for each in points])
    mean = weights @ values
    weighted = weights[:, None] * (values - mean)
    return mean, offsets.T @ weighted, (values - mean).T @ weighted


def unscented_step(
    models: Models,
    tuning: tuple[Array, Array, Array],
    t: Array,
    x: Array,
    y: Array,
    P: Array,
    args: Args,
) -> Estimate:
    (dyn, obs, missing), (Q, R, kappa) = models, tuning
    (x, P, Q), R = _prior(x, P, Q), square(R, order(R), "R")
    x, _, P = _transformed(_model(dyn, t, args, len(x), "dyn", "Q"), x, P, kappa)
    P = symmetric(P + Q)
    expected, cross, spread = _transformed(_model(obs, t, args, len(R), "obs", "R"), x, P, kappa)
    innovation, skipped = _innovation(missing, y, expected)
    cross = np.where(skipped, 0, cross)
    gain = _gain(cross, spread + R, skipped)
    return x + gain @ innovation, symmetric(P - gain @ cross.T), innovation


def filtered(step: Func, data: Any, x0: Array, P0: Array, params: Tree) -> tuple[Array, Array]:
    """The corrected states and the innovations over a `Timeseries`, with time as the last axis."""
    if x0 is None:
        raise TypeError("x0 is None, but the filter needs a state to start from")
    if not len(data.ts):
        raise ValueError("the data have no samples")

    def advance(estimate: tuple[Array, Array], sample: tuple[Array, Array, Array]) -> Any:
        (x, P), (t, u, y) = estimate, sample
        x, P, innovation = invoke(step, t, x, y, P, args=(u, params))
        return (x, P), (x, np.atleast_1d(numbers(innovation)))

    start = numbers(x0).reshape(-1) * 1.0, np.atleast_2d(numbers(P0)) * 1.0
    states, errors = scan(advance, start, (data.ts, data.us.T, data.ys.T))[1]
    return states.T, errors.T


def innovations(
    step: Func, experiments: list[Any], starts: list[Array], spreads: list[Array], params: Tree
) -> list[Array]:
    runs = zip(experiments, starts, spreads, strict=True)
    return [filtered(step, data, x0, P0, params)[1] for data, x0, P0 in runs]
