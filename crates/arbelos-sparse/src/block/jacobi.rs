//! The preconditioner: the inverse of each diagonal block, on its free unknowns.

use std::ops::Range;

use super::operator::add_product;
use super::{BlockMatrix, MAX_BLOCK};

/// A pivot that has lost all but this part of its size means that a block is singular.
const MIN_PIVOT: f64 = 1e-12;

/// The block Jacobi preconditioner. [`gather`](Self::gather) and then [`invert`](Self::invert) make it.
#[derive(Default)]
pub struct Jacobi {
    blocks: Vec<f64>,
    /// For each position at which a block starts, where its values do.
    offsets: Vec<usize>,
    /// The diagonal of the matrix.
    pub diagonal: Vec<f64>,
}

/// Inverts a positive definite block by Gauss and Jordan's method. Any other is replaced by the
/// inverse of its diagonal's magnitude. Rows that are not free, or are zero, become zero.
#[inline(always)]
fn invert(block: &mut [f64], is_free: &[bool]) {
    let n = is_free.len();
    let mut diagonal = [0.0; MAX_BLOCK];
    (0..n).filter(|&k| is_free[k]).for_each(|k| diagonal[k] = block[k * n + k].abs());
    for k in (0..n).filter(|&k| diagonal[k] == 0.0) {
        (0..n).for_each(|j| (block[k * n + j], block[j * n + k]) = (0.0, 0.0));
    }
    for k in (0..n).filter(|&k| diagonal[k] > 0.0) {
        if block[k * n + k] <= MIN_PIVOT * diagonal[k] {
            block.fill(0.0);
            (0..n)
                .filter(|&k| diagonal[k] > 0.0)
                .for_each(|k| block[k * n + k] = 1.0 / diagonal[k]);
            return;
        }
        let reciprocal = 1.0 / std::mem::replace(&mut block[k * n + k], 1.0);
        (0..n).for_each(|j| block[k * n + j] *= reciprocal);
        for i in (0..n).filter(|&i| i != k) {
            let factor = std::mem::take(&mut block[i * n + k]);
            (0..n).for_each(|j| block[i * n + j] -= factor * block[k * n + j]);
        }
    }
}

impl Jacobi {
    /// Sums the diagonal blocks.
    pub fn gather(&mut self, matrices: &[&BlockMatrix], sizes: &[u8]) {
        let mut len = 0;
        self.offsets.clear();
        self.offsets.extend(sizes.iter().map(|&size| {
            len += usize::from(size * size);
            len - usize::from(size * size)
        }));
        self.blocks.clear();
        self.blocks.resize(len, 0.0);
        for BlockMatrix { pattern, values } in matrices {
            for row in &pattern.rows {
                let size = usize::from(row.height);
                let block = &mut self.blocks[self.offsets[row.start as usize]..][..size * size];
                for (sum, x) in block.iter_mut().zip(&values[row.slot as usize + size..]) {
                    *sum += x;
                }
            }
        }
        self.diagonal.clear();
        for (&size, &offset) in sizes.iter().zip(&self.offsets) {
            let size = usize::from(size);
            self.diagonal.extend((0..size).map(|k| self.blocks[offset + k * (size + 1)]));
        }
    }

    /// Inverts the blocks, each in its free rows.
    pub fn invert(&mut self, sizes: &[u8], is_free: &[bool]) {
        for (start, &size) in sizes.iter().enumerate() {
            let (block, size) = (&mut self.blocks[self.offsets[start]..], usize::from(size));
            match size {
                0 => {}
                3 => invert(&mut block[..9], &is_free[start..start + 3]),
                _ => invert(&mut block[..size * size], &is_free[start..start + size]),
            }
        }
    }

    /// Sets `z` to the preconditioned `r`. Both are the part of a vector in `span`.
    pub(super) fn apply(&self, sizes: &[u8], span: Range<usize>, r: &[f64], z: &mut [f64]) {
        let (mut blocks, mut at) = (&self.blocks[self.offsets[span.start]..], 0);
        let sizes = &sizes[span];
        z.fill(0.0);
        while let Some(size) = sizes.get(at).map(|&size| usize::from(size)) {
            match size {
                3 => add_product(&blocks[..9], &r[at..at + 3], &mut z[at..at + 3]),
                _ => add_product(blocks, &r[at..at + size], &mut z[at..at + size]),
            }
            (blocks, at) = (&blocks[size * size..], at + size);
        }
    }
}
