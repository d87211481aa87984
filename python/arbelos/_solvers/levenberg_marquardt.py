"""Levenberg and Marquardt's method, with a record of each iteration."""

import dataclasses
import enum
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core, tree
from .._derivatives import jac
from .._function import compile
from .._types import Array, Func, Tree
from ..error import ShapeDtypeError, SolverError
from .arguments import as_tuple, bound
from .layout import Layout, as_vector, is_traced
from .least_squares import least_squares
from .options import count, tolerance

if TYPE_CHECKING:
    from .results import LMResult

# Gives the residuals at a vector, and their Jacobian.
Linearisation = Callable[[Array], tuple[Array, Array]]

# With its columns scaled alike, a Jacobian whose singular values span more than this is singular.
MAX_CONDITION = 1e8
# A step is taken if it lowers the cost by this fraction of what it promises.
MIN_RATIO = 1e-4


class LMStatus(enum.IntEnum):
    """Why `lm_solve` stopped. Every failure is `MAX_FEVAL`, and the result says more."""

    FTOL_REACHED = 1
    XTOL_REACHED = 2
    BOTH_TOL_REACHED = 3
    GTOL_REACHED = 4
    MAX_FEVAL = 5

    @property
    def message(self) -> str:
        """The meaning, in plain words."""
        return (
            "The actual and predicted relative reductions of the cost are at most ftol",
            "The relative change of each variable is at most xtol",
            "Conditions for ftol and xtol both hold",
            "The gradient is at most gtol",
            "The number of function evaluations has reached max_nfev",
        )[self - 1]

    @property
    def success(self) -> bool:
        """Whether a minimum was found."""
        return self != LMStatus.MAX_FEVAL


# For each status of `least_squares`, from -2 up.
_STATUSES = np.array([5, 5, 5, 4, 1, 2, 3])


@dataclasses.dataclass(frozen=True)
class Settings:
    ftol: float = 1e-6
    xtol: float = 1e-6
    gtol: float = 1e-6
    max_nfev: int = 100
    diag: Array = None
    lambda0: float = 1e-3
    log_level: int | None = None

    def __post_init__(self) -> None:
        for name in "ftol", "xtol", "gtol", "lambda0":
            tolerance(getattr(self, name), name)
        count(self.max_nfev, "max_nfev", 1)
        if self.diag is not None and not np.all((self.diag > 0) & (self.diag < np.inf)):
            raise ValueError("each scale in diag must be positive and finite")


def limits_of(layout: Layout, bounds: Any) -> list[Array]:
    """The bounds as vectors. One that does not fit is refused in Archimedes' words."""
    is_pair = isinstance(bounds, tuple | list) and len(bounds) == 2
    for name, side in zip(("Lower", "Upper"), bounds if is_pair else (), strict=False):
        try:
            layout.bound(side, 0.0, "They")
        except ShapeDtypeError as error:
            what = "structure" if tree.structure(side) != layout.structure else "number of elements"
            text = f"{name} bounds must have the same {what} as x0. {error}"
            raise ShapeDtypeError(text) from None
    return layout.bounds(bounds, "bounds")


def linearised(residuals: Func, x: Array) -> tuple[Array, Array]:
    """`residuals(x)` and their Jacobian, from one trace: they are the slope of their multiple."""
    both = jac(lambda z: z[-1] * residuals(z[:-1]))(np.append(x, 1.0))
    return both[:, -1], both[:, :-1]


