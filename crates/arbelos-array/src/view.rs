//! Views: other shapes and strides over the same storage.

use arbelos_ir::{Result, fail};

use crate::layout::{self, Layout, Shape, display_shape};
use crate::recorder::record;
use crate::storage::{Ids, check_len};
use crate::{Dtype, Index, TracedArray};

impl TracedArray {
    pub(crate) fn view(&self, layout: Layout) -> TracedArray {
        TracedArray {
            trace: self.trace.clone(),
            slot: self.slot,
            layout,
            shift: self.shift.clone(),
            dtype: self.dtype,
            weak: false,
            read_only: self.read_only,
            owner: self.owner.clone(),
        }
    }

    /// The same elements in another shape, where one length may be -1. It is a view if it can be.
    pub fn reshape(&self, lens: &[isize]) -> Result<TracedArray> {
        let known: Shape = lens.iter().filter(|&&len| len >= 0).map(|&len| len as usize).collect();
        if known.len() + 1 < lens.len() {
            fail!(Value, "can only specify one unknown dimension");
        }
        let missing = self.size().checked_div(layout::size(&known));
        let shape: Shape =
            lens.iter().map(|&len| usize::try_from(len).unwrap_or(missing.unwrap_or(0))).collect();
        if layout::size(&shape) != self.size() || (missing.is_none() && known.len() < lens.len()) {
            fail!(Value, "cannot reshape array of size {} into shape {lens:?}", self.size());
        }
        self.with_shape(&shape)
    }

    /// As [`reshape`](Self::reshape), for a shape that has the right size.
    pub(crate) fn with_shape(&self, shape: &[usize]) -> Result<TracedArray> {
        check_len(shape)?;
        match self.layout.reshaped(shape) {
            Some(layout) => Ok(self.view(layout)),
            None => Ok(self.copy()?.view(Layout::contiguous(shape))),
        }
    }

    /// A view with the axes in this order.
    pub fn permute(&self, axes: &[isize]) -> Result<TracedArray> {
        if axes.len() != self.ndim() {
            fail!(Value, "axes don't match array");
        }
        Ok(self.with_axes(&layout::axes(axes, self.ndim())?))
    }

    pub(crate) fn with_axes(&self, axes: &[usize]) -> TracedArray {
        let Layout { shape, strides, offset } = &self.layout;
        let strides = axes.iter().map(|&axis| strides[axis]).collect();
        self.view(Layout {
            shape: axes.iter().map(|&axis| shape[axis]).collect(),
            strides,
            offset: *offset,
        })
    }

    /// A view with the axes reversed.
    pub fn transpose(&self) -> TracedArray {
        self.with_axes(&(0..self.ndim()).rev().collect::<Shape>())
    }

    /// A view with one axis moved.
    pub fn move_axis(&self, from: isize, to: isize) -> Result<TracedArray> {
        let mut axes: Shape = (0..self.ndim()).collect();
        let moved = axes.remove(layout::axis(from, self.ndim())?);
        axes.insert(layout::axis(to, self.ndim())?, moved);
        Ok(self.with_axes(&axes))
    }

    /// A view with a new axis of length one.
    pub fn expand(&self, axis: isize) -> Result<TracedArray> {
        let mut indices = vec![Index::ALL; layout::axis(axis, self.ndim() + 1)?];
        indices.push(Index::NewAxis);
        self.get(&indices)
    }

    /// A read-only view that repeats the elements.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<TracedArray> {
        let Some(layout) = self.layout.broadcast_to(shape) else {
            fail!(
                Value,
                "could not broadcast input array from shape {} into shape {}",
                display_shape(self.shape()),
                display_shape(shape)
            );
        };
        Ok(TracedArray { read_only: true, ..self.view(layout) })
    }

    /// A read-only view with two axes replaced by a last one along their diagonal.
    pub fn diagonal(&self, offset: isize, first: isize, second: isize) -> Result<TracedArray> {
        let pair = layout::axes(&[first, second], self.ndim())?;
        let skipped = [offset.min(0).unsigned_abs(), offset.max(0).unsigned_abs()];
        let Layout { shape, strides, .. } = &self.layout;
        let len = (0..2).map(|k| shape[pair[k]].saturating_sub(skipped[k])).min().unwrap_or(0);
        let mut layout = self
            .with_axes(&(0..self.ndim()).filter(|axis| !pair.contains(axis)).collect::<Shape>())
            .layout;
        layout.shape.push(len);
        layout.strides.push(strides[pair[0]] + strides[pair[1]]);
        layout.offset +=
            (0..2).filter(|_| len > 0).map(|k| skipped[k] as i64 * strides[pair[k]]).sum::<i64>();
        Ok(TracedArray { read_only: true, ..self.view(layout) })
    }

    /// A read-only view of every run of `len` elements along an axis, with the run as a last axis.
    pub fn windows(&self, len: usize, axis: isize) -> Result<TracedArray> {
        let (axis, mut layout) = (layout::axis(axis, self.ndim())?, self.layout.clone());
        let Some(spare) = layout.shape[axis].checked_sub(len) else {
            fail!(Value, "window shape cannot be larger than input array shape");
        };
        layout.shape[axis] = spare + 1;
        layout.shape.push(len);
        layout.strides.push(layout.strides[axis]);
        Ok(TracedArray { read_only: true, ..self.view(layout) })
    }

    /// This view as its whole storage, the position there of its first element, and its strides.
    pub fn strided(&self) -> Result<(TracedArray, TracedArray, Vec<i64>)> {
        let first = record(|cx| {
            let first = cx.val(cx.shift(self)?.unwrap_or(cx.int(0))) + self.layout.offset;
            Ok(cx.array_of_scalars(&[], Dtype::I64, Ids::from_elem(first.id, 1)))
        })?;
        let base = TracedArray { read_only: self.read_only, ..self.base()? };
        Ok((base, first, self.layout.strides.to_vec()))
    }

    /// The reverse of [`strided`](Self::strided), for a whole storage.
    pub fn restrided(
        &self,
        shape: &[usize],
        first: &TracedArray,
        strides: &[i64],
    ) -> Result<TracedArray> {
        if let Some(offset) = first.known()?.and_then(|known| known.get(0)) {
            return self.placed(shape, (offset as i64, strides), None);
        }
        // A layout has no negative position.
        let back = |(&len, &stride): (&usize, &i64)| (1 - len.max(1) as i64) * stride.min(0);
        let offset: i64 = shape.iter().zip(strides).map(back).sum();
        let shift = crate::elementwise(&[first], Dtype::I64, |x| x[0] - offset)?;
        self.placed(shape, (offset, strides), Some(&shift))
    }

    /// A view of `len` positions along an axis, which the caller knows to be there.
    pub(crate) fn narrow(&self, axis: usize, start: usize, len: usize) -> TracedArray {
        let mut layout = self.layout.clone();
        layout.offset += start as i64 * layout.strides[axis];
        layout.shape[axis] = len;
        self.view(layout)
    }

    /// A view of one position along the first axis, which the caller knows to be there.
    pub(crate) fn row(&self, position: usize) -> TracedArray {
        self.view(self.narrow(0, position, 1).layout.tail(1))
    }
}
