//! A fit as a step of a program.

use std::sync::Arc;

use arbelos_array::tensor::{Tensor, tensors, trace, wrap};
use arbelos_array::{Dtype, SolverRule, Spec, TracedArray, carry, solver, with_tangents};
use arbelos_ir::archive::shared;
use arbelos_ir::{Buffer, Element, Poll, Result, entry, fail};
use serde::{Deserialize, Serialize};

use super::{LeastSquares, Tolerances};
use crate::algebra::{call, flat, real};
use crate::nlp::Optimality;
use crate::program::{buffer, numbers};

/// A [`Fit`] whose arrays are traced.
#[expect(missing_docs, reason = "the fields are those of a fit")]
pub struct TracedFit {
    pub x: TracedArray,
    pub residuals: TracedArray,
    pub cost: TracedArray,
    pub success: TracedArray,
    pub status: TracedArray,
    pub iterations: TracedArray,
}

carry! {
    /// The results of the step. `lam_x` are the multipliers of the bounds.
    struct End { x, lam_x, success, status, iterations }
}

fn cost(residuals: &Tensor) -> Tensor {
    0.5 * residuals.square().sum()
}

/// Its arguments are the start, the two bounds and the parameters.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fitting {
    #[serde(with = "shared")]
    model: Arc<LeastSquares>,
    tolerances: Tolerances,
    must_succeed: bool,
}

entry!("least_squares", Fitting as dyn SolverRule);

impl SolverRule for Fitting {
    fn run(&self, args: Vec<Buffer>, poll: Poll) -> Result<Vec<Buffer<'static>>> {
        let [start, lower, upper] = [0, 1, 2].map(|k| numbers(&args[k]));
        let fit = self.model.fit(self.tolerances, [&start, &lower, &upper], &args[3..], poll)?;
        if self.must_succeed && !fit.stop.is_success() {
            let cost = fit.history.last().map_or(f64::NAN, |last| last.cost);
            fail!(Solver, "the fit failed at the cost {cost:?}: {}", fit.stop.message());
        }
        let is_held = |k: usize| fit.x[k] == lower[k] || fit.x[k] == upper[k];
        let lam_x =
            (0..start.len()).map(|k| if is_held(k) { -fit.gradient[k] } else { 0.0 }).collect();
        let scalar = |element, bits: u64| Buffer::collect(element, [bits].into_iter());
        Ok(vec![
            buffer(fit.x),
            buffer(lam_x),
            scalar(Element::Bool, fit.stop.is_success().into()),
            scalar(Element::I64, fit.stop as i64 as u64),
            scalar(Element::I64, fit.history.len() as u64 - 1),
        ])
    }

    fn tangents(
        self: Arc<Self>,
        args: &[Tensor],
        results: &[Tensor],
        tangents: &[Option<Tensor>],
    ) -> Result<Vec<Tensor>> {
        let (f, End { x, lam_x, success, status, .. }) = (&self.model.function, wrap(Ok(results)));
        let optimality = Optimality {
            objective: trace(f.inputs(), |args| Ok(cost(&f.apply(args))))?,
            constraints: trace(f.inputs(), |_| Ok(Tensor::zeros(&[0])))?,
        };
        let (lam_x, nothing) =
            (Optimality::require_success(&lam_x, &success, &status), Tensor::zeros(&[0]));
        let data = [&args[1..3], &[nothing.clone(), nothing.clone()], &args[3..]].concat();
        let tangents = [&tangents[1..3], &[None, None], &tangents[3..]].concat();
        let [dx, _, dlam_x] = optimality.tangents([&x, &nothing, &lam_x], &data, &tangents)?;
        Ok(vec![dx, dlam_x])
    }
}

impl LeastSquares {
    /// Records a fit from `start`, between `bounds`. If it `must_succeed`, any other end is an error
    /// of the run.
    pub fn record(
        self: &Arc<Self>,
        tolerances: Tolerances,
        [start, lower, upper]: [&TracedArray; 3],
        params: &[TracedArray],
        must_succeed: bool,
    ) -> Result<TracedFit> {
        let (n, rule) = (
            self.pattern.shape()[1],
            Arc::new(Fitting { model: self.clone(), tolerances, must_succeed }),
        );
        let [truth, whole] = [Dtype::Bool, Dtype::I64].map(|dtype| Spec::new(&[], dtype));
        let outputs = [real(&[n]), real(&[n]), truth, whole.clone(), whole];
        let body = |args: &[Tensor]| {
            solver(format!("least_squares {tolerances:?}"), args, &outputs, rule.clone())
        };
        let vectors = [start, lower, upper].map(|array| flat(&array.into()).broadcast_to(&[n]));
        let params = tensors(params);
        let args = [&vectors[..], &params].concat();
        let end: End = wrap(with_tangents("least_squares", &args, body, rule.clone()));
        let residuals = call(&self.function, &[&end.x], &params);
        Ok(TracedFit {
            x: end.x.into_array()?,
            cost: cost(&residuals).into_array()?,
            residuals: residuals.into_array()?,
            success: end.success.into_array()?,
            status: end.status.into_array()?,
            iterations: end.iterations.into_array()?,
        })
    }
}
