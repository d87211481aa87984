//! Telling a loop that converges, as Newton's method does, from one that counts or searches.
//!
//! An *iterate* is a float carry that is computed from its own last value, other than by adding to it
//! or scaling it. The comparisons of an iterate steer the loop, and flip with every rounding error.

use arbelos_ir::{Function, Node, Op, Step, StepKind};

/// The carries that a value is computed from, as bits. Those from the last bit on share it.
#[derive(Clone, Copy, Default)]
struct Reads {
    /// Those to which it adds something.
    shifted: u64,
    /// Those of which it holds a multiple.
    scaled: u64,
    other: u64,
}

impl Reads {
    fn all(self) -> u64 {
        self.shifted | self.scaled | self.other
    }

    fn either(self, other: Reads) -> Reads {
        Reads {
            shifted: self.shifted | other.shifted,
            scaled: self.scaled | other.scaled,
            other: self.other | other.other,
        }
    }

    fn plus(self, other: Reads) -> Reads {
        self.either(other).either(Reads { other: self.all() & other.all(), ..Reads::default() })
    }

    fn multiple(self) -> Reads {
        Reads { shifted: 0, scaled: self.shifted | self.scaled, ..self }
    }
}

/// What each result of `f` reads. A choice reads only what it chooses from.
fn reads(f: &Function, mut found: Vec<Reads>) -> Vec<Reads> {
    let mut outputs = Vec::new();
    for id in f.ids().skip(found.len()) {
        let x: Vec<Reads> = f.operands(id).iter().map(|id| found[id]).collect();
        let mixed = Reads { other: x.iter().fold(0, |all, x| all | x.all()), ..Reads::default() };
        found.push(match f.node(id) {
            Node::Step(index) => {
                let step = f.step(index);
                let each = step.bodies.iter().map(|body| reads(body, x.clone()));
                let join = |own: Vec<Reads>, other: Vec<Reads>| {
                    own.into_iter().zip(other).map(|(own, other)| own.either(other)).collect()
                };
                outputs = match step.kind {
                    StepKind::Call | StepKind::Branch if mixed.other != 0 => {
                        each.reduce(join).unwrap_or_default()
                    }
                    _ => vec![mixed; step.result_types().len()],
                };
                mixed
            }
            _ if !f.ty(id).element.is_float() => Reads::default(),
            Node::Output(_, k) => outputs[k as usize],
            Node::Check(..) | Node::Op(Op::ToF32 | Op::ToF64, _) => x[0],
            Node::Op(Op::Select, _) => x[1].either(x[2]),
            Node::Op(Op::Add, _) => x[0].plus(x[1]),
            Node::Op(Op::Sub, _) => x[0].plus(x[1].multiple()),
            Node::Op(Op::Neg, _) => x[0].multiple(),
            Node::Op(Op::Mul | Op::Div, _) if x[1].all() == 0 => x[0].multiple(),
            Node::Op(Op::Mul, _) if x[0].all() == 0 => x[1].multiple(),
            _ => mixed,
        });
    }
    f.results().iter().map(|id| found[id]).collect()
}

/// How a carry is computed from its own last value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Update {
    /// It is not, or something is added to that.
    Plain,
    Scaled,
    /// It is an iterate, or is computed from one.
    Iterated,
}

/// The update of each carry of a loop.
pub(super) fn updates(step: &Step) -> Vec<Update> {
    let (body, carries, bit) = (&step.bodies[0], step.carries(), |k: usize| 1u64 << k.min(63));
    let param = |k: usize| match carries.contains(&k) && body.params()[k].element.is_float() {
        true => Reads { shifted: bit(k - carries.start), ..Reads::default() },
        false => Reads::default(),
    };
    let results = reads(body, (0..body.params().len()).map(param).collect());
    // The carries that each is computed from by way of others, over any number of iterations.
    let mut reach: Vec<u64> = (0..results.len()).map(|k| results[k].all() & !bit(k)).collect();
    let direct = reach.clone();
    let through = |bits: u64| {
        (0..direct.len()).filter(|&k| bits & bit(k) != 0).fold(bits, |all, k| all | direct[k])
    };
    for bits in &mut reach {
        while through(*bits) != *bits {
            *bits = through(*bits);
        }
    }
    let iterates =
        (0..results.len()).fold(0, |all, k| all | ((results[k].other | reach[k]) & bit(k)));
    let scaled = (0..results.len()).fold(0, |all, k| all | (results[k].scaled & bit(k)));
    let update = |k: usize| match reach[k] | bit(k) {
        sources if sources & iterates != 0 => Update::Iterated,
        sources if sources & scaled != 0 => Update::Scaled,
        _ => Update::Plain,
    };
    (0..results.len()).map(update).collect()
}
