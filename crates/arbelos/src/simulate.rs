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

use arbelos_array::tensor::{unwrap, wrap};
use arbelos_native::Diffsol;
use arbelos_solve::ode::{self, Equation, Event, Field, Mass, Settings};
pub use arbelos_solve::ode::{Method, Scheme};

use crate::Tensor;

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
    equation: Equation<'f>,
    settings: Settings,
}

impl<'f> Ode<'f> {
    /// An equation for [`Method::Bdf`], with the tolerances 1e-6 and 1e-3.
    pub fn new(rate: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'f) -> Self {
        let settings = Settings::new(Method::Bdf, vec![1e-6], 1e-3);
        Ode {
            equation: Equation { rate: Box::new(rate), mass: None, events: Vec::new() },
            settings,
        }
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
    pub fn mass(mut self, mass: impl Into<Tensor>) -> Self {
        self.equation.mass = Some(Mass::Dense(mass.into()));
        self
    }

    /// The state stays as it is once `condition(t, x)` has crossed zero.
    pub fn stop_when(
        self,
        crossing: Crossing,
        condition: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'f,
    ) -> Self {
        self.with_event(crossing, Box::new(condition), None)
    }

    /// The state becomes `reset(t, x)` whenever `condition(t, x)` crosses zero.
    pub fn reset_when(
        self,
        crossing: Crossing,
        condition: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'f,
        reset: impl FnOnce(&Tensor, &Tensor) -> Tensor + 'f,
    ) -> Self {
        self.with_event(crossing, Box::new(condition), Some(Box::new(reset)))
    }

    fn with_event(mut self, way: Crossing, condition: Field<'f>, reset: Option<Field<'f>>) -> Self {
        self.equation.events.push(Event { condition, direction: way as i8, reset });
        self
    }

    #[track_caller]
    fn record(self, [first, last]: [Tensor; 2], start: Tensor, times: Option<&Tensor>) -> Tensor {
        let (Ode { equation, settings }, span) = (self, [&first, &last]);
        let solve = || {
            ode::odeint::<Diffsol>(equation, &settings, span, &start, times, None)?.0.into_array()
        };
        Tensor::derive([&first, &last, &start, times.unwrap_or(&last)], |_| solve()).into()
    }

    /// The state at the end of `span`.
    #[track_caller]
    pub fn solve(self, span: [impl Into<Tensor>; 2], start: impl Into<Tensor>) -> Tensor {
        self.record(span.map(Into::into), start.into(), None)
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
        let both: [Tensor; 2] = wrap(Tensor::derive([&first, &last, &start], |_| {
            let Ode { equation, settings } = self;
            let span = [&first, &last];
            let (states, times) =
                ode::odeint::<Diffsol>(equation, &settings, span, &start, None, Some(count))?;
            unwrap(&[states, times])
        }));
        both.into()
    }

    /// The states at `times`, along a new first axis. The run starts at the first of them.
    #[track_caller]
    pub fn sample(self, times: impl Into<Tensor>, start: impl Into<Tensor>) -> Tensor {
        let times = times.into();
        self.record([times.at(0), times.at(-1)], start.into(), Some(&times))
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
    let state = [t, x, duration];
    Tensor::derive(state, |_| ode::discretize(scheme, rate, state, count)?.into_array()).into()
}
