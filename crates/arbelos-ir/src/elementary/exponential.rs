//! Exponentials: `exp(x) = 2^k exp(r)`, where `r = x - k ln(2)` is at most `ln(2)/2`.

use super::coefficients::{EXP, EXP2, EXPM1, LN_2, LOG2_E};
use super::float::{Exponent, power_of_two};
use super::pair::Pair;
use super::polynomial::polynomial;
use crate::Val;

/// An argument of this magnitude overflows or underflows, and its `k` still fits an [`Exponent`].
pub const SATURATED: f64 = 1100.0;

/// `e^x`, within 1 ulp.
pub fn exp(x: Val) -> Val {
    let x = x.min(SATURATED).max(-SATURATED);
    let (k, r) = reduce(x);
    k.scale(near_zero(k.value.fma(-LN_2[1], r)))
}

/// `2^x`, within 1 ulp and exact at whole numbers.
pub fn exp2(x: Val) -> Val {
    let x = x.min(SATURATED).max(-SATURATED);
    let k = Exponent::nearest(x, 1.0);
    let r = x - k.value;
    k.scale(r.fma(polynomial(r, &EXP2), 1.0))
}

/// `e^x - 1`, within 1 ulp.
pub fn expm1(x: Val) -> Val {
    let (k, r) = reduce_precisely(x.min(SATURATED).max(-40.0));
    // The result is 2^k (1 - 2^-k + expm1(r)).
    let constant = Pair::sum(-power_of_two(-k.value.min(120.0)), 1.0);
    let head = Pair::ordered_sum(constant.high, r.high);
    let small = r.low.fma(r.high, r.low) + (constant.low + head.low);
    let tail = (r.high * r.high).fma(polynomial(r.high, &EXPM1), small);
    k.scale(head.high + tail).copysign(x)
}

/// `factor * e^x`, for a normalized `x` no larger than [`SATURATED`] and a moderate factor.
pub fn exp_times<'b>(x: Pair<'b>, factor: Val<'b>) -> Val<'b> {
    let (k, r) = reduce(x.high);
    k.scale(near_zero(r + k.value.fma(-LN_2[1], x.low)) * factor)
}

/// `k`, and `r` with its rounding error.
pub fn reduce_precisely(x: Val) -> (Exponent, Pair) {
    let (k, r) = reduce(x);
    (k, Pair::fused(k.value, -LN_2[1], r))
}

/// `k`, and `x` less `k` times the first part of `ln(2)`, which is exact.
fn reduce(x: Val) -> (Exponent, Val) {
    let k = Exponent::nearest(x, LOG2_E[0]);
    (k, k.value.fma(-LN_2[0], x))
}

fn near_zero(r: Val) -> Val {
    r.fma(r.fma(polynomial(r, &EXP), 1.0), 1.0)
}
