//! The order of elimination and the tree of fronts, which depend on a matrix's pattern alone.

use std::ops::Range;

use arbelos_ir::{Error, ErrorKind, Result};
use feral_amd::{CscPattern, amd_order};

use crate::Lists;

const NONE: u32 = u32::MAX;
/// Fronts are merged up to this size whatever zeros that adds, since each has a fixed cost.
const SMALL_FRONT: usize = 10;

/// Columns that are eliminated together, in one dense matrix.
pub(crate) struct Node {
    /// Their positions in the order of elimination.
    pub columns: Range<usize>,
    /// Where the further rows of the front are in `Analysis::rows`.
    pub rows: Range<usize>,
    /// Where the matrix's entries in these columns are in `Analysis::entries`.
    pub entries: Range<usize>,
    pub children: usize,
}

/// A distinct entry of the matrix, by its positions in the order and in its front.
pub(super) struct Entry {
    pub global: [u32; 2],
    pub local: [u32; 2],
}

/// What the factorisations of all symmetric matrices with one pattern share.
pub struct Analysis {
    given: Vec<[u32; 2]>,
    /// The row of the matrix at each position.
    pub(crate) order: Vec<u32>,
    /// Each comes right after its descendants.
    pub(crate) nodes: Vec<Node>,
    pub(crate) rows: Vec<u32>,
    pub(super) entries: Vec<Entry>,
    /// The entry to which each given value is added.
    pub(super) slots: Vec<u32>,
}

fn inverse(order: &[u32]) -> Vec<u32> {
    let mut positions = vec![0; order.len()];
    order.iter().zip(0..).for_each(|(&row, position)| positions[row as usize] = position);
    positions
}

/// The other rows that each row is joined to, rising and without repeats.
pub(crate) fn neighbours(n: usize, given: &[[u32; 2]]) -> Lists {
    let apart = given.iter().filter(|[i, j]| i != j);
    let unsorted = Lists::new(n, apart.flat_map(|&[i, j]| [(i, j), (j, i)]));
    let (mut starts, mut members, mut row) = (vec![0], Vec::new(), Vec::new());
    for k in 0..n {
        unsorted.get(k).clone_into(&mut row);
        row.sort_unstable();
        row.dedup();
        members.extend(&row);
        starts.push(members.len());
    }
    Lists { starts, members }
}

fn minimum_degree(graph: &Lists) -> Option<Vec<u32>> {
    let starts: Vec<i32> =
        graph.starts.iter().map(|&k| k.try_into().ok()).collect::<Option<_>>()?;
    let pattern = CscPattern::new(starts.len() - 1, &starts, bytemuck::cast_slice(&graph.members))?;
    amd_order(&pattern).ok().map(bytemuck::cast_vec)
}

/// Each column's parent in the elimination tree, and its number of entries below the diagonal.
fn elimination_tree(graph: &Lists, order: &[u32]) -> (Vec<u32>, Vec<usize>) {
    let (n, positions) = (order.len(), inverse(order));
    let (mut parents, mut counts, mut visits) = (vec![NONE; n], vec![0; n], vec![NONE; n]);
    for (&row, k) in order.iter().zip(0..) {
        for &other in graph.get(row as usize) {
            let mut column = positions[other as usize] as usize;
            while column < k as usize && visits[column] != k {
                (visits[column], parents[column]) = (k, parents[column].min(k));
                counts[column] += 1;
                column = parents[column] as usize;
            }
        }
    }
    (parents, counts)
}

/// For each column, the last column of its front. A child joins its parent if that adds few zeros.
fn amalgamate(parents: &[u32], counts: &[usize]) -> Vec<u32> {
    let n = parents.len();
    let (mut widths, mut zeros) = (vec![1; n], vec![0; n]);
    let mut heads: Vec<u32> = (0..n as u32).collect();
    for child in (0..n).filter(|&child| parents[child] != NONE) {
        let parent = parents[child] as usize;
        let width = widths[child] + widths[parent];
        let added = widths[child] * (widths[parent] + counts[parent] - counts[child]);
        let (size, all) = (width + counts[parent], added + zeros[child] + zeros[parent]);
        if added == 0 || size <= SMALL_FRONT || 8 * all <= width * (size + counts[parent]) / 2 {
            (widths[parent], zeros[parent], heads[child]) = (width, all, parents[child]);
        }
    }
    (0..n).rev().for_each(|k| heads[k] = heads[heads[k] as usize]);
    heads
}

