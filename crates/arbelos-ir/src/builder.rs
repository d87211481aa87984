//! Building functions, with constants folded and equal nodes shared as they are made.

use std::cell::{Ref, RefCell};
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

use crate::fold::{Folded, fold};
use crate::function::append;
use crate::{
    Buffer, Element, Extent, Fault, Function, Id, Node, Op, Step, StepKind, Type, Val, Write,
};

const MAX_WRITES_SEEN_THROUGH: usize = 16;

/// The function under construction, and the means to find a node in it.
#[derive(Default)]
pub(crate) struct Graph {
    pub(crate) function: Function,
    /// Per node: the latest node whose youngest operand it is, and the one before this node in such
    /// a list. Zero ends a list. Looking here touches recent memory, where a hash table of a
    /// million nodes would miss the cache every time.
    users: Vec<[u32; 2]>,
    /// Constants, and the nodes whose list was full.
    overflow: FxHashMap<Node, Id>,
    tables: FxHashMap<(usize, usize, Element), Id>,
    steps: FxHashMap<(Vec<usize>, Vec<Id>), Vec<Id>>,
}

impl Graph {
    fn push(&mut self, node: Node, ty: Type) -> Id {
        self.users.push([0; 2]);
        self.function.push(node, ty)
    }

    #[inline]
    fn share(&mut self, node: Node, youngest: Id, ty: Type) -> Id {
        let head = self.users[youngest][0];
        let mut user = head;
        for _ in 0..6 {
            if user == 0 {
                self.users[youngest][0] = self.users.len() as u32;
                self.users.push([0, head]);
                return self.function.push(node, ty);
            }
            if self.function.nodes[user as usize] == node {
                return Id(user);
            }
            user = self.users[user as usize][1];
        }
        self.share_by_hash(node, ty)
    }

    fn share_by_hash(&mut self, node: Node, ty: Type) -> Id {
        let fresh = Id(self.users.len() as u32);
        let id = *self.overflow.entry(node).or_insert(fresh);
        if id == fresh { self.push(node, ty) } else { id }
    }

    pub(crate) fn constant(&mut self, element: Element, bits: u64) -> Id {
        self.share_by_hash(Node::Const(element, bits), Type::scalar(element))
    }

    /// An element at a position in range, if it is known without a load. An older array is never
    /// loaded from, since the write after it could then not be in place.
    fn element(&mut self, array: Id, position: usize, writes: usize) -> Option<Id> {
        let f = &self.function;
        match f.node(array) {
            Node::Table(table) => {
                Some(self.constant(f.ty(array).element, f.table(table).get(position)?))
            }
            Node::Pack(_) => Some(f.operands(array)[position]),
            Node::Fill([_, value]) => Some(value),
            Node::Write(mode, [before, index, value]) => {
                let written = Some(f.count(index)? as usize)
                    .filter(|&at| Some(at) < f.ty(array).fixed_len())?;
                if written == position && mode != Write::Add {
                    return Some(value);
                }
                let old = self.element(before, position, writes.checked_sub(1)?)?;
                Some(if written == position { self.op(Op::Add, &[old, value]) } else { old })
            }
            _ => None,
        }
    }

    pub(crate) fn op(&mut self, op: Op, operands: &[Id]) -> Id {
        let elements = || Vec::from_iter(operands.iter().map(|&id| self.function.ty(id).element));
        debug_assert!(op.accepts(&elements()), "wrong operand types for {op:?}");
        match fold(self, op, operands) {
            Folded::Existing(id) => id,
            Folded::New(padded) => {
                let last = self.function.ty(operands[operands.len() - 1]).element;
                let youngest = padded[0].max(padded[1]).max(padded[2]);
                self.share(Node::Op(op, padded), youngest, Type::scalar(op.result(last)))
            }
        }
    }
}

/// Records nodes. Operands must have the types that [`crate::verify`] demands.
#[derive(Default)]
pub struct Builder(RefCell<Graph>);

