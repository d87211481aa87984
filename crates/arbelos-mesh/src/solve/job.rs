//! One linear system, and single attempts at it.

use arbelos_cpu::{Backend, for_each};
use arbelos_ir::{Poll, Result};
use arbelos_sparse::block::{BlockMatrix, Operator, Preconditioner, Threads, to_csr};
use arbelos_sparse::nodal::{Multilevel, Nodal, noise};
use arbelos_sparse::{
    Convergence, Csr, Goal, Ldlt, SparseSolver, Termination, converge, dot, refine,
};

use super::{SolveMethod, Solver};
use crate::assemble::System;
use crate::formula::State;

/// A product with fewer values than this for each thread is over before another has woken.
const MIN_SHARE: usize = 50_000;
/// With the matrix's own factor, more iterations than this mean that the matrix is singular.
const MAX_REFINEMENTS: usize = 200;
/// A curvature that is this far below zero, beside the diagonal's, is not due to rounding.
const NEGATIVE: f64 = -1e-12;

pub(super) struct Pool(Backend);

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

/// A system's Hessian on its free unknowns.
pub(crate) struct Matrix<'m> {
    pub system: &'m mut System,
    pub state: &'m State,
    pub backend: Backend,
    pub is_free: Vec<bool>,
    /// What is added to the Hessian.
    pub shift: Option<BlockMatrix>,
}

impl Matrix<'_> {
    fn terms(&self) -> Vec<&BlockMatrix> {
        self.system.matrices().into_iter().chain(&self.shift).collect()
    }

    /// The number of values that are stored.
    pub(super) fn len(&self) -> usize {
        let area = |row: &arbelos_sparse::block::BlockRow| {
            usize::from(row.height).pow(2) * row.blocks().len()
        };
        self.terms().iter().flat_map(|term| &term.pattern.rows).map(area).sum()
    }

    pub(super) fn threads(&self) -> Pool {
        Pool(self.backend.with_at_most(self.len() / MIN_SHARE))
    }

    /// The values must be on the host.
    pub(super) fn operator<'s>(&'s self, threads: &'s Pool) -> Operator<'s> {
        Operator::new(self.terms(), &self.system.unknowns.sizes, &self.is_free, threads)
    }

    pub(super) fn nodal(&mut self) -> Result<Option<Nodal>> {
        self.system.download()?;
        Nodal::new(&self.terms(), &self.system.unknowns.sizes, &self.is_free)
    }

    /// Leaves out the unknowns that no energy reads.
    pub(super) fn drop_untouched(&mut self) {
        let marks = self.is_free.iter_mut().zip(self.system.touched(self.state));
        marks.for_each(|(is_free, is_touched)| *is_free &= is_touched);
    }

    /// A vector with a share of every eigenvector, on the free unknowns, in units that `power` of the
    /// diagonal sets.
    pub(super) fn noise(&self, diagonal: &[f64], power: f64) -> Vec<f64> {
        let mut all = noise(diagonal.len());
        for ((x, &entry), &is_free) in all.iter_mut().zip(diagonal).zip(&self.is_free) {
            *x *= if entry == 0.0 { 1.0 } else { entry.abs().powf(power) } * f64::from(is_free);
        }
        all
    }
}

/// The LDLᵀ factors of the rows that are free and not zero.
pub(crate) struct Indefinite {
    kept: Vec<usize>,
    factors: Ldlt,
}

impl Indefinite {
    pub(super) fn new(matrix: &mut Matrix) -> Result<Indefinite> {
        matrix.system.download()?;
        let of = |kept: &[usize]| {
            let mut numbers = vec![u32::MAX; matrix.is_free.len()];
            kept.iter().zip(0..).for_each(|(&position, number)| numbers[position] = number);
            to_csr(&matrix.terms(), &numbers, kept.len())
        };
        let free: Vec<usize> = (0..matrix.is_free.len()).filter(|&k| matrix.is_free[k]).collect();
        let Csr { mut pattern, mut values, .. } = of(&free)?;
        let rows = pattern.starts().windows(2).map(|ends| &values[ends[0]..ends[1]]);
        let rows = rows.zip(&free).filter(|row| row.0.iter().any(|&x| x != 0.0));
        let kept: Vec<usize> = rows.map(|row| *row.1).collect();
        if kept.len() < free.len() {
            Csr { pattern, values, .. } = of(&kept)?;
        }
        let mut factors = Ldlt::analyse(&pattern)?;
        if !kept.is_empty() {
            factors.factor(&values)?;
        }
        Ok(Indefinite { kept, factors })
    }

