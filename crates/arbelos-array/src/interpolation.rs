//! Looking values up in tables: searching, straight lines between points, and splines on grids.

use std::ops::{Add, Div, Mul, Sub};

use arbelos_ir::{Result, fail, memory};

use crate::tensor::{Array, Tensor};
use crate::{Dtype, Index, Spec, TracedArray, display_shape};

/// In a table up to this long, comparing with every entry beats bisection.
const MAX_SCANNED: usize = 8;
/// The degree of a cubic, which is also how far from the diagonal its matrix of conditions reaches.
const CUBIC: usize = 3;

impl Tensor {
    /// For each of `values`, how many elements of this ascending vector are below it, or if
    /// `is_right` not above it. A NaN sorts last.
    #[track_caller]
    pub fn search_sorted(&self, values: &Tensor, is_right: bool) -> Tensor {
        let found = Tensor::derive([self, values], |[table, values]| {
            let (&[len], v) = (table.shape(), &Tensor::from(values.astype(values.dtype))) else {
                fail!(Value, "a sorted table must be a 1-d array, not {}", table.spec());
            };
            let is_passed = |entry: Tensor| match is_right {
                true => entry.less_equal(v) | v.is_nan(),
                false => !entry.greater_equal(v) & entry.equal(&entry),
            };
            let mut count = Tensor::from(TracedArray::full(values.shape(), Dtype::I64, 0.0));
            if len <= MAX_SCANNED {
                return Ok((0..len).fold(count, |count, k| count + is_passed(self.at(k))));
            }
            let mut left = len;
            while left > 1 {
                let half = left / 2;
                count = is_passed(self.at(half..).at(&count)).select(&count + half as i64, count);
                left -= half;
            }
            Ok(is_passed(self.at(&count)) + count)
        });
        found.into()
    }

    /// NumPy's `interp`: at each element, the broken line through the ascending `points` and their
    /// `values`. Beyond its ends it is level.
    #[track_caller]
    pub fn interp(&self, points: &Tensor, values: &Tensor) -> Tensor {
        self.interp_within(points, values, [None, None])
    }

    /// As [`interp`](Self::interp), with what to give below the first point and above the last.
    #[doc(hidden)]
    #[track_caller]
    pub fn interp_within(&self, xp: &Tensor, fp: &Tensor, beyond: [Option<Tensor>; 2]) -> Tensor {
        let found = Tensor::derive([self, xp, fp], |all @ [_, xp, fp]| {
            if xp.ndim() != 1 || xp.shape() != fp.shape() || xp.size() == 0 {
                fail!(Value, "xp and fp must be 1-d, of the same length, and not empty");
            }
            let [x, xp, fp] = &all.map(|each| Tensor::from(each.astype(Dtype::F64)));
            let inside = if xp.size()? > 1 { broken_line(x, xp, fp) } else { fp.at(0) };
            let [left, right] = beyond;
            let inside = x.greater(xp.at(-1)).select(right.unwrap_or(fp.at(-1)), inside);
            Ok(x.less(xp.at(0)).select(left.unwrap_or(fp.at(0)), inside))
        });
        found.into()
    }
}

/// It meets each point exactly, also beside one whose value is infinite.
fn broken_line(x: &Tensor, xp: &Tensor, fp: &Tensor) -> Tensor {
    let k = &Tensor::from(xp.size().map(|len| xp.at(1..len - 1))).search_sorted(x, true);
    let [x0, x1, f0, f1] = &[xp.at(k), xp.at(1..).at(k), fp.at(k), fp.at(1..).at(k)];
    let (slope, is_end) = ((f1 - f0) / (x1 - x0), x.equal(x1));
    let (anchor, value) = (is_end.select(x1, x0), is_end.select(f1, f0));
    let is_flat = !slope.is_finite() & (x.equal(&anchor) | f0.equal(f1));
    let line = is_flat.select(&value, &value + slope * (x - anchor));
    (f0.abs().equal(f64::INFINITY) & f1.is_finite() & x.less(x1)).select(f0, line)
}

/// The values at `x` of the B-splines that are not zero there, by de Boor's recurrence. `near` are
/// the knots around `x`, as many on each side as the degree.
fn weights<T>(near: &[T], x: &T) -> Vec<T>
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
fn cubic_coefficients(points: &[f64], knots: &[f64], table: &TracedArray) -> Result<Tensor> {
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
    fit_cubic(points, knots, &mut values);
    let mut found =
        Tensor::from(values).with_shape(&[n, if known.is_some() { table.size() / n } else { n }]);
    if known.is_none() {
        // The fit is linear, and this is its matrix.
        found = found.matmul(table.reshape(&[n as isize, -1]));
    }
    Ok(found.with_shape(table.shape()))
}

