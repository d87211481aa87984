//! The degree of a function as a polynomial in its first argument, as far as its operations show.

use std::sync::Arc;

use arbelos_array::Traced;
use arbelos_ir::{Element, Function, Id, Node, Op, Step, StepKind};

/// Any degree above two, and what is no polynomial or cannot be shown to be one.
const OTHER: u8 = 3;

/// An upper bound on the degree of the results. All elements of an array share one bound.
pub fn degree(traced: &Traced) -> u8 {
    let (f, count) = (traced.function(), traced.inputs()[0].value_count());
    let params = (0..f.params().len()).map(|k| u8::from(k < count)).collect();
    Degrees::default().of(f, params).into_iter().max().unwrap_or(0)
}

/// The degrees of the results of each function that has been met, by those of its parameters.
#[derive(Default)]
struct Degrees(std::collections::HashMap<(*const Function, Vec<u8>), Vec<u8>>);

impl Degrees {
    fn of(&mut self, f: &Arc<Function>, params: Vec<u8>) -> Vec<u8> {
        let key = (Arc::as_ptr(f), params);
        if let Some(known) = self.0.get(&key) {
            return known.clone();
        }
        let (mut all, mut outputs) = (Vec::<u8>::with_capacity(f.node_count()), Vec::new());
        for id in f.ids() {
            let operands = f.operands(id);
            let at = |k: usize| all[operands[k]];
            let most = operands.iter().map(|id| all[id]).max().unwrap_or(0);
            let is_two = |id: Id| f.node(id) == Node::Const(Element::F64, 2f64.to_bits());
            let degree = match f.node(id) {
                Node::Param(k) => key.1[k as usize],
                Node::Step(index) => {
                    outputs = self.of_step(f.step(index), (0..operands.len()).map(at).collect());
                    0
                }
                Node::Output(_, k) => outputs[k as usize],
                Node::Length(_) => 0,
                _ if most == 0 => 0,
                Node::Op(Op::Add | Op::Sub | Op::Neg | Op::ToF64 | Op::ToF32, _) => most,
                Node::Op(Op::Mul, _) => at(0) + at(1),
                Node::Op(Op::Fma, _) => (at(0) + at(1)).max(at(2)),
                Node::Op(Op::Div, _) if at(1) == 0 => most,
                Node::Op(Op::Pow, [_, exponent, _]) if is_two(exponent) => 2 * most,
                Node::Check(..) => at(0),
                // A condition or an index that varies comes from one of the other operations.
                Node::Op(Op::Select, _) => most,
                Node::Op(..) => OTHER,
                _ => most,
            };
            all.push(degree.min(OTHER));
        }
        let results: Vec<u8> = f.results().iter().map(|id| all[id]).collect();
        self.0.insert(key, results.clone());
        results
    }

    fn of_step(&mut self, step: &Step, mut operands: Vec<u8>) -> Vec<u8> {
        let all = |degree: u8| vec![degree; step.result_types().len()];
        match step.kind {
            _ if operands.iter().all(|&degree| degree == 0) => all(0),
            StepKind::Call => self.of(&step.bodies[0], operands),
            StepKind::Branch if operands[0] == 0 => {
                let [yes, no] = [0, 1].map(|k| self.of(&step.bodies[k], operands.clone()));
                yes.into_iter().zip(no).map(|(yes, no)| yes.max(no)).collect()
            }
            StepKind::For | StepKind::While | StepKind::Map(_) => loop {
                let next = self.of(&step.bodies[0], operands.clone());
                let carries = &mut operands[step.carries()];
                if next.iter().zip(&*carries).all(|(new, old)| new <= old) {
                    let (carries, is_while) =
                        (carries.to_vec(), matches!(step.kind, StepKind::While));
                    let count = if is_while { 1 } else { step.axes() };
                    let is_fixed = operands[..count].iter().all(|&degree| degree == 0);
                    break if is_fixed { carries } else { all(OTHER) };
                }
                carries.iter_mut().zip(next).for_each(|(old, new)| *old = new.max(*old));
            },
            _ => all(OTHER),
        }
    }
}
