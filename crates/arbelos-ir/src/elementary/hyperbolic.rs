//! The hyperbolic functions and their inverses.

use super::coefficients::{EXPM1, LN_2, LOG2_E, TANH};
use super::exponential::{SATURATED, exp_times, reduce_precisely};
use super::float::{ROUNDER, power_of_two, two_to};
use super::logarithm::{Parts, with_limits};
use super::pair::Pair;
use super::polynomial::polynomial;
use crate::Val;

/// Below this `asinh(x)` and `atanh(x)` round to `x`.
const LINEAR: f64 = two_to(-27);

/// Beyond this `tanh(x)` rounds to 1.
const FLAT: f64 = 20.0;

/// The hyperbolic sine, within 1 ulp.
pub fn sinh(x: Val) -> Val {
    mean_exponential(x.abs(), -1.0).copysign(x)
}

/// The hyperbolic cosine, within 1 ulp.
pub fn cosh(x: Val) -> Val {
    mean_exponential(x.abs(), 1.0)
}

/// `(e^a + sign e^-a)/2`, as `2^(k-1) ((1 + w) cosh(r) + (1 - w) sinh(r))` with `w = sign 4^-k`.
fn mean_exponential(a: Val, sign: f64) -> Val {
    let (k, Pair { high: r, low: r_low }) = reduce_precisely(a.min(SATURATED));
    let z = r * r;
    let series = |parity: usize| {
        let coefficients: Vec<f64> = EXPM1.into_iter().skip(parity).step_by(2).collect();
        z * polynomial(z, &coefficients)
    };
    let (cosh_tail, sinh_tail) = (series(0), r.fma(series(1), r_low));
    let w = power_of_two(k.value.min(60.0) * -2.0) * sign;
    let (even, odd) = (Pair::ordered_sum(a.like(1.0), w), 1.0 - w);
    let head = Pair::fused(odd, r, even.high);
    let tail = even.high.fma(cosh_tail, odd.fma(sinh_tail, head.low + even.low));
    k.scale((head.high + tail) * 0.5)
}

/// The hyperbolic tangent, within 1.2 ulp.
pub fn tanh(x: Val) -> Val {
    let Addition { s, t, denominator } = Addition::of(x);
    // Dividing only what remains after a guess makes the quotient's rounding errors small. The
    // guess has so few bits that `above` and `below` are exact.
    const COARSE: f64 = ROUNDER * two_to(-20);
    let sum = x.abs().min(1.0) + COARSE;
    let (guess, above, below) = (sum - COARSE, (COARSE + 1.0) - sum, sum - (COARSE - 1.0));
    let slope = s.fma(above, below);
    let remainder = t.low.fma(slope, t.high.fma(slope, s.fma(above, -below)));
    (guess + remainder / denominator).copysign(x)
}

/// `1/cosh(x)²`, within 5 ulp. Beside the `tanh` whose derivative it is, it costs little more.
pub fn sech2(x: Val) -> Val {
    let Addition { s, t, denominator } = Addition::of(x);
    let usual = (-t.round()).fma(t.round(), 1.0) * (s * 4.0) / (denominator * denominator);
    x.abs().gt(FLAT).patch([usual], &[x], |x| {
        [exp_times((x[0].abs() * -2.0).max(-SATURATED).into(), x[0].like(4.0))]
    })[0]
}

/// The terms of `tanh|x| = ((s - 1) + (s + 1) t) / ((s + 1) + (s - 1) t)`, where
/// `|x| = k ln(2)/2 + r`, `s = 2^k` and `t = tanh(r)`.
struct Addition<'b> {
    s: Val<'b>,
    t: Pair<'b>,
    denominator: Val<'b>,
}

impl<'b> Addition<'b> {
    fn of(x: Val<'b>) -> Self {
        const OFFSET: f64 = ROUNDER + 1023.0;
        let a = x.abs().min(FLAT);
        let sum = a.fma(2.0 * LOG2_E[0], OFFSET);
        let (k, s) = (sum - OFFSET, (sum.bits() << 52).reinterpret());
        let r = k.fma(-0.5 * LN_2[0], a);
        let low = (r * (r * r)).fma(polynomial(r * r, &TANH), k * (-0.5 * LN_2[1]));
        let t = Pair { high: r, low };
        Addition { s, t, denominator: (s - 1.0).fma(t.round(), s + 1.0) }
    }
}

/// The inverse hyperbolic sine, within 1 ulp.
pub fn asinh(x: Val) -> Val {
    let a = x.abs();
    (a.gt(LINEAR) & a.lt(f64::INFINITY)).select(area(a, 1.0).copysign(x), x)
}

/// The inverse hyperbolic cosine, within 1 ulp.
pub fn acosh(x: Val) -> Val {
    x.ge(1.0).select(x.lt(f64::INFINITY).select(area(x, -1.0), x), f64::NAN)
}

/// `log(a + √(a² + sign))`.
fn area(a: Val, sign: f64) -> Val {
    let square = Pair::product(a, a);
    let root = Pair::sum(square.high, sign).plus_small(square.low).normalized().sqrt();
    let (large, small) = if sign > 0.0 { (root.high, a) } else { (a, root.high) };
    // The square may overflow, but by then the sum is `2a`.
    let huge = a.gt(two_to(30));
    let sum = Pair::select(huge, a.into(), Pair::ordered_sum(large, small).plus_small(root.low));
    Parts::of_normal(sum.high).scaled_where(huge, 1.0).log().plus_small(sum.low / sum.high).round()
}

/// The inverse hyperbolic tangent, within 1 ulp.
pub fn atanh(x: Val) -> Val {
    let (a, one) = (x.abs(), x.like(1.0));
    let ratio = Pair::ordered_sum(one, a).over(Pair::ordered_sum(one, -a));
    let log = Parts::of_normal(ratio.high).log().plus_small(ratio.low / ratio.high).round();
    a.gt(LINEAR).select(with_limits(1.0 - a, log * 0.5).copysign(x), x)
}
