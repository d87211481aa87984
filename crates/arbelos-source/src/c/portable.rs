//! Bringing a program to the steps and operations that C can say.

use std::sync::Arc;

use arbelos_ir::{Builder, Function, Goal, Id, Node, Op, Step, StepKind, fail};
use rustc_hash::FxHashMap;

struct Rewriter {
    is_double: bool,
    expands: bool,
    done: FxHashMap<*const Function, (Arc<Function>, Arc<Function>)>,
}

/// The program that the CPU runs, with its sums in the same order, in plain steps alone. Otherwise,
/// the description of a step that is not plain.
pub(super) fn plain(
    f: &Arc<Function>,
    is_double: bool,
    goal: Goal,
) -> Result<Arc<Function>, String> {
    let mut rewriter = Rewriter { is_double, expands: false, done: FxHashMap::default() };
    let f = arbelos_transform::without_markers(f);
    let prepared = arbelos_transform::prepare_for(&rewriter.function(&f), goal);
    let (mut pending, mut seen) = (vec![&prepared], rustc_hash::FxHashSet::default());
    while let Some(f) = pending.pop() {
        for (step, _) in f.steps() {
            if let StepKind::External(external) = &step.kind {
                return Err(external.describe());
            }
            pending.extend(step.bodies.iter().filter(|body| seen.insert(Arc::as_ptr(body))));
        }
    }
    Ok(prepared)
}

/// As [`plain`], for an export.
pub(super) fn prepare(f: &Arc<Function>, is_double: bool) -> arbelos_ir::Result<Arc<Function>> {
    plain(f, is_double, Goal::Size).or_else(|step| {
        fail!(
            Codegen,
            "the step `{step}` cannot be exported as C. The manual lists those that can."
        )
    })
}

/// A prepared program, with calls of our own elementary functions in place of the C library's.
pub(super) fn expand(f: &Arc<Function>) -> Arc<Function> {
    Rewriter { is_double: true, expands: true, done: FxHashMap::default() }.function(f)
}

impl Rewriter {
    fn function(&mut self, f: &Arc<Function>) -> Arc<Function> {
        if let Some((_, done)) = self.done.get(&Arc::as_ptr(f)) {
            return done.clone();
        }
        let b = Builder::new();
        let mut values = b.params(f.params());
        values.resize(f.node_count(), Id(0));
        for id in f.ids() {
            let operands =
                || f.operands(id).iter().map(|id| values[id.index()]).collect::<Vec<_>>();
            match f.node(id) {
                Node::Op(Op::ByPrecision, x) => {
                    values[id.index()] = values[x[usize::from(!self.is_double)].index()]
                }
                Node::Op(op, _) if self.expands && op.is_elementary() => {
                    let formula = op.expansion(f.ty(id).element).expect("it is elementary");
                    let call = Step::new(StepKind::Call, self.function(formula));
                    values[id.index()] = b.step(call, &operands())[0];
                }
                Node::Step(index) => {
                    let outputs = b.step(self.step(f.step(index)), &operands());
                    f.outputs(id).for_each(|(k, output)| values[output.index()] = outputs[k]);
                }
                _ => b.copy(f, id, &mut values),
            }
        }
        let done = b.finish(&f.results().iter().map(|id| values[id.index()]).collect::<Vec<_>>());
        self.done.insert(Arc::as_ptr(f), (f.clone(), done.clone()));
        done
    }

    fn step(&mut self, step: &Step) -> Step {
        let StepKind::External(external) = &step.kind else {
            return step.map_bodies(|body| self.function(body));
        };
        let body =
            if step.is_opaque() { external.portable_form() } else { Some(step.bodies[0].clone()) };
        body.map_or_else(|| step.clone(), |body| Step::new(StepKind::Call, self.function(&body)))
    }
}
