//! Reductions and running reductions along axes.

use arbelos_ir::{Result, Scope, StepKind, Val, Write, fail};

use crate::layout::{self, Layout, Shape, size};
use crate::product::{Zeros, contract};
use crate::recorder::record;
use crate::storage::{Ids, check_len};
use crate::{Dtype, MAX_UNROLLED, TracedArray, Ufunc, concatenate};

/// A long reduction with few results is cut into runs of this many elements...
const RUN: usize = 128;
/// ...interleaved this many ways, so that it has instances for lanes and threads.
const WAYS: usize = 8;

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
            Dtype::I64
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
            (len, _) => array.with_shape(&[kept, &[len]].concat())?.reduce_last(ufunc)?,
        };
        let len = |axis: usize| if axes.contains(&axis) { 1 } else { self.shape()[axis] };
        if keepdims {
            result.with_shape(&(0..self.ndim()).map(len).collect::<Shape>())
        } else {
            Ok(result)
        }
    }

    fn reduce_last(&self, ufunc: Ufunc) -> Result<TracedArray> {
        let (last, len) = (self.ndim() - 1, self.shape()[self.ndim() - 1]);
        let (kept, blocks) = (&self.shape()[..last], len / (RUN * WAYS));
        if blocks == 0 || size(kept) >= 8 * WAYS || !ufunc.is_reorderable() {
            return self.fold(ufunc, false);
        }
        let whole = blocks * RUN * WAYS;
        let runs = self
            .narrow(last, 0, whole)
            .with_shape(&[kept, &[blocks, RUN, WAYS]].concat())?
            .move_axis(-2, -1)?;
        let partial = runs.fold(ufunc, false)?.with_shape(&[kept, &[blocks * WAYS]].concat())?;
        concatenate(&[partial, self.narrow(last, whole, len - whole)], -1)?.reduce_last(ufunc)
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
