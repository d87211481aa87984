//! Symmetric matrices of small dense blocks, and conjugate gradients on sums of them.
//!
//! A block is known by the position of its first row. Wherever `sizes` are asked for, they hold
//! for each position the size of the block that starts there, or zero.

mod jacobi;
mod matrix;
mod operator;
mod pcg;
mod scalar;

pub use jacobi::Jacobi;
pub use matrix::{
    BlockMatrix, BlockPattern, BlockRow, Couplings, MAX_BLOCK, Scratch, SlotTable, check_size,
};
pub use operator::{OneThread, Operator, Threads};
pub use pcg::{Pcg, Preconditioner};
pub use scalar::{ConjugateGradients, entries, to_csr};
