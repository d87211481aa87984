//! Factorisations. Each keeps its analysis of one pattern, and its memory, for the next matrix.
//!
//! | Matrix | Method |
//! | --- | --- |
//! | Any | [`Lu`], which is banded if it can be |
//! | Positive definite | [`Cholesky`] |
//! | Symmetric, with pivots of known signs | [`QuasiDefinite`] |
//! | Symmetric | [`Multifrontal`], which is quick on small fronts, or [`Ldlt`], which refines |

mod banded;
mod cholesky;
mod fill;
mod ldlt;
mod lu;
mod multifrontal;
mod pace;
mod quasi_definite;
mod unstructured;

pub use cholesky::Cholesky;
pub(crate) use fill::check_bytes;
pub use fill::check_room_for_program;
pub use ldlt::Ldlt;
pub use lu::Lu;
pub(crate) use multifrontal::neighbours;
pub use multifrontal::{Analysis, Inertia, Multifrontal};
pub use quasi_definite::QuasiDefinite;
