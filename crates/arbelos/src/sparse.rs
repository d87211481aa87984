//! Sparse derivatives. Their patterns hold for every input.

use arbelos_array::tensor::wrap;
use arbelos_array::{Sparse, sparse_hessian, sparse_jacobian};
use arbelos_ir::Result;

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
        wrap(matrix.map(|Sparse { pattern, values }| {
            let (rows, columns): (Vec<i64>, Vec<i64>) =
                pattern.entries().map(|(row, column)| (i64::from(row), i64::from(column))).unzip();
            [Tensor::from(rows), columns.into(), values]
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

impl Tensors for SparseTensor {
    type Arrays = SparseArray;
    const LEN: usize = 3;

    fn members(&self) -> Vec<Tensor> {
        self.0.members()
    }

    fn tensors(next: &mut dyn FnMut() -> Tensor) -> Self {
        SparseTensor(Tensors::tensors(next))
    }

    fn arrays(next: &mut dyn FnMut() -> Array) -> SparseArray {
        let [rows, columns, values] = <[Tensor; 3]>::arrays(next);
        SparseArray { rows, columns, values }
    }
}

/// The Jacobian, with a row for each element of the result and a column for each of the argument.
pub fn sparse_jac(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> SparseTensor {
    move |x| {
        let matrix = |x| sparse_jacobian(x, None, |x| f(&x.into()).into_array());
        SparseTensor::of(x.array().and_then(matrix))
    }
}

/// The Hessian of a function that returns one number, with both its triangles.
pub fn sparse_hess(f: impl Fn(&Tensor) -> Tensor) -> impl Fn(&Tensor) -> SparseTensor {
    move |x| {
        let lower = |x| sparse_hessian(x, None, |x| f(&x.into()).into_array());
        SparseTensor::of(x.array().and_then(lower).map(|lower| lower.mirrored()))
    }
}
