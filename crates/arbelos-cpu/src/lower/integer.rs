//! Integers of a known form, which become addresses with no vector arithmetic and no bounds check.

use arbelos_ir::{Element, Op};

use super::{Lowered, Lowerer};
use crate::linear::{Inst, V};

/// `base × scale + offset + stride × lane`, wrapping, where `base` is a number.
#[derive(Clone, Copy, Debug)]
pub(super) struct Integer {
    pub base: Option<(V, i64)>,
    pub offset: i64,
    pub stride: i64,
    /// The lowest and highest value in any lane, active or not.
    pub range: Option<(i64, i64)>,
}

impl Integer {
    pub fn constant(value: i64) -> Integer {
        Integer { base: None, offset: value, stride: 0, range: Some((value, value)) }
    }

    pub fn number(number: V) -> Integer {
        Integer { base: Some((number, 1)), offset: 0, stride: 0, range: None }
    }

    /// A counter that stays below `extent`.
    pub fn counter(number: V, extent: Option<i64>) -> Integer {
        Integer { range: extent.map(|extent| (0, extent.max(1) - 1)), ..Integer::number(number) }
    }

    pub fn as_constant(self) -> Option<i64> {
        (self.base.is_none() && self.stride == 0).then_some(self.offset)
    }

    pub fn times(self, factor: i64) -> Integer {
        let range = || {
            let (low, high) =
                (self.range?.0.checked_mul(factor)?, self.range?.1.checked_mul(factor)?);
            Some((low.min(high), low.max(high)))
        };
        Integer {
            base: self.base.map(|(base, scale)| (base, scale.wrapping_mul(factor))),
            offset: self.offset.wrapping_mul(factor),
            stride: self.stride.wrapping_mul(factor),
            range: range(),
        }
    }
}

// No instruction has these positions, so they tell the other kinds of key from a sum's.
const NUMBER: V = V(u32::MAX);
const SPREAD: Option<V> = Some(V(u32::MAX - 1));
const FRAME: V = V(u32::MAX - 2);

impl Lowerer {
    pub(super) fn integer(&mut self, integer: Integer) -> Lowered {
        self.integers.push(integer);
        Lowered::Integer(self.integers.len() as u32 - 1)
    }

    /// The form of an integer. On one lane every integer has one.
    pub(super) fn form(&mut self, value: &Lowered) -> Option<Integer> {
        match *value {
            Lowered::Integer(index) => Some(self.integers[index as usize]),
            Lowered::Lanes(lanes) if self.code.lanes == 1 => {
                Some(Integer::number(self.push(Inst::First(lanes))))
            }
            _ => None,
        }
    }

    pub(super) fn literal(&mut self, value: i64) -> V {
        self.once((None, NUMBER, value), Inst::Number(value))
    }

    pub(super) fn frame_address(&mut self) -> V {
        self.once((None, FRAME, 0), Inst::Frame)
    }

    /// The number `start + base × scale`.
    pub(super) fn linear(&mut self, start: Option<V>, (base, scale): (V, i64)) -> V {
        match i32::try_from(scale) {
            Ok(1) if start.is_none() => base,
            Ok(factor) => self.once((start, base, scale), Inst::Linear(start, base, factor)),
            Err(_) => {
                let factor = self.literal(scale);
                let product = self.push(Inst::Product(base, factor));
                self.linear(start, (product, 1))
            }
        }
    }

    /// The first lane's value as a number.
    pub(super) fn number(&mut self, integer: Integer) -> V {
        let Some(base) = integer.base else { return self.literal(integer.offset) };
        let start = (integer.offset != 0).then(|| self.literal(integer.offset));
        self.linear(start, base)
    }

    pub(super) fn spread(&mut self, integer: Integer) -> V {
        let stride = if self.code.lanes == 1 { 0 } else { integer.stride };
        let ramp = self.ramp(integer.offset as u64, stride as u64);
        let Some(base) = integer.base else { return ramp };
        let number = self.linear(None, base);
        let spread = self.once((SPREAD, number, 0), Inst::Spread(number));
        if (integer.offset, stride) == (0, 0) {
            spread
        } else {
            self.binary(Op::Add, Element::I64, spread, ramp)
        }
    }

    /// An operation on integers whose forms are known, if its result has one too.
    pub(super) fn integer_op(&mut self, op: Op, operands: [&Lowered; 3]) -> Option<Lowered> {
        let known = |k: usize| {
            if let Lowered::Integer(index) = operands[k] {
                Some(self.integers[*index as usize])
            } else {
                None
            }
        };
        let result = match op {
            Op::Neg => known(0)?.times(-1),
            Op::Add => self.sum(known(0)?, known(1)?),
            Op::Sub => self.sum(known(0)?, known(1)?.times(-1)),
            Op::Mul => match (known(0)?, known(1)?) {
                (a, b) if b.as_constant().is_some() => a.times(b.offset),
                (a, b) if a.as_constant().is_some() => b.times(a.offset),
                (a @ Integer { stride: 0, .. }, b @ Integer { stride: 0, .. }) => {
                    let (a, b) = (self.number(a), self.number(b));
                    Integer::number(self.push(Inst::Product(a, b)))
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(self.integer(result))
    }

    fn sum(&mut self, a: Integer, b: Integer) -> Integer {
        let base = match (a.base, b.base) {
            (Some(first), Some(second)) => {
                let first = self.linear(None, first);
                Some((self.linear(Some(first), second), 1))
            }
            (first, second) => first.or(second),
        };
        let range =
            || Some((a.range?.0.checked_add(b.range?.0)?, a.range?.1.checked_add(b.range?.1)?));
        Integer {
            base,
            offset: a.offset.wrapping_add(b.offset),
            stride: a.stride.wrapping_add(b.stride),
            range: range(),
        }
    }
}
