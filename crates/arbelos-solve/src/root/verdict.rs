//! Whether a point is a root.
//!
//! A small step proves nothing: steps are small beside a pole, at a steep start, and in a dip far
//! from the origin. So each equation must show that what is left of it is rounding error.

use arbelos_array::{TracedArray, Ufunc, cond, while_loop};
use arbelos_ir::{Result, Val};

use super::Residual;
use super::attempts::truth;
use crate::algebra::{formula, largest, number, reduce, test};
use crate::linear::{Kind, Linearised};

/// How many of Newton's steps away the function is probed, to see past the noise around a root.
const PROBE_STEPS: f64 = 1024.0;
const BISECTIONS: f64 = 52.0;

fn all<const N: usize>(
    inputs: [&TracedArray; N],
    holds: impl for<'b> Fn([Val<'b>; N]) -> Val<'b>,
) -> Result<TracedArray> {
    reduce(Ufunc::LogicalAnd, &test(inputs, holds)?)
}

/// Whether a residual is small in the user's own units, and against the largest at the start.
fn is_negligible<'b>(r: Val<'b>, first_size: Val<'b>) -> Val<'b> {
    r.abs().le(r.threshold(1e-10, 1e-5)) & r.abs().le(r.threshold(1e-8, 1e-4) * first_size)
}

/// An iterate, with its linear model.
pub(super) struct Point {
    pub x: TracedArray,
    pub residual: TracedArray,
    pub slopes: Linearised,
    /// Newton's step, which is to be subtracted.
    pub step: TracedArray,
    /// How far rounding the unknowns can move each residual.
    pub noise: TracedArray,
    /// Whether Newton's step is more than the rounding error of a singular matrix.
    pub is_regular: TracedArray,
    /// Whether so little is left that no shorter step than Newton's is worth trying.
    pub is_close: TracedArray,
    /// Whether no step can do better, as each residual is within its noise.
    pub is_settled: TracedArray,
    /// How far small moves of its own unknowns can move each residual.
    slack: TracedArray,
    /// Whether Newton's step is small, and each residual is within its slack.
    is_near: TracedArray,
    first_size: TracedArray,
}

impl Point {
    pub fn new(
        f: Residual,
        x: &TracedArray,
        residual: &TracedArray,
        first_size: &TracedArray,
    ) -> Result<Point> {
        let slopes = Linearised::new(x, |x| f(&x))?;
        let (step, reach) = (slopes.solve(Kind::Trial, residual)?, largest(x)?);
        let noise = slopes.spread(&formula([x, &reach], |[x, reach]| {
            x.epsilon() * (4.0 * x.abs() + x.threshold(1e-32, 1e-14) * reach)
        })?)?;
        let slack = slopes.spread(&formula([x], |[x]| {
            x.threshold(1e-6, 1e-3) * x.abs() + x.threshold(1e-13, 1e-6)
        })?)?;
        let (length, is_noise) =
            (largest(&step)?, all([residual, &noise], |[r, noise]| r.abs().le(noise))?);
        // The step of a singular matrix is huge, unless there is nothing left to solve for.
        let is_suspect = test([&length, &reach, &is_noise], |[length, reach, is_noise]| {
            is_noise | !length.lt(length.threshold(1e6, 1e3) * reach)
        })?;
        let is_clear = || {
            let blur =
                slopes.spread(&formula([&step], |[step]| 4.0 * step.epsilon() * step.abs())?)?;
            let is_clear =
                reduce(Ufunc::LogicalOr, &test([residual, &blur], |[r, blur]| r.abs().gt(blur))?)?;
            Ok(vec![test([&is_clear, &length], |[is_clear, length]| {
                is_clear & length.lt(f64::INFINITY)
            })?])
        };
        let is_regular = cond(&is_suspect, is_clear, || Ok(vec![truth(true)?]))?.swap_remove(0);
        let is_slight = all([residual, &slack], |[r, slack]| r.abs().le(slack))?;
        let is_near = test(
            [&length, &reach, &is_slight, &is_regular],
            |[length, reach, is_slight, is_regular]| {
                let limit = length.threshold(1e-6, 1e-3) * reach + length.threshold(1e-10, 1e-5);
                length.le(limit) & is_slight & is_regular
            },
        )?;
        let is_settled =
            test([&is_noise, &is_near, &is_regular], |[is_noise, is_near, is_regular]| {
                is_noise & (is_near | !is_regular)
            })?;
        let is_close = test(
            [&is_settled, &is_near, &largest(residual)?, first_size],
            |[is_settled, is_near, size, first]| {
                is_settled | (is_near & is_negligible(size, first))
            },
        )?;
        let (x, residual, first_size) = (x.clone(), residual.clone(), first_size.clone());
        Ok(Point {
            x,
            residual,
            slopes,
            step,
            noise,
            is_regular,
            is_close,
            is_settled,
            slack,
            is_near,
            first_size,
        })
    }

