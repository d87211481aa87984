//! Corners that are written with a sign, such as `sign(x) * x`. As `abs(x)` they have their limits.

use std::sync::Arc;

use arbelos_ir::{Function, Id, Node, Op, Step, StepKind, Val};
use rustc_hash::FxHashSet;

use super::sides::{self, Level};
use crate::rewrite::{self, Done, has_same_steps};

/// A factor of a product is searched to this depth.
const MAX_DEPTH: u8 = 4;

/// `f` with each product of `sign(x)` and an odd function of `x` as that function of `abs(x)`, and
/// with the corners whose [`sides`] are chosen on those.
pub(crate) fn as_corners(f: &Arc<Function>) -> Arc<Function> {
    rewrite::each_once(f, &mut Done::default(), &|f, inner| {
        let own = |(step, _): (&Step, _)| match step.kind {
            StepKind::External(_) => step.clone(),
            _ => inner(step),
        };
        let steps: Vec<Step> = f.steps().map(own).collect();
        let mut is_changed = !has_same_steps(f, &steps);
        let node = |id: Id| f.node(id);
        let corners: FxHashSet<Level> =
            f.ids().filter_map(|id| Some(Level::of_corner(&node, id)?.0)).collect();
        let is_sided = |id: Id| match node(id) {
            Node::Op(Op::Select, _) if !corners.is_empty() && f.ty(id).element.is_float() => {
                Level::of_choice(&node, id).is_some_and(|own| corners.contains(&own.0))
            }
            Node::Op(Op::Larger, [_, inner, _]) => matches!(node(inner), Node::Op(Op::Smaller, _)),
            Node::Op(Op::Smaller, [_, inner, _]) => matches!(node(inner), Node::Op(Op::Larger, _)),
            own => matches!(own, Node::Op(Op::CopySign, _)),
        };
        if !is_changed && f.ids().all(|id| level(&node, id).is_none() && !is_sided(id)) {
            return f.clone();
        }
        let new = rewrite::nodes(f, |copier, id| {
            match f.node(id) {
                Node::Step(index) => copier.copy_as(id, &steps[index as usize]),
                _ => copier.copy(id),
            }
            let Node::Op(op, x) = f.node(id) else { return };
            let value = copier.at(id);
            let beside = |select: Id, other| {
                let is_choice = is_sided(select) && level(&node, select).is_none();
                is_choice.then(|| sides::beside(copier.at(select), other)).flatten()
            };
            let found = match op {
                Op::Mul => {
                    let [first, second] = [x[0], x[1]].map(|id| copier.at(id));
                    (product(first, second).or_else(|| product(second, first)))
                        .or_else(|| sided(value, first, second))
                        .or_else(|| sided(value, second, first))
                        .or_else(|| Some(first * beside(x[0], second)?))
                        .or_else(|| Some(beside(x[1], first)? * second))
                }
                Op::Div => beside(x[0], copier.at(x[1])).map(|by| copier.at(x[0]) / by),
                _ if !is_sided(id) => None,
                Op::Select => sides::select(value),
                Op::CopySign => sides::copied_sign(value),
                _ => sides::clip(value),
            };
            if let Some(found) = found {
                (copier.values[id], is_changed) = (found.id, true);
            }
        });
        if is_changed { new } else { f.clone() }
    })
}

/// The float of which node `id` is the sign.
fn level(node: &impl Fn(Id) -> Node, id: Id) -> Option<Id> {
    let is = |id: Id, number: f64| matches!(node(id), Node::Const(element, bits) if element.is_float() && element.decode(bits) == number);
    let Node::Op(Op::Select, [is_above, one, rest]) = node(id) else { return None };
    let Node::Op(Op::Lt, [low, x, _]) = node(is_above) else { return None };
    let Node::Op(Op::Select, [is_below, minus_one, rest]) = node(rest) else { return None };
    let Node::Op(Op::Lt, [same, high, _]) = node(is_below) else { return None };
    let is_flat =
        is(rest, 0.0) || matches!(node(rest), Node::Op(Op::Select, [_, zero, _]) if is(zero, 0.0));
    (same == x && is(low, 0.0) && is(high, 0.0) && is(one, 1.0) && is(minus_one, -1.0) && is_flat)
        .then_some(x)
}

fn product<'b>(signed: Val<'b>, odd: Val<'b>) -> Option<Val<'b>> {
    let (x, rest) = split(signed, MAX_DEPTH)?;
    Some(rest * times_sign(odd, x, MAX_DEPTH)?)
}

/// The product `value` of these two, if the second has a corner where the sign in the first changes.
fn sided<'b>(value: Val<'b>, signed: Val<'b>, size: Val<'b>) -> Option<Val<'b>> {
    let (x, rest) = split(signed, MAX_DEPTH)?;
    sides::signed(value, x, rest * size)
}

/// `x` and `rest`, if `value` is `sign(x) * rest`.
fn split(value: Val<'_>, depth: u8) -> Option<(Val<'_>, Val<'_>)> {
    let b = value.builder;
    if let Some(x) = level(&|id| b.node(id), value.id) {
        return Some((b.val(x), value.like(1.0)));
    }
    let (depth, Node::Op(op, x)) = (depth.checked_sub(1)?, b.node(value.id)) else { return None };
    let within = |k: usize| split(b.val(x[k]), depth);
    let times = |k: usize| within(k).map(|(level, rest)| (level, rest * b.val(x[1 - k])));
    match op {
        Op::Neg => within(0).map(|(level, rest)| (level, -rest)),
        Op::Div => within(0).map(|(level, rest)| (level, rest / b.val(x[1]))),
        Op::Mul => times(0).or_else(|| times(1)),
        _ => None,
    }
}

/// `value * sign(level)` with no sign in it, if `value` vanishes with `level` in a way that allows it.
fn times_sign<'b>(value: Val<'b>, level: Val<'b>, depth: u8) -> Option<Val<'b>> {
    if value.id == level.id {
        return Some(level.abs());
    }
    let b = value.builder;
    let (depth, Node::Op(op, x)) = (depth.checked_sub(1)?, b.node(value.id)) else { return None };
    let within = |k: usize| times_sign(b.val(x[k]), level, depth);
    let times = |k: usize| Some(within(k)? * b.val(x[1 - k]));
    match op {
        Op::Abs if x[0] == level.id => Some(level),
        Op::Mul => times(0).or_else(|| times(1)),
        Op::Div => Some(within(0)? / b.val(x[1])),
        Op::Add | Op::Sub => Some(within(0)?.apply2(op, within(1)?)),
        Op::Neg | Op::Sin | Op::Tan | Op::Asin | Op::Atan | Op::Erf => Some(within(0)?.apply(op)),
        Op::Sinh | Op::Tanh | Op::Asinh | Op::Atanh => Some(within(0)?.apply(op)),
        _ => None,
    }
}
