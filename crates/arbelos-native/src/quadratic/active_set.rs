//! The primal-dual active-set method, which gives a solution to rounding error from a good guess of
//! the bounds that hold there.
//!
//! Each round solves with those bounds as equations. Then it adds the bounds that are violated, and
//! drops those whose multipliers pull the wrong way. It may cycle, so it gives up if it is slow.

use arbelos_ir::Result;
use arbelos_sparse::largest;

use super::check::{Balance, FLOOR, floor};
use super::scaled::{Point, Scaled};
use super::system::{LEFT_OUT, MAX_ROUNDS, Run, add};

/// The [`error`](Scaled::error) of a point that is exact but for rounding.
pub(super) const EXACT: f64 = 1e-12;
const MAX_REFINEMENTS: usize = 5;

/// For each item, the bound that holds: 0 for the lower, and 1 for the upper.
pub(super) type Active = Vec<Option<u8>>;

impl Scaled<'_> {
    /// The bounds that a point's multipliers name, or without multipliers those that it lies on.
    pub fn guess(&self, point: &Point, is_priced: bool) -> Active {
        let (n, x) = (self.slope.len(), &point.unknowns);
        if is_priced {
            let least = 1e-10 * largest(&point.prices).max(largest(&x[n..]));
            let side = |(k, lam): (usize, &f64)| {
                let side = u8::from(*lam > 0.0);
                (lam.abs() > least && self.bounds[usize::from(side)][k].is_finite()).then_some(side)
            };
            return point.prices.iter().chain(&x[n..]).enumerate().map(side).collect();
        }
        if largest(x) == 0.0 {
            return vec![None; x.len()];
        }
        let Balance { sums, sizes, .. } = self.balance(x);
        let side = |k: usize| {
            let (value, size) = if k < n { (x[k], x[k].abs()) } else { (sums[k], sizes[k]) };
            (0..2).find(|&side| (value - self.bounds[usize::from(side)][k]).abs() <= EXACT * size)
        };
        (0..x.len()).map(side).collect()
    }

    /// Corrects the active set where it is wrong by more than `margin` of an item's own size plus
    /// its floor, which is at most `most_floor` of the largest. Returns the number of changes.
    fn revise(
        &self,
        active: &mut Active,
        unknowns: &[f64],
        balance: &Balance,
        [margin, most_floor]: [f64; 2],
    ) -> usize {
        let (n, Balance { sums, sizes, primal, dual }) = (self.slope.len(), balance);
        let mut changes = 0;
        for (k, side) in active.iter_mut().enumerate().filter(|(k, _)| !self.is_equality(*k)) {
            let [value, size, lam, force] = match k < n {
                true => [unknowns[k], unknowns[k].abs(), -sums[k], sizes[k]],
                false => [sums[k], sizes[k], unknowns[k], 0.0],
            };
            let nearest = value.clamp(self.bounds[0][k], self.bounds[1][k]);
            let room = margin * (size + floor(nearest).min(most_floor) * primal);
            let give = margin
                * (force + self.slope.get(k).map_or(FLOOR, |&q| floor(q)).min(most_floor) * dual);
            let next = match *side {
                None if value < self.bounds[0][k] - room => Some(0),
                None if value > self.bounds[1][k] + room => Some(1),
                Some(0) if lam > give => None,
                Some(1) if lam < -give => None,
                side => side,
            };
            changes += usize::from(next != *side);
            *side = next;
        }
        changes
    }

    /// What the equations of an active set lack, and the largest part that is of its own terms.
    fn residual(&self, active: &Active, balance: &Balance) -> (Vec<f64>, f64) {
        let (n, Balance { sums, sizes, primal, dual }) = (self.slope.len(), balance);
        let lack = |(k, side): (usize, &Option<u8>)| match (k < n, side) {
            (true, None) => -sums[k],
            (false, Some(side)) => self.bounds[usize::from(*side)][k] - sums[k],
            _ => 0.0,
        };
        let residual: Vec<f64> = active.iter().enumerate().map(lack).collect();
        let least = |k: usize| match active[k] {
            _ if k < n => floor(self.slope[k]) * dual,
            side => floor(self.bounds[usize::from(side.unwrap_or(0))][k]) * primal,
        };
        let part = |k: usize| residual[k].abs() / (sizes[k] + least(k));
        let most = (0..residual.len()).map(part).fold(0.0, f64::max);
        (residual, most)
    }

    /// The point with its variables within their bounds, and no multiplier of the wrong sign.
    pub fn completed(&self, active: &Active, mut unknowns: Vec<f64>, balance: &Balance) -> Point {
        let n = self.slope.len();
        let signed = |k: usize, lam: f64| match active[k] {
            _ if self.is_equality(k) => lam,
            Some(0) => lam.min(0.0),
            Some(_) => lam.max(0.0),
            None => 0.0,
        };
        (0..n).for_each(|k| unknowns[k] = unknowns[k].clamp(self.bounds[0][k], self.bounds[1][k]));
        (n..unknowns.len()).for_each(|k| unknowns[k] = signed(k, unknowns[k]));
        Point { unknowns, prices: (0..n).map(|k| signed(k, -balance.sums[k])).collect() }
    }
}

