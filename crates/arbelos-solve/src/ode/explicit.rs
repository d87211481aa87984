//! Tsitouras's method as a traced loop, so that a batch of small systems runs across lanes.

use arbelos_array::tensor::{Tensor, Tensors, Threshold, cond, scan, select, while_loop};
use arbelos_array::{Traced, carry};
use arbelos_ir::{Fault, Result};

use super::search::{Found, Taken, polynomial, search};
use super::switches::{Approach, Switches, Tally, flip, with_modes};
use super::system::System;
use super::tsit45::{COUPLINGS, DEGREE, DENSE, ERROR, NODES, STAGES};
use crate::algebra::{call, joined, number};

/// The next step is this share of the one that would just meet the tolerances...
const SAFETY: f64 = 0.9;
/// ...and between these multiples of the last.
const MIN_FACTOR: f64 = 0.2;
const MAX_FACTOR: f64 = 10.0;
/// A smaller error counts as this, so that it has a logarithm.
const MIN_ERROR: f64 = 1e-20;
/// The run has stalled if its step is below this and two roundings of the time.
const MIN_STEP: Threshold = Threshold(1e-300, 1e-36);

carry! {
    /// What one attempt at a step leaves to the next. Its time runs forwards from zero.
    struct State {
        now,
        /// The length of the next step.
        wish,
        x,
        slope,
        steps,
        /// It is [`absent`] unless there are output times before the end.
        last: Piece,
        /// It is absent unless the system has switches.
        held: Held,
    }

    /// A step, with the state as a polynomial in the fraction of its length.
    struct Piece { from, length, terms: [Tensor; 1 + DEGREE] }

    struct Held {
        modes,
        /// That of the search for a crossing.
        stride,
        tally: Tally,
        /// Whether the next attempt leaves the switches free.
        is_free,
    }

    /// The switches that are crossed at one moment, which are flipped one by one.
    struct Flips { is_more, x, nudge, modes, tally: Tally, fraction }
}

/// A group of empty tensors, which costs a loop nothing.
fn absent<T: Tensors>() -> T {
    T::tensors(&mut || Tensor::zeros(&[0]))
}

/// `start + step × Σ weights × slopes`. One formula finishes each element before the next, so that
/// its partial sum stays in a register.
fn advanced(start: &Tensor, step: &Tensor, slopes: &[Tensor], weights: &[f64]) -> Tensor {
    Tensor::formula(&Vec::from_iter([start, step].into_iter().chain(slopes)), |x| {
        let terms = x[2..].iter().zip(weights).filter(|(_, weight)| **weight != 0.0);
        let sum = terms.map(|(&slope, &weight)| slope * weight).reduce(|sum, term| sum + term);
        sum.map_or(x[0], |sum| x[0] + x[1] * sum)
    })
}

/// One run of a system.
struct Run<'r> {
    system: &'r System,
    params: &'r [Tensor],
    /// The first time, the last, the sign of the direction, and the distance between them.
    origin: &'r Tensor,
    end: Tensor,
    sign: Tensor,
    span: Tensor,
    /// Whether there are output times before the end.
    is_dense: bool,
}

