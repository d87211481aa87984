//! The true derivatives of smooth functions that are written with kinks, such as `norm(d)²`.
//!
//! The slope of a kink is a weight divided by a *gap*: `d / norm(d)`, `x / |x|`, `-1 / sin(angle)`.
//! Where the gap is closed, and what the slope multiplies vanishes too, their product has a limit:
//! the weight times the rate at which that factor grows as the gap opens.
//!
//! - [`mark`] wraps each kink that varies in an [`Op::Gap`], before the function is differentiated.
//! - [`Slope`] gives both the usual product and its limit, as an [`Op::Limit`].
//! - [`Limits`] finds the rates, by one forward sweep that opens all closed gaps at once.
//! - [`probes`] tell how fast they open, where a limit involves more than one.
//! - [`touch`] finds the side of a corner that is not crossed, and [`signs`] those written with a sign.
//! - [`sides`] gives a corner the side that a condition or a sign has chosen.
//!
//! Most weights are zero at the kink, so a first derivative has no use for the limits. They are
//! taken when it is differentiated again, and otherwise dropped before it runs.

mod limits;
mod mark;
mod probes;
mod sides;
mod signs;
mod slope;
mod touch;
mod uses;

use std::sync::Arc;

use arbelos_ir::{Function, Op, Step, StepKind};
pub(super) use limits::{At, Gaps, Limits};
pub(super) use mark::mark;
pub(crate) use signs::as_corners;
pub(super) use slope::{Kinks, Mode, Slope};

use crate::optimise;
use crate::rewrite::{self, bypass, has_op, has_step};

/// The limits of a first derivative may multiply its work by this, and add...
const MAX_GROWTH: f64 = 1.5;
/// ...this much. A program that would pay more keeps its `0 × ∞`, which is a NaN.
const MAX_ADDED_WORK: f64 = 64.0;

/// `f` as the sweeps take it, for derivatives in the `chosen` parameters.
pub(super) fn differentiable(f: &Arc<Function>, chosen: impl Fn(usize) -> bool) -> Arc<Function> {
    let (f, is_first) = with_limits(&optimise(f), &chosen, false);
    mark(&f, chosen, is_first)
}

/// An optimised `f` with the limits at its gaps taken for one more derivative, and whether it had
/// none.
pub(super) fn with_limits(
    f: &Arc<Function>,
    chosen: &dyn Fn(usize) -> bool,
    is_sparse: bool,
) -> (Arc<Function>, bool) {
    if !has_op(f, |op| matches!(op, Op::Gap | Op::Cusp | Op::Sealed | Op::Stationary)) {
        return (f.clone(), true);
    }
    let f = bypass(f, |op| op == Op::Sealed);
    (optimise(&Limits::at_gaps(is_sparse).take(&f, chosen)), false)
}

/// Whether a gradient of `f` is better taken in reverse. Only that mode tells a real kink from a
/// smooth one, and has the limits at repeated eigenvalues.
pub(super) fn favours_reverse(f: &Function) -> bool {
    let is_costly = |step: &Step| matches!(step.kind, StepKind::For | StepKind::While);
    has_step(f, limits::has_spectrum)
        || has_op(f, |op| matches!(op, Op::Gap | Op::Cusp))
            && !f.cost().has_solver
            && !has_step(f, is_costly)
}

/// `f` with the limits that its own values need, and then with no marker left. This must come
/// before its external steps are expanded.
pub fn without_markers(f: &Arc<Function>) -> Arc<Function> {
    if !has_op(f, Op::is_marker) {
        return f.clone();
    }
    let is_needed = |op| matches!(op, Op::Cusp | Op::SpreadRate);
    if !has_op(f, is_needed) {
        return bypass(f, Op::is_marker);
    }
    // A sweep goes through the rule of an external step, so its body needs a sweep of its own.
    let f = rewrite::steps(f, |b, mut step, operands| {
        if let (StepKind::External(_), Some(body)) = (&step.kind, step.bodies.first_mut()) {
            *body = settle(body);
        }
        b.step(step, operands)
    });
    settle(&f)
}

fn settle(f: &Arc<Function>) -> Arc<Function> {
    let has = |wanted: Op| has_op(f, |op| op == wanted);
    let f = if has(Op::SpreadRate) { Limits::at_spectra().take(f, &|_| false) } else { f.clone() };
    let usual = bypass(&f, Op::is_marker);
    if !has(Op::Cusp) {
        return usual;
    }
    let cusps = bypass(&f, |op| matches!(op, Op::Gap | Op::Limit));
    let exact = bypass(&Limits::at_gaps(false).take(&cusps, &|_| true), Op::is_marker);
    let work = |f: &Arc<Function>| arbelos_ir::simplify(f).cost().work;
    if work(&exact) <= MAX_GROWTH * work(&usual) + MAX_ADDED_WORK { exact } else { usual }
}
