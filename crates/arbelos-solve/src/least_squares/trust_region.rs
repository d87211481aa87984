//! The trust-region iteration. A variable on a bound is held while it would move outwards, and each
//! step is cut off at the bounds.

use arbelos_ir::{Error, ErrorKind, Result};
use arbelos_sparse::{add_transposed, is_finite, largest, multiply};

use super::model::{Model, dot, norm};
use super::passes::{Passes, attempted};
use super::{Fit, Progress, Stop, Tolerances};

/// A change in the cost below this fraction of it may be rounding error.
const NOISE: f64 = 1e-13;
/// A step is computed again this often, without the variables that it pushes against their bounds.
const MAX_HOLDING_ROUNDS: usize = 4;
/// After this many full steps in a row that hardly shrink, the next is stretched.
const MAX_CREEPING_STEPS: usize = 8;

/// The units in which the trust region is a ball. Neither depends on the user's units.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scaling {
    /// Each variable's size at the start, unless that is zero. This keeps one that has little effect
    /// from running off.
    Sizes,
    /// The move of each variable that changes the residuals by their size, at its steepest so far.
    Slopes,
}

/// One run of the iteration.
pub(super) struct Pass {
    pub start: Vec<f64>,
    pub scaling: Scaling,
    /// A factor for each residual. The fit that comes back has the residuals without it.
    pub weights: Option<Vec<f64>>,
    /// The evaluations of earlier passes.
    pub spent: usize,
}

