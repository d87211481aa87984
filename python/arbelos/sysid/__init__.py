"""Estimating a model's parameters from measurements."""

from ._objective import PEMObjective
from ._pem import pem
from ._timeseries import Timeseries

__all__ = ["PEMObjective", "Timeseries", "pem"]
