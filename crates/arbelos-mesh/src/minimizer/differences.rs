//! An energy's third derivative by differences of its second.
//!
//! A smooth energy may have a kink inside, as where two singular values meet. Its Hessian is exact
//! there, but the formula for the next derivative divides zero by zero.

use arbelos_ir::Result;
use arbelos_sparse::largest;

/// The steps that are tried. Each is a quarter of the one before.
const STEPS: i32 = 22;
/// Very near a kink the Hessian is a limit, whose slope is not the true one. So the steps end once
/// they change it by less than this part.
const LEAST_CHANGE: f64 = 1e-6;
/// The largest estimate of the relative error that is accepted.
const TOLERANCE: f64 = 1e-6;

fn combine(a: &[f64], b: &[f64], f: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    a.iter().zip(b).map(|(&a, &b)| f(a, b)).collect()
}

/// The derivative of `f` at zero, where its value is `middle`, from steps no longer than `longest`.
/// It is `None` unless several steps agree, and so do the two sides.
pub(super) fn derivative(
    mut f: impl FnMut(f64) -> Result<Vec<f64>>,
    middle: &[f64],
    longest: f64,
) -> Result<Option<Vec<f64>>> {
    let unknown = vec![f64::NAN; middle.len()];
    let (mut slopes, mut jumps, mut estimate) = (unknown.clone(), unknown.clone(), unknown);
    let mut sums = slopes.clone();
    // With its absolute and its relative error.
    let mut best: Option<(Vec<f64>, f64, f64)> = None;
    for k in 0..STEPS {
        let h = longest * 0.25f64.powi(k);
        let (ahead, behind) = (f(h)?, f(-h)?);
        let slope = combine(&ahead, &behind, |a, b| (a - b) / (2.0 * h));
        let change = |side: &[f64]| largest(&combine(side, middle, |a, b| a - b));
        if best.is_some()
            && k > 3
            && change(&ahead).max(change(&behind)) < LEAST_CHANGE * largest(middle)
        {
            break;
        }
        // The difference between the slopes on the two sides.
        let sum = combine(&ahead, &behind, |a, b| a + b);
        let jump = combine(&sums, &sum, |far, near| (far - near) / (3.0 * h));
        // Richardson's extrapolation removes the leading error of both.
        let found = combine(&slope, &slopes, |new, old| (16.0 * new - old) / 15.0);
        let kink = largest(&combine(&jump, &jumps, |new, old| (4.0 * new - old) / 3.0));
        let apart = |other: &[f64]| largest(&combine(&found, other, |a, b| a - b));
        let error = apart(&estimate) + kink + 4.0 * f64::EPSILON * largest(middle) / h;
        let size = largest(&found);
        let relative = error / (size + largest(middle) / longest).max(f64::MIN_POSITIVE);
        // Long steps can agree with each other and yet pass over what short ones see.
        let is_better = |(known, known_error, known_relative): &(Vec<f64>, f64, f64)| {
            relative < *known_relative
                || error < 1e-3 * size && apart(known) > 100.0 * (error + known_error)
        };
        if error.is_finite() && best.as_ref().is_none_or(is_better) {
            best = Some((found.clone(), error, relative));
        }
        (slopes, sums, jumps, estimate) = (slope, sum, jump, found);
    }
    Ok(best.filter(|best| best.2 <= TOLERANCE).map(|best| best.0))
}
