//! The first moment within a step at which a switch leaves its mode.
//!
//! A state at rest takes long steps, over which a level such as `sin(t)` may come and go many times.
//! So the levels are sampled with a stride of their own, which shrinks until each is close to a
//! straight line or far from its thresholds.

use arbelos_array::carry;
use arbelos_array::tensor::{Tensor, Threshold, select, while_loop};

use super::switches::{MODES, Observed, Switches, with_modes};
use super::system::System;
use crate::algebra::{call, joined, number};

/// The stride grows by this factor. A power of two could stay in step with a periodic level.
const GROWTH: f64 = 1.7;
/// After a crossing it shrinks by this one, as new modes may bring levels that change faster.
const CAUTION: f64 = 0.01;
/// A level is close to a line if its second differences are below this share of its change. A cubic
/// turns back from 0.22 on.
const MAX_BEND: f64 = 0.1;
/// The stride is at least this fraction of the step, and after `MAX_STRIDES` the second.
const MIN_STRIDE: Threshold = Threshold(1e-9, 1e-5);
const MIN_LATE_STRIDE: f64 = 1e-3;
const MAX_STRIDES: f64 = 2000.0;
/// A crossing is bisected down to one rounding and this fraction of the step.
const MIN_BRACKET: Threshold = Threshold(1e-19, 1e-10);
/// The most of a step by which the search moves away from a threshold.
const MAX_RETREAT: Threshold = Threshold(1e-9, 1e-4);
/// The fraction of the step that stands for no crossing.
const NONE: f64 = 2.0;

/// A step that has been taken.
pub(super) struct Taken {
    /// The time at which the stepper's is zero, the sign of its direction, and the last time.
    pub clock: [Tensor; 3],
    /// The stepper's time before and after the step.
    pub ends: [Tensor; 2],
    /// The state, as the coefficients of a polynomial in the fraction of the step.
    pub terms: Vec<Tensor>,
}

/// A polynomial at `fraction`, from its coefficients.
pub(super) fn polynomial(terms: &[Tensor], fraction: &Tensor) -> Tensor {
    terms.iter().cloned().rev().reduce(|sum, term| sum * fraction + term).expect("there are terms")
}

impl Taken {
    pub fn length(&self) -> Tensor {
        let [from, to] = &self.ends;
        to - from
    }

    /// The stepper's time at a fraction of the step.
    pub fn elapsed(&self, fraction: &Tensor) -> Tensor {
        let [from, to] = &self.ends;
        fraction.less(1.0).select((from + fraction * self.length()).at_most(to), to)
    }

    /// The time and the state at a fraction of the step. The last time is met exactly.
    pub fn at(&self, fraction: &Tensor) -> [Tensor; 2] {
        let ([origin, sign, end], elapsed) = (&self.clock, self.elapsed(fraction));
        let t = origin + sign * &elapsed;
        let is_early = elapsed.less(sign * (end - origin)) & (sign * (end - &t)).greater(0.0);
        [is_early.select(t, end), polynomial(&self.terms, fraction)]
    }
}

/// The outcome of a search.
pub(super) struct Found {
    /// The fraction of the step just beyond the first crossing, which is above one if there is none.
    pub fraction: Tensor,
    /// The time and the state just before it, and what takes them beyond.
    pub t: Tensor,
    pub x: Tensor,
    pub nudge: Tensor,
    /// The stride to go on with.
    pub stride: Tensor,
}

carry! {
    /// The fractions of the step up to which no switch has left its mode, and at which one has.
    struct Bracket { low, high }

    /// The margins and the levels are those at the end of the last stride.
    struct Scan { bracket: Bracket, stride, strides, margins, levels }

    struct Retreat { low, goes_on }

    struct Advance { high, goes_on }
}

type Look<'l> = &'l dyn Fn(&Tensor) -> Observed;

