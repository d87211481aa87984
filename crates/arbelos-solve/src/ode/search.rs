//! The first moment within a step at which a switch leaves its mode.
//!
//! A state at rest takes long steps, over which a level such as `sin(t)` may come and go many times.
//! So the levels are sampled with a stride of their own, which shrinks until each is close to a
//! straight line or far from its thresholds.

use arbelos_array::{Dtype, TracedArray, elementwise, while_loop};
use arbelos_ir::Result;

use super::switches::{MODES, Switches, all, any};
use crate::algebra::{formula, joined, number, part, test};

/// The stride grows by this factor. A power of two could stay in step with a periodic level.
const GROWTH: f64 = 1.7;
/// A level is close to a line if its second differences are below this share of its change. A cubic
/// turns back from 0.22 on.
const MAX_BEND: f64 = 0.1;
/// The stride is at least this fraction of the step, and after `MAX_STRIDES` the second.
const SHORTEST: [f64; 2] = [1e-9, 1e-3];
const MAX_STRIDES: f64 = 2000.0;
/// The fraction of the step that stands for no crossing.
const NONE: f64 = 2.0;

/// A step that has been taken.
pub(super) struct Taken {
    /// The time at which the stepper's is zero, the sign of its direction, and the last time.
    pub clock: [TracedArray; 3],
    /// The stepper's time before and after the step.
    pub ends: [TracedArray; 2],
    /// The state, as the coefficients of a polynomial in the fraction of the step.
    pub terms: Vec<TracedArray>,
}

/// A polynomial at `fraction`, from its coefficients.
pub(super) fn polynomial(terms: &[TracedArray], fraction: &TracedArray) -> Result<TracedArray> {
    let inputs: Vec<&TracedArray> = [fraction].into_iter().chain(terms).collect();
    elementwise(&inputs, Dtype::F64, |x| {
        x[1..].iter().copied().rev().reduce(|sum, term| sum * x[0] + term).expect("there are terms")
    })
}

impl Taken {
    /// The stepper's time at a fraction of the step.
    pub fn elapsed(&self, fraction: &TracedArray) -> Result<TracedArray> {
        formula([fraction, &self.ends[0], &self.ends[1]], |[fraction, from, to]| {
            fraction.lt(1.0).select((from + fraction * (to - from)).min(to), to)
        })
    }

    /// The time and the state at a fraction of the step. The last time is met exactly.
    pub fn at(&self, fraction: &TracedArray) -> Result<[TracedArray; 2]> {
        let [origin, sign, end] = &self.clock;
        let t =
            formula([&self.elapsed(fraction)?, origin, sign, end], |[s, origin, sign, end]| {
                let t = origin + sign * s;
                (s.lt(sign * (end - origin)) & (sign * (end - t)).gt(0.0)).select(t, end)
            })?;
        Ok([t, polynomial(&self.terms, fraction)?])
    }
}

/// The outcome of a search.
pub(super) struct Found {
    /// The fraction of the step just beyond the first crossing, which is above one if there is none.
    pub fraction: TracedArray,
    /// The time and the state just before it, and what takes them beyond.
    pub point: [TracedArray; 3],
    /// The stride to go on with.
    pub stride: TracedArray,
}

