//! The choice of a step. Newton's is tried first, and then fractions of it or damped steps.

use arbelos_array::{Dtype, TracedArray, Ufunc, cond, while_loop};
use arbelos_ir::Result;

use super::Residual;
use super::attempts::truth;
use super::verdict::Point;
use crate::algebra::{dot, formula, largest, number, reduce, test};

/// The line search gives up at this fraction of Newton's step.
const MIN_FRACTION: f64 = 1e-10;
/// A step that leaves more than this fraction of the squared residual gains next to nothing.
const SLOW: f64 = 0.998;
/// The trust region gives up at this damping.
const MAX_DAMPING: f64 = 1e12;

/// What follows if Newton's step does not lower the residual. Without either, it is halved.
pub(super) struct Strategy {
    /// Levenberg and Marquardt's steps follow, whose damping sets the size of a trust region.
    pub has_region: TracedArray,
    /// The step is taken all the same, if the residual is finite there.
    pub is_undamped: TracedArray,
}

/// The point that was tried last.
pub(super) struct Trial {
    pub x: TracedArray,
    pub residual: TracedArray,
    /// Whether it is to be the next iterate.
    pub is_better: TracedArray,
    /// Whether it gains next to nothing.
    pub is_slow: TracedArray,
    /// The damping with which the next search starts.
    pub damping: TracedArray,
}

/// The weights, scaled so that the largest weighted residual is one. Then the squares neither
/// overflow nor vanish.
fn normalised(weights: &TracedArray, residual: &TracedArray) -> Result<TracedArray> {
    let size = largest(&formula([residual, weights], |[r, weight]| r * weight)?)?;
    let scale =
        formula([&size], |[size]| 1.0 / size.max(size.threshold(f64::MIN_POSITIVE, 1e-37)))?;
    formula([weights, &scale], |[weight, scale]| weight * scale)
}

/// The weighted sum of squares of what lies beyond rounding. If all of each residual counted, the
/// noise of a large equation would hide the progress of a small one.
fn merit(
    residual: &TracedArray,
    noise: &TracedArray,
    weights: &TracedArray,
) -> Result<TracedArray> {
    let excess = formula([residual, noise, weights], |[r, noise, weight]| {
        (r.abs() - noise).max(0.0) * weight
    })?;
    dot(&excess, &excess)
}

/// Newton's whole step if that plainly serves, as it nearly always does, and else a searched one.
pub(super) fn search(
    f: Residual,
    point: &Point,
    strategy: &Strategy,
    damping: &TracedArray,
) -> Result<Trial> {
    let Point { x, residual, step, noise, is_regular, is_close, .. } = point;
    let tried =
        formula([x, step, is_regular], |[x, step, is_regular]| is_regular.select(x - step, x))?;
    let (found, weights) = (f(&tried)?, normalised(&number(1.0)?, residual)?);
    let [before, after] = [residual, &found].map(|each| merit(each, noise, &weights));
    let is_better = test([&after?, &before?, is_regular], |[after, before, is_regular]| {
        is_regular & after.le(SLOW * before)
    })?;
    let serves =
        test([&is_better, is_close, &strategy.has_region], |[is_better, is_close, has_region]| {
            (is_better | is_close) & !has_region
        })?;
    let whole = || {
        Ok(vec![tried.clone(), found.clone(), is_better.clone(), truth(false)?, damping.clone()])
    };
    let end = cond(&serves, whole, || backtrack(f, point, strategy, damping))?;
    let [x, residual, is_better, is_slow, damping] = std::array::from_fn(|k| end[k].clone());
    Ok(Trial { x, residual, is_better, is_slow, damping })
}

