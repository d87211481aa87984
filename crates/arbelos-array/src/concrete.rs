//! The concrete values of a trace: what its arrays hold in the call that is being traced.
//!
//! They are computed on demand and kept, so that many questions cost as much as one run.

use std::sync::Arc;

use arbelos_ir::{Buffer, Builder, Function, Id, Node, Result, Site, Value};
use rustc_hash::FxHashSet;

use crate::recorder::{Context, Trace, record};
use crate::{TracedArray, from_values, to_values};

/// Computed arrays are forgotten once they take this many bytes together.
const MAX_KEPT_BYTES: usize = 1 << 28;

type Run<'r> = &'r dyn Fn(&Arc<Function>) -> Result<Vec<Value<'static>>>;

/// The values of the nodes that have been given or computed.
#[derive(Default)]
pub(crate) struct Concrete {
    values: Vec<Option<Value<'static>>>,
    /// The computed arrays among them, and their size.
    arrays: Vec<Id>,
    bytes: usize,
    /// For each node, its copy in the function that was last built.
    copies: Vec<Id>,
}

impl Concrete {
    fn get(&self, id: Id) -> Option<&Value<'static>> {
        self.values.get(id.index())?.as_ref()
    }

    fn set(&mut self, id: Id, value: Value<'static>) {
        self.values.resize(self.values.len().max(id.index() + 1), None);
        self.values[id] = Some(value);
    }

    fn keep(&mut self, id: Id, value: Value<'static>) {
        if let Value::Array(buffer) = &value {
            self.bytes += buffer.bytes().len();
            self.arrays.push(id);
        }
        self.set(id, value);
    }

    /// The nodes without a value that `wanted` depends on, in order.
    fn missing(&mut self, f: &Function, wanted: &[Id]) -> Vec<Id> {
        if self.bytes > MAX_KEPT_BYTES {
            self.bytes = 0;
            self.arrays.drain(..).for_each(|id| self.values[id] = None);
        }
        let (mut pending, mut seen) = (wanted.to_vec(), FxHashSet::default());
        while let Some(id) = pending.pop() {
            if self.get(id).is_none() && seen.insert(id) {
                pending.extend(f.operands(id).iter());
            }
        }
        let mut missing: Vec<Id> = seen.into_iter().collect();
        missing.sort_unstable();
        missing
    }

    /// A function without parameters for the missing nodes, and the nodes that its results are.
    fn function(&mut self, f: &Function, missing: &[Id]) -> (Arc<Function>, Vec<Id>) {
        let (b, site, mut results) = (Builder::new(), Site::current(), Vec::new());
        self.copies.resize(f.node_count(), Id(0));
        for &id in missing.iter().filter(|&&id| !matches!(f.node(id), Node::Param(_))) {
            for &operand in f.operands(id).iter() {
                self.copies[operand] = match self.get(operand) {
                    Some(Value::Scalar(bits)) => b.constant(f.ty(operand).element, *bits),
                    Some(Value::Array(buffer)) => b.table(buffer.clone()),
                    None => continue,
                };
            }
            b.copy(f, id, &mut self.copies);
            match f.node(id) {
                Node::Step(_) => results.extend(f.outputs(id).map(|(_, output)| output)),
                Node::Output(..) => {}
                _ => results.push(id),
            }
        }
        // A back end gives the scalars first.
        results.sort_by_key(|&id| f.ty(id).is_array());
        let copies: Vec<Id> = results.iter().map(|id| self.copies[id]).collect();
        let function = b.finish(&copies);
        site.enter();
        (function, results)
    }
}

/// The values of some nodes of a trace, unless they depend on an argument that was given none.
fn evaluate(trace: &Arc<Trace>, wanted: &[Id], run: Run) -> Result<Option<Vec<Value<'static>>>> {
    let (missing, captures) = trace.visit(|cx| {
        let (f, captures) = (cx.function(), cx.recorder.captures.borrow());
        let missing = cx.recorder.concrete.borrow_mut().missing(&f, wanted);
        let params = missing.iter().filter(|&&id| matches!(f.node(id), Node::Param(_)));
        let captures: Option<Vec<_>> =
            params.map(|&id| captures.iter().find(|capture| capture.2 == id).cloned()).collect();
        Ok((missing, captures))
    })?;
    let Some(captures) = captures else { return Ok(None) };
    for (outer, id, param) in captures {
        let Some(mut value) = evaluate(&outer, &[id], run)? else { return Ok(None) };
        with_values(trace, |_, concrete| concrete.set(param, value.remove(0)))?;
    }
    let (f, results) = with_values(trace, |cx, own| own.function(&cx.function(), &missing))?;
    let values = run(&f)?;
    with_values(trace, |_, concrete| {
        results.into_iter().zip(values).for_each(|(id, value)| concrete.keep(id, value));
        wanted.iter().map(|&id| concrete.get(id).cloned()).collect()
    })
}

fn with_values<T>(trace: &Arc<Trace>, job: impl FnOnce(&Context, &mut Concrete) -> T) -> Result<T> {
    trace.visit(|cx| Ok(job(cx, &mut cx.recorder.concrete.borrow_mut())))
}

impl TracedArray {
    /// Says what an argument of the current trace holds in the call that is being traced.
    pub fn set_concrete(&self, data: Buffer<'static>) -> Result<()> {
        record(|cx| {
            let (ids, mut concrete) = (cx.values(self)?, cx.recorder.concrete.borrow_mut());
            ids.iter().zip(to_values(vec![data])).for_each(|(&id, value)| concrete.set(id, value));
            Ok(())
        })
    }

    /// The elements in the call that is being traced, if all that they depend on has been given.
    pub fn concrete(&self, run: Run) -> Result<Option<Buffer<'static>>> {
        let (trace, ids) = record(|cx| Ok((cx.trace.clone(), cx.values(self)?)))?;
        let values = evaluate(&trace, &ids, run)?;
        Ok(values.map(|values| from_values(&[self.spec()], values).remove(0)))
    }
}
