//! A problem's programs as a solver calls them: timed, checked, and never unwinding.

use std::time::Instant;

use arbelos_array::Pattern;
use arbelos_ir::{Error, ErrorKind, Poll, Result};

use super::{Iterate, Monitor, Problem, Quantity, Request, Solution, Statistics, Status, Timing};
use crate::factors::{add_transposed, is_finite};
use crate::panics::contained;
use crate::program::{Bound, Program};

/// Why a call was answered with false.
enum Trouble {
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
    programs: Vec<Bound<'e>>,
    timings: [Timing; 5],
    started: Instant,
    monitor: Option<Monitor<'m>>,
    poll: Poll<'e>,
    /// The highest iteration that has been noted.
    pub iterations: usize,
    /// The latest error, or without one the latest value that was not finite.
    trouble: Option<Trouble>,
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
        crate::factors::check_room_for_program(&problem.jacobian, hessian.map(|own| &*own.1))?;
        Program::compile_together(programs.clone(), poll)?;
        Ok(Evaluator {
            programs: programs
                .map(|program| program.bind(request.params))
                .collect::<Result<_>>()?,
            request,
            jacobian: &problem.jacobian,
            hessian: hessian.map(|hessian| &*hessian.1),
            timings: Default::default(),
            started: Instant::now(),
            monitor,
            poll,
            iterations: 0,
            trouble: None,
            interruption: None,
        })
    }

    /// Writes a quantity to the start of `values`. False has the solver shorten its step.
    pub fn evaluate(
        &mut self,
        quantity: Quantity,
        variables: &[&[f64]],
        values: &mut [f64],
    ) -> bool {
        let (program, None) = (self.programs.get_mut(quantity as usize), &self.interruption) else {
            return false;
        };
        let (Some(program), started) = (program, Instant::now()) else { return false };
        let outcome = contained(|| {
            let found = program.call(variables, self.poll)?;
            values[..found.len()].copy_from_slice(found);
            Ok((!is_finite(found))
                .then(|| found.iter().position(|value| !value.is_finite()))
                .flatten())
        });
        let timing = &mut self.timings[quantity as usize];
        (timing.calls, timing.seconds) =
            (timing.calls + 1, timing.seconds + started.elapsed().as_secs_f64());
        match outcome {
            Ok(None) => return true,
            Ok(Some(_)) if matches!(self.trouble, Some(Trouble::Error(..))) => {}
            Ok(Some(k)) => self.trouble = Some(Trouble::NotFinite(quantity, k, values[k])),
            Err(error) if error.kind() == ErrorKind::Interrupted => self.interruption = Some(error),
            Err(error) => self.trouble = Some(Trouble::Error(quantity, error)),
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

    /// Notes an iteration of Ipopt's, with the objective, both infeasibilities and the barrier.
    /// Returns whether to go on.
    pub fn iterate(&mut self, iteration: usize, is_restoring: bool, measures: [f64; 4]) -> bool {
        self.iterations = self.iterations.max(iteration);
        let (true, Some(monitor)) = (self.poll(), &mut self.monitor) else {
            return self.interruption.is_none();
        };
        // Derivatives are taken at accepted points alone, and restoration has no use for the gradient.
        let latest = if is_restoring { Quantity::Jacobian } else { Quantity::Gradient };
        let x = self.programs[latest as usize].variable(0);
        let [objective, primal_infeasibility, dual_infeasibility, barrier] = measures;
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
        match (self.interruption.take(), self.trouble.take().filter(|_| has_failed)) {
            (Some(error), _) => return Err(error),
            (_, Some(Trouble::Error(quantity, error))) => {
                let what = format!("{quantity:?}").to_lowercase();
                let message = format!("the solve failed after an error in the {what}: {error}");
                return Err(Error::caused(ErrorKind::Solver, message, error));
            }
            (_, Some(Trouble::NotFinite(quantity, position, value))) => {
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
            Ok::<_, Error>((
                at_solution(Quantity::Objective)?[0],
                at_solution(Quantity::Constraints)?,
            ))
        })();
        match values {
            Ok(values) => (solution.objective, solution.constraints) = values,
            Err(error) if !has_failed || error.kind() == ErrorKind::Interrupted => {
                return Err(error);
            }
            Err(_) => {}
        }
        let [objective, gradient, constraints, jacobian, hessian] = self.timings;
        let total = Timing { calls: 1, seconds: self.started.elapsed().as_secs_f64() };
        solution.statistics =
            Statistics { total, objective, gradient, constraints, jacobian, hessian };
        Ok(solution)
    }
}
