//! The lowest and highest values that traced integers can take, which spare checks, clamps and wraps.

use std::cell::RefCell;

use arbelos_ir::{Builder, Element, Id, Node, Op, Result, Type, Val};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::recorder::{Context, record};
use crate::{TracedArray, Ufunc};

/// The lowest value and the highest.
type Range = (i64, i64);

const ANY: Range = (i64::MIN, i64::MAX);
/// An expression is followed to this depth.
const MAX_DEPTH: u32 = 16;

/// The range of an operation on integers of any size.
fn unbounded(op: Op, a: Range, b: Range) -> Option<(i128, i128)> {
    let apply: fn(i128, i128) -> i128 = match op {
        Op::Add => |a, b| a + b,
        Op::Sub => |a, b| a - b,
        Op::Mul => |a, b| a * b,
        Op::Shl if b.0 >= 0 && b.1 < 63 => |a, b| a << b,
        _ => return None,
    };
    let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)];
    let corners = corners.map(|(a, b)| apply(a.into(), b.into()));
    Some((corners.into_iter().min()?, corners.into_iter().max()?))
}

/// The same, unless the operation may overflow.
fn exact(op: Op, a: Range, b: Range) -> Option<Range> {
    let (low, high) = unbounded(op, a, b)?;
    Some((low.try_into().ok()?, high.try_into().ok()?))
}

fn common(a: Range, b: Range) -> Range {
    (a.0.max(b.0), a.1.min(b.1))
}

/// The ranges of the integers of one builder, as they were promised or have been worked out.
#[derive(Default)]
pub(crate) struct Ranges(RefCell<FxHashMap<Id, Range>>);

impl Ranges {
    fn of(&self, b: &Builder, id: Id, depth: u32) -> Range {
        if let Some(value) = b.count(id) {
            return (value, value);
        }
        if let Some(&known) = self.0.borrow().get(&id) {
            return known;
        }
        if depth == MAX_DEPTH || b.ty(id) != Type::INDEX {
            return ANY;
        }
        let of = |id| self.of(b, id, depth + 1);
        let range = match b.node(id) {
            Node::Check(_, [value, _]) => of(value),
            Node::Op(op @ (Op::Add | Op::Sub | Op::Mul | Op::Shl), [x, y, _]) => {
                exact(op, of(x), of(y)).unwrap_or(ANY)
            }
            Node::Op(Op::Neg, [x, ..]) => exact(Op::Sub, (0, 0), of(x)).unwrap_or(ANY),
            Node::Op(Op::And, [x, y, _]) => {
                let masks = [of(x), of(y)].into_iter().filter(|mask| mask.0 >= 0);
                masks.fold(ANY, |range, mask| common(range, (0, mask.1)))
            }
            Node::Op(Op::Or | Op::Xor, [x, y, _]) if of(x).0 >= 0 && of(y).0 >= 0 => {
                (0, i64::MAX >> ((of(x).1 | of(y).1).leading_zeros() - 1))
            }
            Node::Op(Op::Shr, [x, y, _]) if of(x).0 >= 0 => (0, of(x).1 >> of(y).0.clamp(0, 63)),
            Node::Op(Op::Select, [_, yes, no]) => {
                let (yes, no) = (of(yes), of(no));
                (yes.0.min(no.0), yes.1.max(no.1))
            }
            _ => return ANY,
        };
        self.0.borrow_mut().insert(id, range);
        range
    }

    fn promise(&self, b: &Builder, id: Id, range: Range) {
        let (low, high) = common(self.of(b, id, 0), range);
        // The body of a loop that never runs has an empty range, for which any will do.
        self.0.borrow_mut().insert(id, (low, high.max(low)));
    }

