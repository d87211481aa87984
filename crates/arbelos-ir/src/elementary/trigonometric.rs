//! The sine, cosine and tangent, from the remainder of the angle by the nearest multiple of π/2.

use std::f64::consts::FRAC_2_PI;

use super::coefficients::{COS, HALF_PI, SIN};
use super::float::{ROUNDER, two_to};
use super::pair::Pair;
use super::polynomial::polynomial;
use crate::{Op, Val};

/// Up to here three parts of π/2 give every remainder to full precision.
const SHORT: f64 = two_to(40);

/// The sine, within 1 ulp.
pub fn sin(x: Val) -> Val {
    of_angle(x, |angle| angle.negate_in_lower_half(angle.odd().select(angle.cos(), angle.sin()), 0))
}

/// The cosine, within 1 ulp.
pub fn cos(x: Val) -> Val {
    of_angle(x, |angle| angle.negate_in_lower_half(angle.odd().select(angle.sin(), angle.cos()), 1))
}

/// The tangent, within 1 ulp.
pub fn tan(x: Val) -> Val {
    of_angle(x, |angle| angle.tan())
}

/// Patching the result, not the remainder, lets the sine and cosine of one angle share all their
/// usual nodes: equal nodes are shared, but steps built apart are not.
fn of_angle(x: Val, function: fn(Angle) -> Val) -> Val {
    let usual = function(Angle::short(x));
    x.abs().gt(SHORT).patch([usual], &[x], |x| [function(Angle::long(x[0]))])[0]
}

/// The angle `quadrant * π/2 + r - excess`. Subtracting the low part keeps the sign of a zero.
#[derive(Clone, Copy)]
struct Angle<'b> {
    /// An integer of which the low two bits count.
    quadrant: Val<'b>,
    r: Val<'b>,
    excess: Val<'b>,
}

impl<'b> Angle<'b> {
    fn short(x: Val<'b>) -> Self {
        let sum = x.fma(FRAC_2_PI, ROUNDER);
        let k = sum - ROUNDER;
        let exact = k.fma(-HALF_PI[0], x);
        // This product is not fused, so that `r - exact` is exact even where `r` is tiny.
        let r = exact - k * HALF_PI[1];
        let excess = k.fma(HALF_PI[2], k.fma(HALF_PI[1], r - exact));
        Angle { quadrant: sum.bits(), r, excess }
    }

    fn long(x: Val<'b>) -> Self {
        let [quadrant, r, low] = [0.0, 1.0, 2.0].map(|part| x.apply2(Op::LongReduce, part));
        Angle { quadrant: (quadrant + ROUNDER).bits(), r, excess: -low }
    }

    fn odd(self) -> Val<'b> {
        (self.quadrant & 1).eq(1)
    }

    /// `value`, negated where the quadrant plus `offset` is 2 or 3.
    fn negate_in_lower_half(self, value: Val<'b>, offset: i64) -> Val<'b> {
        (value.bits() ^ (((self.quadrant + offset) >> 1) << 63)).reinterpret()
    }

    /// The sine of the remainder.
    fn sin(self) -> Val<'b> {
        self.r - self.sine_deficit(self.excess)
    }

    /// `r - sin(r) + term`.
    fn sine_deficit(self, term: Val<'b>) -> Val<'b> {
        let z = self.r * self.r;
        (self.r * z).fma(polynomial(z, &SIN.map(|c| -c)), term)
    }

    /// The cosine of the remainder.
    fn cos(self) -> Val<'b> {
        (-self.r).fma(self.r, self.cosine_tail()).fma(0.5, 1.0)
    }

    /// Twice the cosine of the remainder, less `2 - r²`.
    fn cosine_tail(self) -> Val<'b> {
        let z = self.r * self.r;
        (z * z).fma(polynomial(z, &COS), (self.r + self.r) * self.excess)
    }

    /// The tangent of the whole angle.
    fn tan(self) -> Val<'b> {
        let Angle { r, excess, .. } = self;
        let head = Pair::fused(r * -0.5, r, r.like(1.0));
        let cos = Pair::ordered_sum(head.high, self.cosine_tail().fma(0.5, head.low));
        let sin = Pair::ordered_sum(r, -self.sine_deficit(excess * head.high));
        let odd = self.odd();
        let ratio = Pair::select(odd, cos, sin).over(Pair::select(odd, sin, cos)).round();
        ratio.copysign(odd.select(-sin.high, sin.high))
    }
}
