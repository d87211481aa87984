//! Least-squares fits over flat vectors. Trees and results are left to Python.

use std::sync::Arc;

use arbelos_array::TracedArray;
use arbelos_solve::least_squares::{self, Tolerances};
use pyo3::prelude::*;

use crate::Object;
use crate::errors::Outcome;
use crate::ndarray::{Vector, from_pattern, vector};
use crate::nlp::evaluated;
use crate::operand::Operand;
use crate::signals::detached;
use crate::traced::Tracer;
use crate::transforms::{members, one};

/// `ftol`, `xtol`, `gtol` and the most evaluations, each if it is given.
type Options = (Option<f64>, Option<f64>, Option<f64>, Option<usize>);

/// `x`, the residuals, the Jacobian's entries and the gradient; the status and its message; the
/// evaluations; and the cost, the optimality, the step and the evaluations of each iteration.
type End<'py> = ([Object<'py>; 4], (i32, &'static str), usize, Vec<(f64, f64, f64, usize)>);

fn tolerances((ftol, xtol, gtol, max_evaluations): Options) -> Tolerances {
    let mut all = Tolerances::default();
    (all.ftol, all.xtol, all.gtol) =
        (ftol.unwrap_or(all.ftol), xtol.unwrap_or(all.xtol), gtol.unwrap_or(all.gtol));
    all.max_evaluations = max_evaluations.unwrap_or(all.max_evaluations);
    all
}

#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct LeastSquares {
    inner: Arc<least_squares::LeastSquares>,
    captured: Vec<TracedArray>,
}

#[pymethods]
impl LeastSquares {
    #[new]
    fn new(variables: usize, residuals: &Object) -> Outcome<LeastSquares> {
        let (inner, captured) =
            least_squares::LeastSquares::new(variables, |x| one(residuals, vec![x]))?;
        Ok(LeastSquares { inner, captured })
    }

    /// Where each row of the Jacobian starts and its entries' columns, and whether it counts as dense.
    fn pattern<'py>(&self, py: Python<'py>) -> ([Object<'py>; 2], bool) {
        (from_pattern(py, self.inner.pattern()), self.inner.is_dense())
    }

    /// `vectors` are the start and the two bounds.
    fn fit<'py>(
        &self,
        py: Python<'py>,
        options: Options,
        vectors: [Vector; 3],
    ) -> Outcome<End<'py>> {
        let params = evaluated(&self.captured)?;
        let vectors = vectors.each_ref().map(|vector| &vector.0[..]);
        let fit = detached(py, |poll| self.inner.fit(tolerances(options), vectors, &params, poll))?;
        let history =
            fit.history.iter().map(|now| (now.cost, now.optimality, now.step, now.evaluations));
        let vectors =
            [fit.x, fit.residuals, fit.jacobian, fit.gradient].map(|numbers| vector(py, numbers));
        let stop = (fit.stop as i32, fit.stop.message());
        Ok((vectors, stop, fit.evaluations, history.collect()))
    }

    /// As `fit`, in the open trace. Returns `x`, the residuals, the cost, the success, the status and
    /// the iterations.
    fn record(&self, options: Options, vectors: [Operand; 3]) -> Outcome<Vec<Tracer>> {
        let vectors = vectors.each_ref().map(|vector| &vector.0);
        members(&self.inner.record(tolerances(options), vectors, &self.captured, false)?)
    }
}
