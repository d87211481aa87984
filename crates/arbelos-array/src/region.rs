//! Traces that their caller opens and closes, for a front end whose control flow is not closures.
//!
//! A [`Region`] is traced, and only afterwards told what its results are. Its [`Body`] then
//! becomes a call, an arm of a branch, or the body of a loop.

use std::sync::Arc;

use arbelos_ir::sync::lock;
use arbelos_ir::{
    Builder, Fault, Function, Id, Node, Op, Result, Scope, Step, StepKind, Type, Write, fail,
};

use crate::control::{branch, write_row};
use crate::recorder::{Context, MAX_DEPTH, Trace, record};
use crate::storage::{Ids, check_len};
use crate::{Spec, Traced, TracedArray};

/// Arms with up to this much work together are both computed, and their results selected.
const MAX_SELECTED_WORK: f64 = 100.0;

/// How an array passes into or out of a body.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Its shape and type.
    pub spec: Spec,
    /// Whether it is one IR array however small, as suits one that is written at traced indices.
    pub is_buffer: bool,
}

impl Slot {
    fn types(&self) -> Vec<Type> {
        match self.is_buffer {
            true => vec![Type::array(self.spec.dtype.element(), self.spec.size())],
            false => self.spec.types().collect(),
        }
    }
}

impl Context<'_> {
    /// Adds an argument.
    pub fn input(&self, spec: &Spec) -> TracedArray {
        let params: Ids = spec.types().map(|ty| self.param(ty)).collect();
        let array = self.array_of(spec, &mut params.iter().copied());
        self.recorder.inputs.borrow_mut().push((spec.clone(), params));
        array
    }

    /// The values that stand for an array in a slot. An absent array is zeros.
    fn put(&self, slot: &Slot, array: Option<&TracedArray>) -> Result<Vec<Id>> {
        Ok(match array {
            None => slot.types().into_iter().map(|ty| self.zero(ty)).collect(),
            Some(array)
                if array.shape() != &slot.spec.shape[..] || array.dtype != slot.spec.dtype =>
            {
                fail!(Signature, "expected {}, not {}", slot.spec, array.spec())
            }
            Some(array) if slot.is_buffer => vec![self.buffer(array)?],
            Some(array) => self.values(array)?.to_vec(),
        })
    }
}

/// A trace that may write to the arrays of the traces around it. They do not see those writes.
pub struct Region {
    trace: Arc<Trace>,
    is_owner: bool,
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.is_owner && !self.trace.is_open() {
            self.trace.end();
        }
    }
}

impl Default for Region {
    fn default() -> Region {
        Region::of(Trace::new(), true)
    }
}

impl Region {
    fn of(trace: Arc<Trace>, is_owner: bool) -> Region {
        lock(&trace.1).may_write = true;
        Region { trace, is_owner }
    }

    /// The innermost open trace, as a region.
    pub fn current() -> Option<Region> {
        Trace::current().map(|trace| Region::of(trace, false))
    }

    /// Records in this region until [`leave`](Self::leave). It may be entered again.
    pub fn enter(&self) -> Result<()> {
        self.trace.enter()
    }

    /// Goes back to the trace that was current before.
    pub fn leave(&self) {
        Trace::leave();
    }

    /// Whether an array's storage was made in this region.
    pub fn owns(&self, array: &TracedArray) -> bool {
        Arc::ptr_eq(&array.trace, &self.trace)
    }

    /// The whole of each outer storage that was written.
    pub fn written(&self) -> Vec<TracedArray> {
        lock(&self.trace.1).order.clone()
    }

    /// Adds an argument.
    pub fn input(&self, Slot { spec, is_buffer }: &Slot) -> Result<TracedArray> {
        let len = check_len(&spec.shape)?;
        self.trace.visit(|cx| {
            if !is_buffer {
                return Ok(cx.input(spec));
            }
            let param = cx.param(Type::array(spec.dtype.element(), len));
            cx.recorder.inputs.borrow_mut().push((spec.clone(), Ids::from_elem(param, 1)));
            Ok(cx.array_of_buffer(&spec.shape, spec.dtype, param))
        })
    }

