//! Looking for a better feasible point beside one that meets the first-order conditions, as a maximum,
//! a saddle and an inflection do too.

use arbelos_ir::{Result, interrupt};
use arbelos_sparse::{Multifrontal, SparseSolver, add_transposed, dot, largest, multiply};

use super::check::{Assessment, gap, violation};
use super::{Evaluator, Quantity, Solution};
use crate::curvature::{DIFFERENCE, least_curved, relative_length, scattered, walk};

/// With up to this many variables, the search costs too little to be worth skipping.
const FEW_VARIABLES: usize = 12;
/// A bound with a multiplier holds if it is within this fraction of a size or a reach.
const NEAR: f64 = 1e-5;
/// So many variables are tried alone.
const LONE_VARIABLES: usize = 2;
const MAX_CORRECTIONS: usize = 12;
/// It lets constraints be redundant. The rows that it is added to have a length of one.
const SHIFT: f64 = 1e-12;
const ROUNDING: f64 = 1e-14;

/// The points near a solution at which the same bounds and constraints hold.
struct Surface<'s> {
    x: &'s [f64],
    objective: f64,
    at: &'s Assessment,
    /// About what Newton's step would still gain.
    gain: f64,
    /// The multipliers of the constraints that hold, and zero for the others.
    lam: Vec<f64>,
    /// For each variable, a move that has about the same effect as the others'. It is zero if held.
    units: Vec<f64>,
    /// For each constraint that holds, how far it moves by its slopes when the variables move by
    /// their sizes.
    reaches: Vec<Option<f64>>,
    projection: Option<Projection>,
}

/// The factors of `[[I, Jᵀ], [J, 0]]` in a surface's units, with the scale of each row of `J`.
struct Projection {
    factors: Multifrontal,
    scales: Vec<f64>,
}

impl Projection {
    /// The point nearest to `step` that moves the constraints by `changes`.
    fn apply(&mut self, step: &mut [f64], changes: impl Fn(usize) -> f64) -> Result<()> {
        let scaled = self.scales.iter().enumerate().map(|(i, scale)| scale * changes(i));
        let mut both: Vec<f64> = step.iter().copied().chain(scaled).collect();
        self.factors.solve(&mut both)?;
        step.copy_from_slice(&both[..step.len()]);
        Ok(())
    }
}

