//! A problem's programs as a solver calls them: timed, checked, and never unwinding.

use std::sync::Arc;
use std::time::Instant;

use arbelos_array::Pattern;
use arbelos_ir::sync::lock;
use arbelos_ir::{Error, ErrorKind, Poll, Result, interrupt};
use arbelos_sparse::{Analysis, add_transposed, is_finite};

use super::attempts::Units;
use super::check::violation;
use super::{Iterate, Monitor, Problem, Quantity, Request, Solution, Statistics, Status, Timing};
use crate::panics::contained;
use crate::program::{Bound, ModelFunction};

/// A solve factorises the matrices of its main phase, of its restoration phase, and of `saddle`.
const KEPT_ANALYSES: usize = 3;
/// A matrix of up to this order is analysed in a moment.
const MAX_QUICK_ORDER: usize = 50_000;

/// Why a call was answered with false.
enum EvalFailure {
    Error(Quantity, Error),
    NotFinite(Quantity, usize, f64),
}

/// A problem with its parameters, for one solve.
pub struct Evaluator<'e, 'm> {
    /// What is to be solved.
    pub request: &'e Request<'e>,
    /// The pattern of the constraints' Jacobian.
    pub jacobian: &'e Pattern,
    /// The pattern of the Hessian, if the solver asked for it.
    pub hessian: Option<&'e Pattern>,
    problem: &'e Problem,
    /// What the objective is multiplied by: one, or minus one for a solver that maximises.
    pub(super) sign: f64,
    /// The units of the current attempt, unless they are the user's.
    units: Option<Units>,
    /// The iterations of the attempts before it.
    earlier: usize,
    programs: Vec<Bound<'e>>,
    timings: [Timing; 5],
    started: Instant,
    monitor: Option<Monitor<'m>>,
    poll: Poll<'e>,
    /// The highest iteration of the current attempt that has been noted.
    pub iterations: usize,
    /// Whether the latest iteration found the exact Hessian to be positive definite along the constraints.
    pub(super) is_convex: bool,
    /// The latest error, or without one the latest value that was not finite.
    eval_failure: Option<EvalFailure>,
    /// An error that ends the solve whatever the solver could do.
    interruption: Option<Error>,
}

impl<'e, 'm> Evaluator<'e, 'm> {
    /// Compiles the programs that the solver will call, unless an earlier solve has.
    pub fn new(
        problem: &'e Problem,
        request: &'e Request<'e>,
        needs_hessian: bool,
        monitor: Option<Monitor<'m>>,
        poll: Poll<'e>,
    ) -> Result<Self> {
        let hessian = needs_hessian.then(|| problem.hessian()).transpose()?;
        let programs = problem.programs.iter().chain(hessian.map(|hessian| &hessian.0));
        let has_room = &problem.has_room[usize::from(needs_hessian)];
        if has_room.get().is_none() {
            arbelos_sparse::check_room_for_program(&problem.jacobian, hessian.map(|own| &*own.1))?;
            has_room.get_or_init(|| ());
        }
        let started = Instant::now();
        let is_new = programs.clone().any(|program| !program.is_compiled());
        ModelFunction::compile_together(programs.clone(), poll)?;
        let programs =
            programs.map(|program| program.bind(request.params)).collect::<Result<_>>()?;
        if is_new {
            lock(&problem.statistics).compile_seconds += started.elapsed().as_secs_f64();
        }
        Ok(Evaluator {
            problem,
            sign: 1.0,
            units: None,
            earlier: 0,
            programs,
            request,
            jacobian: &problem.jacobian,
            hessian: hessian.map(|hessian| &*hessian.1),
            timings: Default::default(),
            started: Instant::now(),
            monitor,
            poll,
            iterations: 0,
            is_convex: false,
            eval_failure: None,
            interruption: None,
        })
    }

    /// Has the solver see the negative of the objective.
    pub fn reverse_objective(&mut self) {
        self.sign = -self.sign;
    }

    pub(super) fn begin(&mut self, units: Option<Units>, earlier: usize) {
        (self.units, self.earlier, self.iterations, self.is_convex) = (units, earlier, 0, false);
    }

