//! Testing the point that a solver returns, in a way that does not depend on the problem's units.
//!
//! Each variable has a *size*. A constraint's *reach* is how far it moves when the variables move by
//! their sizes, and a variable's *weight* is the same for the terms of the Lagrangian. Violations are
//! measured against reaches, and slopes against weights.

use arbelos_ir::Result;
use arbelos_sparse::{add_transposed, largest};

use super::{Evaluator, Quantity, Request, Solution};
use crate::curvature::scattered;

/// What the user asked of a solution.
#[derive(Clone, Copy, Debug)]
pub struct Tolerances {
    /// The relative error in the optimality conditions.
    pub optimality: f64,
    /// The violation of a bound or a constraint, in its own units.
    pub violation: f64,
    /// Whether the solution is meant to be that of a barrier problem, and so short of its bounds.
    pub keeps_barrier: bool,
}

pub(super) fn violation(value: f64, [lower, upper]: [&[f64]; 2], k: usize) -> f64 {
    (lower[k] - value).max(value - upper[k]).max(0.0)
}

/// How far a value is short of the bound that its multiplier points to.
pub(super) fn gap(value: f64, multiplier: f64, [lower, upper]: [&[f64]; 2], k: usize) -> f64 {
    match lower[k] == upper[k] {
        true => 0.0,
        false => if multiplier < 0.0 { value - lower[k] } else { upper[k] - value }.max(0.0),
    }
}

/// The magnitude of a variable's start, if that tells its unit. An earlier solution does not, since
/// it is as near to its bounds as the barrier let it be.
fn hint(request: &Request, k: usize) -> Option<f64> {
    Some(request.start[k].abs()).filter(|&start| start > 1e-100 && request.multipliers.is_none())
}

/// The variables' magnitudes. One that is near zero takes that of its start, of its range, or one.
pub(super) fn sizes(request: &Request, x: &[f64]) -> Vec<f64> {
    let width = |k: usize| request.bounds[1][k] - request.bounds[0][k];
    let size = |k: usize| x[k].abs().max(hint(request, k).unwrap_or(1.0).min(width(k)).min(1.0));
    (0..x.len()).map(size).collect()
}

/// A change of the objective that is known to matter, unless the barrier would explain it.
fn objective_scale(evaluator: &mut Evaluator, end: &Solution, g: &[f64]) -> Result<Option<f64>> {
    let request = evaluator.request;
    let (Some(first), Some(last)) =
        (evaluator.objective(request.start)?, evaluator.objective(&end.x)?)
    else {
        return Ok(None);
    };
    let slack = |values: &[f64], lams: &[f64], bounds| -> f64 {
        let each = (0..lams.len()).map(|k| lams[k].abs() * gap(values[k], lams[k], bounds, k));
        each.filter(|product| product.is_finite()).sum()
    };
    let barrier =
        slack(&end.x, &end.lam_x, request.bounds) + slack(g, &end.lam_g, request.constraint_bounds);
    let scale = (first - last).abs().max(last.abs());
    Ok((scale > 10.0 * barrier).then_some(scale))
}

/// How far each variable can move before it meets a constraint that seems active only because
/// `sizes` are large. Either the solution is at zero, or the variable's unit is tiny.
fn room(
    request: &Request,
    Solution { x, lam_g, .. }: &Solution,
    g: &[f64],
    sizes: &[f64],
    entries: impl Iterator<Item = (usize, usize, f64)> + Clone,
) -> Vec<f64> {
    let (mut reaches, mut found) = (vec![[0.0; 2]; g.len()], sizes.to_vec());
    for (i, j, value) in entries.clone() {
        reaches[i] = [reaches[i][0] + value * x[j].abs(), reaches[i][1] + value * sizes[j]];
    }
    for (i, j, value) in entries {
        let gap = gap(g[i], lam_g[i], request.constraint_bounds, i);
        if 1e-3 * reaches[i][0] < gap && gap < 1e-2 * reaches[i][1] {
            found[j] = found[j].min(gap / value);
        }
    }
    found
}