impl Surface<'_> {
    fn project(&mut self, evaluator: &Evaluator) -> Result<()> {
        let [m, n] = evaluator.jacobian.shape();
        if self.reaches.iter().all(Option::is_none) {
            return Ok(());
        }
        let entries = || evaluator.jacobian.entries().map(|(i, j)| (i as usize, j as usize));
        let held = |((i, j), slope): ((usize, usize), &f64)| {
            if self.reaches[i].is_some() { slope * self.units[j] } else { 0.0 }
        };
        let mut values: Vec<f64> = entries().zip(&self.at.jacobian).map(held).collect();
        let mut scales = vec![0f64; m];
        entries().zip(&values).for_each(|((i, _), value)| scales[i] = scales[i].hypot(*value));
        scales.iter_mut().for_each(|x| *x = if x.is_normal() { 1.0 / *x } else { 0.0 });
        entries().zip(&mut values).for_each(|((i, _), value)| *value *= scales[i]);
        values.extend((0..n + m).map(|k| if k < n { 1.0 } else { -SHIFT }));
        let places = entries().map(|(i, j)| [n + i, j]).chain((0..n + m).map(|k| [k, k]));
        let places = places.map(|place| place.map(|k| k as u32)).collect();
        let mut factors = Multifrontal::new(evaluator.analysis(n + m, places)?);
        // If this fails, its solutions are not finite, and no direction is proposed.
        factors.factor_within(&values, 100.0, &interrupt::check)?;
        self.projection = Some(Projection { factors, scales });
        Ok(())
    }

    /// The tangent along which the Lagrangian curves least, by differences of its slopes.
    fn least_curved(&mut self, evaluator: &mut Evaluator) -> Result<Option<Vec<f64>>> {
        let Surface { x, at, lam, units, projection, .. } = self;
        let in_units =
            |v: &[f64]| -> Vec<f64> { v.iter().zip(&*units).map(|(a, b)| a * b).collect() };
        let project = |v: &mut [f64]| {
            (0..v.len()).filter(|&k| units[k] == 0.0).for_each(|k| v[k] = 0.0);
            projection.as_mut().map_or(Ok(()), |own| own.apply(v, |_| 0.0))
        };
        let times = |v: &[f64]| {
            let step = in_units(v);
            let length = DIFFERENCE / relative_length(&step, &at.sizes);
            let moved = evaluator.clamped((0..x.len()).map(|k| x[k] + length * step[k]));
            let (Some(mut slopes), Some(mut jacobian)) = (
                evaluator.value(Quantity::Gradient, &[&moved])?,
                evaluator.value(Quantity::Jacobian, &[&moved])?,
            ) else {
                return Ok(None);
            };
            slopes.iter_mut().zip(&at.gradient).for_each(|(new, old)| *new = (*new - old) / length);
            jacobian
                .iter_mut()
                .zip(&at.jacobian)
                .for_each(|(new, old)| *new = (*new - old) / length);
            add_transposed(evaluator.jacobian, &jacobian, lam, &mut slopes);
            Ok(Some(in_units(&slopes)))
        };
        Ok(least_curved(x.len(), project, times)?.map(|v| in_units(&v)))
    }

    /// The point of the surface that a step leads to, and how far the Lagrangian has fallen there.
    fn visit(
        &mut self,
        evaluator: &mut Evaluator,
        step: &[f64],
    ) -> Result<Option<(Vec<f64>, f64)>> {
        let (n, old, bounds) =
            (step.len(), &self.at.constraints, evaluator.request.constraint_bounds);
        // What is left of a constraint must be far less than its curvature would make of the step.
        let share = 10.0 * ROUNDING + 1e-6 * relative_length(step, &self.at.sizes).powi(2);
        let mut point = evaluator.clamped((0..n).map(|k| self.x[k] + step[k]));
        for _ in 0..MAX_CORRECTIONS {
            let Some(g) = evaluator.value(Quantity::Constraints, &[&point])? else { break };
            let changes: Vec<f64> = old.iter().zip(&g).map(|(old, new)| old - new).collect();
            let is_kept = |i: usize| {
                let allowed = |reach: f64| share * reach + ROUNDING * old[i].abs();
                self.reaches[i].is_none_or(|reach| changes[i].abs() <= allowed(reach))
            };
            if (0..g.len()).all(is_kept) {
                let is_met = |i: usize| {
                    self.reaches[i].is_some()
                        || violation(g[i], bounds, i) <= violation(old[i], bounds, i)
                };
                let there = evaluator.objective(&point)?.filter(|_| (0..g.len()).all(is_met));
                return Ok(there.map(|f| (point, self.objective - f + dot(&self.lam, &changes))));
            }
            let (Some(projection), mut back) = (&mut self.projection, vec![0.0; n]) else { break };
            projection.apply(&mut back, |i| changes[i])?;
            point = evaluator.clamped((0..n).map(|k| point[k] + back[k] * self.units[k]));
        }
        Ok(None)
    }

    fn walk(&mut self, evaluator: &mut Evaluator, direction: &[f64]) -> Result<Option<Vec<f64>>> {
        let Surface { at, x, .. } = *self;
        let rows = (0..self.lam.len()).map(|i| {
            self.lam[i].abs() * (self.reaches[i].unwrap_or(0.0) + at.constraints[i].abs())
        });
        let length = relative_length(direction, &at.sizes);
        let moving = (0..x.len()).filter(|&k| direction[k] != 0.0);
        let terms = moving.map(|k| at.weights[k] * (direction[k] / at.sizes[k] / length).powi(2));
        let noise = ROUNDING * (self.objective.abs() + rows.chain(terms).sum::<f64>());
        walk(direction, &at.sizes, [noise, self.gain], |step| self.visit(evaluator, step))
    }
}

