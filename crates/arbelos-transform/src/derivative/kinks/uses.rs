//! What a function does with the result of a kink or of a saturating operation.

use arbelos_ir::{Function, Id, Node, Op};
use rustc_hash::{FxHashMap, FxHashSet};

use super::mark::has_cusp;

/// A root is followed through this many operations to see whether it is squared.
const ROOT_REACH: u8 = 8;

/// Marks the values that are only divided by, after any products, as the norm in `d / norm(d)` is.
/// Nothing finite comes of them where they are zero, so they need no limits.
pub(super) fn divisors(f: &Function) -> Vec<bool> {
    let mut marks = vec![true; f.node_count()];
    f.results().iter().for_each(|id| marks[id] = false);
    for id in f.ids().rev() {
        let others = match f.node(id) {
            Node::Op(Op::Div, _) => &f.operands(id)[..1],
            Node::Op(Op::Mul | Op::Neg, _) if marks[id] => &[],
            _ => f.operands(id),
        };
        others.iter().for_each(|id| marks[id] = false);
    }
    marks
}

/// Marks the values of which a logarithm or a reciprocal is taken, after any scaling.
pub(super) fn magnified(f: &Function) -> Vec<bool> {
    let mut marks = vec![false; f.node_count()];
    for id in f.ids().rev() {
        let (Node::Op(op, x), is_marked) = (f.node(id), marks[id]) else { continue };
        let passed = match op {
            Op::Log | Op::Log2 | Op::Log10 => &x[..1],
            Op::Div => &x[usize::from(!is_marked)..2],
            Op::Mul | Op::Neg | Op::Abs | Op::Sqrt | Op::ToF32 | Op::ToF64 if is_marked => {
                &x[..op.arity()]
            }
            Op::Pow if is_marked => &x[..1],
            _ => &[],
        };
        passed.iter().for_each(|id| marks[id] = true);
    }
    marks
}

/// The operations with an infinite slope whose results soon meet themselves in a product, or go
/// into an even function. A first derivative may be finite at those alone.
pub(super) fn squared_roots(f: &Function) -> FxHashSet<Id> {
    let (mut squared, mut roots) = (FxHashSet::default(), FxHashMap::<Id, (Id, u8)>::default());
    for id in f.ids() {
        let Node::Op(op, x) = f.node(id) else { continue };
        if has_cusp(op) {
            roots.insert(id, (id, ROOT_REACH));
            continue;
        }
        let of = |k: usize| roots.get(&x[k]).copied();
        let Some((root, reach)) = (0..op.arity()).filter_map(of).max_by_key(|root| root.1) else {
            continue;
        };
        let is_squared = match op {
            Op::Mul | Op::Fma => {
                [of(0), of(1)].iter().all(|own| own.is_some_and(|own| own.0 == root))
            }
            _ => matches!(op, Op::Cos | Op::Cosh | Op::Pow),
        };
        squared.extend(is_squared.then_some(root));
        roots.extend((reach > 0 && f.ty(id).element.is_float()).then(|| (id, (root, reach - 1))));
    }
    squared
}
