//! Making a plan.

use std::sync::Arc;

use arbelos_ir::{Buffer, Builder, Function, Id, Node, Result, Step, StepKind, Type, fail};
use arbelos_transform::Footprint;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Action, Loop, Operands, Plan, PlanBody, PlanSlot, Repetition, Routine, Slots, Task};

/// A back end, as the planner sees it. A step is given as node `id` of `f`.
pub trait Target {
    /// Compiled code that runs once.
    type Kernel;
    /// Compiled code that runs for each instance of a map.
    type Map;
    /// A longer array has a slot, and is not local to a kernel.
    const MAX_LOCAL_LEN: usize;
    /// Whether the program's arguments stay in their slots unchanged, for another run.
    const KEEPS_ARGUMENTS: bool;

    /// Whether a map is *wide*: worth an action of its own, and not a loop in the kernel around it.
    fn is_wide(&self, f: &Function, id: Id, step: &Step) -> bool;
    /// Whether a wide map should be one kernel, which makes loops of the wide maps inside it.
    fn absorbs(&self, instances: f64, body: &Function, inner: InnerMaps) -> bool;
    /// Whether the instances of a wide map that is not one kernel should be shared among threads.
    fn shares(&self, _instances: f64, _body: &Function, _inner: InnerMaps) -> bool {
        false
    }
    /// Compiles a function. If it cannot be one kernel, the planner cuts it further.
    fn kernel(&mut self, f: &Function) -> Result<Option<Self::Kernel>>;
    /// Compiles a wide map. If it cannot be one kernel, the planner makes a loop of it.
    fn map(&mut self, f: &Function, id: Id, step: &Step) -> Result<Option<Self::Map>>;
}

/// The wide maps that a function holds, at any depth.
#[derive(Clone, Copy, Default)]
pub struct InnerMaps {
    /// The work in all of them.
    pub work: f64,
    /// The work in one run of the heaviest.
    pub heaviest: f64,
    /// The instances of the widest.
    pub widest: f64,
    /// Whether there is also a callback, which takes Python's lock and so gains nothing from threads.
    has_callback: bool,
}

impl InnerMaps {
    fn and(self, other: InnerMaps) -> InnerMaps {
        InnerMaps {
            work: self.work + other.work,
            heaviest: self.heaviest.max(other.heaviest),
            widest: self.widest.max(other.widest),
            has_callback: self.has_callback || other.has_callback,
        }
    }
}

impl<T: Target> Plan<T> {
    /// Plans a function that has been through `prepare`.
    pub fn new(f: &Function, target: &mut T) -> Result<Plan<T>> {
        let (scalars, tables, summaries, bodies) = Default::default();
        let mut planner = Planner { target, scalars, array_count: 0, tables, summaries, bodies };
        let main = planner.body(f, T::KEEPS_ARGUMENTS)?;
        let Planner { scalars, array_count, tables, .. } = planner;
        Ok(Plan { main, tables, scalars, array_count })
    }
}

struct Planner<'t, T: Target> {
    target: &'t mut T,
    scalars: Vec<u64>,
    array_count: usize,
    tables: Vec<(PlanSlot, Buffer<'static>)>,
    summaries: FxHashMap<*const Function, InnerMaps>,
    bodies: FxHashMap<*const Function, Arc<PlanBody<T>>>,
}

/// A function that is being planned.
struct Cut<'f, T: Target> {
    f: &'f Function,
    actions: Vec<Action<T>>,
    slots: FxHashMap<Id, PlanSlot>,
    /// The arrays that never leave their slots.
    kept: FxHashSet<PlanSlot>,
    /// The nodes that are kept out of the scalar kernels.
    is_alone: Vec<bool>,
    /// For each node, its copy in the kernel that is being built.
    copies: Vec<Id>,
}

fn is_constant(f: &Function, id: Id) -> bool {
    matches!(f.node(id), Node::Const(..) | Node::Table(_))
}

/// The slot of each of some values, in order.
fn numbered(types: &[Type], mut slots: Slots) -> impl Iterator<Item = PlanSlot> {
    let next = move |ty: &Type| match ty.is_array() {
        true => slots.arrays.next(),
        false => slots.scalars.next(),
    };
    types.iter().filter_map(next)
}

