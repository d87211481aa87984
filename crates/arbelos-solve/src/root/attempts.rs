//! The attempts at a root, each of which runs only if those before it have failed.
//!
//! The first is Newton's method with a line search. The second starts again with a trust region,
//! which copes with a singular Jacobian. The third takes Newton's whole steps, which can leave a
//! valley that has no root. If one of those ends where Newton's step does not exist, the rest use the
//! trust region from points around the start, which gets them off a saddle or an infinite slope.

use arbelos_array::{Dtype, TracedArray, cond, while_loop};
use arbelos_ir::{Fault, Result};

use super::search::{Strategy, search};
use super::verdict::{Point, is_underflow};
use super::{Newton, Residual};
use crate::algebra::{formula, largest, number, require, test};

const ATTEMPTS_FROM_START: f64 = 3.0;
const ATTEMPTS: f64 = 7.0;
/// No attempt but the first takes more iterations, so that it leaves some to the others.
const MAX_LATER_ITERATIONS: f64 = 200.0;
/// An attempt is given up after this many steps in a row that gain next to nothing.
const MAX_SLOW_STEPS: f64 = 20.0;
const FIRST_DAMPING: f64 = 1e-3;

/// Where a late attempt starts. The moves go up and down in turn, and keep each unknown's sign.
fn nudged(attempt: &TracedArray, start: &TracedArray) -> Result<TracedArray> {
    formula([start, attempt, &TracedArray::arange(start.size())?], |[x, attempt, position]| {
        // Multiples of the golden ratio move no two unknowns alike, which breaks any symmetry.
        let turns = (position.cast(x.element()) + attempt) * 0.618_033_988_749_895;
        let size = attempt.lt(5.0).select(x.like(0.01), 0.5) * (1.5 + turns - turns.floor()) * 0.4;
        let size = (0.5 * attempt).floor().eq(0.5 * attempt).select(-size, size);
        x + size * x.eq(0.0).select(x.like(1.0), x.abs())
    })
}

impl Newton {
    /// A root, or a failure that quotes the least residual that an attempt ended with.
    pub(super) fn find(self, f: Residual, start: &TracedArray) -> Result<TracedArray> {
        let residual = f(start)?;
        let first_size = largest(&residual)?;
        let goes_on = |state: Vec<TracedArray>| {
            let [attempt, count, _, attempts, _, is_root] = std::array::from_fn(|k| &state[k]);
            test([attempt, attempts, count, is_root], |[attempt, attempts, count, is_root]| {
                let has_iterations = count.lt(self.max_iterations as f64) | attempt.eq(0.0);
                !is_root & attempt.lt(attempts) & has_iterations
            })
        };
        let next = |state: Vec<TracedArray>| {
            let [attempt, count, least, attempts] = std::array::from_fn(|k| &state[k]);
            let is_late = test([attempt], |[attempt]| attempt.ge(ATTEMPTS_FROM_START))?;
            let moved = || {
                let from = nudged(attempt, start)?;
                Ok(vec![from.clone(), f(&from)?])
            };
            let begin = cond(&is_late, moved, || Ok(vec![start.clone(), residual.clone()]))?;
            let (from, first) = (&begin[0], &begin[1]);
            let [x, residual, count, is_solved, is_regular] =
                self.attempt(f, attempt, [from, first, &first_size], count)?;
            let is_lost = match self.tolerance > 0.0 {
                true => truth(false)?,
                false => is_underflow(f, [from, first], [&x, &residual])?,
            };
            let size = is_lost.select(&first_size, &largest(&residual)?)?;
            Ok(vec![
                formula([attempt], |[attempt]| attempt + 1.0)?,
                count,
                formula([least, &size], |[least, size]| {
                    least.eq(least).select(least.min(size), size)
                })?,
                is_regular.select(attempts, &number(ATTEMPTS)?)?,
                x,
                test([&is_solved, &is_lost], |[is_solved, is_lost]| is_solved & !is_lost)?,
            ])
        };
        let state = [
            number(0.0)?,
            number(0.0)?,
            number(f64::NAN)?,
            number(ATTEMPTS_FROM_START)?,
            start.clone(),
            truth(false)?,
        ];
        let end = while_loop(&state, None, goes_on, next)?;
        let [_, _, least, _, x, is_root] = std::array::from_fn(|k| &end[k]);
        require(x, is_root, Fault::NoRoot, least)
    }

    /// The last point, its residual, the count of iterations so far, whether it is a root, and
    /// whether Newton's step exists there.
    fn attempt(
        self,
        f: Residual,
        attempt: &TracedArray,
        [start, first, first_size]: [&TracedArray; 3],
        count: &TracedArray,
    ) -> Result<[TracedArray; 5]> {
        let strategy = Strategy {
            has_region: test([attempt], |[attempt]| attempt.eq(1.0) | attempt.gt(2.0))?,
            is_undamped: test([attempt], |[attempt]| attempt.eq(2.0))?,
        };
        let limit = formula([attempt, count], |[attempt, count]| {
            let all = count.like(self.max_iterations as f64);
            attempt.eq(0.0).select(all, all.min(count + MAX_LATER_ITERATIONS))
        })?;

        let iteration = |state: Vec<TracedArray>| {
            let [x, residual, count, _, _, _, damping, slow] = std::array::from_fn(|k| &state[k]);
            let point = Point::new(f, x, residual, first_size)?;
            let trial = search(f, &point, &strategy, damping)?;
            let count = formula([count], |[count]| count + 1.0)?;
            let slow =
                formula([slow, &trial.is_slow], |[slow, is_slow]| is_slow.select(slow + 1.0, 0.0))?;
            let has_converged = point.converges_to(&trial.residual, self.tolerance)?;
            let is_stuck = test(
                [&has_converged, &trial.is_better, &point.is_settled, &count, &limit, &slow],
                |[has_converged, is_better, is_settled, count, limit, slow]| {
                    let is_spent = count.ge(limit) | slow.ge(MAX_SLOW_STEPS);
                    !has_converged & (!is_better | is_settled | is_spent)
                },
            )?;
            let is_root = cond(
                &is_stuck,
                || Ok(vec![point.is_root(f)?]),
                || Ok(vec![has_converged.clone()]),
            )?;
            Ok(vec![
                is_stuck.select(x, &trial.x)?,
                is_stuck.select(residual, &trial.residual)?,
                count,
                is_root[0].clone(),
                point.is_regular.clone(),
                is_stuck,
                trial.damping,
                slow,
            ])
        };
        let goes_on = |state: Vec<TracedArray>| {
            let [_, _, _, is_root, _, is_stuck] = std::array::from_fn(|k| &state[k]);
            test([is_root, is_stuck], |[is_root, is_stuck]| !(is_root | is_stuck))
        };
        let state = [
            start.clone(),
            first.clone(),
            count.clone(),
            test([&largest(first)?], |[size]| size.le(self.tolerance))?,
            truth(true)?,
            truth(self.max_iterations == 0)?,
            number(FIRST_DAMPING)?,
            number(0.0)?,
        ];
        let end = while_loop(&state, None, goes_on, iteration)?;
        Ok(std::array::from_fn(|k| end[k].clone()))
    }
}

pub(super) fn truth(value: bool) -> Result<TracedArray> {
    TracedArray::full(&[], Dtype::Bool, f64::from(u8::from(value)))
}
