//! Products and factorisations of large matrices, with LAPACK's conventions.
//!
//! This crate knows nothing of the IR and exports no generic function, so `faer` is compiled once.
//! Matrices are row-major slices whose lengths must fit the sizes given, and none is empty. Each
//! routine computes on one thread, in an order that depends on the sizes alone.
//!
//! ```
//! let mut lower = [0.0; 4];
//! arbelos_dense::cholesky(&[4.0, 2.0, 2.0, 10.0], 2, &mut lower, &|| Ok(()))?;
//! assert_eq!(lower, [2.0, 0.0, 1.0, 3.0]);
//! # Ok::<(), arbelos_dense::DenseError>(())
//! ```
#![deny(unsafe_code)]

mod elimination;
mod householder;
mod product;
mod spectral;
mod tiles;

use faer::{Mat, MatRef};

pub use elimination::{cholesky, lu, solve_lower, solve_lu};
pub use householder::qr;
pub use product::{MatrixView, Part, product_f32, product_f64};
pub use spectral::{eig, eigh, svd};

/// Why a routine gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DenseError {
    /// The matrix is not positive definite.
    Indefinite,
    /// An iteration did not converge, or the matrix is not finite.
    Unconverged,
    /// There is no memory for the working space.
    Memory,
    /// The caller's [`Poll`] asked to stop.
    Stopped,
}

/// The result of a routine.
pub type Result<T = ()> = std::result::Result<T, DenseError>;

/// Called between blocks of work, on the calling thread. An error from it ends the routine.
pub type Poll<'p> = &'p dyn Fn() -> Result;

fn zeros(rows: usize, columns: usize) -> Result<Mat<f64>> {
    let mut matrix = Mat::new();
    matrix.try_reserve(rows, columns).map_err(|_| DenseError::Memory)?;
    matrix.resize_with(rows, columns, |_, _| 0.0);
    Ok(matrix)
}

/// A copy with contiguous columns.
fn by_columns(a: &[f64], rows: usize, columns: usize) -> Result<Mat<f64>> {
    let mut copy = zeros(rows, columns)?;
    copy.copy_from(MatRef::from_row_major_slice(a, rows, columns));
    Ok(copy)
}

fn store(matrix: MatRef<f64>, target: &mut [f64]) {
    faer::MatMut::from_row_major_slice_mut(target, matrix.nrows(), matrix.ncols())
        .copy_from(matrix);
}

/// A power of two near the largest magnitude, whose reciprocal is exact.
fn magnitude(values: impl Iterator<Item = f64>) -> f64 {
    let largest = values.fold(0.0, |largest: f64, value| largest.max(value.abs()));
    f64::from_bits(largest.clamp(1e-300, 1e300).to_bits() & f64::INFINITY.to_bits())
}
