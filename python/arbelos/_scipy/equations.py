"""The equations of Lyapunov and Riccati, with SciPy's tests of their matrices."""

import functools
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from .. import _core
from .._core import as_traced
from .._rewrite import handlers
from .._rewrite.state import current
from .._types import Array
from .table import finite, form, infallible, require

# SciPy solves a Lyapunov equation with more rows sooner, and so does where a callback will serve.
MAX_QUICK = 32


def _matrix(value: Array) -> Array:
    return np.atleast_2d(finite(value))


def _one_norm(a: Array) -> Array:
    return np.abs(a).sum(-2).max(-1)


def _require_regular(a: Array, message: str) -> None:
    a = _core.stop_gradient(a).astype(float)
    least = np.abs(a[..., 0, 0]) if a.shape[-1] == 1 else infallible(_core.svdvals, a)[..., -1]
    require((least > 0) & (least >= np.spacing(1.0) * _one_norm(a)), message)


def _lyapunov(a: Array, q: Array, is_discrete: bool) -> Array:
    if handlers.is_handled(LinAlgError):
        # Whether the equation is singular shows only inside the step that solves it.
        return NotImplemented
    trace = current()
    must_be_traced = trace.purpose.destination or trace.purpose.is_snapshot
    is_large = as_traced(a).shape[-1:] > (MAX_QUICK,)
    if is_large and not (must_be_traced or trace.within("derivative", "solver")):
        return NotImplemented
    a, q = _matrix(a), _matrix(q)
    if a.shape[-1] != a.shape[-2] or q.shape[-2:] != a.shape[-2:]:
        raise ValueError(f"Matrix a and q should be square and alike, not {a.shape} and {q.shape}.")
    return _core.copy(_core.solve_lyapunov(a, q if is_discrete else -q, is_discrete))


@form("linalg.solve_continuous_lyapunov")
def _continuous_lyapunov(a: Array, q: Array) -> Array:
    return _lyapunov(a, q, False)


@form("linalg.solve_discrete_lyapunov")
def _discrete_lyapunov(a: Array, q: Array, method: str | None = None) -> Array:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    return _lyapunov(a, q, True)


def _stabilising(matrices: list[Array], is_discrete: bool) -> Array:
    if not handlers.is_observed(LinAlgError):
        return _core.copy(_core.solve_riccati(matrices, is_discrete, True))
    x = infallible(_core.solve_riccati, matrices, is_discrete, False)
    require(np.isfinite(x), "the Riccati equation has no stabilising solution", LinAlgError)
    return _core.copy(x)


def _riccati(
    is_discrete: bool,
    /,
    a: Array,
    b: Array,
    q: Array,
    r: Array,
    e: Array = None,
    s: Array = None,
    balanced: Any = True,
) -> Array:
    a, b, q, r = (_matrix(each).astype(float) for each in (a, b, q, r))
    s, (n, m) = np.zeros(b.shape[-2:]) if s is None else _matrix(s), b.shape[-2:]
    e = None if e is None else _matrix(e)
    shapes = zip("aqres", (a, q, r, e, s), [(n, n), (n, n), (m, m), (n, n), (n, m)], strict=True)
    for name, matrix, shape in shapes:
        if matrix is not None and matrix.shape[-2:] != shape:
            raise ValueError(
                f"Matrix {name} should have the shape {shape} to match b, not {matrix.shape}."
            )
    for name, matrix in ("q", q), ("r", r):
        skew, size = _one_norm(matrix - matrix.swapaxes(-1, -2)), _one_norm(matrix)
        # SciPy allows 100 spacings of the size, and a spacing is at most its product with this.
        require(skew <= 100 * np.spacing(1.0) * size, f"Matrix {name} should be symmetric.")
    if not is_discrete:
        _require_regular(r, "Matrix r is numerically singular.")
    if e is None:
        return _stabilising([a, b, q, r, s], is_discrete)
    _require_regular(e, "Matrix e is numerically singular.")
    # The unknown of the ordinary equation is eᵀ x e.
    divided, flipped = functools.partial(infallible, _core.solve), e.swapaxes(-1, -2)
    inner = _stabilising([divided(e, a), divided(e, b), q, r, s], is_discrete)
    x = divided(flipped, divided(flipped, inner).swapaxes(-1, -2))
    return (x + x.swapaxes(-1, -2)) / 2


form("linalg.solve_continuous_are")(functools.partial(_riccati, False))
form("linalg.solve_discrete_are")(functools.partial(_riccati, True))
