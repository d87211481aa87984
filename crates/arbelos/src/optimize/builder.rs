//! Stating a nonlinear program piece by piece.

use std::path::Path;

use arbelos_array::tensor::wrap;
use arbelos_array::{Dtype, TracedArray, concatenate};
use arbelos_ir::archive::Cache;
use arbelos_ir::{Result, fail};
use arbelos_solve::nlp::{self, Blocks, Settings, Sparsity};

use super::{Problem, check_closed, spread};
use crate::{Array, Tensor};

type Formula<'f, const N: usize> = Box<dyn FnOnce(&Tensor, [Tensor; N]) -> Tensor + 'f>;

/// The parts of a [`Problem`]. Without an objective, any point that meets the constraints solves it.
///
/// ```
/// use arbelos::optimize::{Ipopt, Problem, Status};
///
/// // The largest rectangle whose sides add up to `p`, and of which the first is at most one.
/// let problem = Problem::builder(&[1.0, 1.0], [4.0.into()])
///     .maximize(|x, _| x.product())
///     .constraint(|x, [p]| x.sum() - p, &[0.0], &[0.0])
///     .constraint(|x, _| x.clone(), &[0.0], &[1.0, f64::INFINITY])
///     .build()?;
/// let end = problem.request().solve(&Ipopt::embedded())?;
/// assert!(end.status == Status::SOLVED && (end.objective - 3.0).abs() < 1e-7);
/// # Ok::<(), arbelos::Error>(())
/// ```
#[must_use]
pub struct ProblemBuilder<'f, const N: usize> {
    start: Vec<f64>,
    args: [Array; N],
    objective: Option<Formula<'f, N>>,
    constraints: Vec<(Formula<'f, N>, [Vec<f64>; 2])>,
    settings: Settings,
}

impl<'f, const N: usize> ProblemBuilder<'f, N> {
    pub(super) fn new(start: &[f64], args: [Array; N]) -> Self {
        let (constraints, settings) = Default::default();
        ProblemBuilder { start: start.to_vec(), args, objective: None, constraints, settings }
    }

    /// With an objective to minimise, in place of any other.
    pub fn minimize(mut self, objective: impl FnOnce(&Tensor, [Tensor; N]) -> Tensor + 'f) -> Self {
        self.objective = Some(Box::new(objective));
        self.settings.maximize = false;
        self
    }

    /// With an objective to maximise, in place of any other.
    pub fn maximize(mut self, objective: impl FnOnce(&Tensor, [Tensor; N]) -> Tensor + 'f) -> Self {
        self.objective = Some(Box::new(objective));
        self.settings.maximize = true;
        self
    }

    /// With one more constraint, of any shape. A bound of one number holds for all its elements.
    pub fn constraint(
        mut self,
        values: impl FnOnce(&Tensor, [Tensor; N]) -> Tensor + 'f,
        lower: &[f64],
        upper: &[f64],
    ) -> Self {
        self.constraints.push((Box::new(values), [lower.to_vec(), upper.to_vec()]));
        self
    }

    /// With these patterns for the constraints' Jacobian and the Lagrangian's Hessian.
    pub fn sparsity(mut self, jacobian: Sparsity, hessian: Sparsity) -> Self {
        (self.settings.jacobian, self.settings.hessian) = (jacobian, hessian);
        self
    }

    /// Keeps the derivatives in a folder, where any process that builds the same problem finds them.
    pub fn cache(mut self, folder: impl AsRef<Path>) -> Self {
        self.settings.cache =
            Some((Cache::new(folder.as_ref(), "problems"), arbelos_native::KINDS));
        self
    }

    /// Traces the functions and derives them.
    pub fn build(self) -> Result<Problem<N>> {
        let ProblemBuilder { start, args, objective, constraints, settings } = self;
        let apply = |f: Formula<N>, all: &[TracedArray]| {
            f(&wrap(Ok(all)), wrap(Ok(&all[1..]))).into_array()
        };
        let mut blocks = Blocks { shapes: Vec::new(), bounds: Default::default() };
        let joined = |all: Vec<TracedArray>| {
            let mut parts = vec![TracedArray::full(&[0], Dtype::F64, 0.0)?];
            for (k, (formula, bounds)) in constraints.into_iter().enumerate() {
                let values = apply(formula, &all)?;
                for (bound, kept) in bounds.iter().zip(&mut blocks.bounds) {
                    let (bound, len) = (spread(bound, values.size()), values.size());
                    let given = bound.len();
                    if given != len {
                        fail!(
                            Signature,
                            "constraint {k} has {len} elements, but a bound of {given}"
                        );
                    }
                    kept.extend(bound);
                }
                blocks.shapes.push(values.shape().to_vec());
                parts.push(values.reshape(&[values.size() as isize])?);
            }
            concatenate(&parts, 0)
        };
        let (inner, captured) = nlp::Problem::new(
            &settings,
            start.len(),
            &args.each_ref().map(|arg| arg.spec.clone()),
            |all| objective.map_or_else(|| TracedArray::float(0.0), |f| apply(f, &all)),
            joined,
        )?;
        check_closed(&captured)?;
        inner.set_blocks(blocks)?;
        Ok(Problem { inner, start, args })
    }
}
