//! Solving `H dx = g`. Whatever the method, the residual of what is returned has been checked.

mod choice;
mod job;

use std::str::FromStr;
use std::sync::Mutex;

use arbelos_ir::{Error, ErrorKind, Poll, Result, fail};
use arbelos_sparse::block::{BlockMatrix, Jacobi, Pcg};
use arbelos_sparse::nodal::{Factor, Multilevel, Nodal, Planner};
use arbelos_sparse::{Convergence, Goal, Termination, dot, is_finite, largest};

use choice::History;
use job::Job;
pub(crate) use job::{Indefinite, Matrix};

/// The advice for a Hessian that is not positive definite.
const HOLD: &str = "Project the energies, and hold every motion by inertia or by fixing instances.";
/// Factors are those of a singular matrix if they leave this part of an arbitrary right-hand side.
const SINGULAR: f64 = 1e-4;

/// How a system is solved. All methods but the last need a positive semi-definite matrix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SolveMethod {
    /// Whichever of the others is the cheapest, by counts of operations.
    #[default]
    Auto,
    /// Conjugate gradients, preconditioned by the inverses of the diagonal blocks.
    Pcg,
    /// Conjugate gradients, preconditioned by smoothed aggregation with rigid motions.
    Multilevel,
    /// A sparse Cholesky factorisation. It is made on the host, wherever the scene is.
    Cholesky,
    /// A sparse LDLᵀ factorisation with pivoting, also on the host.
    Ldlt,
}

impl SolveMethod {
    /// `"auto"`, `"pcg"`, `"multilevel"`, `"cholesky"` or `"ldlt"`.
    pub fn name(self) -> &'static str {
        match self {
            SolveMethod::Auto => "auto",
            SolveMethod::Pcg => "pcg",
            SolveMethod::Multilevel => "multilevel",
            SolveMethod::Cholesky => "cholesky",
            SolveMethod::Ldlt => "ldlt",
        }
    }
}

impl FromStr for SolveMethod {
    type Err = Error;
    fn from_str(name: &str) -> Result<SolveMethod> {
        use SolveMethod::{Auto, Cholesky, Ldlt, Multilevel, Pcg};
        match [Auto, Pcg, Multilevel, Cholesky, Ldlt].into_iter().find(|own| own.name() == name) {
            Some(found) => Ok(found),
            None => fail!(
                Value,
                "the method is 'auto', 'multilevel', 'ldlt', 'pcg' or 'cholesky', not '{name}'"
            ),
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
    /// Whether the Hessian is taken without projection. The automatic method then lets it be indefinite.
    pub exact: bool,
}

impl Default for SolveOptions {
    fn default() -> Self {
        SolveOptions { rtol: 1e-6, max_iterations: None, method: SolveMethod::Auto, exact: false }
    }
}

/// Who asks for a solve.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    User,
    /// Newton's method, which adds this multiple of the diagonal. It has other matrices to try, and
    /// so takes the first sign that this one is indefinite for an answer.
    Descent(f64),
    /// A derivative, which makes do with this relative residual if rounding allows no better.
    Derivative(f64),
}

#[derive(Default)]
pub(crate) struct Progress {
    pub method: SolveMethod,
    pub iterations: usize,
    /// Relative to the right-hand side.
    pub residual: f64,
    pub factorizations: usize,
}

/// The scaled copy of the present matrix, once it has been needed.
#[derive(Default)]
struct LazyNodal(Option<Option<Nodal>>);

impl LazyNodal {
    /// `None` if the matrix is plainly indefinite.
    fn get(&mut self, matrix: &mut Matrix) -> Result<Option<&Nodal>> {
        if self.0.is_none() {
            self.0 = Some(matrix.nodal()?);
        }
        Ok(self.0.as_ref().and_then(Option::as_ref))
    }
}

/// What is kept between solves.
#[derive(Default)]
pub(crate) struct Solver {
    /// The moment, the shift and the free unknowns of the present matrix.
    present: (u64, f64, Vec<bool>),
    nodal: LazyNodal,
    multilevel: Option<Multilevel>,
    indefinite: Option<Mutex<Indefinite>>,
    /// It may be that of an earlier matrix.
    factor: Factor,
    is_factor_current: bool,
    has_old_factor_served: bool,
    is_hasty: bool,
    planner: Planner,
    history: History,
    jacobi: Jacobi,
    pcg: Pcg,
    pub progress: Progress,
}

/// The factors of a matrix that is not singular.
pub(crate) enum Factors {
    Definite(Factor),
    Indefinite(Mutex<Indefinite>),
}

impl Factors {
    /// Replaces a right-hand side by the solution.
    pub fn solve(&self, x: &mut [f64]) -> Result<()> {
        match self {
            Factors::Definite(factor) => factor.solve(x),
            Factors::Indefinite(factors) => arbelos_ir::sync::lock(factors).solve(x)?,
        }
        Ok(())
    }
}

pub(crate) fn check_step(x: &[f64]) -> Result<()> {
    if !is_finite(x) {
        fail!(Solver, "the step overflows: the Hessian is all but zero beside the right-hand side");
    }
    Ok(())
}

impl Solver {
    /// From now on its results are those of a new solver.
    pub fn forget(&mut self) {
        (self.history, self.has_old_factor_served) = Default::default();
        self.planner.forget();
    }

