//! Walking a program to make its graph.
//!
//! Scalars are differentiated forwards, with vertices as their directions. One that would have too
//! many directions becomes a vertex itself, so a long sum costs its length and not the square.

use std::rc::Rc;

use arbelos_ir::{Builder, Function, Id, Node, Result, Step, StepKind, Write, interrupt};

use super::constants::Constants;
use super::graph::{Graph, NONE, Vertex};
use super::kernel::Vertices;
use super::weights::Weights;
use super::{SparseMatrix, shape};
use crate::derivative::forward::{Forward, Tangents, directions, merge, through_op};
use crate::derivative::kinks::Kinks;
use crate::derivative::rules::{self, Rule};
use crate::derivative::term::Term;
use crate::rewrite::Copier;

/// The most directions of one scalar. With fewer results than this, going backwards is cheaper.
const MAX_DIRECTIONS: usize = 64;

/// How a value varies with the input.
#[derive(Clone, Default)]
enum Change {
    #[default]
    None,
    Scalar(Tangents),
    Array(Vertices),
}

impl Change {
    fn of(tangents: Tangents) -> Change {
        if tangents.is_empty() { Change::None } else { Change::Scalar(tangents) }
    }

    fn is_some(&self) -> bool {
        !matches!(self, Change::None)
    }

    fn tangents(&self) -> &[(u32, Term)] {
        if let Change::Scalar(tangents) = self { tangents } else { &[] }
    }
}

/// Values with their changes, or `None` where the graph cannot be made.
type Swept = Result<Option<(Vec<Id>, Vec<Change>)>>;

pub(super) struct Sweep<'b> {
    pub b: &'b Builder,
    pub graph: Graph,
    pub weights: Weights<'b>,
    pub constants: Constants,
    forward: Forward,
    max_directions: usize,
}

pub(super) fn derive(f: &Function, is_lower: bool) -> Result<Option<SparseMatrix>> {
    let (b, [rows, columns]) = (&Builder::new(), shape(f));
    let mut sweep = Sweep {
        b,
        graph: Graph::new(columns),
        weights: Weights::new(b),
        constants: Constants::default(),
        forward: Forward::default(),
        max_directions: rows.clamp(2, MAX_DIRECTIONS),
    };
    let mut changes = vec![Change::None; f.params().len()];
    changes[0] = Change::Array(Rc::new((0..columns as Vertex).collect()));
    let swept = sweep.function(f, &b.params(f.params()), changes)?;
    sweep.constants.interruption.take().map_or(Ok(()), Err)?;
    let Some((_, mut changes)) = swept else { return Ok(None) };
    let results = match changes.remove(0) {
        Change::Array(vertices) => vertices,
        _ => Rc::new(vec![NONE; rows]),
    };
    let Sweep { graph, mut weights, .. } = sweep;
    interrupt::check()?;
    let eliminated = graph.eliminate(&results, is_lower, &mut weights);
    interrupt::check()?;
    Ok(eliminated.map(|(pattern, terms)| {
        let values = weights.finish(pattern.columns().len(), terms);
        (pattern, b.finish(&[values]))
    }))
}

