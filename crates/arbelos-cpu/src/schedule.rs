//! Cutting a program into kernels.
//!
//! A map with enough work becomes a kernel of its own, for lanes and threads. The nodes between two
//! such maps become one scalar kernel, and a step that holds such a map stays a step.

use std::sync::Arc;

use arbelos_ir::{Builder, External, Function, Id, Node, Result, Step, StepKind};
use arbelos_transform::Footprint;
use rustc_hash::FxHashMap;

use crate::instances::Instances;
use crate::map::Map;
use crate::point::Point;
use crate::{Backend, InstructionSet, Strategy};

/// A smaller map is a loop in the kernel around it, which saves allocating its outputs.
const MIN_MAP_WORK: f64 = 2000.0;
const MIN_MAP_INSTANCES: f64 = 4.0;
/// A longer array is allocated, and not part of a frame.
const MAX_LOCAL_LEN: usize = 4096;
/// Inner maps larger than this gain more from their own lanes than from the outer map's.
const MAX_INNER_INSTANCES: f64 = 16384.0;
/// Up to this much work costs less to interpret than to call.
const MAX_INTERPRETED_WORK: f64 = 4.0;

pub(crate) fn schedule(f: &Arc<Function>, backend: Backend) -> Result<Strategy> {
    if backend.instructions == InstructionSet::Interpreter {
        return Ok(Strategy::Steps(f.clone()));
    }
    let mut scheduler = Scheduler::new(backend, MAX_INTERPRETED_WORK);
    if !f.ids().any(|id| scheduler.stands_alone(f, id))
        && let Some(point) = Point::new(f, backend.instructions)?
    {
        return Ok(Strategy::Point(point));
    }
    Ok(Strategy::Steps(scheduler.function(f)?))
}

/// `f` with even its smallest scalar code in kernels, and without calls between them.
pub(crate) fn in_kernels(f: &Arc<Function>, backend: Backend) -> Result<Arc<Function>> {
    const MAX_INLINED_SIZE: u64 = 1 << 22;
    fn inline(b: &Builder, f: &Function, args: &[Id]) -> Vec<Id> {
        b.inline_with(f, args, |step, operands| match step.kind {
            StepKind::Call => inline(b, &step.bodies[0], operands),
            _ => b.step(step.clone(), operands),
        })
    }
    if backend.instructions == InstructionSet::Interpreter {
        return Ok(f.clone());
    }
    let (f, b) = (Scheduler::new(backend, 0.0).function(f)?, Builder::new());
    let is_flat = f.cost().depth == 0 || f.cost().size > MAX_INLINED_SIZE;
    Ok(if is_flat { f } else { b.finish(&inline(&b, &f, &b.params(f.params()))) })
}

/// What a function holds, at any depth.
#[derive(Clone, Copy, Default)]
struct Summary {
    /// It has a step or an array that no kernel can hold.
    unfit: bool,
    /// The work in maps that would be kernels of their own, and the instances of the largest.
    mapped_work: f64,
    largest_map: f64,
}

impl Summary {
    fn and(self, other: Summary) -> Summary {
        Summary {
            unfit: self.unfit || other.unfit,
            mapped_work: self.mapped_work + other.mapped_work,
            largest_map: self.largest_map.max(other.largest_map),
        }
    }
}

struct Scheduler {
    backend: Backend,
    max_interpreted_work: f64,
    surveys: FxHashMap<*const Function, Summary>,
    done: FxHashMap<*const Function, Arc<Function>>,
}

fn native(kernel: impl External + 'static) -> Step {
    Step { kind: StepKind::External(Arc::new(kernel)), bodies: vec![] }
}

fn is_large_map(f: &Function, id: Id, step: &Step) -> bool {
    matches!(step.kind, StepKind::Map(1..))
        && (f.iterations(step, f.operands(id)) >= MIN_MAP_INSTANCES
            || step.bodies[0].cost().has_solver)
        && f.work(id) >= MIN_MAP_WORK
}

impl Scheduler {
    fn new(backend: Backend, max_interpreted_work: f64) -> Scheduler {
        let (surveys, done) = Default::default();
        Scheduler { backend, max_interpreted_work, surveys, done }
    }

    fn survey_body(&mut self, body: &Arc<Function>) -> Summary {
        if let Some(&survey) = self.surveys.get(&Arc::as_ptr(body)) {
            return survey;
        }
        let survey =
            body.ids().map(|id| self.survey(body, id)).fold(Summary::default(), Summary::and);
        self.surveys.insert(Arc::as_ptr(body), survey);
        survey
    }

    #[inline]
    fn survey(&mut self, f: &Function, id: Id) -> Summary {
        let step = match f.node(id) {
            Node::Step(index) => f.step(index),
            node => {
                return Summary {
                    unfit: matches!(node, Node::Fill(_)) && f.ty(id).fixed_len().is_none(),
                    ..Summary::default()
                };
            }
        };
        let iterations = f.iterations(step, f.operands(id));
        let inner = step
            .bodies
            .iter()
            .map(|body| self.survey_body(body))
            .fold(Summary::default(), Summary::and);
        let unfit = inner.unfit || step.is_opaque();
        match is_large_map(f, id, step) {
            true => Summary {
                unfit,
                mapped_work: f.work(id),
                largest_map: iterations.max(inner.largest_map),
            },
            false => Summary { unfit, mapped_work: iterations * inner.mapped_work, ..inner },
        }
    }

    /// Whether a node is kept out of the scalar kernels.
    #[inline]
    fn stands_alone(&mut self, f: &Function, id: Id) -> bool {
        match f.node(id) {
            Node::Fill(_) => f.ty(id).fixed_len().is_none_or(|len| len > MAX_LOCAL_LEN),
            Node::Step(_) => {
                let survey = self.survey(f, id);
                survey.unfit || survey.mapped_work > 0.0
            }
            _ => false,
        }
    }

