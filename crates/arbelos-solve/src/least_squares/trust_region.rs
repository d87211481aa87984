//! The trust-region iteration. A variable on a bound is held while it would move outwards, and each
//! step is cut off at the bounds.

use arbelos_ir::{Buffer, Error, ErrorKind, Poll, Result, fail};

use super::model::{Model, dot, norm};
use super::{Fit, LeastSquares, Progress, Stop, Tolerances};
use crate::factors::{add_transposed, largest, multiply};
use crate::nlp::check_bounds;
use crate::panics::contained;

/// A change in the cost below this fraction of it may be rounding error.
const NOISE: f64 = 1e-13;
/// A step is computed again this often, without the variables that it pushes against their bounds.
const MAX_HOLDING_ROUNDS: usize = 4;
/// A fit that ends with a [`steepness`](LeastSquares::steepness) above this is not at a minimum.
const STEEP: f64 = 0.1;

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
        if ![tolerances.ftol, tolerances.xtol, tolerances.gtol]
            .iter()
            .all(|tolerance| *tolerance >= 0.0)
        {
            fail!(Value, "ftol, xtol and gtol must not be negative");
        }
        contained(|| {
            let run = |tolerances, start: &[f64]| {
                self.iterate(tolerances, start, [lower, upper], params, poll)
            };
            let mut fit = run(tolerances, start)?;
            // Rough residuals can shrink the radius to nothing on a slope. A new radius may get past.
            while fit.stop == Stop::Stalled {
                let (done, cost) = (fit.evaluations, dot(&fit.residuals, &fit.residuals));
                let max_evaluations = tolerances.max_evaluations.saturating_sub(done);
                if max_evaluations == 0 {
                    return Ok(Fit { stop: Stop::Exhausted, ..fit });
                }
                let mut next = run(Tolerances { max_evaluations, ..tolerances }, &fit.x)?;
                if dot(&next.residuals, &next.residuals) >= 0.99 * cost {
                    let is_far = self.steepness(&fit, [lower, upper]) > STEEP;
                    let stop = if is_far { Stop::Stalled } else { Stop::Step };
                    return Ok(Fit { stop, evaluations: done + next.evaluations, ..fit });
                }
                let later = next.history[1..].iter();
                fit.history.extend(
                    later.map(|&each| Progress { evaluations: each.evaluations + done, ..each }),
                );
                (next.history, next.evaluations) = (fit.history, next.evaluations + done);
                fit = next;
            }
            Ok(fit)
        })
    }

    /// The most of the residuals that one free variable could remove by the linear model, as a part of
    /// them or of what the variables contribute to them, whichever is larger.
    fn steepness(&self, fit: &Fit, [lower, upper]: [&[f64]; 2]) -> f64 {
        let mut squares = vec![0.0; fit.x.len()];
        for ((_, column), entry) in self.pattern.entries().zip(&fit.jacobian) {
            squares[column as usize] += entry * entry;
        }
        let removable = |k: usize| {
            let room =
                if fit.gradient[k] > 0.0 { fit.x[k] - lower[k] } else { upper[k] - fit.x[k] };
            let length = squares[k].sqrt();
            if length > 0.0 { (fit.gradient[k].abs() / length).min(room * length) } else { 0.0 }
        };
        let most = (0..fit.x.len()).map(removable).fold(0.0, f64::max);
        let parts: Vec<f64> =
            fit.x.iter().zip(&squares).map(|(x, square)| x * square.sqrt()).collect();
        most / norm(&parts).max(norm(&fit.residuals))
    }

    /// Ends as `Stalled` wherever it is the radius that makes the steps tiny.
    fn iterate(
        &self,
        tolerances: Tolerances,
        start: &[f64],
        [lower, upper]: [&[f64]; 2],
        params: &[Buffer],
        poll: Poll,
    ) -> Result<Fit> {
        let (Tolerances { ftol, xtol, gtol, max_evaluations }, [m, n]) =
            (tolerances, self.pattern.shape());
        let (mut residuals, mut jacobian) =
            (self.residuals.bind(params)?, self.jacobian.bind(params)?);
        let x: Vec<f64> = (0..n).map(|k| start[k].clamp(lower[k], upper[k])).collect();
        let mut fit = Fit {
            residuals: residuals.call(&[&x], poll)?.to_vec(),
            jacobian: Vec::new(),
            gradient: Vec::new(),
            stop: Stop::Exhausted,
            evaluations: 1,
            history: Vec::new(),
            x,
        };
        let mut model = Model::new(&self.pattern, self.is_dense());
        let (mut radius, mut length) =
            (Some(norm(&fit.x)).filter(|&size| size > 1e-6).unwrap_or(1.0), 0.0);
        let (mut stop, mut change) = (None, vec![0.0; m]);
        loop {
            let (x, found, gradient) = (&mut fit.x, &mut fit.residuals, &mut fit.gradient);
            fit.jacobian = jacobian.call(&[x], poll)?.to_vec();
            *gradient = vec![0.0; n];
            add_transposed(&self.pattern, &fit.jacobian, found, gradient);
            let is_blocked = |k: usize, x: &[f64], way: f64| {
                (x[k] == lower[k] && way <= 0.0) || (x[k] == upper[k] && way >= 0.0)
            };
            let is_held: Vec<bool> = (0..n).map(|k| is_blocked(k, x, -gradient[k])).collect();
            let free: Vec<f64> =
                (0..n).map(|k| if is_held[k] { 0.0 } else { gradient[k] }).collect();
            let (cost, optimality) = (0.5 * dot(found, found), largest(&free));
            fit.history.push(Progress {
                cost,
                optimality,
                step: length,
                evaluations: fit.evaluations,
            });
            stop = match stop {
                _ if !(cost + largest(gradient)).is_finite() => Some(Stop::NotFinite),
                _ if optimality <= gtol => Some(Stop::Gradient),
                stop => stop,
            };
            if let Some(stop) = stop {
                return Ok(Fit { stop, ..fit });
            }
            model.update(&fit.jacobian, &is_held, found, poll)?;
            let mut held = is_held.clone();
            let mut trouble = None::<Option<Error>>;
            // Ever shorter steps, until one lowers the cost.
            loop {
                poll()?;
                if fit.evaluations >= max_evaluations {
                    return Ok(fit);
                }
                if held != is_held {
                    held.clone_from(&is_held);
                    model.update(&fit.jacobian, &held, found, poll)?;
                }
                let (mut step, mut is_full) = model.step(radius, norm(&free))?;
                for _ in 0..MAX_HOLDING_ROUNDS {
                    let is_pushed =
                        |k: usize| !held[k] && step[k] != 0.0 && is_blocked(k, x, step[k]);
                    if !(0..n).any(is_pushed) {
                        break;
                    }
                    held = (0..n).map(|k| held[k] || is_pushed(k)).collect();
                    model.update(&fit.jacobian, &held, found, poll)?;
                    (step, is_full) = model.step(radius, norm(&free))?;
                }
                let wished = norm(&step);
                let moved = |k: usize| {
                    if held[k] { x[k] } else { (x[k] + step[k]).clamp(lower[k], upper[k]) }
                };
                let trial: Vec<f64> = (0..n).map(moved).collect();
                let is_tiny = (0..n).all(|k| {
                    held[k]
                        || step[k].abs() <= xtol.max(f64::EPSILON) * (xtol.max(1e-30) + x[k].abs())
                });
                (0..n).for_each(|k| step[k] = trial[k] - x[k]);
                multiply(&self.pattern, &fit.jacobian, &step, &mut change);
                let expected = -dot(gradient, &step) - 0.5 * dot(&change, &change);
                fit.evaluations += 1;
                let fall = match residuals.call(&[&trial], poll) {
                    Ok(new) => {
                        0.5 * found
                            .iter()
                            .zip(new)
                            .map(|(old, new)| (old - new) * (old + new))
                            .sum::<f64>()
                    }
                    Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                    Err(error) => {
                        trouble = Some(Some(error));
                        f64::NAN
                    }
                };
                if !fall.is_finite() {
                    trouble.get_or_insert(None);
                }
                let ratio = if expected > 0.0 { fall / expected } else { 0.0 };
                // Near the minimum the cost no longer shows progress, but shrinking steps do.
                let is_polish = is_full
                    && expected.abs().max(fall.abs()) <= NOISE * cost
                    && !fall.is_nan()
                    && wished < length;
                if is_tiny {
                    let short = if is_full { Stop::Step } else { Stop::Stalled };
                    stop = Some(if trouble.is_some() { Stop::NotFinite } else { short });
                } else if (ratio > 0.25 || is_polish)
                    && held == is_held
                    && is_full
                    && wished <= norm(&step) * 1.001
                    && expected <= ftol * cost
                {
                    stop = Some(Stop::Cost);
                }
                if ratio > 0.75 && !is_full {
                    radius *= 2.0;
                } else if !(ratio >= 0.25 || is_polish) {
                    radius = 0.25 * wished.min(radius);
                }
                if fall > 0.0 || is_polish {
                    length = norm(&step);
                    (*x, *found) = (trial, residuals.result(0).to_vec());
                    break;
                }
                match (stop, trouble.take_if(|_| stop.is_some() || !wished.is_finite())) {
                    (_, Some(Some(error))) => {
                        let message =
                            format!("the fit failed after an error in the residuals: {error}");
                        return Err(Error::caused(ErrorKind::Solver, message, error));
                    }
                    (_, Some(None)) => return Ok(Fit { stop: Stop::NotFinite, ..fit }),
                    (Some(stop), None) => return Ok(Fit { stop, ..fit }),
                    (None, None) => {}
                }
            }
        }
    }
}
