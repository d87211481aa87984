//! Walking a program's functions, each once however often it is used.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Id, Step};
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

/// Gives a step with its bodies rewritten.
pub(crate) type Inner<'i> = &'i mut dyn FnMut(&Step) -> Step;

/// Rewrites every function that has steps. `rewrite` reaches the bodies through its second argument.
pub(crate) fn functions(
    f: &Arc<Function>,
    rewrite: &dyn Fn(&Function, Inner) -> Arc<Function>,
) -> Arc<Function> {
    type Done = FxHashMap<*const Function, Arc<Function>>;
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
