//! Roots by Newton's method, as a traced loop, differentiated by the implicit function theorem.
//!
//! `attempts` tries one strategy after another, `search` chooses each step, and `verdict` decides
//! whether a point is a root.

mod attempts;
mod search;
mod verdict;

use std::sync::Arc;

use arbelos_array::{SolverRule, Traced, TracedArray, close, trace, with_tangents};
use arbelos_ir::{Result, entry, fail};
use serde::{Deserialize, Serialize};

use crate::algebra::{along, call, flat, formula, real, shaped, zeros};
use crate::linear::{Kind, solve_linearised};

/// The residuals as a function of the unknowns alone.
type Residual<'f> = &'f dyn Fn(&TracedArray) -> Result<TracedArray>;

/// When Newton's method stops.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Newton {
    /// A residual that is good enough. Whatever it is, the method also stops at rounding error.
    pub tolerance: f64,
    /// Needing more iterations, in all attempts together, is a failure.
    pub max_iterations: usize,
}

impl Default for Newton {
    fn default() -> Self {
        Newton { tolerance: 0.0, max_iterations: 1000 }
    }
}

/// The `x` near `start`, and of its shape, at which `f` is zero.
pub fn root(
    start: &TracedArray,
    newton: Newton,
    f: impl FnOnce(TracedArray) -> Result<TracedArray>,
) -> Result<TracedArray> {
    if !(0.0..f64::INFINITY).contains(&newton.tolerance) {
        fail!(Value, "the tolerance must be finite and not negative, but is {}", newton.tolerance);
    }
    let n = start.size();
    let f = trace(&[real(&[n])], |x| match f(shaped(&x[0], start.shape())?)? {
        residual if residual.size() == n => Ok(vec![flat(&residual)?]),
        residual => fail!(Signature, "there are {n} unknowns, but {} residuals", residual.size()),
    })?;
    if n == 0 {
        return zeros(start.shape());
    }
    let (closed, params) = close(&[&f.with_switches_lifted()?])?;
    let body = |args: &[TracedArray]| {
        Ok(vec![newton.find(&|x| call(&closed[0], &[x], &args[1..]), &args[0])?])
    };
    let rule = Arc::new(Root { residual: closed[0].clone() });
    let x = with_tangents("root", &[vec![flat(start)?], params].concat(), body, rule)?;
    shaped(&x[0], start.shape())
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Root {
    residual: Traced,
}

entry!("root", Root as dyn SolverRule);

impl SolverRule for Root {
    fn tangents(
        self: Arc<Self>,
        args: &[TracedArray],
        x: &[TracedArray],
        tangents: &[Option<TracedArray>],
    ) -> Result<Vec<TracedArray>> {
        let (f, x, params) = (&self.residual, &x[0], &args[1..]);
        if tangents[1..].iter().all(Option::is_none) {
            return Ok(vec![zeros(x.shape())?]);
        }
        let push =
            along(params, &tangents[1..], |params| formula([&call(f, &[x], params)?], |[r]| -r))?;
        Ok(vec![solve_linearised(x, |x| call(f, &[&x], params), Kind::Regular, &push)?])
    }
}
