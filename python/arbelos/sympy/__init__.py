"""SymPy formulas as C++ kernels, or as compiled functions. It needs the extra `arbelos[sympy]`."""

from ._kernels import emit_matrix_assignments, make_body, make_function
from ._lambdify import lambdify
from ._placeholders import der_symm_tens, der_vec, derivative_matrix, derivative_vector
from ._printer import KernelPrinter
from ._python_printer import MyPyPrinter
from ._twin import make_function_py

MyPrinter = KernelPrinter

__all__ = [
    "KernelPrinter", "MyPrinter", "MyPyPrinter", "der_symm_tens", "der_vec", "derivative_matrix",
    "derivative_vector", "emit_matrix_assignments", "lambdify", "make_body", "make_function",
    "make_function_py",
]  # fmt: skip
