//! Exact derivatives, written once over nodes and steps.

mod forward;
mod jacobian;
mod kinks;
mod reads;
mod reverse;
mod reverse_loops;
mod rules;
mod sparse;
mod term;

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Result};

pub use jacobian::{DenseJacobian, jacobian};
pub(crate) use kinks::as_corners;
pub use kinks::without_markers;
pub use sparse::{LocalDerivatives, LocalHessian, Pattern, sparse_hessian, sparse_jacobian};
use term::Term;

/// Adds `f(args)` to `b`, with its derivative along `tangents`, where `None` is zero. Returns the
/// results and their tangents.
pub fn push_forward(
    b: &Builder,
    f: &Arc<Function>,
    args: &[Id],
    tangents: &[Option<Id>],
) -> Result<(Vec<Id>, Vec<Id>)> {
    let seed = |tangent: &Option<Id>| tangent.iter().map(|&id| (0, Term::given(b, id))).collect();
    let seeds: Vec<_> = tangents.iter().map(seed).collect();
    let f = kinks::differentiable(f, |k| tangents[k].is_some());
    let (results, tangents) = forward::Forward::default().sweep(b, &f, args, &seeds)?;
    let plain = |(terms, &result): (&Vec<(u32, Term)>, &Id)| {
        term::plain(b, terms.first().map(|term| term.1), result)
    };
    let tangents = tangents.iter().zip(&results).map(plain).collect();
    Ok((results, tangents))
}

/// Adds `f(args)` to `b`, with the gradient of its results weighted by `cotangents`. Returns the
/// results, and the gradient in each `chosen` argument.
pub fn pull_back(
    b: &Builder,
    f: &Arc<Function>,
    args: &[Id],
    chosen: &[bool],
    cotangents: &[Option<Id>],
) -> Result<(Vec<Id>, Vec<Id>)> {
    let f = reads::gathered(&kinks::differentiable(f, |k| chosen[k]));
    let primal = reverse::Primal::record(b, &f, args, chosen);
    let seeds: Vec<_> = cotangents.iter().map(|seed| seed.map(|id| Term::given(b, id))).collect();
    let terms = reverse::Reverse::default().sweep(&primal, &seeds, &[])?;
    let gradient =
        (0..args.len()).filter(|&k| chosen[k]).map(|k| term::plain(b, terms[k], args[k]));
    Ok((primal.results(), gradient.collect()))
}
