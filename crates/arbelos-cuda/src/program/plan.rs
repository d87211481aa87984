//! Cutting a program into launches.
//!
//! A wide map is a kernel with a thread for each instance. The nodes between two such maps are a
//! kernel of one thread, whose scalars stay on the GPU. The host runs only the steps around wide maps.

use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Id, Node, Result, Step, StepKind};
use arbelos_source::c::cuda::{Instances, KernelSource};
use arbelos_transform::Footprint;
use rustc_hash::FxHashMap;

/// A map with less work than this is done before a launch of its own would have started.
const MIN_MAP_WORK: f64 = 2000.0;
/// A longer array is not local to a thread.
const MAX_LOCAL_LEN: usize = 256;
/// The host loops over a map of up to this many instances, if each holds a far wider map.
const MAX_HOST_ITERATIONS: f64 = 64.0;

pub(super) enum Task {
    Constant(u64),
    /// By its number among the plan's tables.
    Table(usize),
    /// With whether the elements need a value, which they do not if a map replaces them all.
    Fill(Element, bool),
    /// A kernel by its number, with the number of its extents.
    Launch(usize, usize),
    /// A step with its bodies.
    Step(Step, Vec<Arc<Block>>),
}

pub(super) struct Action {
    pub task: Task,
    /// Each with whether this is its last use.
    pub operands: Vec<(Id, bool)>,
    /// The nodes that take its results, by their positions.
    pub outputs: Vec<(usize, Id)>,
}

/// A function as actions on the values of its nodes.
pub(super) struct Block {
    pub actions: Vec<Action>,
    pub results: Vec<Id>,
    /// The parameters that nothing reads.
    pub unused: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub kernels: Vec<KernelSource>,
    pub tables: Vec<arbelos_ir::Buffer<'static>>,
    widths: FxHashMap<*const Function, f64>,
    done: FxHashMap<*const Function, Arc<Block>>,
}

/// The instances of a step, if it is a map whose instances can run side by side.
fn parallel(f: &Function, id: Id, step: &Step) -> Option<Instances> {
    let (StepKind::Map(axes @ 1..), operands) = (&step.kind, f.operands(id)) else { return None };
    let footprint = Footprint::of(f, step, operands);
    let is_shared: Vec<bool> =
        (0..step.carries().len()).map(|k| !footprint.is_disjoint(k)).collect();
    // Where instances replace one element, the last must win.
    let has_no_order = (0..is_shared.len()).all(|k| !is_shared[k] || footprint.only_adds(k));
    let extents = operands[..*axes].iter().map(|&extent| f.count(extent)).collect();
    let is_wide = f.iterations(step, operands) > 1.0 && f.work(id) >= MIN_MAP_WORK;
    (has_no_order && is_wide).then_some(Instances { extents, is_shared })
}

impl Plan {
    /// The instances of the widest map in a node that would be a kernel.
    fn width(&mut self, f: &Function, id: Id) -> f64 {
        let Node::Step(index) = f.node(id) else { return 0.0 };
        let step = f.step(index);
        let own = parallel(f, id, step).map_or(0.0, |_| f.iterations(step, f.operands(id)));
        self.inner_width(step).max(own)
    }

    fn inner_width(&mut self, step: &Step) -> f64 {
        let width = |body: &Arc<Function>| {
            let known = self.widths.get(&Arc::as_ptr(body)).copied();
            let width = known
                .unwrap_or_else(|| body.ids().map(|id| self.width(body, id)).fold(0.0, f64::max));
            self.widths.insert(Arc::as_ptr(body), width);
            width
        };
        step.bodies.iter().map(width).fold(0.0, f64::max)
    }

    fn launch(&mut self, f: &Function, instances: &Instances) -> Result<Task> {
        self.kernels.push(KernelSource::print(&format!("k{}", self.kernels.len()), f, instances)?);
        Ok(Task::Launch(self.kernels.len() - 1, instances.extents.len()))
    }

    /// The task of a node that is kept out of the kernels of one thread.
    fn task(&mut self, f: &Function, id: Id) -> Result<Option<Task>> {
        let step = match f.node(id) {
            Node::Fill(_) if f.ty(id).fixed_len().is_none_or(|len| len > MAX_LOCAL_LEN) => {
                return Ok(Some(Task::Fill(f.ty(id).element, !is_replaced(f, id))));
            }
            Node::Step(index) => f.step(index),
            _ => return Ok(None),
        };
        let (inner, iterations) = (self.inner_width(step), f.iterations(step, f.operands(id)));
        let is_host_loop = inner > 256.0 * iterations && iterations <= MAX_HOST_ITERATIONS;
        match parallel(f, id, step) {
            Some(instances) if !is_host_loop => self.launch(&step.bodies[0], &instances).map(Some),
            _ if inner == 0.0 => Ok(None),
            _ => {
                let bodies =
                    step.bodies.iter().map(|body| self.block(body)).collect::<Result<_>>()?;
                Ok(Some(Task::Step(step.clone(), bodies)))
            }
        }
    }

