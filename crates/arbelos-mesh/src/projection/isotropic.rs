//! Projecting the Hessian of an isotropic energy without a large eigenproblem.
//!
//! Let `F = U Σ Vᵀ`. In the basis of the dyads `uₐ v_bᵀ`, the Hessian of a function of `Σ` has one
//! block of three rows for the dyads with `a = b`. Each other dyad is coupled to its mirror image
//! alone, and both have the same diagonal entry. Nothing tells us that an energy is isotropic, so
//! each instance tests that its Hessian has this form.

use arbelos_array::linalg::{eigenpairs, map_eigenvalues};
use arbelos_ir::{Id, Val};

use super::{Projection, Square, unpack};

/// The part of the Hessian's size by which it may differ from the isotropic form.
const TOLERANCE: f64 = 1e-12;
/// The weights of the dyads in the vector that tests the form. No simple relation holds between them.
const PROBE: [f64; 9] = [0.5377, -0.8339, 0.2588, 0.8622, 0.3188, -0.6077, -0.4336, 0.7426, 0.9784];
/// The numbers of the dyads with `a = b`, and of the pairs of mirror images.
const STRETCHES: [usize; 3] = [0, 4, 8];
const SHEARS: [[usize; 2]; 3] = [[1, 3], [2, 6], [5, 7]];

fn dot<'b>(x: &[Val<'b>], y: &[Val<'b>]) -> Val<'b> {
    x.iter().zip(y).skip(1).fold(x[0] * y[0], |sum, (x, &y)| x.fma(y, sum))
}

fn times<'b>(rows: &[Vec<Val<'b>>], x: &[Val<'b>]) -> Vec<Val<'b>> {
    rows.iter().map(|row| dot(row, x)).collect()
}

fn transposed<'b>(rows: &[Vec<Val<'b>>]) -> Square<'b> {
    (0..rows[0].len()).map(|j| rows.iter().map(|row| row[j]).collect()).collect()
}

fn unit<'b>(x: &[Val<'b>]) -> Vec<Val<'b>> {
    let factor = 1.0 / dot(x, x).sqrt();
    x.iter().map(|&entry| entry * factor).collect()
}

/// The nine dyads of a matrix, and how far they are from orthogonal.
fn dyads<'b>(f: &[Vec<Val<'b>>]) -> (Square<'b>, Val<'b>) {
    let columns = transposed(f);
    let entry = |i: usize, j: usize| dot(&columns[i.min(j)], &columns[i.max(j)]);
    let (mut squares, mut v) =
        eigenpairs((0..3).map(|i| (0..3).map(|j| entry(i, j)).collect()).collect());
    // The least singular value goes last, since its left vector would have the fewest digits.
    for k in 0..2 {
        let is_less = squares[k].lt(squares[2]);
        squares[2] = is_less.select(squares[k], squares[2]);
        let pairs = v[k].iter().zip(&v[2]);
        (v[k], v[2]) = pairs.map(|(&a, &b)| (is_less.select(b, a), is_less.select(a, b))).unzip();
    }
    let (first, next) = (unit(&times(f, &v[0])), times(f, &v[1]));
    let along = -dot(&first, &next);
    let second = unit(&[0, 1, 2].map(|i| along.fma(first[i], next[i])));
    let third = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| first[i] * second[j] - first[j] * second[i]);
    let (skew, u) = (dot(&first, &second).abs(), [first, second, third.to_vec()]);
    let dyad = |k: usize| (0..9).map(|at| u[k / 3][at / 3] * v[k % 3][at % 3]).collect();
    ((0..9).map(dyad).collect(), skew)
}

/// A Hessian in the basis of the dyads.
struct Form<'b> {
    stretches: Square<'b>,
    /// For each pair, its entries on and off the diagonal.
    shears: [[Val<'b>; 2]; 3],
}

impl<'b> Form<'b> {
    fn times(&self, x: &[Val<'b>]) -> Vec<Val<'b>> {
        let (mut product, stretched) = (x.to_vec(), STRETCHES.map(|k| x[k]));
        for (row, k) in self.stretches.iter().zip(STRETCHES) {
            product[k] = dot(row, &stretched);
        }
        for (row, [a, b]) in self.shears.iter().zip(SHEARS) {
            (product[a], product[b]) = (dot(row, &[x[a], x[b]]), dot(row, &[x[b], x[a]]));
        }
        product
    }
}

/// The lower triangle of the projected Hessian in the entries of `f`, and whether it is right.
pub(super) fn project<'b>(
    projection: Projection,
    hessian: &[Vec<Val<'b>>],
    f: &[Vec<Val<'b>>],
) -> (Vec<Val<'b>>, Val<'b>) {
    let (basis, skew) = dyads(f);
    let (b, columns) = (skew.builder, transposed(&basis));
    let pushed = STRETCHES.map(|k| times(hessian, &basis[k]));
    let lower = (0..3).flat_map(|i| (0..=i).map(move |j| (i, j)));
    let lower: Vec<Id> = lower.map(|(i, j)| dot(&pushed[i], &basis[STRETCHES[j]]).id).collect();
    // The pairs are not coupled to each other, so one product finds all three.
    let mixed: Vec<Val> = columns.iter().map(|own| own[1] + own[2] + own[5]).collect();
    let sheared = times(hessian, &mixed);
    let shears = SHEARS.map(|pair| pair.map(|k| dot(&sheared, &basis[k])));
    let form = Form { stretches: unpack(b, &lower, 3), shears };

    let weights = PROBE.map(|weight| skew.like(weight));
    let found = times(hessian, &times(&columns, &weights));
    let errors = found.into_iter().zip(times(&columns, &form.times(&weights)));
    let error =
        errors.fold(skew.like(0.0), |sum, (found, expected)| sum + (found - expected).abs());
    let entries = lower.iter().map(|&id| b.val(id)).chain(shears.into_iter().flatten());
    let size = entries.fold(skew.like(0.0), |sum, entry| sum + entry.abs());
    let is_right = error.le(TOLERANCE * size) & skew.le(TOLERANCE);

    let stretches = map_eigenvalues(form.stretches, |value| projection.eigenvalue(value));
    let stretches = unpack(b, &Vec::from_iter(stretches.iter().map(|entry| entry.id)), 3);
    let shears = shears.map(|[on, off]| {
        let [sum, difference] = [on + off, on - off].map(|x| 0.5 * projection.eigenvalue(x));
        [sum + difference, sum - difference]
    });
    let (form, mut projected) = (Form { stretches, shears }, Vec::new());
    for (i, own) in columns.iter().enumerate() {
        projected.extend(times(&columns[..=i], &form.times(own)));
    }
    (projected, is_right)
}