/// The model at a point, with the scales that it has there.
pub(super) struct Assessment {
    pub sizes: Vec<f64>,
    pub reaches: Vec<f64>,
    /// The largest weight that a variable has from the objective's slope and from curvature.
    pub variation: f64,
    pub weights: Vec<f64>,
    pub curvatures: Vec<f64>,
    pub constraints: Vec<f64>,
    pub gradient: Vec<f64>,
    pub jacobian: Vec<f64>,
}

/// How far a point is from meeting the tolerances.
pub(super) struct Shortfall {
    /// The largest ratio of an error to its tolerance.
    pub ratio: f64,
    /// The least weight of a variable that has not converged.
    pub weight: f64,
}

/// The magnitudes of the diagonal of the Lagrangian's Hessian, and of the rest of each row times `x`.
fn curvatures(
    evaluator: &mut Evaluator,
    Solution { x, lam_g, .. }: &Solution,
    sizes: &[f64],
    [gradient, jacobian]: [&[f64]; 2],
) -> Result<[Vec<f64>; 2]> {
    let (mut own, mut others) = (vec![0.0; x.len()], vec![0.0; x.len()]);
    if let Some(pattern) = evaluator.hessian {
        let values = evaluator.value(Quantity::Hessian, &[x, &[1.0], lam_g])?.unwrap_or_default();
        for ((i, j), value) in pattern.entries().zip(values) {
            let (i, j) = (i as usize, j as usize);
            if i == j {
                own[i] = value.abs();
            } else {
                others[i] += (value * x[j]).abs();
                others[j] += (value * x[i]).abs();
            }
        }
        return Ok([own, others]);
    }
    // One difference of the slopes stands in for both.
    const STEP: f64 = 1e-5;
    let length = |k: usize| STEP * x[k].abs().max(STEP * sizes[k]);
    let moved = evaluator.moved(x, |k| length(k) * scattered(k));
    if let Some(mut slope) = evaluator.value(Quantity::Gradient, &[&moved])?
        && let Some(mut change) = evaluator.value(Quantity::Jacobian, &[&moved])?
    {
        change.iter_mut().zip(jacobian).for_each(|(new, old)| *new -= old);
        add_transposed(evaluator.jacobian, &change, lam_g, &mut slope);
        for k in (0..x.len()).filter(|&k| length(k) > 0.0) {
            own[k] = (slope[k] - gradient[k]).abs() / length(k);
        }
    }
    Ok([own, others])
}