    /// Replaces a right-hand side by the solution, which is not finite if there are no factors.
    pub fn solve(&mut self, x: &mut [f64]) -> Result<()> {
        let mut own: Vec<f64> = self.kept.iter().map(|&position| x[position]).collect();
        self.factors.solve(&mut own)?;
        x.fill(0.0);
        self.kept.iter().zip(own).for_each(|(&position, step)| x[position] = step);
        Ok(())
    }
}

/// A solve under way.
pub(super) struct Job<'j, 'm> {
    pub matrix: &'j mut Matrix<'m>,
    pub rhs: Vec<f64>,
    pub x: Vec<f64>,
    pub goal: Goal,
    /// Those of all attempts so far.
    pub iterations: usize,
    pub poll: Poll<'j>,
}

impl Job<'_, '_> {
    /// The end of an attempt that has found the matrix not to be positive definite.
    pub fn breakdown(&self) -> Convergence {
        Convergence { stop: Termination::Breakdown, iterations: 0, residual: self.goal.norm }
    }
}

impl Solver {
    /// Conjugate gradients from `job.x`, with the preconditioner of a method, which must have been
    /// made. With a `budget` of iterations it gives up once that is seen not to be enough.
    pub(super) fn iterate(
        &mut self,
        job: &mut Job,
        method: SolveMethod,
        budget: Option<usize>,
    ) -> Result<Convergence> {
        let is_refining = method == SolveMethod::Cholesky && budget.is_none();
        let left = match is_refining {
            true => MAX_REFINEMENTS,
            false => job.goal.max_iterations.saturating_sub(job.iterations),
        };
        let (budget, start) = (budget.filter(|&budget| budget < left), job.x.clone());
        let goal = Goal { max_iterations: budget.unwrap_or(left), ..job.goal };
        let (matrix, poll) = (&mut *job.matrix, job.poll);
        let is_on_host = method == SolveMethod::Cholesky || matrix.shift.is_some();
        if is_on_host {
            matrix.system.download()?;
        }
        let cycle = self.multilevel.as_mut().filter(|_| method == SolveMethod::Multilevel);
        let mut end;
        if let Some(there) = if is_on_host { None } else { matrix.system.on_device()? } {
            let mut pcg = there.pcg(&job.rhs, &job.x, &matrix.is_free, cycle.as_deref())?;
            end = converge(&mut pcg, goal, poll)?;
            job.x = pcg.solution()?;
        } else {
            let (threads, sizes, factor) =
                (matrix.threads(), &matrix.system.unknowns.sizes, &self.factor);
            let mut cycle: Option<&mut Multilevel> = cycle;
            let mut apply = |r: &[f64], z: &mut [f64]| match &mut cycle {
                Some(cycle) => cycle.apply(r, z, (&threads, poll)),
                None => {
                    z.copy_from_slice(r);
                    factor.solve(z);
                    Ok(())
                }
            };
            let preconditioner = if method == SolveMethod::Pcg {
                self.jacobi.gather(&matrix.terms(), sizes);
                self.jacobi.invert(sizes, &matrix.is_free);
                Preconditioner::Jacobi(&self.jacobi)
            } else {
                Preconditioner::Other(&mut apply)
            };
            let on = (&matrix.operator(&threads), preconditioner);
            end = converge(
                &mut self.pcg.start(on, &job.rhs, &mut job.x, budget.is_some()),
                goal,
                poll,
            )?;
        }
        if end.stop == Termination::Exhausted && (is_refining || budget.is_some()) {
            end.stop = Termination::Stalled;
        }
        if end.stop == Termination::Breakdown || !end.residual.is_finite() {
            job.x = start;
        }
        job.iterations += end.iterations;
        self.progress.method = method;
        Ok(end)
    }

    /// Makes the multilevel cycle, unless that shows the matrix to be indefinite.
    pub(super) fn make_multilevel(&mut self, job: &mut Job) -> Result<bool> {
        if self.multilevel.is_none()
            && let Some(nodal) = self.nodal.get(job.matrix)?
        {
            let geometry = job.matrix.system.unknowns.geometry(job.matrix.state)?;
            self.multilevel = Multilevel::new(nodal, &geometry, (&job.matrix.threads(), job.poll))?;
        }
        Ok(self.multilevel.is_some())
    }

    pub(super) fn by_multilevel(
        &mut self,
        job: &mut Job,
        budget: Option<usize>,
    ) -> Result<Convergence> {
        match self.make_multilevel(job)? {
            true => self.iterate(job, SolveMethod::Multilevel, budget),
            false => Ok(job.breakdown()),
        }
    }

