//! Running a solver until its point passes our own test.
//!
//! A solver's test is absolute, so it stops too soon or too late where the units are far from one.
//! It is then run again from where it ended, on the problem in units that suit that point.

use arbelos_ir::Result;

use super::check::{Assessment, Tolerances, sizes, violation};
use super::saddle::better_point;
use super::{Evaluator, Quantity, Solution, Status};
use crate::curvature::scattered;

const MAX_RESCALINGS: usize = 4;
/// A solve leaves at most this many points that are stationary and no minimum.
const MAX_ESCAPES: usize = 10;
/// The relative width of the range that stands for an equality, where there are too many of those.
const LEEWAY: f64 = 1e-10;
/// Ipopt takes a bound from here on as none.
const INFINITE: f64 = 1e19;
/// The weight that the lightest unconverged variable is given, as Ipopt's own scaling would.
const WEIGHT: f64 = 100.0;

/// The units in which a solver sees a problem. They are powers of two, so bounds stay exact.
#[derive(Clone)]
#[non_exhaustive]
pub struct Units {
    /// That of the objective.
    pub objective: f64,
    /// That of each variable.
    pub variables: Vec<f64>,
    /// That of each constraint.
    pub constraints: Vec<f64>,
}

impl Units {
    fn of(assessment: &Assessment, weight: f64) -> Units {
        let unit = |&size: &f64| match size > 0.0 {
            true => f64::from_bits(size.clamp(1e-100, 1e100).to_bits() & f64::INFINITY.to_bits()),
            false => 1.0,
        };
        Units {
            objective: unit(&(weight / WEIGHT)),
            variables: assessment.sizes.iter().map(unit).collect(),
            constraints: assessment.reaches.iter().map(unit).collect(),
        }
    }

    fn are_extreme(&self) -> bool {
        let mut all = self.variables.iter().chain(&self.constraints).chain([&self.objective]);
        all.any(|unit| !(1e-5..1e5).contains(unit))
    }
}

/// One run of a solver, in the units in which the evaluator will answer it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Attempt {
    /// The first guess.
    pub start: Vec<f64>,
    /// The lower and the upper bounds of `x`, and then those of `g`.
    pub bounds: [Vec<f64>; 4],
    /// For a warm start, the multipliers of `g` and of `x`.
    pub multipliers: Option<[Vec<f64>; 2]>,
    /// If the problem has been rescaled, the largest unit of a constraint, or one if that is more.
    pub constraint_unit: Option<f64>,
    /// The unit of the objective.
    pub objective_unit: f64,
    /// The iterations of earlier attempts.
    pub iterations: usize,
    /// Their time.
    pub seconds: f64,
}

/// Runs a solver once.
pub type Run<'r> = &'r mut dyn FnMut(&mut Evaluator, &Attempt) -> Result<Solution>;

/// The tolerances that a status stands for.
type Asked<'a> = &'a dyn Fn(Status) -> Tolerances;
/// How a solve has ended, and for a success the model at that point, if it is finite.
type Assessed = (Solution, Option<Assessment>);

struct Attempts<'a, 'e, 'm> {
    evaluator: &'a mut Evaluator<'e, 'm>,
    run: Run<'a>,
    iterations: usize,
}

fn each(values: &[f64], units: &[f64], f: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    values.iter().zip(units).map(|(&value, &unit)| f(value, unit)).collect()
}

