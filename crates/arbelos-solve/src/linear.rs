//! Linear systems as steps, with derivatives of any order.

use std::sync::{Arc, Mutex};

use arbelos_array::tensor::{Tensor, wrap};
use arbelos_array::{
    Pattern, SolverRule, Sparse, Variation, jacobian, linalg, solver, with_tangents, with_transpose,
};
use arbelos_ir::sync::lock;
use arbelos_ir::{Buffer, Poll, Result, entry, fail};
use arbelos_sparse::{Goal, Ldlt, Lu, SparseSolver, largest, multiply, refine};
use serde::{Deserialize, Serialize};

use crate::algebra::{joined, sparse_jac};
use crate::program::{buffer, numbers};

/// A system of up to this many unknowns is solved inside the kernel.
const MAX_SMALL: usize = 16;

/// What is known of a matrix, and so what it means if it is singular.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// It may be singular, and then the solution is not finite.
    Trial,
    Regular,
    /// It is symmetric, and singular only in ways that leave the system a solution.
    Optimality,
    /// It should be like that, and if it is not, the solution is NaN.
    TrialOptimality,
}

enum Factors {
    General(Lu),
    Symmetric(Ldlt),
}

/// The systems of one pattern. Many right-hand sides in a row cost one factorisation.
#[derive(Serialize, Deserialize)]
pub(crate) struct Systems {
    pattern: Arc<Pattern>,
    kind: Kind,
    #[serde(skip)]
    idle: Mutex<Vec<(Vec<f64>, Factors)>>,
}

impl Systems {
    fn new(pattern: Arc<Pattern>, kind: Kind) -> Arc<Systems> {
        Arc::new(Systems { pattern, kind, idle: Mutex::default() })
    }

    fn solve(&self, values: Vec<f64>, rhs: Vec<f64>, poll: Poll) -> Result<Vec<f64>> {
        let idle = lock(&self.idle).pop();
        let is_current = idle.as_ref().is_some_and(|(factored, _)| *factored == values);
        let mut factors = match (idle, self.kind) {
            (Some((_, factors)), _) => factors,
            (None, Kind::Optimality | Kind::TrialOptimality) => {
                Factors::Symmetric(Ldlt::analyse(&self.pattern)?)
            }
            (None, _) => Factors::General(Lu::analyse(&self.pattern)?),
        };
        let mut x = rhs.clone();
        let is_solved = match &mut factors {
            Factors::General(factors) => {
                if !is_current {
                    factors.factor(&values)?;
                }
                factors.solve(&mut x)?;
                largest(&x).is_finite()
            }
            Factors::Symmetric(factors) => {
                if !is_current && !factors.factor(&values)? {
                    // Redundant constraints leave zeros there. Refinement undoes the shift.
                    factors.factor_shifted(&values, |_| -1e-10 * largest(&values))?;
                }
                let measure = |x: &[f64], residual: &mut [f64]| {
                    multiply(&self.pattern, &values, x, residual);
                    residual.iter_mut().zip(&rhs).for_each(|(entry, rhs)| *entry = rhs - *entry);
                    Ok(largest(residual))
                };
                let norm = largest(&rhs);
                let goal = Goal { norm, rtol: 1e-13, max_iterations: 10, max_ratio: f64::INFINITY };
                let end;
                (x, end) = refine(&mut |x| factors.solve(x), &measure, &rhs, goal, poll)?;
                end.residual <= 1e-6 * norm
            }
        };
        lock(&self.idle).push((values, factors));
        match self.kind {
            _ if is_solved || !largest(&rhs).is_finite() => Ok(x),
            Kind::Trial => Ok(x),
            Kind::TrialOptimality => Ok(vec![f64::NAN; x.len()]),
            Kind::Regular => fail!(LinAlg, "Singular matrix"),
            Kind::Optimality => fail!(
                Solver,
                "the solution has no derivative: its optimality conditions are singular"
            ),
        }
    }

    fn matrix(&self, values: &Tensor) -> Sparse {
        Sparse { pattern: self.pattern.clone(), values: values.clone() }
    }

    fn record(self: &Arc<Self>, values: &Tensor, rhs: &Tensor) -> Tensor {
        let description = format!("sparse_solve {:?}", self.kind);
        let run =
            |args: &[Tensor]| solver(description, args, &[args[1].array()?.spec()], self.clone());
        let body = |values: &[Tensor], rhs: &[Tensor]| {
            with_tangents("sparse_solve", &[values, rhs].concat(), run, self.clone())
        };
        let args = [values, rhs].map(std::slice::from_ref);
        wrap(with_transpose("linear_solve", args, body, self.clone()))
    }
}

entry!("sparse_solve", Systems as dyn SolverRule, |own| own.pattern.shape()[0]
    == own.pattern.shape()[1]);

impl SolverRule for Systems {
    fn run(&self, args: Vec<Buffer>, poll: Poll) -> Result<Vec<Buffer<'static>>> {
        Ok(vec![buffer(self.solve(numbers(&args[0]), numbers(&args[1]), poll)?)])
    }

    /// `A dx = db - dA x`.
    fn tangents(self: Arc<Self>, at: Variation) -> Result<Vec<Tensor>> {
        let Variation { args, results: x, tangents } = at;
        let mut rhs = tangents[1].clone().unwrap_or_else(|| x[0].full_like(0.0));
        if let Some(moves) = &tangents[0] {
            rhs -= self.matrix(moves).times(&x[0]);
        }
        Ok(vec![self.record(&args[0], &rhs)])
    }

    fn transpose(self: Arc<Self>, values: &[Tensor], cotangent: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![match self.kind {
            Kind::Optimality => self.record(&values[0], &cotangent[0]),
            kind => solve(&self.matrix(&values[0]).transposed(), kind, &cotangent[0]),
        }])
    }
}

