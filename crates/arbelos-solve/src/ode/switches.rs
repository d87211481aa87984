//! The switches of a right-hand side: comparisons, `abs`, roundings and remainders.
//!
//! A method steps with every switch held in its *mode*, so that it sees a smooth function. After
//! each step, `search` looks for the first moment at which one has left its mode, and [`flip`]
//! takes the run across. Both are array code, which the native and the traced loop share.
//!
//! The modes are a parameter of the system, and so are the further numbers that describe a
//! [`Crossing`]. Outside a run the modes are NaN, which leaves each switch to decide for itself.

use arbelos_array::{Dtype, Spec, Traced, TracedArray, Ufunc};
use arbelos_ir::{Fault, Result};
use serde::{Deserialize, Serialize};

use super::system::{System, Trigger, algebraic};
use crate::algebra::{
    along, call, constant, formula, joined, number, part, real, reduce, require, test, zeros,
};

/// The positions among the parameters of the modes, and of the rest of a crossing.
pub(super) const MODES: usize = 1;
const NEXT: usize = 2;
pub(super) const NUDGE: usize = 4;

/// With more than this many switches in the state, corners are released after `MAX_RESTARTS`.
const MAX_CORNERS: usize = 64;
const MAX_RESTARTS: f64 = 32.0;
/// A corner is released once this many crossings in a row have come at the very start of a step.
/// Its level is then rounding error.
const MAX_EARLY: f64 = 10.0;
/// A run ends after this many crossings in a row that get nowhere, and two more for each switch.
const MAX_FUTILE: usize = 100;

/// What a system knows of its switches. One of sensitivities has those of the model.
#[derive(Serialize, Deserialize)]
pub(super) struct Switches {
    /// From the model's time, state and parameters: each switch's actual mode, margin and level.
    pub observe: Traced,
    /// For each switch the number of its operation, or zero if it is in time alone.
    pub origins: Vec<u32>,
    /// The level of the switch that is being crossed, and the state after it.
    pub crossing: Trigger,
    /// The leading states whose rates decide whether a crossing makes the sensitivities jump.
    pub lower_len: usize,
}

/// The passage from just before a threshold to just beyond it.
#[derive(Clone)]
pub(super) struct Crossing<T> {
    pub t: T,
    pub x: T,
    pub modes: T,
    /// The modes beyond.
    pub next: T,
    /// One for the switch whose level tells the moment, and zero for the others.
    pub chosen: T,
    /// What takes the time and the model's state beyond.
    pub nudge: T,
}

impl<T> Crossing<T> {
    pub fn of([t, x, modes, next, chosen, nudge]: [T; 6]) -> Crossing<T> {
        Crossing { t, x, modes, next, chosen, nudge }
    }

    pub fn parts(&self) -> [&T; 6] {
        [&self.t, &self.x, &self.modes, &self.next, &self.chosen, &self.nudge]
    }
}

impl Crossing<TracedArray> {
    /// The time, the state and the parameters, as the system's functions take them.
    pub fn args(&self, params: &[TracedArray]) -> Vec<TracedArray> {
        let [t, x, own @ ..] = self.parts().map(TracedArray::clone);
        [&[t, x], &params[..MODES], &own, &params[NUDGE + 1..]].concat()
    }
}

/// The parameters of a crossing outside a run, for `count` switches and `len` states.
pub(super) fn idle_params(count: usize, len: usize) -> Result<Vec<TracedArray>> {
    let free = TracedArray::full(&[count], Dtype::F64, f64::NAN)?;
    Ok(vec![free.clone(), free, zeros(&[count])?, zeros(&[1 + len])?])
}

pub(super) fn with_modes<T: Clone>(params: &[T], modes: T) -> Vec<T> {
    [&params[..MODES], &[modes], &params[MODES + 1..]].concat()
}

/// The time beyond a crossing, and the parameters there. `args` are those of [`Crossing::args`].
pub(super) fn beyond(args: &[TracedArray]) -> Result<(TracedArray, Vec<TracedArray>)> {
    let (t, params) = (&args[0], &args[2..]);
    let later = formula([t, &part(&params[NUDGE], 0..1)?.reshape(&[])?], |[t, dt]| t + dt)?;
    Ok((later, with_modes(params, params[NEXT].clone())))
}

/// `values` at the chosen switch.
pub(super) fn chosen_one(chosen: &TracedArray, values: &TracedArray) -> Result<TracedArray> {
    reduce(
        Ufunc::Add,
        &formula([chosen, values], |[is_chosen, x]| is_chosen.ne(0.0).select(x, 0.0))?,
    )
}

pub(super) fn any(truths: &TracedArray) -> Result<TracedArray> {
    reduce(Ufunc::LogicalOr, truths)
}

pub(super) fn all(truths: &TracedArray) -> Result<TracedArray> {
    reduce(Ufunc::LogicalAnd, truths)
}

