//! Simplification across steps: inlining, moving work out of loops, and dropping what is dead.
//!
//! Single operations need no pass, because the builder folds and shares them as they are made.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::prune::prune;
use crate::{Builder, Function, Id, Node, Scope, Step, StepKind};

/// A program up to this size has all its calls inlined.
const INLINE_ALL: u64 = 200_000;
/// A callee up to this size is inlined in any program.
const INLINE_ALWAYS: u64 = 64;
/// A call stays only if its callee has this many nodes for each value that is passed.
const MIN_NODES_PER_VALUE: u64 = 3;

/// What a program is optimised for.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// Machine code that is made at once.
    Speed,
    /// Source code that is stored, in which repeated calls stay calls.
    Size,
}

/// A function with the same signature and the same results, to the bit.
pub fn simplify(f: &Arc<Function>) -> Arc<Function> {
    simplify_for(f, Goal::Speed)
}

/// As [`simplify`], for a goal.
pub fn simplify_for(f: &Arc<Function>, goal: Goal) -> Arc<Function> {
    if f.steps.is_empty() {
        return f.clone();
    }
    let mut call_sites = FxHashMap::default();
    let mut pending = vec![f];
    while let Some(f) = pending.pop() {
        for body in f.steps().flat_map(|(step, _)| &step.bodies) {
            let sites = call_sites.entry(Arc::as_ptr(body)).or_insert(0u32);
            *sites += 1;
            pending.extend((*sites == 1).then_some(body));
        }
    }
    let inline_all = goal == Goal::Speed && f.cost().size <= INLINE_ALL;
    prune(&Simplifier { inline_all, call_sites, done: FxHashMap::default() }.function(f))
}

struct Simplifier {
    inline_all: bool,
    call_sites: FxHashMap<*const Function, u32>,
    done: FxHashMap<*const Function, Arc<Function>>,
}

impl Simplifier {
    fn function(&mut self, f: &Arc<Function>) -> Arc<Function> {
        if f.steps.is_empty() {
            return f.clone();
        }
        if let Some(done) = self.done.get(&Arc::as_ptr(f)) {
            return done.clone();
        }
        let b = Builder::new();
        let done = b.finish(&self.inline(&b, f, &b.params(f.params())));
        self.done.insert(Arc::as_ptr(f), done.clone());
        done
    }

    fn inline(&mut self, b: &Builder, f: &Function, args: &[Id]) -> Vec<Id> {
        b.inline_with(f, args, |step, operands| self.step(b, step, operands))
    }

    fn step(&mut self, b: &Builder, step: &Step, operands: &[Id]) -> Vec<Id> {
        let wanted = |body: &Arc<Function>| {
            let passed = (body.params().len() + body.results.len()) as u64;
            self.inline_all
                || body.cost().size <= INLINE_ALWAYS.max(MIN_NODES_PER_VALUE * passed)
                || self.call_sites[&Arc::as_ptr(body)] == 1
        };
        match step.kind {
            StepKind::Call if wanted(&step.bodies[0]) => {
                return self.inline(b, &step.bodies[0], operands);
            }
            StepKind::Branch => {
                if let Node::Const(_, holds) = b.node(operands[0]) {
                    return self.inline(b, &step.bodies[usize::from(holds == 0)], operands);
                }
            }
            _ if step.is_loop() => return self.repeat(b, step, operands),
            _ => {}
        }
        b.step(step.map_bodies(|body| self.function(body)), operands)
    }

    fn repeat(&mut self, b: &Builder, step: &Step, operands: &[Id]) -> Vec<Id> {
        let extents: Vec<_> =
            operands[..step.axes()].iter().map(|&extent| b.count(extent)).collect();
        if extents.iter().flatten().any(|&extent| extent <= 0) {
            return operands[step.carries()].to_vec();
        }
        let conditional = matches!(step.kind, StepKind::While);
        if !conditional && extents.iter().all(|&extent| extent == Some(1)) {
            let args = [&vec![b.int(0); step.axes()], &operands[step.axes()..]].concat();
            return self.inline(b, &step.bodies[0], &args);
        }
        let body = self.function(&step.bodies[0]);
        // Work may leave the loop only if the loop is sure to run, since that work might fail.
        let runs = !conditional && extents.iter().all(Option::is_some);
        hoist(b, &Step::new(step.kind.clone(), body), operands, runs)
    }
}

/// Adds a loop to `b`, with constant operands moved into it and, if `runs`, invariant work out.
fn hoist(b: &Builder, step: &Step, operands: &[Id], runs: bool) -> Vec<Id> {
    let (body, carries) = (&step.bodies[0], step.carries());
    let changes = |k: usize| {
        let unchanged = carries.contains(&k) && body.results[k - carries.start] == Id(k as u32);
        k < carries.end && (!unchanged || (k == 0 && matches!(step.kind, StepKind::While)))
    };
    let varies = body.depends_on(changes);
    // A fill is made where it is written, or every iteration would have to copy it.
    let outside = |id: Id| match body.node(id) {
        Node::Fill(_) | Node::Step(_) => false,
        Node::Param(_) => !varies[id.index()],
        _ => runs && !varies[id.index()],
    };
    let needed = body.needed(&body.results, outside);
    let frontier: Vec<Id> = body.ids().filter(|&id| needed[id.index()] && outside(id)).collect();
    let invariants = (0..operands.len()).map(|k| (Id(k as u32), operands[k])).collect();
    let hoisted = b.splice(body, &invariants, &frontier);

    let scope = Scope::new(b);
    let changing: Vec<usize> = (0..carries.end).filter(|&k| changes(k)).collect();
    let mut known: FxHashMap<Id, Id> =
        changing.iter().map(|&k| (Id(k as u32), scope.bind(operands[k]))).collect();
    known.extend(frontier.iter().copied().zip(scope.import_all(&hoisted)));
    let wanted: Vec<Id> =
        changing[carries.start..].iter().map(|&k| body.results[k - carries.start]).collect();
    let results = scope.splice(body, &known, &wanted);
    let mut outputs = operands[carries.clone()].to_vec();
    for (&k, output) in
        changing[carries.start..].iter().zip(scope.close(step.kind.clone(), &results))
    {
        outputs[k - carries.start] = output;
    }
    outputs
}
