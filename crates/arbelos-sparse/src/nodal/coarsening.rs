//! One step of smoothed aggregation: from a level's matrix `A` to the prolongator `P`, and `Pᵀ A P`.
//!
//! A node has `B` unknowns, padded to `P`. An aggregate has `K` motions, padded to `Q`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arbelos_ir::{Poll, Result};

use super::aggregation::aggregate;
use super::blocks::{Accumulator, Block, Blocks, add_product, product, transposed};
use super::scaled::Scaled;
use super::{ABSENT, vectorised};
use crate::block::Threads;
use crate::{Lists, zeros};

/// A motion is dropped if no more than this part of it is independent of those before it.
const DEPENDENT: f64 = 1e-7;
/// The upper half of a coarse matrix may have this many times the blocks of the fine one.
const MAX_GROWTH: usize = 1;

/// What the cycle needs of the way between a level and the next, with the next one.
pub(super) struct Coarse<const Q: usize, const K: usize> {
    pub prolongator: Blocks<f32>,
    pub restriction: Blocks<f32>,
    pub scaled: Scaled,
    pub motions: Vec<Block<Q, K>>,
    pub kinds: Vec<u32>,
}

/// Makes the motions orthonormal on some nodes. Returns how the old ones combine the new.
#[inline(always)]
fn orthonormalise<const P: usize, const Q: usize, const K: usize>(
    motions: &mut [Block<P, K>],
    nodes: &[u32],
) -> Block<Q, K> {
    let inner = |motions: &[Block<P, K>], a: usize, b: usize| {
        let mut sums = [0.0; P];
        for own in nodes.iter().map(|&node| &motions[node as usize]) {
            (0..P).for_each(|p| sums[p] += own[a][p] * own[b][p]);
        }
        sums.iter().sum::<f64>()
    };
    let mut weights = [[0.0; Q]; K];
    for (k, weights) in weights.iter_mut().enumerate() {
        for (earlier, weight) in weights[..k].iter_mut().enumerate() {
            *weight = inner(motions, earlier, k);
            for &node in nodes {
                let own = &mut motions[node as usize];
                (0..P).for_each(|p| own[k][p] -= *weight * own[earlier][p]);
            }
        }
        let (length, lost) = (inner(motions, k, k).sqrt(), crate::largest(weights));
        let factor = if length > DEPENDENT * lost { 1.0 / length } else { 0.0 };
        weights[k] = if factor > 0.0 { length } else { 0.0 };
        for &node in nodes {
            motions[node as usize][k].iter_mut().for_each(|x| *x *= factor);
        }
    }
    weights
}

/// `(1 - weight A) T`, where `T` has the motions of each node in the column of its aggregate.
fn smoothed<const P: usize, const B: usize, const K: usize>(
    (matrix, weight): (&Blocks<f64>, f64),
    (aggregates, count): (&[u32], usize),
    motions: &[Block<P, K>],
    on: (&dyn Threads, Poll),
) -> Result<Blocks<f64>> {
    Blocks::by_rows(matrix.rows(), on, |rows| {
        let (mut part, mut row) = (Blocks::new([B, K]), Accumulator::<P, K>::new(count));
        part.values.reserve(4 * rows.len() * P * K);
        vectorised(
            #[inline(always)]
            || {
                for i in rows {
                    if aggregates[i] != ABSENT {
                        for (j, block) in matrix.row::<P, B>(i).filter(|_| weight != 0.0) {
                            if aggregates[j] != ABSENT {
                                add_product(row.at(aggregates[j] as usize), block, &motions[j]);
                            }
                        }
                        let sums = row.sums.as_flattened_mut().as_flattened_mut();
                        sums.iter_mut().for_each(|sum| *sum *= -weight);
                        let own = row.at(aggregates[i] as usize).as_flattened_mut().iter_mut();
                        own.zip(motions[i].as_flattened()).for_each(|(sum, x)| *sum += x);
                    }
                    row.finish(&mut part);
                }
            },
        );
        part
    })
}

/// For each column of a matrix, its blocks. And the row of each block.
fn by_columns(matrix: &Blocks<f64>, width: usize) -> (Lists, Vec<u32>) {
    let rows = (0..matrix.rows()).flat_map(|row| matrix.span(row).map(move |_| row as u32));
    (Lists::new(width, matrix.columns.iter().copied().zip(0..)), rows.collect())
}

