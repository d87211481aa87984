"""Differential equations."""

from ._solvers.ode import Event, discretize, integrator, odeint

__all__ = ["Event", "discretize", "integrator", "odeint"]
