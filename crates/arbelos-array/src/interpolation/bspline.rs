//! B-splines, and the cubic one with not-a-knot ends through given points.

use std::ops::{Add, Div, Mul, Sub};

use arbelos_ir::{Result, fail, memory};

use crate::TracedArray;
use crate::tensor::Tensor;

/// The degree of a cubic, which is also how far from the diagonal its matrix of conditions reaches.
pub(super) const CUBIC: usize = 3;

/// The knots of the cubic through `points`. The second point and the last but one are not knots.
pub(super) fn cubic_knots(points: &[f64]) -> Vec<f64> {
    let n = points.len();
    [&[points[0]; CUBIC + 1], &points[2..n - 2], &[points[n - 1]; CUBIC + 1]].concat()
}

/// The values at `x` of the B-splines that are not zero there, by de Boor's recurrence. `near` are
/// the knots around `x`, as many on each side as the degree.
pub(super) fn weights<T>(near: &[T], x: &T) -> Vec<T>
where
    T: Clone + From<f64> + Add<Output = T> + Sub<Output = T> + Mul<Output = T> + Div<Output = T>,
{
    let (degree, mut weights) = (near.len() / 2, vec![T::from(1.0)]);
    for order in 1..=degree {
        let mut raised: Vec<T> = Vec::new();
        for (k, weight) in weights.into_iter().enumerate() {
            let (low, high) = (&near[degree - order + k], &near[degree + k]);
            let share = weight.clone() * ((x.clone() - low.clone()) / (high.clone() - low.clone()));
            let rest = raised.pop().into_iter().fold(weight - share.clone(), |a, b| b + a);
            raised.extend([rest, share]);
        }
        weights = raised;
    }
    weights
}

/// Replaces the rows of `values` at `points` by the coefficients of the cubic through them.
/// The matrix is banded and totally positive, so elimination needs no pivots.
fn fit_cubic(points: &[f64], knots: &[f64], values: &mut [f64]) {
    let (n, width) = (points.len(), values.len() / points.len());
    let mut band = vec![[0.0; 2 * CUBIC + 1]; n];
    let mut subtract = |to: usize, factor: f64, from: usize| {
        (0..width).for_each(|k| values[to * width + k] -= factor * values[from * width + k]);
    };
    for (i, x) in points.iter().enumerate() {
        let first = knots[CUBIC + 1..n].partition_point(|knot| knot <= x);
        let row = weights(&knots[first + 1..][..2 * CUBIC], x);
        band[i][CUBIC + first - i..][..=CUBIC].copy_from_slice(&row);
        for j in first..i {
            let factor = band[i][CUBIC + j - i] / band[j][CUBIC];
            (1..=CUBIC).for_each(|k| band[i][CUBIC + j + k - i] -= factor * band[j][CUBIC + k]);
            subtract(i, factor, j);
        }
    }
    for i in (0..n).rev() {
        for k in i * width..(i + 1) * width {
            let later =
                (1..=CUBIC.min(n - 1 - i)).map(|j| band[i][CUBIC + j] * values[k + j * width]);
            values[k] = (values[k] - later.sum::<f64>()) / band[i][CUBIC];
        }
    }
}

/// `table` along its first axis, as the coefficients of a cubic spline.
pub(super) fn cubic_coefficients(points: &[f64], table: &TracedArray) -> Result<Tensor> {
    let (n, known) = (points.len(), table.known()?);
    if known.is_none() && !memory::has_room(n.saturating_mul(n).saturating_mul(16)) {
        fail!(Limit, "a cubic spline of traced data takes {n} by {n} numbers, which do not fit");
    }
    let mut values: Vec<f64> = match &known {
        Some(numbers) => numbers.iter().map(f64::from_bits).collect(),
        None => (0..n * n).map(|k| f64::from(k % (n + 1) == 0)).collect(),
    };
    if !values.iter().all(|value| value.is_finite()) {
        fail!(Value, "the data of a cubic spline must be finite");
    }
    fit_cubic(points, &cubic_knots(points), &mut values);
    let mut found =
        Tensor::from(values).with_shape(&[n, if known.is_some() { table.size() / n } else { n }]);
    if known.is_none() {
        // The fit is linear, and this is its matrix.
        found = found.matmul(table.reshape(&[n as isize, -1]));
    }
    Ok(found.with_shape(table.shape()))
}