/// The upper half of `Pᵀ A P`, unless it has too many blocks.
fn galerkin<const P: usize, const B: usize, const Q: usize, const K: usize>(
    (matrix, prolongator): (&Blocks<f64>, &Blocks<f64>),
    (columns, rows): &(Lists, Vec<u32>),
    on: (&dyn Threads, Poll),
) -> Result<Option<Blocks<f64>>> {
    let (count, total) = (columns.iter().len(), AtomicUsize::new(0));
    let is_sparse = || total.load(Relaxed) <= MAX_GROWTH * matrix.columns.len();
    let upper = Blocks::by_rows(count, on, |range| {
        let (mut part, mut row) = (Blocks::new([K, K]), Accumulator::<Q, K>::new(count));
        let mut half = Accumulator::<Q, B>::new(matrix.rows());
        vectorised(
            #[inline(always)]
            || {
                for i in range.take_while(|_| is_sparse()) {
                    for &k in columns.get(i) {
                        let left: Block<Q, B> =
                            transposed(&prolongator.blocks::<P, K>()[k as usize]);
                        for (j, block) in matrix.row::<P, B>(rows[k as usize] as usize) {
                            add_product(half.at(j), &left, block);
                        }
                    }
                    for (&node, left) in half.columns.iter().zip(&half.sums) {
                        for (j, block) in prolongator.row::<P, K>(node as usize) {
                            if j >= i {
                                add_product(row.at(j), left, block);
                            }
                        }
                    }
                    total.fetch_add(row.columns.len(), Relaxed);
                    half.clear();
                    row.finish(&mut part);
                }
            },
        );
        part
    })?;
    Ok(is_sparse().then_some(upper))
}

/// The next level, unless it shows that the matrix is indefinite. `motions` are those that the matrix
/// barely resists, before it was scaled, and `radius` is its largest eigenvalue.
pub(super) fn coarsen<const P: usize, const B: usize, const Q: usize, const K: usize>(
    (fine, radius): (&Scaled, f64),
    (mut motions, kinds): (Vec<Block<P, K>>, &[u32]),
    on: (&dyn Threads, Poll),
) -> Result<Option<Coarse<Q, K>>> {
    let (matrix, (aggregates, count)) = (&fine.matrix, aggregate(&fine.matrix, kinds));
    let pairs = aggregates.iter().copied().zip(0..).filter(|pair| pair.0 != ABSENT);
    let (members, mut coarse_motions) = (Lists::new(count, pairs), Vec::with_capacity(count));
    vectorised(
        #[inline(always)]
        || {
            let factors: &[Block<P, B>] = fine.factors.as_chunks().0.as_chunks().0;
            for (own, factor) in motions.iter_mut().zip(factors) {
                *own = product(&transposed::<P, B, P, B>(factor), own);
            }
            for nodes in members.iter() {
                coarse_motions.push(orthonormalise(&mut motions, nodes));
            }
        },
    );
    // Where everything is near to everything, smoothing fills the coarse matrix in. Without it, the
    // coarse matrix has no more blocks than the fine one.
    let mut weight = 4.0 / (3.0 * radius);
    let (prolongator, (columns, rows), upper) = loop {
        on.1()?;
        let found = smoothed::<P, B, K>((matrix, weight), (&aggregates, count), &motions, on)?;
        let turned = by_columns(&found, count);
        match galerkin::<P, B, Q, K>((matrix, &found), &turned, on)? {
            Some(upper) => break (found, turned, upper),
            None => weight = 0.0,
        }
    };
    let len = prolongator.columns.len();
    let (mut down, mut up): (Vec<f32>, Vec<f32>) = (zeros(len * Q * B)?, zeros(len * P * K)?);
    let scaled = vectorised(
        #[inline(always)]
        || -> Result<Option<Scaled>> {
            let Some(scaled) = Scaled::of::<Q, K>(count, &upper)? else { return Ok(None) };
            let inverses: &[Block<Q, K>] = scaled.inverses.as_chunks().0.as_chunks().0;
            let round = |to: &mut [f32], from: &[f64]| {
                to.iter_mut().zip(from).for_each(|(to, &from)| *to = from as f32)
            };
            for (k, down) in columns.members.iter().map(|&k| k as usize).zip(down.chunks_mut(Q * B))
            {
                let turned: Block<Q, B> = transposed(&prolongator.blocks::<P, K>()[k]);
                let block = product(&inverses[prolongator.columns[k] as usize], &turned);
                round(down, block.as_flattened());
                round(&mut up[k * P * K..], transposed::<Q, B, P, K>(&block).as_flattened());
            }
            Ok(Some(scaled))
        },
    )?;
    let sources = columns.members.iter().map(|&k| rows[k as usize]).collect();
    let Blocks { shape, starts, columns: targets, .. } = prolongator;
    Ok(scaled.map(|scaled| Coarse {
        prolongator: Blocks { shape, starts, columns: targets, values: up },
        restriction: Blocks {
            shape: [K, B],
            starts: columns.starts,
            columns: sources,
            values: down,
        },
        scaled,
        motions: coarse_motions,
        kinds: members.iter().map(|nodes| kinds[nodes[0] as usize]).collect(),
    }))
}
