//! Eigenvalues and eigenvectors of general matrices, from their Schur forms.

use arbelos_ir::Result;

use super::balance::{Balanced, balanced};
use super::complex::Complex;
use super::schur::{NEGLIGIBLE, schur};
use super::workspace::{Workspace, index};
use super::{MatrixRule, blocks, divide, rows};
use crate::TracedArray;
use crate::linalg::matrix::{down, eye, positions};
use crate::linalg::routine::Routine;
use crate::linalg::stack::{each, order};
use crate::tensor::{Tensor, Threshold, cond, wrap};

/// A vector is scaled down once substitution has made an entry this large.
const LARGE: f64 = 1e4;
/// A real matrix with more rows is left to a dense routine, whose blocked steps are far quicker.
const MAX_TRACED: usize = 64;
/// An eigenvalue that is more sensitive than this is within rounding error of a defective one.
const MAX_CONDITION: Threshold = Threshold(1e7, 1e3);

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
        let is_real = parts.len() == 1;
        let traced = || {
            let form = schur(&joined(parts), with_vectors);
            let vectors = match with_vectors {
                true => form.unitary.matmul(&vectors_of_triangle(&form.triangle)),
                false => form.unitary,
            };
            let [re, im] = (form.triangle.map(Tensor::diagonal) * &form.magnitude).parts();
            let [v_re, v_im] = (vectors * down(&form.units)).parts();
            [re, im, v_re, v_im]
        };
        let [re, im, v_re, v_im] = if is_real && rows(&parts[0]) > MAX_TRACED {
            // The routine's vectors overflow for a matrix that is far from normal.
            let found = by_routine(&parts[0]);
            cond(&found[2].is_finite().all(), || found.clone(), traced)
        } else {
            traced()
        };
        let vectors = with_vectors
            .then(|| normalised(Complex::new(v_re, v_im), is_real.then_some(&im)).parts());
        Ok([re, im].into_iter().chain(vectors.into_iter().flatten()).collect())
    })
}

/// The parts of the values and of the vectors. It always finds both, so that a derivative finds the
/// values in the same order.
fn by_routine(a: &Tensor) -> [Tensor; 4] {
    let is_finite = a.is_finite().all();
    let Balanced { matrix, permutation, units } = balanced(&is_finite.select(a, 0.0).into());
    let [re, im, packed] = Routine::Eig.of(&[&is_finite.select(matrix.re, a)]);
    let packed = permutation.times(packed) * down(&units);
    let next = Tensor::concatenate(&[packed.at((.., 1..)), packed.at((.., -1..))], 1);
    let v_im = im.greater(0.0).select(next, 0.0);
    [re, im, packed, v_im]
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

/// Eigenvectors of length one, whose largest entries are real. Of a real matrix, the imaginary parts
/// of the eigenvalues are their `heights`, and the second vector of a pair follows from the first.
fn normalised(v: Complex, heights: Option<&Tensor>) -> Complex {
    let is_real = heights.is_some();
    let v = &v / v.size().max_along(0);
    let squares = (v.conj() * &v).re;
    let marks = largest(&squares);
    let pivot = v.map(|part| picked(&marks, part));
    let length = pivot.abs() * squares.sum_along(0).sqrt();
    // Of a real matrix, LAPACK keeps the sign of the largest entry's real part.
    let length = if is_real { pivot.re.less(0.0).select(-&length, length) } else { length };
    let [re, im] = (v * (pivot.conj() / length)).parts();
    let v = Complex::new(re, marks.select(0.0, im));
    let Some(heights) = heights else { return v };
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
    // This measure of the condition does not depend on the units of the rows.
    let left = inverse.map(Tensor::t);
    let is_defective = (left.size() * v.size()).sum_along(0).greater(MAX_CONDITION);
    let dw = (left * &moved).map(|part| part.sum_along(0) * is_defective.select(f64::NAN, 1.0));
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
