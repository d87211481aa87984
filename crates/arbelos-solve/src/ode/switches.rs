//! The switches of a right-hand side: comparisons, `abs`, roundings and remainders.
//!
//! A method steps with every switch held in its *mode*, so that it sees a smooth function. After
//! each step, `search` looks for the first moment at which one has left its mode, and [`flip`]
//! takes the run across. Both are array code, which the native and the traced loop share.
//!
//! The modes are a parameter of the system, and so are the further numbers that describe a
//! [`Crossing`]. Outside a run the modes are NaN, which leaves each switch to decide for itself.

use arbelos_array::tensor::{Tensor, Threshold};
use arbelos_array::{Dtype, Spec, Traced, carry};
use arbelos_ir::Fault;
use serde::{Deserialize, Serialize};

use super::system::{System, Trigger, algebraic};
use crate::algebra::{along, call, joined, number, real, split};

/// The positions among the parameters of the modes, and of the rest of a crossing.
pub(super) const MODES: usize = 1;
pub(super) const NEXT: usize = 2;
pub(super) const NUDGE: usize = 4;

/// With more than this many switches in the state, corners are released after `MAX_RESTARTS`.
const MAX_CORNERS: usize = 64;
const MAX_RESTARTS: f64 = 32.0;
/// A corner is released once this many crossings in a row have come at the very start of a step.
/// Its level is then rounding error.
const MAX_EARLY: f64 = 10.0;
/// The very start is this fraction of the step.
const EARLY: f64 = 1e-6;
/// Among many switches, a crossing is early too if it comes within this fraction of the run, and
/// before the state has moved by this many tolerances.
const UNRESOLVED_TIME: f64 = 1e-7;
const UNRESOLVED_MOVE: f64 = 10.0;
/// A crossing gets nowhere if it comes within this many roundings of the time.
const INSTANT: f64 = 8.0;
/// A layer flips beyond this level, in widths, while an edge flips at zero.
const MIN_LAYER_LEVEL: f64 = 0.25;
/// Within a layer, steps of fewer roundings of the time than this give a derivative no true digit.
const MIN_LAYER_STEP: f64 = 100.0;
/// A switch is a corner if no rate jumps by more than this share of it.
const MAX_CORNER_JUMP: Threshold = Threshold(1e-9, 1e-4);
/// A run ends after this many crossings in a row that get nowhere, and two more for each switch.
const MAX_FUTILE: usize = 100;

/// A flat level is read up to this many nudges beyond its threshold.
const MAX_CLEARANCE: Threshold = Threshold(1e9, 1e4);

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

impl Crossing<Tensor> {
    /// The time, the state and the parameters, as the system's functions take them.
    pub fn args(&self, params: &[Tensor]) -> Vec<Tensor> {
        let [t, x, own @ ..] = self.parts().map(Tensor::clone);
        [&[t, x], &params[..MODES], &own, &params[NUDGE + 1..]].concat()
    }
}

/// The parameters of a crossing outside a run, for `count` switches and `len` states.
pub(super) fn idle_params(count: usize, len: usize) -> Vec<Tensor> {
    let free = Tensor::full(&[count], f64::NAN);
    vec![free.clone(), free, Tensor::zeros(&[count]), Tensor::zeros(&[1 + len])]
}

pub(super) fn with_modes<T: Clone>(params: &[T], modes: T) -> Vec<T> {
    [&params[..MODES], &[modes], &params[MODES + 1..]].concat()
}

/// The time beyond a crossing, and the parameters there. `args` are those of [`Crossing::args`].
pub(super) fn beyond(args: &[Tensor]) -> (Tensor, Vec<Tensor>) {
    let ([t, _], params) = split(args);
    (t + params[NUDGE].at(0), with_modes(params, params[NEXT].clone()))
}

/// A direction along which nothing in a model is likely to be constant, and another for each `seed`.
pub(super) fn askew(len: usize, seed: usize) -> Tensor {
    let element = |k: usize| ((k + 1) as f64 * (seed as f64 + 2.5).sqrt()).sin();
    Tensor::from(Vec::from_iter((0..len).map(element)))
}

