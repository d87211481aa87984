//! Roots and differential equations over single arrays. Trees are left to Python.

use std::sync::Arc;

use arbelos_array::tensor::{Tensor, unwrap};
use arbelos_array::{Pattern, Sparse};
use arbelos_native::Diffsol;
use arbelos_solve::Newton;
use arbelos_solve::ode::{self, Equation, Event, Field, Mass, Scheme, Settings};
use pyo3::prelude::*;

use crate::Object;
use crate::errors::{Outcome, raise};
use crate::operand::Operand;
use crate::traced::Tracer;
use crate::transforms::{members, one};

#[pyfunction]
pub(crate) fn root(
    start: Operand,
    tolerance: Option<f64>,
    max_iterations: Option<usize>,
    residual: &Object,
) -> Outcome<Tracer> {
    let mut newton = Newton::default();
    newton.tolerance = tolerance.unwrap_or(newton.tolerance);
    newton.max_iterations = max_iterations.unwrap_or(newton.max_iterations);
    let found =
        arbelos_solve::root(newton, &start.0.into(), |x| call(residual, std::slice::from_ref(x)))?;
    Ok(Tracer::value(found.into_array()?))
}

/// Refuses the name of a scheme that `discretize` does not know.
#[pyfunction]
pub(crate) fn check_scheme(scheme: &str) -> Outcome<()> {
    Ok(scheme.parse::<Scheme>().map(drop)?)
}

/// `state` is the time, `x` and the duration.
#[pyfunction]
pub(crate) fn discretize(
    scheme: &str,
    state: [Operand; 3],
    count: usize,
    rate: Object,
) -> Outcome<Tracer> {
    let state = state.map(|operand| Tensor::from(operand.0));
    let end = ode::discretize(scheme.parse()?, field(rate), state.each_ref(), count)?;
    Ok(Tracer::value(end.into_array()?))
}

fn call(function: &Object, args: &[Tensor]) -> Tensor {
    unwrap(args).and_then(|args| one(function, args)).into()
}

fn field(function: Object) -> Field {
    Box::new(move |t, x| call(&function, &[t.clone(), x.clone()]))
}

type Positions = Vec<(u32, u32)>;

/// A method and its tolerances, which have been checked.
#[pyclass(frozen, module = "arbelos._core")]
pub(crate) struct Integrator(Settings);

#[pymethods]
impl Integrator {
    #[new]
    fn new(
        method: &str,
        atol: Vec<f64>,
        rtol: f64,
        size: Option<f64>,
        count: Option<i64>,
    ) -> Outcome<Integrator> {
        let mut settings = Settings::new(method.parse()?, atol, rtol);
        settings.max_step_size = size.unwrap_or(settings.max_step_size);
        settings.max_num_steps = count.map_or(settings.max_num_steps, |count| count.max(0) as u64);
        settings.check()?;
        Ok(Integrator(settings))
    }

    /// `problem` is the first time, the last and the initial state. A sparse mass matrix comes with
    /// the row and the column of each entry, in order. The times of the events follow the states, if
    /// they are asked for.
    fn record(
        &self,
        rate: Object,
        problem: [Operand; 3],
        outputs: Option<Operand>,
        mass: Option<(Operand, Option<Positions>)>,
        events: Vec<(Object, i8, Option<Object>)>,
        event_times: Option<usize>,
    ) -> Outcome<Vec<Tracer>> {
        let [first, last, start] = &problem.map(|operand| Tensor::from(operand.0));
        let n = start.size()?;
        let mass = match mass {
            None => None,
            Some((values, None)) => Some(Mass::Dense(values.0.into())),
            Some((values, Some(entries))) => {
                let is_inside = entries.iter().all(|&(row, column)| (row.max(column) as usize) < n);
                let is_sorted = entries.is_sorted_by(|a, b| a < b);
                if !is_inside || !is_sorted || entries.len() != values.0.size() {
                    raise!(Signature, "for {n} states, mass must have the shape ({n}, {n})");
                }
                let pattern = Arc::new(Pattern::new([n, n], entries.into_iter()));
                Some(Mass::Sparse(Sparse { pattern, values: values.0.into() }))
            }
        };
        let events = events.into_iter().map(|(condition, direction, reset)| Event {
            condition: field(condition),
            direction,
            reset: reset.map(field),
        });
        let equation = Equation { rate: field(rate), mass, events: events.collect() };
        let outputs = outputs.map(|times| Tensor::from(times.0));
        let (span, outputs) = ([first, last], outputs.as_ref());
        let (states, times) =
            ode::odeint::<Diffsol>(equation, &self.0, span, start, outputs, event_times)?;
        if event_times.is_some() { members(&[states, times]) } else { members(&states) }
    }
}