    /// Whether a step from here has plainly ended at a root, where the residual is `found`.
    pub fn converges_to(&self, found: &TracedArray, tolerance: f64) -> Result<TracedArray> {
        let is_rounding = all(
            [found, &self.residual, &self.noise, &self.first_size],
            |[after, before, noise, first]| {
                let has_fallen = after.abs().le(0.01 * before.abs()) | is_negligible(after, first);
                after.abs().le(noise) & has_fallen
            },
        )?;
        test(
            [&largest(found)?, &self.first_size, &self.is_near, &is_rounding],
            |[size, first, is_near, is_rounding]| {
                // A multiple root at zero would be approached until its residual underflows.
                let has_vanished =
                    size.le(size.threshold(1e-100, 1e-20) * first) & is_negligible(size, first);
                size.le(tolerance) | (is_near & (is_rounding | has_vanished))
            },
        )
    }

    /// Whether this point, from which no step leads on, is a root as far as rounding lets one tell.
    ///
    /// A residual that is not negligible passes if the function follows its tangent well past the
    /// root that the tangent has. A jump across zero does that too, but is smooth on its near side,
    /// where rounding is not.
    pub fn is_root(&self, f: Residual) -> Result<TracedArray> {
        let Point { x, residual, noise, .. } = self;
        let step = self.is_near.select(&self.step, &number(0.0)?)?;
        let beyond = formula([x, &step], |[x, step]| {
            x - PROBE_STEPS * step - (64.0 * x.epsilon() * x).copysign(step)
        })?;
        let change = self.slopes.multiply(&formula([&beyond, x], |[new, old]| new - old)?)?;
        let (far, back) = (f(&beyond)?, f(&formula([x, &step], |[x, step]| x + 0.25 * step)?)?);
        all(
            [residual, noise, &self.slack, &far, &change, &back, &self.first_size, &self.is_near],
            |[r, noise, slack, far, change, back, first, is_near]| {
                let size = r.abs();
                let is_linear = (far - r - change).abs().le(0.25 * change.abs() + 2.0 * noise);
                let is_rough = (back - 1.25 * r).abs().ge(0.125 * size);
                let is_no_jump =
                    size.le(r.threshold(1e-6, 1e-3)) | size.le(16.0 * noise) | is_rough;
                let is_least = size.le(noise) & far.abs().ge(4.0 * size);
                let is_located = is_near | (size.le(noise) & size.le(r.threshold(1e-10, 1e-5)));
                let passes = (is_negligible(r, first) & size.le(slack))
                    | (is_located & ((is_linear & is_no_jump) | is_least));
                size.eq(0.0) | (passes & noise.lt(f64::INFINITY))
            },
        )
    }
}

/// Whether a residual is zero at `x` only because it has underflowed on the way from `start`, as
/// that of `exp(x) = 0` does. It is then zero beside `x` too, and tiny at the edge of its zeros.
pub(super) fn is_underflow(
    f: Residual,
    [start, first]: [&TracedArray; 2],
    [x, residual]: [&TracedArray; 2],
) -> Result<TracedArray> {
    let back = |part: &TracedArray| {
        f(&formula([x, start, part], |[x, start, part]| x + part * (start - x))?)
    };
    let is_flat = test([residual, &back(&number(1e-5)?)?, first], |[r, beside, first]| {
        r.eq(0.0) & beside.eq(0.0) & first.ne(0.0)
    })?;
    let bisect = |state: Vec<TracedArray>| {
        let [inside, width, edge] = std::array::from_fn(|k| &state[k]);
        let middle = formula([inside, width], |[inside, width]| inside + 0.5 * width)?;
        let size = largest(&is_flat.select(&back(&middle)?, &number(0.0)?)?)?;
        let is_zero = test([&size], |[size]| size.eq(0.0))?;
        let width = formula([width], |[width]| 0.5 * width)?;
        Ok(vec![is_zero.select(&middle, inside)?, width, is_zero.select(edge, &size)?])
    };
    let has_tiny_edge = || {
        let is_wide =
            |state: Vec<TracedArray>| test([&state[1]], |[width]| width.gt((-BISECTIONS).exp2()));
        let end = while_loop(&[number(0.0)?, number(1.0)?, number(1.0)?], None, is_wide, bisect)?;
        Ok(vec![test([&end[2]], |[edge]| edge.lt(edge.threshold(1e-280, 1e-35)))?])
    };
    let any = reduce(Ufunc::LogicalOr, &is_flat)?;
    Ok(cond(&any, has_tiny_edge, || Ok(vec![truth(false)?]))?.swap_remove(0))
}
