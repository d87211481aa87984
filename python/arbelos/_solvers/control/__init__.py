"""Optimal control: trees, arguments and messages around the solver in `arbelos-solve`."""

from .problem import ControlProblem
from .results import ControlSolution, ControlState
from .unknowns import Free, Soft

__all__ = ["ControlProblem", "ControlSolution", "ControlState", "Free", "Soft"]
