//! Rewrites of single operations. Each keeps every bit of the result, NaN payloads aside.

use crate::builder::Graph;
use crate::{Element, Id, Node, Op};

pub(crate) enum Folded {
    /// The operation equals this node.
    Existing(Id),
    /// The operation stands, on these operands.
    New([Id; 3]),
}

#[inline]
pub(crate) fn fold(graph: &mut Graph, op: Op, operands: &[Id]) -> Folded {
    let mut ids = [Id(0); 3];
    let mut plain = true;
    for (slot, &operand) in ids.iter_mut().zip(operands) {
        *slot = operand;
        let node = &graph.function.nodes[operand];
        plain &= !matches!(node, Node::Const(..) | Node::Op(Op::Neg | Op::Not | Op::ToF64, _));
    }
    let commutes = matches!(op, Op::Add | Op::Mul | Op::Eq | Op::Ne | Op::And | Op::Or | Op::Xor);
    if commutes && ids[0] > ids[1] {
        ids.swap(0, 1);
    }
    // The value of these is settled later, even where their operands are constants.
    let is_open = matches!(op, Op::ByPrecision | Op::Cusp | Op::SpreadRate);
    if (plain && matches!(op, Op::Add | Op::Sub | Op::Mul | Op::Div)) || is_open {
        return Folded::New(ids);
    }
    let last = graph.function.ty(operands[operands.len() - 1]).element;
    let bits = |id: Id| graph.function.node(id).bits();
    if operands.iter().all(|&id| bits(id).is_some()) {
        let value = op.evaluate(last, ids.map(|id| bits(id).unwrap_or(0)));
        return Folded::Existing(graph.constant(op.result(last), value));
    }
    let mut found = rewrite(graph, op, last, ids);
    if found.is_none() && commutes {
        found = rewrite(graph, op, last, [ids[1], ids[0], ids[2]]);
    }
    found.map_or(Folded::New(ids), Folded::Existing)
}

fn rewrite(graph: &mut Graph, op: Op, element: Element, [a, b, c]: [Id; 3]) -> Option<Id> {
    let (left, right) = (graph.function.node(a), graph.function.node(b));
    let is = |node: Node, number: f64| node == Node::Const(element, element.encode(number));
    let integer = element == Element::I64;
    let all_ones = Node::Const(element, if integer { u64::MAX } else { 1 });
    Some(match (op, left, right) {
        // Adding +0.0 turns -0.0 into +0.0, so -0.0 is the identity.
        (Op::Add, ..) if is(right, -0.0) => a,
        (Op::Sub | Op::Or | Op::Xor | Op::Shl | Op::Shr, ..) if is(right, 0.0) => a,
        (Op::Mul | Op::Div, ..) if is(right, 1.0) => a,
        (Op::Mul | Op::Div, ..) if is(right, -1.0) => graph.op(Op::Neg, &[a]),
        (Op::Mul, ..) if integer && is(right, 0.0) => b,
        (Op::Div, _, Node::Const(_, bits)) if !integer && has_exact_reciprocal(element, bits) => {
            let reciprocal = graph.constant(element, element.encode(1.0 / element.decode(bits)));
            graph.op(Op::Mul, &[a, reciprocal])
        }

        // A negation moves outwards until a sum takes it in.
        (Op::Neg, Node::Op(Op::Neg, [x, ..]), _) | (Op::Not, Node::Op(Op::Not, [x, ..]), _) => x,
        (Op::Abs, Node::Op(Op::Neg | Op::Abs, [x, ..]), _) => graph.op(Op::Abs, &[x]),
        (Op::Add, _, Node::Op(Op::Neg, [x, ..])) => graph.op(Op::Sub, &[a, x]),
        (Op::Sub, _, Node::Op(Op::Neg, [x, ..])) => graph.op(Op::Add, &[a, x]),
        (Op::Mul, Node::Op(Op::Neg, [x, ..]), _) => {
            let product = graph.op(Op::Mul, &[x, b]);
            graph.op(Op::Neg, &[product])
        }

        (Op::Pow, ..) if is(right, 0.0) => graph.constant(element, element.encode(1.0)),
        (Op::Pow, ..) if is(right, 1.0) => a,
        (Op::Pow, ..) if is(right, 2.0) => graph.op(Op::Mul, &[a, a]),
        (Op::Pow, ..) if is(right, -1.0) => {
            let one = graph.constant(element, element.encode(1.0));
            graph.op(Op::Div, &[one, a])
        }

        (Op::And | Op::Or, ..) if a == b => a,
        (Op::And, ..) if right == all_ones => a,
        (Op::And, ..) if is(right, 0.0) => b,
        (Op::Or, ..) if right == all_ones => b,
        (Op::Or, _, Node::Op(Op::Not, [x, ..])) if x == a && !integer => graph.constant(element, 1),

        (Op::Select, Node::Const(_, bits), _) => [c, b][bits as usize],
        (Op::Select, ..) if b == c => b,
        (Op::Select, Node::Op(Op::Not, [x, ..]), _) => graph.op(Op::Select, &[x, c, b]),
        (Op::Select, _, Node::Op(Op::Select, [x, yes, _])) if x == a => graph.op(op, &[a, yes, c]),

        (Op::ToF32, Node::Op(Op::ToF64, [x, ..]), _)
            if graph.function.ty(x).element == Element::F32 =>
        {
            x
        }
        (Op::Detach, ..) if !element.is_float() => a,
        _ => return None,
    })
}

fn has_exact_reciprocal(element: Element, bits: u64) -> bool {
    let number = element.decode(bits).abs();
    (1e-30..1e30).contains(&number) && number.to_bits() << 12 == 0
}
