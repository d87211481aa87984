//! Looking values up in tables: searching, straight lines between points, and splines on grids.

mod bspline;
mod stencil;
mod table;

use arbelos_ir::{Op, fail};
pub use stencil::monotone_slopes;
pub use table::{Extrapolation, Interpolant, Interpolation};

use crate::tensor::Tensor;
use crate::{Dtype, TracedArray};

/// In a table up to this long, comparing with every entry beats bisection.
const MAX_SCANNED: usize = 8;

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
    /// `values`. Beyond its ends it is level. At a point, its slope is the mean of the two sides'.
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
            let [below, above] = [0, -1].map(|end| fp.at(end));
            let ends = [beyond[0].as_ref().unwrap_or(&below), beyond[1].as_ref().unwrap_or(&above)];
            let within = |inside| {
                x.less(xp.at(0)).select(ends[0], x.greater(xp.at(-1)).select(ends[1], inside))
            };
            let n = xp.size()?;
            if n == 1 {
                return Ok(within(fp.at(0)));
            }
            let k = &xp.at(1..n - 1).search_sorted(x, true);
            let [x0, x1, f0, f1] = &[xp.at(k), xp.at(1..).at(k), fp.at(k), fp.at(1..).at(k)];
            let slope = &((f1 - f0) / (x1 - x0));
            let value = within(broken_line(x, [x0, x1], [f0, f1], slope));
            if all[0].is_constant()? && all[1].is_constant()? {
                return Ok(value);
            }
            // An end that jumps to another value is no corner, and keeps the slope inside.
            let before = &(k - 1).at_least(0);
            let first = ends[0].equal(&below).select(0.0, slope);
            let left = k.equal(0).select(first, (f0 - fp.at(before)) / (x0 - xp.at(before)));
            let last = ends[1].equal(&above).select(-slope, 0.0);
            let finite = |change: Tensor| change.is_finite().select(change, 0.0);
            let corners = finite(left - slope) * corner(Op::Smaller, &(x - x0))
                + finite(last) * corner(Op::Larger, &(x - x1));
            Ok(with_slopes_of(&value, &(&value + corners)))
        });
        found.into()
    }
}

/// It meets each point exactly, also beside one whose value is infinite.
fn broken_line(
    x: &Tensor,
    [x0, x1]: [&Tensor; 2],
    [f0, f1]: [&Tensor; 2],
    slope: &Tensor,
) -> Tensor {
    let is_end = x.equal(x1);
    let (anchor, value) = (is_end.select(x1, x0), is_end.select(f1, f0));
    let is_flat = !slope.is_finite() & (x.equal(&anchor) | f0.equal(f1));
    let line = is_flat.select(&value, &value + slope * (x - anchor));
    (f0.abs().equal(f64::INFINITY) & f1.is_finite() & x.less(x1)).select(f0, line)
}

/// Zero, as the smaller or the larger of zero and `offset`. So it has half of the slope of `offset`
/// where that is zero, and the limits that any corner has.
fn corner(extreme: Op, offset: &Tensor) -> Tensor {
    Tensor::formula(&[offset], |x| {
        let zero = x[0].like(0.0).id;
        x[0].with(x[0].builder.op(extreme, &[zero, x[0].id, zero]))
    })
}

/// `value`, with the derivatives of `other`, which only a derivative computes.
fn with_slopes_of(value: &Tensor, other: &Tensor) -> Tensor {
    Tensor::formula(&[value, other], |x| x[0].detach().apply2(Op::Held, x[1]))
}
