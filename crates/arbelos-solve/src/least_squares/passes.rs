//! A fit as several passes of the trust-region iteration, and the check of where it ends.
//!
//! One pass can stop early: its radius may shrink to nothing on a slope, its scaling may hide a
//! variable, a heavy residual may hide the light ones, and it cannot leave a point where a variable
//! has no slope, or a saddle. Each of those gets a pass of its own, which is kept if it lowers the cost.

use arbelos_ir::{Buffer, ErrorKind, Poll, Result, fail};
use arbelos_sparse::{is_finite, largest};

use super::heavy::lightened;
use super::model::dot;
use super::probes::Plateau;
use super::trust_region::{Pass, Scaling};
use super::{Fit, LeastSquares, Progress, Stop, Tolerances};
use crate::nlp::check_bounds;
use crate::panics::contained;

/// A residual that outweighs the others this much is brought down to that, to let them be seen.
const MAX_WEIGHT: f64 = 1e6;
/// With heavy residuals, a first pass that needs more evaluations than this is creeping.
const MAX_DIRECT_EVALUATIONS: usize = 100;
/// The relative moves that are tried from a point where a slope is zero or infinite.
const NUDGES: [f64; 4] = [1e-3, -1e-3, 0.3, -0.3];

/// What the model gives, unless it fails. Only an interruption is an error.
pub(super) fn attempted<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
        outcome => Ok(outcome.ok()),
    }
}

/// What one variable can do for the residuals that it moves. Each is in the residuals' units.
#[derive(Clone, Copy, Default)]
struct Column {
    /// How much of them it could remove within its bounds, by the linear model.
    removable: f64,
    /// Their size.
    residual: f64,
    /// The size of what all variables contribute to them.
    terms: f64,
}

impl LeastSquares {
    /// Fits from `start`, between `lower` and `upper`. An error in the model is one of the fit only
    /// if shorter steps do not avoid it.
    pub fn fit(
        &self,
        tolerances: Tolerances,
        [start, lower, upper]: [&[f64]; 3],
        params: &[Buffer],
        poll: Poll,
    ) -> Result<Fit> {
        let n = self.pattern.shape()[1];
        if [start, lower, upper].iter().any(|vector| vector.len() != n) {
            fail!(Signature, "the start and each bound must have {n} elements");
        }
        check_bounds("variable", [lower, upper])?;
        if let Some(k) = start.iter().position(|x| !x.is_finite()) {
            fail!(Value, "element {k} of the start is {}", start[k]);
        }
        if !(tolerances.ftol >= 0.0 && tolerances.xtol >= 0.0 && tolerances.gtol >= 0.0) {
            fail!(Value, "ftol, xtol and gtol must not be negative");
        }
        let start = (0..n).map(|k| start[k].clamp(lower[k], upper[k])).collect();
        let passes = Passes { model: self, tolerances, bounds: [lower, upper], params, poll };
        contained(|| passes.run(start))
    }
}

/// What all passes of one fit share.
pub(super) struct Passes<'p> {
    pub model: &'p LeastSquares,
    pub tolerances: Tolerances,
    pub bounds: [&'p [f64]; 2],
    pub params: &'p [Buffer<'p>],
    pub poll: Poll<'p>,
}

