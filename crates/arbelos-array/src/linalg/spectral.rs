//! Symmetric eigenvalues and singular values.

use arbelos_ir::{Result, Val};

use super::matrix::{down, entrywise, eye, inner, mirrored, positions, with_undefined_columns};
use super::routine::{Routine, Rule, is_small};
use super::stack::{Triple, dimensions, each, order};
use crate::TracedArray;
use crate::tensor::Tensor;

/// The ascending eigenvalues, and the eigenvectors as columns. Only the lower triangle is read.
pub fn eigh(a: &TracedArray) -> Result<(TracedArray, TracedArray)> {
    let n = order(a)?;
    Ok(each([a], |[a]| eigenpairs(a, n, false))?.into())
}

/// The eigenvalues of [`eigh`] alone.
pub fn eigvalsh(a: &TracedArray) -> Result<TracedArray> {
    let n = order(a)?;
    let [values] = each([a], |[a]| [eigenpairs(a, n, true)[0].clone()])?;
    Ok(values)
}

/// If `values_alone` are wanted, the vectors serve the derivative and otherwise are never computed.
fn eigenpairs(a: &Tensor, n: usize, values_alone: bool) -> [Tensor; 2] {
    if n == 0 {
        return [Tensor::zeros(&[0]), Tensor::zeros(&[0, 0])];
    }
    let [mut values, vectors] = Routine::Eigh.of(&[a]);
    // A kernel loses its unused results by itself.
    if values_alone && !is_small(&[n, n]) {
        [values] = Routine::Eigenvalues.of(&[a]);
    }
    Routine::Known(Rule::Eigh).of(&[a, &values, &vectors])
}

/// `u`, the descending singular values and `vh`. With `full_matrices`, `u` and `vh` are square.
pub fn svd(a: &TracedArray, full_matrices: bool) -> Result<Triple> {
    let [m, n] = dimensions(a)?;
    let kept = if full_matrices { m.max(n) } else { m.min(n) };
    let factors = each([a], |[a]| {
        let [u, s, v] = singular_triples(a, [m, n], kept, false);
        if m < n { [v, s, u.t()] } else { [u, s, v.t()] }
    })?;
    Ok(factors.into())
}

/// The singular values of [`svd`] alone.
pub fn svdvals(a: &TracedArray) -> Result<TracedArray> {
    let [m, n] = dimensions(a)?;
    let [values] = each([a], |[a]| [singular_triples(a, [m, n], m.min(n), true)[1].clone()])?;
    Ok(values)
}

/// `u`, `s` and `v` of a matrix that is not wide.
pub(super) fn thin_svd(a: &Tensor) -> [Tensor; 3] {
    let [m, n] = a.array().and_then(dimensions).unwrap_or([1, 1]);
    singular_triples(a, [m, n], n, false)
}

/// `u`, `s` and `v` of `a`, or of its transpose if it is wide.
fn singular_triples(
    a: &Tensor,
    [m, n]: [usize; 2],
    kept: usize,
    values_alone: bool,
) -> [Tensor; 3] {
    if m * n == 0 {
        return [eye(m.max(n), kept), Tensor::zeros(&[0]), Tensor::zeros(&[0, 0])];
    }
    let a = if m < n { &a.t() } else { a };
    let [u, mut s, v] = Routine::Svd(kept).of(&[a]);
    if values_alone && !is_small(&[m.max(n), m.min(n)]) {
        [s] = Routine::SingularValues.of(&[a]);
    }
    Routine::Known(Rule::Svd).of(&[a, &u, &s, &v])
}

/// The rounding error in sorted `values`, from a matrix whose longer side is `len`.
pub(super) fn noise(values: &Tensor, len: usize) -> Tensor {
    let largest = values.at(0).abs().at_least(values.at(-1).abs());
    (largest * (4.0 * len as f64) * Tensor::epsilon()).stop_gradient()
}

/// `1 / gap`. Where the gap is only rounding error, its reciprocal would pass for a number.
pub(super) fn reciprocal<'b>(gap: Val<'b>, noise: Val<'b>) -> Val<'b> {
    1.0 / gap.abs().gt(noise).select(gap, f64::NAN)
}

pub(super) fn eigh_tangents([w, v]: [Tensor; 2], da: &Tensor) -> Result<Vec<Tensor>> {
    let (moved, [i, j]) = (mirrored(da).times(&v), positions(da));
    let inputs = [&i, &j, &v.t().times(&moved), &down(&w), &w, &noise(&w, w.size()?)];
    let spin = entrywise(inputs, |[i, j, within, w_i, w_j, noise]| {
        i.ne(j).select(within * reciprocal(w_j - w_i, noise), 0.0)
    });
    Ok(vec![inner(v.t(), moved.t(), 1), v.times(spin)])
}

pub(super) fn svd_tangents([u, s, v]: [Tensor; 3], da: &Tensor) -> Result<Vec<Tensor>> {
    let ([m, n], kept) = (dimensions(da.array()?)?, u.shape()?[1]);
    let (u, noise, moved) = (u.at((.., ..n)), noise(&s, m), da.times(&v));
    let (within, [i, j]) = (u.t().times(&moved), positions(&v));
    // The symmetric part of `within` turns `u` and `v` the same way, and the skew part opposite ways.
    let inputs = [&i, &j, &within, &within.t(), &down(&s), &s, &noise];
    let spin = |sign: f64| {
        entrywise(inputs, |[i, j, entry, mirror, s_i, s_j, noise]| {
            let together = (entry + mirror) * reciprocal(s_j - s_i, noise);
            let apart = (entry - mirror) * reciprocal(s_j + s_i, noise);
            i.ne(j).select(0.5 * (together + sign * apart), 0.0)
        })
    };
    let mut du = u.times(spin(1.0));
    if m > n {
        let outside = &moved - u.times(&within);
        du += entrywise([&outside, &s, &noise], |[entry, s, noise]| entry * reciprocal(s, noise));
    }
    let du = with_undefined_columns(du, [m, kept - n], da);
    Ok(vec![du, inner(u.t(), moved.t(), 1), v.times(spin(-1.0))])
}
