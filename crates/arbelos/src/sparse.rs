//! Sparse derivatives. Their patterns hold for every input.

use arbelos_array::{Dtype, Sparse, TracedArray, sparse_hessian, sparse_jacobian};
use arbelos_ir::{Buffer, Element, Result};

use crate::tensor::{sealed, wrap};
use crate::{Array, Tensor, Tensors};

/// A traced matrix, by the entries that may be other than zero. They are in row-major order.
#[derive(Clone, Debug)]
pub struct SparseTensor([Tensor; 3]);

/// What a [`SparseTensor`] is as a result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SparseArray {
    /// The row of each entry.
    pub rows: Array,
    /// The column of each entry.
    pub columns: Array,
    /// The entries.
    pub values: Array,
}

impl SparseTensor {
    fn of(matrix: Result<Sparse>) -> SparseTensor {
        wrap(matrix.and_then(|Sparse { pattern, values }| {
            let indices = |words: Vec<u64>| {
                TracedArray::constant(
                    &[words.len()],
                    Dtype::I64,
                    Buffer::from_words(Element::I64, words.len(), words),
                )
            };
            let (rows, columns) =
                pattern.entries().map(|(row, column)| (u64::from(row), u64::from(column))).unzip();
            Ok([indices(rows)?, indices(columns)?, values])
        }))
    }

    /// The row of each entry.
    pub fn rows(&self) -> &Tensor {
        &self.0[0]
    }

    /// The column of each entry.
    pub fn columns(&self) -> &Tensor {
        &self.0[1]
    }

    /// The entries.
    pub fn values(&self) -> &Tensor {
        &self.0[2]
    }
}

impl sealed::Sealed for SparseTensor {}

impl Tensors for SparseTensor {
    type Arrays = SparseArray;

    fn members(&self) -> &[Tensor] {
        &self.0
    }

    fn tensors(member: impl FnMut(usize) -> Tensor) -> Self {
        SparseTensor(std::array::from_fn(member))
    }

    fn arrays(member: impl FnMut(usize) -> Array) -> SparseArray {
        let [rows, columns, values] = std::array::from_fn(member);
        SparseArray { rows, columns, values }
    }
}

/// The Jacobian, with a row for each element of the result and a column for each of the argument.
pub fn sparse_jac(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> SparseTensor {
    move |x| SparseTensor::of(x.array().and_then(|x| sparse_jacobian(x, |x| f(&Tensor(Ok(x))).0)))
}

/// The Hessian of a function that returns one number, with both its triangles.
pub fn sparse_hess(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> SparseTensor {
    move |x| {
        SparseTensor::of(
            x.array().and_then(|x| sparse_hessian(x, |x| f(&Tensor(Ok(x))).0)?.mirrored()),
        )
    }
}
