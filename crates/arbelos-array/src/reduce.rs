//! Reductions and running reductions along axes.

use arbelos_ir::{Op, Result, Scope, StepKind, Val, Write, fail};

use crate::elementwise::elementwise;
use crate::layout::{self, Layout, Shape, size};
use crate::product::{Zeros, contract};
use crate::recorder::record;
use crate::storage::{Ids, check_len};
use crate::{Dtype, MAX_UNROLLED, TracedArray, Ufunc};

/// A long reduction of adjacent elements is cut into runs of up to this many...
const MAX_RUN: usize = 256;
/// ...interleaved this many ways, so that it has instances for lanes and threads.
const WAYS: usize = 8;
/// One iteration combines this many elements with each other, and then with the total. A reduction
/// of up to twice as many has no loop.
const GROUP: usize = 8;
/// A walk down the columns of an array with more elements than this leaves the cache.
const MAX_CACHED_LEN: usize = 1 << 15;

/// Combines values in pairs, each with its neighbour on the right, so that ties go as in a fold.
fn pairwise<'b>(values: &[Val<'b>], with: &impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
    let [only] = values else {
        let (left, right) = values.split_at(values.len() / 2);
        return with(pairwise(left, with), pairwise(right, with));
    };
    *only
}

impl Ufunc {
    /// The result of reducing nothing.
    fn identity(self) -> Option<f64> {
        use Ufunc::*;
        match self {
            Add | LogicalOr | LogicalXor | BitwiseOr | BitwiseXor | Hypot | Gcd => Some(0.0),
            Multiply | LogicalAnd => Some(1.0),
            BitwiseAnd => Some(-1.0),
            LogAddExp | LogAddExp2 => Some(f64::NEG_INFINITY),
            _ => None,
        }
    }

    fn is_reorderable(self) -> bool {
        self.identity().is_some()
            || matches!(self, Ufunc::Maximum | Ufunc::Minimum | Ufunc::Fmax | Ufunc::Fmin)
    }

    /// `array` in the type that this function's reductions use.
    fn reducible(self, array: &TracedArray) -> Result<TracedArray> {
        let array = array.clone().with_weak(false);
        if self.arity() != 2 {
            fail!(Value, "reduce and accumulate are only supported for binary functions");
        }
        let (inner, outer) = self.resolve(&[&array, &array])?;
        if inner != outer {
            fail!(Type, "{} cannot be used in a reduction", self.name());
        }
        array.astype(if matches!(self, Ufunc::Add | Ufunc::Multiply) && !outer.is_float() {
            if outer.range().is_some_and(|range| range.0 == 0) { Dtype::U64 } else { Dtype::I64 }
        } else {
            outer
        })
    }
}

impl TracedArray {
    /// Combines the elements along `axes` with a function of two operands.
    pub fn reduce(&self, ufunc: Ufunc, axes: &[isize], keepdims: bool) -> Result<TracedArray> {
        let mut axes = layout::axes(axes, self.ndim())?;
        axes.sort_unstable();
        if axes.len() > 1 && !ufunc.is_reorderable() {
            fail!(
                Value,
                "reduction operation '{}' is not reorderable, so at most one axis may be specified",
                ufunc.name()
            );
        }
        let order: Shape = (0..self.ndim())
            .filter(|axis| !axes.contains(axis))
            .chain(axes.iter().copied())
            .collect();
        let array = ufunc.reducible(self)?.with_axes(&order);
        let (kept, reduced) = array.shape().split_at(self.ndim() - axes.len());
        let result = match (size(reduced), ufunc.identity()) {
            _ if ufunc == Ufunc::Add => {
                contract(std::slice::from_ref(&array), axes.len(), Zeros::Structural)?
            }
            (0, Some(identity)) => TracedArray::full(kept, array.dtype, identity)?,
            (0, None) => fail!(
                Value,
                "zero-size array to reduction operation {} which has no identity",
                ufunc.name()
            ),
            (len, _) => {
                let rows = array.with_shape(&[kept, &[len]].concat())?;
                rows.with_ties_shared(ufunc, rows.reduce_last(ufunc)?)?
            }
        };
        let len = |axis: usize| if axes.contains(&axis) { 1 } else { self.shape()[axis] };
        if keepdims {
            result.with_shape(&(0..self.ndim()).map(len).collect::<Shape>())
        } else {
            Ok(result)
        }
    }