    /// What an operation equals, if the ranges of its operands make it needless.
    fn decided(&self, b: &Builder, op: Op, [x, y]: [Id; 2]) -> Option<Id> {
        (b.ty(x) == Type::INDEX).then_some(())?;
        let (left, right) = (self.of(b, x, 0), self.of(b, y, 0));
        let is_apart = left.1 < right.0 || right.1 < left.0;
        let is_kept = |value: Range, mask: Range| {
            let is_low_bits = mask.0 == mask.1 && mask.0 & mask.0.wrapping_add(1) == 0;
            is_low_bits && value.0 >= 0 && value.1 <= mask.0
        };
        let holds = match op {
            Op::Lt if left.1 < right.0 || left.0 >= right.1 => left.1 < right.0,
            Op::Le if left.1 <= right.0 || left.0 > right.1 => left.1 <= right.0,
            Op::Eq | Op::Ne if is_apart => op == Op::Ne,
            Op::And if is_kept(left, right) && b.count(y).is_some() => return Some(x),
            Op::And if is_kept(right, left) && b.count(x).is_some() => return Some(y),
            // This is left of a signed wrap that has lost its mask.
            Op::Add => {
                let undone = |sum: Id, term: Id| match b.node(sum) {
                    Node::Op(Op::Sub, [value, taken, _]) if taken == term => Some(value),
                    _ => None,
                };
                return undone(x, y).or_else(|| undone(y, x));
            }
            _ => return None,
        };
        Some(b.constant(Element::Bool, holds.into()))
    }

    /// A node without the operations that are needless, down to those that are `done`.
    fn narrowed(&self, b: &Builder, id: Id, depth: u32, done: &mut FxHashMap<Id, Id>) -> Id {
        if let Some(&known) = done.get(&id) {
            return known;
        }
        let mut inner = |id| self.narrowed(b, id, depth + 1, done);
        let new = match b.node(id) {
            _ if depth == MAX_DEPTH => id,
            Node::Check(fault, old) => match old.map(inner) {
                [value, holds] if [value, holds] != old => b.check(fault, value, holds),
                _ => id,
            },
            Node::Op(op, old) => {
                let old = &old[..op.arity()];
                let new: SmallVec<[Id; 3]> = old.iter().map(|&id| inner(id)).collect();
                let decided = new[..].try_into().ok().and_then(|pair| self.decided(b, op, pair));
                decided.unwrap_or_else(|| if new[..] == *old { id } else { b.op(op, &new) })
            }
            _ => id,
        };
        done.insert(id, new);
        new
    }

    /// `formula` of one element of each of `arrays`, less what the ranges of those make needless.
    pub fn apply<'b>(
        &self,
        arrays: &[&TracedArray],
        elements: &[Val<'b>],
        formula: impl FnOnce(&[Val<'b>]) -> Val<'b>,
    ) -> Val<'b> {
        let result = formula(elements);
        let b = result.builder;
        let is_integers = arrays.iter().all(|array| !array.dtype.is_float());
        if !is_integers || matches!(b.node(result.id), Node::Const(..)) {
            return result;
        }
        for (array, element) in arrays.iter().zip(elements) {
            array.dtype.range().into_iter().for_each(|own| self.promise(b, element.id, own));
        }
        let mut done = elements.iter().map(|element| (element.id, element.id)).collect();
        result.with(self.narrowed(b, result.id, 0, &mut done))
    }
}

impl Context<'_> {
    /// Gives a parameter the range of the value of an outer trace that it stands for.
    pub fn inherit_range(&self, param: Id, outer: &Context, id: Id) {
        if self.ty(param) == Type::INDEX {
            self.recorder.ranges.promise(self, param, outer.recorder.ranges.of(outer, id, 0));
        }
    }
}

impl TracedArray {
    /// A lowest and a highest value for the elements of an array of integers.
    pub fn range(&self) -> Result<(i64, i64)> {
        match self.dtype.range() {
            Some(own) if self.size() == 1 => {
                record(|cx| Ok(common(own, cx.recorder.ranges.of(cx, cx.scalars(self)?[0], 0))))
            }
            own => Ok(own.unwrap_or(ANY)),
        }
    }

    /// Promises that an integer lies in this range whenever the current trace runs.
    pub fn promise_range(&self, low: i64, high: i64) -> Result<()> {
        record(|cx| {
            cx.recorder.ranges.promise(cx, cx.scalars(self)?[0], (low, high));
            Ok(())
        })
    }
}

impl Ufunc {
    /// The range of this function of these integers, if they were of any size as Python's are.
    pub(crate) fn unbounded_range(self, operands: &[TracedArray]) -> Result<Option<(i128, i128)>> {
        let op = match self {
            Ufunc::Add => Op::Add,
            Ufunc::Subtract => Op::Sub,
            Ufunc::Multiply => Op::Mul,
            Ufunc::LeftShift => Op::Shl,
            _ => return Ok(None),
        };
        Ok(unbounded(op, operands[0].range()?, operands[1].range()?))
    }
}
