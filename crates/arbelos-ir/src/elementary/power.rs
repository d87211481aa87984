//! Powers and roots.

use super::exponential::{SATURATED, exp_times};
use super::float::{is_positive_normal, offset_float, two_to};
use super::logarithm::{Parts, with_limits};
use super::pair::Pair;
use super::polynomial::polynomial;
use crate::Val;

/// `x^y`, within 1 ulp.
pub fn pow<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let exponent = times(Parts::of_normal(x.abs()).precise_log(), y);
    let usual = signed(exp_times(exponent, x.like(1.0)), x, y);
    let real = x.gt(0.0) | is_whole(y);
    let ordinary = is_positive_normal(x.abs()) & real & exponent.high.abs().lt(SATURATED);
    (!ordinary).patch([usual], &[x, y], |x| [any_pow(x[0], x[1])])[0]
}

fn any_pow<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let (base, one) = (x.abs(), x.like(1.0));
    let log = Parts::of(base).precise_log();
    let exponent = times(Pair { high: with_limits(base, log.high), low: log.low }, y);
    let limit = exponent.high.lt(0.0).select(x.like(0.0), exponent.high * f64::INFINITY);
    let magnitude = exponent.high.abs().lt(SATURATED).select(exp_times(exponent, one), limit);
    let unit = y.eq(0.0) | x.eq(1.0) | (base.eq(1.0) & y.abs().eq(f64::INFINITY));
    let power = is_whole(y).select(signed(magnitude, x, y), magnitude);
    let complex = x.lt(0.0) & base.lt(f64::INFINITY) & !is_whole(y);
    unit.select(one, complex.select(x.like(f64::NAN), power))
}

fn times<'b>(log: Pair<'b>, y: Val<'b>) -> Pair<'b> {
    let product = Pair::product(log.high, y);
    Pair { high: product.high, low: log.low.fma(y, product.low) }
}

fn is_whole(y: Val) -> Val {
    y.rint().eq(y)
}

/// `x^y` from its magnitude, where `x` is positive or `y` is whole.
fn signed<'b>(magnitude: Val<'b>, x: Val<'b>, y: Val<'b>) -> Val<'b> {
    is_whole(y * 0.5).select(magnitude, magnitude.copysign(x))
}

/// The cube root, within 0.51 ulp.
pub fn cbrt(x: Val) -> Val {
    let small = x.abs().lt(1.0);
    let a = x.abs() * small.select(x.like(two_to(300)), two_to(-300));

    // The bits of a float are nearly its logarithm, so a third of them gives `a^(-1/3)` to 4%.
    const OFFSET: f64 = 4.0 / 3.0 * (two_to(52) + (1023.0 - 0.05) * two_to(20));
    let guess = offset_float(a.bits() >> 32).fma(-1.0 / 3.0, OFFSET);
    let mut inverse = (guess.bits() << 32).reinterpret();
    for _ in 0..2 {
        // The binomial series of `(1 - miss)^(-1/3)`.
        let miss = (-(a * inverse)).fma(inverse * inverse, 1.0);
        let series = polynomial(miss, &[1.0 / 3.0, 2.0 / 9.0, 14.0 / 81.0]);
        inverse = (inverse * miss).fma(series, inverse);
    }

    let root = a * (inverse * inverse);
    let square = Pair::product(root, root);
    let excess = root.fma(square.low, root.fma(square.high, -a));
    let root = excess.fma(inverse * inverse * (-1.0 / 3.0), root);
    let root = root * small.select(x.like(two_to(-100)), two_to(100));
    is_positive_normal(a).select(root.copysign(x), x)
}

/// `√(x² + y²)`, within 1 ulp.
pub fn hypot<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let (a, b) = (x.abs(), y.abs());
    let swap = a.lt(b);
    let (large, small) = (swap.select(b, a), swap.select(a, b));
    let (huge, tiny) = (large.gt(two_to(500)), large.lt(two_to(-400)));
    let factor = |exponent: i64| {
        huge.select(x.like(two_to(-exponent)), tiny.select(x.like(two_to(exponent)), 1.0))
    };
    let (large, small) = (large * factor(600), small * factor(600));
    let length = large.fma(large, small * small).sqrt() * factor(-600);
    (a.eq(f64::INFINITY) | b.eq(f64::INFINITY)).select(x.like(f64::INFINITY), length)
}
