//! The choice of a step. Newton's is tried first, and then fractions of it or damped steps.

use arbelos_array::carry;
use arbelos_array::tensor::{Tensor, Threshold, cond, while_loop};

use super::Residual;
use super::verdict::Point;
use crate::algebra::number;

/// The line search gives up at this fraction of Newton's step.
const MIN_FRACTION: f64 = 1e-10;
/// A step that leaves more than this share of the merit gains next to nothing.
const SLOW: f64 = 0.998;
/// Armijo's condition: a step must gain this share of what the linear model promises.
const ARMIJO: f64 = 1e-4;
/// In a trust region, Newton's step must take away this share of the merit.
const MIN_UNDAMPED_GAIN: f64 = 0.2;
/// The damping rises after a step that gains a poor share of its promise, and falls after a good one.
const POOR: f64 = 0.25;
const GOOD: f64 = 0.75;
const MIN_DAMPING: Threshold = Threshold(1e-15, 1e-6);
/// The trust region gives up at this damping.
const MAX_DAMPING: f64 = 1e12;
/// The least number whose reciprocal is safe, and the least whose reciprocal can be squared.
const MIN_SIZE: Threshold = Threshold(f64::MIN_POSITIVE, 1e-37);
const MIN_SLOPE: Threshold = Threshold(1e-150, 1e-18);

/// What follows if Newton's step does not lower the residual. Without either, it is halved.
pub(super) struct Strategy {
    /// Levenberg and Marquardt's steps follow, whose damping sets the size of a trust region.
    pub has_region: Tensor,
    /// The step is taken all the same, if the residual is finite there.
    pub is_undamped: Tensor,
}

carry! {
    /// The point that was tried last.
    pub(super) struct Trial {
        x,
        residual,
        /// Whether it is to be the next iterate.
        is_better,
        /// Whether it gains next to nothing.
        is_slow,
        /// The damping with which the next search starts.
        damping,
    }

    /// `fraction` is that of Newton's step which is to be tried next.
    struct Search { last: Trial, fraction, goes_on }
}

/// The weights, scaled so that the largest weighted residual is one. Then the squares neither
/// overflow nor vanish.
fn normalised(weights: &Tensor, residual: &Tensor) -> Tensor {
    weights * (1.0 / (residual * weights).max_abs().at_least(MIN_SIZE))
}

/// The weighted sum of squares of what lies beyond rounding. If all of each residual counted, the
/// noise of a large equation would hide the progress of a small one.
fn merit(residual: &Tensor, noise: &Tensor, weights: &Tensor) -> Tensor {
    ((residual.abs() - noise).at_least(0.0) * weights).square().sum()
}

/// Newton's whole step if that plainly serves, as it nearly always does, and else a searched one.
pub(super) fn search(f: Residual, point: &Point, strategy: &Strategy, damping: &Tensor) -> Trial {
    let x = point.is_regular.select(&point.x - &point.step, &point.x);
    let (residual, weights) = (f(&x), normalised(&number(1.0), &point.residual));
    let [before, after] = [&point.residual, &residual].map(|r| merit(r, &point.noise, &weights));
    let is_better = &point.is_regular & after.less_equal(SLOW * before);
    let serves = (&is_better | &point.is_close) & !&strategy.has_region;
    let whole = Trial { x, residual, is_better, is_slow: false.into(), damping: damping.clone() };
    cond(&serves, || whole, || backtrack(f, point, strategy, damping))
}

/// The damping after a step that took the merit from `before` to `after`.
fn adapted(damping: &Tensor, [before, after, promised]: [&Tensor; 3]) -> Tensor {
    let gain = after.less(before).select((before - after) / (before - promised), 0.0);
    let otherwise = gain.greater(POOR).select(damping, 4.0 * damping);
    gain.greater(GOOD).select(0.2 * damping, otherwise).at_least(MIN_DAMPING)
}

/// Tries ever shorter steps.
fn backtrack(f: Residual, point: &Point, strategy: &Strategy, damping: &Tensor) -> Trial {
    let Point { x, residual, slopes, noise, is_regular, .. } = point;
    let Strategy { has_region, is_undamped } = strategy;
    // A trust region depends on the units of the equations, so it levels their slopes.
    let sums = slopes.spread(&x.full_like(1.0));
    let weights = (has_region & sums.greater(MIN_SLOPE)).select(1.0 / &sums, 1.0);
    let weights = normalised(&weights, residual);
    let merit = |residual: &Tensor| merit(residual, noise, &weights);
    let before = &merit(residual);

    let next = |Search { last: Trial { damping, .. }, fraction, .. }| {
        let is_damped = has_region & (fraction.less(1.0) | !is_regular);
        let damped = || {
            let step = Tensor::from(slopes.solve_damped(residual, &weights, &damping));
            [step.clone(), merit(&(residual - slopes.times(&step)))]
        };
        let [step, promised] = cond(&is_damped, damped, || [&fraction * &point.step, number(0.0)]);
        let tried = step.is_finite().select(x - step, x);
        let found = f(&tried);
        let after = merit(&found);

        let share = has_region.select(MIN_UNDAMPED_GAIN, ARMIJO * &fraction);
        let needed = is_damped.select(ARMIJO * (before - &promised).at_least(0.0), share * before);
        let is_better = after.less(before - needed)
            | after.equal(0.0)
            | (is_undamped & after.less(f64::INFINITY));
        let is_slow = !is_undamped & after.greater(SLOW * before);

        let damping =
            cond(&is_damped, || adapted(&damping, [before, &after, &promised]), || damping.clone());
        let fraction = 0.5 * fraction;
        let has_room = (has_region & damping.less(MAX_DAMPING))
            | (!has_region & tried.not_equal(x).any() & fraction.greater(MIN_FRACTION));
        let goes_on = !&is_better & !&point.is_close & has_room;
        let last = Trial { x: tried, residual: found, is_better, is_slow, damping };
        Search { last, fraction, goes_on }
    };
    // Where a slope is not finite there is no step to try, and where it is singular no line.
    let has_step =
        (noise.max_abs() + residual.max_abs()).less(f64::INFINITY) & (is_regular | has_region);
    let last = Trial {
        x: x.clone(),
        residual: residual.clone(),
        is_better: false.into(),
        is_slow: false.into(),
        damping: damping.clone(),
    };
    let first = Search { last, fraction: number(1.0), goes_on: has_step };
    while_loop(first, None, |search| search.goes_on, next).last
}