impl<T: Target> Planner<'_, T> {
    fn is_wide(&self, f: &Function, id: Id, step: &Step) -> bool {
        matches!(step.kind, StepKind::Map(1..)) && self.target.is_wide(f, id, step)
    }

    /// What one run of each of a step's bodies holds.
    fn inside(&mut self, step: &Step) -> InnerMaps {
        let mut all = InnerMaps::default();
        for body in &step.bodies {
            let known = self.summaries.get(&Arc::as_ptr(body)).copied();
            let own = known.unwrap_or_else(|| {
                body.ids().fold(InnerMaps::default(), |all, id| all.and(self.summary(body, id)))
            });
            self.summaries.insert(Arc::as_ptr(body), own);
            all = all.and(own);
        }
        all
    }

    /// What a node is or holds.
    fn summary(&mut self, f: &Function, id: Id) -> InnerMaps {
        let Node::Step(index) = f.node(id) else { return InnerMaps::default() };
        let step = f.step(index);
        if let StepKind::External(external) = &step.kind {
            let has_callback = !external.is_solver() && external.in_place().is_none();
            return InnerMaps { has_callback, ..InnerMaps::default() };
        }
        let (inner, iterations) = (self.inside(step), f.iterations(step, f.operands(id)));
        let (work, widest) = (f.work(id), iterations.max(inner.widest));
        match self.is_wide(f, id, step) {
            true => InnerMaps { work, heaviest: work, widest, ..inner },
            false => InnerMaps { work: iterations * inner.work, ..inner },
        }
    }

    #[inline]
    fn stands_alone(&mut self, f: &Function, id: Id) -> bool {
        match f.node(id) {
            Node::Fill(_) => f.ty(id).fixed_len().is_none_or(|len| len > T::MAX_LOCAL_LEN),
            Node::Step(index) => {
                matches!(f.step(index).kind, StepKind::External(_))
                    || f.step(index).bodies.iter().any(|body| body.cost().has_opaque)
                    || self.summary(f, id).widest > 0.0
            }
            _ => false,
        }
    }

    fn slots(&mut self, types: &[Type]) -> Slots {
        let (first, count) = (self.scalars.len(), types.iter().filter(|ty| ty.is_array()).count());
        self.scalars.resize(first + types.len() - count, 0);
        self.array_count += count;
        Slots {
            scalars: first..self.scalars.len(),
            arrays: self.array_count - count..self.array_count,
        }
    }

    /// Adds an action, and returns the slots of its results.
    fn push(
        &mut self,
        cut: &mut Cut<T>,
        task: Task<T>,
        operands: Operands,
        types: &[Type],
    ) -> Vec<PlanSlot> {
        let results = self.slots(types);
        cut.actions.push(Action { task, operands, results: results.clone(), dead: Vec::new() });
        numbered(types, results).collect()
    }

    /// The slot of a node. A constant, and a fill that stands alone, gets one when it is first read.
    fn slot(&mut self, cut: &mut Cut<T>, id: Id) -> PlanSlot {
        if let Some(&slot) = cut.slots.get(&id) {
            return slot;
        }
        let (f, ty) = (cut.f, cut.f.ty(id));
        let slot = match f.node(id) {
            Node::Const(_, bits) => {
                self.scalars.push(bits);
                self.scalars.len() - 1
            }
            Node::Table(index) => {
                let slot = self.slots(&[ty]).arrays.start;
                self.tables.push((slot, f.table(index).clone()));
                cut.kept.insert(slot);
                slot
            }
            Node::Fill(operands) => {
                let operands = self.operands(cut, &operands, &[]);
                self.push(cut, Task::Fill(ty.element, None), operands, &[ty])[0]
            }
            _ => unreachable!("operands come before their users"),
        };
        cut.slots.insert(id, slot);
        slot
    }

    /// The slots of some nodes, where `given` does not have another for that position.
    fn operands(&mut self, cut: &mut Cut<T>, ids: &[Id], given: &[(usize, PlanSlot)]) -> Operands {
        let mut operands = Operands::default();
        for (k, &id) in ids.iter().enumerate() {
            let given = given.iter().find(|each| each.0 == k);
            let slot = given.map_or_else(|| self.slot(cut, id), |each| each.1);
            match cut.f.ty(id).is_array() {
                true => operands.arrays.push((slot, false)),
                false => operands.scalars.push(slot),
            }
        }
        operands
    }

    fn inner_body(&mut self, f: &Arc<Function>) -> Result<Arc<PlanBody<T>>> {
        if let Some(body) = self.bodies.get(&Arc::as_ptr(f)) {
            return Ok(body.clone());
        }
        let body = Arc::new(self.body(f, false)?);
        self.bodies.insert(Arc::as_ptr(f), body.clone());
        Ok(body)
    }

    fn body(&mut self, f: &Function, keeps_arguments: bool) -> Result<PlanBody<T>> {
        let (params, count) = (self.slots(f.params()), f.params().len());
        let mut cut = Cut {
            f,
            actions: Vec::new(),
            slots: f.ids().zip(numbered(f.params(), params.clone())).collect(),
            kept: params.arrays.clone().filter(|_| keeps_arguments).collect(),
            is_alone: f.ids().map(|id| self.stands_alone(f, id)).collect(),
            copies: Vec::new(),
        };
        // One kernel needs no copy of a function, which may be long. It would copy an array that is
        // only handed on.
        let is_computed = |id: &Id| id.index() >= count && !is_constant(f, *id);
        if !cut.is_alone.contains(&true)
            && f.results().iter().any(is_computed)
            && f.results().iter().all(|id| is_computed(id) || !f.ty(*id).is_array())
            && let Some(kernel) = self.target.kernel(f)?
        {
            let operands = self.operands(&mut cut, &f.ids().take(count).collect::<Vec<_>>(), &[]);
            self.push(&mut cut, Task::Kernel(kernel), operands, &f.result_types());
            let Slots { scalars, arrays } = cut.actions[0].results.clone();
            let arrays = arrays.map(|slot| (slot, false)).collect();
            return Ok(cut.finish(params, Operands { scalars: scalars.collect(), arrays }));
        }
        // A step's start is made where the step can take it over.
        let is_step = |id: &Id| cut.is_alone[id.index()] && matches!(f.node(*id), Node::Step(_));
        for step in f.ids().filter(is_step).collect::<Vec<_>>() {
            for operand in f.operands(step) {
                cut.is_alone[operand.index()] |= matches!(f.node(*operand), Node::Fill(_));
            }
        }
        let mut run: Vec<Id> = Vec::new();
        for id in f.ids().filter(is_computed) {
            let reads_run = || f.operands(id).iter().any(|id| run.binary_search(id).is_ok());
            match (f.node(id), cut.is_alone[id.index()]) {
                (Node::Output(step, _), _) if cut.is_alone[step.index()] => {}
                (_, false) => run.push(id),
                (Node::Fill(_), true) if !reads_run() => {}
                (node, true) => {
                    self.kernels(&mut cut, &std::mem::take(&mut run))?;
                    if let Node::Step(index) = node {
                        self.step(&mut cut, id, f.step(index))?;
                    }
                }
            }
        }
        self.kernels(&mut cut, &run)?;
        let results = self.operands(&mut cut, f.results(), &[]);
        Ok(cut.finish(params, results))
    }

    /// Adds consecutive nodes as one kernel, or else as halves.
    fn kernels(&mut self, cut: &mut Cut<T>, run: &[Id]) -> Result<()> {
        let (f, Some(&first), Some(&last)) = (cut.f, run.first(), run.last()) else {
            return Ok(());
        };
        let (b, mut seen, mut inputs) = (Builder::new(), FxHashSet::default(), Vec::new());
        cut.copies.resize(f.node_count(), Id(0));
        for &id in run {
            for &operand in f.operands(id) {
                if is_constant(f, operand) {
                    b.copy(f, operand, &mut cut.copies);
                } else if (operand < first || cut.is_alone[operand.index()]) && seen.insert(operand)
                {
                    cut.copies[operand.index()] = b.param(f.ty(operand));
                    inputs.push(operand);
                }
            }
            b.copy(f, id, &mut cut.copies);
        }
        let exits: Vec<Id> =
            run.iter().copied().filter(|id| f.last_uses()[id.index()] > last.0).collect();
        let part = b.finish(&exits.iter().map(|id| cut.copies[id.index()]).collect::<Vec<_>>());
        drop(b);
        if let Some(kernel) = self.target.kernel(&part)? {
            let operands = self.operands(cut, &inputs, &[]);
            let results = self.push(cut, Task::Kernel(kernel), operands, &part.result_types());
            cut.slots.extend(exits.into_iter().zip(results));
            return Ok(());
        }
        // A step stays with its outputs.
        let starts = (1..run.len()).filter(|&k| !matches!(f.node(run[k]), Node::Output(..)));
        match (starts.min_by_key(|k| k.abs_diff(run.len() / 2)), f.node(first)) {
            (Some(half), _) => {
                self.kernels(cut, &run[..half])?;
                self.kernels(cut, &run[half..])
            }
            (None, Node::Step(index)) => self.step(cut, first, f.step(index)),
            _ => fail!(Limit, "an array of the type {} is too long for a kernel", f.ty(first)),
        }
    }

    /// Adds a step as an action of its own.
    fn step(&mut self, cut: &mut Cut<T>, id: Id, step: &Step) -> Result<()> {
        let (f, ids, types) = (cut.f, cut.f.operands(id), step.result_types());
        let mut starts = Vec::new();
        let task = match &step.kind {
            StepKind::External(external) => Task::Routine(Routine {
                external: external.clone(),
                bodies: step.bodies.clone(),
                params: ids.iter().map(|&id| f.ty(id)).collect(),
                results: types.clone(),
                site: f.site(id),
            }),
            StepKind::Call => Task::Call(self.inner_body(&step.bodies[0])?),
            StepKind::Branch => {
                Task::Branch([self.inner_body(&step.bodies[0])?, self.inner_body(&step.bodies[1])?])
            }
            StepKind::For => self.repeat(step, Repetition::For)?,
            StepKind::While => self.repeat(step, Repetition::While)?,
            StepKind::Map(axes) => {
                // A map gets a fill of its own, which spares the elements that it replaces.
                let footprint = Footprint::of(f, step, ids);
                for (k, ty) in step.carries().zip(&types) {
                    if let (Node::Fill(operands), Some(len)) = (f.node(ids[k]), ty.fixed_len())
                        && cut.is_alone[ids[k].index()]
                    {
                        let task = Task::Fill(ty.element, footprint.block(k - axes, len));
                        let operands = self.operands(cut, &operands, &[]);
                        starts.push((k, self.push(cut, task, operands, &[*ty])[0]));
                    }
                }
                self.map(f, id, step, &footprint)?
            }
        };
        let operands = self.operands(cut, ids, &starts);
        let results = self.push(cut, task, operands, &types);
        cut.slots.extend(f.outputs(id).map(|(k, output)| (output, results[k])));
        Ok(())
    }

    fn repeat(&mut self, step: &Step, order: Repetition) -> Result<Task<T>> {
        Ok(Task::Loop(Loop { body: self.inner_body(&step.bodies[0])?, axes: step.axes(), order }))
    }

    fn map(&mut self, f: &Function, id: Id, step: &Step, footprint: &Footprint) -> Result<Task<T>> {
        let (body, instances) = (&step.bodies[0], f.iterations(step, f.operands(id)));
        let (inner, is_wide) = (self.inside(step), self.is_wide(f, id, step));
        if is_wide
            && !body.cost().has_opaque
            && self.target.absorbs(instances, body, inner)
            && let Some(map) = self.target.map(f, id, step)?
        {
            return Ok(Task::Map(map));
        }
        // A body may read the length of an output that is not fixed, and then copy that output.
        let is_apart =
            |(k, ty): (usize, &Type)| ty.fixed_len().is_some() && footprint.is_disjoint(k);
        let is_parallel = is_wide
            && (body.cost().has_solver || !inner.has_callback)
            && self.target.shares(instances, body, inner)
            && step.result_types().iter().enumerate().all(is_apart);
        self.repeat(step, if is_parallel { Repetition::Parallel } else { Repetition::Instances })
    }
}

impl<T: Target> Cut<'_, T> {
    /// Marks the last read of each array.
    fn finish(mut self, params: Slots, mut results: Operands) -> PlanBody<T> {
        let mut live = self.kept;
        results.arrays.iter_mut().rev().for_each(|(slot, is_last)| *is_last = live.insert(*slot));
        for Action { task, operands, results, dead } in self.actions.iter_mut().rev() {
            dead.extend(results.arrays.clone().filter(|slot| !live.contains(slot)));
            // A kernel must not write an array in place that it also reads as another operand.
            let is_kernel = matches!(task, Task::Kernel(_) | Task::Map(_));
            let mut counts = FxHashMap::<PlanSlot, usize>::default();
            operands.arrays.iter().for_each(|each| *counts.entry(each.0).or_default() += 1);
            for (slot, is_last) in operands.arrays.iter_mut().rev() {
                if live.insert(*slot) {
                    *is_last = !is_kernel || counts[&*slot] == 1;
                    dead.push(*slot);
                }
            }
        }
        let unused = params.arrays.clone().filter(|slot| !live.contains(slot)).collect();
        PlanBody { params, results, actions: self.actions, work: self.f.cost().work, unused }
    }
}
