//! Sums and products of matrices with half as many digits again, for the residuals of equations.
//!
//! A residual in ordinary precision is mostly rounding error once the solution is nearly right. A
//! correction that follows from it would then spoil the solution, and misjudge its error.

use std::ops::Add;

use super::product;
use crate::linalg::matrix::down;
use crate::tensor::{Tensor, Threshold};

/// Adding this multiple of a line's size rounds it so coarsely that products of lines are exact.
const SPLITTER: Threshold = Threshold((1u64 << 28) as f64, (1u64 << 14) as f64);

/// The matrix `high + low`.
#[derive(Clone)]
pub(super) struct Precise {
    high: Tensor,
    low: Option<Tensor>,
}

impl From<&Tensor> for Precise {
    fn from(exact: &Tensor) -> Precise {
        Precise { high: exact.clone(), low: None }
    }
}

impl Precise {
    pub fn rounded(&self) -> Tensor {
        self.low.iter().fold(self.high.clone(), Add::add)
    }

    pub fn t(&self) -> Precise {
        Precise { high: self.high.t(), low: self.low.as_ref().map(Tensor::t) }
    }

    /// The leading digits of each row, and the rest.
    fn split(&self) -> [Tensor; 2] {
        let shift = down(&(self.high.abs().sum_along(1) * SPLITTER));
        let leading = (&self.high + &shift) - shift;
        let rest = self.low.iter().fold(&self.high - &leading, Add::add);
        [leading, rest]
    }

    /// The product, split as by Ozaki, Ogita, Oishi and Rump.
    pub fn times(&self, other: impl Into<Precise>) -> Precise {
        let other: Precise = other.into();
        let ([a, a_rest], [b, b_rest]) = (self.split(), other.t().split().map(|part| part.t()));
        let low = product(&a, &b_rest) + product(&a_rest, &other.rounded());
        Precise { high: product(&a, &b), low: Some(low) }
    }
}

impl<T: Into<Precise>> Add<T> for Precise {
    type Output = Precise;

    fn add(self, other: T) -> Precise {
        let other: Precise = other.into();
        let high = &self.high + &other.high;
        let taken = &high - &self.high;
        let error = (self.high - (&high - &taken)) + (other.high - taken);
        Precise { high, low: Some(self.low.into_iter().chain(other.low).fold(error, Add::add)) }
    }
}
