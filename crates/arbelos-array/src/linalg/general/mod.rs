//! Functions of general square matrices, and equations in them: the exponential, eigenvalues, and
//! the equations of Lyapunov and Riccati.
//!
//! Each is a traced iteration, so it runs in a kernel, in C and on the GPU. Only the eigenvalues of a
//! large real matrix are a dense routine. None is differentiated as it is written.
//! A [`MatrixRule`] gives the derivative from what defines the result.

mod balance;
mod complex;
mod eigen;
mod exponential;
mod factors;
mod lyapunov;
mod precise;
mod riccati;
mod schur;
mod workspace;

use std::sync::Arc;

use arbelos_ir::archive::invalid;
use arbelos_ir::{Result, entry};
pub use eigen::{eig, eigvals};
pub use exponential::expm;
pub use factors::{lu_factor, lu_solve, solve_triangular};
pub use lyapunov::solve_lyapunov;
pub use riccati::solve_riccati;
use serde::{Deserialize, Serialize};

use super::matrix::positions;
use super::routine::Routine;
use super::solve::System;
use crate::tensor::{Tensor, wrap};
use crate::{SolverRule, TracedArray, Variation, with_tangents, with_transpose};

/// A product with more terms than this is tiles, which take far less code than its scalars.
const MAX_UNROLLED_TERMS: usize = 216;

/// Whether an equation is that of `x' = A x` or of `x[k + 1] = A x[k]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Time {
    /// A stable matrix has its eigenvalues in the left half-plane.
    Continuous,
    /// A stable matrix has its eigenvalues inside the unit circle.
    Discrete,
}

/// The derivative rule of each step of this module.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum MatrixRule {
    Exponential,
    /// The derivative of the exponential in one direction.
    Frechet,
    Lyapunov(Time),
    Riccati(Time),
    Eigen,
    Lu,
}

entry!("matrix_rule", MatrixRule as dyn SolverRule);

impl MatrixRule {
    fn name(self) -> &'static str {
        match self {
            MatrixRule::Exponential => "expm",
            MatrixRule::Frechet => "expm_frechet",
            MatrixRule::Lyapunov(_) => "lyapunov",
            MatrixRule::Riccati(_) => "riccati",
            MatrixRule::Eigen => "eig",
            MatrixRule::Lu => "lu_factor",
        }
    }

    /// `body(args)`, with this rule.
    fn step(
        self,
        args: &[Tensor],
        body: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        with_tangents(self.name(), args, body, Arc::new(self))
    }

    /// As [`step`](Self::step), for a body with one result that is linear in its last argument.
    fn linear_step(
        self,
        fixed: &[Tensor],
        linear: &Tensor,
        body: impl FnOnce(&[Tensor], &Tensor) -> Result<Tensor>,
    ) -> Tensor {
        let whole = |all: &[Tensor]| Ok(vec![body(&all[..fixed.len()], &all[fixed.len()])?]);
        let inner =
            |fixed: &[Tensor], linear: &[Tensor]| self.step(&[fixed, linear].concat(), whole);
        let args = [fixed, std::slice::from_ref(linear)];
        wrap(with_transpose(self.name(), args, inner, Arc::new(self)))
    }
}

impl SolverRule for MatrixRule {
    fn tangents(self: Arc<Self>, at: Variation) -> Result<Vec<Tensor>> {
        let or_zero = |(arg, tangent): (&Tensor, &Option<Tensor>)| {
            tangent.clone().unwrap_or_else(|| arg.full_like(0.0))
        };
        let all: Vec<Tensor> = at.args.iter().zip(at.tangents).map(or_zero).collect();
        match (*self, at.args, at.results) {
            (MatrixRule::Exponential, [a], _) => Ok(vec![exponential::frechet(a, &all[0])]),
            (MatrixRule::Frechet, [a, e], _) => {
                Ok(vec![exponential::frechet_tangent(a, e, [&at.tangents[0], &at.tangents[1]])?])
            }
            (MatrixRule::Lyapunov(time), [fixed @ .., _], [x]) if !fixed.is_empty() => {
                Ok(vec![lyapunov::tangent(time, fixed, x, [&all[0], &all[fixed.len()]])])
            }
            (MatrixRule::Riccati(time), args, [x]) => {
                Ok(vec![riccati::tangent(time, wrap(Ok(args)), x, wrap(Ok(all)))])
            }
            (MatrixRule::Eigen, args @ [_, ..], results) => eigen::tangents(args, results, &all),
            (MatrixRule::Lu, [_], [lu, pivots]) => {
                Ok(vec![factors::lu_tangent(lu, pivots, &all[0])])
            }
            _ => Err(invalid("a matrix function lacks arguments")),
        }
    }

