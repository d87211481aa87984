//! Symmetric eigenvalues and singular values.

use arbelos_ir::{Result, Val};

use super::matrix::{
    column, column_products, entries, eye, formula, minus, mirrored, plus, with_undefined_columns,
    zeros,
};
use super::routine::{Routine, Rule, is_small};
use super::stack::{dimensions, each, order};
use crate::{TracedArray, matmul};

/// The ascending eigenvalues, and the eigenvectors as columns. Only the lower triangle is read.
pub fn eigh(a: &TracedArray) -> Result<(TracedArray, TracedArray)> {
    order(a)?;
    Ok(each([a], |[a]| eigenpairs(a, false))?.into())
}

/// The eigenvalues of [`eigh`] alone.
pub fn eigvalsh(a: &TracedArray) -> Result<TracedArray> {
    order(a)?;
    let [values] = each([a], |[a]| Ok([eigenpairs(a, true)?[0].clone()]))?;
    Ok(values)
}

/// If `values_alone` are wanted, the vectors serve the derivative and otherwise are never computed.
fn eigenpairs(a: &TracedArray, values_alone: bool) -> Result<[TracedArray; 2]> {
    if a.size() == 0 {
        return Ok([zeros(&[0])?, a.copy()?]);
    }
    let [mut values, vectors] = Routine::Eigh.apply(&[a])?;
    // A kernel loses its unused results by itself.
    if values_alone && !is_small(a.shape()) {
        [values] = Routine::Eigenvalues.apply(&[a])?;
    }
    Routine::Known(Rule::Eigh).apply(&[a, &values, &vectors])
}

/// `u`, the descending singular values and `vh`. With `full_matrices`, `u` and `vh` are square.
pub fn svd(
    a: &TracedArray,
    full_matrices: bool,
) -> Result<(TracedArray, TracedArray, TracedArray)> {
    let [m, n] = dimensions(a)?;
    let kept = if full_matrices { m.max(n) } else { m.min(n) };
    let factors = each([a], |[a]| {
        let [u, s, v] = singular_triples(&upright(a), kept, false)?;
        Ok(if m < n { [v, s, u.transpose()] } else { [u, s, v.transpose()] })
    })?;
    Ok(factors.into())
}

/// The singular values of [`svd`] alone.
pub fn svdvals(a: &TracedArray) -> Result<TracedArray> {
    let [m, n] = dimensions(a)?;
    let [values] =
        each([a], |[a]| Ok([singular_triples(&upright(a), m.min(n), true)?[1].clone()]))?;
    Ok(values)
}

/// `a`, or its transpose if it is wide.
pub(super) fn upright(a: &TracedArray) -> TracedArray {
    if a.shape()[0] < a.shape()[1] { a.transpose() } else { a.clone() }
}

/// `u`, `s` and `v` of a matrix that is not wide.
pub(super) fn thin_svd(a: &TracedArray) -> Result<[TracedArray; 3]> {
    singular_triples(a, a.shape()[1], false)
}

fn singular_triples(a: &TracedArray, kept: usize, values_alone: bool) -> Result<[TracedArray; 3]> {
    if a.size() == 0 {
        return Ok([eye(a.shape()[0], kept)?, zeros(&[0])?, zeros(&[0, 0])?]);
    }
    let [u, mut s, v] = Routine::Svd(kept).apply(&[a])?;
    if values_alone && !is_small(a.shape()) {
        [s] = Routine::SingularValues.apply(&[a])?;
    }
    Routine::Known(Rule::Svd).apply(&[a, &u, &s, &v])
}

/// The rounding error in sorted `values`, from a matrix whose longer side is `len`.
pub(super) fn noise(values: &TracedArray, len: usize) -> Result<TracedArray> {
    let tolerance = 4.0 * len as f64;
    let ends = [values.row(0), values.row(values.size() - 1)];
    formula(&[&ends[0], &ends[1]], |x| {
        (x[0].abs().max(x[1].abs()) * tolerance * x[0].epsilon()).detach()
    })
}

/// `1 / gap`. Where the gap is only rounding error, its reciprocal would pass for a number.
pub(super) fn reciprocal<'b>(gap: Val<'b>, noise: Val<'b>) -> Val<'b> {
    1.0 / gap.abs().gt(noise).select(gap, f64::NAN)
}

pub(super) fn eigh_tangents(
    w: &TracedArray,
    v: &TracedArray,
    da: &TracedArray,
) -> Result<Vec<TracedArray>> {
    let moved = matmul(&mirrored(da)?, v)?;
    let inputs = [&matmul(&v.transpose(), &moved)?, w, &column(w)?, &noise(w, w.size())?];
    let spin = entries(v.shape(), &inputs, |i, j, x| {
        i.ne(j).select(x[0] * reciprocal(x[1] - x[2], x[3]), 0.0)
    })?;
    Ok(vec![column_products(v, &moved)?, matmul(v, &spin)?])
}

pub(super) fn svd_tangents(
    u: &TracedArray,
    s: &TracedArray,
    v: &TracedArray,
    da: &TracedArray,
) -> Result<Vec<TracedArray>> {
    let (m, n, kept) = (da.shape()[0], da.shape()[1], u.shape()[1]);
    let (u, noise) = (u.narrow(1, 0, n), noise(s, m)?);
    let moved = matmul(da, v)?;
    let within = matmul(&u.transpose(), &moved)?;
    // The symmetric part of `within` turns `u` and `v` the same way, and the skew part opposite ways.
    let inputs = [&within, &within.transpose(), s, &column(s)?, &noise];
    let spin = |sign: f64| {
        entries(within.shape(), &inputs, |i, j, x| {
            let together = (x[0] + x[1]) * reciprocal(x[2] - x[3], x[4]);
            let apart = (x[0] - x[1]) * reciprocal(x[2] + x[3], x[4]);
            i.ne(j).select(0.5 * (together + sign * apart), 0.0)
        })
    };
    let mut du = matmul(&u, &spin(1.0)?)?;
    if m > n {
        let outside = minus(&moved, &matmul(&u, &within)?)?;
        du = plus(&du, &formula(&[&outside, s, &noise], |x| x[0] * reciprocal(x[1], x[2]))?)?;
    }
    let du = with_undefined_columns(du, kept, da)?;
    Ok(vec![du, column_products(&u, &moved)?, matmul(v, &spin(-1.0)?)?])
}
