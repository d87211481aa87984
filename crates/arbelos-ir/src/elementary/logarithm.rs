//! Logarithms: `log(2^k m) = k ln(2) + 2 atanh(s)`, where `√½ ≤ m < √2` and `s = (m-1)/(m+1)`.

use std::f64::consts::FRAC_1_SQRT_2;

use super::coefficients::{LN_2, LOG, LOG_PRECISE, LOG2_E, LOG10_E, TWELFTH};
use super::float::{is_positive_normal, offset_float, two_to};
use super::pair::Pair;
use super::polynomial::polynomial;
use crate::Val;

/// The natural logarithm, within 1 ulp.
pub fn log(x: Val) -> Val {
    everywhere(x, |parts| parts.quick_log())
}

/// The logarithm to base 2, within 1 ulp and exact at powers of 2.
pub fn log2(x: Val) -> Val {
    everywhere(x, |parts| rebase(parts.log(), LOG2_E))
}

/// The logarithm to base 10, within 1 ulp and exact at powers of 10.
pub fn log10(x: Val) -> Val {
    everywhere(x, |parts| rebase(parts.log(), LOG10_E))
}

/// `log(1 + x)`, within 1 ulp.
pub fn log1p(x: Val) -> Val {
    let sum = Pair::sum(x, 1.0);
    let usual = Parts::of_normal(sum.high).log().plus_small(sum.low / sum.high).round();
    with_limits(sum.high, usual.copysign(x))
}

/// `usual` where `x` is positive and finite, and elsewhere the logarithm of `x`.
pub fn with_limits<'b>(x: Val<'b>, usual: Val<'b>) -> Val<'b> {
    let not_positive = x.eq(0.0).select(x.like(f64::NEG_INFINITY), f64::NAN);
    x.gt(0.0).select(x.lt(f64::INFINITY).select(usual, x), not_positive)
}

/// Extends a logarithm from the positive normal floats to all.
fn everywhere(x: Val, logarithm: fn(Parts) -> Val) -> Val {
    let usual = logarithm(Parts::of_normal(x));
    let rare = !is_positive_normal(x);
    rare.patch([usual], &[x], |x| [with_limits(x[0], logarithm(Parts::of(x[0])))])[0]
}

fn rebase(log: Pair, [factor, factor_low]: [f64; 2]) -> Val {
    log.high.fma(factor, log.low.fma(factor, log.high * factor_low))
}

/// A positive number as `2^k m`.
#[derive(Clone, Copy)]
pub struct Parts<'b> {
    k: Val<'b>,
    m: Val<'b>,
}

impl<'b> Parts<'b> {
    /// Splits a positive normal float.
    pub fn of_normal(x: Val<'b>) -> Self {
        const LOWEST: i64 = FRAC_1_SQRT_2.to_bits() as i64;
        // The sum carries into the exponent just where the significand reaches √2.
        let bits = x.bits() + (1f64.to_bits() as i64 - LOWEST);
        let m = ((bits & ((1 << 52) - 1)) + LOWEST).reinterpret();
        Parts { k: offset_float(bits >> 52) - (two_to(52) + 1023.0), m }
    }

    /// Splits a positive finite float.
    pub fn of(x: Val<'b>) -> Self {
        let subnormal = x.lt(f64::MIN_POSITIVE);
        Parts::of_normal(subnormal.select(x * two_to(54), x)).scaled_where(subnormal, -54.0)
    }

    /// This number, times `2^exponent` where the condition holds.
    pub fn scaled_where(self, condition: Val<'b>, exponent: f64) -> Self {
        Parts { k: condition.select(self.k + exponent, self.k), m: self.m }
    }

    /// The logarithm as a float: with `f = m - 1`, `2s` is `f - sf`, whose large term is exact.
    fn quick_log(self) -> Val<'b> {
        let f = self.m - 1.0;
        let s = f / (self.m + 1.0);
        let head = Pair::from(f).plus_multiple(self.k, LN_2);
        head.high + s.fma((s * s).fma(polynomial(s * s, &LOG), -f), head.low)
    }

    /// The logarithm to about 55 bits, not normalized: `2s` is also `f - f²/2 + sf²/2`.
    pub fn log(self) -> Pair<'b> {
        let f = self.m - 1.0;
        let s = f / (self.m + 1.0);
        let half = f * 0.5;
        let head = Pair::fused(-half, f, f).plus_multiple(self.k, LN_2);
        let low = s.fma((s * s).fma(polynomial(s * s, &LOG), half * f), head.low);
        Pair { high: head.high, low }
    }

    /// The logarithm to about 64 bits, as the series `u + u³/12 + …` in `u = 2s`.
    pub fn precise_log(self) -> Pair<'b> {
        let f = self.m - 1.0;
        let reciprocal = 2.0 / (self.m + 1.0);
        let u = f * reciprocal;
        let u_low = u.fma(f * -0.5, f - u) * reciprocal;
        let square = Pair::product(u, u);
        let z = square.high;
        let cube = Pair::product(z, u);
        let cube_low = square.low.fma(u, cube.low);

        let head = Pair::fused(cube.high, TWELFTH[0], u).plus_multiple(self.k, LN_2);
        let rest = z.fma(polynomial(z, &LOG_PRECISE), TWELFTH[1]);
        let sum = Pair::fused(cube.high, rest, head.high);
        let slope = z.fma(z.fma(0.0625, 0.25), 1.0);
        sum.plus_small(u_low.fma(slope, cube_low.fma(TWELFTH[0], head.low)))
    }
}
