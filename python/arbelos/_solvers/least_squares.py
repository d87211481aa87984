"""Nonlinear least squares."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._function import staged
from .._refusals import boundary
from .._sparse import Pattern
from .._types import Array, Func, Names, Tree
from .arguments import as_tuple, bound, only
from .layout import Layout, as_vector, is_traced
from .options import count, tolerance

if TYPE_CHECKING:
    from .results import Fit

# All name the one trust-region method.
METHODS = "hess-lm", "lm", "trf", "dogbox"
# These options of `lm_solve` choose its path or its log, and not the minimum that it finds.
DAMPING = "diag", "lambda0", "log_level"


def _ratio(func: Func, z: Array, slope: float) -> Array:
    """`func(z) / z`, which starts from 1 with this slope."""
    return np.where(z < 1e-8, 1 + slope * z, func(z) / z)


# SciPy's losses of a squared residual `z`, each over `z`, so that it is smooth at zero.
LOSSES: dict[str, Func] = {
    "soft_l1": lambda z: 2 / (1 + np.sqrt(1 + z)),
    "huber": lambda z: np.where(z <= 1, 1, (2 * np.sqrt(z) - 1) / z),
    "cauchy": lambda z: _ratio(np.log1p, z, -0.5),
    "arctan": lambda z: _ratio(np.arctan, z, 0),
}


def least_squares(
    func: Func,
    x0: Tree,
    args: Any = (),
    method: str = "hess-lm",
    bounds: tuple[Tree, Tree] | None = None,
    options: Mapping[str, Any] | None = None,
    *,
    static_argnames: Names = None,
    loss: str = "linear",
    f_scale: float = 1.0,
    **more_options: Any,
) -> "Fit":
    """Minimises half the sum of squares of `func(x, *args)`, with `x` within `bounds`.

    The options, which may be keywords too, are `ftol`, `xtol`, `gtol` and `max_nfev`; by default a
    fit goes on until rounding error. `loss` and `f_scale` discount outliers, as in SciPy. The
    result is like SciPy's, with `nit`, `history` and `covariance()`. Look at its `success`.
    """
    from . import results

    if method not in METHODS:
        raise ValueError(f"there is no method {method!r}; use one of {', '.join(METHODS)}")
    if loss not in ("linear", *LOSSES):
        raise ValueError(f"there is no loss {loss!r}; use linear, {', '.join(LOSSES)}")
    if not is_traced(f_scale) and not 0 < f_scale < np.inf:
        raise ValueError(f"f_scale must be positive, not {f_scale}")
    options = dict(options or {}) | more_options
    if method == "hess-lm":
        options = {name: value for name, value in options.items() if name not in DAMPING}
    ftol, xtol, gtol, limit = only(options, ["ftol", "xtol", "gtol", "max_nfev"], "least_squares")
    ftol, xtol, gtol = tolerance(ftol, "ftol"), tolerance(xtol, "xtol"), tolerance(gtol, "gtol")
    tolerances = ftol, xtol, gtol, count(limit, "max_nfev", 1)
    layout, model = Layout.of(x0, "x0"), bound(func, 1, as_tuple(args), None, static_argnames)
    vectors = [layout.ravel(x0, "x0"), *layout.bounds(bounds, "bounds")]

    def residuals(x: list[Array]) -> Array:
        return as_vector(model(layout.unravel(x[0])), "the residuals")

    def discounted(x: list[Array]) -> Array:
        """Their squares are the losses."""
        r = residuals(x)
        return r if loss == "linear" else r * np.sqrt(LOSSES[loss]((r / f_scale) ** 2))

    def plain(x: Array, found: Array) -> Array:
        return found if loss == "linear" else staged(lambda: residuals([_core.as_traced(x)]))

    with boundary():
        native = _core.LeastSquares(layout.size, discounted)
    if is_traced(*vectors):
        x, fun, *rest = native.record(tolerances, vectors)
        return results.fit([layout.unravel(x, is_result=True), plain(x, fun), *rest])
    (x, fun, entries, grad), (status, message), nfev, history = native.fit(tolerances, vectors)
    indices, is_dense = native.pattern()
    jac = Pattern.by_rows(layout.size, *indices).to_scipy(entries)
    names = "iter", "cost", "grad_norm", "step_norm", "nfev"
    return results.Fit(
        x=layout.unravel(x, is_result=True),
        cost=history[-1][0],
        fun=plain(x, fun),
        jac=jac.toarray() if is_dense else jac,
        grad=grad,
        optimality=history[-1][1],
        active_mask=np.where(x == vectors[1], -1, x == vectors[2]),
        success=status > 0,
        status=status,
        message=message,
        nfev=nfev,
        njev=len(history),
        nit=len(history) - 1,
        history=[dict(zip(names, (k, *each), strict=True)) for k, each in enumerate(history)],
    )
