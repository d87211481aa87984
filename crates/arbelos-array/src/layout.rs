//! Shapes and strides.

use arbelos_ir::{Builder, Result, Val, fail};
use smallvec::{SmallVec, smallvec};

/// The length of each axis.
pub type Shape = SmallVec<[usize; 3]>;

/// The number of elements, or `usize::MAX` if that would overflow.
pub(crate) fn size(shape: &[usize]) -> usize {
    shape.iter().fold(1, |size, &len| size.saturating_mul(len))
}

/// A shape as Python writes it.
pub fn display_shape(shape: &[usize]) -> String {
    let lens: Vec<String> = shape.iter().map(usize::to_string).collect();
    format!("({}{})", lens.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// The shape that all of these broadcast to.
pub fn broadcast_shapes<'s>(shapes: impl Iterator<Item = &'s [usize]> + Clone) -> Result<Shape> {
    let mut common: Shape = smallvec![1; shapes.clone().map(<[usize]>::len).max().unwrap_or(0)];
    for shape in shapes.clone() {
        let axes = common.iter_mut().rev().zip(shape.iter().rev());
        for (total, &len) in axes.filter(|(_, len)| **len != 1) {
            if *total != 1 && *total != len {
                let shapes = shapes.map(display_shape).collect::<Vec<_>>().join(" ");
                fail!(Value, "operands could not be broadcast together with shapes {shapes}");
            }
            *total = len;
        }
    }
    Ok(common)
}

/// An axis that may count from the end, as a position.
pub(crate) fn axis(axis: isize, ndim: usize) -> Result<usize> {
    if !(-(ndim as isize)..ndim as isize).contains(&axis) {
        fail!(Axis, "axis {axis} is out of bounds for array of dimension {ndim}");
    }
    Ok(axis.rem_euclid(ndim as isize) as usize)
}

/// Several different axes, as positions.
pub(crate) fn axes(axes: &[isize], ndim: usize) -> Result<Shape> {
    let positions: Shape = axes.iter().map(|&each| axis(each, ndim)).collect::<Result<_>>()?;
    if (0..positions.len()).any(|k| positions[..k].contains(&positions[k])) {
        fail!(Value, "repeated axis in {axes:?}");
    }
    Ok(positions)
}

/// Where an array's elements are in its storage.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    pub shape: Shape,
    pub strides: SmallVec<[i64; 3]>,
    pub offset: i64,
}

impl Layout {
    pub fn contiguous(shape: &[usize]) -> Layout {
        let strides = (0..shape.len()).map(|axis| size(&shape[axis + 1..]) as i64).collect();
        Layout { shape: shape.into(), strides, offset: 0 }
    }

    pub fn size(&self) -> usize {
        size(&self.shape)
    }

    /// Whether the elements are those of the whole storage, in order.
    pub fn is_whole(&self, storage_len: usize) -> bool {
        let in_order = |axis: usize| {
            self.shape[axis] == 1 || self.strides[axis] == size(&self.shape[axis + 1..]) as i64
        };
        self.size() == storage_len && self.offset == 0 && (0..self.shape.len()).all(in_order)
    }

    /// The layout of the axes from `axis` on, at the start of those before.
    pub fn tail(&self, axis: usize) -> Layout {
        let (shape, strides) = (self.shape[axis..].into(), self.strides[axis..].into());
        Layout { shape, strides, offset: self.offset }
    }

    /// Each element's position, in row-major order.
    pub fn positions(&self) -> impl Iterator<Item = usize> + '_ {
        let (mut index, mut position): (Shape, i64) = (smallvec![0; self.shape.len()], self.offset);
        (0..self.size()).map(move |_| {
            let current = position as usize;
            for axis in (0..index.len()).rev() {
                (index[axis], position) = (index[axis] + 1, position + self.strides[axis]);
                if index[axis] < self.shape[axis] {
                    break;
                }
                (index[axis], position) =
                    (0, position - self.strides[axis] * self.shape[axis] as i64);
            }
            current
        })
    }

    /// The position of the element at traced indices, one for each leading axis.
    pub fn position<'b>(&self, b: &'b Builder, indices: &[Val<'b>]) -> Val<'b> {
        let terms = indices.iter().zip(&self.strides).map(|(&index, &stride)| index * stride);
        terms.fold(b.index(0), |sum, term| sum + term) + self.offset
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Option<Layout> {
        let added = shape.len().checked_sub(self.shape.len())?;
        let stride = |axis: usize| match axis.checked_sub(added) {
            Some(own) if self.shape[own] == shape[axis] => Some(self.strides[own]),
            Some(own) if self.shape[own] != 1 => None,
            _ => Some(0),
        };
        let strides = (0..shape.len()).map(stride).collect::<Option<_>>()?;
        Some(Layout { shape: shape.into(), strides, offset: self.offset })
    }

    /// The same elements in another shape of the same size, if strides can describe that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Layout> {
        let mut new = Layout { offset: self.offset, ..Layout::contiguous(shape) };
        if self.size() == 0 {
            return Some(new);
        }
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|(len, _)| **len != 1);
        // A run of evenly spaced elements that the new axes, last first, divide among themselves.
        let (mut left, mut stride) = (1, 1);
        for axis in (0..shape.len()).rev() {
            while left % shape[axis] != 0 {
                let (&len, &next) = old.next()?;
                if left == 1 {
                    stride = next;
                } else if next != stride * left as i64 {
                    return None;
                }
                left *= len;
            }
            new.strides[axis] = stride;
            (left, stride) = (left / shape[axis], stride * shape[axis] as i64);
        }
        Some(new)
    }
}
