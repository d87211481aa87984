//! LU and Cholesky factors, and substitution.
//!
//! A matrix that fits the cache goes to `tiles`. For a larger one the blocking is ours, over `faer`'s
//! products, so that it polls and steps over a zero pivot.

use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place,
};
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef, Par};

use crate::product::add_product;
use crate::{DenseError, Poll, Result, by_columns, store, tiles};

/// Up to this many columns are eliminated one by one.
const PANEL: usize = 8;
/// The columns of a Cholesky factor that are computed together.
const BLOCK: usize = 32;
/// The largest triangle, and the most right-hand sides, that are solved between polls.
const MAX_TRIANGLE: usize = 128;
const MAX_SIDES: usize = 4096;

#[derive(Clone, Copy)]
enum Diagonal {
    Unit,
    Stored,
}

/// Replaces `x` by the solution with the lower triangle of `l`.
fn forward(l: MatRef<f64>, diagonal: Diagonal, mut x: MatMut<f64>, poll: Poll) -> Result {
    if l.nrows() > MAX_TRIANGLE {
        let half = l.nrows() / 2;
        let (first, _, below, second) = l.split_at(half, half);
        let (mut top, mut bottom) = x.split_at_row_mut(half);
        forward(first, diagonal, top.rb_mut(), poll)?;
        add_product(bottom.rb_mut(), -1.0, below, top.rb(), poll)?;
        return forward(second, diagonal, bottom, poll);
    }
    let sides = x.ncols();
    for start in (0..sides).step_by(MAX_SIDES) {
        if start > 0 {
            poll()?;
        }
        let x = x.rb_mut().subcols_mut(start, MAX_SIDES.min(sides - start));
        match diagonal {
            Diagonal::Unit => solve_unit_lower_triangular_in_place(l, x, Par::Seq),
            Diagonal::Stored => solve_lower_triangular_in_place(l, x, Par::Seq),
        }
    }
    Ok(())
}

/// Replaces `x` by the solution with the upper triangle of `u`.
fn backward(u: MatRef<f64>, diagonal: Diagonal, x: MatMut<f64>, poll: Poll) -> Result {
    forward(u.reverse_rows_and_cols(), diagonal, x.reverse_rows_mut(), poll)
}

/// The elements of a column of a matrix that is stored by columns.
fn column(a: MatMut<'_, f64>, j: usize) -> &mut [f64] {
    a.col_mut(j).try_as_col_major_mut().expect("columns are contiguous").as_slice_mut()
}

fn exchange(mut a: MatMut<f64>, pivots: &[i64]) {
    for j in 0..a.ncols() {
        let column = column(a.rb_mut(), j);
        pivots.iter().enumerate().for_each(|(k, &below)| column.swap(k, k + below as usize));
    }
}

fn eliminate_panel(mut a: MatMut<f64>, pivots: &mut [i64]) {
    for k in 0..a.ncols() {
        let candidates = &column(a.rb_mut(), k)[k..];
        let larger = |best: usize, i: usize| {
            if candidates[i].abs() > candidates[best].abs() { i } else { best }
        };
        pivots[k] = (1..candidates.len()).fold(0, larger) as i64;
        exchange(a.rb_mut().get_mut(k.., ..), &pivots[k..=k]);
        let (done, mut rest) = a.rb_mut().get_mut(k.., k..).split_at_col_mut(1);
        let (pivot, multipliers) = column(done, 0).split_at_mut(1);
        if pivot[0] != 0.0 {
            multipliers.iter_mut().for_each(|multiplier| *multiplier /= pivot[0]);
        }
        for j in 0..rest.ncols() {
            let (top, below) = column(rest.rb_mut(), j).split_at_mut(1);
            below.iter_mut().zip(&*multipliers).for_each(|(entry, l)| *entry -= l * top[0]);
        }
    }
}

fn eliminate(a: MatMut<f64>, pivots: &mut [i64], poll: Poll) -> Result {
    if a.ncols() <= PANEL {
        eliminate_panel(a, pivots);
        return Ok(());
    }
    let half = (a.ncols() / 2).next_multiple_of(PANEL);
    let (mut left, mut right) = a.split_at_col_mut(half);
    let (early, late) = pivots.split_at_mut(half);
    eliminate(left.rb_mut(), early, poll)?;
    exchange(right.rb_mut(), early);
    let (triangle, multipliers) = left.split_at_row_mut(half);
    let (mut upper, mut rest) = right.split_at_row_mut(half);
    forward(triangle.rb(), Diagonal::Unit, upper.rb_mut(), poll)?;
    add_product(rest.rb_mut(), -1.0, multipliers.rb(), upper.rb(), poll)?;
    eliminate(rest, late, poll)?;
    exchange(multipliers, late);
    Ok(())
}