class _Point:
    """A point with the linear model of the residuals there, as `R step + c` for a square `R`."""

    def __init__(self, x: Array, evaluate: Linearisation, limits: list[Array]) -> None:
        self.x, (self.r, self.J) = x, evaluate(x)
        self.room = limits[0] - x, limits[1] - x
        with np.errstate(over="ignore", invalid="ignore"):
            self.cost, self.gradient = 0.5 * float(self.r @ self.r), self.r @ self.J
            self.lengths = np.sqrt(np.einsum("ij,ij->j", self.J, self.J))
        self.is_finite = bool(np.isfinite(self.cost + self.lengths.sum()))
        is_held = np.where(self.gradient > 0, self.room[0], self.room[1]) == 0
        self.slope = float(np.abs(np.where(is_held, 0, self.gradient)).max())

    def factorise(self) -> None:
        self.is_free = self.room[0] < self.room[1]
        self.units = np.where(self.lengths > 0, self.lengths, 1)[self.is_free]
        triangle: Array = np.linalg.qr(
            np.column_stack([self.J[:, self.is_free] / self.units, self.r]), "r"
        )
        self.R, self.c = triangle[:, :-1], triangle[:, -1]

    def is_singular(self) -> bool:
        self.factorise()
        values = np.linalg.svd(self.R, compute_uv=False)
        is_wide = len(values) < len(self.units)
        return is_wide or bool((values * MAX_CONDITION <= values[:1]).any())

    def step(self, damping: Array) -> tuple[Array, float]:
        """The step within the bounds that minimises the damped model, and the fall it promises."""
        from scipy.optimize import lsq_linear

        size, free = np.sqrt(2 * self.cost) or 1.0, self.is_free
        matrix = np.vstack([self.R, np.diag(damping[free] / self.units)])
        goal = np.append(-self.c / size, np.zeros(len(self.units)))
        lower, upper = (side[free] * self.units / size for side in self.room)
        found, step = np.linalg.lstsq(matrix, goal)[0], np.zeros(len(free))
        if (found < lower).any() or (found > upper).any():
            found = lsq_linear(matrix, goal, (lower, upper), "bvls", tol=1e-14).x
        # An infinite step is cut to its bound exactly.
        step[free] = np.where(found <= lower, -np.inf, np.where(found >= upper, np.inf, found))
        step[free] *= size / self.units
        change = self.R @ found * size
        return step, -float(change @ (self.c + 0.5 * change))


class _Iteration:
    """The state of a fit. Its tests are made on undamped steps, which damping cannot make small."""

    def __init__(self, evaluate: Linearisation, x: Array, limits: list[Array], settings: Settings):
        self.evaluate, self.limits, self.settings = evaluate, limits, settings
        self.point = _Point(np.clip(x, *limits), evaluate, limits)
        self.nfev, self.damping, self.scales = 1, settings.lambda0, np.zeros(len(x))
        self.history: list[dict[str, Any]] = []
        self.note()

    def note(self) -> None:
        point, number = self.point, len(self.history)
        entry = {"iter": number, "cost": point.cost, "grad_norm": point.slope, "x": point.x.copy()}
        self.history.append(entry | {"lambda": self.damping})
        if self.settings.log_level is not None:
            text = "Iteration %d: %d evaluations, cost %.6e, optimality %.2e"
            details = number, self.nfev, point.cost, point.slope
            logging.getLogger("arbelos").log(self.settings.log_level, text, *details)

    def moved(self, step: Array) -> Array:
        return np.clip(self.point.x + step, *self.limits)

    def advance(self) -> bool:
        """Takes a step that lowers the cost, if it finds one before the evaluations run out."""
        point, growth = self.point, 2.0
        self.scales = np.maximum(self.scales, point.lengths)
        scales = self.scales if self.settings.diag is None else self.settings.diag
        while self.nfev < self.settings.max_nfev:
            step, promised = point.step(np.sqrt(self.damping) * scales)
            x = self.moved(step)
            if promised <= np.finfo(float).eps * point.cost or (x == point.x).all():
                break
            self.nfev += 1
            try:
                trial = _Point(x, self.evaluate, self.limits)
                fall = point.cost - trial.cost if trial.is_finite else -np.inf
            except (ArithmeticError, ValueError, SolverError):
                # The model fails this far out, and a shorter step is tried.
                fall = -np.inf
            if (ratio := fall / promised) > MIN_RATIO:
                # This is Nielsen's rule.
                self.damping *= max(1 / 3, 1 - (2 * min(ratio, 1) - 1) ** 3)
                self.history[-1] |= {
                    "step_norm": float(np.linalg.norm(scales * (x - point.x))),
                    "actred": fall / point.cost,
                    "prered": promised / point.cost,
                    "ratio": ratio,
                    "lambda_next": self.damping,
                }
                self.point = trial
                self.note()
                return True
            self.damping, growth = max(self.damping, 1e-12) * growth, 2 * growth
        return False

    def run(self) -> LMStatus | None:
        """The status, or `None` if no step helps though no test is met."""
        settings, first = self.settings, self.point.cost
        while True:
            point = self.point
            point.factorise()
            step, promised = point.step(np.zeros(len(point.x)))
            # Tiny residuals have a tiny gradient anywhere, so the slope alone proves nothing.
            if point.slope <= settings.gtol and promised <= settings.gtol**2 * first:
                self.advance()
                return LMStatus.GTOL_REACHED
            is_near = (np.abs(self.moved(step) - point.x) <= settings.xtol * np.abs(point.x)).all()
            is_flat, has_moved = promised <= settings.ftol * point.cost, self.advance()
            is_flat &= point.cost - self.point.cost <= settings.ftol * point.cost
            if is_flat or is_near:
                return LMStatus(int(is_flat) + 2 * int(is_near))
            if not has_moved:
                return LMStatus.MAX_FEVAL if self.nfev >= settings.max_nfev else None