/// The vector that `matrix` takes to `rhs`.
pub(crate) fn solve(matrix: &Sparse, kind: Kind, rhs: &Tensor) -> Tensor {
    Systems::new(matrix.pattern.clone(), kind).record(&matrix.values, rhs)
}

/// Whether a square matrix is better factorised with all its entries.
pub(crate) fn is_dense(pattern: &Pattern) -> bool {
    let n = pattern.shape()[0];
    n <= MAX_SMALL || pattern.columns().len() > n * n / 4
}

/// The elements of a vector at these positions.
fn gathered(vector: &Tensor, positions: impl Iterator<Item = u32>) -> Tensor {
    vector.at(Tensor::from(Vec::from_iter(positions.map(i64::from))))
}

/// As `Tensor::solve`, but a singular matrix gives infinities or NaNs.
fn solve_unchecked(matrix: &Tensor, rhs: &Tensor) -> Tensor {
    Tensor::derive([matrix, rhs], |[a, b]| linalg::solve_unchecked(a, b)).into()
}

/// A Jacobian, in the form that is better factorised.
pub(crate) enum Linearised {
    Dense(Tensor),
    Sparse(Sparse),
}

impl Linearised {
    /// That of `f` at the vector `x`.
    pub fn new(x: &Tensor, f: impl FnOnce(&Tensor) -> Tensor) -> Linearised {
        let found = x.array().and_then(|at| match at.size() <= MAX_SMALL {
            true => {
                Ok(Linearised::Dense(jacobian(at, false, |x| f(&x.into()).into_array()).into()))
            }
            false => sparse_jac(x, None, f).map(|matrix| match is_dense(&matrix.pattern) {
                true => Linearised::Dense(matrix.dense()),
                false => Linearised::Sparse(matrix),
            }),
        });
        found.unwrap_or_else(|mistake| Linearised::Dense(Err::<Tensor, _>(mistake).into()))
    }

    /// The vector that it takes to `rhs`.
    pub fn solve(&self, kind: Kind, rhs: &Tensor) -> Tensor {
        match self {
            Linearised::Sparse(matrix) => solve(matrix, kind, rhs),
            Linearised::Dense(a) if kind != Kind::Trial => a.solve(rhs),
            // An infinite slope would give a step of zero, as if at a root.
            Linearised::Dense(a) => {
                a.max_abs().less(f64::INFINITY).select(solve_unchecked(a, rhs), f64::NAN)
            }
        }
    }

    /// Its product with a vector.
    pub fn times(&self, x: &Tensor) -> Tensor {
        match self {
            Linearised::Dense(a) => (a * x).sum_along(1),
            Linearised::Sparse(matrix) => matrix.times(x),
        }
    }

    /// The most that each value changes if no unknown moves by more than its entry of `moves`.
    pub fn spread(&self, moves: &Tensor) -> Tensor {
        match self {
            Linearised::Dense(a) => (a.abs() * moves).sum_along(1),
            Linearised::Sparse(matrix) => matrix.map(Tensor::abs).times(moves),
        }
    }

    /// Levenberg and Marquardt's step: the vector that it takes nearest to `rhs` in the rows'
    /// `weights`, with `damping` times each column's square as a penalty on that unknown.
    pub fn solve_damped(&self, rhs: &Tensor, weights: &Tensor, damping: &Tensor) -> Result<Tensor> {
        let (n, rhs) = (rhs.size()?, rhs * weights);
        let penalty = |squares: Tensor| squares.greater(0.0).select(damping * squares, 1.0);
        match self {
            Linearised::Dense(a) => {
                let (turned, all) = (a.t() * weights, Tensor::arange(n));
                let normal = turned.times(turned.t());
                let damped = &normal + penalty(normal.diagonal());
                let matrix = all.equal(all.reshape(&[-1, 1])).select(damped, normal);
                Ok(solve_unchecked(&matrix, &turned.times(rhs)))
            }
            // The system `[[I, J], [Jᵀ, -penalty]]` stays sparse where `JᵀJ` would not.
            Linearised::Sparse(matrix) => {
                let turned = matrix.transposed();
                let pattern = &turned.pattern;
                let turned =
                    turned.map(|a| a * gathered(weights, pattern.columns().iter().copied()));
                let (ones, order) = (Tensor::full(&[n], 1.0), n as u32);
                let corner = -penalty(turned.map(Tensor::square).times(&ones));
                let mut entries: Vec<_> = (0..2 * order).map(|k| (k, k, k)).collect();
                let below = pattern.entries().zip(2 * order..);
                entries.extend(below.map(|((row, column), k)| (order + row, column, k)));
                entries.sort_unstable();
                let positions = entries.iter().map(|entry| (entry.0, entry.1));
                let sources = entries.iter().map(|entry| entry.2);
                let lower = Sparse {
                    pattern: Arc::new(Pattern::new([2 * n; 2], positions)),
                    values: gathered(&joined([&ones, &corner, &turned.values]), sources),
                };
                let rhs = joined([&rhs, &Tensor::zeros(&[n])]);
                Ok(solve(&lower.mirrored(), Kind::TrialOptimality, &rhs).at(n..))
            }
        }
    }
}
