//! A sum of matrices on the free unknowns, and vectors shared out between threads.

use std::ops::Range;
use std::sync::Mutex;

use arbelos_ir::sync::lock;
use arbelos_ir::{Poll, Result};

use super::{BlockMatrix, BlockRow, MAX_BLOCK};
use crate::dot;

/// The blocks in a span. It is fixed, and sums go span by span, so threads do not change their order.
const SPAN: usize = 128;

/// The caller's threads.
pub trait Threads: Sync {
    /// Their number.
    fn count(&self) -> usize;

    /// Runs `job` on each number below `pieces`.
    fn run(&self, pieces: usize, poll: Poll, job: &(dyn Fn(usize) + Sync)) -> Result<()>;
}

/// The calling thread alone.
pub struct OneThread;

impl Threads for OneThread {
    fn count(&self) -> usize {
        1
    }

    fn run(&self, pieces: usize, _: Poll, job: &(dyn Fn(usize) + Sync)) -> Result<()> {
        (0..pieces).for_each(job);
        Ok(())
    }
}

/// The rows of one thread.
pub(super) struct Share {
    pub spans: Range<usize>,
    pub range: Range<usize>,
    /// For each matrix, the rows and blocks of earlier shares whose columns lie in this one.
    borrowed: Vec<Vec<[u32; 2]>>,
}

/// A sum `H` of matrices, without the rows and columns of the unknowns that are not free.
pub struct Operator<'s> {
    matrices: Vec<&'s BlockMatrix>,
    pub(super) sizes: &'s [u8],
    is_free: &'s [bool],
    pub(super) spans: Vec<Range<usize>>,
    shares: Vec<Share>,
    threads: &'s dyn Threads,
}

/// `y += B x`
#[inline(always)]
pub(super) fn add_product(block: &[f64], x: &[f64], y: &mut [f64]) {
    for (i, y) in y.iter_mut().enumerate() {
        *y += (1..x.len())
            .fold(block[i * x.len()] * x[0], |sum, j| sum + block[i * x.len() + j] * x[j]);
    }
}

/// `y += Bᵀ x`
#[inline(always)]
fn add_transposed(block: &[f64], x: &[f64], y: &mut [f64]) {
    let width = y.len();
    for (j, y) in y.iter_mut().enumerate() {
        *y += (1..x.len()).fold(block[j] * x[0], |sum, i| sum + block[i * width + j] * x[i]);
    }
}

/// Adds a row's blocks and their mirror images, as far as they fall in `y`, which starts at `first`.
#[inline(always)]
fn add_row(
    matrix: &BlockMatrix,
    (row, height): (&BlockRow, usize),
    width_of: impl Fn(usize) -> usize,
    (x, y, first): (&[f64], &mut [f64], usize),
) {
    let (start, mut sums) = (row.start as usize, [0.0; MAX_BLOCK]);
    let (own, sums) = (&x[start..][..height], &mut sums[..height]);
    let (diagonal, mut rest) =
        matrix.values[row.slot as usize + height..].split_at(height * height);
    add_product(diagonal, own, sums);
    for (number, &column) in row.blocks().zip(&matrix.pattern.columns[row.blocks()]).skip(1) {
        let (column, width) = (column as usize, width_of(number));
        let block;
        (block, rest) = rest.split_at(height * width);
        add_product(block, &x[column..column + width], sums);
        if let Some(y) = y.get_mut(column - first..column - first + width) {
            add_transposed(block, own, y);
        }
    }
    y[start - first..][..height].iter_mut().zip(sums).for_each(|(y, sum)| *y += *sum);
}

