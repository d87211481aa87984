//! A quadratic program as a step of a compiled function.

use std::sync::Arc;

use arbelos_array::{Dtype, Spec, TracedArray, trace};
use arbelos_ir::Result;
use arbelos_solve::degree;
use arbelos_solve::nlp::{Problem, Settings, TracedRequest, TracedSolution};

use super::Quadratic;

impl Quadratic {
    /// Records the solve that minimises the `objective` of a vector like `start`, with `constraints`
    /// within `bounds`, which are asked for once those have been traced. They come with the
    /// multipliers of an earlier solution, if there is one. A failed solve is an error of the run.
    pub fn record(
        &self,
        start: &TracedArray,
        objective: impl FnOnce(TracedArray) -> Result<TracedArray>,
        constraints: impl FnOnce(TracedArray) -> Result<TracedArray>,
        bounds: impl FnOnce() -> Result<([TracedArray; 2], Option<TracedArray>)>,
    ) -> Result<TracedSolution> {
        let x = [Spec::new(&[start.size()], Dtype::F64)];
        let f = trace(&x, |mut x| Ok(vec![objective(x.remove(0))?]))?;
        let g = trace(&x, |mut x| Ok(vec![constraints(x.remove(0))?]))?;
        let solver = Quadratic { is_proven: degree(&f) <= 2 && degree(&g) <= 1, ..self.clone() };
        let [f, g] = [f, g].map(|own| move |x: Vec<TracedArray>| Ok(own.call(&x)?.remove(0)));
        let (problem, params) = Problem::new(&Settings::default(), start.size(), &[], f, g)?;
        let ((constraint_bounds, lam), zero) = (bounds()?, TracedArray::float(0.0)?);
        let request = TracedRequest {
            start: start.clone(),
            params,
            bounds: [TracedArray::float(f64::NEG_INFINITY)?, TracedArray::float(f64::INFINITY)?],
            constraint_bounds,
            multipliers: lam.map(|lam| [lam, zero]),
        };
        problem.record(Arc::new(solver), request, true)
    }
}
