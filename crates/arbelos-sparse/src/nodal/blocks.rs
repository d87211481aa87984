//! Sparse matrices whose blocks have one shape, laid out for vector instructions.

use std::ops::Range;
use std::sync::Mutex;

use arbelos_ir::sync::lock;
use arbelos_ir::{Poll, Result};

use super::vectorised;
use crate::block::Threads;

/// A product with fewer values than this for each thread is over before another has woken.
const MIN_SHARE: usize = 200_000;

/// `W` columns, each padded with zeros to `P` entries.
pub(super) type Block<const P: usize, const W: usize> = [[f64; P]; W];

/// `sum += a b`
#[inline(always)]
pub(super) fn add_product<const P: usize, const I: usize, const Q: usize, const W: usize>(
    sum: &mut Block<P, W>,
    a: &Block<P, I>,
    b: &Block<Q, W>,
) {
    for w in 0..W {
        let mut column = sum[w];
        for i in 0..I {
            for p in 0..P {
                column[p] += a[i][p] * b[w][i];
            }
        }
        sum[w] = column;
    }
}

#[inline(always)]
pub(super) fn product<const P: usize, const I: usize, const Q: usize, const W: usize>(
    a: &Block<P, I>,
    b: &Block<Q, W>,
) -> Block<P, W> {
    let mut sum = [[-0.0; P]; W];
    add_product(&mut sum, a, b);
    sum
}

#[inline(always)]
pub(super) fn transposed<const P: usize, const W: usize, const Q: usize, const H: usize>(
    a: &Block<P, W>,
) -> Block<Q, H> {
    let mut turned = [[0.0; Q]; H];
    for w in 0..W {
        for h in 0..H {
            turned[h][w] = a[w][h];
        }
    }
    turned
}

/// Rows of blocks, which are in no order and may repeat a column. A block lies by columns. Those, and
/// each node's part of a vector, are padded with zeros to a power of two.
pub struct Blocks<T> {
    /// The rows and the columns of one block.
    pub shape: [usize; 2],
    /// Where each row's blocks start, and then their number.
    pub starts: Vec<usize>,
    /// The column of each block.
    pub columns: Vec<u32>,
    /// The entries of each block in turn.
    pub values: Vec<T>,
}

impl<T: Copy> Blocks<T> {
    pub(super) fn new(shape: [usize; 2]) -> Blocks<T> {
        Blocks { shape, starts: vec![0], columns: Vec::new(), values: Vec::new() }
    }

    /// The number of rows of blocks.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub(super) fn span(&self, row: usize) -> Range<usize> {
        self.starts[row]..self.starts[row + 1]
    }

    #[inline(always)]
    pub(super) fn blocks<const P: usize, const W: usize>(&self) -> &[[[T; P]; W]] {
        self.values.as_chunks().0.as_chunks().0
    }

    /// Each block of a row, with its column.
    #[inline(always)]
    pub(super) fn row<const P: usize, const W: usize>(
        &self,
        row: usize,
    ) -> impl Iterator<Item = (usize, &[[T; P]; W])> {
        let columns = self.columns[self.span(row)].iter().map(|&column| column as usize);
        columns.zip(&self.blocks()[self.span(row)])
    }
}

impl Blocks<f64> {
    /// The matrix of all the rows that `make` gives for ranges of them, on several threads.
    pub(super) fn by_rows(
        rows: usize,
        (threads, poll): (&dyn Threads, Poll),
        make: impl Fn(Range<usize>) -> Blocks<f64> + Sync,
    ) -> Result<Blocks<f64>> {
        let count = threads.count().min(rows / 16).max(1);
        let parts: Vec<_> = (0..count).map(|_| Mutex::new(Blocks::new([0; 2]))).collect();
        let part = |k: usize| *lock(&parts[k]) = make(rows * k / count..rows * (k + 1) / count);
        threads.run(count, poll, &part)?;
        let mut all = std::mem::replace(&mut *lock(&parts[0]), Blocks::new([0; 2]));
        for part in parts[1..].iter().map(lock) {
            all.starts.extend(part.starts[1..].iter().map(|start| start + all.columns.len()));
            all.columns.extend(&part.columns);
            all.values.extend(&part.values);
        }
        Ok(all)
    }

    pub(super) fn rounded(&self) -> Blocks<f32> {
        let (starts, columns) = (self.starts.clone(), self.columns.clone());
        let values = self.values.iter().map(|&value| value as f32).collect();
        Blocks { shape: self.shape, starts, columns, values }
    }
}

