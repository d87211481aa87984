//! Newton's method with a line search.
//!
//! It takes the exact Hessian wherever that gives a good step, since it converges quadratically and
//! needs no eigenvalues. Otherwise it takes the projected one, and if need be adds to its diagonal.

use arbelos_ir::{Error, ErrorKind, Poll, Result, fail};
use arbelos_sparse::{dot, largest};

use super::stationary::Iteration;
use super::{Minimizer, Shaped};
use crate::formula::state::tick;
use crate::solve::{Purpose, SolveOptions};

/// The relative residuals of a step on the way, and of the last.
const RTOLS: [f64; 2] = [1e-4, 1e-6];
/// The part of the decrease that the slope promises which a step must achieve.
const SUFFICIENT: f64 = 1e-4;
const MAX_HALVINGS: i32 = 60;
/// The least and the greatest multiple of the diagonal that is added to it.
const SHIFTS: [f64; 2] = [1e-6, 1e6];

/// When Newton's method stops.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MinimizeOptions {
    /// It has converged when no unknown would move further than this. By default that is `1e-7` of
    /// the furthest way that the unknowns of its target which are coupled to it have come.
    pub tolerance: Option<f64>,
    /// It fails after this many iterations.
    pub max_iterations: usize,
}

impl Default for MinimizeOptions {
    fn default() -> Self {
        MinimizeOptions { tolerance: None, max_iterations: 500 }
    }
}

impl MinimizeOptions {
    pub(super) fn check(&self) -> Result<()> {
        match self.tolerance {
            Some(given) if !(given > 0.0 && given.is_finite()) => {
                fail!(Value, "the tolerance must be positive and finite, not {given}")
            }
            _ => Ok(()),
        }
    }
}

type Update = dyn Fn() -> Result<()> + Send + Sync;
type Limit = dyn Fn(Vec<Shaped<f64>>) -> Result<f64> + Send + Sync;

/// What Newton's method calls on its way. During a call the scene shows the point in question.
#[derive(Default)]
pub struct Hooks {
    /// Brings the contacts up to date, whenever the targets have moved.
    pub update: Option<Box<Update>>,
    /// Gets the step that is about to be subtracted, and returns the part of it that is safe.
    pub limit: Option<Box<Limit>>,
}

/// A solve or an energy that has failed as `None`, with its error in `cause`.
fn tolerate<T>(outcome: Result<T>, cause: &mut Option<Error>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::Solver | ErrorKind::NonFinite) => {
            *cause = Some(error);
            Ok(None)
        }
        other => other.map(Some),
    }
}

pub(super) struct Descent<'d> {
    pub minimizer: &'d mut Minimizer,
    hooks: &'d Hooks,
    pub poll: Poll<'d>,
    pub tolerance: Option<f64>,
    pub start: Vec<f64>,
    /// The latest step that seemed to be the last, and was not.
    pub doubted: Option<Vec<f64>>,
    /// The best point so far, and its energy.
    pub x: Vec<f64>,
    pub energy: f64,
    /// Whether the scene is there.
    is_at_best: bool,
    /// Why the latest solve or trial has failed.
    cause: Option<Error>,
}

impl Minimizer {
    /// Calls a hook, which has no lasting effect on the targets and the inputs.
    fn call<T>(&self, hook: impl FnOnce() -> Result<T>) -> Result<T> {
        let pinned = self.targets.iter().chain(&self.inputs);
        let before: Vec<_> = pinned.map(|&k| (k, self.scene.state().data[k].clone())).collect();
        let outcome = match &self.origin {
            Some(origin) => origin.lend(&self.scene, hook),
            None => hook(),
        };
        self.scene.change(|state| {
            for (k, data) in before {
                if !state.data[k].values.is_same(&data.values) {
                    (state.data[k], state.version) = (data, tick());
                }
            }
            outcome
        })
    }

    /// Gives the targets, and then as many inputs as there are values for, these flattened values.
    pub(super) fn assign(&self, mut values: &[f64]) -> Result<()> {
        self.scene.change(|state| {
            for &data in self.targets.iter().chain(&self.inputs) {
                let Some(own) = values.split_off(..state.data_spec(data).size()) else { break };
                state.put(data, own)?;
            }
            Ok(())
        })
    }

