//! Solving `H dx = g`. Whatever the method, the residual of what is returned has been checked.

use std::str::FromStr;

use arbelos_cpu::{Backend, for_each};
use arbelos_ir::{Error, ErrorKind, Poll, Result, fail};
use arbelos_sparse::block::{BlockMatrix, Jacobi, Operator, Pcg, Threads, to_csr};
use arbelos_sparse::{
    Cholesky, Convergence, Csr, Goal, Pattern, SparseSolver, Termination, converge, dot, refine,
};

use crate::assemble::System;
use crate::formula::State;

/// The advice for a Hessian that is not positive definite.
const HOLD: &str = "Project the energies, and hold every motion by inertia or by fixing instances.";
/// A product with fewer values than this for each thread is over before another has woken.
const MIN_SHARE: usize = 50_000;

/// How a system is solved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SolveMethod {
    /// Conjugate gradients, preconditioned by the inverses of the diagonal blocks.
    #[default]
    Pcg,
    /// A sparse Cholesky factorisation, for stiff scenes. It is made on the host, wherever the scene is.
    Cholesky,
}

impl FromStr for SolveMethod {
    type Err = Error;
    fn from_str(name: &str) -> Result<SolveMethod> {
        match name {
            "pcg" => Ok(SolveMethod::Pcg),
            "cholesky" => Ok(SolveMethod::Cholesky),
            _ => fail!(Value, "the method is 'pcg' or 'cholesky', not '{name}'"),
        }
    }
}

/// What a solve aims for, and how.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SolveOptions {
    /// The residual's norm may be this part of the right-hand side's, over the free unknowns.
    pub rtol: f64,
    /// For conjugate gradients. By default ten for each unknown, between 100 and 100,000.
    pub max_iterations: Option<usize>,
    /// The method.
    pub method: SolveMethod,
}

impl Default for SolveOptions {
    fn default() -> Self {
        SolveOptions { rtol: 1e-6, max_iterations: None, method: SolveMethod::Pcg }
    }
}

struct Pool(Backend);

impl Threads for Pool {
    fn count(&self) -> usize {
        self.0.threads()
    }

    fn run(&self, pieces: usize, poll: Poll, job: &(dyn Fn(usize) + Sync)) -> Result<()> {
        for_each(self.0, 0..pieces, poll, |piece, _| {
            job(piece);
            Ok(())
        })
    }
}

#[derive(Default)]
pub(crate) struct Progress {
    pub iterations: usize,
    /// Relative to the right-hand side.
    pub residual: f64,
}

/// What is kept between solves.
#[derive(Default)]
pub(crate) struct Solver {
    jacobi: Jacobi,
    pcg: Pcg,
    /// With the pattern that it is for.
    cholesky: Option<(Pattern, Cholesky)>,
    pub progress: Progress,
}

impl Solver {
    pub fn solve(
        &mut self,
        (system, state, backend): (&System, &State, Backend),
        (mut rhs, mut is_free): (Vec<f64>, Vec<bool>),
        options: SolveOptions,
        poll: Poll,
    ) -> Result<Vec<f64>> {
        let (matrices, len) = (system.matrices(), rhs.len());
        let on_device = if options.method == SolveMethod::Pcg { system.on_device()? } else { None };
        match &on_device {
            None => self.jacobi.gather(&matrices, &system.unknowns.sizes),
            Some(there) => self.jacobi.diagonal = there.diagonal()?,
        }
        if (0..len).any(|k| is_free[k] && self.jacobi.diagonal[k] == 0.0 && rhs[k] != 0.0) {
            let marks = is_free.iter_mut().zip(system.touched(state));
            marks.for_each(|(is_free, is_touched)| *is_free &= is_touched);
        }
        rhs.iter_mut().zip(&is_free).filter(|each| !each.1).for_each(|each| *each.0 = 0.0);
        let (mut x, largest) = (vec![0.0; len], arbelos_sparse::largest(&rhs));
        self.progress = Progress { iterations: 0, residual: f64::from(largest > 0.0) };
        if self.progress.residual <= options.rtol {
            return Ok(x);
        }
        // A power of two changes no digit, and keeps the squares in range.
        let scale = 2f64.powi(largest.log2().clamp(-1000.0, 1000.0) as i32);
        rhs.iter_mut().for_each(|entry| *entry /= scale);
        let max_iterations = options.max_iterations.unwrap_or((10 * len).clamp(100, 100_000));
        let (norm, rtol, sizes) = (dot(&rhs, &rhs).sqrt(), options.rtol, &system.unknowns.sizes);
        let goal = Goal { norm, rtol, max_iterations, max_ratio: 0.5 };
        let end;
        if let Some(there) = on_device {
            let mut pcg = there.pcg(&rhs, &is_free)?;
            end = converge(&mut pcg, goal, poll)?;
            x = pcg.solution()?;
        } else {
            let values: usize = matrices.iter().map(|matrix| matrix.values.len()).sum();
            let threads = Pool(backend.with_at_most(values / MIN_SHARE));
            let a = Operator::new(matrices.clone(), sizes, &is_free, &threads);
            if options.method == SolveMethod::Pcg {
                self.jacobi.invert(sizes, &is_free);
                end = converge(&mut self.pcg.start((&a, &self.jacobi), &rhs, &mut x), goal, poll)?;
            } else {
                let mut solve = self.factor(&matrices, &is_free)?;
                let measure = |x: &[f64], residual: &mut [f64]| a.residual(&rhs, x, residual, poll);
                let goal = Goal { max_iterations: usize::MAX, ..goal };
                (x, end) = refine(&mut solve, &measure, &rhs, goal, poll)?;
            }
        }
        self.report(end, goal)?;
        x.iter_mut().for_each(|entry| *entry *= scale);
        if !x.iter().all(|entry| entry.is_finite()) {
            fail!(
                Solver,
                "the step overflows: the Hessian is all but zero beside the right-hand side"
            );
        }
        Ok(x)
    }

