//! Telling whether some nodes are one operation in different lanes.

use std::hash::BuildHasher;

use arbelos_ir::{Element, Function, Id, Node, Op};
use rustc_hash::{FxBuildHasher, FxHashSet};

/// These stand for the constants that a lane adds or subtracts where it lacks a term of a sum.
pub(super) const MINUS_ZERO: Id = Id(u32::MAX);
pub(super) const ZERO: Id = Id(u32::MAX - 1);
/// How deep, and how many lists in all, one match looks for a sign that it is right.
const MAX_DEPTH: u32 = 6;
const MAX_VISITS: u32 = 100;
/// A node with more readers than this is no lane of a vector.
const MAX_USERS: usize = 64;

/// One operation in each lane.
pub(super) struct Bundle {
    pub op: Op,
    pub nodes: Vec<Id>,
    /// Each operand's node in each lane. A lane that lacks this term of a sum has its own node here.
    pub operands: Vec<Vec<Id>>,
}

impl Bundle {
    /// The lanes that compute their node, and do not just pass it on.
    pub fn own(&self) -> impl Iterator<Item = (usize, Id)> {
        let lanes = self.nodes.iter().copied().enumerate();
        lanes.filter(|&(lane, id)| self.operands.iter().all(|operand| operand[lane] != id))
    }

    /// The operands that differ between lanes.
    pub fn vectors(&self) -> impl DoubleEndedIterator<Item = &Vec<Id>> {
        self.operands.iter().filter(|operand| !is_shared(operand))
    }
}

pub(super) fn is_shared(nodes: &[Id]) -> bool {
    nodes.iter().all(|&id| id == nodes[0])
}

/// A factor, with a hash of the operations that lead from its product to a node.
pub(super) type Key = (u64, Id);

pub(super) struct Matcher<'m> {
    pub f: &'m Function,
    pub users: Vec<Vec<Id>>,
    /// The factors of the first product that each node's latest operands lead to. Nodes that differ
    /// only in their direction or column have one of those in common.
    pub keys: Vec<Option<[Key; 2]>>,
    /// The operations that a loop may yet take.
    pub is_free: Vec<bool>,
    /// The lists that are known to be vectors.
    pub vectors: FxHashSet<Vec<Id>>,
}

impl<'m> Matcher<'m> {
    pub fn new(f: &'m Function, element: Element) -> Self {
        use Op::{Abs, Add, Detach, Div, Mul, Neg, Select, Sqrt, Sub};
        let is_arithmetic = |id: Id| {
            matches!(
                f.node(id),
                Node::Op(Add | Sub | Mul | Div | Neg | Abs | Sqrt | Select | Detach, _)
            ) && f.ty(id).element == element
        };
        let mut this = Matcher {
            f,
            users: vec![Vec::new(); f.node_count()],
            keys: Vec::with_capacity(f.node_count()),
            is_free: f.ids().map(is_arithmetic).collect(),
            vectors: FxHashSet::default(),
        };
        for id in f.ids() {
            f.operands(id).iter().for_each(|operand| this.users[operand].push(id));
            this.keys.push(this.key(id));
        }
        this
    }

    fn key(&self, id: Id) -> Option<[Key; 2]> {
        let (op, operands) = (self.op(id)?, self.f.operands(id));
        let constant = operands.iter().find(|&&id| self.is_constant(id));
        if matches!(op, Op::Mul | Op::Div) && constant.is_none() {
            return Some([0, 1].map(|k| (op as u64, operands[k])));
        }
        let latest = operands.iter().filter(|&&id| !self.is_constant(id)).max()?;
        let step = |(path, factor)| (FxBuildHasher.hash_one((path, op, constant)), factor);
        self.keys[latest].map(|keys| keys.map(step))
    }

    pub fn is_constant(&self, id: Id) -> bool {
        id >= ZERO || matches!(self.f.node(id), Node::Const(..))
    }

    /// The operation of a node that is free.
    pub fn op(&self, id: Id) -> Option<Op> {
        match self.is_free.get(id.index()).is_some_and(|&is_free| is_free).then(|| self.f.node(id))
        {
            Some(Node::Op(op, _)) => Some(op),
            _ => None,
        }
    }

    fn have_like_keys(&self, a: Id, b: Id) -> bool {
        match (self.keys[a], self.keys[b]) {
            (Some(own), Some(other)) => own.iter().any(|key| other.contains(key)),
            (own, other) => own == other,
        }
    }