/// Takes one stride, or halves it if a level bends too much along it.
fn stride_on(look: Look, old: Scan) -> Scan {
    let (low, stride) = (&old.bracket.low, &old.stride);
    let shortest = old.strides.less(MAX_STRIDES).select(MIN_STRIDE, MIN_LATE_STRIDE);
    let end = (low + shortest.at_least(stride)).at_most(1.0);
    let length = &end - low;
    // A wave that bends both ways looks straight at its middle, but not at its thirds.
    let third = |k: f64| low + (k / 3.0) * &length;
    let points = [low.clone(), third(1.0), third(2.0), end.clone()];
    let seen = [1, 2, 3].map(|k| look(&points[k]));
    let (a, [b, c, d]) = (&old.levels, seen.each_ref().map(|at| &at.levels));
    let margin = seen.iter().fold(old.margins.clone(), |least, at| least.at_most(&at.margins));
    let room = (d - a).abs().at_least(margin);
    let bend = ((a - b) + (c - b)).abs().at_least(((b - c) + (d - c)).abs());
    let is_plain = (!bend.greater(MAX_BEND * room)).all() | !stride.greater(shortest);

    let mut bracket = Bracket { low: end, high: old.bracket.high.clone() };
    for (at, ends) in seen.iter().zip(points.windows(2)).rev() {
        let here = Bracket { low: ends[0].clone(), high: ends[1].clone() };
        bracket = select(&at.have_left().any(), &here, &bracket);
    }
    let ([.., Observed { margins, levels, .. }], strides) = (seen, &old.strides + 1.0);
    let stride = (GROWTH * &length).at_least(stride);
    let onward = Scan { bracket, stride, strides: strides.clone(), margins, levels };
    select(&is_plain, &onward, &Scan { stride: 0.5 * length, strides, ..old })
}

/// `stride` is the one that the last search left, or zero. The run is taken `overshoot` beyond a
/// crossing, in time.
pub(super) fn search(
    system: &System,
    switches: &Switches,
    taken: &Taken,
    params: &[Tensor],
    [stride, overshoot]: [&Tensor; 2],
) -> Found {
    let look = |fraction: &Tensor| {
        let [t, x] = taken.at(fraction);
        switches.observe(&t, &x, params)
    };
    let (step, Observed { margins, levels, .. }) = (taken.length(), look(&number(0.0)));
    let bracket = Bracket { low: number(0.0), high: number(NONE) };
    let stride = step.greater(0.0).select(stride / &step, 1.0);
    let first = Scan { bracket, stride, strides: number(0.0), margins, levels };
    let is_open = |Scan { bracket, .. }| bracket.low.less(1.0) & bracket.high.greater(1.0);
    let Scan { bracket, stride, margins, .. } =
        while_loop(first, None, is_open, |scan| stride_on(&look, scan));

    let is_wide = |Bracket { low, high }| {
        high.less_equal(1.0) & (&high - low).greater(Tensor::epsilon() * &high + MIN_BRACKET)
    };
    let halve = |Bracket { low, high }| {
        let middle = 0.5 * (&low + &high);
        let is_beyond = look(&middle).have_left().any();
        Bracket { low: is_beyond.select(low, &middle), high: is_beyond.select(middle, high) }
    };
    let Bracket { low, high } = while_loop(bracket, None, is_wide, halve);
    let has_crossing = high.less_equal(1.0);

    // On the very threshold a model may have a value or a slope that belongs to neither side.
    let is_crossed = margins.less(0.0) & params[MODES].not_equal(0.0);
    let retreat = |Retreat { low, .. }| {
        let (is_on, gap) = ((look(&low).margins.equal(0.0) & &is_crossed).any(), &high - &low);
        let goes_on = is_on & low.greater(0.0) & gap.less(MAX_RETREAT);
        Retreat { low: goes_on.select((&high - 4.0 * gap).at_least(0.0), low), goes_on }
    };
    let first = Retreat { low, goes_on: has_crossing.clone() };
    let Retreat { low, .. } = while_loop(first, None, |at| at.goes_on, retreat);

    // It may also have no value there at all, as `d / abs(d)` has none.
    let free = with_modes(params, Tensor::full(&[switches.count()], f64::NAN));
    let advance = |Advance { high, .. }| {
        let ([t, x], gap) = (taken.at(&high), &high - &low);
        let rate = call(&system.rate, &[&t, &x], &free).at(..switches.model_len());
        let goes_on = rate.is_nan().any() & high.less(1.0) & gap.less(MAX_RETREAT);
        Advance { high: goes_on.select((&low + 2.0 * gap).at_most(1.0), high), goes_on }
    };
    let first = Advance { high, goes_on: has_crossing.clone() };
    let Advance { high, .. } = while_loop(first, None, |at| at.goes_on, advance);

    let fraction = (&has_crossing & overshoot.greater(0.0))
        .select((&high + overshoot / &step).at_most(1.0), high);
    let ([t, x], [later, beyond]) = (taken.at(&low), taken.at(&fraction));
    let model = |t: &Tensor, x: &Tensor| joined([t, &x.at(..switches.model_len())]);
    let nudge = model(&later, &beyond) - model(&t, &x);
    let stride = has_crossing.select(CAUTION * stride.at_most(1.0), stride) * step;
    Found { fraction, t, x, nudge, stride }
}