    /// The function from the arguments so far to these results. The region must have been entered.
    pub fn close(&self, results: &[(Slot, Option<TracedArray>)]) -> Result<Body> {
        self.trace.visit(|cx| {
            let values = results.iter().map(|(slot, array)| cx.put(slot, array.as_ref()));
            let values = values.collect::<Result<Vec<_>>>()?;
            let mut function = cx.finish(&values.concat());
            if function.cost().depth as usize > 2 * MAX_DEPTH {
                fail!(Limit, "calls and loops nest more than {} deep", 2 * MAX_DEPTH);
            }
            let (inputs, captures) = (cx.recorder.inputs.borrow(), cx.recorder.captures.borrow());
            let own = inputs.iter().flat_map(|input| input.1.iter().copied());
            let order: Vec<Id> = own.chain(captures.iter().map(|capture| capture.2)).collect();
            if !order.is_sorted() {
                // An argument was added after something was captured.
                let b = Builder::new();
                let mut args: Vec<_> = order.iter().map(|&id| (id, b.param(cx.ty(id)))).collect();
                args.sort_unstable();
                let args: Vec<Id> = args.into_iter().map(|arg| arg.1).collect();
                function = b.finish(&b.step(Step::new(StepKind::Call, function), &args));
            }
            let slot = |(spec, params): &(Spec, Ids)| Slot {
                spec: spec.clone(),
                is_buffer: params.first().is_some_and(|&id| cx.ty(id).is_array()),
            };
            let is_given = |(values, result): (&Vec<Id>, &(Slot, Option<TracedArray>))| {
                std::iter::repeat_n(result.1.is_some(), values.len())
            };
            Ok(Body {
                function,
                inputs: inputs.iter().map(slot).collect(),
                outputs: results.iter().map(|result| result.0.clone()).collect(),
                is_given: values.iter().zip(results).flat_map(is_given).collect(),
                captures: captures.iter().map(|(trace, id, _)| (trace.clone(), *id)).collect(),
            })
        })
    }
}

/// What a [`Region`] computes. Its parameters are those of its inputs and then its captures.
pub struct Body {
    function: Arc<Function>,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
    /// For each result of the function, whether its value matters.
    is_given: Vec<bool>,
    captures: Vec<(Arc<Trace>, Id)>,
}

impl Body {
    /// As a function of arrays. None of its slots may be a small buffer.
    pub fn traced(&self) -> Traced {
        let specs = |slots: &[Slot]| slots.iter().map(|slot| slot.spec.clone()).collect();
        let (function, captures) = (self.function.clone(), self.captures.clone());
        Traced { function, inputs: specs(&self.inputs), outputs: specs(&self.outputs), captures }
    }

    /// Whether all that it captured can still be read.
    pub fn is_callable(&self) -> bool {
        self.captures.iter().all(|capture| capture.0.is_open())
    }

    /// For each argument, whether any of the first `count` results depends on it.
    pub fn reads(&self, count: usize) -> Vec<bool> {
        let f = &self.function;
        let wanted: usize = self.outputs[..count].iter().map(|slot| slot.types().len()).sum();
        let b = Builder::new();
        let f = arbelos_ir::simplify(&b.finish(&b.inline(f, &b.params(f.params()))[..wanted]));
        let mut needed = f.needed(f.results(), |_| false).into_iter();
        let is_read =
            |slot: &Slot| needed.by_ref().take(slot.types().len()).fold(false, |a, b| a | b);
        self.inputs.iter().map(is_read).collect()
    }

    fn captured(&self, cx: &Context) -> Result<Vec<Id>> {
        self.captures.iter().map(|(trace, id)| Ok(cx.fetch(trace, |_| Ok([*id]))?[0])).collect()
    }

    fn step(&self) -> Step {
        Step::new(StepKind::Call, self.function.clone())
    }