    /// The units of the current attempt, unless they are the user's.
    pub fn units(&self) -> Option<&Units> {
        self.units.as_ref()
    }

    /// Counts the runs of each [`Quantity`] that a solver has made by [`Problem::evaluate`].
    pub fn count(&mut self, runs: [(u64, f64); 5]) {
        for (timing, (calls, seconds)) in self.timings.iter_mut().zip(runs) {
            (timing.calls, timing.seconds) = (timing.calls + calls, timing.seconds + seconds);
        }
    }

    pub(super) fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// The analysis of a symmetric matrix with these entries, which the next solve will find made.
    pub fn analysis(&self, n: usize, entries: Vec<[u32; 2]>) -> Result<Arc<Analysis>> {
        let kept = &self.problem.analyses;
        if let Some(known) = lock(kept).iter().find(|known| known.is_for(n, &entries)) {
            return Ok(known.clone());
        }
        let made = interrupt::abandonable(n > MAX_QUICK_ORDER, move || Analysis::new(n, entries))?;
        let (made, mut kept) = (Arc::new(made), lock(kept));
        kept.insert(0, made.clone());
        kept.truncate(KEPT_ANALYSES);
        Ok(made)
    }

    /// Writes a quantity to the start of `values`, in the units of the current attempt. False has
    /// the solver shorten its step.
    pub fn evaluate(
        &mut self,
        quantity: Quantity,
        variables: &[&[f64]],
        values: &mut [f64],
    ) -> bool {
        let Some(units) = self.units.take() else {
            return self.evaluate_signed(quantity, variables, values);
        };
        let Units { objective, variables: of_x, constraints: of_g } = &units;
        let x: Vec<f64> = variables[0].iter().zip(of_x).map(|(x, unit)| x * unit).collect();
        let is_found = if let [_, factor, lam] = variables {
            let lam: Vec<f64> = lam.iter().zip(of_g).map(|(lam, unit)| lam / unit).collect();
            self.evaluate_signed(quantity, &[&x, &[factor[0] / objective], &lam], values)
        } else {
            self.evaluate_signed(quantity, &[&x], values)
        };
        let values = values.iter_mut();
        match quantity {
            Quantity::Objective => values.for_each(|f| *f /= objective),
            Quantity::Gradient => values.zip(of_x).for_each(|(x, unit)| *x *= unit / objective),
            Quantity::Constraints => values.zip(of_g).for_each(|(g, unit)| *g /= unit),
            Quantity::Jacobian => (values.zip(self.jacobian.entries()))
                .for_each(|(x, (i, j))| *x *= of_x[j as usize] / of_g[i as usize]),
            Quantity::Hessian => (values.zip(self.hessian.into_iter().flat_map(Pattern::entries)))
                .for_each(|(x, (i, j))| *x *= of_x[i as usize] * of_x[j as usize]),
        }
        self.units = Some(units);
        is_found
    }

    fn evaluate_signed(
        &mut self,
        quantity: Quantity,
        variables: &[&[f64]],
        values: &mut [f64],
    ) -> bool {
        let is_found = match *variables {
            [x, factor, lam] => self.run(quantity, &[x, &[self.sign * factor[0]], lam], values),
            _ => self.run(quantity, variables, values),
        };
        if self.sign < 0.0 && matches!(quantity, Quantity::Objective | Quantity::Gradient) {
            values.iter_mut().for_each(|value| *value = -*value);
        }
        is_found
    }

    /// A quantity in the user's units, if it is finite. A failure here is none of the solver's.
    pub(super) fn value(
        &mut self,
        quantity: Quantity,
        variables: &[&[f64]],
    ) -> Result<Option<Vec<f64>>> {
        let ([m, n], len) = (self.jacobian.shape(), |pattern: &Pattern| pattern.columns().len());
        let lens = [1, n, m, len(self.jacobian), self.hessian.map_or(0, len)];
        let (mut values, eval_failure) =
            (vec![0.0; lens[quantity as usize]], self.eval_failure.take());
        let is_found = self.evaluate_signed(quantity, variables, &mut values);
        self.eval_failure = eval_failure;
        self.interruption.clone().map_or(Ok(is_found.then_some(values)), Err)
    }