/// A table on a rectangular grid, as a spline. Beyond the grid, the outermost piece goes on.
///
/// `grid` has the points of each axis, strictly rising or falling, and `data` has one axis for each.
/// The data may be traced, and then the spline has derivatives in them.
#[derive(Clone, Debug)]
pub struct Interpolant {
    #[doc(hidden)]
    pub knots: Vec<Vec<f64>>,
    #[doc(hidden)]
    pub coefficients: Tensor,
}

impl Interpolant {
    /// The multilinear one.
    pub fn linear(grid: &[&[f64]], data: impl Into<Tensor>) -> Result<Interpolant> {
        Interpolant::fit(grid, data.into(), 1)
    }

    /// The cubic one with not-a-knot ends.
    pub fn cubic(grid: &[&[f64]], data: impl Into<Tensor>) -> Result<Interpolant> {
        Interpolant::fit(grid, data.into(), CUBIC)
    }

    fn fit(grid: &[&[f64]], data: Tensor, degree: usize) -> Result<Interpolant> {
        let shape: Vec<usize> = grid.iter().map(|points| points.len()).collect();
        if shape.iter().min().is_none_or(|&len| len <= degree) {
            let least = degree + 1;
            fail!(Value, "a spline of degree {degree} needs at least {least} points on each axis");
        } else if data.shape()? != shape {
            let [data, grid] = [data.shape()?, &shape].map(display_shape);
            fail!(Value, "data of shape {data} does not fit a grid of shape {grid}");
        }
        let (mut table, mut knots) = (data.cast(Dtype::F64).into_array()?, Vec::new());
        // Each axis in turn is the first.
        for (axis, points) in grid.iter().enumerate() {
            let (mut points, n) = (points.to_vec(), points.len());
            if points[0] > points[n - 1] {
                points.reverse();
                table = table.get(&[Index::Slice(None, None, Some(-1))])?;
            }
            if !(points.is_sorted_by(|a, b| a < b) && points.iter().all(|x| x.is_finite())) {
                fail!(Value, "axis {axis} of the grid must be finite, and strictly rise or fall");
            }
            let [first, last] = [points[0], points[n - 1]].map(|end| vec![end; degree + 1]);
            let skipped = degree.div_ceil(2);
            knots.push([&first, &points[skipped..n - skipped], &last].concat());
            if degree == CUBIC {
                table = cubic_coefficients(&points, &knots[axis], &table)?.into_array()?;
            }
            table = table.move_axis(0, -1)?;
        }
        // As one constant in row-major order, known data cost a call nothing.
        let constant = |data| Tensor::from(Array { spec: Spec::new(&shape, Dtype::F64), data });
        Ok(Interpolant { knots, coefficients: table.known()?.map_or(table.into(), constant) })
    }

    /// The value at these coordinates, one for each axis, which broadcast together.
    #[track_caller]
    pub fn at(&self, coordinates: &[Tensor]) -> Tensor {
        Tensor::derive_all(coordinates, |_| self.look_up(coordinates)?.into_array())
    }

    fn look_up(&self, coordinates: &[Tensor]) -> Result<Tensor> {
        let (shape, count) = (self.coefficients.shape()?, coordinates.len());
        if count != shape.len() {
            fail!(Signature, "the table takes {} coordinates, not {count}", shape.len());
        }
        let (mut corner, mut axes) = (Tensor::from(0), Vec::new());
        for (axis, (knots, x)) in self.knots.iter().zip(coordinates).enumerate() {
            let (n, stride) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
            let (degree, knots) = (knots.len() - n - 1, Tensor::from(knots.clone()));
            let first = knots.at(degree + 1..n).search_sorted(x, true);
            let near: Vec<Tensor> = (1..=2 * degree).map(|k| knots.at(k..).at(&first)).collect();
            corner += first * stride as i64;
            axes.push((stride, weights(&near, x)));
        }
        Ok(blend(&self.coefficients.reshape(&[-1]), &corner, &axes))
    }
}

/// The weighted sum of the coefficients from `corner` on. Each axis has a stride and its weights.
fn blend(flat: &Tensor, corner: &Tensor, axes: &[(usize, Vec<Tensor>)]) -> Tensor {
    let [(stride, weights), rest @ ..] = axes else { return flat.at(corner) };
    let term = |(k, weight): (usize, &Tensor)| weight * blend(&flat.at(k * stride..), corner, rest);
    weights.iter().enumerate().map(term).reduce(Tensor::add).expect("there are weights")
}