def fit(
    residuals: Func, evaluate: Linearisation, x: Array, limits: list[Array], settings: Settings
) -> "LMResult":
    """Fits a vector. `evaluate` linearises the `residuals`, which only a doubtful end compiles."""
    from .results import LMResult

    def trust_region(x: Array, max_nfev: int) -> Any:
        bounds = [limits[0]], [limits[1]]
        return least_squares(lambda x: residuals(x[0]), [x], bounds=bounds, max_nfev=max_nfev)

    if is_traced(x, *limits):
        end = trust_region(x, settings.max_nfev)
        status = _core.as_traced(_STATUSES)[end.status + 2]
        return LMResult({name: end[name] for name in end.LEAVES}, x=end.x[0], status=status)
    if not len(x) or not (limits[0] <= limits[1]).all():
        raise ValueError("a fit needs variables, and lower bounds that are at most the upper ones")
    state, message = _Iteration(evaluate, x, limits, settings), None
    status = state.run() if state.point.is_finite else None
    # Where the Jacobian is singular, the tests cannot tell a minimum from a saddle or a plateau.
    if status is None or (status.success and state.point.cost and state.point.is_singular()):
        end = trust_region(state.point.x, max(1, settings.max_nfev - state.nfev))
        status = status if status and end.success else LMStatus(_STATUSES[end.status + 2])
        message, state.nfev = end.message if end.status < 0 else None, state.nfev + end.nfev
        if end.nit:
            state.point = _Point(end.x[0], evaluate, limits)
            state.note()
    point = state.point
    return LMResult(
        x=point.x,
        success=status.success,
        status=status,
        message=message or status.message,
        cost=point.cost,
        fun=point.r.copy(),
        jac=point.gradient,
        hess=point.J.T @ point.J,
        nfev=state.nfev,
        njev=state.nfev,
        nit=len(state.history) - 1,
        history=state.history,
    )


def lm_solve(
    func: Func,
    x0: Tree,
    args: Any = (),
    bounds: tuple[Tree, Tree] | None = None,
    ftol: float = 1e-6,
    xtol: float = 1e-6,
    gtol: float = 1e-6,
    max_nfev: int = 100,
    diag: Tree = None,
    lambda0: float = 1e-3,
    log_level: int | None = None,
) -> "LMResult":
    """Minimises half the sum of squares of `func(x, *args)` by Levenberg and Marquardt's method.

    `x0`, the `bounds` and the scales `diag` are trees. `lambda0` is the first damping. Iterations
    are logged at `log_level`. The Jacobian is dense. Inside a compiled function, and where the
    method stalls, `least_squares` takes over. Look at the result's `success`.
    """
    layout, model = Layout.of(x0, "x0"), bound(func, 1, as_tuple(args))
    scales = None if diag is None else layout.bound(diag, 1.0, "diag")
    settings = Settings(ftol, xtol, gtol, max_nfev, scales, lambda0, log_level)

    def residuals(x: Array) -> Array:
        return as_vector(model(layout.unravel(x)), "the residuals")

    evaluate = compile(lambda x: linearised(residuals, x))
    end = fit(residuals, evaluate, layout.ravel(x0, "x0"), limits_of(layout, bounds), settings)
    end.x = layout.unravel(end.x, is_result=True)
    return end