impl Switches {
    pub fn count(&self) -> usize {
        self.origins.len()
    }

    /// The number of the model's own states.
    pub fn model_len(&self) -> usize {
        self.observe.inputs()[1].size()
    }

    /// Whether these fit a system with those parameters.
    pub fn is_consistent(&self, len: usize, params: &[Spec]) -> bool {
        let (inputs, vector) = (self.observe.inputs(), real(&[self.count()]));
        let is_vector = |spec: &Spec| spec.shape == vector.shape;
        (2..=2 + params.len()).contains(&inputs.len())
            && self.model_len() <= len
            && self.observe.outputs().len() == 3
            && self.observe.outputs().iter().all(is_vector)
            && params.get(MODES..NUDGE).is_some_and(|own| own.iter().all(is_vector))
            && params.get(NUDGE).is_some_and(|nudge| nudge.size() == 1 + self.model_len())
    }

    /// Each switch's actual mode, its margin in the mode that `params` hold it in, and its level.
    pub fn observe(
        &self,
        t: &TracedArray,
        x: &TracedArray,
        params: &[TracedArray],
    ) -> Result<[TracedArray; 3]> {
        let (own, count) =
            ([t.clone(), part(x, 0..self.model_len())?], self.observe.inputs().len());
        let found = self.observe.call(&[&own, &params[..count - 2]].concat())?;
        Ok(std::array::from_fn(|k| found[k].clone()))
    }

    fn have_left(
        &self,
        t: &TracedArray,
        x: &TracedArray,
        params: &[TracedArray],
    ) -> Result<TracedArray> {
        test([&self.observe(t, x, params)?[1]], |[margin]| margin.lt(0.0))
    }
}

/// How a crossing was reached.
pub(super) struct Approach {
    /// The step in which it was found, and the fraction of that before it. That is NaN for a further
    /// switch at the same moment.
    pub step: TracedArray,
    pub fraction: TracedArray,
    /// The time and the state at the end of that step.
    pub ahead: [TracedArray; 2],
    /// The length of the whole run.
    pub span: TracedArray,
    /// The crossings so far, the early ones in a row, and the futile ones in a row.
    pub tally: TracedArray,
    /// Whether a gradient will be taken back through this run.
    pub is_recorded: TracedArray,
}

/// What comes of a crossing.
pub(super) struct Flipped {
    pub crossing: Crossing<TracedArray>,
    pub state: TracedArray,
    /// The modes to go on with, in which some switches may have been released.
    pub modes: TracedArray,
    pub tally: TracedArray,
    /// Whether another switch has to be flipped at the same moment.
    pub is_more: TracedArray,
}

/// Takes the run from the time `t` and the state `x` across the threshold that `nudge` passes.
pub(super) fn flip(
    system: &System,
    switches: &Switches,
    [t, x, nudge]: [&TracedArray; 3],
    params: &[TracedArray],
    approach: &Approach,
) -> Result<Flipped> {
    let (modes, count, n) = (&params[MODES], switches.count(), switches.model_len());
    let crossing = |next: &TracedArray, chosen: &TracedArray| {
        Crossing::of([t, x, modes, next, chosen, nudge].map(TracedArray::clone))
    };
    let land = |crossing: &Crossing<TracedArray>| {
        call(&switches.crossing.reset, &[], &crossing.args(params))
    };
    let later = beyond(&crossing(modes, modes).args(params))?.0;
    let nudged = formula([&part(x, 0..n)?, &part(nudge, 1..1 + n)?], |[x, dx]| x + dx)?;
    let has_left = switches.have_left(&later, &nudged, params)?;
    let places = TracedArray::arange(count)?.astype(Dtype::F64)?;
    let first = reduce(Ufunc::Minimum, &has_left.select(&places, &number(f64::INFINITY)?)?)?;
    let chosen = formula([&places, &first], |[k, first]| k.eq(first).select(k.like(1.0), 0.0))?;

    // Each switch has a moment of its own in a derivative, so there those that meet take turns.
    let has_sensitivities =
        TracedArray::full(&[], Dtype::Bool, f64::from(u8::from(system.len > n)))?;
    let request = formula(
        [modes, &has_left, &chosen, &approach.is_recorded, &has_sensitivities],
        |[mode, has_left, chosen, is_recorded, has_sensitivities]| {
            let waits = has_left & chosen.eq(0.0) & (is_recorded | has_sensitivities);
            (waits | mode.eq(f64::INFINITY)).select(mode, f64::NAN)
        },
    )?;
    let landed = land(&crossing(&request, &chosen))?;
    let [actual, ..] = switches.observe(&later, &landed, &with_modes(params, request.clone()))?;
    let next =
        formula([&request, &actual], |[asked, actual]| asked.eq(asked).select(asked, actual))?;
    let (crossing, onward) = (crossing(&next, &chosen), with_modes(params, next.clone()));
    let state = land(&crossing)?;

    let speed = |t: &TracedArray, x: &TracedArray, driving: &[TracedArray]| {
        let in_time = [Some(number(1.0)?), Some(system.slope(t, x, driving)?)];
        along(&[t.clone(), x.clone()], &in_time, |at| {
            chosen_one(&chosen, &switches.observe(&at[0], &at[1], params)?[2])
        })
    };
    // A level that has no derivative, as a callback has none, is not seen to turn back.
    let [before, after] = [speed(t, x, params), speed(&later, &state, &onward)]
        .map(|speed| speed.or_else(|_| number(0.0)));
    let old = |k: usize| part(&approach.tally, k..k + 1)?.reshape(&[]);
    let (restarts, fraction) = (formula([&old(0)?], |[count]| count + 1.0)?, &approach.fraction);
    let early = formula([&old(1)?, fraction], |[count, fraction]| {
        fraction.le(1e-6).select(count + 1.0, fraction.gt(0.0).select(count.like(0.0), count))
    })?;
    let futile = formula(
        [&old(2)?, &before?, &after?, fraction, &approach.step, t],
        |[count, before, after, fraction, step, t]| {
            let is_instant = !(fraction * step).gt(8.0 * t.epsilon() * t.abs());
            (is_instant | (before.sign() * after.sign()).lt(0.0)).select(count + 1.0, 0.0)
        },
    )?;
    let goes_on =
        test([&futile], |[count_so_far]| count_so_far.le((MAX_FUTILE + 2 * count) as f64))?;
    let tally =
        require(&joined(&[restarts.clone(), early.clone(), futile])?, &goes_on, Fault::Sliding, t)?;

    let modes = match switches.origins.iter().any(|&origin| origin > 0) {
        true => released(system, switches, &crossing, params, approach, [&restarts, &early])?,
        false => next,
    };
    let is_more = any(&switches.have_left(&later, &state, &with_modes(params, modes.clone()))?)?;
    Ok(Flipped { crossing, state, modes, tally, is_more })
}

