//! Finding where conditions cross zero within a step, and what happens there.
//!
//! After its event, a condition is zero up to rounding. Its side is then the one that it moves to,
//! and the first steps must bear that out. Otherwise a ball would fall through its floor.
//!
//! An event within rounding of the last time fires, and one within rounding of the first does not.
//! So where two runs meet, it fires once.

use arbelos_array::tensor::Tensor;
use arbelos_ir::{Buffer, Poll, Result};
use arbelos_sparse::largest;

use super::driver::Stepper;
use super::dynamics::Run;
use super::system::{System, Trigger};
use crate::algebra::{along, call, joined, number, real};
use crate::program::{Bound, ModelFunction};

/// The conditions are looked at this often in each step.
const SAMPLES: usize = 4;
/// After this many events in a row with next to no time between them, they are taken to have no end.
const MAX_ZENO_COUNT: usize = 100;

/// What counts as rounding at the first time, as a fraction of it. At the last it is twice this.
const ROUNDING: f64 = 16.0 * f64::EPSILON;

const CROWDED: &str = "events come faster than they can be told apart";

pub(super) struct Events {
    conditions: ModelFunction,
    /// The conditions' rates of change.
    speeds: ModelFunction,
    /// The conditions where the algebraic equations are met, if there may be any.
    settled: Option<ModelFunction>,
    resets: Vec<ModelFunction>,
}

impl Events {
    pub fn new(system: &System) -> Result<Events> {
        let program = |body: &dyn Fn(&Tensor, &Tensor, &[Tensor]) -> Tensor| {
            let variables = [real(&[]), real(&[system.len])];
            ModelFunction::trace(&variables, &system.params, |[t, x], p| Ok(body(&t, &x, p)))
        };
        let conditions = |t: &Tensor, x: &Tensor, params: &[Tensor]| {
            let value = |trigger: &Trigger| call(&trigger.condition, &[t, x], params);
            joined(&Vec::from_iter(system.triggers.iter().map(value)))
        };
        let reset = |trigger: &Trigger| program(&|t, x, p| call(&trigger.reset, &[t, x], p));
        let settled = |_| program(&|t, x, p| conditions(t, &system.corrected(t, x, p), p));
        Ok(Events {
            conditions: program(&conditions)?,
            speeds: program(&|t, x, params| {
                let in_time = [Some(number(1.0)), Some(system.slope(t, x, params))];
                along(&[t.clone(), x.clone()], &in_time, |at| conditions(&at[0], &at[1], params))
            })?,
            settled: system.mass.as_ref().map(settled).transpose()?,
            resets: system.triggers.iter().map(reset).collect::<Result<_>>()?,
        })
    }

    pub fn watch<'w>(
        &'w self,
        system: &'w System,
        params: &[Buffer],
        end: f64,
        poll: Poll<'w>,
    ) -> Result<Watch<'w>> {
        Ok(Watch {
            events: self,
            triggers: &system.triggers,
            end,
            has_begun: false,
            conditions: self.conditions.bind(params)?,
            speeds: self.speeds.bind(params)?,
            settled: self.settled.as_ref().map(|own| own.bind(params)).transpose()?,
            resets: self.resets.iter().map(|reset| reset.bind(params)).collect::<Result<_>>()?,
            marks: vec![Mark::default(); system.triggers.len()],
            zeno_count: 0,
            poll,
        })
    }
}

/// What is known of one condition.
#[derive(Clone, Copy, Default)]
struct Mark {
    /// The sign that it last had, or zero if it has had none.
    side: f64,
    /// Whether that sign is only expected from its speed.
    is_expected: bool,
    /// What counts as its zero on this segment.
    zero: f64,
    /// How far from zero it was left by the search for its event.
    doubt: f64,
    has_crossed: bool,
}

pub(super) enum Finding {
    Nothing,
    /// The stepper's time and the state just after a crossing.
    Crossing(f64, Vec<f64>),
    /// The segment must start again, with a step this short.
    Unresolved(f64),
}

