//! What is left of the terms of a product that have a constant zero factor.
//!
//! Such a term is zero, unless its other factor is not finite. So the terms that a sum omits are
//! together one *residue*: zero times each of those factors in turn, which is zero or NaN. That costs
//! one operation for a term and not two, sums with like terms share it, and it has no derivative.

use arbelos_ir::{Builder, Element, Id, Node, Op, Val};

fn is_constant_zero(b: &Builder, id: Id) -> bool {
    b.node(id).number() == Some(0.0)
}

/// Whether a factor is a constant zero, or a sum that [`alone`] made.
pub(crate) fn is_zero(b: &Builder, id: Id) -> bool {
    let operand_of = |wanted: Op, id: Id| match b.node(id) {
        Node::Op(op, [operand, ..]) if op == wanted => Some(operand),
        _ => None,
    };
    match operand_of(Op::Detach, id).and_then(|id| operand_of(Op::Abs, id)).map(|id| b.node(id)) {
        Some(Node::Op(Op::Mul, [x, y, _])) => is_constant_zero(b, x) || is_constant_zero(b, y),
        _ => is_constant_zero(b, id),
    }
}

/// A sum whose terms are all omitted, in the form that later products know for a zero.
pub(crate) fn alone(residue: Val) -> Val {
    (residue * 0.0).abs().detach()
}

/// The residue of one sum, if it needs one. `columns` has each factor of each term.
pub(crate) fn residue<'b>(b: &'b Builder, element: Element, columns: &[&[Id]]) -> Option<Val<'b>> {
    let count = columns[0].len();
    let is_omitted = |k: &usize| columns.iter().any(|column| is_zero(b, column[*k]));
    let is_finite = |id: Id| b.node(id).number().is_some_and(f64::is_finite);
    let times = |product: Option<Val<'b>>, k: usize| {
        let factors = columns.iter().map(|column| column[k]).filter(|&id| !is_finite(id));
        factors.fold(product, |product, id| {
            Some(product.unwrap_or_else(|| b.val(b.number(element, 0.0))) * b.val(id).cast(element))
        })
    };
    // The rows of a banded matrix omit runs from each end, so each run starts at its end.
    let tail = (0..count).rfind(|k| !is_omitted(k)).map_or(0, |last| last + 1);
    let before = (0..tail).filter(is_omitted).fold(None, times);
    let after = (tail..count).rev().fold(None, times);
    before.into_iter().chain(after).reduce(|before, after| before * after)
}