impl Passes<'_> {
    /// Ends as `Stalled` wherever it is the radius that makes the steps tiny.
    pub(super) fn iterate(&self, Pass { start, scaling, weights, spent }: Pass) -> Result<Fit> {
        let Passes { model: problem, bounds: [lower, upper], params, poll, .. } = *self;
        let Tolerances { ftol, xtol, gtol, max_evaluations } = self.tolerances;
        let (pattern, [m, n]) = (&*problem.pattern, problem.pattern.shape());
        let (mut residuals, mut jacobian) =
            (problem.residuals.bind(params)?, problem.jacobian.bind(params)?);
        let mut fit = Fit {
            residuals: residuals.call(&[&start], poll)?.to_vec(),
            jacobian: Vec::new(),
            gradient: Vec::new(),
            stop: Stop::Exhausted,
            // A later pass starts where the residuals have been evaluated before.
            evaluations: spent.max(1),
            history: Vec::new(),
            x: start.clone(),
        };
        let weights = weights.unwrap_or_else(|| vec![1.0; m]);
        let mut model = Model::new(pattern, problem.is_dense());
        let (mut units, mut radius, mut length) = (vec![0.0; n], 1.0, 0.0);
        let (mut stop, mut change, mut last_step) = (None, vec![0.0; m], 0.0);
        let (mut first_size, mut creeping) = (None, 0);
        loop {
            let x = &mut fit.x;
            fit.jacobian = jacobian.call(&[x], poll)?.to_vec();
            fit.gradient = vec![0.0; n];
            add_transposed(pattern, &fit.jacobian, &fit.residuals, &mut fit.gradient);

            // The largest residual is brought near one, so that squares neither overflow nor vanish.
            let size = (0..m).map(|k| (weights[k] * fit.residuals[k]).abs()).fold(1e-300, f64::max);
            let level = (-size.log2().round()).exp2();
            let weighed = |values: &[f64]| -> Vec<f64> {
                values.iter().zip(&weights).map(|(value, weight)| value * weight * level).collect()
            };
            let found = weighed(&fit.residuals);
            let mut slopes: Vec<f64> = (pattern.entries().zip(&fit.jacobian))
                .map(|((row, _), entry)| entry * weights[row as usize])
                .collect();
            let (lengths, first_size) = (self.lengths(&slopes), *first_size.get_or_insert(size));
            for (k, unit) in units.iter_mut().enumerate() {
                let natural = Some(first_size / lengths[k]).filter(|unit| unit.is_normal());
                *unit = match (scaling, natural) {
                    (Scaling::Sizes, _) if *unit > 0.0 => *unit,
                    (Scaling::Sizes, Some(natural)) if x[k] == 0.0 => natural,
                    (Scaling::Sizes, _) => x[k].abs(),
                    (Scaling::Slopes, Some(natural)) if *unit == 0.0 || natural < *unit => natural,
                    (Scaling::Slopes, _) => *unit,
                };
            }
            let columns = pattern.columns().iter().map(|&k| k as usize);
            slopes.iter_mut().zip(columns).for_each(|(slope, k)| *slope *= units[k] * level);
            let mut gradient = vec![0.0; n];
            add_transposed(pattern, &slopes, &found, &mut gradient);

            let is_blocked = |k: usize, x: &[f64], way: f64| {
                (x[k] == lower[k] && way <= 0.0) || (x[k] == upper[k] && way >= 0.0)
            };
            let is_held: Vec<bool> = (0..n).map(|k| is_blocked(k, x, -gradient[k])).collect();
            let free = |slopes: &[f64]| -> Vec<f64> {
                (0..n).map(|k| if is_held[k] { 0.0 } else { slopes[k] }).collect()
            };
            let (optimality, slope) = (largest(&free(&fit.gradient)), norm(&free(&gradient)));
            fit.history.push(Progress {
                cost: 0.5 * dot(&fit.residuals, &fit.residuals),
                optimality,
                step: last_step,
                evaluations: fit.evaluations,
            });
            stop = match stop {
                _ if !(is_finite(&found) && is_finite(&slopes)) => Some(Stop::NotFinite),
                _ if slope == 0.0 || (gtol > 0.0 && optimality <= gtol) => Some(Stop::Gradient),
                stop => stop,
            };
            if let Some(stop) = stop {
                return Ok(Fit { stop, ..fit });
            }
            model.update(&slopes, &is_held, &found, poll)?;
            let terms = weighed(&self.terms(x, &fit.jacobian));
            let mut held = is_held.clone();
            let mut eval_failure = None::<Option<Error>>;
            // Ever shorter steps, until one lowers the cost.
            loop {
                poll()?;
                if fit.evaluations >= max_evaluations {
                    return Ok(fit);
                }
                if held != is_held {
                    held.clone_from(&is_held);
                    model.update(&slopes, &held, &found, poll)?;
                }
                let (mut step, mut is_full) = model.step(radius, slope)?;
                for _ in 0..MAX_HOLDING_ROUNDS {
                    let is_pushed =
                        |k: usize| !held[k] && step[k] != 0.0 && is_blocked(k, x, step[k]);
                    if !(0..n).any(is_pushed) {
                        break;
                    }
                    held = (0..n).map(|k| held[k] || is_pushed(k)).collect();
                    model.update(&slopes, &held, &found, poll)?;
                    (step, is_full) = model.step(radius, slope)?;
                }
                let wished = norm(&step);
                if !wished.is_finite() {
                    return Ok(Fit { stop: Stop::Stalled, ..fit });
                }
                let wish = |k: usize| if held[k] { 0.0 } else { step[k] * units[k] };
                let trial: Vec<f64> =
                    (0..n).map(|k| (x[k] + wish(k)).clamp(lower[k], upper[k])).collect();
                // A variable that tends to zero never changes little against itself. Its step is
                // tiny once that is lost in the rounding of every residual, or of its own start.
                let mut is_felt = vec![false; n];
                for ((row, k), slope) in pattern.entries().zip(&slopes) {
                    let (row, k) = (row as usize, k as usize);
                    let noise = f64::EPSILON * (terms[row] + found[row].abs());
                    is_felt[k] |= (slope * step[k]).abs() > noise;
                }
                let is_tiny = (0..n).all(|k| {
                    let least = xtol.max(f64::EPSILON) * x[k].abs() + 1e-30 * start[k].abs();
                    !is_felt[k] || wish(k).abs() <= least
                });
                let moves: Vec<f64> = (0..n).map(|k| trial[k] - x[k]).collect();
                for k in 0..n {
                    step[k] = if moves[k] == 0.0 { 0.0 } else { moves[k] / units[k] };
                }
                multiply(pattern, &slopes, &step, &mut change);
                let expected = -dot(&gradient, &step) - 0.5 * dot(&change, &change);
                fit.evaluations += 1;
                // The cost of the residuals that the step moves, so that no other can hide them.
                let (mut fall, mut cost) = (0.0, 0.0);
                match residuals.call(&[&trial], poll) {
                    Ok(new) => {
                        for ((old, new), change) in found.iter().zip(weighed(new)).zip(&change) {
                            fall += 0.5 * (old - new) * (old + new);
                            let is_moved = new != *old || *change != 0.0;
                            cost += if is_moved { 0.5 * old * old } else { 0.0 };
                        }
                    }
                    Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                    Err(error) => (eval_failure, fall) = (Some(Some(error)), f64::NAN),
                }
                if !fall.is_finite() {
                    eval_failure.get_or_insert(None);
                }
                let ratio = if expected > 0.0 { fall / expected } else { 0.0 };
                // Near the minimum the cost no longer shows progress, but shrinking steps do.
                let is_polish = is_full
                    && expected.abs().max(fall.abs()) <= NOISE * cost
                    && !fall.is_nan()
                    && wished < length;
                // A variable with a large offset can gain much from a relatively tiny step.
                let is_gaining =
                    xtol <= Tolerances::default().xtol && ratio > 0.25 && fall > 0.01 * cost;
                if is_tiny && !is_gaining {
                    let short = if is_full { Stop::Step } else { Stop::Stalled };
                    stop = Some(if eval_failure.is_some() { Stop::NotFinite } else { short });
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
                    let is_creeping = is_full && (0.9..1.1).contains(&(wished / length));
                    creeping = if is_creeping { creeping + 1 } else { 0 };
                    (length, last_step) = (norm(&step), norm(&moves));
                    (*x, fit.residuals) = (trial, residuals.result(0).to_vec());
                    // The residuals' own curvature can cancel that of the linear model, as it does
                    // under a loss that saturates. Steps then fall far short of the minimum.
                    if creeping > MAX_CREEPING_STEPS && stop.is_none() {
                        let (from, mut stretch) = (x.clone(), 1f64);
                        while stretch * length <= radius && fit.evaluations < max_evaluations {
                            let far = |k: usize| from[k] + stretch * moves[k];
                            let far: Vec<f64> =
                                (0..n).map(|k| far(k).clamp(lower[k], upper[k])).collect();
                            fit.evaluations += 1;
                            let Some(new) = attempted(residuals.call(&[&far], poll))? else {
                                break;
                            };
                            let pairs = weighed(&fit.residuals).into_iter().zip(weighed(new));
                            let fall: f64 = pairs.map(|(old, new)| (old - new) * (old + new)).sum();
                            if fall.is_nan() || fall < -NOISE * cost {
                                break;
                            } else if fall > 0.0 {
                                (*x, fit.residuals) = (far, new.to_vec());
                                last_step = (1.0 + stretch) * norm(&moves);
                            }
                            stretch *= 2.0;
                        }
                        creeping = 0;
                    }
                    break;
                }
                match (stop, eval_failure.take_if(|_| stop.is_some())) {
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
