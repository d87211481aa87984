//! A symmetric matrix `A` as `S A Sᵀ`, where `S` undoes the Cholesky factor of each diagonal block.

use arbelos_ir::Result;

use super::blocks::{Block, Blocks, product, transposed};
use super::vectorised;
use crate::block::BlockMatrix;
use crate::zeros;

/// The place of an unknown that is not free.
pub const ABSENT: u32 = u32::MAX;
/// A pivot that is this small beside its reference is taken for zero.
const NEGLIGIBLE: f64 = 1e-14;
/// One that is this far below zero is not due to rounding.
const NEGATIVE: f64 = -1e-9;

/// The upper half of a symmetric matrix of `B` by `B` blocks.
pub(super) trait Upper<const P: usize, const B: usize> {
    /// Hands `visit` each block's row and column, and a way to read it. Repeats are added up.
    fn visit(&self, visit: impl FnMut(usize, usize, &dyn Fn() -> Block<P, B>));

    /// What the pivot of an unknown with this diagonal entry is compared with, if it is free.
    fn reference(&self, place: usize, diagonal: f64) -> Option<f64>;
}

impl<const P: usize, const B: usize> Upper<P, B> for Blocks<f64> {
    #[inline(always)]
    fn visit(&self, mut visit: impl FnMut(usize, usize, &dyn Fn() -> Block<P, B>)) {
        for i in 0..self.rows() {
            for (j, block) in self.row(i) {
                visit(i, j, &|| *block);
            }
        }
    }

    /// A coarse matrix is made from one whose diagonal is one, and has that one's rounding errors.
    fn reference(&self, _: usize, _: f64) -> Option<f64> {
        Some(10.0)
    }
}

pub(super) struct Scaled {
    /// Both halves. Each row starts with its diagonal block, which is the identity.
    pub matrix: Blocks<f64>,
    /// The factor `L` of each diagonal block.
    pub factors: Vec<f64>,
    /// `S = L⁻¹`. An unknown that is not free, or has no curvature of its own, has zeros in both.
    pub inverses: Vec<f64>,
}

/// Replaces a block by its factor, and returns the inverse of that, unless the block is indefinite.
#[inline(always)]
fn factorise<const P: usize, const B: usize>(
    l: &mut Block<P, B>,
    reference: impl Fn(usize, f64) -> Option<f64>,
) -> Option<Block<P, B>> {
    let (a, mut s) = (std::mem::replace(l, [[0.0; P]; B]), [[0.0; P]; B]);
    for k in 0..B {
        let Some(reference) = reference(k, a[k][k]) else { continue };
        let mut row = [0.0; B];
        for j in 0..k {
            row[j] = (0..=j).map(|i| s[i][j] * a[k][i]).sum();
        }
        let pivot = a[k][k] - row.iter().map(|x| x * x).sum::<f64>();
        if pivot < NEGATIVE * reference || pivot.is_nan() {
            return None;
        }
        if pivot > NEGLIGIBLE * reference {
            l[k][k] = pivot.sqrt();
            s[k][k] = 1.0 / l[k][k];
            for j in 0..k {
                l[j][k] = row[j];
                s[j][k] = -s[k][k] * (j..k).map(|i| row[i] * s[j][i]).sum::<f64>();
            }
        }
    }
    Some(s)
}

impl Scaled {
    /// `None` if a diagonal block is indefinite.
    #[inline(always)]
    pub fn of<const P: usize, const B: usize>(
        nodes: usize,
        upper: &impl Upper<P, B>,
    ) -> Result<Option<Scaled>> {
        let (mut factors, mut starts) = (vec![[[0.0; P]; B]; nodes], vec![1; nodes + 1]);
        upper.visit(
            #[inline(always)]
            |i, j, read| {
                if i == j {
                    let sums = factors[i].as_flattened_mut().iter_mut();
                    sums.zip(read().as_flattened()).for_each(|(sum, x)| *sum += x);
                } else {
                    (starts[i + 1], starts[j + 1]) = (starts[i + 1] + 1, starts[j + 1] + 1);
                }
            },
        );
        let mut inverses = Vec::with_capacity(nodes);
        for (node, block) in factors.iter_mut().enumerate() {
            let inverse = factorise(block, |k, entry| upper.reference(node * P + k, entry));
            let Some(inverse) = inverse else { return Ok(None) };
            inverses.push(inverse);
        }
        starts[0] = 0;
        (0..nodes).for_each(|k| starts[k + 1] += starts[k]);
        let (mut columns, mut values) = (zeros(starts[nodes])?, zeros(starts[nodes] * P * B)?);
        let (blocks, mut next) = (values.as_chunks_mut::<P>().0.as_chunks_mut().0, starts.clone());
        for (node, next) in next[..nodes].iter_mut().enumerate() {
            (0..B).for_each(|k| blocks[*next][k][k] = 1.0);
            (columns[*next], *next) = (node as u32, *next + 1);
        }
        upper.visit(
            #[inline(always)]
            |i, j, read| {
                if i != j {
                    let half: Block<P, B> = transposed(&product(&inverses[i], &read()));
                    let lower = product(&inverses[j], &half);
                    (blocks[next[i]], blocks[next[j]]) = (transposed(&lower), lower);
                    (columns[next[i]], columns[next[j]]) = (j as u32, i as u32);
                    (next[i], next[j]) = (next[i] + 1, next[j] + 1);
                }
            },
        );
        let [factors, inverses] = [factors, inverses].map(|all| all.into_flattened().concat());
        Ok(Some(Scaled {
            matrix: Blocks { shape: [B, B], starts, columns, values },
            factors,
            inverses,
        }))
    }
}

