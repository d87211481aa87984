//! Grouping nodes along their strong couplings.

use super::{ABSENT, Blocks};
use crate::{Lists, dot};

/// A coupling is strong if it reaches this part of the mean of the strongest ones at its two ends.
const STRONG: f64 = 0.1;
/// A node with more neighbours is left out, since it would couple all their aggregates.
const MAX_DEGREE: usize = 512;

/// For each node, its strong neighbours of the same kind, with the strongest first.
fn strong_neighbours(matrix: &Blocks<f64>, kinds: &[u32]) -> Lists {
    let len = matrix.shape[0].next_power_of_two() * matrix.shape[1];
    let mut squares: Vec<f64> = matrix.values.chunks(len).map(|block| dot(block, block)).collect();
    let mut largest = vec![0.0; matrix.rows()];
    for (i, largest) in largest.iter_mut().enumerate() {
        for k in matrix.span(i) {
            let j = matrix.columns[k] as usize;
            let degree = matrix.span(i).len().max(matrix.span(j).len());
            if i == j || kinds[i] != kinds[j] || degree > MAX_DEGREE {
                squares[k] = 0.0;
            }
            *largest = squares[k].sqrt().max(*largest);
        }
    }
    let mut strong = Lists::default();
    for i in 0..matrix.rows() {
        let (first, mut most) = (strong.members.len(), 0.0);
        for (k, &j) in matrix.span(i).zip(&matrix.columns[matrix.span(i)]) {
            if squares[k] > STRONG * STRONG * largest[i] * largest[j as usize] {
                strong.members.push(j);
                if squares[k] > most {
                    let last = strong.members.len() - 1;
                    strong.members.swap(first, last);
                    most = squares[k];
                }
            }
        }
        strong.starts.push(strong.members.len());
    }
    strong
}

/// The aggregate of each node, and their number. A node with no strong coupling is in none.
///
/// This is the greedy rule of Vaněk, Mandel and Brezina. A node whose neighbours are all unclaimed
/// founds an aggregate with them, and each of the other nodes then joins a neighbour's.
pub(super) fn aggregate(matrix: &Blocks<f64>, kinds: &[u32]) -> (Vec<u32>, usize) {
    let strong = strong_neighbours(matrix, kinds);
    let (mut founded, mut count) = (vec![ABSENT; matrix.rows()], 0);
    for (near, node) in strong.iter().zip(0..).filter(|each| !each.0.is_empty()) {
        if near.iter().chain([&node]).all(|&k| founded[k as usize] == ABSENT) {
            near.iter().chain([&node]).for_each(|&k| founded[k as usize] = count);
            count += 1;
        }
    }
    let joined = |(near, node): (&[u32], u32)| {
        let mut choices = [&node].into_iter().chain(near).map(|&k| founded[k as usize]);
        choices.find(|&choice| choice != ABSENT).unwrap_or(ABSENT)
    };
    (strong.iter().zip(0..).map(joined).collect(), count as usize)
}
