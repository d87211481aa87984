//! Whether a point is a root.
//!
//! A small step proves nothing: steps are small beside a pole, at a steep start, and in a dip far
//! from the origin. So each equation must show that what is left of it is rounding error.

use arbelos_array::carry;
use arbelos_array::tensor::{Tensor, Threshold, cond, while_loop};

use super::Residual;
use crate::algebra::number;
use crate::linear::{Kind, Linearised};

/// A residual is negligible below this, if it is also below that share of the largest at the start.
const NEGLIGIBLE: Threshold = Threshold(1e-10, 1e-5);
const NEGLIGIBLE_SHARE: Threshold = Threshold(1e-8, 1e-4);
/// It has vanished below this share.
const VANISHED_SHARE: Threshold = Threshold(1e-100, 1e-20);
/// A step that converges leaves at most this share of a residual.
const CONVERGING_SHARE: f64 = 0.01;
/// An unknown is uncertain by this many roundings of itself, and one of that share of the largest.
const ROUNDINGS: f64 = 4.0;
const NOISE_FLOOR: Threshold = Threshold(1e-32, 1e-14);
/// A small move is this share of an unknown, plus a floor for one unknown or for a whole step.
const SMALL_SHARE: Threshold = Threshold(1e-6, 1e-3);
const SMALL_MOVE: Threshold = Threshold(1e-13, 1e-6);
const SMALL_STEP: Threshold = Threshold(1e-10, 1e-5);
/// A step this many times the largest unknown may be that of a singular matrix.
const HUGE_STEP: Threshold = Threshold(1e6, 1e3);
/// The function is probed this many of Newton's steps and roundings away, past the noise at a root.
const PROBE_STEPS: f64 = 1024.0;
const PROBE_ROUNDINGS: f64 = 64.0;
/// A residual below this, or below that many times its noise, is not taken for a jump across zero.
const MIN_JUMP: Threshold = Threshold(1e-6, 1e-3);
const MIN_JUMP_NOISES: f64 = 16.0;
/// A residual that drops to zero from below this has underflowed.
const UNDERFLOW: Threshold = Threshold(1e-280, 1e-35);
/// The share of the way back to the start at which such a residual is still zero.
const BESIDE: f64 = 1e-5;
/// Rounding makes its zeros ragged, so it may also be this share of the first, or a few roundings of one.
const RAGGED_SHARE: Threshold = Threshold(1e-11, 1e-6);
/// A residual that has cancelled stays at one rounding error for this share of the way back.
const TREAD: f64 = 1e-3;
/// It is still zero this many times the way from the start further on.
const BEYOND: f64 = 16.0;

fn is_negligible(size: &Tensor, first_size: &Tensor) -> Tensor {
    size.less_equal(NEGLIGIBLE) & size.less_equal(first_size * NEGLIGIBLE_SHARE)
}

/// An iterate, with its linear model.
pub(super) struct Point {
    pub x: Tensor,
    pub residual: Tensor,
    pub slopes: Linearised,
    /// Newton's step, which is to be subtracted.
    pub step: Tensor,
    /// How far rounding the unknowns can move each residual.
    pub noise: Tensor,
    /// Whether Newton's step is more than the rounding error of a singular matrix.
    pub is_regular: Tensor,
    /// Whether so little is left that no shorter step than Newton's is worth trying.
    pub is_close: Tensor,
    /// Whether no step can do better, as each residual is within its noise.
    pub is_settled: Tensor,
    /// How far small moves of its own unknowns can move each residual.
    slack: Tensor,
    /// Whether Newton's step is small, and each residual is within its slack.
    is_near: Tensor,
    /// The largest residual at the start.
    first_size: Tensor,
}

impl Point {
    pub fn new(f: Residual, x: &Tensor, residual: &Tensor, first_size: &Tensor) -> Point {
        let slopes = Linearised::new(x, f);
        let step = slopes.solve(Kind::Trial, residual);
        let (length, reach) = (step.max_abs(), x.max_abs());
        let doubt = Tensor::epsilon() * (ROUNDINGS * x.abs() + &reach * NOISE_FLOOR);
        let noise = slopes.spread(&doubt);
        let slack = slopes.spread(&(x.abs() * SMALL_SHARE + SMALL_MOVE));
        let is_noise = residual.abs().less_equal(&noise).all();

        // The step of a singular matrix is huge, unless there is nothing left to solve for.
        let is_suspect = &is_noise | !length.less(&reach * HUGE_STEP);
        let is_clear = || {
            let blur = slopes.spread(&(ROUNDINGS * Tensor::epsilon() * step.abs()));
            residual.abs().greater(blur).any() & length.less(f64::INFINITY)
        };
        let is_regular = cond(&is_suspect, is_clear, || true.into());
        let is_near = length.less_equal(reach * SMALL_SHARE + SMALL_STEP)
            & residual.abs().less_equal(&slack).all()
            & &is_regular;
        let is_settled = is_noise & (&is_near | !&is_regular);
        let is_close = &is_settled | (&is_near & is_negligible(&residual.max_abs(), first_size));
        Point {
            x: x.clone(),
            residual: residual.clone(),
            slopes,
            step,
            noise,
            is_regular,
            is_close,
            is_settled,
            slack,
            is_near,
            first_size: first_size.clone(),
        }
    }