/// A sum of matrices, cut into nodes.
struct Cut<'c> {
    matrices: &'c [&'c BlockMatrix],
    /// For each position, its node.
    nodes: Vec<u32>,
    /// For each node, a bit for each of its unknowns that is free.
    free: Vec<u8>,
}

impl<const P: usize, const B: usize> Upper<P, B> for Cut<'_> {
    #[inline(always)]
    fn visit(&self, mut visit: impl FnMut(usize, usize, &dyn Fn() -> Block<P, B>)) {
        for BlockMatrix { pattern, values } in self.matrices {
            for row in &pattern.rows {
                let (top, height) = (self.nodes[row.start as usize], usize::from(row.height));
                for block in row.blocks() {
                    let left = self.nodes[pattern.columns[block] as usize];
                    let width = usize::from(pattern.widths[block]);
                    let values = &values[pattern.slots[block] as usize..][..height * width];
                    for a in 0..height.div_ceil(B) {
                        for b in 0..width.div_ceil(B) {
                            let (i, j) = (top as usize + a, left as usize + b);
                            if i <= j && self.free[i] != 0 && self.free[j] != 0 {
                                visit(i, j, &|| part(values, [height, width], [a * B, b * B]));
                            }
                        }
                    }
                }
            }
        }
    }

    fn reference(&self, place: usize, diagonal: f64) -> Option<f64> {
        (self.free[place / P] >> (place % P) & 1 == 1).then_some(diagonal.abs())
    }
}

/// The part of a row-major block that starts at an entry.
#[inline(always)]
fn part<const P: usize, const B: usize>(
    values: &[f64],
    [height, width]: [usize; 2],
    [top, left]: [usize; 2],
) -> Block<P, B> {
    if [height, width] == [B, B] {
        return transposed::<B, B, P, B>(&values.as_chunks().0.as_chunks().0[0]);
    }
    let mut block = [[0.0; P]; B];
    for (j, column) in (left..width).zip(&mut block) {
        (top..height).zip(&mut column[..B]).for_each(|(i, x)| *x = values[i * width + j]);
    }
    block
}

/// A sum of matrices on its free unknowns, scaled and cut into nodes.
pub struct Nodal {
    pub(super) scaled: Scaled,
    /// For each position, its place in a vector of nodes, or [`ABSENT`].
    pub(super) places: Vec<u32>,
}

impl Nodal {
    /// `None` if a diagonal block shows that the matrix is indefinite.
    pub fn new(matrices: &[&BlockMatrix], sizes: &[u8], is_free: &[bool]) -> Result<Option<Nodal>> {
        let mut votes = [0; 4];
        for size in sizes.iter().map(|&size| usize::from(size)) {
            votes[if size % 3 == 0 {
                3
            } else if size % 2 == 0 {
                2
            } else {
                1
            }] += size;
        }
        let size = (1..4usize).max_by_key(|&size| votes[size]).unwrap_or(3);
        let (mut cut, mut places) = (Cut { matrices, nodes: vec![], free: vec![] }, Vec::new());
        for k in sizes.iter().flat_map(|&own| (0..usize::from(own)).map(|k| k % size)) {
            cut.free.extend((k == 0).then_some(0));
            let (node, is_free) = (cut.free.len() - 1, is_free[places.len()]);
            cut.nodes.push(node as u32);
            cut.free[node] |= u8::from(is_free) << k;
            places.push(if is_free {
                (node * size.next_power_of_two() + k) as u32
            } else {
                ABSENT
            });
        }
        crate::block::check_size(cut.free.len() * size.next_power_of_two())?;
        let scaled = vectorised(
            #[inline(always)]
            || match size {
                1 => Scaled::of::<1, 1>(cut.free.len(), &cut),
                2 => Scaled::of::<2, 2>(cut.free.len(), &cut),
                _ => Scaled::of::<4, 3>(cut.free.len(), &cut),
            },
        )?;
        Ok(scaled.map(|scaled| Nodal { scaled, places }))
    }
}