/// The modes beyond a crossing, with its operation released if it is a corner that costs too much.
/// The error control then finds that corner, and no derivative of the run has a jump there.
fn released(
    system: &System,
    switches: &Switches,
    crossing: &Crossing<TracedArray>,
    params: &[TracedArray],
    approach: &Approach,
    [restarts, early]: [&TracedArray; 2],
) -> Result<TracedArray> {
    let onward = with_modes(params, crossing.next.clone());
    let rates = |t: &TracedArray, x: &TracedArray| {
        Ok::<_, arbelos_ir::Error>([
            call(&system.rate, &[t, x], params)?,
            call(&system.rate, &[t, x], &onward)?,
        ])
    };
    let ([old, new], settings) = (rates(&crossing.t, &crossing.x)?, &system.settings);
    let (atol, places) = (constant(settings.atol.clone())?, TracedArray::arange(system.len)?);
    let is_corner = all(&test(
        [&old, &new, &crossing.x, &atol, &approach.span, &places, &approach.is_recorded],
        |[old, new, x, atol, span, place, is_recorded]| {
            let jump = (new - old).abs();
            jump.le(x.threshold(1e-9, 1e-4) * old.abs())
                | (jump * span).le(atol + settings.rtol * x.abs())
                | (place.ge(switches.lower_len as i64) & !is_recorded)
        },
    )?)?;
    let mut is_costly = test([early], |[early]| early.ge(MAX_EARLY))?;
    if switches.origins.iter().filter(|&&origin| origin > 0).count() > MAX_CORNERS {
        // A switch that changes nothing is masked by another, and may well be a jump later.
        let [old, new] = rates(&approach.ahead[0], &approach.ahead[1])?;
        let mut bends = any(&test([&old, &new], |[old, new]| old.ne(new))?)?;
        if let Some(mass) = system.mass(params)? {
            // No shorter step helps Newton's method round a corner of an algebraic equation.
            bends = test([&bends, &any(&algebraic(&mass)?)?], |[bends, is_dae]| bends & !is_dae)?;
        }
        is_costly = test([&is_costly, &bends, restarts], |[is_noise, bends, restarts]| {
            is_noise | (bends & restarts.gt(MAX_RESTARTS))
        })?;
    }
    let origins = constant(switches.origins.iter().map(|&origin| origin.into()).collect())?;
    formula(
        [
            &crossing.next,
            &origins,
            &chosen_one(&crossing.chosen, &origins)?,
            &is_corner,
            &is_costly,
        ],
        |[mode, origin, crossed, is_corner, is_costly]| {
            let is_released = is_corner & is_costly & origin.eq(crossed) & origin.gt(0.0);
            is_released.select(mode.like(f64::INFINITY), mode)
        },
    )
}
