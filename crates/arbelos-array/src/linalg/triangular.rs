//! The Cholesky and QR factorisations.

use arbelos_ir::Result;

use super::matrix::{entries, eye, minus, mirrored, plus, with_undefined_columns, zeros};
use super::routine::{Routine, Rule};
use super::solve::System;
use super::stack::{dimensions, each, order};
use crate::{TracedArray, concatenate, matmul};

/// The lower Cholesky factor. Only the lower triangle of `a` is read.
pub fn cholesky(a: &TracedArray) -> Result<TracedArray> {
    let n = order(a)?;
    let [l] = each([a], |[a]| {
        if n == 0 {
            return Ok([a.copy()?]);
        }
        let [l] = Routine::Cholesky.apply(&[a])?;
        Routine::Known(Rule::Cholesky).apply(&[a, &l])
    })?;
    Ok(l)
}

/// `q` and `r`, with the signs that LAPACK gives. If `complete`, `q` is square.
pub fn qr(a: &TracedArray, complete: bool) -> Result<(TracedArray, TracedArray)> {
    let [m, n] = dimensions(a)?;
    let kept = if complete { m } else { m.min(n) };
    let factors = each([a], |[a]| {
        if a.size() == 0 {
            return Ok([eye(m, kept)?, zeros(&[kept, n])?]);
        }
        let [q, r] = Routine::Qr(kept).apply(&[a])?;
        Routine::Known(Rule::Qr).apply(&[a, &q, &r])
    })?;
    Ok(factors.into())
}

/// `b @ inv(l).T`, for a lower triangular `l`.
fn divide(b: &TracedArray, l: &TracedArray) -> Result<TracedArray> {
    Ok(System::PLAIN.solve(std::slice::from_ref(l), &b.transpose())?.transpose())
}

fn lower(a: &TracedArray) -> Result<TracedArray> {
    entries(a.shape(), &[a], |i, j, x| i.ge(j).select(x[0], 0.0))
}

pub(super) fn cholesky_tangent(l: &TracedArray, da: &TracedArray) -> Result<TracedArray> {
    let whitened = divide(&divide(&mirrored(da)?, l)?.transpose(), l)?;
    let half = entries(l.shape(), &[&whitened], |i, j, x| {
        i.gt(j).select(x[0], i.eq(j).select(0.5 * x[0], 0.0))
    })?;
    lower(&matmul(&lower(l)?, &half)?)
}

pub(super) fn qr_tangents(
    q: &TracedArray,
    r: &TracedArray,
    da: &TracedArray,
) -> Result<Vec<TracedArray>> {
    let (m, n, kept) = (da.shape()[0], da.shape()[1], q.shape()[1]);
    let rank = m.min(n);
    let (q, r) = (q.narrow(1, 0, rank), r.narrow(0, 0, rank));
    let moved = divide(&da.narrow(1, 0, rank), &r.narrow(1, 0, rank).transpose())?;
    let within = matmul(&q.transpose(), &moved)?;
    // `q.T @ dq` is skew, and is `within` less an upper triangular matrix.
    let spin = entries(within.shape(), &[&within, &within.transpose()], |i, j, x| {
        i.gt(j).select(x[0], i.lt(j).select(-x[1], 0.0))
    })?;
    let dq = match m > rank {
        true => plus(&moved, &matmul(&q, &minus(&spin, &within)?)?)?,
        false => matmul(&q, &spin)?,
    };
    let dr = minus(&matmul(&q.transpose(), da)?, &matmul(&spin, &r)?)?;
    let dr = concatenate(&[lower(&dr.transpose())?.transpose(), zeros(&[kept - rank, n])?], 0)?;
    Ok(vec![with_undefined_columns(dq, kept, da)?, dr])
}
