//! Looking for a lower cost where the linear model sees none: beside a saddle, and beyond a plateau.

use arbelos_ir::Result;
use arbelos_sparse::{add_transposed, is_finite};

use super::Fit;
use super::model::norm;
use super::passes::{Passes, attempted};
use crate::curvature::{DIFFERENCE, least_curved, relative_length, walk};

/// So many variables are sent across a plateau, each alone.
const MAX_CROSSINGS: usize = 8;
/// Each goes up to two to this power times its size, or down to its size over that.
const DOUBLINGS: i32 = 30;

/// What lies around a point at which some variables have no effect.
pub(super) enum Plateau {
    /// A point with a lower cost.
    Exit(Vec<f64>),
    /// No variable has any effect, anywhere that was tried.
    Endless,
    /// There is no plateau, or nothing around it is lower.
    Lowest,
}

/// How far the sum of squares has fallen, in units of `size` squared.
fn fall(old: &[f64], new: &[f64], size: f64) -> f64 {
    old.iter().zip(new).map(|(old, new)| (old - new) / size * ((old + new) / size)).sum()
}

/// The variables' magnitudes. One near zero takes the move that would change the residuals by their
/// `size`, or one if that is less.
fn sizes(x: &[f64], lengths: &[f64], size: f64) -> Vec<f64> {
    x.iter().zip(lengths).map(|(x, length)| x.abs().max((size / length).min(1.0))).collect()
}

impl Passes<'_> {
    fn clamped(&self, x: impl Iterator<Item = f64>) -> Vec<f64> {
        x.enumerate().map(|(k, x)| x.clamp(self.bounds[0][k], self.bounds[1][k])).collect()
    }

    /// The rounding error of a [`fall`] from a fit whose residuals have this norm.
    fn noise(&self, fit: &Fit, size: f64) -> f64 {
        let each = self.terms(&fit.x, &fit.jacobian).into_iter().zip(&fit.residuals);
        1e-14 * each.map(|(terms, r)| r.abs() / size * ((terms + r.abs()) / size)).sum::<f64>()
    }

    /// A point that shows the fit to be at a saddle or a peak. The residuals' own curvature makes
    /// those, and steps from a symmetric start never feel it.
    pub(super) fn beside_saddle(&self, fit: &Fit) -> Result<Option<Vec<f64>>> {
        let (x, n, size) = (&fit.x, fit.x.len(), norm(&fit.residuals));
        let (noise, lengths) = (self.noise(fit, size), self.lengths(&fit.jacobian));
        // Residuals that are down to rounding have nothing left to lose.
        if noise > 1e-3 {
            return Ok(None);
        }
        let sizes = sizes(x, &lengths, size);
        let is_held = |k: usize| {
            let [is_low, is_high] = self.bounds.map(|bound| x[k] == bound[k]);
            (is_low && (is_high || fit.gradient[k] > 0.0)) || (is_high && fit.gradient[k] < 0.0)
        };
        let unit = |k: usize| if is_held(k) { 0.0 } else { (size / lengths[k]).min(sizes[k]) };
        let in_units = |v: &[f64]| -> Vec<f64> { (0..n).map(|k| v[k] * unit(k)).collect() };
        let (mut residuals, mut jacobian) =
            (self.model.residuals.bind(self.params)?, self.model.jacobian.bind(self.params)?);
        let project = |v: &mut [f64]| {
            (0..n).filter(|&k| is_held(k)).for_each(|k| v[k] = 0.0);
            Ok(())
        };
        let times = |v: &[f64]| {
            let step = in_units(v);
            let length = DIFFERENCE / relative_length(&step, &sizes);
            let moved = self.clamped((0..n).map(|k| x[k] + length * step[k]));
            let (Some(found), Some(slopes)) = (
                attempted(residuals.call(&[&moved], self.poll))?,
                attempted(jacobian.call(&[&moved], self.poll))?,
            ) else {
                return Ok(None);
            };
            let mut change: Vec<f64> = fit.gradient.iter().map(|slope| -slope).collect();
            add_transposed(&self.model.pattern, slopes, found, &mut change);
            Ok(Some(in_units(&change).iter().map(|x| x / size / size / length).collect()))
        };
        let Some(direction) = least_curved(n, project, times)? else { return Ok(None) };
        let free = (0..n).filter(|&k| !is_held(k));
        let gain: f64 = free.map(|k| (fit.gradient[k] * unit(k) / size / size).powi(2)).sum();
        walk(&in_units(&direction), &sizes, [noise, gain], |step| {
            let point = self.clamped((0..n).map(|k| x[k] + step[k]));
            let found = attempted(residuals.call(&[&point], self.poll))?;
            Ok(found.map(|found| (point, fall(&fit.residuals, found, size))))
        })
    }

    /// Sends each variable that has no effect ever further, until the cost rises. A model that has
    /// underflowed or saturated has such variables, and their slopes say nothing of where to go.
    pub(super) fn across_plateau(&self, fit: &Fit) -> Result<Plateau> {
        let (x, [lower, upper], size) = (&fit.x, self.bounds, norm(&fit.residuals));
        let (noise, lengths) = (self.noise(fit, size), self.lengths(&fit.jacobian));
        let unit = |k: usize| if x[k] == 0.0 { 1.0 } else { x[k].abs().max(1e-15) };
        let sizes = sizes(x, &lengths, size);
        let free = (0..x.len()).filter(|&k| lower[k] < upper[k]);
        let is_idle = |&k: &usize| lengths[k] * sizes[k] <= f64::EPSILON * size;
        let mut is_endless = free.clone().next().is_some() && free.clone().all(|k| is_idle(&k));
        let mut residuals = self.model.residuals.bind(self.params)?;
        let (mut exit, mut deepest) = (None, 1e3 * noise);
        for k in free.filter(is_idle).take(MAX_CROSSINGS) {
            let ways: [&dyn Fn(i32) -> f64; 3] = [
                &|power| x[k] + unit(k) * 2f64.powi(power),
                &|power| x[k] - unit(k) * 2f64.powi(power),
                &|power| x[k] / (1.0 + 2f64.powi(power)),
            ];
            for way in ways {
                let (mut point, mut most) = (x.clone(), 0f64);
                for power in -10..=DOUBLINGS + (sizes[k] / unit(k)).log2() as i32 {
                    let next = way(power).clamp(lower[k], upper[k]);
                    if std::mem::replace(&mut point[k], next) == next {
                        break;
                    }
                    let found = attempted(residuals.call(&[&point], self.poll))?;
                    let Some(found) = found.filter(|found| is_finite(found)) else { break };
                    is_endless &= found == fit.residuals;
                    let fall = fall(&fit.residuals, found, size);
                    if fall < most - noise {
                        break;
                    }
                    most = most.max(fall);
                    if fall > deepest {
                        (exit, deepest) = (Some(point.clone()), fall);
                    }
                }
            }
        }
        Ok(exit.map_or(if is_endless { Plateau::Endless } else { Plateau::Lowest }, Plateau::Exit))
    }
}
