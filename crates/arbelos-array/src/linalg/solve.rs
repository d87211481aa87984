//! Linear systems and inverses.

use arbelos_ir::{Result, fail};
use serde::{Deserialize, Serialize};

use super::matrix::eye;
use super::routine::{Form, Routine};
use super::stack::{each, order};
use crate::layout::display_shape;
use crate::rules::{only_where, present};
use crate::tensor::Tensor;
use crate::{MAX_UNROLLED, TracedArray, Ufunc, matmul, vmap};

/// The `x` for which `a @ x` is `b`, which is a vector only if it has one axis.
pub fn solve(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    let n = order(a)?;
    if b.ndim() == 0 || b.shape()[b.ndim().saturating_sub(2)] != n {
        let (a, b) = (display_shape(a.shape()), display_shape(b.shape()));
        fail!(Value, "solve: shapes {a} and {b} do not fit; b must be ({n},) or (..., {n}, k)");
    }
    if b.ndim() == 1 {
        let x = solve(a, &b.expand(1)?)?;
        return x.with_shape(&x.shape()[..x.ndim() - 1]);
    }
    let [x] = each([a, b], |[a, b]| [Tensor::derive([a, b], |[a, b]| solve_one(a, b)).into()])?;
    Ok(x)
}

/// As [`solve`] for one `float64` matrix and one vector, but a singular one gives infinities or NaNs.
pub fn solve_unchecked(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    let [factors, pivots, _] = Routine::Lu.apply(&[a])?;
    System::PLAIN.solve(&[a.clone(), factors, pivots], &b.expand(1)?)?.with_shape(b.shape())
}

/// The inverse.
pub fn inv(a: &TracedArray) -> Result<TracedArray> {
    let n = order(a)?;
    let [inverse] = each([a], |[a]| [eye(n, n).then(|b| solve_one(a.array()?, b))])?;
    Ok(inverse)
}

fn solve_one(a: &TracedArray, b: &TracedArray) -> Result<TracedArray> {
    if b.size() == 0 {
        return b.copy();
    }
    let [factors, pivots, _] = Routine::Lu.apply(&[a])?;
    System { must_be_regular: true, ..System::PLAIN }.solve(&[a.clone(), factors, pivots], b)
}

/// Which system a solve is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct System {
    pub transposed: bool,
    /// Whether a zero pivot of LU factors is a failure. Otherwise it gives infinities and NaNs.
    pub must_be_regular: bool,
}

impl System {
    pub const PLAIN: System = System { transposed: false, must_be_regular: false };

    pub fn transpose(self) -> System {
        System { transposed: !self.transposed, ..self }
    }

    /// Solves with `matrix`, which is a lower triangular one, or any with its factors and pivots.
    pub fn solve(self, matrix: &[TracedArray], b: &TracedArray) -> Result<TracedArray> {
        let args: Vec<&TracedArray> = matrix.iter().chain([b]).collect();
        let is_by_columns = match Routine::Solve(self).form_for(&args) {
            Form::Scalar => b.size() > MAX_UNROLLED,
            Form::Looped => true,
            Form::Dense => false,
        };
        if is_by_columns && b.shape()[1] > 1 {
            let side = |b: Vec<TracedArray>| {
                Ok(vec![self.solve(matrix, &b[0].expand(1)?)?.with_shape(b[0].shape())?])
            };
            return Ok(vmap(&[b.transpose()], side)?[0].transpose());
        }
        let [x] = Routine::Solve(self).apply(&args)?;
        Ok(x)
    }

    /// The cotangent of the right-hand side, given that of the solution.
    pub fn cotangent(self, matrix: &[TracedArray], x: &TracedArray) -> Result<TracedArray> {
        only_where(&present(x, 0)?, &self.transpose().solve(matrix, x)?)
    }

    pub fn tangent(
        self,
        args: &[TracedArray],
        x: &TracedArray,
        tangents: &[TracedArray],
    ) -> Result<TracedArray> {
        let da = if self.transposed { tangents[0].transpose() } else { tangents[0].clone() };
        let db = &tangents[tangents.len() - 1];
        self.solve(&args[..args.len() - 1], &Ufunc::Subtract.apply(&[db, &matmul(&da, x)?])?)
    }
}
