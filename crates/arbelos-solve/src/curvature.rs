//! Telling a minimum from another point that has no slope.
//!
//! Lanczos's method proposes a direction, and a walk along it decides. Only the function's own values
//! count as evidence, so a rough Hessian can miss a saddle but cannot invent one.

use arbelos_ir::Result;
use arbelos_sparse::{dot, is_finite, largest};

/// The most steps of Lanczos's method. With up to this many variables, it sees every direction.
const MAX_STEPS: usize = 30;
/// The relative step of a difference of slopes.
pub(crate) const DIFFERENCE: f64 = 1e-7;
/// A walk's first step as a fraction of the variables' sizes, its growth, and the number of steps.
const FIRST_LENGTH: f64 = 1e-6;
const GROWTH: f64 = 4.0;
const LENGTHS: i32 = 10;
/// A convex function falls at most `GROWTH` times as far in the next step, and a parabola its square.
const ACCELERATION: f64 = 1.5 * GROWTH;

/// A number from 0.5 to 1 with a sign, in no pattern that a model is likely to share.
pub(crate) fn scattered(k: usize) -> f64 {
    let fraction = ((k + 1) as f64 * 0.618_033_988_749_895 * (k + 2) as f64).fract() - 0.5;
    fraction + 0.5f64.copysign(fraction)
}

fn add(sums: &mut [f64], factor: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

/// The eigenvector of the least eigenvalue of a tridiagonal matrix. `beside[k]` couples row `k` to the
/// one before it.
fn least_eigenvector(diagonal: &[f64], beside: &[f64]) -> Vec<f64> {
    let (n, bound) = (diagonal.len(), largest(diagonal) + 2.0 * largest(beside));
    let mut pivots = vec![0.0; n];
    let mut is_below = |shift: f64| {
        (0..n).all(|k| {
            let coupling = if k > 0 { beside[k] * beside[k] / pivots[k - 1] } else { 0.0 };
            pivots[k] = diagonal[k] - shift - coupling;
            pivots[k] > 0.0
        })
    };
    let (mut low, mut high) = (-2.0 * bound - 1e-100, bound);
    for _ in 0..40 {
        let middle = 0.5 * (low + high);
        *(if is_below(middle) { &mut low } else { &mut high }) = middle;
    }
    // Inverse iteration, with the factors at a shift just below that eigenvalue.
    is_below(low);
    let mut x: Vec<f64> = (0..n).map(scattered).collect();
    for _ in 0..3 {
        (1..n).for_each(|k| x[k] -= beside[k] / pivots[k - 1] * x[k - 1]);
        x[n - 1] /= pivots[n - 1];
        (1..n).rev().for_each(|k| x[k - 1] = (x[k - 1] - beside[k] * x[k]) / pivots[k - 1]);
        let size = largest(&x);
        x.iter_mut().for_each(|x| *x /= size);
    }
    x
}

/// The direction of least curvature among those that `project` keeps. `times` multiplies by the
/// Hessian, in units that bring it near one.
pub(crate) fn least_curved(
    n: usize,
    mut project: impl FnMut(&mut [f64]) -> Result<()>,
    mut times: impl FnMut(&[f64]) -> Result<Option<Vec<f64>>>,
) -> Result<Option<Vec<f64>>> {
    let (mut basis, mut diagonal, mut beside) = (Vec::<Vec<f64>>::new(), Vec::new(), Vec::new());
    let mut next: Vec<f64> = (0..n).map(scattered).collect();
    while basis.len() < n.min(MAX_STEPS) {
        let before = dot(&next, &next).sqrt();
        for _ in 0..2 {
            project(&mut next)?;
            for old in &basis {
                let share = dot(&next, old);
                add(&mut next, -share, old);
            }
        }
        let length = dot(&next, &next).sqrt();
        if !length.is_finite() || length <= 1e-8 * before {
            break;
        }
        next.iter_mut().for_each(|x| *x /= length);
        let Some(image) = times(&next)?.filter(|image| is_finite(image)) else { break };
        diagonal.push(dot(&image, &next));
        beside.push(if basis.is_empty() { 0.0 } else { length });
        basis.push(std::mem::replace(&mut next, image));
    }
    if basis.is_empty() {
        return Ok(None);
    }
    let mut direction = vec![0.0; n];
    let shares = least_eigenvector(&diagonal, &beside);
    basis.iter().zip(shares).for_each(|(vector, share)| add(&mut direction, share, vector));
    Ok(Some(direction).filter(|direction| is_finite(direction)))
}

/// The largest move of a variable, as a fraction of its size.
pub(crate) fn relative_length(step: &[f64], sizes: &[f64]) -> f64 {
    step.iter().zip(sizes).fold(0f64, |most, (step, size)| most.max(step.abs() / size))
}

/// A point that shows the start to be no minimum. `visit` takes a step, and gives the point that it
/// reaches and how far the function has fallen there, if that point is feasible.
///
/// The walk takes ever longer steps, both ways. It ends at the first rise above `noise`, so it never
/// crosses into another basin. It counts only a fall that accelerates twice running, which that of a
/// convex function cannot, however flat it is. Beside a curved valley the fall to its floor does
/// accelerate, so it must also be far more than the `gain` that the start's own slope promises.
pub(crate) fn walk(
    direction: &[f64],
    sizes: &[f64],
    [noise, gain]: [f64; 2],
    mut visit: impl FnMut(&[f64]) -> Result<Option<(Vec<f64>, f64)>>,
) -> Result<Option<Vec<f64>>> {
    let unit = FIRST_LENGTH / relative_length(direction, sizes);
    for sign in [1.0, -1.0].into_iter().filter(|_| unit.is_normal()) {
        let (mut lowest, mut most, mut streak, mut is_concave) = (None, 0.0, 0, false);
        for length in (0..LENGTHS).map(|k| sign * unit * GROWTH.powi(k)) {
            let step: Vec<f64> = direction.iter().map(|x| length * x).collect();
            let Some((point, fall)) = visit(&step)?.filter(|found| found.1 >= most - noise) else {
                break;
            };
            streak = if most > noise && fall > ACCELERATION * most { streak + 1 } else { 0 };
            is_concave |= streak >= 2;
            if fall > most {
                (lowest, most) = (Some(point), fall);
            }
        }
        if is_concave && most > 100.0 * gain {
            return Ok(lowest);
        }
    }
    Ok(None)
}
