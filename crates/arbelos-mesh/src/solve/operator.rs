//! The Hessian on the free unknowns, and vectors shared out between threads.

use std::ops::Range;

use arbelos_cpu::{Backend, for_each};
use arbelos_ir::{Poll, Result};

use crate::assemble::{MAX_BLOCK, Matrix, Row, Unknowns};

/// The blocks in a span. It is fixed, and sums go span by span, so threads do not change their order.
const SPAN: usize = 128;

/// The rows of one thread.
pub(super) struct Share {
    pub spans: Range<usize>,
    pub range: Range<usize>,
    /// For each matrix, the rows and blocks of earlier shares whose columns lie in this one.
    borrowed: Vec<Vec<[u32; 2]>>,
}

pub(super) struct Operator<'s> {
    pub matrices: Vec<&'s Matrix>,
    pub unknowns: &'s Unknowns,
    pub is_free: Vec<bool>,
    pub spans: Vec<Range<usize>>,
    shares: Vec<Share>,
    backend: Backend,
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
    matrix: &Matrix,
    (row, height): (&Row, usize),
    width_of: impl Fn(usize) -> usize,
    (x, y, first): (&[f64], &mut [f64], usize),
) {
    let (start, mut sums) = (row.start as usize, [0.0; MAX_BLOCK]);
    let (own, sums) = (&x[start..][..height], &mut sums[..height]);
    let (diagonal, mut rest) =
        matrix.values[row.slot as usize + height..].split_at(height * height);
    add_product(diagonal, own, sums);
    for (number, &column) in row.blocks().zip(&matrix.structure.columns[row.blocks()]).skip(1) {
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

pub(super) fn dot(x: &[f64], y: &[f64]) -> f64 {
    let ((xs, x_rest), (ys, y_rest)) = (x.as_chunks::<8>(), y.as_chunks::<8>());
    let add = |sums: [f64; 8], (x, y): (&[f64; 8], &[f64; 8])| {
        std::array::from_fn(|k| sums[k] + x[k] * y[k])
    };
    let sums = xs.iter().zip(ys).fold([0.0; 8], add);
    sums.into_iter().chain(x_rest.iter().zip(y_rest).map(|(x, y)| x * y)).sum()
}

impl<'s> Operator<'s> {
    pub fn new(
        matrices: Vec<&'s Matrix>,
        unknowns: &'s Unknowns,
        is_free: Vec<bool>,
        backend: Backend,
    ) -> Self {
        let len = unknowns.len();
        let blocks = (0..len).filter(|&start| unknowns.sizes[start] > 0);
        let ends: Vec<usize> = blocks.step_by(SPAN).chain([len]).collect();
        let work_before = |position: usize| {
            let values = |Matrix { structure, values }: &&Matrix| {
                structure
                    .rows
                    .get(structure.row_at(position))
                    .map_or(values.len(), |row| row.slot as usize)
            };
            4 * position + matrices.iter().map(values).sum::<usize>()
        };
        let (threads, work) = (backend.threads(), work_before(len));
        let mut cuts: Vec<usize> = (0..=threads)
            .map(|k| ends.partition_point(|&end| work_before(end) < work * k / threads))
            .collect();
        cuts.dedup();
        let share = |cut: &[usize]| Share {
            spans: cut[0]..cut[1],
            range: ends[cut[0]]..ends[cut[1]],
            borrowed: vec![Vec::new(); matrices.len()],
        };
        let mut shares: Vec<Share> = cuts.windows(2).map(share).collect();
        for (k, Matrix { structure, .. }) in matrices.iter().enumerate() {
            let mut own = 0;
            for (row, number) in structure.rows.iter().zip(0..) {
                own += shares[own..].partition_point(|share| share.range.end <= row.start as usize);
                let end = shares[own].range.end;
                for block in
                    row.blocks().rev().take_while(|&block| structure.columns[block] as usize >= end)
                {
                    let other = shares.partition_point(|share| {
                        share.range.end <= structure.columns[block] as usize
                    });
                    shares[other].borrowed[k].push([number, block as u32]);
                }
            }
        }
        let spans = ends.windows(2).map(|pair| pair[0]..pair[1]).collect();
        Operator { matrices, unknowns, is_free, spans, shares, backend }
    }

    /// Runs `job` on each share, with its part of each vector and of `sums`, which has an entry for
    /// each span.
    pub fn for_each<const N: usize, T: Send>(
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
            (share, own, sums.split_off_mut(..share.spans.len()).unwrap_or_default())
        });
        for_each(self.backend, parts, poll, |(share, vectors, sums), _| {
            job(share, vectors, sums);
            Ok(())
        })
    }

    /// Sets `y = H x`, where `x` is zero but for the free unknowns, and returns `x · y`.
    pub fn multiply(&self, x: &[f64], y: &mut [f64], poll: Poll) -> Result<f64> {
        let mut sums = vec![0.0; self.spans.len()];
        self.for_each([y], &mut sums, poll, |share, [y], sums| {
            let first = share.range.start;
            y.fill(0.0);
            for (matrix, borrowed) in self.matrices.iter().zip(&share.borrowed) {
                let structure = &matrix.structure;
                // These come first for one thread too, in this order.
                for [row, block] in borrowed.iter().map(|pair| pair.map(|k| k as usize)) {
                    let y = &mut y[structure.columns[block] as usize - first..]
                        [..structure.widths[block].into()];
                    let values = &matrix.values[structure.slots[block] as usize..];
                    add_transposed(values, &x[structure.rows[row].range()], y);
                }
                for row in
                    &structure.rows[structure.row_at(first)..structure.row_at(share.range.end)]
                {
                    match (row.is_even, row.height) {
                        (true, 3) => add_row(matrix, (row, 3), |_| 3, (x, y, first)),
                        (true, 2) => add_row(matrix, (row, 2), |_| 2, (x, y, first)),
                        (true, 1) => add_row(matrix, (row, 1), |_| 1, (x, y, first)),
                        (_, height) => add_row(
                            matrix,
                            (row, height.into()),
                            |k| structure.widths[k].into(),
                            (x, y, first),
                        ),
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
