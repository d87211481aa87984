//! Bounds on an index that is only known at run time, such as the result of a search in a table.

use std::ops::Range;

use arbelos_ir::{Element, Function, Id, Node, Op};

/// If a node chooses between two integers by comparing them, whether it takes the greater.
pub(super) fn extreme(f: &Function, id: Id) -> Option<bool> {
    let Node::Op(Op::Select, [holds, yes, no]) = f.node(id) else { return None };
    let Node::Op(Op::Lt | Op::Le, [low, high, _]) = f.node(holds) else { return None };
    let is_choice = [yes, no] == [low, high] || [yes, no] == [high, low];
    (is_choice && f.ty(id).element == Element::I64).then_some(yes == high)
}

/// The lowest and the highest that an integer or a boolean may be.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Interval(i32, i32);

impl Interval {
    fn new(low: i64, high: i64) -> Option<Interval> {
        Some(Interval(low.try_into().ok()?, high.try_into().ok()?))
    }

    pub fn point(value: i64) -> Option<Interval> {
        Interval::new(value, value)
    }

    /// The bits of its one value, if it has no other.
    pub fn only(self) -> Option<u64> {
        (self.0 == self.1).then_some(i64::from(self.0) as u64)
    }

    /// Its part of an array of `len` elements.
    pub fn positions(self, len: usize) -> Range<usize> {
        let clamp = |position: i64| (position.max(0) as usize).min(len);
        clamp(self.0.into())..clamp(i64::from(self.1) + 1)
    }

    /// That of the greater, or else the lesser, of two integers.
    pub fn extreme(self, other: Interval, is_greater: bool) -> Interval {
        let pick = if is_greater { i32::max } else { i32::min };
        Interval(pick(self.0, other.0), pick(self.1, other.1))
    }

    /// The interval of an operation on integers.
    pub fn of(op: Op, operands: [Option<Interval>; 3]) -> Option<Interval> {
        let first = usize::from(op == Op::Select);
        let ends = |k: usize| operands[first + k].map(|x| [x.0, x.1].map(i64::from));
        let ([a, b], [c, d]) = (ends(0)?, ends(1)?);
        match op {
            Op::Add => Interval::new(a + c, b + d),
            Op::Sub => Interval::new(a - d, b - c),
            Op::Mul => {
                let corners = [a * c, a * d, b * c, b * d].into_iter();
                Interval::new(corners.clone().min()?, corners.max()?)
            }
            Op::Select => Interval::new(a.min(c), b.max(d)),
            Op::Lt => Interval::new((b < c).into(), (a < d).into()),
            Op::Le => Interval::new((b <= c).into(), (a <= d).into()),
            _ => None,
        }
    }
}