    /// The `result` of reducing the last axis. If it is an extreme, tied elements share its slope.
    fn with_ties_shared(&self, ufunc: Ufunc, result: TracedArray) -> Result<TracedArray> {
        let (last, dtype) = (self.ndim() - 1, self.dtype);
        let len = self.shape()[last];
        let is_extreme = ufunc.is_reorderable() && ufunc.identity().is_none();
        if !is_extreme || !dtype.is_float() || len == 1 || self.is_constant()? {
            return Ok(result);
        }
        if len == 2 {
            // The tie of a pair is a corner, which has its limits.
            let [first, second] =
                [0, 1].map(|k| self.narrow(last, k, 1).with_shape(result.shape()));
            let operands = [&result, &first?, &second?];
            return elementwise(&operands, dtype, |x| ufunc.sharing_ties(x[0], &x[1..]));
        }
        let extreme = result.with_shape(&[result.shape(), &[1]].concat())?;
        let total = |is_count: bool| {
            let terms = elementwise(&[self, &extreme], dtype, |x| {
                let is_tied = x[0].eq(x[1]) | (x[0].ne(x[0]) & x[1].ne(x[1]));
                is_tied.select(if is_count { x[0].like(1.0) } else { x[0] }, 0.0)
            })?;
            contract(&[terms], 1, Zeros::Structural)
        };
        // Only a derivative computes the mean of the tied elements.
        elementwise(&[&result, &total(false)?, &total(true)?], dtype, |x| {
            x[0].detach().apply2(Op::Held, x[1] / x[2])
        })
    }

    fn reduce_last(&self, ufunc: Ufunc) -> Result<TracedArray> {
        let (last, len) = (self.ndim() - 1, self.shape()[self.ndim() - 1]);
        let (kept, strides) = (&self.shape()[..last], &self.layout.strides);
        if self.size() <= MAX_UNROLLED || !ufunc.is_reorderable() {
            return self.fold(ufunc, false);
        }
        let is_across =
            |axis: usize| kept[axis] >= WAYS && strides[axis].abs() < strides[last].abs();
        let (partial, done) = if !(0..last).any(is_across) && len >= WAYS * WAYS {
            let blocks = len.div_ceil(MAX_RUN * WAYS);
            let run = len / (blocks * WAYS);
            let runs = self.narrow(last, 0, blocks * run * WAYS);
            let runs =
                runs.with_shape(&[kept, &[blocks, run, WAYS]].concat())?.move_axis(-2, -1)?;
            (
                runs.grouped(ufunc)?.with_shape(&[kept, &[blocks * WAYS]].concat())?,
                blocks * run * WAYS,
            )
        } else if self.size() > MAX_CACHED_LEN && len > 8 * GROUP {
            let run = if size(kept) >= WAYS * WAYS { 2 * GROUP } else { MAX_RUN.min(len / 2) };
            let runs = self.narrow(last, 0, len - len % run);
            let runs = runs.with_shape(&[kept, &[len / run, run]].concat())?.move_axis(-2, 0)?;
            (runs.grouped(ufunc)?.move_axis(0, -1)?, len - len % run)
        } else {
            return self.grouped(ufunc);
        };
        let total = partial.reduce_last(ufunc)?;
        if done == len {
            return Ok(total);
        }
        let rest = self.narrow(last, done, len - done).reduce_last(ufunc)?;
        elementwise(&[&total, &rest], self.dtype, |x| self.dtype.wrap(ufunc.formula(x)))
    }