/// A vector with its factor.
pub(super) type Weighted<'v> = (f32, &'v [f32]);

impl Blocks<f32> {
    #[inline(always)]
    fn combine_rows<const P: usize, const W: usize, const Q: usize>(
        &self,
        first: usize,
        ((a, x), [(b, u), (c, v)]): (Weighted, [Weighted; 2]),
        result: &mut [f32],
    ) {
        let (x, u, v) = (x.as_chunks::<Q>().0, u.as_chunks::<P>().0, v.as_chunks::<P>().0);
        for (row, result) in (first..).zip(result.as_chunks_mut::<P>().0) {
            // A sum for each column of the blocks lets their additions overlap.
            let mut sums = [[0.0; P]; W];
            for (column, block) in self.row::<P, W>(row) {
                let x = &x[column];
                for w in 0..W {
                    for p in 0..P {
                        sums[w][p] += block[w][p] * x[w];
                    }
                }
            }
            let [u, v] = [u, v].map(|vector| vector.get(row).copied().unwrap_or([0.0; P]));
            let mut total = sums[0];
            for sum in &sums[1..] {
                for p in 0..P {
                    total[p] += sum[p];
                }
            }
            for p in 0..P {
                total[p] = a * total[p] + (b * u[p] + c * v[p]);
            }
            *result = total;
        }
    }

    /// Sets `result = a M x + b u + c v`. An empty vector counts as zero.
    pub(super) fn combine(
        &self,
        terms: (Weighted, [Weighted; 2]),
        result: &mut [f32],
        (threads, poll): (&dyn Threads, Poll),
    ) -> Result<()> {
        let count = threads.count().min(self.values.len() / MIN_SHARE).max(1);
        let rows = self.rows().div_ceil(count).max(1);
        let parts = result.chunks_mut(rows * self.shape[0].next_power_of_two());
        let parts: Vec<_> = parts.map(Mutex::new).collect();
        threads.run(parts.len(), poll, &|k| {
            let (first, result) = (k * rows, &mut **lock(&parts[k]));
            vectorised(
                #[inline(always)]
                || match self.shape {
                    [1, 1] => self.combine_rows::<1, 1, 1>(first, terms, result),
                    [2, 2] => self.combine_rows::<2, 2, 2>(first, terms, result),
                    [2, 3] => self.combine_rows::<2, 3, 4>(first, terms, result),
                    [3, 2] => self.combine_rows::<4, 2, 2>(first, terms, result),
                    [3, 3] => self.combine_rows::<4, 3, 4>(first, terms, result),
                    [3, 6] => self.combine_rows::<4, 6, 8>(first, terms, result),
                    [6, 3] => self.combine_rows::<8, 3, 4>(first, terms, result),
                    [6, 6] => self.combine_rows::<8, 6, 8>(first, terms, result),
                    _ => unreachable!("a node has 1, 2 or 3 unknowns, and 1, 3 or 6 motions"),
                },
            )
        })
    }
}

/// One row of a product, whose blocks are summed as their columns turn up.
pub(super) struct Accumulator<const P: usize, const W: usize> {
    /// For each column, one more than its place in the row, or zero.
    places: Vec<u32>,
    pub columns: Vec<u32>,
    pub sums: Vec<Block<P, W>>,
}

impl<const P: usize, const W: usize> Accumulator<P, W> {
    pub fn new(width: usize) -> Self {
        Accumulator { places: vec![0; width], columns: Vec::new(), sums: Vec::new() }
    }

    #[inline(always)]
    pub fn at(&mut self, column: usize) -> &mut Block<P, W> {
        if self.places[column] == 0 {
            self.columns.push(column as u32);
            self.sums.push([[0.0; P]; W]);
            self.places[column] = self.columns.len() as u32;
        }
        &mut self.sums[self.places[column] as usize - 1]
    }

    pub fn clear(&mut self) {
        self.columns.drain(..).for_each(|column| self.places[column as usize] = 0);
        self.sums.clear();
    }

    /// Appends the row to a matrix, and starts another.
    pub fn finish(&mut self, matrix: &mut Blocks<f64>) {
        matrix.columns.extend(&self.columns);
        matrix.values.extend_from_slice(self.sums.as_flattened().as_flattened());
        matrix.starts.push(matrix.columns.len());
        self.clear();
    }
}
