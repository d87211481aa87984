//! Questions about a trace so far: how large it is, what in it is constant, and how it can fail.

use std::collections::BTreeMap;
use std::sync::Arc;

use arbelos_ir::{
    Buffer, Builder, Element, Fault, Function, Id, Node, Op, Result, Site, StepKind, Value,
};
use rustc_hash::FxHashSet;

use crate::recorder::{Context, record};
use crate::storage::Storage;
use crate::{Dtype, Spec, TracedArray, from_values};

/// A step takes as long to compile as this many operations, beside those of its bodies.
const STEP_SIZE: u64 = 100;
/// Index expressions are compared to this depth.
const MAX_AFFINE_DEPTH: u32 = 12;

/// What is known of the nodes that have been looked at.
#[derive(Default)]
pub(crate) struct Progress {
    /// Whether each follows from constants alone.
    is_constant: Vec<bool>,
    size: u64,
}

impl Progress {
    fn catch_up(&mut self, f: &Function) {
        for id in (self.is_constant.len() as u32..f.node_count() as u32).map(Id) {
            let (is_source, size) = match f.node(id) {
                Node::Param(_) | Node::Op(Op::ByPrecision | Op::Cusp | Op::SpreadRate, _) => {
                    (true, 1)
                }
                Node::Const(..) => (false, 0),
                Node::Table(index) => (false, f.table(index).len() as u64 / 64),
                Node::Step(index) => {
                    let step = f.step(index);
                    let bodies = step.bodies.iter().map(|body| body.cost().size).sum::<u64>();
                    let is_call = matches!(step.kind, StepKind::Call);
                    let runs_outside = step.is_opaque() || step.bodies.iter().any(|f| calls_out(f));
                    (runs_outside, if is_call { bodies } else { STEP_SIZE + bodies })
                }
                _ => (false, 1),
            };
            self.size = self.size.saturating_add(size);
            let is_constant = !is_source && f.operands(id).iter().all(|id| self.is_constant[id]);
            self.is_constant.push(is_constant);
        }
    }
}

fn calls_out(f: &Function) -> bool {
    f.cost().has_solver || f.cost().has_opaque
}

/// The size of the current trace, as a count of operations.
pub fn trace_size() -> Result<u64> {
    record(|cx| {
        let progress = &mut *cx.recorder.progress.borrow_mut();
        progress.catch_up(&cx.function());
        Ok(progress.size)
    })
}

/// A way in which a run can fail.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Failure {
    /// A check.
    Check(Fault, Site),
    /// A step that is run whole, by its description.
    Step(String, Site),
}

impl Failure {
    /// The number of nodes in the current trace.
    pub fn mark() -> Result<usize> {
        record(|cx| Ok(cx.function().node_count()))
    }

    /// Those of the nodes that the current trace has gained since a [`mark`](Self::mark).
    pub fn since(mark: usize) -> Result<Vec<Failure>> {
        record(|cx| {
            let (f, mut seen, mut all) = (cx.function(), FxHashSet::default(), Vec::new());
            let mut pending = vec![(&*f, mark, Site::NONE)];
            while let Some((f, first, outer)) = pending.pop() {
                for id in f.ids().skip(first) {
                    let site = Some(f.site(id)).filter(|&site| site != Site::NONE).unwrap_or(outer);
                    match f.node(id) {
                        Node::Check(fault, _) => all.push(Failure::Check(fault, site)),
                        Node::Step(index) => {
                            let step = f.step(index);
                            if let (StepKind::External(external), true) =
                                (&step.kind, step.is_opaque())
                                && !(&**external as &dyn std::any::Any)
                                    .is::<crate::sort::SortStep>()
                            {
                                all.push(Failure::Step(external.describe(), site));
                            }
                            let bodies =
                                step.bodies.iter().filter(|&f| seen.insert((Arc::as_ptr(f), site)));
                            pending.extend(bodies.map(|body| (&**body, 0, site)));
                        }
                        _ => {}
                    }
                }
            }
            Ok(all)
        })
    }
}

/// Adds `factor` times an integer to a sum of multiples of nodes, in which `None` stands for one.
fn add_terms(f: &Function, id: Id, factor: i64, depth: u32, sum: &mut BTreeMap<Option<Id>, i64>) {
    let mut inner = |id, by: i64| add_terms(f, id, factor.wrapping_mul(by), depth + 1, sum);
    let (key, by) = match f.node(id) {
        Node::Const(_, bits) => (None, bits as i64),
        _ if depth == MAX_AFFINE_DEPTH => (Some(id), 1),
        Node::Check(_, [value, _]) => return inner(value, 1),
        Node::Op(op @ (Op::Add | Op::Sub), [a, b, _]) => {
            inner(a, 1);
            return inner(b, if op == Op::Add { 1 } else { -1 });
        }
        Node::Op(Op::Mul, [a, b, _]) => match (f.count(a), f.count(b)) {
            (Some(by), _) => return inner(b, by),
            (_, Some(by)) => return inner(a, by),
            _ => (Some(id), 1),
        },
        _ => (Some(id), 1),
    };
    let total = sum.entry(key).or_default();
    *total = total.wrapping_add(factor.wrapping_mul(by));
}