    pub(super) fn update(&self, hooks: &Hooks) -> Result<()> {
        hooks.update.as_ref().map_or(Ok(()), |update| self.call(update))
    }

    /// Moves the targets to a minimum of the energy, and returns the number of iterations. If it
    /// fails, they are left at the best point that it has found.
    pub fn minimize(
        &mut self,
        options: MinimizeOptions,
        hooks: &Hooks,
        poll: Poll,
    ) -> Result<usize> {
        options.check()?;
        self.descend((options, true), hooks, poll)
    }

    /// Unless it `leaves_saddles`, any stationary point will do.
    pub(super) fn descend(
        &mut self,
        (options, leaves_saddles): (MinimizeOptions, bool),
        hooks: &Hooks,
        poll: Poll,
    ) -> Result<usize> {
        self.update(hooks)?;
        let (x, energy) = (self.values()?, self.energy(poll)?);
        let mut descent = Descent {
            minimizer: self,
            hooks,
            poll,
            tolerance: options.tolerance,
            start: x.clone(),
            doubted: None,
            x,
            energy,
            is_at_best: true,
            cause: None,
        };
        let outcome = descent.run(options, leaves_saddles);
        let returned = descent.go_back();
        outcome.and_then(|iterations| returned.map(|()| iterations))
    }
}

