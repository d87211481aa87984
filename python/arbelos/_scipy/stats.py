"""The normal distribution."""

import functools
import math
from typing import Any

import numpy as np

from .. import _core
from .._numpy.special import SPECIAL
from .._types import Array, Func
from .table import OF_OBJECTS, Model, applied, double, scalar


def _ndtr(z: Array) -> Array:
    return _core.apply("ndtr", [z])


def _ndtri(p: Array) -> Array:
    return SPECIAL["ndtri"](p)


_LOG_ROOT = math.log(2 * math.pi) / 2
_NORMAL: dict[str, Func] = {
    "pdf": lambda x, m, s: np.exp(-(((x - m) / s) ** 2) / 2) / math.sqrt(2 * math.pi) / s,
    "logpdf": lambda x, m, s: -(((x - m) / s) ** 2) / 2 - _LOG_ROOT - np.log(s),
    "cdf": lambda x, m, s: _ndtr((x - m) / s),
    "sf": lambda x, m, s: _ndtr((m - x) / s),
    "ppf": lambda p, m, s: m + s * _ndtri(p),
    "isf": lambda p, m, s: m - s * _ndtri(p),
}


def _normal(method: str, /, x: Array, loc: Array = 0.0, scale: Array = 1.0) -> Array:
    x, loc, scale = map(double, (x, loc, scale))
    return scalar(np.where(scale > 0, _NORMAL[method](x, loc, scale), np.nan))


def _of_normal(method: str, owner: Any, /, *args: Any, **kwargs: Any) -> Array:
    if hasattr(owner, "dist"):
        # Its own arrays are not guarded.
        if kwargs or len(args) != 1 or any(map(np.ndim, [*owner.args, *owner.kwds.values()])):
            return NotImplemented
        args, kwargs = (*args, *owner.args), owner.kwds
    return applied(functools.partial(_normal, method), args, kwargs)


class Normal(Model):
    """A frozen distribution, from its mean and its deviation."""

    FORMED = " ".join(_NORMAL)

    def original(self) -> Any:
        from scipy.stats import norm

        return norm(*self.arrays)

    def original_class(self) -> type:
        return type(Normal((0, 1)).original())

    def __getattr__(self, name: str) -> Func:
        if name not in _NORMAL:
            raise AttributeError(name)
        return lambda x: _normal(name, x, *self.arrays)


def _frozen(owner: Any, loc: Array = 0.0, scale: Array = 1.0) -> Normal:
    # As SciPy does, it keeps the arrays themselves, and so sees later writes to them.
    return Normal((_core.as_traced(loc), _core.as_traced(scale)))


OF_OBJECTS["scipy.stats.norm"] = _frozen
OF_OBJECTS |= {f"scipy.stats.norm.{x}": functools.partial(_of_normal, x) for x in _NORMAL}
