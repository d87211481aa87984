//! Roots by Newton's method, as a traced loop, differentiated by the implicit function theorem.

use std::sync::Arc;

use arbelos_array::{Array, Dtype, Recipe, Traced, Ufunc, close, trace, while_loop, with_tangents};
use arbelos_ir::{Fault, Result, entry, fail};
use serde::{Deserialize, Serialize};

use crate::algebra::{
    along, call, dot, flat, formula, largest, number, real, reduce, require, shaped, test, zeros,
};
use crate::linear::{Kind, Linearised, solve_linearised};

/// The line search gives up at this fraction of Newton's step.
const MIN_FRACTION: f64 = 1e-10;

/// When Newton's method stops.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Newton {
    /// A residual that is good enough. Whatever it is, the method also stops at rounding error.
    pub tolerance: f64,
    /// Needing more iterations is a failure.
    pub max_iterations: usize,
}

impl Default for Newton {
    fn default() -> Self {
        Newton { tolerance: 0.0, max_iterations: 200 }
    }
}

/// The `x` near `start`, and of its shape, at which `f` is zero.
pub fn root(
    start: &Array,
    newton: Newton,
    f: impl FnOnce(Array) -> Result<Array>,
) -> Result<Array> {
    if newton.tolerance.is_nan() || newton.tolerance < 0.0 {
        fail!(Value, "the tolerance must not be negative, but is {}", newton.tolerance);
    }
    let n = start.size();
    let f = trace(&[real(&[n])], |x| match f(shaped(&x[0], start.shape())?)? {
        residual if residual.size() == n => Ok(vec![flat(&residual)?]),
        residual => fail!(Signature, "there are {n} unknowns, but {} residuals", residual.size()),
    })?;
    if n == 0 {
        return zeros(start.shape());
    }
    let (closed, params) = close(&[&f])?;
    let body = |args: &[Array]| Ok(vec![newton.iterate(&closed[0], &args[0], &args[1..])?]);
    let rule = Arc::new(Root { residual: closed[0].clone() });
    let x = with_tangents("root", &[vec![flat(start)?], params].concat(), body, rule)?;
    shaped(&x[0], start.shape())
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Root {
    residual: Traced,
}

entry!("root", Root as dyn Recipe);

impl Recipe for Root {
    fn tangents(
        self: Arc<Self>,
        args: &[Array],
        x: &[Array],
        tangents: &[Option<Array>],
    ) -> Result<Vec<Array>> {
        let (f, x, params) = (&self.residual, &x[0], &args[1..]);
        if tangents[1..].iter().all(Option::is_none) {
            return Ok(vec![zeros(x.shape())?]);
        }
        let push =
            along(params, &tangents[1..], |params| formula([&call(f, &[x], params)?], |[r]| -r))?;
        Ok(vec![solve_linearised(x, |x| call(f, &[&x], params), Kind::Regular, &push)?])
    }
}

/// How far each residual lies beyond its rounding `noise`. Without this, the noise of a large
/// equation would hide the progress of a small one.
fn excess(residual: &Array, noise: &Array) -> Result<Array> {
    formula([residual, noise], |[r, noise]| (r.abs() - noise).max(0.0))
}

/// Halves `step` until the residual falls, or tries it once. Returns the point that was tried last,
/// its residual, and whether that is smaller.
fn search(
    f: &dyn Fn(&Array) -> Result<Array>,
    [x, step, residual, noise]: [&Array; 4],
    is_once: &Array,
) -> Result<[Array; 3]> {
    // Scaled, so that the squares neither overflow nor vanish.
    let scale = formula([&largest(residual)?], |[size]| {
        1.0 / size.max(size.threshold(f64::MIN_POSITIVE, 1e-37))
    })?;
    let merit = |residual: &Array| {
        let scaled = formula([&excess(residual, noise)?, &scale], |[r, scale]| r * scale)?;
        dot(&scaled, &scaled)
    };
    let (before, no) = (merit(residual)?, Array::full(&[], Dtype::Bool, 0.0)?);
    let goes_on = |state: Vec<Array>| {
        test([&state[2], &state[3], is_once], |[is_better, next, is_once]| {
            !is_better & next.gt(is_once.select(next.like(0.75), MIN_FRACTION))
        })
    };
    let attempt = |state: Vec<Array>| {
        let point = formula([x, step, &state[3]], |[x, step, fraction]| x - fraction * step)?;
        let residual = f(&point)?;
        let is_better =
            test([&merit(&residual)?, &before, &state[3]], |[after, before, fraction]| {
                after.lt((1.0 - 1e-4 * fraction) * before) | after.eq(0.0)
            })?;
        Ok(vec![point, residual, is_better, formula([&state[3]], |[fraction]| 0.5 * fraction)?])
    };
    let end = while_loop(&[x.clone(), residual.clone(), no, number(1.0)?], None, goes_on, attempt)?;
    Ok(std::array::from_fn(|k| end[k].clone()))
}

impl Newton {
    fn iterate(self, f: &Traced, start: &Array, params: &[Array]) -> Result<Array> {
        let f = |x: &Array| call(f, &[x], params);
        let first = f(start)?;
        let (first_size, all) = (largest(&first)?, |x: Array| reduce(Ufunc::LogicalAnd, &x));
        let iteration = |state: Vec<Array>| {
            let [x, residual, count] = [&state[0], &state[1], &state[2]];
            let slopes = Linearised::new(x, |x| f(&x))?;
            let step = slopes.solve(Kind::Trial, residual)?;
            let (size, reach) = (largest(residual)?, largest(x)?);
            let noise = slopes.spread(&formula([x, &reach], |[x, reach]| {
                x.epsilon() * (4.0 * x.abs() + x.threshold(1e-32, 1e-14) * reach)
            })?)?;
            let is_tiny = all(test([&step, x], |[step, x]| {
                step.abs().le(x.threshold(1e-10, 1e-5) * x.abs())
            })?)?;
            // Rounding may keep an ill-conditioned system, or a root at zero, from a tiny step.
            // Each equation must then be one that small moves of its own unknowns account for.
            let slack = slopes.spread(&formula([x], |[x]| {
                x.threshold(1e-6, 1e-3) * x.abs() + x.threshold(1e-13, 1e-6)
            })?)?;
            let is_slight = all(test([residual, &slack], |[r, slack]| r.abs().le(slack))?)?;
            let is_near = test(
                [&largest(&step)?, &reach, &is_slight, &is_tiny],
                |[step, reach, is_slight, is_tiny]| {
                    let limit = step.threshold(1e-6, 1e-3) * reach + step.threshold(1e-10, 1e-5);
                    is_tiny | (step.le(limit) & is_slight)
                },
            )?;
            let [point, found, is_better] = search(&f, [x, &step, residual, &noise], &is_near)?;
            let (x, residual) = (is_better.select(&point, x)?, is_better.select(&found, residual)?);
            let count = formula([count], |[count]| count + 1.0)?;
            let is_last = test([&count, &is_better], |[count, is_better]| {
                count.ge(self.max_iterations as f64) | !is_better
            })?;
            let is_noise = test([&largest(&excess(&residual, &noise)?)?], |[x]| x.eq(0.0))?;
            // Beside a pole the steps are tiny too, but there the residual falls slowly.
            let is_solved = test(
                [&largest(&residual)?, &size, &is_tiny, &is_near, &is_last, &is_noise],
                |[after, before, is_tiny, is_near, is_last, is_noise]| {
                    after.le(self.tolerance)
                        | (is_tiny & after.lt(0.01 * before))
                        | (is_near & (is_last | is_noise))
                },
            )?;
            Ok(vec![x, residual, count, is_solved, is_last])
        };
        let is_solved = test([&first_size], |[size]| size.le(self.tolerance))?;
        let is_last = Array::full(&[], Dtype::Bool, f64::from(u8::from(self.max_iterations == 0)))?;
        let goes_on = |state: Vec<Array>| {
            test([&state[3], &state[4]], |[is_solved, is_last]| !(is_solved | is_last))
        };
        let end = while_loop(
            &[start.clone(), first, number(0.0)?, is_solved, is_last],
            None,
            goes_on,
            iteration,
        )?;
        // At the very pole, only the far smaller values around it tell it from a root.
        let (size, beside) = (largest(&end[1])?, f(&formula([&end[0]], |[x]| 1.00001 * x)?)?);
        let is_root = test([&end[3], &size, &largest(&beside)?], |[is_solved, size, beside]| {
            is_solved & !(size.gt(self.tolerance.max(1.0)) & beside.lt(0.1 * size))
        })?;
        require(&end[0], &is_root, Fault::NoRoot, &size)
    }
}