/// A feasible point that shows `end` to be no minimum, if one is found.
pub(super) fn better_point(
    evaluator: &mut Evaluator,
    Solution { x, lam_g, lam_x, .. }: &Solution,
    at: &Assessment,
) -> Result<Option<Vec<f64>>> {
    let (request, n, sizes) = (evaluator.request, x.len(), &at.sizes);
    let Some(objective) = evaluator.objective(x)? else { return Ok(None) };
    if largest(&at.gradient) == 0.0 {
        let elsewhere = evaluator.moved(x, |k| 0.1 * sizes[k] * scattered(k));
        if evaluator.objective(&elsewhere)? == Some(objective) {
            return Ok(None);
        }
    }
    let holds = |value: f64, lam: f64, bounds: [&[f64]; 2], k: usize, size: f64| {
        bounds[0][k] == bounds[1][k] || (lam != 0.0 && gap(value, lam, bounds, k) <= NEAR * size)
    };
    let unit = |k: usize| match holds(x[k], lam_x[k], request.bounds, k, sizes[k]) {
        true => 0.0,
        false if at.variation > 0.0 => sizes[k] / (at.weights[k] + 1e-3 * at.variation).sqrt(),
        false => sizes[k],
    };
    let (slopes, mut reaches) =
        (Vec::from_iter(at.jacobian.iter().map(|slope| slope.abs())), vec![0.0; lam_g.len()]);
    multiply(evaluator.jacobian, &slopes, sizes, &mut reaches);
    let reach = |i: usize| {
        holds(at.constraints[i], lam_g[i], request.constraint_bounds, i, at.reaches[i])
            .then_some(reaches[i])
    };
    let reaches: Vec<Option<f64>> = (0..lam_g.len()).map(reach).collect();
    let lam: Vec<f64> =
        reaches.iter().zip(lam_g).map(|(reach, &lam)| reach.map_or(0.0, |_| lam)).collect();
    let (units, mut slopes): (Vec<f64>, _) = ((0..n).map(unit).collect(), at.gradient.clone());
    add_transposed(evaluator.jacobian, &at.jacobian, &lam, &mut slopes);
    let free = (0..n).filter(|&k| units[k] > 0.0 && at.weights[k] > 0.0);
    let gain: f64 = free.map(|k| (slopes[k] * sizes[k]).powi(2) / at.weights[k]).sum();
    let mut surface = Surface { x, objective, at, gain, lam, units, reaches, projection: None };

    // A variable that nothing holds can move alone. Where it has an inflection, its curvature is
    // positive but light, and its slope points to the side on which the objective goes on falling.
    let mut is_loose: Vec<bool> = surface.units.iter().map(|&unit| unit > 0.0).collect();
    for (i, j) in evaluator.jacobian.entries() {
        is_loose[j as usize] &= surface.reaches[i as usize].is_none();
    }
    let downhill = |k: usize| match is_loose[k] && at.gradient[k] != 0.0 {
        true => -sizes[k].copysign(at.gradient[k]),
        false => 0.0,
    };
    let mut directions: Vec<Vec<f64>> = vec![(0..n).map(downhill).collect()];
    for _ in 0..LONE_VARIABLES {
        let weight = |k: usize| at.curvatures[k] * sizes[k] * sizes[k];
        let loose = (0..n).filter(|&k| is_loose[k]);
        let Some(k) = loose.min_by(|&a, &b| weight(a).total_cmp(&weight(b))) else { break };
        is_loose[k] = false;
        directions.push((0..n).map(|j| f64::from(j == k)).collect());
    }
    if n <= FEW_VARIABLES || !evaluator.is_convex {
        surface.project(evaluator)?;
        // It goes first, since it leaves many saddles at once.
        directions.splice(..0, surface.least_curved(evaluator)?);
    }
    for direction in directions {
        if let Some(point) = surface.walk(evaluator, &direction)? {
            return Ok(Some(point));
        }
    }
    Ok(None)
}
