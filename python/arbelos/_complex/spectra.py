"""Eigenvalues of general matrices, and roots of polynomials."""

from typing import Any

import numpy as np

from .. import _core
from .._refusals import refusal
from .._types import Array
from ..error import TraceError
from .arithmetic import required
from .functions import poly, polyval
from .pair import Complex, lifted


def _leaves(z: Any) -> list[Array]:
    return [z.real, z.imag] if isinstance(z, Complex) else [z]


def _value(leaves: list[Array]) -> Any:
    return Complex(*leaves) if len(leaves) == 2 else leaves[0]


def _floats(value: Any) -> Any:
    z = lifted(value)
    return z if z.dtype.kind in "fc" else z.astype(float)


def _parts(value: Any) -> tuple[Array, Array]:
    a = _floats(value)
    return (a.real, a.imag) if isinstance(a, Complex) else (a, None)


def eigvals(a: Any) -> Any:
    return Complex(*_core.eigvals(*_parts(a))).copy()


def eig(a: Any) -> tuple[Any, Any]:
    parts = _core.eig(*_parts(a))
    return Complex(*parts[:2]).copy(), Complex(*parts[2:]).copy()


def _of_companion(p: Any) -> Any:
    # A row of zeros for each trailing zero keeps the roots at zero last, where NumPy has them.
    is_linked = np.cumsum((p != 0)[:1:-1])[::-1] > 0
    below = np.eye(len(p) - 2, len(p) - 1, dtype=p.real.dtype) * is_linked[:, None]
    return eigvals(np.concatenate([(-p[1:] / np.where(p[0] == 0, 1, p[0]))[None], below]))


def _roots(p: Any) -> Any:
    count = len(_leaves(p))

    def rule(both: list[Array]) -> list[Array]:
        at, change = _value(both[:count]), _value(both[count:])
        found = _roots(at)
        return _leaves(-polyval(change, found) / polyval(np.polyder(at), found))

    return Complex(*_core.custom_jvp(_leaves(p), lambda x: _leaves(_of_companion(_value(x))), rule))


def roots(p: Any) -> Any:
    p = _floats(p)
    if p.ndim != 1 or not len(p):
        raise refusal("np.roots needs a vector of coefficients.")
    while len(p) > 1 and all(_core.known(x[0]) == 0 for x in _leaves(p)):
        p = p[1:]
    message = "the leading coefficient in np.roots is zero, which changes the number of roots."
    found = _roots(p) if len(p) > 1 else Complex(p.real[1:], p.real[1:])
    checked = required((found.real, found.imag), lifted(p[0] != 0), TraceError(message))
    return Complex(*map(_core.copy, checked))


def characteristic(a: Array) -> Array:
    """The characteristic polynomial of a real matrix.

    It is expanded from the eigenvalues, since sums of products of the elements cancel where those
    differ much in size. Unlike them, it always has derivatives.
    """
    from .._control import scan

    if (n := len(a)) < 3:
        rest = [a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]] if n == 2 else []
        return np.stack([np.ones_like(a[0, 0]), -np.trace(a), *rest])

    def rule(both: list[Array]) -> list[Array]:
        # The polynomial is linear in each element, so a difference of any size is its slope.
        (at, change), places = both, np.arange(n * n).reshape(n, n)
        size = np.max(np.abs(at))
        size = np.where(size > 0, size, 1)

        def moved(_: None, k: Array) -> tuple[None, Array]:
            return None, characteristic(at + size * (places == k - 1))

        found = scan(moved, None, length=n * n + 1)[1]
        return [change.reshape(-1) @ ((found[1:] - found[0]) / size)]

    return _core.custom_jvp([a], lambda x: [_core.copy(poly(eigvals(x[0])).real)], rule)[0]
