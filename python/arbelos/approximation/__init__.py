"""Functions as sums of basis functions: polynomials, Fourier series, splines and elements."""

from ._basis import Basis
from ._combinations import ConcatBasis, ConstrainedBasis
from ._fourier import FourierBasis
from ._function import Function
from ._grid import BasisMatrix
from ._piecewise import BSplineBasis, PiecewiseBasis
from ._polynomials import CubicHermiteBasis, LagrangeBasis, MonomialBasis, OrthogonalPolynomialBasis
from ._space import FunctionSpace
from ._tensor import ProductParameters, TensorBasis

__all__ = [
    "BSplineBasis", "Basis", "BasisMatrix", "ConcatBasis", "ConstrainedBasis", "CubicHermiteBasis",
    "FourierBasis", "Function", "FunctionSpace", "LagrangeBasis", "MonomialBasis",
    "OrthogonalPolynomialBasis", "PiecewiseBasis", "ProductParameters", "TensorBasis",
]  # fmt: skip