impl<'s> Operator<'s> {
    /// Shares the rows out between the threads, whose number changes no result.
    pub fn new(
        matrices: Vec<&'s BlockMatrix>,
        sizes: &'s [u8],
        is_free: &'s [bool],
        threads: &'s dyn Threads,
    ) -> Self {
        let len = sizes.len();
        let blocks = (0..len).filter(|&start| sizes[start] > 0);
        let ends: Vec<usize> = blocks.step_by(SPAN).chain([len]).collect();
        let work_before = |position: usize| {
            let values = |BlockMatrix { pattern, values }: &&BlockMatrix| {
                let row = pattern.rows.get(pattern.row_at(position));
                row.map_or(values.len(), |row| row.slot as usize)
            };
            4 * position + matrices.iter().map(values).sum::<usize>()
        };
        let (count, work) = (threads.count(), work_before(len));
        let mut cuts: Vec<usize> = (0..=count)
            .map(|k| ends.partition_point(|&end| work_before(end) < work * k / count))
            .collect();
        cuts.dedup();
        let share = |cut: &[usize]| Share {
            spans: cut[0]..cut[1],
            range: ends[cut[0]]..ends[cut[1]],
            borrowed: vec![Vec::new(); matrices.len()],
        };
        let mut shares: Vec<Share> = cuts.windows(2).map(share).collect();
        for (k, BlockMatrix { pattern, .. }) in matrices.iter().enumerate() {
            let mut own = 0;
            for (row, number) in pattern.rows.iter().zip(0..) {
                own += shares[own..].partition_point(|share| share.range.end <= row.start as usize);
                let end = shares[own].range.end;
                for block in
                    row.blocks().rev().take_while(|&block| pattern.columns[block] as usize >= end)
                {
                    let other = shares.partition_point(|share| {
                        share.range.end <= pattern.columns[block] as usize
                    });
                    shares[other].borrowed[k].push([number, block as u32]);
                }
            }
        }
        let spans = ends.windows(2).map(|pair| pair[0]..pair[1]).collect();
        Operator { matrices, sizes, is_free, spans, shares, threads }
    }

    /// Runs `job` on each share, with its part of each vector and of `sums`, which has an entry for
    /// each span.
    pub(super) fn for_each<const N: usize, T: Send>(
        &self,
        mut vectors: [&mut [f64]; N],
        mut sums: &mut [T],
        poll: Poll,
        job: impl Fn(&Share, [&mut [f64]; N], &mut [T]) + Sync,
    ) -> Result<()> {
        let parts = self.shares.iter().map(|share| {
            let own = vectors
                .each_mut()
                .map(|rest| rest.split_off_mut(..share.range.len()).unwrap_or_default());
            Mutex::new(Some((own, sums.split_off_mut(..share.spans.len()).unwrap_or_default())))
        });
        let parts: Vec<_> = parts.collect();
        self.threads.run(parts.len(), poll, &|k| {
            if let Some((vectors, sums)) = lock(&parts[k]).take() {
                job(&self.shares[k], vectors, sums);
            }
        })
    }

    /// Sets `y = H x`, where `x` is zero but for the free unknowns, and returns `x · y`.
    pub fn multiply(&self, x: &[f64], y: &mut [f64], poll: Poll) -> Result<f64> {
        let mut sums = vec![0.0; self.spans.len()];
        self.for_each([y], &mut sums, poll, |share, [y], sums| {
            let first = share.range.start;
            y.fill(0.0);
            for (matrix, borrowed) in self.matrices.iter().zip(&share.borrowed) {
                let pattern = &matrix.pattern;
                // These come first for one thread too, in this order.
                for [row, block] in borrowed.iter().map(|pair| pair.map(|k| k as usize)) {
                    let y = &mut y[pattern.columns[block] as usize - first..]
                        [..pattern.widths[block].into()];
                    let values = &matrix.values[pattern.slots[block] as usize..];
                    add_transposed(values, &x[pattern.rows[row].range()], y);
                }
                for row in &pattern.rows[pattern.row_at(first)..pattern.row_at(share.range.end)] {
                    match (row.is_even, row.height) {
                        (true, 3) => add_row(matrix, (row, 3), |_| 3, (x, y, first)),
                        (true, 2) => add_row(matrix, (row, 2), |_| 2, (x, y, first)),
                        (true, 1) => add_row(matrix, (row, 1), |_| 1, (x, y, first)),
                        (_, height) => {
                            let width = |k: usize| pattern.widths[k].into();
                            add_row(matrix, (row, height.into()), width, (x, y, first))
                        }
                    }
                }
            }
            for (span, sum) in self.spans[share.spans.clone()].iter().zip(sums) {
                let y = &mut y[span.start - first..span.end - first];
                y.iter_mut()
                    .zip(&self.is_free[span.clone()])
                    .for_each(|(y, &is_free)| *y = if is_free { *y } else { 0.0 });
                *sum = dot(&x[span.clone()], y);
            }
        })?;
        Ok(sums.iter().sum())
    }

    /// Sets `residual = rhs - H x`, and returns its norm.
    pub fn residual(
        &self,
        rhs: &[f64],
        x: &[f64],
        residual: &mut [f64],
        poll: Poll,
    ) -> Result<f64> {
        self.multiply(x, residual, poll)?;
        residual.iter_mut().zip(rhs).for_each(|(entry, rhs)| *entry = rhs - *entry);
        Ok(dot(residual, residual).sqrt())
    }
}
