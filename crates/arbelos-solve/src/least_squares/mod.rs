//! Nonlinear least squares within bounds: minimise `½ ‖r(x)‖²`.

mod heavy;
mod model;
mod passes;
mod probes;
mod step;
mod trust_region;

use std::sync::Arc;

use arbelos_array::tensor::{Tensor, jac, trace};
use arbelos_array::{Pattern, Sparse, Traced, TracedArray, close, specs};
use arbelos_ir::{Result, entry, fail};
use serde::{Deserialize, Serialize};
pub(crate) use step::Fitting;
pub use step::TracedFit;

use crate::algebra::{call, flat, real, sparse_jac};
use crate::program::ModelFunction;

/// With up to this many variables, the Jacobian is taken to be dense.
const FEW_VARIABLES: usize = 16;

/// When a fit stops. The defaults go on until rounding error.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tolerances {
    /// On the relative fall of the cost in one step.
    pub ftol: f64,
    /// On the relative change of each variable in one step.
    pub xtol: f64,
    /// On the largest slope of the cost, among the variables that are free to follow it.
    pub gtol: f64,
    /// The most evaluations of the residuals.
    pub max_evaluations: usize,
}

impl Default for Tolerances {
    fn default() -> Self {
        Tolerances { ftol: 1e-20, xtol: 1e-12, gtol: 0.0, max_evaluations: 20_000 }
    }
}

/// Why a fit stopped. The numbers are SciPy's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The residuals or their Jacobian are not finite.
    NotFinite = -1,
    /// The evaluations ran out.
    Exhausted = 0,
    /// `gtol` is met.
    Gradient = 1,
    /// `ftol` is met.
    Cost = 2,
    /// `xtol` is met.
    Step = 3,
    /// No step lowers the cost, though the point is no minimum or lies on a plateau. SciPy has no number for this.
    Stalled = -2,
}

impl Stop {
    /// Whether a minimum was found.
    pub fn is_success(self) -> bool {
        self as i32 > 0
    }

    /// The meaning, in plain words.
    pub fn message(self) -> &'static str {
        match self {
            Stop::Stalled => {
                "the fit has stalled far from a minimum: the residuals are too rough or too flat here. Set bounds, or start elsewhere"
            }
            Stop::NotFinite => "the residuals or their Jacobian are not finite",
            Stop::Exhausted => "the maximum number of function evaluations was reached",
            Stop::Gradient => "the gradient is within gtol",
            Stop::Cost => "the cost changes by less than ftol",
            Stop::Step => "the variables change by less than xtol",
        }
    }
}

/// The state of a fit after an iteration.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// Half the sum of squares.
    pub cost: f64,
    /// The largest slope of the cost, among the variables that are free to follow it.
    pub optimality: f64,
    /// The length of the step that led here.
    pub step: f64,
    /// The evaluations of the residuals so far.
    pub evaluations: usize,
}

/// The end of a fit, successful or not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit {
    /// The variables.
    pub x: Vec<f64>,
    /// The residuals there.
    pub residuals: Vec<f64>,
    /// The entries of their Jacobian.
    pub jacobian: Vec<f64>,
    /// The gradient of the cost.
    pub gradient: Vec<f64>,
    /// Why it stopped.
    pub stop: Stop,
    /// The evaluations of the residuals.
    pub evaluations: usize,
    /// The start, and each iteration after it.
    pub history: Vec<Progress>,
}

/// Residuals with their Jacobian.
#[derive(Serialize, Deserialize)]
pub struct LeastSquares {
    function: Traced,
    residuals: ModelFunction,
    jacobian: ModelFunction,
    pattern: Arc<Pattern>,
}

impl LeastSquares {
    /// Traces the residuals of a vector of `variables`. What they capture are the parameters, which
    /// come back.
    pub fn new(
        variables: usize,
        residuals: impl FnOnce(TracedArray) -> Result<TracedArray>,
    ) -> Result<(Arc<LeastSquares>, Vec<TracedArray>)> {
        let x = [real(&[variables])];
        let open = trace(&x, |x| Ok(flat(&x[0].then(|x| residuals(x.clone())))))?;
        let m = open.outputs()[0].size();
        if variables * m == 0 {
            fail!(Value, "a fit needs variables and residuals, but has {variables} and {m}");
        }
        let (mut closed, captured) = close(&[&open.with_switches_lifted()?])?;
        let (function, params) = (closed.remove(0), specs(&captured));
        let residuals = ModelFunction::trace(&x, &params, |[x], p| Ok(call(&function, &[&x], p)))?;
        let (jacobian, pattern) = ModelFunction::of_matrix(&x, &params, |[x], p| {
            let f = |x: &Tensor| call(&function, &[x], p);
            match variables <= FEW_VARIABLES {
                true => {
                    Ok(Sparse { pattern: Pattern::full([m, variables]).into(), values: jac(f)(&x) })
                }
                false => sparse_jac(&x, None, f),
            }
        })?;
        Ok((Arc::new(LeastSquares { function, residuals, jacobian, pattern }), captured))
    }

    /// The pattern of the Jacobian.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// Whether the Jacobian is factorised with all its entries.
    pub fn is_dense(&self) -> bool {
        let [m, n] = self.pattern.shape();
        (n <= 64 && m * n <= 1 << 20) || self.pattern.columns().len() > m * n / 4
    }
}

entry!("residuals", LeastSquares as LeastSquares, |own| {
    let ([m, n], entries) = (own.pattern.shape(), own.pattern.columns().len());
    own.residuals.has_lengths(&[n], m) && own.jacobian.has_lengths(&[n], entries)
});