    /// Consecutive nodes as a kernel of one thread.
    fn serial(&mut self, f: &Function, run: &[Id]) -> Result<Option<Action>> {
        let (Some(&first), Some(&last)) = (run.first(), run.last()) else { return Ok(None) };
        let is_value = |id: &Id| !matches!(f.node(*id), Node::Step(_));
        let outputs: Vec<Id> = run
            .iter()
            .copied()
            .filter(|id| f.last_uses()[id.index()] > last.0 && is_value(id))
            .collect();
        let (b, mut known, mut operands) = (Builder::new(), FxHashMap::default(), Vec::new());
        for &operand in run.iter().flat_map(|&id| f.operands(id)) {
            if operand < first && !is_constant(f, operand) && !known.contains_key(&operand) {
                known.insert(operand, b.param(f.ty(operand)));
                operands.push((operand, false));
            }
        }
        let task = self.launch(&b.finish(&b.splice(f, &known, &outputs)), &Instances::default())?;
        Ok(Some(Action { task, operands, outputs: outputs.into_iter().enumerate().collect() }))
    }

    pub fn block(&mut self, f: &Arc<Function>) -> Result<Arc<Block>> {
        if let Some(done) = self.done.get(&Arc::as_ptr(f)) {
            return Ok(done.clone());
        }
        let (mut actions, mut run, mut after) = (Vec::new(), Vec::new(), Id(0));
        for id in f.ids().skip(f.params().len()).filter(|&id| !is_constant(f, id)) {
            if id <= after && after > Id(0) {
                continue;
            }
            let Some(task) = self.task(f, id)? else {
                run.push(id);
                continue;
            };
            actions.extend(self.serial(f, &std::mem::take(&mut run))?);
            let outputs: Vec<_> =
                if let Task::Fill(..) = task { vec![(0, id)] } else { f.outputs(id).collect() };
            after = outputs.last().map_or(id, |output| output.1);
            let operands = f.operands(id).iter().map(|&operand| (operand, false)).collect();
            actions.push(Action { task, operands, outputs });
        }
        actions.extend(self.serial(f, &run)?);

        let mut is_live = vec![false; f.node_count()];
        f.results().iter().for_each(|result| is_live[result.index()] = true);
        for (operand, is_last) in
            actions.iter_mut().rev().flat_map(|action| action.operands.iter_mut().rev())
        {
            *is_last = !std::mem::replace(&mut is_live[operand.index()], true);
        }
        let constant = |id: Id| {
            let task = match f.node(id) {
                Node::Const(_, bits) => Task::Constant(bits),
                Node::Table(index) => {
                    self.tables.push(f.table(index).clone());
                    Task::Table(self.tables.len() - 1)
                }
                _ => return None,
            };
            Some(Action { task, operands: Vec::new(), outputs: vec![(0, id)] })
        };
        actions.splice(..0, f.ids().filter(|id| is_live[id.index()]).filter_map(constant));
        let unused = (0..f.params().len()).filter(|&k| !is_live[k]).collect();
        let block = Arc::new(Block { actions, results: f.results().to_vec(), unused });
        self.done.insert(Arc::as_ptr(f), block.clone());
        Ok(block)
    }
}

fn is_constant(f: &Function, id: Id) -> bool {
    matches!(f.node(id), Node::Const(..) | Node::Table(_))
}

/// Whether a fill's one reader is a map that replaces all its elements.
fn is_replaced(f: &Function, fill: Id) -> bool {
    let reader = Id(f.last_uses()[fill.index()]);
    let (Some(len), true) = (f.ty(fill).fixed_len(), reader.index() < f.node_count()) else {
        return false;
    };
    let uses =
        (fill.0..=reader.0).flat_map(|id| f.operands(Id(id))).filter(|&&id| id == fill).count();
    let (Node::Step(index), 1) = (f.node(reader), uses) else { return false };
    let (step, operands) = (f.step(index), f.operands(reader));
    let output = step
        .carries()
        .position(|k| operands[k] == fill)
        .filter(|_| matches!(step.kind, StepKind::Map(_)));
    let block = output.and_then(|output| Footprint::of(f, step, operands).block(output, len));
    block.is_some_and(|block| block.gaps(len).all(|gap| gap.is_empty()))
}
