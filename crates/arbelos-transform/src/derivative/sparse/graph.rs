//! The elements that vary with the input, and the partial derivatives between them.

use arbelos_ir::memory::{self, Allowance};

use super::Pattern;
use super::weights::{Entry, Weight, Weights};

/// An element. Those of the input come first.
pub(super) type Vertex = u32;
/// Stands for an element that does not vary.
pub(super) const NONE: Vertex = u32::MAX;

/// Paths may outnumber edges this much. Beyond that the factors are dense, and colouring is cheaper.
const MAX_PATHS_PER_EDGE: usize = 32;
const FEW_PATHS: usize = 1 << 22;
/// What a path takes, with the copies that are made of it until it is a term of a sum.
const BYTES_PER_PATH: usize = 96;

struct Edge {
    to: Vertex,
    from: Vertex,
    partial: Entry,
}

/// A part of the derivative of one result in one vertex, and the next such part for that vertex.
#[derive(Clone, Copy)]
struct Path {
    row: u32,
    next: u32,
    weight: Weight,
}

pub(super) struct Graph {
    inputs: Vertex,
    pub vertices: Vertex,
    /// The edges into a vertex come before all those from it.
    edges: Vec<Edge>,
}

impl Graph {
    const MAX_EDGES: usize = 1 << 27;

    pub fn new(inputs: usize) -> Graph {
        Graph { inputs: inputs as Vertex, vertices: inputs as Vertex, edges: Vec::new() }
    }

    /// Makes room for this many more edges, if there is memory for them and a path along each.
    pub fn reserve(&mut self, edges: usize) -> Option<()> {
        let fits = edges <= Graph::MAX_EDGES.saturating_sub(self.edges.len())
            && memory::has_room(edges * (size_of::<Edge>() + size_of::<Path>()));
        fits.then(|| self.edges.try_reserve(edges).ok())?
    }

    pub fn vertex(&mut self) -> Vertex {
        self.vertices += 1;
        self.vertices - 1
    }

    pub fn connect(&mut self, to: Vertex, from: Vertex, partial: Entry) {
        if from != NONE {
            self.edges.push(Edge { to, from, partial });
        }
    }

    /// Follows each of `results` back to the input. Returns the pattern, and the terms of its
    /// entries by their positions, unless there would be too many.
    pub fn eliminate(
        self,
        results: &[Vertex],
        is_lower: bool,
        weights: &mut Weights,
    ) -> Option<(Pattern, Vec<(u32, Weight)>)> {
        let Graph { inputs, vertices, edges } = self;
        let limit = (MAX_PATHS_PER_EDGE * edges.len() + results.len() + FEW_PATHS)
            .min(Pattern::MAX_ENTRIES);
        let (heads, all, ended) = (vec![NONE; vertices as usize], Vec::new(), Vec::new());
        let mut paths = Paths { inputs, is_lower, heads, all, ended };
        for (&vertex, row) in results.iter().zip(0..).filter(|(vertex, _)| **vertex != NONE) {
            paths.add(vertex, row, Entry::ONE.into());
        }
        let (mut is_merged, mut spare) = (vec![false; vertices as usize], Vec::new());
        let mut allowance = Allowance::default();
        for Edge { to, from, partial } in edges.into_iter().rev() {
            if !std::mem::replace(&mut is_merged[to as usize], true) {
                paths.merge(to, weights, &mut spare)?;
            }
            let mut next = paths.heads[to as usize];
            while let Some(&path) = paths.all.get(next as usize) {
                paths.add(from, path.row, path.weight.times(partial));
                next = path.next;
            }
            let (inner, ended) = (paths.all.len(), paths.ended.len());
            let bytes = inner * size_of::<Path>() + ended * BYTES_PER_PATH;
            (inner + ended <= limit && allowance.covers(bytes)).then_some(())?;
        }

        let ended = paths.into_ended(results.len());
        let cancels = |terms: &&[((u32, u32), Weight)]| {
            terms.iter().map(|term| term.1.constant()).sum::<Option<f64>>() == Some(0.0)
        };
        let entries = ended.chunk_by(|a, b| a.0 == b.0).filter(|terms| !cancels(terms));
        let shape = [results.len(), inputs as usize];
        let pattern = Pattern::new(shape, entries.clone().map(|terms| terms[0].0));
        let terms =
            entries.zip(0..).flat_map(|(terms, k)| terms.iter().map(move |term| (k, term.1)));
        Some((pattern, terms.collect()))
    }
}

struct Paths {
    inputs: Vertex,
    is_lower: bool,
    /// For each vertex, the first of its list in `all`.
    heads: Vec<u32>,
    all: Vec<Path>,
    /// Those that have reached the input, by row and column.
    ended: Vec<((u32, u32), Weight)>,
}

impl Paths {
    fn add(&mut self, vertex: Vertex, row: u32, weight: Weight) {
        if vertex >= self.inputs {
            let next = std::mem::replace(&mut self.heads[vertex as usize], self.all.len() as u32);
            self.all.push(Path { row, next, weight });
        } else if vertex <= row || !self.is_lower {
            self.ended.push(((row, vertex), weight));
        }
    }

    /// The paths that have reached the input, in order of row and column. Counting them into their
    /// rows first keeps the time linear.
    fn into_ended(self, rows: usize) -> Vec<((u32, u32), Weight)> {
        let (Paths { ended, .. }, mut next) = ({ self }, vec![0; rows + 1]);
        ended.iter().for_each(|((row, _), _)| next[*row as usize + 1] += 1);
        (0..rows).for_each(|row| next[row + 1] += next[row]);
        let mut sorted = ended.clone();
        for end in ended {
            let at = &mut next[end.0.0 as usize];
            (sorted[*at], *at) = (end, *at + 1);
        }
        sorted.chunk_by_mut(|a, b| a.0.0 == b.0.0).for_each(|row| row.sort_by_key(|end| end.0.1));
        sorted
    }

    /// Leaves a vertex one path for each row, ready to be multiplied.
    fn merge(
        &mut self,
        vertex: Vertex,
        weights: &mut Weights,
        list: &mut Vec<(u32, u32)>,
    ) -> Option<()> {
        list.clear();
        let mut next = std::mem::replace(&mut self.heads[vertex as usize], NONE);
        while let Some(path) = self.all.get(next as usize) {
            list.push((path.row, next));
            next = path.next;
        }
        list.sort_unstable();
        for same in list.chunk_by(|a, b| a.0 == b.0) {
            let terms = same.iter().map(|path| self.all[path.1 as usize].weight);
            let (sum, (row, kept)) = (weights.sum(terms, list.len())?, same[0]);
            if sum.constant() != Some(0.0) {
                let next = std::mem::replace(&mut self.heads[vertex as usize], kept);
                self.all[kept as usize] = Path { row, next, weight: sum };
            }
        }
        Some(())
    }
}