impl Attempts<'_, '_, '_> {
    /// The arguments and the result are in the user's units.
    fn run(
        &mut self,
        start: &[f64],
        multipliers: Option<[&[f64]; 2]>,
        units: Option<&Units>,
    ) -> Result<Solution> {
        let request = self.evaluator.request;
        let ([a, b], [c, d]) = (request.bounds, request.constraint_bounds);
        let mut attempt = Attempt {
            start: start.to_vec(),
            bounds: [a, b, c, d].map(<[f64]>::to_vec),
            multipliers: multipliers.map(|both| both.map(<[f64]>::to_vec)),
            constraint_unit: None,
            objective_unit: units.map_or(1.0, |units| units.objective),
            iterations: self.iterations,
            seconds: self.evaluator.seconds(),
        };
        if let Some(Units { objective, variables, constraints }) = units {
            let bound = |x: f64, unit: f64| if x.abs() < INFINITE { x / unit } else { x };
            let price = |lam: f64, unit: f64| lam * unit / objective;
            attempt.start = each(start, variables, |x, unit| x / unit);
            attempt.bounds = [(a, variables), (b, variables), (c, constraints), (d, constraints)]
                .map(|(values, units)| each(values, units, bound));
            attempt.multipliers =
                multipliers.map(|[g, x]| [each(g, constraints, price), each(x, variables, price)]);
            attempt.constraint_unit = Some(constraints.iter().copied().fold(1.0, f64::max));
        }
        self.evaluator.begin(units.cloned(), self.iterations);
        let mut end = (self.run)(self.evaluator, &attempt)?;
        // Ipopt only counts the equalities, and some may follow from the others.
        if end.status == Status::OVERDETERMINED {
            let [.., lower, upper] = &mut attempt.bounds;
            for (low, high) in lower.iter_mut().zip(upper).filter(|(low, high)| **low == **high) {
                let leeway = LEEWAY * low.abs().max(1.0);
                (*low, *high) = (*low - leeway, *high + leeway);
            }
            end = (self.run)(self.evaluator, &attempt)?;
        }
        self.iterations += end.iterations;
        if let Some(Units { objective, variables, constraints }) = units {
            let price = |lam: f64, unit: f64| lam / unit * objective;
            end.x = each(&end.x, variables, |x, unit| x * unit);
            end.lam_g = each(&end.lam_g, constraints, price);
            end.lam_x = each(&end.lam_x, variables, price);
        }
        Ok(end)
    }

    /// The first of a few points near `start` that `is_better` takes.
    fn nearby(
        &mut self,
        start: &[f64],
        mut is_better: impl FnMut(&mut Evaluator, &[f64]) -> Result<bool>,
    ) -> Result<Option<Vec<f64>>> {
        let start = self.evaluator.clamped(start.iter().copied());
        let sizes = sizes(self.evaluator.request, &start);
        for trial in 0..8 {
            let sign = if trial % 2 == 0 { 1e-2 } else { -1e-2 };
            let step = |k: usize| match scattered(k + trial / 2 * start.len()) {
                share if trial < 2 => sign * sizes[k] * share.abs(),
                share => sign * sizes[k] * share,
            };
            let point = self.evaluator.moved(&start, step);
            if is_better(self.evaluator, &point)? {
                return Ok(Some(point));
            }
        }
        Ok(None)
    }

    /// A point to start from instead, if the solver could not leave the start. Either a slope is not
    /// finite there, or all slopes are zero although it is no minimum.
    fn better_start(&mut self, end: &Solution) -> Result<Option<Vec<f64>>> {
        let request = self.evaluator.request;
        let is_stuck = end.iterations == 0 || end.x == request.start;
        use Status::{NO_STEP, NOT_FINITE, RESTORATION_FAILED};
        if is_stuck && matches!(end.status, NOT_FINITE | NO_STEP | RESTORATION_FAILED) {
            return self.nearby(request.start, |evaluator, x| evaluator.is_finite_at(x));
        }
        if !end.status.is_success() || end.x != request.start {
            return Ok(None);
        }
        let slopes = self.evaluator.value(Quantity::Gradient, &[&end.x])?;
        let is_flat = slopes.is_some_and(|slopes| slopes.iter().all(|&slope| slope == 0.0));
        let (true, Some(here)) = (is_flat, self.evaluator.objective(&end.x)?) else {
            return Ok(None);
        };
        self.nearby(request.start, |evaluator, x| {
            Ok(evaluator.objective(x)?.is_some_and(|f| f < here - 1e-13 * here.abs())
                && evaluator.is_feasible(x)?)
        })
    }

    /// A point beside one where the search for a feasible point has ended, if that may be no more than
    /// a peak or a saddle of the violation. Either the violation is less there, or it has no slope.
    fn less_infeasible(&mut self, end: &Solution) -> Result<Option<Vec<f64>>> {
        let (bounds, pattern) = (self.evaluator.request.constraint_bounds, self.evaluator.jacobian);
        let violations = |evaluator: &mut Evaluator, x: &[f64]| -> Result<Option<Vec<f64>>> {
            let g = evaluator.value(Quantity::Constraints, &[x])?;
            Ok(g.map(|g| (0..g.len()).map(|k| violation(g[k], bounds, k)).collect()))
        };
        let (Some(here), Some(jacobian)) = (
            violations(self.evaluator, &end.x)?,
            self.evaluator.value(Quantity::Jacobian, &[&end.x])?,
        ) else {
            return Ok(None);
        };
        let most = (1.0 - 1e-10) * here.iter().sum::<f64>();
        let found = self.nearby(&end.x, |evaluator, x| {
            Ok(violations(evaluator, x)?.is_some_and(|there| there.iter().sum::<f64>() < most))
        })?;
        let mut is_flat: Vec<bool> = here.iter().map(|&amount| amount > 0.0).collect();
        pattern.entries().zip(jacobian).for_each(|((i, _), x)| is_flat[i as usize] &= x == 0.0);
        match found {
            None if is_flat.contains(&true) => self.nearby(&end.x, |own, x| own.is_finite_at(x)),
            found => Ok(found),
        }
    }

    /// Whether a solve from a feasible start has ended far from it, at a far worse point. The test
    /// cannot tell, since it takes its scales from there.
    fn has_run_off(&mut self, end: &Solution, start: &[f64]) -> Result<bool> {
        let (request, evaluator) = (self.evaluator.request, &mut *self.evaluator);
        let start = evaluator.clamped(start.iter().copied());
        let sizes = sizes(request, &start);
        if (0..start.len()).all(|k| (end.x[k] - start[k]).abs() <= 100.0 * sizes[k]) {
            return Ok(false);
        }
        let values = evaluator.objective(&start)?.zip(evaluator.objective(&end.x)?);
        Ok(values.is_some_and(|(first, last)| last - first > 10.0 * first.abs())
            && evaluator.is_feasible(&start)?)
    }

    /// Tries again after a failure that the units may have caused.
    fn rescue(&mut self, end: Solution, start: &[f64], asked: Tolerances) -> Result<Solution> {
        let has_run_off = end.status.is_success() && self.has_run_off(&end, start)?;
        let has_failed =
            matches!(end.status, Status::INFEASIBLE | Status::RESTORATION_FAILED | Status::NO_STEP);
        let from = match end.status {
            Status::STALLED => end.clone(),
            _ if has_failed || has_run_off => {
                let x = self.evaluator.clamped(start.iter().copied());
                let [lam_g, lam_x] = [end.lam_g.len(), x.len()].map(|len| vec![0.0; len]);
                Solution::new([x, lam_g, lam_x], end.status, 0)
            }
            _ => return Ok(end),
        };
        let Some(assessment) = Assessment::new(self.evaluator, &from, false)? else {
            return Ok(end);
        };
        if end.status == Status::STALLED
            && assessment.shortfall(self.evaluator, &end, asked).ratio <= 1.0
        {
            return Ok(end.ending(Status::SOLVED));
        }
        let units = Units::of(&assessment, assessment.variation);
        if !units.are_extreme() && !has_run_off {
            return Ok(end);
        }
        let next = self.run(&from.x, None, Some(&units))?;
        if has_run_off && next.status.is_success() {
            let values = self.evaluator.objective(&next.x)?.zip(self.evaluator.objective(&end.x)?);
            return Ok(if values.is_some_and(|(new, old)| new < old) { next } else { end });
        }
        Ok(if next.status.is_success() || next.status == Status::STOPPED { next } else { end })
    }

    fn is_refuted(&mut self, end: &Solution, asked: Tolerances) -> Result<bool> {
        Ok(!checked(self.evaluator, end.clone().ending(Status::SOLVED), asked)?.status.is_success())
    }

    /// Improves a solution until it passes the strict test, or else gives it the lenient one.
    fn refine(&mut self, mut end: Solution, asked: Tolerances) -> Result<Assessed> {
        let Some(mut assessment) = Assessment::new(self.evaluator, &end, true)? else {
            return Ok((checked(self.evaluator, end, asked)?, None));
        };
        let mut shortfall = assessment.shortfall(self.evaluator, &end, asked);
        for _ in 0..MAX_RESCALINGS {
            if shortfall.ratio <= 1.0 {
                break;
            }
            let is_near = shortfall.ratio * asked.optimality < 1e-5;
            let multipliers = is_near.then_some([&end.lam_g[..], &end.lam_x]);
            let units = Units::of(&assessment, shortfall.weight);
            let next = self.run(&end.x, multipliers, Some(&units))?;
            if next.status == Status::STOPPED {
                return Ok((next, None));
            }
            let Some(new) = Assessment::new(self.evaluator, &next, true)? else { break };
            let left = new.shortfall(self.evaluator, &next, asked);
            // Rounding in the heavy variables may keep the solver from meeting its own test.
            let has_converged = next.status.is_success() || next.status == Status::STALLED;
            if !has_converged && left.ratio > 1.0 {
                if matches!(next.status, Status::UNBOUNDED | Status::INFEASIBLE)
                    && self.is_refuted(&end, asked)?
                {
                    return Ok((next, None));
                }
                break;
            }
            if left.ratio > shortfall.ratio && self.is_refuted(&next, asked)? {
                break;
            }
            (end, assessment, shortfall) = (next.ending(end.status), new, left);
        }
        let end = if shortfall.ratio <= 1.0 { end } else { checked(self.evaluator, end, asked)? };
        let assessment = end.status.is_success().then_some(assessment);
        Ok((end, assessment))
    }

    /// Takes a run from `start` on to a point that meets the first-order conditions, or to a failure.
    fn finish(&mut self, end: Solution, start: &[f64], asked: Asked) -> Result<Assessed> {
        let end = self.rescue(end, start, asked(Status::SOLVED))?;
        let status = end.status;
        if status.is_success() { self.refine(end, asked(status)) } else { Ok((end, None)) }
    }

    /// Solves again from `start`, which is better than `end`. Gives nothing if that leads no lower.
    fn escape(&mut self, end: &Solution, start: &[f64], asked: Asked) -> Result<Option<Assessed>> {
        let from = Solution { x: start.to_vec(), ..end.clone() };
        // In these units the barrier is too weak to push the point back.
        let units = Assessment::new(self.evaluator, &from, false)?;
        let units = units.map(|there| Units::of(&there, there.variation));
        let levels = self.evaluator.objective(&end.x)?.zip(self.evaluator.objective(start)?);
        let Some((high, low)) = levels else { return Ok(None) };
        let mut failure = None;
        for multipliers in [None, Some([&end.lam_g[..], &end.lam_x])] {
            let next = self.run(start, multipliers, units.as_ref())?;
            let next = self.finish(next, start, asked)?;
            let (status, level) = (next.0.status, self.evaluator.objective(&next.0.x)?);
            let is_lower = status.is_success() && level.is_some_and(|f| f < 0.5 * (high + low));
            if is_lower || matches!(status, Status::STOPPED | Status::UNBOUNDED) {
                return Ok(Some(next));
            }
            // The problem is known to be feasible, whatever this run says.
            if !status.is_success() && status != Status::INFEASIBLE {
                failure.get_or_insert(next);
            }
        }
        Ok(failure)
    }

    /// Goes on from a maximum, a saddle or an inflection, or else takes back its success.
    fn descend(&mut self, (mut end, mut assessment): Assessed, asked: Asked) -> Result<Solution> {
        let mut escapes = 0..MAX_ESCAPES;
        while let Some(at) = assessment.take().filter(|_| !asked(end.status).keeps_barrier)
            && let Some(start) = better_point(self.evaluator, &end, &at)?
        {
            if escapes.next().is_some()
                && let Some(next) = self.escape(&end, &start, asked)?
            {
                (end, assessment) = next;
            } else {
                end = end.ending(Status::INACCURATE);
                end.message += ": it is a saddle or a maximum. Start elsewhere";
            }
        }
        Ok(end)
    }
}

