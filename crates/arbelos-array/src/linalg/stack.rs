//! From stacks of matrices of any type to single matrices of `float64`.

use arbelos_ir::{Result, fail};

use crate::layout::{broadcast_shapes, display_shape};
use crate::tensor::{Tensor, unwrap};
use crate::{Dtype, TracedArray, vmap};

/// The rows and columns of each matrix.
pub(super) fn dimensions(a: &TracedArray) -> Result<[usize; 2]> {
    let Some(&dimensions) = a.shape().last_chunk() else {
        fail!(
            LinAlg,
            "{}-dimensional array given. Array must be at least two-dimensional",
            a.ndim()
        );
    };
    Ok(dimensions)
}

/// The rows of each matrix, which must be square.
pub(super) fn order(a: &TracedArray) -> Result<usize> {
    let [rows, columns] = dimensions(a)?;
    if rows != columns {
        let shape = display_shape(a.shape());
        fail!(LinAlg, "Last 2 dimensions of the array must be square, but its shape is {shape}");
    }
    Ok(rows)
}

pub(super) fn result_type(arrays: &[&TracedArray]) -> Dtype {
    if arrays.iter().all(|array| array.dtype == Dtype::F32) { Dtype::F32 } else { Dtype::F64 }
}

/// Applies `single` to the matrices at each place in the stacks, which broadcast together. They get
/// there as `float64`, and its results are rounded to NumPy's type.
pub(super) fn each<const IN: usize, const OUT: usize>(
    stacks: [&TracedArray; IN],
    single: impl Fn([&Tensor; IN]) -> [Tensor; OUT],
) -> Result<[TracedArray; OUT]> {
    let dtype = result_type(&stacks);
    let results = over_leading_axes(&stacks.map(TracedArray::clone), &|matrices| {
        let wide: [Tensor; IN] = std::array::from_fn(|k| matrices[k].astype(Dtype::F64).into());
        let narrow = |a: &TracedArray| a.astype(if a.dtype.is_float() { dtype } else { a.dtype });
        unwrap(&single(wide.each_ref()))?.iter().map(narrow).collect()
    })?;
    Ok(std::array::from_fn(|k| results[k].clone()))
}

pub(super) type Triple = (TracedArray, TracedArray, TracedArray);
type Single<'f> = &'f dyn Fn(&[TracedArray]) -> Result<Vec<TracedArray>>;

/// One `vmap` for each leading axis. A matrix that is repeated along an axis is closed over, so that
/// its factorisation can leave the loop.
pub(super) fn over_leading_axes(
    stacks: &[TracedArray],
    single: Single,
) -> Result<Vec<TracedArray>> {
    let leading = broadcast_shapes(stacks.iter().map(|stack| &stack.shape()[..stack.ndim() - 2]))?;
    let Some(&len) = leading.first() else { return single(stacks) };
    let has_axis = |stack: &TracedArray| stack.ndim() == leading.len() + 2;
    let varies = |stack: &TracedArray| has_axis(stack) && stack.shape()[0] == len;
    let varying: Vec<TracedArray> = stacks.iter().filter(|stack| varies(stack)).cloned().collect();
    vmap(&varying, |rows| {
        let mut rows = rows.into_iter();
        let inner = stacks.iter().filter_map(|stack| match (varies(stack), has_axis(stack)) {
            (true, _) => rows.next(),
            (false, true) => Some(stack.row(0)),
            (false, false) => Some(stack.clone()),
        });
        over_leading_axes(&inner.collect::<Vec<_>>(), single)
    })
}
