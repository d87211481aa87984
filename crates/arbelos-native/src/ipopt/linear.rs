//! Our multifrontal factorisation as the linear solver of POUNCE.

use std::rc::Rc;
use std::sync::Arc;

use arbelos_ir::{Error, Result};
use arbelos_sparse::{Analysis, Inertia, Multifrontal, SparseSolver};
use pounce_linsol::{EMatrixFormat, ESymSolverStatus, SparseSymLinearSolverInterface};

/// Ipopt refines each solution, and asks for stabler pivots if that does not converge.
const FIRST_MAX_GROWTH: f64 = 1e6;
const LAST_MAX_GROWTH: f64 = 10.0;
/// A pivot below this may have its sign from rounding.
const NOISE: f64 = 1e-12;

/// The solve that the factors are for.
pub(super) trait Host {
    fn analysis(&self, n: usize, entries: Vec<[u32; 2]>) -> Result<Arc<Analysis>>;
    fn poll(&self) -> Result<()>;
    /// Ends the solve with this error.
    fn abort(&self, error: Error);
}

pub(super) struct LinearSolver {
    host: Rc<dyn Host>,
    factors: Option<Multifrontal>,
    values: Vec<f64>,
    inertia: Option<Inertia>,
    max_growth: f64,
    is_stale: bool,
}

impl LinearSolver {
    pub fn new(host: Rc<dyn Host>) -> LinearSolver {
        let (values, max_growth) = (Vec::new(), FIRST_MAX_GROWTH);
        LinearSolver { host, factors: None, values, inertia: None, max_growth, is_stale: true }
    }

    fn abort(&self, error: Error) -> ESymSolverStatus {
        self.host.abort(error);
        ESymSolverStatus::FatalError
    }
}

impl SparseSymLinearSolverInterface for LinearSolver {
    fn initialize_structure(
        &mut self,
        n: i32,
        len: i32,
        rows: &[i32],
        columns: &[i32],
    ) -> ESymSolverStatus {
        let entries = rows.iter().zip(columns).map(|(&i, &j)| [i as u32 - 1, j as u32 - 1]);
        match self.host.analysis(n as usize, entries.collect()) {
            Ok(analysis) => self.factors = Some(Multifrontal::new(analysis)),
            Err(error) => return self.abort(error),
        }
        (self.values, self.is_stale) = (vec![0.0; len as usize], true);
        ESymSolverStatus::Success
    }

    fn values_array_mut(&mut self) -> &mut [f64] {
        &mut self.values
    }

    fn multi_solve(
        &mut self,
        is_new: bool,
        _: &[i32],
        _: &[i32],
        count: i32,
        sides: &mut [f64],
        checks_inertia: bool,
        expected: i32,
    ) -> ESymSolverStatus {
        let Some(factors) = &mut self.factors else { return ESymSolverStatus::FatalError };
        if std::mem::take(&mut self.is_stale) || is_new {
            match factors.factor_within(&self.values, self.max_growth, &|| self.host.poll()) {
                Ok(inertia) => self.inertia = inertia,
                Err(error) => {
                    self.inertia = None;
                    return self.abort(error);
                }
            }
            if let Some(Inertia { negative, least_pivot }) = self.inertia
                && checks_inertia
                && negative != expected as usize
            {
                // Only dependent constraints leave too few negative eigenvalues.
                return match negative < expected as usize && least_pivot < NOISE {
                    true => ESymSolverStatus::Singular,
                    false => ESymSolverStatus::WrongInertia,
                };
            }
        }
        if self.inertia.is_none() {
            return ESymSolverStatus::Singular;
        }
        let n = sides.len() / count.max(1) as usize;
        let solved = sides.chunks_exact_mut(n.max(1)).try_for_each(|side| factors.solve(side));
        solved.map_or_else(|error| self.abort(error), |()| ESymSolverStatus::Success)
    }

    fn number_of_neg_evals(&self) -> i32 {
        self.inertia.map_or(0, |inertia| inertia.negative as i32)
    }

    fn increase_quality(&mut self) -> bool {
        let can_improve = self.max_growth > LAST_MAX_GROWTH;
        self.max_growth = self.max_growth.sqrt().max(LAST_MAX_GROWTH);
        self.is_stale |= can_improve;
        can_improve
    }

    fn provides_inertia(&self) -> bool {
        true
    }

    fn singularity_certified(&self) -> bool {
        self.inertia.is_none()
    }

    fn multi_solve_matches_single_solve(&self, _: usize) -> bool {
        true
    }

    fn matrix_format(&self) -> EMatrixFormat {
        EMatrixFormat::TripletFormat
    }
}
