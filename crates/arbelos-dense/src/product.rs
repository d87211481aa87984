//! Matrix products, in tiles small enough to poll between.

use faer::linalg::matmul::matmul;
use faer::prelude::ReborrowMut;
use faer::traits::RealField;
use faer::{Accum, MatMut, MatRef, Par};

use crate::{Poll, Result};

/// The most rows, columns and terms in one tile.
const TILE: usize = 1024;
/// A tile with fewer multiplications than this is not worth a poll.
const MIN_POLLED: usize = 1 << 18;
/// A triangle with up to this many rows is computed as a square.
const MAX_SQUARE: usize = 48;

/// Which entries of a product are wanted.
#[derive(Clone, Copy)]
pub struct Part {
    /// The first of the rows.
    pub first_row: usize,
    /// Whether the product is square, and entries above its diagonal may be left out.
    pub is_lower: bool,
}

/// One side of a product.
#[derive(Clone, Copy)]
pub struct MatrixView<'a, T> {
    /// The elements.
    pub data: &'a [T],
    /// Whether they are those of the factor's transpose.
    pub transposed: bool,
}

impl<'a, T> MatrixView<'a, T> {
    fn view(self, rows: usize, columns: usize) -> MatRef<'a, T> {
        match self.transposed {
            true => MatRef::from_column_major_slice(self.data, rows, columns),
            false => MatRef::from_row_major_slice(self.data, rows, columns),
        }
    }
}

/// `total += weight * a * b`.
pub(crate) fn add_product<T: RealField + Copy>(
    mut total: MatMut<T>,
    weight: T,
    a: MatRef<T>,
    b: MatRef<T>,
    poll: Poll,
) -> Result {
    let tiles =
        |len: usize| (0..len).step_by(TILE).map(move |start| (start, TILE.min(len - start)));
    for (i, rows) in tiles(a.nrows()) {
        for (j, columns) in tiles(b.ncols()) {
            for (k, terms) in tiles(a.ncols()) {
                if rows * columns * terms >= MIN_POLLED {
                    poll()?;
                }
                let tile = total.rb_mut().submatrix_mut(i, j, rows, columns);
                let (a, b) = (a.submatrix(i, k, rows, terms), b.submatrix(k, j, terms, columns));
                matmul(tile, Accum::Add, a, b, weight, Par::Seq);
            }
        }
    }
    Ok(())
}

/// `total += a * b`, at least up to the diagonal that begins at column `first`.
fn add_lower<T: RealField + Copy>(
    mut total: MatMut<T>,
    first: usize,
    a: MatRef<T>,
    b: MatRef<T>,
    poll: Poll,
) -> Result {
    let rows = a.nrows();
    let whole = if rows <= MAX_SQUARE { first + rows } else { first };
    add_product(total.rb_mut().get_mut(.., ..whole), T::one_impl(), a, b.get(.., ..whole), poll)?;
    if rows <= MAX_SQUARE {
        return Ok(());
    }
    let (half, b) = ((rows / 2).next_multiple_of(8), b.get(.., first..));
    let (top, bottom) = total.get_mut(.., first..).split_at_row_mut(half);
    add_lower(top, 0, a.get(..half, ..), b, poll)?;
    add_lower(bottom, half, a.get(half.., ..), b, poll)
}

fn add_rows<T: RealField + Copy>(
    [a, b]: [MatrixView<T>; 2],
    [m, k, n]: [usize; 3],
    part: Part,
    total: &mut [T],
    poll: Poll,
) -> Result {
    let rows = total.len() / n;
    let total = MatMut::from_row_major_slice_mut(total, rows, n);
    let (a, b) = (a.view(m, k).subrows(part.first_row, rows), b.view(k, n));
    match part.is_lower {
        true => add_lower(total, part.first_row, a, b, poll),
        false => add_product(total, T::one_impl(), a, b, poll),
    }
}

/// Adds to `total` its part of the product of an `m` by `k` and a `k` by `n` matrix.
pub fn product_f64(
    factors: [MatrixView<f64>; 2],
    sizes: [usize; 3],
    part: Part,
    total: &mut [f64],
    poll: Poll,
) -> Result {
    add_rows(factors, sizes, part, total, poll)
}

/// As [`product_f64`], in single precision.
pub fn product_f32(
    factors: [MatrixView<f32>; 2],
    sizes: [usize; 3],
    part: Part,
    total: &mut [f32],
    poll: Poll,
) -> Result {
    add_rows(factors, sizes, part, total, poll)
}
