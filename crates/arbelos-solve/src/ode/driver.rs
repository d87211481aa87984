//! What the driver of a library of ODE methods implements, and what it is given.

use arbelos_ir::Result;

pub use super::dynamics::{Dynamics, Matrices, Part, Run};

/// A library that has every [`Method`](super::Method).
pub trait Integrator {
    /// Starts the run's method, and has `drive` take its steps.
    fn integrate(run: &Run, segment: &Segment, drive: Drive) -> Result<()>;
}

/// The function of some [`Integrator`].
pub(super) type Integrate = fn(&Run, &Segment, Drive) -> Result<()>;

/// The caller's loop over the steps of a method.
pub type Drive<'d> = &'d mut dyn FnMut(&mut dyn Stepper) -> Result<()>;

/// A method under way. Its time runs forwards from zero.
pub trait Stepper {
    /// Takes a step, and returns the time after it, which is exactly the span after the last.
    fn step(&mut self) -> Result<f64>;
    /// The state at a time within the last step.
    fn state(&mut self, time: f64) -> &[f64];
    /// The integrals of [`Part::Integrand`] so far.
    fn integrals(&self) -> &[f64];
}

/// A stretch of integration without events or switches.
#[derive(Default)]
pub struct Segment<'l> {
    /// The state at its start.
    pub state: &'l [f64],
    /// The rate of change there, by the model's time.
    pub slope: &'l [f64],
    /// Its length in time, which is positive.
    pub span: f64,
    /// The longest first step.
    pub first_step: f64,
    /// The steps since the last event, which count towards the limit.
    pub steps_taken: u64,
    /// Whether states within the steps are read, and so must meet the tolerances too.
    pub is_dense: bool,
    /// The model's times at which they are, in order, unless they may be read anywhere.
    pub outputs: Option<&'l [f64]>,
}

impl<'l> Segment<'l> {
    pub(super) fn new(state: &'l [f64], slope: &'l [f64], span: f64) -> Segment<'l> {
        Segment { state, slope, span, first_step: f64::INFINITY, ..Segment::default() }
    }
}
