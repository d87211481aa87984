//! `np.linalg`, on stacks of matrices. As in NumPy, `float32` is computed in `float64` and rounded.
//!
//! Each function checks its arguments and runs over the stack (`stack`). On one matrix it records
//! routines (`routine`), which are external steps. For a small matrix a routine has a body of scalar
//! IR (`kernel`). Elimination on a somewhat larger one is loops (`kernel::looped`). For a large one a
//! routine is opaque and runs on `faer` (`dense`), or as maps in source code (`loops`).
//!
//! A factorisation has no derivative by itself. Its results pass through a second step, which
//! changes nothing and has the rule. The rule gets the factors as operands, so no derivative of any
//! order factorises again, and none sees the pivoting or the iteration.

mod dense;
mod determinant;
pub mod general;
mod kernel;
mod least_squares;
mod loops;
mod matrix;
mod methods;
pub(crate) mod multiply;
mod ql;
mod rotation;
mod routine;
mod solve;
mod spectral;
mod spectral_gradient;
mod stack;
mod triangular;

use arbelos_ir::Result;

pub use determinant::{det, slogdet};
pub use least_squares::{lstsq, pinv};
pub use ql::{eigenpairs, map_eigenvalues};
pub use rotation::rotation;
pub(crate) use routine::ROUTINE;
pub use solve::{inv, solve, solve_unchecked};
pub use spectral::{eigh, eigvalsh, svd, svdvals};
pub(crate) use spectral_gradient::SpectralRule;
pub use triangular::{cholesky, qr, try_cholesky};

use crate::elementwise::elementwise;
use crate::{TracedArray, Ufunc};

/// The Euclidean norm over `axes`. Its derivatives at zero are zero.
pub fn norm(x: &TracedArray, axes: &[isize], keepdims: bool) -> Result<TracedArray> {
    let x = x.astype(stack::result_type(&[x]))?;
    let squares = elementwise(&[&x], x.dtype, |x| x[0] * x[0])?;
    let total = squares.reduce(Ufunc::Add, axes, keepdims)?;
    elementwise(&[&total], x.dtype, |x| x[0].eq(0.0).select(x[0].like(0.0), x[0].sqrt()))
}