impl Sweep<'_> {
    fn unit(&self, vertex: Vertex, like: Id) -> Tangents {
        let one = || Term::new(self.b.val(like).like(1.0).id);
        if vertex == NONE { vec![] } else { vec![(vertex, one())] }
    }

    /// The vertex that a scalar is, which is its one direction from now on.
    fn vertex(&mut self, change: &mut Change) -> Vertex {
        let (vertex, like) = match *change.tangents() {
            [] => return NONE,
            [(vertex, term)] if term.constant(self.b) == Some(1.0) => return vertex,
            [(_, term), ..] => (self.graph.vertex(), term.value),
        };
        for &(from, term) in change.tangents() {
            self.graph.connect(vertex, from, self.weights.scalar(term));
        }
        *change = Change::of(self.unit(vertex, like));
        vertex
    }

    fn position(&mut self, index: Id, array: Id) -> Option<(usize, usize)> {
        let (position, len) =
            (self.constants.value(self.b, index)?.bits(), self.b.ty(array).fixed_len()?);
        (position < len as u64).then_some((position as usize, len))
    }

    fn function(&mut self, f: &Function, args: &[Id], mut changes: Vec<Change>) -> Swept {
        let mut copier = Copier::new(self.b, f, args);
        changes.resize(f.node_count(), Change::None);
        let kinks = Kinks::of(f);
        for id in f.ids().skip(f.params().len()) {
            interrupt::check_at(id.index())?;
            let operands = f.operands(id);
            let varies = operands.iter().any(|operand| changes[operand].is_some());
            let is_last = |&operand: &&Id| f.last_uses()[operand] == id.0;
            if let (Node::Step(index), true) = (f.node(id), varies) {
                interrupt::check()?;
                let step = f.step(index);
                if step.is_loop() && step.result_types().iter().all(|ty| ty.is_array()) {
                    operands.iter().for_each(|id| _ = self.vertex(&mut changes[id]));
                }
                let given = operands.iter().map(|id| changes[id].clone()).collect();
                operands.iter().filter(is_last).for_each(|id| changes[id] = Change::None);
                let Some((results, mut found)) = self.step(step, copier.operands(id), given)?
                else {
                    return Ok(None);
                };
                for (k, output) in f.outputs(id) {
                    copier.values[output] = results[k];
                    changes[output] = std::mem::take(&mut found[k]);
                }
                continue;
            }
            copier.copy(id);
            if varies && f.ty(id).element.is_float() {
                let Some(change) = self.node(&copier, id, &kinks, &mut changes) else {
                    return Ok(None);
                };
                changes[id] = change;
            }
            operands.iter().filter(is_last).for_each(|id| changes[id] = Change::None);
        }
        let result = |id: &Id| (copier.values[id], changes[id].clone());
        Ok(Some(f.results().iter().map(result).unzip()))
    }

    fn node(
        &mut self,
        copier: &Copier,
        id: Id,
        kinks: &Kinks,
        changes: &mut [Change],
    ) -> Option<Change> {
        let (b, f, at) = (self.b, copier.f, |id: Id| copier.values[id]);
        Some(match f.node(id) {
            Node::Op(..) => {
                let lists = f.operands(id).iter().map(|id| changes[id].tangents());
                let is_too_wide = |count: usize| count > self.max_directions;
                if is_too_wide(lists.clone().map(<[_]>::len).sum())
                    && is_too_wide(directions(lists).len())
                {
                    f.operands(id).iter().for_each(|id| _ = self.vertex(&mut changes[id]));
                }
                let (of, mut total) = (|id: Id| changes[id].tangents(), vec![]);
                through_op(copier, id, kinks, of, [&mut total, &mut vec![]]);
                Change::of(total)
            }
            Node::Check(_, [value, _]) => changes[value].clone(),
            Node::Load([array, index]) => {
                let Change::Array(vertices) = &changes[array] else { return None };
                let (position, _) = self.position(at(index), at(array))?;
                Change::of(self.unit(vertices[position], at(id)))
            }
            Node::Fill([_, value]) => {
                let vertex = self.vertex(&mut changes[value]);
                Change::Array(Rc::new(vec![vertex; f.ty(id).fixed_len()?]))
            }
            Node::Pack(_) => {
                let vertex = |scalar: &Id| self.vertex(&mut changes[scalar]);
                Change::Array(Rc::new(f.operands(id).iter().map(vertex).collect()))
            }
            Node::Write(mode, [array, index, value]) => {
                let (position, len) = self.position(at(index), at(array))?;
                let old = &mut changes[array];
                let is_last = f.last_uses()[array] == id.0;
                let mut vertices = match if is_last { std::mem::take(old) } else { old.clone() } {
                    Change::Array(vertices) => vertices,
                    _ => Rc::new(vec![NONE; len]),
                };
                let target = &mut Rc::make_mut(&mut vertices)[position];
                let kept = if mode == Write::Add { *target } else { NONE };
                let (mut total, new) = (self.unit(kept, at(value)), changes[value].tangents());
                merge(b, &mut total, new.iter().copied(), &mut vec![]);
                *target = self.vertex(&mut Change::of(total));
                Change::Array(vertices)
            }
            _ => return None,
        })
    }

    fn step(&mut self, step: &Step, operands: Vec<Id>, changes: Vec<Change>) -> Swept {
        let b = self.b;
        let types = step.result_types();
        let has_arrays = changes.iter().any(|change| matches!(change, Change::Array(_)))
            || types.iter().any(|ty| ty.is_array() && ty.element.is_float());
        match &step.kind {
            _ if !has_arrays => self.scalar_step(step, &operands, &changes),
            StepKind::Call => self.function(&step.bodies[0], &operands, changes),
            StepKind::Map(_) | StepKind::For if types.iter().all(|ty| ty.is_array()) => {
                let vertices = |mut change: Change| match change {
                    Change::None => None,
                    Change::Scalar(_) => Some(Rc::new(vec![self.vertex(&mut change)])),
                    Change::Array(vertices) => Some(vertices),
                };
                let vertices = changes.into_iter().map(vertices).collect();
                let change = |found: Option<Vertices>| found.map_or(Change::None, Change::Array);
                Ok(self.map(step, &operands, vertices)?.map(|found| {
                    (b.step(step.clone(), &operands), found.into_iter().map(change).collect())
                }))
            }
            StepKind::External(external) => {
                let chosen: Vec<bool> = changes.iter().map(Change::is_some).collect();
                match Rule::new(external.derivative(&step.bodies, &chosen)?)? {
                    Rule::Body => self.function(&step.bodies[0], &operands, changes),
                    Rule::Tangent(rule) => {
                        rules::within(|| self.rule(step, &rule, &operands, changes))
                    }
                    Rule::Transpose(..) => Ok(None),
                }
            }
            _ => Ok(None),
        }
    }

    /// The directions are numbered afresh, so that like steps share one derivative.
    fn scalar_step(&mut self, step: &Step, operands: &[Id], changes: &[Change]) -> Swept {
        let vertices = directions(changes.iter().map(Change::tangents));
        let rank = |&(vertex, term): &(u32, Term)| {
            (vertices.partition_point(|&v| v < vertex) as u32, term)
        };
        let seeds: Vec<Tangents> =
            changes.iter().map(|change| change.tangents().iter().map(rank).collect()).collect();
        let (results, tangents) = self.forward.step(self.b, step, operands, &seeds)?;
        let change = |tangents: Tangents| {
            Change::of(tangents.into_iter().map(|(k, term)| (vertices[k as usize], term)).collect())
        };
        Ok(Some((results, tangents.into_iter().map(change).collect())))
    }

    fn rule(&mut self, step: &Step, rule: &Function, operands: &[Id], given: Vec<Change>) -> Swept {
        let (args, changes) = rules::arguments(self.b, operands, given);
        let swept = self.function(rule, &args, changes)?;
        Ok(swept.map(|(_, found)| rules::results(self.b, step, operands, found)))
    }
}
