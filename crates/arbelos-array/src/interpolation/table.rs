//! Tables on rectangular grids.

use arbelos_ir::{Fault, Result, fail};

use super::bspline::{CUBIC, cubic_coefficients};
use super::stencil::Stencil;
use super::with_slopes_of;
use crate::tensor::{Array, Tensor};
use crate::{Dtype, Index, Spec, display_shape};

/// How a table goes from one point of an axis to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interpolation {
    /// It keeps the value of the last point that is not above the coordinate.
    Hold,
    /// It has the value of the nearest point, and of the lower one half-way.
    Nearest,
    /// Along a straight line.
    Linear,
    /// Along a cubic that never overshoots the data, with the slopes of Fritsch and Butland.
    Pchip,
    /// Along the cubic spline with not-a-knot ends.
    Cubic,
}

/// What a table gives beyond its grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extrapolation {
    /// The outermost piece goes on.
    Extend,
    /// The tangent at the edge goes on.
    Linear,
    /// The value at the edge.
    Hold,
    /// NaN.
    Nan,
    /// An error of the call.
    Raise,
}

/// A table on a rectangular grid.
///
/// `grid` has the points of each axis, strictly rising or falling. `data` has one axis for each,
/// followed by the axes of one value. The data may be traced, and then the table has derivatives in them.
#[derive(Clone, Debug)]
pub struct Interpolant {
    /// Each axis rises.
    #[doc(hidden)]
    pub grid: Vec<Vec<f64>>,
    #[doc(hidden)]
    pub coefficients: Tensor,
    #[doc(hidden)]
    pub method: Interpolation,
    #[doc(hidden)]
    pub extrapolation: Extrapolation,
}

impl Interpolant {
    /// The multilinear one.
    pub fn linear(grid: &[&[f64]], data: impl Into<Tensor>) -> Result<Interpolant> {
        Interpolant::new(grid, data, Interpolation::Linear)
    }

    /// The cubic one with not-a-knot ends.
    pub fn cubic(grid: &[&[f64]], data: impl Into<Tensor>) -> Result<Interpolant> {
        Interpolant::new(grid, data, Interpolation::Cubic)
    }

    /// A table whose outermost pieces go on beyond the grid.
    pub fn new(
        grid: &[&[f64]],
        data: impl Into<Tensor>,
        method: Interpolation,
    ) -> Result<Interpolant> {
        let (data, degree): (Tensor, _) =
            (data.into(), if method == Interpolation::Cubic { CUBIC } else { 1 });
        let lens: Vec<usize> = grid.iter().map(|points| points.len()).collect();
        if lens.iter().min().is_none_or(|&len| len <= degree) {
            let least = degree + 1;
            fail!(Value, "a spline of degree {degree} needs at least {least} points on each axis");
        } else if !data.shape()?.starts_with(&lens) {
            let [data, grid] = [data.shape()?, &lens].map(display_shape);
            fail!(Value, "data of shape {data} does not fit a grid of shape {grid}");
        }
        let (mut table, mut rising) = (data.cast(Dtype::F64).into_array()?, Vec::new());
        for (axis, points) in (0..).zip(grid) {
            let mut points = points.to_vec();
            table = table.move_axis(axis, 0)?;
            if points[0] > points[points.len() - 1] {
                points.reverse();
                table = table.get(&[Index::Slice(None, None, Some(-1))])?;
            }
            if !(points.is_sorted_by(|a, b| a < b) && points.iter().all(|x| x.is_finite())) {
                fail!(Value, "axis {axis} of the grid must be finite, and strictly rise or fall");
            }
            if degree == CUBIC && table.size() > 0 {
                table = cubic_coefficients(&points, &table)?.into_array()?;
            }
            table = table.move_axis(0, axis)?;
            rising.push(points);
        }
        // As one constant in row-major order, known data cost a call nothing.
        let spec = Spec::new(table.shape(), Dtype::F64);
        let coefficients = table.known()?.map_or(table.into(), |data| Array { spec, data }.into());
        Ok(Interpolant { grid: rising, coefficients, method, extrapolation: Extrapolation::Extend })
    }

    /// This table, with another rule beyond its grid.
    pub fn extrapolating(self, extrapolation: Extrapolation) -> Interpolant {
        Interpolant { extrapolation, ..self }
    }

    /// The values at these coordinates, one for each axis, which broadcast together. The axes of one
    /// value come last.
    #[track_caller]
    pub fn at(&self, coordinates: &[Tensor]) -> Tensor {
        Tensor::derive_all(coordinates, |_| self.look_up(coordinates)?.into_array())
    }

    fn look_up(&self, coordinates: &[Tensor]) -> Result<Tensor> {
        let (axes, count) = (self.grid.len(), coordinates.len());
        if count != axes {
            fail!(Signature, "the table takes {axes} coordinates, not {count}");
        }
        let (lens, of_value) = self.coefficients.shape()?.split_at(axes);
        let (mut stencils, mut is_defined) = (Vec::new(), Tensor::from(true));
        for (points, x) in self.grid.iter().zip(coordinates) {
            let (mut x, [low, high]) = (x.cast(Dtype::F64), [points[0], points[points.len() - 1]]);
            let is_inside = x.greater_equal(low) & x.less_equal(high);
            match self.extrapolation {
                Extrapolation::Hold => x = x.clamp(low, high),
                Extrapolation::Nan => is_defined &= is_inside,
                Extrapolation::Raise => x = x.require(&is_inside, Fault::OffGrid),
                Extrapolation::Extend | Extrapolation::Linear => {}
            }
            if matches!(self.method, Interpolation::Hold | Interpolation::Nearest) {
                is_defined &= !x.is_nan();
            }
            let is_straight = self.extrapolation == Extrapolation::Linear;
            stencils.push(Stencil::new(self.method, points, &x, is_straight)?);
        }
        // The axes of a value come first here, so that weights broadcast over them.
        let flat =
            self.coefficients.with_shape(&[lens.iter().product(), of_value.iter().product()]);
        let shape = crate::broadcast_shapes(coordinates.iter().filter_map(|x| x.shape().ok()))?;
        let read = |position: &Tensor| match of_value {
            [] => flat.reshape(&[-1]).at(position),
            _ => flat.t().at((.., position.broadcast_to(&shape))),
        };
        let mut value = blend(&read, &Tensor::from(0), &stencils, lens);
        if self.method == Interpolation::Linear {
            let cornered: Result<Vec<_>> = stencils.into_iter().map(Stencil::with_corner).collect();
            value = with_slopes_of(&value, &blend(&read, &Tensor::from(0), &cornered?, lens));
        }
        let value = is_defined.select(value, f64::NAN);
        Ok(match of_value {
            [] => value,
            _ => value.then(|x| x.move_axis(0, -1)).with_shape(&[&shape[..], of_value].concat()),
        })
    }
}

/// The value along the first of `stencils`, from those along the rest. `row` numbers the points that
/// the axes before have chosen.
fn blend(
    read: &dyn Fn(&Tensor) -> Tensor,
    row: &Tensor,
    stencils: &[Stencil],
    lens: &[usize],
) -> Tensor {
    let [stencil, rest @ ..] = stencils else { return read(row) };
    let start = row * lens[0] as i64;
    stencil.value(|point| blend(read, &(&start + point), rest, &lens[1..]))
}
