//! The attempts at a root, each of which runs only if those before it have failed.
//!
//! The first is Newton's method with a line search. The second starts again with a trust region,
//! which copes with a singular Jacobian. The third takes Newton's whole steps, which can leave a
//! valley that has no root. If one of those ends where Newton's step does not exist, the rest use the
//! trust region from points around the start, which gets them off a saddle or an infinite slope.

use arbelos_array::tensor::{Tensor, cond, while_loop};
use arbelos_array::{TracedArray, carry};
use arbelos_ir::Fault;

use super::search::{Strategy, search};
use super::verdict::{Point, is_asymptote};
use super::{Newton, Residual};
use crate::algebra::number;

/// The numbers of the attempts, of the first with each size of nudge, and of them all.
const LINE_SEARCH: f64 = 0.0;
const TRUST_REGION: f64 = 1.0;
const UNDAMPED: f64 = 2.0;
const NUDGED: f64 = 3.0;
const NUDGED_FAR: f64 = 5.0;
const ATTEMPTS: f64 = 7.0;
/// The most that a nudge moves an unknown, as a share of it.
const NEAR: f64 = 0.01;
const FAR: f64 = 0.5;
/// Its multiples move no two unknowns alike, which breaks any symmetry.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
/// No attempt but the first takes more iterations, so that it leaves some to the others.
const MAX_LATER_ITERATIONS: f64 = 200.0;
/// An attempt is given up after this many steps in a row that gain next to nothing.
const MAX_SLOW_STEPS: f64 = 20.0;
const FIRST_DAMPING: f64 = 1e-3;

carry! {
    /// What one attempt leaves to the next.
    struct Progress {
        attempt,
        /// How many attempts are worth making.
        attempts,
        iterations,
        /// The least residual that an attempt has ended with, or NaN.
        least,
        x,
        is_root,
    }

    /// What one iteration leaves to the next.
    struct Iterate {
        x,
        residual,
        /// Those of all attempts so far.
        iterations,
        is_root,
        /// Whether Newton's step exists.
        is_regular,
        is_stuck,
        damping,
        slow_steps,
    }
}

/// Where a late attempt starts. The moves go up and down in turn, and keep each unknown's sign.
fn nudged(attempt: &Tensor, x: &Tensor) -> Tensor {
    let turns = (x.then(|x| TracedArray::arange(x.size())) + attempt) * GOLDEN_RATIO;
    let share = attempt.less(NUDGED_FAR).select(NEAR, FAR) * (1.5 + &turns - turns.floor()) * 0.4;
    let is_even = (0.5 * attempt).floor().equal(0.5 * attempt);
    x + is_even.select(-&share, share) * x.equal(0.0).select(1.0, x.abs())
}

impl Newton {
    /// A root, or a failure that quotes the least residual that an attempt ended with.
    pub(super) fn find(self, f: Residual, start: &Tensor) -> Tensor {
        let residual = f(start);
        let first_size = residual.max_abs();
        let goes_on = |Progress { attempt, attempts, iterations, is_root, .. }| {
            let has_iterations =
                iterations.less(self.max_iterations as f64) | attempt.equal(LINE_SEARCH);
            !is_root & attempt.less(attempts) & has_iterations
        };
        let next = |old: Progress| {
            let nearby = || {
                let x = nudged(&old.attempt, start);
                [x.clone(), f(&x)]
            };
            let [from, first] = cond(&old.attempt.greater_equal(NUDGED), nearby, || {
                [start.clone(), residual.clone()]
            });
            let end = self.attempt(f, &old, [&from, &first], &first_size);
            let is_lost = match self.tolerance > 0.0 {
                true => false.into(),
                false => is_asymptote(f, [&from, &first], [&end.x, &end.residual]),
            };
            let size = is_lost.select(&first_size, end.residual.max_abs());
            Progress {
                attempt: old.attempt + 1.0,
                attempts: end.is_regular.select(old.attempts, ATTEMPTS),
                iterations: end.iterations,
                least: old.least.is_nan().select(&size, old.least.at_most(&size)),
                x: end.x,
                is_root: end.is_root & !is_lost,
            }
        };
        let first = Progress {
            attempt: number(LINE_SEARCH),
            attempts: number(NUDGED),
            iterations: number(0.0),
            least: number(f64::NAN),
            x: start.clone(),
            is_root: false.into(),
        };
        let end = while_loop(first, None, goes_on, next);
        end.x.require_quoting(&end.is_root, Fault::NoRoot, &end.least)
    }

    /// Iterates from `start`, where the residual is `first`, to a root or until it is stuck.
    fn attempt(
        self,
        f: Residual,
        Progress { attempt, iterations, .. }: &Progress,
        [start, first]: [&Tensor; 2],
        first_size: &Tensor,
    ) -> Iterate {
        let strategy = Strategy {
            has_region: attempt.equal(TRUST_REGION) | attempt.greater(UNDAMPED),
            is_undamped: attempt.equal(UNDAMPED),
        };
        let all = number(self.max_iterations as f64);
        let limit =
            attempt.equal(LINE_SEARCH).select(&all, all.at_most(iterations + MAX_LATER_ITERATIONS));

        let next = |old: Iterate| {
            let point = Point::new(f, &old.x, &old.residual, first_size);
            let trial = search(f, &point, &strategy, &old.damping);
            let iterations = old.iterations + 1.0;
            let slow_steps = trial.is_slow.select(old.slow_steps + 1.0, 0.0);
            let has_converged = point.converges_to(&trial.residual, self.tolerance);
            let is_spent =
                iterations.greater_equal(&limit) | slow_steps.greater_equal(MAX_SLOW_STEPS);
            let is_stuck = !&has_converged & (!trial.is_better | &point.is_settled | is_spent);
            Iterate {
                is_root: cond(&is_stuck, || point.is_root(f), || has_converged),
                x: is_stuck.select(old.x, trial.x),
                residual: is_stuck.select(old.residual, trial.residual),
                iterations,
                is_regular: point.is_regular,
                is_stuck,
                damping: trial.damping,
                slow_steps,
            }
        };
        let first = Iterate {
            x: start.clone(),
            residual: first.clone(),
            iterations: iterations.clone(),
            is_root: first.max_abs().less_equal(self.tolerance),
            is_regular: true.into(),
            is_stuck: (self.max_iterations == 0).into(),
            damping: number(FIRST_DAMPING),
            slow_steps: number(0.0),
        };
        while_loop(first, None, |now| !(now.is_root | now.is_stuck), next)
    }
}
