//! Sparse Jacobians and Hessians, whose patterns hold for every input.
//!
//! The program becomes a [`graph`] of its elements. A map's edges are the small local derivative of
//! its body ([`kernel`]), at indices that are evaluated now. Following each result back gives the
//! pattern, and the sums that make each entry ([`weights`]). Usually a sum is of local entries
//! alone, and then the kernel adds them straight into their slots.
//!
//! Where an index is not known, or a loop carries arrays, the pattern comes from [`dependence`] and
//! the values from [`colouring`].
//!
//! A scene's indices change at run time. It takes only the [`local`] derivatives from here, and gets
//! their slots from `arbelos-sparse`.

mod colouring;
mod constants;
mod cut;
mod dependence;
mod graph;
mod interval;
mod kernel;
mod local;
mod sweep;
mod weights;

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Result, Step, StepKind};
pub use arbelos_sparse::Pattern;
pub use local::{LocalDerivatives, LocalHessian};

use super::{kinks, pull_back};
use crate::{batch, optimise, rewrite};

/// A pattern, and a function of the original's parameters that gives its entries as an `f64` array.
type SparseMatrix = (Pattern, Arc<Function>);

/// The Jacobian of `f`'s result in its first parameter, both float arrays of fixed length. If the
/// pattern is `known`, `f` is not analysed.
pub fn sparse_jacobian(f: &Arc<Function>, known: Option<&Pattern>) -> Result<SparseMatrix> {
    derive(&optimise(&exposed(f)), known, false)
}

/// As [`sparse_jacobian`], for the lower triangle of the Hessian of a result of one element. A
/// pattern that is `known` has both triangles.
pub fn sparse_hessian(f: &Arc<Function>, known: Option<&Pattern>) -> Result<SparseMatrix> {
    let b = Builder::new();
    let args = b.params(f.params());
    let chosen: Vec<bool> = (0..args.len()).map(|k| k == 0).collect();
    let scalar = Builder::new();
    let result = scalar.inline(f, &scalar.params(f.params()))[0];
    let scalar = exposed(&scalar.finish(&[scalar.load(result, scalar.int(0))]));
    let one = b.number(f.result_types()[0].element, 1.0);
    let (_, gradient) = pull_back(&b, &scalar, &args, &chosen, &[Some(one)])?;
    derive(&optimise(&exposed(&b.finish(&gradient))), known, true)
}

/// `f` with its repeated calls as maps, and with no step whose structure is hidden needlessly.
fn exposed(f: &Arc<Function>) -> Arc<Function> {
    let plain = |step: &Step| match &step.kind {
        StepKind::External(external) => external.plain_form(),
        _ => None,
    };
    if !rewrite::has_step(f, |step| plain(step).is_some()) {
        return batch(f);
    }
    batch(&rewrite::steps(f, |b, step, operands| match plain(&step) {
        Some(body) => b.inline(&body, operands),
        None => b.step(step, operands),
    }))
}

fn derive(f: &Arc<Function>, known: Option<&Pattern>, is_lower: bool) -> Result<SparseMatrix> {
    if let Some(pattern) = known {
        return colouring::derive(f, pattern, is_lower);
    }
    let (exact, is_first) = kinks::with_limits(f, &|k| k == 0, true);
    let marked = kinks::mark(&exact, |k| k == 0, is_first);
    if let Some(found) = sweep::derive(&marked, is_lower)? {
        return Ok(found);
    }
    colouring::derive(f, &dependence::pattern(&exact)?, is_lower)
}

/// The numbers of results and of inputs.
fn shape(f: &Function) -> [usize; 2] {
    [f.result_types()[0], f.params()[0]].map(|ty| ty.fixed_len().unwrap_or(0))
}
