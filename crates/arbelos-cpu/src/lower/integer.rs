//! Integers of a known form, which become addresses with no vector arithmetic and no bounds check.

use arbelos_ir::{Element, Op};

use super::{Lowered, Lowerer};
use crate::linear::{Inst, Relation, V};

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

    /// The lowest and highest value that it may have.
    pub fn bounds(self) -> (i64, i64) {
        self.range.unwrap_or((i64::MIN, i64::MAX))
    }

    /// Whether it is less than `other`, if their ranges tell.
    fn is_below(self, other: Integer) -> Option<bool> {
        let ((low, high), (least, most)) = (self.bounds(), other.bounds());
        (high < least || low >= most).then_some(high < least)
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
const OFFSET: Option<V> = Some(V(u32::MAX - 3));

impl Lowerer {
    pub(super) fn integer(&mut self, integer: Integer) -> Lowered {
        self.integers.push(integer);
        Lowered::Integer(self.integers.len() as u32 - 1)
    }

    /// The form of an integer. On one lane every integer has one.
    pub(super) fn form(&mut self, value: &Lowered) -> Option<Integer> {
        match *value {
            Lowered::Integer(index) => Some(self.integers[index as usize]),
            Lowered::Lanes(lanes) if self.width == 1 => {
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
                let product = self.push(Inst::Combine(Op::Mul, base, factor));
                self.linear(start, (product, 1))
            }
        }
    }

    /// The first lane's value as a number.
    pub(super) fn number(&mut self, integer: Integer) -> V {
        let Some(base) = integer.base else { return self.literal(integer.offset) };
        let scaled = self.linear(None, base);
        match i32::try_from(integer.offset) {
            Ok(0) => scaled,
            Ok(near) => {
                self.once((OFFSET, scaled, integer.offset), Inst::With(Op::Add, scaled, near))
            }
            Err(_) => {
                let start = self.literal(integer.offset);
                self.linear(Some(start), (scaled, 1))
            }
        }
    }

    pub(super) fn spread(&mut self, integer: Integer) -> V {
        let stride = if self.width == 1 { 0 } else { integer.stride };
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
            Op::Lt | Op::Le | Op::Eq | Op::Ne => {
                let (&Lowered::Integer(a), &Lowered::Integer(b)) = (operands[0], operands[1])
                else {
                    return None;
                };
                return self.comparison(op, [a, b]);
            }
            Op::Select => {
                let &Lowered::Compared(_, compared, relation, holds) = operands[0] else {
                    return None;
                };
                let (&Lowered::Integer(a), &Lowered::Integer(b)) = (operands[1], operands[2])
                else {
                    return None;
                };
                let chosen = if holds { [a, b] } else { [b, a] };
                let [[low, high], [yes, no]] =
                    [compared, chosen].map(|pair| pair.map(|k| self.integers[k as usize]));
                match chosen {
                    _ if yes.stride != 0 || no.stride != 0 => return None,
                    _ if relation == Relation::Equal => self.pick(relation, [low, high, yes, no]),
                    _ if chosen == compared => self.smaller(low, high),
                    [a, b] if [b, a] == compared => self.larger(low, high),
                    _ => self.choose([low, high, yes, no]),
                }
            }
            Op::Neg => known(0)?.times(-1),
            Op::Div => self.quotient(known(0)?, known(1)?)?,
            Op::And | Op::Or | Op::Xor | Op::Shl | Op::Shr => {
                self.bitwise(op, known(0)?, known(1)?)?
            }
            Op::Add => self.sum(known(0)?, known(1)?),
            Op::Sub => self.sum(known(0)?, known(1)?.times(-1)),
            Op::Mul => match (known(0)?, known(1)?) {
                (a, b) if b.as_constant().is_some() => a.times(b.offset),
                (a, b) if a.as_constant().is_some() => b.times(a.offset),
                (a @ Integer { stride: 0, .. }, b @ Integer { stride: 0, .. }) => {
                    let (a, b) = (self.number(a), self.number(b));
                    Integer::number(self.push(Inst::Combine(Op::Mul, a, b)))
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(self.integer(result))
    }

    /// An operation on two numbers, whose result lies in `range`.
    fn combined(&mut self, op: Op, a: Integer, b: Integer, range: Option<(i64, i64)>) -> Integer {
        let near = b.as_constant().and_then(|constant| i32::try_from(constant).ok());
        let inst = match (self.number(a), near.filter(|_| !matches!(op, Op::Mul | Op::Div))) {
            (a, Some(constant)) => Inst::With(op, a, constant),
            (a, None) => Inst::Combine(op, a, self.number(b)),
        };
        Integer { range, ..Integer::number(self.push(inst)) }
    }

    fn bitwise(&mut self, op: Op, a: Integer, b: Integer) -> Option<Integer> {
        (a.stride == 0 && b.stride == 0).then_some(())?;
        let most = |x: Integer| x.range.filter(|range| range.0 >= 0).map(|range| range.1);
        if let Op::Shl | Op::Shr = op {
            let count = b.as_constant().filter(|count| (0..64).contains(count))?;
            let range = most(a).filter(|_| op == Op::Shr).map(|most| (0, most >> count));
            return Some(self.combined(op, a, b, range));
        }
        let mask = [a, b].into_iter().filter_map(most).min().filter(|_| op == Op::And);
        let (a, b) = if a.base.is_none() { (b, a) } else { (a, b) };
        Some(self.combined(op, a, b, mask.map(|most| (0, most))))
    }

    fn quotient(&mut self, a: Integer, b: Integer) -> Option<Integer> {
        (a.stride == 0 && b.stride == 0).then_some(())?;
        let Some(((low @ 0.., high @ ..0x8000_0000), divisor @ 1..0x8000_0000)) =
            a.range.zip(b.as_constant())
        else {
            return Some(self.combined(Op::Div, a, b, None));
        };
        // The reciprocal, rounded up to this many bits, is exact for every dividend below 2³¹.
        let bits = 31 + i64::from((divisor as u64).next_power_of_two().ilog2());
        let scaled = self.combined(Op::Mul, a, Integer::constant((1 << bits) / divisor + 1), None);
        Some(self.combined(
            Op::Shr,
            scaled,
            Integer::constant(bits),
            Some((low / divisor, high / divisor)),
        ))
    }

    /// A comparison that the ranges decide, or of integers that are the same in all lanes.
    fn comparison(&mut self, op: Op, [a, b]: [u32; 2]) -> Option<Lowered> {
        let (compared, holds) =
            (if op == Op::Le { [b, a] } else { [a, b] }, matches!(op, Op::Lt | Op::Eq));
        let [low, high] = compared.map(|k| self.integers[k as usize]);
        let relation = if matches!(op, Op::Eq | Op::Ne) { Relation::Equal } else { Relation::Less };
        if let Some(is_below) = low.is_below(high).filter(|_| relation == Relation::Less) {
            return Some(Lowered::Lanes(
                self.constant(u64::from(is_below == holds).wrapping_neg()),
            ));
        }
        (low.stride == 0 && high.stride == 0).then(|| {
            let [a, b] = [a, b].map(|k| self.spread(self.integers[k as usize]));
            Lowered::Compared(self.binary(op, Element::I64, a, b), compared, relation, holds)
        })
    }

    fn pick(&mut self, relation: Relation, all @ [_, _, yes, no]: [Integer; 4]) -> Integer {
        let numbers = all.map(|integer| self.number(integer));
        let range = (yes.bounds().0.min(no.bounds().0), yes.bounds().1.max(no.bounds().1));
        Integer {
            range: Some(range),
            ..Integer::number(self.push(Inst::Choose(relation, numbers)))
        }
    }

    /// `yes` if `low` is less than `high`, and otherwise `no`. Each is the same in all lanes.
    pub(super) fn choose(&mut self, all @ [low, high, yes, no]: [Integer; 4]) -> Integer {
        match low.is_below(high) {
            Some(true) => yes,
            Some(false) => no,
            None => self.pick(Relation::Less, all),
        }
    }

    pub(super) fn smaller(&mut self, a: Integer, b: Integer) -> Integer {
        if a.bounds().1 <= b.bounds().0 {
            return a;
        }
        let range = (a.bounds().0.min(b.bounds().0), a.bounds().1.min(b.bounds().1));
        Integer { range: Some(range), ..self.choose([a, b, a, b]) }
    }

    pub(super) fn larger(&mut self, a: Integer, b: Integer) -> Integer {
        if a.bounds().1 <= b.bounds().0 {
            return b;
        }
        let range = (a.bounds().0.max(b.bounds().0), a.bounds().1.max(b.bounds().1));
        Integer { range: Some(range), ..self.choose([a, b, b, a]) }
    }

    /// An index, after a failure unless it is in an array of this length. That takes one comparison
    /// where the index is the same in all lanes, and no lane has to be named.
    pub(super) fn within(&mut self, index: &Lowered, len: Integer) -> Option<Integer> {
        self.inner_width?;
        let index = self.form(index).filter(|index| index.stride == 0)?;
        let (number, limit) = (self.number(index), self.number(len));
        self.push(Inst::Within(number, limit, self.site));
        Some(Integer { range: Some((0, len.bounds().1.max(1) - 1)), ..index })
    }

    pub(super) fn sum(&mut self, a: Integer, b: Integer) -> Integer {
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
