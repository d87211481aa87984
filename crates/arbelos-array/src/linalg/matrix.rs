//! What the derivative rules of single `float64` matrices need beyond a tensor's own methods.

use arbelos_ir::Val;

use super::multiply::sum_of_products;
use crate::tensor::{Tensor, unwrap};

/// One formula for each entry. The derivative of a large matrix's is shorter than that of the same
/// operators in turn.
pub(super) fn entrywise<const N: usize>(
    inputs: [&Tensor; N],
    entry: impl for<'b> Fn([Val<'b>; N]) -> Val<'b>,
) -> Tensor {
    Tensor::formula(&inputs, |x| entry(std::array::from_fn(|k| x[k])))
}

/// A vector that varies down the rows of what it is broadcast with.
pub(super) fn down(vector: &Tensor) -> Tensor {
    vector.then(|vector| vector.expand(1))
}

/// The row and the column of each entry of `a`, as tensors that broadcast to its shape.
pub(super) fn positions(a: &Tensor) -> [Tensor; 2] {
    let along = |axis: usize| Tensor::from(a.shape().map(|shape| Tensor::arange(shape[axis])));
    [down(&along(0)), along(1)]
}

pub(super) fn eye(rows: usize, columns: usize) -> Tensor {
    down(&Tensor::arange(rows)).equal(Tensor::arange(columns)).select(1.0, 0.0)
}

/// The sum of the products of `a` and `b` over their last `summed` axes.
pub(super) fn inner(a: Tensor, b: Tensor, summed: usize) -> Tensor {
    unwrap(&[a, b]).and_then(|factors| sum_of_products(&factors, summed)).into()
}

/// The symmetric matrix that has the lower triangle of `a`.
pub(super) fn mirrored(a: &Tensor) -> Tensor {
    let [i, j] = positions(a);
    i.greater_equal(j).select(a, a.t())
}

/// The tangent of a basis with `extra` columns that the matrix with the tangent `da` does not
/// determine. They get NaN, which reaches a gradient only if they are used.
pub(super) fn with_undefined_columns(
    defined: Tensor,
    [rows, extra]: [usize; 2],
    da: &Tensor,
) -> Tensor {
    match extra {
        0 => defined,
        _ => Tensor::concatenate(&[defined, (da.sum() * f64::NAN).broadcast_to(&[rows, extra])], 1),
    }
}