pub(super) struct Watch<'w> {
    events: &'w Events,
    triggers: &'w [Trigger],
    /// The last time of the run.
    end: f64,
    has_begun: bool,
    conditions: Bound<'w>,
    speeds: Bound<'w>,
    settled: Option<Bound<'w>>,
    resets: Vec<Bound<'w>>,
    marks: Vec<Mark>,
    zeno_count: usize,
    poll: Poll<'w>,
}

fn sign(x: f64) -> f64 {
    if x == 0.0 || x.is_nan() { 0.0 } else { x.signum() }
}

impl Mark {
    /// Whether this value is a crossing in a direction that counts. Reaching zero is one.
    fn fires(&self, trigger: &Trigger, value: f64) -> bool {
        let counts = self.side != 0.0 && self.side * f64::from(trigger.direction) <= 0.0;
        counts && sign(value - self.zero) != self.side && !(self.is_expected && value == self.zero)
    }
}

impl Watch<'_> {
    /// The model's time, which meets the last exactly.
    pub fn time(&self, run: &Run, elapsed: f64) -> f64 {
        if self.is_end(run, elapsed) { self.end } else { run.time(elapsed) }
    }

    fn is_end(&self, run: &Run, elapsed: f64) -> bool {
        elapsed >= (self.end - run.time(0.0)).abs()
    }

    /// Goes on with the modes that these parameters hold the switches in.
    pub fn hold(&mut self, params: &[Buffer]) -> Result<()> {
        self.speeds = self.events.speeds.bind(params)?;
        self.settled = self.events.settled.as_ref().map(|own| own.bind(params)).transpose()?;
        let resets = self.events.resets.iter().map(|reset| reset.bind(params));
        self.resets = resets.collect::<Result<_>>()?;
        Ok(())
    }

    fn measure(&mut self, run: &Run, elapsed: f64, x: &[f64]) -> Result<bool> {
        let t = self.time(run, elapsed);
        let values = self.conditions.call(&[&[t], x], self.poll)?;
        if values.iter().any(|value| value.is_nan()) {
            return Err(run.failure(elapsed, "an event's condition is NaN"));
        }
        Ok((0..values.len()).any(|k| self.marks[k].fires(&self.triggers[k], values[k])))
    }

    /// Notes the side of each condition at the start of a segment. A switch leaves those that are
    /// known as they were, since it may have taken a condition across.
    pub fn begin(&mut self, run: &Run, x: &[f64], has_switched: bool) -> Result<()> {
        let rounding = if self.has_begun { 0.0 } else { ROUNDING * run.time(0.0).abs() };
        self.has_begun = true;
        self.measure(run, 0.0, x)?;
        let speeds = self.speeds.call(&[&[run.time(0.0)], x], self.poll)?;
        for ((mark, &value), speed) in
            self.marks.iter_mut().zip(self.conditions.result(0)).zip(speeds)
        {
            if has_switched && mark.side != 0.0 && !mark.is_expected {
                continue;
            }
            if rounding > 0.0 && speed.is_finite() && value.abs() <= rounding * speed.abs() {
                mark.doubt = value.abs();
            }
            mark.is_expected = has_switched || value.abs() <= mark.doubt;
            (mark.side, mark.zero) = match mark.is_expected {
                // One that its event left at rest still has to stay on its side.
                true if *speed == 0.0 && mark.doubt > 0.0 => (mark.side, value),
                true => (sign(speed * run.clock.get()[1]), value),
                false => (sign(value), 0.0),
            };
        }
        Ok(())
    }

    /// Looks for the first crossing between two of the stepper's times.
    pub fn look(
        &mut self,
        run: &Run,
        stepper: &mut dyn Stepper,
        [start, end]: [f64; 2],
    ) -> Result<Finding> {
        let mut low = start;
        for sample in 1..=SAMPLES {
            let high = end - (end - start) * (SAMPLES - sample) as f64 / SAMPLES as f64;
            if self.measure(run, high, stepper.state(high))? {
                return self.locate(run, stepper, [low, high]);
            }
            for (mark, value) in self.marks.iter_mut().zip(self.conditions.result(0)) {
                if *value != mark.zero {
                    (mark.side, mark.is_expected) = (sign(value - mark.zero), false);
                }
            }
            low = high;
        }
        if self.is_end(run, end) {
            self.arrive(run, end, stepper.state(end))
        } else {
            Ok(Finding::Nothing)
        }
    }

    /// Finds the conditions that would cross zero within rounding of the last time.
    fn arrive(&mut self, run: &Run, elapsed: f64, x: &[f64]) -> Result<Finding> {
        let speeds = self.speeds.call(&[&[self.end], x], self.poll)?;
        let rounding = 2.0 * ROUNDING * self.end.abs() * run.clock.get()[1];
        for (k, mark) in self.marks.iter_mut().enumerate() {
            let soon = self.conditions.result(0)[k] + rounding * speeds[k];
            mark.has_crossed =
                soon.is_finite() && !mark.is_expected && mark.fires(&self.triggers[k], soon);
        }
        Ok(match self.marks.iter().any(|mark| mark.has_crossed) {
            true => Finding::Crossing(elapsed, x.to_vec()),
            false => Finding::Nothing,
        })
    }

    fn locate(
        &mut self,
        run: &Run,
        stepper: &mut dyn Stepper,
        [mut low, mut high]: [f64; 2],
    ) -> Result<Finding> {
        let is_surprise = |k: usize| {
            self.marks[k].is_expected
                && self.marks[k].fires(&self.triggers[k], self.conditions.result(0)[k])
        };
        if (0..self.marks.len()).any(is_surprise) {
            self.zeno_count += 1;
            if self.zeno_count > MAX_ZENO_COUNT || run.time(high / 16.0) == run.time(0.0) {
                return Err(run.failure(0.0, CROWDED));
            }
            return Ok(Finding::Unresolved(high / 16.0));
        }
        while high - low > 2.0 * f64::EPSILON * high + f64::MIN_POSITIVE {
            let middle = 0.5 * (low + high);
            let has_crossed = self.measure(run, middle, stepper.state(middle))?;
            (low, high) = if has_crossed { (low, middle) } else { (middle, high) };
        }
        self.measure(run, low, stepper.state(low))?;
        let before = self.conditions.result(0).to_vec();
        let x = stepper.state(high).to_vec();
        self.measure(run, high, &x)?;
        for (k, (mark, &value)) in self.marks.iter_mut().zip(self.conditions.result(0)).enumerate()
        {
            mark.has_crossed = mark.fires(&self.triggers[k], value);
            mark.doubt = if mark.has_crossed { 4.0 * (before[k].abs() + value.abs()) } else { 0.0 };
        }
        Ok(Finding::Crossing(high, x))
    }

    /// Applies the events that were located, in their order. Returns whether one stops the run.
    pub fn fire(&mut self, run: &Run, elapsed: f64, x: &mut [f64]) -> Result<bool> {
        let (t, mut stops) = (self.time(run, elapsed), false);
        self.zeno_count = if elapsed > 1e-12 * t.abs() { 0 } else { self.zeno_count + 1 };
        let speeds = self.speeds.call(&[&[t], x], self.poll)?;
        let settled =
            self.settled.as_mut().map(|own| own.call(&[&[t], x], self.poll)).transpose()?;
        for (k, mark) in self.marks.iter_mut().enumerate().filter(|(_, mark)| mark.has_crossed) {
            // A reset meets the algebraic equations, which may take the condition back across.
            mark.doubt += settled.map_or(0.0, |values| 4.0 * values[k].abs()).max(0.0);
            if speeds[k] == 0.0 {
                // The condition jumped, so its distance from zero is no rounding.
                mark.doubt = 0.0;
            }
            // If the model is not moving across, the crossing is within the integration's error.
            let is_spurious =
                !self.triggers[k].stops && sign(speeds[k] * run.clock.get()[1]) == mark.side;
            if is_spurious || self.zeno_count > MAX_ZENO_COUNT {
                return Err(run.failure(elapsed, CROWDED));
            }
            self.resets[k].call(&[&[t], x], self.poll)?;
            x.copy_from_slice(self.resets[k].result(0));
            if !largest(x).is_finite() {
                return Err(run
                    .failure(elapsed, "the state after an event is not finite, or has no derivative since the condition jumps or only touches zero"));
            }
            stops |= self.triggers[k].stops;
        }
        Ok(stops)
    }
}
