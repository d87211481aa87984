//! Numbers held as the sum of two floats, for the steps that need more than 53 bits.

use crate::{Operand, Val};

/// The number `high + low`.
#[derive(Clone, Copy)]
pub struct Pair<'b> {
    pub high: Val<'b>,
    pub low: Val<'b>,
}

impl<'b> Pair<'b> {
    /// `a + b`, exactly.
    pub fn sum(a: Val<'b>, b: impl Operand<'b>) -> Self {
        let high = a + b;
        let from_b = high - a;
        Pair { high, low: (a - (high - from_b)) + (b.beside(a) - from_b) }
    }

    /// `large + small`, exactly if `large` is zero or has the larger magnitude.
    pub fn ordered_sum(large: Val<'b>, small: Val<'b>) -> Self {
        let high = large + small;
        Pair { high, low: (large - high) + small }
    }

    /// `a * b`, exactly.
    pub fn product(a: Val<'b>, b: Val<'b>) -> Self {
        let high = a * b;
        Pair { high, low: a.fma(b, -high) }
    }

    /// `a * b + large`, where `large` is zero or about twice the product or more.
    pub fn fused(a: Val<'b>, b: impl Operand<'b>, large: Val<'b>) -> Self {
        let high = a.fma(b, large);
        Pair { high, low: a.fma(b, large - high) }
    }

    /// This number plus a whole multiple of a constant that is larger than it.
    pub fn plus_multiple(self, count: Val<'b>, [unit, unit_low]: [f64; 2]) -> Self {
        let high = count.fma(unit, self.high);
        let error = self.high - count.fma(-unit, high);
        Pair { high, low: count.fma(unit_low, error) + self.low }
    }

    /// This number plus one that is small beside `high`.
    pub fn plus_small(self, small: Val<'b>) -> Self {
        Pair { high: self.high, low: self.low + small }
    }

    /// The same number, with `low` no more than the rounding error of `high`.
    pub fn normalized(self) -> Self {
        Pair::ordered_sum(self.high, self.low)
    }

    /// The quotient of normalized pairs, by one division. `1 / divisor` must be a normal float.
    pub fn over(self, divisor: Self) -> Self {
        let reciprocal = 1.0 / divisor.high;
        let high = self.high * reciprocal;
        let residual = (-high).fma(divisor.low, (-high).fma(divisor.high, self.high)) + self.low;
        Pair { high, low: residual * reciprocal }
    }

    /// The square root of a normalized pair.
    pub fn sqrt(self) -> Self {
        let high = self.high.sqrt();
        let residual = (-high).fma(high, self.high) + self.low;
        // The added term changes only a zero, where it prevents 0/0.
        Pair { high, low: residual / high.fma(2.0, f64::MIN_POSITIVE) }
    }

    /// `yes` where the condition holds, and `no` elsewhere.
    pub fn select(condition: Val<'b>, yes: Self, no: Self) -> Self {
        Pair { high: condition.select(yes.high, no.high), low: condition.select(yes.low, no.low) }
    }

    /// The nearest float.
    pub fn round(self) -> Val<'b> {
        self.high + self.low
    }
}

impl<'b> From<Val<'b>> for Pair<'b> {
    fn from(high: Val<'b>) -> Self {
        // Adding -0.0 folds away.
        Pair { high, low: high.like(-0.0) }
    }
}