/// Factorises `a` with partial pivoting. `factors` gets L and U by columns, with U's diagonal,
/// which has a zero if `a` is singular. Step `k` exchanges row `k` with row `k + pivots[k]`.
pub fn lu(a: &[f64], factors: &mut [f64], pivots: &mut [i64], poll: Poll) -> Result {
    let n = pivots.len();
    if n <= tiles::MAX_ROWS {
        tiles::lu(a, factors, pivots);
        return Ok(());
    }
    let mut factors = MatMut::from_column_major_slice_mut(factors, n, n);
    factors.copy_from(MatRef::from_row_major_slice(a, n, n));
    eliminate(factors, pivots, poll)
}

/// Replaces `x` by the solution with the matrix that [`lu`] factorised, or with its transpose.
pub fn solve_lu(
    factors: &[f64],
    pivots: &[i64],
    transposed: bool,
    x: &mut [f64],
    poll: Poll,
) -> Result {
    let (n, sides) = (pivots.len(), x.len() / pivots.len());
    let exchange = |x: &mut [f64], k: usize| {
        let (above, below) = x.split_at_mut((k + pivots[k] as usize) * sides);
        above[k * sides..]
            .iter_mut()
            .zip(&mut below[..sides])
            .for_each(|(a, b)| std::mem::swap(a, b));
    };
    if !transposed {
        (0..n).for_each(|k| exchange(x, k));
    }
    if sides == 1 && !transposed {
        tiles::substitute(factors, x);
        return Ok(());
    }
    let factors = MatRef::from_column_major_slice(factors, n, n);
    let mut rows = MatMut::from_row_major_slice_mut(x, n, sides);
    if transposed {
        forward(factors.transpose(), Diagonal::Stored, rows.rb_mut(), poll)?;
        backward(factors.transpose(), Diagonal::Unit, rows, poll)?;
        (0..n).rev().for_each(|k| exchange(x, k));
        return Ok(());
    }
    forward(factors, Diagonal::Unit, rows.rb_mut(), poll)?;
    backward(factors, Diagonal::Stored, rows, poll)
}

/// Replaces `x` by the solution with the lower triangle of `l`, or with its transpose.
pub fn solve_lower(l: &[f64], n: usize, transposed: bool, x: &mut [f64], poll: Poll) -> Result {
    let (l, sides) = (MatRef::from_row_major_slice(l, n, n), x.len() / n);
    let x = MatMut::from_row_major_slice_mut(x, n, sides);
    match transposed {
        true => backward(l.transpose(), Diagonal::Stored, x, poll),
        false => forward(l, Diagonal::Stored, x, poll),
    }
}

/// The Cholesky factor of the symmetric matrix that has the lower triangle of `a`.
pub fn cholesky(a: &[f64], n: usize, lower: &mut [f64], poll: Poll) -> Result {
    if n <= tiles::MAX_ROWS {
        return tiles::cholesky(a, n, lower);
    }
    let mut l = by_columns(a, n, n)?;
    for start in (0..n).step_by(BLOCK) {
        let width = BLOCK.min(n - start);
        let (done, mut block) = l.get_mut(start.., ..start + width).split_at_col_mut(start);
        add_product(block.rb_mut(), -1.0, done.rb(), done.rb().get(..width, ..).transpose(), poll)?;
        for k in 0..width {
            let (done, mut rest) = block.rb_mut().get_mut(k.., k..).split_at_col_mut(1);
            let current = column(done, 0);
            if current[0] <= 0.0 || current[0].is_nan() {
                return Err(DenseError::Indefinite);
            }
            let root = current[0].sqrt();
            current[0] = root;
            current[1..].iter_mut().for_each(|entry| *entry /= root);
            for j in 1..width - k {
                let later = column(rest.rb_mut(), j - 1)[j..].iter_mut();
                later.zip(&current[j..]).for_each(|(entry, l)| *entry -= l * current[j]);
            }
        }
    }
    (0..n).for_each(|j| l.col_as_slice_mut(j)[..j].fill(0.0));
    store(l.as_ref(), lower);
    Ok(())
}