impl Run<'_> {
    /// The solution, if `rounds` find it. Where it is not unique, it is one near `from`.
    pub fn settle(
        &mut self,
        mut active: Active,
        from: &[f64],
        rounds: usize,
    ) -> Result<Option<Point>> {
        let (program, n) = (self.program, self.program.slope.len());
        (0..active.len()).filter(|&k| program.is_equality(k)).for_each(|k| active[k] = Some(0));
        let (mut fewest, mut setbacks, mut refined) = (usize::MAX, 0, 0);
        for _ in 0..rounds {
            if !self.goes_on() {
                break;
            }
            let (mut unknowns, mut diagonal) = (from.to_vec(), vec![0.0; from.len()]);
            for (k, side) in active.iter().enumerate() {
                match (k < n, side.map(usize::from)) {
                    (true, Some(side)) => {
                        (unknowns[k], diagonal[k]) = (program.bounds[side][k], LEFT_OUT)
                    }
                    (false, None) => (unknowns[k], diagonal[k]) = (0.0, -LEFT_OUT),
                    _ => {}
                }
            }
            self.factor(diagonal)?;
            let step = self.solve_shifted(program.residual(&active, &program.balance(&unknowns)).0);
            add(&mut unknowns, 1.0, &step);
            let mut balance = program.balance(&unknowns);
            let mut changes = program.revise(&mut active, &unknowns, &balance, [1e-7, FLOOR]);
            if changes == 0 {
                let mut before = f64::INFINITY;
                for _ in 0..MAX_REFINEMENTS {
                    let (residual, error) = program.residual(&active, &balance);
                    if error <= 4.0 * f64::EPSILON || error > 0.3 * before {
                        break;
                    }
                    // A few rounds show whether the equations can be met at all.
                    let rounds = if before < 1e-9 || error < 1e-9 { MAX_ROUNDS } else { 6 };
                    let target = f64::EPSILON * if error < 1e-14 { 0.5 } else { 0.05 };
                    let (step, _) =
                        self.solve(residual, [balance.primal, balance.dual], target, rounds);
                    add(&mut unknowns, 1.0, &step);
                    (balance, before) = (program.balance(&unknowns), error);
                }
                // An item far smaller than the rest is heard at first. What goes on changing is noise.
                refined += 1;
                let most_floor = if refined == 1 { 1e-12 } else { FLOOR };
                changes =
                    program.revise(&mut active, &unknowns, &balance, [0.1 * EXACT, most_floor]);
            }
            if self.is_verbose {
                println!("{:4}  active set: {changes} changes", self.iterations);
            }
            if changes == 0 {
                let point = program.completed(&active, unknowns, &balance);
                return Ok((program.error(&point) <= EXACT).then_some(point));
            }
            setbacks += usize::from(changes >= fewest);
            fewest = fewest.min(changes);
            if setbacks > if changes <= 10 { 3 } else { 1 } || changes > 2 * fewest + 10 {
                break;
            }
        }
        Ok(None)
    }
}