impl Descent<'_> {
    pub(super) fn go_back(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_at_best, true) {
            self.minimizer.assign(&self.x)?;
            self.minimizer.update(self.hooks)?;
        }
        Ok(())
    }

    /// Moves to `x - length * step`, and returns the energy there if there is one.
    pub(super) fn try_at(&mut self, step: &[f64], length: f64) -> Result<Option<f64>> {
        let point: Vec<f64> = self.x.iter().zip(step).map(|(x, step)| x - length * step).collect();
        self.is_at_best = false;
        self.minimizer.assign(&point)?;
        self.minimizer.update(self.hooks)?;
        tolerate(self.minimizer.energy(self.poll), &mut self.cause)
    }

    pub(super) fn accept(&mut self, energy: f64) -> Result<()> {
        (self.x, self.energy, self.is_at_best) = (self.minimizer.values()?, energy, true);
        Ok(())
    }

    /// The part of a step that may be taken.
    pub(super) fn safe_length(&self, step: &[f64]) -> Result<f64> {
        let Some(limit) = &self.hooks.limit else { return Ok(1.0) };
        let steps = self.minimizer.layout(&self.minimizer.scene.state()).split(step);
        match self.minimizer.call(|| limit(steps))? {
            part if part >= 0.0 => Ok(part.min(1.0)),
            part => {
                fail!(Value, "the limit of a step must be a part of it from 0 to 1, not {part}")
            }
        }
    }

    /// How fast the energy falls along a step, where the scene is.
    pub(super) fn slope(&mut self, step: &[f64]) -> Result<f64> {
        let gradient = tolerate(self.minimizer.flat_gradient(self.poll), &mut self.cause)?;
        Ok(gradient.map_or(f64::NAN, |gradient| dot(&gradient, step)))
    }

    /// The gradient that has been assembled, in the targets' flattened values.
    pub(super) fn gradient(&self) -> Result<Vec<f64>> {
        let system = &self.minimizer.system;
        Ok(system.unknowns.flattened(&system.gradient()?))
    }

    /// Whether this part of a step is not lost to rounding.
    pub(super) fn moves(&self, step: &[f64], length: f64) -> bool {
        self.x.iter().zip(step).any(|(x, step)| x - length * step != *x)
    }

    /// Takes as much of a step as lowers the energy. Returns the halvings, unless no part does.
    fn search(&mut self, step: &[f64], slope: f64) -> Result<Option<i32>> {
        let first = self.safe_length(step)?;
        for halvings in 0..MAX_HALVINGS {
            let length = first * 0.5f64.powi(halvings);
            if !self.moves(step, length) {
                break;
            }
            let Some(energy) = self.try_at(step, length)? else { continue };
            if energy < self.energy && energy <= self.energy - SUFFICIENT * length * slope {
                return self.accept(energy).map(|()| Some(halvings));
            }
            // Near a minimum, rounding hides the fall in the energy. Slopes that lie on a line show it.
            let end = if halvings == 0 { self.slope(step)? / slope } else { f64::NAN };
            if (-0.5..0.99).contains(&end)
                && self.try_at(step, 0.8 * length)?.is_some()
                && (self.slope(step)? / slope - (0.2 + 0.8 * end)).abs() < 0.02 * (1.0 - end)
                && let Some(energy) = self.try_at(step, length)?
            {
                return self.accept(energy).map(|()| Some(0));
            }
        }
        self.go_back().map(|()| None)
    }

    /// The Newton step for one Hessian, if that is positive definite.
    fn step(&mut self, exact: bool, shift: f64, guess: Option<&[f64]>) -> Result<Option<Vec<f64>>> {
        self.minimizer.current(exact, self.poll)?;
        let options =
            SolveOptions { rtol: RTOLS[usize::from(guess.is_some())], exact, ..Default::default() };
        let how = (options, Purpose::Descent(shift));
        tolerate(self.minimizer.flat_solve(how, [None, guess], self.poll), &mut self.cause)
    }

    fn run(&mut self, options: MinimizeOptions, leaves_saddles: bool) -> Result<usize> {
        let mut before: Option<Iteration> = None;
        // The iterations until the exact Hessian is tried again, and how many its next failure costs.
        let (mut wait, mut penalty, mut shift, mut length) = (0, 1, 0.0, f64::NAN);
        for iteration in 1..=options.max_iterations {
            let exact = wait == 0 && shift == 0.0;
            wait = 0.max(wait - 1);
            let mut step = self.step(exact, shift, None)?;
            if shift == 0.0 && step.as_ref().is_some_and(|own| self.may_be_last(own)) {
                step = self.step(exact, shift, step.as_deref())?.or(step);
            }
            let (mut halvings, mut is_stationary, mut slope) = (None, false, 0.0);
            if let Some(step) = &mut step {
                // A move that a large unknown cannot make must not count towards the slope.
                step.iter_mut()
                    .zip(&self.x)
                    .filter(|(step, x)| **x - **step == **x)
                    .for_each(|each| *each.0 = 0.0);
                let (gradient, diagonal) = (self.gradient()?, self.minimizer.diagonal()?);
                (length, slope) = (largest(step), dot(&gradient, step));
                let now = Iteration { step: step.clone(), gradient, diagonal, is_exact: exact };
                is_stationary = shift == 0.0 && self.is_last(&now, before.as_ref())?;
                before = Some(now);
                if !is_stationary {
                    self.cause = None;
                    halvings = self.search(step, slope)?;
                }
            }
            if halvings.is_none() && !is_stationary {
                self.minimizer.current(exact, self.poll)?;
                is_stationary = match step.take() {
                    Some(step) if shift == 0.0 && self.is_noise(&step)? => true,
                    _ => self.is_balanced()?,
                };
            }
            if is_stationary {
                if leaves_saddles && self.leave_saddle(slope.abs())? {
                    before = None;
                    continue;
                }
                match before.as_ref().filter(|_| step.is_some()) {
                    Some(last) if !self.finish(last)? => continue,
                    _ => return Ok(iteration),
                }
            }
            if exact {
                (wait, penalty) =
                    if halvings == Some(0) { (0, 1) } else { (penalty, 4.min(2 * penalty)) };
            } else if halvings.is_some() {
                shift = Some(shift / 100.0).filter(|&less| less > 0.5 * SHIFTS[0]).unwrap_or(0.0);
            } else if shift < SHIFTS[1] {
                shift = SHIFTS[0].max(100.0 * shift);
            } else {
                let cause = self
                    .cause
                    .as_ref()
                    .map_or(String::new(), |cause| format!("\nIts last try ended so: {cause}"));
                fail!(
                    Solver,
                    "Newton's method is stuck after {iteration} iterations: no step lowers the energy \
                     from {:e}, though its gradient is not zero.\n\
                     Look for a kink or a jump in the energy, or a limit that allows no step.{cause}",
                    self.energy
                );
            }
        }
        fail!(
            Solver,
            "Newton's method did not converge: after {} iterations the energy is {:e}, and a step is \
             {length:.2e} long.\n\
             Check that the energy has a minimum, with every motion held by inertia or by fixing \
             instances. Otherwise raise max_iterations or the tolerance.",
            options.max_iterations,
            self.energy
        )
    }
}