    fn operands(cx: &Context, slots: &[Slot], args: &[Option<TracedArray>]) -> Result<Vec<Id>> {
        let values = slots.iter().zip(args).map(|(slot, arg)| cx.put(slot, arg.as_ref()));
        Ok(values.collect::<Result<Vec<_>>>()?.concat())
    }

    fn starts(cx: &Context, slots: &[Slot], args: &[Option<TracedArray>]) -> Result<Vec<Id>> {
        Ok(Body::operands(cx, slots, args)?.into_iter().map(|start| cx.writable(start)).collect())
    }

    fn arrays(cx: &Context, slots: &[Slot], values: Vec<Id>) -> Vec<TracedArray> {
        let mut values = values.into_iter();
        let array = |Slot { spec, is_buffer }: &Slot| match is_buffer {
            true => cx.array_of_buffer(&spec.shape, spec.dtype, values.next().unwrap_or_default()),
            false => cx.array_of(spec, &mut values),
        };
        slots.iter().map(array).collect()
    }

    /// Records a call in the current trace.
    pub fn call(&self, args: &[Option<TracedArray>]) -> Result<Vec<TracedArray>> {
        if args.len() != self.inputs.len() {
            fail!(Signature, "expected {} arguments, not {}", self.inputs.len(), args.len());
        }
        record(|cx| {
            let operands = [Body::operands(cx, &self.inputs, args)?, self.captured(cx)?].concat();
            Ok(Body::arrays(cx, &self.outputs, cx.step(self.step(), &operands)))
        })
    }

    /// Records the results of `self` where the boolean `condition` holds, and else those of `other`.
    /// Neither has arguments, and their results have the same slots.
    pub fn branch(&self, other: &Body, condition: &TracedArray) -> Result<Vec<TracedArray>> {
        record(|cx| {
            let (arms, holds) = ([self, other], cx.scalars(condition)?[0]);
            let captured = [self.captured(cx)?, other.captured(cx)?];
            let is_plain = |f: &Function| {
                let is_total =
                    |node| matches!(node, Node::Const(..) | Node::Op(..) | Node::Check(..));
                f.ids().skip(f.params().len()).all(|id| is_total(f.node(id)))
                    && f.results().iter().all(|&id| !f.ty(id).is_array())
            };
            if arms.iter().all(|arm| is_plain(&arm.function))
                && arms.iter().map(|arm| arm.function.cost().work).sum::<f64>() <= MAX_SELECTED_WORK
            {
                let site = arbelos_ir::Site::current();
                let yes = speculate(cx, &self.function, &captured[0], cx.op(Op::Not, &[holds]));
                let no = speculate(cx, &other.function, &captured[1], holds);
                site.enter();
                let select = |k: usize| match (self.is_given[k], other.is_given[k]) {
                    (true, true) => cx.op(Op::Select, &[holds, yes[k], no[k]]),
                    (true, false) => yes[k],
                    (false, _) => no[k],
                };
                return Ok(Body::arrays(cx, &self.outputs, (0..yes.len()).map(select).collect()));
            }
            let results = branch(cx, holds, [0, 1].map(|k| (arms[k].step(), &captured[k][..])));
            Ok(Body::arrays(cx, &self.outputs, results))
        })
    }

