//! How much a value magnifies the time or the state that it is computed from.

use arbelos_ir::{Element, Id, Node, Op, Val};

use super::formula::Formula;

/// A constant, times some values that are fixed during a run.
#[derive(Clone)]
pub(super) struct Gain {
    pub constant: f64,
    /// Each with whether it divides.
    factors: Vec<(Id, bool)>,
}

impl Gain {
    fn constant(constant: f64) -> Gain {
        Gain { constant, factors: Vec::new() }
    }

    /// That of node `id`, as far as `depth` operations show it.
    pub fn of(formula: Formula, id: Id, depth: u8) -> Gain {
        let (of, moves) = (|id: Id| Gain::of(formula, id, depth - 1), |id: Id| formula.moves(id));
        let leaf =
            || Gain { constant: 1.0, factors: Vec::from_iter((!moves(id)).then_some((id, false))) };
        match formula.f.node(id) {
            Node::Const(element, bits) => Gain::constant(element.decode(bits).abs()),
            _ if depth == 0 => leaf(),
            Node::Op(Op::Mul, [a, b, _]) => of(a).times(of(b), false),
            Node::Op(Op::Div, [a, b, _]) if !moves(b) => of(a).times(of(b), true),
            Node::Op(Op::Neg | Op::ToF32 | Op::ToF64, [a, ..]) | Node::Check(_, [a, _]) => of(a),
            Node::Op(Op::Add | Op::Sub, x) if moves(id) => {
                let terms = x[..2].iter().filter(|&&id| moves(id)).map(|&id| of(id));
                terms.reduce(Gain::plus).unwrap_or_else(leaf)
            }
            _ => leaf(),
        }
    }

    fn times(mut self, other: Gain, divides: bool) -> Gain {
        self.constant =
            if divides { self.constant / other.constant } else { self.constant * other.constant };
        self.factors.extend(other.factors.iter().map(|&(id, own)| (id, own != divides)));
        self
    }

    /// Terms with weights of their own, as in a neural network, have no factor in common.
    fn plus(mut self, other: Gain) -> Gain {
        self.factors.retain(|factor| other.factors.contains(factor));
        Gain { constant: self.constant.max(other.constant), ..self }
    }

    pub fn is_traced(&self) -> bool {
        !self.factors.is_empty()
    }

    /// Its size, as a number `like` this one.
    pub fn value<'b>(&self, at: impl Fn(Id) -> Val<'b>, like: Val<'b>) -> Val<'b> {
        let apply = |gain: Val<'b>, &(id, divides): &(Id, bool)| {
            let factor = at(id).detach().cast(Element::F64);
            if divides { gain / factor } else { gain * factor }
        };
        self.factors.iter().fold(like.like(self.constant), apply).abs()
    }
}
