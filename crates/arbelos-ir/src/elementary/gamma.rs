//! The logarithm of the gamma function, and its derivatives.

use std::f64::consts::PI;

use super::coefficients::{
    DIGAMMA, DIGAMMA_LARGE, DIGAMMA_ROOT, EULER_MACLAURIN, LOG_GAMMA, LOG_GAMMA_LARGE, STIRLING,
};
use super::logarithm::{Parts, log, with_limits};
use super::polynomial::polynomial;
use super::trigonometric::sin;
use crate::Val;

/// The highest order of [`polygamma`]. One more than it fits in five bits.
const HIGHEST_ORDER: u8 = 30;

/// `log|Γ(x)|`, within 3 ulp for a positive `x`. For a negative one the error is within 5 ulp of
/// the largest of the result, `log Γ(1 - x)` and 1.
pub fn log_gamma(x: Val) -> Val {
    let negative = x.lt(0.0);
    let positive = positive_log_gamma(negative.select(1.0 - x, x));
    negative.patch([positive], &[x, positive], |operands| {
        // Γ(x) Γ(1 - x) = π / sin(πx). The ratio is taken first, in case `distance` is subnormal.
        let (x, mirrored) = (operands[0], operands[1]);
        let distance = (x - x.rint()).abs();
        let angle = distance * PI;
        let reflected = -log(sin(angle) / angle * distance) - mirrored;
        [distance.gt(0.0).select(reflected, f64::INFINITY)]
    })[0]
}

fn positive_log_gamma(x: Val) -> Val {
    // A small argument moves by whole steps to 2 + t, which keeps the zeros at 1 and 2 exact.
    let whole = (x + 0.25).rint();
    let t = x - whole;
    let below = whole.lt(2.0);
    let divisor = whole.lt(1.0).select(x.fma(x, x), x);
    let factor = |step: u8| whole.ge(f64::from(step + 2)).select(x - f64::from(step), 1.0);
    let product = (2..=5).map(factor).fold(factor(1), |product, factor| product * factor);

    let large = x.ge(7.0);
    let log = Parts::of(large.select(x, below.select(divisor, product))).log().normalized();
    let sign = below.select(x.like(-1.0), 1.0);
    let near_two = t.fma(t, t).fma(polynomial(t, &LOG_GAMMA), sign * log.low);
    let stepped = sign.fma(log.high, near_two);

    let inverse = 1.0 / x;
    let series = inverse.fma(polynomial(inverse * inverse, &LOG_GAMMA_LARGE), STIRLING[0]);
    let stirling = (x - 0.5).fma(log.high - 1.0, (x - 0.5).fma(log.low, series));
    (x.eq(0.0) | x.eq(f64::INFINITY)).select(x.like(f64::INFINITY), large.select(stirling, stepped))
}

/// Derivative number `n` of the digamma function `ψ`, or NaN unless `n` is whole and in `0..=30`.
/// A constant `n` folds most of the formula away. The poles have SciPy's values.
///
/// For a positive `x` the error is within `7 + 2n` ulp, until `x^-n` underflows. For a negative
/// one it is relative to the largest term of the reflection formula.
pub fn polygamma<'b>(x: Val<'b>, n: Val<'b>) -> Val<'b> {
    let negative = x.lt(0.0);
    let positive = positive_polygamma(negative.select(1.0 - x, x), n);
    let [value] = negative.patch([positive], &[x, n, positive], |operands| {
        // The cotangent in the reflection formula has period 1, so the same formula gives it from
        // the distances to the two nearest poles.
        let (x, n, mirrored) = (operands[0], operands[1], operands[2]);
        let (past, before) = (x - x.floor(), (x.trunc() - x).abs());
        let [from_past, from_before] = [past, before].map(|x| positive_polygamma(x, n));
        let reflected = mirrored.fma(parity(n), (-from_before).fma(parity(n), from_past));
        let pole = n.eq(0.0).select(x.like(f64::NAN), from_past);
        [past.eq(0.0).select(pole, reflected)]
    });
    (n.rint().eq(n) & n.ge(0.0) & n.le(f64::from(HIGHEST_ORDER))).select(value, f64::NAN)
}

fn positive_polygamma<'b>(x: Val<'b>, n: Val<'b>) -> Val<'b> {
    let mut exact = 1u128;
    let factorial = (2..=HIGHEST_ORDER).fold(n.like(1.0), |lower, order| {
        exact *= u128::from(order);
        n.eq(f64::from(order)).select(n.like(exact as f64), lower)
    });
    n.eq(0.0).select(digamma(x), -parity(n) * factorial * zeta(x, n))
}

fn digamma(x: Val) -> Val {
    let from_root = (x - DIGAMMA_ROOT[0]) - DIGAMMA_ROOT[1];
    let small = from_root * polynomial((x - 2.0) / (x + 4.0), &DIGAMMA) / x;
    let inverse = 1.0 / x;
    let series = inverse.fma(polynomial(inverse * inverse, &DIGAMMA_LARGE), -0.5);
    let log = Parts::of_normal(x).log();
    x.lt(8.0).select(small, with_limits(x, log.high + inverse.fma(series, log.low)))
}

/// The sum of `(x + j)^-(n + 1)` over `j ≥ 0`: ten terms, and Euler and Maclaurin's for the rest.
fn zeta<'b>(x: Val<'b>, n: Val<'b>) -> Val<'b> {
    const TERMS: u8 = 10;
    let inverse = |j: u8| 1.0 / (x + f64::from(j));
    let last = inverse(TERMS);
    let mut rising = n + 1.0;
    let mut coefficients = Vec::new();
    for (k, bernoulli) in (1u8..).zip(EULER_MACLAURIN) {
        coefficients.push(rising * bernoulli);
        rising = rising * (n + f64::from(2 * k)) * (n + f64::from(2 * k + 1));
    }
    let series = coefficients.into_iter().rev().reduce(|sum, c| sum.fma(last * last, c));
    let series = last.fma(series.expect("the table is not empty"), 0.5);
    let rest = whole_power(last, n) * last.fma(series, 1.0 / n);
    (0..TERMS).rev().fold(rest, |sum, j| sum + whole_power(inverse(j), n + 1.0))
}

/// `x^n` for a whole `n` below 32, by repeated squaring.
fn whole_power<'b>(x: Val<'b>, n: Val<'b>) -> Val<'b> {
    let (mut power, mut square) = (x.like(1.0), x);
    for bit in 0..=HIGHEST_ORDER.ilog2() {
        power = is_odd((n / f64::from(1 << bit)).floor()).select(power * square, power);
        square = square * square;
    }
    power
}

/// `(-1)^n`.
fn parity(n: Val) -> Val {
    is_odd(n).select(n.like(-1.0), 1.0)
}

fn is_odd(n: Val) -> Val {
    (n * 0.5).floor().ne(n * 0.5)
}