    /// Drops what was made for another matrix.
    fn adopt(&mut self, matrix: &Matrix, shift: f64) {
        let has_same_unknowns = self.present.2 == matrix.is_free;
        if !has_same_unknowns || (self.present.0, self.present.1) != (matrix.system.moment, shift) {
            self.present = (matrix.system.moment, shift, matrix.is_free.clone());
            (self.nodal, self.multilevel, self.indefinite) = Default::default();
            self.is_factor_current = false;
            self.history.has_factor &= has_same_unknowns;
        }
    }

    /// The solution, from `guess` if there is one.
    pub fn solve(
        &mut self,
        matrix: &mut Matrix,
        (mut rhs, guess): (Vec<f64>, Option<Vec<f64>>),
        (options, purpose): (SolveOptions, Purpose),
        poll: Poll,
    ) -> Result<Vec<f64>> {
        let (len, diagonal) = (rhs.len(), self.diagonal(matrix)?);
        let is_pushed = |k: usize| rhs[k] != 0.0 || guess.as_ref().is_some_and(|x| x[k] != 0.0);
        if (0..len).any(|k| matrix.is_free[k] && diagonal[k] == 0.0 && is_pushed(k)) {
            matrix.drop_untouched();
        }
        let has_guess = guess.is_some();
        let mut x = guess.unwrap_or_else(|| vec![0.0; len]);
        (0..len).filter(|&k| !matrix.is_free[k]).for_each(|k| (rhs[k], x[k]) = (0.0, 0.0));
        let (size, rtol) = (largest(&rhs), options.rtol);
        (self.progress.iterations, self.progress.residual) = (0, f64::from(size > 0.0));
        if self.progress.residual <= rtol {
            return Ok(vec![0.0; len]);
        }
        let shift = if let Purpose::Descent(shift) = purpose { shift } else { 0.0 };
        if shift > 0.0 {
            // An unknown with no curvature borrows the others', or else takes steps of about one.
            let spare = Some(largest(&diagonal)).filter(|&most| most > 0.0).unwrap_or(size / 1e-6);
            let entry = |&entry: &f64| shift * if entry == 0.0 { spare } else { entry.abs() };
            let entries: Vec<f64> = diagonal.iter().map(entry).collect();
            matrix.shift = Some(BlockMatrix::diagonal(&matrix.system.unknowns.sizes, &entries));
        }
        self.adopt(matrix, shift);
        self.is_hasty = matches!(purpose, Purpose::Descent(_));

        // A power of two changes no digit, and keeps the squares in range.
        let scale = 2f64.powi(size.log2().clamp(-1000.0, 1000.0) as i32);
        rhs.iter_mut().chain(&mut x).for_each(|entry| *entry /= scale);
        let max_iterations = options.max_iterations.unwrap_or((10 * len).clamp(100, 100_000));
        let goal = Goal { norm: dot(&rhs, &rhs).sqrt(), rtol, max_iterations, max_ratio: 0.5 };
        let mut job = Job { matrix, rhs, x, goal, iterations: 0, poll };
        let mut end = job.breakdown();
        if has_guess {
            end = self.iterate(&mut job, SolveMethod::Pcg, Some(0))?;
            // From so far off, the rounding of the guess itself would outweigh the goal.
            if end.residual.is_nan() || end.residual * f64::EPSILON > 1e-3 * rtol * goal.norm {
                job.x.fill(0.0);
                end.stop = Termination::Stalled;
            }
        }
        if end.stop != Termination::Converged {
            end = self.by(options, &mut job, purpose)?;
        }
        (self.progress.iterations, self.progress.residual) =
            (job.iterations, end.residual / goal.norm);
        self.report(end.stop, rtol)?;
        job.x.iter_mut().for_each(|entry| *entry *= scale);
        check_step(&job.x).map(|()| job.x)
    }