/// The arguments at which the `level` of a crossing tells how its moment moves. They are `args`,
/// unless the level is flat there or has no slope, as `maximum(d, 0)²` and `sqrt(d)` before zero.
pub(super) fn telling(level: &Traced, args: &[Tensor]) -> Vec<Tensor> {
    let ([t, x], params) = split(args);
    let (nudge, Ok(len)) = (&params[NUDGE], x.size()) else { return args.to_vec() };
    let mut direction = vec![Some(number(1.0)), Some(askew(len, 0))];
    direction.resize(args.len(), None);
    let slope = along(args, &direction, |args| level.apply(args)).abs();
    let is_regular = slope.greater(0.0) & slope.is_finite();
    // One nudge may end on the very threshold.
    let further = is_regular.select(0.0, 2.0 * joined([nudge, &Tensor::zeros(&[len])]));
    let modes = is_regular.select(&params[MODES], &params[NEXT]);
    [vec![t + further.at(0), x + further.at(1..1 + len)], with_modes(params, modes)].concat()
}

/// The arguments a little beyond `args`. At a level that is flat, as `p d³` is at zero, the next
/// derivative of the moment is a difference of terms that grow without bound towards the threshold.
pub(super) fn clear_of_threshold(args: &[Tensor]) -> Vec<Tensor> {
    let ([t, x], params) = split(args);
    let (nudge, Ok(len)) = (&params[NUDGE], x.size()) else { return args.to_vec() };
    let nudges = (1.0 / nudge.max_abs().sqrt()).at_most(MAX_CLEARANCE);
    let further = joined([&(nudges * nudge), &Tensor::zeros(&[len])]).stop_gradient();
    [&[t + further.at(0), x + further.at(1..1 + len)], params].concat()
}

/// `values` at the chosen switch.
pub(super) fn chosen_one(chosen: &Tensor, values: &Tensor) -> Tensor {
    chosen.not_equal(0.0).select(values, 0.0).sum()
}

carry! {
    /// Each switch's actual mode, its margin in the mode that it is held in, and its level.
    pub(super) struct Observed { modes, margins, levels }

    /// The crossings so far, the early ones in a row, and the futile ones in a row.
    pub(super) struct Tally { restarts, early, futile }
}

impl Observed {
    /// Whether each switch has left the mode that it is held in.
    pub fn have_left(&self) -> Tensor {
        self.margins.less(0.0)
    }
}

impl Switches {
    pub fn count(&self) -> usize {
        self.origins.len()
    }

    /// For each switch, whether it is a layer or an edge, which only a derivative needs.
    pub fn are_unseen(&self) -> impl Iterator<Item = bool> {
        self.origins.iter().map(|&origin| origin == Traced::UNSEEN_SWITCHES)
    }

