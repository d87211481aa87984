//! Walking a program's functions, each once however often it is used.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Node, Op, Step};
use rustc_hash::{FxHashMap, FxHashSet};

/// Whether any step of the program passes `test`.
pub(crate) fn has_step(f: &Function, test: impl Fn(&Step) -> bool) -> bool {
    let mut seen = FxHashSet::default();
    let mut pending = vec![f];
    while let Some(f) = pending.pop() {
        for (step, _) in f.steps() {
            if test(step) {
                return true;
            }
            pending.extend(
                step.bodies
                    .iter()
                    .filter(|body| seen.insert(Arc::as_ptr(body)))
                    .map(|body| &**body),
            );
        }
    }
    false
}

/// Whether any operation of the program passes `test`.
pub(crate) fn has_op(f: &Function, test: impl Fn(Op) -> bool) -> bool {
    let mut seen = FxHashSet::default();
    let mut pending = vec![f];
    while let Some(f) = pending.pop() {
        if f.ids().any(|id| matches!(f.node(id), Node::Op(op, _) if test(op))) {
            return true;
        }
        let bodies = f.steps().flat_map(|(step, _)| &step.bodies);
        pending.extend(bodies.filter(|body| seen.insert(Arc::as_ptr(body))).map(|body| &**body));
    }
    false
}

/// Replaces each operation that passes `test` by its first operand.
pub(crate) fn bypass(f: &Arc<Function>, test: impl Fn(Op) -> bool) -> Arc<Function> {
    fn visit(f: &Arc<Function>, test: &dyn Fn(Op) -> bool, done: &mut Done) -> Arc<Function> {
        if let Some(known) = done.get(&Arc::as_ptr(f)) {
            return known.clone();
        }
        let steps: Vec<Step> =
            f.steps().map(|(step, _)| step.map_bodies(|body| visit(body, test, done))).collect();
        let is_changed = f.ids().any(|id| matches!(f.node(id), Node::Op(op, _) if test(op)))
            || f.steps().zip(&steps).any(|((old, _), new)| !has_same_bodies(old, new));
        let mut new = f.clone();
        if is_changed {
            let b = Builder::new();
            let mut values = b.params(f.params());
            values.resize(f.node_count(), Id(0));
            for id in f.ids() {
                match f.node(id) {
                    Node::Op(op, x) if test(op) => values[id.index()] = values[x[0].index()],
                    Node::Step(index) => copy_as(&b, f, id, &steps[index as usize], &mut values),
                    _ => b.copy(f, id, &mut values),
                }
            }
            new = b.finish(&f.results().iter().map(|id| values[id.index()]).collect::<Vec<_>>());
        }
        done.insert(Arc::as_ptr(f), new.clone());
        new
    }
    visit(f, &test, &mut Done::default())
}

pub(crate) fn has_same_bodies(first: &Step, second: &Step) -> bool {
    first.bodies.iter().zip(&second.bodies).all(|(a, b)| Arc::ptr_eq(a, b))
}

/// As [`Builder::copy`], with `step` in place of the step `id`.
pub(crate) fn copy_as(b: &Builder, f: &Function, id: Id, step: &Step, values: &mut [Id]) {
    let operands: Vec<Id> = f.operands(id).iter().map(|id| values[id.index()]).collect();
    f.site(id).enter();
    let outputs = b.step(step.clone(), &operands);
    f.outputs(id).for_each(|(k, output)| values[output.index()] = outputs[k]);
}

/// The functions that have been rewritten, by the addresses of the originals.
type Done = FxHashMap<*const Function, Arc<Function>>;

/// Gives a step with its bodies rewritten.
pub(crate) type Inner<'i> = &'i mut dyn FnMut(&Step) -> Step;

/// Rewrites every function that has steps. `rewrite` reaches the bodies through its second argument.
pub(crate) fn functions(
    f: &Arc<Function>,
    rewrite: &dyn Fn(&Function, Inner) -> Arc<Function>,
) -> Arc<Function> {
    fn visit(
        f: &Arc<Function>,
        rewrite: &dyn Fn(&Function, Inner) -> Arc<Function>,
        done: &mut Done,
    ) -> Arc<Function> {
        if f.steps().next().is_none() {
            return f.clone();
        }
        if let Some(known) = done.get(&Arc::as_ptr(f)) {
            return known.clone();
        }
        let new = rewrite(f, &mut |step| step.map_bodies(|body| visit(body, rewrite, done)));
        done.insert(Arc::as_ptr(f), new.clone());
        new
    }
    visit(f, rewrite, &mut Done::default())
}

/// Rewrites every step, innermost first.
pub(crate) fn steps(
    f: &Arc<Function>,
    rewrite: impl Fn(&Builder, Step, &[Id]) -> Vec<Id>,
) -> Arc<Function> {
    functions(f, &|f, inner| {
        let b = Builder::new();
        b.finish(&b.inline_with(f, &b.params(f.params()), |step, operands| {
            rewrite(&b, inner(step), operands)
        }))
    })
}
