//! Sparse matrices of numbers: patterns, orderings, products, and direct and iterative solvers.
//!
//! From `arbelos-ir` this crate takes only errors, Ctrl-C and the check of memory.
//!
//! ```
//! use arbelos_sparse::{Cholesky, Pattern, SparseSolver};
//!
//! let pattern = Pattern::new([2, 2], [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter());
//! let (mut solver, mut x) = (Cholesky::analyse(&pattern)?, [8.0, 8.0]);
//! assert!(solver.factor(&[4.0, 2.0, 2.0, 5.0])?);
//! solver.solve(&mut x)?;
//! assert!((x[0] - 1.5).abs() + (x[1] - 1.0).abs() < 1e-14);
//! # Ok::<(), arbelos_ir::Error>(())
//! ```

pub mod block;
mod converge;
mod csr;
mod direct;
mod lists;
pub mod nodal;
mod ordering;
mod pattern;
mod substitution;
mod vector;

use arbelos_ir::{Error, ErrorKind, Result};

pub use block::ConjugateGradients;
pub use converge::{Convergence, Goal, Iteration, Termination, converge, refine};
pub use csr::{Csr, add_transposed, multiply};
pub use direct::{
    Analysis, Cholesky, Inertia, Ldlt, Lu, Multifrontal, QuasiDefinite, check_room_for_program,
};
pub use lists::Lists;
pub use ordering::narrow_order;
pub use pattern::Pattern;
pub use substitution::{Coefficient, QuadraticForm, Substitution, times};
pub use vector::{dot, is_finite, largest};

/// A method for the linear systems of one square pattern.
///
/// Only Ctrl-C and a lack of memory are errors. A matrix that the method cannot solve is not one,
/// since most callers then try another matrix.
pub trait SparseSolver {
    /// Does the work that depends on the pattern alone. A symmetric one has both its triangles.
    fn analyse(pattern: &Pattern) -> Result<Self>
    where
        Self: Sized;

    /// Takes on the matrix with these entries. It returns `false` if it finds that the matrix is
    /// not finite, is singular, or is not of the method's kind.
    fn factor(&mut self, values: &[f64]) -> Result<bool>;

    /// Replaces a right-hand side by the solution, which is not finite if the method finds none.
    fn solve(&mut self, x: &mut [f64]) -> Result<()>;
}

fn too_large<E>(_: E) -> Error {
    Error::new(ErrorKind::Limit, "no memory for a sparse matrix or its factors")
}

/// A vector whose size comes from the user's input, and so may be more than there is.
fn zeros<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(too_large)
}