/// The fronts, by their last columns, with each right after its descendants. And their children.
fn postorder(parents: &[u32], heads: &[u32]) -> (Vec<u32>, Lists) {
    let n = parents.len();
    let above = |k: u32| heads.get(parents[k as usize] as usize).copied().unwrap_or(n as u32);
    let fronts = (0..n as u32).filter(|&k| heads[k as usize] == k);
    let children = Lists::new(n + 1, fronts.map(|k| (above(k), k)));
    let (mut found, mut pending) = (Vec::new(), children.get(n).to_vec());
    while let Some(front) = pending.pop() {
        found.push(front);
        pending.extend(children.get(front as usize));
    }
    found.reverse();
    (found, children)
}

impl Analysis {
    /// For `n` rows, and values at these rows and columns in either triangle. Repeats are added up.
    pub fn new(n: usize, given: Vec<[u32; 2]>) -> Result<Analysis> {
        let graph = neighbours(n, &given);
        let first = minimum_degree(&graph).ok_or_else(|| {
            Error::new(ErrorKind::Limit, "the solver's matrix has too many entries to be ordered")
        })?;
        Ok(Analysis::ordered(given, &graph, &first))
    }

    /// With the fill of the order `first`. `graph` has the [`neighbours`] of `given`.
    pub(crate) fn ordered(given: Vec<[u32; 2]>, graph: &Lists, first: &[u32]) -> Analysis {
        let (n, (parents, counts)) = (first.len(), elimination_tree(graph, first));
        let heads = amalgamate(&parents, &counts);
        let (fronts, children) = postorder(&parents, &heads);
        let members = Lists::new(n, heads.iter().copied().zip(first.iter().copied()));
        let order: Vec<u32> =
            fronts.iter().flat_map(|&front| members.get(front as usize)).copied().collect();

        let positions = inverse(&order);
        let placed = |k: u32| given[k as usize].map(|row| positions[row as usize]);
        let by_column = (0..given.len() as u32).map(|k| (placed(k)[0].min(placed(k)[1]), k));
        let by_column = Lists::new(n, by_column);
        let row_of = |&k: &u32| placed(k)[0].max(placed(k)[1]);
        let (mut nodes, mut rows, mut entries) = (Vec::<Node>::new(), Vec::new(), Vec::new());
        let (mut slots, mut local, mut latest) = (vec![0; given.len()], vec![0; n], vec![NONE; n]);
        let (mut unfinished, mut below) = (Vec::<Range<usize>>::new(), Vec::new());
        for front in fronts.into_iter().map(|front| front as usize) {
            let start = nodes.last().map_or(0, |last| last.columns.end);
            let (columns, children) =
                (start..start + members.get(front).len(), children.get(front).len());
            below.clear();
            for child in unfinished.drain(unfinished.len() - children..) {
                below.extend_from_slice(&rows[child]);
            }
            below.extend(columns.clone().flat_map(|column| by_column.get(column)).map(row_of));
            below.retain(|&row| row as usize >= columns.end);
            below.sort_unstable();
            below.dedup();
            let all = columns.clone().chain(below.iter().map(|&row| row as usize));
            all.zip(0..).for_each(|(row, k)| local[row] = k);

            let first_entry = entries.len();
            for column in columns.clone() {
                let own = entries.len() as u32..NONE;
                for k in by_column.get(column) {
                    let row = row_of(k) as usize;
                    if !own.contains(&latest[row]) {
                        latest[row] = entries.len() as u32;
                        let global = [row as u32, column as u32];
                        entries.push(Entry { global, local: [local[row], local[column]] });
                    }
                    slots[*k as usize] = latest[row];
                }
            }
            let own = rows.len()..rows.len() + below.len();
            rows.extend_from_slice(&below);
            unfinished.push(own.clone());
            nodes.push(Node { columns, rows: own, entries: first_entry..entries.len(), children });
        }
        Analysis { given, order, nodes, rows, entries, slots }
    }

    /// Whether this is what [`Analysis::new`] makes of these.
    pub fn is_for(&self, n: usize, given: &[[u32; 2]]) -> bool {
        self.order.len() == n && self.given == given
    }
}
