//! Remainders: by any float, and by π/2 at any magnitude.

use std::f64::consts::FRAC_PI_4;

use super::coefficients::{HALF_PI, TWO_OVER_PI};
use super::float::two_to;
use crate::{Op, Val};

/// The remainder of `x / y` with the sign of `x`, exactly.
pub fn fmod<'b>(x: Val<'b>, y: Val<'b>) -> Val<'b> {
    let (a, b) = (x.abs(), y.abs());
    // Rounding can make the quotient one too large, but never too small.
    let quotient = (a / b).trunc();
    let remainder = (-quotient).fma(b, a);
    let usual = remainder.lt(0.0).select(remainder + b, remainder).copysign(x);
    let ordinary = quotient.lt(two_to(53)) & b.lt(f64::INFINITY);
    (!ordinary).patch([usual], &[x, y], |x| [x[0].apply2(Op::LongFmod, x[1])])[0]
}

/// Payne and Hanek's reduction of `x` by the nearest multiple of π/2. Part 0 is that multiple
/// modulo 4, part 1 the remainder, and any other the remainder's rounding error.
pub fn long_reduce(x: f64, part: f64) -> f64 {
    let parts = match x.abs() {
        ..=FRAC_PI_4 => [0.0, x, 0.0],
        ..f64::INFINITY => {
            let turns = if x < 0.0 { turns(-x).wrapping_neg() } else { turns(x) };
            let quadrant = turns.wrapping_add(1 << 125) >> 126;
            let fraction = (turns << 2) as i128;
            let high = fraction as f64;
            let low = (fraction - high as i128) as f64;
            let (high, low) = (high * two_to(-128), low * two_to(-128));
            let product = high * HALF_PI[0];
            let error = high.mul_add(HALF_PI[0], -product) + (high * HALF_PI[1] + low * HALF_PI[0]);
            let remainder = product + error;
            [quadrant as f64, remainder, (product - remainder) + error]
        }
        _ => [f64::NAN; 3],
    };
    parts[if part == 0.0 { 0 } else { 1 + usize::from(part != 1.0) }]
}

/// The fractional part of `x / 2π` in units of 2⁻¹²⁸, for a finite `x` of at least ½. No float is
/// within 2⁻⁶⁴ of a turn from a multiple of π/2, so this leaves 64 good bits of any remainder.
fn turns(x: f64) -> u128 {
    let significand = u128::from(x.to_bits() & ((1 << 52) - 1) | 1 << 52);
    // The bits of 2/π before this one contribute only whole turns.
    let first = (x.to_bits() >> 52) as usize + 62 - 1075;
    let term = |k: usize| {
        let word = |k: usize| u128::from(TWO_OVER_PI[first / 64 + k]);
        significand * (((word(k) << 64 | word(k + 1)) << (first % 64)) >> 64)
    };
    (term(0) << 64).wrapping_add(term(1)).wrapping_add(term(2) >> 64)
}
