//! Every operation alone, and seeded random programs.

use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Id, Op, Step, StepKind, Type, Value, Write};
use arbelos_transform::{prepare, pull_back};
use fastrand::Rng;

use crate::conform;
use crate::random::values::{ELEMENTS, arguments, array, special};
use crate::random::{Domain, Generator, apply, seeds, signatures};

#[test]
fn every_operation_agrees_on_all_pairs_of_special_values() {
    let mut rng = Rng::with_seed(0);
    for (op, elements) in Op::ALL
        .iter()
        .filter(|op| !op.is_marker())
        .flat_map(|&op| signatures(op).into_iter().map(move |e| (op, e)))
    {
        let len = 1401;
        let b = Builder::new();
        let columns: Vec<Id> = elements.iter().map(|&e| b.param(Type::array(e, len))).collect();
        let blank = b.zeros(op.result(elements[op.arity() - 1]), len);
        let result = b.map(&[b.index(len).id], blank, |scope, at, out| {
            let operands: Vec<Id> =
                columns.iter().map(|&column| scope.load(scope.import(column), at[0].id)).collect();
            out.write(Write::Put, at[0], scope.val(apply(scope, op, &operands)))
        });
        let f = b.finish(&[result]);

        let column = |(k, &element): (usize, &Element)| {
            let values = special(element);
            let period = values.len().pow((op.arity() - 1 - k) as u32 % 2);
            let shift = |at: usize| if k + 3 == op.arity() { at / 7 } else { 0 };
            array(element, (0..len).map(|at| values[(at / period + shift(at)) % values.len()]))
        };
        let pairs: Vec<Value> = elements.iter().enumerate().map(column).collect();
        for args in [pairs, arguments(&mut rng, Domain::Wild, f.params())] {
            conform(&f, &args, &format!("{op:?} of {elements:?}")).unwrap();
        }
    }
}

#[test]
fn random_scalar_functions_agree() {
    for seed in seeds(200) {
        let mut generator = Generator::new(seed, Domain::Wild);
        let f = generator.function(5 + seed as usize % 60);
        conform(&f, &generator.arguments(&f), &format!("seed {seed}")).unwrap();
    }
}

#[test]
fn random_maps_agree_at_every_tail_length() {
    for seed in seeds(240) {
        let mut generator = Generator::new(seed, Domain::Wild);
        let columns = [1, 17, 65][seed as usize / 16 % 3] + seed as usize % 16;
        let statements = generator.rng.choice([2, 10, 40]).unwrap();
        let f = generator.program(columns, statements);
        conform(&f, &generator.arguments(&f), &format!("seed {seed}")).unwrap();
    }
}

#[test]
fn gradients_of_random_maps_agree() {
    for seed in seeds(40) {
        let mut generator = Generator::new(seed, Domain::Smooth);
        let f = generator.program(9 + seed as usize % 16, 12);
        let b = Builder::new();
        let args = b.params(f.params());
        let chosen: Vec<bool> = f.params().iter().map(|ty| ty.element.is_float()).collect();
        let weights: Vec<_> = b.params(&f.result_types()).into_iter().map(Some).collect();
        let gradient = b.finish(&pull_back(&b, &f, &args, &chosen, &weights).unwrap().1);
        conform(&gradient, &generator.arguments(&gradient), &format!("seed {seed}")).unwrap();
    }
}

/// `f`, and a branch never taken whose calls make the program too large to inline.
fn with_ballast(f: &Function) -> Arc<Function> {
    let mut ballast: Option<Arc<Function>> = None;
    for _ in 0..12 {
        let b = Builder::new();
        let (flag, x) = (b.param(Type::BOOL), b.val(b.param(Type::scalar(Element::F64))));
        let mut x = (0..40).fold(x, |x, _| x * x + 0.25).id;
        for callee in [&ballast, &ballast].into_iter().flatten() {
            x = b.step(Step::new(StepKind::Call, callee.clone()), &[flag, x])[0];
        }
        ballast = Some(b.finish(&[x]));
    }
    let (b, idle) = (Builder::new(), Builder::new());
    let ballast = ballast.unwrap();
    let idle = idle.finish(&idle.params(ballast.params())[1..]);
    let mut results = b.inline(f, &b.params(f.params()));
    let operands = b.params(ballast.params());
    results.extend(b.step(Step { kind: StepKind::Branch, bodies: vec![ballast, idle] }, &operands));
    b.finish(&results)
}

fn has_call(f: &Function) -> bool {
    f.steps().any(|(step, _)| {
        matches!(step.kind, StepKind::Call) || step.bodies.iter().any(|body| has_call(body))
    })
}

#[test]
fn calls_that_are_not_inlined_agree() {
    let (asked, mut kernels_with_calls) = (seeds(400), 0);
    for seed in asked.start..asked.end + 400 {
        if seed >= asked.end && kernels_with_calls > 0 {
            break;
        }
        let mut generator = Generator::new(seed, Domain::Wild);
        let f = generator.program(9 + seed as usize % 8, 60);
        let args = [generator.arguments(&f), vec![Value::Scalar(0); 2]].concat();
        let f = with_ballast(&f);
        let is_map = |step: &&Step| matches!(step.kind, StepKind::Map(_));
        let prepared = prepare(&f);
        let maps = prepared.steps().map(|(step, _)| step).filter(is_map);
        let count = maps.filter(|map| has_call(&map.bodies[0])).count();
        // A call inside a kernel is rare, so many programs are searched for one.
        if count > 0 || seed.is_multiple_of(20) {
            conform(&f, &args, &format!("seed {seed}")).unwrap();
        }
        kernels_with_calls += count;
    }
    assert!(kernels_with_calls > 0, "every call was inlined, so none was tested");
}

#[test]
fn values_that_outnumber_the_registers_survive_a_branch_and_a_call_out() {
    for element in &ELEMENTS[..3] {
        let (len, live) = (37, 100);
        let b = Builder::new();
        let input = b.val(b.param(Type::array(*element, len + live)));
        let result = b.map(&[b.index(len).id], b.zeros(*element, len), |scope, at, out| {
            let input = input.within(scope);
            let held: Vec<_> = (0..live as i64).map(|k| input.load(at[0] + k) * (k + 2)).collect();
            let sum = held.iter().fold(held[0], |sum, &term| sum + term);
            let [mixed] = (at[0] & 1).eq(0).patch([sum], &held, |x| {
                let quotient = (x[0].cast(Element::I64) / 3).cast(x[0].element());
                [x.iter().rev().fold(quotient, |sum, &term| term - sum)]
            });
            out.write(Write::Put, at[0], held.iter().fold(mixed, |sum, &term| term - sum))
        });
        let f = b.finish(&[result]);
        let args = arguments(&mut Rng::with_seed(1), Domain::Smooth, f.params());
        conform(&f, &args, &element.to_string()).unwrap();
    }
}
