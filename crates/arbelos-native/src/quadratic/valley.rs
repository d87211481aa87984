//! Following a valley: a direction in which the objective has a slope and no curvature.
//!
//! `check` judges a slope against terms that grow with the point and cancel. Far enough along a
//! valley, any slope passes. So a point that has passed is searched for such a direction, whose slope
//! is judged against the objective's linear term alone.

use arbelos_ir::Result;
use arbelos_solve::nlp::Status;
use arbelos_sparse::largest;

use super::active_set::{Active, EXACT};
use super::check::Balance;
use super::interior::FINISHING_ROUNDS;
use super::scaled::{Point, Scaled};
use super::system::{LEFT_OUT, Run, add, dot};

/// A sum below this fraction of its terms is rounding error.
const ROUNDING: f64 = 1e-14;
/// Each round leaves of a curved direction about the ratio of the shift to its curvature.
const FLATTENING_ROUNDS: usize = 4;
/// Steps shorter than this fraction of the variables only tell which bounds hold.
const NO_MOVE: f64 = 1e-7;
const MAX_IDLE_STEPS: usize = 8;

/// Where the valleys from a point lead.
pub(super) enum Descent {
    /// There is none, so the point is a solution.
    None,
    Solution(Point),
    Failure(Status),
}

impl Scaled<'_> {
    /// The bounds that a point lies on, with a multiplier that is more than rounding error.
    fn binding(&self, point: &Point, balance: &Balance) -> Active {
        let (n, Balance { sums, sizes, primal, dual }) = (self.slope.len(), balance);
        let side = |k: usize| {
            let [value, lam, force] = match k < n {
                true => [point.unknowns[k], point.prices[k], sizes[k]],
                false => [sums[k], point.unknowns[k], *dual],
            };
            let side = u8::from(lam > 0.0);
            let distance = (value - self.bounds[usize::from(side)][k]).abs();
            let binds = lam.abs() > ROUNDING * force && lam.abs() / dual > distance / primal;
            (binds || self.is_equality(k)).then_some(side)
        };
        (0..sums.len()).map(side).collect()
    }

    /// `-(P x + q + Aᵀ y)` with twice the digits, so that a small slope survives large terms.
    fn downhill(&self, unknowns: &[f64]) -> Vec<f64> {
        let line = |(&slope, (columns, values)): (&f64, (&[u32], &[f64]))| {
            let (mut sum, mut lost) = (slope, 0.0);
            for (&k, value) in columns.iter().zip(values) {
                let term = value * unknowns[k as usize];
                let next = sum + term;
                let part = next - sum;
                lost += (sum - (next - part)) + (term - part);
                lost += value.mul_add(unknowns[k as usize], -term);
                sum = next;
            }
            -(sum + lost)
        };
        let mut found: Vec<f64> = self.slope.iter().zip(self.matrices.lines()).map(line).collect();
        found.resize(unknowns.len(), 0.0);
        found
    }

    /// `P d` and then `A d`, with zero for each sum that is below `share` of its terms.
    fn image(&self, direction: &[f64], share: f64) -> Vec<f64> {
        let line = |(columns, values): (&[u32], &[f64])| {
            let terms = columns.iter().zip(values).map(|(&k, value)| value * direction[k as usize]);
            let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), x| (sum + x, size + x.abs()));
            if f64::abs(sum) <= share * size { 0.0 } else { sum }
        };
        self.matrices.lines().map(line).collect()
    }
}