    pub(super) fn objective(&mut self, x: &[f64]) -> Result<Option<f64>> {
        Ok(self.value(Quantity::Objective, &[x])?.map(|value| value[0]))
    }

    /// Whether `x` meets the constraints exactly.
    pub(super) fn is_feasible(&mut self, x: &[f64]) -> Result<bool> {
        let bounds = self.request.constraint_bounds;
        let is_met = |g: Vec<f64>| (0..g.len()).all(|k| violation(g[k], bounds, k) == 0.0);
        Ok(self.value(Quantity::Constraints, &[x])?.is_some_and(is_met))
    }

    /// Whether all that the solver will ask for is finite at `x`.
    pub(super) fn is_finite_at(&mut self, x: &[f64]) -> Result<bool> {
        use Quantity::*;
        for quantity in [Objective, Gradient, Constraints, Jacobian] {
            if self.value(quantity, &[x])?.is_none() {
                return Ok(false);
            }
        }
        let lam = vec![1.0; self.jacobian.shape()[0]];
        Ok(self.hessian.is_none() || self.value(Hessian, &[x, &[1.0], &lam])?.is_some())
    }

    /// The nearest point within the bounds.
    pub(super) fn clamped(&self, x: impl Iterator<Item = f64>) -> Vec<f64> {
        let [lower, upper] = self.request.bounds;
        x.enumerate().map(|(k, x)| x.max(lower[k]).min(upper[k])).collect()
    }

    /// `x` after a step, which each variable takes backwards if it would leave its bounds.
    pub(super) fn moved(&self, x: &[f64], step: impl Fn(usize) -> f64) -> Vec<f64> {
        let fits = |k: usize| violation(x[k] + step(k), self.request.bounds, k) == 0.0;
        self.clamped((0..x.len()).map(|k| if fits(k) { x[k] + step(k) } else { x[k] - step(k) }))
    }

    fn run(&mut self, quantity: Quantity, variables: &[&[f64]], values: &mut [f64]) -> bool {
        let (program, None) = (self.programs.get_mut(quantity as usize), &self.interruption) else {
            return false;
        };
        let (Some(program), started) = (program, Instant::now()) else { return false };
        let outcome = contained(|| {
            let found = program.call(variables, self.poll)?;
            values[..found.len()].copy_from_slice(found);
            Ok(if is_finite(found) { None } else { found.iter().position(|x| !x.is_finite()) })
        });
        self.timings[quantity as usize].calls += 1;
        self.timings[quantity as usize].seconds += started.elapsed().as_secs_f64();
        match outcome {
            Ok(None) => return true,
            Ok(Some(_)) if matches!(self.eval_failure, Some(EvalFailure::Error(..))) => {}
            Ok(Some(k)) => self.eval_failure = Some(EvalFailure::NotFinite(quantity, k, values[k])),
            Err(error) if error.kind() == ErrorKind::Interrupted => self.interruption = Some(error),
            Err(error) => self.eval_failure = Some(EvalFailure::Error(quantity, error)),
        }
        false
    }

    /// Returns whether to go on.
    pub fn poll(&mut self) -> bool {
        if self.interruption.is_none() {
            self.interruption = (self.poll)().err();
        }
        self.interruption.is_none()
    }

    /// Ends the solve with an error, unless another has ended it.
    pub fn abort(&mut self, error: Error) {
        self.interruption.get_or_insert(error);
    }

