//! Eigenvalues and eigenvectors of general matrices, from their Schur forms.

use arbelos_ir::Result;

use super::complex::Complex;
use super::schur::{NEGLIGIBLE, Schur, schur};
use super::workspace::{Workspace, index};
use super::{MatrixRule, blocks, divide, rows};
use crate::TracedArray;
use crate::linalg::matrix::{down, eye, positions};
use crate::linalg::stack::{each, order};
use crate::tensor::{Tensor, wrap};

/// A vector is scaled down once substitution has made an entry this large.
const LARGE: f64 = 1e4;

/// The real and the imaginary parts of the eigenvalues of `real + i imaginary`.
pub fn eigvals(real: &TracedArray, imaginary: Option<&TracedArray>) -> Result<[TracedArray; 2]> {
    of_stacks(real, imaginary)
}

/// As [`eigvals`], followed by the parts of the eigenvectors. Those are columns of length one, whose
/// largest entries are real.
pub fn eig(real: &TracedArray, imaginary: Option<&TracedArray>) -> Result<[TracedArray; 4]> {
    of_stacks(real, imaginary)
}

fn of_stacks<const N: usize>(
    re: &TracedArray,
    im: Option<&TracedArray>,
) -> Result<[TracedArray; N]> {
    let n = order(re)?;
    let single = |parts: &[&Tensor]| match n {
        0 => std::array::from_fn(|k| Tensor::zeros(&[0, 0][..1 + k / 2])),
        _ => wrap(step(&parts.iter().map(|&part| part.clone()).collect::<Vec<_>>(), N > 2)),
    };
    match im {
        None => each([re], |parts| single(&parts)),
        Some(im) => each([re, &im.broadcast_to(re.shape())?], |parts| single(&parts)),
    }
}

fn joined(parts: &[Tensor]) -> Complex {
    Complex { re: parts[0].clone(), im: parts.get(1).cloned() }
}

fn step(parts: &[Tensor], with_vectors: bool) -> Result<Vec<Tensor>> {
    MatrixRule::Eigen.step(parts, |parts| {
        let form = schur(&joined(parts), with_vectors);
        let values = form.triangle.map(Tensor::diagonal) * &form.magnitude;
        let vectors = with_vectors.then(|| vectors(&form, parts.len() == 1).parts());
        Ok(values.parts().into_iter().chain(vectors.into_iter().flatten()).collect())
    })
}

/// The eigenvectors of an upper triangular matrix of magnitude one, by back substitution.
fn vectors_of_triangle(triangle: &Complex) -> Complex {
    let (space, n) = (Workspace::new(), rows(&triangle.re));
    let (t, x) = (space.matrix(triangle), space.matrix(&Complex::from(Tensor::eye(n)).widened()));
    space.each([&index(0), &index(n)], &|k| {
        let (value, end) = (t.get(k, k), &(k + 1));
        let least = (Tensor::epsilon() * value.size()).at_least(NEGLIGIBLE);
        space.each_back([&index(0), k], &|i| {
            let add = |j: &Tensor, sum: Complex| sum - t.get(i, j) * x.get(j, k);
            let sum = space.fold([&(i + 1), end], Complex::from(0.0).widened(), &add);
            let gap = t.get(i, i) - &value;
            let entry = sum / gap.or(&gap.size().greater_equal(&least), &least);
            x.set(i, k, &entry);
            space.when(&entry.size().greater(LARGE), &|| {
                space.each([i, end], &|j| x.set(j, k, x.get(j, k) / entry.size()));
            });
        });
    });
    x.value()
}

/// Marks the first of the largest entries in each column.
fn largest(sizes: &Tensor) -> Tensor {
    let [i, _] = positions(sizes);
    i.equal(sizes.equal(sizes.max_along(0)).select(&i, rows(sizes) as i64).min_along(0))
}

fn picked(marks: &Tensor, entries: &Tensor) -> Tensor {
    marks.select(entries, 0.0).sum_along(0)
}

fn vectors(form: &Schur, is_real: bool) -> Complex {
    let v = form.unitary.matmul(&vectors_of_triangle(&form.triangle)) * down(&form.units);
    let v = &v / v.size().max_along(0);
    let squares = (v.conj() * &v).re;
    let marks = largest(&squares);
    let pivot = v.map(|part| picked(&marks, part));
    let length = pivot.abs() * squares.sum_along(0).sqrt();
    // Of a real matrix, LAPACK keeps the sign of the largest entry's real part.
    let length = if is_real { pivot.re.less(0.0).select(-&length, length) } else { length };
    let [re, im] = (v * (pivot.conj() / length)).parts();
    let v = Complex::new(re, marks.select(0.0, im));
    if !is_real {
        return v;
    }
    let heights = form.triangle.parts()[1].diagonal();
    let before = v.map(|part| Tensor::concatenate(&[part.at((.., ..1)), part.at((.., ..-1))], 1));
    before.conj().or(&heights.less(0.0), v.or(&heights.not_equal(0.0), &v.re))
}

/// In the basis of the eigenvectors, the diagonal of the change moves the values, and the rest turns
/// the vectors.
pub(super) fn tangents(
    args: &[Tensor],
    results: &[Tensor],
    changes: &[Tensor],
) -> Result<Vec<Tensor>> {
    let has_vectors = results.len() > 2;
    let [w_re, w_im, re, im]: [Tensor; 4] =
        wrap(if has_vectors { Ok(results.to_vec()) } else { step(args, true) });
    let (n, w) = (rows(&re), Complex::new(w_re, w_im));
    let inverse = divide(&blocks([[&re, &-&im], [&im, &re]]), &eye(2 * n, n));
    let (inverse, v) = (Complex::new(inverse.at(..n), inverse.at(n..)), Complex::new(re, im));
    let moved = joined(changes).matmul(&v);
    let dw = (inverse.map(Tensor::t) * &moved).map(|part| part.sum_along(0));
    if !has_vectors {
        return Ok(dw.parts().to_vec());
    }
    let ([i, j], gaps) = (positions(&v.re), &w - w.map(down));
    // Where a gap is only rounding error, its reciprocal would pass for a number.
    let noise = (w.size().max() * (4.0 * n as f64) * Tensor::epsilon()).stop_gradient();
    let is_off = i.not_equal(j);
    let gaps = gaps.or(&gaps.size().greater(noise), is_off.select(f64::NAN, 1.0));
    let turned = v.matmul(&(inverse.matmul(&moved) * (Complex::from(1.0) / gaps)).or(&is_off, 0.0));
    // Each vector keeps its length, and its real entry stays real.
    let marks = largest(&v.parts()[1].equal(0.0).select(v.re.abs(), 0.0).stop_gradient());
    let stretch = (v.conj() * &turned).re.sum_along(0);
    let spin = picked(&marks, &turned.parts()[1]) / picked(&marks, &v.re);
    let dv = turned - v * Complex::new(stretch, spin);
    Ok([dw.parts(), dv.parts()].concat())
}