/// Tries ever shorter steps. Returns the fields of a [`Trial`].
fn backtrack(
    f: Residual,
    point: &Point,
    strategy: &Strategy,
    damping: &TracedArray,
) -> Result<Vec<TracedArray>> {
    let (Point { x, residual, slopes, step, noise, .. }, Strategy { has_region, is_undamped }) =
        (point, strategy);
    // A trust region depends on the units of the equations, so it levels their slopes.
    let sums = slopes.spread(&TracedArray::full(x.shape(), Dtype::F64, 1.0)?)?;
    let weights = formula([&sums, has_region], |[sum, has_region]| {
        (has_region & sum.gt(sum.threshold(1e-150, 1e-18))).select(1.0 / sum, 1.0)
    })?;
    let weights = normalised(&weights, residual)?;
    let merit = |residual: &TracedArray| merit(residual, noise, &weights);
    let before = merit(residual)?;
    let attempt = |state: Vec<TracedArray>| {
        let [_, _, _, _, damping, fraction] = std::array::from_fn(|k| &state[k]);
        let is_damped =
            test([has_region, fraction, &point.is_regular], |[has, fraction, is_regular]| {
                has & (fraction.lt(1.0) | !is_regular)
            })?;
        let damped = || {
            let step = slopes.solve_damped(residual, &weights, damping)?;
            let left = formula([residual, &slopes.multiply(&step)?], |[r, change]| r - change)?;
            Ok(vec![step, merit(&left)?])
        };
        let shortened =
            || Ok(vec![formula([step, fraction], |[step, part]| part * step)?, number(0.0)?]);
        let chosen = cond(&is_damped, damped, shortened)?;
        let (step, promised) = (&chosen[0], &chosen[1]);
        let tried =
            formula([x, step], |[x, step]| step.abs().lt(f64::INFINITY).select(x - step, x))?;
        let found = f(&tried)?;
        let after = merit(&found)?;
        let is_better = test(
            [&after, &before, promised, fraction, &is_damped, has_region, is_undamped],
            |[after, before, promised, fraction, is_damped, has_region, is_undamped]| {
                let share = has_region.select(after.like(0.2), 1e-4 * fraction);
                let needed = is_damped.select(1e-4 * (before - promised).max(0.0), share * before);
                after.lt(before - needed) | after.eq(0.0) | (is_undamped & after.lt(f64::INFINITY))
            },
        )?;
        let adapted = || {
            Ok(vec![formula(
                [damping, &after, &before, promised],
                |[damping, after, before, promised]| {
                    let ratio =
                        after.lt(before).select((before - after) / (before - promised), 0.0);
                    let worse = ratio.gt(0.25).select(damping, 4.0 * damping);
                    ratio.gt(0.75).select(0.2 * damping, worse).max(damping.threshold(1e-15, 1e-6))
                },
            )?])
        };
        let damping = cond(&is_damped, adapted, || Ok(vec![damping.clone()]))?.swap_remove(0);
        let fraction = formula([fraction], |[fraction]| 0.5 * fraction)?;
        let has_moved = reduce(Ufunc::LogicalOr, &test([&tried, x], |[new, old]| new.ne(old))?)?;
        let goes_on = test(
            [&is_better, &has_moved, &point.is_close, has_region, &damping, &fraction],
            |[is_better, has_moved, is_close, has_region, damping, fraction]| {
                let has_room = (has_region & damping.lt(MAX_DAMPING))
                    | (!has_region & has_moved & fraction.gt(MIN_FRACTION));
                !is_better & !is_close & has_room
            },
        )?;
        let is_slow = test([&after, &before, is_undamped], |[after, before, is_undamped]| {
            !is_undamped & after.gt(SLOW * before)
        })?;
        Ok(vec![tried, found, is_better, is_slow, damping, fraction, goes_on])
    };
    // Where a slope is not finite there is no step to try, and where it is singular no line.
    let has_step = test(
        [&largest(noise)?, &largest(residual)?, &point.is_regular, has_region],
        |[noise, size, is_regular, has_region]| {
            (noise + size).lt(f64::INFINITY) & (is_regular | has_region)
        },
    )?;
    let (no, whole) = (truth(false)?, number(1.0)?);
    let state = [x.clone(), residual.clone(), no.clone(), no, damping.clone(), whole, has_step];
    let mut end =
        while_loop(&state, None, |mut state| Ok(state.pop().expect("it is last")), attempt)?;
    end.truncate(5);
    Ok(end)
}