    /// Notes an iteration of Ipopt's, with its dual infeasibility, its barrier, and what it added to
    /// the Hessian's diagonal. Returns whether to go on.
    pub fn iterate(&mut self, iteration: usize, is_restoring: bool, measures: [f64; 3]) -> bool {
        let [dual_infeasibility, barrier, shift] = measures;
        self.is_convex = self.hessian.is_some() && iteration > 0 && !is_restoring && shift == 0.0;
        self.iterations = self.iterations.max(iteration);
        let is_repeat = iteration == 0 && (self.earlier > 0 || self.units.is_some());
        let (true, Some(monitor)) = (self.poll() && !is_repeat, &mut self.monitor) else {
            return self.interruption.is_none();
        };
        // Derivatives are taken at accepted points alone, and restoration has no use for the gradient.
        let latest = if is_restoring { Quantity::Jacobian } else { Quantity::Gradient };
        let x = &self.programs[latest as usize].variable(0).to_vec();
        // The solver's own values are scaled, and in restoration are those of another problem.
        let objective = self.programs[Quantity::Objective as usize].call(&[x], self.poll);
        let objective = objective.map_or(f64::NAN, |f| f[0]);
        let constraints = self.programs[Quantity::Constraints as usize].call(&[x], self.poll);
        let primal_infeasibility = constraints.map_or(f64::NAN, |g| {
            let each = (0..g.len()).map(|k| violation(g[k], self.request.constraint_bounds, k));
            each.fold(0.0, f64::max)
        });
        let iteration = self.earlier + iteration;
        let iterate =
            Iterate { iteration, x, objective, primal_infeasibility, dual_infeasibility, barrier };
        contained(|| monitor(&iterate)).unwrap_or_else(|error| {
            self.interruption = Some(error);
            false
        })
    }

    fn describe(&self, quantity: Quantity, position: usize) -> String {
        let entry = |pattern: Option<&Pattern>| {
            pattern.and_then(|all| all.entries().nth(position)).unwrap_or_default()
        };
        match quantity {
            Quantity::Objective => "the objective".into(),
            Quantity::Gradient => format!("element {position} of the objective's gradient"),
            Quantity::Constraints => format!("constraint {position}"),
            Quantity::Jacobian => {
                format!("entry {:?} of the constraints' Jacobian", entry(Some(self.jacobian)))
            }
            Quantity::Hessian => format!("entry {:?} of the Hessian", entry(self.hessian)),
        }
    }

    /// Completes what the solver found.
    pub fn finish(mut self, mut solution: Solution) -> Result<Solution> {
        let has_failed = !solution.status.is_success() && solution.status != Status::STOPPED;
        match (self.interruption.take(), self.eval_failure.take().filter(|_| has_failed)) {
            (Some(error), _) => return Err(error),
            (_, Some(EvalFailure::Error(quantity, error))) => {
                let what = format!("{quantity:?}").to_lowercase();
                let message = format!("the solve failed after an error in the {what}: {error}");
                return Err(Error::caused(ErrorKind::Solver, message, error));
            }
            (_, Some(EvalFailure::NotFinite(quantity, position, value))) => {
                let (what, value) =
                    (self.describe(quantity, position), value.to_string().to_lowercase());
                solution.message += &format!("; {what} was not finite ({value})");
            }
            (None, None) => {}
        }
        // The solver's own values may be from before it moved `x` back within its bounds.
        let Solution { x, lam_g, lam_x, .. } = &mut solution;
        let mut at_solution = |quantity: Quantity| {
            self.programs[quantity as usize].call(&[x], self.poll).map(<[f64]>::to_vec)
        };
        let [lower, upper] = self.request.bounds;
        let mut fixed = (0..x.len()).filter(|&k| lower[k] == upper[k]).peekable();
        let values = (|| {
            // Ipopt takes fixed variables out of the problem, and not every version prices them.
            if fixed.peek().is_some() {
                let mut slope = at_solution(Quantity::Gradient)?;
                add_transposed(self.jacobian, &at_solution(Quantity::Jacobian)?, lam_g, &mut slope);
                fixed.for_each(|k| lam_x[k] = -slope[k]);
            }
            let objective = at_solution(Quantity::Objective)?[0];
            Ok::<_, Error>((objective, at_solution(Quantity::Constraints)?))
        })();
        match values {
            Ok(values) => (solution.objective, solution.constraints) = values,
            Err(error) if !has_failed || error.kind() == ErrorKind::Interrupted => {
                return Err(error);
            }
            Err(_) => {}
        }
        let [objective, gradient, constraints, jacobian, hessian] = self.timings;
        let total = Timing { calls: 1, seconds: self.seconds() };
        solution.statistics =
            Statistics { total, objective, gradient, constraints, jacobian, hessian };
        Ok(solution)
    }
}
