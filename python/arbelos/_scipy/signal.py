"""Digital filters, frequency responses, and the forms of a linear system."""

import functools
import operator
from typing import Any

import numpy as np

from .. import _core
from .._complex.pair import Complex, lifted
from .._complex.spectra import characteristic
from .._control import scan
from .._types import Array
from ..error import TraceError
from .linalg import expm
from .table import double, factorising, form, inexact, infallible, require

# The weight of the new state in each method that is a generalised bilinear transform.
_ALPHAS = {"bilinear": 0.5, "tustin": 0.5, "euler": 0.0, "forward_diff": 0.0, "backward_diff": 1.0}
# The delays of a filter up to this order are numbers of their own, and so can stay in registers.
MAX_LISTED = 16


def _alike(*values: Array) -> list[Array]:
    """Arrays in the one type that a filter computes in. `None` stays."""
    arrays = [x if x is None else lifted(x) for x in values]
    dtype = np.result_type(*(x.dtype for x in arrays if x is not None))
    part = np.finfo(dtype if dtype.kind in "fc" else float).dtype

    def converted(x: Array) -> Array:
        if dtype.kind != "c":
            return x.astype(part)
        return Complex(x.real.astype(part), x.imag.astype(part))

    return [x if x is None else converted(x) for x in arrays]


def _sample(b: Array, a: Array, delays: Any, x: Array) -> tuple[Any, Array]:
    """One step of the transposed direct form II. Without `a` there is no feedback."""
    y = b[0] * x + delays[0] if len(delays) else b[0] * x
    if isinstance(delays, list):
        inputs = [b[k] * x if a is None else b[k] * x - a[k] * y for k in range(1, len(b))]
        return [*map(operator.add, delays[1:], inputs[:-1]), *inputs[-1:]], y
    column = slice(1, None), *[None] * np.ndim(x)
    inputs = b[column] * x if a is None else b[column] * x - a[column] * y
    return np.concatenate([delays[1:] + inputs[:-1], inputs[-1:]]), y


def _signal(x: Array, axis: int) -> Array:
    """The samples down the first axis."""
    if x.ndim == 0:
        raise ValueError("the signal must be at least one-dimensional")
    return np.moveaxis(x, axis, 0)


@form("signal.lfilter", takes_complex=True)
def _lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    b, a, x, zi = _alike(b, a, x, zi)
    b, a, samples = np.atleast_1d(b), np.atleast_1d(a), _signal(x, axis)
    if b.ndim != 1 or a.ndim != 1 or not b.size or not a.size:
        raise ValueError("the coefficients b and a must be vectors that are not empty")
    if not x.size:
        return NotImplemented
    require(a[0] != 0, "the first coefficient of the denominator, a[0], is zero")
    order, has_feedback = max(len(a), len(b)) - 1, len(a) > 1
    b, a = (np.pad(each / a[0], (0, order + 1 - len(each))) for each in (b, a))
    if zi is None and not has_feedback and x.ndim == 1:
        return np.convolve(x, b)[: len(x)].copy()
    axis %= x.ndim
    shape = *x.shape[:axis], order, *x.shape[axis + 1 :]
    start = np.zeros_like(np.take(x, [0], axis)) if zi is None else zi
    # The delays are repeated along any other axis on which they have the length 1.
    is_fit = start.ndim == x.ndim and (zi is None or zi.shape[axis] == order)
    if not is_fit or any(n not in (1, m) for n, m in zip(start.shape, shape, strict=True)):
        raise ValueError(f"Unexpected shape for zi: expected {shape}, found {start.shape}.")
    start, feedback = (
        np.moveaxis(np.broadcast_to(start, shape), axis, 0),
        a if has_feedback else None,
    )
    is_listed = order <= MAX_LISTED
    delays = [each.copy() for each in start] if is_listed else start.copy()
    delays, y = scan(lambda z, u: _sample(b, feedback, z, u), delays, samples)
    if is_listed:
        delays = np.stack(delays) if order else start.copy()
    y = np.moveaxis(y, 0, axis)
    return y if zi is None else (y, np.moveaxis(delays, 0, axis))


