//! A quadratic program as a step of a compiled function.

use std::sync::Arc;

use arbelos_array::{Array, Dtype, Spec, trace};
use arbelos_ir::Result;
use arbelos_solve::nlp::{Problem, TracedRequest, TracedSolution};

use super::Quadratic;
use super::degree::degree;

impl Quadratic {
    /// Records the solve for the least `objective` of a vector like `start`, with `constraints`
    /// within `bounds`, which are asked for once those have been traced. They come with the
    /// multipliers of an earlier solution, if there is one. A failed solve is an error of the run.
    pub fn record(
        &self,
        start: &Array,
        objective: impl FnOnce(Array) -> Result<Array>,
        constraints: impl FnOnce(Array) -> Result<Array>,
        bounds: impl FnOnce() -> Result<([Array; 2], Option<Array>)>,
    ) -> Result<TracedSolution> {
        let x = [Spec::new(&[start.size()], Dtype::F64)];
        let f = trace(&x, |mut x| Ok(vec![objective(x.remove(0))?]))?;
        let g = trace(&x, |mut x| Ok(vec![constraints(x.remove(0))?]))?;
        let solver = Quadratic { is_proven: degree(&f) <= 2 && degree(&g) <= 1, ..self.clone() };
        let (problem, params) = Problem::new(
            start.size(),
            &[],
            |x| Ok(f.call(&x)?.remove(0)),
            |x| Ok(g.call(&x)?.remove(0)),
        )?;
        let ((constraint_bounds, lam), zero) = (bounds()?, Array::float(0.0)?);
        let request = TracedRequest {
            start: start.clone(),
            params,
            bounds: [Array::float(f64::NEG_INFINITY)?, Array::float(f64::INFINITY)?],
            constraint_bounds,
            multipliers: lam.map(|lam| [lam, zero]),
        };
        problem.record(Arc::new(solver), request, true)
    }
}
