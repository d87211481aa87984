//! Rolling scalar code into loops, for source code that must be small.
//!
//! Small arrays are traced as scalars, so the directions of a Jacobian, the columns of a product and
//! the right-hand sides of a solve are each written out. They are the *lanes* of the same operations.
//! A *vector* is a list of nodes, one for each lane, and a *bundle* is one operation on vectors and on
//! values that all lanes share (`matching`). Connected bundles are found (`regions`), put in order
//! (`schedule`), and written as loops over the lanes (`writer`) that exchange values through one array (`pool`).
//!
//! Each operation keeps its operands, and a lane that lacks a term of a sum adds `-0.0`. So no bit of
//! a result changes, and no product is made that the zeros of a sparse derivative had saved.

mod matching;
mod pool;
mod regions;
mod schedule;
mod writer;

use std::sync::Arc;

use arbelos_ir::{Element, Function, Id, Node, Result, interrupt};
use matching::{Bundle, is_shared};
pub use pool::is_blank;
use rustc_hash::{FxHashMap, FxHashSet};
use schedule::Event;

use crate::rewrite::{self, Done};

/// A function is left as it was written unless loops save this many operations.
const MIN_SAVED: i64 = 200;
/// A loop takes as much code as this many operations, and the move of a value as much as one.
const LOOP_SIZE: usize = 4;

/// A function with the same results, to the bit, in which like operations are loops.
pub fn roll(f: &Arc<Function>) -> Result<Arc<Function>> {
    let f = f.clone();
    interrupt::abandonable(true, move || Ok(rolled(&f)))
}

fn rolled(f: &Arc<Function>) -> Arc<Function> {
    rewrite::each_once(f, &mut Done::default(), &|f, inner| {
        let count = |element| f.ids().filter(|&id| f.ty(id).element == element).count();
        let element =
            [Element::F32, Element::F64][usize::from(count(Element::F64) >= count(Element::F32))];
        let is_long = f.node_count() as i64 > MIN_SAVED;
        let bundles = if is_long { regions::bundles(f, element) } else { Vec::new() };
        let (events, saved) = worthwhile(f, schedule::schedule(f, &bundles));
        if saved >= MIN_SAVED {
            return writer::write(f, &events, element, inner);
        }
        rewrite::nodes(f, |copier, id| match f.node(id) {
            Node::Step(index) => copier.copy_as(id, &inner(f.step(index))),
            _ => copier.copy(id),
        })
    })
}

/// The events without the loops that save nothing, and what the others save.
fn worthwhile<'e>(f: &Function, events: Vec<Event<'e>>) -> (Vec<Event<'e>>, i64) {
    let (mut reads, mut vectors) = (vec![0; f.node_count()], FxHashMap::<_, usize>::default());
    for event in &events {
        match event {
            Event::Node(id) => f.operands(*id).iter().for_each(|operand| reads[operand] += 1),
            Event::Loop(body) => {
                let own = body.iter().flat_map(|each| each.vectors().chain([&each.nodes]));
                FxHashSet::from_iter(own).iter().for_each(|&x| *vectors.entry(x).or_default() += 1);
            }
        }
    }
    let (mut kept, mut total) = (Vec::new(), 0);
    for event in events {
        let Event::Loop(body) = &event else {
            kept.push(event);
            continue;
        };
        let saved = savings(body, |vector| vectors[vector] > 1, |id| reads[id] > 0);
        total += saved.max(0);
        match saved > 0 {
            true => kept.push(event),
            false => kept.extend(body.iter().flat_map(|x| x.own()).map(|(_, id)| Event::Node(id))),
        }
    }
    (kept, total)
}

/// About how many operations fewer these bundles take as one loop. A vector that `is_stored` for
/// another loop costs nothing more. A node that `is_read` by scalar code must be loaded there.
fn savings(
    body: &[&Bundle],
    is_stored: impl Fn(&Vec<Id>) -> bool,
    is_read: impl Fn(Id) -> bool,
) -> i64 {
    let mut vectors: FxHashSet<&Vec<Id>> = body.iter().map(|bundle| &bundle.nodes).collect();
    let (mut saved, mut cost) = (0, LOOP_SIZE);
    for bundle in body {
        saved += bundle.own().count() - 1;
        cost += bundle.own().filter(|&(_, id)| is_read(id)).count();
        for operand in bundle.operands.iter().filter(|x| !is_shared(x) && vectors.insert(x)) {
            cost += if is_stored(operand) { 1 } else { 1 + operand.len() };
        }
    }
    saved as i64 - cost as i64
}
