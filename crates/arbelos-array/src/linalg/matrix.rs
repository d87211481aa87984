//! The algebra of single `float64` matrices, in which derivative rules are written.

use arbelos_ir::{Element, Result, Val};

use crate::elementwise::elementwise;
use crate::{Dtype, TracedArray, Ufunc, matmul, sum_of_products};

/// A formula of the elements of arrays that broadcast together.
pub(super) fn formula(
    inputs: &[&TracedArray],
    formula: impl for<'b> Fn(&[Val<'b>]) -> Val<'b>,
) -> Result<TracedArray> {
    elementwise(inputs, Dtype::F64, formula)
}

/// As [`formula`], for a matrix of the given shape, with each entry's row and column.
pub(super) fn entries(
    shape: &[usize],
    inputs: &[&TracedArray],
    entry: impl for<'b> Fn(Val<'b>, Val<'b>, &[Val<'b>]) -> Val<'b>,
) -> Result<TracedArray> {
    let (rows, columns) =
        (column(&TracedArray::arange(shape[0])?)?, TracedArray::arange(shape[1])?);
    formula(&[&[&rows, &columns], inputs].concat(), |x| entry(x[0], x[1], &x[2..]))
}

/// A vector that varies down the rows of what it is broadcast with.
pub(super) fn column(vector: &TracedArray) -> Result<TracedArray> {
    vector.expand(1)
}

pub(super) fn zeros(shape: &[usize]) -> Result<TracedArray> {
    TracedArray::full(shape, Dtype::F64, 0.0)
}

pub(super) fn eye(rows: usize, columns: usize) -> Result<TracedArray> {
    entries(&[rows, columns], &[], |i, j, _| i.eq(j).cast(Dtype::F64.element()))
}

pub(super) fn plus(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    Ufunc::Add.apply(&[a, b])
}

pub(super) fn minus(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    Ufunc::Subtract.apply(&[a, b])
}

/// The elementwise product.
pub(super) fn times(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    Ufunc::Multiply.apply(&[a, b])
}

/// `left @ middle @ right.T`.
pub(super) fn compose(
    left: &TracedArray,
    middle: &TracedArray,
    right: &TracedArray,
) -> Result<TracedArray> {
    matmul(&matmul(left, middle)?, &right.transpose())
}

/// The inner product of each column of `a` with the same column of `b`.
pub(super) fn column_products(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    sum_of_products(&[a.transpose(), b.transpose()], 1)
}

/// The symmetric matrix that has the lower triangle of `a`.
pub(super) fn mirrored(a: &TracedArray) -> Result<TracedArray> {
    entries(a.shape(), &[a, &a.transpose()], |i, j, x| i.ge(j).select(x[0], x[1]))
}

/// Whether any of a cotangent's entries along `axis` is present, and not the `-0.0` of a branch that
/// is not taken. The axis stays, with length one.
pub(crate) fn present(cotangent: &TracedArray, axis: isize) -> Result<TracedArray> {
    let is_present = elementwise(&[cotangent], Dtype::Bool, |x| {
        x[0].cast(Element::F64).bits().ne((-0f64).to_bits() as i64)
    })?;
    is_present.reduce(Ufunc::LogicalOr, &[axis], true)
}

/// `values` as a cotangent that is absent wherever it is not `present`.
pub(crate) fn only_where(present: &TracedArray, values: &TracedArray) -> Result<TracedArray> {
    elementwise(&[present, values], values.dtype, |x| x[0].select(x[1] + 0.0, -0.0))
}

/// The tangent of a basis of `width` columns, of which only the first are determined by the matrix
/// that has the tangent `da`. The rest get NaN, which reaches a gradient only if they are used.
pub(super) fn with_undefined_columns(
    defined: TracedArray,
    width: usize,
    da: &TracedArray,
) -> Result<TracedArray> {
    let (rows, extra) = (defined.shape()[0], width - defined.shape()[1]);
    if extra == 0 {
        return Ok(defined);
    }
    let undefined = formula(&[&da.reduce(Ufunc::Add, &[0, 1], false)?], |x| x[0] * f64::NAN)?;
    crate::concatenate(&[defined, undefined.broadcast_to(&[rows, extra])?], 1)
}