@form("signal.sosfilt", takes_complex=True)
def _sosfilt(sos: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    sos, x, zi = _alike(sos, x, zi)
    sos, samples = np.atleast_2d(sos), _signal(x, axis)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    if not x.size or not sos.size:
        return NotImplemented
    require(sos[:, 3] == 1, "sos[:, 3] should be all ones")
    axis %= x.ndim
    if zi is None:
        start = np.broadcast_to(np.zeros_like(samples[0]), (len(sos), 2, *samples.shape[1:]))
    else:
        expected = len(sos), *x.shape[:axis], 2, *x.shape[axis + 1 :]
        if zi.shape != expected:
            raise ValueError(f"Invalid zi shape: expected {expected}, found {zi.shape}.")
        start = np.moveaxis(zi, axis + 1, 1)

    def sample(delays: list[Any], value: Array) -> tuple[list[Any], Array]:
        new = []
        for section, own in zip(sos, delays, strict=True):
            own, value = _sample(section[:3], section[3:], own, value)
            new.append(own)
        return new, value

    delays, y = scan(sample, [[each.copy() for each in pair] for pair in start], samples)
    y = np.moveaxis(y, 0, axis)
    return y if zi is None else (y, np.moveaxis(np.stack([*map(np.stack, delays)]), 1, axis + 1))


def _is_vector(*values: Array) -> bool:
    return all(lifted(each).ndim <= 1 and lifted(each).size for each in values)


def _ratio(b: Array, a: Array, at: Array) -> Array:
    return np.polyval(np.atleast_1d(inexact(b)), at) / np.polyval(np.atleast_1d(inexact(a)), at)


@form("signal.freqs")
def _freqs(b: Array, a: Array, worN: Array = 200) -> Any:
    if not _is_vector(b, a) or worN is None or lifted(worN).ndim != 1:
        return NotImplemented
    w = _core.copy(worN)
    return w, _ratio(b, a, lifted(1j) * w)


@form("signal.freqz")
def _freqz(
    b: Array,
    a: Array = 1,
    worN: Array = 512,
    whole: bool = False,
    *,
    fs: Array = 2 * np.pi,
    include_nyquist: bool = False,
) -> Any:
    if not _is_vector(b, a) or worN is None or fs is None:
        return NotImplemented
    w = lifted(worN)
    if w.ndim == 0 and w.dtype.kind in "iu":
        has_end = bool(include_nyquist) and not whole
        w = np.linspace(0, 1 if whole else 0.5, operator.index(w), endpoint=has_end) * fs
    w = np.atleast_1d(double(w))
    b, a = (np.atleast_1d(double(each))[::-1] for each in (b, a))
    return w, _ratio(b, a, np.exp(lifted(-2j * np.pi) * (w / fs)))


def _trimmed(p: Array) -> Array:
    """Polynomials without the leading coefficients that are known to be zero."""
    while p.shape[-1] > 1 and (first := _core.known(p[..., 0])) is not None and not first.any():
        p = p[..., 1:]
    return p


@form("signal.tf2ss")
def _tf2ss(num: Array, den: Array) -> Any:
    num, den = np.atleast_2d(double(num)), np.atleast_1d(double(den))
    if num.ndim != 2 or den.ndim != 1 or not num.size or not den.size:
        return NotImplemented
    num, den = _trimmed(num), _trimmed(den)
    order, excess = len(den) - 1, max(num.shape[1] - len(den), 0)
    if order == 0:
        return NotImplemented
    message = (
        "the leading coefficient of the denominator is zero, which changes the system's order."
    )
    require(den[0] != 0, message, TraceError)
    require(num[:, :excess] == 0, "Improper transfer function. `num` is longer than `den`.")
    num, den = num[:, excess:] / den[0], den[1:] / den[0]
    num = np.pad(num, [(0, 0), (order + 1 - num.shape[1], 0)])
    a = np.concatenate([-den[None], np.eye(order - 1, order)])
    return a, _core.copy(np.eye(order, 1)), num[:, 1:] - num[:, :1] * den, num[:, :1].copy()


def _state_space(system: Any) -> list[Array] | None:
    """Four matrices whose shapes fit."""
    if any(each is None for each in system):
        return None
    a, b, c, d = matrices = [np.atleast_2d(double(each)) for each in system]
    if any(each.ndim != 2 or not each.size for each in matrices):
        return None
    (n, m), p = b.shape, len(c)
    if len(a) != n:
        raise ValueError(f"A and B must have the same number of rows, not {len(a)} and {n}")
    return matrices if (a.shape, c.shape, d.shape) == ((n, n), (p, n), (p, m)) else None


def _characteristic(a: Array) -> Array:
    require(np.isfinite(a), "Array must not contain infs or NaNs", np.linalg.LinAlgError)
    return infallible(characteristic, a)


def _by_response(a: Array, b: Array, c: Array, den: Array) -> Array:
    """The denominator times the first terms of the response to an impulse."""
    response = [np.zeros_like(c[:, 0])]
    for _ in range(len(a)):
        response.append(c @ b)
        b = a @ b
    return np.stack([np.convolve(each, den)[: len(den)] for each in np.stack(response, 1)])


def _numerators(a: Array, b: Array, c: Array, den: Array) -> Array:
    """Those of a system with no direct term, each coefficient by the formula that cancels less.

    The response's terms grow with the fastest mode. The change that feedback makes to the
    denominator does not, but it loses the small coefficients of a finely sampled system.
    """
    summed = _by_response(a, b, c, den)
    if len(a) < 3:
        return summed
    loops = b[:, None] * c[:, None, :]
    own, theirs = np.max(np.abs(a)), np.max(np.abs(loops), (1, 2))[:, None]
    gains = np.where(own > 0, own, 1) / np.where(theirs > 0, theirs, 1)
    closed = np.stack([_characteristic(each) for each in a - gains[..., None] * loops])
    terms = _by_response(*map(np.abs, (a, b, c, den)))
    is_stable = terms * gains <= 100 * (np.abs(closed) + np.abs(den))
    return np.where(is_stable, summed, (closed - den) / gains)


@form("signal.ss2tf")
def _ss2tf(A: Array, B: Array, C: Array, D: Array, input: int = 0) -> Any:
    if (system := _state_space((A, B, C, D))) is None:
        return NotImplemented
    (a, b, c, d), input = system, operator.index(input)
    if not 0 <= input < b.shape[1]:
        raise ValueError("System does not have the input specified.")
    den, b = _characteristic(a), b[:, input]
    return _numerators(a, b, c, den) + d[:, [input]] * den, den


def _held(a: Array, b: Array, dt: Array, order: int) -> list[Array]:
    """The transition over a step, and the responses to a constant input and then to a ramp."""
    n, m = b.shape
    rest = np.eye(order * m, n + order * m, n + m)
    top = np.concatenate([a * dt, b * dt, np.zeros((n, (order - 1) * m))], 1)
    whole = expm(np.concatenate([top, rest]))[:n]
    return [each.copy() for each in np.split(whole, [n, n + m][:order], 1)]


@form("signal.cont2discrete")
def _cont2discrete(system: Any, dt: Array, method: str = "zoh", alpha: Array = None) -> Any:
    if not isinstance(system, tuple | list) or len(system) not in (2, 4) or lifted(dt).ndim:
        return NotImplemented
    if len(system) == 2:
        found = _tf2ss(*system)
        if found is NotImplemented:
            return found
        return *_ss2tf(*_cont2discrete(found, dt, method, alpha)[:4]), dt
    if (matrices := _state_space(system)) is None:
        return NotImplemented
    a, b, c, d = matrices
    if method == "zoh":
        return *_held(a, b, dt, 1), *system[2:], dt
    if method == "foh":
        ad, step, ramp = _held(a, b, dt, 2)
        return ad, step - ramp + ad @ ramp, system[2], d + c @ ramp, dt
    if method == "impulse":
        require(np.abs(d) <= 1e-8, "Impulse method is only applicable to strictly proper systems")
        ad = expm(a * dt)
        return ad, ad @ b * dt, system[2], c @ b * dt, dt
    if method != "gbt" and method not in _ALPHAS:
        raise ValueError(f"Unknown transformation method {method!r}")
    if (alpha := _ALPHAS.get(method, alpha)) is None:
        raise ValueError("Alpha parameter must be specified for the gbt method")
    require((alpha >= 0) & (alpha <= 1), "Alpha parameter must be within the interval [0,1]")
    identity, solve = np.eye(len(a)), functools.partial(factorising, np.linalg.solve)
    implicit = identity - alpha * dt * a
    ad, bd = (solve(implicit, x) for x in (identity + (1 - alpha) * dt * a, dt * b))
    return ad, bd, solve(implicit.T, c.T).T, d + alpha * (c @ bd), dt
