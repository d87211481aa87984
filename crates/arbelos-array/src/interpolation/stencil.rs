//! One axis of a look-up: the points around a coordinate, and how their values combine.

use std::ops::Add;

use arbelos_ir::{Op, Result};

use super::bspline::{CUBIC, cubic_knots, weights};
use super::{Interpolation, corner};
use crate::tensor::{NewAxis, Tensor, tensors, unwrap};

pub(super) struct Stencil {
    points: Vec<Tensor>,
    weights: Vec<Tensor>,
    kind: Kind,
}

enum Kind {
    /// The value at the one point.
    Single,
    /// A weighted sum.
    Sum,
    /// A weighted sum of two points, at `x` on a grid.
    Line { grid: Tensor, x: Tensor },
    /// The weights are those of the two middle values and of their slopes. These are the widths of
    /// the three intervals, and whether the middle one is the first or the last.
    Monotone { widths: Box<[Tensor; 3]>, is_end: [Tensor; 2] },
}

impl Stencil {
    /// If it `is_straight` beyond the `grid`, it follows its tangent there.
    pub fn new(
        method: Interpolation,
        grid: &[f64],
        x: &Tensor,
        is_straight: bool,
    ) -> Result<Stencil> {
        let (n, all) = (grid.len(), Tensor::from(grid.to_vec()));
        let single =
            |point| Stencil { points: vec![point], weights: Vec::new(), kind: Kind::Single };
        let continued = |weights: &dyn Fn(&Tensor) -> Vec<Tensor>| match is_straight {
            true => along_tangent(weights, x, [grid[0], grid[n - 1]]),
            false => Ok(weights(x)),
        };
        let interval = || all.at(1..n - 1).search_sorted(x, true);
        Ok(match method {
            Interpolation::Hold => single(all.at(1..).search_sorted(x, true)),
            Interpolation::Nearest => {
                let middles: Vec<f64> =
                    grid.windows(2).map(|pair| pair[0].midpoint(pair[1])).collect();
                single(Tensor::from(middles).search_sorted(x, false))
            }
            Interpolation::Cubic => {
                let knots = Tensor::from(cubic_knots(grid));
                let first = knots.at(CUBIC + 1..n).search_sorted(x, true);
                let near: Vec<Tensor> = (1..=2 * CUBIC).map(|k| knots.at(k..).at(&first)).collect();
                let points = (0..=CUBIC as i64).map(|k| &first + k).collect();
                Stencil { points, weights: continued(&|x| weights(&near, x))?, kind: Kind::Sum }
            }
            Interpolation::Pchip if n > 2 => {
                let k = interval();
                let points =
                    vec![(&k - 1).at_least(0), k.clone(), &k + 1, (&k + 2).at_most(n as i64 - 1)];
                // An interval beyond the grid is never used, and any width serves for it.
                let inner = grid.windows(2).map(|pair| pair[1] - pair[0]);
                let padded =
                    Tensor::from([1.0].into_iter().chain(inner).chain([1.0]).collect::<Vec<_>>());
                let (start, widths) =
                    (all.at(&k), [0, 1, 2].map(|shift| padded.at(shift..).at(&k)));
                let weights = continued(&|x| hermite(&(x - &start), &widths[1]))?;
                let is_end = [k.equal(0), k.equal(n as i64 - 2)];
                Stencil { points, weights, kind: Kind::Monotone { widths: widths.into(), is_end } }
            }
            Interpolation::Linear | Interpolation::Pchip => {
                let k = interval();
                let weights = weights(&[all.at(&k), all.at(1..).at(&k)], x);
                let kind = Kind::Line { grid: all.clone(), x: x.clone() };
                Stencil { points: vec![k.clone(), k + 1], weights, kind }
            }
        })
    }

    /// The same line, whose slope at a point of the grid is the mean of those on its two sides.
    pub fn with_corner(mut self) -> Result<Stencil> {
        let Kind::Line { grid, x } = &self.kind else { return Ok(self) };
        if grid.size()? == 2 || x.array()?.is_constant()? {
            return Ok(self);
        }
        let (k, before) = (&self.points[0], (&self.points[0] - 1).at_least(0));
        let [left, middle, right] = [&before, k, &self.points[1]].map(|point| grid.at(point));
        let (offset, is_inner) = (corner(Op::Smaller, &(x - &middle)), k.greater(0));
        let reciprocal = |width: Tensor| is_inner.select(1.0 / width, 0.0);
        let [leftwards, rightwards] =
            [&middle - left, right - middle].map(|x| &offset * reciprocal(x));
        self.weights[0] += &leftwards + &rightwards;
        self.weights[1] -= rightwards;
        self.weights.push(-leftwards);
        self.points.push(before);
        Ok(self)
    }