    fn function(&mut self, f: &Arc<Function>) -> Result<Arc<Function>> {
        if let Some(done) = self.done.get(&Arc::as_ptr(f)) {
            return Ok(done.clone());
        }
        let mut alone: Vec<bool> = f.ids().map(|id| self.stands_alone(f, id)).collect();
        for id in f.ids() {
            match f.node(id) {
                Node::Output(step, _) => alone[id.index()] = alone[step.index()],
                // A fill that a map starts from may turn out not to be needed.
                Node::Step(_) if alone[id.index()] => {
                    f.operands(id).iter().for_each(|start| {
                        alone[start.index()] |= matches!(f.node(*start), Node::Fill(_))
                    });
                }
                _ => {}
            }
        }
        let b = Builder::new();
        let mut values = b.params(f.params());
        values.resize(f.node_count(), Id(0));
        let mut run = Vec::new();
        for id in f.ids().skip(f.params().len()) {
            if matches!(f.node(id), Node::Const(..) | Node::Table(_)) {
                b.copy(f, id, &mut values);
            } else if alone[id.index()] {
                self.scalar_run(&b, f, &std::mem::take(&mut run), &mut values)?;
                self.node(&b, f, id, &mut values)?;
            } else {
                run.push(id);
            }
        }
        self.scalar_run(&b, f, &run, &mut values)?;
        let done = b.finish(&f.results().iter().map(|id| values[id.index()]).collect::<Vec<_>>());
        self.done.insert(Arc::as_ptr(f), done.clone());
        Ok(done)
    }

    /// Adds consecutive nodes to `b`, as one kernel if they can be.
    fn scalar_run(
        &mut self,
        b: &Builder,
        f: &Function,
        run: &[Id],
        values: &mut [Id],
    ) -> Result<()> {
        if let Some(&last) = run
            .last()
            .filter(|_| run.iter().map(|&id| f.work(id)).sum::<f64>() > self.max_interpreted_work)
        {
            // For the time being, `values` leads into the kernel.
            let (kernel, mut outside) = (Builder::new(), FxHashMap::default());
            let mut operands = Vec::new();
            for &id in run {
                for &operand in f.operands(id) {
                    let is_constant = matches!(f.node(operand), Node::Const(..) | Node::Table(_));
                    if (is_constant || operand < run[0]) && !outside.contains_key(&operand) {
                        outside.insert(operand, values[operand.index()]);
                        if is_constant {
                            kernel.copy(f, operand, values);
                        } else {
                            operands.push(std::mem::replace(
                                &mut values[operand.index()],
                                kernel.param(f.ty(operand)),
                            ));
                        }
                    }
                }
                kernel.copy(f, id, values);
            }
            let exits: Vec<Id> =
                run.iter().copied().filter(|id| f.last_uses()[id.index()] > last.0).collect();
            let kernel =
                kernel.finish(&exits.iter().map(|id| values[id.index()]).collect::<Vec<_>>());
            outside.into_iter().for_each(|(id, value)| values[id.index()] = value);
            if let Some(point) = Point::new(&kernel, self.backend.instructions)? {
                exits
                    .iter()
                    .zip(b.step(native(point), &operands))
                    .for_each(|(id, output)| values[id.index()] = output);
                return Ok(());
            }
        }
        run.iter().try_for_each(|&id| self.node(b, f, id, values))
    }

    /// Adds a node to `b` for the interpreter, with what it runs compiled.
    fn node(&mut self, b: &Builder, f: &Function, id: Id, values: &mut [Id]) -> Result<()> {
        let Node::Step(index) = f.node(id) else {
            b.copy(f, id, values);
            return Ok(());
        };
        let (step, operands) = (f.step(index), f.operands(id));
        let map = if self.runs_across_lanes(f, id, step) {
            Map::new(f, step, operands, self.backend)?
        } else {
            None
        };
        let copied = |ids: &[Id]| ids.iter().map(|id| values[id.index()]).collect::<Vec<_>>();
        let outputs = if let Some((map, operands)) = map {
            b.step(native(map), &copied(&operands))
        } else {
            let bodies: Vec<_> =
                step.bodies.iter().map(|body| self.function(body)).collect::<Result<_>>()?;
            match step.kind {
                StepKind::Map(axes) => {
                    let footprint = Footprint::of(f, step, operands);
                    let is_shared = step.bodies[0].cost().has_solver
                        && (0..step.carries().len()).all(|output| footprint.is_disjoint(output));
                    let threads = if is_shared { self.backend.threads } else { 1 };
                    b.step(
                        native(Instances { body: bodies[0].clone(), axes, threads }),
                        &copied(operands),
                    )
                }
                _ => {
                    f.site(id).enter();
                    b.step(Step { kind: step.kind.clone(), bodies }, &copied(operands))
                }
            }
        };
        f.outputs(id).for_each(|(k, output)| values[output.index()] = outputs[k]);
        Ok(())
    }

    /// Whether a step is a map whose own instances, and not those of maps inside it, fill the lanes.
    fn runs_across_lanes(&mut self, f: &Function, id: Id, step: &Step) -> bool {
        if !is_large_map(f, id, step) {
            return false;
        }
        let (body, instances) = (&step.bodies[0], f.iterations(step, f.operands(id)));
        let inner = self.survey_body(body);
        let mostly_mapped = 2.0 * inner.mapped_work > body.cost().work;
        !(inner.unfit
            || (mostly_mapped && (instances < 8.0 || inner.largest_map > MAX_INNER_INSTANCES)))
    }
}
