//! Orders of a symmetric matrix's rows: two that keep its factors sparse, and one that keeps
//! neighbours close.

use arbelos_ir::{Result, interrupt};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::amd;

use crate::{Lists, Pattern, too_large};

/// A pattern with up to this many entries is ordered in a moment.
const MAX_QUICK_ENTRIES: usize = 100_000;
/// A search does not go on from a row in more cliques than this, since that is near to all.
const MAX_DEGREE: usize = 512;

/// An order of elimination, with what a Cholesky factorisation in it costs.
pub(crate) struct Elimination {
    /// The row at each place.
    pub order: Vec<usize>,
    /// The place of each row.
    pub places: Vec<usize>,
    /// The factor's entries below the diagonal.
    pub entries: f64,
    pub multiplications: f64,
}

/// The order of approximate minimum degree, for a pattern together with its transpose.
pub(crate) fn minimum_degree(pattern: &Pattern) -> Result<Elimination> {
    let (n, len, structure) = (pattern.shape()[0], pattern.columns().len(), pattern.for_faer());
    interrupt::abandonable(len > MAX_QUICK_ENTRIES, move || {
        let mut room =
            MemBuffer::try_new(amd::order_scratch::<usize>(n, len)).map_err(too_large)?;
        let (mut order, mut places, stack) = (vec![0; n], vec![0; n], MemStack::new(&mut room));
        let cost =
            amd::order(&mut order, &mut places, structure.as_ref(), Default::default(), stack)
                .map_err(too_large)?;
        let (entries, multiplications) = (cost.n_div, cost.n_mult_subs_ldl);
        Ok(Elimination { order, places, entries, multiplications })
    })
}

/// An order of nested dissection for a graph with no loops, unless it has too many edges for one.
pub(crate) fn nested_dissection(graph: &Lists) -> Result<Option<Vec<u32>>> {
    let starts: Option<Vec<i32>> = graph.starts.iter().map(|&k| k.try_into().ok()).collect();
    let members: Vec<i32> = bytemuck::cast_slice(&graph.members).to_vec();
    interrupt::abandonable(members.len() > MAX_QUICK_ENTRIES, move || {
        Ok(starts.and_then(|starts| {
            let pattern = feral_metis::CscPattern::new(starts.len() - 1, &starts, &members)?;
            feral_metis::metis_order(&pattern).ok().map(bytemuck::cast_vec)
        }))
    })
}

/// The distance between the ends of each clique in an order, summed.
fn spread(cliques: &Lists, order: &[u32], len: usize) -> u64 {
    let mut ranks = vec![0; len];
    order.iter().zip(0u32..).for_each(|(&row, rank)| ranks[row as usize] = rank);
    let spread = |clique: &[u32]| {
        let ranks = clique.iter().map(|&row| ranks[row as usize]);
        u64::from(ranks.clone().max().unwrap_or(0) - ranks.min().unwrap_or(0))
    };
    cliques.iter().map(spread).sum()
}

/// Breadth first, from each of `roots` that has not been reached. `incidence` has each row's cliques.
fn search(cliques: &Lists, incidence: &Lists, roots: impl Iterator<Item = u32>) -> Vec<u32> {
    let (mut order, mut next) = (Vec::new(), 0);
    let mut is_reached = vec![false; incidence.iter().len()];
    let mut is_followed = vec![false; cliques.iter().len()];
    let mut is_new = |row: &u32| !std::mem::replace(&mut is_reached[*row as usize], true);
    for root in roots {
        order.extend(Some(root).filter(&mut is_new));
        while let Some(&row) = order.get(next) {
            next += 1;
            let own = incidence.get(row as usize);
            for &clique in own.iter().filter(|_| own.len() <= MAX_DEGREE) {
                if !std::mem::replace(&mut is_followed[clique as usize], true) {
                    order.extend(cliques.get(clique as usize).iter().copied().filter(&mut is_new));
                }
            }
        }
    }
    order
}

/// `rows`, which are below `len`, in an order in which the members of each clique lie close. That
/// keeps a matrix in the cache, and leaves few cliques to more than one thread.
///
/// Their own order stays unless the new one is much better, since data is then read as it lies.
pub fn narrow_order(rows: Vec<u32>, len: usize, cliques: &Lists) -> Vec<u32> {
    let pairs = cliques.iter().zip(0..).flat_map(|(own, k)| own.iter().map(move |&row| (row, k)));
    let incidence = Lists::new(len, pairs);
    // The first search ends at the rim of the mesh, where the second one starts.
    let rim = search(cliques, &incidence, rows.iter().copied()).into_iter().rev();
    let order = search(cliques, &incidence, rim);
    if 2 * spread(cliques, &order, len) < spread(cliques, &rows, len) { order } else { rows }
}