    /// Whether a step from here has plainly ended at a root, where the residual is `found`.
    pub fn converges_to(&self, found: &Tensor, tolerance: f64) -> Tensor {
        let (before, after, first) = (self.residual.abs(), found.abs(), &self.first_size);
        let has_fallen = after.less_equal(CONVERGING_SHARE * before) | is_negligible(&after, first);
        let is_rounding = (after.less_equal(&self.noise) & has_fallen).all();
        // A multiple root at zero would be approached until its residual underflows.
        let size = found.max_abs();
        let has_vanished = size.less_equal(first * VANISHED_SHARE) & is_negligible(&size, first);
        size.less_equal(tolerance) | (&self.is_near & (is_rounding | has_vanished))
    }

    /// Whether this point, from which no step leads on, is a root as far as rounding lets one tell.
    ///
    /// A residual that is not negligible passes if the function follows its tangent well past the
    /// root that the tangent has. A jump across zero does that too, but is smooth on its near side,
    /// where rounding is not.
    pub fn is_root(&self, f: Residual) -> Tensor {
        let Point { x, residual, noise, is_near, .. } = self;
        let step = &is_near.select(&self.step, 0.0);
        let roundings = PROBE_ROUNDINGS * Tensor::epsilon() * x;
        let beyond = x - PROBE_STEPS * step - roundings.copysign(step);
        let change = self.slopes.times(&(&beyond - x));
        // A quarter of a step back, the tangent has a quarter more than the residual.
        let (far, behind, size) = (f(&beyond), f(&(x + 0.25 * step)), residual.abs());
        let is_rough = (behind - 1.25 * residual).abs().greater_equal(0.125 * &size);
        // Far beyond the root, the function is still within a quarter of its tangent.
        let is_linear =
            (&far - residual - &change).abs().less_equal(0.25 * change.abs() + 2.0 * noise);

        let is_no_jump =
            size.less_equal(MIN_JUMP) | size.less_equal(MIN_JUMP_NOISES * noise) | is_rough;
        let is_noise = size.less_equal(noise);
        // The function only touches zero, as at a double root, and rises again on the far side.
        let is_least = &is_noise & far.abs().greater_equal(4.0 * &size);
        // Either Newton's step is small, or the residual is too small to give a step.
        let is_located = is_near | (is_noise & size.less_equal(NEGLIGIBLE));
        let passes = (is_negligible(&size, &self.first_size) & size.less_equal(&self.slack))
            | (is_located & ((is_linear & is_no_jump) | is_least));
        (size.equal(0.0) | (passes & noise.less(f64::INFINITY))).all()
    }
}

carry! {
    /// On the way back to the start, the residual is zero at `inside`, and `edge` at `width` beyond.
    struct Bisection { inside, width, edge }
}

/// Whether a residual only tends to zero on the way from `start`, and is zero at `x` by rounding.
///
/// One that has underflowed, as that of `exp(x) = 0` does, is zero beside `x` too, and tiny at the edge
/// of its zeros. One whose terms have cancelled, as in `tanh(x) - 1 = 0`, rises from that edge in a
/// flat step, and stays zero far beyond `x`.
pub(super) fn is_asymptote(
    f: Residual,
    [start, first]: [&Tensor; 2],
    [x, residual]: [&Tensor; 2],
) -> Tensor {
    let back = |share: &Tensor| f(&(x + share * (start - x)));
    let beside = back(&number(BESIDE)).abs();
    let ragged = first.abs() * RAGGED_SHARE + ROUNDINGS * Tensor::epsilon();
    let is_flat = residual.equal(0.0) & beside.less_equal(ragged) & first.not_equal(0.0);
    let size_at = |share: &Tensor| is_flat.select(back(share), 0.0).max_abs();
    let halve = |Bisection { inside, width, edge }| {
        let width = 0.5 * width;
        let middle = &inside + &width;
        let size = size_at(&middle);
        let is_zero = size.equal(0.0);
        let (inside, edge) = (is_zero.select(middle, inside), is_zero.select(edge, size));
        Bisection { inside, width, edge }
    };
    let is_rounded = || {
        let all = Bisection { inside: number(0.0), width: number(1.0), edge: number(1.0) };
        let Bisection { inside, edge, .. } =
            while_loop(all, None, |left| left.width.greater(f64::EPSILON), halve);
        let is_step = size_at(&(inside + TREAD).at_most(1.0)).less_equal(4.0 * &edge)
            & edge.less_equal(TREAD * first.max_abs());
        let stays_zero = || size_at(&number(-BEYOND)).equal(0.0);
        (edge.less(UNDERFLOW) & (&is_flat & beside.equal(0.0)).any())
            | cond(&is_step, stays_zero, || false.into())
    };
    cond(&is_flat.any(), is_rounded, || false.into())
}
