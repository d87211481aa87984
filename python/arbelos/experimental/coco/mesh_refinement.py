"""Finding where a mesh is too coarse, and refining it there."""

from collections.abc import Sequence

import numpy as np

from ..._derivatives import jvp
from ..._types import Array
from .discretization import RadauFiniteElements
from .ocp import OptimalControlProblem, OptimalControlSolution


def midpoint_residuals(
    ocp: OptimalControlProblem, domain: RadauFiniteElements, sol: OptimalControlSolution
) -> list[Array]:
    """For each element, how far the solution misses the dynamics between its collocation points.

    Each value is the largest error of a rate, times half of the element's duration. An element of
    one point is tested at its middle.
    """
    counts = [max(1, n - 1) for n in domain.N]
    middles, starts = (sol.tp[:-1] + sol.tp[1:]) / 2, np.cumsum([0, *domain.N[:-1]])
    t = np.concatenate([middles[k : k + n] for k, n in zip(starts, counts, strict=True)])
    slopes = jvp(lambda t: sol.x(t))(t, np.ones_like(t))
    errors = np.abs(slopes - ocp.rates(t, sol.x(t), sol.u(t), sol.p)).max(axis=1)
    halves = np.repeat(np.diff(domain.knots), counts) * (sol.tf - sol.t0) / 4
    return [*np.split(errors * halves, np.cumsum(counts)[:-1])]


def refine_mesh_bisection(
    domain: RadauFiniteElements,
    residuals: Sequence[Array],
    eps: float = 1e-4,
    incr: int = 10,
    max_nodes: int = 50,
    rho: float = 3,
    verbose: bool = False,
) -> tuple[bool, RadauFiniteElements]:
    """Whether all `residuals` are within `eps`, and a mesh that is finer where they are not.

    Such an element gets `incr` more points. If that would exceed `max_nodes`, or if its largest
    residual is above `rho` times their mean, it is cut into halves of `incr` points instead.
    """
    if len(residuals) != domain.n_elements:
        raise ValueError(f"there are {domain.n_elements} elements, but {len(residuals)} residuals")
    if not 1 <= incr <= max_nodes:
        raise ValueError("incr must be from 1 to max_nodes")
    counts, knots = list[int](), list[float]()
    for k, (n, errors) in enumerate(zip(domain.N, residuals, strict=True)):
        worst, (start, end) = np.max(errors), domain.knots[k : k + 2]
        if worst <= eps:
            new = [n]
        elif worst <= rho * np.mean(errors) and n + incr <= max_nodes:
            new = [n + incr]
        else:
            new = [incr, incr]
        counts += new
        knots += [(start + end) / 2, end][-len(new) :]
        if verbose:
            print(f"Element {k}: {n} points, largest residual {worst:.2e}, new points {new}")
    return counts == domain.N, RadauFiniteElements(counts, knots[:-1])
