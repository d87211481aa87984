//! Linear systems as steps, with derivatives of any order.

use std::sync::{Arc, Mutex};

use arbelos_array::{
    Dtype, Index, Pattern, SolverRule, Sparse, TracedArray, Ufunc, jacobian, linalg, matmul,
    solver, sparse_jacobian, with_tangents, with_transpose,
};
use arbelos_ir::sync::lock;
use arbelos_ir::{Buffer, Element, Poll, Result, entry, fail};
use serde::{Deserialize, Serialize};

use crate::algebra::{formula, joined, part, zeros};
use crate::factors::{Goal, Ldlt, Lu, SparseSolver, largest, multiply, refine};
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
            Kind::Optimality => {
                fail!(
                    Solver,
                    "the solution has no derivative: its optimality conditions are singular"
                )
            }
        }
    }

    fn record(self: &Arc<Self>, values: &TracedArray, rhs: &TracedArray) -> Result<TracedArray> {
        let description = format!("sparse_solve {:?}", self.kind);
        let run = |args: &[TracedArray]| solver(description, args, &[args[1].spec()], self.clone());
        let body = |values: &[TracedArray], rhs: &[TracedArray]| {
            with_tangents("sparse_solve", &[values, rhs].concat(), run, self.clone())
        };
        let args = [values, rhs].map(std::slice::from_ref);
        Ok(with_transpose("linear_solve", args, body, self.clone())?.swap_remove(0))
    }
}

entry!("sparse_solve", Systems as dyn SolverRule, |own| own.pattern.shape()[0]
    == own.pattern.shape()[1]);

impl SolverRule for Systems {
    fn run(&self, args: Vec<Buffer>, poll: Poll) -> Result<Vec<Buffer<'static>>> {
        Ok(vec![buffer(self.solve(numbers(&args[0]), numbers(&args[1]), poll)?)])
    }

    fn tangents(
        self: Arc<Self>,
        args: &[TracedArray],
        x: &[TracedArray],
        tangents: &[Option<TracedArray>],
    ) -> Result<Vec<TracedArray>> {
        let mut rhs = tangents[1].clone().map_or_else(|| zeros(x[0].shape()), Ok)?;
        if let Some(values) = tangents[0].clone() {
            let moved = Sparse { pattern: self.pattern.clone(), values }.multiply(&x[0])?;
            rhs = formula([&rhs, &moved], |[rhs, moved]| rhs - moved)?;
        }
        Ok(vec![self.record(&args[0], &rhs)?])
    }

    fn transpose(
        self: Arc<Self>,
        values: &[TracedArray],
        cotangent: &[TracedArray],
    ) -> Result<Vec<TracedArray>> {
        let matrix = Sparse { pattern: self.pattern.clone(), values: values[0].clone() };
        Ok(vec![match self.kind {
            Kind::Optimality => self.record(&values[0], &cotangent[0])?,
            kind => solve(&matrix.transposed()?, kind, &cotangent[0])?,
        }])
    }
}

/// The vector that `matrix` takes to `rhs`.
pub(crate) fn solve(matrix: &Sparse, kind: Kind, rhs: &TracedArray) -> Result<TracedArray> {
    Systems::new(matrix.pattern.clone(), kind).record(&matrix.values, rhs)
}

/// Whether a square matrix is better factorised with all its entries.
pub(crate) fn is_dense(pattern: &Pattern) -> bool {
    let n = pattern.shape()[0];
    n <= MAX_SMALL || pattern.columns().len() > n * n / 4
}

/// The elements of a vector at these positions.
fn gathered(vector: &TracedArray, positions: impl Iterator<Item = u32>) -> Result<TracedArray> {
    let words: Vec<u64> = positions.map(u64::from).collect();
    let len = words.len();
    let data = Buffer::from_words(Element::I64, len, words);
    vector.get(&[Index::Array(TracedArray::constant(&[len], Dtype::I64, data)?)])
}

/// A Jacobian, in the form that is better factorised.
pub(crate) enum Linearised {
    Dense(TracedArray),
    Sparse(Sparse),
}

impl Linearised {
    /// That of `f` at the vector `x`.
    pub fn new(
        x: &TracedArray,
        f: impl FnOnce(TracedArray) -> Result<TracedArray>,
    ) -> Result<Linearised> {
        if x.size() <= MAX_SMALL {
            return jacobian(x, false, f).map(Linearised::Dense);
        }
        match sparse_jacobian(x, f)? {
            matrix if is_dense(&matrix.pattern) => matrix.dense().map(Linearised::Dense),
            matrix => Ok(Linearised::Sparse(matrix)),
        }
    }

