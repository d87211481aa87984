//! Joining arrays.

use arbelos_ir::{Result, fail};

use crate::layout::{self, Shape, display_shape};
use crate::{Dtype, TracedArray};

/// The arrays one after another along an existing axis.
pub fn concatenate(arrays: &[TracedArray], axis: isize) -> Result<TracedArray> {
    let Some(first) = arrays.first() else {
        fail!(Value, "need at least one array to concatenate")
    };
    if arrays.iter().any(|array| array.ndim() == 0) {
        fail!(Value, "zero-dimensional arrays cannot be concatenated");
    }
    let axis = layout::axis(axis, first.ndim())?;
    let mut shape = Shape::from(first.shape());
    shape[axis] = 0;
    for array in arrays {
        if array.ndim() != first.ndim()
            || (0..first.ndim()).any(|other| other != axis && array.shape()[other] != shape[other])
        {
            let (first, other) = (display_shape(first.shape()), display_shape(array.shape()));
            fail!(
                Value,
                "arrays of shapes {first} and {other} cannot be concatenated along axis {axis}"
            );
        }
        shape[axis] += array.shape()[axis];
    }
    let dtype = Dtype::common(arrays.iter().map(|array| (array.dtype, false)));
    let joined = TracedArray::full(&shape, dtype, 0.0)?;
    let mut start = 0;
    for array in arrays {
        joined.narrow(axis, start, array.shape()[axis]).assign(array)?;
        start += array.shape()[axis];
    }
    Ok(joined)
}

/// Arrays of one shape side by side along a new axis.
pub fn stack(arrays: &[TracedArray], axis: isize) -> Result<TracedArray> {
    if arrays.iter().any(|array| array.shape() != arrays[0].shape()) {
        fail!(Value, "all input arrays must have the same shape");
    }
    concatenate(&arrays.iter().map(|array| array.expand(axis)).collect::<Result<Vec<_>>>()?, axis)
}
