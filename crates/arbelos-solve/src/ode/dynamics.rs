//! The compiled right-hand side of an equation, as the steppers call it.
//!
//! A stepper's time runs forwards from zero, which keeps its digits for the first small steps.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex};

use arbelos_array::Pattern;
use arbelos_array::tensor::Tensor;
use arbelos_ir::sync::lock;
use arbelos_ir::{Buffer, Error, ErrorKind, Poll, Result};
use arbelos_sparse::{Lu, is_finite};

use super::trajectory::Trajectory;
use super::{Method, Settings, System};
use crate::algebra::{real, sparse_jac};
use crate::linear::is_dense;
use crate::program::{Bound, ModelFunction};

/// A function of the time, the state and a vector that drives it, and then of the parameters.
pub(super) type Formula<'f> = &'f dyn Fn([&Tensor; 3], &[Tensor]) -> Tensor;

/// The matrices of an implicit method, which share one layout.
pub struct Matrices {
    jacobian: ModelFunction,
    /// The entries of all of them, column by column, unless they are dense.
    pub columns: Option<Pattern>,
    /// Where the entries of the Jacobian and of the mass matrix go.
    pub slots: [Vec<usize>; 2],
    /// The pattern of the mass matrix, unless that is the identity.
    pub mass: Option<Arc<Pattern>>,
    idle: Mutex<Vec<Lu>>,
}

/// The programs of an equation, and the layout of its matrices.
pub struct Dynamics {
    /// The method, with a tolerance for each state.
    pub settings: Settings,
    rate: ModelFunction,
    /// What is integrated beside the state, and its length.
    integrand: Option<(ModelFunction, usize)>,
    /// An explicit method has none.
    pub matrices: Option<Matrices>,
}

impl Dynamics {
    pub(super) fn new(
        system: &System,
        [driver, integrals]: [usize; 2],
        [rate, integrand]: [Formula; 2],
        mass: Option<Arc<Pattern>>,
    ) -> Result<Dynamics> {
        let (n, System { settings, params, .. }) = (system.len, system);
        let variables = [real(&[]), real(&[n]), real(&[driver])];
        let program = |f: Formula| {
            ModelFunction::trace(&variables, params, |own, params| Ok(f(own.each_ref(), params)))
        };
        let matrices = || {
            let (jacobian, pattern) =
                ModelFunction::of_matrix(&variables, params, |[t, x, driver], params| {
                    sparse_jac(&x, None, |x| rate([&t, x, &driver], params))
                })?;
            let flipped =
                |all: &Pattern| all.entries().map(|(row, column)| (column, row)).collect();
            let entries: [Vec<_>; 2] = [flipped(&pattern), mass.as_deref().map_or(vec![], flipped)];
            let diagonal = (0..n as u32).map(|k| (k, k));
            let all =
                Pattern::of_unsorted([n, n], entries.iter().flatten().copied().chain(diagonal));
            let columns = Some(all).filter(|all| !is_dense(all));
            let slot = |(column, row): (u32, u32)| match (&columns, column as usize) {
                (Some(all), k) => all.starts()[k] + all.row(k).partition_point(|&own| own < row),
                (None, k) => k * n + row as usize,
            };
            let slots = entries.map(|entries| entries.into_iter().map(slot).collect());
            Ok::<_, Error>(Matrices { jacobian, columns, slots, mass, idle: Mutex::default() })
        };
        Ok(Dynamics {
            settings: settings.clone(),
            rate: program(rate)?,
            integrand: if integrals > 0 { Some((program(integrand)?, integrals)) } else { None },
            matrices: (settings.method != Method::Tsit45).then(matrices).transpose()?,
        })
    }

    /// The number of quantities that are integrated beside the state.
    pub fn integrals(&self) -> usize {
        self.integrand.as_ref().map_or(0, |integrand| integrand.1)
    }

    fn programs(&self) -> [Option<&ModelFunction>; 3] {
        let jacobian = self.matrices.as_ref().map(|all| &all.jacobian);
        [Some(&self.rate), jacobian, self.integrand.as_ref().map(|integrand| &integrand.0)]
    }

    /// If `params` hold switches in their modes, `free` are those that do not.
    pub(super) fn bind<'r>(
        &'r self,
        params: &[Buffer],
        free: Option<&'r [Buffer<'r>]>,
        mass: Vec<f64>,
        driver: Option<&'r Trajectory>,
        poll: Poll<'r>,
    ) -> Result<Run<'r>> {
        let [rate, jacobian, integrand] =
            self.programs().map(|program| program.map(|f| f.bind(params)).transpose());
        let factors = self.matrices.as_ref().and_then(|all| {
            let (columns, idle) = (all.columns.as_ref()?, lock(&all.idle).pop());
            Some(idle.map_or_else(|| Lu::new(columns, true), Ok))
        });
        Ok(Run {
            dynamics: self,
            programs: RefCell::new([rate?, jacobian?, integrand?]),
            factors: RefCell::new(factors.transpose()?),
            driver: RefCell::new((f64::NAN, Vec::new())),
            trajectory: driver,
            free,
            mass,
            clock: Cell::new([0.0, 1.0]),
            finite_calls: Cell::new(usize::MAX),
            error: RefCell::new(None),
            poll,
        })
    }
}

