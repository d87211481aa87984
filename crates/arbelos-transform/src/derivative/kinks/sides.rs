//! Corners whose side a condition or a sign has chosen, as in `where(x >= 0, g(abs(x)), ...)`.
//!
//! At zero `abs` has the mean of its two slopes. That is right only if what follows treats both
//! sides alike, which a select on the same level does not, and nor does a product with its sign.

use arbelos_ir::{Element, Id, Node, Op, Val};
use rustc_hash::FxHashMap;

/// A value is searched for corners through this many nodes.
const MAX_NODES: usize = 128;

/// What is zero at a corner: a value, or the difference of two.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Level(Id, Option<Id>);

type Nodes<'n> = &'n dyn Fn(Id) -> Node;

impl Level {
    /// That of which `a - b` is a constant multiple, and whether the constant is positive.
    fn between(node: Nodes, mut a: Id, mut b: Option<Id>) -> (Level, bool) {
        let mut rises = true;
        let factor = |id: Id| node(id).number().filter(|x| x.is_finite() && *x != 0.0);
        loop {
            let sign;
            (a, b, sign) = match (node(a), b) {
                (_, Some(b)) if node(b).number() == Some(0.0) => (a, None, 1.0),
                (own, Some(b)) if own.number() == Some(0.0) => (b, None, -1.0),
                (_, Some(b)) => return (Level(a.min(b), Some(a.max(b))), rises == (a < b)),
                (Node::Op(Op::Sub, [a, b, _]), _) => (a, Some(b), 1.0),
                (Node::Op(Op::Neg, [a, ..]), _) => (a, None, -1.0),
                (Node::Op(op @ (Op::Mul | Op::Div), [x, y, _]), _) => match [x, y].map(factor) {
                    [_, Some(by)] => (x, None, by),
                    [Some(by), _] if op == Op::Mul => (y, None, by),
                    _ => return (Level(a, None), rises),
                },
                _ => return (Level(a, None), rises),
            };
            rises ^= sign < 0.0;
        }
    }

    /// That of a corner, and whether its first side is the one above zero.
    pub fn of_corner(node: Nodes, id: Id) -> Option<(Level, bool)> {
        match node(id) {
            Node::Op(Op::Abs, [x, ..]) => Some(Level::between(node, x, None)),
            Node::Op(Op::Larger, [_, a, b]) => Some(Level::between(node, a, Some(b))),
            Node::Op(Op::Smaller, [_, a, b]) => Some(Level::between(node, b, Some(a))),
            _ => None,
        }
    }

    /// That by which the select `id` chooses, and whether its condition holds above zero.
    pub fn of_choice(node: Nodes, id: Id) -> Option<(Level, bool)> {
        let Node::Op(Op::Select, [condition, ..]) = node(id) else { return None };
        let Node::Op(Op::Lt | Op::Le, [a, b, _]) = node(condition) else { return None };
        Some(Level::between(node, b, Some(a)))
    }
}

/// Copies values with some of the nodes that they are computed from replaced.
struct Substitution<R> {
    /// No node before this one is replaced.
    first: Id,
    replace: R,
    done: FxHashMap<Id, Id>,
}

impl<'b, R: Fn(Val<'b>) -> Option<Val<'b>>> Substitution<R> {
    fn new(Level(a, b): Level, node: Nodes, replace: R) -> Self {
        let last = b.filter(|&b| node(b).number().is_none());
        Substitution { first: last.unwrap_or(a), replace, done: FxHashMap::default() }
    }

    fn of(&mut self, value: Val<'b>) -> Val<'b> {
        let (b, id) = (value.builder, value.id);
        if let Some(&known) = self.done.get(&id) {
            return b.val(known);
        } else if id < self.first || self.done.len() > MAX_NODES {
            return value;
        }
        self.done.insert(id, id);
        let mut new = value;
        if let Node::Op(op, old) = b.node(id) {
            let old = &old[..op.arity()];
            let x: Vec<Id> = old.iter().map(|&id| self.of(b.val(id)).id).collect();
            new = if x == old { value } else { b.val(b.op(op, &x)) };
        }
        let new = (self.replace)(new).unwrap_or(new);
        self.done.insert(id, new.id);
        new
    }
}

/// `values` with each corner of `level` on its upper side where `is_above`, and else on its lower.
fn on_side<'b, const N: usize>(
    values: [Val<'b>; N],
    level: Level,
    is_above: Val<'b>,
) -> [Val<'b>; N] {
    let b = is_above.builder;
    let node = |id: Id| b.node(id);
    let mut substitution = Substitution::new(level, &node, |corner: Val<'b>| {
        let (_, rises) = Level::of_corner(&node, corner.id).filter(|own| own.0 == level)?;
        let [first, second] = match node(corner.id) {
            // Neither gives a negative zero.
            Node::Op(Op::Abs, [x, ..]) => [b.val(x) + 0.0, 0.0 - b.val(x)],
            Node::Op(_, [_, first, second]) => [b.val(first), b.val(second)],
            _ => return None,
        };
        Some(if rises { is_above.select(first, second) } else { is_above.select(second, first) })
    });
    values.map(|value| substitution.of(value))
}

