"""A compiler for numerical models: NumPy in, exact derivatives and native code out."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _core, _methods, error, mesh, optimize, simulate, theme, tree
from ._batching import vmap
from ._codegen import codegen
from ._control import cond, scan, switch, while_loop
from ._core import DeviceArray, TracedArray
from ._creation import array, eye, ones, ones_like, sym, sym_like, zeros, zeros_like
from ._derivatives import grad, hess, jac, jvp, value_and_grad, vjp
from ._diagnosis import locate_nan, profile
from ._extension import callback, custom_jvp, stop_gradient
from ._frozen import frozen
from ._function import Function, Lowered, compile
from ._interpolant import interpolant
from ._saving import load, save
from ._solvers.control import ControlProblem, ControlSolution, ControlState, Free, Soft
from ._struct import field, struct
from ._sweep import sweep
from .discretize import discretize
from .error import (
    CodegenError,
    DeviceError,
    Error,
    FileError,
    LimitError,
    NonFiniteError,
    RetraceWarning,
    ShapeDtypeError,
    SolverError,
    SweepError,
    TraceError,
)
from .mesh import Scene
from .optimize import Constraint, Problem, Status, implicit, minimize, nlp_solver, qpsol, root
from .simulate import Event, integrator, odeint
from .theme import set_theme

if TYPE_CHECKING:
    from . import approximation as approximation
    from . import measure as measure
    from . import observers as observers
    from . import quadrature as quadrature
    from . import spatial as spatial
    from . import sysid as sysid
    from ._config import StructConfig, UnionConfig
    from ._fmu import export_fmu
    from .optimize import Solution

__version__: str = _core.VERSION

__all__ = [
    "CodegenError", "Constraint", "ControlProblem", "ControlSolution", "ControlState",
    "DeviceArray", "DeviceError", "Error", "Event", "FileError", "Free", "Function", "LimitError",
    "Lowered", "NonFiniteError", "Problem", "RetraceWarning", "Scene", "ShapeDtypeError", "Soft",
    "Solution", "SolverError", "Status", "StructConfig", "SweepError", "TraceError", "TracedArray",
    "UnionConfig", "array", "callback", "codegen", "compile", "cond", "custom_jvp", "discretize",
    "error", "export_fmu", "eye", "field", "frozen", "grad", "hess", "implicit", "integrator",
    "interpolant", "jac", "jvp", "load", "locate_nan", "mesh", "minimize", "nlp_solver", "odeint",
    "ones", "ones_like", "optimize", "profile", "qpsol", "root", "save", "scan", "set_theme",
    "simulate", "stop_gradient", "struct", "sweep", "switch", "sym", "sym_like", "theme", "tree",
    "value_and_grad", "vjp", "vmap", "while_loop", "zeros", "zeros_like",
]  # fmt: skip

# The packages of the toolbox are imported at their first use.
_TOOLBOX = ["approximation", "measure", "observers", "quadrature", "spatial", "sysid"]
__all__ += _TOOLBOX

_methods.install()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # These import pydantic or SciPy, which take longer than all the rest.
        if name in ("StructConfig", "UnionConfig"):
            return getattr(tree, name)
        if name in (*_TOOLBOX, "docs", "experimental", "typing"):
            return importlib.import_module(f"{__name__}.{name}")
        if name == "export_fmu":
            return importlib.import_module(f"{__name__}._fmu").export_fmu
        if name == "Solution":
            return optimize.Solution
        raise AttributeError(f"module 'arbelos' has no attribute {name!r}")