impl Assessment {
    /// There is none where the model or its slopes are not finite. Where a size is in doubt, one
    /// that `is_wary` takes the smaller, which may be reason to go on but never to fail.
    pub fn new(
        evaluator: &mut Evaluator,
        end: &Solution,
        is_wary: bool,
    ) -> Result<Option<Assessment>> {
        let Solution { x, lam_g, lam_x, .. } = end;
        let (Some(constraints), Some(gradient), Some(jacobian)) = (
            evaluator.value(Quantity::Constraints, &[x])?,
            evaluator.value(Quantity::Gradient, &[x])?,
            evaluator.value(Quantity::Jacobian, &[x])?,
        ) else {
            return Ok(None);
        };
        let (request, entries) = (evaluator.request, evaluator.jacobian.entries().zip(&jacobian));
        let entries = entries.map(|((i, j), value)| (i as usize, j as usize, value.abs()));
        let mut sizes = sizes(request, x);
        let [own, others] = curvatures(evaluator, end, &sizes, [&gradient, &jacobian])?;
        let is_guessed = |&k: &usize| hint(request, k).is_none();
        if (0..x.len()).any(|k| is_guessed(&k) && sizes[k] > x[k].abs()) {
            // A variable whose unit is a guess is no larger than would change the objective wholly.
            let limit =
                |scale: f64, k: usize| (scale / gradient[k].abs()).min((scale / own[k]).sqrt());
            let limits = match objective_scale(evaluator, end, &constraints)? {
                Some(scale) => (0..x.len()).map(|k| limit(scale, k)).collect(),
                None if is_wary => room(request, end, &constraints, &sizes, entries.clone()),
                None => sizes.clone(),
            };
            for k in (0..x.len()).filter(is_guessed) {
                sizes[k] = sizes[k].min(limits[k]).max(x[k].abs());
            }
        }
        let (mut variation, mut weights) = (0.0f64, vec![0.0; x.len()]);
        for k in (0..x.len()).filter(|&k| request.bounds[0][k] < request.bounds[1][k]) {
            weights[k] = sizes[k] * (own[k] * sizes[k] + others[k] + gradient[k].abs());
            variation = variation.max(weights[k]);
            weights[k] += sizes[k] * lam_x[k].abs();
        }
        let mut reaches = vec![0.0; lam_g.len()];
        for (i, j, value) in entries {
            reaches[i] += value * sizes[j];
            weights[j] += value * lam_g[i].abs() * sizes[j];
        }
        // A constraint with no slope here may yet move further away.
        if reaches.contains(&0.0) {
            let moved = evaluator.moved(x, |k| sizes[k] * scattered(k));
            let there = evaluator.value(Quantity::Constraints, &[&moved])?.unwrap_or_default();
            for (k, value) in there.into_iter().enumerate() {
                if reaches[k] == 0.0 {
                    reaches[k] = (value - constraints[k]).abs();
                }
            }
        }
        // All the terms of a variable that the objective does not read may be the barrier's.
        for (weight, slope) in weights.iter_mut().zip(&gradient) {
            *weight = weight.max(variation * if *slope == 0.0 { 1e-2 } else { 1e-24 });
        }
        Ok(Some(Assessment {
            sizes,
            reaches,
            variation,
            weights,
            curvatures: own,
            constraints,
            gradient,
            jacobian,
        }))
    }

    /// The gradient of the Lagrangian, in the variables that are not fixed.
    fn slopes(&self, evaluator: &Evaluator, [lam_g, lam_x]: [&[f64]; 2]) -> Vec<f64> {
        let mut slopes: Vec<f64> = self.gradient.iter().zip(lam_x).map(|(a, b)| a + b).collect();
        add_transposed(evaluator.jacobian, &self.jacobian, lam_g, &mut slopes);
        let [lower, upper] = evaluator.request.bounds;
        (0..slopes.len()).filter(|&k| lower[k] == upper[k]).for_each(|k| slopes[k] = 0.0);
        slopes
    }

    /// The violation that is furthest beyond what is allowed: the ratio of the two, and what it is.
    fn worst_violation(
        &self,
        evaluator: &Evaluator,
        x: &[f64],
        [absolute, relative]: [f64; 2],
    ) -> (f64, &'static str, usize, f64) {
        let request = evaluator.request;
        let mut worst = (0.0, "", 0, 0.0);
        for (what, values, bounds, reaches) in [
            ("the bound of variable", x, request.bounds, &self.sizes),
            ("constraint", &self.constraints[..], request.constraint_bounds, &self.reaches),
        ] {
            for (k, (&value, &reach)) in values.iter().zip(reaches).enumerate() {
                let scaled = if reach > 0.0 { relative * reach } else { absolute };
                let allowed = absolute.min(scaled).max(4.0 * f64::EPSILON * value.abs());
                let found = violation(value, bounds, k);
                if found > worst.0 * allowed {
                    worst = (found / allowed, what, k, found);
                }
            }
        }
        worst
    }

