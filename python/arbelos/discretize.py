"""The module from which Archimedes' programs import `discretize`."""

from ._solvers.ode import discretize

__all__ = ["discretize"]
