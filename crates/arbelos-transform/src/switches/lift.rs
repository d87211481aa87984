//! Moving switches out of an iteration whose unknowns they do not read.
//!
//! The comparisons of a solver or a converging loop steer it, and are not held. But the model that
//! it iterates on may compare the time too. Once that is computed before the iteration, it is a
//! switch like any other.

use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Node, Step, StepKind, Type};
use rustc_hash::FxHashMap;

use super::summary::{is_exact_test, is_switch};
use crate::rewrite::{self, has_op};

/// A function in two parts.
pub struct Lifted {
    /// From the old parameters, of which it reads only the fixed ones, to the values that moved out.
    pub outside: Arc<Function>,
    /// It takes those values after the old parameters, and gives the old results.
    pub inside: Arc<Function>,
}

/// `f` without the switches that read only its `fixed` parameters, if it has any. It must be sure to
/// run, since the work that moves out may fail.
pub fn lift_switches(f: &Arc<Function>, fixed: &[bool]) -> Option<Rc<Lifted>> {
    Lifter::default().function(f, fixed, true)
}

/// `f` with such switches in front of each of its conditional loops.
pub(super) fn out_of_loops(f: &Arc<Function>) -> Arc<Function> {
    if !rewrite::has_step(f, |step| matches!(step.kind, StepKind::While)) {
        return f.clone();
    }
    rewrite::steps(f, |b, step, operands| {
        let fixed: Vec<bool> = (0..operands.len()).map(|k| k >= step.carries().end).collect();
        let is_conditional = matches!(step.kind, StepKind::While);
        let Some(lifted) = is_conditional.then(|| lift_switches(&step.bodies[0], &fixed)).flatten()
        else {
            return b.step(step, operands);
        };
        let idle = Builder::new();
        idle.params(lifted.outside.params());
        let zeros: Vec<Id> =
            lifted.outside.result_types().iter().map(|&ty| idle.zero(ty)).collect();
        let bodies = vec![lifted.outside.clone(), idle.finish(&zeros)];
        let values = b.step(Step { kind: StepKind::Branch, bodies }, operands);
        b.step(Step::new(StepKind::While, lifted.inside.clone()), &[operands, &values].concat())
    })
}

type Key = (*const Function, Vec<bool>, bool);

#[derive(Default)]
struct Lifter {
    done: FxHashMap<Key, Option<Rc<Lifted>>>,
}

/// For each node, whether it can be computed from the `fixed` parameters before `f` runs. Unless
/// `f` is sure to, that holds only for operations, which cannot fail.
fn movable(f: &Function, fixed: &[bool], runs: bool) -> Vec<bool> {
    let mut marks = fixed.to_vec();
    for id in f.ids().skip(fixed.len()) {
        let ty = f.ty(id);
        let is_safe = match f.node(id) {
            Node::Const(..) | Node::Op(..) => true,
            Node::Step(index) => runs && !f.step(index).is_opaque(),
            _ => runs && (!ty.is_array() || ty.fixed_len().is_some()),
        };
        marks.push(is_safe && f.operands(id).iter().all(|id| marks[id]));
    }
    marks
}

impl Lifter {
    fn function(&mut self, f: &Arc<Function>, fixed: &[bool], runs: bool) -> Option<Rc<Lifted>> {
        let key = (Arc::as_ptr(f), fixed.to_vec(), runs);
        if let Some(known) = self.done.get(&key) {
            return known.clone();
        }
        let may_have = fixed.contains(&true) && has_op(f, is_switch);
        let found = may_have.then(|| split(&self.steps(f, fixed, runs), fixed, runs)).flatten();
        self.done.entry(key).or_insert(found.map(Rc::new)).clone()
    }