    /// The strict test, which a well-scaled problem passes when Ipopt's own test does.
    pub fn shortfall(&self, evaluator: &Evaluator, end: &Solution, asked: Tolerances) -> Shortfall {
        let (request, tolerance) = (evaluator.request, asked.optimality.max(1e-13));
        let ratio = self.worst_violation(evaluator, &end.x, [asked.violation, 100.0 * tolerance]).0;
        let mut found = Shortfall { ratio, weight: self.variation };
        if largest(&self.gradient) == 0.0 {
            return found;
        }
        // An ill-conditioned problem needs the margin that Ipopt's test has on an objective near one.
        let tolerance = tolerance * if self.variation < 1e-2 { 0.1 } else { 10.0 };
        let mut note = |k: usize, slope: f64, allowed: f64| {
            let ratio = slope.abs() * self.sizes[k] / (self.weights[k] * allowed);
            if ratio > 1.0 && request.bounds[0][k] < request.bounds[1][k] {
                found.ratio = found.ratio.max(ratio);
                found.weight = found.weight.min(self.weights[k]);
            }
        };
        let slopes = self.slopes(evaluator, [&end.lam_g, &end.lam_x]);
        slopes.iter().enumerate().for_each(|(k, &slope)| note(k, slope, tolerance));
        if asked.keeps_barrier {
            return found;
        }
        // A multiplier counts as an error in the slope as far as its bound is not reached.
        for (k, (&x, &lam)) in end.x.iter().zip(&end.lam_x).enumerate() {
            let idle = (gap(x, lam, request.bounds, k) / self.sizes[k]).min(1.0);
            note(k, lam * idle, 5.0 * tolerance);
        }
        for ((i, j), value) in evaluator.jacobian.entries().zip(&self.jacobian) {
            let (i, lam) = (i as usize, end.lam_g[i as usize]);
            let gap = gap(self.constraints[i], lam, request.constraint_bounds, i);
            note(j as usize, value * lam * (gap / self.reaches[i]).min(1.0), 5.0 * tolerance);
        }
        found
    }

