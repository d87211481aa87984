//! Jumps that no comparison shows, such as that of `arctan(1 / d)` at its pole.
//!
//! An *edge* is a switch that holds nothing. The error control takes the run up to the jump, and
//! the crossing of its level gives derivatives their jump term.

use arbelos_ir::{Id, Node, Op};

use super::formula::{Formula, MAX_DEPTH};
use super::layers::logistic;
use super::piece::Level;
use super::summary::is_exact_test;

/// The levels at which node `id` may jump.
pub(super) fn edges(formula: Formula, id: Id) -> Vec<Level> {
    let mut found = Vec::new();
    match formula.f.node(id) {
        Node::Op(Op::Atan | Op::Tanh | Op::Erf | Op::Erfc, [x, ..]) => {
            poles(formula, x, MAX_DEPTH, &mut found);
        }
        Node::Op(Op::Div, [_, divisor, _]) => {
            found.extend(formula.length_of(divisor).map(|v| Level::Sign(v, None)));
            if let Some([u, _]) = logistic(formula, divisor) {
                poles(formula, u, MAX_DEPTH, &mut found);
            }
        }
        Node::Op(Op::Select, [condition, ..]) => {
            if let Some(tested) = tested_for_nan(formula, condition) {
                domains(formula, tested, MAX_DEPTH, &mut found);
            }
        }
        _ => {}
    }
    found
}

/// Adds the levels at which a value goes from one infinity to the other.
fn poles(formula: Formula, id: Id, depth: u8, found: &mut Vec<Level>) {
    let Some((op, x)) = formula.operation(id).filter(|_| depth > 0) else { return };
    let mut pole = |divisor: Id| {
        found
            .extend((!formula.keeps_sign(divisor, MAX_DEPTH)).then_some(Level::Sign(divisor, None)))
    };
    let passed = match op {
        Op::Div => {
            pole(x[1]);
            &x[..1]
        }
        Op::Pow if formula.number(x[1]).is_some_and(|power| power < 0.0) => return pole(x[0]),
        Op::Tan => return found.push(Level::Domain(op, x[0])),
        Op::Add | Op::Sub | Op::Mul | Op::Neg | Op::ToF32 | Op::ToF64 => &x[..op.arity()],
        _ => &[],
    };
    passed.iter().for_each(|&id| poles(formula, id, depth - 1, found));
}

/// The value of which a condition is `isnan` or `isfinite`, or the opposite.
fn tested_for_nan(formula: Formula, condition: Id) -> Option<Id> {
    match formula.f.node(condition) {
        Node::Op(Op::Not, [inner, ..]) => tested_for_nan(formula, inner),
        Node::Op(Op::Eq | Op::Ne, [a, b, _]) if a == b => Some(a),
        Node::Op(Op::Lt, [a, ..]) if is_exact_test(formula.f, condition) => Some(a),
        _ => None,
    }
}

/// Adds the levels beyond which a value is a NaN.
fn domains(formula: Formula, id: Id, depth: u8, found: &mut Vec<Level>) {
    use Op::*;
    let Some((op, x)) = formula.operation(id).filter(|_| depth > 0) else { return };
    match op {
        Sqrt | Pow | Log | Log2 | Log10 if !formula.keeps_sign(x[0], MAX_DEPTH) => {
            found.push(Level::Sign(x[0], None));
        }
        Log1p | Asin | Acos | Atanh | Acosh if formula.moves(x[0]) => {
            found.push(Level::Domain(op, x[0]));
        }
        Select | Larger | Smaller => return,
        _ => {}
    }
    x[..op.arity()].iter().for_each(|&id| domains(formula, id, depth - 1, found));
}