    /// Records `count` runs of a body from an index and carries to the next carries. Returns the last
    /// carries, and then its further results, stacked, for which `count` must be known.
    pub fn repeat(
        &self,
        count: &TracedArray,
        starts: &[Option<TracedArray>],
    ) -> Result<Vec<TracedArray>> {
        record(|cx| {
            let (carried, stacked) = self.outputs.split_at(starts.len());
            let extent = cx.scalars(count)?[0];
            let shape = |slot: &Slot| {
                [&[cx.count(extent).unwrap_or(0).max(0) as usize], &slot.spec.shape[..]].concat()
            };
            let blank =
                |slot: &Slot| Ok(cx.zeros(slot.spec.dtype.element(), check_len(&shape(slot))?));
            let blanks: Vec<Id> = stacked.iter().map(blank).collect::<Result<_>>()?;
            let starts = Body::starts(cx, carried, starts)?;

            let scope = Scope::new(cx);
            let mut args = scope.bind_all(&[&[extent], &starts[..]].concat());
            let blanks = scope.bind_all(&blanks);
            args.extend(scope.import_all(&self.captured(cx)?));
            let mut results = scope.step(self.step(), &args);
            let mut rest = results.split_off(starts.len()).into_iter();
            for (&rows, slot) in blanks.iter().zip(stacked) {
                results.push(write_row(&scope, rows, &slot.spec, scope.val(args[0]), &mut rest));
            }
            let mut outputs = scope.close(StepKind::For, &results);
            let stacks = outputs.split_off(starts.len()).into_iter().zip(stacked);
            let stack =
                |(rows, slot): (Id, &Slot)| cx.array_of_buffer(&shape(slot), slot.spec.dtype, rows);
            Ok(Body::arrays(cx, carried, outputs).into_iter().chain(stacks.map(stack)).collect())
        })
    }

    /// Records a map whose body goes from its indices to a position in the storage of `target`, and
    /// the value to write there. Each extent is a traced count, with a limit that it never exceeds.
    pub fn sweep(
        &self,
        extents: &[(TracedArray, usize)],
        mode: Write,
        target: &TracedArray,
    ) -> Result<()> {
        record(|cx| {
            cx.prepare_write(target)?;
            let extent = |(count, limit): &(TracedArray, usize)| {
                Ok(cx.val(cx.scalars(count)?[0]).min(*limit as i64).id)
            };
            let extents: Vec<Id> = extents.iter().map(extent).collect::<Result<_>>()?;
            let captured = self.captured(cx)?;
            let storage =
                cx.map(&extents, cx.writable(cx.storage(target)?), |scope, indices, array| {
                    let indices = indices.iter().map(|index| index.id);
                    let args: Vec<Id> = indices.chain(scope.import_all(&captured)).collect();
                    let results = scope.inline(&self.function, &args);
                    array.write(mode, scope.val(results[0]), scope.val(results[1]))
                });
            cx.set_storage(target, storage);
            Ok(())
        })
    }

    /// As [`repeat`](Self::repeat), for a body whose last result says whether to go on. `first` says
    /// whether to start. Needing more than `limit` iterations is a failure.
    pub fn repeat_while(
        &self,
        first: &TracedArray,
        limit: Option<i64>,
        starts: &[Option<TracedArray>],
    ) -> Result<Vec<TracedArray>> {
        record(|cx| {
            let carried = &self.outputs[..starts.len()];
            let (first, starts) = (cx.scalars(first)?[0], Body::starts(cx, carried, starts)?);
            let scope = Scope::new(cx);
            let mut args =
                scope.bind_all(&[&[first, cx.int(0)], &starts[..]].concat()).split_off(1);
            args.extend(scope.import_all(&self.captured(cx)?));
            let (done, mut results) = (scope.val(args[0]), scope.step(self.step(), &args));
            let mut again = scope.val(results.pop().unwrap_or_default());
            if let Some(limit) = limit {
                again = again.require(done.lt(limit), Fault::StepLimit);
            }
            let results = [&[again.id, (done + 1).id], &results[..]].concat();
            Ok(Body::arrays(cx, carried, scope.close(StepKind::While, &results).split_off(2)))
        })
    }
}

/// Adds scalar code to `b`, with checks that hold wherever it `is_idle`.
fn speculate(b: &Builder, f: &Function, args: &[Id], is_idle: Id) -> Vec<Id> {
    let mut values = args.to_vec();
    values.resize(f.node_count(), Id(0));
    for id in f.ids() {
        let Node::Check(fault, [value, holds]) = f.node(id) else {
            b.copy(f, id, &mut values);
            continue;
        };
        f.site(id).enter();
        let holds = b.op(Op::Or, &[values[holds.index()], is_idle]);
        values[id.index()] = b.check(fault, values[value.index()], holds);
    }
    f.results().iter().map(|id| values[id.index()]).collect()
}