    fn transpose(self: Arc<Self>, fixed: &[Tensor], cotangents: &[Tensor]) -> Result<Vec<Tensor>> {
        match (*self, fixed, cotangents) {
            (MatrixRule::Frechet, [a], [e]) => Ok(vec![exponential::frechet(&a.t(), e)]),
            (MatrixRule::Lyapunov(time), _, [c]) => Ok(vec![lyapunov::cotangent(time, fixed, c)]),
            _ => Err(invalid("a matrix function has no such transpose")),
        }
    }
}

impl Tensor {
    /// The exponential of each matrix.
    #[track_caller]
    pub fn expm(&self) -> Tensor {
        self.then(expm)
    }

    /// The real and the imaginary parts of the eigenvalues of each matrix.
    #[track_caller]
    pub fn eigvals(&self) -> [Tensor; 2] {
        wrap(Tensor::derive([self], |[a]| eigvals(a, None)))
    }

    /// As [`eigvals`](Self::eigvals), followed by the two parts of the eigenvectors, which are
    /// columns of length one.
    #[track_caller]
    pub fn eig(&self) -> [Tensor; 4] {
        wrap(Tensor::derive([self], |[a]| eig(a, None)))
    }

    /// The `x` for which `a x + x aᵀ + q`, or in discrete time `a x aᵀ - x + q`, is zero, where `a`
    /// is this matrix. An equation that is singular is an error of the call.
    #[track_caller]
    pub fn solve_lyapunov(&self, time: Time, q: impl Into<Tensor>) -> Tensor {
        Tensor::derive([self, &q.into()], |[a, q]| solve_lyapunov(time, a, q)).into()
    }

    /// The stabilising solution of the algebraic Riccati equation of this matrix and the inputs `b`,
    /// for the cost `xᵀ q x + uᵀ r u + 2 xᵀ s u`. Having none is an error of the call.
    #[track_caller]
    pub fn solve_riccati(&self, time: Time, [b, q, r]: [&Tensor; 3], s: Option<&Tensor>) -> Tensor {
        let s = s.cloned().unwrap_or_else(|| b.full_like(0.0));
        Tensor::derive([self, b, q, r, &s], |all| solve_riccati(time, all, true)).into()
    }

    /// The factors L and U in one matrix, and the row that each row was exchanged with.
    #[track_caller]
    pub fn lu_factor(&self) -> [Tensor; 2] {
        wrap(Tensor::derive([self], |[a]| lu_factor(a)))
    }

    /// The solution for the columns of `b`, from these factors of [`lu_factor`](Self::lu_factor).
    #[track_caller]
    pub fn lu_solve(&self, pivots: &Tensor, b: impl Into<Tensor>) -> Tensor {
        Tensor::derive([self, pivots, &b.into()], |all| lu_solve(all, false)).into()
    }

    /// The solution for the columns of `b`, with one triangle of this matrix.
    #[track_caller]
    pub fn solve_triangular(&self, b: impl Into<Tensor>, is_lower: bool) -> Tensor {
        Tensor::derive([self, &b.into()], |[a, b]| solve_triangular(a, b, is_lower)).into()
    }
}

fn rows(a: &Tensor) -> usize {
    a.shape().map_or(0, |shape| shape.first().copied().unwrap_or(0))
}

fn scalar(value: f64) -> Tensor {
    Tensor::full(&[], value)
}

/// The product of two matrices.
fn product(a: &Tensor, b: &Tensor) -> Tensor {
    let sides = [rows(a), rows(b), rows(&b.t())];
    if sides.iter().any(|&side| side < 4) || sides.iter().product::<usize>() <= MAX_UNROLLED_TERMS {
        return a.times(b);
    }
    let [total] = Routine::Product([false; 2]).of(&[a, b]);
    total
}

/// `a⁻¹ b`, which is not finite if `a` is singular.
fn divide(a: &Tensor, b: &Tensor) -> Tensor {
    let solve = |[a, b]: [&TracedArray; 2]| {
        let [factors, pivots, _] = Routine::Lu.apply(&[a])?;
        System::PLAIN.solve(&[a.clone(), factors, pivots], b)
    };
    Tensor::derive([a, b], solve).into()
}

/// `a` with a scalar or a vector added to its diagonal.
fn plus_diagonal(a: &Tensor, diagonal: impl Into<Tensor>) -> Tensor {
    let [i, j] = positions(a);
    i.equal(j).select(a + diagonal, a)
}

fn symmetric_part(a: &Tensor) -> Tensor {
    0.5 * (a + a.t())
}

/// The largest sum of the magnitudes in a column.
fn one_norm(a: &Tensor) -> Tensor {
    a.abs().sum_along(0).max()
}

/// The matrix of two by two blocks.
fn blocks(rows: [[&Tensor; 2]; 2]) -> Tensor {
    Tensor::concatenate(&rows.map(|row| Tensor::concatenate(&row.map(Tensor::clone), 1)), 0)
}