    /// The solve with a Cholesky factor. Unknowns that are fixed or have no curvature get zero.
    fn factor<'s>(
        &'s mut self,
        matrices: &[&BlockMatrix],
        is_free: &[bool],
    ) -> Result<impl FnMut(&mut [f64]) -> Result<()> + use<'s>> {
        let is_kept = |&k: &usize| is_free[k] && self.jacobi.diagonal[k] != 0.0;
        let kept: Vec<usize> = (0..is_free.len()).filter(is_kept).collect();
        let mut numbers = vec![u32::MAX; is_free.len()];
        kept.iter().zip(0..).for_each(|(&position, number)| numbers[position] = number);
        let Csr { pattern, values, .. } = to_csr(matrices, &numbers, kept.len())?;
        let advise = |error: Error| match error.kind() {
            ErrorKind::Limit => {
                Error::new(error.kind(), format!("{error}\nThe method \"pcg\" needs no factor."))
            }
            _ => error,
        };
        let known = self.cholesky.take().filter(|known| known.0 == pattern).map(|known| known.1);
        let factor = known.map_or_else(|| Cholesky::analyse(&pattern), Ok).map_err(advise)?;
        let (_, factor) = self.cholesky.insert((pattern, factor));
        if !factor.factor(&values).map_err(advise)? {
            fail!(
                Solver,
                "the Cholesky factorisation broke down: the Hessian is not positive definite.\n{HOLD}"
            );
        }
        Ok(move |x: &mut [f64]| -> Result<()> {
            let mut step: Vec<f64> = kept.iter().map(|&position| x[position]).collect();
            factor.solve(&mut step)?;
            x.fill(0.0);
            kept.iter().zip(step).for_each(|(&position, step)| x[position] = step);
            Ok(())
        })
    }

    /// Keeps the statistics, and fails unless the goal was reached.
    fn report(&mut self, end: Convergence, Goal { norm, rtol, .. }: Goal) -> Result<()> {
        let (iterations, residual) = (end.iterations, end.residual / norm);
        self.progress = Progress { iterations, residual };
        match end.stop {
            Termination::Converged => Ok(()),
            Termination::Breakdown => fail!(
                Solver,
                "conjugate gradients broke down after {iterations} iterations: the Hessian is not \
                 positive definite.\n{HOLD}"
            ),
            Termination::Exhausted => fail!(
                Solver,
                "conjugate gradients did not converge: after {iterations} iterations the residual is \
                 {residual:.2e}, and rtol is {rtol:e}.\n\
                 Allow more iterations, or use the method \"cholesky\"."
            ),
            Termination::Stalled => fail!(
                Solver,
                "the residual stays at {residual:.2e}, and rtol is {rtol:e}: the Hessian is singular, \
                 or too ill-conditioned for that.\n\
                 Hold every motion by inertia or by fixing instances, or raise rtol."
            ),
        }
    }
}
