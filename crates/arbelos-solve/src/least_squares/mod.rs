//! Nonlinear least squares within bounds: the least `½ ‖r(x)‖²`.

mod model;
mod trust_region;

use std::sync::Arc;

use arbelos_array::{
    Array, Dtype, Pattern, Spec, Traced, close, jacobian, solver, sparse_jacobian, specs, trace,
    with_tangents,
};
use arbelos_ir::{Buffer, Element, Result, fail};

use crate::algebra::{call, dot, flat, formula, real, zeros};
use crate::nlp::Optimality;
use crate::program::{Program, buffer, numbers};

/// With up to this many variables, the Jacobian is taken to be dense.
const FEW_VARIABLES: usize = 16;

/// When a fit stops. The defaults go on until rounding error.
#[derive(Clone, Copy, Debug)]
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
}

impl Stop {
    /// Whether a minimum was found.
    pub fn is_success(self) -> bool {
        self as i32 > 0
    }

    /// The meaning, in plain words.
    pub fn message(self) -> &'static str {
        match self {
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

/// A [`Fit`] whose arrays are traced.
#[expect(missing_docs, reason = "the fields are those of a fit")]
pub struct TracedFit {
    pub x: Array,
    pub residuals: Array,
    pub cost: Array,
    pub success: Array,
    pub status: Array,
    pub iterations: Array,
}

/// Residuals with their Jacobian.
pub struct LeastSquares {
    function: Traced,
    residuals: Program,
    jacobian: Program,
    pattern: Arc<Pattern>,
}

impl LeastSquares {
    /// Traces the residuals of a vector of `variables`. What they capture are the parameters, which
    /// come back.
    pub fn new(
        variables: usize,
        residuals: impl FnOnce(Array) -> Result<Array>,
    ) -> Result<(Arc<LeastSquares>, Vec<Array>)> {
        let x = [real(&[variables])];
        let open = trace(&x, |mut x| Ok(vec![flat(&residuals(x.remove(0))?)?]))?;
        let m = open.outputs()[0].size();
        if variables * m == 0 {
            fail!(Value, "a fit needs variables and residuals, but has {variables} and {m}");
        }
        let (mut closed, captured) = close(&[&open])?;
        let (function, params, mut pattern) = (closed.remove(0), specs(&captured), None);
        let residuals =
            Program::trace(&x, &params, |x, params| Ok(vec![call(&function, &[&x[0]], params)?]))?;
        let jacobian = Program::trace(&x, &params, |x, params| {
            let body = |x: Array| call(&function, &[&x], params);
            if variables <= FEW_VARIABLES {
                return Ok(vec![jacobian(&x[0], false, body)?]);
            }
            let matrix = sparse_jacobian(&x[0], body)?;
            pattern = Some(matrix.pattern);
            Ok(vec![matrix.values])
        })?;
        let all =
            (0..m as u32).flat_map(|row| (0..variables as u32).map(move |column| (row, column)));
        let pattern = pattern.unwrap_or_else(|| Arc::new(Pattern::new([m, variables], all)));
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

    /// Records a fit from `start`, between `bounds`. If it `must_succeed`, any other end is an error
    /// of the run.
    pub fn record(
        self: &Arc<Self>,
        tolerances: Tolerances,
        [start, lower, upper]: [&Array; 3],
        params: &[Array],
        must_succeed: bool,
    ) -> Result<TracedFit> {
        let (n, own) = (self.pattern.shape()[1], self.clone());
        let cost = |residuals: &Array| formula([&dot(residuals, residuals)?], |[sum]| 0.5 * sum);
        let optimality = Optimality {
            objective: trace(self.function.inputs(), |args| {
                Ok(vec![cost(&self.function.call(&args)?[0])?])
            })?,
            constraints: trace(self.function.inputs(), |_| Ok(vec![zeros(&[0])?]))?,
        };
        let [truth, whole] = [Dtype::Bool, Dtype::I64].map(|dtype| Spec::new(&[], dtype));
        let outputs = [real(&[n]), real(&[n]), truth, whole.clone(), whole];
        let body = |args: &[Array]| {
            solver(format!("least_squares {tolerances:?}"), args, &outputs, move |args, poll| {
                let [start, lower, upper] = [0, 1, 2].map(|k| numbers(&args[k]));
                let fit = own.fit(tolerances, [&start, &lower, &upper], &args[3..], poll)?;
                if must_succeed && !fit.stop.is_success() {
                    let cost = fit.history.last().map_or(f64::NAN, |last| last.cost);
                    fail!(Solver, "the fit failed at the cost {cost:?}: {}", fit.stop.message());
                }
                let is_held = |k: usize| fit.x[k] == lower[k] || fit.x[k] == upper[k];
                let lam_x =
                    (0..n).map(|k| if is_held(k) { -fit.gradient[k] } else { 0.0 }).collect();
                let scalar = |element, bits: u64| Buffer::collect(element, [bits].into_iter());
                Ok(vec![
                    buffer(fit.x),
                    buffer(lam_x),
                    scalar(Element::Bool, fit.stop.is_success().into()),
                    scalar(Element::I64, fit.stop as i64 as u64),
                    scalar(Element::I64, fit.history.len() as u64 - 1),
                ])
            })
        };
        let rule = move |args: &[Array], end: &[Array], tangents: &[Option<Array>]| {
            let (lam_x, nothing) =
                (Optimality::require_success(&end[1], &end[2], &end[3])?, zeros(&[0])?);
            let data = [&args[1..3], &[nothing.clone(), nothing.clone()], &args[3..]].concat();
            let tangents = [&tangents[1..3], &[None, None], &tangents[3..]].concat();
            let mut found = optimality.tangents([&end[0], &nothing, &lam_x], &data, &tangents)?;
            found.remove(1);
            Ok(found)
        };
        let vectors = [start, lower, upper].map(|array| flat(array)?.broadcast_to(&[n]));
        let args: Vec<Array> =
            vectors.into_iter().chain(params.iter().cloned().map(Ok)).collect::<Result<_>>()?;
        let end = with_tangents("least_squares", &args, body, rule)?;
        let [x, _, success, status, iterations] = std::array::from_fn(|k| end[k].clone());
        let residuals = call(&self.function, &[&x], params)?;
        Ok(TracedFit { cost: cost(&residuals)?, x, residuals, success, status, iterations })
    }
}