    /// The value between the points, from that at each of them.
    pub fn value(&self, at: impl Fn(&Tensor) -> Tensor) -> Tensor {
        let mut values: Vec<Tensor> = self.points.iter().map(at).collect();
        match &self.kind {
            Kind::Single => return values.remove(0),
            Kind::Monotone { widths, is_end } => {
                let secants = [0, 1, 2].map(|k| (&values[k + 1] - &values[k]) / &widths[k]);
                let slope = |end: usize| {
                    let [outer, opposite] =
                        [2 * end, 2 - 2 * end].map(|k| [&secants[k], &widths[k]]);
                    let own = [&secants[1], &widths[1]];
                    is_end[end].select(slope_at_end(own, opposite), slope_between(own, outer))
                };
                values = vec![values[1].clone(), values[2].clone(), slope(0), slope(1)];
            }
            Kind::Sum | Kind::Line { .. } => {}
        }
        let terms = self.weights.iter().zip(values).map(|(weight, value)| weight * value);
        terms.reduce(Add::add).expect("there are weights")
    }
}

/// The weights at `x`, which beyond `edges` go on along their tangents.
fn along_tangent(
    weights: &dyn Fn(&Tensor) -> Vec<Tensor>,
    x: &Tensor,
    [low, high]: [f64; 2],
) -> Result<Vec<Tensor>> {
    let edge = x.at_least(low).at_most(high);
    let [at, excess] = [edge.clone(), x - &edge].map(|each| unwrap(&[each]));
    let changes = crate::jvp(&at?, &excess?, |x| unwrap(&weights(&(&x[0]).into())))?;
    Ok(weights(&edge)
        .into_iter()
        .zip(tensors(&changes))
        .map(|(own, change)| own + change)
        .collect())
}

/// The weights of the values at the ends of an interval, and of the slopes there.
fn hermite(offset: &Tensor, width: &Tensor) -> Vec<Tensor> {
    let t = offset / width;
    let (rest, step) = (1.0 - &t, t.square() * (3.0 - 2.0 * &t));
    vec![1.0 - &step, step, offset * rest.square(), -offset * t * rest]
}

/// The slopes of [`Interpolation::Pchip`] at the points, from the secants and the widths of the
/// intervals down their first axes.
pub fn monotone_slopes(secants: &Tensor, widths: &Tensor) -> Tensor {
    if secants.shape().is_ok_and(|shape| shape.first() == Some(&1)) {
        return Tensor::concatenate(&[secants.clone(), secants.clone()], 0);
    }
    let [before, after] =
        [[secants, widths].map(|x| x.at(..-1)), [secants, widths].map(|x| x.at(1..))];
    let end = |own: i32, next: i32| {
        let [own, next] = [own, next].map(|k| [secants, widths].map(|x| x.at((k, NewAxis))));
        slope_at_end(own.each_ref(), next.each_ref())
    };
    let inner = slope_between(before.each_ref(), after.each_ref());
    Tensor::concatenate(&[end(0, 1), inner, end(-1, -2)], 0)
}

/// A weighted harmonic mean of the secants of two intervals, which is zero at an extremum. Each
/// interval has its secant and its width.
fn slope_between([a, a_width]: [&Tensor; 2], [b, b_width]: [&Tensor; 2]) -> Tensor {
    let (of_a, of_b) = (a_width + 2.0 * b_width, b_width + 2.0 * a_width);
    let is_monotone = (a.sign() * b.sign()).greater(0.0);
    is_monotone.select((&of_a + &of_b) / (of_a / a + of_b / b), 0.0)
}

/// The slope of the parabola over the outermost two intervals, kept from overshooting.
fn slope_at_end([own, width]: [&Tensor; 2], [next, next_width]: [&Tensor; 2]) -> Tensor {
    let slope = own + (own - next) * (width / (width + next_width));
    let is_steep = own.sign().not_equal(next.sign()) & slope.abs().greater(3.0 * own.abs());
    slope.sign().not_equal(own.sign()).select(0.0, is_steep.select(3.0 * own, &slope))
}