    fn by(
        &mut self,
        options: SolveOptions,
        job: &mut Job,
        purpose: Purpose,
    ) -> Result<Convergence> {
        let advise = |error: Error| match error.kind() {
            ErrorKind::Limit if options.method != SolveMethod::Auto => Error::new(
                error.kind(),
                format!("{error}\nThe method \"multilevel\" needs no factor."),
            ),
            _ => error,
        };
        let norm = job.goal.norm;
        let settle = |end: Convergence| match (end.stop, purpose) {
            (Termination::Stalled, Purpose::Derivative(enough))
                if end.residual <= enough * norm =>
            {
                Convergence { stop: Termination::Converged, ..end }
            }
            _ => end,
        };
        let end = settle(match options.method {
            SolveMethod::Auto => self.automatically(job)?,
            SolveMethod::Pcg => self.iterate(job, SolveMethod::Pcg, None)?,
            SolveMethod::Multilevel => self.by_multilevel(job, None)?,
            SolveMethod::Cholesky => self.by_cholesky(job).map_err(advise)?,
            SolveMethod::Ldlt => self.by_ldlt(job)?,
        });
        let may_be_indefinite =
            options.exact && options.method == SolveMethod::Auto && !self.is_hasty;
        match end.stop {
            Termination::Breakdown | Termination::Stalled if may_be_indefinite => {
                self.by_ldlt(job).map(settle)
            }
            _ => Ok(end),
        }
    }

    /// Factors that belong to the caller. Only if it is `exact` may the matrix be indefinite.
    pub fn factorize(&mut self, matrix: &mut Matrix, exact: bool, poll: Poll) -> Result<Factors> {
        matrix.drop_untouched();
        matrix.system.download()?;
        let (diagonal, threads) = (self.diagonal(matrix)?, matrix.threads());
        let rhs = matrix.noise(&diagonal, 0.5);
        let is_regular = |factors: &Factors, matrix: &Matrix| -> Result<bool> {
            let (mut x, mut residual) = (rhs.clone(), rhs.clone());
            factors.solve(&mut x)?;
            matrix.operator(&threads).residual(&rhs, &x, &mut residual, poll)?;
            let unit = |entry: f64| if entry == 0.0 { 1.0 } else { entry.abs().sqrt() };
            Ok(residual.iter().zip(&diagonal).all(|(r, &entry)| r.abs() <= SINGULAR * unit(entry)))
        };
        self.progress.factorizations += 1;
        let mut factor = Factor::default();
        if let Some(nodal) = matrix.nodal()?
            && factor.factor(&nodal, &mut self.planner, poll)?
        {
            factor.shrink();
            let factors = Factors::Definite(factor);
            if is_regular(&factors, matrix)? {
                return Ok(factors);
            }
        }
        if !exact {
            fail!(
                Solver,
                "the Hessian has no factor: it is singular, or not positive definite.\n{HOLD}"
            );
        }
        let factors = Factors::Indefinite(Indefinite::new(matrix)?.into());
        if !is_regular(&factors, matrix)? {
            fail!(
                Solver,
                "the Hessian has no factor: it is singular.\n\
                 Hold every motion by inertia or by fixing instances."
            );
        }
        Ok(factors)
    }

    /// Fails unless the goal was reached.
    fn report(&self, stop: Termination, rtol: f64) -> Result<()> {
        let Progress { iterations, residual, .. } = self.progress;
        match stop {
            Termination::Converged => Ok(()),
            Termination::Breakdown => fail!(
                Solver,
                "the solve broke down after {iterations} iterations: the Hessian is not positive \
                 definite.\n{HOLD} To solve with an indefinite one, ask for the exact Hessian."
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
