//! Linear algebra as methods of tensors.

use crate::TracedArray;
use crate::tensor::{Tensor, all_axes, wrap};

impl Tensor {
    /// The inverse of each matrix.
    #[track_caller]
    pub fn inv(&self) -> Tensor {
        self.then(super::inv)
    }

    /// The determinant of each matrix.
    #[track_caller]
    pub fn det(&self) -> Tensor {
        self.then(super::det)
    }

    /// The sign of each matrix's determinant, and the logarithm of its magnitude.
    #[track_caller]
    pub fn slogdet(&self) -> [Tensor; 2] {
        wrap(Tensor::derive([self], |[a]| super::slogdet(a).map(<[TracedArray; 2]>::from)))
    }

    /// The lower Cholesky factor of each matrix.
    #[track_caller]
    pub fn cholesky(&self) -> Tensor {
        self.then(super::cholesky)
    }

    /// The same factor, and whether the matrix is positive definite. If not, the factor is NaN.
    #[track_caller]
    pub fn try_cholesky(&self) -> [Tensor; 2] {
        wrap(Tensor::derive([self], |[a]| super::try_cholesky(a).map(<[TracedArray; 2]>::from)))
    }

    /// The pseudo-inverse of each matrix. Singular values up to `rcond` times the largest count as zero.
    #[track_caller]
    pub fn pinv(&self, rcond: f64) -> Tensor {
        self.then(|a| super::pinv(a, rcond))
    }

    /// The shortest `x` that minimises the norm of `self.matmul(x) - b`. `rcond` is as for
    /// [`pinv`](Self::pinv), but stands for the unit roundoff unless it is between 0 and 1.
    #[track_caller]
    pub fn lstsq(&self, b: impl Into<Tensor>, rcond: f64) -> Tensor {
        Tensor::from(Tensor::derive([self, &b.into()], |[a, b]| Ok(super::lstsq(a, b, rcond)?.0)))
    }

    /// The Euclidean norm of all elements. Its derivative at zero is zero.
    #[track_caller]
    pub fn norm(&self) -> Tensor {
        self.then(|x| super::norm(x, &all_axes(x), false))
    }

    /// The product of matrices, or of stacks of them, or with vectors.
    #[track_caller]
    pub fn matmul(&self, other: impl Into<Tensor>) -> Tensor {
        Tensor::from(Tensor::derive([self, &other.into()], |[a, b]| crate::strict_matmul(a, b)))
    }

    /// As [`matmul`](Self::matmul), but a constant zero is no term, even beside an infinity or a NaN.
    #[doc(hidden)]
    pub fn times(&self, other: impl Into<Tensor>) -> Tensor {
        Tensor::from(Tensor::derive([self, &other.into()], |[a, b]| crate::matmul(a, b)))
    }

    /// The `x` for which `self.matmul(x)` is `b`. A singular matrix is an error of the call.
    #[track_caller]
    pub fn solve(&self, b: impl Into<Tensor>) -> Tensor {
        Tensor::from(Tensor::derive([self, &b.into()], |[a, b]| super::solve(a, b)))
    }

    /// The reduced factors `q` and `r`.
    #[track_caller]
    pub fn qr(&self) -> [Tensor; 2] {
        wrap(Tensor::derive([self], |[a]| super::qr(a, false).map(<[TracedArray; 2]>::from)))
    }

    /// The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns.
    #[track_caller]
    pub fn eigh(&self) -> [Tensor; 2] {
        wrap(Tensor::derive([self], |[a]| super::eigh(a).map(<[TracedArray; 2]>::from)))
    }

    /// The reduced factors `u`, `s` and `vh`.
    #[track_caller]
    pub fn svd(&self) -> [Tensor; 3] {
        wrap(Tensor::derive([self], |[a]| super::svd(a, false).map(<[TracedArray; 3]>::from)))
    }
}