    pub(super) fn by_cholesky(&mut self, job: &mut Job) -> Result<Convergence> {
        if !self.is_factor_current {
            let Some(nodal) = self.nodal.get(job.matrix)? else { return Ok(job.breakdown()) };
            self.history.has_factor = false;
            self.progress.factorizations += 1;
            if self.factor.factor_softly(nodal, &mut self.planner, job.poll)?.is_none() {
                return Ok(job.breakdown());
            }
        }
        (self.is_factor_current, self.history.has_factor) = (true, true);
        self.iterate(job, SolveMethod::Cholesky, None)
    }

    pub(super) fn by_ldlt(&mut self, job: &mut Job) -> Result<Convergence> {
        if self.indefinite.is_none() {
            self.progress.factorizations += 1;
            self.indefinite = Some(Indefinite::new(job.matrix)?.into());
        }
        let factors = self.indefinite.as_ref().expect("they have just been made");
        let (threads, poll) = (job.matrix.threads(), job.poll);
        let (a, goal) =
            (job.matrix.operator(&threads), Goal { max_iterations: usize::MAX, ..job.goal });
        let measure = |x: &[f64], residual: &mut [f64]| a.residual(&job.rhs, x, residual, poll);
        let mut solve = |x: &mut [f64]| arbelos_ir::sync::lock(factors).solve(x);
        let (x, end) = refine(&mut solve, &measure, &job.rhs, goal, poll)?;
        (job.x, job.iterations) = (x, job.iterations + end.iterations);
        self.progress.method = SolveMethod::Ldlt;
        Ok(end)
    }

    /// A direction along which the matrix is negative, if one is found.
    pub fn negative_curvature(
        &mut self,
        matrix: &mut Matrix,
        poll: Poll,
    ) -> Result<Option<Vec<f64>>> {
        matrix.system.download()?;
        let diagonal = self.diagonal(matrix)?;
        self.adopt(matrix, 0.0);
        let (threads, len) = (matrix.threads(), diagonal.len());
        let mut product = vec![0.0; len];
        let mut if_negative = |matrix: &Matrix, given: &[f64]| -> Result<Option<Vec<f64>>> {
            let entry = |k: usize| given.get(k).filter(|_| matrix.is_free[k]).map_or(0.0, |&x| x);
            let x: Vec<f64> = (0..len).map(entry).collect();
            let usual: f64 = x.iter().zip(&diagonal).map(|(x, entry)| x * x * entry.abs()).sum();
            let curvature = matrix.operator(&threads).multiply(&x, &mut product, poll)?;
            Ok((curvature < NEGATIVE * usual).then_some(x))
        };
        let goal = |rhs: &[f64], rtol: f64| {
            let max_iterations = (10 * len).clamp(100, 20_000);
            Goal { norm: dot(rhs, rhs).sqrt(), rtol, max_iterations, max_ratio: 0.5 }
        };
        // Conjugate gradients cannot shrink the share of a negative eigenvector without a breakdown.
        let mut rhs = matrix.noise(&diagonal, 0.5);
        rhs.iter_mut().zip(&diagonal).filter(|each| *each.1 == 0.0).for_each(|each| *each.0 = 0.0);
        let mut job =
            Job { goal: goal(&rhs, 1e-6), matrix, rhs, x: vec![0.0; len], iterations: 0, poll };
        if self.automatically(&mut job)?.stop == Termination::Converged {
            return if_negative(matrix, &matrix.noise(&diagonal, -0.5));
        }
        let found = if_negative(matrix, self.pcg.direction())?;
        if found.is_some() || self.is_factor_current {
            return Ok(found);
        }
        // A factorisation fails without a direction. This right-hand side has a solution even if the
        // matrix is only singular, so the iteration ends.
        let (mut rhs, mut x) = (vec![0.0; len], vec![0.0; len]);
        let a = matrix.operator(&threads);
        a.multiply(&matrix.noise(&diagonal, -0.5), &mut rhs, poll)?;
        self.jacobi.gather(&matrix.terms(), &matrix.system.unknowns.sizes);
        self.jacobi.invert(&matrix.system.unknowns.sizes, &matrix.is_free);
        let on = (&a, Preconditioner::Jacobi(&self.jacobi));
        converge(&mut self.pcg.start(on, &rhs, &mut x, false), goal(&rhs, 1e-10), poll)?;
        if_negative(matrix, self.pcg.direction())
    }

    /// The diagonal of the Hessian, before any shift.
    pub fn diagonal(&mut self, Matrix { system, .. }: &Matrix) -> Result<Vec<f64>> {
        if let Some(there) = system.on_device()? {
            return there.diagonal();
        }
        self.jacobi.gather(&system.matrices(), &system.unknowns.sizes);
        Ok(std::mem::take(&mut self.jacobi.diagonal))
    }
}
