//! Preconditioners for stiff block matrices: a Cholesky factor, and a multilevel cycle.
//!
//! Both work on a [`Nodal`] copy of the matrix. Its unknowns are cut into *nodes* of one size, such as
//! the three coordinates of a vertex, and are scaled so that each diagonal block is the identity.

mod aggregation;
mod blocks;
mod coarsening;
mod factor;
mod multilevel;
mod planner;
mod scaled;
mod supernodal;

pub use blocks::Blocks;
pub use factor::Factor;
pub use multilevel::{Geometry, Multilevel, Stage};
pub use planner::{FactorCost, Planner};
pub use scaled::{ABSENT, Nodal};

/// A fixed sequence of numbers between -1 and 1 that has a share of every eigenvector.
pub fn noise(len: usize) -> Vec<f64> {
    let mut state = 1u64;
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state as i64 >> 11) as f64 / (1u64 << 52) as f64
    };
    (0..len).map(next).collect()
}

/// Runs an inlined closure on the processor's widest vectors. That changes no result.
#[inline(always)]
fn vectorised<T>(job: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(job)
}
