//! The values that do not depend on the arguments, evaluated while compiling.

use arbelos_ir::{
    Buffer, Builder, Error, ErrorKind, Function, Id, Node, Step, StepKind, Value, interpret,
    interrupt,
};
use rustc_hash::FxHashMap;

use crate::rewrite::has_step;

/// What is known of the nodes of a function that is being built.
#[derive(Default)]
pub(super) struct Constants {
    is_fixed: Vec<bool>,
    values: FxHashMap<Id, Option<Value<'static>>>,
    /// What stopped an evaluation from outside. No value is known after it.
    pub interruption: Option<Error>,
}

impl Constants {
    /// Whether a node depends on no parameter, and is sure to finish.
    pub fn is_fixed(&mut self, b: &Builder, id: Id) -> bool {
        let f = b.function();
        let is_open = |step: &Step| step.is_opaque() || matches!(step.kind, StepKind::While);
        for next in (self.is_fixed.len() as u32..=id.0).map(Id) {
            let is_fixed = f.operands(next).iter().all(|operand| self.is_fixed[operand])
                && match f.node(next) {
                    Node::Param(_) => false,
                    Node::Step(index) => {
                        let step = f.step(index);
                        !is_open(step) && !step.bodies.iter().any(|body| has_step(body, is_open))
                    }
                    _ => true,
                };
            self.is_fixed.push(is_fixed);
        }
        self.is_fixed[id]
    }

    /// The value of a node, if it is fixed and does not fail.
    pub fn value(&mut self, b: &Builder, id: Id) -> Option<Value<'static>> {
        if let Node::Const(_, bits) = b.node(id) {
            return Some(Value::Scalar(bits));
        }
        (self.interruption.is_none() && self.is_fixed(b, id)).then_some(())?;
        let evaluate = || {
            let alone = Builder::new();
            let f = alone.finish(&alone.splice(&b.function(), &Default::default(), &[id]));
            let outcome = interpret(&f, vec![], &interrupt::check);
            let is_interruption = |error: &Error| error.kind() == ErrorKind::Interrupted;
            self.interruption = outcome.as_ref().err().cloned().filter(is_interruption);
            outcome.ok()?.pop()
        };
        self.values.entry(id).or_insert_with(evaluate).clone()
    }
}

/// Evaluates the nodes of a map's body that depend on its indices and on constants alone.
pub(super) struct Instances<'f> {
    f: &'f Function,
    /// The nodes that differ between instances, in order.
    program: Vec<Id>,
    bits: Vec<u64>,
    arrays: FxHashMap<Id, Buffer<'static>>,
}

impl<'f> Instances<'f> {
    /// Marks the nodes that can be evaluated, given which parameters are known.
    pub fn fixed(f: &Function, mut is_known: impl FnMut(usize) -> bool) -> Vec<bool> {
        let mut is_fixed: Vec<bool> = Vec::with_capacity(f.node_count());
        for id in f.ids() {
            is_fixed.push(match f.node(id) {
                Node::Param(k) => is_known(k as usize),
                Node::Const(..) | Node::Table(_) => true,
                Node::Op(..) | Node::Check(..) | Node::Load(_) => {
                    f.operands(id).iter().all(|operand| is_fixed[operand])
                }
                _ => false,
            });
        }
        is_fixed
    }

    /// Prepares to evaluate the fixed nodes `wanted`. The first `axes` parameters are the indices.
    pub fn new(
        f: &'f Function,
        axes: usize,
        wanted: &[Id],
        mut param: impl FnMut(usize) -> Option<Value<'static>>,
    ) -> Option<Self> {
        let (needed, bits) = (f.needed(wanted, |_| false), vec![0; f.node_count()]);
        let mut this = Instances { f, program: Vec::new(), bits, arrays: FxHashMap::default() };
        for id in f.ids().skip(axes).filter(|id| needed[id]) {
            let value = match f.node(id) {
                Node::Param(k) => param(k as usize)?,
                Node::Const(_, bits) => Value::Scalar(bits),
                Node::Table(index) => Value::Array(f.table(index).clone()),
                _ => {
                    this.program.push(id);
                    continue;
                }
            };
            match value {
                Value::Scalar(bits) => this.bits[id] = bits,
                Value::Array(buffer) => drop(this.arrays.insert(id, buffer)),
            }
        }
        Some(this)
    }

    /// The bits of each node in one instance, by its position in row-major order, unless it fails.
    pub fn at(&mut self, extents: &[usize], mut instance: usize) -> Option<&[u64]> {
        for (axis, &extent) in extents.iter().enumerate().rev() {
            (self.bits[axis], instance) = ((instance % extent) as u64, instance / extent);
        }
        for &id in &self.program {
            let bits = |id: Id| self.bits[id];
            self.bits[id] = match self.f.node(id) {
                Node::Op(op, x) => op.evaluate(self.f.ty(x[op.arity() - 1]).element, x.map(bits)),
                Node::Check(_, [value, holds]) => (bits(holds) != 0).then(|| bits(value))?,
                Node::Load([array, index]) => self.arrays[&array].get(bits(index) as usize)?,
                _ => unreachable!("no other node is fixed"),
            };
        }
        Some(&self.bits)
    }
}
