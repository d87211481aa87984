"""Eigenvalues of general matrices, and roots of polynomials."""

from typing import Any

import numpy as np

from .. import _core
from .._refusals import refusal
from .._types import Array
from ..error import TraceError
from .arithmetic import required
from .functions import polyval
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
