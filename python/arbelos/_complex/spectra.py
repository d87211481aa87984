"""Roots of polynomials and eigenvalues of general matrices, which NumPy finds at run time."""

from typing import Any

import numpy as np

from .. import _core
from .._refusals import refusal
from .._types import Array, Func
from ..error import TraceError
from .arithmetic import required
from .functions import as_complex, polyval
from .linalg import inv
from .pair import Complex, lifted, pair


def _called(func: Func, z: Any, shape: tuple[int, ...]) -> Any:
    """`func(z)` as a pure callback. Numbers that are real reach it as real ones."""

    def call(arrays: list[Array]) -> list[Array]:
        found = func(pair(*arrays) if len(arrays) == 2 else arrays[0])
        if found.shape != shape:
            # The leading coefficient is zero, which a check reports.
            found = np.full(shape, np.nan)
        return [np.array(x, arrays[0].dtype) for x in (found.real, found.imag)]

    return Complex(*_core.callback(func.__name__, _leaves(z), [(shape, z.real.dtype)] * 2, call))


def _leaves(z: Any) -> list[Array]:
    return [z.real, z.imag] if isinstance(z, Complex) else [z]


def _value(leaves: list[Array]) -> Any:
    return Complex(*leaves) if len(leaves) == 2 else leaves[0]


def _differentiable(func: Func, z: Any, shape: tuple[int, ...], slope: Func) -> Any:
    count = len(_leaves(z))

    def rule(both: list[Array]) -> list[Array]:
        at = _value(both[:count])
        return _leaves(slope(at, _differentiable(func, at, shape, slope), _value(both[count:])))

    found = _core.custom_jvp(_leaves(z), lambda x: _leaves(_called(func, _value(x), shape)), rule)
    return Complex(*map(_core.copy, found))


def _floats(value: Any) -> Any:
    z = lifted(value)
    return z if z.dtype.kind in "fc" else z.astype(float)


def roots(p: Any) -> Any:
    p = _floats(p)
    if p.ndim != 1 or not len(p):
        raise refusal("np.roots needs a vector of coefficients.")
    while len(p) > 1 and all(_core.known(x[0]) == 0 for x in _leaves(p)):
        p = p[1:]
    message = "the leading coefficient in np.roots is zero, which changes the number of roots."
    found = _differentiable(
        np.roots, p, (len(p) - 1,), lambda p, r, dp: -polyval(dp, r) / polyval(np.polyder(p), r)
    )
    checked = required((found.real, found.imag), lifted(p[0] != 0), TraceError(message))
    return Complex(*map(_core.copy, checked))


def _eigenvectors(a: Any) -> Any:
    """The right eigenvectors, in the order of `np.linalg.eigvals`."""
    values, vectors = np.linalg.eig(a)
    left, order = [*range(len(a))], []
    for value in np.linalg.eigvals(a):
        order.append(left.pop(np.argmin(np.abs(values[left] - value))))
    return vectors[:, order]


def _eigenvalue_slopes(a: Any, values: Any, change: Any) -> Any:
    vectors = _called(_eigenvectors, a, a.shape)
    return np.sum(inv(vectors).T * (as_complex(change) @ vectors), 0)


def _square(value: Any) -> Any:
    a = _floats(value)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return a


def eig(a: Any) -> Any:
    """The eigenvalues as a first row above the eigenvectors."""

    def eig(a: Any) -> Any:
        values, vectors = np.linalg.eig(a)
        return np.concatenate([values[..., None, :], vectors], -2)

    a = _square(a)
    return _called(eig, a, (*a.shape[:-2], a.shape[-1] + 1, a.shape[-1]))


def eigvals(a: Any) -> Any:
    a = _square(a)
    if a.ndim > 2:
        return _called(np.linalg.eigvals, a, a.shape[:-1])
    return _differentiable(np.linalg.eigvals, a, a.shape[:-1], _eigenvalue_slopes)
