//! Moving between floats and their bits without conversion instructions.

use crate::Val;

/// Adding this to a number below 2⁵¹ rounds it to a whole one, which the sum holds in its low bits.
pub const ROUNDER: f64 = 1.5 * two_to(52);

/// A power of two in the normal range.
pub const fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// `2^k` for a whole `k` in the normal range.
pub fn power_of_two(k: Val) -> Val {
    ((k + (ROUNDER + 1023.0)).bits() << 52).reinterpret()
}

/// `2⁵² + integer` as a float, for an integer in `0..2⁵²`.
pub fn offset_float(integer: Val) -> Val {
    (integer | two_to(52).to_bits() as i64).reinterpret()
}

/// Whether `x` is positive, finite and not subnormal.
pub fn is_positive_normal(x: Val) -> Val {
    x.ge(f64::MIN_POSITIVE) & x.lt(f64::INFINITY)
}

/// Whether the sign bit is set, as it is in -0.
pub fn has_sign(x: Val) -> Val {
    x.bits().lt(0)
}

/// A whole number of magnitude at most 2044, with the means to scale by two to that power.
#[derive(Clone, Copy)]
pub struct Exponent<'b> {
    /// The number.
    pub value: Val<'b>,
    /// Holds the number plus twice the exponent bias in its low bits.
    bits: Val<'b>,
}

impl<'b> Exponent<'b> {
    /// The whole number nearest to `x * factor`.
    pub fn nearest(x: Val<'b>, factor: f64) -> Self {
        const OFFSET: f64 = ROUNDER + 2046.0;
        let sum = x.fma(factor, OFFSET);
        Exponent { value: sum - OFFSET, bits: sum.bits() }
    }

    /// `x` times two to this power, in two halves so that it overflows and underflows properly.
    pub fn scale(self, x: Val<'b>) -> Val<'b> {
        let half = (self.bits >> 1) << 52;
        x * half.reinterpret() * ((self.bits << 52) - half).reinterpret()
    }
}