impl Context<'_> {
    fn is_constant(&self, id: Id) -> bool {
        let progress = &mut *self.recorder.progress.borrow_mut();
        if id.index() >= progress.is_constant.len() {
            progress.catch_up(&self.function());
        }
        progress.is_constant[id]
    }
}

impl TracedArray {
    /// Whether the elements follow from constants alone, with no argument, symbol or solver.
    pub fn is_constant(&self) -> Result<bool> {
        let is_constant = |cx: &Context, slot: usize| match &cx.recorder.storages.borrow()[slot] {
            Storage::Scalars(all) => self.layout.positions().all(|k| cx.is_constant(all[k])),
            Storage::Buffer(buffer, assigned) if self.size() == 1 => {
                cx.is_constant(*assigned.get(&(self.layout.offset as usize)).unwrap_or(buffer))
            }
            Storage::Buffer(buffer, assigned) => {
                cx.is_constant(*buffer) && assigned.values().all(|&id| cx.is_constant(id))
            }
            Storage::Stale(_) => false,
        };
        Ok(self.shift.is_none() && record(|cx| cx.inspect(self, is_constant))?)
    }

    /// The elements of an array that [`is_constant`](Self::is_constant). Those that have not folded
    /// are computed by `run`, and a storage of nothing else then becomes a constant.
    pub fn evaluate(
        &self,
        run: impl FnOnce(&Arc<Function>) -> Result<Vec<Value<'static>>>,
    ) -> Result<Option<Buffer<'static>>> {
        if !self.is_constant()? {
            return Ok(None);
        }
        if let Some(known) = self.known()? {
            return Ok(Some(known));
        }
        let base = self.base()?;
        let is_whole = base.is_constant()?;
        let (part, (trace, slot)) =
            (if is_whole { &base } else { self }, record(|cx| Ok(cx.locate(self)))?);
        let f = trace.visit(|cx| {
            let (values, b) = (cx.values(part)?, Builder::new());
            let site = Site::current();
            let f = b.finish(&b.splice(&cx.function(), &Default::default(), &values));
            site.enter();
            Ok(f)
        })?;
        let data = from_values(&[Spec::new(part.shape(), part.dtype)], run(&f)?).remove(0);
        if !is_whole {
            return Ok(Some(data));
        }
        trace.visit(|cx| {
            let contents = match base.spec().is_unrolled() {
                true => Storage::Scalars(
                    data.iter().map(|bits| cx.constant(data.element(), bits)).collect(),
                ),
                false => Storage::Buffer(cx.table(data), BTreeMap::new()),
            };
            cx.recorder.storages.borrow_mut()[slot] = contents;
            Ok(())
        })?;
        self.known()
    }

    /// `self - other` for two integers, if that is the same whatever they are.
    pub fn distance(&self, other: &TracedArray) -> Result<Option<i64>> {
        if [self, other].iter().any(|x| x.size() != 1 || x.dtype.element() != Element::I64) {
            return Ok(None);
        }
        record(|cx| {
            let (ends, mut sum) = ([cx.scalars(self)?[0], cx.scalars(other)?[0]], BTreeMap::new());
            add_terms(&cx.function(), ends[0], 1, 0, &mut sum);
            add_terms(&cx.function(), ends[1], -1, 0, &mut sum);
            let constant = sum.remove(&None).unwrap_or(0);
            Ok(sum.values().all(|&factor| factor == 0).then_some(constant))
        })
    }

    /// This array, with a first element that fails at the current site unless `holds`, a boolean.
    pub fn require(&self, holds: &TracedArray) -> Result<TracedArray> {
        let holds = holds.astype(Dtype::Bool)?;
        let checked = |x: &TracedArray| {
            crate::elementwise(&[x, &holds], self.dtype, |x| x[0].require(x[1], Fault::Raised))
        };
        if self.ndim() == 0 {
            return Ok(checked(self)?.with_weak(self.weak));
        }
        let copy = self.copy()?;
        let first = copy.reshape(&[-1])?.narrow(0, 0, self.size().min(1));
        first.assign(&checked(&first)?)?;
        Ok(copy)
    }
}
