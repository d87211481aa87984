//! An order of the blocks in which neighbours lie close, however a mesh was numbered.
//!
//! It keeps the matrix in the cache, and leaves few instances to more than one thread.

/// A search does not go on from a block in more cliques than this, since that is near to all.
const MAX_DEGREE: usize = 512;

/// Lists of blocks that are coupled to each other.
#[derive(Default)]
pub(crate) struct Cliques {
    ends: Vec<usize>,
    members: Vec<u32>,
}

impl Cliques {
    pub fn push(&mut self, members: impl IntoIterator<Item = u32>) {
        self.members.extend(members);
        self.ends.push(self.members.len());
    }

    fn get(&self, clique: usize) -> &[u32] {
        &self.members
            [clique.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[clique]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.ends.len()).map(|clique| self.get(clique))
    }

    /// The distance between the ends of each clique in an order, summed.
    fn spread(&self, order: &[u32], len: usize) -> u64 {
        let mut ranks = vec![0; len];
        order.iter().zip(0u32..).for_each(|(&block, rank)| ranks[block as usize] = rank);
        let spread = |clique: &[u32]| {
            let ranks = clique.iter().map(|&block| ranks[block as usize]);
            u64::from(ranks.clone().max().unwrap_or(0) - ranks.min().unwrap_or(0))
        };
        self.iter().map(spread).sum()
    }
}

/// For each block, the cliques that it is in.
struct Incidence<'c> {
    cliques: &'c Cliques,
    starts: Vec<usize>,
    numbers: Vec<u32>,
}

impl<'c> Incidence<'c> {
    fn new(cliques: &'c Cliques, len: usize) -> Self {
        let mut starts = vec![0; len + 2];
        cliques.members.iter().for_each(|&block| starts[block as usize + 2] += 1);
        (2..len + 2).for_each(|k| starts[k] += starts[k - 1]);
        let mut numbers = vec![0; cliques.members.len()];
        for (clique, number) in cliques.iter().zip(0..) {
            for &block in clique {
                numbers[starts[block as usize + 1]] = number;
                starts[block as usize + 1] += 1;
            }
        }
        Incidence { cliques, starts, numbers }
    }

    /// Breadth first, from each of `roots` that has not been reached.
    fn search(&self, roots: impl Iterator<Item = u32>) -> Vec<u32> {
        let (mut order, mut next) = (Vec::new(), 0);
        let mut is_reached = vec![false; self.starts.len()];
        let mut is_followed = vec![false; self.cliques.ends.len()];
        let mut is_new = |block: &u32| !std::mem::replace(&mut is_reached[*block as usize], true);
        for root in roots {
            order.extend(Some(root).filter(&mut is_new));
            while let Some(&block) = order.get(next) {
                next += 1;
                let own =
                    &self.numbers[self.starts[block as usize]..self.starts[block as usize + 1]];
                for &clique in own.iter().filter(|_| own.len() <= MAX_DEGREE) {
                    if !std::mem::replace(&mut is_followed[clique as usize], true) {
                        order.extend(
                            self.cliques.get(clique as usize).iter().copied().filter(&mut is_new),
                        );
                    }
                }
            }
        }
        order
    }
}

/// `blocks`, which are below `len`, in a better order if there is one that is much better. Their own
/// has the advantage that data is read as it lies.
pub(super) fn narrow_order(blocks: Vec<u32>, len: usize, cliques: &Cliques) -> Vec<u32> {
    let incidence = Incidence::new(cliques, len);
    // The first search ends at the rim of the mesh, where the second one starts.
    let order = incidence.search(incidence.search(blocks.iter().copied()).into_iter().rev());
    if 2 * cliques.spread(&order, len) < cliques.spread(&blocks, len) { order } else { blocks }
}
