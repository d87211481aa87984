//! Writing the loops, and the scalar code that moves values to and from the pool.

use std::ops::Range;
use std::sync::Arc;

use arbelos_ir::{Builder, Element, Function, Id, Node, Scope, StepKind, Write};
use rustc_hash::{FxHashMap, FxHashSet};

use super::matching::{Bundle, ZERO, is_shared};
use super::pool::{Layout, Place, blank};
use super::schedule::Event;
use crate::rewrite::{Copier, Inner};

/// The vectors that a loop loads, and those that it stores.
type Traffic<'t> = [FxHashMap<&'t Vec<Id>, Place>; 2];

/// Lays out the pool from the last loop to the first, so that each stores where a later one loads.
fn lay_out<'e>(f: &Function, events: &[Event<'e>]) -> (Layout, Vec<Traffic<'e>>) {
    let (mut layout, mut all) = (Layout::default(), Vec::new());
    let mut wanted: FxHashSet<Id> = f.results().iter().copied().collect();
    for event in events.iter().rev() {
        let body = match event {
            Event::Loop(body) => body,
            Event::Node(id) => {
                wanted.extend(f.operands(*id));
                continue;
            }
        };
        let inner: FxHashSet<&Vec<Id>> = body.iter().map(|bundle| &bundle.nodes).collect();
        let outer = body.iter().flat_map(|each| &each.operands).filter(|x| !inner.contains(x));
        let is_wanted = |bundle: &&&Bundle| bundle.own().any(|(_, id)| wanted.contains(&id));
        let stored = body.iter().filter(is_wanted).map(|bundle| &bundle.nodes).collect();
        let loaded = outer.clone().filter(|operand| !is_shared(operand)).collect();
        wanted.extend(outer.flatten());
        // In the order of their nodes, the rows of a matrix make evenly spaced columns.
        let [stored, loaded] = [stored, loaded].map(|mut vectors: Vec<&'e Vec<Id>>| {
            vectors.sort_unstable();
            vectors.into_iter().map(|vector| (vector, layout.place(vector))).collect()
        });
        all.push([loaded, stored]);
    }
    (layout, all)
}

struct Writer<'w> {
    copier: Copier<'w>,
    layout: &'w Layout,
    pool: Id,
    /// Where each cell lies in the pool.
    positions: &'w [i64],
    /// The number of the current event, and those in which each cell has been in use.
    now: usize,
    times: Vec<Range<usize>>,
    is_filled: Vec<bool>,
    /// A cell that has each node, once one does.
    homes: FxHashMap<Id, i64>,
    /// The nodes that loops compute.
    is_looped: Vec<bool>,
}

/// The function that has these events. A first draft tells when each cell is in use.
pub(super) fn write(
    f: &Function,
    events: &[Event],
    element: Element,
    inner: Inner,
) -> Arc<Function> {
    let (layout, traffic) = lay_out(f, events);
    let mut draft = |positions: &[i64]| {
        let (b, len) = (Builder::new(), positions.iter().max().map_or(0, |last| last + 1));
        let mut this = Writer {
            copier: Copier::new(&b, f, &b.params(f.params())),
            layout: &layout,
            pool: b.fill(b.int(len), b.constant(element, blank(element))),
            positions,
            now: 0,
            times: vec![Range { start: usize::MAX, end: 0 }; positions.len()],
            is_filled: vec![false; positions.len()],
            homes: FxHashMap::default(),
            is_looped: vec![false; f.node_count()],
        };
        let mut traffic = traffic.iter().rev();
        for event in events {
            match event {
                Event::Loop(body) => this.repeat(body, traffic.next().expect("each loop has some")),
                Event::Node(id) => this.node(*id, inner),
            }
            this.now += 1;
        }
        let results: Vec<Id> = f.results().iter().map(|&id| this.value(id)).collect();
        (b.finish(&results), this.times)
    };
    let (_, times) = draft(&Vec::from_iter(0..layout.nodes.len() as i64));
    draft(&layout.packed(&times)).0
}

