"""Optimal control by collocation at Radau's points."""

from .constraints import (
    BoundaryData,
    Constraint,
    control_bounds,
    end_time,
    final_condition,
    initial_condition,
    parameter_bounds,
    start_time,
    state_bounds,
)
from .discretization import RadauFiniteElements, RadauInterval, SplineDiscretization
from .interpolation import LagrangePolynomial, gauss_legendre, gauss_lobatto, gauss_radau
from .mesh_refinement import midpoint_residuals, refine_mesh_bisection
from .ocp import (
    MultiStageOptimalControlProblem,
    OCPBase,
    OptimalControlProblem,
    OptimalControlSolution,
)

__all__ = [
    "BoundaryData", "Constraint", "LagrangePolynomial", "MultiStageOptimalControlProblem",
    "OCPBase", "OptimalControlProblem", "OptimalControlSolution", "RadauFiniteElements",
    "RadauInterval", "SplineDiscretization", "control_bounds", "end_time", "final_condition",
    "gauss_legendre", "gauss_lobatto", "gauss_radau", "initial_condition", "midpoint_residuals",
    "parameter_bounds", "refine_mesh_bisection", "start_time", "state_bounds",
]  # fmt: skip