/// `stride` is the one that the last search left, or zero. The run is taken `overshoot` beyond a
/// crossing, in time.
pub(super) fn search(
    switches: &Switches,
    taken: &Taken,
    params: &[TracedArray],
    [stride, overshoot]: [&TracedArray; 2],
) -> Result<Found> {
    let look = |fraction: &TracedArray| {
        let [t, x] = taken.at(fraction)?;
        let [_, margins, levels] = switches.observe(&t, &x, params)?;
        Ok::<_, arbelos_ir::Error>([margins, levels])
    };
    let has_left = |margins: &TracedArray| any(&test([margins], |[margin]| margin.lt(0.0))?);

    // The state is the fraction that is known to be clear, that of a crossing, the stride, the
    // strides so far, and the margins and the levels where it is clear.
    let stride_on = |state: Vec<TracedArray>| {
        let [low, wish, count] = [&state[0], &state[2], &state[3]];
        let shortest = formula([count], |[count]| {
            count.lt(MAX_STRIDES).select(count.threshold(SHORTEST[0], 1e-5), SHORTEST[1])
        })?;
        let end = formula([low, wish, &shortest], |[low, wish, shortest]| {
            (low + shortest.max(wish)).min(1.0)
        })?;
        // A wave that bends both ways looks straight at its middle, but not at its thirds.
        let third = |k: f64| formula([low, &end], |[low, end]| low + (k / 3.0) * (end - low));
        let points = [low.clone(), third(1.0)?, third(2.0)?, end.clone()];
        let seen = [look(&points[1])?, look(&points[2])?, look(&end)?];
        let [b, c, d] = &seen;
        let is_plain = all(&test(
            [&state[5], &b[1], &c[1], &d[1], &state[4], &b[0], &c[0], &d[0]],
            |[a, b, c, d, first, second, third, fourth]| {
                let room = (d - a).abs().max(first.min(second).min(third).min(fourth));
                let bend = ((a - b) + (c - b)).abs().max(((b - c) + (d - c)).abs());
                !bend.gt(MAX_BEND * room)
            },
        )?)?;
        let is_clear = test([&is_plain, wish, &shortest], |[is_plain, wish, shortest]| {
            is_plain | !wish.gt(shortest)
        })?;
        let (mut clear, mut crossed) = (end.clone(), state[1].clone());
        for k in (0..seen.len()).rev() {
            let is_beyond = has_left(&seen[k][0])?;
            clear = is_beyond.select(&points[k], &clear)?;
            crossed = is_beyond.select(&points[k + 1], &crossed)?;
        }
        let mut next = vec![
            clear,
            crossed,
            formula([wish, low, &end], |[wish, low, end]| (GROWTH * (end - low)).max(wish))?,
            formula([count], |[count]| count + 1.0)?,
        ];
        next.extend(d.clone());
        let mut again = state.clone();
        again[2] = formula([low, &end], |[low, end]| 0.5 * (end - low))?;
        again[3] = next[3].clone();
        next.iter().zip(&again).map(|(next, again)| is_clear.select(next, again)).collect()
    };
    let step = formula([&taken.ends[0], &taken.ends[1]], |[from, to]| to - from)?;
    let wish = formula([stride, &step], |[stride, step]| step.gt(0.0).select(stride / step, 1.0))?;
    let zero = number(0.0)?;
    let start = [&[zero.clone(), number(NONE)?, wish, zero.clone()][..], &look(&zero)?].concat();
    let is_open =
        |at: Vec<TracedArray>| test([&at[0], &at[1]], |[low, high]| low.lt(1.0) & high.gt(1.0));
    let scanned = while_loop(&start, None, is_open, stride_on)?;

    let is_wide = |at: Vec<TracedArray>| {
        test([&at[0], &at[1]], |[low, high]| {
            high.le(1.0) & (high - low).gt(high.epsilon() * high + high.threshold(1e-19, 1e-10))
        })
    };
    let halve = |at: Vec<TracedArray>| {
        let half = formula([&at[0], &at[1]], |[low, high]| 0.5 * (low + high))?;
        let is_beyond = has_left(&look(&half)?[0])?;
        Ok(vec![is_beyond.select(&at[0], &half)?, is_beyond.select(&half, &at[1])?])
    };
    let ends = while_loop(&scanned[..2], None, is_wide, halve)?;

    // On the very threshold a model may have a value or a slope that belongs to neither side.
    let is_crossed =
        test([&scanned[4], &params[MODES]], |[margin, mode]| margin.lt(0.0) & mode.ne(0.0))?;
    let back_off = |at: Vec<TracedArray>| {
        let margins = look(&at[0])?[0].clone();
        let is_on = any(&test([&margins, &is_crossed], |[margin, is_crossed]| {
            margin.eq(0.0) & is_crossed
        })?)?;
        let goes_on = test([&is_on, &at[0], &ends[1]], |[is_on, low, high]| {
            is_on & low.gt(0.0) & (high - low).lt(low.threshold(1e-9, 1e-4))
        })?;
        let low = formula([&at[0], &ends[1]], |[low, high]| (high - 4.0 * (high - low)).max(0.0))?;
        Ok(vec![goes_on.select(&low, &at[0])?, goes_on])
    };
    let start = [ends[0].clone(), test([&ends[1]], |[high]| high.le(1.0))?];
    let before = while_loop(&start, None, |at| Ok(at[1].clone()), back_off)?;
    let fraction = formula([&ends[1], overshoot, &step], |[high, overshoot, step]| {
        (high.le(1.0) & overshoot.gt(0.0)).select((high + overshoot / step).min(1.0), high)
    })?;
    let ([t, x], [later, beyond]) = (taken.at(&before[0])?, taken.at(&fraction)?);
    let model =
        |t: &TracedArray, x: &TracedArray| joined(&[t.clone(), part(x, 0..switches.model_len())?]);
    let nudge = formula([&model(&later, &beyond)?, &model(&t, &x)?], |[to, from]| to - from)?;
    // New modes may bring levels that change faster.
    let stride = formula([&scanned[2], &step, &ends[1]], |[wish, step, fraction]| {
        fraction.le(1.0).select(0.01 * wish.min(1.0), wish) * step
    })?;
    Ok(Found { fraction, point: [t, x, nudge], stride })
}