/// One of the functions of an equation.
#[derive(Clone, Copy)]
pub enum Part {
    /// The right-hand side.
    Rate,
    /// The entries of its Jacobian in the state.
    Jacobian,
    /// What is integrated beside the state.
    Integrand,
}

/// Dynamics with their parameters, for one solve.
pub struct Run<'r> {
    /// The equation.
    pub dynamics: &'r Dynamics,
    programs: RefCell<[Option<Bound<'r>>; 3]>,
    /// The factors of Newton's matrix, if that is sparse.
    pub factors: RefCell<Option<Lu>>,
    trajectory: Option<&'r Trajectory>,
    free: Option<&'r [Buffer<'r>]>,
    /// The time that the trajectory was last read at, and its state there.
    driver: RefCell<(f64, Vec<f64>)>,
    /// The entries of the mass matrix.
    pub mass: Vec<f64>,
    /// The time at which the stepper's is zero, and the sign of its direction.
    pub clock: Cell<[f64; 2]>,
    /// The calls since the last whose result was not finite.
    pub finite_calls: Cell<usize>,
    /// The model's latest error. A shorter step may avoid it.
    error: RefCell<Option<Error>>,
    poll: Poll<'r>,
}

/// Whether no shorter step can avoid an error.
fn is_final(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::Limit)
}

impl Run<'_> {
    /// Does `work`, unless the run has been ended. After its error every evaluation fails.
    pub fn attempt(&self, work: impl FnOnce() -> Result<()>) {
        let has_ended = self.error.borrow().as_ref().is_some_and(is_final);
        if !has_ended && let Err(new) = work() {
            self.error.replace(Some(new));
        }
    }

    pub(super) fn time(&self, elapsed: f64) -> f64 {
        let [origin, sign] = self.clock.get();
        origin + sign * elapsed
    }

    /// Hands `write` each element's position and its value by the stepper's time, or `failed` for
    /// one that is not finite.
    #[inline]
    pub fn evaluate(
        &self,
        part: Part,
        elapsed: f64,
        x: &[f64],
        failed: f64,
        mut write: impl FnMut(usize, f64),
    ) {
        let (t, sign) = (self.time(elapsed), self.clock.get()[1]);
        let (mut programs, mut driver, mut error) =
            (self.programs.borrow_mut(), self.driver.borrow_mut(), self.error.borrow_mut());
        let program = programs[part as usize].as_mut().expect("the method has its programs");
        if let Some(trajectory) = self.trajectory.filter(|_| driver.0 != t) {
            driver.0 = t;
            trajectory.read(t, &mut driver.1);
        }
        let variables = [&[t], x, &driver.1];
        let mut has_run = !error.as_ref().is_some_and(is_final);
        if has_run && let Err(new) = program.call(&variables, self.poll) {
            (*error, has_run) = (Some(new), false);
        }
        let mut values = program.result(0);
        if has_run && is_finite(values) {
            self.finite_calls.set(self.finite_calls.get().saturating_add(1));
            return values.iter().enumerate().for_each(|(k, value)| write(k, sign * value));
        }
        // A piece of the model need not be defined beyond its switch, where a step has to look.
        let unheld = self.free.filter(|_| !error.as_ref().is_some_and(is_final)).and_then(|free| {
            let mut program = self.dynamics.programs()[part as usize]?.bind(free).ok()?;
            program.call(&variables, self.poll).map_err(|new| *error = Some(new)).ok()?;
            if !has_run {
                *error = None;
            }
            Some(program)
        });
        if let Some(program) = &unheld {
            (values, has_run) = (program.result(0), true);
        }
        // An adjoint may end where the model's slope is infinite. One point adds nothing to it.
        let is_last =
            self.trajectory.is_some_and(|trajectory| sign * (t - trajectory.origin) >= 0.0);
        let is_finite = has_run && (is_last || is_finite(values));
        let calls = self.finite_calls.get().saturating_add(1);
        self.finite_calls.set(if is_finite { calls } else { 0 });
        let failed = if is_finite { 0.0 } else { failed };
        let or_failed =
            |value: f64| if has_run && value.is_finite() { sign * value } else { failed };
        values.iter().enumerate().for_each(|(k, &value)| write(k, or_failed(value)));
    }

    /// The error for a run that cannot get beyond the stepper's time `elapsed`.
    pub fn failure(&self, elapsed: f64, cause: &str) -> Error {
        let message = format!("the integration failed at t = {:?}", self.time(elapsed));
        match self.error.take() {
            Some(error) if is_final(&error) => error,
            Some(error) => Error::caused(ErrorKind::Solver, format!("{message}: {error}"), error),
            None => Error::new(ErrorKind::Solver, format!("{message}: {cause}")),
        }
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if let Some(matrices) = &self.dynamics.matrices {
            lock(&matrices.idle).extend(self.factors.take());
        }
    }
}
