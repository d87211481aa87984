"""Transfer functions, and filters that take one sample at a time."""

from .iir_filter import IIRFilter, iir_step
from .tf2ss import tf2ss

__all__ = ["IIRFilter", "iir_step", "tf2ss"]