    /// The lenient test: why the point is no solution, if that can be shown. A slope alone does not
    /// show it, since the model may have a kink or noise. The Lagrangian must fall along that slope.
    pub fn objection(
        &self,
        evaluator: &mut Evaluator,
        end: &Solution,
        asked: Tolerances,
    ) -> Result<Option<String>> {
        let (request, x) = (evaluator.request, &end.x[..]);
        let margin = 10.0 * asked.optimality.max(1e-8).sqrt();
        let (ratio, what, k, amount) =
            self.worst_violation(evaluator, x, [asked.violation, 0.1 * margin]);
        if ratio > 1.0 {
            return Ok(Some(format!("{what} {k} is violated by {amount:.3e}")));
        }
        let active = |values: &[f64], lams: &[f64], bounds, reaches: &[f64]| -> Vec<f64> {
            let holds = |k: usize| {
                asked.keeps_barrier || gap(values[k], lams[k], bounds, k) <= margin * reaches[k]
            };
            (0..lams.len()).map(|k| if holds(k) { lams[k] } else { 0.0 }).collect()
        };
        let lam_g = active(&self.constraints, &end.lam_g, request.constraint_bounds, &self.reaches);
        let lam_x = active(x, &end.lam_x, request.bounds, &self.sizes);
        let slopes = self.slopes(evaluator, [&lam_g, &lam_x]);
        let Some(objective) = evaluator.objective(x)?.filter(|_| largest(&self.gradient) > 0.0)
        else {
            return Ok(None);
        };
        let gained = evaluator.objective(request.start)?.map_or(0.0, |first| first - objective);
        let negligible = |share: f64| (margin * margin * gained).max(share * objective.abs());
        // Whether the Lagrangian falls as its slope says, unless that fall is too small to tell.
        let mut falls = |step: &dyn Fn(usize) -> f64, least: f64| -> Result<Option<bool>> {
            let trial = evaluator.clamped((0..x.len()).map(|k| x[k] - step(k)));
            let along = |slopes: &[f64]| -> f64 {
                (0..x.len()).map(|k| slopes[k] * (x[k] - trial[k])).sum()
            };
            if along(&slopes) <= least {
                return Ok(None);
            }
            let (Some(f), Some(g)) =
                (evaluator.objective(&trial)?, evaluator.value(Quantity::Constraints, &[&trial])?)
            else {
                return Ok(Some(false));
            };
            let changes = (0..g.len()).map(|k| lam_g[k] * (self.constraints[k] - g[k]));
            let fall = objective - f + changes.sum::<f64>() + along(&lam_x);
            Ok(Some((0.5..2.0).contains(&(fall / along(&slopes)))))
        };
        let objection = |step: &dyn Fn(usize) -> f64| {
            let gain = |&k: &usize| slopes[k] * step(k);
            let k = (0..x.len()).max_by(|a, b| gain(a).total_cmp(&gain(b)))?;
            Some(format!("the objective still improves along variable {k}"))
        };
        // A short Newton step in each variable alone needs no sizes, which may be guesses.
        let newton = |k: usize| match slopes[k] / self.curvatures[k] {
            step if step.is_finite() && step.abs() > margin * x[k].abs() => 0.125 * step,
            _ => 0.0,
        };
        if falls(&newton, negligible(margin * margin))? == Some(true) {
            return Ok(objection(&newton));
        }
        let pulls: Vec<f64> = slopes.iter().zip(&self.sizes).map(|(a, b)| a * b).collect();
        let most = largest(&pulls);
        for length in (0..20).map(|k| margin * 10f64.powi(k)) {
            let steepest = |k: usize| length * self.sizes[k] * pulls[k] / most;
            if most <= margin * self.variation {
                break;
            } else if let Some(is_falling) = falls(&steepest, negligible(1e-13))? {
                if is_falling {
                    return Ok(objection(&steepest));
                }
                break;
            }
        }
        let found = self.lone_descent(evaluator, x, &slopes, [margin, negligible(1e-13)])?;
        Ok(found.map(|k| format!("the objective still improves along variable {k}")))
    }

    /// A variable that lowers the objective by more than `least` as its slope says, with the others
    /// fixed and no constraint worse. Heavier variables or a kink in one may have hidden it.
    fn lone_descent(
        &self,
        evaluator: &mut Evaluator,
        x: &[f64],
        slopes: &[f64],
        [margin, least]: [f64; 2],
    ) -> Result<Option<usize>> {
        const MAX_TRIED: usize = 4;
        let share = |k: usize| slopes[k].abs() * self.sizes[k] / self.weights[k];
        let mut steep: Vec<usize> = (0..x.len()).filter(|&k| share(k) > 0.1).collect();
        steep.sort_by(|&a, &b| share(b).total_cmp(&share(a)));
        let (bounds, here) = (evaluator.request.constraint_bounds, evaluator.objective(x)?);
        for &k in steep.iter().take(MAX_TRIED) {
            let length = (margin * self.sizes[k]).max(2.0 * least / slopes[k].abs());
            let moved = |j: usize| if j == k { x[k] - length.copysign(slopes[k]) } else { x[j] };
            let trial = evaluator.clamped((0..x.len()).map(moved));
            let expected = slopes[k] * (x[k] - trial[k]);
            let is_no_worse = |g: Vec<f64>| {
                let mut both = g.into_iter().zip(&self.constraints).enumerate();
                both.all(|(i, (new, &old))| violation(new, bounds, i) <= violation(old, bounds, i))
            };
            if let Some((here, there)) = here.zip(evaluator.objective(&trial)?)
                && expected > least
                && (0.5..2.0).contains(&((here - there) / expected))
                && evaluator.value(Quantity::Constraints, &[&trial])?.is_some_and(is_no_worse)
            {
                return Ok(Some(k));
            }
        }
        Ok(None)
    }
}
