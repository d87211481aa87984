//! The types of values.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A scalar type. A scalar is held in the low bits of a `u64`, with the other bits clear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Element {
    /// IEEE binary64.
    F64,
    /// IEEE binary32.
    F32,
    /// A two's complement integer that wraps.
    I64,
    /// 0 or 1.
    Bool,
}

impl Element {
    /// Every type, in the order of its discriminant.
    pub const ALL: [Element; 4] = [Self::F64, Self::F32, Self::I64, Self::Bool];

    /// Whether values of this type have derivatives.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::F32)
    }

    /// The bytes that one element takes in an array.
    pub fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 => 4,
            Self::Bool => 1,
        }
    }

    /// The bits of `number` converted to this type.
    pub fn encode(self, number: f64) -> u64 {
        match self {
            Self::F64 => number.to_bits(),
            Self::F32 => (number as f32).to_bits().into(),
            Self::I64 => number as i64 as u64,
            Self::Bool => (number != 0.0).into(),
        }
    }

    /// The number that `bits` stand for; an integer is rounded to the nearest.
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::I64 | Self::Bool => bits as i64 as f64,
        }
    }

    /// Writes a scalar of this type so that it reads back to the same value.
    pub fn display(self, bits: u64) -> String {
        match self {
            Self::F64 => format!("{:?}", f64::from_bits(bits)),
            Self::F32 => format!("{:?}", f32::from_bits(bits as u32)),
            Self::I64 => (bits as i64).to_string(),
            Self::Bool => (bits != 0).to_string(),
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::F64 => "f64",
            Self::F32 => "f32",
            Self::I64 => "i64",
            Self::Bool => "bool",
        })
    }
}

/// How many elements a value has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Extent {
    /// Not an array.
    Scalar,
    /// An array whose length is known when compiling.
    Fixed(u32),
    /// An array whose length is known only at run time.
    Dynamic,
}

/// A scalar, or a flat array of scalars. Shapes belong to the array layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Type {
    /// The type of the scalar or of each element.
    pub element: Element,
    /// The number of elements.
    pub extent: Extent,
}

impl Type {
    /// The type of indices and counts.
    pub const INDEX: Type = Type::scalar(Element::I64);
    /// The type of conditions.
    pub const BOOL: Type = Type::scalar(Element::Bool);

    /// A scalar type.
    pub const fn scalar(element: Element) -> Type {
        Type { element, extent: Extent::Scalar }
    }

    /// An array type. A length beyond `u32` is left to run time.
    pub fn array(element: Element, len: usize) -> Type {
        Type { element, extent: u32::try_from(len).map_or(Extent::Dynamic, Extent::Fixed) }
    }

    /// Whether this is an array.
    pub fn is_array(self) -> bool {
        self.extent != Extent::Scalar
    }

    /// Whether an array of these elements is of this type.
    pub fn holds_array(self, element: Element, len: usize) -> bool {
        self.is_array() && self.element == element && self.fixed_len().is_none_or(|own| own == len)
    }

    /// The length of an array, where it is known when compiling.
    pub fn fixed_len(self) -> Option<usize> {
        match self.extent {
            Extent::Fixed(len) => Some(len as usize),
            _ => None,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.extent {
            Extent::Scalar => write!(out, "{}", self.element),
            Extent::Fixed(len) => write!(out, "{}[{len}]", self.element),
            Extent::Dynamic => write!(out, "{}[?]", self.element),
        }
    }
}