    fn are_many(&self) -> bool {
        let may_be_corner = |&&origin: &&u32| origin > 0 && origin != Traced::UNSEEN_SWITCHES;
        self.origins.iter().filter(may_be_corner).count() > MAX_CORNERS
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

    /// `modes` in a run of the states `x`. One that carries no sensitivities releases what only they
    /// need, and as those modes are constants, their code folds away.
    pub fn needed(&self, x: &Tensor, modes: &Tensor) -> Tensor {
        if !x.size().is_ok_and(|len| len == self.model_len()) || !self.are_unseen().any(|is| is) {
            return modes.clone();
        } else if self.are_unseen().all(|is| is) {
            return Tensor::full(&[self.count()], f64::INFINITY);
        }
        let unneeded = Vec::from_iter(self.are_unseen().map(f64::from));
        Tensor::from(unneeded).equal(1.0).select(f64::INFINITY, modes)
    }

    /// The modes to start with.
    pub fn decide(&self, t: &Tensor, x: &Tensor, params: &[Tensor]) -> Tensor {
        self.needed(x, &self.observe(t, x, params).modes)
    }

    /// The switches at a time and a state, held in the modes among `params`.
    pub fn observe(&self, t: &Tensor, x: &Tensor, params: &[Tensor]) -> Observed {
        let (own, count) = ([t.clone(), x.at(..self.model_len())], self.observe.inputs().len());
        self.observe.apply(&[&own, &params[..count - 2]].concat())
    }
}

/// How a crossing was reached.
pub(super) struct Approach {
    /// The step in which it was found, and the fraction of that before it. That is NaN for a further
    /// switch at the same moment.
    pub step: Tensor,
    pub fraction: Tensor,
    /// The time and the state at the end of that step.
    pub ahead: [Tensor; 2],
    /// The length of the whole run.
    pub span: Tensor,
    pub tally: Tally,
    /// Whether a gradient will be taken back through this run.
    pub is_recorded: Tensor,
}

/// What comes of a crossing.
pub(super) struct Flipped {
    pub crossing: Crossing<Tensor>,
    pub x: Tensor,
    /// The modes to go on with, in which some switches may have been released.
    pub modes: Tensor,
    pub tally: Tally,
    /// Whether another switch has to be flipped at the same moment.
    pub is_more: Tensor,
}

/// Takes the run from the time `t` and the state `x` across the threshold that `nudge` passes.
pub(super) fn flip(
    system: &System,
    switches: &Switches,
    [t, x, nudge]: [&Tensor; 3],
    params: &[Tensor],
    approach: &Approach,
) -> Flipped {
    let (modes, count, n) = (&params[MODES], switches.count(), switches.model_len());
    let holding = |modes: &Tensor| with_modes(params, modes.clone());
    let crossing = |next: &Tensor, chosen: &Tensor| {
        Crossing::of([t, x, modes, next, chosen, nudge].map(Tensor::clone))
    };
    let land =
        |crossing: &Crossing<Tensor>| call(&switches.crossing.reset, &[], &crossing.args(params));
    let later = t + nudge.at(0);
    let observed = switches.observe(&later, &(x.at(..n) + nudge.at(1..)), params);
    let has_left = observed.have_left();
    let places = Tensor::arange(count).cast(Dtype::F64);
    let chosen = places.equal(has_left.select(&places, f64::INFINITY).min()).select(1.0, 0.0);

    // Each switch has a moment of its own in a derivative, so there those that meet take turns.
    let is_differentiated = &approach.is_recorded | (system.len > n);
    let waits = has_left & chosen.equal(0.0) & is_differentiated;
    let request = (waits | modes.equal(f64::INFINITY)).select(modes, f64::NAN);
    let actual = switches.observe(&later, &land(&crossing(&request, &chosen)), &holding(&request));
    let next = request.is_nan().select(actual.modes, request);
    let crossing = crossing(&next, &chosen);
    let landed = land(&crossing);

    let speed = |t: &Tensor, x: &Tensor, driving: &[Tensor]| {
        let in_time = [Some(number(1.0)), Some(system.slope(t, x, driving))];
        let speed = along(&[t.clone(), x.clone()], &in_time, |at| {
            chosen_one(&chosen, &switches.observe(&at[0], &at[1], params).levels)
        });
        // A level that has no derivative, as a callback has none, is not seen to turn back.
        if speed.array().is_ok() { speed } else { number(0.0) }
    };
    let turns_back =
        (speed(t, x, params).sign() * speed(&later, &landed, &holding(&next)).sign()).less(0.0);
    let Approach { tally: old, fraction, step, .. } = approach;
    let is_instant = !(fraction * step).greater(INSTANT * Tensor::epsilon() * t.abs());
    let mut restarts = &old.restarts + 1.0;
    if switches.are_unseen().any(|is| is) {
        let is_unseen = Tensor::from(Vec::from_iter(switches.are_unseen().map(f64::from)));
        let is_layer =
            chosen_one(&chosen, &(is_unseen * observed.levels)).abs().greater(MIN_LAYER_LEVEL);
        let rounding = Tensor::epsilon() * (t.abs() + params[0].abs());
        let is_resolved = !is_layer | step.greater(MIN_LAYER_STEP * rounding);
        restarts = restarts.require_quoting(&is_resolved, Fault::Stalled, t);
    }
    let mut is_early = fraction.less_equal(EARLY);
    if switches.are_many() {
        is_early |= is_unresolved(system, [t, x], params, approach);
    }
    let early = is_early.select(&old.early + 1.0, fraction.greater(0.0).select(0.0, &old.early));
    let futile = (is_instant | turns_back).select(&old.futile + 1.0, 0.0);

    let modes = match switches.origins.iter().any(|&origin| origin > 0) {
        true => released(system, switches, &crossing, params, approach, [&restarts, &early]),
        false => next,
    };
    let goes_on = futile.less_equal((MAX_FUTILE + 2 * count) as f64);
    let [restarts, early, futile] =
        [restarts, early, futile].map(|count| count.require_quoting(&goes_on, Fault::Sliding, t));
    let is_more = switches.observe(&later, &landed, &holding(&modes)).have_left().any();
    Flipped { crossing, x: landed, modes, tally: Tally { restarts, early, futile }, is_more }
}

/// Whether a state that is under way has barely moved in the step to a crossing. Ahead of a front,
/// the corners of a grid flip by the thousand in values far below the tolerances.
fn is_unresolved(
    system: &System,
    [t, x]: [&Tensor; 2],
    params: &[Tensor],
    approach: &Approach,
) -> Tensor {
    let tolerance = system.settings.rtol * x.abs() + system.settings.atol.clone();
    let speed = (call(&system.rate, &[t, x], params).abs() / tolerance).max();
    let elapsed = &approach.fraction * &approach.step;
    (&speed * &elapsed).less_equal(UNRESOLVED_MOVE)
        & (&speed * &approach.span).greater(UNRESOLVED_MOVE)
        & elapsed.less_equal(UNRESOLVED_TIME * &approach.span)
}

/// The modes beyond a crossing, with its operation released if it is a corner that costs too much.
/// The error control then finds that corner, and no derivative of the run has a jump there.
fn released(
    system: &System,
    switches: &Switches,
    crossing: &Crossing<Tensor>,
    params: &[Tensor],
    approach: &Approach,
    [restarts, early]: [&Tensor; 2],
) -> Tensor {
    let onward = with_modes(params, crossing.next.clone());
    let rates = |t, x| [params, &onward].map(|params| call(&system.rate, &[t, x], params));
    let ([old, new], settings) = (rates(&crossing.t, &crossing.x), &system.settings);
    let (jump, tolerance) =
        ((new - &old).abs(), settings.rtol * crossing.x.abs() + settings.atol.clone());
    let is_ignored = Tensor::arange(system.len).greater_equal(switches.lower_len as i64)
        & !&approach.is_recorded;
    let is_corner = (jump.less_equal(old.abs() * MAX_CORNER_JUMP)
        | (jump * &approach.span).less_equal(tolerance)
        | is_ignored)
        .all();
    let mut is_costly = early.greater_equal(MAX_EARLY);
    if switches.are_many() {
        // A switch that changes nothing is masked by another, and may well be a jump later.
        let [old, new] = rates(&approach.ahead[0], &approach.ahead[1]);
        let mut bends = old.not_equal(new).any();
        if let Some(mass) = system.mass(params) {
            // No shorter step helps Newton's method round a corner of an algebraic equation.
            bends &= !algebraic(&mass).any();
        }
        is_costly |= bends & restarts.greater(MAX_RESTARTS);
    }
    let origins = Tensor::from(Vec::from_iter(switches.origins.iter().map(|&k| f64::from(k))));
    let is_crossed = origins.equal(chosen_one(&crossing.chosen, &origins)) & origins.greater(0.0);
    let is_needed = origins.equal(f64::from(Traced::UNSEEN_SWITCHES));
    (is_corner & is_costly & is_crossed & !is_needed).select(f64::INFINITY, &crossing.next)
}
