//! The *pool* is the array in whose *cells* values go into loops and come out of them.

use std::ops::Range;

use arbelos_ir::{Element, Function, Id, Node};
use rustc_hash::FxHashMap;

/// The first cell of a vector, and the step to the next.
pub(super) type Place = (i64, i64);

/// The bits that a pool starts with: a NaN that no arithmetic gives.
pub(super) fn blank(element: Element) -> u64 {
    if element == Element::F32 { 0x7FC0_B1A0 } else { 0x7FF8_0000_B1A0_B1A0 }
}

/// Whether node `id` makes an array of [`roll`](super::roll)'s, whose elements are all written before
/// they are read. Source code need not fill it.
pub fn is_blank(f: &Function, id: Id) -> bool {
    let element = f.ty(id).element;
    let is_start = |value| f.node(value) == Node::Const(element, blank(element));
    element.is_float() && matches!(f.node(id), Node::Fill([_, value]) if is_start(value))
}

/// Which node each cell holds. None is used twice until they are [`packed`](Self::packed).
#[derive(Default)]
pub(super) struct Layout {
    pub nodes: Vec<Id>,
    pub cells: FxHashMap<Id, Vec<i64>>,
    /// Whether each cell must stay next to the one before, since a vector spans both.
    is_tied: Vec<bool>,
}

impl Layout {
    /// Evenly spaced cells that hold these nodes. They are added if there are none.
    pub fn place(&mut self, vector: &[Id]) -> Place {
        const MAX_TRIED: usize = 8;
        /// A longer step would keep unrelated cells from being used again.
        const MAX_STEP: i64 = 32;
        let cells = |id: &Id| self.cells.get(id).into_iter().flatten().take(MAX_TRIED);
        let holds = |&(first, step): &Place| {
            let node = |lane: i64| self.nodes.get(usize::try_from(first + lane * step).ok()?);
            step.abs() <= MAX_STEP && (0..).zip(vector).all(|(lane, id)| node(lane) == Some(id))
        };
        let pairs = cells(&vector[0]).flat_map(|a| cells(&vector[1]).map(move |b| (*a, b - a)));
        let found = { pairs }.find(holds);
        let (first, step) = found.unwrap_or_else(|| {
            for &id in vector {
                self.cells.entry(id).or_default().push(self.nodes.len() as i64);
                self.nodes.push(id);
            }
            ((self.nodes.len() - vector.len()) as i64, 1)
        });
        let last = first + (vector.len() as i64 - 1) * step;
        self.is_tied.resize(self.nodes.len(), false);
        self.is_tied[first.min(last) as usize + 1..first.max(last) as usize + 1].fill(true);
        (first, step)
    }

    /// A position for each cell, given the times at which it is in use. Runs of tied cells take the
    /// first room that is free throughout their time.
    pub fn packed(&self, times: &[Range<usize>]) -> Vec<i64> {
        let mut runs: Vec<(Range<usize>, Range<usize>)> = Vec::new();
        for (cell, own) in times.iter().enumerate() {
            match runs.last_mut().filter(|_| self.is_tied[cell]) {
                None => runs.push((cell..cell + 1, own.clone())),
                Some((cells, time)) => {
                    (cells.end, *time) =
                        (cell + 1, time.start.min(own.start)..time.end.max(own.end))
                }
            }
        }
        runs.sort_by_key(|(_, time)| time.start);
        // The rooms that are taken, in order, each with the end of its time.
        let (mut positions, mut taken) =
            (vec![0; times.len()], Vec::<(Range<usize>, usize)>::new());
        for (cells, time) in runs {
            taken.retain(|(_, end)| *end > time.start);
            let start = |k: usize| k.checked_sub(1).map_or(0, |before| taken[before].0.end);
            let fits = |&k: &usize| start(k) + cells.len() <= taken[k].0.start;
            let k = (0..taken.len()).find(fits).unwrap_or(taken.len());
            let room = start(k)..start(k) + cells.len();
            cells.zip(room.clone()).for_each(|(cell, position)| positions[cell] = position as i64);
            taken.insert(k, (room, time.end));
        }
        positions
    }
}
