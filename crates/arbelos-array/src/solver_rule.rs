//! What the steps of a solver do, as data that can be saved.

use std::sync::Arc;

use arbelos_ir::archive::{Entry, invalid};
use arbelos_ir::{Buffer, Poll, Result};

use crate::tensor::Tensor;

/// A step's arguments and results, with the tangents of the arguments that vary.
pub struct Variation<'v> {
    /// The arguments.
    pub args: &'v [Tensor],
    /// The results.
    pub results: &'v [Tensor],
    /// One for each argument.
    pub tangents: &'v [Option<Tensor>],
}

/// A model with its options. It has the methods that the steps recorded with it call.
pub trait SolverRule: Entry + Send + Sync {
    /// For [`solver`](crate::solver): each result's elements, from each argument's.
    fn run(&self, _args: Vec<Buffer>, _poll: Poll) -> Result<Vec<Buffer<'static>>> {
        Err(invalid("a step has nothing to run"))
    }

    /// For [`with_tangents`](crate::with_tangents): the tangents of the float results.
    fn tangents(self: Arc<Self>, _at: Variation) -> Result<Vec<Tensor>> {
        Err(invalid("a step has no rule for its tangents"))
    }

    /// For [`with_transpose`](crate::with_transpose): from the fixed arguments and the cotangents of
    /// the results, those of the linear arguments.
    fn transpose(self: Arc<Self>, _: &[Tensor], _: &[Tensor]) -> Result<Vec<Tensor>> {
        Err(invalid("a step has no rule for its transpose"))
    }
}
