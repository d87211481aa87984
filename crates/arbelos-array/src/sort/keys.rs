//! Unsigned integers that are ordered as the numbers they stand for.

use bytemuck::Pod;

const SIGN: u64 = 1 << 63;
/// The key of every NaN.
pub(super) const NAN: u64 = u64::MAX;

/// An element of an array. A boolean is a byte.
pub(super) trait Number: Pod {
    /// The keys that stand for more than one pattern of bits.
    const SHARED_KEYS: &[u64] = &[];

    /// Equal numbers have equal keys, and so have all NaNs.
    fn key(self) -> u64;
    /// A number with this key.
    fn of_key(key: u64) -> Self;
    /// The nearest float, so that no order is reversed.
    fn real(self) -> f64;
}

impl Number for f64 {
    const SHARED_KEYS: &[u64] = &[SIGN, NAN];

    fn key(self) -> u64 {
        // Adding zero turns -0.0 into 0.0.
        let bits = (self + 0.0).to_bits();
        if self.is_nan() { NAN } else { bits ^ ((bits as i64 >> 63) as u64 | SIGN) }
    }

    fn of_key(key: u64) -> f64 {
        f64::from_bits(key ^ ((!key as i64 >> 63) as u64 | SIGN))
    }

    fn real(self) -> f64 {
        self
    }
}

impl Number for f32 {
    const SHARED_KEYS: &[u64] = f64::SHARED_KEYS;

    fn key(self) -> u64 {
        self.real().key()
    }

    fn of_key(key: u64) -> f32 {
        f64::of_key(key) as f32
    }

    fn real(self) -> f64 {
        self.into()
    }
}

impl Number for i64 {
    fn key(self) -> u64 {
        self as u64 ^ SIGN
    }

    fn of_key(key: u64) -> i64 {
        (key ^ SIGN) as i64
    }

    fn real(self) -> f64 {
        self as f64
    }
}

impl Number for u8 {
    fn key(self) -> u64 {
        (self != 0).into()
    }

    fn of_key(key: u64) -> u8 {
        key as u8
    }

    fn real(self) -> f64 {
        u8::from(self != 0).into()
    }
}

/// The lowest and the highest of some keys.
pub(super) fn bounds(keys: impl Iterator<Item = u64>) -> (u64, u64) {
    keys.fold((u64::MAX, 0), |(low, high), key| (low.min(key), high.max(key)))
}
