//! The times of events, as further states that each event writes to. So they get their derivatives
//! as the state does.

use std::rc::Rc;

use arbelos_array::{Dtype, Index, TracedArray};
use arbelos_ir::{Result, fail};

use super::{Equation, Event, Field, Settings};
use crate::algebra::{flat, formula, joined, part, shaped, zeros};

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
        finish: impl FnOnce(TracedArray, [&TracedArray; 2]) -> Result<TracedArray> + 'f,
    ) -> Field<'f> {
        let (shape, n) = (self.shape.clone(), self.model_len());
        Box::new(move |t, all| {
            let x = shaped(&part(&all, 0..n)?, &shape)?;
            let result = field.map_or(Ok(x.clone()), |field| field(t.clone(), x))?;
            finish(result, [&t, &all])
        })
    }

    /// The equation that keeps this log, with its settings and its initial state.
    pub fn kept_by<'f>(
        &self,
        equation: Equation<'f>,
        settings: &Settings,
        start: &TracedArray,
    ) -> Result<(Equation<'f>, Settings, TracedArray)> {
        let (n, size, room) = (self.model_len(), self.size(), 1 + self.len);
        let followed_by =
            move |what: &str, state: TracedArray, log: TracedArray| match state.size() == n {
                true => joined(&[state, log]),
                false => fail!(Signature, "{what} must return {n} number(s), not {}", state.size()),
            };
        let event = |(k, event): (usize, Event<'f>)| {
            let reset = self.around(event.reset, move |state, [t, all]| {
                let (log, first) = (part(all, n..n + size)?, (k * room) as f64);
                let count = part(&log, k * room..k * room + 1)?;
                let places = TracedArray::arange(size)?.astype(Dtype::F64)?;
                let log = formula([&log, &places, &count, t], |[old, place, count, t]| {
                    let (place, count) = (place - first, count.rint() + 1.0);
                    let is_next = place.eq(count) & place.lt(room as f64);
                    place.eq(0.0).select(count, is_next.select(t, old))
                })?;
                followed_by("an event's reset", state, log)
            });
            let condition = self.around(Some(event.condition), |value, _| Ok(value));
            Event { condition, direction: event.direction, reset: Some(reset) }
        };
        let equation = Equation {
            rate: self.around(Some(equation.rate), move |rate, _| {
                followed_by("the right-hand side", rate, zeros(&[size])?)
            }),
            mass: equation.mass.map(|mass| mass.extended(n, size)).transpose()?,
            events: equation.events.into_iter().enumerate().map(event).collect(),
        };
        // The error is a mean over the states, which those of the log must not dilute.
        let share = (n as f64 / (n + size) as f64).sqrt();
        let mut atol: Vec<f64> = settings.for_each_state(n)?.iter().map(|x| x * share).collect();
        atol.resize(n + size, 1.0);
        let settings = Settings { atol, rtol: settings.rtol * share, ..*settings };
        Ok((equation, settings, joined(&[start.clone(), zeros(&[size])?])?))
    }

    /// The model's states from rows of all of them, and the times in the last row.
    pub fn read(&self, rows: &TracedArray) -> Result<(TracedArray, TracedArray)> {
        let (n, range) = (self.model_len(), |from, to| Index::Slice(Some(from), to, None));
        let states = rows.get(&[Index::ALL, range(0, Some(n as i64))])?;
        let log = part(&flat(&rows.get(&[Index::At(-1)])?)?, n..n + self.size())?;
        let log = shaped(&log, &[self.events, 1 + self.len])?;
        let [counts, times] =
            [range(0, Some(1)), range(1, None)].map(|at| log.get(&[Index::ALL, at]));
        let places = TracedArray::arange(self.len)?.astype(Dtype::F64)?;
        let times = formula([&times?, &places, &counts?], |[time, place, count]| {
            place.lt(count.rint()).select(time, f64::NAN)
        })?;
        Ok((states, times))
    }
}
