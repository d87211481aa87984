//! Initial value problems `M x' = f(t, x)`, with events and `switches`.
//!
//! A `system` is the problem as closed functions of its parameters, and its *flow* gives the states
//! at some times. That runs on an [`Integrator`] (`native`, `events`), or for a small system and
//! the explicit method as a traced loop (`explicit`). The flow's derivative (`derivative`) is the
//! flow of a larger system, or an `adjoint` run.

mod adjoint;
mod derivative;
mod discretize;
pub mod driver;
mod dynamics;
mod events;
mod explicit;
mod mass;
mod modes;
mod native;
mod search;
mod sensitivities;
mod switches;
mod system;
mod timing;
mod trajectory;
mod tsit45;

use std::str::FromStr;

pub(crate) use adjoint::Adjoint;
use arbelos_array::tensor::Tensor;
use arbelos_ir::{Error, Fault, Result, fail};
pub(crate) use derivative::{Flow, Linear};
pub use discretize::{Scheme, discretize};
use driver::Integrator;
pub use mass::Mass;
use serde::{Deserialize, Serialize};
pub(crate) use system::System;
use timing::Log;

use crate::algebra::{flat, joined};

/// A grid that was made by adding steps may pass the end by this share of the span.
const GRID_ROUNDING: f64 = 1e-7;
/// Each time that is kept is one more state.
const MAX_EVENT_TIMES: usize = 100_000;

/// How a differential equation is stepped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Method {
    /// Backward differences of orders 1 to 5, for stiff problems and others.
    Bdf,
    /// Tsitouras's explicit Runge-Kutta pair, for problems that are not stiff.
    Tsit45,
    /// An implicit Runge-Kutta pair of orders 3 and 4.
    Esdirk34,
    /// An implicit Runge-Kutta pair of orders 2 and 3.
    TrBdf2,
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Method> {
        Ok(match &*name.to_lowercase() {
            "bdf" | "cvodes" | "idas" => Method::Bdf,
            "tsit45" => Method::Tsit45,
            "esdirk34" => Method::Esdirk34,
            "tr_bdf2" => Method::TrBdf2,
            _ => fail!(
                Value,
                "there is no method {name:?}; use bdf, cvodes, tsit45, esdirk34 or tr_bdf2.\n\
                 SciPy's RK45 is closest to tsit45, and its LSODA to bdf."
            ),
        })
    }
}

/// A method and its tolerances.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// The method.
    pub method: Method,
    /// The absolute tolerance: one for all states, or one for each.
    pub atol: Vec<f64>,
    /// The relative tolerance.
    pub rtol: f64,
    /// The longest step.
    pub max_step_size: f64,
    /// Needing more steps from one event to the next is a failure.
    pub max_num_steps: u64,
}

impl Settings {
    /// With steps of any length, and up to a million of them.
    pub fn new(method: Method, atol: Vec<f64>, rtol: f64) -> Settings {
        Settings { method, atol, rtol, max_step_size: f64::INFINITY, max_num_steps: 1_000_000 }
    }

    fn for_each_state(&self, len: usize) -> Result<Vec<f64>> {
        match self.atol[..] {
            [all] => Ok(vec![all; len]),
            _ if self.atol.len() == len => Ok(self.atol.clone()),
            _ => fail!(Signature, "atol must be one number, or one for each of {len} states"),
        }
    }

    /// Refuses tolerances that no step could meet.
    pub fn check(&self) -> Result<()> {
        let is_valid = |tolerance: &f64| (0.0..f64::INFINITY).contains(tolerance);
        if let Some(bad) = self.atol.iter().chain([&self.rtol]).find(|x| !is_valid(x)) {
            fail!(Value, "atol and rtol must be finite and not negative, but one is {bad}");
        }
        if self.max_step_size.is_nan() || self.max_step_size <= 0.0 || self.max_num_steps == 0 {
            fail!(Value, "max_step_size and max_num_steps must be positive");
        }
        if self.rtol == 0.0 && self.atol.contains(&0.0) {
            fail!(Value, "atol and rtol cannot both be zero");
        }
        Ok(())
    }
}