    /// Reduces the last axis, which is not empty, a group of neighbours at a time.
    fn grouped(&self, ufunc: Ufunc) -> Result<TracedArray> {
        let (last, dtype) = (self.ndim() - 1, self.dtype);
        let (len, shape) = (self.shape()[last], &self.shape()[..last]);
        let (stride, iterations) =
            (self.layout.strides[last], len.saturating_sub(GROUP + 1) / GROUP);
        let first = len - iterations * GROUP;
        record(|cx| {
            let source = cx.source(self)?;
            let buffer = cx.tabulate(shape, dtype, |row, indices| {
                let from = source.layout.position(row, indices);
                let group = (0..first as i64).map(|k| source.at(row, from + k * stride));
                let start = pairwise(&group.collect::<Vec<_>>(), &|a, b| {
                    dtype.wrap(ufunc.formula(&[a, b]))
                });
                if iterations == 0 {
                    return start;
                }
                let (steps, inner) = (Scope::new(row), source.within(row));
                let step = steps.val(steps.bind(row.index(iterations).id));
                let total = steps.val(steps.bind(start.id));
                let from = from.within(&steps) + step * (GROUP as i64 * stride);
                let group =
                    (first..first + GROUP).map(|k| inner.at(&steps, from + k as i64 * stride));
                let with = |a, b| dtype.wrap(ufunc.formula(&[a, b]));
                let total = with(total, pairwise(&group.collect::<Vec<_>>(), &with)).id;
                row.val(steps.close(StepKind::For, &[total])[0])
            })?;
            Ok(cx.array_of_buffer(shape, dtype, buffer))
        })
    }

    /// The running reduction along an axis.
    pub fn accumulate(&self, ufunc: Ufunc, axis: isize) -> Result<TracedArray> {
        let array = ufunc.reducible(self)?.move_axis(axis, -1)?;
        if array.size() == 0 { array.copy()? } else { array.fold(ufunc, true)? }.move_axis(-1, axis)
    }

    /// Folds the last axis, which is not empty, from its start. A `running` fold keeps every step.
    fn fold(&self, ufunc: Ufunc, running: bool) -> Result<TracedArray> {
        let (last, dtype) = (self.ndim() - 1, self.dtype);
        let (len, shape) =
            (self.shape()[last], if running { self.shape() } else { &self.shape()[..last] });
        record(|cx| {
            if self.size() <= MAX_UNROLLED {
                let mut results = Ids::new();
                for row in cx.scalars(self)?.chunks_mut(len) {
                    (1..len).for_each(|k| {
                        row[k] = dtype.wrap(ufunc.formula(&[cx.val(row[k - 1]), cx.val(row[k])])).id
                    });
                    results.extend_from_slice(if running { row } else { &row[len - 1..] });
                }
                return Ok(cx.array_of_scalars(shape, dtype, results));
            }
            let source = cx.source(self)?;
            let blank = cx.zeros(dtype.element(), check_len(shape)?);
            let buffer =
                cx.map(&cx.extents(&self.shape()[..last]), blank, |row, indices, results| {
                    let (from, to) = (
                        source.layout.position(row, indices),
                        Layout::contiguous(shape).position(row, indices),
                    );
                    let first = source.at(row, from);
                    let steps = Scope::new(row);
                    let step = steps.val(steps.bind(row.index(len - 1).id)) + 1;
                    let total = steps.val(steps.bind(first.id));
                    // A loop that wrote straight into the map's output could not be reversed.
                    let own = || row.val(row.zeros(dtype.element(), len));
                    let kept = running.then(|| {
                        steps.val(steps.bind(own().write(Write::Put, row.index(0), first).id))
                    });
                    let inner = source.within(row);
                    let next =
                        inner.at(&steps, from.within(&steps) + step * source.layout.strides[last]);
                    let total: Val = dtype.wrap(ufunc.formula(&[total, next]));
                    let kept = kept.map(|kept| kept.write(Write::Put, step, total).id);
                    let carries: Ids = [total.id].into_iter().chain(kept).collect();
                    let outputs = steps.close(StepKind::For, &carries);
                    if running {
                        let (target, kept) = ([results.id, to.id], [outputs[1], row.int(0)]);
                        row.val(row.transfer(Write::Put, target, kept, row.index(len).id))
                    } else {
                        results.write(Write::Put, to, row.val(outputs[0]))
                    }
                });
            Ok(cx.array_of_buffer(shape, dtype, buffer))
        })
    }
}