impl Writer<'_> {
    /// The position of a cell that is used now.
    fn at(&mut self, cell: i64) -> i64 {
        let time = &mut self.times[cell as usize];
        *time = time.start.min(self.now)..self.now + 1;
        self.positions[cell as usize]
    }

    fn node(&mut self, id: Id, inner: Inner) {
        let (f, layout) = (self.copier.f, self.layout);
        f.operands(id).iter().for_each(|&operand| _ = self.value(operand));
        match f.node(id) {
            Node::Step(index) => self.copier.copy_as(id, &inner(f.step(index))),
            _ => self.copier.copy(id),
        }
        // What is computed is stored at once, so that it needs no other room until its loop.
        if !matches!(f.node(id), Node::Const(..) | Node::Param(_)) {
            layout.cells.get(&id).into_iter().flatten().for_each(|&cell| self.fill(cell));
        }
    }

    /// A node's value outside the loops.
    fn value(&mut self, id: Id) -> Id {
        let b = self.copier.b;
        if id >= ZERO {
            return b.number(b.ty(self.pool).element, if id == ZERO { 0.0 } else { -0.0 });
        }
        if self.is_looped[id] {
            let position = self.at(self.homes[&id]);
            self.copier.values[id] = b.load(self.pool, b.int(position));
        }
        self.copier.values[id]
    }

    fn fill(&mut self, cell: i64) {
        if !std::mem::replace(&mut self.is_filled[cell as usize], true) {
            let (b, id) = (self.copier.b, self.layout.nodes[cell as usize]);
            let (value, position) = (self.value(id), self.at(cell));
            self.pool = b.write(Write::Set, self.pool, b.int(position), value);
            self.homes.entry(id).or_insert(cell);
        }
    }

    fn repeat(&mut self, body: &[&Bundle], [loaded, stored]: &Traffic) {
        let (b, width) = (self.copier.b, body[0].nodes.len());
        let cells = |(first, step): Place| (0..width as i64).map(move |lane| first + lane * step);
        let operands = || body.iter().flat_map(|bundle| &bundle.operands);
        for &place in operands().filter_map(|operand| loaded.get(operand)) {
            cells(place).for_each(|cell| self.fill(cell));
        }
        let scope = Scope::new(b);
        let lane = scope.val(scope.bind(b.index(width).id));
        let mut pool = scope.bind(self.pool);
        // The other cells of a vector are tied to its first.
        let position = |this: &mut Self, (first, step): Place| (lane * step + this.at(first)).id;
        let mut values = FxHashMap::<&Vec<Id>, Id>::default();
        for bundle in body {
            let mut operands = Vec::new();
            for operand in &bundle.operands {
                let is_constant = |id: Id| id >= ZERO || self.copier.f.node(id).bits().is_some();
                let home =
                    self.homes.get(&operand[0]).filter(|_| !is_constant(operand[0])).copied();
                let value = match (values.get(operand), loaded.get(operand), home) {
                    (Some(&value), ..) => value,
                    (_, Some(&place), _) => scope.load(pool, position(self, place)),
                    (.., Some(cell)) => scope.load(pool, scope.int(self.at(cell))),
                    _ => scope.import(self.value(operand[0])),
                };
                operands.push(value);
            }
            let value = scope.op(bundle.op, &operands);
            values.insert(&bundle.nodes, value);
            if let Some(&place) = stored.get(&bundle.nodes) {
                pool = scope.write(Write::Set, pool, position(self, place), value);
            }
        }
        self.pool = scope.close(StepKind::For, &[pool])[0];
        for bundle in body {
            bundle.own().for_each(|(_, id)| self.is_looped[id] = true);
            let place = stored.get(&bundle.nodes);
            for (cell, &id) in place.into_iter().flat_map(|&own| cells(own)).zip(&bundle.nodes) {
                self.is_filled[cell as usize] = true;
                self.homes.entry(id).or_insert(cell);
            }
        }
    }
}
