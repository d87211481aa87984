//! Walking a program's functions, each once however often it is used.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Node, Op, Step, Val};
use rustc_hash::{FxHashMap, FxHashSet};

/// Whether any function of the program passes `test`.
fn has_function(f: &Function, test: impl Fn(&Function) -> bool) -> bool {
    let (mut seen, mut pending) = (FxHashSet::default(), vec![f]);
    while let Some(f) = pending.pop() {
        if test(f) {
            return true;
        }
        let bodies = f.steps().flat_map(|(step, _)| &step.bodies);
        pending.extend(bodies.filter(|body| seen.insert(Arc::as_ptr(body))).map(|body| &**body));
    }
    false
}

/// Whether any step of the program passes `test`.
pub(crate) fn has_step(f: &Function, test: impl Fn(&Step) -> bool) -> bool {
    has_function(f, |f| f.steps().any(|(step, _)| test(step)))
}

/// Whether any operation of the program passes `test`.
pub(crate) fn has_op(f: &Function, test: impl Fn(Op) -> bool) -> bool {
    has_function(f, |f| f.ids().any(|id| matches!(f.node(id), Node::Op(op, _) if test(op))))
}

/// A function on its way into a builder, node by node.
pub(crate) struct Copier<'c> {
    pub b: &'c Builder,
    pub f: &'c Function,
    /// What stands for each node so far.
    pub values: Vec<Id>,
}

impl<'c> Copier<'c> {
    pub fn new(b: &'c Builder, f: &'c Function, args: &[Id]) -> Self {
        let mut values = args.to_vec();
        values.resize(f.node_count(), Id(0));
        Copier { b, f, values }
    }

    #[inline]
    pub fn copy(&mut self, id: Id) {
        self.b.copy(self.f, id, &mut self.values);
    }

    /// Adds `step` in place of the step `id`.
    pub fn copy_as(&mut self, id: Id, step: &Step) {
        self.f.site(id).enter();
        self.set_outputs(id, &self.b.step(step.clone(), &self.operands(id)));
    }

    pub fn at(&self, id: Id) -> Val<'c> {
        self.b.val(self.values[id])
    }

    pub fn operands(&self, id: Id) -> Vec<Id> {
        self.f.operands(id).iter().map(|id| self.values[id]).collect()
    }

    pub fn set_outputs(&mut self, step: Id, outputs: &[Id]) {
        self.f.outputs(step).for_each(|(k, output)| self.values[output] = outputs[k]);
    }

    pub fn results(&self) -> Vec<Id> {
        self.f.results().iter().map(|id| self.values[id]).collect()
    }
}

/// A function with the parameters and results of `f`, to which `visit` has added each node.
pub(crate) fn nodes(f: &Function, mut visit: impl FnMut(&mut Copier, Id)) -> Arc<Function> {
    let b = Builder::new();
    let mut copier = Copier::new(&b, f, &b.params(f.params()));
    f.ids().for_each(|id| visit(&mut copier, id));
    b.finish(&copier.results())
}

/// Replaces each operation that passes `test` by its first operand.
pub(crate) fn bypass(f: &Arc<Function>, test: impl Fn(Op) -> bool) -> Arc<Function> {
    each_once(f, &mut Done::default(), &|f, inner| {
        let steps: Vec<Step> = f.steps().map(|(step, _)| inner(step)).collect();
        let is_bypassed = |id| matches!(f.node(id), Node::Op(op, _) if test(op));
        if has_same_steps(f, &steps) && !f.ids().any(is_bypassed) {
            return f.clone();
        }
        nodes(f, |copier, id| match f.node(id) {
            Node::Op(op, x) if test(op) => copier.values[id] = copier.values[x[0]],
            Node::Step(index) => copier.copy_as(id, &steps[index as usize]),
            _ => copier.copy(id),
        })
    })
}

pub(crate) fn has_same_bodies(first: &Step, second: &Step) -> bool {
    first.bodies.iter().zip(&second.bodies).all(|(a, b)| Arc::ptr_eq(a, b))
}

pub(crate) fn has_same_steps(f: &Function, steps: &[Step]) -> bool {
    f.steps().zip(steps).all(|((old, _), new)| has_same_bodies(old, new))
}

/// The functions that have been rewritten, by the addresses of the originals.
pub(crate) type Done = FxHashMap<*const Function, Arc<Function>>;

/// Gives a step with its bodies rewritten.
pub(crate) type Inner<'i> = &'i mut dyn FnMut(&Step) -> Step;

/// Rewrites `f` unless that is `done`. `rewrite` reaches the bodies through its second argument.
pub(crate) fn each_once(
    f: &Arc<Function>,
    done: &mut Done,
    rewrite: &impl Fn(&Arc<Function>, Inner) -> Arc<Function>,
) -> Arc<Function> {
    if let Some(known) = done.get(&Arc::as_ptr(f)) {
        return known.clone();
    }
    let new = rewrite(f, &mut |step| step.map_bodies(|body| each_once(body, done, rewrite)));
    done.entry(Arc::as_ptr(f)).or_insert(new).clone()
}

/// As [`each_once`], for the functions that have steps.
pub(crate) fn functions(
    f: &Arc<Function>,
    rewrite: &dyn Fn(&Function, Inner) -> Arc<Function>,
) -> Arc<Function> {
    each_once(f, &mut Done::default(), &|f, inner| match f.steps().next() {
        Some(_) => rewrite(f, inner),
        None => f.clone(),
    })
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