    /// `f` with the switches lifted out of the steps that have to stay.
    fn steps(&mut self, f: &Arc<Function>, fixed: &[bool], runs: bool) -> Arc<Function> {
        let (is_movable, mut lifted) = (movable(f, fixed, runs), FxHashMap::default());
        for id in f.ids().filter(|id| !is_movable[id]) {
            let Node::Step(index) = f.node(id) else { continue };
            let (step, operands) = (f.step(index), f.operands(id));
            let is_sure = match step.kind {
                StepKind::External(_) => continue,
                StepKind::Branch | StepKind::While => false,
                _ => operands[..step.axes()].iter().all(|&extent| f.count(extent) > Some(0)),
            };
            let first = if step.is_loop() { step.carries().end } else { 0 };
            let is_fixed = |k: usize| k >= first && is_movable[operands[k]];
            let fixed: Vec<bool> = (0..operands.len()).map(is_fixed).collect();
            let part = |body| self.function(body, &fixed, runs && is_sure);
            let parts: Vec<_> = step.bodies.iter().map(part).collect();
            lifted.extend(parts.iter().any(Option::is_some).then_some((id, parts)));
        }
        if lifted.is_empty() {
            return f.clone();
        }
        rewrite::nodes(f, |copier, id| {
            let (Node::Step(index), Some(parts)) = (f.node(id), lifted.get(&id)) else {
                return copier.copy(id);
            };
            copier
                .set_outputs(id, &with_parts(copier.b, f.step(index), parts, &copier.operands(id)));
        })
    }
}

/// Adds a step to `b`, after the outer parts of those of its bodies that have one.
fn with_parts(b: &Builder, step: &Step, parts: &[Option<Rc<Lifted>>], operands: &[Id]) -> Vec<Id> {
    let outside = |part: &Option<Rc<Lifted>>| {
        part.as_ref().map_or(vec![], |part| b.inline(&part.outside, operands))
    };
    let moved: Vec<Vec<Id>> = parts.iter().map(outside).collect();
    let body = |(k, old): (usize, &Arc<Function>)| {
        let inner = Builder::new();
        let args = inner.params(old.params());
        let receive = |ids: &Vec<Id>| ids.iter().map(|&id| inner.param(b.ty(id))).collect();
        let given: Vec<Vec<Id>> = moved.iter().map(receive).collect();
        let new = parts[k].as_ref().map_or(old, |part| &part.inside);
        inner.finish(&inner.inline(new, &[&args[..], &given[k]].concat()))
    };
    let bodies = step.bodies.iter().enumerate().map(body).collect();
    b.step(Step { kind: step.kind.clone(), bodies }, &[operands, &moved.concat()].concat())
}

fn split(f: &Function, fixed: &[bool], runs: bool) -> Option<Lifted> {
    let is_movable = movable(f, fixed, runs);
    let moves = f.depends_on(|k| f.params()[k].element.is_float());
    let (mut is_switched, mut is_read) = (Vec::<bool>::new(), vec![false; f.node_count()]);
    for id in f.ids() {
        let is_one = match f.node(id) {
            _ if !is_movable[id] || !moves[id] => false,
            Node::Op(op, [first, ..]) => {
                is_switch(op) && f.ty(first).element.is_float() && !is_exact_test(f, id)
            }
            Node::Step(index) => match &f.step(index).kind {
                StepKind::External(external) if !external.is_users() => false,
                _ => f.step(index).bodies.iter().any(|body| has_op(body, is_switch)),
            },
            _ => false,
        };
        let follows = f.operands(id).iter().any(|id| is_switched[id]);
        is_switched.push(is_movable[id] && (is_one || follows));
        if !is_movable[id] {
            f.operands(id).iter().for_each(|id| is_read[id] = true);
        }
    }
    f.results().iter().for_each(|id| is_read[id] = true);
    let is_moved =
        |id: &Id| is_switched[id] && is_read[id] && !matches!(f.node(*id), Node::Step(_));
    let moved: Vec<Id> = f.ids().filter(is_moved).collect();
    if moved.is_empty() {
        return None;
    }
    let part = |given: &[Id], wanted: &[Id]| {
        let (b, types) = (Builder::new(), given.iter().map(|&id| f.ty(id)).collect::<Vec<Type>>());
        let mut known: FxHashMap<Id, Id> = f.ids().zip(b.params(f.params())).collect();
        known.extend(given.iter().copied().zip(b.params(&types)));
        b.finish(&b.splice(f, &known, wanted))
    };
    Some(Lifted { outside: part(&[], &moved), inside: part(&moved, f.results()) })
}
