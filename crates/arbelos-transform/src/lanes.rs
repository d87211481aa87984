//! Keeping the lanes of a map whose body holds routines, such as a `vmap` of `solve`.

use std::sync::Arc;

use arbelos_ir::{Function, Step, StepKind};

use crate::rewrite;

/// With fewer instances, some lanes of the widest vector would be idle.
const MIN_INSTANCES: f64 = 8.0;

/// A function with the same results, to the bit. A map gets the lane forms of its routines if that
/// leaves none of them in its body.
pub(crate) fn with_lane_forms(f: &Arc<Function>) -> Arc<Function> {
    let form = |step: &Step| match &step.kind {
        StepKind::External(external) => external.lane_form(),
        _ => None,
    };
    rewrite::steps(f, |b, step, operands| {
        let is_fit = matches!(step.kind, StepKind::Map(_))
            && step.bodies[0].cost().has_opaque
            && b.function().iterations(&step, operands) >= MIN_INSTANCES
            && !rewrite::has_step(&step.bodies[0], |own| own.is_opaque() && form(own).is_none());
        if !is_fit {
            return b.step(step, operands);
        }
        let body = rewrite::steps(&step.bodies[0], |b, step, operands| {
            b.step(form(&step).map_or(step, |body| Step::new(StepKind::Call, body)), operands)
        });
        b.step(Step::new(step.kind, body), operands)
    })
}
