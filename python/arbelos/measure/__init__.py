"""Weight functions, the domains that they live on, and their orthogonal polynomials."""

from ._domains import HalfLine, RealLine, ReferenceDomain, UnitInterval
from ._measures import (
    JacobiMeasure,
    LaguerreMeasure,
    LegendreMeasure,
    Measure,
    PhysicistsHermiteMeasure,
    ProbabilistsHermiteMeasure,
)
from ._stieltjes import stieltjes_recurrence

__all__ = [
    "HalfLine", "JacobiMeasure", "LaguerreMeasure", "LegendreMeasure", "Measure",
    "PhysicistsHermiteMeasure", "ProbabilistsHermiteMeasure", "RealLine", "ReferenceDomain",
    "UnitInterval", "stieltjes_recurrence",
]  # fmt: skip
