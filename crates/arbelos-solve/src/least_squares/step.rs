//! A fit as a step of a program.

use std::sync::Arc;

use arbelos_array::tensor::{Tensor, tensors, trace, wrap};
use arbelos_array::{SolverRule, TracedArray, Variation, carry, solver, with_tangents};
use arbelos_ir::archive::shared;
use arbelos_ir::{Buffer, Poll, Result, entry, fail};
use serde::{Deserialize, Serialize};

use super::{LeastSquares, Tolerances};
use crate::algebra::{call, flat};
use crate::nlp::{Optimality, end_buffers, end_specs};
use crate::program::numbers;

carry! {
    /// A [`Fit`](super::Fit) whose arrays are traced.
    #[expect(missing_docs, reason = "the fields are those of a fit")]
    pub struct TracedFit { x, residuals, cost, success, status, iterations }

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
        let (stop, iterations) = (fit.stop, fit.history.len() - 1);
        Ok(end_buffers([fit.x, lam_x], stop.is_success(), stop as i32, iterations))
    }

    fn tangents(self: Arc<Self>, at: Variation) -> Result<Vec<Tensor>> {
        let Variation { args, results, tangents } = at;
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
        let rule = Arc::new(Fitting { model: self.clone(), tolerances, must_succeed });
        let n = self.pattern.shape()[1];
        let outputs = end_specs([n, n]);
        let body = |args: &[Tensor]| {
            solver(format!("least_squares {tolerances:?}"), args, &outputs, rule.clone())
        };
        let vectors = [start, lower, upper].map(|array| flat(&array.into()).broadcast_to(&[n]));
        let params = tensors(params);
        let args = [&vectors[..], &params].concat();
        let found = with_tangents("least_squares", &args, body, rule.clone())?;
        let End { x, success, status, iterations, .. } = wrap(Ok(found));
        let residuals = call(&self.function, &[&x], &params);
        Ok(TracedFit { x, cost: cost(&residuals), residuals, success, status, iterations })
    }
}