impl Passes<'_> {
    /// The first pass. Heavy residuals that are curved leave a valley so narrow that it creeps. They
    /// are then made light, and brought back to their weight in stages.
    fn first(&self, start: Vec<f64>) -> Result<Fit> {
        let heavy = |fit: &Fit, ratio: f64| lightened(&self.model.pattern, &fit.jacobian, ratio);
        let pass = |start| Pass { start, scaling: Scaling::Sizes, weights: None, spent: 0 };
        let mut slopes = self.model.jacobian.bind(self.params)?;
        let is_heavy = self.tolerances.max_evaluations > 10 * MAX_DIRECT_EVALUATIONS
            && attempted(slopes.call(&[&start], self.poll))?
                .is_some_and(|slopes| lightened(&self.model.pattern, slopes, 1.0).is_some());
        drop(slopes);
        if !is_heavy {
            return self.iterate(pass(start));
        }
        let tolerances = Tolerances { max_evaluations: MAX_DIRECT_EVALUATIONS, ..self.tolerances };
        let mut fit = Passes { tolerances, ..*self }.iterate(pass(start))?;
        if fit.stop != Stop::Exhausted {
            return Ok(fit);
        }
        let mut x = fit.x.clone();
        for weights in [1.0, 1e1, 1e2, 1e4, 1e6].map(|ratio| heavy(&fit, ratio)) {
            let stage = self.resume(&x, weights, fit.evaluations)?;
            (x, fit.evaluations) = (stage.x, stage.evaluations);
        }
        let staged = self.resume(&x, None, fit.evaluations)?;
        if !self.adopt(&mut fit, staged) {
            let rest = self.resume(&fit.x, None, fit.evaluations)?;
            fit.stop = rest.stop;
            self.adopt(&mut fit, rest);
        }
        Ok(fit)
    }

    fn run(&self, start: Vec<f64>) -> Result<Fit> {
        let (mut fit, mut is_refuted) = (self.first(start)?, false);
        loop {
            let is_as_asked = fit.stop == Stop::Gradient && self.tolerances.gtol > 0.0;
            if fit.stop == Stop::Exhausted || largest(&fit.residuals) == 0.0 {
                break;
            }
            let is_finite = is_finite(&fit.jacobian) && is_finite(&fit.residuals);
            let has_gained = (is_finite
                && !is_as_asked
                && (self.rescale(&mut fit)? || self.reweigh(&mut fit)?))
                || self.nudge(&mut fit)?;
            if has_gained {
                continue;
            } else if !is_finite || matches!(fit.stop, Stop::Exhausted | Stop::NotFinite) {
                break;
            }
            let lower = match self.across_plateau(&fit)? {
                Plateau::Exit(point) => Some(point),
                Plateau::Lowest => self.beside_saddle(&fit)?,
                Plateau::Endless => {
                    is_refuted = true;
                    None
                }
            };
            let Some(start) = lower else { break };
            let spent = fit.evaluations + 1;
            let next =
                self.iterate(Pass { start, scaling: Scaling::Sizes, weights: None, spent })?;
            // A gain that the user's tolerances call none is no reason to fail.
            if !self.adopt(&mut fit, next) {
                break;
            }
        }
        let is_exact = largest(&fit.residuals) == 0.0;
        fit.stop = match fit.stop {
            stop if is_exact && stop.is_success() => stop,
            _ if is_exact => Stop::Cost,
            _ if is_refuted => Stop::Stalled,
            Stop::Stalled | Stop::Step | Stop::Cost if self.is_on_slope(&fit) => Stop::Stalled,
            Stop::Stalled => Stop::Step,
            stop => stop,
        };
        Ok(fit)
    }

    /// The size of what the variables contribute to each residual, which sets its rounding error.
    pub fn terms(&self, x: &[f64], jacobian: &[f64]) -> Vec<f64> {
        let mut terms = vec![0.0; self.model.pattern.shape()[0]];
        for ((row, column), entry) in self.model.pattern.entries().zip(jacobian) {
            terms[row as usize] += (entry * x[column as usize]).abs();
        }
        terms
    }

    /// The length of each column of a Jacobian.
    pub fn lengths(&self, jacobian: &[f64]) -> Vec<f64> {
        let (n, columns) = (self.model.pattern.shape()[1], self.model.pattern.columns());
        let entries = || columns.iter().map(|&k| k as usize).zip(jacobian);
        let (mut most, mut sums) = (vec![f64::MIN_POSITIVE; n], vec![0.0; n]);
        entries().for_each(|(k, entry)| most[k] = most[k].max(entry.abs()));
        entries().for_each(|(k, entry)| sums[k] += (entry / most[k]).powi(2));
        most.iter().zip(sums).map(|(most, sum)| most * f64::sqrt(sum)).collect()
    }

    fn columns(&self, fit: &Fit) -> Vec<Column> {
        let (lengths, terms) = (self.lengths(&fit.jacobian), self.terms(&fit.x, &fit.jacobian));
        let mut columns = vec![Column::default(); fit.x.len()];
        for ((row, k), entry) in self.model.pattern.entries().zip(&fit.jacobian) {
            let (row, k) = (row as usize, k as usize);
            let share = if *entry == 0.0 { 0.0 } else { entry / lengths[k] };
            columns[k].removable += share * fit.residuals[row];
            columns[k].residual += (share * fit.residuals[row]).abs();
            columns[k].terms += share.abs() * terms[row];
        }
        for (k, column) in columns.iter_mut().enumerate() {
            let room = (self.bounds[usize::from(column.removable < 0.0)][k] - fit.x[k]).abs();
            column.removable = column.removable.abs().min(room * lengths[k]);
        }
        columns
    }

    /// Whether some variable could still remove a good part of its residuals. The margins allow for
    /// noise in a model, as an integrator's, and for tolerances that the user has loosened.
    fn is_on_slope(&self, fit: &Fit) -> bool {
        let Tolerances { ftol, xtol, .. } = self.tolerances;
        let rounding = (1e-14 * (2.0 * fit.history[0].cost).sqrt()).min(1e-10);
        self.columns(fit).iter().any(|column| {
            column.removable > (10.0 * ftol.sqrt()).max(0.01) * column.residual
                && column.removable > (10.0 * xtol).max(1e-3) * column.terms
                && column.removable > rounding
        })
    }

    /// Whether `next` has a lower cost than `fit`, by more than rounding or `ftol` can account for.
    fn is_lower(&self, fit: &Fit, next: &[f64]) -> bool {
        let terms = self.terms(&fit.x, &fit.jacobian);
        let size = largest(&fit.residuals);
        let (mut fall, mut changed) = (0.0, 0.0);
        for ((old, new), terms) in fit.residuals.iter().zip(next).zip(terms) {
            let noise = if terms.is_finite() { 8.0 * f64::EPSILON * terms } else { 0.0 };
            let [old, new] = [old, new].map(|r| (r.abs() - noise).max(0.0) / size);
            fall += (old - new) * (old + new);
            changed += if old == new { 0.0 } else { old * old };
        }
        is_finite(next) && fall > self.tolerances.ftol.max(1e-9) * changed
    }

    /// Goes on from `fit` with a pass, if that lowers the cost. Returns whether it did.
    fn adopt(&self, fit: &mut Fit, mut next: Fit) -> bool {
        fit.evaluations = next.evaluations;
        if !self.is_lower(fit, &next.residuals) {
            // What could not be confirmed is no success.
            if next.stop == Stop::Exhausted && self.is_on_slope(fit) {
                fit.stop = Stop::Exhausted;
            }
            return false;
        }
        let is_same_start = next.history[0].cost == fit.history[fit.history.len() - 1].cost;
        let later: Vec<Progress> = next.history.split_off(usize::from(is_same_start));
        next.history = std::mem::take(&mut fit.history);
        next.history.extend(later);
        *fit = next;
        true
    }

    fn resume(&self, start: &[f64], weights: Option<Vec<f64>>, spent: usize) -> Result<Fit> {
        self.iterate(Pass { start: start.to_vec(), scaling: Scaling::Slopes, weights, spent })
    }

    /// A pass with a new radius, in variables that all have the same effect on the residuals.
    fn rescale(&self, fit: &mut Fit) -> Result<bool> {
        match self.resume(&fit.x, None, fit.evaluations) {
            Ok(next) => Ok(self.adopt(fit, next)),
            // A variable with next to no effect is sent far in this pass, where the model may fail.
            Err(error) if error.kind() == ErrorKind::Solver => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// A pass in which residuals that are down to rounding, and are far heavier than the rest, have
    /// less weight. They act as constraints either way. A plain pass then restores their last digits.
    fn reweigh(&self, fit: &mut Fit) -> Result<bool> {
        let terms = self.terms(&fit.x, &fit.jacobian);
        let is_met = |row: u32| {
            fit.residuals[row as usize].abs() <= 100.0 * f64::EPSILON * terms[row as usize]
        };
        let entries = || self.model.pattern.entries().zip(&fit.jacobian);
        let light: Vec<f64> =
            entries().map(|((row, _), &entry)| if is_met(row) { 0.0 } else { entry }).collect();
        let (lengths, mut weights) = (self.lengths(&light), vec![1f64; terms.len()]);
        for ((row, column), entry) in entries() {
            let (weight, length) = (&mut weights[row as usize], lengths[column as usize]);
            if length > 0.0 {
                *weight = weight.min(MAX_WEIGHT * length / entry.abs());
            }
        }
        if weights.iter().all(|&weight| weight > 0.1) {
            return Ok(false);
        }
        let lighter = self.resume(&fit.x, Some(weights), fit.evaluations)?;
        let mut next = self.resume(&lighter.x, None, lighter.evaluations)?;
        if lighter.stop == Stop::Exhausted {
            next.stop = Stop::Exhausted;
        }
        Ok(self.adopt(fit, next))
    }

    /// A pass from a point nearby, if a variable has no slope or an infinite one. Such a point may
    /// be a peak, a saddle or the tip of a cone, and the linear model cannot tell.
    fn nudge(&self, fit: &mut Fit) -> Result<bool> {
        let ([lower, upper], lengths) = (self.bounds, self.lengths(&fit.jacobian));
        let is_blind = |k: usize| !lengths[k].is_normal() && lower[k] < upper[k];
        if !(0..fit.x.len()).any(is_blind) || !is_finite(&fit.residuals) {
            return Ok(false);
        }
        let mut residuals = self.model.residuals.bind(self.params)?;
        // The second round moves neighbours in opposite directions.
        for (nudge, period) in [1, 2].into_iter().flat_map(|period| NUDGES.map(|x| (x, period))) {
            if fit.evaluations >= self.tolerances.max_evaluations {
                fit.stop = Stop::Exhausted;
                break;
            }
            let moved = |(k, &x): (usize, &f64)| {
                // Multiples of the golden ratio move no two variables alike.
                let share = 0.5 + (k as f64 * 0.618_033_988_749_895).fract();
                let way = if k % period == 0 { share } else { -share };
                let size = if x == 0.0 { (upper[k] - lower[k]).min(1.0) } else { x.abs() };
                if is_blind(k) { (x + nudge * way * size).clamp(lower[k], upper[k]) } else { x }
            };
            let start: Vec<f64> = fit.x.iter().enumerate().map(moved).collect();
            fit.evaluations += 1;
            let Some(found) = attempted(residuals.call(&[&start], self.poll))? else { continue };
            // Beside an infinite slope the cost may rise in one variable and fall in another.
            let is_promising = match fit.stop {
                Stop::NotFinite => is_finite(found) && start != fit.x,
                _ => dot(found, found) < dot(&fit.residuals, &fit.residuals),
            };
            if is_promising {
                let pass =
                    Pass { start, scaling: Scaling::Sizes, weights: None, spent: fit.evaluations };
                let next = self.iterate(pass)?;
                if self.adopt(fit, next) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