/// A select with the corners of its own level on the side that it takes, if it has any.
pub(super) fn select(value: Val<'_>) -> Option<Val<'_>> {
    let b = value.builder;
    let (level, rises) = Level::of_choice(&|id| b.node(id), value.id)?;
    let Node::Op(Op::Select, x) = b.node(value.id) else { return None };
    let [condition, yes, no] = x.map(|id| b.val(id));
    let [first, second] = on_side([yes, no], level, if rises { condition } else { !condition });
    (first.id != yes.id || second.id != no.id).then(|| condition.select(first, second))
}

/// `other` with the corners of the level of a select on the side that it takes, if it has any. A
/// product with a select is a select of products.
pub(super) fn beside<'b>(select: Val<'b>, other: Val<'b>) -> Option<Val<'b>> {
    let b = select.builder;
    let Node::Op(Op::Select, [condition, ..]) = b.node(select.id) else { return None };
    let ((level, rises), condition) =
        (Level::of_choice(&|id| b.node(id), select.id)?, b.val(condition));
    let [sided] = on_side([other], level, if rises { condition } else { !condition });
    (sided.id != other.id).then_some(sided)
}

/// `size` where `x` is positive and where it is negative, each continued through zero.
fn both_sides<'b>(size: Val<'b>, x: Val<'b>) -> (Level, bool, [Val<'b>; 2]) {
    let b = x.builder;
    let (level, rises) = Level::between(&|id| b.node(id), x.id, None);
    let side = |is_above: bool| b.val(b.constant(Element::Bool, is_above.into()));
    let sides = [rises, !rises].map(|is_above| on_side([size], level, side(is_above))[0]);
    (level, rises, sides)
}

/// `value`, with the derivatives of `mean` where `x` and `size` are both zero.
fn through_zero<'b>(value: Val<'b>, [x, size]: [Val<'b>; 2], mean: Val<'b>) -> Val<'b> {
    (x.eq(0.0) & size.eq(0.0)).select(value.detach() - (mean.detach() - mean), value)
}

/// `value`, which is `sign(x) * size`, with its slope at zero, if `size` has a corner there.
pub(super) fn signed<'b>(value: Val<'b>, x: Val<'b>, size: Val<'b>) -> Option<Val<'b>> {
    let (.., [above, below]) = both_sides(size, x);
    (above.id != below.id).then(|| through_zero(value, [x, size], 0.5 * (above - below)))
}

/// A `copysign` with its slope at zero, if its magnitude is computed from the level of its sign.
pub(super) fn copied_sign<'b>(value: Val<'b>) -> Option<Val<'b>> {
    let b = value.builder;
    let Node::Op(Op::CopySign, [size, x, _]) = b.node(value.id) else { return None };
    let [size, x] = [size, x].map(|id| b.val(id));
    let (level, rises, [above, below]) = both_sides(size, x);
    // The magnitude has a corner of its own, whose side is the sign of `size` a little way off.
    let near = |side: Val<'b>, is_above: bool| {
        let (moved, from) = match level {
            Level(a, Some(other)) if b.node(a).number().is_some() => (other, Some(a)),
            Level(a, other) => (a, other),
        };
        let from = from.map_or(x.like(0.0), |id| b.val(id));
        let step = if x.element() == Element::F32 { x.like(1e-3) } else { x.threshold(1e-7, 1e-3) };
        let step = step * from.abs().max(1.0);
        let at = if is_above == (moved == level.0) { from + step } else { from - step };
        let replace = |own: Val<'b>| (own.id == moved).then_some(at);
        let mut substitution = Substitution { first: moved, replace, done: FxHashMap::default() };
        let found = substitution.of(side);
        (found.id != side.id).then(|| found.detach().sign())
    };
    let mean = 0.5 * (near(above, rises)? * above - near(below, !rises)? * below);
    Some(through_zero(value, [x, size], mean))
}

/// A `clip` whose bounds may be equal. Its value then has no part in it, even at a tie.
pub(super) fn clip(value: Val<'_>) -> Option<Val<'_>> {
    let b = value.builder;
    let Node::Op(outer @ (Op::Larger | Op::Smaller), [_, inner, high]) = b.node(value.id) else {
        return None;
    };
    let Node::Op(op @ (Op::Larger | Op::Smaller), [_, _, low]) = b.node(inner) else { return None };
    let [low, high] = [low, high].map(|id| b.val(id));
    let is_shut = low.eq(high);
    let is_open = op == outer || matches!(b.node(is_shut.id), Node::Const(_, 0));
    let bounds = || value.with(b.op(outer, &[value.id, low.id, high.id]));
    (!is_open).then(|| is_shut.select(bounds(), value))
}
