//! Angles, each found as a multiple of π/4 plus an odd series in a number no larger than ½.

use super::coefficients::{ASIN, ATAN, HALF_PI};
use super::float::{has_sign, two_to};
use super::pair::Pair;
use super::polynomial::polynomial;
use crate::{Element, Val};

const QUARTER_PI: [f64; 2] = [HALF_PI[0] / 2.0, HALF_PI[1] / 2.0];

/// The inverse sine, within 1 ulp.
pub fn asin(x: Val) -> Val {
    let (steep, angle) = arc(x.abs());
    angle.plus_multiple(steep.select(x.like(-2.0), 0.0), QUARTER_PI).round().copysign(x)
}

/// The inverse cosine, within 1 ulp.
pub fn acos(x: Val) -> Val {
    let (steep, angle) = arc(x.abs());
    angle
        .plus_multiple(eighths(steep, x.lt(0.0), [0.0, -4.0], [-2.0, 2.0]), QUARTER_PI)
        .round()
        .abs()
}

/// Whether `a` exceeds ½; then `acos(a)` if it does, and `asin(a)` if not.
fn arc(a: Val) -> (Val, Pair) {
    // acos(a) = 2 asin(√z), with z = (1 - a)/2.
    let steep = a.gt(0.5);
    let z = steep.select(a.fma(-0.5, 0.5), a * a);
    let s = Pair::select(steep, Pair::from(a.fma(-2.0, 2.0)).sqrt(), a.into());
    (steep, Pair { high: s.high, low: (s.high * z).fma(polynomial(z, &ASIN), s.low) })
}

/// The inverse tangent, within 1 ulp.
pub fn atan(x: Val) -> Val {
    let one = x.like(1.0);
    Octant::of(x.abs().min(two_to(100)), one).angle(has_sign(one)).copysign(x)
}

/// The angle of the point `(x, y)`, within 1 ulp.
pub fn atan2<'b>(y: Val<'b>, x: Val<'b>) -> Val<'b> {
    let octant = Octant::of(y.abs(), x.abs());
    let usual = octant.angle(has_sign(x)).copysign(y);
    let ordinary = octant.small.gt(two_to(-900)) & octant.large.lt(two_to(900));
    (!ordinary).patch([usual], &[y, x], |point| {
        let (y, x) = (point[0], point[1]);
        [Octant::of(y.abs(), x.abs()).rescaled().angle(has_sign(x)).copysign(y)]
    })[0]
}

/// The multiple of π/4 to add to an angle: from `yes` or `no`, the second if `left`. A negative
/// one stands for subtracting the angle, so the caller takes the magnitude of the sum.
fn eighths<'b>(condition: Val<'b>, left: Val<'b>, yes: [f64; 2], no: [f64; 2]) -> Val<'b> {
    let number = |value| left.with(left.builder.number(Element::F64, value));
    let side = |[right_count, left_count]: [f64; 2]| left.select(number(left_count), right_count);
    condition.select(side(yes), side(no))
}

/// A point of the first quadrant, mirrored to lie below the diagonal.
#[derive(Clone, Copy)]
struct Octant<'b> {
    mirrored: Val<'b>,
    small: Val<'b>,
    large: Val<'b>,
}

impl<'b> Octant<'b> {
    fn of(y: Val<'b>, x: Val<'b>) -> Self {
        let mirrored = y.gt(x);
        Octant { mirrored, small: mirrored.select(x, y), large: mirrored.select(y, x) }
    }

    /// A point in the same direction at which division neither overflows nor underflows.
    fn rescaled(self) -> Self {
        let Octant { mirrored, small, large } = self;
        let one = large.like(1.0);
        let factor = large.gt(two_to(500)).select(one * two_to(-200), two_to(200));
        let infinite = large.eq(f64::INFINITY);
        let small = infinite.select(small.eq(large).select(one, small * 0.0), small * factor);
        let large = (infinite | large.eq(0.0)).select(one, large * factor);
        Octant { mirrored, small, large }
    }

    /// The angle of the original point, or of its mirror image if `left`, but for its sign.
    fn angle(self, left: Val<'b>) -> Val<'b> {
        let Octant { mirrored, small, large } = self;
        // Turning back by π/4 where the slope exceeds ½ leaves the numerator exact.
        let turn = (small + small).gt(large).select(small.like(1.0), 0.0);
        let slope = Pair::from((-turn).fma(large, small)).over(Pair::fused(turn, small, large));
        let (t, z) = (slope.high, slope.high * slope.high);
        let low = (t * z).fma(polynomial(z, &ATAN), slope.low);
        let count = turn + eighths(mirrored, left, [-2.0, 2.0], [0.0, -4.0]);
        Pair { high: t, low }.plus_multiple(count, QUARTER_PI).round()
    }
}
