//! The lowest and highest values that traced integers can take, which spare checks and clamps.

use arbelos_ir::{Id, Node, Op, Result, Type};

use crate::recorder::{Context, record};
use crate::{TracedArray, Ufunc};

/// The lowest value and the highest.
pub(crate) type Range = (i64, i64);

const ANY: Range = (i64::MIN, i64::MAX);
/// An expression is followed to this depth.
const MAX_DEPTH: u32 = 16;

/// The range of a sum, a difference or a product, unless that may overflow.
fn exact(op: Op, a: Range, b: Range) -> Option<Range> {
    let apply = match op {
        Op::Add => i64::checked_add,
        Op::Sub => i64::checked_sub,
        _ => i64::checked_mul,
    };
    let corners = [apply(a.0, b.0)?, apply(a.0, b.1)?, apply(a.1, b.0)?, apply(a.1, b.1)?];
    Some((corners.into_iter().min()?, corners.into_iter().max()?))
}

fn common(a: Range, b: Range) -> Range {
    (a.0.max(b.0), a.1.min(b.1))
}

impl Context<'_> {
    fn range(&self, id: Id, depth: u32) -> Range {
        if let Some(value) = self.count(id) {
            return (value, value);
        }
        if let Some(&known) = self.recorder.ranges.borrow().get(&id) {
            return known;
        }
        if depth == MAX_DEPTH || self.ty(id) != Type::INDEX {
            return ANY;
        }
        let of = |id| self.range(id, depth + 1);
        let range = match self.node(id) {
            Node::Check(_, [value, _]) => of(value),
            Node::Op(op @ (Op::Add | Op::Sub | Op::Mul), [a, b, _]) => {
                exact(op, of(a), of(b)).unwrap_or(ANY)
            }
            Node::Op(Op::Neg, [a, ..]) => exact(Op::Sub, (0, 0), of(a)).unwrap_or(ANY),
            Node::Op(Op::And, [a, b, _]) => {
                let masks = [of(a), of(b)].into_iter().filter(|mask| mask.0 >= 0);
                masks.fold(ANY, |range, mask| common(range, (0, mask.1)))
            }
            Node::Op(Op::Select, [_, yes, no]) => {
                let (yes, no) = (of(yes), of(no));
                (yes.0.min(no.0), yes.1.max(no.1))
            }
            _ => return ANY,
        };
        self.recorder.ranges.borrow_mut().insert(id, range);
        range
    }

    /// Gives a parameter the range of the value of an outer trace that it stands for.
    pub fn inherit_range(&self, param: Id, outer: &Context, id: Id) {
        if self.ty(param) == Type::INDEX {
            self.recorder.ranges.borrow_mut().insert(param, outer.range(id, 0));
        }
    }
}

impl TracedArray {
    /// A lowest and a highest value for the elements of an array of integers.
    pub fn range(&self) -> Result<(i64, i64)> {
        match self.dtype.range() {
            Some(own) if self.size() == 1 => {
                record(|cx| Ok(common(own, cx.range(cx.scalars(self)?[0], 0))))
            }
            own => Ok(own.unwrap_or(ANY)),
        }
    }

    /// Promises that an integer lies in this range whenever the current trace runs.
    pub fn promise_range(&self, low: i64, high: i64) -> Result<()> {
        record(|cx| {
            let id = cx.scalars(self)?[0];
            let (low, high) = common(cx.range(id, 0), (low, high));
            // The body of a loop that never runs has an empty range, for which any will do.
            cx.recorder.ranges.borrow_mut().insert(id, (low, high.max(low)));
            Ok(())
        })
    }
}

impl Ufunc {
    /// Whether this function of these integers is sure to fit in 64 bits.
    pub(crate) fn is_exact(self, operands: &[TracedArray]) -> Result<bool> {
        let op = match self {
            Ufunc::Add => Op::Add,
            Ufunc::Subtract => Op::Sub,
            Ufunc::Multiply => Op::Mul,
            _ => return Ok(false),
        };
        Ok(exact(op, operands[0].range()?, operands[1].range()?).is_some())
    }
}
