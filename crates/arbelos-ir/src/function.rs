//! Functions and their nodes.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::{Buffer, Element, Fault, Op, Site, Step, StepKind, Type};

/// The position of a node in its function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u32);

impl Id {
    /// This position, for indexing a table with one entry per node.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// How a write combines with the element that is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Write {
    /// Replaces it.
    Set,
    /// Replaces it, with the promise that it was a constant and so has no derivative. The adjoint
    /// of a put only reads, which lets it run in parallel.
    Put,
    /// Adds to it.
    Add,
}

/// One instruction. Operands come before their users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// A parameter. Parameter `k` of a finished function is node `k`.
    Param(u32),
    /// A scalar constant, by its bits.
    Const(Element, u64),
    /// A scalar operation. Operands beyond its arity are zero.
    Op(Op, [Id; 3]),
    /// `[value, condition]`: the value, or a failure of the instance if the condition is false.
    Check(Fault, [Id; 2]),
    /// A constant array; see [`Function::table`].
    Table(u32),
    /// `[length, value]`: an array of equal elements.
    Fill([Id; 2]),
    /// An array of the listed scalars.
    Pack(u32),
    /// The length of an array.
    Length(Id),
    /// `[array, index]`: one element. An index out of range is a failure.
    Load([Id; 2]),
    /// `[array, index, value]`: the array with one element changed. It happens in place when the
    /// old array is not used again.
    Write(Write, [Id; 3]),
    /// Control flow; see [`Function::step`]. Its outputs follow it directly, in order.
    Step(u32),
    /// One result of a step.
    Output(Id, u32),
}

impl Node {
    /// The operands held in the node itself, which leaves out those of a pack or a step.
    pub(crate) fn inline_operands(&mut self) -> &mut [Id] {
        match self {
            Node::Op(op, operands) => &mut operands[..op.arity()],
            Node::Check(_, operands) | Node::Fill(operands) | Node::Load(operands) => operands,
            Node::Write(_, operands) => operands,
            Node::Length(operand) | Node::Output(operand, _) => std::slice::from_mut(operand),
            _ => &mut [],
        }
    }
}

/// Estimates that guide inlining, fusion and scheduling. None affects meaning.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The number of nodes if every step's bodies were written out once.
    pub size: u64,
    /// Machine operations per run.
    pub work: f64,
    /// The depth to which steps nest.
    pub depth: u32,
    /// Whether a solver runs, at any depth, whose failure should name its instance.
    pub has_solver: bool,
    /// Whether a step that only its own code can compute runs, at any depth.
    pub has_opaque: bool,
}

/// A straight line of nodes from parameters to results.
#[derive(Clone, Default)]
pub struct Function {
    pub(crate) nodes: Vec<Node>,
    pub(crate) types: Vec<Type>,
    pub(crate) sites: Vec<Site>,
    pub(crate) packs: Vec<Box<[Id]>>,
    pub(crate) tables: Vec<Buffer<'static>>,
    pub(crate) steps: Vec<(Step, Box<[Id]>)>,
    pub(crate) param_count: usize,
    pub(crate) results: Vec<Id>,
    cost: OnceLock<Cost>,
    last_uses: OnceLock<Vec<u32>>,
}