impl Builder {
    /// An empty function.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// The nodes so far. Nothing may be added while this is held.
    pub fn function(&self) -> Ref<'_, Function> {
        Ref::map(self.0.borrow(), |graph| &graph.function)
    }

    /// A node with operators.
    pub fn val(&self, id: Id) -> Val<'_> {
        Val { builder: self, id }
    }

    /// The node at a position.
    pub fn node(&self, id: Id) -> Node {
        self.function().node(id)
    }

    /// The type of a node.
    pub fn ty(&self, id: Id) -> Type {
        self.function().ty(id)
    }

    /// The value of a node that is a constant count or index.
    pub fn count(&self, id: Id) -> Option<i64> {
        self.function().count(id)
    }

    /// Adds a parameter.
    pub fn param(&self, ty: Type) -> Id {
        let graph = &mut *self.0.borrow_mut();
        graph.function.param_count += 1;
        graph.push(Node::Param(graph.function.param_count as u32 - 1), ty)
    }

    /// Adds several parameters.
    pub fn params(&self, types: &[Type]) -> Vec<Id> {
        types.iter().map(|&ty| self.param(ty)).collect()
    }

    /// A constant, by its bits.
    pub fn constant(&self, element: Element, bits: u64) -> Id {
        self.0.borrow_mut().constant(element, bits)
    }

    /// A constant, converted to the given type.
    pub fn number(&self, element: Element, number: f64) -> Id {
        self.constant(element, element.encode(number))
    }

    /// An integer constant.
    pub fn int(&self, value: i64) -> Id {
        self.constant(Element::I64, value as u64)
    }

    /// A constant count or index, with operators.
    pub fn index(&self, value: usize) -> Val<'_> {
        self.val(self.int(value as i64))
    }

    /// A scalar operation.
    pub fn op(&self, op: Op, operands: &[Id]) -> Id {
        self.0.borrow_mut().op(op, operands)
    }

    /// `value`, or a failure where `condition` is false.
    pub fn check(&self, fault: Fault, value: Id, condition: Id) -> Id {
        if self.node(condition) == Node::Const(Element::Bool, 1) {
            return value;
        }
        let ty = self.ty(value);
        self.0.borrow_mut().share(Node::Check(fault, [value, condition]), value.max(condition), ty)
    }

    /// A constant array.
    pub fn table(&self, data: Buffer<'static>) -> Id {
        let graph = &mut *self.0.borrow_mut();
        let key = (data.bytes().as_ptr() as usize, data.len(), data.element());
        if let Some(&id) = graph.tables.get(&key) {
            return id;
        }
        let ty = Type::array(data.element(), data.len());
        let index = append(&mut graph.function.tables, data);
        let id = graph.push(Node::Table(index), ty);
        graph.tables.insert(key, id);
        id
    }

    /// An array of equal elements. Fills are never shared, because each is there to be written.
    pub fn fill(&self, len: Id, value: Id) -> Id {
        let element = self.ty(value).element;
        let ty = match self.count(len) {
            Some(len) => Type::array(element, len.max(0) as usize),
            None => Type { element, extent: Extent::Dynamic },
        };
        self.fill_as(ty, len, value)
    }

    /// As [`fill`](Self::fill), for an array of this type.
    pub fn fill_as(&self, ty: Type, len: Id, value: Id) -> Id {
        self.0.borrow_mut().push(Node::Fill([len, value]), ty)
    }

    /// An array of equal elements, with the type and length of `array`.
    pub fn fill_like(&self, array: Id, number: f64) -> Id {
        let ty = self.ty(array);
        self.fill_as(ty, self.length(array), self.number(ty.element, number))
    }

    /// An array of the given scalars.
    pub fn pack(&self, element: Element, scalars: &[Id]) -> Id {
        if let Some(bits) =
            scalars.iter().map(|&id| self.node(id).bits()).collect::<Option<Vec<_>>>()
        {
            return self.table(Buffer::collect(element, bits.into_iter()));
        }
        let graph = &mut *self.0.borrow_mut();
        let index = append(&mut graph.function.packs, scalars.into());
        graph.push(Node::Pack(index), Type::array(element, scalars.len()))
    }

    /// The length of an array.
    pub fn length(&self, array: Id) -> Id {
        match (self.ty(array).fixed_len(), self.node(array)) {
            (Some(len), _) => self.index(len).id,
            _ => self.0.borrow_mut().share(Node::Length(array), array, Type::INDEX),
        }
    }

    /// One element of an array.
    pub fn load(&self, array: Id, index: Id) -> Id {
        let graph = &mut *self.0.borrow_mut();
        let ty = graph.function.ty(array);
        let position = graph.function.count(index).map(|position| position as usize);
        let known = position.filter(|&position| Some(position) < ty.fixed_len());
        let found = known.and_then(|at| graph.element(array, at, MAX_WRITES_SEEN_THROUGH));
        let (load, ty) = (Node::Load([array, index]), Type::scalar(ty.element));
        found.unwrap_or_else(|| graph.share(load, array.max(index), ty))
    }

    /// An array with one element changed.
    pub fn write(&self, mode: Write, array: Id, index: Id, value: Id) -> Id {
        let ty = self.ty(array);
        self.0.borrow_mut().push(Node::Write(mode, [array, index, value]), ty)
    }

    /// Adds a step and returns its results. Those that are plainly an operand or a constant are
    /// returned as such.
    pub fn step(&self, step: Step, operands: &[Id]) -> Vec<Id> {
        let kind = match &step.kind {
            StepKind::External(external) => Arc::as_ptr(external).cast::<()>() as usize,
            StepKind::Map(axes) => 4 + axes,
            StepKind::Call => 0,
            StepKind::Branch => 1,
            StepKind::For => 2,
            StepKind::While => 3,
        };
        let bodies = step.bodies.iter().map(|body| Arc::as_ptr(body) as usize);
        let key = (bodies.chain([kind]).collect(), operands.to_vec());
        if let Some(outputs) = self.0.borrow().steps.get(&key) {
            return outputs.clone();
        }
        let types = step.result_types();
        let known: Vec<_> = (0..types.len()).map(|k| self.evident(&step, operands, k)).collect();
        let graph = &mut *self.0.borrow_mut();
        let index = append(&mut graph.function.steps, (step, operands.into()));
        let id = graph.push(Node::Step(index), Type::BOOL);
        let output =
            |k: usize| known[k].unwrap_or_else(|| graph.push(Node::Output(id, k as u32), types[k]));
        let outputs: Vec<Id> = (0..types.len()).map(output).collect();
        graph.steps.insert(key, outputs.clone());
        outputs
    }

    /// Result `position` of a step, if it can be told without running the step.
    fn evident(&self, step: &Step, operands: &[Id], position: usize) -> Option<Id> {
        if matches!(step.kind, StepKind::External(_)) {
            return None;
        }
        let mut nodes = step.bodies.iter().map(|body| body.node(body.results[position]));
        let first = nodes.next()?;
        match first {
            _ if nodes.any(|node| node != first) => None,

            Node::Param(k) if !step.is_loop() || k as usize == step.axes() + position => {
                Some(operands[k as usize])
            }
            Node::Const(element, bits) if !step.is_loop() => Some(self.constant(element, bits)),
            _ => None,
        }
    }

    /// Copies node `id` of `source`, reading its operands through `values` and entering the copy
    /// there. A step enters its outputs, so copying an output does nothing.
    #[inline]
    pub fn copy(&self, source: &Function, id: Id, values: &mut [Id]) {
        source.site(id).enter();
        let at = |operand: Id| values[operand];
        let list = || source.operands(id).iter().map(|&operand| at(operand)).collect::<Vec<Id>>();
        values[id] = match source.node(id) {
            Node::Param(_) | Node::Output(..) => return,
            Node::Const(element, bits) => self.constant(element, bits),
            Node::Op(op, operands) => self.op(op, &operands.map(at)[..op.arity()]),
            Node::Check(fault, [value, condition]) => self.check(fault, at(value), at(condition)),
            Node::Table(index) => self.table(source.table(index).clone()),
            Node::Fill([len, value]) => self.fill_as(source.ty(id), at(len), at(value)),
            Node::Pack(_) => self.pack(source.ty(id).element, &list()),
            Node::Length(array) => self.length(at(array)),
            Node::Load([array, index]) => self.load(at(array), at(index)),
            Node::Write(mode, [array, index, value]) => {
                self.write(mode, at(array), at(index), at(value))
            }
            Node::Step(index) => {
                let outputs = self.step(source.step(index).clone(), &list());
                return source.outputs(id).for_each(|(k, output)| values[output] = outputs[k]);
            }
        };
    }

    /// Copies a function's nodes here and returns its results. `rewrite` sees each step first,
    /// with its copied operands, and gives its results.
    pub fn inline_with(
        &self,
        source: &Function,
        args: &[Id],
        mut rewrite: impl FnMut(&Step, &[Id]) -> Vec<Id>,
    ) -> Vec<Id> {
        let mut values = args.to_vec();
        values.resize(source.node_count(), Id(0));
        for id in source.ids() {
            let Node::Step(index) = source.node(id) else {
                self.copy(source, id, &mut values);
                continue;
            };
            let operands: Vec<Id> = source.operands(id).iter().map(|id| values[id]).collect();
            source.site(id).enter();
            let outputs = rewrite(source.step(index), &operands);
            source.outputs(id).for_each(|(k, output)| values[output] = outputs[k]);
        }
        source.results.iter().map(|id| values[id]).collect()
    }

    /// Copies a function's nodes here and returns its results.
    pub fn inline(&self, source: &Function, args: &[Id]) -> Vec<Id> {
        self.inline_with(source, args, |step, operands| self.step(step.clone(), operands))
    }

    /// Copies as much of `source` as `wanted` needs, given the nodes that are `known` here.
    pub fn splice(&self, source: &Function, known: &FxHashMap<Id, Id>, wanted: &[Id]) -> Vec<Id> {
        let needed = source.needed(wanted, |id| known.contains_key(&id));
        let mut values = vec![Id(0); source.node_count()];
        for id in source.ids().filter(|id| needed[id]) {
            match known.get(&id) {
                Some(&value) => values[id] = value,
                None => self.copy(source, id, &mut values),
            }
        }
        wanted.iter().map(|id| values[id]).collect()
    }

    /// The function that returns `results`.
    ///
    /// # Panics
    /// If it is not valid, in a debug build or where `ARBELOS_VERIFY` is set. That is how the tests
    /// run the verifier after every pass.
    pub fn finish(&self, results: &[Id]) -> Arc<Function> {
        let function = self.function().compact(results);
        static VERIFIES: LazyLock<bool> = LazyLock::new(|| {
            cfg!(debug_assertions) || std::env::var_os("ARBELOS_VERIFY").is_some()
        });
        if *VERIFIES && let Err(error) = crate::verify::verify_locally(&function) {
            panic!("{error}\n{function}");
        }
        Arc::new(function)
    }
}