    /// The vector that it takes to `rhs`.
    pub fn solve(&self, kind: Kind, rhs: &TracedArray) -> Result<TracedArray> {
        match self {
            Linearised::Sparse(matrix) => solve(matrix, kind, rhs),
            Linearised::Dense(dense) if kind != Kind::Trial => linalg::solve(dense, rhs),
            Linearised::Dense(dense) => {
                // An infinite slope would give a step of zero, as if at a root.
                let slope = crate::algebra::largest(dense)?;
                formula([&linalg::solve_unchecked(dense, rhs)?, &slope], |[step, slope]| {
                    slope.lt(f64::INFINITY).select(step, f64::NAN)
                })
            }
        }
    }

    /// Its product with a vector.
    pub fn multiply(&self, x: &TracedArray) -> Result<TracedArray> {
        match self {
            Linearised::Dense(dense) => {
                formula([dense, x], |[a, x]| a * x)?.reduce(Ufunc::Add, &[1], false)
            }
            Linearised::Sparse(matrix) => matrix.multiply(x),
        }
    }

    /// Levenberg and Marquardt's step: the vector that it takes nearest to `rhs` in the rows'
    /// `weights`, with `damping` times each column's square as a penalty on that unknown.
    pub fn solve_damped(
        &self,
        rhs: &TracedArray,
        weights: &TracedArray,
        damping: &TracedArray,
    ) -> Result<TracedArray> {
        let (n, rhs) = (rhs.size(), formula([rhs, weights], |[rhs, weight]| rhs * weight)?);
        let penalty = |squares: &TracedArray| {
            formula([squares, damping], |[square, damping]| {
                square.gt(0.0).select(damping * square, 1.0)
            })
        };
        match self {
            Linearised::Dense(dense) => {
                let turned = formula([&dense.transpose(), weights], |[a, weight]| a * weight)?;
                let normal = matmul(&turned, &turned.transpose())?;
                let (added, all) = (penalty(&normal.diagonal(0, 0, 1)?)?, TracedArray::arange(n)?);
                let matrix = formula([&normal, &added, &all, &all.expand(1)?], |[a, b, i, j]| {
                    i.eq(j).select(a + b, a)
                })?;
                linalg::solve_unchecked(&matrix, &matmul(&turned, &rhs)?)
            }
            // The system `[[I, J], [Jᵀ, -penalty]]` stays sparse where `JᵀJ` would not.
            Linearised::Sparse(matrix) => {
                let Sparse { pattern, values } = matrix.transposed()?;
                let weights = gathered(weights, pattern.columns().iter().copied())?;
                let values = formula([&values, &weights], |[a, weight]| a * weight)?;
                let ones = TracedArray::full(&[n], values.dtype(), 1.0)?;
                let squares = formula([&values], |[a]| a * a)?;
                let squares =
                    Sparse { pattern: pattern.clone(), values: squares }.multiply(&ones)?;
                let corner = formula([&penalty(&squares)?], |[penalty]| -penalty)?;
                let order = n as u32;
                let mut entries: Vec<_> = (0..2 * order).map(|k| (k, k, k)).collect();
                let below = pattern.entries().zip(2 * order..);
                entries.extend(below.map(|((row, column), k)| (order + row, column, k)));
                entries.sort_unstable();
                let positions = entries.iter().map(|entry| (entry.0, entry.1));
                let lower = Sparse {
                    pattern: Arc::new(Pattern::new([2 * n; 2], positions)),
                    values: gathered(
                        &joined(&[ones, corner, values])?,
                        entries.iter().map(|entry| entry.2),
                    )?,
                };
                let rhs = joined(&[rhs, zeros(&[n])?])?;
                part(&solve(&lower.mirrored()?, Kind::TrialOptimality, &rhs)?, n..2 * n)
            }
        }
    }

    /// The most that each value changes if no unknown moves by more than its entry of `moves`.
    pub fn spread(&self, moves: &TracedArray) -> Result<TracedArray> {
        match self {
            Linearised::Dense(dense) => {
                formula([dense, moves], |[a, x]| a.abs() * x)?.reduce(Ufunc::Add, &[1], false)
            }
            Linearised::Sparse(matrix) => {
                let values = formula([&matrix.values], |[a]| a.abs())?;
                Sparse { values, ..matrix.clone() }.multiply(moves)
            }
        }
    }
}

/// The vector that the Jacobian of `f` at the vector `x` takes to `rhs`.
pub(crate) fn solve_linearised(
    x: &TracedArray,
    f: impl FnOnce(TracedArray) -> Result<TracedArray>,
    kind: Kind,
    rhs: &TracedArray,
) -> Result<TracedArray> {
    Linearised::new(x, f)?.solve(kind, rhs)
}