impl Function {
    /// The number of nodes.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// All nodes' positions, in order.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = Id> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(Id)
    }

    /// The node at a position.
    pub fn node(&self, id: Id) -> Node {
        self.nodes[id.index()]
    }

    /// The type of a node.
    pub fn ty(&self, id: Id) -> Type {
        self.types[id.index()]
    }

    /// The line of source that a node comes from.
    #[inline]
    pub fn site(&self, id: Id) -> Site {
        self.sites[id.index()]
    }

    /// The types of the parameters.
    pub fn params(&self) -> &[Type] {
        &self.types[..self.param_count]
    }

    /// The nodes that are returned.
    pub fn results(&self) -> &[Id] {
        &self.results
    }

    /// The types of the results.
    pub fn result_types(&self) -> Vec<Type> {
        self.results.iter().map(|&id| self.ty(id)).collect()
    }

    /// The data of a [`Node::Table`].
    pub fn table(&self, index: u32) -> &Buffer<'static> {
        &self.tables[index as usize]
    }

    /// The description of a [`Node::Step`].
    pub fn step(&self, index: u32) -> &Step {
        &self.steps[index as usize].0
    }

    /// Every step of this function, with its operands.
    pub fn steps(&self) -> impl Iterator<Item = (&Step, &[Id])> {
        self.steps.iter().map(|(step, operands)| (step, &operands[..]))
    }

    /// The nodes that a node reads.
    #[inline]
    pub fn operands(&self, id: Id) -> &[Id] {
        match &self.nodes[id.index()] {
            Node::Op(op, operands) => &operands[..op.arity()],
            Node::Param(_) | Node::Const(..) | Node::Table(_) => &[],
            Node::Check(_, operands) | Node::Fill(operands) | Node::Load(operands) => operands,
            Node::Write(_, operands) => operands,
            Node::Length(operand) | Node::Output(operand, _) => std::slice::from_ref(operand),
            Node::Pack(index) => &self.packs[*index as usize],
            Node::Step(index) => &self.steps[*index as usize].1,
        }
    }

    /// The output nodes of a step, each with its position among the step's results.
    pub fn outputs(&self, step: Id) -> impl Iterator<Item = (usize, Id)> {
        (step.0 + 1..self.nodes.len() as u32).map(Id).map_while(|id| match self.node(id) {
            Node::Output(_, position) => Some((position as usize, id)),
            _ => None,
        })
    }

    /// The value of a node that is a constant count or index.
    pub fn count(&self, id: Id) -> Option<i64> {
        match self.node(id) {
            Node::Const(Element::I64, bits) => Some(bits as i64),
            _ => None,
        }
    }

    /// For each node, the position of its last reader: `u32::MAX` for a result, its own if unread.
    pub fn last_uses(&self) -> &[u32] {
        self.last_uses.get_or_init(|| {
            let mut last: Vec<u32> = self.ids().map(|id| id.0).collect();
            for id in self.ids() {
                self.operands(id).iter().for_each(|operand| last[operand.index()] = id.0);
            }
            self.results.iter().for_each(|result| last[result.index()] = u32::MAX);
            last
        })
    }

    /// Marks the nodes that `wanted` depend on, without looking behind those that are `known`.
    pub fn needed(&self, wanted: &[Id], known: impl Fn(Id) -> bool) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        wanted.iter().for_each(|id| needed[id.index()] = true);
        for id in self.ids().rev() {
            if needed[id.index()] && !known(id) {
                self.operands(id).iter().for_each(|operand| needed[operand.index()] = true);
            }
        }
        needed
    }

    /// Marks the nodes that depend on the parameters for which `chosen` holds.
    pub fn depends_on(&self, chosen: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut marks: Vec<bool> = (0..self.param_count).map(chosen).collect();
        for id in self.ids().skip(self.param_count) {
            marks.push(self.operands(id).iter().any(|operand| marks[operand.index()]));
        }
        marks
    }

    /// The most that an integer can be, if it is a constant or the smaller of one and another.
    pub fn bound(&self, id: Id) -> Option<i64> {
        let Node::Op(Op::Select, [condition, yes, no]) = self.node(id) else {
            return self.count(id);
        };
        let Node::Op(Op::Lt | Op::Le, [low, high, _]) = self.node(condition) else { return None };
        self.count(yes).or(self.count(no)).filter(|_| [low, high] == [yes, no])
    }

    /// How often a step runs its body at most; a guess where only the run can tell.
    pub fn iterations(&self, step: &Step, operands: &[Id]) -> f64 {
        const GUESS: f64 = 1e5;
        let extent = |&id| self.bound(id).map_or(GUESS, |count| count.max(0) as f64);
        match step.kind {
            StepKind::While => GUESS,
            _ => operands[..step.axes()].iter().map(extent).product(),
        }
    }

    /// The machine operations that one node takes.
    pub fn work(&self, id: Id) -> f64 {
        match self.node(id) {
            Node::Param(_) | Node::Const(..) | Node::Table(_) | Node::Output(..) => 0.0,
            Node::Op(op, _) if op.is_elementary() => 40.0,
            Node::Fill(_) | Node::Pack(_) => self.ty(id).fixed_len().map_or(1e5, |len| len as f64),
            Node::Step(index) => {
                let step = self.step(index);
                let own = if step.is_opaque() { 1e6 } else { 1.0 };
                let body = step.bodies.iter().map(|body| body.cost().work).fold(own, f64::max);
                body * self.iterations(step, self.operands(id))
            }
            _ => 1.0,
        }
    }

    /// Estimates of this function's size and running time.
    pub fn cost(&self) -> Cost {
        *self.cost.get_or_init(|| {
            let work = self.ids().map(|id| self.work(id)).sum();
            let has_solver = self.nodes.iter().any(|node| match node {
                Node::Check(fault, _) => fault.is_solvers(),
                Node::Step(index) => {
                    matches!(&self.step(*index).kind, StepKind::External(step) if step.is_solver())
                }
                _ => false,
            });
            let (size, has_opaque) =
                (self.nodes.len() as u64, self.steps().any(|(step, _)| step.is_opaque()));
            let mut cost = Cost { size, work, depth: 0, has_solver, has_opaque };
            for body in self.steps.iter().flat_map(|(step, _)| &step.bodies) {
                cost.size = cost.size.saturating_add(body.cost().size);
                cost.depth = cost.depth.max(body.cost().depth + 1);
                cost.has_solver |= body.cost().has_solver;
                cost.has_opaque |= body.cost().has_opaque;
            }
            cost
        })
    }

    /// The arithmetic operations, with a loop's body counted once and a callee once per call.
    /// Integer operations that only compute addresses or the conditions of checks are left out.
    pub fn op_count(&self) -> u64 {
        self.count_ops(&mut Default::default())
    }

    fn count_ops(&self, counted: &mut rustc_hash::FxHashMap<*const Function, u64>) -> u64 {
        let mut is_data = vec![false; self.nodes.len()];
        self.results.iter().for_each(|id| is_data[id.index()] = true);
        let mut total = 0u64;
        for id in self.ids().rev() {
            let node = self.node(id);
            let data = is_data[id.index()] || self.ty(id).element.is_float();
            for (position, operand) in self.operands(id).iter().enumerate() {
                let address = position == 1
                    && matches!(node, Node::Load(_) | Node::Write(..) | Node::Check(..));
                is_data[operand.index()] |= data && !address;
            }
            match node {
                Node::Op(Op::Detach, _) => {}
                Node::Op(..) => total = total.saturating_add(data.into()),
                Node::Write(Write::Add, _) => total = total.saturating_add(1),
                _ => {}
            }
        }
        for body in self.steps.iter().flat_map(|(step, _)| &step.bodies) {
            let key = Arc::as_ptr(body);
            let count = counted.get(&key).copied().unwrap_or_else(|| body.count_ops(counted));
            counted.insert(key, count);
            total = total.saturating_add(count);
        }
        total
    }

    /// The function that returns `results`, with its parameters first and its dead nodes gone.
    pub(crate) fn compact(&self, results: &[Id]) -> Function {
        let needed = self.needed(results, |_| false);
        let is_param = |id: &Id| matches!(self.node(*id), Node::Param(_));
        let rest = self.ids().filter(|id| needed[id.index()] && !is_param(id));
        let mut compact = Function { param_count: self.param_count, ..Function::default() };
        let count = self.param_count + needed.iter().filter(|&&needed| needed).count();
        compact.nodes.reserve(count);
        compact.types.reserve(count);
        compact.sites.reserve(count);
        let mut moved = vec![Id(0); self.nodes.len()];
        for id in self.ids().filter(is_param).chain(rest) {
            let list = || self.operands(id).iter().map(|operand| moved[operand.index()]).collect();
            let mut node = self.node(id);
            match &mut node {
                Node::Table(index) => {
                    *index = append(&mut compact.tables, self.table(*index).clone())
                }
                Node::Pack(index) => *index = append(&mut compact.packs, list()),
                Node::Step(index) => {
                    *index = append(&mut compact.steps, (self.step(*index).clone(), list()));
                }
                node => node.inline_operands().iter_mut().for_each(|id| *id = moved[id.index()]),
            }
            moved[id.index()] = compact.push_at(self.site(id), node, self.ty(id));
        }
        compact.results = results.iter().map(|id| moved[id.index()]).collect();
        compact
    }

    #[inline]
    pub(crate) fn push(&mut self, node: Node, ty: Type) -> Id {
        self.push_at(Site::current(), node, ty)
    }

    #[inline]
    pub(crate) fn push_at(&mut self, site: Site, node: Node, ty: Type) -> Id {
        self.sites.push(site);
        self.types.push(ty);
        Id(append(&mut self.nodes, node))
    }
}

/// Adds an entry to a table and returns its position.
#[inline]
pub(crate) fn append<T>(table: &mut Vec<T>, entry: T) -> u32 {
    table.push(entry);
    table.len() as u32 - 1
}
