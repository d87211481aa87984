//! The Cholesky and QR factorisations.

use arbelos_ir::Result;

use super::matrix::{eye, mirrored, positions, with_undefined_columns};
use super::routine::{Routine, Rule};
use super::solve::System;
use super::stack::{dimensions, each, order};
use crate::TracedArray;
use crate::tensor::Tensor;

/// The lower Cholesky factor. Only the lower triangle of `a` is read.
pub fn cholesky(a: &TracedArray) -> Result<TracedArray> {
    let n = order(a)?;
    let [l] = each([a], |[a]| {
        if n == 0 {
            return [Tensor::zeros(&[0, 0])];
        }
        let [l] = Routine::Cholesky.of(&[a]);
        Routine::Known(Rule::Cholesky).of(&[a, &l])
    })?;
    Ok(l)
}

/// As [`cholesky`], with whether each matrix is positive definite in place of an error. Where one is
/// not, its factor is NaN.
pub fn try_cholesky(a: &TracedArray) -> Result<(TracedArray, TracedArray)> {
    let n = order(a)?;
    let found = each([a], |[a]| {
        if n == 0 {
            return [Tensor::zeros(&[0, 0]), Tensor::zeros(&[]).equal(0.0)];
        }
        let [l] = Routine::UncheckedCholesky.of(&[a]);
        let is_definite = l.at((-1, -1)).greater(0.0);
        let [l] = Routine::Known(Rule::Cholesky).of(&[a, &l]);
        [is_definite.select(l, f64::NAN), is_definite]
    })?;
    Ok(found.into())
}

/// `q` and `r`, with the signs that LAPACK gives. If `complete`, `q` is square.
pub fn qr(a: &TracedArray, complete: bool) -> Result<(TracedArray, TracedArray)> {
    let [m, n] = dimensions(a)?;
    let kept = if complete { m } else { m.min(n) };
    let factors = each([a], |[a]| {
        if m * n == 0 {
            return [eye(m, kept), Tensor::zeros(&[kept, n])];
        }
        let [q, r] = Routine::Qr(kept).of(&[a]);
        Routine::Known(Rule::Qr).of(&[a, &q, &r])
    })?;
    Ok(factors.into())
}

/// `b @ inv(l).T`, for a lower triangular `l`.
fn divide(b: &Tensor, l: &Tensor) -> Tensor {
    b.t().then(|b| System::PLAIN.solve(std::slice::from_ref(l.array()?), b)).t()
}

fn lower(a: &Tensor) -> Tensor {
    let [i, j] = positions(a);
    i.greater_equal(j).select(a, 0.0)
}

pub(super) fn cholesky_tangent(l: &Tensor, da: &Tensor) -> Tensor {
    let (whitened, [i, j]) = (divide(&divide(&mirrored(da), l).t(), l), positions(l));
    let half = i.greater(&j).select(&whitened, i.equal(j).select(0.5 * &whitened, 0.0));
    lower(&lower(l).times(half))
}

pub(super) fn qr_tangents([q, r]: [Tensor; 2], da: &Tensor) -> Result<Vec<Tensor>> {
    let ([m, n], kept) = (dimensions(da.array()?)?, q.shape()?[1]);
    let rank = m.min(n);
    let (q, r) = (q.at((.., ..rank)), r.at(..rank));
    let moved = divide(&da.at((.., ..rank)), &r.at((.., ..rank)).t());
    let within = q.t().times(&moved);
    // `q.T @ dq` is skew, and is `within` less an upper triangular matrix.
    let [i, j] = positions(&within);
    let spin = i.greater(&j).select(&within, i.less(j).select(-within.t(), 0.0));
    let dq = if m > rank { moved + q.times(&spin - within) } else { q.times(&spin) };
    let dr = lower(&(q.t().times(da) - spin.times(r)).t()).t();
    let dr = Tensor::concatenate(&[dr, Tensor::zeros(&[kept - rank, n])], 0);
    Ok(vec![with_undefined_columns(dq, [m, kept - rank], da), dr])
}
