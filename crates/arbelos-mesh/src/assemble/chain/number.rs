//! What the chain rule computes with: numbers, or for the GPU a record of what is done to them.

use std::cell::RefCell;
use std::ops::AddAssign;

use arbelos_cuda::{OUTSIDE, Stage, Tape};
use arbelos_ir::Result;
use rustc_hash::FxHashMap;

use crate::Projection;
use arbelos_sparse::block::check_size;

pub(super) trait Number: Copy + From<f64> + AddAssign {
    /// A product in which a zero wins, as a branch that is not taken needs.
    fn times(self, other: Self) -> Self;

    fn is_zero(self) -> bool;

    /// Projects a symmetric matrix of `n` rows.
    fn project(matrix: &mut [Self], n: usize, projection: Projection) -> Result<()>;
}

impl Number for f64 {
    fn times(self, other: f64) -> f64 {
        if self == 0.0 || other == 0.0 { 0.0 } else { self * other }
    }

    fn is_zero(self) -> bool {
        self == 0.0
    }

    fn project(matrix: &mut [f64], n: usize, projection: Projection) -> Result<()> {
        projection.apply_to(matrix, n)
    }
}

#[derive(Clone, Copy)]
enum Node {
    /// A place, with the projection that has to come first.
    Place(u32, Option<u32>),
    Product([u32; 2]),
    Sum([u32; 2]),
    /// Adds a node to a place.
    Store(u32, u32),
    /// A matrix's first cell and size. The nodes before this one store its entries.
    Project([u32; 2]),
}

#[derive(Default)]
struct Lists {
    nodes: Vec<Node>,
    constants: Vec<f64>,
    known: FxHashMap<u64, u32>,
    cells: usize,
}

#[derive(Default)]
pub(super) struct Record(RefCell<Lists>);

#[derive(Clone, Copy)]
pub(super) enum Recorded<'r> {
    Constant(f64),
    Node(&'r Record, u32),
}

impl Record {
    fn push(&self, node: Node) -> u32 {
        let nodes = &mut self.0.borrow_mut().nodes;
        nodes.push(node);
        nodes.len() as u32 - 1
    }

    fn node(&self, number: Recorded) -> u32 {
        let constant = match number {
            Recorded::Node(_, node) => return node,
            Recorded::Constant(constant) => constant,
        };
        if let Some(&known) = self.0.borrow().known.get(&constant.to_bits()) {
            return known;
        }
        let place = OUTSIDE | self.0.borrow().constants.len() as u32;
        let (node, lists) = (self.push(Node::Place(place, None)), &mut *self.0.borrow_mut());
        lists.constants.push(constant);
        lists.known.insert(constant.to_bits(), node);
        node
    }

    /// The first of so many new cells.
    pub fn reserve(&self, count: usize) -> Result<u32> {
        let lists = &mut *self.0.borrow_mut();
        lists.cells += count;
        check_size(lists.cells + lists.nodes.len()).map(|()| (lists.cells - count) as u32)
    }