impl Run<'_> {
    /// The model's time.
    fn clock(&self, elapsed: &Tensor) -> Tensor {
        self.origin + &self.sign * elapsed
    }

    /// The mean square of `v`, in units of the tolerances between the states `x` and `y`.
    fn mean_square(&self, v: &Tensor, [x, y]: [&Tensor; 2]) -> Tensor {
        let settings = &self.system.settings;
        let unit = settings.rtol * x.abs().at_least(y.abs()) + settings.atol.clone();
        // `0 y` is zero unless the new state has overflowed.
        (v / unit + 0.0 * y).square().sum() * (1.0 / self.system.len as f64)
    }

    fn start(&self) -> State {
        let Run { system, params, origin, ref span, .. } = *self;
        let x = call(&system.start, &[], params);
        let slope = system.starting(&call(&system.rate, &[origin, &x], params));
        let [size, speed] = [&x, &slope].map(|v| self.mean_square(v, [&x, &x]));
        let guess = (size.at_least(1.0) / &speed).sqrt().at_most(span);
        let wish = 0.01 * (guess.greater(0.0) & speed.greater(0.0)).select(&guess, 1e-4 * span);
        let term = |k| if k == 0 { x.clone() } else { Tensor::zeros(&[system.len]) };
        let last =
            Piece { from: number(0.0), length: number(1.0), terms: std::array::from_fn(term) };
        let last = if self.is_dense { last } else { absent() };
        let held = system.watched().map_or_else(absent, |switches| Held {
            modes: switches.decide(origin, &x, params),
            stride: number(0.0),
            tally: Tally::tensors(&mut || number(0.0)),
            is_free: false.into(),
        });
        State { now: number(0.0), wish, x, slope, steps: number(0.0), last, held }
    }

    /// Tries a step. If its error is too large, all that changes is the length of the next.
    fn attempt(&self, old: State) -> State {
        let Run { system, params, ref span, .. } = *self;
        let (State { now, x, held, .. }, settings) = (&old, &system.settings);
        let driving = match system.watched() {
            Some(_) => with_modes(params, held.is_free.select(f64::NAN, &held.modes)),
            None => params.to_vec(),
        };
        let step = old.wish.at_most(span - now).at_most(settings.max_step_size);
        let (signed, nothing) = (&step * &self.sign, number(-0.0));
        let (mut slopes, mut y) = (vec![old.slope.clone()], x.clone());
        for stage in 1..STAGES {
            y = advanced(x, &signed, &slopes, &COUPLINGS[stage]);
            let t = self.clock(&(now + NODES[stage] * &step));
            slopes.push(system.running_rate(&t, &y, &driving));
        }
        let error = self.mean_square(&advanced(&nothing, &step, &slopes, &ERROR), [x, &y]);
        let is_good = error.less_equal(1.0);

        // The mean square goes with the tenth power of the step.
        let factor = SAFETY * (-0.1 * error.at_least(MIN_ERROR).ln()).exp();
        let wish =
            &step * factor.greater(MIN_FACTOR).select(factor.at_most(MAX_FACTOR), MIN_FACTOR);
        let arrival = step.less(span - now).select(now + &step, span);
        let is_moving = wish.greater(2.0 * Tensor::epsilon() * now + MIN_STEP)
            | (&is_good & arrival.equal(span));
        let steps = &old.steps + 1.0;
        let has_steps = steps.less_equal(settings.max_num_steps as f64);
        let wish = wish.require_quoting(&has_steps, Fault::TooManySteps, &self.clock(now));

        let term = |k: usize| match k {
            0 => x.clone(),
            _ => advanced(&nothing, &signed, &slopes, &DENSE[k - 1]),
        };
        let last = match self.is_dense {
            true => Piece { from: now.clone(), length: step, terms: std::array::from_fn(term) },
            false => absent(),
        };
        let slope = slopes[STAGES - 1].clone();
        let mut new = State { now: arrival, wish, x: y, slope, steps, last, held: held.clone() };
        if let Some(switches) = system.watched() {
            // A step that is rejected is searched over no length.
            let changes = (1..=DEGREE).map(|k| is_good.select(term(k), &nothing));
            let taken = Taken {
                clock: [self.origin, &self.sign, &self.end].map(Tensor::clone),
                ends: [now.clone(), is_good.select(&new.now, now)],
                terms: [x.clone()].into_iter().chain(changes).collect(),
            };
            let cross = || self.cross(switches, &taken, &is_good, new.clone());
            new = match switches.are_unseen().all(|is| is) {
                true => cond(&held.modes.equal(Traced::WIDE_LAYER).all(), || new.clone(), cross),
                false => cross(),
            };
        }
        let mut kept = select(&is_good, &new, &old);
        kept.wish = new.wish.require_quoting(&is_moving, Fault::Stalled, &self.clock(now));
        if system.watched().is_some() {
            // A piece of the model need not be defined beyond its switch, where a step has to look.
            let is_undefined = !(error.less(f64::INFINITY) | &held.is_free);
            kept.wish = is_undefined.select(&old.wish, kept.wish);
            kept.held.is_free = is_undefined | (&held.is_free & !is_good);
        }
        kept
    }

    /// Cuts a good step short at its first crossing, and takes the run across. `new` is the state
    /// after the whole step.
    fn cross(&self, switches: &Switches, taken: &Taken, is_good: &Tensor, mut new: State) -> State {
        let holding = |modes: &Tensor| with_modes(self.params, modes.clone());
        let Found { fraction, t, x, nudge, stride } = search(
            self.system,
            switches,
            taken,
            &holding(&new.held.modes),
            [&new.held.stride, &number(0.0)],
        );
        new.held.stride = stride;
        let step = taken.length();
        let across = || {
            let (ahead, shift) = (taken.at(&number(1.0)), nudge.at(0));
            let same_state = joined([&shift, &Tensor::zeros(&[switches.model_len()])]);
            let flip_one = |Flips { x, nudge, modes, tally, fraction, .. }| {
                let approach = Approach {
                    step: step.clone(),
                    fraction,
                    ahead: ahead.clone(),
                    span: self.span.clone(),
                    tally,
                    is_recorded: false.into(),
                };
                let done =
                    flip(self.system, switches, [&t, &x, &nudge], &holding(&modes), &approach);
                let (nudge, fraction) = (same_state.clone(), number(f64::NAN));
                let (is_more, x, modes, tally) = (done.is_more, done.x, done.modes, done.tally);
                Flips { is_more, x, nudge, modes, tally, fraction }
            };
            let Held { modes, tally, .. } = new.held.clone();
            let first =
                Flips { is_more: true.into(), x, nudge, modes, tally, fraction: fraction.clone() };
            let Flips { x, modes, tally, .. } = while_loop(first, None, |at| at.is_more, flip_one);
            let slope = call(&self.system.rate, &[&(&t + shift), &x], &holding(&modes));
            State {
                now: taken.elapsed(&fraction),
                wish: new.wish.at_most(&step),
                x,
                slope: self.system.starting(&slope),
                held: Held { modes, tally, ..new.held.clone() },
                ..new.clone()
            }
        };
        cond(&(fraction.less_equal(1.0) & is_good), across, || new.clone())
    }

    /// The state at the end of the first step that gets as far as `goal`.
    fn reach(&self, state: State, goal: &Tensor) -> State {
        while_loop(state, None, |state| state.now.less(goal), |state| self.attempt(state))
    }
}

/// The states at `times`, as rows.
pub(super) fn flow(system: &System, times: &Tensor, params: &[Tensor]) -> Result<Tensor> {
    let (origin, end) = (&params[0], times.at(-1));
    let elapsed = |t: &Tensor| (t - origin).abs();
    let (sign, span) = (number(1.0).copysign(&end - origin), elapsed(&end));
    let run = Run { system, params, origin, end, sign, span, is_dense: times.size()? > 1 };
    if !run.is_dense {
        return Ok(run.reach(run.start(), &run.span).x.reshape(&[1, -1]));
    }
    let output = |state: State, t: Tensor| {
        let goal = elapsed(&t);
        let state = run.reach(state, &goal);
        let Piece { from, length, terms } = &state.last;
        let within = polynomial(terms, &((&goal - from) / length));
        let x = goal.less(&state.now).select(within, &state.x);
        (state, x)
    };
    Ok(scan(run.start(), times.clone(), output).1)
}