/// Takes back a solver's claim of success if its point can be shown to be no solution.
fn checked(evaluator: &mut Evaluator, end: Solution, asked: Tolerances) -> Result<Solution> {
    if !end.status.is_success() {
        return Ok(end);
    }
    let objection = match Assessment::new(evaluator, &end, false)? {
        Some(assessment) => assessment.objection(evaluator, &end, asked)?,
        // A minimum may lie where a slope is infinite, so only the constraints can be tested.
        None => {
            let (bounds, f) = (evaluator.request.constraint_bounds, evaluator.objective(&end.x)?);
            match evaluator.value(Quantity::Constraints, &[&end.x])?.filter(|_| f.is_some()) {
                Some(g) => (0..g.len())
                    .find(|&k| violation(g[k], bounds, k) > asked.violation)
                    .map(|k| format!("constraint {k} is violated")),
                None => Some("the model is not finite there".into()),
            }
        }
    };
    let Some(objection) = objection else { return Ok(end) };
    let mut end = end.ending(Status::INACCURATE);
    end.message += &format!(": {objection}. Look at the units of the problem");
    Ok(end)
}

/// Solves the evaluator's request by as many runs as it takes. `asked` gives the tolerances that a
/// status stands for.
pub fn solve_checked(
    evaluator: &mut Evaluator,
    asked: impl Fn(Status) -> Tolerances,
    run: Run,
) -> Result<Solution> {
    let (request, sign) = (evaluator.request, evaluator.sign);
    let signed = |lams: &[f64]| -> Vec<f64> { lams.iter().map(|lam| sign * lam).collect() };
    let multipliers = request.multipliers.map(|both| both.map(signed));
    let mut attempts = Attempts { evaluator, run, iterations: 0 };
    let mut end =
        attempts.run(request.start, multipliers.as_ref().map(|[g, x]| [&g[..], x]), None)?;
    let moved = attempts.better_start(&end)?;
    if let Some(start) = &moved {
        end = attempts.run(start, None, None)?;
    }
    let mut found = attempts.finish(end, moved.as_deref().unwrap_or(request.start), &asked)?;
    if matches!(found.0.status, Status::INFEASIBLE | Status::RESTORATION_FAILED | Status::NO_STEP)
        && let Some(start) = attempts.less_infeasible(&found.0)?
    {
        let next = attempts.run(&start, None, None)?;
        let next = attempts.finish(next, &start, &asked)?;
        if next.0.status.is_success() || next.0.status == Status::STOPPED {
            found = next;
        }
    }
    let mut end = attempts.descend(found, &asked)?;
    (end.lam_g, end.lam_x) = (signed(&end.lam_g), signed(&end.lam_x));
    end.iterations = attempts.iterations;
    Ok(end)
}