    /// The bundle that computes these nodes, if they look like the lanes of one.
    pub fn bundle(&self, nodes: &[Id]) -> Option<Bundle> {
        let is_plain = |bundle: &Bundle| {
            !matches!(bundle.op, Op::Add | Op::Sub)
                && (bundle.op.arity() == 1 || bundle.vectors().count() < bundle.op.arity())
        };
        let mut visits = MAX_VISITS;
        self.direct(nodes).filter(is_plain).or_else(|| self.search(nodes, MAX_DEPTH, &mut visits))
    }

    /// The nodes as a bundle in which no lane lacks anything.
    fn direct(&self, nodes: &[Id]) -> Option<Bundle> {
        let (f, op) = (self.f, self.op(nodes[0])?);
        nodes.iter().all(|&id| self.op(id) == Some(op)).then_some(())?;
        let is_common = |x: &&Id| nodes.iter().all(|&id| f.operands(id).contains(x));
        let common = f.operands(nodes[0]).iter().find(is_common);
        let common = common.filter(|_| matches!(op, Op::Add | Op::Mul));
        let operand = |k: usize| {
            let is_swapped = |id: Id| common.is_some_and(|&x| f.operands(id)[0] != x);
            Vec::from_iter(nodes.iter().map(|&id| f.operands(id)[k ^ usize::from(is_swapped(id))]))
        };
        let operands: Vec<Vec<Id>> = (0..op.arity()).map(operand).collect();
        (op != Op::Select || is_shared(&operands[0])).then(|| Bundle {
            op,
            nodes: nodes.to_vec(),
            operands,
        })
    }

    /// A bundle for these nodes that leads to a known vector, or to a factor that all lanes share.
    fn search(&self, nodes: &[Id], depth: u32, visits: &mut u32) -> Option<Bundle> {
        let mut leads = |nodes: &Vec<Id>| {
            *visits = visits.saturating_sub(1);
            self.vectors.contains(nodes)
                || depth > 0 && *visits > 0 && self.search(nodes, depth - 1, visits).is_some()
        };
        let direct = self.direct(nodes);
        if let Some(bundle) = &direct {
            let is_factor = |operand: &Vec<Id>| is_shared(operand) && !self.is_constant(operand[0]);
            let latest = bundle.vectors().max_by_key(|operand| operand[0]);
            if bundle.operands.iter().any(is_factor) || latest.is_some_and(&mut leads) {
                return direct;
            }
        }
        // Some lanes may have a term that the others lack.
        let mut rest: Vec<Id> = nodes.to_vec();
        rest.retain(|&id| matches!(self.op(id), Some(Op::Add | Op::Sub)));
        while let Some(&first) = rest.first() {
            let (op, is_like) = (self.op(first)?, |id: &Id| self.have_like_keys(first, *id));
            let group: Vec<Id> =
                rest.extract_if(.., |id| self.op(*id) == Some(op) && is_like(id)).collect();
            let (sides, nothing) = if op == Op::Add { (2, MINUS_ZERO) } else { (1, ZERO) };
            for side in (0..sides).filter(|_| group.len() < nodes.len()) {
                let operand = |k: usize| {
                    let lane = |&id: &Id| match group.contains(&id) {
                        true => self.f.operands(id)[k ^ side],
                        false => [id, nothing][k],
                    };
                    nodes.iter().map(lane).collect()
                };
                let operands: Vec<Vec<Id>> = (0..2).map(operand).collect();
                if leads(&operands[0]) {
                    return Some(Bundle { op, nodes: nodes.to_vec(), operands });
                }
            }
        }
        direct.filter(|bundle| bundle.vectors().min_by_key(|operand| operand[0]).is_some_and(leads))
    }

    /// The nodes like `first` that read each lane of a vector, as `first` reads its first.
    pub fn readers(&self, vector: &[Id], first: Id) -> Option<Vec<Id>> {
        let (f, op) = (self.f, self.op(first)?);
        let side = f.operands(first).iter().position(|&id| id == vector[0])?;
        let varying = f.operands(first).iter().filter(|&&id| id != vector[0]);
        let reader = |&lane: &Id| {
            let users = Some(&self.users[lane]).filter(|users| users.len() <= MAX_USERS)?;
            let is_same = |id: &Id| {
                self.op(*id) == Some(op)
                    && (matches!(op, Op::Add | Op::Mul) || f.operands(*id)[side] == lane)
            };
            let mut same = users.iter().copied().filter(is_same);
            let shares = |&id: &Id| varying.clone().any(|x| f.operands(id).contains(x));
            let is_like = |&id: &Id| op != Op::Mul && self.have_like_keys(first, id);
            same.clone().find(shares).or_else(|| same.find(is_like))
        };
        [Some(first)].into_iter().chain(vector[1..].iter().map(reader)).collect()
    }
}
