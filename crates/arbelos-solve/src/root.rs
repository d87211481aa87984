//! Roots by Newton's method, as a traced loop, differentiated by the implicit function theorem.
//!
//! `attempts` tries one strategy after another, `search` chooses each step, and `verdict` decides
//! whether a point is a root.

mod attempts;
mod search;
mod verdict;

use std::sync::Arc;

use arbelos_array::tensor::{Tensor, tensors, trace, wrap};
use arbelos_array::{SolverRule, Traced, Variation, close, with_tangents};
use arbelos_ir::{Result, entry, fail};
use serde::{Deserialize, Serialize};

use crate::algebra::{along, call, flat, real};
use crate::linear::{Kind, Linearised};

/// The residuals as a function of the unknowns alone.
type Residual<'f> = &'f dyn Fn(&Tensor) -> Tensor;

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
pub fn root(newton: Newton, start: &Tensor, f: impl FnOnce(&Tensor) -> Tensor) -> Result<Tensor> {
    if !(0.0..f64::INFINITY).contains(&newton.tolerance) {
        fail!(Value, "the tolerance must be finite and not negative, but is {}", newton.tolerance);
    }
    let (n, shape) = (start.size()?, start.shape()?);
    let f = trace(&[real(&[n])], |x| {
        let residual = f(&x[0].with_shape(shape));
        match residual.size()? {
            m if m == n => Ok(flat(&residual)),
            m => fail!(Signature, "there are {n} unknowns, but {m} residuals"),
        }
    })?;
    if n == 0 {
        return Ok(Tensor::zeros(shape));
    }
    // The step's arguments are the start, and then the parameters: all that `f` has captured.
    let (closed, params) = close(&[&f.with_switches_lifted()?])?;
    let (f, args) = (&closed[0], [vec![flat(start)], tensors(&params)].concat());
    let find = |args: &[Tensor]| {
        let (start, params) = (&args[0], &args[1..]);
        Ok(vec![newton.find(&|x| call(f, &[x], params), start)])
    };
    let rule = Arc::new(Root { residual: f.clone() });
    let x: Tensor = wrap(Ok(with_tangents("root", &args, find, rule)?));
    Ok(x.with_shape(shape))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Root {
    residual: Traced,
}

entry!("root", Root as dyn SolverRule);

impl SolverRule for Root {
    /// `f(x, p)` stays zero, so `∂f/∂x dx = -∂f/∂p dp`. The start has no effect.
    fn tangents(self: Arc<Self>, at: Variation) -> Result<Vec<Tensor>> {
        let (x, p, dp) = (&at.results[0], &at.args[1..], &at.tangents[1..]);
        if dp.iter().all(Option::is_none) {
            return Ok(vec![Tensor::zeros(x.shape()?)]);
        }
        let f = |x: &Tensor, p: &[Tensor]| call(&self.residual, &[x], p);
        let push = along(p, dp, |p| -f(x, p));
        Ok(vec![Linearised::new(x, |x| f(x, p)).solve(Kind::Regular, &push)])
    }
}