impl Run<'_> {
    /// A direction that keeps the active items, and in which the objective falls with no curvature.
    fn valley(&mut self, active: &Active, unknowns: &[f64]) -> Result<Option<Vec<f64>>> {
        let (program, n) = (self.program, self.program.slope.len());
        let entry = |(k, side): (usize, &Option<u8>)| match (k < n, side) {
            (true, Some(_)) => LEFT_OUT,
            (false, None) => -LEFT_OUT,
            _ => 0.0,
        };
        self.factor(active.iter().enumerate().map(entry).collect())?;
        // Only the shift resists such a direction, so it dominates the solution.
        let downhill = program.downhill(unknowns);
        let mut direction = self.solve_shifted(downhill.clone());
        for _ in 0..FLATTENING_ROUNDS {
            direction[n..].fill(0.0);
            let before = largest(&direction);
            let curved = self.solve_shifted(program.matrices.multiply(&direction));
            add(&mut direction[..n], -1.0, &curved);
            let after = largest(&direction);
            if after.is_nan() || after <= 1e-6 * before {
                return Ok(None);
            }
            direction
                .iter_mut()
                .for_each(|x| *x = if x.abs() > ROUNDING * after { *x } else { 0.0 });
        }
        let (fall, linear) = (dot(&downhill, &direction), -dot(&program.slope, &direction[..n]));
        let terms: f64 = program.slope.iter().zip(&direction).map(|(q, d)| (q * d).abs()).sum();
        let image = program.image(&direction, ROUNDING);
        let is_flat = (0..image.len()).all(|k| image[k] == 0.0 || (k >= n && active[k].is_none()));
        let falls = fall > EXACT * terms && (0.5..2.0).contains(&(linear / fall));
        Ok((is_flat && falls).then_some(direction))
    }

    /// Follows each valley from a point that has passed the check, to the bound that ends it.
    pub fn descend(&mut self, mut point: Point, tolerance: f64) -> Result<Descent> {
        let (program, n) = (self.program, self.program.slope.len());
        let (steepest, mut descent) = (largest(&program.slope), Descent::None);
        loop {
            let balance = program.balance(&point.unknowns);
            let Balance { sums, sizes, primal, .. } = &balance;
            let may_hide = |k: usize| {
                let slope = if program.slope[k] == 0.0 { steepest } else { program.slope[k].abs() };
                (sums[k] + point.prices[k]).abs() + ROUNDING * sizes[k] > EXACT * slope
            };
            if steepest == 0.0 || !(0..n).any(may_hide) {
                return Ok(descent);
            }
            let mut active = program.binding(&point, &balance);
            let (mut unknowns, mut has_moved, mut idle) = (point.unknowns, false, 0);
            (n..active.len()).filter(|&k| active[k].is_none()).for_each(|k| unknowns[k] = 0.0);
            while idle < MAX_IDLE_STEPS
                && let Some(direction) = self.valley(&active, &unknowns)?
            {
                let (mut rates, mut values) =
                    (program.image(&direction, ROUNDING), program.matrices.multiply(&unknowns));
                rates[..n].copy_from_slice(&direction[..n]);
                values[..n].copy_from_slice(&unknowns[..n]);
                let room = |k: usize| match (active[k], rates[k]) {
                    (Some(_), _) | (_, 0.0) => f64::INFINITY,
                    (_, rate) => (program.bounds[usize::from(rate > 0.0)][k] - values[k]) / rate,
                };
                let rooms: Vec<f64> = (0..active.len()).map(|k| room(k).max(0.0)).collect();
                let length = rooms.iter().copied().fold(f64::INFINITY, f64::min);
                if length == f64::INFINITY {
                    return Ok(Descent::Failure(Status::UNBOUNDED));
                }
                if length * largest(&direction) <= NO_MOVE * primal {
                    idle += 1;
                } else if self.goes_on() {
                    (has_moved, idle) = (true, 0);
                } else {
                    return Ok(Descent::Failure(Status::ITERATION_LIMIT));
                }
                add(&mut unknowns, length, &direction);
                for k in (0..active.len()).filter(|&k| rooms[k] <= length * (1.0 + EXACT)) {
                    active[k] = Some(u8::from(rates[k] > 0.0));
                }
            }
            if !has_moved {
                return Ok(descent);
            }
            point = match self.settle(active.clone(), &unknowns, FINISHING_ROUNDS)? {
                Some(exact) => exact,
                None => {
                    let balance = program.balance(&unknowns);
                    program.completed(&active, unknowns, &balance)
                }
            };
            if program.error(&point) > tolerance.max(EXACT) {
                return Ok(Descent::Failure(Status::NO_STEP));
            }
            descent = Descent::Solution(point.clone());
        }
    }
}
