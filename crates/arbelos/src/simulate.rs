//! Differential equations, as steps of a compiled function. A failure is an error of the call.
//!
//! ```
//! use arbelos::simulate::Ode;
//! use arbelos::{Tensor, compile, grad};
//!
//! let end = |k: &Tensor| Ode::new(|_, x| -k * x).tolerances(1e-12, 1e-10).solve([0.0, 1.0], 1.0);
//! let slope = compile(|[k]| grad(end)(&k)).call([2.0.into()])?.item::<f64>()?;
//! assert!((slope + (-2f64).exp()).abs() < 1e-8);
//! # Ok::<(), arbelos::Error>(())
//! ```

use arbelos_ir::Result;
use arbelos_native::Diffsol;
use arbelos_solve::ode::{self, Equation, Event, Field, Mass, Settings};
pub use arbelos_solve::ode::{Method, Scheme};

use crate::Tensor;
use crate::tensor::located;

fn field<'f>(f: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'f) -> Field<'f> {
    Box::new(|t, x| f(&Tensor(Ok(t)), &Tensor(Ok(x))).0)
}

/// Which crossings of zero are an event, in the order of integration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crossing {
    /// From above.
    Falling = -1,
    /// From either side.
    Either = 0,
    /// From below.
    Rising = 1,
}

/// The equation `mass x' = rate(t, x)`. Its functions may close over other tensors.
#[must_use]
pub struct Ode<'f> {
    rate: Field<'f>,
    mass: Option<Tensor>,
    events: Vec<Event<'f>>,
    settings: Settings,
}

impl<'f> Ode<'f> {
    /// An equation for [`Method::Bdf`], with the tolerances 1e-6 and 1e-3.
    pub fn new(rate: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'f) -> Self {
        let settings = Settings::new(Method::Bdf, vec![1e-6], 1e-3);
        Ode { rate: field(rate), mass: None, events: Vec::new(), settings }
    }

    /// With another method.
    pub fn method(mut self, method: Method) -> Self {
        self.settings.method = method;
        self
    }

    /// With this absolute and this relative tolerance.
    pub fn tolerances(mut self, atol: f64, rtol: f64) -> Self {
        (self.settings.atol, self.settings.rtol) = (vec![atol], rtol);
        self
    }

    /// With no step longer than `size`, so that a short smooth pulse is not stepped over.
    pub fn max_step_size(mut self, size: f64) -> Self {
        self.settings.max_step_size = size;
        self
    }

    /// With up to `count` steps from one event to the next, instead of a million.
    pub fn max_num_steps(mut self, count: u64) -> Self {
        self.settings.max_num_steps = count;
        self
    }

    /// With a mass matrix, or its diagonal. It may be singular.
    pub fn mass(self, mass: impl Into<Tensor>) -> Self {
        Ode { mass: Some(mass.into()), ..self }
    }

    /// The state stays as it is once `condition(t, x)` has crossed zero.
    pub fn stop_when(
        mut self,
        crossing: Crossing,
        condition: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'f,
    ) -> Self {
        self.events.push(Event {
            condition: field(condition),
            direction: crossing as i8,
            reset: None,
        });
        self
    }

    /// The state becomes `reset(t, x)` whenever `condition(t, x)` crosses zero.
    pub fn reset_when(
        mut self,
        crossing: Crossing,
        condition: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'f,
        reset: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'f,
    ) -> Self {
        self.events.push(Event {
            condition: field(condition),
            direction: crossing as i8,
            reset: Some(field(reset)),
        });
        self
    }

    fn equation(self) -> Result<(Equation<'f>, Settings)> {
        let mass = self.mass.map(|mass| mass.0).transpose()?.map(Mass::Dense);
        Ok((Equation { rate: self.rate, mass, events: self.events }, self.settings))
    }

    fn record(
        self,
        [first, last]: [Tensor; 2],
        start: Tensor,
        times: Option<Tensor>,
    ) -> Result<arbelos_array::TracedArray> {
        let ((equation, settings), times) = (self.equation()?, times.map(|all| all.0).transpose()?);
        ode::odeint::<Diffsol>(
            equation,
            &settings,
            [&first.0?, &last.0?],
            &start.0?,
            times.as_ref(),
        )
    }

    /// The state at the end of `span`.
    #[track_caller]
    pub fn solve(self, span: [impl Into<Tensor>; 2], start: impl Into<Tensor>) -> Tensor {
        Tensor(located(self.record(span.map(Into::into), start.into(), None)))
    }

    /// The state at the end of `span`, and a row for each event with its first `count` times. A row
    /// ends in NaNs if its event happened less often.
    #[track_caller]
    pub fn solve_with_event_times(
        self,
        span: [impl Into<Tensor>; 2],
        start: impl Into<Tensor>,
        count: usize,
    ) -> (Tensor, Tensor) {
        let ([first, last], start): ([Tensor; 2], Tensor) = (span.map(Into::into), start.into());
        let both = self.equation().and_then(|(equation, settings)| {
            let solve = ode::odeint_with_event_times::<Diffsol>;
            solve(equation, &settings, [&first.0?, &last.0?], &start.0?, None, count)
        });
        (Tensor(located(both.clone().map(|both| both.0))), Tensor(located(both.map(|both| both.1))))
    }

    /// The states at `times`, along a new first axis. The run starts at the first of them.
    #[track_caller]
    pub fn sample(self, times: impl Into<Tensor>, start: impl Into<Tensor>) -> Tensor {
        let times = times.into();
        Tensor(located(self.record([times.at(0), times.at(-1)], start.into(), Some(times))))
    }
}

/// The state after `duration`, by `count` fixed steps from the state `x` at the time `t`.
#[track_caller]
pub fn discretize(
    scheme: Scheme,
    rate: impl FnOnce(&Tensor, &Tensor) -> Tensor,
    [t, x, duration]: [&Tensor; 3],
    count: usize,
) -> Tensor {
    Tensor(Tensor::derive([t, x, duration], |state| {
        ode::discretize(scheme, field(rate), state, count)
    }))
}
