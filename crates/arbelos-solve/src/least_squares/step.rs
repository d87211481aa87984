//! A fit as a step of a program.

use std::sync::Arc;

use arbelos_array::{Dtype, SolverRule, Spec, TracedArray, solver, trace, with_tangents};
use arbelos_ir::archive::shared;
use arbelos_ir::{Buffer, Element, Poll, Result, entry, fail};
use serde::{Deserialize, Serialize};

use super::{LeastSquares, Tolerances};
use crate::algebra::{call, dot, flat, formula, real, zeros};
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

fn cost(residuals: &TracedArray) -> Result<TracedArray> {
    formula([&dot(residuals, residuals)?], |[sum]| 0.5 * sum)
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
        args: &[TracedArray],
        end: &[TracedArray],
        tangents: &[Option<TracedArray>],
    ) -> Result<Vec<TracedArray>> {
        let f = &self.model.function;
        let optimality = Optimality {
            objective: trace(f.inputs(), |args| Ok(vec![cost(&f.call(&args)?[0])?]))?,
            constraints: trace(f.inputs(), |_| Ok(vec![zeros(&[0])?]))?,
        };
        let (lam_x, nothing) =
            (Optimality::require_success(&end[1], &end[2], &end[3])?, zeros(&[0])?);
        let data = [&args[1..3], &[nothing.clone(), nothing.clone()], &args[3..]].concat();
        let tangents = [&tangents[1..3], &[None, None], &tangents[3..]].concat();
        let mut found = optimality.tangents([&end[0], &nothing, &lam_x], &data, &tangents)?;
        found.remove(1);
        Ok(found)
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
        let (n, solver_rule) = (
            self.pattern.shape()[1],
            Arc::new(Fitting { model: self.clone(), tolerances, must_succeed }),
        );
        let [truth, whole] = [Dtype::Bool, Dtype::I64].map(|dtype| Spec::new(&[], dtype));
        let outputs = [real(&[n]), real(&[n]), truth, whole.clone(), whole];
        let body = |args: &[TracedArray]| {
            solver(format!("least_squares {tolerances:?}"), args, &outputs, solver_rule.clone())
        };
        let vectors = [start, lower, upper].map(|array| flat(array)?.broadcast_to(&[n]));
        let args: Vec<TracedArray> =
            vectors.into_iter().chain(params.iter().cloned().map(Ok)).collect::<Result<_>>()?;
        let end = with_tangents("least_squares", &args, body, solver_rule.clone())?;
        let [x, _, success, status, iterations] = std::array::from_fn(|k| end[k].clone());
        let residuals = call(&self.function, &[&x], params)?;
        Ok(TracedFit { cost: cost(&residuals)?, x, residuals, success, status, iterations })
    }
}
