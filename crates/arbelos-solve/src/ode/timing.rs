//! The times of events, as further states that each event writes to. So they get their derivatives
//! as the state does.

use std::rc::Rc;

use arbelos_array::Dtype;
use arbelos_array::tensor::Tensor;
use arbelos_ir::{Result, fail};

use super::{Equation, Event, Field, Settings};
use crate::algebra::joined;

/// The layout of a state that is followed, for each event, by a count and room for `len` times.
pub(super) struct Log {
    pub shape: Rc<[usize]>,
    pub events: usize,
    pub len: usize,
}

impl Log {
    fn model_len(&self) -> usize {
        self.shape.iter().product()
    }

    fn size(&self) -> usize {
        self.events * (1 + self.len)
    }

    /// `field`, given the model's part of the state. `finish` gets its result and all of that.
    fn around<'f>(
        &self,
        field: Option<Field<'f>>,
        finish: impl FnOnce(Tensor, [&Tensor; 2]) -> Result<Tensor> + 'f,
    ) -> Field<'f> {
        let (shape, n) = (self.shape.clone(), self.model_len());
        Box::new(move |t, all| {
            let x = all.at(..n).with_shape(&shape);
            finish(field.map_or(x.clone(), |field| field(t, &x)), [t, all]).into()
        })
    }

    /// The equation that keeps this log, with its settings and its initial state.
    pub fn kept_by<'f>(
        &self,
        equation: Equation<'f>,
        settings: &Settings,
        start: &Tensor,
    ) -> Result<(Equation<'f>, Settings, Tensor)> {
        let (n, size, room) = (self.model_len(), self.size(), 1 + self.len);
        let followed_by = move |what: &str, state: Tensor, log: Tensor| match state.size()? {
            found if found == n => Ok(joined([&state, &log])),
            found => fail!(Signature, "{what} must return {n} number(s), not {found}"),
        };
        let event = |(k, event): (usize, Event<'f>)| {
            let reset = self.around(event.reset, move |state, [t, all]| {
                let place = Tensor::arange(size) - (k * room) as f64;
                let count = all.at(n + k * room).round_ties_even() + 1.0;
                let is_next = place.equal(&count) & place.less(room as f64);
                let log = place.equal(0.0).select(count, is_next.select(t, all.at(n..)));
                followed_by("an event's reset", state, log)
            });
            let condition = self.around(Some(event.condition), |value, _| Ok(value));
            Event { condition, direction: event.direction, reset: Some(reset) }
        };
        let equation = Equation {
            rate: self.around(Some(equation.rate), move |rate, _| {
                followed_by("the right-hand side", rate, Tensor::zeros(&[size]))
            }),
            mass: equation.mass.map(|mass| mass.extended(n, size)).transpose()?,
            events: equation.events.into_iter().enumerate().map(event).collect(),
        };
        // The error is a mean over the states, which those of the log must not dilute.
        let share = (n as f64 / (n + size) as f64).sqrt();
        let mut atol: Vec<f64> = settings.for_each_state(n)?.iter().map(|x| x * share).collect();
        atol.resize(n + size, 1.0);
        let settings = Settings { atol, rtol: settings.rtol * share, ..*settings };
        Ok((equation, settings, joined([start, &Tensor::zeros(&[size])])))
    }

    /// The model's states from rows of all of them, and the times in the last row.
    pub fn read(&self, rows: &Tensor) -> (Tensor, Tensor) {
        let n = self.model_len();
        let log = rows.at((-1, n..)).with_shape(&[self.events, 1 + self.len]);
        let (counts, times) = (log.at((.., ..1)).round_ties_even(), log.at((.., 1..)));
        let is_filled = Tensor::arange(self.len).cast(Dtype::F64).less(counts);
        (rows.at((.., ..n)), is_filled.select(times, f64::NAN))
    }
}