    /// What a cell holds at the start.
    pub fn input(&self, cell: u32) -> Recorded<'_> {
        Recorded::Node(self, self.push(Node::Place(cell, None)))
    }

    /// Adds to one of the matrix's values.
    pub fn output(&self, slot: u32, number: Recorded) {
        self.store(OUTSIDE | slot, number);
    }

    fn store(&self, place: u32, number: Recorded) {
        self.push(Node::Store(place, self.node(number)));
    }

    /// The tape for a matrix with so many values. A term of just one sum is added straight to that.
    pub fn finish(&self, values: usize) -> Result<Tape> {
        self.reserve(0)?;
        let one = self.node(1.0.into());
        let Lists { nodes, constants, mut cells, .. } = self.0.take();
        // For each node, its readers, and the place of the sum that it is a term of.
        let (mut readers, mut places) = (vec![0u8; nodes.len()], vec![None; nodes.len()]);
        for (k, node) in nodes.iter().enumerate().rev() {
            let (operands, is_sum) = match node {
                Node::Place(place, _) => {
                    (places[k], readers[k]) = (Some(*place), 2);
                    continue;
                }
                Node::Store(place, term) => {
                    (places[k], readers[k]) = (Some(*place), 1);
                    (std::slice::from_ref(term), true)
                }
                Node::Sum(terms) if readers[k] > 0 => (&terms[..], true),
                Node::Product(factors) if readers[k] > 0 => (&factors[..], false),
                _ => continue,
            };
            if readers[k] > 1 {
                (places[k], cells) = (Some(cells as u32), cells + 1);
            }
            for operand in operands.iter().map(|&operand| operand as usize) {
                readers[operand] = if is_sum && readers[operand] == 0 { 1 } else { 2 };
                places[operand] = places[k];
            }
        }
        // For each node, the stages that must be over before it is there.
        let (mut stages, mut ends) = (Vec::<Stage>::new(), vec![0; nodes.len()]);
        for (k, node) in nodes.iter().enumerate() {
            let place = |node: u32| places[node as usize].unwrap_or_default();
            let mut multiply = |[x, y]: [u32; 2]| {
                let end = ends[x as usize].max(ends[y as usize]) + 1;
                stages.resize(stages.len().max(end), Stage::default());
                stages[end - 1].products.push([k as u32, x, y].map(place));
                end
            };
            let mut add = |term: u32| match readers[term as usize] {
                1 => ends[term as usize],
                _ => multiply([term, one]),
            };
            ends[k] = match *node {
                Node::Place(_, after) => after.map_or(0, |after| ends[after as usize]),
                Node::Project(matrix @ [_, n]) => {
                    // Within a stage, projections follow products.
                    let end = ends[k - (n * n) as usize..k].iter().fold(1, |a, &b| a.max(b));
                    stages[end - 1].projections.push(matrix);
                    end
                }
                _ if readers[k] == 0 => 0,
                Node::Store(_, term) => add(term),
                Node::Sum([x, y]) => add(x).max(add(y)),
                Node::Product(factors) => multiply(factors),
            };
        }
        Tape::new(&stages, &constants, [cells, values])
    }
}

impl From<f64> for Recorded<'_> {
    fn from(constant: f64) -> Self {
        Recorded::Constant(constant)
    }
}

impl<'r> Recorded<'r> {
    fn combine(self, other: Self, fold: fn(f64, f64) -> f64, node: fn([u32; 2]) -> Node) -> Self {
        match (self, other) {
            (Recorded::Constant(x), Recorded::Constant(y)) => fold(x, y).into(),
            (Recorded::Node(record, _), _) | (_, Recorded::Node(record, _)) => {
                Recorded::Node(record, record.push(node([self, other].map(|x| record.node(x)))))
            }
        }
    }
}

impl AddAssign for Recorded<'_> {
    fn add_assign(&mut self, other: Self) {
        if self.is_zero() {
            *self = other;
        } else if !other.is_zero() {
            *self = self.combine(other, |x, y| x + y, Node::Sum);
        }
    }
}

impl Number for Recorded<'_> {
    fn times(self, other: Self) -> Self {
        match (self, other) {
            _ if self.is_zero() || other.is_zero() => 0.0.into(),
            (Recorded::Constant(1.0), only) | (only, Recorded::Constant(1.0)) => only,
            _ => self.combine(other, f64::times, Node::Product),
        }
    }

    fn is_zero(self) -> bool {
        matches!(self, Recorded::Constant(0.0))
    }

    fn project(matrix: &mut [Self], n: usize, projection: Projection) -> Result<()> {
        // Each entry that is not zero has an input as a factor.
        let record =
            |x: &Self| if let Recorded::Node(record, _) = x { Some(*record) } else { None };
        let Some(record) =
            matrix.iter().find_map(record).filter(|_| projection != Projection::None)
        else {
            return Ok(());
        };
        let start = record.reserve(n * (2 * n + 1))?;
        let entries: Vec<u32> = matrix.iter().map(|&entry| record.node(entry)).collect();
        (start..).zip(entries).for_each(|(cell, node)| _ = record.push(Node::Store(cell, node)));
        let after = Some(record.push(Node::Project([start, n as u32])));
        for (entry, cell) in matrix.iter_mut().zip(start..) {
            *entry = Recorded::Node(record, record.push(Node::Place(cell, after)));
        }
        Ok(())
    }
}