/// A function of the time and the state. It may close over other arrays.
pub type Field<'f> = Box<dyn FnOnce(&Tensor, &Tensor) -> Tensor + 'f>;

/// Something that happens when a function of the time and the state crosses zero.
pub struct Event<'f> {
    /// That function.
    pub condition: Field<'f>,
    /// Positive for rising crossings alone, negative for falling ones, and zero for both.
    pub direction: i8,
    /// The new state. Without one, the state stays as it is from then on.
    pub reset: Option<Field<'f>>,
}

/// The equation `mass x' = rate(t, x)`.
pub struct Equation<'f> {
    /// The right-hand side.
    pub rate: Field<'f>,
    /// The matrix on the left, if it is not the identity.
    pub mass: Option<Mass>,
    /// The events.
    pub events: Vec<Event<'f>>,
}

/// `outputs`, or a failure unless they run in order from `start` to `end`.
fn checked(outputs: &Tensor, [start, end]: [&Tensor; 2]) -> Tensor {
    let all = joined([start, outputs, &(end + GRID_ROUNDING * (end - start))]);
    let (before, after) = (all.at(..-1), all.at(1..));
    let gap = end.less(start).select(&before - &after, after - before);
    let is_in_order = gap.greater_equal(0.0) & gap.less(f64::INFINITY);
    let culprits = is_in_order.select(f64::NEG_INFINITY, joined([outputs, &all.at(-2)]));
    outputs.require_quoting(&is_in_order.all(), Fault::Times, &culprits.max().stop_gradient())
}

/// Integrates from `start` over `span`. Returns the last state, or the states at the times
/// `outputs` along a new first axis. With a count of `event_times`, that many first times of each
/// event follow, as a row that ends in NaNs if the event happened less often.
pub fn odeint<I: Integrator>(
    equation: Equation,
    settings: &Settings,
    span: [&Tensor; 2],
    start: &Tensor,
    outputs: Option<&Tensor>,
    event_times: Option<usize>,
) -> Result<(Tensor, Tensor)> {
    let is_refused = |count: usize| {
        matches!(start.size(), Ok(0))
            || count.saturating_mul(equation.events.len()) > MAX_EVENT_TIMES
    };
    if event_times.is_some_and(is_refused) {
        fail!(Value, "event_times needs a state, and gives at most {MAX_EVENT_TIMES} times in all");
    }
    settings.check()?;
    let rows = outputs.map(Tensor::shape).transpose()?;
    if span[0].size()? != 1 || span[1].size()? != 1 || rows.is_some_and(|rows| rows.len() != 1) {
        fail!(Signature, "t_span must be two numbers, and t_eval a vector");
    }
    let [first, last] = span.map(|time| flat(time).reshape(&[]));
    let times = flat(outputs.unwrap_or(&last));
    let shape = [rows.unwrap_or_default(), start.shape()?].concat();
    if shape.contains(&0) && event_times.is_none() {
        return Ok((Tensor::zeros(&shape), Tensor::zeros(&[0])));
    }
    let stops: Vec<bool> = equation.events.iter().map(|event| event.reset.is_none()).collect();
    let run = |equation, settings: &Settings, start: &Tensor, times: &Tensor| -> Result<Tensor> {
        let times = checked(times, [&first, &last]);
        let (system, captured) = System::new(equation, &stops, settings, start, I::integrate)?;
        Ok(derivative::flow(&system, &[vec![times, first.clone()], captured].concat()))
    };
    let Some(len) = event_times else {
        let states = run(equation, settings, start, &times)?;
        return Ok((states.with_shape(&shape), Tensor::zeros(&[0])));
    };
    let log = Log { shape: start.shape()?.into(), events: stops.len(), len };
    let (equation, settings, start) = log.kept_by(equation, settings, start)?;
    // The log is read at the last time, which the outputs may fall short of or pass by rounding.
    let output = joined([&last, &times]).at(-1);
    let end = ((&output - &last) * (&last - &first)).greater(0.0).select(output, &last);
    let (states, event_times) =
        log.read(&run(equation, &settings, &start, &joined([&times, &end]))?);
    Ok((states.at(..-1).with_shape(&shape), event_times))
}
