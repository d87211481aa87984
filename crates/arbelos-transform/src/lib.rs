//! Transforms from IR to IR: derivatives, fusion, and the reshaping of maps for parallel runs.
//!
//! ```
//! use arbelos_ir::{Builder, Element, Type, Value, interpret};
//! use arbelos_transform::pull_back;
//!
//! let b = Builder::new();
//! let x = b.val(b.param(Type::scalar(Element::F64)));
//! let cube = b.finish(&[(x * x * x).id]);
//!
//! let b = Builder::new();
//! let args = b.params(cube.params());
//! let one = b.number(Element::F64, 1.0);
//! let (_, gradient) = pull_back(&b, &cube, &args, &[true], &[Some(one)])?;
//! let slope = interpret(&b.finish(&gradient), vec![Value::from(2.0)], &|| Ok(()))?;
//! assert_eq!(slope[0].bits(), 12f64.to_bits());
//! # Ok::<(), arbelos_ir::Error>(())
//! ```
#![forbid(unsafe_code)]

mod affine;
mod calls;
mod derivative;
mod footprint;
mod fuse;
mod lanes;
mod nests;
mod patches;
mod products;
mod reductions;
mod rewrite;
mod roll;
mod sums;
mod switches;
mod vectorise;

use std::sync::Arc;

use arbelos_ir::{Function, Goal, Step, StepKind, simplify_for};

pub use calls::batch;
pub use derivative::{
    DenseJacobian, LocalDerivatives, LocalHessian, Pattern, jacobian, pull_back, push_forward,
    sparse_hessian, sparse_jacobian, without_markers,
};
pub use footprint::{Block, Footprint};
pub use products::{Rounding, Strided, tiled_product};
pub use roll::{is_blank, roll};
pub use switches::{Held, Lifted, Motion, hold_switches, lift_switches};
pub use vectorise::vectorise;

/// Inlines, fuses and simplifies, keeping every derivative rule.
pub fn optimise(f: &Arc<Function>) -> Arc<Function> {
    optimise_for(f, Goal::Speed)
}

fn optimise_for(f: &Arc<Function>, goal: Goal) -> Arc<Function> {
    let f = simplify_for(f, goal);
    if rewrite::has_step(&f, |step| matches!(step.kind, StepKind::Map(_))) {
        simplify_for(&fuse::fuse(&f), goal)
    } else {
        f
    }
}

/// The program that every back end runs. Its sums have their final order, so back ends agree to
/// the bit without knowing of each other. It can no longer be differentiated.
pub fn prepare(f: &Arc<Function>) -> Arc<Function> {
    prepare_for(f, Goal::Speed)
}

/// As [`prepare`], for a goal.
pub fn prepare_for(f: &Arc<Function>, goal: Goal) -> Arc<Function> {
    let code = |step: &Step| match &step.kind {
        StepKind::External(external) if step.is_opaque() => external.kernel_form(),
        StepKind::External(_) => Some(step.bodies[0].clone()),
        _ => None,
    };
    let mut f = batch(&without_markers(f));
    if f.cost().has_opaque {
        f = lanes::with_lane_forms(&f);
    }
    if rewrite::has_step(&f, |step| code(step).is_some()) {
        f = rewrite::steps(&f, |b, step, operands| match code(&step) {
            Some(body) => b.step(Step::new(StepKind::Call, body), operands),
            None => b.step(step, operands),
        });
    }
    f = optimise_for(&f, goal);
    if rewrite::has_step(&f, |step| matches!(step.kind, StepKind::Map(_))) {
        if let Some(dissolved) = patches::dissolve(&f) {
            f = optimise_for(&dissolved, goal);
        }
        f = rewrite::steps(&f, |b, step, operands| {
            let (step, operands) = nests::flatten(b, step, operands);
            sums::separate(b, step, &operands)
        });
        f = rewrite::steps(&f, nests::merge);
    }
    f
}
