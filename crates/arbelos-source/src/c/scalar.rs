//! Scalars as C expressions.
//!
//! An integer is computed as the model's 64 bits are. Where its range shows that 32 are enough, as
//! for nearly every index, it takes only those.

use arbelos_ir::{Element, Result, fail};

/// The least and the greatest value of an integer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Range(pub i128, pub i128);

impl Range {
    pub const ALL: Range = Range(i64::MIN as i128, i64::MAX as i128);

    /// The range that holds these numbers.
    pub fn of(numbers: impl IntoIterator<Item = i128>) -> Range {
        let ranges = numbers.into_iter().map(|number| Range(number, number));
        ranges.reduce(Range::join).unwrap_or(Range(0, 0))
    }

    pub fn join(self, other: Range) -> Range {
        Range(self.0.min(other.0), self.1.max(other.1))
    }

    pub fn is_within(self, other: Range) -> bool {
        self.0 >= other.0 && self.1 <= other.1
    }

    pub fn is_narrow(self) -> bool {
        self.is_within(Range(i32::MIN.into(), i32::MAX.into()))
    }

    /// The smallest C type that holds it.
    pub fn storage(self) -> &'static str {
        let types =
            [("int8_t", "uint8_t", 8), ("int16_t", "uint16_t", 16), ("int32_t", "uint32_t", 32)];
        let fitting = |(signed, unsigned, bits): (_, _, u32)| match self {
            _ if self.is_within(Range(-(1 << (bits - 1)), (1 << (bits - 1)) - 1)) => Some(signed),
            _ => self.is_within(Range(0, (1 << bits) - 1)).then_some(unsigned),
        };
        types.into_iter().find_map(fitting).unwrap_or("int64_t")
    }
}

pub(super) fn c_type(element: Element, range: Range, is_double: bool) -> &'static str {
    match element {
        Element::F64 if is_double => "double",
        Element::F64 | Element::F32 => "float",
        Element::I64 if range.is_narrow() => "int32_t",
        Element::I64 => "int64_t",
        Element::Bool => "bool",
    }
}

/// How tightly an expression binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    /// A name or a literal, which costs nothing to repeat.
    Atom,
    Call,
    Prefix,
    Product,
    Sum,
    Loose,
}

#[derive(Clone, Debug)]
pub(super) struct Scalar {
    pub text: String,
    pub level: Level,
    pub element: Element,
    /// Its C type is narrow exactly if this is.
    pub range: Range,
    /// The float whose bits this is.
    pub bits_of: Option<Box<Scalar>>,
}

impl Scalar {
    pub fn new(text: String, level: Level, element: Element) -> Scalar {
        Scalar { text, level, element, range: Range::ALL, bits_of: None }
    }

    pub fn integer(text: String, level: Level, range: Range) -> Scalar {
        Scalar { range, ..Scalar::new(text, level, Element::I64) }
    }

    pub fn count(number: i64) -> Scalar {
        let range = Range::of([number.into()]);
        match number {
            i64::MIN => Scalar::integer("INT64_MIN".into(), Level::Atom, range),
            -0x8000_0000 => Scalar::integer("INT32_MIN".into(), Level::Atom, range),
            _ if !range.is_narrow() => {
                Scalar::integer(format!("INT64_C({number})"), Level::Atom, range)
            }
            _ => Scalar::integer(number.to_string(), Level::Atom, range),
        }
    }

    pub fn literal(element: Element, bits: u64, is_double: bool) -> Result<Scalar> {
        let number = element.decode(bits);
        let is_single = c_type(element, Range::ALL, is_double) == "float";
        let text = match element {
            Element::I64 => return Ok(Scalar::count(bits as i64)),
            Element::Bool => (bits != 0).to_string(),
            _ if !number.is_finite() => {
                let sign = if number.is_sign_negative() { "-" } else { "" };
                let cast = if is_single { "" } else { "(double)" };
                format!("{sign}{cast}{}", if number.is_nan() { "NAN" } else { "INFINITY" })
            }
            _ if !is_single => format!("{number:?}"),
            _ if number.abs() == f64::MAX => format!("{:?}f", f32::MAX.copysign(number as f32)),
            _ if number != 0.0 && number as f32 == 0.0 => {
                fail!(Codegen, "the constant {number:e} is too small for single precision")
            }
            _ if (number as f32).is_finite() => format!("{:?}f", number as f32),
            _ => fail!(Codegen, "the constant {number:e} is too large for single precision"),
        };
        Ok(Scalar::new(text, Level::Atom, element))
    }

    /// The text, in parentheses if it binds more loosely than `level`.
    pub fn at(&self, level: Level) -> String {
        let own = if self.text.starts_with(['-', '(']) {
            self.level.max(Level::Prefix)
        } else {
            self.level
        };
        if own > level { format!("({})", self.text) } else { self.text.clone() }
    }

    /// As [`at`](Self::at), as an `int64_t`.
    pub fn wide(&self, level: Level) -> String {
        if self.range.is_narrow() {
            format!("(int64_t){}", self.at(Level::Prefix))
        } else {
            self.at(level)
        }
    }
}
