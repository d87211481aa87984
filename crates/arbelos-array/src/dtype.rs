//! NumPy's real types, and NumPy 2's rules for mixing them.

use std::fmt;

use serde::{Deserialize, Serialize};

use arbelos_ir::{Element, Fault, Result, Val, fail};

/// The type of an array's elements. Narrow integers are held as `i64` and wrapped after each operation.
/// So is `U64`, which sums of unsigned integers have, but a value of 2⁶³ or more is a failure.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Dtype {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    I64,
    F32,
    F64,
    U64,
}

impl Dtype {
    /// Every type, each before those that can hold it.
    pub const ALL: [Dtype; 11] = {
        use Dtype::*;
        [Bool, U8, I8, U16, I16, U32, I32, I64, U64, F32, F64]
    };

    /// NumPy's name.
    pub fn name(self) -> &'static str {
        [
            "bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float32",
            "float64", "uint64",
        ][self as usize]
    }

    /// The IR type that holds it.
    pub fn element(self) -> Element {
        match self {
            Dtype::Bool => Element::Bool,
            Dtype::F32 => Element::F32,
            Dtype::F64 => Element::F64,
            _ => Element::I64,
        }
    }

    /// Whether it is a float.
    pub fn is_float(self) -> bool {
        self.element().is_float()
    }

    /// The lowest and highest value of an integer type.
    pub fn range(self) -> Option<(i64, i64)> {
        Some(match self {
            Dtype::U8 => (0, u8::MAX.into()),
            Dtype::I8 => (i8::MIN.into(), i8::MAX.into()),
            Dtype::U16 => (0, u16::MAX.into()),
            Dtype::I16 => (i16::MIN.into(), i16::MAX.into()),
            Dtype::U32 => (0, u32::MAX.into()),
            Dtype::I32 => (i32::MIN.into(), i32::MAX.into()),
            Dtype::I64 => (i64::MIN, i64::MAX),
            Dtype::U64 => (0, i64::MAX),
            _ => return None,
        })
    }

    /// 0 for booleans, 1 for integers and 2 for floats.
    pub(crate) fn kind(self) -> u8 {
        u8::from(self != Dtype::Bool) + u8::from(self.is_float())
    }

    fn holds(self, other: Dtype) -> bool {
        match (self.range(), other.range()) {
            _ if self == other || self == Dtype::F64 || other == Dtype::Bool => true,
            _ if other == Dtype::U64 => false,
            (Some(own), Some(other)) => own.0 <= other.0 && own.1 >= other.1,
            (None, Some((_, high))) => self == Dtype::F32 && high <= u16::MAX.into(),
            _ => false,
        }
    }

    /// The narrowest type that holds both.
    pub fn promote(self, other: Dtype) -> Dtype {
        if self == other {
            return self;
        }
        let holds_both = |wide: &Dtype| wide.holds(self) && wide.holds(other);
        Dtype::ALL.into_iter().find(holds_both).unwrap_or(Dtype::F64)
    }

    /// The type of an operation on these, each with whether it is weak. A weak type, that of a Python
    /// scalar, counts only if it is of a higher kind than all the others.
    pub fn common(operands: impl IntoIterator<Item = (Dtype, bool)>) -> Dtype {
        let mut found = [Dtype::Bool; 2];
        for (dtype, weak) in operands {
            found[usize::from(weak)] = found[usize::from(weak)].promote(dtype);
        }
        let [strong, weak] = found;
        if weak.kind() > strong.kind() { weak } else { strong }
    }

    /// The float type in which `function` computes on this one.
    pub(crate) fn to_float(self, function: &str) -> Result<Dtype> {
        if matches!(self, Dtype::Bool | Dtype::U8 | Dtype::I8) {
            fail!(
                Trace,
                "{function} of {self} is a float16 in NumPy, which is not supported. Use astype(float) first."
            );
        }
        Ok(self.promote(Dtype::F32))
    }

    /// Brings an `i64` into this type's range, as integer overflow does.
    pub(crate) fn wrap(self, value: Val<'_>) -> Val<'_> {
        match self.range() {
            _ if self == Dtype::U64 => value.require(value.ge(0), Fault::WideUnsigned),
            Some((low, high)) if self != Dtype::I64 => ((value - low) & (high - low)) + low,
            _ => value,
        }
    }

    /// Converts a value of type `from` to this type.
    pub(crate) fn convert(self, value: Val<'_>, from: Dtype) -> Val<'_> {
        let value = value.cast(self.element());
        if self.holds(from) { value } else { self.wrap(value) }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
